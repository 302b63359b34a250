//! The CUDA driver, and packs that are bound to one of its contexts. It deals in handles and addresses only, so an
//! interface for any framework or language can stand on it. It may change with any release.

mod context;
mod custom;
mod driver;
mod kernels;
#[macro_use]
mod library;
mod location;
mod operands;
mod scratch;

pub use context::{Context, Restore, Stream, properties};
pub use custom::RawArgument;
pub use driver::Function;
pub use kernels::{Kernels, Workspace};
pub use library::{driver_library, failure, lacking};
pub use location::Location;
pub use operands::RawOperands;
