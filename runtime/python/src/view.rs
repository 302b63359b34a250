//! Where the elements of an array lie.

use std::fmt;

use kernelpack::{Buffer, DType, TensorLayout};
use smallvec::{SmallVec, smallvec};

use crate::error::{Result, raise};

/// A number for each axis. Images of three dimensions need no allocation.
pub type Axes = SmallVec<[usize; 5]>;

/// Far beyond any memory, and small enough that sums of addresses cannot overflow.
const MOST_BYTES: usize = 1 << 56;

#[derive(Clone)]
pub struct View {
    pub address: u64,
    pub dtype: DType,
    pub shape: Axes,
    /// In elements.
    pub strides: Axes,
    /// The elements from the first to the last, with any gaps.
    pub span: usize,
}

impl View {
    /// `name` is what errors call it.
    pub fn new(name: &str, address: u64, dtype: DType, shape: Axes, strides: Axes) -> Result<Self> {
        let reaches =
            shape.iter().zip(&strides).map(|(n, stride)| n.saturating_sub(1).saturating_mul(*stride));
        let span = if shape.contains(&0) { 0 } else { reaches.fold(1, usize::saturating_add) };
        let elements = shape.iter().fold(1, |product: usize, n| product.saturating_mul(*n.max(&1)));
        let widest = strides.iter().copied().max().unwrap_or(0);
        if span.max(elements).max(widest) >= MOST_BYTES / dtype.bytes() as usize {
            raise!(PyValueError, "`{name}` is too large: its shape is {}", Tuple(&shape));
        }
        Ok(Self { address, dtype, shape, strides, span })
    }

    /// One without gaps, at address 0.
    pub fn dense(name: &str, dtype: DType, shape: &[usize], layout: TensorLayout) -> Result<Self> {
        Self::new(name, 0, dtype, Axes::from_slice(shape), dense_strides(shape, layout))
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.span * self.dtype.bytes() as usize
    }

    pub fn buffer(&self) -> Buffer {
        Buffer::new(self.address, self.dtype, self.span)
    }

    /// Whether it has these strides, along the axes where they matter.
    pub fn has_strides(&self, strides: &[usize]) -> bool {
        self.span == 0
            || self.shape.iter().zip(&self.strides).zip(strides).all(|((&n, a), b)| n == 1 || a == b)
    }

    pub fn is_in(&self, layout: TensorLayout) -> bool {
        self.has_strides(&dense_strides(&self.shape, layout))
    }

    pub fn is_contiguous(&self) -> bool {
        self.is_in(TensorLayout::Nchw)
    }

    /// Whether it is contiguous in some order of its axes.
    pub fn is_dense(&self) -> bool {
        let mut axes = Vec::from_iter(self.strides.iter().zip(&self.shape).filter(|(_, n)| **n != 1));
        axes.sort_unstable();
        self.span == 0
            || axes.iter().try_fold(1, |step, (stride, n)| (**stride == step).then(|| step * **n)).is_some()
    }

    /// The strides under which its elements, in their order, have another shape of as many. Gaps may leave none.
    pub fn strides_as(&self, shape: &[usize]) -> Option<Axes> {
        let mut strides = dense_strides(shape, TensorLayout::Nchw);
        if self.span == 0 {
            return Some(strides);
        }
        let mut axes = self.shape.iter().zip(&self.strides).rev().filter(|(n, _)| **n != 1);
        // The evenly spaced elements that no new axis has taken yet, and their step.
        let (mut run, mut step) = (1_usize, 1);
        for (&extent, stride) in shape.iter().zip(&mut strides).rev() {
            while !run.is_multiple_of(extent) {
                let (&more, &their_step) = axes.next()?;
                match run {
                    1 => step = their_step,
                    _ if their_step != run * step => return None,
                    _ => {}
                }
                run *= more;
            }
            (*stride, step, run) = (step, step * extent, run / extent);
        }
        Some(strides)
    }

    /// The step between its rows as a matrix of that shape, if they are contiguous, evenly spaced and apart.
    pub fn leading_dimension(&self, rows: usize, columns: usize) -> Option<usize> {
        let [leading, step] = *self.strides_as(&[rows, columns])? else { return None };
        let leading = if rows > 1 { leading } else { columns };
        ((step == 1 || columns == 1) && leading >= columns).then_some(leading)
    }

    /// Whether the two may share an element. Slices of one array's columns or channels interleave, and share none.
    pub fn overlaps(&self, other: &Self) -> bool {
        let end = |view: &Self| view.address + view.bytes() as u64;
        let are_apart_within = |period: u64| {
            let gap = (other.address % period + period - self.address % period) % period;
            self.bytes_within(period) <= gap && gap + other.bytes_within(period) <= period
        };
        self.address.max(other.address) < end(self).min(end(other))
            && !self.steps().chain(other.steps()).any(|(_, period)| are_apart_within(period))
    }

    /// For each axis that moves the address: how often, and by how many bytes.
    fn steps(&self) -> impl Iterator<Item = (u64, u64)> {
        let axes = self.shape.iter().zip(&self.strides).filter(|(n, stride)| **n > 1 && **stride > 0);
        axes.map(|(&n, &stride)| (n as u64 - 1, stride as u64 * u64::from(self.dtype.bytes())))
    }

    /// How far it reaches from its start, if addresses wrap round after so many bytes.
    fn bytes_within(&self, period: u64) -> u64 {
        self.steps().fold(self.dtype.bytes().into(), |reach, (count, bytes)| reach + count * (bytes % period))
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "shape {} and strides {}", Tuple(&self.shape), Tuple(&self.strides))
    }
}

/// Those of a contiguous array, or in `nhwc` of one whose second axis is the innermost.
pub fn dense_strides(shape: &[usize], layout: TensorLayout) -> Axes {
    let channels = (layout == TensorLayout::Nhwc && shape.len() > 2).then_some(1);
    let others = (0..shape.len()).rev().filter(|axis| Some(*axis) != channels);
    let (mut strides, mut step): (Axes, usize) = (smallvec![0; shape.len()], 1);
    for axis in channels.into_iter().chain(others) {
        strides[axis] = step;
        step = step.saturating_mul(shape[axis].max(1));
    }
    strides
}

/// Prints numbers as Python does.
pub struct Tuple<'a>(pub &'a [usize]);

impl fmt::Display for Tuple<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let numbers = Vec::from_iter(self.0.iter().map(usize::to_string)).join(", ");
        write!(f, "({numbers}{})", if self.0.len() == 1 { "," } else { "" })
    }
}
