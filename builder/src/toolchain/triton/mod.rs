//! Triton, in the user's own Python. Each request is one run of `kernelpack_triton.py`.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Mutex,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::{cache_folder, variable};
use crate::{
    Context, Error, Result,
    support::{Digest, lock},
};

const SCRIPTS: [(&str, &str); 2] = [
    ("kernelpack_triton.py", include_str!("kernelpack_triton.py")),
    ("kernelpack_loader.py", include_str!("kernelpack_loader.py")),
];
/// That of the toolchain's `ptxas`, whose cubins any CUDA 12 driver loads.
const PTX_VERSION: u8 = 88;
/// The lines of a message that are kept. Triton's start with the source, and end with the cause.
const MESSAGE_LINES: usize = 12;
/// Those of the user's that would put paths, assertions or another GPU's code into the PTX, or compile nothing.
const CLEARED_VARIABLES: [&str; 3] = ["TRITON_INTERPRET", "TRITON_DEBUG", "TRITON_OVERRIDE_ARCH"];

/// A `@triton.jit` function, and the Python expressions that go with it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Function {
    #[serde(skip)]
    pub file: PathBuf,
    pub name: String,
    /// Gives a list of `triton.Config`, in place of the decorator's.
    pub configurations: Option<String>,
    /// By the name of a parameter or of one of Triton's options.
    pub constexprs: BTreeMap<String, String>,
    /// The profile's names, which hide the file's in those.
    pub shadowed: Vec<String>,
}

/// A function as it is on one GPU.
#[derive(Deserialize)]
pub(crate) struct Description {
    /// Triton's.
    pub version: String,
    /// Triton's hash of the function, and of those that it calls.
    pub key: String,
    /// The user's own modules.
    pub files: Vec<PathBuf>,
    pub parameters: Vec<Parameter>,
    /// The names of Triton's own keywords, such as `num_warps`.
    pub options: Vec<String>,
    /// Of the parameters that have one.
    pub defaults: Vec<Setting>,
    pub configurations: Vec<Vec<Setting>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Setting {
    pub name: String,
    /// A number, or else a text.
    pub value: Value,
    /// Gives the very object, such as `None` or a type.
    pub python: String,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Parameter {
    pub name: String,
    pub is_constexpr: bool,
    /// Whether Triton would compile a value of 1 in.
    pub is_specialised: bool,
    /// Whether it would make use of a multiple of 16.
    pub is_aligned: bool,
}

/// What one compilation is told.
#[derive(Serialize)]
pub(crate) struct Specialisation<'a> {
    /// Such as 90.
    pub capability: u32,
    /// Each of the profile's names as Python, unless it depends on the call.
    pub settings: BTreeMap<&'a str, Option<String>>,
    /// By the parameter's name.
    pub arguments: BTreeMap<&'a str, Argument>,
}

#[derive(Serialize)]
pub(crate) struct Argument {
    /// In Triton's spelling, such as `*fp16`.
    pub r#type: String,
    pub is_divisible: bool,
    /// Its value, if that is compiled in.
    pub constant: Option<Value>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Kernel {
    pub entry: String,
    pub ptx: String,
    pub launch: Launch,
    /// One for each tensor descriptor among the arguments, or none where the GPU has no TMA.
    pub maps: Vec<Map>,
    /// Without TMA, a descriptor's parameters have so many flags. The first asks for NaN outside the tensor.
    pub descriptor_flags: usize,
}

/// What Triton's own launcher would add to a call.
#[derive(Clone, Deserialize)]
pub(crate) struct Launch {
    pub threads: i64,
    pub shared_bytes: i64,
    /// The blocks of one program.
    pub cluster: [i64; 3],
    /// For each of the pointers that follow the arguments, the bytes that a block needs there.
    pub scratch_bytes: Vec<i64>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Map {
    /// A `CUtensorMapSwizzle`.
    pub swizzle: u32,
    /// The outermost first.
    pub box_sizes: Vec<i64>,
}

#[derive(Serialize)]
struct Request<'a, T> {
    file: &'a Path,
    #[serde(flatten)]
    function: &'a Function,
    #[serde(flatten)]
    rest: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply<T> {
    Done(T),
    BadInput(String),
    /// By the front end.
    Refused(String),
    /// At a later stage.
    Failed(String),
}

fn python() -> PathBuf {
    variable("KERNELPACK_PYTHON").unwrap_or("python3".into())
}

/// The assemblers that came with Triton, if it is installed.
pub(super) fn assemblers() -> Vec<PathBuf> {
    let (python, script) = (python(), "import triton; print(triton.__path__[0])");
    let folder =
        Shell::new().and_then(|shell| cmd!(shell, "{python} -c {script}").quiet().ignore_stderr().read());
    let programs =
        folder.ok().and_then(|folder| fs::read_dir(Path::new(&folder).join("backends/nvidia/bin")).ok());
    let programs = programs.into_iter().flatten().flatten();
    programs
        .filter(|one| one.file_name().to_string_lossy().starts_with("ptxas"))
        .map(|one| one.path())
        .collect()
}

impl Function {
    pub fn describe(&self, capability: u32) -> Result<Description> {
        match self.ask("describe", BTreeMap::from([("capability", capability)]))? {
            Reply::Done(description) => Ok(description),
            Reply::BadInput(cause) | Reply::Refused(cause) | Reply::Failed(cause) => Err(Error::input(cause)),
        }
    }

