//! Takes a thread's sums through the epilogue.

use kernelpack::format::{Expr, conv as call};

use super::Kernel;
use crate::{
    launch::{draft::Draft, parameters::KernelParameters},
    ops::conv::product::destination,
    ptx::{self, Mut, Reg, comment},
    tiled::epilogue::{
        output::{Finish, Output},
        pieces::Piece,
    },
};

/// The pieces that share one pass through the epilogue's branches.
const BATCH: u32 = 4;

pub fn add_to(kernel: Kernel, draft: &mut Draft, parameters: KernelParameters) -> KernelParameters {
    let mut destination = destination(draft, kernel.layout);
    if kernel.filters() > 1 {
        // A vector may span groups.
        let steps = call::FIRST_OUTPUT_CHANNEL | call::OUTPUT_CHANNELS | call::FILTERS;
        destination.alignment = draft.value(((steps * call::OUTPUT_BYTES) | call::ALIGN_OUTPUT) & 31);
    }
    destination.add_to(parameters, kernel.dtype)
}

pub fn output_bytes() -> Expr {
    call::BATCH * call::FILTERS * call::OUTPUT_PIXELS * call::OUTPUT_BYTES
}

/// The instructions that store so many pixels, with a bias and ReLU.
pub fn instructions(kernel: Kernel, pixels: u32) -> u32 {
    20 + 30 * pixels.div_ceil(BATCH) + pixels * (8 + 8 * kernel.filters())
}

/// Where a thread's sums belong.
pub struct Outputs<F> {
    pub image: Reg<u32>,
    /// The first of the kernel's `filters`.
    pub filter: Reg<u32>,
    /// Gives the index of the thread's pixel with a number, and whether it exists. With channels last
    /// the index counts through all images.
    pub pixel: F,
}

/// Stores sums that are ordered by pixel, and then by filter.
pub fn store<T: Finish>(
    kernel: Kernel,
    sums: &[Reg<T>],
    to: &Outputs<impl Fn(Reg<u32>) -> (Reg<u32>, Reg<bool>)>,
) {
    comment("scale, activate and store");
    let (output, filters) = (Output::<T>::new(kernel.dtype, kernel.isa.packing()), kernel.filters());
    let write = |width: u32| {
        // The sums move up a queue, so that all batches share one copy of the epilogue.
        let (queue, done): (Vec<_>, _) = (sums.iter().map(|sum| Mut::new(*sum)).collect(), Mut::new(0));
        let batch = (BATCH * width).min(sums.len() as u32);
        ptx::repeat(|| {
            let piece = |(sums, number): (&[Mut<T>], u32)| {
                let first = done.get() + number * width;
                let (pixel, is_inside) = (to.pixel)(first / filters);
                let filter = if width == filters { to.filter } else { to.filter + first % filters };
                let (row, column) = if kernel.channels_last() { (pixel, filter) } else { (filter, pixel) };
                Piece { row, column, is_inside, sums: Mut::all(sums) }
            };
            let (front, rest) = queue.split_at(batch as usize);
            let pieces: Vec<_> = front.chunks(width as usize).zip(0..).map(piece).collect();
            output.write(to.image, &pieces);
            queue.iter().zip(rest).for_each(|(place, later)| place.set(*later));
            done.increase(batch);
            done.get().lt(sums.len() as u32)
        });
    };
    match filters {
        1 => write(1),
        _ => ptx::either(output.takes_vectors(filters), || write(filters), || write(1)),
    }
}
