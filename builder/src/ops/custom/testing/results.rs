//! One run of a configuration, and what it leaves in its outputs.

use std::{collections::BTreeMap, ops::Range};

use kernelpack::{Buffer, Plan, Planner, driver::Launcher, format::Interface};

use crate::{
    Error, Result,
    device::{
        Blocks, Device, Emulator, HostBuffer, Machine, Memory, POISON,
        harness::{BufferData, TimingData},
    },
};

/// Buffers are written, read and kept in pieces of this size.
const PIECE_BYTES: u64 = 1 << 16;
/// On the emulator a larger buffer has real data, and is read back, only at its ends. The rest takes no memory.
pub(super) const DENSE_BYTES: u64 = 1 << 27;
const END_BYTES: u64 = 1 << 22;
/// So many at either end of an output are as good as sure to be written by the first and the last blocks.
const END_ELEMENTS: usize = 32;
/// The bytes that take about as long to copy as a warp instruction takes to emulate.
const BYTES_PER_STEP: u64 = 64;
static UNWRITTEN: [u8; PIECE_BYTES as usize] = [POISON; _];

/// The bytes of one output, in pieces by their offsets. Those that are all poison are left out.
#[derive(Default)]
pub(super) struct Output {
    bytes: u64,
    pieces: BTreeMap<u64, Vec<u8>>,
}

pub(super) struct Results {
    /// For each buffer. That of an input is empty.
    pub outputs: Vec<Output>,
    pub blocks: Blocks,
    /// The warp instructions that the emulator would take for all blocks.
    pub needed_steps: u64,
    /// Those that it took, and the worth of the copies.
    pub spent_steps: u64,
}

impl Output {
    pub fn of(bytes: &[u8]) -> Self {
        let mut output = Self { bytes: bytes.len() as u64, ..Self::default() };
        let pieces = (0..).step_by(PIECE_BYTES as usize).zip(bytes.chunks(PIECE_BYTES as usize));
        pieces.for_each(|(start, piece)| output.keep(start, piece));
        output
    }

    fn keep(&mut self, start: u64, piece: &[u8]) {
        if piece != &UNWRITTEN[..piece.len()] {
            self.pieces.insert(start, piece.to_vec());
        }
    }

    /// Where each piece starts that something was written to.
    pub fn starts(&self) -> impl Iterator<Item = u64> {
        self.pieces.keys().copied()
    }

    /// From an offset to the end of its piece.
    pub fn from(&self, offset: u64) -> &[u8] {
        let start = offset / PIECE_BYTES * PIECE_BYTES;
        let unwritten = &UNWRITTEN[..self.bytes.saturating_sub(start).min(PIECE_BYTES) as usize];
        let piece = self.pieces.get(&start).map_or(unwritten, Vec::as_slice);
        piece.get((offset - start) as usize..).unwrap_or_default()
    }

    /// Whether any of the first or of the last elements that another has written are unwritten here.
    pub fn lacks_an_end_of(&self, other: &Self, element_bytes: u32) -> bool {
        let size = element_bytes as usize;
        let written = other.pieces.iter().flat_map(|(&start, piece)| {
            let own = piece.chunks_exact(size).enumerate().filter(|(_, element)| !is_unwritten(element));
            own.map(move |(index, _)| start + (index * size) as u64)
        });
        let mut ends = written.clone().take(END_ELEMENTS).chain(written.rev().take(END_ELEMENTS));
        ends.any(|offset| self.from(offset).get(..size).is_none_or(is_unwritten))
    }

    /// The elements of the pieces that something was written to.
    pub fn elements(&self, element_bytes: u32) -> impl Iterator<Item = &[u8]> {
        self.pieces.values().flat_map(move |piece| piece.chunks_exact(element_bytes as usize))
    }
}

pub(super) fn is_unwritten(element: &[u8]) -> bool {
    element.iter().all(|&byte| byte == POISON)
}

/// A planned call with its data.
pub(super) struct Run<'a> {
    pub interface: &'a Interface,
    pub inputs: &'a TimingData,
    /// Whether each buffer lies one element past an aligned address.
    pub is_offset: bool,
}

