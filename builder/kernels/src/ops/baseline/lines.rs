//! Where a thread's output is, and the two lines of elements that it multiplies for each tap.

use kernelpack::{
    DType, TensorLayout,
    format::{Expr, Value, Var, conv, gemm, operands, pool, window},
};

use super::{Operation, SIDE};
use crate::{
    launch::{
        draft::{Draft, of, operand},
        parameters::KernelParameters,
    },
    ptx::{self, Axis, GlobalAddress, Param, Reg, Scalar, Word, comment},
};

/// A buffer with three coordinates, and the elements between neighbours along each.
#[derive(Clone, Copy)]
struct Strided(Param<u64>, [Param<u64>; 3]);

macro_rules! params {
    ($name:literal: $($part:literal)+) => { [$(Param::new(concat!($name, "_", $part))),+] };
}

/// In a GEMM each has a matrix, a row and a column. Otherwise: an image or a filter, a channel, and a pixel.
const INPUT: Strided = Strided(Param::new("input"), params!("input_stride": 0 1 2));
const WEIGHT: Strided = Strided(Param::new("weight"), params!("weight_stride": 0 1 2));
const OUTPUT: Strided = Strided(Param::new("output"), params!("output_stride": 0 1 2));
/// The rows and columns of one product, the taps of a sum, and the length of a line.
const SIZES: [Param<u32>; 4] = params!("count_of": "rows" "columns" "taps" "terms");
/// The input's extent, the output's, the window, the stride, the padding and the dilation, for each dimension.
const GEOMETRY: [[Param<u32>; 6]; 3] = [
    params!("d": "input" "output" "window" "stride" "padding" "dilation"),
    params!("h": "input" "output" "window" "stride" "padding" "dilation"),
    params!("w": "input" "output" "window" "stride" "padding" "dilation"),
];
const OUTPUT_PIXELS: Param<u32> = Param::new("output_pixels");

impl Operation {
    fn layout(self) -> Option<TensorLayout> {
        match self {
            Self::Gemm(_) | Self::Attention => None,
            Self::Conv(layout)
            | Self::ConvTranspose(layout)
            | Self::MaxPool(layout)
            | Self::AvgPool(layout) => Some(layout),
        }
    }

    /// Neighbouring threads take neighbouring outputs, so in `nchw` the pixels are the columns.
    fn ordered<T>(self, [pixels, channels]: [T; 2]) -> [T; 2] {
        if self.layout() == Some(TensorLayout::Nchw) { [channels, pixels] } else { [pixels, channels] }
    }
}

