//! Which bytes of global memory a TMA copy moves: a plain run, a box of a tensor, or a column of its pixels.

use std::ops::Range;

use super::bulk::swizzle;
use crate::decode::Address;
use crate::error::Outcome;
use crate::machine::{Cluster, Warp};
use crate::{FaultKind, Im2col, TensorMap};

/// A copy as rows that follow each other in shared memory.
pub struct Plan {
    pub rows: Vec<Line>,
    pub row_bytes: u32,
    span: u32,
    pub align: u32,
    pub map: Option<TensorMap>,
}

/// The bytes of a row that are inside the tensor, and the global address of the first of them.
pub struct Line {
    pub inside: Range<usize>,
    pub address: u64,
}

pub fn tensor_map(warp: &Warp, cluster: &Cluster, address: Address, lane: usize) -> Outcome<TensorMap> {
    let at = warp.registers.addresses(address)[lane];
    TensorMap::decode(&cluster.tensor_map_bytes(lane, address.space, at)?).ok_or_else(|| {
        FaultKind::Undefined.at(lane, at, "these bytes are not a tensor map within the driver's limits")
    })
}

impl Plan {
    pub fn of_bytes(address: u64, bytes: u32) -> Result<Self, String> {
        if !bytes.is_multiple_of(16) {
            return Err(format!("the size {bytes} is not a multiple of 16"));
        }
        let rows = vec![Line { inside: 0..bytes as usize, address }];
        Ok(Self { rows, row_bytes: bytes, span: 16, align: 16, map: None })
    }

    /// `offsets` are those of an im2col instruction, one for each spatial dimension.
    pub fn of_tensor(
        map: TensorMap,
        corner: &[i64],
        offsets: Option<&[i64]>,
        stores: bool,
    ) -> Result<Self, String> {
        let (rank, span) = (map.dims.len(), map.swizzle_bytes());
        let row_elements = map.im2col.as_ref().map_or_else(|| map.box_dims[0], |im2col| im2col.channels);
        let row_bytes = row_elements * map.element_bytes();
        if corner.len() != rank {
            return Err(format!("{} coordinates for a tensor map of rank {rank}", corner.len()));
        } else if corner[0] * i64::from(map.element_bytes()) % 16 != 0 {
            return Err(format!(
                "the box starts at element {} of a row, which is not a multiple of 16 bytes",
                corner[0]
            ));
        } else if stores && corner.iter().any(|&coordinate| coordinate < 0) {
            return Err(format!("a store cannot start at the negative coordinates {corner:?}"));
        } else if map.swizzle != 0 && row_bytes != span {
            return Err(format!("box rows of {row_bytes} bytes with a {span}-byte swizzle are not emulated"));
        }
        let rows = match (&map.im2col, offsets) {
            (None, None) => box_rows(&map, corner, row_bytes)?,
            (Some(im2col), Some(offsets)) => pixel_rows(&map, im2col, corner, offsets, row_bytes)?,
            (Some(_), None) => {
                return Err("the instruction copies a box, but its tensor map is for im2col".into());
            }
            (None, Some(_)) => {
                return Err("the instruction is for im2col, but its tensor map has a box".into());
            }
        };
        Ok(Self { rows, row_bytes, span, align: 128, map: Some(map) })
    }

    pub fn bytes(&self) -> u32 {
        (self.rows.len() as u32).saturating_mul(self.row_bytes)
    }

    /// The shared address of each chunk of a row.
    pub fn chunks(&self, start: u32, row: usize) -> impl Iterator<Item = u32> {
        let first = start + row as u32 * self.row_bytes;
        (first..first + self.row_bytes).step_by(16).map(|address| swizzle(address, self.span))
    }
}

/// The row that starts at element `first` of the innermost dimension, at these indices of the others.
fn line(map: &TensorMap, first: i64, indices: impl Iterator<Item = i64>, row_bytes: u32) -> Line {
    let size = i64::from(map.element_bytes());
    let mut address = map.address.wrapping_add_signed(first.max(0) * size);
    for (axis, index) in (1..).zip(indices) {
        if !(0..map.dims[axis] as i64).contains(&index) {
            return Line { inside: 0..0, address: 0 };
        }
        address = address.wrapping_add(map.strides[axis - 1].wrapping_mul(index as u64));
    }
    let column = |element: i64| ((element - first) * size).clamp(0, row_bytes.into()) as usize;
    Line { inside: column(0)..column(map.dims[0] as i64), address }
}

fn box_rows(map: &TensorMap, corner: &[i64], row_bytes: u32) -> Result<Vec<Line>, String> {
    // Without interleaving, TMA ignores the element stride of the first dimension.
    let counts: Vec<u32> =
        (1..corner.len()).map(|axis| map.box_dims[axis].div_ceil(map.element_strides[axis])).collect();
    let row_count: u64 = counts.iter().map(|&count| u64::from(count)).product();
    if row_count * u64::from(row_bytes) > 1 << 20 {
        return Err(format!("the box {:?} is larger than any shared memory", map.box_dims));
    }
    let row = |mut rest: u32| {
        let indices = (1..).zip(&counts).map(|(axis, &count)| {
            let step = rest % count;
            rest /= count;
            corner[axis] + i64::from(step * map.element_strides[axis])
        });
        line(map, corner[0], indices, row_bytes)
    };
    Ok((0..row_count as u32).map(row).collect())
}

/// Walks W, then H, D and N, between the map's corners. The offsets shift each pixel that is read, not the walk.
fn pixel_rows(
    map: &TensorMap,
    im2col: &Im2col,
    start: &[i64],
    offsets: &[i64],
    row_bytes: u32,
) -> Result<Vec<Line>, String> {
    let bounds = |axis: usize| {
        i64::from(im2col.lower_corner[axis])..map.dims[axis + 1] as i64 + i64::from(im2col.upper_corner[axis])
    };
    let (mut pixel, spatial) = (start[1..].to_vec(), offsets.len());
    if (0..spatial).any(|axis| !bounds(axis).contains(&pixel[axis])) {
        return Err(format!("the first pixel of {start:?} is outside the corners of the tensor map"));
    }
    let next = |_| {
        let shifted = pixel.iter().zip(offsets.iter().chain([&0])).map(|(index, offset)| index + offset);
        let row = line(map, start[0], shifted, row_bytes);
        let wraps = (0..spatial).all(|axis| {
            pixel[axis] += i64::from(map.element_strides[axis + 1]);
            let wraps = pixel[axis] >= bounds(axis).end;
            if wraps {
                pixel[axis] = bounds(axis).start;
            }
            wraps
        });
        pixel[spatial] += i64::from(wraps);
        row
    };
    Ok((0..im2col.pixels).map(next).collect())
}
