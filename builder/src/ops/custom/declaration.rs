//! What a profile says of a user's operation, and the configuration that this gives for some tunables.

use kernelpack::{
    DType,
    format::{
        self, Access, Attribute, Configuration, Expr, Frame, Interface, Launch, Memory, Pointer, Target, Var,
    },
};

use super::{
    compile::Code,
    formula::{Formula, Scope},
    python::Value,
};
use crate::{
    Error, Result,
    input::{array::element, toml::Place},
    support::Digest,
};

/// Each scratch buffer starts as an allocation does.
const SCRATCH_ALIGNMENT: i64 = 256;
const MAX_BLOCK: [i64; 3] = [1024, 1024, 64];
const MAX_THREADS: i64 = 1024;
/// The most that every GPU with clusters allows.
const MAX_CLUSTER_BLOCKS: i64 = 8;

pub(super) struct Declaration {
    pub scope: Scope,
    pub restrictions: Vec<Formula>,
    pub arguments: Vec<Argument>,
    pub program: Program,
    /// With the values that it gives to some tunables.
    pub reference: Option<(Program, Vec<(usize, Value)>)>,
    /// Without one, each GPU gets code for its own capability.
    pub target: Option<Target>,
    /// Of the group, and of all the sources that it names.
    pub digest: Digest,
}

/// Something that a kernel is given.
pub(super) struct Argument {
    pub name: String,
    pub dtype: DType,
    pub role: Role,
}

pub(super) enum Role {
    /// The caller's scalar with this index.
    Scalar(u8),
    /// A scalar that follows from the shape and the tunables.
    Derived(Formula),
    /// The caller's buffer with this index, and its length.
    Buffer(u8, Access, Formula),
    Scratch {
        length: Formula,
        is_zeroed: bool,
    },
    /// A `__constant__` symbol, and its length.
    Constant(Formula),
}

/// The launches of one call.
pub(super) struct Program {
    pub steps: Vec<Step>,
    pub guards: Vec<Formula>,
}

pub(super) struct Step {
    pub code: Code,
    /// A name, with any template arguments.
    pub entry: String,
    /// Up to three each; the rest are 1.
    pub grid: Vec<Formula>,
    pub block: Vec<Formula>,
    /// The blocks of a cluster likewise, or nothing for a launch without clusters.
    pub cluster: Vec<Formula>,
    pub shared_bytes: Option<Formula>,
    /// Indices into the operation's arguments.
    pub arguments: Vec<usize>,
    /// Where the entry is named.
    pub place: Place,
}

/// A configuration that is being written.
struct Draft<'a> {
    values: &'a [Value],
    guards: Vec<Expr>,
    derived: Vec<Expr>,
}

impl Program {
    /// The first guard that refuses a call or, without one, every call.
    pub fn failed_guard(&self, values: &[Value], call: Option<&Frame>) -> Option<&Formula> {
        let fails = |condition: Expr| match call {
            Some(frame) => condition.eval(frame).is_none_or(|value| value == 0),
            None => condition == 0.into(),
        };
        self.guards.iter().find(|guard| guard.lower_condition(values).is_ok_and(fails))
    }

    /// Whether the two launch the same functions of the same files, with whatever template arguments.
    pub fn has_kernels_of(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&Step, &Step)| {
            let is_same_file = match (&a.code, &b.code) {
                (Code::Source(a), Code::Source(b)) => a.digest == b.digest,
                (Code::Ready(_, a), Code::Ready(_, b)) => a == b,
                _ => false,
            };
            is_same_file && a.entry.split('<').next() == b.entry.split('<').next()
        };
        self.steps.len() == other.steps.len() && self.steps.iter().zip(&other.steps).all(is_same)
    }
}

impl Declaration {
    /// The configuration of a program whose kernels are numbered as its steps are. `None` if it is legal for
    /// no call. `static_bytes` has the shared memory that each step's kernel holds, where that is known.
    pub fn configure(
        &self,
        program: &Program,
        params: String,
        values: &[Value],
        static_bytes: &[u64],
    ) -> Result<Option<Configuration>> {
        let mut draft = Draft { values, guards: Vec::new(), derived: Vec::new() };
        for guard in &program.guards {
            draft.guard(guard.lower_condition(values)?);
        }
        if draft.is_hopeless() {
            return Ok(None);
        }
        let used = |index: &usize| program.steps.iter().any(|step| step.arguments.contains(index));
        let (offsets, [zeroed_bytes, workspace_bytes]) = draft.scratch(&self.arguments, used)?;
        let mut steps =
            Vec::from_iter((zeroed_bytes != 0.into()).then_some(format::Step::ZeroWorkspace(zeroed_bytes)));
        for (index, step) in program.steps.iter().enumerate() {
            let arguments =
                step.arguments.iter().map(|&one| draft.argument(&self.arguments[one], offsets[one]));
            let arguments = arguments.collect::<Result<_>>()?;
            let launch = draft.launch(step, static_bytes.get(index).copied().unwrap_or(0), arguments)?;
            steps.push(format::Step::Launch(Launch { kernel: index as u32, ..launch }));
        }
        let is_legal = !draft.is_hopeless();
        let Draft { guards, derived, .. } = draft;
        let room = Configuration::MAX_DERIVED;
        if derived.len() > room || guards.iter().chain(&derived).any(|expr| expr.tokens() > Expr::MAX_TOKENS)
        {
            return Err(self
                .scope
                .place
                .error("these launches take more arithmetic than a pack has room for"));
        }
        let whole =
            Configuration { params, guards, derived, workspace_bytes, steps, ..Configuration::default() };
        Ok(is_legal.then_some(whole))
    }
}

