//! A typed PTX emitter and the kernel families built with it. A module uses only those in later rows:
//!
//! | Modules | Job |
//! |---|---|
//! | `ops`, [`rates`] | One folder for each operation; kernels that measure a GPU's math rates |
//! | `tiled`, `streaming` | The parts of kernels that multiply tiles, and of those that do not |
//! | `launch`, `config` | A launch's arguments and guards; reading and refusing a configuration |
//! | `ptx` | The emitter, which alone writes PTX text |
//!
//! [`gemm`] puts the tiled parts together, and a [`conv`]olution is a GEMM with another loader. [`pool`],
//! [`transform`], the layers on [`rows`] and direct convolutions are streaming kernels. [`attention`] has main loops of
//! its own, on the tiled kernels' swizzles, barriers and counters.
//!
//! This library is a part of the `kernelpack` command, and changes with any release.
#![doc(hidden)]

mod config;
mod launch;
mod ops;
mod ptx;
pub mod rates;
mod streaming;
mod tiled;

// For other crates. Within this one, a name is imported from the module that defines it.
pub use self::{
    config::fields::ParseError,
    launch::work::{Attending, Streaming, Tiled},
    ops::{
        attention, baseline, conv, gemm,
        kernel_id::KernelId,
        pass::{Pass, Work},
        pool,
        recipe::Recipe,
        rows, transform,
    },
    ptx::{Ptx, Tile},
    tiled::{
        epilogue::Store,
        loader::{
            Transfer,
            gather::{Gather, Pixels},
        },
        main_loop::Math,
        pipeline::Roles,
        scheduler::Grid,
        traits::{Schedule, Traits},
    },
};
