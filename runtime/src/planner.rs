//! Choosing a configuration: a pure function of pack, GPU and problem.

use std::slice;

use crate::{
    Choice, Error, Gpu, Match, Pack, Plan, Problem, Reason, Result, Source,
    binding::{Binding, Bound},
    format::{Call, Configuration, Frame, Table},
};

/// The tables of one or several packs, for one kind of GPU. Planning calls no driver, allocates
/// nothing and takes no lock.
///
/// The planner of a `Kernels` starts sooner: it decodes each table only for its first plan, or in `prepare`,
/// and allocates that once.
#[derive(Debug)]
pub struct Planner {
    binding: Binding,
}

impl Planner {
    /// Takes, for each signature, the table of the most alike GPU whose kernels run on this one.
    pub fn new(pack: &Pack, gpu: Gpu) -> Result<Self> {
        Self::with_packs(slice::from_ref(pack), gpu)
    }

    /// As [`Planner::new`], for several packs. A signature goes to the table with the best [`Match`], then to
    /// that of the nearest compute capability, and then to the first pack. So a pack of your own can stand
    /// before a shipped one, and packs for other GPUs can stand anywhere.
    pub fn with_packs(packs: &[Pack], gpu: Gpu) -> Result<Self> {
        let planner = Self::on_demand(packs, gpu)?;
        planner.binding.tables().try_for_each(|table| table.map(drop))?;
        Ok(planner)
    }

    /// The GPU that is planned for.
    pub fn gpu(&self) -> Gpu {
        self.binding.gpu
    }

    /// The packs, in the order in which they were given. [`Choice::pack`] is a position among them.
    pub fn packs(&self) -> &[Pack] {
        &self.binding.packs
    }

    /// How well the packs suit the GPU: the best match among their tables. A [`Choice`] has that of its own.
    pub fn gpu_match(&self) -> Match {
        self.binding.gpu_match()
    }

    /// The same planner, but strict: a problem whose table matches worse than this is an [`Error::PoorMatch`].
    /// If that would be every problem, so is this call. A requirement is never loosened.
    pub fn require(mut self, required: Match) -> Result<Self> {
        self.binding.required = self.binding.required.min(required);
        self.binding.accept(self.gpu_match(), None).map(|()| self)
    }

    /// Which configuration would run the problem.
    pub fn choose(&self, problem: &impl Problem) -> Result<Choice> {
        let mut call = Call::default();
        call.describe(problem, &self.binding.gpu)?;
        choose(self.bound(call.signature)?, &mut call.frame).ok_or_else(|| none_is_legal(&call))
    }

    /// Decides all about the problem's launches.
    pub fn plan(&self, problem: &impl Problem) -> Result<Plan> {
        self.plan_by(problem, choose)
    }

    /// As [`Planner::plan`], for a workspace that may be smaller than the problem's limit. If nothing fits, it is
    /// the usual plan, whose launch then says how much is needed.
    #[cfg(feature = "cudarc-0_19")]
    pub(crate) fn plan_within(&self, problem: &impl Problem, workspace_bytes: u64) -> Result<Plan> {
        self.plan_by(problem, |bound, frame| {
            let limit = crate::format::Var::WORKSPACE_LIMIT;
            frame.set(limit, frame.get(limit).cast_unsigned().min(workspace_bytes).cast_signed());
            choose(bound, frame)
        })
        .or_else(|_| self.plan(problem))
    }

    /// The tunable parameters of a choice, as `kernelpack dump --format params` prints them. The line is for
    /// people and for that command, and its words differ from kernel to kernel.
    pub fn params(&self, choice: Choice) -> Option<&str> {
        self.configuration(choice).map(|configuration| configuration.params.as_str())
    }

    /// Where the timings came from that a choice rests on.
    pub fn timing_source(&self, choice: Choice) -> Option<Source> {
        self.table(choice).map(|table| table.source)
    }

    #[inline]
    fn plan_by(
        &self,
        problem: &impl Problem,
        choose: impl FnOnce(&Bound, &mut Frame) -> Option<Choice>,
    ) -> Result<Plan> {
        let (mut call, gpu) = (Call::default(), self.binding.gpu);
        call.describe(problem, &gpu)?;
        let bound = self.bound(call.signature)?;
        let Some(choice) = choose(bound, &mut call.frame) else { return Err(none_is_legal(&call)) };
        match bound.configuration(choice.configuration).and_then(|chosen| chosen.memory(&call.frame)) {
            Some(needs) => Ok(Plan { call, choice, needs, pack_checksum: bound.pack.checksum(), gpu }),
            None => Err(none_is_legal(&call)),
        }
    }

    #[inline]
    pub(crate) fn bound(&self, signature: &'static str) -> Result<&Bound> {
        self.binding.for_signature(signature)
    }

    /// The configuration of a plan, if the plan is this planner's to launch.
    pub(crate) fn resolve(&self, plan: &Plan) -> Result<&Configuration> {
        let is_ours = |bound: &&Bound| plan.pack_checksum == bound.pack.checksum() && plan.gpu == self.gpu();
        let bound = self.binding.for_choice(plan.choice).filter(is_ours).ok_or(Error::ForeignPlan)?;
        self.binding.accept(bound.offer.gpu_match, Some(plan.call.signature))?;
        bound.configuration(plan.choice.configuration).ok_or(Error::ForeignPlan)
    }
}

fn choose(bound: &Bound, frame: &mut Frame) -> Option<Choice> {
    let Table { tree, shape, pins, .. } = &bound.table;
    if !pins.is_empty()
        && let Some(pinned) =
            bound.pack.index().pinned(bound.offer.table, shape.iter().map(|var| frame.get(*var)))
        && bound.admits(pinned, frame)
    {
        return Some(bound.choice(pinned, Reason::Pinned));
    }
    let leaf = bound.leaf(frame).unwrap_or_default();
    let mut first_legal = |ranking: &[u16], reason| {
        ranking.iter().find(|&&index| bound.admits(index, frame)).map(|&index| bound.choice(index, reason))
    };
    first_legal(leaf, Reason::Predicted).or_else(|| first_legal(&tree.robust, Reason::Robust))
}

fn none_is_legal(call: &Call) -> Error {
    Error::NoConfiguration { signature: call.signature }
}

/// For the builder; see [`crate::format`].
#[doc(hidden)]
impl Planner {
    /// A planner that decodes each table for its first plan, which then allocates. An application
    /// uses a few of a shipped pack's signatures, and starts sooner so.
    pub fn on_demand(packs: &[Pack], gpu: Gpu) -> Result<Self> {
        Ok(Self { binding: Binding::new(packs, gpu)? })
    }

    /// The table that a choice was made in.
    pub fn table(&self, choice: Choice) -> Option<&Table> {
        Some(&self.binding.for_choice(choice)?.table)
    }

    pub fn configuration(&self, choice: Choice) -> Option<&Configuration> {
        self.binding.for_choice(choice)?.configuration(choice.configuration)
    }

    /// Plans with one configuration of the problem's table, if that is legal.
    pub fn plan_with(&self, problem: &impl Problem, configuration: u16) -> Result<Plan> {
        self.plan_by(problem, |bound, frame| {
            bound.admits(configuration, frame).then(|| bound.choice(configuration, Reason::Forced))
        })
    }
}
