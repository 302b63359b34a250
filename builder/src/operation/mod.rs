//! What the rest of the builder knows of an operation. Everything else in it works on lowered calls.
//!
//! A [`Kind`] is registered once, and gives an [`Operation`] for each of its signatures. The reader of shapes, the
//! [`Check`] against a reference and the runner of [`Arrays`] are the same for all.

mod arrays;
mod candidate;
mod check;
pub(crate) mod draws;
pub(crate) mod group;
mod kind;
pub(crate) mod params;
pub mod reference;
pub(crate) mod refusal;
pub mod shape;
mod shape_list;
pub(crate) mod sizes;
mod tuning;

use kernelpack::{
    Activation, DType, Gpu, Problem, Source,
    format::{Call, Contract, Frame, Interface, Operand, Var},
};
use kernelpack_kernels::{KernelId, Traits, baseline};
use rand_chacha::ChaCha8Rng;

use self::reference::{Inputs, Output, View};
pub(crate) use self::shape_list::{ShapeList, kinds_of_table, unknown_suite};
pub use self::{
    arrays::Arrays,
    candidate::{Candidate, Family, Restriction},
    check::{Check, Checked, Scrutiny},
    kind::{Catalogue, Flags, Kind, Subcommand, factor},
    shape::{Names, Shape, Values},
    shape_list::{Choice, ShapeFormat},
    tuning::{ImportedTimes, Tuning},
};
use crate::{
    Error, Result,
    device::{Device, LaunchBundle, harness::TimingData},
    learn::fit::{Features, Tiling},
    support::Progress,
    toolchain::ptxas::Assembler,
};

/// An operation with its types and layout fixed: one signature.
pub trait Operation: Send + Sync {
    fn signature(&self) -> &str;
    /// The type that its signature names, or else that of its first output.
    fn dtype(&self) -> DType;
    fn names(&self) -> Names;
    /// How many values a shape had in the first release with this operation. Later ones follow those, and are 0 in a
    /// shape that could be described then.
    fn first_shape_len(&self) -> usize {
        self.names().shape.len()
    }
    /// A call's shape, for a person.
    fn describe(&self, frame: &Frame) -> String {
        self.names().describe(frame)
    }
    /// Names all in a profile that decides what the operation is.
    fn identity(&self) -> String {
        self.signature().to_owned()
    }
    /// Fails where this machine lacks what the [identity](Operation::identity) is made with.
    fn require_tools(&self) -> Result<()> {
        Ok(())
    }
    /// What a pack must hold to call and to verify it, unless the runtime and the builder know that.
    fn definition(&self) -> Result<Option<(Interface, Vec<u8>)>> {
        Ok(None)
    }

    /// The call that is timed for a shape.
    fn call(&self, shape: &[i64], gpu: &Gpu) -> Result<Call>;
    /// Two for each multiply-add of the direct method. `None` if it only moves data, or that is not known.
    fn flop(&self, _call: &Call) -> Option<f64> {
        None
    }
    /// A shape of about the same size and the same alignment.
    fn nearby(&self, shape: &[i64], rng: &mut ChaCha8Rng) -> Shape {
        shape.iter().map(|&size| shape::jittered(size, rng)).collect()
    }
    /// A small change to a shape that leaves its rows less aligned. Each `turn` makes another kind.
    fn misalign(&self, _shape: &[i64], _turn: usize) -> Option<Shape> {
        None
    }
    /// Ordinary shapes, the largest first. Outside a narrow sweep, the kernel that suits these comes first.
    fn yardsticks(&self) -> Vec<Shape> {
        Vec::new()
    }
    /// The places in a shape that may grow with an application's input, alone or together.
    fn varying_axes(&self) -> Vec<Vec<usize>> {
        Vec::new()
    }
    /// Shapes with about so many whole and ragged tiles of a kernel, and a sum that fills its pipeline many
    /// times. The first that is legal counts.
    fn crowded(&self, _traits: &Traits, _tiles: u32) -> Vec<Shape> {
        Vec::new()
    }

