//! The layers that treat each row of a matrix by itself, and what their descriptions share.

/// The builder method that every such problem has.
macro_rules! alignment_method {
    () => {
        /// Promises that the address of every buffer but those of indices is a multiple of this many bytes; 16 by
        /// default, which holds for any whole allocation.
        pub const fn alignment(mut self, bytes: u64) -> Self {
            self.rows.address = bytes;
            self
        }
    };
}

mod embedding;
mod gate;
mod norm;
mod quantize;
mod rope;
mod softmax;
pub mod variables;

use self::variables::{ALIGNMENT, COLUMNS, LD_INPUT, LD_OUTPUT, ROWS, TYPES};
pub use self::{
    embedding::Embedding,
    gate::Gate,
    norm::Norm,
    quantize::Quantize,
    rope::Rope,
    softmax::{ArgMax, Softmax},
};
use super::{Call, MAX_OPERANDS, VECTOR_BYTES, alignment, check, operands, schema::Schema, size};
use crate::{
    error::{Error, Result},
    format::Var,
    types::DType,
};

/// An operation's signature for each of [`TYPES`].
type Signatures = [&'static str; 3];

macro_rules! signatures {
    ($operation:literal) => {
        &[concat!($operation, "/f16"), concat!($operation, "/bf16"), concat!($operation, "/f32")]
    };
}
use signatures;

/// The matrix that a problem works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Rows {
    dtype: DType,
    rows: u64,
    columns: u64,
    /// The leading dimensions, where they are given.
    input: Option<u64>,
    output: Option<u64>,
    /// One that is as aligned as every buffer of values.
    address: u64,
}

/// Where a matrix goes in a call, and what errors call its leading dimension.
struct Matrix(u8, Var, &'static str);

const INPUT: Matrix = Matrix(operands::INPUT, LD_INPUT, "the leading dimension of the input");
const OUTPUT: Matrix = Matrix(operands::OUTPUT, LD_OUTPUT, "the leading dimension of the output");

impl Rows {
    const fn new(dtype: DType, rows: usize, columns: usize) -> Self {
        let (dtype, rows, columns) = (dtype.storage(), rows as u64, columns as u64);
        Self { dtype, rows, columns, input: None, output: None, address: VECTOR_BYTES }
    }

    const fn strided(self, input: usize, output: usize) -> Self {
        Self { input: Some(input as u64), output: Some(output as u64), ..self }
    }

    /// For buffers at these addresses. Indices are read one by one, so theirs do not count.
    fn at(self, addresses: &[u64; MAX_OPERANDS]) -> Self {
        let places = addresses.iter().zip(0..);
        let values = places.filter(|(_, place)| !matches!(*place, operands::INDICES | operands::PAGE_TABLE));
        Self { address: values.fold(0, |all, (address, _)| all | address), ..self }
    }

    /// Says what is called, and on how many rows and columns.
    fn begin(&self, call: &mut Call, schema: &'static Schema, signatures: &Signatures) -> Result<()> {
        let dtype = self.dtype;
        let Some((_, signature)) = TYPES.iter().zip(signatures).find(|(own, _)| **own == dtype) else {
            return Err(Error::UnsupportedType { operation: schema.name, dtype });
        };
        call.begin(schema, signature);
        call.set(ROWS, size("the number of rows", self.rows)?);
        call.set(COLUMNS, size("the number of columns", self.columns)?);
        call.set(ALIGNMENT, alignment(self.address).max(dtype.bytes().into()));
        self.align_to(call, self.columns);
        Ok(())
    }

    /// Keeps the kernels to accesses that divide so many elements.
    fn align_to(&self, call: &mut Call, elements: u64) {
        let bytes = elements.wrapping_mul(self.dtype.bytes().into());
        call.set(ALIGNMENT, alignment(call.frame.get(ALIGNMENT) as u64 | bytes));
    }

    /// Requires a buffer of so many values of the problem's type.
    fn require(&self, call: &mut Call, place: u8, elements: u64) -> Result<()> {
        call.require(place, self.dtype, [elements, 1, 1], self.address).map(drop)
    }

    /// Requires a matrix whose rows have no gaps between them, unless a leading dimension is `given`.
    fn require_matrix(
        &self,
        call: &mut Call,
        Matrix(place, var, name): Matrix,
        [rows, columns]: [u64; 2],
        given: Option<u64>,
    ) -> Result<()> {
        // Frameworks give a lone row any stride, since it is never used.
        let leading = size(name, given.filter(|_| rows > 1).unwrap_or(columns))?;
        check(leading >= columns, name, leading, "at least the length of a row")?;
        call.set(var, leading);
        self.align_to(call, leading);
        self.require(call, place, if rows == 0 || columns == 0 { 0 } else { (rows - 1) * leading + columns })
    }

    fn require_input(&self, call: &mut Call) -> Result<()> {
        self.require_matrix(call, INPUT, [self.rows, self.columns], self.input)
    }

    fn require_output(&self, call: &mut Call) -> Result<()> {
        self.require_matrix(call, OUTPUT, [self.rows, self.columns], self.output)
    }
}

fn require_indices(call: &mut Call, place: u8, count: u64) -> Result<()> {
    call.require(place, DType::S32, [count, 1, 1], 1).map(drop)
}
