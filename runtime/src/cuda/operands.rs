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

    /// A GEMM's A, B and C, or a convolution's input, weight and output.
    pub fn new(a: Buffer, b: Buffer, output: Buffer) -> Self {
        Self::unary(a, output).with(operands::WEIGHT, b)
    }

    /// The input and the output of a pooling or a transform.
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

    /// As `Operands::factors`.
    pub fn factors(self, alpha: Buffer, beta: Buffer) -> Self {
        self.with(operands::ALPHA, alpha).with(operands::BETA, beta)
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
