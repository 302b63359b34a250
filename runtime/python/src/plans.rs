//! A built-in operation's buffers, and the plans that a thread has made lately.
//!
//! A model repeats a few problems, and to plan one takes about as long as all the rest of a call.

use std::{cell::RefCell, ptr, thread::LocalKey};

use kernelpack::{
    Buffer, Plan, Problem,
    cuda::{Kernels, RawOperands},
    format::{alignment, operands},
};

use crate::{device::Queue, error::Result, packs};

const MOST_PLANS: usize = 16;

#[derive(Clone, Copy)]
pub struct Buffers {
    pub raw: RawOperands,
    /// For each place, and 0 where there is no buffer. A plan depends on nothing else about them.
    alignments: Alignments,
}

type Alignments = [u8; operands::NAMES.len()];

impl Buffers {
    pub const NONE: Self = Self { raw: RawOperands::NONE, alignments: [0; _] };

    #[inline]
    pub fn set(&mut self, place: u8, buffer: Buffer) {
        *self.raw.place(place).expect("it is a schema's") = Some(buffer);
        self.alignments[usize::from(place)] = alignment(buffer.address()) as u8;
    }
}

/// A plan, with all that it depends on.
pub struct Planned<P> {
    problem: P,
    alignments: Alignments,
    pub kernels: &'static Kernels,
    pub plan: Box<Plan>,
}

impl<P: Problem + Copy + PartialEq> Planned<P> {
    pub fn new(kernels: &'static Kernels, problem: &P, buffers: &Buffers) -> Result<Self> {
        let plan = Box::new(kernels.plan_for(*problem, &buffers.raw)?);
        Ok(Self { problem: *problem, alignments: buffers.alignments, kernels, plan })
    }

    pub fn serves(&self, kernels: &Kernels, problem: &P, buffers: &Buffers) -> bool {
        self.problem == *problem && self.alignments == buffers.alignments && ptr::eq(self.kernels, kernels)
    }

    /// # Safety
    ///
    /// As for [`Kernels::launch`].
    pub unsafe fn launch(&self, queue: &Queue, operands: &RawOperands) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.kernels.launch_or_allocate(queue.stream.into(), &self.plan, operands)? };
        packs::record(|recorder| recorder.add(self.kernels.planner(), &self.plan));
        Ok(())
    }
}

/// The latest is the last.
pub type Recent<P> = RefCell<Vec<Planned<P>>>;

/// Launches a problem, with a recent plan if there is one.
///
/// # Safety
///
/// As for [`Kernels::launch`].
pub unsafe fn launch<P: Problem + Copy + PartialEq>(
    recent: &'static LocalKey<Recent<P>>,
    queue: &Queue,
    problem: &P,
    buffers: &Buffers,
) -> Result<()> {
    let kernels = packs::Packs::current()?.on(queue.device)?;
    recent.with_borrow_mut(|recent| {
        let known = recent.iter().rposition(|one| one.serves(kernels, problem, buffers));
        if known.is_none() {
            recent.drain(..recent.len().saturating_sub(MOST_PLANS - 1));
            recent.push(Planned::new(kernels, problem, buffers)?);
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { recent[known.unwrap_or(recent.len() - 1)].launch(queue, &buffers.raw) }
    })
}
