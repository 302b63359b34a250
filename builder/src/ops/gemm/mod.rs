//! Matrix products: plain, gated, scaled, grouped and quantised. Each is a kind of its own, with one implementation.

mod features;
mod flags;
mod gated;
mod grouped;
mod nearby;
mod quantized;
mod reference;
mod scaled;
mod shared_flags;
mod trials;

use kernelpack::{
    Activation, DType, Gemm, Gpu, Layout, Scales,
    format::{Call, Contract, Feature, Operand, Schema, Var, gemm as var, gemm::Variant, operands},
};
use kernelpack_kernels::{
    KernelId, Tile, Traits, Transfer, baseline,
    gemm::{self, Blueprint, Config},
};
use rand_chacha::ChaCha8Rng;

pub use self::{features::features, flags::shape};
pub(super) use self::{
    gated::GATED_KIND, grouped::GROUPED_KIND, quantized::QUANTIZED_KIND, scaled::SCALED_KIND,
};
use crate::{
    Error, Result,
    device::{Device, LaunchBundle, harness::TimingData},
    learn::fit::{Features, Tiling},
    operation::{
        self, BuiltIn, Candidate, Catalogue, Choice, Family, Names, Operation, Restriction, Scrutiny, Shape,
        ShapeFormat, Subcommand, Twins, Values,
        reference::{Inputs, Output, View},
        shape::{VECTOR_BYTES, alignment_levels, misaligned},
    },
};

/// A sum so long that a configuration splits it as far as it ever does.
const LONG_SUM: usize = 1 << 16;
/// A single tile is split into more parts than this only to fill the GPU.
const MOST_FIXED_PARTS: u64 = 8;

const LAYOUT: Choice = Choice {
    list: "layouts",
    column: "layout",
    parse: |text| Ok(text.parse::<Layout>()?.name()),
    is_transposition: true,
};

pub(super) static KIND: Catalogue = Catalogue {
    shapes: ShapeFormat::of(&var::SCHEMA, &["m", "n", "k"], &[LAYOUT]),
    takes: |dtype| !dtype.outputs().is_empty(),
    operations: |dtype| {
        Layout::ALL.iter().map(|&layout| Box::new(Product::plain(dtype, layout)) as _).collect()
    },
    by_sizes: &[Subcommand::new::<flags::BySizes>("gemm")],
    by_arrays: &[Subcommand::new::<flags::ByArrays>("gemm")],
};

/// GEMM on one type and layout. A shape is m, n, k, and the batch or the groups.
#[derive(Clone, Copy, Debug)]
struct Product {
    dtype: DType,
    layout: Layout,
    variant: Variant,
}

impl Product {
    const fn plain(dtype: DType, layout: Layout) -> Self {
        Self { dtype, layout, variant: Variant::Plain }
    }

    /// Those of some variants that take a type.
    fn all(dtype: DType, variants: impl IntoIterator<Item = Variant>) -> Vec<Box<dyn BuiltIn>> {
        let variants = variants.into_iter().filter(|variant| !variant.outputs(dtype).is_empty());
        variants.map(|variant| Box::new(Self { dtype, layout: Layout::NT, variant }) as _).collect()
    }

