//! The row operations on the command line: by their arrays here, and by their `sizes`.

pub mod sizes;

use std::path::{Path, PathBuf};

use kernelpack::{
    Activation, ArgMax, DType, Embedding, Gate, Norm, Pack, Problem, Quantize, Rope, Scales, Softmax,
    format::{operands::*, rows::TYPES},
};

use crate::{
    Result,
    input::array::Array,
    operation::{Arrays, Flags, factor},
};

#[derive(Clone, Copy, clap::Args)]
struct Offset {
    /// Put every operand N elements past an aligned address
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=1 << 20))]
    offset: u32,
}

impl Offset {
    fn address(self, dtype: DType) -> u64 {
        u64::from(self.offset) * u64::from(dtype.bytes())
    }
}

#[derive(clap::Args)]
struct Conversion {
    /// Convert the values to this type [default: the input's]
    #[arg(long)]
    dtype: Option<DType>,

    #[command(flatten)]
    offset: Offset,
}

/// An operation's first array, as a matrix whose rows lie along the last axis.
struct Input {
    array: Array,
    dtype: DType,
    rows: usize,
    columns: usize,
    offset: Offset,
}

impl Conversion {
    fn read(&self, path: &Path) -> Result<Input> {
        let array = Array::read(path)?;
        let dtype = self.dtype.or(array.dtype.filter(|dtype| TYPES.contains(dtype)));
        let dtype = dtype
            .ok_or_else(|| array.error("no row operation takes its type; give --dtype f16, bf16 or f32"))?;
        let (&columns, others) =
            array.shape.split_last().ok_or_else(|| array.error("it is one number, and has no rows"))?;
        Ok(Input { dtype, rows: others.iter().product(), columns, offset: self.offset, array })
    }
}

impl Input {
    fn address(&self) -> u64 {
        self.offset.address(self.dtype)
    }

    /// Its shape, with other axes in place of the last.
    fn shape_with(&self, last: &[usize]) -> Vec<usize> {
        [&self.array.shape[..self.array.shape.len() - 1], last].concat()
    }

    fn into_arrays(self, problem: &impl Problem, output_shape: Vec<usize>) -> Result<Arrays> {
        Arrays::new(problem, output_shape, self.offset.offset as usize)?.with(INPUT, self.array, None)
    }
}

#[derive(clap::Args)]
struct InputFile {
    /// The input, whose last axis is a row
    #[arg(long, value_name = "INPUT.npy")]
    input: PathBuf,

    #[command(flatten)]
    conversion: Conversion,
}

impl InputFile {
    fn read(&self) -> Result<Input> {
        self.conversion.read(&self.input)
    }
}

#[derive(clap::Args)]
struct NormFiles {
    #[command(flatten)]
    input: InputFile,

    /// A factor for each column
    #[arg(long, value_name = "WEIGHT.npy")]
    weight: PathBuf,

    /// A value to add to each column
    #[arg(long, value_name = "BIAS.npy")]
    bias: Option<PathBuf>,

    /// An array like the input, which is added to it first
    #[arg(long, value_name = "RESIDUAL.npy")]
    residual: Option<PathBuf>,

    /// Also write that sum
    #[arg(long, value_name = "SUM.npy", requires = "residual")]
    sum_output: Option<PathBuf>,

    /// What is added under the root
    #[arg(long, default_value_t = 1e-5, allow_hyphen_values = true, value_parser = factor)]
    epsilon: f64,
}

impl NormFiles {
    fn read(self, new: fn(DType, usize, usize) -> Norm) -> Result<Arrays> {
        let input @ Input { dtype, rows, columns, .. } = self.input.read()?;
        let (norm, shape) = (new(dtype, rows, columns).epsilon(self.epsilon), input.array.shape.clone());
        let address = input.address();
        let arrays = input.into_arrays(&norm.alignment(address), shape.clone())?.with_output(
            SUM,
            &shape,
            self.sum_output,
        );
        arrays
            .with(WEIGHT, Array::read(&self.weight)?, Some(&[columns]))?
            .with(BIAS, Array::read_optional(&self.bias)?, Some(&[columns]))?
            .with(RESIDUAL, Array::read_optional(&self.residual)?, Some(&shape))
    }
}

/// The RMS norm of each row
#[derive(clap::Args)]
pub struct RmsNormFiles {
    #[command(flatten)]
    files: NormFiles,
}

impl Flags for RmsNormFiles {
    type Described = Arrays;

    fn read(self, _: &Pack) -> Result<Arrays> {
        self.files.read(Norm::rms)
    }
}

/// The layer norm of each row
#[derive(clap::Args)]
pub struct LayerNormFiles {
    #[command(flatten)]
    files: NormFiles,
}

