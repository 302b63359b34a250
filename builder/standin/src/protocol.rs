//! What a test and the shared library say to each other. It travels as JSON, since the two share no Rust state.

use serde::{Deserialize, Serialize};

/// The GPUs to play: names or paths of specifications, between commas.
pub const GPUS_VARIABLE: &str = "KERNELPACK_EMULATE";
/// [`Settings`] for all of them, as JSON.
pub const SETTINGS_VARIABLE: &str = "KERNELPACK_EMULATE_SETTINGS";

/// Makes a struct's literal end in `..Default::default()`, which `#[non_exhaustive]` would forbid.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct More;

/// How an emulated GPU and its driver behave. Later releases may add fields, so end a literal with
/// `..Settings::default()`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Whether kernels are checked for races and other hazards. On by default.
    pub hazards: bool,
    /// Decides the order of blocks and warps, and the noise.
    pub seed: u64,
    /// The warp instructions after which a block counts as hung.
    pub step_limit: u64,
    /// Runs only those of these blocks that are in a launch's grid.
    pub blocks: Option<Vec<[u32; 3]>>,
    /// As `cuDriverGetVersion` gives it: 12040 for CUDA 12.4. A driver refuses PTX that is newer than it is,
    /// and one older than CUDA 12 refuses cubins.
    pub driver_version: u32,
    /// Refuses every cubin, even a registered one.
    pub refuse_cubins: bool,
    /// Whether the device has memory pools, and allocates in a stream's order. On by default.
    pub memory_pools: bool,
    /// Disturbs the clock behind events.
    pub noise: Noise,
    /// Calls to fail.
    pub failures: Vec<Failure>,
    /// What goes wrong at every launch of a kernel whose name contains one of these texts.
    pub mishaps: Vec<(String, Mishap)>,
    #[doc(hidden)]
    #[serde(skip)]
    pub more: More,
}

impl Default for Settings {
    fn default() -> Self {
        let kernelpack_emulator::Options { hazards, seed, step_limit, blocks } = Default::default();
        Self {
            hazards,
            seed,
            step_limit,
            blocks,
            driver_version: 13_050,
            refuse_cubins: false,
            memory_pools: true,
            noise: Noise::default(),
            failures: Vec::new(),
            mishaps: Vec::new(),
            more: More,
        }
    }
}

/// What slows launches down on the emulated clock. Each figure is 0 by default; end a literal with
/// `..Noise::default()`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Noise {
    /// Each launch takes longer by a random share of its time, up to this one.
    pub jitter: f64,
    /// Each launch takes longer by this share for every launch before it, as on a GPU that heats up.
    pub drift: f64,
    /// The probability that a launch takes five times as long, as when another process uses the GPU.
    pub outliers: f64,
    #[doc(hidden)]
    #[serde(skip)]
    pub more: More,
}

/// What a kernel does in place of running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mishap {
    /// An illegal access, which ruins the context.
    Fault,
    /// It never ends.
    Hang,
    /// The process ends at once.
    Crash,
}

/// One call that fails without doing anything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Failure {
    /// The driver's function, without a suffix such as `_v2`: `cuModuleLoadData`.
    pub function: String,
    /// The `CUresult` that it returns.
    pub code: u32,
    /// How many calls of it succeed first.
    #[serde(default)]
    pub after: u32,
}

impl Failure {
    /// The next call of a function returns this `CUresult`.
    pub fn new(function: &str, code: u32) -> Self {
        Self { function: function.into(), code, after: 0 }
    }

    /// The same, once so many calls have succeeded.
    #[must_use]
    pub fn after(self, calls: u32) -> Self {
        Self { after: calls, ..self }
    }
}

/// What has been asked of an emulated GPU so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Activity {
    /// Driver calls that concerned this GPU.
    pub calls: u64,
    /// Modules loaded from cubins.
    pub cubin_loads: u64,
    /// Modules loaded from PTX, which a real driver would have compiled.
    pub ptx_loads: u64,
    /// Images that were refused.
    pub refused_loads: u64,
    /// Modules unloaded.
    pub unloads: u64,
    /// Allocations of device memory.
    pub allocations: u64,
    /// Allocations freed.
    pub frees: u64,
    /// Allocations for which a memory pool had to take more from the device, which is slow on a GPU.
    pub pool_growths: u64,
    /// What all pools hold now, in use or not.
    pub pooled_bytes: u64,
    /// Waits of the host for a context, a stream, an event or a synchronous copy.
    pub synchronisations: u64,
    /// Kernels run, those in graphs included.
    pub launches: u64,
    /// Shared-memory bank conflicts in those kernels.
    pub bank_conflicts: u64,
    /// Those of the kernels that ran in clusters.
    pub cluster_launches: u64,
    /// Those that were allowed to overlap the kernel in front of them. Here none does.
    pub dependent_launches: u64,
    /// The attributes of the last kernel that ran.
    pub last_attributes: LaunchAttributes,
}

impl Activity {
    pub(crate) fn count_launch(&mut self, attributes: LaunchAttributes) {
        self.launches += 1;
        self.cluster_launches += u64::from(attributes.cluster.is_some());
        self.dependent_launches += u64::from(attributes.is_dependent);
        self.last_attributes = attributes;
    }
}

/// What `cuLaunchKernelEx` asked for beyond a grid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LaunchAttributes {
    /// The blocks of a cluster along x, y and z.
    pub cluster: Option<[u32; 3]>,
    /// Whether it is a programmatic dependent launch.
    pub is_dependent: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered with the ordinal. With `reuse`, it may be that of a GPU which was asked for in the same way.
    Add {
        gpu: String,
        reuse: bool,
    },
    Settings(usize),
    Configure(usize, Settings),
    Fail(usize, Failure),
    Register {
        ordinal: usize,
        cubin: Vec<u8>,
        ptx: String,
    },
    Activity(usize),
    LastError(usize),
}

/// Receives the bytes of a reply, which is a `Result<_, String>`.
pub type Receive = unsafe extern "C" fn(sink: *mut Vec<u8>, bytes: *const u8, length: usize);
pub type Control =
    unsafe extern "C" fn(request: *const u8, length: usize, receive: Receive, sink: *mut Vec<u8>);
pub const CONTROL_SYMBOL: &str = "kernelpack_standin_control";
