//! Appending to a log, so that a kill at any moment loses one line at most.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use super::{Finish, Line, Log, MAGIC, Subject, Time, VERSION};
use crate::{Context, Error, Result, digest::Digest};

/// A log that this process alone appends to.
pub(crate) struct Writer {
    path: PathBuf,
    file: File,
    /// The section's first line, until something follows it.
    heading: Option<Line>,
    numbers: BTreeMap<Digest, u32>,
}

impl Writer {
    /// Opens a log or starts one, and returns what it holds. Any other file is left as it is.
    pub fn open(path: &Path) -> Result<(Self, Log)> {
        let place = format!("cannot append to {}", path.display());
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(Error::input("it is not a plain file").at(place));
        }
        if path.extension().is_some_and(|extension| extension == "gz") {
            return Err(
                Error::input("a sweep writes plain text; compress the log when it is complete").at(place)
            );
        }
        let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
        let file = folder.and_then(|()| File::options().read(true).append(true).create(true).open(path));
        let mut file = file.or_input(&place)?;
        // Some network file systems have no locks, and that is no reason to stop.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(
                Error::input("another sweep is writing it; give each shard a log of its own").at(place)
            );
        }
        let bytes = read_if_log(&mut file).or_input(&place)?;
        let mut log = Log::default();
        log.add_text(path, &String::from_utf8_lossy(&bytes))?;

        let whole_bytes = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        file.set_len(whole_bytes as u64).or_failed(&place)?;
        let mut writer = Self { path: path.to_owned(), file, heading: None, numbers: BTreeMap::new() };
        if whole_bytes == 0 {
            writer.append([Line::KernelpackLog(VERSION)])?;
        }
        Ok((writer, log))
    }

    /// Says whose timings follow.
    pub fn begin(&mut self, subject: Subject, environment: BTreeMap<String, String>) {
        self.heading = Some(Line::Table { subject, environment });
        self.numbers.clear();
    }

    /// Each time comes with its configuration's key and parameters.
    pub fn times<'a>(
        &mut self,
        shape: &[i64],
        times: impl Iterator<Item = (&'a Digest, &'a str, Time)>,
    ) -> Result<()> {
        let (mut lines, mut ns) = (Vec::new(), Vec::new());
        for (key, params, time) in times {
            if !self.numbers.contains_key(key) {
                self.numbers.insert(key.clone(), self.numbers.len() as u32);
                lines.push(Line::Config { key: key.clone(), params: params.to_owned() });
            }
            ns.push((self.numbers[key], time));
        }
        lines.push(Line::Times { shape: shape.to_vec(), ns });
        self.append(lines)
    }

    pub fn finish(&mut self, finish: Finish) -> Result<()> {
        self.append([Line::Done(finish)])?;
        self.file.sync_data().or_failed(format_args!("cannot write {}", self.path.display()))
    }

    fn append(&mut self, lines: impl IntoIterator<Item = Line>) -> Result<()> {
        let mut bytes = Vec::new();
        for line in self.heading.take().into_iter().chain(lines) {
            serde_json::to_writer(&mut bytes, &line).or_failed(self.path.display())?;
            bytes.push(b'\n');
        }
        self.file.write_all(&bytes).or_failed(format_args!("cannot write {}", self.path.display()))
    }
}

/// The whole file if it starts as a log does, else only that start: it may be huge.
fn read_if_log(file: &mut File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    Read::by_ref(file).take(MAGIC.len() as u64).read_to_end(&mut bytes)?;
    if bytes == MAGIC.as_bytes() {
        file.read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}
