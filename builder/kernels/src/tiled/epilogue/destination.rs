//! The epilogue's parameters, and what a launch passes for them.

use kernelpack::{
    Activation, DType,
    format::{Argument, Pointer, Value, Var, gemm, operands},
};

use super::corner::Loaded;
use crate::{
    launch::{
        draft::{constant, operand},
        parameters::KernelParameters,
    },
    ptx::{self, Declaration, GlobalAddress, Mut, Param, Reg, Scalar, TensorMap, Val},
    tiled::blueprint::Blueprint,
};

/// A batch of row-major matrices. Its leading dimension and its stride count elements.
#[derive(Clone, Copy)]
pub struct Strided<Start, Leading, Stride> {
    pub start: Start,
    pub leading: Leading,
    pub stride: Stride,
}

/// As a kernel's parameters.
pub type MatrixParams = Strided<Param<u64>, Param<u32>, Param<u64>>;
/// As a launch's arguments.
pub type Matrices = Strided<Pointer, Value, Value>;

impl MatrixParams {
    pub const fn new(start: &'static str, leading: &'static str, stride: &'static str) -> Self {
        Self { start: Param::new(start), leading: Param::new(leading), stride: Param::new(stride) }
    }

    pub(super) fn load(self) -> Loaded {
        Loaded { start: self.start.load(), leading: self.leading.load(), stride: self.stride.load() }
    }

    /// Where the launch has arrays of pointers and `is_read`, the address that this one holds for a matrix of the
    /// batch. Otherwise the start of all. The stride leads from either to the matrix, since that of an array is 0.
    pub fn start_for(self, batch: Reg<u32>, is_read: impl Into<Val<bool>>) -> Reg<u64> {
        let start = Mut::new(self.start.load());
        ptx::when(HAS_POINTER_ARRAYS.load().ne(0) & is_read.into(), || {
            let words = GlobalAddress::new(batch.wide_mul_add(8, start.get())).load(8);
            start.set(f64::from_words(&words)[0].bits_as::<u64>());
        });
        start.get()
    }

    /// `None` passes a null pointer.
    pub fn add_to(&self, parameters: KernelParameters, matrices: Option<Matrices>) -> KernelParameters {
        let (leading, stride) =
            matrices.map(|matrices| (matrices.leading, matrices.stride)).unwrap_or_default();
        let start = matrices.map(|matrices| matrices.start);
        parameters.pointer(self.start, start).long(self.stride, stride).int(self.leading, leading)
    }
}

pub(super) const C: MatrixParams = MatrixParams::new("c", "ldc", "stride_c");
pub const MAP_C: Param<TensorMap> = Param::new("map_c");
/// What beta multiplies: the old C, or a convolution's residual. Like all that follow, it may be null.
pub(super) const ADDEND: MatrixParams = MatrixParams::new("addend", "ld_addend", "stride_addend");
pub(super) const RESIDUAL: MatrixParams = MatrixParams::new("residual", "ld_residual", "stride_residual");
/// With a value for each row, and for each column.
pub(super) const BIASES: [Param<u64>; 2] = [Param::new("row_bias"), Param::new("bias")];
pub const SCALES: [Param<u64>; 2] = [Param::new("scale_a"), Param::new("scale_b")];
/// Beside s8 inputs: 0 if the second scale is one number, 1 if it has one for each row, and 2 if for each column.
pub(super) const SCALED_SIDE: Param<u32> = Param::new("scaled_side");
/// In a product with scales: the number of the kind of `Scales` of A, and of B; and the factor of an fp8 output.
pub(super) const KINDS_OF_SCALES: [Param<u32>; 2] = [Param::new("scales_a"), Param::new("scales_b")];
pub(super) const OUTPUT_SCALE: Param<u64> = Param::new("scale_c");
pub(super) const ALIGNMENT: Param<u32> = Param::new("alignment");
pub(super) const OUTPUT_TYPE: Param<u32> = Param::new("output_type");
pub(super) const ACTIVATION: Param<u32> = Param::new("activation");
pub(super) const BIAS_TYPE: Param<u32> = Param::new("bias_type");
/// Where alpha and beta are, unless they are the arguments of those names.
pub(super) const DEVICE_FACTORS: [Param<u64>; 2] = [Param::new("device_alpha"), Param::new("device_beta")];
pub(super) const FACTOR_TYPE: Param<u32> = Param::new("factor_type");
/// Whether A, B, C and the addend are arrays with the address of each matrix.
const HAS_POINTER_ARRAYS: Param<u32> = Param::new("has_pointer_arrays");

pub(super) const fn alpha<R>() -> Param<R> {
    Param::new("alpha")
}

pub(super) const fn beta<R>() -> Param<R> {
    Param::new("beta")
}

pub(super) const fn activation_parameters<R>() -> [Param<R>; 2] {
    [Param::new("activation_first"), Param::new("activation_second")]
}

