//! The layers that treat each row of a matrix by itself: seven kinds, with one implementation.
//!
//! A shape leaves out what hardly changes a call's time, or is not known when it is planned: a norm's bias and
//! residual, a gate's activation, and the sizes of tables and caches.

mod flags;
mod reference;
mod trials;

use kernelpack::{
    Activation, ArgMax, DType, Embedding, Gate, Gpu, Norm, Quantize, Rope, Softmax,
    format::{Call, Contract, Frame, Schema, ShapeKey, rows::*},
};
use kernelpack_kernels::{
    KernelId,
    rows::{self, Config, Layer},
};
use rand_chacha::ChaCha8Rng;

use self::trials::Trial;
use crate::{
    Error, Result,
    device::{Device, LaunchBundle, harness::TimingData},
    learn::fit::Features,
    operation::{
        self, BuiltIn, Candidate, Catalogue, Choice, Family, Names, Operation, Restriction, Scrutiny, Shape,
        ShapeFormat, Subcommand, Values,
        reference::{Inputs, Output, View},
        shape::{jittered, misaligned},
    },
};

const HEADER: &[&str] = &["rows", "columns"];
const NORM: Choice = Choice {
    list: "kinds",
    column: "kind",
    parse: |text| match text.to_lowercase().as_str() {
        "rms" | "rms-norm" => Ok("rms-norm"),
        "layer" | "layer-norm" => Ok("layer-norm"),
        _ => Err(Error::input(format!("unknown kind of norm `{text}`; expected rms or layer"))),
    },
    is_transposition: false,
};

const OUTPUT: Choice = Choice {
    list: "outputs",
    column: "output",
    parse: |text| match text.parse()? {
        dtype if QUANTIZED_TYPES.contains(&dtype) => Ok(dtype.name()),
        dtype => Err(Error::input(format!("a quantisation gives s8, e4m3 or e5m2, not {dtype}"))),
    },
    is_transposition: false,
};

/// A kind with these layers, each with the flags of its `run`.
macro_rules! kind {
    ($shapes:expr, $($layer:ident: $flags:ty),+) => {
        Catalogue {
            shapes: $shapes,
            takes: |dtype| TYPES.contains(&dtype),
            operations: |dtype| vec![$(Box::new(RowLayer::new(Layer::$layer, dtype))),+],
            by_sizes: &[$(Subcommand::new::<flags::sizes::$layer>(Layer::$layer.name())),+],
            by_arrays: &[$(Subcommand::new::<$flags>(Layer::$layer.name())),+],
        }
    };
}

pub(super) static NORM_KIND: Catalogue = kind!(ShapeFormat::of(&NORM_SCHEMA, HEADER, &[NORM]), RmsNorm: flags::RmsNormFiles, LayerNorm: flags::LayerNormFiles);
pub(super) static SOFTMAX_KIND: Catalogue =
    kind!(ShapeFormat::of(&SOFTMAX_SCHEMA, HEADER, &[]), Softmax: flags::SoftmaxFiles);
pub(super) static ARG_MAX_KIND: Catalogue =
    kind!(ShapeFormat::of(&ARG_MAX_SCHEMA, HEADER, &[]), ArgMax: flags::ArgMaxFiles);
pub(super) static GATE_KIND: Catalogue =
    kind!(ShapeFormat::of(&GATE_SCHEMA, HEADER, &[]), Gate: flags::GateFiles);
pub(super) static EMBEDDING_KIND: Catalogue =
    kind!(ShapeFormat::of(&EMBEDDING_SCHEMA, HEADER, &[]), Embedding: flags::EmbeddingFiles);
pub(super) static ROPE_KIND: Catalogue =
    kind!(ShapeFormat::of(&ROPE_SCHEMA, &["tokens", "heads", "dim"], &[]), Rope: flags::RopeFiles);

