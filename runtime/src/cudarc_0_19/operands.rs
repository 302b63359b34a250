//! cudarc's slices and views as operands.

use std::{fmt, ptr};

use cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceRepr,
    DeviceSlice, SyncOnDrop, ValidAsZeroBits,
};

use crate::{
    cuda::RawOperands,
    element::{E4m3, E5m2, Element},
    error::{Error, Result},
    format::Access,
    launcher::{Buffer, buffer::WORKSPACE},
    planner::Plan,
    problem::{MAX_OPERANDS, operands},
};

// SAFETY: each is one byte, and every bit pattern is a value.
unsafe impl DeviceRepr for E4m3 {}
// SAFETY: as above.
unsafe impl DeviceRepr for E5m2 {}
// SAFETY: as above.
unsafe impl ValidAsZeroBits for E4m3 {}
// SAFETY: as above.
unsafe impl ValidAsZeroBits for E5m2 {}

/// A `CudaSlice`, `CudaView` or `CudaViewMut` that a kernel reads.
pub trait Input: sealed::Read {}

/// A `CudaSlice` or `CudaViewMut` that a kernel writes.
pub trait Output: sealed::Write {}

/// An [`Input`] whose elements are `T`.
pub trait InputOf<T>: Input {}

/// An [`Output`] whose elements are `T`.
pub trait OutputOf<T>: Output {}

/// A buffer in use on a stream. Dropping the second part tells cudarc that the use is queued.
pub(super) type Lent<'a> = (Buffer, SyncOnDrop<'a>);

/// Anyone can implement cudarc's pointer traits with any address, so a safe launch cannot take them.
mod sealed {
    use super::*;

    pub trait Read {
        fn read<'a>(&'a self, name: &'static str, stream: &'a CudaStream) -> Result<Lent<'a>>;
    }

    pub trait Write {
        fn write<'a>(&'a mut self, name: &'static str, stream: &'a CudaStream) -> Result<Lent<'a>>;
    }
}

macro_rules! operands {
    ($public:ident $typed:ident $private:ident $method:ident $pointer:ident [$($mutable:tt)?] $type:ty) => {
        impl<T: Element> $public for $type {}
        impl<T: Element> $typed<T> for $type {}
        impl<T: Element> sealed::$private for $type {
            fn $method<'a>(&'a $($mutable)? self, name: &'static str, stream: &'a CudaStream) -> Result<Lent<'a>> {
                same_context(name, DeviceSlice::stream(self).context(), stream)?;
                let elements = self.len();
                let (address, record) = self.$pointer(stream);
                Ok((Buffer::new(address, T::DTYPE, elements), record))
            }
        }
    };
}

