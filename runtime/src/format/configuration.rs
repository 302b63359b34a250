//! A configuration: when it is legal, and what it launches.

use serde::{Deserialize, Serialize};

use super::{Access, Contract, Expr, Frame, Launch, Memory, Step, Value, Var, require};
use crate::{error::Result, types::Algorithm};

/// One way to do an operation. It says all that the runtime needs, which knows no kernel.
// Packs hold the reference of a user's operation as this type in JSON, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Configuration {
    /// The tunable parameters, as one line of `name=value`.
    pub params: String,
    /// Conditions on the call that must all be non-zero.
    pub guards: Vec<Expr>,
    /// Values that the steps use, stored from [`Var::FIRST_DERIVED`] on. Each may read the earlier
    /// ones. A call for which one overflows is not legal.
    pub derived: Vec<Expr>,
    /// The scratch memory that the steps need, in bytes.
    pub workspace_bytes: Value,
    /// What runs on each call, in order.
    pub steps: Vec<Step>,
    /// The size of what the preparation leaves for the steps.
    pub prepared_bytes: Value,
    /// What runs before the steps, and may run once for many calls. It has no workspace.
    pub preparation: Vec<Step>,
    /// The position among [`Configuration::launches`] of the one that does the work.
    #[serde(default)]
    pub main_launch: u16,
    /// How it computes, if its operation has several algorithms.
    #[serde(default)]
    pub algorithm: Option<Algorithm>,
    /// Where its results were found right. The runtime does not read it.
    #[serde(default)]
    pub verified: Verified,
}

/// Where a configuration's results were compared with a reference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Verified {
    /// Nowhere.
    #[default]
    No,
    /// On the emulator or on a GPU. Format 1 does not say which.
    Somewhere,
    /// On the emulator.
    OnEmulator,
    /// On a real GPU.
    OnGpu,
}

/// The memory of one call, besides its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Needs {
    pub workspace_bytes: u64,
    /// What the caller keeps between calls.
    pub prepared_bytes: u64,
    /// If each call prepares for itself, where in the workspace it does.
    pub prepared_at: Option<u64>,
}

impl Configuration {
    /// The most derived values. They leave the frame's last variable alone.
    pub const MAX_DERIVED: usize = Frame::LEN - 1 - Var::FIRST_DERIVED.0 as usize;

    /// The steps that run a kernel, and after them those of the preparation.
    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        self.steps.iter().chain(&self.preparation).filter_map(|step| match step {
            Step::Launch(launch) => Some(launch),
            Step::ZeroWorkspace(_) | Step::Zero(..) => None,
        })
    }

    /// The index of the kernel that does the work. The others are small, and shared by many configurations.
    pub fn main_kernel(&self) -> Option<u32> {
        self.launches().nth(self.main_launch.into()).map(|launch| launch.kernel)
    }

    /// A copy to compare with others: where it was verified does not change what it runs.
    pub fn unverified(&self) -> Self {
        Self { verified: Verified::No, ..self.clone() }
    }

    /// Changes the index of every kernel, as moving the configuration into a pack must.
    pub fn renumber_kernels(&mut self, mut new_index: impl FnMut(u32) -> u32) {
        for step in self.steps.iter_mut().chain(&mut self.preparation) {
            if let Step::Launch(launch) = step {
                launch.kernel = new_index(launch.kernel);
            }
        }
    }

    /// Whether the configuration is legal for the call. If so, its derived values are in `frame`.
    #[inline]
    pub fn admit(&self, frame: &mut Frame) -> bool {
        self.admit_without(frame, 0)
    }

    /// The same in less time, if the derived values that have a bit in `skipped` are only arguments, and not wanted.
    #[inline]
    pub fn admit_without(&self, frame: &mut Frame, skipped: u64) -> bool {
        if !self.guards.iter().all(|guard| guard.eval(frame).is_some_and(|value| value != 0)) {
            return false;
        }
        for (expr, index) in self.derived.iter().zip(0..64).filter(|(_, index)| skipped >> index & 1 == 0) {
            let Some(value) = expr.eval(frame) else { return false };
            frame.set(Var(Var::FIRST_DERIVED.0 + index), value);
        }
        self.fits_workspace(frame)
            && self.limits().all(|(value, most)| (0..=frame.get(most)).contains(&frame.get(value)))
    }

    /// Each size of a launch that a GPU limits, with the most that it may be.
    pub(super) fn limits(&self) -> impl Iterator<Item = (Value, Value)> {
        let [long, short] = [i32::MAX.into(), u16::MAX.into()].map(Value::Const);
        self.launches().flat_map(move |&Launch { grid: [x, y, z], shared_bytes, .. }| {
            [(shared_bytes, Var::SHARED_BYTES.into()), (x, long), (y, short), (z, short)]
        })
    }

    #[inline]
    pub(crate) fn fits_workspace(&self, frame: &Frame) -> bool {
        self.memory(frame)
            .is_some_and(|memory| memory.workspace_bytes <= frame.get(Var::WORKSPACE_LIMIT) as u64)
    }

    /// What the caller must provide for an admitted call.
    #[inline]
    pub(crate) fn memory(&self, frame: &Frame) -> Option<Needs> {
        let [scratch, prepared] = [self.workspace_bytes, self.prepared_bytes].map(|bytes| frame.get(bytes));
        let (scratch, prepared) = (u64::try_from(scratch).ok()?, u64::try_from(prepared).ok()?);
        Some(if prepared == 0 || frame.get(Var::IS_PREPARED) != 0 {
            Needs { workspace_bytes: scratch, prepared_bytes: prepared, prepared_at: None }
        } else {
            let at = scratch.next_multiple_of(256);
            Needs { workspace_bytes: at.checked_add(prepared)?, prepared_bytes: 0, prepared_at: Some(at) }
        })
    }

    pub(super) fn validate(&self, kernels: usize, contract: &Contract) -> Result<()> {
        let first = usize::from(Var::FIRST_DERIVED.0);
        let known_after = |derived: usize| move |var: Var| usize::from(var.0) < first + derived;
        require(self.derived.len() <= Self::MAX_DERIVED, "a configuration derives too many values")?;
        require(self.guards.iter().all(|guard| guard.reads_only(&known_after(0))), "a guard reads ahead")?;
        for (index, expr) in self.derived.iter().enumerate() {
            require(expr.reads_only(&known_after(index)), "a derived value reads ahead")?;
        }
        let known = |value: &Value| Expr::from(*value).reads_only(&known_after(self.derived.len()));
        require(
            known(&self.workspace_bytes) && known(&self.prepared_bytes),
            "a workspace size is undefined",
        )?;
        require(
            !self
                .preparation
                .iter()
                .any(|step| step.uses(Memory::Workspace) || step.uses(Memory::AlignedWorkspace)),
            "a preparation has a workspace",
        )?;
        require(
            self.main_launch == 0 || self.main_kernel().is_some(),
            "a configuration's main launch is missing",
        )?;
        for step in self.steps.iter().chain(&self.preparation) {
            step.validate(kernels, &known)?;
            if let Some(Memory::Operand(place)) = step.zeroes().map(|(start, _)| start.memory) {
                let is_output =
                    contract.operands.iter().any(|one| one.place == place && one.access != Access::In);
                require(is_output, "a memset is of an input")?;
            }
        }
        Ok(())
    }
}
