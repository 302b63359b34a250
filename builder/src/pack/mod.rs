//! What can be done with a pack alone, with no profile and no log.

pub(crate) mod dispatch;
pub mod filter;
pub mod inspect;
pub mod merge;
pub mod verify;
