//! Appending to a log, so that a kill at any moment loses one line at most.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::{self, BufReader, Write},
    path::{Path, PathBuf},
    sync::Mutex,
};

use super::{
    Finish, Keep, Log, Reader, Subject,
    line::{Line, VERSION},
};
use crate::{
    Context, Error, Result,
    device::harness::UNSTABLE_SPREAD,
    pipeline::timing::Outcome,
    support::{Digest, files, lock},
};

/// A log that this process alone appends to.
pub(crate) struct Writer {
    path: PathBuf,
    /// Closed once a write has failed: a line that follows half of another would damage the log for good.
    file: Mutex<Option<File>>,
}

/// Writes one table's section.
pub(crate) struct SectionWriter<'a> {
    writer: &'a Writer,
    lane: u32,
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
        files::claim(path);
        let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
        let file = folder.and_then(|()| File::options().read(true).append(true).create(true).open(path));
        let file = file.or_input(&place)?;
        // Some network file systems have no locks, and that is no reason to stop.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(
                Error::input("another sweep is writing it; give each shard a log of its own").at(place)
            );
        }
        let mut tables = BTreeMap::new();
        let Reader { places, whole_bytes, .. } =
            Reader::new(path, &mut tables, Keep::Nothing).read(BufReader::new(&file))?;
        let unread = places.into_iter().map(|(subject, bytes)| (subject, (path.to_owned(), bytes))).collect();

        file.set_len(whole_bytes).or_failed(&place)?;
        let writer = Self { path: path.to_owned(), file: Mutex::new(Some(file)) };
        if whole_bytes == 0 {
            writer.append(&[Line::KernelpackLog(VERSION)], false)?;
        }
        Ok((writer, Log { tables, unread }))
    }

    /// Starts a section. Those that are written at the same time need different lanes.
    pub fn begin(
        &self,
        lane: u32,
        subject: Subject,
        environment: BTreeMap<String, String>,
    ) -> SectionWriter<'_> {
        SectionWriter {
            writer: self,
            lane,
            heading: Some(Line::Table { lane, subject, environment }),
            numbers: BTreeMap::new(),
        }
    }

    fn append(&self, lines: &[Line], is_durable: bool) -> Result<()> {
        let mut bytes = Vec::new();
        for line in lines {
            serde_json::to_writer(&mut bytes, line).or_failed(self.path.display())?;
            bytes.push(b'\n');
        }
        let mut open = lock(&self.file);
        let refusal = |cause: io::Error| {
            let advice = "what it holds is kept, and the same command goes on from there";
            Error::failed(format!("cannot write {}: {cause}; {advice}", self.path.display()))
        };
        let mut file = open.take().ok_or_else(|| refusal(io::Error::other("an earlier write failed")))?;
        file.write_all(&bytes).map_err(refusal)?;
        if is_durable {
            file.sync_data().map_err(refusal)?;
        }
        *open = Some(file);
        Ok(())
    }
}

impl SectionWriter<'_> {
    /// Each outcome comes with its configuration's key and parameters. Round 0 has first timings.
    pub fn times<'a>(
        &mut self,
        shape: &[i64],
        round: u32,
        outcomes: impl Iterator<Item = (&'a Digest, &'a str, &'a Outcome)>,
    ) -> Result<()> {
        let (lane, mut lines) = (self.lane, Vec::from_iter(self.heading.take()));
        let (mut ns, mut spread, mut unstable, mut causes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (key, params, outcome) in outcomes {
            if !self.numbers.contains_key(key) {
                self.numbers.insert(key.clone(), self.numbers.len() as u32);
                lines.push(Line::Config { lane, key: key.clone(), params: params.to_owned() });
            }
            let number = self.numbers[key];
            ns.push((number, outcome.time));
            spread.push(outcome.spread.map(|share| (share * 1e3).round() / 1e3));
            unstable.extend(outcome.spread.filter(|&share| share > UNSTABLE_SPREAD).map(|_| number));
            causes.extend(outcome.cause.clone().map(|cause| (number, cause)));
        }
        if spread.iter().all(Option::is_none) {
            spread.clear();
        }
        lines.push(Line::Times { lane, shape: shape.to_vec(), round, ns, spread, unstable, causes });
        self.writer.append(&lines, false)
    }

    /// Takes the parameters of each configuration that was rejected, and why.
    pub fn rejected<'a>(&mut self, rejected: impl Iterator<Item = (&'a str, &'a str)>) -> Result<()> {
        let lane = self.lane;
        let lines = rejected.map(|(params, cause)| Line::Rejected {
            lane,
            params: params.into(),
            cause: cause.into(),
        });
        self.writer.append(&self.heading.take().into_iter().chain(lines).collect::<Vec<_>>(), false)
    }

    pub fn finish(&mut self, finish: Finish) -> Result<()> {
        let lines = self.heading.take().into_iter().chain([Line::Done { lane: self.lane, finish }]);
        self.writer.append(&lines.collect::<Vec<_>>(), true)
    }
}