/// The launch's arguments, and its products with the rows and the columns of each.
pub(super) fn arguments(operation: Operation, draft: &mut Draft) -> (KernelParameters, [Expr; 3]) {
    let tensor = |channels: Var, pixels: Var| match operation.layout() {
        Some(TensorLayout::Nhwc) => [of(channels) * pixels, of(1), of(channels)],
        _ => [of(channels) * pixels, of(pixels), of(1)],
    };
    let matrices = |stride: Var, leading: Var, is_transposed: bool| match is_transposed {
        true => [of(stride), of(1), of(leading)],
        false => [of(stride), of(leading), of(1)],
    };
    let (pixels, input) =
        (of(window::BATCH) * window::OUTPUT_PIXELS, tensor(window::CHANNELS, window::INPUT_PIXELS));
    let (products, extents, sum, buffers) = match operation {
        Operation::Gemm(layout) => (
            of(gemm::BATCH),
            [of(gemm::M), of(gemm::N)],
            [of(1), of(gemm::K)],
            vec![
                (INPUT, operands::INPUT, matrices(gemm::STRIDE_A, gemm::LDA, layout.a_transposed())),
                (WEIGHT, operands::WEIGHT, matrices(gemm::STRIDE_B, gemm::LDB, layout.b_transposed())),
                (OUTPUT, operands::OUTPUT, matrices(gemm::STRIDE_C, gemm::LDC, false)),
            ],
        ),
        Operation::Conv(_) => {
            conv::UPSAMPLE.into_iter().for_each(|factor| draft.guard(of(factor).equals(1)));
            let buffers = vec![
                (INPUT, operands::INPUT, input),
                (WEIGHT, operands::WEIGHT, tensor(conv::GROUP_CHANNELS, conv::TAPS)),
                (OUTPUT, operands::OUTPUT, tensor(conv::FILTERS, window::OUTPUT_PIXELS)),
            ];
            (
                of(conv::GROUPS),
                [pixels, of(conv::GROUP_FILTERS)],
                [of(conv::TAPS), of(conv::GROUP_CHANNELS)],
                buffers,
            )
        }
        Operation::ConvTranspose(_) | Operation::Attention => unreachable!("no `Kernel` is made for it"),
        Operation::MaxPool(_) | Operation::AvgPool(_) => {
            // Every window has the same taps here, and all of them count towards an average.
            draft.guard(of(pool::ADAPTIVE[2]).equals(0));
            if matches!(operation, Operation::AvgPool(_)) {
                draft.guard(of(pool::CEIL_MODE).equals(0));
            }
            let output = tensor(window::CHANNELS, window::OUTPUT_PIXELS);
            let buffers = vec![(INPUT, operands::INPUT, input), (OUTPUT, operands::OUTPUT, output)];
            (of(1), [pixels, of(window::CHANNELS)], [of(window::TAPS), of(1)], buffers)
        }
    };
    let ([rows, columns], [taps, terms]) = (operation.ordered(extents), sum);
    draft.guard(terms.clone());
    let sizes: [Value; 4] = [rows.clone(), columns.clone(), taps, terms].map(|size| draft.value(size));
    let mut parameters = KernelParameters::default().ints(SIZES, sizes);
    for (Strided(start, params), index, strides) in buffers {
        let strides = params.into_iter().zip(strides.map(|stride| draft.value(stride)));
        parameters = strides
            .fold(parameters.pointer(start, operand(index)), |all, (param, stride)| all.long(param, stride));
    }
    if operation.layout().is_some() {
        let vars = [
            window::INPUT,
            window::OUTPUT,
            window::WINDOW,
            window::STRIDE,
            window::PADDING,
            window::DILATION,
        ];
        let add = |all: KernelParameters, axis: usize| all.ints(GEOMETRY[axis], vars.map(|vars| vars[axis]));
        parameters = (0..3).fold(parameters.int(OUTPUT_PIXELS, window::OUTPUT_PIXELS), add);
    }
    (parameters, [products, rows, columns])
}

impl Strided {
    fn at(self, coordinates: [Reg<u32>; 3], dtype: DType) -> GlobalAddress {
        let add =
            |index: Reg<u64>, (at, stride): (Reg<u32>, Param<u64>)| at.widen().mul_add(stride.load(), index);
        GlobalAddress::of_element(
            self.0.load(),
            coordinates.into_iter().zip(self.1).fold(Reg::new(0), add),
            dtype,
        )
    }

    /// The elements from some coordinates on, along one of them.
    fn line(self, first: [Reg<u32>; 3], along: usize, exists: Reg<bool>, dtype: DType) -> Line {
        Line {
            first: self.at(first, dtype),
            step_bytes: self.1[along].load() * u64::from(dtype.bytes()),
            exists,
            dtype,
        }
    }
}

pub(super) struct Line {
    first: GlobalAddress,
    step_bytes: Reg<u64>,
    /// False in the padding, and past the edge of the output.
    pub exists: Reg<bool>,
    dtype: DType,
}

impl Line {
    /// An element, or 0 unless the line exists and the `condition` holds.
    pub fn read<T: Scalar>(&self, at: Reg<u32>, condition: Option<Reg<bool>>) -> Reg<T> {
        let condition = condition.map_or(self.exists, |condition| condition & self.exists);
        let words = (self.first + at.widen() * self.step_bytes).read_if(condition, self.dtype.bytes());
        let words = if self.dtype == DType::Tf32 { vec![nearest_tf32(words[0])] } else { words };
        T::unpack(self.dtype.storage(), &words, 1)[0]
    }
}

/// An f32 without its last 13 bits, by instructions that every GPU has. Only a NaN could carry into the sign.
fn nearest_tf32(word: Word) -> Word {
    let value = word.bits_as::<f32>();
    value.ne(value).select(word, (word + 0x1000) & 0xffff_e000)
}

