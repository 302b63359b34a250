//! Fused attention, with an online softmax (Milakov and Gimelshein, 2018; Dao and others, "FlashAttention", 2022).
//!
//! A *row* is one query of one head. A block takes a tile of the rows that share a key head, so grouped heads read
//! their keys once. It walks the keys that those rows see, a tile at a time, from the last to the first.
//!
//! | Module | Job |
//! |---|---|
//! | `kernel`, `config`, `space` | What decides the code; its launch; those worth timing |
//! | `parameters`, `share` | A kernel's arguments, and the rows and keys that they give a block |
//! | `uniform`, `specialised` | The main loops: with warps that all copy and multiply, and with TMA and `wgmma` |
//! | `loader`, `products` | Brings tiles into shared memory; multiplies them by `mma.sync` or scalar instructions |
//! | `fragments`, `softmax` | A warp's tile in registers, and the masks and the softmax on it |
//! | `output` | Joins the parts of keys that were split, and stores the result |

mod config;
mod fragments;
mod kernel;
mod loader;
mod output;
mod parameters;
mod products;
mod share;
mod softmax;
mod space;
mod specialised;
mod uniform;

pub use self::{
    config::Config,
    kernel::{Instruction, Kernel},
    space::{required, space},
};
