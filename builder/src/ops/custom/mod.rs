//! A user's own kernels as an operation of the pipeline.
//!
//! `profile` reads a `[[custom]]` group into a `declaration`, whose expressions are `python`. `space` lists the
//! tunables' legal values, `compile` makes their kernels, `draft` their launches, and `testing` compares those with the reference.
//! `tuning` puts these together for a sweep, and `coverage` says which of them a table must keep.

mod arrays;
mod compile;
mod coverage;
mod declaration;
mod divisibility;
mod draft;
mod formula;
mod imported;
mod kind;
mod merging;
mod profile;
mod python;
mod space;
pub(crate) mod t1;
mod tensor_map;
mod testing;
mod tuning;
mod witnesses;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, OnceLock},
};

use kernelpack::{
    Capability, DType, Gpu, Source,
    format::{
        self, Access, Call, Configuration, Contract, Dimension, Interface, Kernel, Operand, Target, Var,
    },
};
use kernelpack_kernels::{KernelId, Ptx, Recipe};
use rand_chacha::ChaCha8Rng;

pub(super) use self::kind::CustomKind;
pub(crate) use self::merging::Definition;
use self::{
    compile::Code,
    declaration::{Declaration, Program},
    imported::Imported,
    python::Value,
    space::Row,
    testing::{Reference, Tester, Tests},
    tuning::Compiler,
};
use crate::{
    Context, Error, Result,
    device::{Attached, Device, LaunchBundle, harness::TimingData},
    learn::fit::Features,
    operation::{
        Candidate, ImportedTimes, Names, Operation, Restriction, Scrutiny, Shape, Tuning, shape::jittered,
    },
    support::{Digest, Progress, lock},
    toolchain::ptxas::Assembler,
};

/// For any later GPU, Triton writes code that only that one runs.
const LAST_PORTABLE_TRITON: Capability = Capability::new(8, 9);

/// A user's operation with its compiled-in dimensions fixed: one signature.
struct Custom {
    interface: Arc<Interface>,
    names: Names,
    /// They lack the reference until the tester has compiled it.
    tests: Tests,
    tester: OnceLock<Result<Tester>>,
    /// `None` for an operation that is known only from a pack.
    declared: Option<Declared>,
}

/// What only a profile tells.
struct Declared {
    declaration: Arc<Declaration>,
    /// For each name. The tunables have their first.
    values: Vec<Value>,
    features: Features,
    /// The capability that the reference is compiled for, so that it runs on all the profile's GPUs.
    oldest: Capability,
    imported: BTreeMap<Gpu, Imported>,
    /// What `tuning` has found to cover the shapes on each GPU.
    required: Mutex<BTreeMap<Gpu, Vec<Candidate>>>,
}

impl Custom {
    fn new(interface: Interface, tests: Tests, declared: Option<Declared>) -> Self {
        let shape: Vec<_> =
            (Interface::FIRST_DIMENSION.0..).take(interface.dimensions.len()).map(Var).collect();
        let names = Names { variables: testing::variables(&interface).leak(), shape: shape.leak() };
        Self { interface: interface.into(), names, tests, tester: OnceLock::new(), declared }
    }

    fn declared(&self) -> Result<&Declared> {
        let cause = || {
            format!(
                "the pack has no such configuration of `{}`, and no source to make one from",
                self.interface.name
            )
        };
        self.declared.as_ref().ok_or_else(|| Error::input(cause()))
    }

    fn tester(&self) -> Result<&Tester> {
        let with_reference = || {
            let mut tests = self.tests.clone();
            if let Some(declared) = &self.declared {
                tests.reference = self.reference(declared)?;
            }
            Ok(Tester::new(self.interface.clone(), tests))
        };
        self.tester.get_or_init(with_reference).as_ref().map_err(Error::clone)
    }

    fn reference(&self, declared: &Declared) -> Result<Option<Reference>> {
        let Some((program, own)) = &declared.declaration.reference else { return Ok(None) };
        let mut values = declared.values.clone();
        own.iter().for_each(|(tunable, value)| values[*tunable] = value.clone());
        let has_triton = program.steps.iter().any(|step| matches!(step.code, Code::Triton(_)));
        let gpu = match has_triton && declared.declaration.target.is_none() {
            true => declared.oldest.min(LAST_PORTABLE_TRITON),
            false => declared.oldest,
        };
        let built = self.build(program, "reference".into(), &values, gpu);
        let blame = |error: Error| match error.is_bad_input() {
            true => error,
            false => program.steps[0].place.error(format_args!("the reference: {error}")),
        };
        let (configuration, kernels) = built.map_err(blame)?;
        let kernel = |ptx: &Ptx| {
            let Ptx { entry, text, target, cuda } = ptx.clone();
            Kernel { entry, target, cuda, ptx: text, cubins: Vec::new() }
        };
        Ok(Some((configuration, kernels.into_iter().map(kernel).collect())))
    }

