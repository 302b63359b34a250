//! An input tensor on the command line: its shape for `explain` and `dump`, and its array for `run`.

use std::path::PathBuf;

use kernelpack::{
    DType, Problem, TensorLayout,
    format::{Call, operands},
};

use crate::{
    Error, Result,
    input::array::Array,
    operation::{self, Arrays},
};

/// One value of an argument, where clap would take a `Vec` for many.
pub type Numbers = Vec<usize>;

pub fn numbers(text: &str) -> Result<Numbers> {
    let numbers: Result<_, _> = text.split([',', 'x', 'X']).map(|number| number.trim().parse()).collect();
    numbers.map_err(|_| Error::input("write whole numbers with commas between them, such as 3,3"))
}

#[derive(clap::Args)]
pub struct InputShape {
    /// The input's shape, with the channels second in either layout
    #[arg(long, visible_alias = "input", value_name = "N,C,...", value_parser = numbers)]
    pub shape: Numbers,

    /// The input's type
    #[arg(long)]
    pub dtype: DType,

    #[command(flatten)]
    pub place: Place,
}

#[derive(clap::Args)]
pub struct InputFile {
    /// The input, as [N, C, ...] for nchw and [N, ..., C] for nhwc
    #[arg(long, value_name = "INPUT.npy")]
    input: PathBuf,

    /// Convert the inputs to this type [default: the input's]
    #[arg(long)]
    dtype: Option<DType>,

    #[command(flatten)]
    pub place: Place,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Place {
    /// How the tensors are stored: nchw or nhwc
    #[arg(long, default_value = "nchw")]
    pub layout: TensorLayout,

    /// Put every operand N elements past an aligned address
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=1 << 20))]
    offset: u32,
}

impl InputShape {
    pub fn address(&self, dtype: DType) -> u64 {
        u64::from(self.place.offset) * u64::from(dtype.bytes())
    }
}

/// Either way of giving the input.
pub trait Input: clap::Args {
    /// A [`Call`], or [`Arrays`].
    type Described;

    /// `problem` also gives the shape in which its output is stored.
    fn read<P: Problem>(
        self,
        problem: impl FnOnce(&InputShape) -> Result<(P, Vec<usize>)>,
    ) -> Result<Self::Described>;
}

impl Input for InputShape {
    type Described = Call;

    fn read<P: Problem>(self, problem: impl FnOnce(&InputShape) -> Result<(P, Vec<usize>)>) -> Result<Call> {
        operation::lower(&problem(&self)?.0)
    }
}

impl Input for InputFile {
    type Described = Arrays;

    fn read<P: Problem>(
        self,
        problem: impl FnOnce(&InputShape) -> Result<(P, Vec<usize>)>,
    ) -> Result<Arrays> {
        let (input, place) = (Array::read(&self.input)?, self.place);
        let dtype = self.dtype.or(input.dtype.filter(|dtype| !dtype.outputs().is_empty()));
        let dtype = dtype.ok_or_else(|| input.error("no kernel takes its type; give --dtype"))?;
        let (problem, output) =
            problem(&InputShape { shape: shape_of(&input, place.layout)?, dtype, place })?;
        Arrays::new(&problem, output, place.offset as usize)?.with(operands::INPUT, input, None)
    }
}

/// An array's shape as problems take it, channels second.
pub fn shape_of(array: &Array, layout: TensorLayout) -> Result<Vec<usize>> {
    let mut shape = array.shape.clone();
    if !(3..=5).contains(&shape.len()) {
        return Err(array.error(format_args!(
            "its shape is {shape:?}; a tensor has two axes and one to three spatial ones"
        )));
    }
    if layout == TensorLayout::Nhwc {
        shape[1..].rotate_right(1);
    }
    Ok(shape)
}

/// The other way round.
pub fn stored(mut shape: Vec<usize>, layout: TensorLayout) -> Vec<usize> {
    if layout == TensorLayout::Nhwc && shape.len() > 1 {
        shape[1..].rotate_left(1);
    }
    shape
}
