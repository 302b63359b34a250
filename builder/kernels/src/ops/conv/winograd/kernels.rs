//! The three transforms. Each thread has one place in every plane, and computes in `f32`.

use kernelpack::{
    DType, TensorLayout,
    format::{Value, operands},
};

use super::{Stage, Transform};
use crate::{
    launch::{
        draft::operand,
        geometry::{CHANNELS, Geometry, INPUT, INPUT_PIXELS, OUTPUT, OUTPUT_PIXELS, PADDING},
        parameters::KernelParameters,
    },
    ptx::{self, Axis, Bounds, GlobalAddress, Packing, Param, Ptx, Reg, Scalar, comment},
    tiled::epilogue::{
        destination::{Destination, Matrices, MatrixParams},
        output::Output,
        pieces::Piece,
    },
};

pub const THREADS: u32 = 128;

const TENSOR: Param<u64> = Param::new("tensor");
const PLANES: MatrixParams = MatrixParams::new("planes", "ld_planes", "stride_planes");
/// Those of one plane, without its padding.
const ELEMENTS: Param<u32> = Param::new("elements");
const COLUMNS: Param<u32> = Param::new("columns");
const TILES_Y: Param<u32> = Param::new("tiles_y");
const TILES_X: Param<u32> = Param::new("tiles_x");

/// What a launch passes for them.
#[derive(Clone, Copy, Default)]
pub struct Arguments {
    pub planes: Option<Matrices>,
    pub elements: Value,
    pub columns: Value,
    pub tiles_y: Value,
    pub tiles_x: Value,
    pub destination: Destination,
}

impl Arguments {
    pub fn parameters(&self, transform: Transform) -> KernelParameters {
        let sizes = [self.elements, self.columns, self.tiles_y, self.tiles_x];
        let parameters = PLANES
            .add_to(KernelParameters::default(), self.planes)
            .ints([ELEMENTS, COLUMNS, TILES_Y, TILES_X], sizes);
        let parameters = Geometry::default().add_to(parameters);
        match transform.stage {
            Stage::Filter => parameters.pointer(TENSOR, operand(operands::WEIGHT)),
            Stage::Input => parameters.pointer(TENSOR, operand(operands::INPUT)),
            Stage::Output => self.destination.add_to(parameters, transform.dtype),
        }
    }
}

/// The matrix `T` of a transform `T X Tᵀ`. The interpolation points are 0, ±1 and ∞, and ±2 for F(4x4).
#[rustfmt::skip]
fn matrix(stage: Stage, tile: u32) -> &'static [&'static [f32]] {
    const SIXTH: f32 = 1.0 / 6.0;
    match (stage, tile) {
        (Stage::Filter, 2) => &[&[1., 0., 0.], &[0.5, 0.5, 0.5], &[0.5, -0.5, 0.5], &[0., 0., 1.]],
        (Stage::Input, 2) => &[&[1., 0., -1., 0.], &[0., 1., 1., 0.], &[0., -1., 1., 0.], &[0., 1., 0., -1.]],
        (Stage::Output, 2) => &[&[1., 1., 1., 0.], &[0., 1., -1., -1.]],
        (Stage::Filter, _) => &[
            &[0.25, 0., 0.],
            &[-SIXTH, -SIXTH, -SIXTH],
            &[-SIXTH, SIXTH, -SIXTH],
            &[SIXTH / 4., SIXTH / 2., SIXTH],
            &[SIXTH / 4., -SIXTH / 2., SIXTH],
            &[0., 0., 1.],
        ],
        (Stage::Input, _) => &[
            &[4., 0., -5., 0., 1., 0.],
            &[0., -4., -4., 1., 1., 0.],
            &[0., 4., -4., -1., 1., 0.],
            &[0., -2., -1., 2., 1., 0.],
            &[0., 2., -1., -2., 1., 0.],
            &[0., 4., 0., -5., 0., 1.],
        ],
        (Stage::Output, _) => &[
            &[1., 1., 1., 1., 1., 0.],
            &[0., 1., -1., 2., -2., 0.],
            &[0., 1., 1., 4., 4., 0.],
            &[0., 1., -1., 8., -8., 1.],
        ],
    }
}

/// A square of values, row by row.
type Square = Vec<Vec<Reg<f32>>>;

fn square(side: u32, mut value: impl FnMut(u32, u32) -> Reg<f32>) -> Square {
    (0..side).map(|row| (0..side).map(|column| value(row, column)).collect()).collect()
}

/// `T Xᵀ`. Done twice, that is `T X Tᵀ`.
fn times_transposed(matrix: &[&[f32]], values: &Square) -> Square {
    let dot = |factors: &[f32], values: &Vec<Reg<f32>>| {
        let mut terms = factors.iter().zip(values).filter(|(factor, _)| **factor != 0.0);
        let (factor, value) = terms.next().expect("no row of a transform is all zeros");
        terms.fold(*value * *factor, |sum, (factor, value)| value.mul_add(*factor, sum))
    };
    matrix.iter().map(|factors| values.iter().map(|row| dot(factors, row)).collect()).collect()
}

fn load(address: GlobalAddress, dtype: DType, is_inside: Option<Reg<bool>>) -> Reg<f32> {
    let words = is_inside
        .map_or_else(|| address.load(dtype.bytes()), |inside| address.load_if(inside, dtype.bytes()));
    f32::unpack(dtype, &words, 1)[0]
}