    fn schema(self) -> &'static Schema {
        self.variant.schema()
    }

    fn is_plain(self) -> bool {
        self.variant == Variant::Plain
    }

    fn is_gated(self) -> bool {
        self.variant == Variant::Gated
    }

    /// What a valid k is a multiple of, with the usual groups.
    fn k_grain(self) -> usize {
        self.variant.weights().map_or(1, |format| quantized::usual(format, 32).group_size())
    }

    /// The sums that make one output.
    fn sums_per_output(self) -> u32 {
        if self.is_gated() { 2 } else { 1 }
    }

    /// The usual problem of its variant. A gated one is SwiGLU, and a grouped one has a single group.
    fn of_sizes(self, [m, n, k]: [usize; 3]) -> Gemm {
        let plain = Gemm::new(self.dtype, m, n, k).layout(self.layout);
        match self.variant {
            Variant::Plain => plain,
            Variant::Gated => plain.gated(Activation::Silu),
            Variant::Scaled => plain.scales(Scales::Rows, Scales::Rows),
            Variant::BlockScaled => plain.scales(Scales::Groups, Scales::Blocks),
            Variant::Grouped => plain.grouped(1),
            Variant::Quantized(format) => plain.quantized(quantized::usual(format, k)),
        }
    }

    fn gemm(self, values: &Values) -> Gemm {
        let gemm = self.of_sizes(["m", "n", "k"].map(|key| values.one(key)));
        match (values.get("groups"), self.variant) {
            (Some(&[0]) | None, Variant::Quantized(_)) => gemm,
            (Some(groups), _) => gemm.grouped(groups[0]),
            (None, _) => gemm.batch(values.one("batch")),
        }
    }

    /// The last value of a shape that has a single product.
    fn single(self) -> i64 {
        self.variant.weights().is_none().into()
    }

    fn general(self, gpu: &Gpu) -> Blueprint {
        Blueprint::general(self.dtype, self.layout, gpu).general_as(self.variant, gpu)
    }

    /// The outputs of a kernel's block, and its K step.
    fn output_tile(self, block: Tile) -> Tile {
        Tile { n: block.n / self.sums_per_output(), ..block }
    }

    fn config(self, params: &str) -> Result<Config> {
        let config: Config = params.parse().map_err(Error::input)?;
        let Blueprint { dtype, layout, variant, .. } = config.blueprint;
        operation::require_own(&self, Self { dtype, layout, variant }.signature()).map(|()| config)
    }
}

fn candidate(config: &Config) -> Candidate {
    Candidate::new(config.recipe(), config.parameters())
}

