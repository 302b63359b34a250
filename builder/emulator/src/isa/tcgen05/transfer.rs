//! Moving data between tensor memory and registers, and into it from shared memory.

use super::{Group, read_chunks, tensor_address, touch, whole_warp};
use crate::FaultKind;
use crate::decode::{Address, Decoded, Form};
use crate::error::Outcome;
use crate::hazards::{Area, CELL_LANES, Origin, Touch};
use crate::isa::descriptor::{Descriptor, Reader, STEPS};
use crate::lanes::{ALL, WARP, array, each};
use crate::machine::{Cluster, TENSOR_COLUMNS, TENSOR_LANES, TensorAddress, WARPGROUP, Warp};
use crate::program::{Op, Value};
use crate::syntax::Type::*;

/// The lane and the column of a thread's register, counted from the instruction's address.
type Pattern = fn(usize, usize) -> (usize, usize);

/// What a warp moves for each repetition.
#[derive(Clone, Copy)]
struct Shape {
    lanes: usize,
    columns: usize,
    registers: usize,
    pattern: Pattern,
}

const fn shape(lanes: usize, columns: usize, registers: usize, pattern: Pattern) -> Shape {
    Shape { lanes, columns, registers, pattern }
}

/// In this one the upper half of the warp has other columns, at a distance that the instruction gives.
const SPLIT: &str = "16x32bx2";
const SHAPES: [(&str, Shape); 5] = [
    ("32x32b", shape(32, 1, 1, |thread, index| (thread, index))),
    ("16x64b", shape(16, 2, 1, |thread, index| (thread / 4 + thread % 2 * 8, thread / 2 % 2 + 2 * index))),
    ("16x128b", shape(16, 4, 2, |thread, index| (thread / 4 + index % 2 * 8, thread % 4 + index / 2 * 4))),
    (
        "16x256b",
        shape(16, 8, 4, |thread, index| {
            (thread / 4 + index / 2 % 2 * 8, thread % 4 * 2 + index % 2 + index / 4 * 8)
        }),
    ),
    (SPLIT, shape(16, 1, 1, |thread, index| (thread % 16, index))),
];

/// Which words of tensor memory a `tcgen05.ld` or a `tcgen05.st` moves.
struct Layout {
    shape: Shape,
    registers: usize,
    /// The columns that a register has 16 bits of each, or just one.
    packing: usize,
    is_split: bool,
}

/// The same, with the operands that say where they are.
struct Transfer {
    lanes: usize,
    columns: usize,
    packing: usize,
    address: Address,
    /// Where the columns of each half of the warp start, or those of all of it.
    starts: Vec<usize>,
    /// For each register and thread, its lane and its first column.
    places: Vec<[(u8, u16); WARP]>,
}

impl Layout {
    fn decode(form: &mut Form, packs: &str) -> Decoded<Self> {
        whole_warp(form)?;
        let is_split = form.has_modifier(SPLIT);
        let shape = form.choice(&SHAPES).ok_or("expected a shape such as .32x32b")?;
        let count = form.modifier(|modifier| modifier.strip_prefix('x')?.parse::<u8>().ok());
        let registers = shape.registers * usize::from(count.unwrap_or(0));
        if !registers.is_power_of_two() || registers > 128 {
            return Err("expected .x1 to .x128, for at most 128 registers".into());
        }
        form.ty(&[B32])?;
        Ok(Self { shape, registers, packing: 1 + usize::from(form.flag(packs)), is_split })
    }

    /// Takes the address, and the distance between the halves.
    fn at(&self, form: &mut Form) -> Decoded<Transfer> {
        let (&Self { shape, registers, packing, is_split }, address) = (self, tensor_address(form)?);
        let mut starts = vec![0];
        if is_split {
            let distance = usize::try_from(form.constant()?).ok().filter(|&columns| columns < TENSOR_COLUMNS);
            starts.push(distance.ok_or("the halves are less than 512 columns apart")?);
        }
        let place = |thread: usize, index| {
            let (lane, column) = (shape.pattern)(thread, index);
            (lane as u8, (column * packing + starts[thread * starts.len() / WARP]) as u16)
        };
        let places = (0..registers).map(|index| array(|thread| place(thread, index))).collect();
        let columns = registers / shape.registers * shape.columns * packing;
        Ok(Transfer { lanes: shape.lanes, columns, packing, address, starts, places })
    }
}

impl Transfer {
    /// Checks it, shows it to the monitor, and gives its address.
    fn begin(&self, warp: &Warp, cluster: &mut Cluster, how: Touch) -> Outcome<TensorAddress> {
        let addresses = warp.registers.addresses(self.address);
        if let Some(lane) = addresses.iter().position(|&other| other != addresses[0]) {
            return Err(FaultKind::Undefined.by(lane, "the lanes disagree on the address in tensor memory"));
        }
        let (at, first) = (TensorAddress::new(addresses[0]), warp.index % WARPGROUP * WARP);
        let (own, asked) = (first..first + WARP, at.lane..at.lane + self.lanes);
        if asked.start < own.start || own.end < asked.end {
            let message = format!("this warp reaches lanes {own:?} of tensor memory, and not {asked:?}");
            return Err(FaultKind::OutOfBounds.at(0, at.bits(), message));
        } else if !at.lane.is_multiple_of(CELL_LANES) {
            return Err(FaultKind::Misaligned.at(0, at.bits(), "the lane has to be a multiple of 16"));
        }
        let cells = ((1 << (self.lanes / CELL_LANES)) - 1) << (at.lane / CELL_LANES);
        for start in &self.starts {
            let half = TensorAddress { column: at.column + start, ..at };
            let columns = cluster.blocks[warp.rank].tensor_memory.check(0, half, self.columns)?;
            touch(cluster, how, warp.thread(0), &Area { rank: warp.rank, cells, columns })?;
        }
        Ok(at)
    }