    /// `digest` is of all that the descriptions name. The PTX has the toolchain's version, unless it needs a later one.
    pub fn compile(&self, digest: &Digest, specialisation: &Specialisation) -> Result<Kernel> {
        #[derive(Serialize)]
        struct Versioned<'a> {
            #[serde(flatten)]
            specialisation: &'a Specialisation<'a>,
            ptx_version: Option<u8>,
        }
        let ask = |ptx_version| self.ask("compile", Versioned { specialisation, ptx_version });
        static KNOWN: Mutex<BTreeMap<Digest, Kernel>> = Mutex::new(BTreeMap::new());
        let key = Digest::of(&(self, digest, specialisation));
        if let Some(kernel) = lock(&KNOWN).get(&key) {
            return Ok(kernel.clone());
        }
        let reply = match ask(Some(PTX_VERSION)) {
            Ok(Reply::Failed(_)) | Err(_) => ask(None)?,
            Ok(reply) => reply,
        };
        match reply {
            Reply::Done(kernel) => Ok(lock(&KNOWN).entry(key).or_insert(kernel).clone()),
            Reply::BadInput(cause) => Err(Error::input(cause)),
            Reply::Refused(cause) | Reply::Failed(cause) => {
                Err(Error::failed(format!("it does not compile: {}", last_lines(&cause))))
            }
        }
    }

    fn ask<T: DeserializeOwned>(&self, action: &str, rest: impl Serialize) -> Result<Reply<T>> {
        let (python, place) = (python(), "cannot run Triton");
        let (shell, folder) = (Shell::new().or_failed(place)?, tempfile::tempdir().or_failed(place)?);
        let [script, request, reply] =
            [SCRIPTS[0].0, "request", "reply"].map(|name| folder.path().join(name));
        // Only Triton knows all that a kernel depends on, so it is its cache that lasts from one build to the next.
        let cache = cache_folder().unwrap_or(folder.path().into()).join("triton-kernels");
        for (name, text) in SCRIPTS {
            fs::write(folder.path().join(name), text).or_failed(place)?;
        }
        let file = &std::path::absolute(&self.file).or_input(place)?;
        let json = serde_json::to_vec(&Request { file, function: self, rest }).or_input(place)?;
        fs::write(&request, json).or_failed(place)?;
        let command = cmd!(shell, "{python} -B {script} {action} {request} {reply}")
            .env("TRITON_CACHE_DIR", cache)
            .env("TRITON_DISABLE_LINE_INFO", "1");
        let command = CLEARED_VARIABLES.iter().fold(command, |command, name| command.env_remove(name));
        let advice = "activate an environment that has Triton, or name its Python in KERNELPACK_PYTHON";
        let output = command.quiet().ignore_status().output();
        let output = output.map_err(|cause| Error::input(format!("{place}; {advice}\n{cause}")))?;
        let said = last_lines(&String::from_utf8_lossy(&output.stderr));
        match fs::read(reply) {
            Ok(json) => serde_json::from_slice(&json).or_failed("Triton's reply cannot be read"),
            Err(_) if said.contains("No module named 'triton") => {
                Err(Error::input(format!("{} has no Triton for NVIDIA GPUs; {advice}", python.display())))
            }
            Err(_) => Err(Error::failed(format!("Triton ended with {}\n{said}", output.status))),
        }
    }
}

fn last_lines(message: &str) -> String {
    let lines: Vec<_> = message.lines().filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(MESSAGE_LINES)..].join("\n")
}
