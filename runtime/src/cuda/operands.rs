//! The buffers of a built-in operation, by address.

use crate::{
    launcher::Buffer,
    problem::{MAX_OPERANDS, operands},
};

/// The buffers of one call, as `Operands` has them, but by address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct RawOperands {
    pub(crate) buffers: [Option<Buffer>; MAX_OPERANDS],
    pub(crate) workspace: Option<Buffer>,
}

impl RawOperands {
    /// No buffers yet.
    #[doc(hidden)]
    pub const NONE: Self = Self { buffers: [None; MAX_OPERANDS], workspace: None };

    /// A GEMM's A, B and C, the input, weight and output of a convolution or a norm, or a gate's two inputs and output.
    pub fn new(a: Buffer, b: Buffer, output: Buffer) -> Self {
        Self::unary(a, output).with(operands::WEIGHT, b)
    }

    /// The input and the output of an operation that has no weight, such as a pooling or a softmax.
    pub fn unary(input: Buffer, output: Buffer) -> Self {
        Self::NONE.with(operands::INPUT, input).with(operands::OUTPUT, output)
    }

    /// As `Operands::attention`.
    pub fn attention(q: Buffer, k: Buffer, v: Buffer, output: Buffer) -> Self {
        Self::new(q, k, output).with(operands::VALUE, v)
    }

    /// As `Operands::mask`.
    pub fn mask(self, mask: Buffer) -> Self {
        self.with(operands::BIAS, mask)
    }

    /// As `Operands::kv_lengths`.
    pub fn kv_lengths(self, lengths: Buffer) -> Self {
        self.with(operands::KEY_LENGTHS, lengths)
    }

    /// As `Operands::page_table`.
    pub fn page_table(self, table: Buffer) -> Self {
        self.with(operands::PAGE_TABLE, table)
    }

    /// As `Operands::query_offsets`.
    pub fn query_offsets(self, offsets: Buffer) -> Self {
        self.with(operands::QUERY_OFFSETS, offsets)
    }

    /// As `Operands::key_offsets`.
    pub fn key_offsets(self, offsets: Buffer) -> Self {
        self.with(operands::KEY_OFFSETS, offsets)
    }

    /// As `Operands::bias`.
    pub fn bias(self, bias: Buffer) -> Self {
        self.with(operands::BIAS, bias)
    }

    /// As `Operands::row_bias`.
    pub fn row_bias(self, bias: Buffer) -> Self {
        self.with(operands::ROW_BIAS, bias)
    }

    /// As `Operands::residual`.
    pub fn residual(self, residual: Buffer) -> Self {
        self.with(operands::RESIDUAL, residual)
    }

    /// As `Operands::scale_a`.
    pub fn scale_a(self, scale: Buffer) -> Self {
        self.with(operands::INPUT_SCALE, scale)
    }

    /// As `Operands::scale_b`.
    pub fn scale_b(self, scale: Buffer) -> Self {
        self.with(operands::WEIGHT_SCALE, scale)
    }

    /// As `Operands::scale_c`.
    pub fn scale_c(self, scale: Buffer) -> Self {
        self.with(operands::OUTPUT_SCALE, scale)
    }

    /// As `Operands::scales`.
    pub fn scales(self, scales: Buffer) -> Self {
        self.with(operands::SCALES, scales)
    }

    /// As `Operands::offsets`.
    pub fn offsets(self, offsets: Buffer) -> Self {
        self.with(operands::GROUP_OFFSETS, offsets)
    }

    /// As `Operands::factors`.
    pub fn factors(self, alpha: Buffer, beta: Buffer) -> Self {
        self.with(operands::ALPHA, alpha).with(operands::BETA, beta)
    }

    /// As `Operands::sum`. It may be the residual's own buffer.
    pub fn sum(self, sum: Buffer) -> Self {
        self.with(operands::SUM, sum)
    }

    /// As `Operands::ids`.
    pub fn ids(self, ids: Buffer) -> Self {
        self.with(operands::INDICES, ids)
    }

    /// As `Operands::rotation`.
    pub fn rotation(self, cos: Buffer, sin: Buffer, positions: Buffer) -> Self {
        self.with(operands::COS, cos).with(operands::SIN, sin).with(operands::INDICES, positions)
    }

    /// As `Operands::caches`.
    pub fn caches(self, keys: Buffer, values: Buffer) -> Self {
        self.with(operands::KEY_CACHE, keys).with(operands::VALUE_CACHE, values)
    }

    /// As `Operands::workspace`.
    pub fn workspace(self, workspace: Buffer) -> Self {
        Self { workspace: Some(workspace), ..self }
    }

    /// What `Kernels::prepare_conv_raw` wrote.
    pub fn prepared(self, data: Buffer) -> Self {
        self.with(operands::PREPARED, data)
    }

    /// The buffer for a place in the operation's schema.
    #[doc(hidden)]
    pub fn with(mut self, index: u8, buffer: Buffer) -> Self {
        if let Some(place) = self.buffers.get_mut(usize::from(index)) {
            *place = Some(buffer);
        }
        self
    }

    /// That place itself, for filling many without a copy.
    #[doc(hidden)]
    #[inline]
    pub fn place(&mut self, index: u8) -> Option<&mut Option<Buffer>> {
        self.buffers.get_mut(usize::from(index))
    }

    /// The place of the workspace.
    #[doc(hidden)]
    #[inline]
    pub fn workspace_place(&mut self) -> &mut Option<Buffer> {
        &mut self.workspace
    }

    /// That of each place, or 0.
    pub(super) fn addresses(&self) -> [u64; MAX_OPERANDS] {
        self.buffers.map(|buffer| buffer.map_or(0, |buffer| buffer.address()))
    }

    /// A bit for each place that has a buffer.
    pub(super) fn given(&self) -> u32 {
        self.buffers.iter().rfold(0, |bits, buffer| bits << 1 | u32::from(buffer.is_some()))
    }
}