    /// A program's configuration, and each step's kernel.
    fn build(
        &self,
        program: &Program,
        params: String,
        values: &[Value],
        gpu: Capability,
    ) -> Result<(Configuration, Vec<&'static Ptx>)> {
        let (declaration, signature) = (&self.declared()?.declaration, self.signature());
        let target = declaration.target.unwrap_or(Target::plain(gpu));
        let steps =
            program.steps.iter().map(|step| compile::compile(declaration, signature, step, values, target));
        let (kernels, abis): (Vec<_>, Vec<_>) = steps.collect::<Result<_>>()?;
        if let Some(foreign) = kernels.iter().find(|kernel| !kernel.target.ptx_runs_on(gpu)) {
            return Err(Error::failed(format!(
                "its PTX is for {}, which a GPU of capability {gpu} does not run",
                foreign.target
            )));
        }
        let configuration = declaration.configure(program, params, values, &abis)?;
        let refused = || match program.failed_guard(values, None) {
            Some(guard) => guard.error(format_args!("this guard refuses every call of {signature}")),
            None => {
                Error::failed("its block or its cluster suits no call, or a scalar is too large for its type")
            }
        };
        Ok((configuration.ok_or_else(refused)?, kernels))
    }

    fn compile(&self, row: &Row, gpu: &Gpu) -> Result<Candidate> {
        let declared = self.declared()?;
        let Declaration { program, scope, .. } = &*declared.declaration;
        let (configuration, kernels) =
            self.build(program, scope.params(row), &declared.values_of(row), gpu.capability)?;
        for launch in configuration.launches() {
            if let (format::Value::Const(bytes), most) = (launch.shared_bytes, gpu.shared_bytes)
                && bytes > most.into()
            {
                return Err(Error::failed(format!(
                    "it needs {bytes} bytes of shared memory, and a block has {most}"
                )));
            }
        }
        let kernels = kernels.into_iter().map(KernelId::Given).collect();
        Ok(Candidate::new(Recipe::given(Some(self.interface.clone()), configuration, kernels), Vec::new()))
    }
}

impl Declared {
    fn values_of(&self, row: &Row) -> Vec<Value> {
        let mut values = self.values.clone();
        for ((value, tunable), &position) in values.iter_mut().zip(&self.declaration.scope.tunables).zip(row)
        {
            *value = tunable.values[usize::from(position)].clone();
        }
        values
    }

    /// Whether a row is on the list of configurations, if there is one, and meets the restrictions.
    fn permits(&self, row: &Row, gpu: &Gpu) -> bool {
        let (values, Declaration { listing, restrictions, .. }) = (self.values_of(row), &*self.declaration);
        listing.has(row, gpu.capability)
            && restrictions.iter().all(|one| one.eval(&values).is_ok_and(|value| value.truth() == Some(true)))
    }
}

impl Operation for Custom {
    fn signature(&self) -> &str {
        self.interface.signature.as_str()
    }

    fn dtype(&self) -> DType {
        let mut outputs = self.interface.buffers().filter(|(_, access, _)| *access != Access::In);
        outputs.next().map_or(DType::F32, |(output, ..)| output.dtype)
    }

    fn contract(&self) -> Contract {
        self.interface.contract()
    }

    fn names(&self) -> Names {
        self.names
    }

    fn definition(&self) -> Result<Option<(Interface, Vec<u8>)>> {
        let tests = serde_json::to_vec(&self.tester()?.tests).or_failed("cannot store the tests")?;
        Ok(Some(((*self.interface).clone(), tests)))
    }

    fn identity(&self) -> String {
        let declared = self.declared.as_ref().map(|one| {
            (&one.declaration.digest, Vec::from_iter(one.imported.values().map(Imported::digest)))
        });
        Digest::of(&(&*self.interface, declared, &self.tests)).to_string()
    }

    /// Without the compiler that names its headers, the identity is not the one that a build had.
    fn require_tools(&self) -> Result<()> {
        let Some(Declared { declaration, .. }) = &self.declared else { return Ok(()) };
        let programs = declaration.reference.iter().map(|(program, _)| program).chain([&declaration.program]);
        programs.flat_map(|program| &program.steps).try_for_each(|step| match &step.code {
            Code::Source(source) => source.untraced.clone().map_or(Ok(()), Err),
            Code::Ready(..) | Code::Triton(_) => Ok(()),
        })
    }

    fn caveats(&self, bundles: &[LaunchBundle]) -> Result<Vec<String>> {
        let tester = self.tester()?;
        let is_same_function = self.declared.as_ref().is_some_and(|Declared { declaration, .. }| {
            declaration
                .reference
                .as_ref()
                .is_some_and(|(plain, _)| plain.has_kernels_of(&declaration.program))
        });
        let is_copy = |bundle: &LaunchBundle, plain: &[Kernel<String>]| {
            let own = bundle
                .kernels
                .iter()
                .map(|one| compile::code(&String::from_utf8_lossy(&one.ptx), &one.entry));
            own.eq(plain.iter().map(|one| compile::code(&one.ptx, &one.entry)))
        };
        let weakness = match &tester.tests.reference {
            None => Some(
                "it has no reference kernel, so nothing shows it to be right but at the shapes of `expected`",
            ),
            Some((_, plain)) if is_same_function || bundles.iter().any(|one| is_copy(one, plain)) => Some(
                "the kernel is its own reference, so their agreement proves nothing about its results; \
                 write a plain kernel for `reference`, or give `expected` arrays",
            ),
            Some(_) => None,
        };
        Ok(weakness.map(String::from).into_iter().chain(tester.shortfall()).collect())
    }

