//! The arguments that name a profile, or override it.

use std::path::PathBuf;

use kernelpack_builder::{Result, gpu, profile::Profile};

#[derive(clap::Args)]
pub struct ProfileArgs {
    /// The profile, a TOML file such as `init` writes
    #[arg(value_name = "PROFILE")]
    pub path: PathBuf,

    /// This GPU in place of the profile's: a built-in name, or a file from `probe`
    #[arg(long, value_name = "GPU")]
    gpu: Option<String>,

    /// The most kernels for each type and layout; overrides the profile
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    max_kernels: Option<u16>,
}

impl ProfileArgs {
    pub fn read(&self) -> Result<Profile> {
        let mut profile = match &self.gpu {
            Some(gpu) => {
                Profile::read_for(&self.path, gpu::load_gpu(gpu).map_err(|error| error.at("--gpu"))?)?
            }
            None => Profile::read(&self.path)?,
        };
        if let Some(max_kernels) = self.max_kernels {
            profile.set_max_kernels(max_kernels.into());
        }
        Ok(profile)
    }
}