/// One thread's sum. In a GEMM the pixel is the row, and the channel is the column.
#[derive(Clone, Copy)]
pub(super) struct OutputCoords {
    operation: Operation,
    dtype: DType,
    product: Reg<u32>,
    pixel: Reg<u32>,
    channel: Reg<u32>,
    /// Whether the output has that pixel, and that channel.
    has: [Reg<bool>; 2],
    /// Those of one product.
    channels: Reg<u32>,
}

impl OutputCoords {
    pub fn of_thread(operation: Operation, dtype: DType) -> Self {
        comment("find this thread's output");
        let [rows, columns] = [SIZES[0].load(), SIZES[1].load()];
        let (line, x) = ptx::block_index(Axis::X).div_rem(columns.div_ceil(SIDE));
        let (product, y) = line.div_rem(rows.div_ceil(SIDE));
        let place =
            [(y, Axis::Y), (x, Axis::X)].map(|(tile, axis)| tile.mul_add(SIDE, ptx::thread_index(axis)));
        let ([pixel, channel], [pixels, channels]) =
            (operation.ordered(place), operation.ordered([rows, columns]));
        Self {
            operation,
            dtype,
            product,
            pixel,
            channel,
            has: [pixel.lt(pixels), channel.lt(channels)],
            channels,
        }
    }

    pub fn taps(&self) -> Reg<u32> {
        SIZES[2].load()
    }

    pub fn length(&self) -> Reg<u32> {
        SIZES[3].load()
    }

    /// The line of the thread's row, and that of its column.
    pub fn lines(&self, tap: Reg<u32>) -> [Line; 2] {
        let (Self { product, pixel, channel, has, dtype, .. }, zero) = (*self, Reg::new(0));
        match self.operation {
            Operation::Gemm(_) => [
                INPUT.line([product, pixel, zero], 2, has[0], dtype),
                WEIGHT.line([product, zero, channel], 1, has[1], dtype),
            ],
            Operation::ConvTranspose(_) | Operation::Attention => unreachable!("no `Kernel` is made for it"),
            Operation::Conv(_) | Operation::MaxPool(_) | Operation::AvgPool(_) => self.operation.ordered([
                self.gathered(tap, product * self.length(), has[0]),
                WEIGHT.line([product.mul_add(self.channels, channel), zero, tap], 1, has[1], dtype),
            ]),
        }
    }

    /// The one element that a tap of a pooling reads.
    pub fn pooled(&self, tap: Reg<u32>) -> Line {
        self.gathered(tap, self.channel, self.has[0] & self.has[1])
    }

    /// The input's channels from `first` on, at the pixel under a tap.
    fn gathered(&self, mut tap: Reg<u32>, first: Reg<u32>, mut exists: Reg<bool>) -> Line {
        let (mut rest, mut pixel, mut pitch) = (self.pixel, Reg::new(0), Reg::new(1));
        for dimension in GEOMETRY.into_iter().rev() {
            let [input, output, window, stride, padding, dilation] = dimension.map(Param::load);
            let ((outer, own), (outer_tap, own_tap)) = (rest.div_rem(output), tap.div_rem(window));
            // In the padding before the input, this wraps around.
            let at = own.mul_add(stride, own_tap * dilation) - padding;
            (rest, tap, exists) = (outer, outer_tap, exists & at.lt(input));
            (pixel, pitch) = (at.mul_add(pitch, pixel), pitch * input);
        }
        INPUT.line([rest, first, pixel], 1, exists, self.dtype)
    }

    pub fn store(&self, dtype: DType, words: &[Word]) {
        comment("store the output");
        let coordinates = match self.operation {
            Operation::Gemm(_) => [self.product, self.pixel, self.channel],
            Operation::ConvTranspose(_) | Operation::Attention => unreachable!("no `Kernel` is made for it"),
            Operation::Conv(_) | Operation::MaxPool(_) | Operation::AvgPool(_) => {
                let (image, pixel) = self.pixel.div_rem(OUTPUT_PIXELS.load());
                [image, self.product.mul_add(self.channels, self.channel), pixel]
            }
        };
        let address = OUTPUT.at(coordinates, dtype);
        ptx::predicated(self.has[0] & self.has[1], || address.store(dtype.bytes(), words));
    }
}