impl Flags for LayerNormFiles {
    type Described = Arrays;

    fn read(self, _: &Pack) -> Result<Arrays> {
        self.files.read(Norm::layer)
    }
}

/// The softmax of each row
#[derive(clap::Args)]
pub struct SoftmaxFiles {
    #[command(flatten)]
    input: InputFile,
}

impl Flags for SoftmaxFiles {
    type Described = Arrays;

    fn read(self, _: &Pack) -> Result<Arrays> {
        let input = self.input.read()?;
        let softmax = Softmax::new(input.dtype, input.rows, input.columns).alignment(input.address());
        let shape = input.array.shape.clone();
        input.into_arrays(&softmax, shape)
    }
}

/// The column of each row's maximum
#[derive(clap::Args)]
pub struct ArgMaxFiles {
    #[command(flatten)]
    input: InputFile,
}

impl Flags for ArgMaxFiles {
    type Described = Arrays;

    fn read(self, _: &Pack) -> Result<Arrays> {
        let input = self.input.read()?;
        let arg_max = ArgMax::new(input.dtype, input.rows, input.columns).alignment(input.address());
        let shape = input.shape_with(&[]);
        input.into_arrays(&arg_max, shape)
    }
}

/// Each row in 8 bits, with a scale
#[derive(clap::Args)]
pub struct QuantizeFiles {
    #[command(flatten)]
    input: InputFile,

    /// Where to write the scales, as [rows, 1], or with a column for each 128 of a row
    #[arg(long, value_name = "SCALES.npy")]
    scales_output: PathBuf,

    #[command(flatten)]
    target: Target,
}

/// What a quantisation gives.
#[derive(Clone, Copy, clap::Args)]
struct Target {
    /// s8, e4m3 or e5m2
    #[arg(long, value_name = "DTYPE")]
    out_dtype: DType,

    /// What shares a scale: rows, or groups of 128 in a row
    #[arg(long, value_name = "KIND", default_value = "rows")]
    scales: Scales,
}

impl Target {
    fn of(self, dtype: DType, rows: usize, columns: usize) -> Quantize {
        Quantize::new(dtype, rows, columns, self.out_dtype).scales(self.scales)
    }
}

impl Flags for QuantizeFiles {
    type Described = Arrays;

    fn read(self, _: &Pack) -> Result<Arrays> {
        let input @ Input { dtype, rows, columns, offset, .. } = self.input.read()?;
        // The output is as many bytes past an aligned address as the input is elements.
        let quantize = self.target.of(dtype, rows, columns).alignment(offset.offset.into());
        let (shape, scales) =
            (input.array.shape.clone(), input.shape_with(&self.target.scales.shape(rows, columns)[1..]));
        Ok(input.into_arrays(&quantize, shape)?.with_output(SCALES, &scales, Some(self.scales_output)))
    }
}

/// activation(gate) up
#[derive(clap::Args)]
pub struct GateFiles {
    #[command(flatten)]
    input: InputFile,

    /// The up projection, for an input that is the gate [default: the second half of each of the input's rows]
    #[arg(long, value_name = "UP.npy")]
    up: Option<PathBuf>,

    /// silu, gelu (the tanh form) or gelu-erf
    #[arg(long, default_value = "silu")]
    activation: Activation,
}

impl Flags for GateFiles {
    type Described = Arrays;

    fn read(self, _: &Pack) -> Result<Arrays> {
        let (input, up) = (self.input.read()?, Array::read_optional(&self.up)?);
        let (new, columns): (fn(_, _, _, _) -> Gate, _) = match input.columns {
            columns if up.is_some() => (Gate::new, columns),
            columns if columns.is_multiple_of(2) => (Gate::halves, columns / 2),
            odd => return Err(input.array.error(format_args!("a row of {odd} has no halves; give --up"))),
        };
        let gate = new(input.dtype, input.rows, columns, self.activation).alignment(input.address());
        let shape = input.shape_with(&[columns]);
        input.into_arrays(&gate, shape.clone())?.with(WEIGHT, up, Some(&shape))
    }
}

/// The rows of a table that ids name
#[derive(clap::Args)]
pub struct EmbeddingFiles {
    /// The table, as [entries, columns]
    #[arg(long, value_name = "TABLE.npy")]
    table: PathBuf,

    /// The ids, in any shape. One that is no row of the table gives zeros
    #[arg(long, value_name = "IDS.npy")]
    ids: PathBuf,

    #[command(flatten)]
    conversion: Conversion,
}

impl Flags for EmbeddingFiles {
    type Described = Arrays;

