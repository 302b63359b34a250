//! Reading a log, a line at a time.

use std::{collections::BTreeMap, fmt::Display, io::BufRead, ops::Range, path::Path};

use super::{
    Subject, Timings,
    line::{Line, MAGIC, VERSION},
};
use crate::{Context, Error, Result};

/// Whose timings are kept. All lines are checked, and every subject is noted.
#[derive(Clone, Copy)]
pub(super) enum Keep<'a> {
    All,
    Nothing,
    /// From a part of a log that was checked as a whole. Other lanes' sections may have begun before it.
    Only(&'a Subject),
}

/// The subject that a lane's lines are about.
struct Section {
    subject: Subject,
    is_kept: bool,
    /// The number in the subject's [`Timings`] of each of the section's configurations.
    numbers: Vec<u32>,
}

pub(super) struct Reader<'a> {
    path: &'a Path,
    tables: &'a mut BTreeMap<Subject, Timings>,
    keep: Keep<'a>,
    lanes: BTreeMap<u32, Section>,
    /// From each subject's first line to its last.
    pub places: BTreeMap<Subject, Range<u64>>,
    /// Up to the end of the last line that has one.
    pub whole_bytes: u64,
}

fn damaged(cause: impl Display) -> Error {
    Error::input(format!("the log is damaged ({cause}); cut it off before this line, and sweep again"))
}

impl<'a> Reader<'a> {
    pub fn new(path: &'a Path, tables: &'a mut BTreeMap<Subject, Timings>, keep: Keep<'a>) -> Self {
        Self { path, tables, keep, lanes: BTreeMap::new(), places: BTreeMap::new(), whole_bytes: 0 }
    }

    pub fn read(mut self, mut input: impl BufRead) -> Result<Self> {
        let place = format!("cannot read {}", self.path.display());
        // Before any whole line is read: what is no log may be huge, and have none.
        let start = input.fill_buf().or_input(&place)?;
        let is_log = start.starts_with(MAGIC.as_bytes()) || MAGIC.as_bytes().starts_with(start);
        if !is_log && !matches!(self.keep, Keep::Only(_)) {
            return Err(Error::input("this is not a log of `kernelpack sweep`").at(self.path.display()));
        }
        let mut bytes = Vec::new();
        for number in 1.. {
            bytes.clear();
            input.read_until(b'\n', &mut bytes).or_input(&place)?;
            if !bytes.ends_with(b"\n") {
                break;
            }
            let span = self.whole_bytes..self.whole_bytes + bytes.len() as u64;
            self.whole_bytes = span.end;
            if !bytes.trim_ascii().is_empty() {
                let added = serde_json::from_slice(bytes.trim_ascii())
                    .map_err(damaged)
                    .and_then(|line| self.add(line, span));
                added.map_err(|error| error.at(format_args!("{}: line {number}", self.path.display())))?;
            }
        }
        Ok(self)
    }

    fn add(&mut self, line: Line, span: Range<u64>) -> Result<()> {
        let lane = match &line {
            Line::KernelpackLog(1..=VERSION) => {
                self.lanes.clear();
                return Ok(());
            }
            Line::KernelpackLog(version) => {
                let cause =
                    format!("the log has version {version}, and this kernelpack reads up to {VERSION}");
                return Err(Error::input(format!("{cause}; update it")));
            }
            Line::Table { lane, subject, .. } => {
                self.begin(*lane, subject, span.start);
                lane
            }
            Line::Config { lane, .. }
            | Line::Times { lane, .. }
            | Line::Rejected { lane, .. }
            | Line::Done { lane, .. } => lane,
        };
        let Some(Section { subject, is_kept, numbers }) = self.lanes.get_mut(lane) else {
            let is_excused = matches!(self.keep, Keep::Only(_));
            return if is_excused { Ok(()) } else { Err(damaged("no table is named before it")) };
        };
        self.places.get_mut(subject).into_iter().for_each(|place| place.end = span.end);
        let timings = self.tables.get_mut(subject).filter(|_| *is_kept);
        match (line, timings) {
            (Line::Config { key, params, .. }, timings) => {
                numbers.push(timings.map_or(0, |timings| timings.number(&key, &params)));
            }
            (Line::Times { ns, .. }, _) if ns.iter().any(|&(config, _)| config as usize >= numbers.len()) => {
                return Err(damaged("it times an unknown configuration"));
            }
            (Line::Times { shape, round, ns, .. }, Some(timings)) => {
                timings.extend(
                    &shape,
                    round,
                    ns.iter().map(|&(config, time)| (numbers[config as usize], time)),
                );
            }
            (Line::Done { finish, .. }, Some(timings)) => drop(timings.finishes.insert(finish)),
            _ => {}
        }
        Ok(())
    }

    fn begin(&mut self, lane: u32, subject: &Subject, at: u64) {
        let is_kept = match self.keep {
            Keep::All => true,
            Keep::Nothing => false,
            Keep::Only(kept) => kept == subject,
        };
        self.tables.entry(subject.clone()).or_default();
        self.places.entry(subject.clone()).or_insert(at..at);
        self.lanes.insert(lane, Section { subject: subject.clone(), is_kept, numbers: Vec::new() });
    }
}
