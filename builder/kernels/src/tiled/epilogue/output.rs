//! `C = activation(alpha * sums + beta * addend + bias)`, in the type that the launch asks for.

use kernelpack::DType;

use super::{
    activation::{self, Real},
    destination::{
        ACTIVATION, ADDEND, ALIGNMENT, BIAS, C, CHANNELS_ARE_ROWS, CHANNELS_PER_GROUP, MatrixParams,
        OUTPUT_TYPE, SCALES, alpha, beta,
    },
};
use crate::{
    ptx::{self, GlobalAddress, Mut, Packing, Param, Reg, Scalar, Val, predicated},
    tiled::scheduler::Place,
};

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
        Self { input, packing, alpha: alpha::<T::Real>().load() * scale(SCALES[0]) * scale(SCALES[1]) }
    }

    /// The elements in a 16-byte store of the default output type.
    pub fn vector_elements(&self) -> u32 {
        vector_elements(self.input)
    }

    /// Whether all arrays are aligned for pieces of `width` elements of any type.
    pub fn takes_vectors(&self, width: u32) -> Reg<bool> {
        let bytes = (width * T::DTYPE.bytes()).min(16);
        ((ALIGNMENT.load() | ADDEND.start.load().narrow() | BIAS.load().narrow()) % bytes).eq(0)
    }

    fn writer<'a>(&self, types: &'a [DType], place: Place, pieces: &'a [Piece<T>]) -> Writer<'a, T> {
        let (channels_are_rows, first_channel) =
            (CHANNELS_ARE_ROWS.load().ne(0), place.group * CHANNELS_PER_GROUP.load());
        let row = place.row + channels_are_rows.select(first_channel, 0);
        let column = place.column + channels_are_rows.select(0, first_channel);
        let places = pieces.iter().map(|piece| (row + piece.row, column + piece.column)).collect();
        Writer { types, packing: self.packing, pieces, batch: place.batch, places }
    }

    fn write_real(&self, writer: Writer<'_, T>, to_real: impl Fn(Reg<T>) -> Reg<T::Real>) {
        let values = writer.scale(|sum| to_real(sum) * self.alpha, beta().load());
        writer.add_bias(&values);
        activation::apply(ACTIVATION.load(), &values.concat());
        writer.store(&values);
    }
}

/// See [`Output::vector_elements`].
pub fn vector_elements(input: DType) -> u32 {
    16 / input.outputs()[0].bytes()
}

/// Some pieces, on their way into C.
struct Writer<'a, T> {
    /// The types that C can have here.
    types: &'a [DType],
    packing: Packing,
    pieces: &'a [Piece<T>],
    batch: Reg<u32>,
    /// Each piece's row and first column in C.
    places: Vec<(Reg<u32>, Reg<u32>)>,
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

    /// The elements in each piece.
    fn width(&self) -> u32 {
        self.pieces[0].sums.len() as u32
    }

    /// The index of each piece's first element in C or in the addend.
    fn indices(&self, matrices: MatrixParams) -> Vec<Reg<u64>> {
        let (first, leading) = (self.batch.widen() * matrices.stride.load(), matrices.leading.load());
        self.places.iter().map(|(row, column)| row.wide_mul_add(leading, first + column.widen())).collect()
    }

    /// `scaled(sum) + beta * addend`. The addend is not read if beta is 0.
    fn scale<R: Scalar>(&self, scaled: impl Fn(Reg<T>) -> Reg<R>, beta: Reg<R>) -> Values<R> {
        let piece_values = |piece: &Piece<T>| piece.sums.iter().map(|sum| Mut::new(scaled(*sum))).collect();
        let (values, addend) = (self.pieces.iter().map(piece_values).collect(), ADDEND.start.load());
        ptx::when(beta.ne(R::default()) & addend.ne(0), || {
            let indices = self.indices(ADDEND);
            self.for_output_type(|dtype| {
                self.add(&values, beta.into(), (addend, dtype), &indices, self.width())
            });
        });
        values
    }

    fn add_bias<R: Real>(&self, values: &Values<R>) {
        let bias = BIAS.load();
        let add = |indices: Vec<_>, count| {
            self.for_output_type(|dtype| {
                self.add(values, R::from_f64(1.0).into(), (bias, dtype.bias()), &indices, count)
            });
        };
        let by_row = || add(self.places.iter().map(|(row, _)| row.widen()).collect(), 1);
        let by_column = || add(self.places.iter().map(|(_, column)| column.widen()).collect(), self.width());
        ptx::when(bias.ne(0), || ptx::either(CHANNELS_ARE_ROWS.load().ne(0), by_row, by_column));
    }

    /// Adds `factor` times `count` elements of an array, from each piece's index on. One element
    /// serves a whole piece.
    fn add<R: Scalar>(
        &self,
        values: &Values<R>,
        factor: Val<R>,
        (array, dtype): (Reg<u64>, DType),
        indices: &[Reg<u64>],
        count: u32,
    ) {
        let load = |(piece, index): (&Piece<T>, &Reg<u64>)| {
            GlobalAddress::of_element(array, *index, dtype).load_if(piece.is_inside, count * dtype.bytes())
        };
        // All loads come first, so that their latencies overlap.
        let loaded: Vec<_> = self.pieces.iter().zip(indices).map(load).collect();
        for (values, words) in values.iter().zip(loaded) {
            let terms = R::unpack(dtype, &words, count);
            values
                .iter()
                .zip(terms.iter().cycle())
                .for_each(|(value, term)| value.add_product(*term, factor));
        }
    }

    fn store<R: Scalar>(&self, values: &Values<R>) {
        let (c, indices) = (C.start.load(), self.indices(C));
        self.for_output_type(|dtype| {
            for ((piece, index), values) in self.pieces.iter().zip(&indices).zip(values) {
                let values: Vec<_> = values.iter().map(|value| value.get()).collect();
                let (address, words) =
                    (GlobalAddress::of_element(c, *index, dtype), R::pack(dtype, &values, self.packing));
                predicated(piece.is_inside, || address.store(self.width() * dtype.bytes(), &words));
            }
        });
    }
}
