//! The right results of the row operations, in f64.

use std::ops::Range;

use kernelpack::{
    Activation, DType,
    format::{Call, Frame, Var, operands::*, rows::*},
};
use kernelpack_kernels::rows::Layer;
use rustc_hash::FxHashMap;

use crate::{
    device::harness::Expected,
    input::array::element,
    operation::reference::{Activator, Inputs, Output, View, epsilon, summing_error},
};

/// So many rows of so many columns, with the leading dimension in a variable.
fn matrix(frame: &Frame, [rows, columns]: [i64; 2], leading: Var) -> View {
    View {
        extents: [1, rows as usize, columns as usize],
        strides: [0, frame.get(leading) as usize, 1],
        start: 0,
    }
}

/// The elements of an input that has gaps.
pub(super) fn read_part(layer: Layer, frame: &Frame, place: u8) -> Option<View> {
    let [rows, columns] = [ROWS, COLUMNS].map(|var| frame.get(var));
    let (sizes, leading) = match (layer, place) {
        (Layer::Embedding, INPUT) => ([frame.get(ENTRIES), columns], LD_INPUT),
        (Layer::Rope, INPUT) => ([rows, (frame.get(HEADS) + 2 * frame.get(KV_HEADS)) * columns], LD_INPUT),
        (Layer::Quantize(_), INPUT) => ([rows / frame.get(RUNS).max(1), frame.get(ROW_COLUMNS)], LD_INPUT),
        (_, INPUT) => ([rows, columns << frame.get(HAS_HALVES)], LD_INPUT),
        (Layer::Gate, WEIGHT) | (Layer::RmsNorm | Layer::LayerNorm, RESIDUAL) => ([rows, columns], LD_SECOND),
        _ => return None,
    };
    Some(matrix(frame, sizes, leading))
}

#[derive(Clone, Copy)]
pub(super) struct Reference<'a> {
    pub layer: Layer,
    pub dtype: DType,
    pub call: &'a Call,
    pub inputs: Inputs<'a>,
}

