//! What a trial does with its sums, drawn so as to take one path through a kernel's epilogue.

use kernelpack::{
    Activation, DType, Gemm,
    format::{gemm as var, gemm::Variant},
};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use super::{Product, SMOOTH};
use crate::operation::Check;

/// The code of an epilogue that a trial is meant for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Path {
    /// The default output type, a common activation, C and the addends aligned, and a tile that is whole along n.
    StraightLine,
    /// C is aligned, but one of the others does not hold. It gets every addend at once.
    Rolled,
    /// The rows of C are not aligned to 16 bytes.
    Unaligned,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Epilogue {
    pub path: Path,
    pub output: DType,
    activation: Activation,
    /// For an exact output. Any other gets one that suits its activation.
    whole_alpha: f64,
    beta: f64,
    /// The type of an alpha and a beta on the device, which then replace those.
    device_factors: Option<DType>,
    has_scales: [bool; 2],
    has_bias: bool,
    has_row_bias: bool,
    has_f32_biases: bool,
    has_residual: bool,
    is_residual_shared: bool,
    /// By how many elements the optional operands miss an aligned address.
    offset: usize,
    /// Likewise for the distance between the residual's rows.
    residual_skew: usize,
}

impl Epilogue {
    pub const COMMON_ACTIVATIONS: &[Activation] = &[
        Activation::Identity,
        Activation::Relu,
        Activation::Relu6,
        Activation::Clamp,
        Activation::Gelu,
        Activation::Silu,
    ];
    const RARE_ACTIVATIONS: &[Activation] = &[
        Activation::GeluErf,
        Activation::Elu,
        Activation::Sigmoid,
        Activation::LeakyRelu,
        Activation::HardSwish,
    ];

    pub fn draw(Product { dtype: input, variant, .. }: Product, turn: usize) -> Self {
        fn pick<T: Copy>(rng: &mut ChaCha8Rng, choices: &[T]) -> T {
            *choices.choose(rng).expect("there are choices")
        }
        let (rng, outputs) = (&mut ChaCha8Rng::seed_from_u64(turn as u64), variant.outputs(input));
        let mut drawn = Self {
            path: [Path::StraightLine, Path::Rolled, Path::Unaligned][turn % 3],
            // A product with scales has straight-line code for both halves.
            output: outputs[usize::from(variant.takes_scales()) * (turn / 3 % 2)],
            activation: pick(rng, Self::COMMON_ACTIVATIONS),
            whole_alpha: pick(rng, &[1.0, -3.0]),
            beta: pick(rng, &[0.0, 0.0, 1.0, -0.75]),
            device_factors: None,
            has_scales: rng.random(),
            has_bias: rng.random_bool(0.7),
            has_row_bias: rng.random_bool(0.3),
            has_f32_biases: rng.random_bool(0.4),
            has_residual: rng.random(),
            is_residual_shared: rng.random_bool(0.3),
            offset: 0,
            residual_skew: 0,
        };
        match drawn.path {
            Path::StraightLine => {}
            Path::Rolled => {
                (drawn.has_bias, drawn.has_row_bias, drawn.has_residual) = (true, true, true);
                drawn.beta = pick(rng, &[1.0, -0.75]);
                // One cause at a time shows that each leads there. With s32, only the other type has any.
                match rng.random_range(0..4) {
                    cause if outputs.len() > 1 && (cause == 0 || drawn.output == DType::S32) => {
                        drawn.output = pick(rng, &outputs[1..]);
                        drawn.activation = pick(rng, Activation::ALL);
                    }
                    1 => drawn.offset = 1,
                    2 => drawn.residual_skew = 1,
                    _ => drawn.activation = pick(rng, Self::RARE_ACTIVATIONS),
                }
            }
            Path::Unaligned => {
                (drawn.output, drawn.activation) = (pick(rng, outputs), pick(rng, Activation::ALL));
                (drawn.offset, drawn.residual_skew) = (pick(rng, &[0, 1]), pick(rng, &[0, 1]));
            }
        }
        // Their random values would saturate an s8 output.
        if rng.random_bool(0.25) && drawn.output != DType::S8 {
            let is_exact = drawn.output == DType::S32;
            drawn.device_factors = Some(if is_exact { DType::S32 } else { pick(rng, input.factors()) });
        }
        match variant {
            Variant::Plain => drawn,
            Variant::Gated => drawn.gated(),
            _ if drawn.output == DType::E4m3 => {
                Self { device_factors: None, beta: 0.0, has_residual: false, ..drawn }
            }
            Variant::Scaled | Variant::BlockScaled | Variant::Grouped | Variant::Quantized(_) => {
                Self { device_factors: None, ..drawn }
            }
        }
    }

    /// Without what kernels of that revision do not know.
    pub fn of_revision(mut self, revision: u16) -> Self {
        self.device_factors.take_if(|_| revision < var::INDIRECTION_REVISION);
        if revision < var::PIECEWISE_REVISION && self.activation > Activation::GeluErf {
            self.activation = Activation::Relu;
        }
        if revision >= var::RESIDUAL_REVISION {
            return self;
        }
        let activation =
            if self.activation == Activation::GeluErf { Activation::Gelu } else { self.activation };
        Self { activation, has_row_bias: false, has_f32_biases: false, has_residual: false, ..self }
    }

    /// With only what a gated product takes.
    fn gated(self) -> Self {
        Self {
            beta: 0.0,
            device_factors: None,
            has_scales: [false; 2],
            has_row_bias: false,
            has_residual: false,
            ..self
        }
    }

    pub fn check(self, gemm: Gemm, input: DType, [m, n, k]: [usize; 3], ldc: usize) -> Check<Gemm> {
        let gemm = self.device_factors.map_or(gemm, |dtype| gemm.device_factors(dtype)).output(self.output);
        if self.output == DType::S32 {
            return Check::new(gemm.alpha(self.whole_alpha).beta(self.beta.round()));
        }
        // Results of about 1 keep an activation from saturating, as results of about 50 do for s8.
        let alpha = if input == DType::S8 { 0.01 } else { 1.5 } / libm::sqrt(k as f64);
        let mut gemm = gemm.alpha(alpha).beta(self.beta).activation(self.activation);
        match self.activation {
            Activation::Clamp => gemm = gemm.clamp(-0.3, 0.8),
            Activation::LeakyRelu => gemm = gemm.leaky_relu(0.2),
            _ => {}
        }
        if self.has_f32_biases && self.output != DType::F64 {
            gemm = gemm.bias_type(DType::F32);
        }
        if self.has_residual {
            // A kernel that took one of C's strides for the residual's would go wrong.
            let leading = (n.max(ldc) + 1).next_multiple_of(SMOOTH) + self.residual_skew;
            let stride = if self.is_residual_shared { 0 } else { (m + 1) * leading };
            gemm = gemm.residual_leading_dimension(leading).residual_batch_stride(stride);
        }
        Check { offset: self.offset, ..Check::new(gemm) }
            .with(var::BIAS, self.has_bias)
            .with(var::ROW_BIAS, self.has_row_bias)
            .with(var::RESIDUAL, self.has_residual)
            .with(var::SCALE_A, self.has_scales[0])
            .with(var::SCALE_B, self.has_scales[1])
            .with(var::SCALE_C, self.output == DType::E4m3 && self.has_bias)
    }
}
