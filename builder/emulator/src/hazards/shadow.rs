//! The records of accesses to shared memory, and the check of each new access against them.

use std::rc::Rc;

use super::{Access, Kind, Monitor, Origin, Queue};
use crate::FaultKind;
use crate::error::{Outcome, Trap};
use crate::lanes::{Lanes, WARP, each, equal_to, first};
use crate::machine::{Row, WARPGROUP, chunk_index};

/// Accesses of one kind, at one time, to the same bytes of a chunk, by agents among 32 neighbours.
#[derive(Clone, Copy)]
pub struct Record {
    time: u32,
    /// The agents, counted from `base`.
    agents: Lanes,
    line: u32,
    base: u32,
    /// One bit for each byte of the chunk.
    bytes: u16,
    kind: Kind,
}

/// A read of bytes that nothing wrote. It is a fault only once they have an effect.
pub struct UnwrittenRead {
    /// The lanes that gave its address, or of a `wgmma` the index of the chunk among those that it reads.
    pub readers: u32,
    /// One bit for each unwritten byte from that address on.
    pub bytes: u16,
    /// There is none for a register that nothing wrote, and that went through local memory.
    pub origin: Option<Origin>,
}

impl Record {
    #[inline(always)]
    fn agents(&self) -> impl Iterator<Item = usize> + use<> {
        let base = self.base as usize;
        each(self.agents).map(move |offset| base + offset)
    }
}

impl Access {
    #[inline(always)]
    fn mask(&self) -> u16 {
        (((1u32 << self.bytes) - 1) << (self.address % 16)) as u16
    }

    #[cold]
    fn note_unwritten(&self, readers: u32, bytes: u16, reads: &mut Vec<UnwrittenRead>) {
        let origin = Origin {
            line: self.line,
            address: self.address / 16 * 16 + bytes.trailing_zeros(),
            is_tensor_memory: false,
        };
        reads.push(UnwrittenRead { readers, bytes: bytes >> (self.address % 16), origin: Some(origin) });
    }

    fn fault(&self, kind: FaultKind, bytes: u16, message: String) -> Box<Trap> {
        kind.at(self.thread % WARP, self.address / 16 * 16 + bytes.trailing_zeros(), message)
    }
}

/// Whether a store left the marked bytes of a chunk as they were.
fn unchanged([before, after]: [&[u32; 4]; 2], bytes: u16) -> bool {
    each(bytes.into()).all(|byte| (before[byte / 4] ^ after[byte / 4]) >> (byte % 4 * 8) & 0xFF == 0)
}

impl Monitor {
    #[inline(always)]
    fn chunk(&self, access: Access) -> usize {
        chunk_index(access.address, self.chunks_per_block)
    }

    /// The loads of one instruction. Lanes with the same address and the same clock are checked as one.
    pub fn read_by_lanes(
        &mut self,
        warp: usize,
        addresses: &Row,
        mut lanes: Lanes,
        bytes: u32,
        line: u32,
        unwritten: &mut Vec<UnwrittenRead>,
    ) -> Outcome {
        let clocks = &self.clocks[warp * WARP..][..WARP];
        let alike = clocks.iter().all(|clock| Rc::ptr_eq(clock, &clocks[0]));
        while lanes != 0 {
            let (lane, address) = (first(lanes), addresses[first(lanes)]);
            let same = if alike { equal_to(addresses, address) & lanes } else { 1 << lane };
            lanes &= !same;
            let access = Access { kind: Kind::Load, thread: warp * WARP + lane, address, bytes, line };
            // Only a lane's own work can be known to it alone, so two lanes speak for any number.
            if let bytes @ 1.. = self.check_read(access)? {
                access.note_unwritten(same, bytes, unwritten);
            }
            if let Some(other) = each(same).nth(1) {
                self.check_read(Access { thread: warp * WARP + other, ..access })?;
            }
            self.note_read(access, warp * WARP, same, self.now);
        }
        Ok(())
    }

