//! How a configuration is launched, as expressions over the problem.

use std::sync::Arc;

use kernelpack::format::{Configuration, Expr, Frame, Interface, Launch, Memory, Pointer, Step, Value, Var};

use crate::{
    KernelId, Pass, Schedule, Streaming, Tiled, Traits, Work, scheduler::Tiling, signature::Signature,
};

/// Each piece of scratch memory starts as an allocation does.
const SCRATCH_ALIGNMENT: i64 = 256;

/// A configuration in the pack's terms, and the kernels that its launches refer to by index.
#[derive(Clone, Debug)]
pub struct Recipe {
    /// The guards, the workspace and the steps.
    pub configuration: Configuration,
    /// The main kernel first. The others are small, and shared by many configurations.
    pub kernels: Vec<KernelId>,
    /// What the operation takes, if it is a user's.
    pub interface: Option<Arc<Interface>>,
    /// Each with whether it is of the preparation.
    formulas: Vec<(Formula, bool)>,
}

/// A launch's [`Work`] for any call.
#[derive(Clone, Debug)]
pub(crate) enum Formula {
    Tiled(Traits, Box<Tiling>, Box<Tiled<Expr>>),
    Streaming(Box<Streaming<Expr>>),
}

impl Recipe {
    /// A user's configuration. Nothing is known of the work that its launches do.
    pub fn given(interface: Arc<Interface>, configuration: Configuration, kernels: Vec<KernelId>) -> Self {
        Self { configuration, kernels, interface: Some(interface), formulas: Vec::new() }
    }

    /// What the launches of a call do. [`Configuration::admit`] must have accepted `frame`.
    pub fn passes<'a>(&'a self, frame: &'a Frame) -> impl Iterator<Item = Pass> + 'a {
        let value = |expr: &Expr| expr.eval(frame).map_or(u64::MAX, i64::unsigned_abs);
        self.formulas.iter().map(move |(formula, is_preparation)| Pass {
            is_preparation: *is_preparation,
            work: match formula {
                Formula::Tiled(traits, tiling, sizes) => {
                    Work::Tiled(*traits, tiling.schedule(frame), sizes.map(value))
                }
                Formula::Streaming(streaming) => Work::Streaming(streaming.map(value)),
            },
        })
    }

    /// Those of its tiled kernel, if it has one.
    pub fn traits(&self) -> Option<Traits> {
        self.formulas.iter().find_map(|(formula, _)| match formula {
            Formula::Tiled(traits, ..) => Some(*traits),
            Formula::Streaming(_) => None,
        })
    }

    /// How the tiles of an admitted call are dealt out. Without a tiled kernel there are none.
    pub fn schedule(&self, frame: &Frame) -> Schedule {
        let tiling = self.formulas.iter().find_map(|(formula, _)| match formula {
            Formula::Tiled(_, tiling, _) => Some(**tiling),
            Formula::Streaming(_) => None,
        });
        tiling.unwrap_or_default().schedule(frame)
    }
}

/// One launch of a kernel.
pub(crate) struct Task {
    pub kernel: KernelId,
    /// Along x and y.
    pub grid: [Value; 2],
    pub block: [Value; 2],
    pub shared_bytes: Value,
    pub signature: Signature,
    /// `None` if another task's formula covers this one.
    pub formula: Option<Formula>,
}

/// A recipe that is being written.
pub(crate) struct Draft(Recipe);

impl Draft {
    pub fn new(params: &impl ToString, main: KernelId) -> Self {
        let configuration = Configuration {
            params: params.to_string(),
            guards: Vec::new(),
            derived: Vec::new(),
            workspace_bytes: Value::default(),
            steps: Vec::new(),
            prepared_bytes: Value::default(),
            preparation: Vec::new(),
        };
        Self(Recipe { configuration, kernels: vec![main], interface: None, formulas: Vec::new() })
    }

    /// Has the runtime compute `expr` once for each call, and returns where it will be.
    pub fn value(&mut self, expr: Expr) -> Value {
        let derived = &mut self.0.configuration.derived;
        expr.as_value().unwrap_or_else(|| {
            let index = derived.iter().position(|known| *known == expr).unwrap_or_else(|| {
                derived.push(expr);
                derived.len() - 1
            });
            Var(Var::FIRST_DERIVED.0 + index as u8).into()
        })
    }

    /// Makes the configuration legal only where `condition` is not 0. Put the cheap and the often
    /// false ones first.
    pub fn guard(&mut self, condition: Expr) {
        let condition = self.spelled_out(&condition);
        if !matches!(condition.as_value(), Some(Value::Const(value)) if value != 0) {
            self.0.configuration.guards.push(condition);
        }
    }

    /// Guards run before anything is derived.
    fn spelled_out(&self, expr: &Expr) -> Expr {
        expr.substitute(&|value| match value {
            Value::Var(var) if var >= Var::FIRST_DERIVED => {
                self.spelled_out(&self.0.configuration.derived[usize::from(var.0 - Var::FIRST_DERIVED.0)])
            }
            _ => value.into(),
        })
    }

    /// Reserves so many bytes of the workspace, or of the prepared data.
    pub fn reserve(&mut self, memory: Memory, bytes: Expr) -> Pointer {
        let used = *self.size_of(memory);
        let offset_bytes = self.value((used + (SCRATCH_ALIGNMENT - 1)) & -SCRATCH_ALIGNMENT);
        *self.size_of(memory) = self.value(bytes + offset_bytes);
        Pointer { memory, offset_bytes }
    }

    fn size_of(&mut self, memory: Memory) -> &mut Value {
        match memory {
            Memory::Workspace => &mut self.0.configuration.workspace_bytes,
            Memory::Prepared => &mut self.0.configuration.prepared_bytes,
            Memory::Operand(_) => panic!("an operand is the caller's"),
        }
    }

    /// Adds a step that runs on each call.
    pub fn launch(&mut self, task: Task) {
        let step = self.step(task, false);
        self.0.configuration.steps.push(step);
    }

    /// Adds a step that can run once for many calls.
    pub fn prepare(&mut self, task: Task) {
        let step = self.step(task, true);
        self.0.configuration.preparation.push(step);
    }

    fn step(&mut self, task: Task, is_preparation: bool) -> Step {
        let Recipe { kernels, formulas, .. } = &mut self.0;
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
            arguments: task.signature.arguments,
        })
    }

    pub fn finish(self) -> Recipe {
        self.0
    }
}

/// A variable or a number as an expression, to call methods on.
pub(crate) fn of(value: impl Into<Value>) -> Expr {
    value.into().into()
}

pub(crate) fn constant(value: u32) -> Value {
    Value::Const(value.into())
}

/// Whether `value` is a multiple of a power of two.
pub(crate) fn is_multiple(value: impl Into<Expr>, power_of_two: u32) -> Expr {
    if power_of_two == 1 { of(1) } else { (value.into() & constant(power_of_two - 1)).equals(0) }
}

/// The start of an operand.
pub(crate) fn operand(index: u8) -> Pointer {
    Memory::Operand(index).into()
}
