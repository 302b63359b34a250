//! Where a GEMM's elements are, as the runtime lowers it.

use kernelpack::{
    Activation, DType, Layout,
    format::{Call, Var, gemm as var},
};

use super::Product;
use crate::{Error, Result};

/// A batch of matrices in a buffer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Matrices {
    /// Batch, rows and columns, as they are multiplied.
    extents: [usize; 3],
    /// Elements between neighbours along each of those.
    strides: [usize; 3],
}

impl Matrices {
    pub fn index(&self, at: [usize; 3]) -> usize {
        at.into_iter().zip(self.strides).map(|(coordinate, stride)| coordinate * stride).sum()
    }

    /// The same elements with rows and columns exchanged, if `transposed`.
    pub fn transposed_if(mut self, transposed: bool) -> Self {
        if transposed {
            self.extents.swap(1, 2);
            self.strides.swap(1, 2);
        }
        self
    }

    /// The index of every element, in row-major order. A shared matrix comes once.
    pub fn indices(self) -> impl Iterator<Item = usize> {
        let [batch, rows, columns] = self.extents;
        let batch = if self.strides[0] == 0 { batch.min(1) } else { batch };
        let at = move |position| [position / columns / rows, position / columns % rows, position % columns];
        (0..batch * rows * columns).map(move |position| self.index(at(position)))
    }
}

/// A lowered GEMM, read back.
#[derive(Clone, Copy, Debug)]
pub(super) struct Storage {
    pub dtype: DType,
    pub layout: Layout,
    pub output: DType,
    pub activation: Activation,
    pub alpha: f64,
    pub beta: f64,
    /// Batch, m, n and k. With an alpha of 0, k is 0 too.
    pub sizes: [usize; 4],
    pub a: Matrices,
    pub b: Matrices,
    pub c: Matrices,
}

impl Storage {
    pub fn new(call: &Call) -> Result<Self> {
        let Product { dtype, layout } =
            Product::from_signature(call.signature).ok_or_else(|| Error::failed("the call is no GEMM"))?;
        let get = |var: Var| call.frame.get(var) as usize;
        let [batch, m, n, k] = [var::BATCH, var::M, var::N, var::K].map(get);
        let matrices = |rows, columns, transposed, leading, stride| {
            let extents = if transposed { [batch, columns, rows] } else { [batch, rows, columns] };
            Matrices { extents, strides: [get(stride), get(leading), 1] }.transposed_if(transposed)
        };
        Ok(Self {
            dtype,
            layout,
            output: DType::ALL[get(var::OUTPUT_TYPE)],
            activation: Activation::ALL[get(var::ACTIVATION)],
            alpha: call.scalars[usize::from(var::ALPHA)],
            beta: call.scalars[usize::from(var::BETA)],
            sizes: [batch, m, n, k],
            a: matrices(m, k, layout.a_transposed(), var::LDA, var::STRIDE_A),
            b: matrices(k, n, layout.b_transposed(), var::LDB, var::STRIDE_B),
            c: matrices(m, n, false, var::LDC, var::STRIDE_C),
        })
    }
}
