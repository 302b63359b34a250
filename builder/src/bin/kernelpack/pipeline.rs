//! The arguments that `build` and `sweep` share.

use std::{path::PathBuf, time::Duration};

use kernelpack_builder::{
    Error, Result, model,
    profile::Profile,
    progress::Progress,
    ptxas::Assembler,
    timing::{Limits, Timing},
};

#[derive(clap::Args)]
pub struct Pipeline {
    /// The profile, a TOML file: see docs/profiles.md
    pub profile: PathBuf,

    /// Where timings come from [default: the attached GPU if it is the profile's, else the model]
    #[arg(long, ignore_case = true)]
    pub timing: Option<Timing>,

    /// Tune for this GPU in place of the profile's: a built-in name, or a file from `probe`
    #[arg(long, value_name = "GPU")]
    pub gpu: Option<String>,

    /// Stop timing after about this long, such as 90s, 8m or 2h, and keep the best so far
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub time_limit: Option<Duration>,

    /// A candidate has hung when it takes this much longer than its rivals explain [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<Duration>,

    /// The most kernels for each type and layout; overrides the profile
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    pub max_kernels: Option<u8>,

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
        let mut profile = match &self.gpu {
            Some(gpu) => {
                Profile::read_for(&self.profile, model::load_gpu(gpu).map_err(|error| error.at("--gpu"))?)?
            }
            None => Profile::read(&self.profile)?,
        };
        profile.notes.iter().for_each(|note| progress.note(note));
        if let Some(max_kernels) = self.max_kernels {
            profile.set_max_kernels(max_kernels.into());
        }
        Ok(profile)
    }

    pub fn limits(&self) -> Limits {
        Limits { time_limit: self.time_limit, timeout: self.timeout.unwrap_or(Limits::default().timeout) }
    }

    pub fn assembler(&self) -> Result<Option<Assembler>> {
        if self.no_ptxas { Ok(None) } else { Assembler::find() }
    }
}
