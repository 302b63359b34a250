//! `kernelpack._native`, the compiled part of the Python package. `kernelpack/_native.pyi` has its types.
//!
//! A module uses only those in the rows below it:
//!
//! | Module | Job |
//! |---|---|
//! | `ops/` | One function for each operation: it reads a problem off the arrays' shapes and strides |
//! | `weights` | Quantised weights, from a checkpoint's tensors to the GPU |
//! | `transfer`, `export` | Making arrays, and copies from and to the host; the methods of `Array` |
//! | `call` | One call: its operands, its stream, and the order among the streams |
//! | `array`, `foreign` | Our own arrays, and those of other libraries |
//! | `plans`, `packs`, `memory` | Recent plans; the packs in use; cached device memory |
//! | `device`, `driver` | A GPU's primary context, and the driver's functions that the runtime does not need |
//! | `indexing`, `view`, `dtype`, `error` | Slices and reshapes; shapes and strides; the names of types; exceptions |

mod array;
mod call;
mod device;
mod driver;
mod dtype;
mod error;
mod export;
mod foreign;
mod indexing;
mod memory;
mod ops;
mod packs;
mod plans;
mod transfer;
mod view;
mod weights;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        array::Array,
        device::{device_name, synchronize},
        error::exception::Error,
        memory::empty_cache,
        ops::{
            attention::attention,
            conv::{Prepared, conv, conv_transpose, prepare},
            custom::{Operation, load},
            gemm::{gated_matmul, matmul},
            linear::{grouped_matmul, quantized_matmul, scaled_matmul},
            pool::{adaptive_avg_pool, adaptive_max_pool, avg_pool, max_pool},
            rope::rope,
            rows::{argmax, embedding, gate, layer_norm, quantize, rms_norm, softmax},
            transform::transform,
        },
        packs::{start_recording, stop_recording},
        transfer::{download, empty, to_array},
        weights::{QuantizedWeights, arrange, gguf_block},
    };

    #[pymodule_export]
    #[allow(non_upper_case_globals, reason = "it is Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
