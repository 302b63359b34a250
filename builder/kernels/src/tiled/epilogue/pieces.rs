//! The epilogue of kernels without tiles, whose threads each have a few pieces of rows anywhere in C.

use kernelpack::DType;

use super::{
    activation::{Activator, Real},
    destination::{ADDEND, ALIGNMENT, BIASES, C, MatrixParams, OUTPUT_TYPE, beta},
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
            let values = writer.values(|sum| sum.bits_as() * alpha);
            writer.add_addend(&values, whole(beta::<T::Real>().load()));
            writer.store(&values);
        };
        self.exact_or_real(exact, || {
            let writer = writer(if T::DTYPE == DType::S32 { &[DType::S8] } else { self.input.outputs() });
            let values = writer.values(|sum| T::to_real(sum) * self.alpha);
            self.side_scales().inspect(|arrays| writer.scale(&values, *arrays));
            writer.add_addend(&values, beta().load());
            writer.add_bias(&values);
            Activator::load(self.packing).apply(&values.concat());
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

    fn values<R: Scalar>(&self, of_sum: impl Fn(Reg<T>) -> Reg<R>) -> Values<R> {
        self.pieces
            .iter()
            .map(|piece| piece.sums.iter().map(|sum| Mut::new(of_sum(*sum))).collect())
            .collect()
    }

    /// Multiplies each value by its row's factor or by its column's, if either array is there.
    fn scale<R: Real>(&self, values: &Values<R>, [by_row, by_column]: [Reg<u64>; 2]) {
        let (array, is_by_row) = (by_row | by_column, by_row.ne(0));
        ptx::when(array.ne(0), || {
            for (piece, values) in self.pieces.iter().zip(values) {
                for (value, at) in values.iter().zip(0..) {
                    let index = is_by_row.select(piece.row, piece.column + at);
                    let words = GlobalAddress::of_element(array, index.widen(), DType::F32)
                        .load_if(piece.is_inside, 4);
                    value.set(value.get() * R::from_f32(words[0].bits_as()));
                }
            }
        });
    }

    /// Adds beta times the addend, which is not read if beta is 0.
    fn add_addend<R: Scalar>(&self, values: &Values<R>, beta: Reg<R>) {
        let addend = ADDEND.start.load();
        ptx::when(beta.ne(R::default()) & addend.ne(0), || {
            let indices = self.indices(ADDEND);
            self.for_output_type(|dtype| {
                self.add(values, beta.into(), (addend, dtype), &indices, self.width())
            });
        });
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
