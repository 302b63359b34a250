//! Groups of products, each with sizes of its own. A group is one launch.

use std::ffi::c_void;

use kernelpack::cuda::Location;

use crate::{
    handle::{Handle, Queue},
    product::{Batch, Product},
    status::{Result, Status, at_least, null},
    types::{R_32F, R_64F, Types},
};

const ADDRESS_BYTES: u64 = size_of::<u64>() as u64;

/// As a [`Product`], but each pointer is to an array on the host, with an element for each group.
struct Groups<Int> {
    operations: [*const i32; 2],
    sizes: [*const Int; 3],
    factors: [*const c_void; 2],
    /// Arrays with the address of each matrix, one group after the other.
    matrices: [u64; 3],
    leading: [*const Int; 3],
    counts: *const Int,
    groups: Int,
}

impl<Int: Into<i64> + Copy> Groups<Int> {
    /// # Safety
    ///
    /// The arguments are as cuBLAS requires them, as far as it cannot check that.
    unsafe fn run(&self, handle: Option<&Handle>, data: [i32; 3], compute: i32) -> Result {
        Handle::queue(handle, |queue| {
            if queue.settings.has_device_scalars {
                return Err(Status::NOT_SUPPORTED.because("as in cuBLAS, alpha and beta must be on the host"));
            }
            let types = Types::new(data, compute, queue)?;
            // SAFETY: the caller's promise is passed on.
            unsafe {
                let products = self.products(types, queue)?;
                if products.is_empty() {
                    return Ok(());
                }
                // cuBLAS's manual wants the arrays on the device, but cudarc leaves them on the host.
                let is_on_host = Location::of(self.matrices[2])? == Location::Pageable;
                let run = if is_on_host { run_from_host } else { Product::run };
                products.iter().try_for_each(|product| run(product, types, queue))
            }
        })
    }

    /// The groups that have something to compute, once all are known to be valid.
    ///
    /// # Safety
    ///
    /// Each array on the host is null, or has an element for each group.
    unsafe fn products(&self, types: Types, queue: &Queue) -> Result<Vec<Product>> {
        let groups = at_least("the group count", self.groups.into(), 0)?;
        let numbers =
            self.sizes.iter().chain(&self.leading).chain([&self.counts]).map(|array| array.is_null());
        let others = [self.operations.map(<*const _>::is_null), self.factors.map(<*const _>::is_null)];
        if groups > 0 && numbers.chain(others.into_iter().flatten()).any(|is_null| is_null) {
            return Err(null("an array of the groups' operations, sizes or factors"));
        }
        let (mut products, mut first) = (Vec::new(), 0);
        for group in 0..groups {
            // SAFETY: promised by the caller.
            unsafe {
                let number = |array: *const Int| array.add(group).read().into();
                let product = Product {
                    operations: self.operations.map(|array| array.add(group).read()),
                    sizes: self.sizes.map(number),
                    factors: self.factors.map(|array| array.byte_add(group * types.factors.bytes() as usize)),
                    matrices: self
                        .matrices
                        .map(|array| if array == 0 { 0 } else { array + first * ADDRESS_BYTES }),
                    leading: self.leading.map(number),
                    count: number(self.counts),
                    batch: Batch::Pointers,
                };
                products.extend(product.check(types, queue)?.map(|_| product));
                first += product.count.unsigned_abs();
            }
        }
        Ok(products)
    }
}

/// A launch for each product, since the GPU cannot read these arrays.
///
/// # Safety
///
/// As for [`Product::run`], with the arrays on the host. Those of A and B may be null where they do not count.
unsafe fn run_from_host(product: &Product, types: Types, queue: &Queue) -> Result {
    // SAFETY: promised by the caller.
    (0..product.count as usize).try_for_each(|index| unsafe {
        let address = |array: u64| if array == 0 { 0 } else { (array as *const u64).add(index).read() };
        product.single(product.matrices.map(address)).run(types, queue)
    })
}

macro_rules! plain {
    ($data:ident: $name:ident $twin:ident) => {
        export! {
            fn $name | $twin(
                handle: Option<&Handle>, op_a: *const i32, op_b: *const i32, m: *const Int, n: *const Int, k: *const Int,
                alpha: *const c_void, a: u64, lda: *const Int, b: u64, ldb: *const Int,
                beta: *const c_void, c: u64, ldc: *const Int, groups: Int, counts: *const Int,
            ) {
                let (operations, sizes, factors) = ([op_a, op_b], [m, n, k], [alpha, beta]);
                let all = Groups { operations, sizes, factors, matrices: [a, b, c], leading: [lda, ldb, ldc], counts, groups };
                // SAFETY: the program keeps to cuBLAS's contract.
                unsafe { all.run(handle, [$data; 3], $data) }
            }
        }
    };
}

plain!(R_32F: cublasSgemmGroupedBatched cublasSgemmGroupedBatched_64);
plain!(R_64F: cublasDgemmGroupedBatched cublasDgemmGroupedBatched_64);

export! {
    fn cublasGemmGroupedBatchedEx | cublasGemmGroupedBatchedEx_64(
        handle: Option<&Handle>, op_a: *const i32, op_b: *const i32, m: *const Int, n: *const Int, k: *const Int,
        alpha: *const c_void, a: u64, type_a: i32, lda: *const Int, b: u64, type_b: i32, ldb: *const Int,
        beta: *const c_void, c: u64, type_c: i32, ldc: *const Int, groups: Int, counts: *const Int, compute: i32,
    ) {
        let (operations, sizes, factors) = ([op_a, op_b], [m, n, k], [alpha, beta]);
        let all = Groups { operations, sizes, factors, matrices: [a, b, c], leading: [lda, ldb, ldc], counts, groups };
        // SAFETY: the program keeps to cuBLAS's contract.
        unsafe { all.run(handle, [type_a, type_b, type_c], compute) }
    }
}
