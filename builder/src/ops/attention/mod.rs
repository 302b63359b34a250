//! Fused attention.

mod flags;
mod reference;
mod trials;

use kernelpack::{
    Attention, DType, Gpu,
    format::{Call, Contract, Expr, Feature, Frame, attention::*},
};
use kernelpack_kernels::{
    KernelId,
    attention::{self, Config},
    baseline,
};
use rand_chacha::ChaCha8Rng;

use self::flags::{AttentionFiles, AttentionSizes};
use crate::{
    Error, Result,
    device::{Device, LaunchBundle, harness::TimingData},
    learn::fit::Features,
    operation::{
        self, BuiltIn, Candidate, Catalogue, Family, Names, Operation, Restriction, Scrutiny, Shape,
        ShapeFormat, Subcommand, Values,
        reference::{Inputs, Output},
        shape::jittered,
    },
};

pub(super) static KIND: Catalogue = Catalogue {
    shapes: ShapeFormat::of(&SCHEMA, &["queries", "heads", "dim"], &[]),
    takes: |dtype| Attention::TYPES.contains(&dtype),
    operations: |dtype| {
        Vec::from_iter(Attention::TYPES.contains(&dtype).then(|| Box::new(FusedAttention(dtype)) as _))
    },
    by_sizes: &[Subcommand::new::<AttentionSizes>("attention")],
    by_arrays: &[Subcommand::new::<AttentionFiles>("attention")],
};

/// The cap of a timed call that has one: Gemma 2's.
const TIMED_SOFTCAP: f64 = 50.0;

/// The rows of the kernels whose warps split the keys.
const DECODING_ROWS: i64 = 16;

/// Attention on one type.
#[derive(Clone, Copy, Debug)]
struct FusedAttention(DType);

impl FusedAttention {
    /// Every sequence has all its queries and keys.
    fn problem(self, values: &Values) -> Attention {
        let given = |key| values.get(key).map(|numbers| numbers[0]);
        let set = |key| given(key).filter(|&number| number > 0);
        let [batch, queries, heads, dim] = ["batch", "queries", "heads", "dim"].map(|key| values.one(key));
        let keys = given("keys").unwrap_or(queries);
        let mut problem = Attention::new(self.0, batch, queries, keys, heads, dim);
        problem = given("kv_heads").map_or(problem, |kv_heads| problem.kv_heads(kv_heads));
        problem = set("causal").map_or(problem, |_| problem.causal());
        problem = set("window").map_or(problem, |window| problem.window(window));
        problem = set("softcap").map_or(problem, |_| problem.softcap(TIMED_SOFTCAP));
        problem = set("mask").map_or(problem, |_| problem.mask([batch, 1, queries, keys]));
        problem = set("page_size").map_or(problem, |size| problem.paged(batch * keys.div_ceil(size), size));
        set("packed").map_or(problem, |_| problem.packed_queries(batch * queries).packed_keys(batch * keys))
    }

    fn families(self, gpu: &Gpu) -> impl Iterator<Item = (KernelId, Vec<Config>)> {
        attention::space(self.0, gpu)
            .into_iter()
            .map(|family| (KernelId::Attention(family[0].kernel), family))
    }
}

fn candidate(config: &Config) -> Candidate {
    Candidate::new(config.recipe(), config.parameters())
}

impl Operation for FusedAttention {
    fn signature(&self) -> &str {
        Attention::signature(self.0)
    }

    fn dtype(&self) -> DType {
        self.0
    }

    fn contract(&self) -> Contract {
        SCHEMA.contract()
    }

    fn names(&self) -> Names {
        Names::of(&SCHEMA)
    }

    /// Without the options that it lacks.
    fn describe(&self, frame: &Frame) -> String {
        let shown = SHAPE.into_iter().filter(|&var| var < IS_CAUSAL || frame.get(var) != 0);
        Vec::from_iter(shown.map(|var| format!("{}={}", self.names().name(var), frame.get(var)))).join(" ")
    }

    fn call(&self, shape: &[i64], gpu: &Gpu) -> Result<Call> {
        Call::new(&self.problem(&Values::of(&SCHEMA, shape)?), gpu).map_err(Error::input)
    }

    /// Of the keys that are seen, as FlashAttention's benchmarks count.
    fn flop(&self, Call { frame, .. }: &Call) -> Option<f64> {
        let [queries, keys] = [QUERIES, KEYS].map(|var| frame.get(var) as usize);
        let pairs: usize =
            (0..queries).map(|query| reference::seen(frame, query, [queries, keys]).len()).sum();
        Some(
            [BATCH, HEADS, DIM]
                .into_iter()
                .fold(4.0 * pairs as f64, |flop, var| flop * frame.get(var) as f64),
        )
    }