impl Operation for Product {
    fn signature(&self) -> &str {
        self.variant.signature(self.dtype, self.layout)
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn contract(&self) -> Contract {
        self.schema().contract()
    }

    fn names(&self) -> Names {
        Names::of(self.schema())
    }

    fn call(&self, shape: &[i64], gpu: &Gpu) -> Result<Call> {
        Call::new(&self.gemm(&Values::of(self.schema(), shape)?), gpu).map_err(Error::input)
    }

    fn flop(&self, call: &Call) -> Option<f64> {
        let per_term = 2.0 * f64::from(self.sums_per_output());
        Some(var::SHAPE.iter().fold(per_term, |product, &var| product * call.frame.get(var) as f64))
    }

    fn nearby(&self, shape: &[i64], rng: &mut ChaCha8Rng) -> Shape {
        let mut nearby = nearby::shape(self.layout, shape, rng);
        // Quantised layers are wide, and a round k is one that every size of group divides.
        let grain = if self.k_grain() > 1 { self.k_grain().max(128) } else { 1 };
        nearby.iter_mut().skip(2).take(1).for_each(|k| *k = (*k as usize).next_multiple_of(grain) as i64);
        nearby
    }

    fn misalign(&self, shape: &[i64], turn: usize) -> Option<Shape> {
        let along_a = if self.layout.a_transposed() { 0 } else { 2 };
        let along_b = if self.layout.b_transposed() { 2 } else { 1 };
        let mut changed = shape.to_vec();
        for axis in [[0, 1, 2], [along_a; 3], [along_b; 3]][turn / alignment_levels(self.dtype) % 3] {
            changed[axis] = misaligned(shape[axis], self.dtype, turn).unwrap_or(shape[axis]);
        }
        // Only the general kernel of the later variants takes misaligned operands, so there is nothing to choose.
        (changed != shape && (self.is_plain() || self.is_gated())).then_some(changed)
    }

    fn yardsticks(&self) -> Vec<Shape> {
        [2048, 512, 64].map(|m| vec![m, 2048, 2048, self.single()]).into()
    }

    fn varying_axes(&self) -> Vec<Vec<usize>> {
        if self.variant.takes_groups() || self.variant.takes_scales() {
            return vec![vec![0]];
        }
        // A prompt's length is m in a linear layer, and m with n or with k in attention.
        vec![vec![0], vec![1], vec![2], vec![3], vec![0, 1], vec![0, 2]]
    }

    fn crowded(&self, &Traits { block, stages, .. }: &Traits, tiles: u32) -> Vec<Shape> {
        let block = self.output_tile(block);
        let k = (block.k * 4 * stages + VECTOR_BYTES as u32).next_multiple_of(self.k_grain() as u32);
        // Some kernels take no more than one tile along m or along n.
        let side = tiles.isqrt() + 1;
        let extent = |tiles: u32, size: u32| tiles * size + if tiles > 1 { VECTOR_BYTES as u32 } else { 0 };
        // Groups cut up m, and leave each a ragged tile.
        let single = if self.variant.takes_groups() { 3 } else { 1 };
        [[side, side, single], [1, tiles, single], [tiles, 1, single], [1, 1, tiles]]
            .map(|[m, n, batch]| [extent(m, block.m), extent(n, block.n), k, batch].map(i64::from).into())
            .into()
    }

    fn required(&self, gpu: &Gpu) -> Vec<Candidate> {
        let general = self.general(gpu);
        Vec::from_iter(general.check(gpu).is_ok().then(|| candidate(&Config::plain(general))))
    }

    fn space(&self, gpu: &Gpu) -> Vec<KernelId> {
        gemm::space_around(self.general(gpu), gpu).into_iter().map(KernelId::Gemm).collect()
    }

    fn family(&self, kernel: &KernelId, _: &Gpu) -> Family {
        match kernel {
            KernelId::Gemm(blueprint) => blueprint.configs().iter().map(candidate).collect(),
            _ => Family::new(),
        }
    }

    fn candidate(&self, params: &str, gpu: &Gpu) -> Result<Candidate> {
        let config = self.config(params)?;
        config.blueprint.check(gpu).map_err(Error::input).map(|()| candidate(&config))
    }

    fn features(&self) -> Features {
        features::of(self.variant)
    }

    /// TMA takes no arrays of pointers. Where aligned calls are left to it, such a batch is best served as an unaligned
    /// one is: the narrow kernels come in all sizes.
    fn features_among(&self, candidates: &[Candidate]) -> Features {
        let mut features = self.features();
        if self.is_plain()
            && candidates.iter().any(|one| one.traits.is_some_and(|traits| traits.transfer == Transfer::Tma))
            && let Some((Feature { name, expr }, _)) = &mut features.alignment
        {
            *name += " - has_pointer_arrays";
            *expr = expr.clone() - var::HAS_POINTER_ARRAYS;
        }
        features
    }

    fn is_narrow(&self, candidate: &Candidate) -> bool {
        candidate.traits.is_some_and(|traits| traits.load_bytes != [VECTOR_BYTES as u32; 2])
    }

    fn tiling(&self, candidate: &Candidate, gpu: &Gpu) -> Option<Tiling> {
        let Traits { block, cluster, .. } = candidate.traits?;
        let (block, side) = (self.output_tile(block), VECTOR_BYTES as usize);
        let mut frame = Call::new(&self.of_sizes([side, side, LONG_SUM]), gpu).ok()?.frame;
        self.permission().inspect(|&var| frame.set(var, 1));
        let splits = candidate.admit(&mut frame).then(|| candidate.recipe.schedule(&frame).splits.max(1))?;
        let parts = (splits <= MOST_FIXED_PARTS).then_some(splits as u32);
        Some(Tiling { tile: [block.m, block.n], cluster, parts })
    }

    fn permission(&self) -> Option<Var> {
        (matches!(self.dtype, DType::E4m3 | DType::E5m2) && self.variant != Variant::BlockScaled)
            .then_some(var::HAS_FAST_ACCUMULATION)
    }

    fn activation(&self) -> Option<Var> {
        (!self.is_gated()).then_some(var::ACTIVATION)
    }

    fn restrictions(&self) -> Vec<Restriction> {
        // The operands of a quantised product are aligned.
        let alignments = &[var::ALIGN_A, var::ALIGN_B, var::ALIGN_C]
            [if self.variant.weights().is_some() { 2 } else { 0 }..];
        let mut all = Restriction::usual(alignments, self.dtype.bytes());
        all.extend(
            (self.variant == Variant::BlockScaled)
                .then_some(Restriction::AtMost(var::SCALES_B, Scales::Groups as i64)),
        );
        all.push(Restriction::AtLeast(var::IS_BATCH_INVARIANT, 1));
        all.extend(self.permission().map(|var| Restriction::AtMost(var, 0)));
        all
    }

    fn timing_data(&self, call: &Call) -> Result<TimingData> {
        Ok(TimingData::random(self, call))
    }

    fn verify(&self, bundle: &LaunchBundle, device: &Device, scrutiny: Scrutiny) -> Result<usize> {
        trials::verify(*self, bundle, device, scrutiny)
    }

    fn routine(&self) -> Option<baseline::Operation> {
        self.is_plain().then_some(baseline::Operation::Gemm(self.layout))
    }

    /// Ours is in half precision, and cuBLASLt's in the type of A, without scales. Groups are a batch of their mean size.
    fn twins(&self, call: &Call) -> Option<Twins> {
        let [m, n, k, batch] = var::SHAPE.map(|var| call.frame.get(var));
        let (occupied, half) =
            (grouped::occupied(call), if self.dtype.bytes() == 1 { DType::F16 } else { self.dtype });
        let [own, vendor] = [half, self.dtype].map(|dtype| Box::new(Self::plain(dtype, Layout::NT)) as _);
        let shape = vec![(m + occupied - 1) / occupied, n, k, batch * occupied];
        (!self.is_plain() && !self.is_gated()).then_some(Twins { own, vendor, shape })
    }

    fn timed_share(&self, call: &Call, place: u8) -> f64 {
        match (place, call.frame.get(var::GROUPS)) {
            (var::B | var::BIAS, groups @ 1..) => grouped::occupied(call) as f64 / groups as f64,
            _ => 1.0,
        }
    }

    fn activated(&self, activation: Activation) -> Result<(Call, Var)> {
        if self.is_gated() {
            return Err(Error::input("its gate is its epilogue"));
        }
        let gemm = self.of_sizes([1, 1, self.k_grain()]).activation(activation);
        Ok((operation::lower(&gemm)?, var::ACTIVATION))
    }
}

impl BuiltIn for Product {
    fn shape(&self, values: &Values) -> Result<Shape> {
        self.names().sizes_of(&self.gemm(values))
    }

