//! The small problems on which a configuration is verified. They are drawn at random until its guards admit one,
//! the most ragged first.

use std::fmt::Debug;

use kernelpack::{DType, Problem, format::Call};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use super::{BuiltIn, Check, Scrutiny};
use crate::{
    Error, Result,
    device::{Device, LaunchBundle},
};

/// What sizes in elements, and alignments in bytes, are multiples of.
const GRAINS: [usize; 5] = [1, 2, 4, 8, 16];
/// The problems that are drawn of each grain.
const DRAWS: usize = 400;
/// Legal problems among which one that runs every launch is looked for.
const LEGAL_DRAWS: usize = 12;

/// The source of a problem's sizes.
pub struct Draws {
    dtype: DType,
    pub grain: usize,
    pub rng: ChaCha8Rng,
}

/// Compares a configuration with the reference on one problem, or on two for a thorough look. They are as awkward
/// as its guards allow, and the first is among the cheapest.
pub fn verify<P: Problem + Debug>(
    operation: &dyn BuiltIn,
    bundle: &LaunchBundle,
    device: &Device,
    scrutiny: Scrutiny,
    draw: impl Fn(&mut Draws) -> Option<Check<P>>,
) -> Result<usize> {
    require_some(verify_if_legal(operation, bundle, device, scrutiny, draw)?)
}

/// Passes on the number of problems that a configuration was verified on, unless it is 0.
pub fn require_some(count: usize) -> Result<usize> {
    match count {
        0 => Err(Error::failed("it is legal for none of the small problems that it could be verified on")),
        count => Ok(count),
    }
}

/// As [`verify`], for problems that a configuration need not take. It returns 0 if it takes none.
pub fn verify_if_legal<P: Problem + Debug>(
    operation: &dyn BuiltIn,
    bundle: &LaunchBundle,
    device: &Device,
    scrutiny: Scrutiny,
    draw: impl Fn(&mut Draws) -> Option<Check<P>>,
) -> Result<usize> {
    let configuration = &bundle.configuration;
    let seed = scrutiny.seed_for(&configuration.params);
    let mut draws = Draws { dtype: operation.dtype(), grain: 1, rng: ChaCha8Rng::seed_from_u64(seed) };
    let (count, mut gpu) = (if scrutiny.is_thorough { 2 } else { 1 }, device.gpu());
    for turn in 0..count {
        // A legal problem that runs as many of the launches as any, and the multiprocessors to plan it for.
        let legal = |&grain: &usize| {
            draws.grain = grain;
            let ranked = |_| {
                let check = Check { seed: draws.rng.random(), ..draw(&mut draws)? };
                gpu.multiprocessors = draws.rng.random_range(1..=5);
                gpu.shared_bytes = device.gpu().shared_bytes.min(check.shared_bytes);
                let Call { mut frame, operands, revision, schema, signature, .. } =
                    Call::new(&check.problem, &gpu).ok()?;
                configuration.admit(&mut frame).then_some(())?;
                (revision <= bundle.contract(schema?, signature).revision).then_some(())?;
                let idle = configuration
                    .launches()
                    .filter(|launch| launch.grid.iter().any(|size| frame.get(*size) == 0));
                let elements = operands.iter().flatten().map(|operand| operand.elements).sum::<u64>();
                Some(((idle.count(), if turn == 0 { elements } else { 0 }), check, gpu.multiprocessors))
            };
            (0..DRAWS).filter_map(ranked).take(LEGAL_DRAWS).min_by_key(|(rank, ..)| *rank)
        };
        // An aligned problem takes other paths through the same kernel.
        let grains = &GRAINS[if (seed ^ turn as u64) % 2 == 1 { GRAINS.len() - 1 } else { 0 }..];
        let Some((_, check, multiprocessors)) = grains.iter().chain(&GRAINS).find_map(legal) else {
            return Ok(turn);
        };
        check.verify(operation, bundle, device, multiprocessors)?;
    }
    Ok(count)
}

impl Draws {
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).expect("there are choices")
    }

    pub fn each(&mut self, rank: usize, choices: &[usize]) -> Vec<usize> {
        (0..rank).map(|_| self.pick(choices)).collect()
    }

    /// From half of `most` to about `most`.
    pub fn about(&mut self, most: usize) -> usize {
        self.rng.random_range(most as u64 / 2..=most as u64).max(1) as usize
    }

    /// The same, as a multiple of the grain.
    pub fn grains(&mut self, most: usize) -> usize {
        self.about(most).next_multiple_of(self.grain)
    }

    pub fn alignment(&mut self) -> u64 {
        self.pick(&[16, self.grain as u64 * u64::from(self.dtype.bytes())])
    }
}
