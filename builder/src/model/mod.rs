//! An analytical cost model for tiled kernels: milliseconds from a GPU, a kernel's traits and a problem.
//!
//! [`KernelCost::new`] counts what each `warp` with its `main_loop`, and so a `block`, asks of a `machine`.
//! [`KernelCost::estimate_ms`] deals blocks out in waves (`launch`) and adds the memory `traffic` and the
//! `reduction` of split tiles.
//! Kernels without tiles have a simpler model, in `streaming`, and `attention` has its own.
//!
//! What cannot be counted is one of the [`Constants`], which [`calibrate`] fits to timings, or a number in
//! `hand_set`. Wherever the model treats Triton's kernels and ours differently, it matches on their `Author`.

mod attention;
mod block;
mod calibrate;
mod constants;
mod hand_set;
mod hardware;
mod launch;
mod machine;
mod main_loop;
mod reduction;
mod samples;
mod streaming;
#[cfg(test)]
mod tests;
mod traffic;
mod triton;
mod warp;

use kernelpack::{Activation, DType};
use kernelpack_kernels::{Tiled, Traits};

pub use self::{
    attention::attention_ms,
    calibrate::{Calibration, calibrate},
    constants::Constants,
    launch::KernelCost,
    samples::{Accuracy, Samples},
    streaming::streaming_ms,
};
pub(crate) use self::{launch::FURTHER_LAUNCH_MS, machine::math_rate};

/// The sizes of a matrix product, or of a convolution seen as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Workload {
    /// Rows of the output.
    pub m: u64,
    /// Columns of the output.
    pub n: u64,
    /// Terms in each sum.
    pub k: u64,
    /// Independent products.
    pub batch: u64,
    /// A power of two that divides the address of every row of A, of B and of C. Up to 128 matters.
    pub align_bytes: [u32; 3],
    /// The size of an output element.
    pub out_bytes: u32,
    /// What is applied to each.
    pub activation: Activation,
    /// The size of all of A, and of B, in memory, if it is gathered or shared between products. Otherwise 0.
    pub stored_bytes: [u64; 2],
}

impl From<Tiled<u64>> for Workload {
    fn from(product: Tiled<u64>) -> Self {
        let Tiled { m, n, k, batch, align_a, align_b, align_c, output_bytes, .. } = product;
        let align_bytes = [align_a, align_b, align_c].map(|bytes| 1 << (bytes | 128).trailing_zeros());
        Self {
            m,
            n,
            k,
            batch,
            align_bytes,
            out_bytes: output_bytes as u32,
            activation: Activation::ALL[product.activation as usize],
            stored_bytes: [product.stored_bytes_a, product.stored_bytes_b],
        }
    }
}

/// Who wrote a kernel. Ours have constants of their own on Hopper, and elsewhere borrow those of Triton's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Author {
    /// The builder.
    Ours,
    /// Its sizes are constants, it copies after a step's products and works out more addresses in each step,
    /// it does not round tf32, and its scalar kernels keep B without a swizzle.
    Triton {
        /// B is stored in bytes, and widened to the type of A on its way to the tensor cores.
        byte_b: bool,
    },
}

impl Author {
    /// The size of an element of A, and of B, in global memory.
    fn stored_bytes(self, dtype: DType) -> [u32; 2] {
        match self {
            Self::Triton { byte_b: true } => [dtype.bytes(), 1],
            Self::Triton { byte_b: false } | Self::Ours => [dtype.bytes(); 2],
        }
    }

    /// The same in a kernel whose B may be quantised.
    fn operand_bytes(self, traits: &Traits) -> [f64; 2] {
        let [a, b] = self.stored_bytes(traits.dtype).map(f64::from);
        [a, traits.weight_bits.map_or(b, |bits| f64::from(bits) / 8.0)]
    }
}

/// The time of two activities that run side by side, but not perfectly.
///
/// When they are equally long, a share `leak` of one shows; less as they differ more. Unlike a
/// maximum, this grows with both for any `leak` below 1, so no resource is ever free.
#[inline]
fn overlap(a: f64, b: f64, leak: f64) -> f64 {
    let (short, long) = if a < b { (a, b) } else { (b, a) };
    long + leak * short * short / (long + f64::MIN_POSITIVE)
}
