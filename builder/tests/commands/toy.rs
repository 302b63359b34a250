//! An operation that neither the runtime nor the builder knows, from its schema to a recording of its calls.

use std::{fs, ops::Range, path::PathBuf, sync::LazyLock};

use clap::Parser;
use kernelpack::{
    DType, Gpu, Pack, Problem, Reason, Recorder, Source,
    format::{
        Access, Argument, Call, Configuration, Contract, KeyDefault, Launch, Memory, OperandSpec, Schema,
        ShapeKey, Step, Target, Var,
        operands::{INPUT, OUTPUT},
    },
};
use kernelpack_builder::{
    Error, Result,
    array::Array,
    build,
    device::{
        Device, LaunchBundle,
        harness::{Expected, TimingData},
    },
    explain::Decision,
    fit::Features,
    gpu,
    log::Log,
    operation::{
        self, Arrays, BuiltIn, Candidate, Catalogue, Check, Flags, Lowered, Names, Operation, Restriction,
        Scrutiny, Shape, ShapeFormat, Subcommand, Values,
        reference::{Inputs, Output, View},
    },
    ops::{self, Described},
    profile::Profile,
    progress::Progress,
    stale, sweep,
};
use kernelpack_kernels::{KernelId, Ptx, Recipe};

use crate::sandbox::Sandbox;

// What an operation has in the runtime: a schema and a problem.

const SIGNATURE: &str = "reverse/f32";
const LENGTH: Var = Var(4);

static SCHEMA: Schema = Schema {
    name: "reverse",
    revision: 1,
    variants: None,
    last_part: "layout",
    variables: &["multiprocessors", "shared_bytes", "workspace_limit", "is_prepared", "length"],
    shape: &[LENGTH],
    keys: &[ShapeKey::count("length", LENGTH, KeyDefault::Required { example: "1024" })],
    operands: &[
        OperandSpec::new("x", "x", INPUT, Access::In),
        OperandSpec::new("y", "y", OUTPUT, Access::Out),
    ],
    scalars: &[],
};

/// `y[i] = x[length - 1 - i]`
#[derive(Clone, Copy, Debug, clap::Args)]
struct Reverse {
    #[arg(long)]
    length: u64,
}

// SAFETY: it requires of both buffers all that the kernel touches.
unsafe impl Problem for Reverse {
    fn lower(&self, call: &mut Call) -> kernelpack::Result<()> {
        call.begin(&SCHEMA, SIGNATURE);
        call.set(LENGTH, kernelpack::format::size("the length", self.length)?);
        call.require(INPUT, DType::F32, [self.length, 1, 1], 4)?;
        call.require(OUTPUT, DType::F32, [self.length, 1, 1], 4).map(drop)
    }
}

// Among the kernels: its code, and how that is launched.

const PTX: &str = ".version 7.0
.target sm_60
.address_size 64
.visible .entry reverse(.param .u64 x, .param .u64 y, .param .u32 n) {
  .reg .pred past; .reg .b32 i, j, width, last, value; .reg .b64 from, to;
  mov.u32 i, %ctaid.x; mov.u32 width, %ntid.x; mov.u32 j, %tid.x; mad.lo.u32 i, i, width, j;
  ld.param.u32 last, [n]; sub.u32 last, last, 1; setp.gt.u32 past, i, last; @past ret;
  sub.u32 j, last, i;
  ld.param.u64 from, [x]; mad.wide.u32 from, j, 4, from; ld.global.b32 value, [from];
  ld.param.u64 to, [y]; mad.wide.u32 to, i, 4, to; st.global.b32 [to], value;
  ret;
}";

fn ptx(text: String) -> Ptx {
    Ptx { entry: "reverse".into(), text, target: Target::new(6, 0), cuda: (11, 0) }
}

static KERNEL: LazyLock<Ptx> = LazyLock::new(|| ptx(PTX.into()));

