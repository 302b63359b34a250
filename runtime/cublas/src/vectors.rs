//! A matrix times a vector, and the sum of a vector's magnitudes.

use std::ffi::c_void;

use kernelpack::{
    Buffer, DType,
    cuda::{RawArgument, Workspace},
};

use crate::{
    driver,
    handle::Queue,
    product::{Batch, OP_N, OP_T, Product, is_transposed},
    status::{Result, Status, at_least, null},
    types::Types,
};

/// With a negative increment, the element at the address is the last.
#[derive(Clone, Copy)]
pub struct Vector {
    pub address: u64,
    pub increment: i64,
}

/// `y = alpha op(A) x + beta y`.
pub struct MatrixVector {
    pub operation: i32,
    /// The rows and columns of A.
    pub sizes: [i64; 2],
    pub factors: [*const c_void; 2],
    pub matrix: u64,
    pub leading: i64,
    pub x: Vector,
    pub y: Vector,
}

impl MatrixVector {
    /// # Safety
    ///
    /// The arguments are as cuBLAS requires them, as far as it cannot check that.
    pub unsafe fn run(&self, types: Types, queue: &Queue) -> Result {
        let Self { sizes: [m, n], x, y, .. } = *self;
        let is_transposed = is_transposed("trans", self.operation)?;
        let sizes = [at_least("m", m, 0)?, at_least("n", n, 0)?];
        at_least("lda", self.leading, m.max(1))?;
        if let Some((name, _)) = [("incx", x), ("incy", y)].into_iter().find(|(_, one)| one.increment == 0) {
            return Err(Status::INVALID_VALUE.because(format_args!("{name} is 0")));
        }
        // Unlike a product with k = 0, this leaves y unscaled.
        if sizes.contains(&0) {
            return Ok(());
        }
        let [outputs, terms] = if is_transposed { [n, m] } else { [m, n] };
        // Each vector is a matrix of one row, whose leading dimension is its increment.
        let product = |x: Vector, y: Vector| Product {
            operations: [OP_N, if is_transposed { OP_N } else { OP_T }],
            sizes: [1, outputs, terms],
            factors: self.factors,
            matrices: [x.address, self.matrix, y.address],
            leading: [x.increment.saturating_abs(), self.leading, y.increment.saturating_abs()],
            count: 1,
            batch: Batch::SINGLE,
        };
        // SAFETY: the caller's promise is passed on, and a copy has the elements of its vector.
        unsafe {
            if product(x, y).check(types, queue)?.is_none() {
                return Ok(());
            }
            x.forwards(terms, types.output, queue, |x| {
                y.forwards(outputs, types.output, queue, |copy| {
                    product(x, copy).run(types, queue)?;
                    if copy.address == y.address {
                        Ok(())
                    } else {
                        reverse(y, copy, outputs, types.output, queue)
                    }
                })
            })
        }
    }
}

impl Vector {
    /// Lends the vector, or where it runs backwards, a copy that does not.
    ///
    /// # Safety
    ///
    /// It is null, or has so many elements of the type. The stream is live.
    unsafe fn forwards(
        self,
        length: i64,
        dtype: DType,
        queue: &Queue,
        work: impl FnOnce(Self) -> Result,
    ) -> Result {
        if self.increment > 0 || self.address == 0 {
            return work(self);
        }
        let bytes = (length as usize).saturating_mul(dtype.bytes() as usize);
        // SAFETY: the caller's promise is passed on, and the scratch memory has room for the copy.
        unsafe {
            queue.kernels.with_scratch(queue.stream(), bytes, |address| {
                let copy = Self { address, increment: 1 };
                reverse(copy, self, length, dtype, queue).and_then(|()| work(copy))
            })?
        }
    }

    fn step(self) -> usize {
        self.increment.unsigned_abs() as usize
    }
}

/// # Safety
///
/// Both vectors have so many elements of the type, and the stream is live.
unsafe fn reverse(to: Vector, from: Vector, length: i64, dtype: DType, queue: &Queue) -> Result {
    let sizes = [length as usize, dtype.bytes() as usize / size_of::<u32>(), to.step(), from.step()];
    // SAFETY: the caller's promise is passed on.
    unsafe { call("reverse", &sizes, [to.address, from.address], DType::U32, queue) }
}

/// # Safety
///
/// The vector has so many elements of the type, and the result is one, where the pointer mode says.
pub unsafe fn sum_magnitudes(
    x: Vector,
    length: i64,
    result: *mut c_void,
    dtype: DType,
    queue: &Queue,
) -> Result {
    let (length, step) = if length > 0 && x.increment > 0 { (length as usize, x.step()) } else { (0, 1) };
    if result.is_null() || (length > 0 && x.address == 0) {
        return Err(null(if result.is_null() { "the result" } else { "x" }));
    }
    let (name, bytes) = (if dtype == DType::F64 { "dasum" } else { "sasum" }, dtype.bytes() as usize);
    // SAFETY: the caller's promise is passed on, and the scratch memory has room for a result.
    unsafe {
        let sum_into = |address| call(name, &[length, step], [address, x.address], dtype, queue);
        if queue.settings.has_device_scalars {
            return sum_into(result.addr() as u64);
        }
        queue.kernels.with_scratch(queue.stream(), bytes, |address| {
            sum_into(address)?;
            driver::cuMemcpyDtoHAsync_v2(result, address, bytes, queue.settings.stream)?;
            Ok(driver::cuStreamSynchronize(queue.settings.stream)?)
        })?
    }
}

/// Queues an operation of `vectors/vectors.toml` on its output and its input.
///
/// # Safety
///
/// Those are as long as that profile says, and the stream is live.
unsafe fn call(name: &str, sizes: &[usize], addresses: [u64; 2], dtype: DType, queue: &Queue) -> Result {
    let problem = queue.kernels.planner().custom(name, sizes)?;
    let buffers = addresses.map(|address| Ok(RawArgument::buffer(Buffer::new(address, dtype, usize::MAX))));
    // SAFETY: the caller's promise is passed on.
    Ok(unsafe { queue.kernels.call(queue.stream(), &problem, buffers.into_iter(), Workspace::Allocated) }?)
}
