//! Matrix products, plain and gated.

mod flags;
mod gated;
mod nearby;
mod reference;
mod trials;

use kernelpack::{
    Activation, DType, Gemm, Gpu, Layout,
    format::{Call, Contract, Expr, Feature, Operand, Schema, Var, gemm as var, operands},
};
use kernelpack_kernels::{
    KernelId, Tile, Traits, Transfer, baseline,
    gemm::{self, Blueprint, Config},
};
use rand_chacha::ChaCha8Rng;

pub use self::flags::shape;
pub(super) use self::gated::GATED_KIND;
use crate::{
    Error, Result,
    device::{Device, LaunchBundle, harness::TimingData},
    learn::fit::{self, Features, Tiling},
    operation::{
        self, BuiltIn, Candidate, Catalogue, Choice, Family, Names, Operation, Restriction, Scrutiny, Shape,
        ShapeFormat, Subcommand, Values,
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
        Layout::ALL.iter().map(|&layout| Box::new(Product { dtype, layout, is_gated: false }) as _).collect()
    },
    by_sizes: &[Subcommand::new::<flags::BySizes>("gemm")],
    by_arrays: &[Subcommand::new::<flags::ByArrays>("gemm")],
};

/// GEMM on one type and layout. A shape is m, n, k and the batch.
#[derive(Clone, Copy, Debug)]
struct Product {
    dtype: DType,
    layout: Layout,
    is_gated: bool,
}

impl Product {
    fn schema(self) -> &'static Schema {
        if self.is_gated { &var::GATED_SCHEMA } else { &var::SCHEMA }
    }

    /// The sums that make one output.
    fn sums_per_output(self) -> u32 {
        if self.is_gated { 2 } else { 1 }
    }

    /// A gated one is SwiGLU.
    fn of_sizes(self, [m, n, k]: [usize; 3]) -> Gemm {
        let plain = Gemm::new(self.dtype, m, n, k).layout(self.layout);
        if self.is_gated { plain.gated(Activation::Silu) } else { plain }
    }

    fn gemm(self, values: &Values) -> Gemm {
        self.of_sizes(["m", "n", "k"].map(|key| values.one(key))).batch(values.one("batch"))
    }

    fn general(self, gpu: &Gpu) -> Blueprint {
        Blueprint { is_gated: self.is_gated, ..Blueprint::general(self.dtype, self.layout, gpu) }
    }

    /// The outputs of a kernel's block, and its K step.
    fn output_tile(self, block: Tile) -> Tile {
        Tile { n: block.n / self.sums_per_output(), ..block }
    }

    fn config(self, params: &str) -> Result<Config> {
        let config: Config = params.parse().map_err(Error::input)?;
        let Blueprint { dtype, layout, is_gated, .. } = config.blueprint;
        operation::require_own(&self, Self { dtype, layout, is_gated }.signature()).map(|()| config)
    }
}

fn candidate(config: &Config) -> Candidate {
    Candidate::new(config.recipe(), config.parameters())
}

/// What the trees of a pack's GEMM tables may ask.
pub fn features() -> Features {
    features_with(var::N.into())
}

/// The same where the product has so many columns.
fn features_with(n: Expr) -> Features {
    let (mut features, names) = (Features::default(), Names::of(&var::SCHEMA));
    var::SHAPE.into_iter().for_each(|var| features.add_size(names.name(var), var));
    [var::ALIGN_A, var::ALIGN_B, var::ALIGN_C].into_iter().for_each(|var| features.add(names.name(var), var));
    let [m, _, k, batch] = var::SHAPE.map(Expr::from);
    features.add_product(&fit::Product {
        m,
        n,
        k,
        batch,
        multiprocessors: Some(Var::MULTIPROCESSORS.into()),
    });
    features.add(names.name(var::HAS_FAST_ACCUMULATION), var::HAS_FAST_ACCUMULATION);
    features.add("activation beyond ReLU", Expr::from(Activation::Relu as i64).less_than(var::ACTIVATION));
    let feature = |var: Var| Feature { name: names.name(var).into(), expr: var.into() };
    features.extents = Some([var::M, var::N, var::BATCH].map(feature));
    let expr = Expr::from(var::ALIGN_A).lesser(var::ALIGN_B);
    features.alignment = Some((Feature { name: "min(align_a, align_b)".into(), expr }, VECTOR_BYTES - 1));
    features
}

impl Operation for Product {
    fn signature(&self) -> &str {
        if self.is_gated {
            Gemm::gated_signature(self.dtype)
        } else {
            Gemm::signature(self.dtype, self.layout)
        }
    }

    fn contract(&self) -> Contract {
        self.schema().contract()
    }

    fn names(&self) -> Names {
        Names::of(&var::SCHEMA)
    }

