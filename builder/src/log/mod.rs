//! The append-only record of a sweep's timings.

mod line;
mod writer;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use kernelpack::Source;
use kernelpack_profiles::GpuSpec;

use self::line::{Line, MAGIC, VERSION};
pub use self::line::{Subject, Time};
pub(crate) use self::{line::Finish, writer::Writer};
use crate::{Error, Result, digest::Digest, files, operation::Shape};

/// The timings of any number of logs. Their order makes no difference.
#[derive(Debug, Default)]
pub struct Log {
    tables: BTreeMap<Subject, Timings>,
}

/// All that is known about one subject.
#[derive(Debug, Default)]
pub(crate) struct Timings {
    /// By content, so a kernel that has changed is another configuration.
    numbers: BTreeMap<Digest, u32>,
    params: Vec<String>,
    times: BTreeMap<Shape, BTreeMap<u32, Time>>,
    pub finishes: BTreeSet<Finish>,
}

impl Timings {
    /// The configuration's number here; a new one if it is unknown.
    pub fn number(&mut self, key: &Digest, params: &str) -> u32 {
        *self.numbers.entry(key.clone()).or_insert_with(|| {
            self.params.push(params.to_owned());
            self.params.len() as u32 - 1
        })
    }

    /// By configuration.
    pub fn of(&self, shape: &[i64]) -> &BTreeMap<u32, Time> {
        self.times.get(shape).unwrap_or(const { &BTreeMap::new() })
    }

    /// Of two timings of the same thing, a failure counts, else the shorter: other work can only add time.
    pub fn extend(&mut self, shape: &[i64], times: impl IntoIterator<Item = (u32, Time)>) {
        let known = self.times.entry(shape.to_vec()).or_default();
        for (config, time) in times {
            known.entry(config).and_modify(|earlier| *earlier = time.min(*earlier)).or_insert(time);
        }
    }
}

/// The subject that lines are about, and the numbers in its [`Timings`] of the section's configurations.
type Section = Option<(Subject, Vec<u32>)>;

impl Log {
    /// Reads logs, which may be gzipped. A last line that was cut short is left out.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut log = Self::default();
        paths.iter().try_for_each(|path| log.add_text(path, &files::read_text(path)?))?;
        Ok(log)
    }

    fn add_text(&mut self, path: &Path, text: &str) -> Result<()> {
        if !text.starts_with(MAGIC) && !MAGIC.starts_with(text) {
            return Err(Error::input("this is not a log of `kernelpack sweep`").at(path.display()));
        }
        let mut section = None;
        let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        for (index, line) in whole_lines.enumerate().filter(|(_, line)| !line.trim().is_empty()) {
            let place = || format!("{}: line {}", path.display(), index + 1);
            self.add_line(line, &mut section).map_err(|error| error.at(place()))?;
        }
        Ok(())
    }

    fn add_line(&mut self, text: &str, section: &mut Section) -> Result<()> {
        let damaged = |cause: &dyn std::fmt::Display| {
            Error::input(format!(
                "the log is damaged ({cause}); cut it off before this line, and sweep again"
            ))
        };
        let line = serde_json::from_str(text.trim_end()).map_err(|cause| damaged(&cause))?;
        let current =
            section.as_mut().and_then(|(subject, numbers)| Some((self.tables.get_mut(subject)?, numbers)));
        match (line, current) {
            (Line::KernelpackLog(1..=VERSION), _) => *section = None,
            (Line::KernelpackLog(version), _) => {
                let cause =
                    format!("the log has version {version}, and this kernelpack reads up to {VERSION}");
                return Err(Error::input(format!("{cause}; update it")));
            }
            (Line::Table { subject, .. }, _) => {
                self.tables.entry(subject.clone()).or_default();
                *section = Some((subject, Vec::new()));
            }
            (_, None) => return Err(damaged(&"no table is named before it")),
            (Line::Config { key, params }, Some((timings, numbers))) => {
                numbers.push(timings.number(&key, &params))
            }
            (Line::Times { shape, ns }, Some((timings, numbers))) => {
                let renumber = |(config, time): (u32, Time)| Some((*numbers.get(config as usize)?, time));
                let times = ns.into_iter().map(renumber).collect::<Option<Vec<_>>>();
                timings.extend(&shape, times.ok_or_else(|| damaged(&"it times an unknown configuration"))?);
            }
            (Line::Done(finish), Some((timings, _))) => drop(timings.finishes.insert(finish)),
        }
        Ok(())
    }

    /// Whose timings it holds.
    pub fn subjects(&self) -> impl Iterator<Item = &Subject> {
        self.tables.keys()
    }

    /// Every timing: its subject, the shape, the configuration's parameters and the time.
    pub fn timings(&self) -> impl Iterator<Item = (&Subject, &[i64], &str, Time)> {
        self.tables.iter().flat_map(|(subject, Timings { params, times, .. })| {
            times.iter().flat_map(move |(shape, times)| {
                times
                    .iter()
                    .map(move |(&config, &time)| (subject, &shape[..], &params[config as usize][..], time))
            })
        })
    }

    /// The sources that have timed a table.
    pub(crate) fn sources(&self, signature: &str, gpu: &GpuSpec) -> Vec<Source> {
        let has_timed = |source: &Source| self.tables.contains_key(&Subject::new(signature, gpu, *source));
        Source::ALL.iter().copied().filter(has_timed).collect()
    }

    pub(crate) fn take(&mut self, subject: &Subject) -> Timings {
        self.tables.get_mut(subject).map(std::mem::take).unwrap_or_default()
    }
}
