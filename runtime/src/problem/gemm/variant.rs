//! The kinds of product that have tables of their own, and what their lowering shares.

use super::{Gemm, lowering::ADDITIONS, variables};
use crate::{
    error::{Error, Result},
    problem::{Call, schema::Schema, signature},
    types::{DType, Layout, Scales, WeightFormat},
    weights::Quantization,
};

/// A kind of product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Variant {
    /// None of the others.
    Plain,
    /// See [`Gemm::gated`].
    Gated,
    /// With scales that are the same along k; see [`Gemm::scales`].
    Scaled,
    /// With scales that change along k.
    BlockScaled,
    /// See [`Gemm::grouped`].
    Grouped,
    /// See [`Gemm::quantized`]. It may have groups too.
    Quantized(WeightFormat),
}

impl Variant {
    /// That of its calls.
    pub fn schema(self) -> &'static Schema {
        match self {
            Self::Plain => &variables::SCHEMA,
            Self::Gated => &variables::GATED_SCHEMA,
            Self::Scaled | Self::BlockScaled => &variables::SCALED_SCHEMA,
            Self::Grouped => &variables::GROUPED_SCHEMA,
            Self::Quantized(_) => &variables::QUANTIZED_SCHEMA,
        }
    }

    /// The name of its tables. Only a plain product has other layouts than `NT`.
    pub fn signature(self, dtype: DType, layout: Layout) -> &'static str {
        use WeightFormat::*;
        match self {
            Self::Plain => Gemm::signature(dtype, layout),
            Self::Gated => signature!("gated-gemm", dtype, (), [() => "NT"]),
            Self::Scaled => signature!("scaled-gemm", dtype, (), [() => "rows"]),
            Self::BlockScaled => signature!("scaled-gemm", dtype, (), [() => "blocks"]),
            Self::Grouped => signature!("grouped-gemm", dtype, (), [() => "NT"]),
            Self::Quantized(format) => signature!("quantized-gemm", dtype, format, [
                Q4_0 => "q4_0", Q8_0 => "q8_0", Q4K => "q4_k", Q5K => "q5_k", Q6K => "q6_k", U4 => "u4", U8 => "u8"
            ]),
        }
    }

    /// The types that it writes from an A of this type, the default first. None if it takes no such A.
    pub fn outputs(self, dtype: DType) -> &'static [DType] {
        use DType::*;
        match (self, dtype) {
            (Self::Plain, _)
            | (Self::Grouped, F16 | Bf16 | F32 | Tf32)
            | (Self::Quantized(_), F16 | Bf16) => dtype.outputs(),
            (Self::Gated, F16 | Bf16 | F32 | Tf32) => dtype.outputs().get(..1).unwrap_or_default(),
            (Self::Scaled, S8) => &[Bf16, F16, F32],
            (Self::Scaled | Self::BlockScaled, E4m3 | E5m2) => &[Bf16, F16, F32, E4m3],
            _ => &[],
        }
    }

    /// The format of its weights, if they are quantised.
    pub fn weights(self) -> Option<WeightFormat> {
        if let Self::Quantized(format) = self { Some(format) } else { None }
    }

    /// Whether its rows may be groups, each with a B of its own.
    pub fn takes_groups(self) -> bool {
        matches!(self, Self::Grouped | Self::Quantized(_))
    }

    /// Whether A and B may have a scale for each row.
    pub fn takes_scales(self) -> bool {
        matches!(self, Self::Scaled | Self::BlockScaled)
    }
}

/// What may make a product another than a plain one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Specials {
    pub is_gated: bool,
    pub scales: Option<[Scales; 2]>,
    pub groups: Option<u64>,
    pub quantization: Option<Quantization>,
    pub lowering: Lowering,
}

/// A problem reaches [`lower`] through a pointer, so that a program with only plain products has none of its code.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lowering(fn(&Gemm, Specials, &mut Call) -> Result<()>);

impl PartialEq for Lowering {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Specials {
    #[inline]
    pub fn lower(self, gemm: &Gemm, call: &mut Call) -> Result<()> {
        self.lowering.0(gemm, self, call)
    }

