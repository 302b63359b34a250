//! `libkernelpack_cublas`: takes the place of `libcublas.so.12` and `.13`. `docs/cublas.md` is its manual.
//!
//! `api` holds the exported C functions, which have the names, the arguments and the contracts that NVIDIA
//! documents. They describe a `product`, or work on `vectors`, which run with a `handle`'s settings on the `binding`
//! of the packs to its context.
#![cfg_attr(not(test), deny(clippy::panic, clippy::unwrap_used, clippy::expect_used))]

mod api;
mod binding;
mod driver;
mod handle;
mod product;
mod recording;
mod status;
mod types;
mod vectors;
