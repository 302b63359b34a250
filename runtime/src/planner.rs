//! Choosing a configuration: a pure function of pack, GPU and problem.

use std::collections::BTreeSet;

use crate::{
    Choice, Error, Gpu, Match, Pack, Plan, Problem, Reason, Result,
    format::{Call, Configuration, Frame, Table},
};

/// A pack's tables for one kind of GPU. Planning calls no driver, allocates nothing and takes no
/// lock.
#[derive(Debug)]
pub struct Planner {
    pack: Pack,
    gpu: Gpu,
    /// For each table of the pack: the table, if it is the best for its signature on this GPU.
    tables: Vec<Option<Bound>>,
}

#[derive(Debug)]
struct Bound {
    index: u16,
    table: Table,
    gpu_match: Match,
    /// For each configuration, whether this GPU has the instructions that its kernels use.
    runs: Vec<bool>,
}

impl Bound {
    #[inline]
    fn admits(&self, configuration: u16, frame: &mut Frame) -> bool {
        let index = usize::from(configuration);
        self.runs.get(index) == Some(&true)
            && self.table.configurations.get(index).is_some_and(|c| c.admit(frame))
    }

    fn choice(&self, configuration: u16, reason: Reason) -> Choice {
        Choice { table: self.index, configuration, reason, gpu_match: self.gpu_match }
    }
}

impl Planner {
    /// Takes, for each signature, the table of the most alike GPU whose kernels run on this one.
    pub fn new(pack: &Pack, gpu: Gpu) -> Result<Self> {
        let directory = pack.directory();
        let entries = directory.tables.iter().zip(0..=u16::MAX);
        let mut entries: Vec<_> = entries
            .filter_map(|(entry, index)| Some((directory.gpus.get(usize::from(entry.gpu))?, entry, index)))
            .collect();
        entries.sort_by_key(|(tuned, ..)| gpu.distance(&tuned.properties));

        let kernel_runs = |index: u32| {
            directory
                .kernels
                .get(index as usize)
                .is_some_and(|kernel| kernel.target.ptx_runs_on(gpu.capability))
        };
        let mut tables: Vec<_> = entries.iter().map(|_| None).collect();
        let mut served = BTreeSet::new();
        for (tuned, entry, index) in entries {
            if served.contains(&entry.signature) {
                continue;
            }
            let table = pack.table(index.into())?;
            let runs =
                table.configurations.iter().map(|c| c.launches().all(|launch| kernel_runs(launch.kernel)));
            let runs: Vec<_> = runs.collect();
            if let Some(place) = tables.get_mut(usize::from(index)).filter(|_| runs.contains(&true)) {
                *place = Some(Bound { index, table, gpu_match: gpu.matches(&tuned.properties), runs });
                served.insert(&entry.signature);
            }
        }
        if served.is_empty() {
            let names =
                directory.gpus.iter().map(|gpu| format!("{} ({})", gpu.name, gpu.properties.capability));
            return Err(Error::UnsupportedGpu { gpu, built_for: names.collect::<Vec<_>>().join(", ") });
        }
        Ok(Self { pack: pack.clone(), gpu, tables })
    }

    /// The pack that is planned from.
    pub fn pack(&self) -> &Pack {
        &self.pack
    }

    /// The GPU that is planned for.
    pub fn gpu(&self) -> Gpu {
        self.gpu
    }

    /// How well the pack suits the GPU: the worst match among the tables in use.
    pub fn gpu_match(&self) -> Match {
        self.tables.iter().flatten().map(|bound| bound.gpu_match).max().unwrap_or(Match::Portable)
    }

    /// Which configuration would run the problem.
    pub fn choose(&self, problem: &impl Problem) -> Result<Choice> {
        let mut call = Call::default();
        call.describe(problem, &self.gpu)?;
        self.choose_for(&mut call)
    }

    /// Decides all about the problem's launches.
    pub fn plan(&self, problem: &impl Problem) -> Result<Plan> {
        let mut call = Call::default();
        call.describe(problem, &self.gpu)?;
        let choice = self.choose_for(&mut call)?;
        self.finish(call, choice)
    }

    /// The tunable parameters of a choice, as `kernelpack dump --format params` prints them.
    pub fn params(&self, choice: Choice) -> Option<&str> {
        self.configuration(choice).map(|configuration| configuration.params.as_str())
    }

    fn bound(&self, signature: &'static str) -> Result<&Bound> {
        let mut candidates = self.pack.index().tables(signature).iter();
        match candidates.find_map(|&index| self.tables.get(usize::from(index))?.as_ref()) {
            Some(bound) => Ok(bound),
            None => Err(Error::UnknownSignature { signature }),
        }
    }

    fn choose_for(&self, Call { signature, frame, .. }: &mut Call) -> Result<Choice> {
        let bound = self.bound(signature)?;
        let Table { tree, shape, pins, .. } = &bound.table;
        if !pins.is_empty()
            && let Some(pinned) =
                self.pack.index().pinned(bound.index, shape.iter().map(|var| frame.get(*var)))
            && bound.admits(pinned, frame)
        {
            return Ok(bound.choice(pinned, Reason::Pinned));
        }
        let leaf = tree.walk(frame, |_| {}).unwrap_or_default();
        for (ranking, reason) in [(leaf, Reason::Predicted), (tree.robust.as_slice(), Reason::Robust)] {
            if let Some(&configuration) = ranking.iter().find(|&&index| bound.admits(index, frame)) {
                return Ok(bound.choice(configuration, reason));
            }
        }
        Err(Error::NoConfiguration { signature })
    }

    #[inline]
    fn finish(&self, call: Call, choice: Choice) -> Result<Plan> {
        match self.configuration(choice).and_then(|configuration| configuration.memory(&call.frame)) {
            Some(needs) => {
                Ok(Plan { call, choice, needs, pack_checksum: self.pack.checksum(), gpu: self.gpu })
            }
            None => Err(Error::NoConfiguration { signature: call.signature }),
        }
    }

    /// The configuration of a plan, if the plan is this planner's to launch.
    pub(crate) fn resolve(&self, plan: &Plan) -> Result<&Configuration> {
        let is_ours = plan.pack_checksum == self.pack.checksum() && plan.gpu == self.gpu;
        self.configuration(plan.choice).filter(|_| is_ours).ok_or(Error::ForeignPlan)
    }

    /// The configurations of a signature that this GPU has the instructions for.
    pub(crate) fn runnable(&self, signature: &'static str) -> Result<impl Iterator<Item = &Configuration>> {
        let bound = self.bound(signature)?;
        Ok(bound.table.configurations.iter().zip(&bound.runs).filter(|(_, runs)| **runs).map(|(c, _)| c))
    }
}

/// For the builder; see [`crate::format`].
#[doc(hidden)]
impl Planner {
    /// The table that a choice was made in.
    pub fn table(&self, choice: Choice) -> Option<&Table> {
        Some(&self.tables.get(usize::from(choice.table))?.as_ref()?.table)
    }

    pub fn configuration(&self, choice: Choice) -> Option<&Configuration> {
        self.table(choice)?.configurations.get(usize::from(choice.configuration))
    }

    /// Plans with one configuration of the problem's table, if that is legal.
    pub fn plan_with(&self, problem: &impl Problem, configuration: u16) -> Result<Plan> {
        let mut call = Call::new(problem, &self.gpu)?;
        let bound = self.bound(call.signature)?;
        if !bound.admits(configuration, &mut call.frame) {
            return Err(Error::NoConfiguration { signature: call.signature });
        }
        self.finish(call, bound.choice(configuration, Reason::Forced))
    }
}
