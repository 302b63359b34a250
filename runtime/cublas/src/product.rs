//! A product as cuBLAS describes it: checked by its rules, and queued as a row-major GEMM.

use std::ffi::c_void;

use kernelpack::{
    Buffer, DType, Error, Gemm, Layout,
    cuda::{RawOperands, Workspace},
};

use crate::{
    handle::Queue,
    recording,
    status::{Result, Status, at_least, null},
    types::Types,
};

/// Values of `cublasOperation_t`. The conjugate transpose, 2, is the transpose of real numbers.
pub const OP_N: i32 = 0;
pub const OP_T: i32 = 1;

/// `C = alpha op(A) op(B) + beta C`, column-major. Each array of three is for A, B and C.
#[derive(Clone, Copy)]
pub struct Product {
    pub operations: [i32; 2],
    /// m, n and k.
    pub sizes: [i64; 3],
    /// Alpha and beta, on the host or the device as the pointer mode says.
    pub factors: [*const c_void; 2],
    pub matrices: [u64; 3],
    pub leading: [i64; 3],
    pub count: i64,
    pub batch: Batch,
}

/// Where the matrices of a batch are.
#[derive(Clone, Copy)]
pub enum Batch {
    /// So many elements apart.
    Strided([i64; 3]),
    /// At the addresses in arrays on the device.
    Pointers,
}

impl Batch {
    pub const SINGLE: Self = Self::Strided([0; 3]);
}

pub fn is_transposed(name: &str, operation: i32) -> Result<bool> {
    match operation {
        0..=2 => Ok(operation != OP_N),
        _ => Err(Status::INVALID_VALUE
            .because(format_args!("{name} is {operation}, which is not CUBLAS_OP_N, T or C"))),
    }
}

/// A product whose arguments are valid, and that has something to compute.
pub struct Checked {
    gemm: Gemm,
    operands: RawOperands,
    /// Whether A and B count.
    has_terms: bool,
}

impl Product {
    /// # Safety
    ///
    /// The arguments are as cuBLAS requires them, as far as it cannot check that.
    #[inline]
    pub unsafe fn run(&self, types: Types, queue: &Queue) -> Result {
        // SAFETY: the caller's promise is passed on.
        let Some(checked) = (unsafe { self.check(types, queue)? }) else { return Ok(()) };
        // SAFETY: as above.
        match (unsafe { checked.launch(queue) }, self.batch) {
            // The runtime takes no negative stride, and only the usual ways to interleave outputs.
            (Err(Error::InvalidProblem { .. }), Batch::Strided(strides)) if self.count > 1 => {
                let bytes = [types.input, types.input, types.output].map(|dtype| i64::from(dtype.bytes()));
                let offset =
                    |side: usize, index: i64| strides[side].wrapping_mul(bytes[side]).wrapping_mul(index);
                let at = |index| {
                    [0, 1, 2].map(|side| self.matrices[side].wrapping_add_signed(offset(side, index)))
                };
                // SAFETY: these are the matrices that the caller vouches for.
                (0..self.count).try_for_each(|index| unsafe { self.single(at(index)).run(types, queue) })
            }
            (launched, _) => Ok(launched?),
        }
    }

    /// One product like those of the batch, on other matrices.
    pub fn single(&self, matrices: [u64; 3]) -> Self {
        Self { matrices, count: 1, batch: Batch::SINGLE, ..*self }
    }