impl<'a> Reference<'a> {
    pub fn outputs(self) -> Vec<Output<'a>> {
        let (frame, columns) = (&self.call.frame, self.size(COLUMNS));
        let output = |place, leading, columns, line: fn(Self, usize, Range<usize>) -> Vec<Expected>| Output {
            place,
            axes: "batch, row and column",
            view: matrix(frame, [frame.get(ROWS), columns as i64], leading),
            line: Box::new(move |[_, row], columns| line(self, row, columns)),
        };
        match self.layer {
            Layer::RmsNorm | Layer::LayerNorm => {
                vec![
                    output(OUTPUT, LD_OUTPUT, columns, Self::norm),
                    output(SUM, LD_SECOND, columns, Self::sum),
                ]
            }
            Layer::Softmax => vec![output(OUTPUT, LD_OUTPUT, columns, Self::softmax)],
            Layer::ArgMax => {
                let view = View { extents: [1, self.size(ROWS), 1], strides: [0, 1, 1], start: 0 };
                vec![Output { view, ..output(OUTPUT, LD_OUTPUT, 1, Self::arg_max) }]
            }
            Layer::Gate => vec![output(OUTPUT, LD_OUTPUT, columns, Self::gate)],
            Layer::Embedding => vec![output(OUTPUT, LD_OUTPUT, columns, Self::embedding)],
            Layer::Quantize(_) => {
                let (runs, rows) = (self.size(RUNS), frame.get(ROWS) / frame.get(RUNS).max(1));
                let values = matrix(frame, [rows, frame.get(ROW_COLUMNS)], LD_OUTPUT);
                let scales = View { extents: [1, rows as usize, runs], strides: [0, runs, 1], start: 0 };
                vec![
                    Output { view: values, ..output(OUTPUT, LD_OUTPUT, columns, Self::quantized) },
                    Output { view: scales, ..output(SCALES, LD_OUTPUT, columns, Self::scales) },
                ]
            }
            Layer::Rope => {
                let caches = [KEY_CACHE, VALUE_CACHE].into_iter().filter(|_| self.size(KV_HEADS) > 0);
                let queries = output(OUTPUT, LD_OUTPUT, self.size(HEADS) * columns, Self::queries);
                [queries].into_iter().chain(caches.map(|place| self.cache(place))).collect()
            }
        }
    }

    fn size(self, var: Var) -> usize {
        self.call.frame.get(var) as usize
    }

    /// 0 in an operand that is absent.
    fn read(self, place: u8, index: usize) -> f64 {
        (self.inputs.read)(place, index).unwrap_or(0.0)
    }

    fn input(self, row: usize, column: usize) -> f64 {
        self.read(INPUT, row * self.size(LD_INPUT) + column)
    }

    fn row(self, row: usize) -> Vec<f64> {
        (0..self.size(COLUMNS)).map(|column| self.input(row, column)).collect()
    }

    /// An id, a position or a page, if it is below the number in a variable.
    fn index(self, place: u8, at: usize, limit: Var) -> Option<usize> {
        usize::try_from(self.read(place, at) as i64).ok().filter(|&index| index < self.size(limit))
    }

    fn stored(self, value: f64, error: f64) -> Expected {
        Expected::stored(value, error, Activation::Identity, self.dtype)
    }

    fn with_residual(self, row: usize, column: usize) -> f64 {
        let residual = self.read(RESIDUAL, row * self.size(LD_SECOND) + column);
        element::round(self.dtype, self.input(row, column) + residual)
    }

    fn sum(self, row: usize, columns: Range<usize>) -> Vec<Expected> {
        columns.map(|column| Expected::exactly(self.with_residual(row, column))).collect()
    }

    fn norm(self, row: usize, columns: Range<usize>) -> Vec<Expected> {
        let values = Vec::from_iter((0..self.size(COLUMNS)).map(|column| self.with_residual(row, column)));
        let mean = |of: &dyn Fn(f64) -> f64| values.iter().map(|&x| of(x)).sum::<f64>() / values.len() as f64;
        let is_centred = self.layer == Layer::LayerNorm;
        let centre = if is_centred { mean(&|x| x) } else { 0.0 };
        let variance = mean(&|x| (x - centre) * (x - centre));
        let scale = libm::sqrt(variance + self.call.scalars[usize::from(EPSILON)]).recip();
        // The centre is off by a share of the spread around it, however far from zero that is.
        let (share, spread) =
            (summing_error(self.dtype, values.len()), f64::from(is_centred) * libm::sqrt(variance));
        let expected = |column: usize| {
            let (distance, factor, bias) =
                (values[column] - centre, scale * self.read(WEIGHT, column), self.read(BIAS, column));
            let error = share * (distance.abs() + spread) * factor.abs() + epsilon(self.dtype) * bias.abs();
            self.stored(distance * factor + bias, error)
        };
        columns.map(expected).collect()
    }

    /// The scale of one of a row's runs, and the type that it leads to.
    fn scale(self, row: usize, run: usize) -> (f64, DType) {
        let output = self.call.operands[usize::from(OUTPUT)].map_or(DType::S8, |output| output.dtype);
        let columns = run * self.size(COLUMNS)..self.size(ROW_COLUMNS).min((run + 1) * self.size(COLUMNS));
        let top = columns.map(|column| self.input(row, column).abs()).fold(libm::exp2(-100.0), f64::max);
        (top / greatest(output), output)
    }

    fn scales(self, row: usize, runs: Range<usize>) -> Vec<Expected> {
        runs.map(|run| Expected::stored(self.scale(row, run).0, 0.0, Activation::Identity, DType::F32))
            .collect()
    }

    fn quantized(self, row: usize, columns: Range<usize>) -> Vec<Expected> {
        let scales = Vec::from_iter((0..self.size(RUNS)).map(|run| self.scale(row, run)));
        let expected = |column: usize| {
            let (scale, output) = scales[column / self.size(COLUMNS)];
            Expected::saturated(
                [self.input(row, column) / scale, 0.0],
                Activation::Identity.into(),
                1.0,
                output,
            )
        };
        columns.map(expected).collect()
    }

    fn softmax(self, row: usize, columns: Range<usize>) -> Vec<Expected> {
        let values = self.row(row);
        let top = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let sum: f64 = values.iter().map(|x| libm::exp(x - top)).sum();
        let expected = |x: &f64| {
            // An exponent's rounding grows with its size, and a power below the least normal f32 is 0.
            let share =
                summing_error(self.dtype, values.len()) + 2.0 * epsilon(self.dtype) * (top - x).min(100.0);
            let value = libm::exp(x - top) / sum;
            self.stored(value, share * value + f64::from(f32::MIN_POSITIVE))
        };
        values[columns].iter().map(expected).collect()
    }

    fn arg_max(self, row: usize, _: Range<usize>) -> Vec<Expected> {
        let values = self.row(row);
        let top = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let first = values.iter().position(|x| x.is_nan()).or_else(|| values.iter().position(|&x| x == top));
        Vec::from_iter(first.map(|column| Expected::exactly(column as f64)))
    }

    fn gate(self, row: usize, columns: Range<usize>) -> Vec<Expected> {
        let up = |column| match self.size(HAS_HALVES) {
            0 => self.read(WEIGHT, row * self.size(LD_SECOND) + column),
            _ => self.input(row, self.size(COLUMNS) + column),
        };
        let activation = Activator::of(self.call, ACTIVATION);
        columns
            .map(|at| Expected::gated([self.input(row, at), 0.0], [up(at), 0.0], activation, self.dtype))
            .collect()
    }

    fn embedding(self, row: usize, columns: Range<usize>) -> Vec<Expected> {
        let id = self.index(INDICES, row, ENTRIES);
        columns.map(|column| Expected::exactly(id.map_or(0.0, |id| self.input(id, column)))).collect()
    }

    /// One of a token's queries, keys or values, by its column in the input.
    fn rotated(self, token: usize, column: usize) -> Expected {
        let Some(position) = self.index(INDICES, token, ENTRIES) else { return Expected::exactly(0.0) };
        let [dim, pairs] = [COLUMNS, PAIRS].map(|var| self.size(var));
        let (head, at, own) = (column / dim, column % dim, self.input(token, column));
        if at >= 2 * pairs || head >= self.size(HEADS) + self.size(KV_HEADS) {
            return Expected::exactly(own);
        }
        let (pair, other) = match self.size(IS_INTERLEAVED) {
            0 => (at % pairs, (at + pairs) % (2 * pairs)),
            _ => (at / 2, at ^ 1),
        };
        let angle =
            if self.size(HAS_WIDE_TABLES) == 0 { position * pairs + pair } else { position * 2 * pairs + at };
        let [cos, sin] = [COS, SIN].map(|table| self.read(table, angle));
        let across = self.input(token, head * dim + other) * if at < other { -sin } else { sin };
        self.stored(own * cos + across, epsilon(self.dtype) * ((own * cos).abs() + across.abs()))
    }

    fn queries(self, token: usize, columns: Range<usize>) -> Vec<Expected> {
        columns.map(|column| self.rotated(token, column)).collect()
    }

    /// A token's place among all the slots of a cache, if it has one.
    fn slot(self, token: usize) -> Option<usize> {
        let (position, sequence) = (self.index(INDICES, token, ENTRIES)?, token / self.size(SEQUENCE_TOKENS));
        let [slots, listed] = [PAGE_SLOTS, TABLE_PAGES].map(|var| self.size(var));
        let page = match position.checked_div(slots)? {
            0 if listed == 0 => sequence,
            own if own < listed => self.index(PAGE_TABLE, sequence * listed + own, CACHE_PAGES)?,
            _ => return None,
        };
        Some(page * slots + position % slots)
    }

    /// A slot that no token has stays as it was.
    fn cache(self, place: u8) -> Output<'a> {
        let tokens =
            FxHashMap::from_iter((0..self.size(ROWS)).filter_map(|token| Some((self.slot(token)?, token))));
        let [slots, width] = [self.size(PAGE_SLOTS), self.size(KV_HEADS) * self.size(COLUMNS)];
        let first = self.size(HEADS) * self.size(COLUMNS) + if place == VALUE_CACHE { width } else { 0 };
        let view = View {
            extents: [self.size(CACHE_PAGES), slots, width],
            strides: [slots * width, width, 1],
            start: 0,
        };
        let line = move |[page, slot]: [usize; 2], columns: Range<usize>| {
            let expected = |column| match tokens.get(&(page * slots + slot)) {
                Some(&token) => self.rotated(token, first + column),
                None => Expected::exactly(self.read(place, view.index([page, slot, column]))),
            };
            columns.map(expected).collect()
        };
        Output { place, axes: "page, slot and column", view, line: Box::new(line) }
    }
}
