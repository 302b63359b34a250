//! Users' operations as a kind: a profile declares them, and a pack carries their definitions.

use kernelpack::{Pack, format::Call};
use kernelpack_profiles::GpuSpec;

use super::{Custom, arrays::ByArrays, profile, testing::Tests};
use crate::{
    Error, Result,
    input::toml::Node,
    operation::{self, Arrays, Flags, Kind, Operation, Subcommand, group::Requests},
};

pub struct CustomKind;

impl Kind for CustomKind {
    fn name(&self) -> &'static str {
        "custom"
    }

    fn operation(&self, signature: &str, pack: &Pack) -> Result<Option<Box<dyn Operation>>> {
        let mut operations = pack.directory().operations.iter();
        let Some((interface, span)) = operations.find(|(one, _)| one.signature.as_str() == signature) else {
            return Ok(None);
        };
        let tests = Tests::read(interface, pack.image(*span).map_err(Error::input)?)?;
        Ok(Some(Box::new(Custom::new(interface.clone(), tests, None))))
    }

    fn read_groups<'a>(&self, groups: Node<'a>, gpus: &[GpuSpec]) -> Result<Requests<'a>> {
        Ok(Requests { asked: profile::read_groups(groups, gpus)?, ..Requests::default() })
    }

    fn by_sizes(&self) -> &[Subcommand<Call>] {
        const { &[Subcommand::new::<BySizes>("custom")] }
    }

    fn by_arrays(&self) -> &[Subcommand<Arrays>] {
        const { &[Subcommand::new::<ByArrays>("custom")] }
    }
}

/// One of the pack's own operations
#[derive(clap::Args)]
struct BySizes {
    /// Its name in the profile
    name: String,

    /// A size for each of its dimensions
    #[arg(long, value_name = "SIZES", value_delimiter = ',', required = true)]
    shape: Vec<usize>,

    /// The bytes that every buffer's address is a multiple of
    #[arg(long, value_name = "BYTES", default_value_t = 16)]
    alignment: u64,
}

impl Flags for BySizes {
    type Described = Call;

    fn read(self, pack: &Pack) -> Result<Call> {
        let problem = pack.custom(&self.name, &self.shape).map_err(Error::input)?;
        operation::lower(&problem.alignments(std::iter::repeat(self.alignment)))
    }
}