fn candidate(kernel: &'static Ptx, threads: i64) -> Candidate {
    let [x, y] = [INPUT, OUTPUT].map(|place| Argument::Pointer(Memory::Operand(place).into()));
    let launch = Launch {
        grid: [Var::FIRST_DERIVED.into(), 1.into(), 1.into()],
        block: [threads, 1, 1].map(Into::into),
        arguments: vec![x, y, Argument::Int32(LENGTH.into())],
        ..Launch::default()
    };
    let configuration = Configuration {
        params: format!("threads={threads}"),
        derived: vec![(LENGTH + (threads - 1)) / threads],
        steps: vec![Step::Launch(launch)],
        ..Configuration::default()
    };
    Candidate::new(
        Recipe::given(None, configuration, vec![KernelId::Given(kernel)]),
        vec![("threads", threads)],
    )
}

// In the builder: a kind, an operation and flags.

static KIND: Catalogue = Catalogue {
    shapes: ShapeFormat::of(&SCHEMA, &["length"], &[]),
    takes: |dtype| dtype == DType::F32,
    operations: |dtype| Vec::from_iter((dtype == DType::F32).then(|| Box::new(Reversal) as _)),
    by_sizes: &[Subcommand::new::<Reverse>("reverse")],
    by_arrays: &[Subcommand::new::<ReverseFile>("reverse")],
};

struct Reversal;

impl Operation for Reversal {
    fn signature(&self) -> &str {
        SIGNATURE
    }

    fn dtype(&self) -> DType {
        DType::F32
    }

    fn contract(&self) -> Contract {
        SCHEMA.contract()
    }

    fn names(&self) -> Names {
        Names::of(&SCHEMA)
    }

    fn call(&self, shape: &[i64], gpu: &Gpu) -> Result<Call> {
        Call::new(&Reverse { length: shape[0] as u64 }, gpu).map_err(Error::input)
    }

    fn required(&self, _: &Gpu) -> Vec<Candidate> {
        [32, 1024].map(|threads| candidate(&KERNEL, threads)).into()
    }

    fn candidate(&self, params: &str, gpu: &Gpu) -> Result<Candidate> {
        let found = self.required(gpu).into_iter().find(|one| one.params() == params);
        found.ok_or_else(|| Error::input("there is no such configuration"))
    }

    fn is_modelled(&self) -> bool {
        false
    }

    fn features(&self) -> Features {
        let mut features = Features::default();
        features.add_size("length", LENGTH);
        features
    }

    fn restrictions(&self) -> Vec<Restriction> {
        Vec::new()
    }

    fn timing_data(&self, call: &Call) -> Result<TimingData> {
        Ok(TimingData::random(self, call))
    }

    fn verify(&self, bundle: &LaunchBundle, device: &Device, _: Scrutiny) -> Result<usize> {
        Check::new(Reverse { length: 1100 }).verify(self, bundle, device, 1).map(|()| 1)
    }
}

impl BuiltIn for Reversal {
    fn shape(&self, values: &Values) -> Result<Shape> {
        self.names().sizes_of(&Reverse { length: values.one("length") as u64 })
    }

    fn outputs<'a>(&self, call: &'a Call, inputs: Inputs<'a>) -> Vec<Output<'a>> {
        let length = call.frame.get(LENGTH) as usize;
        let expected = move |i| Expected::exactly(inputs.value(DType::F32, INPUT, length - 1 - i));
        let line = Box::new(move |_, range: Range<usize>| range.map(expected).collect());
        vec![Output { place: OUTPUT, axes: "the element", view: View::flat(length), line }]
    }
}

impl Flags for Reverse {
    type Described = Call;

    fn read(self, _: &Pack) -> Result<Call> {
        operation::lower(&self)
    }
}

#[derive(clap::Args)]
struct ReverseFile {
    #[arg(long)]
    x: PathBuf,
}

impl Flags for ReverseFile {
    type Described = Arrays;

    fn read(self, _: &Pack) -> Result<Arrays> {
        let x = Array::read(&self.x)?;
        Arrays::new(&Reverse { length: x.values.len() as u64 }, x.shape.clone(), 0)?.with(INPUT, x, None)
    }
}

