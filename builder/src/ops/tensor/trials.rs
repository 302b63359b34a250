//! The small problems on which a configuration is verified.
//!
//! They are drawn at random until its guards admit one, the most ragged first. A convolution is just large
//! enough to fill its kernel's pipeline, to cross tiles and to split.

use kernelpack::{Activation, Algorithm, Conv, DType, Gpu, Pool, TensorLayout, Transform, format::Call};
use kernelpack_kernels::{Tile, conv};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use super::{Check, Kind, kind::Signature};
use crate::{
    Error, Result,
    device::{Device, Specimen},
};

/// What sizes in elements, and alignments in bytes, are multiples of.
const GRAINS: [usize; 5] = [1, 2, 4, 8, 16];
/// The problems that are drawn of each grain.
const DRAWS: usize = 400;
/// Legal problems among which one that runs every launch is looked for.
const LEGAL_DRAWS: usize = 12;
/// For a kernel without tiles, in pixels, filters and terms.
const USUAL_EXTENT: Tile = Tile { m: 160, n: 40, k: 60 };

/// Compares a configuration of a signature with the reference on `count` seeded problems, which are as awkward
/// as its guards allow. The first is among the cheapest.
pub fn try_out(signature: &str, specimen: &Specimen, device: &Device, seed: u64, count: usize) -> Result<()> {
    let signature = Signature::parse(signature)?;
    let (extent, rng) = (extent(specimen, signature.layout), ChaCha8Rng::seed_from_u64(seed));
    let mut draws = Draws { signature, extent, grain: 1, rng };
    for turn in 0..count {
        // An aligned problem takes other paths through the same kernel.
        let grains = &GRAINS[if (seed ^ turn as u64) % 2 == 1 { GRAINS.len() - 1 } else { 0 }..];
        let legal = grains
            .iter()
            .chain(&GRAINS)
            .find_map(|&grain| draws.legal(specimen, device.gpu(), grain, turn == 0));
        let (check, multiprocessors) = legal.ok_or_else(|| {
            Error::failed("it is legal for none of the small problems that it could be verified on")
        })?;
        let failure = |error| {
            Error::failed(format!("{error}\nThe problem was {check:?}, on {multiprocessors} multiprocessors"))
        };
        check.run_as(specimen, device, multiprocessors).map_err(failure)?;
    }
    Ok(())
}

/// The most pixels, filters and terms that it takes to exercise a configuration.
fn extent(specimen: &Specimen, layout: TensorLayout) -> Tile {
    let config = specimen.configuration.params.parse::<conv::Config>();
    let Some(traits) = config.ok().and_then(|config| config.recipe().traits()) else { return USUAL_EXTENT };
    let Tile { m, n, k } = traits.block;
    let (pixels, filters) = if layout == TensorLayout::Nhwc { (m, n) } else { (n, m) };
    // A sum is split only into parts of four steps or more.
    let steps = if specimen.configuration.params.contains("split=none") { traits.stages + 3 } else { 12 };
    Tile { m: 2 * pixels, n: filters * 5 / 4, k: k * steps }
}

struct Draws {
    signature: Signature,
    extent: Tile,
    grain: usize,
    rng: ChaCha8Rng,
}

impl Draws {
    /// A legal problem that runs as many of the launches as any, and the multiprocessors to plan it for.
    fn legal(
        &mut self,
        specimen: &Specimen,
        mut gpu: Gpu,
        grain: usize,
        is_cheap: bool,
    ) -> Option<(Check, u32)> {
        self.grain = grain;
        let configuration = &specimen.configuration;
        let draw = |_| {
            let check = Check { seed: self.rng.random(), ..self.draw()? };
            gpu.multiprocessors = self.rng.random_range(1..=5);
            let Call { mut frame, operands, .. } = Call::new(&check.problem, &gpu).ok()?;
            configuration.admit(&mut frame).then_some(())?;
            let idle = configuration
                .launches()
                .filter(|launch| launch.grid.iter().any(|size| frame.get(*size) == 0));
            let elements = operands.iter().flatten().map(|operand| operand.elements).sum::<u64>();
            Some(((idle.count(), if is_cheap { elements } else { 0 }), check, gpu.multiprocessors))
        };
        let best = (0..DRAWS).filter_map(draw).take(LEGAL_DRAWS).min_by_key(|(rank, ..)| *rank);
        best.map(|(_, check, multiprocessors)| (check, multiprocessors))
    }