impl Run<'_> {
    pub fn on_gpu(&self, device: &Device, planner: Planner, plan: &Plan) -> Result<Results> {
        let buffer = |BufferData { dtype, elements, initial, .. }: &BufferData| {
            Some(HostBuffer::repeating(*dtype, *elements as usize, self.is_offset.into(), initial))
        };
        let mut buffers: Vec<_> = self.contents().map(buffer).collect();
        device.execute_with(planner, plan, &mut buffers, &self.inputs.constants)?;
        let output = |(index, (contents, buffer)): (usize, (&BufferData, HostBuffer))| {
            let is_intact = |piece: &[u8]| piece == &contents.initial[..piece.len()];
            let is_intact =
                contents.written || buffer.bytes().chunks(contents.initial.len().max(1)).all(is_intact);
            self.check(index, is_intact, buffer.first_written().is_some_and(|element| element < 0))?;
            Ok(if contents.written { Output::of(buffer.bytes()) } else { Output::default() })
        };
        let outputs = self.contents().zip(buffers.into_iter().flatten()).enumerate().map(output);
        Ok(Results {
            outputs: outputs.collect::<Result<_>>()?,
            blocks: Blocks::All,
            needed_steps: 0,
            spent_steps: 0,
        })
    }

    /// With a budget of warp instructions, a launch that needs more runs only its first and last blocks.
    pub fn emulated(
        &self,
        emulator: &Emulator,
        budget: Option<u64>,
        planner: Planner,
        plan: &Plan,
    ) -> Result<Results> {
        let launcher = Launcher::new(planner, emulator.machine().within(budget));
        let (machine, is_sparse) = (launcher.driver(), budget.is_some());
        let addresses = self.contents().map(|contents| self.upload(machine, contents, is_sparse));
        let addresses = addresses.collect::<Result<Vec<_>>>()?;
        let buffer =
            |(one, &address): (&BufferData, _)| Some(Buffer::new(address, one.dtype, one.elements as usize));
        let buffers: Vec<_> = self.contents().zip(&addresses).map(buffer).collect();
        Machine::call(&launcher, plan, &buffers, &self.inputs.constants)?;

        let (progress, mut outputs, mut copied_bytes) = (machine.progress(), Vec::new(), 0);
        for (index, (contents, &address)) in self.contents().zip(&addresses).enumerate() {
            let (mut output, mut is_intact) = (Output { bytes: contents.bytes(), ..Output::default() }, true);
            for range in pieces(contents, is_sparse) {
                let mut piece = vec![0; (range.end - range.start) as usize];
                machine.read(address + range.start, &mut piece)?;
                copied_bytes += piece.len() as u64;
                match contents.written {
                    true => output.keep(range.start, &piece),
                    false => is_intact &= piece == initial(contents, range),
                }
            }
            let mut before = vec![POISON; self.offset_bytes(contents) as usize];
            machine.read(address - before.len() as u64, &mut before)?;
            self.check(index, is_intact, !is_unwritten(&before))?;
            outputs.push(output);
        }
        let spent_steps = progress.spent_steps + copied_bytes / BYTES_PER_STEP;
        Ok(Results { outputs, blocks: progress.blocks, needed_steps: progress.needed_steps, spent_steps })
    }

    fn contents(&self) -> impl Iterator<Item = &BufferData> {
        self.inputs.operands.iter().flatten()
    }

    fn offset_bytes(&self, contents: &BufferData) -> u64 {
        u64::from(self.is_offset) * u64::from(contents.dtype.bytes())
    }

    /// Returns the address of the first element.
    fn upload(&self, machine: &Machine, contents: &BufferData, is_sparse: bool) -> Result<u64> {
        let offset = self.offset_bytes(contents);
        let address = machine.alloc(contents.bytes().saturating_add(offset).max(1))? + offset;
        if let Some(first) = contents.initial.get(..contents.dtype.bytes() as usize) {
            if is_sparse && contents.bytes() > DENSE_BYTES {
                machine.fill(address, contents.bytes(), first)?;
            }
            pieces(contents, is_sparse)
                .try_for_each(|range| machine.write(address + range.start, &initial(contents, range)))?;
        }
        Ok(address)
    }

    fn check(&self, buffer: usize, is_intact: bool, is_written_before: bool) -> Result<()> {
        let name = self.interface.buffers().nth(buffer).map_or("", |(parameter, ..)| parameter.name.as_str());
        match (is_intact, is_written_before) {
            (false, _) => Err(Error::failed(format!("it writes to `{name}`, which is declared `in`"))),
            (_, true) => Err(Error::failed(format!("it writes before the start of `{name}`"))),
            _ => Ok(()),
        }
    }
}

/// The bytes of a buffer that have real data.
fn pieces(contents: &BufferData, is_sparse: bool) -> impl Iterator<Item = Range<u64>> {
    let bytes = contents.bytes();
    let is_real = move |start: &u64| {
        !is_sparse || bytes <= DENSE_BYTES || !(END_BYTES..bytes - END_BYTES).contains(start)
    };
    let starts = (0..bytes).step_by(PIECE_BYTES as usize).filter(is_real);
    starts.map(move |start| start..bytes.min(start + PIECE_BYTES))
}

/// What some bytes of a buffer that is read hold before a call.
fn initial(contents: &BufferData, bytes: Range<u64>) -> Vec<u8> {
    let (period, length) = (&contents.initial, (bytes.end - bytes.start) as usize);
    let (mut piece, mut phase) =
        (Vec::with_capacity(length), (bytes.start % period.len().max(1) as u64) as usize);
    while piece.len() < length && !period.is_empty() {
        piece.extend_from_slice(&period[phase..period.len().min(phase + length - piece.len())]);
        phase = 0;
    }
    piece
}
