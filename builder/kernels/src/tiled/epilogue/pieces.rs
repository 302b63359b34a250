//! The epilogue of kernels without tiles, whose threads each have a few pieces of rows anywhere in C.

use kernelpack::DType;

use super::{
    activation::{self, Real},
    destination::{ACTIVATION, ADDEND, ALIGNMENT, BIASES, C, MatrixParams, OUTPUT_TYPE, beta},
    output::{Finish, Output, for_type, whole},
};
use crate::ptx::{self, GlobalAddress, Mut, Packing, Param, Reg, Scalar, Val, predicated};

/// Finished sums that are neighbours in a row.
pub struct Piece<T> {
    /// Where they start in their matrix of C.
    pub row: Reg<u32>,
    pub column: Reg<u32>,
    /// Whether all are inside C. Otherwise none is.
    pub is_inside: Reg<bool>,
    pub sums: Vec<Reg<T>>,
}

impl<T: Finish> Output<T> {
    /// Whether all arrays are aligned for pieces of `width` elements of any type.
    pub fn takes_vectors(&self, width: u32) -> Reg<bool> {
        let bytes = (width * T::DTYPE.bytes()).min(16);
        ((ALIGNMENT.load() | ADDEND.start.load().narrow() | BIASES[1].load().narrow()) % bytes).eq(0)
    }

    /// Scales, activates and stores pieces of one matrix of the batch.
    pub fn write(&self, batch: Reg<u32>, pieces: &[Piece<T>]) {
        let writer = |types| Writer { types, packing: self.packing, pieces, batch };
        let exact = || {
            let (writer, alpha) = (writer(&[DType::S32]), whole(self.alpha));
            writer.store(&writer.scale(|sum| sum.bits_as() * alpha, whole(beta::<T::Real>().load())));
        };
        self.exact_or_real(exact, || {
            let writer = writer(if T::DTYPE == DType::S32 { &[DType::S8] } else { self.input.outputs() });
            let values = writer.scale(|sum| T::to_real(sum) * self.alpha, beta().load());
            writer.add_bias(&values);
            activation::apply(ACTIVATION.load(), &values.concat());
            writer.store(&values);
        });
    }
}

/// Some pieces, on their way into C.
struct Writer<'a, T> {
    /// The types that C can have here.
    types: &'a [DType],
    packing: Packing,
    pieces: &'a [Piece<T>],
    batch: Reg<u32>,
}

/// The values of each piece.
type Values<R> = Vec<Vec<Mut<R>>>;

impl<T: Scalar> Writer<'_, T> {
    /// Emits `body` for each type, of which the launch's runs.
    fn for_output_type(&self, body: impl Fn(DType)) {
        for_type(OUTPUT_TYPE, self.types, &body);
    }

    /// The elements in each piece.
    fn width(&self) -> u32 {
        self.pieces[0].sums.len() as u32
    }

    /// The index of each piece's first element in C or in the addend.
    fn indices(&self, matrices: MatrixParams) -> Vec<Reg<u64>> {
        let (first, leading) = (self.batch.widen() * matrices.stride.load(), matrices.leading.load());
        self.pieces
            .iter()
            .map(|piece| piece.row.wide_mul_add(leading, first + piece.column.widen()))
            .collect()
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
        for (side, bias) in BIASES.map(Param::load).into_iter().enumerate() {
            ptx::when(bias.ne(0), || {
                let indices: Vec<_> =
                    self.pieces.iter().map(|piece| [piece.row, piece.column][side].widen()).collect();
                let (one, count) = (R::from_f64(1.0).into(), [1, self.width()][side]);
                self.for_output_type(|dtype| self.add(values, one, (bias, dtype.bias()), &indices, count));
            });
        }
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
