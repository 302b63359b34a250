//! Brings a stencil's weights into registers.

use kernelpack::format::{Expr, conv as call};

use super::{
    Kernel,
    config::{Role, THREADS, WEIGHT},
};
use crate::launch::divisor::Divisor;
use crate::{
    launch::{
        draft::{Draft, constant},
        geometry::GROUP_CHANNELS,
        parameters::KernelParameters,
    },
    ptx::{self, Axis, GlobalAddress, Mut, Param, Reg, Scalar, SharedAddress, comment, predicated},
};

const FILTERS: Param<u32> = Param::new("filters");
/// The weights of one filter.
const TERMS: Divisor = Divisor::new("terms");
/// The loads that a thread has in flight while it stages.
const UNROLL: u32 = 4;

pub fn add_staging(draft: &mut Draft, parameters: KernelParameters) -> KernelParameters {
    parameters.int(FILTERS, call::FILTERS).divisor(draft, TERMS, call::TAPS * call::CHANNELS)
}

pub fn staged_bytes(kernel: Kernel) -> Expr {
    (call::FILTERS + constant(kernel.vector())) * call::TAPS * call::CHANNELS * constant(kernel.sum_bytes())
}

/// The round trips that staging takes.
pub fn staging_trips() -> Expr {
    (call::FILTERS * call::TAPS * call::CHANNELS).ceil_div(constant(THREADS * UNROLL))
}

/// A vector's padding after each term's filters spreads the terms over the banks.
fn staged<T: Scalar>(kernel: Kernel, term: Reg<u32>, filter: Reg<u32>) -> SharedAddress {
    SharedAddress::start() + term.mul_add(FILTERS.load() + kernel.vector(), filter) * T::DTYPE.bytes()
}

/// Transposes all weights into shared memory, where a vector of filters is one load.
pub fn stage<T: Scalar>(kernel: Kernel) {
    comment("stage the weights");
    let (dtype, next) = (kernel.dtype, Mut::new(ptx::thread_index(Axis::X)));
    let count = FILTERS.load() * TERMS.load();
    ptx::repeat(|| {
        let load = |number: u32| {
            let index = next.get() + number * THREADS;
            let address = GlobalAddress::of_element(WEIGHT.load(), index.widen(), dtype);
            (index, address.read_if(index.lt(count), dtype.bytes()))
        };
        for (index, words) in (0..UNROLL).map(load).collect::<Vec<_>>() {
            let (filter, term) = TERMS.div_rem(index);
            let (address, words) =
                (staged::<T>(kernel, term, filter), T::to_words(&T::unpack(dtype, &words, 1)));
            predicated(index.lt(count), || address.store(T::DTYPE.bytes(), &words));
        }
        next.increase(UNROLL * THREADS);
        next.get().lt(count)
    });
    ptx::sync_block();
}

/// The kernel's `vector` of weights for each tap, from a filter and a channel of its group on.
pub fn load<T: Scalar>(kernel: Kernel, taps: u32, filter: Reg<u32>, channel: Reg<u32>) -> Vec<Vec<Reg<T>>> {
    let (dtype, vector, channels) = (kernel.dtype, kernel.vector(), GROUP_CHANNELS.load());
    let bytes = vector * dtype.bytes();
    let read = |address: GlobalAddress| T::unpack(dtype, &address.read(bytes), vector);
    let start = |term: Reg<u32>| {
        GlobalAddress::of_element(WEIGHT.load(), filter.wide_mul_add(channels * taps, term.widen()), dtype)
    };
    match kernel.role {
        Role::FewChannels => {
            let address = |tap: u32| staged::<T>(kernel, channels.mul_add(tap, channel), filter);
            (0..taps).map(|tap| T::from_words(&address(tap).load(vector * T::DTYPE.bytes()))).collect()
        }
        Role::FewFilters => {
            let (start, tap_bytes) = (start(channel), channels * dtype.bytes());
            (0..taps).map(|tap| read(start + tap_bytes.wide_mul_add(tap, 0))).collect()
        }
        // The thread's filters follow each other in memory, and are sorted by tap for free.
        Role::Filter | Role::Depthwise => {
            let start = start(channel * taps);
            let all: Vec<_> = (0..taps).flat_map(|number| read(start + number * bytes)).collect();
            (0..taps as usize)
                .map(|tap| all.iter().copied().skip(tap).step_by(taps as usize).collect())
                .collect()
        }
    }
}