    fn read(self, _: &Pack) -> Result<Arrays> {
        let (table, ids) = (self.conversion.read(&self.table)?, Array::read(&self.ids)?);
        let embedding = Embedding::new(table.dtype, ids.values.len(), table.array.axes("entries, columns")?);
        let (embedding, shape) =
            (embedding.alignment(table.address()), [&ids.shape[..], &[table.columns]].concat());
        table.into_arrays(&embedding, shape)?.with(INDICES, ids, None)
    }
}

/// Rotary position embedding
#[derive(clap::Args)]
pub struct RopeFiles {
    /// The input, as [batch, tokens, heads, dim]. With caches, its heads are the queries', the keys' and the values'
    #[arg(long, value_name = "INPUT.npy")]
    input: PathBuf,

    /// The cosines, as [positions, pairs]
    #[arg(long, value_name = "COS.npy")]
    cos: PathBuf,

    /// The sines, likewise
    #[arg(long, value_name = "SIN.npy")]
    sin: PathBuf,

    /// Each token's position, as [batch, tokens]
    #[arg(long, value_name = "POSITIONS.npy")]
    positions: PathBuf,

    /// Pair neighbours, and not the halves
    #[arg(long)]
    interleaved: bool,

    /// The cosines and the sines are [positions, 2 * pairs], with a column for each rotated value
    #[arg(long)]
    wide_tables: bool,

    /// A cache for the keys, as [batch, capacity, kv_heads, dim], or as [pages, slots, kv_heads, dim]
    #[arg(long, value_name = "KEYS.npy", requires = "value_cache")]
    key_cache: Option<PathBuf>,

    /// One for the values, likewise
    #[arg(long, value_name = "VALUES.npy", requires = "key_cache")]
    value_cache: Option<PathBuf>,

    /// The pages of each sequence, as [batch, pages]
    #[arg(long, value_name = "TABLE.npy", requires = "key_cache")]
    page_table: Option<PathBuf>,

    /// Also write the key cache as the call leaves it
    #[arg(long, value_name = "OUT.npy", requires = "key_cache")]
    key_cache_output: Option<PathBuf>,

    /// The same for the value cache
    #[arg(long, value_name = "OUT.npy", requires = "key_cache")]
    value_cache_output: Option<PathBuf>,

    #[command(flatten)]
    conversion: Conversion,
}

impl Flags for RopeFiles {
    type Described = Arrays;

    fn read(self, _: &Pack) -> Result<Arrays> {
        let (input, cos) = (self.conversion.read(&self.input)?, Array::read(&self.cos)?);
        let (keys, table) = (Array::read_optional(&self.key_cache)?, Array::read_optional(&self.page_table)?);
        let [batch, tokens, all_heads, dim] = input.array.axes("batch, tokens, heads, dim")?;
        let [pages, slots, kv_heads, _] =
            keys.as_ref().map_or(Ok([0; 4]), |keys| keys.axes("batch or pages, slots, kv_heads, dim"))?;
        let heads = all_heads.checked_sub(2 * kv_heads).ok_or_else(|| {
            input.array.error(format_args!(
                "its {all_heads} heads are too few for {kv_heads} of keys and as many of values"
            ))
        })?;
        let (shape, angles) = ([batch, tokens, heads, dim], cos.axes::<2>("positions, pairs")?);
        let pairs = match angles[1] {
            columns if !self.wide_tables => columns,
            columns if columns % 2 == 0 => columns / 2,
            columns => {
                return Err(
                    cos.error(format_args!("it has {columns} columns, but a wide table has pairs of them"))
                );
            }
        };
        let rope = Rope::new(input.dtype, shape, [angles[0], pairs]).alignment(input.address());
        let rope = rope.interleaved(self.interleaved).wide_tables(self.wide_tables);
        let table_pages =
            table.as_ref().map(|table| table.axes::<2>("batch, pages")).transpose()?.map(|[_, pages]| pages);
        let (rope, pages) = match table_pages {
            Some(table_pages) => (rope.paged_cache(kv_heads, [pages, slots], table_pages), pages),
            None if keys.is_some() => (rope.cache(kv_heads, slots), batch),
            None => (rope, 0),
        };
        let cache = [pages, slots, kv_heads, dim];
        input
            .into_arrays(&rope, shape.into())?
            .with_output(KEY_CACHE, &cache, self.key_cache_output)
            .with_output(VALUE_CACHE, &cache, self.value_cache_output)
            .with(COS, cos, None)?
            .with(SIN, Array::read(&self.sin)?, Some(&angles))?
            .with(INDICES, Array::read(&self.positions)?, Some(&[batch, tokens]))?
            .with(PAGE_TABLE, table, Some(&[batch, table_pages.unwrap_or(0)]))?
            .with(KEY_CACHE, keys, Some(&cache))?
            .with(VALUE_CACHE, Array::read_optional(&self.value_cache)?, Some(&cache))
    }
}
