//! `C = activation(alpha * sums + beta * C + bias)`, in the type that the launch asks for.

use kernelpack::DType;

use super::activation::{self, Real};
use crate::{
    ptx::{self, GlobalAddress, Mut, Packing, Param, Reg, Scalar, Val, predicated},
    scheduler::Place,
};

pub const C: Param<u64> = Param::new("c");
pub const LDC: Param<u32> = Param::new("ldc");
pub const STRIDE_C: Param<u64> = Param::new("stride_c");
/// The power of two up to 16 that divides the address of every row of C.
pub const ALIGN_C: Param<u32> = Param::new("align_c");
pub const OUTPUT_TYPE: Param<u32> = Param::new("output_type");
pub const ACTIVATION: Param<u32> = Param::new("activation");
/// This and the scales may be null.
pub const BIAS: Param<u64> = Param::new("bias");
pub const SCALE_A: Param<u64> = Param::new("scale_a");
pub const SCALE_B: Param<u64> = Param::new("scale_b");

pub const fn alpha<R>() -> Param<R> {
    Param::new("alpha")
}

pub const fn beta<R>() -> Param<R> {
    Param::new("beta")
}

/// Finished sums that are neighbours in a row.
pub struct Piece<T> {
    /// Where they start in the block's tile.
    pub row: Reg<u32>,
    pub column: Reg<u32>,
    /// Whether all are inside C. Otherwise none is.
    pub is_inside: Reg<bool>,
    pub sums: Vec<Reg<T>>,
}

/// A type of sums, and its way into C.
pub trait Finish: Scalar {
    /// The type of alpha and beta.
    type Real: Real;

    fn finish(output: &Output<Self>, place: Place, pieces: &[Piece<Self>]);
}

impl Finish for f32 {
    type Real = f32;

    fn finish(output: &Output<f32>, place: Place, pieces: &[Piece<f32>]) {
        output.write_real(output.writer(output.input.outputs(), place, pieces), |sum| sum);
    }
}

impl Finish for f64 {
    type Real = f64;

    fn finish(output: &Output<f64>, place: Place, pieces: &[Piece<f64>]) {
        output.write_real(output.writer(output.input.outputs(), place, pieces), |sum| sum);
    }
}

impl Finish for i32 {
    type Real = f32;

    fn finish(output: &Output<i32>, place: Place, pieces: &[Piece<i32>]) {
        let exact = || {
            let writer = output.writer(&[DType::S32], place, pieces);
            let (alpha, beta) = (output.alpha.round_to_i32(), beta::<f32>().load().round_to_i32());
            writer.store(&writer.scale(|sum| sum * alpha, beta));
        };
        let requantised = || output.write_real(output.writer(&[DType::S8], place, pieces), Reg::to_f32);
        ptx::either(OUTPUT_TYPE.load().eq(DType::S32 as u32), exact, requantised);
    }
}

/// What all of a kernel's outputs have in common.
pub struct Output<T: Finish> {
    input: DType,
    packing: Packing,
    /// Alpha times the operands' scales.
    alpha: Reg<T::Real>,
}

impl<T: Finish> Output<T> {
    pub fn new(input: DType, packing: Packing) -> Self {
        let scale = |parameter: Param<u64>| {
            let (address, scale) = (parameter.load(), Mut::new(1f32.to_bits()));
            GlobalAddress::new(address).reload_if(address.ne(0), 4, &[scale]);
            T::Real::from_f32(scale.get().bits_as())
        };
        Self { input, packing, alpha: alpha::<T::Real>().load() * scale(SCALE_A) * scale(SCALE_B) }
    }

    /// The elements in a 16-byte store of the default output type.
    pub fn vector_elements(&self) -> u32 {
        vector_elements(self.input)
    }

    /// Whether C and the bias are aligned for pieces of `width` elements of any type.
    pub fn takes_vectors(&self, width: u32) -> Reg<bool> {
        let bytes = (width * T::DTYPE.bytes()).min(16);
        ((ALIGN_C.load() | BIAS.load().narrow()) % bytes).eq(0)
    }

