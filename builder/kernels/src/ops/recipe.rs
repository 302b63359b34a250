//! How a configuration is launched, as expressions over the problem.

use std::sync::Arc;

use kernelpack::format::{Attribute, Configuration, Expr, Frame, Interface, Launch, Step, Value};

use super::{
    attention,
    kernel_id::KernelId,
    pass::{Pass, Work},
};
use crate::{
    launch::{
        draft::{Draft, constant},
        parameters::KernelParameters,
        work::{Attending, Streaming, Tiled},
    },
    streaming,
    tiled::{
        scheduler::Tiling,
        traits::{Schedule, Traits},
    },
};

/// A configuration in the pack's terms, and the kernels that its launches refer to by index.
#[derive(Clone, Debug)]
pub struct Recipe {
    /// The guards, the workspace and the steps.
    pub configuration: Configuration,
    /// The main kernel first. The others are small, and shared by many configurations.
    pub kernels: Vec<KernelId>,
    /// What the operation takes, if it is a user's.
    pub interface: Option<Arc<Interface>>,
    /// A bit for each derived value that only kernels read.
    arguments: u64,
    /// Each with whether it is of the preparation.
    formulas: Vec<(Formula, bool)>,
}

/// A launch's [`Work`] for any call.
#[derive(Clone, Debug)]
pub(crate) enum Formula {
    Tiled(Traits, Box<Tiling>, Box<Tiled<Expr>>),
    Streaming(Box<Streaming<Expr>>),
    Attention(attention::Kernel, Box<Attending<Expr>>),
}

impl Recipe {
    /// A configuration of kernels that were not generated here. Nothing is known of the work that its launches do.
    pub fn given(
        interface: Option<Arc<Interface>>,
        configuration: Configuration,
        kernels: Vec<KernelId>,
    ) -> Self {
        Self { configuration, kernels, interface, arguments: 0, formulas: Vec::new() }
    }

    /// As [`Configuration::admit`], but it derives only what [`Recipe::passes`] and [`Recipe::schedule`] need.
    pub fn admit_work(&self, frame: &mut Frame) -> bool {
        self.configuration.admit_without(frame, self.arguments)
    }

    /// What the launches of a call do. `frame` must have been admitted.
    pub fn passes<'a>(&'a self, frame: &'a Frame) -> impl Iterator<Item = Pass> + 'a {
        let value = |expr: &Expr| expr.eval(frame).map_or(u64::MAX, i64::unsigned_abs);
        self.formulas.iter().map(move |(formula, is_preparation)| Pass {
            is_preparation: *is_preparation,
            work: match formula {
                Formula::Tiled(traits, tiling, sizes) => {
                    Work::Tiled(*traits, tiling.schedule(frame, traits), sizes.map(value))
                }
                Formula::Streaming(streaming) => Work::Streaming(streaming.map(value)),
                Formula::Attention(kernel, sizes) => Work::Attention(*kernel, sizes.map(value)),
            },
        })
    }

    /// Those of its tiled kernel, if it has one.
    pub fn traits(&self) -> Option<Traits> {
        self.formulas.iter().find_map(|(formula, _)| match formula {
            Formula::Tiled(traits, ..) => Some(*traits),
            Formula::Streaming(_) | Formula::Attention(..) => None,
        })
    }

    /// How the tiles of an admitted call are dealt out. Without a tiled kernel there are none.
    pub fn schedule(&self, frame: &Frame) -> Schedule {
        let schedule = self.formulas.iter().find_map(|(formula, _)| match formula {
            Formula::Tiled(traits, tiling, _) => Some(tiling.schedule(frame, traits)),
            Formula::Streaming(_) | Formula::Attention(..) => None,
        });
        schedule.unwrap_or_default()
    }
}

/// One launch of a kernel.
pub(crate) struct Task {
    pub kernel: KernelId,
    /// Along x and y.
    pub grid: [Value; 2],
    pub block: [Value; 2],
    pub shared_bytes: Value,
    pub attributes: Vec<Attribute>,
    pub parameters: KernelParameters,
    /// `None` if another task's formula covers this one.
    pub formula: Option<Formula>,
}

impl Task {
    /// The launch of a streaming kernel.
    pub fn streaming(kernel: KernelId, launch: streaming::Launch) -> Self {
        let formula = Some(Formula::Streaming(launch.work().into()));
        let streaming::Launch { grid, block, shared_bytes, parameters, .. } = launch;
        Self {
            kernel,
            grid,
            block: block.map(constant),
            shared_bytes,
            attributes: Vec::new(),
            parameters,
            formula,
        }
    }
}

/// A recipe that is being written.
pub(crate) struct RecipeBuilder {
    pub draft: Draft,
    params: String,
    kernels: Vec<KernelId>,
    formulas: Vec<(Formula, bool)>,
    steps: Vec<Step>,
    preparation: Vec<Step>,
}

impl RecipeBuilder {
    pub fn new(params: &impl ToString, main: KernelId) -> Self {
        Self {
            draft: Draft::default(),
            params: params.to_string(),
            kernels: vec![main],
            formulas: Vec::new(),
            steps: Vec::new(),
            preparation: Vec::new(),
        }
    }

    /// Adds a step that runs on each call.
    pub fn launch(&mut self, task: Task) {
        let step = self.step(task, false);
        self.steps.push(step);
    }

    /// Adds a step that can run once for many calls.
    pub fn prepare(&mut self, task: Task) {
        let step = self.step(task, true);
        self.preparation.push(step);
    }

    fn step(&mut self, task: Task, is_preparation: bool) -> Step {
        let Self { kernels, formulas, .. } = self;
        if !kernels.contains(&task.kernel) {
            kernels.push(task.kernel);
        }
        formulas.extend(task.formula.map(|formula| (formula, is_preparation)));
        let triple = |[x, y]: [Value; 2]| [x, y, constant(1)];
        Step::Launch(Launch {
            kernel: kernels.iter().take_while(|kernel| **kernel != task.kernel).count() as u32,
            grid: triple(task.grid),
            block: triple(task.block),
            shared_bytes: task.shared_bytes,
            arguments: task.parameters.arguments,
            attributes: task.attributes,
        })
    }

    pub fn finish(self) -> Recipe {
        let Self { draft, params, kernels, formulas, steps, preparation } = self;
        let Draft { guards, derived, shared, workspace_bytes, prepared_bytes } = draft;
        let mut configuration = Configuration {
            params,
            guards,
            derived,
            workspace_bytes,
            steps,
            prepared_bytes,
            preparation,
            ..Configuration::default()
        };
        let main = configuration.launches().position(|launch| launch.kernel == 0);
        configuration.main_launch = main.unwrap_or(0) as u16;
        Recipe { configuration, kernels, interface: None, arguments: !shared, formulas }
    }
}