    /// A read by one thread, or by the asynchronous operation that it issues, that needs every byte written.
    pub fn read(&mut self, access: Access) -> Outcome {
        match self.read_any(access)? {
            0 => Ok(()),
            unwritten => Err(unwritten_fault(access, unwritten)),
        }
    }

    /// Gives the bytes of the chunk that it reads and nothing wrote.
    #[inline(always)]
    fn read_any(&mut self, access: Access) -> Outcome<u16> {
        let unwritten = self.check_read(access)?;
        let (agent, time) = self.stamp(access.kind, access.thread);
        self.note_read(access, agent / WARP * WARP, 1 << (agent % WARP), time);
        Ok(unwritten)
    }

    /// The reads of whole chunks by a `wgmma`, which have to be in order for every thread of the warpgroup.
    pub fn read_by_warpgroup(
        &mut self,
        first_warp: usize,
        addresses: &[u32],
        line: u32,
    ) -> Outcome<Vec<UnwrittenRead>> {
        let (start, mut unwritten) = (first_warp * WARP, Vec::new());
        let mut threads: Vec<usize> = (start..start + WARPGROUP * WARP).collect();
        threads.iter().for_each(|&thread| self.issue(Queue::Multiplies, thread, line));
        threads.dedup_by(|a, b| Rc::ptr_eq(&self.clocks[*a], &self.clocks[*b]));
        for (index, &address) in (0..).zip(addresses) {
            let access = Access { kind: Kind::Multiply, thread: start, address, bytes: 16, line };
            threads[1..]
                .iter()
                .try_for_each(|&thread| self.check_read(Access { thread, ..access }).map(drop))?;
            if let bytes @ 1.. = self.read_any(access)? {
                access.note_unwritten(index, bytes, &mut unwritten);
            }
        }
        Ok(unwritten)
    }

    #[inline(always)]
    fn check_read(&self, access: Access) -> Outcome<u16> {
        let mut unwritten = access.mask();
        for record in &self.chunks[self.chunk(access)] {
            if record.kind.writes() && record.bytes & access.mask() != 0 {
                self.check_order(access, record)?;
                unwritten &= !record.bytes;
            }
        }
        Ok(unwritten)
    }

    /// Records a read, in place of the same agents' earlier ones.
    #[inline(always)]
    fn note_read(&mut self, access: Access, base: usize, agents: Lanes, time: u32) {
        let new = Record {
            time,
            agents,
            line: access.line,
            base: base as u32,
            bytes: access.mask(),
            kind: access.kind,
        };
        let chunk = self.chunk(access);
        let records = &mut self.chunks[chunk];
        let mut place = None;
        for (index, record) in records.iter_mut().enumerate() {
            if (record.base, record.bytes, record.kind) == (new.base, new.bytes, new.kind) {
                record.agents &= !agents;
                if record.agents == 0 || record.time == new.time {
                    place = place.or(Some(index));
                }
            }
        }
        match place {
            Some(index) => records[index] = Record { agents: records[index].agents | agents, ..new },
            None => records.push(new),
        }
    }

    /// A write, with the chunk's contents before and after it.
    pub fn write(&mut self, access: Access, contents: [&[u32; 4]; 2]) -> Outcome {
        let (mask, mut unwritten) = (access.mask(), access.mask());
        let chunk = self.chunk(access);
        let mut records = std::mem::take(&mut self.chunks[chunk]);
        for record in records.iter_mut().filter(|record| record.bytes & mask != 0) {
            if record.kind.writes() {
                unwritten &= !record.bytes;
            }
            if self.in_order(access, record) {
                record.bytes &= !mask;
                continue;
            }
            // These stay on record, so that a later access has to be in order after both.
            let harmless = match (record.kind, access.kind) {
                (Kind::Atomic, Kind::Atomic) => true,
                (Kind::Store | Kind::Copy, Kind::Store | Kind::Copy) => {
                    unchanged(contents, record.bytes & mask)
                }
                _ => false,
            };
            if !harmless {
                return Err(self.order_fault(access, record));
            }
        }
        if access.kind == Kind::Atomic && unwritten != 0 {
            return Err(unwritten_fault(access, unwritten));
        }
        records.retain(|record| record.bytes != 0 && record.agents != 0);
        let (agent, time) = self.stamp(access.kind, access.thread);
        let (base, agents) = ((agent / WARP * WARP) as u32, 1 << (agent % WARP));
        let new = Record { time, agents, line: access.line, base, bytes: mask, kind: access.kind };
        match records.last_mut() {
            Some(last) if (last.time, last.base, last.bytes, last.kind) == (time, base, mask, new.kind) => {
                last.agents |= agents
            }
            _ => records.push(new),
        }
        self.chunks[chunk] = records;
        Ok(())
    }