    fn writer<'a>(&self, types: &'a [DType], place: Place, pieces: &'a [Piece<T>]) -> Writer<'a, T> {
        let (matrix, leading) = (place.batch.widen() * STRIDE_C.load(), LDC.load());
        let columns: Vec<_> = pieces.iter().map(|piece| (place.column + piece.column).widen()).collect();
        let element = |(piece, column): (&Piece<T>, &Reg<u64>)| {
            (place.row + piece.row).wide_mul_add(leading, matrix + *column)
        };
        let elements = pieces.iter().zip(&columns).map(element).collect();
        Writer { types, packing: self.packing, pieces, columns, elements }
    }

    fn write_real(&self, writer: Writer<'_, T>, to_real: impl Fn(Reg<T>) -> Reg<T::Real>) {
        let values = writer.scale(|sum| to_real(sum) * self.alpha, beta().load());
        let bias = BIAS.load();
        ptx::when(bias.ne(0), || {
            let one = <T::Real as ptx::Float>::from_f64(1.0);
            writer.for_output_type(|dtype| {
                writer.add(&values, one.into(), dtype.bias(), bias, &writer.columns)
            });
        });
        activation::apply(ACTIVATION.load(), &values.concat());
        writer.store(&values);
    }
}

/// See [`Output::vector_elements`].
pub fn vector_elements(input: DType) -> u32 {
    16 / input.outputs()[0].bytes()
}

/// Some pieces, and their places in C and in the bias.
struct Writer<'a, T> {
    /// The types that C can have here.
    types: &'a [DType],
    packing: Packing,
    pieces: &'a [Piece<T>],
    columns: Vec<Reg<u64>>,
    elements: Vec<Reg<u64>>,
}

/// The values of each piece.
type Values<R> = Vec<Vec<Mut<R>>>;

impl<T: Scalar> Writer<'_, T> {
    /// Emits `body` for each type, of which the launch's runs.
    fn for_output_type(&self, body: impl Fn(DType)) {
        fn choose(types: &[DType], body: &dyn Fn(DType)) {
            match *types {
                [only] => body(only),
                _ => ptx::either(
                    OUTPUT_TYPE.load().eq(types[0] as u32),
                    || body(types[0]),
                    || choose(&types[1..], body),
                ),
            }
        }
        choose(self.types, &body);
    }

    /// `scaled(sum) + beta * C`. C is not read if beta is 0.
    fn scale<R: Scalar>(&self, scaled: impl Fn(Reg<T>) -> Reg<R>, beta: Reg<R>) -> Values<R> {
        let piece_values = |piece: &Piece<T>| piece.sums.iter().map(|sum| Mut::new(scaled(*sum))).collect();
        let values = self.pieces.iter().map(piece_values).collect();
        ptx::when(beta.ne(R::default()), || {
            self.for_output_type(|dtype| self.add(&values, beta.into(), dtype, C.load(), &self.elements));
        });
        values
    }

    /// Adds `factor` times the elements of an array at each piece's index.
    fn add<R: Scalar>(
        &self,
        values: &Values<R>,
        factor: Val<R>,
        dtype: DType,
        array: Reg<u64>,
        indices: &[Reg<u64>],
    ) {
        let width = self.pieces[0].sums.len() as u32;
        let load = |(piece, index): (&Piece<T>, &Reg<u64>)| {
            element_address(array, *index, dtype).load_if(piece.is_inside, width * dtype.bytes())
        };
        // All loads come first, so that their latencies overlap.
        let loaded: Vec<_> = self.pieces.iter().zip(indices).map(load).collect();
        for (values, words) in values.iter().zip(loaded) {
            values
                .iter()
                .zip(R::unpack(dtype, &words, width))
                .for_each(|(value, x)| value.add_product(x, factor));
        }
    }

    fn store<R: Scalar>(&self, values: &Values<R>) {
        self.for_output_type(|dtype| {
            let c = C.load();
            for ((piece, element), values) in self.pieces.iter().zip(&self.elements).zip(values) {
                let values: Vec<_> = values.iter().map(|value| value.get()).collect();
                let (address, words) =
                    (element_address(c, *element, dtype), R::pack(dtype, &values, self.packing));
                predicated(piece.is_inside, || address.store(values.len() as u32 * dtype.bytes(), &words));
            }
        });
    }
}

fn element_address(array: Reg<u64>, index: Reg<u64>, dtype: DType) -> GlobalAddress {
    GlobalAddress::new(array) + index * u64::from(dtype.bytes())
}
