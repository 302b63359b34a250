//! The arguments that `build` and `sweep` share.

use std::time::Duration;

use kernelpack_builder::{
    Error, Result,
    profile::Profile,
    progress::Progress,
    ptxas::Assembler,
    timing::{Limits, TimingChoice},
};

use crate::profile::ProfileArgs;

#[derive(clap::Args)]
pub struct Pipeline {
    #[command(flatten)]
    pub profile: ProfileArgs,

    /// Where timings come from [default: the attached GPU if it is the profile's, else the model]
    #[arg(long, ignore_case = true)]
    pub timing: Option<TimingChoice>,

    /// Stop timing after about this long, such as 90s, 8m or 2h, and keep the best so far
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub time_limit: Option<Duration>,

    /// A candidate has hung when it takes this much longer than its rivals explain [default: 10s, or
    /// 2s and up under a short time limit]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<Duration>,

    /// Do not look for ptxas: no cubins, and no check for spills
    #[arg(long)]
    pub no_ptxas: bool,
}

/// Seconds, or a number with a unit.
pub fn duration(text: &str) -> Result<Duration> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units = [("", 1.0), ("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0)];
    let unit = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()));
    let seconds = number.trim().parse::<f64>().ok().zip(unit).map(|(count, unit)| count * unit.1);
    let refusal = || Error::input("write a time from 1ms to 10000h, such as 90s, 8m or 2h");
    seconds
        .filter(|seconds| (1e-3..=3.6e7).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or_else(refusal)
}

impl Pipeline {
    pub fn profile(&self, progress: &Progress) -> Result<Profile> {
        let profile = self.profile.read()?;
        profile.notes.iter().for_each(|note| progress.note(note));
        Ok(profile)
    }

    pub fn limits(&self) -> Limits {
        Limits { time_limit: self.time_limit, timeout: self.timeout }
    }

    pub fn assembler(&self) -> Result<Option<Assembler>> {
        if self.no_ptxas { Ok(None) } else { Assembler::find() }
    }
}
