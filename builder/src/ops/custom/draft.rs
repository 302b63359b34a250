//! The configuration that a declaration gives for some tunables: its guards, its workspace and its launches.

use kernelpack::{
    DType,
    format::{
        self, Attribute, Configuration, Expr, Interface, Launch, MAX_AGGREGATE_BYTES, MAX_TENSOR_MAPS,
        Memory, Pointer, Var,
    },
};

use super::{
    compile::{Abi, Code, Passing},
    declaration::{Argument, Declaration, Parameter, Program, Role, Step},
    formula::Formula,
    python::Value,
};
use crate::{Error, Result, input::array::element, operation::shape::VECTOR_BYTES};

/// Each scratch buffer starts as an allocation does.
const SCRATCH_ALIGNMENT: i64 = 256;
const MAX_BLOCK: [i64; 3] = [1024, 1024, 64];
const MAX_THREADS: i64 = 1024;
/// The most that every GPU with clusters allows.
const MAX_CLUSTER_BLOCKS: i64 = 8;
/// The room that a struct or a tensor map takes in a launch is a multiple of this.
const AGGREGATE_GRAIN: usize = 64;

/// A configuration that is being written.
pub(super) struct Draft<'a> {
    declaration: &'a Declaration,
    pub values: &'a [Value],
    guards: Vec<Expr>,
    derived: Vec<Expr>,
    /// For each argument that is scratch memory, where it starts in the workspace.
    offsets: Vec<format::Value>,
    workspace_bytes: format::Value,
}

