//! A warp's loads and stores in each state space: checked, counted and shown to the monitor.

use super::global::Request;
use super::shared::Chunk;
use super::{Cluster, Order, Row, Warp, rank_of};
use crate::FaultKind;
use crate::decode::Address;
use crate::error::Outcome;
use crate::hazards::{Access, Kind, UnwrittenRead};
use crate::lanes::{Lanes, WARP, array, each, first};
use crate::syntax::Space;

/// Up to 16 bytes for each lane, as a row for each word.
pub type Words = [Row; 4];

/// One lane's bytes.
pub fn lane_value(words: &Words, lane: usize) -> u128 {
    joined(&array(|index| words[index][lane]))
}

fn joined(chunk: &Chunk) -> u128 {
    chunk.iter().rfold(0, |value, &word| value << 32 | u128::from(word))
}

/// The spaces that have a window among generic addresses, below every global allocation.
const WINDOWS: [Space; 3] = [Space::Cluster, Space::Local, Space::Param];
const WINDOW_BITS: u32 = 36;

/// What to add to an address in this space to make it generic.
pub fn window(space: Space) -> u64 {
    let space = if space == Space::Shared { Space::Cluster } else { space };
    WINDOWS
        .iter()
        .position(|&windowed| windowed == space)
        .map_or(0, |index| (index as u64 + 1) << WINDOW_BITS)
}

pub fn space_of(generic: u64) -> Space {
    *WINDOWS.get(((generic >> WINDOW_BITS) as usize).wrapping_sub(1)).unwrap_or(&Space::Global)
}

/// The shared addresses that an operand names, whether or not it is generic.
fn in_window(warp: &Warp, address: Address) -> [u64; WARP] {
    let addresses = warp.registers.addresses(address);
    match address.space {
        Space::Generic => addresses.map(|generic| generic.wrapping_sub(window(Space::Shared))),
        _ => addresses,
    }
}

/// Calls `access` for each space that the lanes address, with their addresses in it.
#[inline(always)]
fn by_space(
    space: Space,
    addresses: &[u64; WARP],
    mut lanes: Lanes,
    mut access: impl FnMut(Space, &[u64; WARP], Lanes) -> Outcome,
) -> Outcome {
    if space != Space::Generic {
        return access(space, addresses, lanes);
    }
    while lanes != 0 {
        let space = space_of(addresses[first(lanes)]);
        let same = each(lanes)
            .filter(|&lane| space_of(addresses[lane]) == space)
            .fold(0, |set, lane| set | 1 << lane);
        access(space, &array(|lane| addresses[lane].wrapping_sub(window(space))), same)?;
        lanes &= !same;
    }
    Ok(())
}

/// The range of an access in the parameters, or in one thread's local memory.
fn private_range(
    lane: usize,
    address: u64,
    bytes: u32,
    size: usize,
    what: &str,
) -> Outcome<std::ops::Range<usize>> {
    if address.saturating_add(bytes.into()) > size as u64 {
        return Err(FaultKind::OutOfBounds.at(
            lane,
            address,
            format!("{bytes} bytes outside {size} bytes of {what}"),
        ));
    }
    if !address.is_multiple_of(bytes.into()) {
        return Err(FaultKind::Misaligned.at(
            lane,
            address,
            format!("this access needs a multiple of {bytes}"),
        ));
    }
    Ok(address as usize..address as usize + bytes as usize)
}

impl Warp {
    /// Where a lane's access lies in [`Self::local`].
    pub fn local_range(&self, lane: usize, address: u64, bytes: u32) -> Outcome<std::ops::Range<usize>> {
        let size = self.local.len() / WARP;
        let own = private_range(lane, address, bytes, size, "local memory")?;
        Ok(lane * size + own.start..lane * size + own.end)
    }
}

fn put_bytes(words: &mut Words, lane: usize, bytes: &[u8]) {
    for (row, word) in words.iter_mut().zip(bytes.chunks(4)) {
        row[lane] = word.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte));
    }
}

