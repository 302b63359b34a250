//! Hazards in a warp's registers: values that nothing wrote, and registers that a `wgmma` is using.

use crate::FaultKind;
use crate::error::{Outcome, Trap};
use crate::lanes::{ALL, Lanes, first};
use crate::program::{Flow, Instruction, Op, Program, Slot, Value};

#[derive(Clone, Copy, Default)]
struct Sharing {
    /// The `wgmma` group that last used the register, counted from 1.
    group: u32,
    /// How many `wgmma.fence` had been executed when an ordinary instruction last touched it.
    touched: u32,
}

pub struct RegisterMonitor {
    /// For each slot, the lanes whose value was written, from values that were.
    written: Vec<Lanes>,
    sharing: Vec<Sharing>,
    fences: u32,
    committed: u32,
    finished: u32,
}

impl RegisterMonitor {
    pub fn new(slots: usize) -> Self {
        Self {
            written: vec![0; slots],
            sharing: vec![Sharing::default(); slots],
            fences: 0,
            committed: 0,
            finished: 0,
        }
    }

    pub fn reset(&mut self) {
        self.written.fill(0);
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

    #[inline(always)]
    pub fn require_written(&self, program: &Program, slot: Slot, lanes: Lanes) -> Outcome {
        #[cold]
        fn fault(name: &str, lanes: Lanes) -> Box<Trap> {
            let message =
                format!("nothing wrote {name}, or it was computed from a register that nothing wrote");
            FaultKind::Unwritten.by(first(lanes), message)
        }
        match lanes & !self.written(slot) {
            0 => Ok(()),
            missing => Err(fault(&program.slot_names[slot as usize], missing)),
        }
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
        if let Some(guard) = instruction.guard {
            self.require_written(program, guard.slot, present)?;
        }
        if program.has_wgmma && lanes != 0 && !matches!(instruction.op, Op::Warpgroup(_)) {
            self.touch(program, instruction, lanes)?;
        }
        if instruction.flow == Flow::Pick {
            return Ok(());
        }
        let written = instruction.reads.iter().fold(ALL, |written, &slot| written & self.written(slot));
        if lanes & !written != 0 && instruction.flow == Flow::Use {
            instruction.reads.iter().try_for_each(|&slot| self.require_written(program, slot, lanes))?;
        }
        instruction.writes.iter().for_each(|&slot| self.set_written(slot, lanes, written));
        Ok(())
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

    /// Hands registers to a `wgmma`, until a wait for its group.
    pub fn lend(&mut self, program: &Program, values: &[Value], is_read: bool) -> Outcome {
        for &Value { slot, .. } in values {
            if is_read {
                self.require_written(program, slot, ALL)?;
            }
            self.set_written(slot, ALL, ALL);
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
