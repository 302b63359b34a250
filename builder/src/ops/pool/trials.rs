//! The small poolings on which a configuration is verified.

use kernelpack::{
    Pool,
    format::{Var, pool::*},
};
use kernelpack_kernels::pool::Reduction;
use rand::RngExt;

use super::Pooling;
use crate::{
    Result,
    device::{Device, LaunchBundle},
    operation::{
        self, Check, Scrutiny,
        draws::{self, Draws},
    },
};

/// Each takes paths through a kernel that the others do not.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Windows {
    Global,
    Square,
    Sliding,
    UnevenlyPadded,
    Adaptive,
}

/// A thorough look leaves neither of the rarer kinds of windows to chance, if the configuration takes them.
pub(super) fn verify(
    pooling: Pooling,
    bundle: &LaunchBundle,
    device: &Device,
    scrutiny: Scrutiny,
) -> Result<usize> {
    use Windows::*;
    let mut count = draws::verify(&pooling, bundle, device, scrutiny, |draws| {
        let windows = draws.pick(&[Global, Square, Sliding, UnevenlyPadded, Adaptive]);
        Some(check(pooling, windows, draws))
    })?;
    if scrutiny.is_thorough {
        for (windows, vars) in [(UnevenlyPadded, EXTRA_PADDING), (Adaptive, ADAPTIVE)] {
            let draw = |draws: &mut Draws| {
                Some(check(pooling, windows, draws)).filter(|one| sets(one.problem, vars))
            };
            count += draws::verify_if_legal(
                &pooling,
                bundle,
                device,
                Scrutiny { is_thorough: false, ..scrutiny },
                draw,
            )?;
        }
    }
    Ok(count)
}

/// Whether any of these variables of its call is not 0.
fn sets(pool: Pool, vars: [Var; 3]) -> bool {
    operation::lower(&pool).is_ok_and(|call| vars.iter().any(|&var| call.frame.get(var) != 0))
}

fn check(pooling: Pooling, windows: Windows, draws: &mut Draws) -> Check<Pool> {
    let (rank, is_max) = (draws.pick(&[1, 2, 2, 3]), pooling.reduction == Reduction::Max);
    let shape = draws.tensor(pooling.layout, rank, 240);
    let pool = pooling.of(&shape).alignments(draws.alignment(), draws.alignment());
    let pool = match windows {
        Windows::Global => pool,
        Windows::Adaptive => {
            let output = |&input: &usize| draws.pick(&[3, 7, input * 2 / 3 + 1, input + 2]);
            pool.adaptive(&Vec::from_iter(shape[2..].iter().map(output)))
        }
        Windows::Square | Windows::Sliding | Windows::UnevenlyPadded => {
            sliding(pool, windows, rank, is_max, draws)
        }
    };
    Check { extremes: is_max && draws.rng.random(), ..Check::new(pool.exclude_padding(draws.rng.random())) }
}

fn sliding(pool: Pool, windows: Windows, rank: usize, is_max: bool, draws: &mut Draws) -> Pool {
    let is_uneven = windows == Windows::UnevenlyPadded;
    let (window, stride) = match windows == Windows::Square || is_uneven && draws.rng.random() {
        true => (vec![draws.pick(&[2, 3])], vec![draws.pick(&[1, 2, 2])]),
        false => (draws.each(rank, &[1, 2, 3, 5, 6]), draws.each(rank, &[1, 2, 3])),
    };
    let mut padding = || Vec::from_iter(window.iter().map(|&taps| draws.pick(&[0, taps / 2, taps - 1])));
    let pool = pool.window(&window).stride(&stride).padding(&padding());
    let pool = if is_uneven { pool.padding_end(&padding()) } else { pool };
    let dilation = if is_max && draws.rng.random_bool(0.3) { draws.each(rank, &[1, 2]) } else { vec![1] };
    pool.dilation(&dilation).ceil_mode(draws.rng.random())
}