impl Declaration {
    /// The configuration of a program whose kernels are numbered as its steps are. `None` if it is legal for
    /// no call. Until the steps are compiled there are no `abis`, and it only tells where they can be legal.
    pub fn configure(
        &self,
        program: &Program,
        params: String,
        values: &[Value],
        abis: &[Abi],
    ) -> Result<Option<Configuration>> {
        let (guards, derived, offsets) = (Vec::new(), Vec::new(), vec![0.into(); self.arguments.len()]);
        let mut draft =
            Draft { declaration: self, values, guards, derived, offsets, workspace_bytes: 0.into() };
        for guard in &program.guards {
            draft.guard(guard.lower_condition(values)?);
        }
        if draft.is_hopeless() {
            return Ok(None);
        }
        let zeroed_bytes = draft.place_scratch(program, true)?;
        draft.place_scratch(program, false)?;
        let mut steps =
            Vec::from_iter((zeroed_bytes != 0.into()).then_some(format::Step::ZeroWorkspace(zeroed_bytes)));
        for (index, step) in program.steps.iter().enumerate() {
            let launch = draft.launch(step, abis.get(index).unwrap_or(&Abi::default()))?;
            steps.push(format::Step::Launch(Launch { kernel: index as u32, ..launch }));
        }
        let is_legal = !draft.is_hopeless();
        let Draft { guards, derived, workspace_bytes, .. } = draft;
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
    pub fn guard(&mut self, condition: Expr) {
        let holds = matches!(condition.as_value(), Some(format::Value::Const(value)) if value != 0);
        if !holds && !self.guards.contains(&condition) {
            self.guards.push(condition);
        }
    }

    /// Makes a call legal only if an address or a number is a multiple of 16. Scratch memory's always is.
    pub fn require_divisible(&mut self, argument: &Argument) -> Result<()> {
        match &argument.role {
            Role::Buffer(index, ..) => {
                self.guard(Expr::from(VECTOR_BYTES).at_most(Var(Interface::FIRST_ALIGNMENT.0 + index)));
            }
            Role::Derived(formula) => self.guard((formula.lower(self.values)? % VECTOR_BYTES).equals(0)),
            Role::Scalar(_) | Role::Scratch { .. } | Role::Constant(_) => {}
        }
        Ok(())
    }

    fn is_hopeless(&self) -> bool {
        self.guards.contains(&0.into())
    }

    pub fn derive(&mut self, expr: Expr) -> format::Value {
        expr.as_value().unwrap_or_else(|| {
            let index = self.derived.iter().position(|known| *known == expr).unwrap_or(self.derived.len());
            self.derived.extend(Some(expr).filter(|_| index == self.derived.len()));
            Var(Var::FIRST_DERIVED.0.saturating_add(index as u8)).into()
        })
    }

    /// Adds so many bytes to the workspace, and returns where they start.
    fn reserve(&mut self, bytes: Expr) -> format::Value {
        let start = self.workspace_bytes;
        self.workspace_bytes = self.derive(bytes.ceil_div(SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT + start);
        start
    }

    /// Places the scratch buffers that are `zeroed`, or the others, and returns where they end.
    fn place_scratch(&mut self, program: &Program, zeroed: bool) -> Result<format::Value> {
        for (index, argument) in self.declaration.arguments.iter().enumerate() {
            if let Role::Scratch { length, is_zeroed } = &argument.role
                && *is_zeroed == zeroed
                && program.takes(index)
            {
                let bytes = length.lower(self.values)?.greater(0) * i64::from(argument.dtype.bytes());
                self.offsets[index] = self.reserve(bytes);
            }
        }
        Ok(self.workspace_bytes)
    }

    fn parameter(&mut self, parameter: &Parameter, passing: &Passing) -> Result<Vec<format::Argument>> {
        match parameter {
            Parameter::Argument(index) => self.argument(*index, passing),
            Parameter::Struct(own) => {
                let mut members = Vec::new();
                for &(offset, index) in &own.members {
                    members.extend(self.argument(index, passing)?.pop().map(|one| (offset, one)));
                }
                Ok(format::Argument::structure(own.bytes, members))
            }
        }
    }

    /// Triton takes a tensor as several parameters, and a value that is compiled in as none.
    fn argument(&mut self, index: usize, passing: &Passing) -> Result<Vec<format::Argument>> {
        let argument = &self.declaration.arguments[index];
        let scalar = |bits| Ok(vec![format::Argument::Bits(bits, argument.dtype.bytes() as u8)]);
        let start = match &argument.role {
            _ if matches!(passing, Passing::CompiledIn) => return Ok(Vec::new()),
            Role::Buffer(buffer, ..) => Memory::Operand(*buffer).into(),
            Role::Scratch { .. } => Pointer { memory: Memory::Workspace, offset_bytes: self.offsets[index] },
            Role::Constant(_) => return Err(Error::failed("a constant is no parameter of a kernel")),
            Role::Scalar(index) => return scalar(Var(Interface::FIRST_SCALAR.0 + index).into()),
            Role::Derived(formula) => return scalar(self.derived_scalar(formula, argument.dtype)?),
        };
        match &argument.tensor {
            Some(tensor) if !matches!(passing, Passing::Pointer) => {
                self.require_divisible(argument)?;
                tensor.arguments(self, start, argument.dtype, passing)
            }
            _ => Ok(vec![format::Argument::Pointer(start)]),
        }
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
        Ok(self.within(formula.lower(self.values)?, least, most))
    }

    /// A call is legal only if the value is from `least`, which is not positive, to `most`.
    pub fn within(&mut self, value: Expr, least: i64, most: i64) -> format::Value {
        // No variable is negative.
        if !matches!(value.as_value(), Some(format::Value::Var(_))) {
            self.guard(Expr::from(least).at_most(value.clone()));
        }
        if most < i64::MAX {
            self.guard(value.clone().at_most(most));
        }
        self.derive(value)
    }

    fn arguments(&mut self, step: &Step, abi: &Abi) -> Result<Vec<format::Argument>> {
        if let Code::Triton(call) = &step.code {
            for argument in call.divisible(self.declaration, step, self.values)? {
                self.require_divisible(argument)?;
            }
        }
        let (mut arguments, mut aggregate_bytes) = (Vec::new(), 0);
        for (index, parameter) in step.parameters.iter().enumerate() {
            let own = self.parameter(parameter, abi.passing.get(index).unwrap_or(&Passing::Undecided))?;
            let bytes = own.first().map_or(0, format::Argument::bytes);
            let is_aggregate = bytes > size_of::<u64>() || matches!(parameter, Parameter::Struct(_));
            aggregate_bytes += usize::from(is_aggregate) * bytes.next_multiple_of(AGGREGATE_GRAIN);
            arguments.extend(own);
        }
        let maps = arguments.iter().filter(|one| matches!(one, format::Argument::TensorMap(_))).count();
        match maps <= MAX_TENSOR_MAPS && aggregate_bytes <= MAX_AGGREGATE_BYTES {
            true => Ok(arguments),
            false => Err(step.place.error(format_args!(
                "a launch has {MAX_TENSOR_MAPS} tensor maps at most, and {MAX_AGGREGATE_BYTES} bytes of those and of structs"
            ))),
        }
    }

    fn launch(&mut self, step: &Step, abi: &Abi) -> Result<Launch> {
        let (mut arguments, values) = (self.arguments(step, abi)?, self.values);
        let lower = |formula: Option<&Formula>, default: i64| {
            formula.map_or(Ok(default.into()), |one| one.lower(values))
        };
        let triple = |list: &[Formula]| {
            Ok::<_, Error>([lower(list.first(), 1)?, lower(list.get(1), 1)?, lower(list.get(2), 1)?])
        };
        let (mut grid, mut block, mut shared_bytes) =
            (triple(&step.grid)?, triple(&step.block)?, lower(step.shared_bytes.as_ref(), 0)?);
        let mut cluster = (!step.cluster.is_empty()).then(|| triple(&step.cluster)).transpose()?;
        if let Some(triton) = &abi.launch {
            (block[0], shared_bytes) = (triton.threads.into(), triton.shared_bytes.into());
            grid.iter_mut()
                .zip(triton.cluster)
                .for_each(|(programs, blocks)| *programs = programs.clone() * blocks);
            cluster = (triton.cluster != [1; 3]).then(|| triton.cluster.map(Expr::from));
            arguments.extend(triton.scratch_bytes.iter().map(|&bytes| self.scratch_of_blocks(&grid, bytes)));
        }
        for (threads, most) in block.iter().zip(MAX_BLOCK) {
            self.guard(Expr::from(0).less_than(threads.clone()));
            self.guard(threads.clone().at_most(most));
        }
        self.guard(product(&block).at_most(MAX_THREADS));
        if abi.static_shared_bytes > 0 && shared_bytes != 0.into() {
            self.guard((shared_bytes.clone() + abi.static_shared_bytes as i64).at_most(Var::SHARED_BYTES));
        }
        let attributes = Vec::from_iter(cluster.map(|cluster| self.cluster(cluster, &grid)));
        let [grid, block] = [grid, block].map(|extents| extents.map(|extent| self.derive(extent)));
        Ok(Launch { kernel: 0, grid, block, shared_bytes: self.derive(shared_bytes), arguments, attributes })
    }

    /// A pointer to so many bytes for each block, or a null one. Tensor maps are made there, so it is aligned in any workspace.
    fn scratch_of_blocks(&mut self, grid: &[Expr; 3], bytes: i64) -> format::Argument {
        match bytes {
            0 => format::Argument::Int64(0.into()),
            _ => format::Argument::Pointer(Pointer {
                memory: Memory::AlignedWorkspace,
                offset_bytes: self.reserve(product(grid) * bytes + SCRATCH_ALIGNMENT),
            }),
        }
    }

    fn cluster(&mut self, cluster: [Expr; 3], grid: &[Expr; 3]) -> Attribute {
        for (blocks, all) in cluster.iter().zip(grid) {
            self.guard(Expr::from(0).less_than(blocks.clone()));
            self.guard((all.clone() % blocks.clone().greater(1)).equals(0));
        }
        self.guard(product(&cluster).at_most(MAX_CLUSTER_BLOCKS));
        Attribute::Cluster(cluster.map(|blocks| self.derive(blocks)))
    }
}

pub(super) fn product(extents: &[Expr]) -> Expr {
    extents.iter().fold(Expr::from(1), |all, extent| extent.clone() * all)
}