    /// `None` where BLAS returns at once, and reads no matrix.
    ///
    /// # Safety
    ///
    /// Factors on the host are null, or of their type.
    #[inline]
    pub unsafe fn check(&self, types: Types, queue: &Queue) -> Result<Option<Checked>> {
        let Self { operations: [op_a, op_b], sizes: [m, n, k], leading: [lda, ldb, ldc], .. } = *self;
        let transposes = Layout::new(is_transposed("transa", op_a)?, is_transposed("transb", op_b)?);
        let sizes = [at_least("m", m, 0)?, at_least("n", n, 0)?, at_least("k", k, 0)?];
        let lda = at_least("lda", lda, if transposes.a_transposed() { k } else { m }.max(1))?;
        let ldb = at_least("ldb", ldb, if transposes.b_transposed() { n } else { k }.max(1))?;
        let (ldc, count) = (at_least("ldc", ldc, m.max(1))?, at_least("the batch count", self.count, 0)?);
        if m == 0 || n == 0 || count == 0 {
            return Ok(None);
        }
        let [alpha, beta] = [("alpha", self.factors[0]), ("beta", self.factors[1])]
            .map(|(name, factor)| if factor.is_null() { Err(null(name)) } else { Ok(factor) });
        let factors = [alpha?, beta?];
        // SAFETY: promised by the caller.
        let on_host =
            (!queue.settings.has_device_scalars).then(|| factors.map(|at| unsafe { types.read_factor(at) }));
        let has_terms = k > 0 && on_host.is_none_or(|[alpha, _]| alpha != 0.0);
        if !has_terms && on_host.is_some_and(|[_, beta]| beta == 1.0) {
            return Ok(None);
        }

        // The row-major product has B first.
        let gemm = Gemm::column_major(
            types.input,
            transposes,
            sizes[0],
            sizes[1],
            if has_terms { sizes[2] } else { 0 },
        )
        .output(types.output)
        .leading_dimensions(ldb, lda, ldc)
        .batch(count);
        let gemm = match self.batch {
            Batch::Strided([a, b, c]) => gemm.batch_strides(b as usize, a as usize, c as usize),
            Batch::Pointers => {
                let bytes = promised_alignment(types.input, sizes[2]);
                // SAFETY: the launch's caller vouches for the addresses, by cuBLAS's rules.
                unsafe { gemm.alignments(bytes, bytes, bytes).pointer_arrays() }
            }
        };
        let operands = self.operands(types, has_terms)?;
        let (gemm, operands) = match on_host {
            Some([alpha, beta]) => (gemm.alpha(alpha).beta(beta), operands),
            None => {
                let [alpha, beta] = factors.map(|at| Buffer::new(at.addr() as u64, types.factors, 1));
                (gemm.device_factors(types.factors), operands.factors(alpha, beta))
            }
        };
        Ok(Some(Checked { gemm, operands, has_terms }))
    }

    #[inline]
    fn operands(&self, types: Types, has_terms: bool) -> Result<RawOperands> {
        let buffer = |name, address: u64, elements: DType, is_used: bool| {
            let dtype = if matches!(self.batch, Batch::Pointers) { DType::U64 } else { elements };
            let bytes = dtype.bytes();
            match address {
                0 if is_used => Err(null(name)),
                _ if is_used && !address.is_multiple_of(bytes.into()) => Err(Status::INVALID_VALUE
                    .because(format_args!("{name} is at {address:#x}, which is no multiple of {bytes}"))),
                // cuBLAS is not told how long anything is.
                _ => Ok(Buffer::new(address, dtype, usize::MAX)),
            }
        };
        let [a, b, c] = self.matrices;
        let (a, b) = (buffer("A", a, types.input, has_terms)?, buffer("B", b, types.input, has_terms)?);
        Ok(RawOperands::new(b, a, buffer("C", c, types.output, true)?))
    }
}

/// The bytes that cuBLAS's manual has callers align the matrices of an array to, since the host cannot look. For
/// other types it asks for none beyond an element's.
fn promised_alignment(input: DType, k: usize) -> u64 {
    match input {
        DType::F16 | DType::Bf16 if k.is_multiple_of(8) => 16,
        DType::F16 | DType::Bf16 if k.is_multiple_of(2) => 4,
        DType::Tf32 if k.is_multiple_of(4) => 16,
        _ => 1,
    }
}

impl Checked {
    /// # Safety
    ///
    /// The matrices, the factors, the workspace and the stream are what the program says they are.
    #[inline]
    unsafe fn launch(&self, queue: &Queue) -> kernelpack::Result<()> {
        let (gemm, operands) = match queue.settings.workspace {
            Workspace::Allocated => (self.gemm, self.operands),
            Workspace::Given(Some(workspace)) => (self.gemm, self.operands.workspace(workspace)),
            Workspace::Given(None) => (self.gemm.workspace_limit(0), self.operands),
        };
        let plan = queue.kernels.plan_for(gemm, &operands)?;
        // SAFETY: the caller's promise is passed on.
        unsafe { queue.kernels.launch_or_allocate(queue.stream(), &plan, &operands)? };
        if self.has_terms {
            recording::add(queue.kernels.planner(), &plan);
        }
        Ok(())
    }
}