    /// What a table keeps whatever the budget. The first is of the general kernel, which takes every valid problem
    /// with no workspace. The others let a caller force an algorithm, or take what the first cannot.
    fn required(&self, gpu: &Gpu) -> Vec<Candidate>;
    /// Whether it has kernels for a GPU.
    fn suits(&self, gpu: &Gpu) -> bool {
        !self.required(gpu).is_empty()
    }
    /// Every kernel that is known to be worth a try before a sweep starts.
    fn space(&self, gpu: &Gpu) -> Vec<KernelId> {
        self.required(gpu).iter().map(|candidate| *candidate.kernel()).collect()
    }
    /// The candidates of one of those kernels. The first needs no workspace.
    fn family(&self, kernel: &KernelId, gpu: &Gpu) -> Family {
        self.required(gpu).into_iter().filter(|candidate| candidate.kernel() == kernel).collect()
    }
    /// In place of that space, one whose kernels are compiled only as a search asks for them.
    fn tuning<'a>(
        &'a self,
        _gpu: Gpu,
        _source: Source,
        _assembler: Option<&'a Assembler>,
        _progress: &'a Progress,
    ) -> Result<Option<Box<dyn Tuning + 'a>>> {
        Ok(None)
    }
    /// The candidate that a line of parameters names, if it runs on the GPU.
    fn candidate(&self, params: &str, gpu: &Gpu) -> Result<Candidate>;
    /// The same for a line from a pack: `None` if there is no such candidate any more.
    fn regenerate(&self, params: &str, gpu: &Gpu) -> Result<Option<Candidate>> {
        Ok(self.candidate(params, gpu).ok())
    }
    /// Whether the cost model knows the work of its kernels. If not, the emulator stands in for a GPU.
    fn is_modelled(&self) -> bool {
        true
    }
    /// Another tool's timings on a GPU.
    fn imported(&self, _gpu: &Gpu) -> Option<&ImportedTimes> {
        None
    }

    /// What its tables promise: the revision of today's kernels, and their operands.
    fn contract(&self) -> Contract;
    fn features(&self) -> Features;
    /// The same for a tree that chooses among these candidates.
    fn features_among(&self, _candidates: &[Candidate]) -> Features {
        self.features()
    }
    /// Whether a candidate is there only for misaligned operands; see [`Features::alignment`].
    fn is_narrow(&self, _candidate: &Candidate) -> bool {
        false
    }
    /// How a candidate cuts up the result; see [`Features::extents`].
    fn tiling(&self, _candidate: &Candidate, _gpu: &Gpu) -> Option<Tiling> {
        None
    }
    /// A variable that a caller may set to 1, to make more candidates legal. It changes no candidate's time.
    fn permission(&self) -> Option<Var> {
        None
    }
    /// The variable with the number of a call's activation, if the cost model knows what that costs every candidate.
    fn activation(&self) -> Option<Var> {
        None
    }
    /// At most 32.
    fn restrictions(&self) -> Vec<Restriction>;
    /// What to tell a caller for whom no configuration is legal, if that says more than their guards do.
    fn advice_on_refusal(&self) -> Option<&'static str> {
        None
    }

    /// What a timed call's buffers hold, and what is checked on a GPU before its time counts.
    fn timing_data(&self, call: &Call) -> Result<TimingData>;
    /// The same where no GPU is at hand, and nothing is checked.
    fn timing_inputs(&self, call: &Call) -> Result<TimingData> {
        self.timing_data(call)
    }
    /// Compares a configuration with the reference on small problems, and returns how many there were.
    fn verify(&self, bundle: &LaunchBundle, device: &Device, scrutiny: Scrutiny) -> Result<usize>;
    /// Whether the emulator cannot run a configuration with these kernels, which may be packed all the same. It then has no such problems.
    fn is_unverified(&self, _ptx: &[&[u8]], _gpu: &Gpu) -> bool {
        false
    }
    /// What those comparisons have not shown of some configurations, in words.
    fn caveats(&self, _bundles: &[LaunchBundle]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// A call's buffers, each in its place.
    fn operands(&self, call: &Call) -> Vec<Option<Operand>> {
        call.operands.to_vec()
    }
    /// The share of an operand that a timed call reads or writes.
    fn timed_share(&self, _call: &Call, _place: u8) -> f64 {
        1.0
    }
    /// Its smallest call with an activation, and the variable that holds that. Only the runtime knows an activation's
    /// parameters, and the revision that it needs.
    fn activated(&self, _activation: Activation) -> Result<(Call, Var)> {
        Err(Error::input("it has no epilogue"))
    }
    /// The routine of NVIDIA's libraries, and of the textbook kernels, that computes the same.
    fn routine(&self) -> Option<baseline::Operation> {
        None
    }
    /// Where there is none: the plain operations that this one is meant to beat, for `bench` to time in its place.
    fn twins(&self, _call: &Call) -> Option<Twins> {
        None
    }
    /// The plain kernel that it is checked against, if that is no routine.
    fn plain_kernel(&self) -> Result<Option<LaunchBundle>> {
        Ok(None)
    }
    /// The shape with a size for each of its dimensions, if it has no catalogue to read that.
    fn shape_of_sizes(&self, _sizes: &[u32]) -> Option<Shape> {
        None
    }
}

