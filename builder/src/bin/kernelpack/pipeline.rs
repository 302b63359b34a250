//! The arguments that `build` and `sweep` share.

use std::path::PathBuf;

use kernelpack_builder::{Result, profile::Profile, progress::Progress, ptxas::Assembler, timing::Timing};

#[derive(clap::Args)]
pub struct Pipeline {
    /// The profile, a TOML file: see docs/profiles.md
    pub profile: PathBuf,

    /// Where timings come from [default: the attached GPU if it is the profile's, else the model]
    #[arg(long, ignore_case = true)]
    pub timing: Option<Timing>,

    /// The most kernels for each type and layout; overrides the profile
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    pub max_kernels: Option<u8>,

    /// Do not look for ptxas: no cubins, and no check for spills
    #[arg(long)]
    pub no_ptxas: bool,
}

impl Pipeline {
    pub fn profile(&self, progress: &Progress) -> Result<Profile> {
        let mut profile = Profile::read(&self.profile)?;
        profile.notes.iter().for_each(|note| progress.note(note));
        if let Some(max_kernels) = self.max_kernels {
            profile.set_max_kernels(max_kernels.into());
        }
        Ok(profile)
    }

    pub fn assembler(&self) -> Result<Option<Assembler>> {
        if self.no_ptxas { Ok(None) } else { Assembler::find() }
    }
}
