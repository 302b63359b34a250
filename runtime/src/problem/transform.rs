//! The description of a change of layout and type.

use super::{Call, Problem, VECTOR_BYTES, operands, revision::Additions, signature, size, window::Sizes};
use crate::{
    error::{Error, Result},
    types::{DType, TensorLayout},
};

/// `output = scale * input`, in another layout, another type, or both. Values are rounded to
/// nearest even, and `s8` saturates. The types are `f16`, `bf16`, `f32`, `f64` and `s8`.
///
/// ```
/// use kernelpack::{DType, TensorLayout, Transform};
///
/// let image = Transform::new(DType::F32, TensorLayout::Nchw, &[1, 3, 224, 224]).to(DType::F16, TensorLayout::Nhwc);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Transform {
    from: (DType, TensorLayout),
    to: (DType, TensorLayout),
    shape: Sizes,
    scale: f64,
    alignments: [u64; 2],
}

impl Transform {
    /// The types that can be converted into each other.
    #[doc(hidden)]
    pub const TYPES: &[DType] = &[DType::F16, DType::Bf16, DType::F32, DType::F64, DType::S8];

    /// A copy of a tensor of shape `[N, C, ...]`, until [`Transform::to`] says what to change.
    pub fn new(dtype: DType, layout: TensorLayout, shape: &[usize]) -> Self {
        let from = (dtype.storage(), layout);
        Self { from, to: from, shape: Sizes::new(shape), scale: 1.0, alignments: [VECTOR_BYTES; 2] }
    }

    /// The output's type and layout.
    pub fn to(self, dtype: DType, layout: TensorLayout) -> Self {
        Self { to: (dtype.storage(), layout), ..self }
    }

    /// The factor of every value; 1 by default.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale, ..self }
    }

    /// As [`Gemm::alignments`](crate::Gemm::alignments).
    pub fn alignments(self, input: u64, output: u64) -> Self {
        Self { alignments: [input, output], ..self }
    }

    /// The name of the tables for the input's type and layout, such as `transform/f32/nchw`.
    #[doc(hidden)]
    pub fn signature(dtype: DType, layout: TensorLayout) -> &'static str {
        signature!("transform", dtype.storage(), layout)
    }
}

/// Raise the revision in [`variables::SCHEMA`] with each.
const ADDITIONS: Additions = Additions::NONE;

// SAFETY: `lower` requires of each buffer all that the problem touches.
unsafe impl Problem for Transform {
    fn at(self, &[input, _, output, ..]: &[u64; super::MAX_OPERANDS]) -> Self {
        self.alignments(input, output)
    }

    fn lower(&self, call: &mut Call) -> Result<()> {
        use variables::*;
        let ((input, from), (output, to)) = (self.from, self.to);
        call.begin(&SCHEMA, Self::signature(input, from));
        if !Self::TYPES.contains(&input) || !Self::TYPES.contains(&output) {
            return Err(Error::UnsupportedTypes { input, output });
        }
        let ([batch, channels], spatial) = self.shape.split_shape("the number of dimensions")?;
        let extents = [
            size("the batch", batch)?,
            size("the number of channels", channels)?,
            size("the number of pixels", spatial.product())?,
        ];
        let [input_address, output_address] = self.alignments;
        let values = [
            (ALIGN_INPUT, call.require(operands::INPUT, input, extents, input_address)?),
            (ALIGN_OUTPUT, call.require(operands::OUTPUT, output, extents, output_address)?),
            (OUTPUT_TYPE, output as u64),
            (OUTPUT_BYTES, output.bytes().into()),
            // With one channel or one pixel, both layouts are the same.
            (TRANSPOSES, (from != to && channels > 1 && spatial.product() > 1).into()),
        ];
        values
            .into_iter()
            .chain([BATCH, CHANNELS, PIXELS].into_iter().zip(extents))
            .for_each(|(var, value)| call.set(var, value));
        call.scalars = [self.scale, 0.0, 0.0, 0.0];
        call.needs_revision(ADDITIONS.conversion(input, output));
        Ok(())
    }
}

/// The variables and scalars of a transform. Packs refer to them by these numbers.
#[allow(missing_docs, reason = "the rest are as in `Transform`")]
pub mod variables {
    use crate::{
        format::Var,
        problem::{
            operands,
            schema::{Form, KeyDefault, Place, Schema, ShapeKey},
        },
    };

    pub const BATCH: Var = Var(4);
    pub const CHANNELS: Var = Var(5);
    /// The product of the spatial extents.
    pub const PIXELS: Var = Var(6);
    /// 1 if channels and pixels change places, and 0 if the elements keep their order.
    pub const TRANSPOSES: Var = Var(7);
    /// A `DType`'s number, and its size.
    pub const OUTPUT_TYPE: Var = Var(8);
    pub const OUTPUT_BYTES: Var = Var(9);
    /// The power of two up to 16 that divides the buffer's address.
    pub const ALIGN_INPUT: Var = Var(10);
    pub const ALIGN_OUTPUT: Var = Var(11);

    /// The name of each variable.
    #[rustfmt::skip]
    pub const NAMES: [&str; 12] = [
        "multiprocessors", "shared_bytes", "workspace_limit", "is_prepared", "batch", "channels", "pixels",
        "transposes", "output_type", "output_bytes", "align_input", "align_output",
    ];

    pub const SCALE: u8 = 0;

    /// The variables that a pinned shape fixes.
    pub const SHAPE: [Var; 5] = [BATCH, CHANNELS, PIXELS, TRANSPOSES, OUTPUT_TYPE];

    pub static SCHEMA: Schema = Schema {
        name: "transform",
        revision: 1,
        variants: None,
        last_part: "layout",
        variables: &NAMES,
        shape: &SHAPE,
        keys: &[
            ShapeKey::count("batch", BATCH, KeyDefault::Value(1)),
            ShapeKey::count("channels", CHANNELS, KeyDefault::Required { example: "64" }),
            ShapeKey {
                name: "size",
                form: Form::Geometry,
                place: Place::Var(PIXELS),
                default: KeyDefault::Required { example: "[56, 56]" },
            },
            ShapeKey::flag("transpose", TRANSPOSES, KeyDefault::Each(&[1, 0])),
            ShapeKey {
                name: "to",
                form: Form::Type,
                place: Place::Var(OUTPUT_TYPE),
                default: KeyDefault::OfProblem,
            },
        ],
        operands: &[operands::INPUT_SPEC, operands::OUTPUT_SPEC],
        scalars: &["scale"],
    };
}