/// An operation of a [`Catalogue`]: the runtime has its schema, and the builder computes its results.
pub trait BuiltIn: Operation {
    /// The shape that has these values of the schema's keys.
    fn shape(&self, values: &Values) -> Result<Shape>;
    /// The right results of a call, in f64.
    fn outputs<'a>(&self, call: &'a Call, inputs: Inputs<'a>) -> Vec<Output<'a>>;
    /// The elements that a call reads of an operand. `None` stands for all of an input, and none of an output.
    fn read_part(&self, _call: &Call, _place: u8) -> Option<View> {
        None
    }
    /// The same where a call's indices decide that. A check poisons the other elements.
    fn indexed_part(&self, _call: &Call, _place: u8, _inputs: Inputs) -> Option<Vec<usize>> {
        None
    }
    /// The values of an operand that holds indices, such as positions or lengths. With a generator they are for a
    /// check, and may be out of range. Without one they are those of an ordinary call, which is timed.
    fn indices(&self, _call: &Call, _place: u8, _rng: Option<&mut ChaCha8Rng>) -> Option<Vec<i32>> {
        None
    }
    /// Random words of an operand that is encoded, as quantised weights are. They repeat until it is full.
    fn encoded(&self, _call: &Call, _place: u8, _rng: &mut ChaCha8Rng) -> Option<Vec<u32>> {
        None
    }
    /// For an operand that is an array of addresses: one buffer with all that they point to, which the references
    /// then read in its place, and the element at which each points.
    fn pointees(&self, _call: &Call, _place: u8) -> Option<(Operand, Vec<usize>)> {
        None
    }
}

/// See [`Operation::twins`]. They have the same `shape`.
pub struct Twins {
    /// That of our own pack.
    pub own: Box<dyn BuiltIn>,
    /// That of NVIDIA's library.
    pub vendor: Box<dyn BuiltIn>,
    pub shape: Shape,
}

/// A call that is lowered already, as a problem to plan on any GPU.
pub struct Lowered<'a>(pub &'a Call);

// SAFETY: the call is what one of the runtime's problems was lowered to, and no length in it depends on the GPU.
unsafe impl Problem for Lowered<'_> {
    fn lower(&self, call: &mut Call) -> kernelpack::Result<()> {
        let gpu = [Var::MULTIPROCESSORS, Var::SHARED_BYTES].map(|var| (var, call.frame.get(var)));
        *call = *self.0;
        gpu.into_iter().for_each(|(var, value)| call.frame.set(var, value));
        Ok(())
    }
}

/// A problem's call, for no GPU in particular.
pub fn lower(problem: &impl Problem) -> Result<Call> {
    let mut call = Call::default();
    problem.lower(&mut call).map_err(Error::input).map(|()| call)
}

/// Refuses a line of parameters that is for another signature.
pub fn require_own(operation: &dyn Operation, theirs: &str) -> Result<()> {
    match operation.signature() {
        own if own == theirs => Ok(()),
        own => Err(Error::input(format!("the parameters are for {theirs}, not {own}"))),
    }
}
