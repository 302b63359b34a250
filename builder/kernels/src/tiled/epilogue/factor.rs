//! Alpha and beta: launch arguments, or numbers in device memory.

use kernelpack::DType;

use super::{
    activation::Real,
    destination::{DEVICE_FACTORS, FACTOR_TYPE, alpha, beta},
    output::{for_type, whole},
};
use crate::{
    ptx::{self, GlobalAddress, Mut, Param, Reg},
    tiled::blueprint::Blueprint,
};

#[derive(Clone, Copy)]
pub struct Factor<R> {
    pub real: Reg<R>,
    /// Where sums are integers: the factor of an s32 output. One from memory may have more bits than `real` keeps.
    whole: Option<Reg<i32>>,
}

impl<R: Real> Factor<R> {
    pub fn alpha(blueprint: &Blueprint) -> Self {
        Self::load(blueprint, alpha(), DEVICE_FACTORS[0])
    }

    pub fn beta(blueprint: &Blueprint) -> Self {
        Self::load(blueprint, beta(), DEVICE_FACTORS[1])
    }

    pub fn whole(self) -> Reg<i32> {
        self.whole.expect("only integer sums have an s32 output")
    }

    fn load(blueprint: &Blueprint, value: Param<R>, address: Param<u64>) -> Self {
        let real = Mut::new(value.load());
        let whole = blueprint.outputs().contains(&DType::S32).then(|| Mut::new(whole(real.get())));
        if blueprint.takes_device_factors() {
            let address = address.load();
            let read = |dtype: DType| {
                let words = GlobalAddress::new(address).load(dtype.bytes());
                match whole.filter(|_| dtype == DType::S32) {
                    Some(whole) => {
                        whole.set(words[0].bits_as::<i32>());
                        real.set(R::from_f32(whole.get().to_f32()));
                    }
                    None => real.set(R::unpack(dtype, &words, 1)[0]),
                }
            };
            ptx::when(address.ne(0), || for_type(FACTOR_TYPE, blueprint.dtype.factors(), &read));
        }
        Self { real: real.get(), whole: whole.map(Mut::get) }
    }
}
