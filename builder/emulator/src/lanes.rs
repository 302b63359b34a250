//! Sets of the lanes of a warp, and help for loops over all 32.

/// The threads in a warp.
pub const WARP: usize = 32;

/// A set of lanes, one bit for each.
pub type Lanes = u32;

pub const ALL: Lanes = !0;

/// The members of a set, lowest first.
#[inline(always)]
pub fn each(mut lanes: Lanes) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then(|| first(lanes))?;
        lanes &= lanes - 1;
        Some(lane)
    })
}

/// The lowest member of a set that is not empty.
#[inline(always)]
pub fn first(lanes: Lanes) -> usize {
    lanes.trailing_zeros() as usize % WARP
}

#[inline(always)]
pub fn contains(lanes: Lanes, lane: usize) -> bool {
    lanes >> lane & 1 != 0
}

/// The lanes in which a row holds this value.
#[inline]
pub fn equal_to(row: &[u32; WARP], value: u32) -> Lanes {
    vectorised(
        #[inline(always)]
        || (0..WARP).fold(0, |lanes, lane| lanes | if row[lane] == value { 1 << lane } else { 0 }),
    )
}

/// Like [`std::array::from_fn`], but certain to be inlined, so that it takes on the caller's target features.
#[inline(always)]
pub fn array<T: Copy + Default, const N: usize>(f: impl Fn(usize) -> T) -> [T; N] {
    let mut values = [T::default(); N];
    for (index, value) in values.iter_mut().enumerate() {
        *value = f(index);
    }
    values
}

/// Runs an `#[inline(always)]` closure with AVX2 and FMA where the processor has them.
///
/// The results are the same either way, but without them each `mul_add` is a library call.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: the processor has just reported both features.
            return unsafe { with_avx2(work) };
        }
    }
    #[inline(never)]
    fn plainly<R>(work: impl FnOnce() -> R) -> R {
        work()
    }
    plainly(work)
}
