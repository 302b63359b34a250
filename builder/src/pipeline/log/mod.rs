//! The append-only record of a sweep's timings.

mod key;
mod line;
mod reader;
mod timings;
mod writer;

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufReader, Read, Seek, SeekFrom},
    ops::Range,
    path::PathBuf,
};

use kernelpack::Source;
use kernelpack_profiles::GpuSpec;

use self::reader::{Keep, Reader};
pub(crate) use self::{
    key::Keys,
    line::Finish,
    timings::Timings,
    writer::{SectionWriter, Writer},
};
pub use self::{
    line::{Subject, Time},
    reader::resembles_log,
};
use crate::{Context, Result, support::files};

/// The timings of any number of logs. Their order makes no difference.
#[derive(Debug, Default)]
pub struct Log {
    tables: BTreeMap<Subject, Timings>,
    /// The file and the bytes that hold the timings of each table that has not been read yet. A sweep reads one
    /// table at a time, so that its memory does not grow with its log.
    unread: BTreeMap<Subject, (PathBuf, Range<u64>)>,
}

impl Log {
    /// Reads logs, which may be gzipped. A line that was cut short at the end of one is left out.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut tables = BTreeMap::new();
        for path in paths {
            Reader::new(path, &mut tables, Keep::All).read(files::read_damaged_text(path)?.as_bytes())?;
        }
        Ok(Self { tables, unread: BTreeMap::new() })
    }

    /// Whose timings it holds.
    pub fn subjects(&self) -> impl Iterator<Item = &Subject> {
        self.tables.keys()
    }

    /// Every timing: its subject, the shape, the configuration's parameters and the time. The finals count.
    pub fn timings(&self) -> impl Iterator<Item = (&Subject, &[i64], &str, Time)> {
        self.tables.iter().flat_map(|(subject, timings)| {
            timings.all().map(move |(shape, params, time)| (subject, shape, params, time))
        })
    }

    /// The sources that have timed a table.
    pub(crate) fn sources(&self, signature: &str, gpu: &GpuSpec) -> Vec<Source> {
        let has_timed = |source: &Source| self.tables.contains_key(&Subject::new(signature, gpu, *source));
        Source::ALL.iter().copied().filter(has_timed).collect()
    }

    /// The sweeps of a table that have ended.
    pub(crate) fn finishes(&self, subject: &Subject) -> impl Iterator<Item = &Finish> {
        self.tables.get(subject).into_iter().flat_map(|timings| &timings.finishes)
    }

    pub(crate) fn take(&mut self, subject: &Subject) -> Result<Timings> {
        if let Some((path, bytes)) = self.unread.remove(subject) {
            let place = format!("cannot read {}", path.display());
            let mut file = File::open(&path).or_failed(&place)?;
            file.seek(SeekFrom::Start(bytes.start)).or_failed(&place)?;
            let part = file.take(bytes.end - bytes.start);
            Reader::new(&path, &mut self.tables, Keep::Only(subject)).read(BufReader::new(part))?;
        }
        Ok(self.tables.get_mut(subject).map(std::mem::take).unwrap_or_default())
    }
}