    /// Marks the loaded registers that got what nothing wrote.
    fn taint(&self, warp: &mut Warp, cluster: &Cluster, at: TensorAddress, dests: &[Value]) {
        let Some(monitor) = &cluster.monitor else { return };
        for (dest, places) in dests.iter().zip(&self.places) {
            for (thread, &(lane, column)) in places.iter().enumerate() {
                let (lane, column) = (at.lane + usize::from(lane), at.column + usize::from(column));
                if !(column..column + self.packing)
                    .all(|one| monitor.is_tensor_memory_written(warp.rank, one, lane))
                {
                    let address = TensorAddress { lane, column }.bits() as u32;
                    let origin = Origin { line: cluster.line, address, is_tensor_memory: true };
                    warp.registers.monitor.taint(dest.slot, 1 << thread, Some(origin));
                }
            }
        }
    }
}

/// Compilers read its registers before they wait for it, so only its tensor memory counts as in flight.
pub fn load(form: &mut Form) -> Decoded<Op> {
    let layout = Layout::decode(form, "pack::16b")?;
    let (dests, transfer) = (form.vector(layout.registers, B32, Form::write)?, layout.at(form)?);
    Ok(Op::effect(move |warp, cluster, _| {
        let at = transfer.begin(warp, cluster, Touch::Load)?;
        let memory = &cluster.blocks[warp.rank].tensor_memory.columns[at.column..];
        for (dest, places) in dests.iter().zip(&transfer.places) {
            let row = places.map(|(lane, column)| {
                let word = |next: usize| memory[usize::from(column) + next][at.lane + usize::from(lane)];
                if transfer.packing == 1 { word(0) } else { word(0) & 0xFFFF | word(1) << 16 }
            });
            warp.registers.set_row(dest.slot, ALL, &row);
        }
        transfer.taint(warp, cluster, at, &dests);
        Ok(())
    }))
}

pub fn store(form: &mut Form) -> Decoded<Op> {
    let layout = Layout::decode(form, "unpack::16b")?;
    let (transfer, sources) = (layout.at(form)?, form.vector(layout.registers, B32, Form::read)?);
    Ok(Op::effect(move |warp, cluster, _| {
        let at = transfer.begin(warp, cluster, Touch::Store)?;
        let memory = &mut cluster.blocks[warp.rank].tensor_memory.columns[at.column..];
        for (source, places) in sources.iter().zip(&transfer.places) {
            for (&word, &(lane, column)) in warp.registers.row(source.slot).iter().zip(places) {
                let parts = if transfer.packing == 1 { [word, 0] } else { [word & 0xFFFF, word >> 16] };
                for (column, &part) in (usize::from(column)..).zip(&parts[..transfer.packing]) {
                    memory[column][at.lane + usize::from(lane)] = part;
                }
            }
        }
        Ok(())
    }))
}

/// `tcgen05.cp`: a row of 32 bytes for each lane, from where a descriptor says.
pub fn copy(form: &mut Form) -> Decoded<Op> {
    let (group, ()) = (Group::decode(form)?, form.flags(&["128x256b"])?);
    let (address, descriptor) = (tensor_address(form)?, form.source(B64)?);
    Ok(Op::effect(move |warp, cluster, lanes| {
        for lane in each(lanes) {
            let (at, thread) =
                (TensorAddress::new(warp.registers.addresses(address)[lane]), warp.thread(lane));
            let (from, mut chunks) =
                (Descriptor::of_tcgen05(warp.registers.get(descriptor)[lane])?, Vec::new());
            if at.lane != 0 {
                return Err(FaultKind::OutOfBounds.at(lane, at.bits(), "128 rows have to start at lane 0"));
            }
            for rank in group.visit(cluster, thread)? {
                let memory = &mut cluster.blocks[rank].tensor_memory;
                let columns = memory.check(lane, at, 4 * STEPS)?;
                let mut reader = Reader { shared: &cluster.shared, rank, chunks: &mut chunks };
                for (rows, step) in
                    (0..TENSOR_LANES / 8).flat_map(|rows| (0..STEPS).map(move |step| (rows, step)))
                {
                    for (index, word) in reader.matrix(from, false, rows, step)?.into_iter().enumerate() {
                        memory.columns[at.column + 4 * step + index % 4][8 * rows + index / 4] = word;
                    }
                }
                touch(cluster, Touch::Copy, thread, &Area::whole(rank, columns))?;
            }
            read_chunks(cluster, thread, &chunks)?;
        }
        Ok(())
    }))
}
