//! Adds beta times the old C, and a residual, to sums where they lie in the registers.

use kernelpack::DType;

use super::{
    activation::Real,
    corner::{Corner, Loaded},
    destination::{ADDEND, RESIDUAL},
    factor::Factor,
};
use crate::{
    ptx::{self, Mut, Reg, Scalar, comment},
    tiled::{blueprint::Blueprint, sums::Sums},
};

/// The loads that a thread asks for before it uses the first.
const LOADS_IN_FLIGHT: usize = 16;

/// The matrices that are added to the product, and whether the launch has each.
pub struct Addends<R> {
    beta: Factor<R>,
    scaled: (Loaded, Reg<bool>),
    /// A convolution has none: beta scales its residual.
    plain: Option<(Loaded, Reg<bool>)>,
}

/// What is known of a rectangle's columns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Columns {
    AllInside,
    MayBeRagged,
}

impl<R: Real> Addends<R> {
    pub fn new(blueprint: &Blueprint, corner: Corner) -> Self {
        let (beta, scaled) = (Factor::<R>::beta(blueprint), corner.locate(ADDEND));
        let plain = blueprint.gather.is_none().then(|| RESIDUAL.load()).map(|one| (one, one.start.ne(0)));
        Self { beta, scaled: (scaled, beta.real.ne(R::default()) & scaled.start.ne(0)), plain }
    }

    pub fn any(&self) -> Reg<bool> {
        self.plain.map_or(self.scaled.1, |(_, is_given)| is_given | self.scaled.1)
    }

    /// Whether every row of those that are given is aligned for loads of so many elements.
    pub fn are_aligned(&self, elements: u32, dtype: DType) -> Reg<bool> {
        let low_bits = |(one, is_given): (Loaded, Reg<bool>)| {
            is_given.select(one.start.narrow() | ((one.leading | one.stride.narrow()) * dtype.bytes()), 0)
        };
        let scaled = low_bits(self.scaled);
        (self.plain.map_or(scaled, |plain| scaled | low_bits(plain)) % (elements * dtype.bytes())).eq(0)
    }

    /// Adds those that are given to `values`, which count from `corner`. Each run is one load.
    pub fn add_to(&self, values: &Sums<R>, corner: Corner, dtype: DType, columns: Columns) {
        let add = |matrices, factor| match dtype {
            // It takes no residual.
            DType::S32 => add_one(&values.bits_as(), self.beta.whole(), (matrices, dtype), corner, columns),
            _ => add_one(values, factor, (matrices, dtype), corner, columns),
        };
        ptx::when(self.any(), || {
            comment("add the old C, or a residual");
            let Some((plain, has_plain)) = self.plain else { return add(self.scaled.0, self.beta.real) };
            // The two share one copy of the code.
            let (scaled, is_scaled) = (self.scaled.0, Mut::new(self.scaled.1));
            ptx::repeat(|| {
                let start = is_scaled.get().select(scaled.start, plain.start);
                let leading = is_scaled.get().select(scaled.leading, plain.leading);
                let stride = is_scaled.get().select(scaled.stride, plain.stride);
                add(
                    Loaded { start, leading, stride },
                    is_scaled.get().select(self.beta.real, R::from_f64(1.0)),
                );
                let goes_on = is_scaled.get() & has_plain;
                is_scaled.set(false);
                goes_on
            });
        });
    }
}

fn add_one<V: Scalar>(
    values: &Sums<V>,
    factor: Reg<V>,
    (matrices, dtype): (Loaded, DType),
    corner: Corner,
    columns: Columns,
) {
    let (own, bytes) = (corner.moved(values.lane), dtype.bytes());
    let first = own.address(matrices, dtype);
    let mut loaded = Vec::new();
    let use_loaded = |loaded: &mut Vec<(&[Mut<V>], Vec<ptx::Word>)>| {
        for (values, words) in loaded.drain(..) {
            let terms = V::unpack(dtype, &words, values.len() as u32);
            values.iter().zip(terms).for_each(|(value, term)| value.add_product(term, factor));
        }
    };
    for (row, runs) in values.grouped(|run| run.row) {
        let (start, has_row) = (first.plus_product(matrices.leading, row * bytes), own.left[0].gt(row));
        for run in runs {
            let is_inside = match columns {
                Columns::AllInside => has_row,
                Columns::MayBeRagged => has_row & own.left[1].gt(run.column),
            };
            let words = (start + run.column * bytes).load_if(is_inside, run.sums.len() as u32 * bytes);
            loaded.push((&run.sums[..], words));
            if loaded.len() == LOADS_IN_FLIGHT {
                use_loaded(&mut loaded);
            }
        }
    }
    use_loaded(&mut loaded);
}