pub(super) static QUANTIZE_KIND: Catalogue = Catalogue {
    shapes: ShapeFormat::of(&QUANTIZE_SCHEMA, HEADER, &[OUTPUT]),
    takes: |dtype| TYPES.contains(&dtype),
    operations: |dtype| {
        QUANTIZED_TYPES.map(|output| Box::new(RowLayer::new(Layer::Quantize(output), dtype)) as _).into()
    },
    by_sizes: &[Subcommand::new::<flags::sizes::Quantize>("quantize")],
    by_arrays: &[Subcommand::new::<flags::QuantizeFiles>("quantize")],
};

/// One layer in one type.
#[derive(Clone, Debug)]
struct RowLayer {
    layer: Layer,
    dtype: DType,
    signature: String,
}

impl RowLayer {
    fn new(layer: Layer, dtype: DType) -> Self {
        let output = if let Layer::Quantize(output) = layer { format!("/{output}") } else { String::new() };
        Self { layer, dtype, signature: format!("{}/{dtype}{output}", layer.name()) }
    }

    fn schema(&self) -> &'static Schema {
        match self.layer {
            Layer::RmsNorm | Layer::LayerNorm => &NORM_SCHEMA,
            Layer::Softmax => &SOFTMAX_SCHEMA,
            Layer::ArgMax => &ARG_MAX_SCHEMA,
            Layer::Gate => &GATE_SCHEMA,
            Layer::Embedding => &EMBEDDING_SCHEMA,
            Layer::Rope => &ROPE_SCHEMA,
            Layer::Quantize(_) => &QUANTIZE_SCHEMA,
        }
    }

    /// The problem that is timed for a shape. Its tables and caches have just the rows that it uses.
    fn problem(&self, values: &Values, alignment: u64) -> Trial {
        let (dtype, size) = (self.dtype, |key| values.get(key).map_or(0, |size| size[0]));
        let (rows, columns) = (size("rows"), size("columns"));
        match self.layer {
            Layer::RmsNorm => Trial::of(Norm::rms(dtype, rows, columns).alignment(alignment)),
            Layer::LayerNorm => Trial::of(Norm::layer(dtype, rows, columns).alignment(alignment)),
            Layer::Softmax => Trial::of(Softmax::new(dtype, rows, columns).alignment(alignment)),
            Layer::ArgMax => Trial::of(ArgMax::new(dtype, rows, columns).alignment(alignment)),
            Layer::Gate => {
                Trial::of(Gate::halves(dtype, rows, columns, Activation::Silu).alignment(alignment))
            }
            Layer::Embedding => Trial::of(Embedding::new(dtype, rows, [rows, columns]).alignment(alignment)),
            Layer::Quantize(output) => {
                Trial::of(Quantize::new(dtype, rows, columns, output).alignment(alignment))
            }
            Layer::Rope => {
                let (tokens, dim, kv_heads) = (size("tokens"), size("dim"), size("kv_heads"));
                let pairs = values.get("pairs").map_or(dim / 2, |pairs| pairs[0]);
                let rope = Rope::new(dtype, [1, tokens, size("heads"), dim], [tokens, pairs]);
                let rope = rope.interleaved(size("interleaved") == 1).alignment(alignment);
                Trial::of(if kv_heads > 0 { rope.cache(kv_heads, tokens) } else { rope })
            }
        }
    }

    fn families(&self, gpu: &Gpu) -> impl Iterator<Item = Vec<Config>> {
        rows::space(self.layer, self.dtype, gpu).into_iter()
    }
}

fn candidate(config: &Config) -> Candidate {
    Candidate::new(config.recipe(), config.parameters())
}

