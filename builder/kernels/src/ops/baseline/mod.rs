//! The first two kernels of every tutorial, for a benchmark to stand on. They never go into a pack.
//!
//! Both see a GEMM, a convolution and a pooling alike: an output sums over taps, and within a tap along two
//! `lines`. They take plain calls only: alpha is 1, and there is no epilogue.

mod lines;

use kernelpack::{DType, Layout, TensorLayout, format::Expr};

use self::lines::{Line, OutputCoords};
use super::{
    kernel_id::KernelId,
    recipe::{Recipe, RecipeBuilder, Task},
};
use crate::{
    launch::draft::{Draft, constant},
    ptx::{self, Axis, Bounds, Mut, Packing, Ptx, Reg, Scalar, SharedAddress, comment},
};

/// A block has a thread for each element of a square of the output with this side.
const SIDE: u32 = 16;

/// What is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operation {
    /// A matrix product.
    Gemm(Layout),
    /// A convolution without upsampling.
    Conv(TensorLayout),
    /// A transposed convolution, which has no kernel here.
    ConvTranspose(TensorLayout),
    /// The maximum over a window.
    MaxPool(TensorLayout),
    /// The average over a window, with the padding.
    AvgPool(TensorLayout),
    /// Attention, which has no kernel here.
    Attention,
}

/// One of these kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kernel {
    operation: Operation,
    dtype: DType,
    is_tiled: bool,
}

impl Kernel {
    /// Each thread reads all that its output needs from global memory. `None` for a type that only tensor
    /// cores take, for a transposed convolution and for attention.
    pub fn naive(operation: Operation, dtype: DType) -> Option<Self> {
        let is_scalar = !matches!(dtype, DType::E4m3 | DType::E5m2) && !dtype.outputs().is_empty();
        let has_kernel = !matches!(operation, Operation::ConvTranspose(_) | Operation::Attention);
        (is_scalar && has_kernel).then_some(Self { operation, dtype, is_tiled: false })
    }

    /// A block shares tiles of both operands through shared memory. A pooling has no such kernel.
    pub fn tiled(operation: Operation, dtype: DType) -> Option<Self> {
        let naive = Self::naive(operation, dtype).filter(|kernel| !kernel.is_pooling());
        naive.map(|kernel| Self { is_tiled: true, ..kernel })
    }

    fn is_pooling(self) -> bool {
        match self.operation {
            Operation::Gemm(_) | Operation::Conv(_) | Operation::ConvTranspose(_) | Operation::Attention => {
                false
            }
            Operation::MaxPool(_) | Operation::AvgPool(_) => true,
        }
    }

    fn name(self) -> String {
        let (operation, layout) = match self.operation {
            Operation::Gemm(layout) => ("gemm", layout.name()),
            Operation::Conv(layout) => ("conv", layout.name()),
            Operation::ConvTranspose(_) | Operation::Attention => unreachable!("no `Kernel` is made for it"),
            Operation::MaxPool(layout) => ("max_pool", layout.name()),
            Operation::AvgPool(layout) => ("avg_pool", layout.name()),
        };
        format!("{}_{operation}_{}_{layout}", if self.is_tiled { "tiled" } else { "naive" }, self.dtype)
    }

    /// How it is launched.
    pub fn recipe(self) -> Recipe {
        let kernel = KernelId::Baseline(self);
        let mut recipe = RecipeBuilder::new(&self.name(), kernel);
        let (parameters, [products, rows, columns]) = lines::arguments(self.operation, &mut recipe.draft);
        let tiles = |extent: Expr| extent.ceil_div(constant(SIDE));
        let grid = [recipe.draft.value(tiles(rows) * tiles(columns) * products), constant(1)];
        let shared_bytes =
            constant(if self.is_tiled { 2 * SIDE * SIDE * self.dtype.accumulator().bytes() } else { 0 });
        recipe.launch(Task {
            kernel,
            grid,
            block: [constant(SIDE); 2],
            shared_bytes,
            attributes: Vec::new(),
            parameters,
            formula: None,
        });
        recipe.finish()
    }