impl Cluster<'_> {
    /// The checked addresses of an operand that has to be in the shared memory of the warp's block.
    pub fn shared_addresses(
        &mut self,
        warp: &Warp,
        address: Address,
        lanes: Lanes,
        bytes: u32,
    ) -> Outcome<Row> {
        self.check_shared(warp, Space::Shared, &in_window(warp, address), lanes, bytes)
    }

    /// The same in any block of the cluster, unless the operand's state space is the block's own.
    pub fn cluster_addresses(
        &mut self,
        warp: &Warp,
        address: Address,
        lanes: Lanes,
        bytes: u32,
    ) -> Outcome<Row> {
        self.check_shared(warp, address.space, &in_window(warp, address), lanes, bytes)
    }

    /// Lanes that take no part get address 0, which can be read.
    fn check_shared(
        &mut self,
        warp: &Warp,
        space: Space,
        addresses: &[u64; WARP],
        lanes: Lanes,
        bytes: u32,
    ) -> Outcome<Row> {
        let mut checked = [0; WARP];
        if space == Space::Shared {
            for lane in each(lanes) {
                checked[lane] = self.shared.check(warp.rank, lane, addresses[lane], bytes, bytes)?;
            }
            return Ok(checked);
        }
        for lane in each(lanes) {
            let rank = self.shared.owner(addresses[lane]);
            checked[lane] = self.shared.check(rank, lane, addresses[lane], bytes, bytes)?;
            self.visit(warp, lane, checked[lane])?;
        }
        Ok(checked)
    }

    /// Notes a lane's use of a shared address, which may be in another block.
    pub fn visit(&mut self, warp: &Warp, lane: usize, address: u32) -> Outcome {
        match &mut self.monitor {
            Some(monitor) if rank_of(address) != warp.rank => {
                monitor.visit(warp.thread(lane), address, self.line)
            }
            _ => Ok(()),
        }
    }

    /// Notes that lanes read checked shared addresses, and lists the reads of bytes that nothing wrote.
    pub fn read_shared(
        &mut self,
        warp: usize,
        addresses: &Row,
        lanes: Lanes,
        bytes: u32,
        unwritten: &mut Vec<UnwrittenRead>,
    ) -> Outcome {
        self.events.add_shared(addresses, lanes, bytes);
        let Some(monitor) = &mut self.monitor else { return Ok(()) };
        monitor.read_by_lanes(warp, addresses, lanes, bytes, self.line, unwritten)
    }

    /// Stores to one checked shared address.
    #[inline(always)]
    pub fn write_shared(
        &mut self,
        kind: Kind,
        thread: usize,
        address: u32,
        bytes: u32,
        data: Chunk,
    ) -> Outcome {
        let before = self.shared.store(address, bytes, data);
        let Some(monitor) = &mut self.monitor else { return Ok(()) };
        monitor.write(
            Access { kind, thread, address, bytes, line: self.line },
            [&before, self.shared.chunk(address)],
        )
    }

    /// Adds its reads of unwritten shared or local memory to `unwritten`.
    pub fn load(
        &mut self,
        warp: &Warp,
        (space, addresses): (Space, &[u64; WARP]),
        lanes: Lanes,
        (bytes, order): (u32, Order),
        unwritten: &mut Vec<UnwrittenRead>,
    ) -> Outcome<Words> {
        let mut words = [[0; WARP]; 4];
        let count = bytes.div_ceil(4) as usize;
        by_space(space, addresses, lanes, |space, addresses, lanes| {
            match space {
                Space::Shared | Space::Cluster => {
                    let addresses = self.check_shared(warp, space, addresses, lanes, bytes)?;
                    self.read_shared(warp.index, &addresses, lanes, bytes, unwritten)?;
                    for lane in each(lanes) {
                        let (address, chunk) = (addresses[lane] as usize, self.shared.chunk(addresses[lane]));
                        (0..4).for_each(|index| {
                            words[index][lane] = chunk[(address / 4 + index) % 4] >> (address % 4 * 8)
                        });
                    }
                }
                Space::Param => {
                    // The lanes nearly always read the same parameter.
                    let mut earlier: Option<usize> = None;
                    for lane in each(lanes) {
                        if let Some(earlier) =
                            earlier.filter(|&earlier| addresses[earlier] == addresses[lane])
                        {
                            words.iter_mut().for_each(|row| row[lane] = row[earlier]);
                            continue;
                        }
                        let params = &self.grid.params;
                        let range = private_range(lane, addresses[lane], bytes, params.len(), "parameters")?;
                        put_bytes(&mut words, lane, &params[range]);
                        earlier = Some(lane);
                    }
                }
                Space::Local => {
                    for lane in each(lanes) {
                        let range = warp.local_range(lane, addresses[lane], bytes)?;
                        put_bytes(&mut words, lane, &warp.local[range.clone()]);
                        warp.registers.monitor.read_local(lane, range, unwritten);
                    }
                }
                _ => {
                    if space == Space::Global {
                        self.check_waited(warp.index, lanes)?;
                    }
                    let request = Request { kind: Kind::Load, bytes, order, data: None };
                    self.each_global(warp, addresses, lanes, request, |allocation, lane, address| {
                        let mut data = [0; 4];
                        allocation.load_words(address, &mut data[..count]);
                        data[0] >>= address % 4 * 8;
                        (0..4).for_each(|index| words[index][lane] = data[index]);
                    })?
                }
            }
            Ok(())
        })?;
        Ok(words)
    }

    /// [`Self::load`] for an instruction that uses what it reads at once.
    pub fn load_written(
        &mut self,
        warp: &Warp,
        place: (Space, &[u64; WARP]),
        lanes: Lanes,
        bytes: u32,
    ) -> Outcome<Words> {
        let mut unwritten = Vec::new();
        let words = self.load(warp, place, lanes, (bytes, Order::default()), &mut unwritten)?;
        let Some(read) = unwritten.first() else { return Ok(words) };
        let (lane, message) = (first(read.readers), "nothing wrote this memory, or a barrier is missing");
        Err(FaultKind::Unwritten.at(lane, place.1[lane], message))
    }

    pub fn store(
        &mut self,
        warp: &mut Warp,
        (space, addresses): (Space, &[u64; WARP]),
        lanes: Lanes,
        (bytes, order): (u32, Order),
        words: &Words,
    ) -> Outcome {
        let data = |lane: usize| -> Chunk { array(|index| words[index][lane]) };
        by_space(space, addresses, lanes, |space, addresses, lanes| match space {
            Space::Shared | Space::Cluster => {
                let addresses = self.check_shared(warp, space, addresses, lanes, bytes)?;
                self.events.add_shared(&addresses, lanes, bytes);
                each(lanes).try_for_each(|lane| {
                    self.write_shared(Kind::Store, warp.thread(lane), addresses[lane], bytes, data(lane))
                })
            }
            Space::Local => each(lanes).try_for_each(|lane| {
                let range = warp.local_range(lane, addresses[lane], bytes)?;
                let data = data(lane).map(u32::to_le_bytes);
                warp.local[range.clone()].copy_from_slice(&data.as_flattened()[..bytes as usize]);
                warp.registers.monitor.overwrite_local(range);
                Ok(())
            }),
            Space::Global => {
                self.check_waited(warp.index, lanes)?;
                let request = Request { kind: Kind::Store, bytes, order, data: Some(words) };
                self.each_global(warp, addresses, lanes, request, |allocation, lane, address| {
                    allocation.store(address, bytes, data(lane));
                })
            }
            _ => Err(read_only(lanes, addresses)),
        })
    }

    /// Replaces each lane's value with `update(lane, value)`, atomically, and returns the values before.
    pub fn update(
        &mut self,
        warp: &Warp,
        address: Address,
        lanes: Lanes,
        (bytes, order): (u32, Order),
        update: &dyn Fn(usize, u128) -> u128,
    ) -> Outcome<Words> {
        let mut before = [[0; WARP]; 4];
        let mut apply = |lane: usize, value: u128| -> Chunk {
            let value = value & u128::MAX >> (128 - 8 * bytes);
            (0..4).for_each(|index| before[index][lane] = (value >> (32 * index)) as u32);
            let after = update(lane, value);
            array(|index| (after >> (32 * index)) as u32)
        };
        by_space(address.space, &warp.registers.addresses(address), lanes, |space, addresses, lanes| {
            match space {
                Space::Shared | Space::Cluster => {
                    let addresses = self.check_shared(warp, space, addresses, lanes, bytes)?;
                    self.events.add_shared(&addresses, lanes, bytes);
                    each(lanes).try_for_each(|lane| {
                        let at = addresses[lane];
                        let data = apply(lane, joined(self.shared.chunk(at)) >> (at % 16 * 8));
                        self.write_shared(Kind::Atomic, warp.thread(lane), at, bytes, data)
                    })
                }
                Space::Global => {
                    self.check_waited(warp.index, lanes)?;
                    let request = Request { kind: Kind::Atomic, bytes, order, data: None };
                    self.each_global(warp, addresses, lanes, request, |allocation, lane, address| {
                        let mut words = [0; 4];
                        allocation.load_words(address, &mut words[..bytes.div_ceil(4) as usize]);
                        allocation.store(address, bytes, apply(lane, joined(&words) >> (address % 4 * 8)));
                    })
                }
                _ => Err(read_only(lanes, addresses)),
            }
        })?;
        Ok(before)
    }

    /// Reads the 128 bytes of a tensor map, from the parameters or from global memory.
    pub fn tensor_map_bytes(&self, lane: usize, space: Space, address: u64) -> Outcome<[u8; 128]> {
        let mut bytes = [0; 128];
        let generic = address.wrapping_add(window(space));
        if space_of(generic) == Space::Param {
            let offset = generic - window(Space::Param);
            for (half, offset) in bytes.chunks_mut(64).zip([offset, offset + 64]) {
                half.copy_from_slice(
                    &self.grid.params[private_range(lane, offset, 64, self.grid.params.len(), "parameters")?],
                );
            }
        } else {
            self.global(&mut None, lane, generic, (128, 64))?.read(generic, &mut bytes);
        }
        Ok(bytes)
    }
}

fn read_only(lanes: Lanes, addresses: &[u64; WARP]) -> Box<crate::error::Trap> {
    FaultKind::Undefined.at(first(lanes), addresses[first(lanes)], "this state space cannot be modified so")
}