    fn draw(&mut self) -> Option<Check> {
        match self.signature.kind {
            Kind::Conv => self.conv().map(|(conv, terms)| self.with_epilogue(conv, terms)),
            Kind::Transform => Some(Check::new(self.transform())),
            kind => Some(Check {
                extremes: kind == Kind::MaxPool && self.rng.random(),
                ..Check::new(self.pool())
            }),
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).expect("there are choices")
    }

    fn each(&mut self, rank: usize, choices: &[usize]) -> Vec<usize> {
        (0..rank).map(|_| self.pick(choices)).collect()
    }

    /// From half of `most` to about `most`.
    fn about(&mut self, most: usize) -> usize {
        self.rng.random_range(most as u64 / 2..=most as u64).max(1) as usize
    }

    /// The same, as a multiple of the grain.
    fn grains(&mut self, most: usize) -> usize {
        self.about(most).next_multiple_of(self.grain)
    }

    fn alignment(&mut self) -> u64 {
        self.pick(&[16, self.grain as u64 * u64::from(self.signature.dtype.bytes())])
    }

    /// Extents with about so many pixels.
    fn image(&mut self, rank: usize, mut pixels: usize) -> Vec<usize> {
        let mut extents = self.each(rank - 1, &[1, 2, 3, 5, 6, 9][..if rank == 3 { 4 } else { 6 }]);
        pixels /= extents.iter().product::<usize>();
        extents.push(if self.signature.layout == TensorLayout::Nchw {
            self.grains(pixels)
        } else {
            self.about(pixels)
        });
        extents
    }

    /// A convolution and the length of its sums. `None` if the geometry is impossible.
    fn conv(&mut self) -> Option<(Conv, usize)> {
        let [pixels, filters, terms] =
            [self.extent.m, self.extent.n, self.extent.k].map(|size| size as usize);
        let (any_rank, any_groups) = (self.pick(&[1, 2, 2, 3]), self.pick(&[1, 1, 2, 3]));
        let has_tiles = self.extent != USUAL_EXTENT;
        // Most direct kernels take only one square window, at one stride.
        let is_stencil = !has_tiles && self.rng.random();
        let (rank, window, is_plain) = match if is_stencil { 2 } else { self.rng.random_range(0..8) } {
            0 => (any_rank, vec![1; any_rank], true),
            1 => (2, vec![3; 2], true),
            2 => (2, vec![self.pick(&[3, 3, 5, 7]); 2], false),
            _ => (any_rank, self.each(any_rank, &[1, 2, 3, 3, 4]), false),
        };
        let taps: usize = window.iter().product();
        // Winograd sums over the channels alone.
        let channels = self.grains(if is_plain { terms } else { terms.div_ceil(taps) });
        let filters = self.grains(filters);
        let (groups, channels, filters) = match self.rng.random_range(0..4) {
            0 if !has_tiles => (self.grains(24), 1, self.pick(&[1, 1, 1, 2])),
            1 if !has_tiles => (1, self.pick(&[1, 2, 3, 4]), filters),
            2 if !has_tiles => (1, channels, self.pick(&[1, 2, 3, 4])),
            _ => (if is_plain { 1 } else { any_groups }, channels, filters),
        };
        let mut geometry = |choices: &[usize]| {
            if is_plain || self.rng.random_bool(0.3) { vec![1; rank] } else { self.each(rank, choices) }
        };
        let (stride, dilation, upsample) = match is_stencil {
            true => (vec![self.pick(&[1, 2]); 2], vec![1; 2], vec![1; 2]),
            false => (geometry(&[1, 2, 2, 3]), geometry(&[1, 1, 2]), geometry(&[1, 1, 1, 2, 3])),
        };
        let padding = self.each(rank, if is_plain && taps == 1 { &[0] } else { &[0, 1, 1, 2] });
        let batch = self.pick(if has_tiles && groups > 1 { &[1, 1, 2] } else { &[1, 2, 3] });
        let images = if self.signature.layout == TensorLayout::Nhwc { batch } else { 1 };
        let outputs = self.image(rank, pixels / images);
        let input = (0..rank).map(|axis| {
            let reach = (outputs[axis] - 1) * stride[axis] + (window[axis] - 1) * dilation[axis] + 1;
            reach.saturating_sub(2 * padding[axis]).div_ceil(upsample[axis]).max(1)
        });
        let input: Vec<_> = [batch, groups * channels].into_iter().chain(input).collect();
        let weight = [&[groups * filters, channels][..], &window].concat();
        let (first, after) = (self.pick(&[0, 0, 3 * self.grain]), self.pick(&[0, 0, self.grain]));
        let conv = Conv::new(self.signature.dtype, self.signature.layout, &input, &weight)
            .stride(&stride)
            .padding(&padding)
            .dilation(&dilation)
            .upsample(&upsample)
            .output_channels(first, first + groups * filters + after)
            .alignments(self.alignment(), self.alignment(), self.alignment())
            .permit(Algorithm::Winograd);
        conv.output_shape().ok()?;
        Some((if self.rng.random() { conv.prepared() } else { conv }, taps * channels))
    }