    fn call(&self, shape: &[i64], gpu: &Gpu) -> Result<Call> {
        Call::new(&self.gemm(&Values::of(&var::SCHEMA, shape)?), gpu).map_err(Error::input)
    }

    fn flop(&self, call: &Call) -> Option<f64> {
        let per_term = 2.0 * f64::from(self.sums_per_output());
        Some(var::SHAPE.iter().fold(per_term, |product, &var| product * call.frame.get(var) as f64))
    }

    fn nearby(&self, shape: &[i64], rng: &mut ChaCha8Rng) -> Shape {
        nearby::shape(self.layout, shape, rng)
    }

    fn misalign(&self, shape: &[i64], turn: usize) -> Option<Shape> {
        let along_a = if self.layout.a_transposed() { 0 } else { 2 };
        let along_b = if self.layout.b_transposed() { 2 } else { 1 };
        let mut changed = shape.to_vec();
        for axis in [[0, 1, 2], [along_a; 3], [along_b; 3]][turn / alignment_levels(self.dtype) % 3] {
            changed[axis] = misaligned(shape[axis], self.dtype, turn).unwrap_or(shape[axis]);
        }
        (changed != shape).then_some(changed)
    }

    fn yardsticks(&self) -> Vec<Shape> {
        [2048, 512, 64].map(|m| vec![m, 2048, 2048, 1]).into()
    }

    fn varying_axes(&self) -> Vec<Vec<usize>> {
        // A prompt's length is m in a linear layer, and m with n or with k in attention.
        vec![vec![0], vec![1], vec![2], vec![3], vec![0, 1], vec![0, 2]]
    }

    fn crowded(&self, &Traits { block, stages, .. }: &Traits, tiles: u32) -> Vec<Shape> {
        let block = self.output_tile(block);
        let k = block.k * 4 * stages + VECTOR_BYTES as u32;
        // Some kernels take no more than one tile along m or along n.
        let side = tiles.isqrt() + 1;
        let extent = |tiles: u32, size: u32| tiles * size + if tiles > 1 { VECTOR_BYTES as u32 } else { 0 };
        [[side, side, 1], [1, tiles, 1], [tiles, 1, 1], [1, 1, tiles]]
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
        if self.is_gated { features_with(Expr::from(var::N) * 2) } else { features() }
    }

    /// TMA takes no arrays of pointers. Where aligned calls are left to it, such a batch is best served as an unaligned
    /// one is: the narrow kernels come in all sizes.
    fn features_among(&self, candidates: &[Candidate]) -> Features {
        let mut features = self.features();
        if !self.is_gated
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
        matches!(self.dtype, DType::E4m3 | DType::E5m2).then_some(var::HAS_FAST_ACCUMULATION)
    }

    fn activation(&self) -> Option<Var> {
        (!self.is_gated).then_some(var::ACTIVATION)
    }

    fn restrictions(&self) -> Vec<Restriction> {
        let mut all = Restriction::usual(&[var::ALIGN_A, var::ALIGN_B, var::ALIGN_C], self.dtype.bytes());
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
}

impl BuiltIn for Product {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn shape(&self, values: &Values) -> Result<Shape> {
        self.names().sizes_of(&self.gemm(values))
    }

    fn outputs<'a>(&self, call: &'a Call, inputs: Inputs<'a>) -> Vec<Output<'a>> {
        vec![reference::product(*self, call, inputs)]
    }

    fn read_part(&self, call: &Call, place: u8) -> Option<View> {
        let has_device_beta = call.operands[usize::from(operands::BETA)].is_some();
        let is_read = place != var::C || has_device_beta || call.scalars[usize::from(var::BETA)] != 0.0;
        let matrices = reference::matrices(*self, call).get(usize::from(place)).copied();
        if is_read { matrices } else { Some(View::flat(0)) }
    }

    fn pointees(&self, call: &Call, place: u8) -> Option<(Operand, Vec<usize>)> {
        let (index, get) = (usize::from(place), |var: Var| call.frame.get(var) as usize);
        let alignment = get(*[var::ALIGN_A, var::ALIGN_B, var::ALIGN_C].get(index)?) as u32;
        let array = call.operands[index].filter(|_| get(var::HAS_POINTER_ARRAYS) == 1)?;
        let dtype = if place == var::C { DType::ALL[get(var::OUTPUT_TYPE)] } else { self.dtype.storage() };
        let view = reference::matrices(*self, call)[index];
        let elements =
            if array.elements == 0 { 0 } else { view.index(view.extents.map(|size| size - 1)) + 1 };
        let starts = (0..array.elements as usize).map(|matrix| matrix * view.strides[0]).collect();
        Some((Operand { dtype, elements: elements as u64, alignment, ..array }, starts))
    }

    fn routine(&self) -> Option<baseline::Operation> {
        (!self.is_gated).then_some(baseline::Operation::Gemm(self.layout))
    }
}