/// A thread's tile and channel.
struct PatchCoords {
    image: Reg<u32>,
    /// The tile's first output pixel.
    y: Reg<u32>,
    x: Reg<u32>,
    channel: Reg<u32>,
}

impl Transform {
    pub(crate) fn generate(self) -> Ptx {
        let Self { stage, tile, dtype, layout } = self;
        let name = ["filter", "input", "output"][stage as usize];
        let (entry, parameters) =
            (format!("winograd{tile}_{name}_{dtype}_{layout}"), Arguments::default().parameters(self));
        ptx::kernel(entry, parameters.declarations, Bounds { threads: THREADS, blocks: 1 }, || {
            let index = ptx::block_index(Axis::X).mul_add(THREADS, ptx::thread_index(Axis::X));
            ptx::when(index.lt(ELEMENTS.load()), || self.body(index.div_rem(COLUMNS.load())));
        })
    }

    /// For a row and a column of the planes.
    fn body(self, (row, column): (Reg<u32>, Reg<u32>)) {
        let (first, dtype) = (row.wide_mul_add(PLANES.leading.load(), column.widen()), self.plane_type());
        let in_plane = |i: u32, j: u32| {
            let element = PLANES.stride.load().mul_add(u64::from(i * self.patch() + j), first);
            GlobalAddress::of_element(PLANES.start.load(), element, dtype)
        };
        comment("load");
        let values = match self.stage {
            Stage::Filter => self.load_filter(row, column),
            Stage::Input => self.load_patch(&self.coords(row, column)),
            Stage::Output => square(self.patch(), |i, j| load(in_plane(i, j), dtype, None)),
        };
        comment("transform");
        let matrix = matrix(self.stage, self.tile);
        let values = times_transposed(matrix, &times_transposed(matrix, &values));
        comment("store");
        if self.stage == Stage::Output {
            return self.store_tile(&self.coords(row, column), &values);
        }
        for (values, i) in values.iter().zip(0..) {
            for (value, j) in values.iter().zip(0..) {
                in_plane(i, j).store(dtype.bytes(), &f32::pack(dtype, &[*value], Packing::Portable));
            }
        }
    }

    fn coords(self, row: Reg<u32>, column: Reg<u32>) -> PatchCoords {
        let (tile, channel) = if self.layout == TensorLayout::Nhwc { (row, column) } else { (column, row) };
        let (line, x) = tile.div_rem(TILES_X.load());
        let (image, y) = line.div_rem(TILES_Y.load());
        PatchCoords { image, y: y * self.tile, x: x * self.tile, channel }
    }

    /// The address of each pixel of one channel, in a tensor of images or of filters.
    fn pixels(
        self,
        image: Reg<u32>,
        channel: Reg<u32>,
        pixels: Reg<u32>,
    ) -> impl Fn(Reg<u32>) -> GlobalAddress {
        let (channels, one) = (CHANNELS.load(), Reg::new(1));
        let (pixel_step, channel_step) =
            if self.layout == TensorLayout::Nhwc { (channels, one) } else { (one, pixels) };
        let first = channel.wide_mul_add(channel_step, image.wide_mul_add(pixels, 0) * channels.widen());
        move |pixel| {
            GlobalAddress::of_element(TENSOR.load(), pixel.wide_mul_add(pixel_step, first), self.dtype)
        }
    }

    fn load_filter(self, filter: Reg<u32>, channel: Reg<u32>) -> Square {
        let address = self.pixels(filter, channel, Reg::new(9));
        square(3, |i, j| load(address(Reg::new(3 * i + j)), self.dtype, None))
    }

    fn load_patch(self, coords: &PatchCoords) -> Square {
        let address = self.pixels(coords.image, coords.channel, INPUT_PIXELS.load());
        let (height, width) = (INPUT[1].load(), INPUT[2].load());
        let (top, left) = (coords.y - PADDING[1].load(), coords.x - PADDING[2].load());
        square(self.patch(), |i, j| {
            let (y, x) = (top + i, left + j);
            load(address(y.mul_add(width, x)), self.dtype, Some(y.lt(height) & x.lt(width)))
        })
    }

    fn store_tile(self, coords: &PatchCoords, values: &Square) {
        let output = Output::<f32>::new(self.dtype, Packing::Portable);
        let (height, width) = (OUTPUT[1].load(), OUTPUT[2].load());
        let store = |piece_width: u32| {
            let mut pieces = Vec::new();
            for (values, i) in values.iter().zip(0u32..) {
                for (sums, j) in
                    values.chunks(piece_width as usize).zip((0u32..).step_by(piece_width as usize))
                {
                    let (y, x) = (coords.y + i, coords.x + j);
                    let pixel = y.mul_add(width, x);
                    let (row, column) = match self.layout {
                        TensorLayout::Nhwc => {
                            (coords.image.mul_add(OUTPUT_PIXELS.load(), pixel), coords.channel)
                        }
                        _ => (coords.channel, pixel),
                    };
                    pieces.push(Piece {
                        row,
                        column,
                        is_inside: y.lt(height) & x.lt(width),
                        sums: sums.to_vec(),
                    });
                }
            }
            // With channels last the batch's stride is 0.
            output.write(coords.image, &pieces);
        };
        match self.layout {
            TensorLayout::Nhwc => store(1),
            _ => ptx::either(
                output.takes_vectors(self.tile) & (width % self.tile).eq(0),
                || store(self.tile),
                || store(1),
            ),
        }
    }
}
