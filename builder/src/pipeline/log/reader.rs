//! Reading a log, a line at a time.

use std::{collections::BTreeMap, fmt::Display, io::BufRead, ops::Range, path::Path};

use super::{
    Subject, Timings,
    line::{Line, MAGIC, VERSION},
};
use crate::{Context, Error, Result, operation::Names, ops};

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
    /// Those of its operation, if that is built in.
    names: Option<Names>,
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
    /// Up to the end of the last whole line.
    pub whole_bytes: u64,
}

fn damaged(cause: impl Display) -> Error {
    Error::input(format!("the log is damaged ({cause}); cut it off before this line, and sweep again"))
}

/// Whether a text is from a log, even one that has lost its first lines.
pub fn resembles_log(text: &str) -> bool {
    let starts = [MAGIC, r#"{"table":{"#, r#"{"config":{"#, r#"{"times":{"#];
    starts_as_log(text.as_bytes())
        || text.lines().any(|line| starts.iter().any(|start| line.starts_with(start)))
}

/// Whether these are the first bytes of a log. Another that was torn in its first line may stand before it, and so
/// may an editor's byte-order mark.
fn starts_as_log(bytes: &[u8]) -> bool {
    let (bytes, magic) = (bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes), MAGIC.as_bytes());
    let follows_stub = |at| bytes.get(at..).is_some_and(|rest| rest.starts_with(magic));
    (0..=magic.len()).any(|at| follows_stub(at) && magic.starts_with(bytes[..at].trim_ascii_end()))
}

/// The first line of a log, where `cat` has put it at the end of a torn one. No string can hold it, since its
/// quotes would be escaped there.
fn joined_start(line: &[u8]) -> Option<Line> {
    let at = line.windows(MAGIC.len()).rposition(|window| window == MAGIC.as_bytes())?;
    serde_json::from_slice(&line[at..]).ok()
}

impl<'a> Reader<'a> {
    pub fn new(path: &'a Path, tables: &'a mut BTreeMap<Subject, Timings>, keep: Keep<'a>) -> Self {
        Self { path, tables, keep, lanes: BTreeMap::new(), places: BTreeMap::new(), whole_bytes: 0 }
    }

    pub fn read(mut self, mut input: impl BufRead) -> Result<Self> {
        let place = format!("cannot read {}", self.path.display());
        // Before any whole line is read: what is no log may be huge, and have none.
        let start = input.fill_buf().or_input(&place)?;
        let is_log = starts_as_log(start) || MAGIC.as_bytes().starts_with(start);
        if !is_log && !matches!(self.keep, Keep::Only(_)) {
            return Err(Error::input("this is not a log of `kernelpack sweep`").at(self.path.display()));
        }
        // An editor ends even a torn line. That is no damage where its log ends with it.
        let (mut bytes, mut end, mut torn) = (Vec::new(), 0, None);
        for number in 1.. {
            bytes.clear();
            input.read_until(b'\n', &mut bytes).or_input(&place)?;
            if !bytes.ends_with(b"\n") {
                break;
            }
            let span = end..end + bytes.len() as u64;
            end = span.end;
            let (text, path) = (bytes.trim_ascii(), self.path.display());
            let here = |error: Error| error.at(format_args!("{path}: line {number}"));
            if !text.is_empty() {
                let line = serde_json::from_slice(text).or_else(|cause| joined_start(text).ok_or(cause));
                if let Some(error) = torn.take().filter(|_| !matches!(line, Ok(Line::KernelpackLog(_)))) {
                    return Err(error);
                }
                match line {
                    Err(cause) if cause.is_eof() => torn = Some(here(damaged(cause))),
                    line => line.map_err(damaged).and_then(|line| self.add(line, span)).map_err(here)?,
                }
            }
            if torn.is_none() {
                self.whole_bytes = end;
            }
        }
        Ok(self)
    }

    fn add(&mut self, mut line: Line, span: Range<u64>) -> Result<()> {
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
        let Some(Section { subject, names, is_kept, numbers }) = self.lanes.get_mut(lane) else {
            let is_excused = matches!(self.keep, Keep::Only(_));
            return if is_excused { Ok(()) } else { Err(damaged("no table is named before it")) };
        };
        self.places.get_mut(subject).into_iter().for_each(|place| place.end = span.end);
        if let Some(names) = names {
            line.shapes().into_iter().for_each(|shape| names.complete(shape));
        }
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
        let names = ops::built_in(&subject.signature).map(|operation| operation.names());
        self.lanes.insert(lane, Section { subject: subject.clone(), names, is_kept, numbers: Vec::new() });
    }
}
