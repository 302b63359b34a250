//! Hazards in a warp's registers: values that nothing wrote, and registers that a `wgmma` is using.

use std::collections::BTreeMap;
use std::ops::Range;

use super::UnwrittenRead;
use crate::FaultKind;
use crate::error::{Outcome, Trap};
use crate::lanes::{ALL, Lanes, first};
use crate::program::{Flow, Instruction, Members, Op, Program, Slot, Value};

#[derive(Clone, Copy, Default)]
struct Sharing {
    /// The `wgmma` group that last used the register, counted from 1.
    group: u32,
    /// How many `wgmma.fence` had been executed when an ordinary instruction last touched it.
    touched: u32,
}

/// Where shared or tensor memory that nothing wrote was read.
#[derive(Clone, Copy)]
pub struct Origin {
    pub line: u32,
    pub address: u32,
    pub is_tensor_memory: bool,
}

pub struct RegisterMonitor {
    /// For each slot, the lanes whose value was written, from values that were.
    written: Vec<Lanes>,
    /// For each slot, a read that its unwritten lanes stem from. It is empty until the warp makes one.
    origins: Vec<Option<Origin>>,
    /// The bytes of the warp's local memory that hold something unwritten.
    spilled: BTreeMap<usize, Option<Origin>>,
    sharing: Vec<Sharing>,
    fences: u32,
    committed: u32,
    finished: u32,
}

impl RegisterMonitor {
    pub fn new(slots: usize) -> Self {
        Self {
            written: vec![0; slots],
            origins: Vec::new(),
            spilled: BTreeMap::new(),
            sharing: vec![Sharing::default(); slots],
            fences: 0,
            committed: 0,
            finished: 0,
        }
    }

    pub fn reset(&mut self) {
        self.written.fill(0);
        self.origins.clear();
        self.spilled.clear();
        self.sharing.fill(Sharing::default());
        (self.fences, self.committed, self.finished) = (0, 0, 0);
    }

    #[inline(always)]
    pub fn written(&self, slot: Slot) -> Lanes {
        self.written[slot as usize]
    }

    #[inline(always)]
    pub fn set_written(&mut self, slot: Slot, lanes: Lanes, written: Lanes) {
        let state = &mut self.written[slot as usize];
        *state = *state & !lanes | written & lanes;
    }

    /// The lanes in which all of these are written.
    #[inline(always)]
    pub fn all_written(&self, values: &[Value]) -> Lanes {
        values.iter().fold(ALL, |written, value| written & self.written(value.slot))
    }

    /// Notes that these lanes of a register hold, or were computed from, memory that nothing wrote.
    #[cold]
    pub fn taint(&mut self, slot: Slot, lanes: Lanes, origin: Option<Origin>) {
        self.set_written(slot, lanes, 0);
        if let Some(origin) = origin.filter(|_| lanes != 0) {
            self.origins.resize(self.written.len(), None);
            // Of one instruction's reads the first stays, as a fault names the first lane.
            let known = &mut self.origins[slot as usize];
            *known = known.filter(|known| known.line == origin.line).or(Some(origin));
        }
    }

    /// Notes that these bytes of local memory have got an unwritten lane of a register.
    pub fn spill(&mut self, slot: Slot, bytes: Range<usize>) {
        let origin = self.origin(slot);
        self.spilled.extend(bytes.map(|byte| (byte, origin)));
    }

    pub fn overwrite_local(&mut self, bytes: Range<usize>) {
        if !self.spilled.is_empty() {
            bytes.for_each(|byte| _ = self.spilled.remove(&byte));
        }
    }

    /// Lists the unwritten bytes among those that a lane loads from local memory.
    pub fn read_local(&self, lane: usize, bytes: Range<usize>, reads: &mut Vec<UnwrittenRead>) {
        let read = |(&byte, &origin): (&usize, _)| UnwrittenRead {
            readers: 1 << lane,
            bytes: 1 << (byte - bytes.start),
            origin,
        };
        reads.extend(self.spilled.range(bytes.clone()).map(read));
    }

    pub fn origin(&self, slot: Slot) -> Option<Origin> {
        self.origins.get(slot as usize).copied().flatten()
    }

    #[inline(always)]
    pub fn require_written(&self, program: &Program, slot: Slot, lanes: Lanes) -> Outcome {
        match lanes & !self.written(slot) {
            0 => Ok(()),
            missing => Err(self.fault(program, slot, first(missing))),
        }
    }

