//! Kernels that do nothing but multiply, by which a GPU's math rates are measured.

use kernelpack::{DType, Gpu};

use crate::ptx::{self, Axis, Bounds, GlobalAddress, Mma, Mut, Param, Ptx, Scalar};

/// Sums that do not wait for each other, and so hide the latency of an instruction.
const CHAINS: u32 = 8;
/// Instructions on each chain in one step of the loop. They make its own cost negligible.
const UNROLL: u32 = 8;

const ROWS: Param<u64> = Param::new("rows");
const STEPS: Param<u32> = Param::new("steps");

/// A kernel with two parameters: the address of [`Burner::ROW_BYTES`] zeros for each thread, and a number of
/// steps, which is at least 1.
#[derive(Clone, Debug)]
pub struct Burner {
    /// The kernel.
    pub ptx: Ptx,
    /// What one block does in one step.
    pub multiply_adds: u32,
}

impl Burner {
    /// In a block.
    pub const THREADS: u32 = 256;
    /// A thread takes its operands from its row and leaves its sums there, so that the assembler can drop nothing.
    pub const ROW_BYTES: u32 = 256;

    /// On the ordinary units, in the type that sums of `dtype` are kept in.
    pub fn fma(dtype: DType) -> Self {
        let body = match dtype.accumulator() {
            DType::F64 => scalar::<f64>,
            DType::S32 => scalar::<i32>,
            _ => scalar::<f32>,
        };
        Self::new(format!("rate_fma_{}", dtype.accumulator()), Self::THREADS * 2, body)
    }

    /// On tensor cores, through `mma.sync`, if the GPU has that for this type.
    pub fn mma(dtype: DType, gpu: &Gpu) -> Option<Self> {
        let instruction = Mma::new(dtype, gpu.capability.major < 8);
        let body = match dtype.accumulator() {
            DType::F64 => tensor::<f64>,
            DType::S32 => tensor::<i32>,
            _ => tensor::<f32>,
        };
        let products = Self::THREADS / 32 * instruction.shape.m * instruction.shape.n * instruction.shape.k;
        let burner = Self::new(format!("rate_mma_{dtype}"), products, |row| body(row, instruction));
        burner.ptx.target.ptx_runs_on(gpu.capability).then_some(burner)
    }

    /// `products` are those of a block, for one instruction on one chain.
    fn new(entry: String, products: u32, body: impl FnOnce(GlobalAddress)) -> Self {
        let bounds = Bounds { threads: Self::THREADS, blocks: 1 };
        let ptx = ptx::kernel(entry, vec![ROWS.declaration(), STEPS.declaration()], bounds, || {
            let thread = ptx::block_index(Axis::X).mul_add(Self::THREADS, ptx::thread_index(Axis::X));
            body(GlobalAddress::new(thread.wide_mul_add(Self::ROW_BYTES, ROWS.load())));
        });
        Self { ptx, multiply_adds: products * CHAINS * UNROLL }
    }
}

/// Loads `width` sums for each chain, lets `multiply` add to them in a loop, and stores them.
fn burn<T: Scalar>(row: GlobalAddress, width: u32, multiply: impl Fn(&[Mut<T>])) {
    let bytes = CHAINS * width * T::DTYPE.bytes();
    let sums: Vec<_> = T::from_words(&row.load(bytes)).into_iter().map(Mut::new).collect();
    let left = Mut::new(STEPS.load());
    ptx::repeat(|| {
        (0..UNROLL).for_each(|_| sums.chunks(width as usize).for_each(&multiply));
        left.decrease(1);
        left.get().ne(0)
    });
    row.store(bytes, &T::to_words(&sums.iter().map(|sum| sum.get()).collect::<Vec<_>>()));
}

/// The sums take the first half of a row at most.
fn operands(row: GlobalAddress) -> Vec<ptx::Word> {
    (row + Burner::ROW_BYTES / 2).load(32)
}

fn scalar<T: Scalar>(row: GlobalAddress) {
    let factors = T::from_words(&operands(row));
    // A product of two invariants would be worked out once, before the loop.
    burn::<T>(row, 2, |pair| pair.iter().for_each(|sum| sum.set(sum.get().mul_add(factors[0], factors[1]))));
}

fn tensor<T: Scalar>(row: GlobalAddress, instruction: Mma) {
    let (words, Mma { shape, dtype, .. }) = (operands(row), instruction);
    let fragment = |extent: u32| (extent * shape.k * dtype.bytes() / (32 * 4)) as usize;
    let (a, b) = (&words[..fragment(shape.m)], &words[4..][..fragment(shape.n)]);
    burn::<T>(row, shape.m * shape.n / 32, |sums| instruction.multiply(sums, a, b));
}