    fn variant(self, gemm: &Gemm) -> Result<Variant> {
        let has_blocks = self.scales.is_some_and(|scales| scales.into_iter().any(Scales::changes_along_k));
        let [plain, scaled] = [Variant::Plain, Variant::Scaled]
            .map(|variant| gemm.output.is_some_and(|output| variant.outputs(gemm.dtype).contains(&output)));
        Ok(match (self.is_gated, self.scales, self.groups, self.quantization) {
            (false, None, None, None) if scaled && !plain => Variant::Scaled,
            (false, None, None, None) => Variant::Plain,
            (true, None, None, None) => Variant::Gated,
            (false, Some(_), None, None) if has_blocks => Variant::BlockScaled,
            (false, Some(_), None, None) => Variant::Scaled,
            (false, None, Some(_), None) => Variant::Grouped,
            (false, None, _, Some(quantization)) => Variant::Quantized(quantization.format()),
            (true, ..) => return refuse("a gated GEMM takes no scales, groups or quantised weights"),
            (false, Some(_), ..) => return refuse("a GEMM with scales takes no groups or quantised weights"),
        })
    }
}

impl Gemm {
    /// What it has of those.
    pub(super) const fn specials(&self) -> Specials {
        let lowering = Lowering(lower);
        match self.specials {
            Some(specials) => specials,
            None => Specials { is_gated: false, scales: None, groups: None, quantization: None, lowering },
        }
    }

    pub(super) const fn with(self, specials: Specials) -> Self {
        Self { specials: Some(specials), ..self }
    }

    /// The output's type, once the problem is known to ask for nothing that its variant lacks.
    fn check_variant(&self, variant: Variant) -> Result<DType> {
        let outputs = variant.outputs(self.dtype);
        let types = match variant {
            Variant::Plain | Variant::Gated => "a gated GEMM multiplies f16, bf16, f32 or tf32",
            Variant::Scaled => "a GEMM with scales for rows multiplies s8, e4m3 or e5m2",
            Variant::BlockScaled => "a GEMM with scales along k multiplies e4m3 or e5m2",
            Variant::Grouped => "a grouped GEMM multiplies f16, bf16, f32 or tf32",
            Variant::Quantized(_) => "quantised weights multiply an A of f16 or bf16",
        };
        let Some(&usual) = outputs.first() else { return refuse(types) };
        let output = self.output.map_or(usual, DType::storage);
        if variant == Variant::Gated {
            self.check_gate(output)?;
        }
        require_all([
            (
                self.layout == Layout::NT,
                "a scaled, grouped or quantised GEMM's layout is NT: B is stored as [n, k]",
            ),
            (
                self.options.factor_type.is_none(),
                "a scaled, grouped or quantised GEMM takes no factors from the device",
            ),
            (
                !self.options.has_pointer_arrays,
                "a scaled, grouped or quantised GEMM takes no arrays of pointers",
            ),
            (self.batch == 1 || !variant.takes_groups(), "a grouped or quantised GEMM takes no batch"),
            (
                outputs.contains(&output) || !variant.takes_scales(),
                "a GEMM with scales gives bf16, f16 or f32, or from fp8 e4m3",
            ),
        ])?;
        if outputs.contains(&output) {
            Ok(output)
        } else {
            Err(Error::UnsupportedTypes { input: self.dtype, output })
        }
    }
}

fn lower(gemm: &Gemm, specials: Specials, call: &mut Call) -> Result<()> {
    let variant = specials.variant(gemm)?;
    if variant == Variant::Plain {
        return gemm.lower_plain(call);
    }
    let output = gemm.check_variant(variant)?;
    let gemm = &if specials.quantization.is_some() { gemm.with_dense_b() } else { *gemm };
    call.begin(variant.schema(), variant.signature(gemm.dtype, gemm.layout));
    call.needs_revision(ADDITIONS.activation(gemm.activation.function));
    gemm.lower_product(output, call)?;
    let matrices = specials.groups.unwrap_or(1);
    if let Some(groups) = specials.groups {
        gemm.lower_groups(groups, call)?;
    }
    match (variant, specials.quantization) {
        (Variant::Gated, _) => gemm.lower_gate(call),
        (Variant::Scaled | Variant::BlockScaled, _) => {
            gemm.lower_scales(specials.scales.unwrap_or([Scales::Tensor; 2]), output, call)
        }
        (_, Some(quantization)) => gemm.lower_weights(quantization, matrices, call),
        (_, None) => Gemm { batch: matrices, ..*gemm }.lower_b(gemm.n, call),
    }
}

fn refuse<T>(rule: &'static str) -> Result<T> {
    Err(Error::InvalidEpilogue { rule })
}

/// The first rule that does not hold, as an error.
pub(super) fn require_all<const N: usize>(rules: [(bool, &'static str); N]) -> Result<()> {
    rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| refuse(rule))
}