operands!(Input InputOf Read read device_ptr [] CudaSlice<T>);
operands!(Input InputOf Read read device_ptr [] CudaView<'_, T>);
operands!(Input InputOf Read read device_ptr [] CudaViewMut<'_, T>);
operands!(Output OutputOf Write write device_ptr_mut [mut] CudaSlice<T>);
operands!(Output OutputOf Write write device_ptr_mut [mut] CudaViewMut<'_, T>);

/// Two `CudaContext`s of one GPU share a handle, but each tracks only the uses on its own streams.
fn same_context(what: &'static str, context: &CudaContext, stream: &CudaStream) -> Result<()> {
    if ptr::eq(context, &**stream.context()) { Ok(()) } else { Err(Error::WrongContext { what }) }
}

pub(super) fn lend_workspace<'a>(workspace: &'a mut dyn Output, stream: &'a CudaStream) -> Result<Lent<'a>> {
    workspace.write(WORKSPACE, stream)
}

/// The buffers of one call.
#[must_use]
pub struct Operands<'a> {
    buffers: [Option<Loan<'a>>; MAX_OPERANDS],
    workspace: Option<&'a mut dyn Output>,
}

enum Loan<'a> {
    Read(&'a dyn Input),
    Write(&'a mut dyn Output),
}

impl<'a> Operands<'a> {
    /// A GEMM's A, B and C, the input, weight and output of a convolution or a norm, or a gate's two inputs and output.
    pub fn new(a: &'a impl Input, b: &'a impl Input, output: &'a mut impl Output) -> Self {
        Self::unary(a, output).with(operands::WEIGHT, b)
    }

    /// The input and the output of an operation that has no weight, such as a pooling or a softmax.
    pub fn unary(input: &'a impl Input, output: &'a mut impl Output) -> Self {
        Self::none().with(operands::INPUT, input).with_output(operands::OUTPUT, output)
    }

    /// The queries, keys, values and output of an [`Attention`](crate::Attention).
    pub fn attention(
        q: &'a impl Input,
        k: &'a impl Input,
        v: &'a impl Input,
        output: &'a mut impl Output,
    ) -> Self {
        Self::new(q, k, output).with(operands::VALUE, v)
    }

    /// What is added to the scores of an attention [with a mask](crate::Attention::mask), in the type of Q.
    pub fn mask(self, mask: &'a impl Input) -> Self {
        self.with(operands::BIAS, mask)
    }

    /// An `i32` for each sequence of an attention: how many of its keys count. The others may hold anything.
    /// A length is clamped between 0 and the problem's `keys`.
    pub fn kv_lengths(self, lengths: &'a impl Input) -> Self {
        self.with(operands::KEY_LENGTHS, lengths)
    }

    /// The `i32` numbers of each sequence's pages in a [paged](crate::Attention::paged) cache.
    pub fn page_table(self, table: &'a impl Input) -> Self {
        self.with(operands::PAGE_TABLE, table)
    }

    /// For [packed queries](crate::Attention::packed_queries), the `i32` index of each sequence's first, and then that
    /// of the end. Each is clamped to the tokens that there are, and a sequence to the problem's `queries`.
    pub fn query_offsets(self, offsets: &'a impl Input) -> Self {
        self.with(operands::QUERY_OFFSETS, offsets)
    }

    /// The same for [packed keys](crate::Attention::packed_keys).
    pub fn key_offsets(self, offsets: &'a impl Input) -> Self {
        self.with(operands::KEY_OFFSETS, offsets)
    }

    /// A value to add to each column or channel, of the output's [bias type](crate::DType::bias) or that which
    /// a GEMM [names](crate::Gemm::bias_type). Any further ones are ignored,
    /// [unless that is refused](super::Kernels::require_exact_lengths).
    pub fn bias(self, bias: &'a impl Input) -> Self {
        self.with(operands::BIAS, bias)
    }

    /// A value to add to each row of a GEMM's output, the same for the whole batch. It is of the type of
    /// [`Operands::bias`], and may be given beside that.
    pub fn row_bias(self, bias: &'a impl Input) -> Self {
        self.with(operands::ROW_BIAS, bias)
    }

    /// A tensor of the output's shape and type, to add before the activation or the norm. It is dense, unless the
    /// problem [says otherwise](crate::Gemm::residual_leading_dimension).
    pub fn residual(self, residual: &'a impl Input) -> Self {
        self.with(operands::RESIDUAL, residual)
    }

    /// One `f32` on the device by which all of A, or of the input, is multiplied, or as many as a GEMM
    /// [says](crate::Gemm::scales). More is an [`Error::LongBuffer`], but outside a GEMM with scales the one may be padded
    /// to 16 bytes.
    pub fn scale_a(self, scale: &'a impl Input) -> Self {
        self.with(operands::INPUT_SCALE, scale)
    }

    /// The same for B, or for the weight.
    pub fn scale_b(self, scale: &'a impl Input) -> Self {
        self.with(operands::WEIGHT_SCALE, scale)
    }

    /// One `f32` on the device by which a GEMM's results are multiplied before they are rounded to fp8.
    pub fn scale_c(self, scale: &'a impl Input) -> Self {
        self.with(operands::OUTPUT_SCALE, scale)
    }

    /// The second output of a [`Quantize`](crate::Quantize), for its `f32` scales.
    pub fn scales(self, scales: &'a mut impl Output) -> Self {
        self.with_output(operands::SCALES, scales)
    }

    /// For a [grouped](crate::Gemm::grouped) GEMM, the `i32` first row of each group, and then the end of the last.
    pub fn offsets(self, offsets: &'a impl Input) -> Self {
        self.with(operands::GROUP_OFFSETS, offsets)
    }

    /// The alpha and the beta of a GEMM that [takes them from the device](crate::Gemm::device_factors).
    pub fn factors(self, alpha: &'a impl Input, beta: &'a impl Input) -> Self {
        self.with(operands::ALPHA, alpha).with(operands::BETA, beta)
    }

    /// A second output of a [`Norm`](crate::Norm), for its input plus its residual.
    pub fn sum(self, sum: &'a mut impl Output) -> Self {
        self.with_output(operands::SUM, sum)
    }

    /// The `i32` ids of an [`Embedding`](crate::Embedding), whose table is the input.
    pub fn ids(self, ids: &'a impl Input) -> Self {
        self.with(operands::INDICES, ids)
    }

    /// The `f32` tables of a [`Rope`](crate::Rope), and the `i32` position of each token.
    pub fn rotation(self, cos: &'a impl Input, sin: &'a impl Input, positions: &'a impl Input) -> Self {
        self.with(operands::COS, cos).with(operands::SIN, sin).with(operands::INDICES, positions)
    }

    /// The two caches that a rotary embedding [writes into](crate::Rope::cache).
    pub fn caches(self, keys: &'a mut impl Output, values: &'a mut impl Output) -> Self {
        self.with_output(operands::KEY_CACHE, keys).with_output(operands::VALUE_CACHE, values)
    }

    /// Scratch memory of any type and contents, at a multiple of 16 bytes. Calls on one stream can share it.
    pub fn workspace(self, workspace: &'a mut impl Output) -> Self {
        Self { workspace: Some(workspace), ..self }
    }

    /// No buffers yet.
    #[doc(hidden)]
    pub fn none() -> Self {
        Self { buffers: [const { None }; MAX_OPERANDS], workspace: None }
    }

    /// An input for a place in the operation's schema.
    #[doc(hidden)]
    pub fn with(self, place: u8, input: &'a impl Input) -> Self {
        self.lend(place, Loan::Read(input))
    }

    /// An output for a place in the operation's schema, which may have any number.
    #[doc(hidden)]
    pub fn with_output(self, place: u8, output: &'a mut impl Output) -> Self {
        self.lend(place, Loan::Write(output))
    }

    fn lend(mut self, place: u8, loan: Loan<'a>) -> Self {
        if let Some(buffer) = self.buffers.get_mut(usize::from(place)) {
            *buffer = Some(loan);
        }
        self
    }

    /// What prepared data holds is trusted, so only this crate says what that is.
    pub(super) fn borrow<'s>(
        self,
        prepared: Option<&'s CudaSlice<u8>>,
        stream: &'s CudaStream,
    ) -> Result<Borrowed<'s>>
    where
        'a: 's,
    {
        let mut borrowed = Borrowed::new();
        for (loan, place) in self.buffers.into_iter().zip(0..operands::PREPARED) {
            match loan {
                Some(Loan::Read(input)) => borrowed.read(place, input, stream)?,
                Some(Loan::Write(output)) => borrowed.write(place, output, stream)?,
                None => {}
            }
        }
        if let Some(workspace) = self.workspace {
            (borrowed.raw.workspace, borrowed.workspace_record) =
                Some(lend_workspace(workspace, stream)?).unzip();
        }
        if let Some(data) = prepared {
            borrowed.read(operands::PREPARED, data, stream)?;
        }
        Ok(borrowed)
    }
}

impl fmt::Debug for Operands<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operands").finish_non_exhaustive()
    }
}

/// Buffers in use on a stream. Drop this after the launch.
pub(super) struct Borrowed<'a> {
    pub raw: RawOperands,
    /// A bit for each place whose buffer may only be read.
    read_only: u32,
    records: [Option<SyncOnDrop<'a>>; MAX_OPERANDS],
    workspace_record: Option<SyncOnDrop<'a>>,
}

impl<'a> Borrowed<'a> {
    pub fn new() -> Self {
        Self { raw: RawOperands::NONE, read_only: 0, records: Default::default(), workspace_record: None }
    }

    pub fn read(&mut self, place: u8, input: &'a dyn Input, stream: &'a CudaStream) -> Result<()> {
        self.read_only |= 1 << place;
        self.lend(place, |name| input.read(name, stream))
    }

    pub fn write(&mut self, place: u8, output: &'a mut dyn Output, stream: &'a CudaStream) -> Result<()> {
        self.lend(place, |name| output.write(name, stream))
    }

    fn lend(&mut self, place: u8, lend: impl FnOnce(&'static str) -> Result<Lent<'a>>) -> Result<()> {
        let mut places = self.raw.buffers.iter_mut().zip(&mut self.records).zip(operands::NAMES);
        if let Some(((buffer, record), name)) = places.nth(place.into()) {
            (*buffer, *record) = Some(lend(name)?).unzip();
        }
        Ok(())
    }

    /// The buffers, unless the plan would write one that was lent only to be read.
    pub fn for_plan(&self, plan: &Plan) -> Result<&RawOperands> {
        let mut outputs =
            plan.require_built_in()?.operands.iter().filter(|operand| operand.access != Access::In);
        match outputs.find(|output| self.read_only.unbounded_shr(output.place.into()) & 1 == 1) {
            None => Ok(&self.raw),
            Some(output) => Err(Error::WrongArguments {
                operation: plan.call.signature,
                takes: format!("an output for {}", output.words),
            }),
        }
    }
}
