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

    /// Do not look for ptxas: no cubins, and no check for spills
    #[arg(long)]
    pub no_ptxas: bool,
}

impl Pipeline {
    pub fn profile(&self, progress: &Progress) -> Result<Profile> {
        Profile::read(&self.profile)
            .inspect(|profile| profile.notes.iter().for_each(|note| progress.note(note)))
    }

    pub fn assembler(&self) -> Result<Option<Assembler>> {
        if self.no_ptxas { Ok(None) } else { Assembler::find() }
    }
}
