//! TMA: `cp.async.bulk`, of plain bytes or of a box of a tensor.

use std::ops::Range;

use super::mbarrier::{advance, signal};
use super::transfer::cache_policy;
use crate::decode::{Address, Decoded, Form};
use crate::error::Outcome;
use crate::hazards::{Access, Kind, Queue};
use crate::lanes::{WARP, each};
use crate::machine::{Block, Warp};
use crate::program::{Op, Value};
use crate::syntax::Space;
use crate::syntax::Type::U32;
use crate::{FaultKind, TensorMap};

/// Permutes the 16-byte chunks of each span of 32, 64 or 128 bytes by the address bits from 7 up.
/// A span of 16 moves nothing.
#[inline(always)]
pub fn swizzle(address: u32, span: u32) -> u32 {
    address ^ address >> 3 & (span - 16)
}

/// A copy as rows that follow each other in shared memory.
struct Plan {
    rows: Vec<Line>,
    row_bytes: u32,
    span: u32,
    align: u32,
    /// The word that a load repeats where the box is outside the tensor.
    fill: u32,
    /// Whether a load rounds each word to tf32.
    rounds: bool,
}

/// The bytes of a row that are inside the tensor, and the global address of the first of them.
struct Line {
    inside: Range<usize>,
    address: u64,
}

enum Source {
    Bytes(Value),
    Tensor(Vec<Value>),
}

pub fn decode(form: &mut Form) -> Decoded<Op> {
    let ranks = [("1d", 1), ("2d", 2), ("3d", 3), ("4d", 4), ("5d", 5)];
    let rank = if form.flag("tensor") { form.choice(&ranks).ok_or("expected .1d to .5d")? } else { 0 };
    if rank > 0 {
        form.flag("tile");
    }
    let loads = match [(); 2].map(|()| form.one_of(&["global", "shared::cta", "shared::cluster"])) {
        [Ok("shared::cluster"), Ok("global")] => true,
        [Ok("shared::cta"), Ok("global")] => form.needs(90, (8, 6)).map(|()| true)?,
        [Ok("global"), Ok("shared::cta")] => false,
        _ => return Err("expected a copy between global and shared memory".into()),
    };
    form.flags(&[if loads { "mbarrier::complete_tx::bytes" } else { "bulk_group" }])?;
    let destination = loads.then(|| form.address(Space::Shared)).transpose()?;
    let (global, coordinates) =
        form.tensor_address(if rank > 0 { Space::Generic } else { Space::Global }, rank)?;
    let shared = destination.map_or_else(|| form.address(Space::Shared), Ok)?;
    let source = if rank > 0 { Source::Tensor(coordinates) } else { Source::Bytes(form.source(U32)?) };
    let mbarrier = loads.then(|| form.address(Space::Shared)).transpose()?;
    cache_policy(form)?;
    Ok(Op::effect(move |warp, block, lanes| {
        each(lanes).try_for_each(|lane| {
            let plan = plan(warp, block, lane, global, &source, loads)?;
            let bytes = (plan.rows.len() as u32).saturating_mul(plan.row_bytes);
            let start =
                block.shared.check(lane, warp.registers.addresses(shared)[lane], bytes, plan.align)?;
            match mbarrier {
                Some(mbarrier) => {
                    let mbarrier = block.shared_addresses(warp, mbarrier, 1 << lane, 8)?[lane];
                    load(block, warp.thread(lane), &plan, start, mbarrier)
                }
                None => store(block, warp.thread(lane), &plan, start),
            }
        })
    }))
}

pub fn tensor_map(warp: &Warp, block: &Block, address: Address, lane: usize) -> Outcome<TensorMap> {
    let at = warp.registers.addresses(address)[lane];
    TensorMap::decode(&block.tensor_map_bytes(lane, address.space, at)?)
        .ok_or_else(|| FaultKind::Undefined.at(lane, at, "these bytes are not an encoded tensor map"))
}

fn plan(
    warp: &Warp,
    block: &Block,
    lane: usize,
    global: Address,
    source: &Source,
    loads: bool,
) -> Outcome<Plan> {
    let address = warp.registers.addresses(global)[lane];
    let word = |value: &Value| warp.registers.row(value.slot)[lane];
    let plan = match source {
        Source::Bytes(size) if word(size) % 16 != 0 => {
            Err(format!("the size {} is not a multiple of 16", word(size)))
        }
        Source::Bytes(size) => {
            let rows = vec![Line { inside: 0..word(size) as usize, address }];
            Ok(Plan { rows, row_bytes: word(size), span: 16, align: 16, fill: 0, rounds: false })
        }
        Source::Tensor(coordinates) => {
            let corner: Vec<i64> = coordinates.iter().map(|value| (word(value) as i32).into()).collect();
            plan_box(&tensor_map(warp, block, global, lane)?, &corner, loads)
        }
    };
    plan.map_err(|message| FaultKind::Undefined.at(lane, address, message))
}