/// Where sums go, and what happens to them on the way. The default is enough to declare the
/// parameters.
#[derive(Clone, Copy, Default)]
pub struct Destination {
    pub c: Option<Matrices>,
    pub addend: Option<Matrices>,
    /// A number with no low bit that the address of any row of C lacks, or any row's offset in the
    /// addend, or any group's offset.
    pub alignment: Value,
    pub output_type: Value,
    pub residual: Option<Matrices>,
    /// For the rows, and for the columns.
    pub biases: [Option<Pointer>; 2],
    pub bias_type: Value,
    pub scaled_side: Value,
    /// Alpha and beta, where a caller can have them in memory.
    pub device_factors: [Option<Pointer>; 2],
    pub factor_type: Value,
    pub has_pointer_arrays: Value,
    /// The variable with the activation, if the call's scalars and scales apply too. Otherwise
    /// the sums are stored as they are.
    pub activation: Option<Var>,
}

impl Destination {
    /// Adds the parameters that only a kernel with dense operands has, since only a GEMM needs them.
    pub fn add_dense_to(&self, parameters: KernelParameters, blueprint: &Blueprint) -> KernelParameters {
        let parameters = RESIDUAL.add_to(parameters, self.residual).int(BIAS_TYPE, self.bias_type);
        if blueprint.variant.takes_scales() {
            return parameters
                .ints(KINDS_OF_SCALES, [gemm::SCALES_A, gemm::SCALES_B])
                .pointer(OUTPUT_SCALE, operand(gemm::SCALE_C));
        }
        if !blueprint.takes_device_factors() {
            return parameters;
        }
        let parameters = parameters
            .int(FACTOR_TYPE, self.factor_type)
            .pointer(DEVICE_FACTORS[0], self.device_factors[0])
            .pointer(DEVICE_FACTORS[1], self.device_factors[1]);
        match blueprint.takes_pointer_arrays() {
            true => parameters.int(HAS_POINTER_ARRAYS, self.has_pointer_arrays),
            false => parameters,
        }
    }

    /// Adds all the parameters of a gated epilogue.
    pub fn add_gated_to(&self, parameters: KernelParameters) -> KernelParameters {
        let activation = self.activation.map(Value::Var).unwrap_or_default();
        let parameters = C
            .add_to(parameters, self.c)
            .ints([ALIGNMENT, ACTIVATION, BIAS_TYPE], [self.alignment, activation, self.bias_type])
            .pointer(BIASES[1], self.biases[1])
            .add(alpha::<f32>().declaration(), Argument::ScalarF32(gemm::ALPHA));
        let scalars = activation_parameters::<f32>().into_iter().zip(gemm::ACTIVATION_PARAMETERS);
        scalars.fold(parameters, |all, (name, index)| all.add(name.declaration(), Argument::ScalarF32(index)))
    }

    /// Adds the parameters of an epilogue for inputs of this type.
    pub fn add_to(&self, parameters: KernelParameters, input: DType) -> KernelParameters {
        let fused = |index| self.activation.map(|_| operand(index));
        let parameters = ADDEND
            .add_to(C.add_to(parameters, self.c), self.addend)
            .ints([ALIGNMENT, OUTPUT_TYPE], [self.alignment, self.output_type])
            .int(ACTIVATION, self.activation.map_or(constant(Activation::Identity as u32), Value::Var))
            .pointer(BIASES[0], self.biases[0])
            .pointer(BIASES[1], self.biases[1])
            .pointer(SCALES[0], fused(operands::INPUT_SCALE))
            .pointer(SCALES[1], fused(operands::WEIGHT_SCALE));
        let parameters =
            if input == DType::S8 { parameters.int(SCALED_SIDE, self.scaled_side) } else { parameters };

        // Every operation with an epilogue numbers its scalars as a GEMM does.
        let scalar = |(index, unfused): (u8, f64)| match (self.activation, input) {
            (Some(_), DType::F64) => Argument::ScalarF64(index),
            (Some(_), _) => Argument::ScalarF32(index),
            (None, DType::F64) => Argument::Int64(unfused.to_bits().cast_signed().into()),
            (None, _) => Argument::Int32(constant((unfused as f32).to_bits())),
        };
        let declarations = if input == DType::F64 { scalars::<f64>() } else { scalars::<f32>() };
        let [first, second] = gemm::ACTIVATION_PARAMETERS;
        let arguments = [(gemm::ALPHA, 1.0), (gemm::BETA, 0.0), (first, 0.0), (second, 0.0)].map(scalar);
        declarations
            .into_iter()
            .zip(arguments)
            .fold(parameters, |all, (name, argument)| all.add(name, argument))
    }
}

fn scalars<R: Scalar>() -> [Declaration; 4] {
    let [first, second] = activation_parameters::<R>();
    [alpha(), beta(), first, second].map(Param::declaration)
}