    #[inline(always)]
    fn check_order(&self, access: Access, record: &Record) -> Outcome {
        if self.in_order(access, record) { Ok(()) } else { Err(self.order_fault(access, record)) }
    }

    #[inline(always)]
    fn in_order(&self, access: Access, record: &Record) -> bool {
        let needs_fence = access.kind.in_async_proxy()
            && record.kind.writes()
            && !record.kind.in_async_proxy()
            && record.kind != Kind::Allocate;
        !is_reserved(access, record)
            && record.agents().all(|agent| {
                self.covers(access, record, agent)
                    && (!needs_fence || self.clocks[access.thread].fenced.get(agent) >= record.time)
            })
    }

    /// Whether one agent's part of a record is over.
    #[inline(always)]
    fn covers(&self, access: Access, record: &Record, agent: usize) -> bool {
        self.knows(access.thread, record.kind.queue(), agent, record.time)
            || self.covers_signal(access.thread, record, agent)
    }

    /// An mbarrier's own operations need less than a release, and so does what comes before `fence.mbarrier_init`.
    #[cold]
    fn covers_signal(&self, thread: usize, record: &Record, agent: usize) -> bool {
        let clock = &self.clocks[thread];
        let (fenced, has_executed) =
            (clock.progress.initialised.get(agent), clock.has_executed(agent, record.time));
        match record.kind {
            // CUTLASS's thread sets one more up after its last fence.
            Kind::Init => fenced >= record.time || fenced > 0 && has_executed,
            Kind::Signal => has_executed,
            // Triton has another block overwrite the address of its tensor memory, which its threads have read.
            Kind::Allocate | Kind::Load => fenced >= record.time,
            _ => false,
        }
    }

    #[cold]
    fn order_fault(&self, access: Access, record: &Record) -> Box<Trap> {
        let unknown = record.agents().find(|&agent| !self.covers(access, record, agent));
        let agent = unknown.or(record.agents().next()).unwrap_or_default();
        let thread = agent % self.threads;
        let who = if record.kind.signals() || record.kind == Kind::Multiply {
            String::new()
        } else if self.threads == self.threads_per_block {
            format!(" by thread {thread}")
        } else {
            format!(" by thread {} of rank {}", thread % self.threads_per_block, self.rank(thread))
        };
        let (this, other) =
            (access.kind.name(), format!("the {}{who} at line {}", record.kind.name(), record.line));
        let (kind, message) = if is_reserved(access, record) {
            (
                FaultKind::Undefined,
                format!("this {this} touches an mbarrier that is still valid after {other}"),
            )
        } else if unknown.is_none() {
            (FaultKind::MissingFence, format!("no fence.proxy.async comes between {other} and this {this}"))
        } else if record.kind.queue().is_some() || record.kind.signals() {
            (FaultKind::InFlight, format!("{other} may not be done: no wait for it comes before this {this}"))
        } else {
            (FaultKind::Race, format!("no barrier orders this {this} and {other}"))
        };
        access.fault(kind, record.bytes & access.mask(), message)
    }
}

#[inline(always)]
fn is_reserved(access: Access, record: &Record) -> bool {
    record.kind == Kind::Init && !matches!(access.kind, Kind::Signal | Kind::Invalidate)
}

#[cold]
fn unwritten_fault(access: Access, bytes: u16) -> Box<Trap> {
    let message = format!(
        "nothing wrote this shared memory before this {}, or a barrier is missing",
        access.kind.name()
    );
    access.fault(FaultKind::Unwritten, bytes, message)
}
