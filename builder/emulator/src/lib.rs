//! Runs PTX on the CPU, and reports the hazards that a GPU may forgive.
//!
//! ```
//! use kernelpack_emulator::{Device, Gpu, Launch, Module, Options};
//!
//! let ptx = ".version 7.0 .target sm_80 .address_size 64
//!     .entry answer(.param .u64 out) {
//!         .reg .b64 %rd;
//!         ld.param.u64 %rd, [out];
//!         st.global.u32 [%rd], 42;
//!     }";
//! let gpu = Gpu { capability: (8, 0), multiprocessors: 108, shared_bytes_per_block: 166_912, memory_bytes: 1 << 35 };
//! let kernel = Module::parse(ptx, &gpu)?.kernel("answer")?;
//!
//! let mut device = Device::new(gpu);
//! let out = device.alloc(4)?;
//! let launch = Launch { grid: [1; 3], block: [1; 3], shared_bytes: 0, params: &[&out.to_le_bytes()] };
//! device.launch(&kernel, &launch, &Options::default())?;
//!
//! let mut bytes = [0; 4];
//! device.read(out, &mut bytes)?;
//! assert_eq!(u32::from_le_bytes(bytes), 42);
//! # Ok::<(), kernelpack_emulator::Error>(())
//! ```
//!
//! Text goes through `syntax` to statements, which `decode` turns into a program once, with the meaning that
//! `isa` gives each instruction. `machine` runs a cluster of blocks a warp at a time, watched by `hazards`.
//!
//! This library is a part of `kernelpack-standin` and the `kernelpack` command, and changes with any release.
#![doc(hidden)]

mod clock;
mod counters;
mod decode;
mod device;
mod directed;
mod error;
mod grid;
mod hazards;
mod isa;
mod lanes;
mod machine;
mod memory;
mod module;
mod numbers;
mod program;
mod syntax;
mod tensor_map;
mod turns;

pub use clock::Clock;
pub use counters::{ByClass, Class, Counters, Counts};
pub use device::{Attributes, Device, Gpu, Launch, Options};
pub use error::{Error, Fault, FaultKind};
pub use module::{Kernel, Module};
pub use tensor_map::{Im2col, TensorMap};
