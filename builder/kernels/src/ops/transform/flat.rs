//! A transform that keeps the elements' order.

use kernelpack::format::transform as call;

use super::{
    Kernel,
    convert::{self, Exact, Run, SOURCE},
    elements,
};
use crate::{
    launch::{
        draft::{Draft, constant, is_multiple, of, zero_unless},
        parameters::KernelParameters,
    },
    ptx::{self, Axis, GlobalAddress, Param, comment},
    streaming::Launch,
};

const ELEMENTS: Param<u64> = Param::new("elements");

pub fn launch(kernel: Kernel, draft: &mut Draft, block_elements: u32) -> Launch {
    let (elements, applies) = (draft.value(elements()), of(call::TRANSPOSES).equals(0));
    draft.guard(is_multiple(elements, kernel.vector));
    let blocks = zero_unless(applies.clone(), of(elements).ceil_div(constant(block_elements)));
    Launch {
        grid: [draft.value(blocks), constant(1)],
        block: [kernel.threads(block_elements), 1],
        shared_bytes: constant(0),
        parameters: KernelParameters::default().long(ELEMENTS, elements),
        registers: 64,
        instructions: of(constant(20 + kernel.loads() * (11 + 3 * kernel.vector))),
        round_trips: of(1),
        unique_bytes: applies.clone() * kernel.moved_bytes(),
        sector_bytes: applies * kernel.moved_bytes(),
    }
}

pub fn body<T: Exact>(kernel: Kernel) {
    let Kernel { vector, dtype, .. } = kernel;
    comment("load");
    let step = ptx::block_size(Axis::X) * vector;
    let own = (ptx::thread_index(Axis::X) * vector).widen();
    let first = ptx::block_index(Axis::X).wide_mul_add(step * kernel.loads(), own);
    let load = |number: u32| {
        let index = step.wide_mul_add(number, first);
        let exists = index.lt(ELEMENTS.load());
        (
            index,
            exists,
            GlobalAddress::of_element(SOURCE.load(), index, dtype).read_if(exists, vector * dtype.bytes()),
        )
    };
    let loaded: Vec<_> = (0..kernel.loads()).map(load).collect();
    let runs = loaded.into_iter().map(|(index, exists, words)| Run {
        index,
        exists,
        values: T::unpack(dtype, &words, vector),
    });
    convert::store(&runs.collect::<Vec<_>>());
}