#[derive(Parser)]
struct Explain {
    #[command(subcommand)]
    operation: Described<Call>,
}

#[derive(Parser)]
struct Run {
    #[command(subcommand)]
    operation: Described<Arrays>,
}

#[test]
fn it_is_swept_built_explained_run_and_recorded() {
    ops::register(&KIND);
    let (sandbox, progress) = (Sandbox::new(), Progress::silent());
    let read =
        |group: &str| Profile::parse(&sandbox.path("p.toml"), &format!("gpus = 't4'\n[[reverse]]\n{group}"));
    let refusal = read("types = 'f32'\nshapes = { lenght = 8 }").err().unwrap().to_string();
    assert!(refusal.contains("did you mean `length`?"), "{refusal}");
    let profile =
        read("types = 'f32'\nshapes = { length = { from = 16, to = 1000000, steps = 24 } }").unwrap();

    let (log, timing) = (sandbox.path("p.log"), Some(kernelpack_builder::timing::TimingChoice::Model));
    let reports =
        sweep::sweep(&profile, &log, &Default::default(), timing, Default::default(), None, &progress);
    let report = &reports.unwrap()[0];
    assert_eq!((report.subject.source, report.new_timings), (Source::Emulated, 2 * report.shapes));

    let options = build::Options { timing, ..Default::default() };
    let built = build::build(&profile, Log::read(&[log]).unwrap(), &options, &progress).unwrap();
    let (pack, gpu) = (&built.pack, built.pack.directory().gpus[0].properties);
    assert_eq!(built.verification.problems, 2);
    assert!(!stale::check(&profile, pack).unwrap().stale);

    let call = Explain::parse_from(["explain", "reverse", "--length", "5000"]).operation.read(pack).unwrap();
    let explanation = Decision::new(pack, gpu, &Lowered(&call), None).unwrap().explain().unwrap();
    assert_eq!((&*explanation.shape, &*explanation.reason), ("length=5000", "predicted"));
    assert_eq!(explanation.launches[0].entry, "reverse");

    sandbox.write_array("x.npy", DType::F32, &[3], &[1.0, 2.0, 3.0]);
    let run = Run::parse_from(["run", "reverse", "--x", sandbox.path("x.npy").to_str().unwrap()]);
    let arrays = run.operation.read(pack).unwrap();
    let Decision { planner, plan, .. } = Decision::new(pack, gpu, &Lowered(&arrays.call), None).unwrap();
    let recorder = Recorder::default();
    recorder.add(&planner, &plan);
    assert_eq!(arrays.run(&Device::emulated(gpu), planner, &plan).unwrap().0[0].values, [3.0, 2.0, 1.0]);

    let saved = recorder.save(sandbox.path("recorded")).unwrap();
    assert_eq!(fs::read_to_string(&saved[0]).unwrap(), "dtype,length,count\nf32,3,1\n");
    let next = read("pinned = 'recorded/reverse.csv'").unwrap();
    let next = build::build(&next, Log::default(), &options, &progress).unwrap().pack;
    let choice = Decision::new(&next, gpu, &Reverse { length: 3 }, None).unwrap().plan.choice();
    assert_eq!((choice.reason, next.directory().tables.len()), (Reason::Pinned, 1));
}

#[test]
fn the_one_checker_finds_its_wrong_kernel() {
    let copy = Box::leak(Box::new(ptx(PTX.replace("sub.u32 j, last, i;", "mov.u32 j, i;"))));
    let (bundle, gpu) =
        (LaunchBundle::generate(&candidate(copy, 32).recipe), gpu::properties(&gpu::load_gpu("t4").unwrap()));
    let failure = Reversal.verify(&bundle, &Device::emulated(gpu), Scrutiny { is_thorough: true, seed: 0 });
    assert!(failure.unwrap_err().to_string().contains("1100 of 1100 outputs are wrong"));
}