impl Operation for RowLayer {
    fn signature(&self) -> &str {
        &self.signature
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

    fn describe(&self, frame: &Frame) -> String {
        let word = |key: &ShapeKey| format!("{}={}", key.name, key.place.read(frame)[0]);
        Vec::from_iter(self.schema().keys.iter().map(word)).join(" ")
    }

    fn call(&self, shape: &[i64], gpu: &Gpu) -> Result<Call> {
        Call::new(&self.problem(&Values::of(self.schema(), shape)?, 16), gpu).map_err(Error::input)
    }

    fn nearby(&self, shape: &[i64], rng: &mut ChaCha8Rng) -> Shape {
        // The first two are the rows and the columns, or else the heads: few sizes of a head are in use.
        shape.iter().zip(0..).map(|(&size, axis)| if axis < 2 { jittered(size, rng) } else { size }).collect()
    }

    fn misalign(&self, shape: &[i64], turn: usize) -> Option<Shape> {
        let (mut frame, var) =
            (self.names().frame(shape), if self.layer == Layer::Rope { PAIRS } else { COLUMNS });
        frame.set(var, misaligned(frame.get(var), self.dtype, turn)?);
        Some(self.names().sizes(&frame))
    }

    fn varying_axes(&self) -> Vec<Vec<usize>> {
        vec![vec![0]]
    }

    fn yardsticks(&self) -> Vec<Shape> {
        vec![if self.layer == Layer::Rope { vec![512, 32, 128, 64, 8, 0] } else { vec![512, 4096] }]
    }

    fn required(&self, gpu: &Gpu) -> Vec<Candidate> {
        rows::required(self.layer, self.dtype, gpu).iter().map(candidate).collect()
    }

    fn space(&self, gpu: &Gpu) -> Vec<KernelId> {
        self.families(gpu).map(|family| family[0].main_kernel()).collect()
    }

    fn family(&self, kernel: &KernelId, gpu: &Gpu) -> Family {
        self.families(gpu)
            .flatten()
            .filter(|config| config.main_kernel() == *kernel)
            .map(|one| candidate(&one))
            .collect()
    }

    fn candidate(&self, params: &str, gpu: &Gpu) -> Result<Candidate> {
        let config: Config = params.parse().map_err(Error::input)?;
        let (layer, dtype) = config.subject();
        operation::require_own(self, &Self::new(layer, dtype).signature)?;
        config.check(gpu).map_err(Error::input).map(|()| candidate(&config))
    }

    fn features(&self) -> Features {
        let (mut features, names) = (Features { shuns_outliers: true, ..Features::default() }, self.names());
        names.shape[..2].iter().for_each(|&var| features.add_size(names.name(var), var));
        match self.layer == Layer::Rope {
            true => features.add("elements", (KV_HEADS * 2 + HEADS) * ROWS * COLUMNS),
            false => features.add("elements", ROWS * COLUMNS),
        }
        Features { alignment: Some(names.alignment_gate(ALIGNMENT)), ..features }
    }

    fn is_narrow(&self, candidate: &Candidate) -> bool {
        matches!(candidate.kernel(), KernelId::Rows(kernel) if kernel.is_scalar())
    }

    fn restrictions(&self) -> Vec<Restriction> {
        Restriction::usual(&[ALIGNMENT], self.dtype.bytes())
    }

    fn timing_data(&self, call: &Call) -> Result<TimingData> {
        Ok(TimingData::random(self, call))
    }

    fn verify(&self, bundle: &LaunchBundle, device: &Device, scrutiny: Scrutiny) -> Result<usize> {
        trials::verify(self, bundle, device, scrutiny)
    }
}

impl BuiltIn for RowLayer {
    fn shape(&self, values: &Values) -> Result<Shape> {
        self.names().sizes_of(&self.problem(values, 16))
    }

    fn outputs<'a>(&self, call: &'a Call, inputs: Inputs<'a>) -> Vec<Output<'a>> {
        reference::Reference { layer: self.layer, dtype: self.dtype, call, inputs }.outputs()
    }

    fn read_part(&self, call: &Call, place: u8) -> Option<View> {
        reference::read_part(self.layer, &call.frame, place)
    }

    fn indices(&self, call: &Call, place: u8, rng: Option<&mut ChaCha8Rng>) -> Option<Vec<i32>> {
        trials::indices(self.layer, call, place, rng)
    }
}
