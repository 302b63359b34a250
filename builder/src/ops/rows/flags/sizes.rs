//! The row operations by their sizes, for `explain` and `dump`.

use kernelpack::{DType, Pack, format::Call};
use kernelpack_kernels::rows::Layer;

use super::{Offset, Target};
use crate::{
    Error, Result,
    operation::{self, Flags, Values},
    ops::{
        rows::RowLayer,
        tensor::flags::{Numbers, numbers},
    },
};

#[derive(clap::Args)]
struct Storage {
    /// The input's type
    #[arg(long)]
    dtype: DType,

    #[command(flatten)]
    offset: Offset,
}

impl Storage {
    /// The call that is timed for a shape.
    fn call(&self, layer: Layer, shape: &[usize]) -> Result<Call> {
        let operation = RowLayer::new(layer, self.dtype);
        let shape = Vec::from_iter(shape.iter().map(|&size| i64::try_from(size).unwrap_or(i64::MAX)));
        operation::lower(
            &operation.problem(&Values::of(operation.schema(), &shape)?, self.offset.address(self.dtype)),
        )
    }
}

macro_rules! by_rows_and_columns {
    ($($(#[$help:meta])* $layer:ident,)+) => {$(
        $(#[$help])*
        #[derive(clap::Args)]
        pub struct $layer {
            /// The number of rows, and their length
            #[arg(long, value_name = "ROWS,COLUMNS", value_parser = numbers)]
            shape: Numbers,

            #[command(flatten)]
            storage: Storage,
        }

        impl Flags for $layer {
            type Described = Call;

            fn read(self, _: &Pack) -> Result<Call> {
                self.storage.call(Layer::$layer, &exactly::<2>(self.shape, "ROWS,COLUMNS")?)
            }
        }
    )+};
}

by_rows_and_columns! {
    /// The RMS norm of each row
    RmsNorm,
    /// The layer norm of each row
    LayerNorm,
    /// The softmax of each row
    Softmax,
    /// The column of each row's maximum
    ArgMax,
    /// activation(gate) up, by the output's shape
    Gate,
    /// The rows of a table that ids name, by the output's shape
    Embedding,
}

/// Each row in 8 bits, with a scale
#[derive(clap::Args)]
pub struct Quantize {
    /// The number of rows, and their length
    #[arg(long, value_name = "ROWS,COLUMNS", value_parser = numbers)]
    shape: Numbers,

    #[command(flatten)]
    storage: Storage,

    #[command(flatten)]
    target: Target,
}

impl Flags for Quantize {
    type Described = Call;

    fn read(self, _: &Pack) -> Result<Call> {
        let ([rows, columns], Storage { dtype, offset }) =
            (exactly(self.shape, "ROWS,COLUMNS")?, self.storage);
        operation::lower(&self.target.of(dtype, rows, columns).alignment(offset.offset.into()))
    }
}

/// Rotary position embedding
#[derive(clap::Args)]
pub struct Rope {
    /// The shape of the queries
    #[arg(long, value_name = "BATCH,TOKENS,HEADS,DIM", value_parser = numbers)]
    shape: Numbers,

    /// The pairs of a head that are rotated [default: all]
    #[arg(long)]
    pairs: Option<usize>,

    /// Also write so many heads of keys, and of values, into caches
    #[arg(long)]
    kv_heads: Option<usize>,

    /// Pair neighbours, and not the halves
    #[arg(long)]
    interleaved: bool,

    #[command(flatten)]
    storage: Storage,
}

impl Flags for Rope {
    type Described = Call;

    fn read(self, _: &Pack) -> Result<Call> {
        let [batch, tokens, heads, dim] = exactly(self.shape, "BATCH,TOKENS,HEADS,DIM")?;
        let (pairs, kv_heads) = (self.pairs.unwrap_or(dim / 2), self.kv_heads.unwrap_or(0));
        self.storage.call(
            Layer::Rope,
            &[batch.saturating_mul(tokens), heads, dim, pairs, kv_heads, self.interleaved.into()],
        )
    }
}

fn exactly<const N: usize>(shape: Numbers, form: &str) -> Result<[usize; N]> {
    shape.try_into().map_err(|shape| Error::input(format!("--shape is {shape:?}, but must be {form}")))
}