    pub(crate) fn generate(self) -> Ptx {
        let (parameters, _) = lines::arguments(self.operation, &mut Draft::default());
        let bounds = Bounds { threads: SIDE * SIDE, blocks: 1 };
        ptx::kernel(self.name(), parameters.declarations, bounds, || match self.dtype.accumulator() {
            DType::F64 if self.is_pooling() => self.pool(f64::NEG_INFINITY, Reg::<i32>::to_f64),
            _ if self.is_pooling() => self.pool(f32::NEG_INFINITY, Reg::<i32>::to_f32),
            DType::F64 => self.multiply::<f64>(),
            DType::S32 => self.multiply::<i32>(),
            _ => self.multiply::<f32>(),
        })
    }

    fn multiply<T: Scalar>(self) {
        let (coords, sum) = (OutputCoords::of_thread(self.operation, self.dtype), Mut::new(T::default()));
        count(coords.taps(), 1, |tap| {
            let [left, right] = coords.lines(tap);
            match self.is_tiled {
                true => count(coords.length(), SIDE, |first| {
                    add_tile(sum, [&left, &right], first, coords.length())
                }),
                false => count(coords.length(), 1, |at| {
                    sum.add_product(left.read(at, None), right.read::<T>(at, None))
                }),
            }
        });
        let output = self.dtype.outputs()[0];
        coords.store(output, &T::pack(output, &[sum.get()], Packing::Portable));
    }

    fn pool<T: Scalar>(self, lowest: T, from_count: fn(Reg<i32>) -> Reg<T>) {
        let is_max = matches!(self.operation, Operation::MaxPool(_));
        let coords = OutputCoords::of_thread(self.operation, self.dtype);
        let result = Mut::new(if is_max { lowest } else { T::default() });
        count(coords.taps(), 1, |tap| {
            let pixel = coords.pooled(tap);
            let value = pixel.read::<T>(Reg::new(0), None);
            match is_max {
                true => result.set(result.get().max(pixel.exists.select::<T>(value, lowest))),
                false => result.increase(value),
            }
        });
        let result = if is_max { result.get() } else { result.get() / from_count(coords.taps().bits_as()) };
        coords.store(self.dtype, &T::pack(self.dtype, &[result], Packing::Portable));
    }
}

/// `for (at = 0; at < end; at += step)`, where `end` is not 0.
fn count(end: Reg<u32>, step: u32, body: impl FnOnce(Reg<u32>)) {
    let at = Mut::new(0);
    ptx::repeat(|| {
        body(at.get());
        at.increase(step);
        at.get().lt(end)
    });
}

/// Adds the products from `first` on, which the block's threads load together.
fn add_tile<T: Scalar>(sum: Mut<T>, [left, right]: [&Line; 2], first: Reg<u32>, length: Reg<u32>) {
    comment("load one element of each tile");
    let ([x, y], bytes) = ([Axis::X, Axis::Y].map(ptx::thread_index), T::DTYPE.bytes());
    let tiles = [0, SIDE * SIDE * bytes].map(|offset| SharedAddress::start() + offset);
    for (tile, (line, at)) in tiles.into_iter().zip([(left, first + x), (right, first + y)]) {
        let value = line.read::<T>(at, Some(at.lt(length)));
        (tile + y.mul_add(SIDE, x) * bytes).store(bytes, &T::to_words(&[value]));
    }
    ptx::sync_block();
    comment("multiply a row of one by a column of the other");
    let (row, column) = (tiles[0] + y * (SIDE * bytes), tiles[1] + x * bytes);
    let load = |address: SharedAddress| T::from_words(&address.load(bytes))[0];
    (0..SIDE).for_each(|at| sum.add_product(load(row + at * bytes), load(column + at * SIDE * bytes)));
    ptx::sync_block();
}
