//! A kernel after decoding: each instruction is a closure over the slots of its operands.

use std::ops::Range;

use crate::Class;
use crate::error::Outcome;
use crate::lanes::Lanes;
use crate::machine::{Cluster, Registers, Step, Warp};
use crate::syntax::{Limits, Target, Type};

/// A row of the register file. A 64-bit value takes two: its low words, then its high words.
pub type Slot = u32;

/// A register, or a literal that has been given one, as an instruction views it.
#[derive(Clone, Copy)]
pub struct Value {
    pub slot: Slot,
    pub ty: Type,
    /// Written `!p`.
    pub negated: bool,
}

impl Value {
    /// The slots that it takes.
    pub fn slots(self) -> Range<Slot> {
        self.slot..self.slot + self.ty.bits().div_ceil(32)
    }
}

pub struct Program {
    pub name: String,
    pub target: Target,
    pub limits: Limits,
    /// Where each parameter lies in the parameter space.
    pub params: Vec<Range<usize>>,
    pub static_shared_bytes: u32,
    pub local_bytes: u32,
    pub instructions: Vec<Instruction>,
    /// The name of the register in each slot, for messages.
    pub slot_names: Vec<Box<str>>,
    pub presets: Vec<(Slot, Preset)>,
    pub has_wgmma: bool,
}

impl Program {
    /// The first instruction on a line.
    pub fn at_line(&self, line: u32) -> usize {
        self.instructions.iter().position(|instruction| instruction.line == line).unwrap_or(0)
    }
}

/// What a slot holds before the first instruction. Literals and special registers are slots like any other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Preset {
    Word(u32),
    Wide(u64),
    /// The address of the module's variable with this index.
    Variable(usize),
    /// The address of the shared variable at this offset.
    Shared(u64),
    DynamicShared,
    Special(Special),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Special {
    Thread(usize),
    BlockExtent(usize),
    Block(usize),
    GridExtent(usize),
    Cluster(usize),
    ClusterCount(usize),
    BlockInCluster(usize),
    ClusterExtent(usize),
    Rank,
    RankCount,
    Lane,
    Warp,
    /// The lanes below, equal to and above this one, as chosen.
    LaneMask([bool; 3]),
    /// Blocks are dealt out to the multiprocessors in turn.
    Multiprocessor,
    Multiprocessors,
    DynamicSharedBytes,
    SharedBytes,
    IsClusterExplicit,
}

pub struct Instruction {
    pub op: Op,
    pub guard: Option<Value>,
    pub members: Members,
    pub flow: Flow,
    pub reads: Box<[Slot]>,
    pub writes: Box<[Slot]>,
    pub class: Class,
    pub line: u32,
    pub opcode: Box<str>,
}

type Compute = dyn Fn(&mut Registers, Lanes) + Send + Sync;
type Effect = dyn Fn(&mut Warp, &mut Cluster, Lanes) -> Outcome<Step> + Send + Sync;
type Warpgroup = dyn Fn(&mut [Warp], &mut Cluster) -> Outcome + Send + Sync;

pub enum Op {
    /// Touches only registers, and cannot fail.
    Compute(Box<Compute>),
    Effect(Box<Effect>),
    /// Runs once, when the four warps of a warpgroup have all reached it.
    Warpgroup(Box<Warpgroup>),
    /// To a label while decoding, and to an instruction's index afterwards.
    Branch {
        to: usize,
        uniform: bool,
    },
    /// `brx.idx`: each lane branches to the target that its index picks.
    Table {
        index: Slot,
        targets: Vec<usize>,
    },
    Exit,
}

impl Op {
    pub fn compute(work: impl Fn(&mut Registers, Lanes) + Send + Sync + 'static) -> Self {
        Self::Compute(Box::new(work))
    }

    /// An effect that never has to wait.
    pub fn effect(work: impl Fn(&mut Warp, &mut Cluster, Lanes) -> Outcome + Send + Sync + 'static) -> Self {
        Self::waiting(move |warp, cluster, lanes| work(warp, cluster, lanes).map(|()| Step::Next))
    }

    pub fn waiting(
        work: impl Fn(&mut Warp, &mut Cluster, Lanes) -> Outcome<Step> + Send + Sync + 'static,
    ) -> Self {
        Self::Effect(Box::new(work))
    }

    pub fn nothing() -> Self {
        Self::compute(|_, _| ())
    }
}

/// The lanes that must execute an instruction together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Members {
    Any,
    /// Every lane that has not exited.
    Live,
    /// All 32.
    Full,
    /// Those named by the `membermask` in this slot that have not exited.
    Mask(Slot),
}

/// What an instruction does with a register that nothing wrote, or that holds unwritten shared memory.
///
/// Compilers compute on such values and then discard the result, so only a use with an effect is a fault.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// Its results count as unwritten too.
    Propagate,
    /// The same in all its lanes, since each result depends on them all.
    Spread,
    /// It faults.
    Use,
    /// It picks among its sources, and keeps track itself.
    Pick,
}