    fn with_epilogue(&mut self, conv: Conv, terms: usize) -> Check {
        let (dtype, offset) = (self.signature.dtype, self.pick(&[0, 0, 1]));
        let (output, residual) = (self.pick(dtype.outputs()), self.rng.random());
        if output == DType::S32 {
            return Check {
                residual,
                offset,
                ..Check::new(conv.output(output).alpha(self.pick(&[1.0, -3.0])))
            };
        }
        // Results of about 1 keep an activation from saturating, as results of about 50 do for s8.
        let alpha = if dtype == DType::S8 { 0.01 } else { 1.5 } / libm::sqrt(terms as f64);
        let conv = conv.output(output).alpha(alpha).activation(self.pick(Activation::ALL));
        Check { bias: self.rng.random(), residual, offset, scales: self.rng.random(), ..Check::new(conv) }
    }

    fn tensor(&mut self, rank: usize, pixels: usize) -> Vec<usize> {
        let most_channels = self.pick(&[4, 24, 72]);
        [vec![self.pick(&[1, 2, 3]), self.grains(most_channels)], self.image(rank, pixels)].concat()
    }

    fn pool(&mut self) -> Pool {
        let (rank, is_max) = (self.pick(&[1, 2, 2, 3]), self.signature.kind == Kind::MaxPool);
        let pool =
            self.signature.pool(&self.tensor(rank, 240)).alignments(self.alignment(), self.alignment());
        let (window, stride) = match self.rng.random_range(0..4) {
            0 => return pool,
            1 => (vec![self.pick(&[2, 3])], vec![self.pick(&[1, 2, 2])]),
            _ => (self.each(rank, &[1, 2, 3, 5]), self.each(rank, &[1, 2, 3])),
        };
        let padding: Vec<_> = window.iter().map(|&taps| self.pick(&[0, taps / 2, taps - 1])).collect();
        let dilation = if is_max && self.rng.random_bool(0.3) { self.each(rank, &[1, 2]) } else { vec![1] };
        let pool = pool.window(&window).stride(&stride).padding(&padding).dilation(&dilation);
        pool.ceil_mode(self.rng.random()).exclude_padding(self.rng.random())
    }

    fn transform(&mut self) -> Transform {
        let Signature { dtype, layout, .. } = self.signature;
        let (to, other) = (self.pick(Transform::TYPES), self.signature.other_layout());
        let scale = if to == DType::S8 && dtype != to { 90.0 } else { self.pick(&[1.0, -0.3]) };
        Transform::new(dtype, layout, &self.tensor(1, 200))
            .to(to, self.pick(&[layout, other, other]))
            .scale(scale)
            .alignments(self.alignment(), self.alignment())
    }
}