    #[cold]
    fn fault(&self, program: &Program, slot: Slot, lane: usize) -> Box<Trap> {
        let name = &program.slot_names[slot as usize];
        let message = match self.origin(slot) {
            None => format!("nothing wrote {name}, or it was computed from a register that nothing wrote"),
            Some(Origin { line, address, is_tensor_memory }) => format!(
                "{name} depends on {} memory that line {line} read, such as address {address:#x}: \
                 nothing wrote it before, or a barrier is missing",
                if is_tensor_memory { "tensor" } else { "shared" }
            ),
        };
        FaultKind::Unwritten.by(lane, message)
    }

    /// Checks an instruction that `present` lanes have reached, and that `lanes` of them are about to execute.
    #[inline(always)]
    pub fn check(
        &mut self,
        program: &Program,
        instruction: &Instruction,
        present: Lanes,
        lanes: Lanes,
    ) -> Outcome {
        if !self.origins.is_empty() {
            self.trace(instruction, present);
        }
        let undecided = instruction.guard.map_or(0, |guard| present & !self.written(guard.slot));
        if undecided != 0 {
            self.check_undecided(program, instruction, undecided)?;
        }
        if program.has_wgmma && lanes != 0 && !matches!(instruction.op, Op::Warpgroup(_)) {
            self.touch(program, instruction, lanes)?;
        }
        if instruction.flow == Flow::Pick {
            return Ok(());
        }
        let mut written =
            instruction.reads.iter().fold(!undecided, |written, &slot| written & self.written(slot));
        if lanes & !written != 0 {
            match instruction.flow {
                Flow::Use => instruction
                    .reads
                    .iter()
                    .try_for_each(|&slot| self.require_written(program, slot, lanes))?,
                Flow::Spread => written = 0,
                _ => {}
            }
        }
        instruction.writes.iter().for_each(|&slot| self.set_written(slot, lanes | undecided, written));
        Ok(())
    }

    /// An unwritten guard only spoils the result of a plain computation. Before anything else it is a branch.
    #[cold]
    fn check_undecided(&self, program: &Program, instruction: &Instruction, lanes: Lanes) -> Outcome {
        let is_plain = instruction.flow == Flow::Propagate && instruction.members == Members::Any;
        match instruction.guard {
            Some(guard) if !is_plain => self.require_written(program, guard.slot, lanes),
            _ => Ok(()),
        }
    }

    /// Passes an origin on from an instruction's sources to its results.
    #[cold]
    fn trace(&mut self, instruction: &Instruction, lanes: Lanes) {
        let sources = instruction.reads.iter().copied().chain(instruction.guard.map(|guard| guard.slot));
        let origin =
            sources.filter(|&slot| lanes & !self.written(slot) != 0).find_map(|slot| self.origin(slot));
        for &slot in &instruction.writes {
            if origin.is_some() || self.written(slot) == ALL {
                self.origins[slot as usize] = origin;
            }
        }
    }

    fn touch(&mut self, program: &Program, instruction: &Instruction, lanes: Lanes) -> Outcome {
        for &slot in instruction.reads.iter().chain(&instruction.writes) {
            let sharing = &mut self.sharing[slot as usize];
            if sharing.group > self.finished {
                let name = &program.slot_names[slot as usize];
                let message = format!("a wgmma may still be using {name}: no wgmma.wait_group covers it");
                return Err(FaultKind::InFlight.by(first(lanes), message));
            }
            sharing.touched = self.fences;
        }
        Ok(())
    }

    /// Hands registers to a `wgmma`, until a wait for its group. Unwritten shared memory in them stays unwritten.
    pub fn lend(&mut self, program: &Program, values: &[Value], is_read: bool) -> Outcome {
        for &Value { slot, .. } in values {
            if !is_read {
                self.set_written(slot, ALL, ALL);
            } else if self.written(slot) != ALL && self.origin(slot).is_none() {
                self.require_written(program, slot, ALL)?;
            }
            let sharing = &mut self.sharing[slot as usize];
            if sharing.touched == self.fences {
                let name = &program.slot_names[slot as usize];
                let message =
                    format!("no wgmma.fence comes between the last other use of {name} and this wgmma");
                return Err(FaultKind::MissingFence.by(0, message));
            }
            sharing.group = self.committed + 1;
        }
        Ok(())
    }

    pub fn fence(&mut self) {
        self.fences += 1;
    }

    pub fn commit(&mut self) {
        self.committed += 1;
    }

    pub fn wait(&mut self, pending: u32) {
        self.finished = self.finished.max(self.committed.saturating_sub(pending));
    }
}