impl Draft<'_> {
    fn guard(&mut self, condition: Expr) {
        let holds = matches!(condition.as_value(), Some(format::Value::Const(value)) if value != 0);
        if !holds && !self.guards.contains(&condition) {
            self.guards.push(condition);
        }
    }

    fn is_hopeless(&self) -> bool {
        self.guards.contains(&0.into())
    }

    fn derive(&mut self, expr: Expr) -> format::Value {
        expr.as_value().unwrap_or_else(|| {
            let index = self.derived.iter().position(|known| *known == expr).unwrap_or(self.derived.len());
            self.derived.extend(Some(expr).filter(|_| index == self.derived.len()));
            Var(Var::FIRST_DERIVED.0.saturating_add(index as u8)).into()
        })
    }

    /// Each argument's offset in the workspace, and then where the zeroed buffers and all of them end.
    fn scratch(
        &mut self,
        arguments: &[Argument],
        is_used: impl Fn(&usize) -> bool,
    ) -> Result<(Vec<format::Value>, [format::Value; 2])> {
        let (mut offsets, mut ends) = (vec![0.into(); arguments.len()], [0.into(); 2]);
        for (pass, zeroed) in [true, false].into_iter().enumerate() {
            ends[pass] = ends[0];
            for (index, argument) in arguments.iter().enumerate().filter(|(index, _)| is_used(index)) {
                if let Role::Scratch { length, is_zeroed } = &argument.role
                    && *is_zeroed == zeroed
                {
                    let bytes = length.lower(self.values)?.greater(0) * i64::from(argument.dtype.bytes());
                    offsets[index] = ends[pass];
                    ends[pass] =
                        self.derive(bytes.ceil_div(SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT + ends[pass]);
                }
            }
        }
        Ok((offsets, ends))
    }

    fn argument(&mut self, argument: &Argument, offset_bytes: format::Value) -> Result<format::Argument> {
        let bits = match &argument.role {
            Role::Buffer(index, ..) => return Ok(format::Argument::Pointer(Memory::Operand(*index).into())),
            Role::Scratch { .. } => {
                return Ok(format::Argument::Pointer(Pointer { memory: Memory::Workspace, offset_bytes }));
            }
            Role::Constant(_) => return Err(Error::failed("a constant is no parameter of a kernel")),
            Role::Scalar(index) => Var(Interface::FIRST_SCALAR.0 + index).into(),
            Role::Derived(formula) => self.derived_scalar(formula, argument.dtype)?,
        };
        Ok(format::Argument::Bits(bits, argument.dtype.bytes() as u8))
    }

    /// A call is legal only if the value fits its type.
    fn derived_scalar(&mut self, formula: &Formula, dtype: DType) -> Result<format::Value> {
        let Some([least, most]) = element::limits(dtype) else {
            let real = formula.eval(self.values)?.as_f64().ok_or_else(|| {
                formula.error(
                    "a pack computes only integers on each call; pass those, and let the kernel convert",
                )
            })?;
            return Ok(element::bits(dtype, real).cast_signed().into());
        };
        let value = formula.lower(self.values)?;
        // No variable is negative.
        if !matches!(value.as_value(), Some(format::Value::Var(_))) {
            self.guard(Expr::from(least).at_most(value.clone()));
        }
        if most < i64::MAX {
            self.guard(value.clone().at_most(most));
        }
        Ok(self.derive(value))
    }

    fn launch(&mut self, step: &Step, static_bytes: u64, arguments: Vec<format::Argument>) -> Result<Launch> {
        let values = self.values;
        let lower = |formula: Option<&Formula>, default: i64| {
            formula.map_or(Ok(default.into()), |one| one.lower(values))
        };
        let triple = |list: &[Formula]| {
            Ok::<_, Error>([lower(list.first(), 1)?, lower(list.get(1), 1)?, lower(list.get(2), 1)?])
        };
        let (grid, block, shared_bytes) =
            (triple(&step.grid)?, triple(&step.block)?, lower(step.shared_bytes.as_ref(), 0)?);
        for (threads, most) in block.iter().zip(MAX_BLOCK) {
            self.guard(Expr::from(0).less_than(threads.clone()));
            self.guard(threads.clone().at_most(most));
        }
        self.guard(product(&block).at_most(MAX_THREADS));
        if static_bytes > 0 && shared_bytes != 0.into() {
            self.guard((shared_bytes.clone() + static_bytes as i64).at_most(Var::SHARED_BYTES));
        }
        let mut attributes = Vec::new();
        if !step.cluster.is_empty() {
            let cluster = triple(&step.cluster)?;
            for (blocks, all) in cluster.iter().zip(&grid) {
                self.guard(Expr::from(0).less_than(blocks.clone()));
                self.guard((all.clone() % blocks.clone().greater(1)).equals(0));
            }
            self.guard(product(&cluster).at_most(MAX_CLUSTER_BLOCKS));
            attributes.push(Attribute::Cluster(cluster.map(|blocks| self.derive(blocks))));
        }
        let [grid, block] = [grid, block].map(|extents| extents.map(|extent| self.derive(extent)));
        Ok(Launch { kernel: 0, grid, block, shared_bytes: self.derive(shared_bytes), arguments, attributes })
    }
}

fn product(extents: &[Expr; 3]) -> Expr {
    extents.iter().fold(Expr::from(1), |all, extent| extent.clone() * all)
}