    /// A prompt stays as long as its keys, and one token stays one.
    fn nearby(&self, shape: &[i64], rng: &mut ChaCha8Rng) -> Shape {
        let mut frame = self.names().frame(shape);
        let [batch, queries, keys] = [BATCH, QUERIES, KEYS].map(|var| frame.get(var));
        frame.set(BATCH, jittered(batch, rng));
        frame.set(KEYS, jittered(keys, rng));
        frame.set(QUERIES, if queries == keys { frame.get(KEYS) } else { jittered(queries, rng) });
        self.names().sizes(&frame)
    }

    /// The batch, the queries, the keys, and those two together.
    fn varying_axes(&self) -> Vec<Vec<usize>> {
        vec![vec![0], vec![1], vec![2], vec![1, 2]]
    }

    fn yardsticks(&self) -> Vec<Shape> {
        let llama = |queries| Attention::new(self.0, 1, queries, 2048, 32, 128).kv_heads(8).causal();
        [2048, 1].into_iter().flat_map(|queries| self.names().sizes_of(&llama(queries))).collect()
    }

    fn required(&self, gpu: &Gpu) -> Vec<Candidate> {
        attention::required(self.0, gpu).iter().map(candidate).collect()
    }

    fn space(&self, gpu: &Gpu) -> Vec<KernelId> {
        self.families(gpu).map(|(kernel, _)| kernel).collect()
    }

    fn family(&self, kernel: &KernelId, gpu: &Gpu) -> Family {
        self.families(gpu)
            .filter(|(own, _)| own == kernel)
            .flat_map(|(_, family)| family)
            .map(|one| candidate(&one))
            .collect()
    }

    fn candidate(&self, params: &str, gpu: &Gpu) -> Result<Candidate> {
        let config: Config = params.parse().map_err(Error::input)?;
        operation::require_own(self, Attention::signature(config.kernel.dtype))?;
        config.kernel.check(gpu).map_err(Error::input).map(|()| candidate(&config))
    }

    fn features(&self) -> Features {
        let mut features = Features { shuns_outliers: true, ..Features::default() };
        [BATCH, QUERIES, KEYS].into_iter().for_each(|var| features.add_size(self.names().name(var), var));
        SHAPE[3..].iter().for_each(|&var| features.add(self.names().name(var), var));
        let (rows, key_heads) = (|| QUERIES * HEADS / KV_HEADS, || BATCH * KV_HEADS);
        // Few rows have kernels of their own, as have keys that TMA cannot copy.
        let kind = Expr::from(0).less_than(PAGE_SIZE | HAS_PACKED_KEYS) * 2 + rows().at_most(DECODING_ROWS);
        features.kind = Some(Feature { name: "kind of call".into(), expr: kind });
        features.alignment = Some(self.names().alignment_gate(ALIGNMENT));
        features.add("rows of a key head", rows());
        features.add("key heads in all", key_heads());
        features.add("keys in all", key_heads() * KEYS);
        features.add("scores", key_heads() * KEYS * rows());
        for tile in [16, 64, 128] {
            features.add(format!("tiles of {tile} rows"), rows().ceil_div(tile) * key_heads());
        }
        features
    }

    fn is_narrow(&self, candidate: &Candidate) -> bool {
        matches!(candidate.kernel(), KernelId::Attention(kernel) if kernel.vector == 1)
    }

    fn restrictions(&self) -> Vec<Restriction> {
        Restriction::usual(&[ALIGNMENT], self.0.bytes())
    }

    fn timing_data(&self, call: &Call) -> Result<TimingData> {
        Ok(TimingData::random(self, call))
    }

    fn verify(&self, bundle: &LaunchBundle, device: &Device, scrutiny: Scrutiny) -> Result<usize> {
        trials::verify(*self, bundle, device, scrutiny)
    }

    fn routine(&self) -> Option<baseline::Operation> {
        Some(baseline::Operation::Attention)
    }
}

impl BuiltIn for FusedAttention {
    fn shape(&self, values: &Values) -> Result<Shape> {
        self.names().sizes_of(&self.problem(values))
    }

    fn outputs<'a>(&self, call: &'a Call, inputs: Inputs<'a>) -> Vec<Output<'a>> {
        vec![reference::attention(self.0, call, inputs)]
    }

    fn indices(&self, call: &Call, place: u8, rng: Option<&mut ChaCha8Rng>) -> Option<Vec<i32>> {
        trials::indices(call, place, rng)
    }

    fn indexed_part(&self, call: &Call, place: u8, inputs: Inputs) -> Option<Vec<usize>> {
        reference::read_elements(&call.frame, place, inputs)
    }
}
