//! The kind of products with scales, its flags, and what its scales mean.

use kernelpack::{
    DType, Gemm, Layout, Pack, Scales,
    format::{Call, gemm as var, gemm::Variant},
};

use super::{Product, flags, shared_flags::Settings};
use crate::{
    Error, Result,
    input::array::Array,
    operation::{self, Catalogue, Choice, Flags, ShapeFormat, Subcommand, reference::Inputs},
};

const SCALES: Choice = Choice {
    list: "scales",
    column: "scales",
    parse: |text| match text.to_lowercase().as_str() {
        "rows" => Ok("rows"),
        "blocks" => Ok("blocks"),
        _ => Err(Error::input(format!("unknown kind of scales `{text}`; expected rows or blocks"))),
    },
    is_transposition: false,
};

/// On arrays it is `run gemm`, with `--a-scales` and `--b-scales`.
pub(in crate::ops) static SCALED_KIND: Catalogue = Catalogue {
    shapes: ShapeFormat::of(&var::SCALED_SCHEMA, &["m", "n", "k"], &[SCALES]),
    takes: |dtype| !Variant::Scaled.outputs(dtype).is_empty(),
    operations: |dtype| Product::all(dtype, [Variant::Scaled, Variant::BlockScaled]),
    by_sizes: &[Subcommand::new::<BySizes>("scaled-gemm")],
    by_arrays: &[],
};

/// An 8-bit A times a transposed B, each with its scales
#[derive(clap::Args)]
struct BySizes {
    /// The sizes, and optionally the batch
    #[arg(long, value_name = "M,N,K[,BATCH]", value_parser = flags::shape)]
    shape: [usize; 4],
    /// The type of A and B
    #[arg(long)]
    dtype: DType,
    /// What shares a scale: the whole tensor, rows, groups of 128 in a row, or blocks of 128 by 128
    #[arg(long, value_name = "KIND", default_value = "rows")]
    a_scales: Scales,
    /// Likewise for B
    #[arg(long, value_name = "KIND", default_value = "rows")]
    b_scales: Scales,
    #[command(flatten)]
    settings: Settings,
}

impl Flags for BySizes {
    type Described = Call;

    fn read(self, _: &Pack) -> Result<Call> {
        let [m, n, k, batch] = self.shape;
        let gemm = Gemm::new(self.dtype, m, n, k).batch(batch).layout(Layout::NT);
        operation::lower(&self.settings.apply(gemm.scales(self.a_scales, self.b_scales)))
    }
}

/// The kind of the scales that an array has for an operand of `[rows, k]`, and the array as a call takes it.
pub(super) fn of_array(array: Option<Array>, rows: usize, k: usize) -> Result<(Scales, Option<Array>)> {
    let Some(array) = array else { return Ok((Scales::Tensor, None)) };
    let kinds = [Scales::Rows, Scales::Groups, Scales::Tensor, Scales::Blocks];
    let [blocks, _] = Scales::Blocks.shape(rows, k);
    let shape = match array.shape[..] {
        [] => vec![1, 1],
        [rows] => vec![rows, 1],
        _ => array.shape.clone(),
    };
    if shape == [blocks, 1] && blocks > 1 {
        // They do not change along k, so they are those of rows.
        let values = (0..rows).map(|row| array.values[row / Scales::BLOCK]).collect();
        return Ok((Scales::Rows, Some(Array { shape: vec![rows, 1], values, ..array })));
    }
    match kinds.into_iter().find(|kind| shape == kind.shape(rows, k)) {
        Some(kind) => Ok((kind, Some(array))),
        None => {
            let shapes = kinds.map(|kind| format!("{:?} ({kind})", kind.shape(rows, k))).join(", ");
            let given = &array.shape;
            Err(array.error(format_args!(
                "its shape is {given:?}, but the scales of [{rows}, {k}] are one of {shapes}"
            )))
        }
    }
}

/// The scale of a term in a row of A or of B.
pub(super) fn scale(call: &Call, inputs: Inputs, side: usize, row: usize, term: usize) -> f64 {
    let kind = Scales::ALL[call.frame.get([var::SCALES_A, var::SCALES_B][side]) as usize];
    // A prefix of the operand that ends with this element has it last.
    let ([rows, columns], [_, leading]) =
        (kind.shape(row + 1, term + 1), kind.shape(1, call.frame.get(var::K) as usize));
    (inputs.read)([var::SCALE_A, var::SCALE_B][side], (rows - 1) * leading + columns - 1).unwrap_or(1.0)
}