    fn call(&self, shape: &[i64], gpu: &Gpu) -> Result<Call> {
        self.tests.call(&self.interface, shape, gpu)
    }

    fn nearby(&self, shape: &[i64], rng: &mut ChaCha8Rng) -> Shape {
        let sizes = shape.iter().zip(&self.interface.dimensions);
        let is_fixed = |size, dimension: &Dimension| size == 0 || dimension.compiled.is_some();
        sizes
            .map(|(&size, dimension)| if is_fixed(size, dimension) { size } else { jittered(size, rng) })
            .collect()
    }

    fn suits(&self, gpu: &Gpu) -> bool {
        let target = self.declared.as_ref().and_then(|declared| declared.declaration.target);
        target.is_none_or(|target| target.ptx_runs_on(gpu.capability))
    }

    fn tuning<'a>(
        &'a self,
        gpu: Gpu,
        source: Source,
        assembler: Option<&'a Assembler>,
        progress: &'a Progress,
    ) -> Result<Option<Box<dyn Tuning + 'a>>> {
        Ok(Some(Box::new(Compiler::new(self, gpu, source, assembler, progress)?)))
    }

    fn required(&self, gpu: &Gpu) -> Vec<Candidate> {
        let of = |declared: &Declared| lock(&declared.required).get(gpu).cloned();
        self.declared.as_ref().and_then(of).unwrap_or_default()
    }

    fn candidate(&self, params: &str, gpu: &Gpu) -> Result<Candidate> {
        let declared = self.declared()?;
        let row = declared.declaration.scope.row(params);
        let row = row.filter(|row| declared.permits(row, gpu));
        self.compile(&row.ok_or_else(|| Error::input("the profile has no such configuration"))?, gpu)
    }

    fn regenerate(&self, params: &str, gpu: &Gpu) -> Result<Option<Candidate>> {
        match self.candidate(params, gpu) {
            // The profile is as it was, so this machine lacks something, such as the compiler.
            Err(error) if error.is_bad_input() && self.declared.is_some() => Err(error),
            outcome => Ok(outcome.ok()),
        }
    }

    fn is_modelled(&self) -> bool {
        false
    }

    fn imported(&self, gpu: &Gpu) -> Option<&ImportedTimes> {
        Some(&self.declared.as_ref()?.imported.get(gpu)?.times)
    }

    fn features(&self) -> Features {
        self.declared.as_ref().map(|declared| declared.features.clone()).unwrap_or_default()
    }

    fn restrictions(&self) -> Vec<Restriction> {
        let buffers = (Interface::FIRST_ALIGNMENT.0..).zip(self.interface.buffers());
        let alignments =
            buffers.map(|(var, (buffer, ..))| Restriction::AtMost(Var(var), buffer.dtype.bytes().into()));
        alignments.chain([Restriction::AtMost(Var::WORKSPACE_LIMIT, 0)]).collect()
    }

    fn timing_data(&self, call: &Call) -> Result<TimingData> {
        self.tester()?.timing_data(&self.names.sizes(&call.frame), Attached::open()?)
    }

    fn timing_inputs(&self, call: &Call) -> Result<TimingData> {
        self.tester()?.timing_inputs(&self.names.sizes(&call.frame))
    }

    fn is_unverified(&self, ptx: &[&[u8]], gpu: &Gpu) -> bool {
        self.tests.may_be_unverified && self.tester().is_ok_and(|tester| tester.is_unverified(ptx, gpu))
    }

    fn verify(&self, bundle: &LaunchBundle, device: &Device, _: Scrutiny) -> Result<usize> {
        self.tester()?.verify(bundle, device)
    }

    fn operands(&self, call: &Call) -> Vec<Option<Operand>> {
        testing::operands(&self.interface, &self.names.sizes(&call.frame))
            .into_iter()
            .flatten()
            .map(Some)
            .collect()
    }

    fn plain_kernel(&self) -> Result<Option<LaunchBundle>> {
        Ok(self
            .tester()?
            .tests
            .reference
            .clone()
            .map(|reference| testing::bundle(&self.interface, reference)))
    }

    fn shape_of_sizes(&self, sizes: &[u32]) -> Option<Shape> {
        let (shape, dimensions) =
            (Shape::from_iter(sizes.iter().map(|&size| size.into())), &self.interface.dimensions);
        let suits = |(dimension, size): (&Dimension, &i64)| dimension.compiled.is_none_or(|own| own == *size);
        (shape.len() == dimensions.len() && dimensions.iter().zip(&shape).all(suits)).then_some(shape)
    }
}