    fn outputs<'a>(&self, call: &'a Call, inputs: Inputs<'a>) -> Vec<Output<'a>> {
        vec![reference::product(*self, call, inputs)]
    }

    fn read_part(&self, call: &Call, place: u8) -> Option<View> {
        if !matches!(place, var::A | var::B | var::C | var::RESIDUAL) {
            return None;
        }
        let has_device_beta = self.is_plain() && call.operands[usize::from(operands::BETA)].is_some();
        let is_read = place != var::C || has_device_beta || call.scalars[usize::from(var::BETA)] != 0.0;
        Some(if is_read { reference::matrix(*self, call, place) } else { View::flat(0) })
    }

    fn indices(&self, call: &Call, place: u8, rng: Option<&mut ChaCha8Rng>) -> Option<Vec<i32>> {
        (place == var::OFFSETS && self.variant.takes_groups()).then(|| grouped::offsets(call, rng))
    }

    fn encoded(&self, call: &Call, place: u8, rng: &mut ChaCha8Rng) -> Option<Vec<u32>> {
        self.variant
            .weights()
            .filter(|_| place == var::B)
            .map(|format| quantized::random_strips(format, call, rng))
    }

    fn pointees(&self, call: &Call, place: u8) -> Option<(Operand, Vec<usize>)> {
        let (index, get) = (usize::from(place), |var: Var| call.frame.get(var) as usize);
        let alignment = get(*[var::ALIGN_A, var::ALIGN_B, var::ALIGN_C].get(index)?) as u32;
        let array = call.operands[index].filter(|_| get(var::HAS_POINTER_ARRAYS) == 1)?;
        let dtype = if place == var::C { DType::ALL[get(var::OUTPUT_TYPE)] } else { self.dtype.storage() };
        let view = reference::matrix(*self, call, place);
        let elements =
            if array.elements == 0 { 0 } else { view.index(view.extents.map(|size| size - 1)) + 1 };
        let starts = (0..array.elements as usize).map(|matrix| matrix * view.strides[0]).collect();
        Some((Operand { dtype, elements: elements as u64, alignment, ..array }, starts))
    }
}