fn plan_box(map: &TensorMap, corner: &[i64], loads: bool) -> Result<Plan, String> {
    if map.im2col.is_some() {
        return Err("the instruction copies a box, but its tensor map is for im2col".into());
    }
    let (size, rank) = (i64::from(map.element_bytes()), map.dims.len());
    let (row_bytes, span) = (map.box_dims[0] * map.element_bytes(), map.swizzle_bytes());
    // Without interleaving, TMA ignores the element stride of the first dimension.
    let counts: Vec<u32> =
        (1..rank).map(|axis| map.box_dims[axis].div_ceil(map.element_strides[axis])).collect();
    let row_count: u64 = counts.iter().map(|&count| u64::from(count)).product();
    if corner.len() != rank {
        return Err(format!("{} coordinates for a tensor map of rank {rank}", corner.len()));
    } else if corner[0] * size % 16 != 0 {
        return Err(format!(
            "the box starts at element {} of a row, which is not a multiple of 16 bytes",
            corner[0]
        ));
    } else if !loads && corner.iter().any(|&coordinate| coordinate < 0) {
        return Err(format!("a store cannot start at the negative coordinates {corner:?}"));
    } else if map.swizzle != 0 && row_bytes != span {
        return Err(format!("box rows of {row_bytes} bytes with a {span}-byte swizzle are not emulated"));
    } else if row_count * u64::from(row_bytes) > 1 << 20 {
        return Err(format!("the box {:?} is larger than any shared memory", map.box_dims));
    }
    let column = |element: i64| ((element - corner[0]) * size).clamp(0, row_bytes.into()) as usize;
    let line = |mut row: u32| {
        let mut address = map.address.wrapping_add_signed(corner[0].max(0) * size);
        for (axis, &count) in (1..).zip(&counts) {
            let index = corner[axis] + i64::from(row % count * map.element_strides[axis]);
            if !(0..map.dims[axis] as i64).contains(&index) {
                return Line { inside: 0..0, address: 0 };
            }
            address = address.wrapping_add(map.strides[axis - 1].wrapping_mul(index as u64));
            row /= count;
        }
        Line { inside: column(0)..column(map.dims[0] as i64), address }
    };
    let fill = if map.oob_fill == 0 { 0 } else { 0x7FF7_7FF7 };
    Ok(Plan {
        rows: (0..row_count as u32).map(line).collect(),
        row_bytes,
        span,
        align: 128,
        fill,
        rounds: map.is_tf32(),
    })
}

impl Plan {
    /// The shared address of each chunk of a row.
    fn chunks(&self, start: u32, row: usize) -> impl Iterator<Item = u32> {
        let first = start + row as u32 * self.row_bytes;
        (first..first + self.row_bytes).step_by(16).map(|address| swizzle(address, self.span))
    }
}

/// Moves one row between global memory and `row`, with the checks and counts of that side.
fn transfer(block: &mut Block, kind: Kind, thread: usize, line: &Line, row: &mut [u8]) -> Outcome {
    let (Line { inside, address }, bytes) = (line, line.inside.len() as u64);
    if bytes > 0 {
        let allocation = block.global(&mut None, thread % WARP, *address, (bytes, 16))?;
        match kind {
            Kind::BulkLoad => allocation.read(*address, &mut row[inside.clone()]),
            _ => allocation.write(*address, &row[inside.clone()]),
        }
        block.events.add_global_run(*address, bytes);
        if let Some(monitor) = &mut block.monitor {
            monitor.transfer(kind, thread, *address..address + bytes, block.line);
        }
    }
    Ok(())
}

/// To nearest, and a tie to even. Infinities and NaNs stay as they are (triton-lang/triton#11751).
fn round_to_tf32(bits: u32) -> u32 {
    if f32::from_bits(bits).is_finite() { (bits + 0xFFF + (bits >> 13 & 1)) & !0x1FFF } else { bits }
}

fn load(block: &mut Block, thread: usize, plan: &Plan, start: u32, mbarrier: u32) -> Outcome {
    signal(block, thread, mbarrier)?;
    if let Some(monitor) = &mut block.monitor {
        monitor.begin_bulk_load(mbarrier, thread, block.line);
    }
    let mut row = vec![[[0; 4]; 4]; plan.row_bytes as usize / 16];
    for (index, line) in plan.rows.iter().enumerate() {
        row.fill([plan.fill.to_le_bytes(); 4]);
        transfer(block, Kind::BulkLoad, thread, line, row.as_flattened_mut().as_flattened_mut())?;
        for (address, chunk) in plan.chunks(start, index).zip(&row) {
            block.shared.check(thread % WARP, address.into(), 16, 16)?;
            let words = chunk.map(u32::from_le_bytes);
            let words = if plan.rounds { words.map(round_to_tf32) } else { words };
            block.write_shared(Kind::BulkLoad, thread, address, 16, words)?;
        }
    }
    advance(block, thread, mbarrier, -(plan.rows.len() as i64 * i64::from(plan.row_bytes)), 0).map(drop)
}

fn store(block: &mut Block, thread: usize, plan: &Plan, start: u32) -> Outcome {
    if let Some(monitor) = &mut block.monitor {
        monitor.issue(Queue::BulkStores, thread, block.line);
    }
    let mut row = vec![[[0; 4]; 4]; plan.row_bytes as usize / 16];
    for (index, line) in plan.rows.iter().enumerate() {
        for (offset, address) in (0..line.inside.end).step_by(16).zip(plan.chunks(start, index)) {
            block.shared.check(thread % WARP, address.into(), 16, 16)?;
            row[offset / 16] = block.shared.chunk(address).map(u32::to_le_bytes);
            if let Some(monitor) = &mut block.monitor {
                let bytes = (line.inside.end - offset).min(16) as u32;
                monitor.read(Access { kind: Kind::BulkStore, thread, address, bytes, line: block.line })?;
            }
        }
        transfer(block, Kind::BulkStore, thread, line, row.as_flattened_mut().as_flattened_mut())?;
    }
    Ok(())
}
