//! What can be done with a pack alone, with no profile and no log.

mod compress;
mod current;
pub(crate) mod dispatch;
pub mod inspect;
pub mod merge;
pub mod trim;
pub mod verify;

pub(crate) use self::{compress::compress, current::current_candidate};
