//! The side that runs in a test: makes the stand-in the driver of the process, and steers it.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs, io};

use libloading::Library;
use serde::de::DeserializeOwned;

use crate::protocol::{CONTROL_SYMBOL, Control, GPUS_VARIABLE, Request, SETTINGS_VARIABLE};
use crate::{Activity, Failure, Settings};

/// The names under which programs look for the driver.
const DRIVER_NAMES: [&str; 2] = ["libcuda.so", "libcuda.so.1"];

/// Why the stand-in could not be set up.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// One emulated GPU of this process.
#[derive(Clone, Copy, Debug)]
pub struct Gpu {
    ordinal: usize,
}

/// Makes the stand-in this process's driver, and adds a GPU to it: a built-in name or the path of a specification.
///
/// Each call gives a new GPU with its own memory, settings and counts, so tests that run at once do not
/// disturb each other. The first call has to come before anything else opens the driver.
pub fn add_gpu(gpu: &str) -> Result<Gpu, Error> {
    ask(&Request::Add { gpu: gpu.into(), reuse: false }).map(|ordinal| Gpu { ordinal })
}

/// Like [`add_gpu`], but all calls with one name give the same GPU. It suits code that always opens GPU 0.
pub fn install(gpu: &str) -> Result<Gpu, Error> {
    ask(&Request::Add { gpu: gpu.into(), reuse: true }).map(|ordinal| Gpu { ordinal })
}

impl Gpu {
    /// The number to open it by, as in `CudaContext::new`.
    pub fn ordinal(self) -> usize {
        self.ordinal
    }

    /// Its settings, less the failures that have happened.
    pub fn settings(self) -> Settings {
        tell(&Request::Settings(self.ordinal))
    }

    /// Replaces its settings, and restarts the noise from their seed. Panics if a figure in them is not finite.
    pub fn configure(self, settings: &Settings) {
        tell(&Request::Configure(self.ordinal, settings.clone()))
    }

    /// Makes the next call of a driver function, named without a suffix such as `_v2`, return this `CUresult`.
    pub fn fail(self, function: &str, code: u32) {
        tell(&Request::Fail(self.ordinal, Failure::new(function, code)))
    }

    /// Says which PTX a cubin was assembled from. Loading that cubin then runs the PTX; any other is refused.
    pub fn register_cubin(self, cubin: &[u8], ptx: &str) -> Result<(), Error> {
        ask(&Request::Register { ordinal: self.ordinal, cubin: cubin.into(), ptx: ptx.into() })
    }

    /// What has been asked of it so far.
    pub fn activity(self) -> Activity {
        tell(&Request::Activity(self.ordinal))
    }

    /// The explanation of its latest error or fault, which a `CUresult` has no room for.
    pub fn last_error(self) -> Option<String> {
        tell(&Request::LastError(self.ordinal))
    }
}

/// The variables that make the stand-in the driver of a child process, for `Command::envs`.
/// `gpus` is one GPU, or several between commas.
pub fn environment(gpus: &str, settings: &Settings) -> Result<Vec<(&'static str, OsString)>, Error> {
    let inherited = env::var_os("LD_LIBRARY_PATH");
    let folders = std::iter::once(driver_folder()?).chain(inherited.iter().flat_map(env::split_paths));
    Ok(vec![
        ("LD_LIBRARY_PATH", env::join_paths(folders).map_err(because("cannot set LD_LIBRARY_PATH"))?),
        (GPUS_VARIABLE, gpus.into()),
        (
            SETTINGS_VARIABLE,
            serde_json::to_string(settings).map_err(because("cannot encode the settings"))?.into(),
        ),
    ])
}

/// A folder, beside the built library, in which the stand-in has the driver's file names.
pub fn driver_folder() -> Result<PathBuf, Error> {
    let library = find_library()?;
    let folder = library.with_extension("driver");
    let target = Path::new("..").join(library.file_name().unwrap_or_default());
    let link = |name| match symlink(&target, folder.join(name)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        other => other,
    };
    let made = fs::create_dir_all(&folder).and_then(|()| DRIVER_NAMES.into_iter().try_for_each(link));
    made.map_err(because(&format!("cannot fill {}", folder.display())))?;
    Ok(folder)
}

#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;

fn because<E: std::fmt::Display>(what: &str) -> impl Fn(E) -> Error {
    move |cause| Error(format!("{what}: {cause}"))
}

/// Cargo builds the shared library along with this crate, into the folder that also holds test programs.
fn find_library() -> Result<PathBuf, Error> {
    let stem = format!("{DLL_PREFIX}kernelpack_standin");
    let is_library = |entry: &fs::DirEntry| {
        entry.file_name().to_str().is_some_and(|name| name.starts_with(&stem) && name.ends_with(DLL_SUFFIX))
    };
    let newest = |folder: &PathBuf| {
        let found = fs::read_dir(folder).ok()?.flatten().filter(is_library);
        found.max_by_key(|entry| entry.metadata().and_then(|data| data.modified()).ok())
    };
    let built = Path::new(env!("OUT_DIR")).ancestors().nth(3).map(|profile| profile.join("deps"));
    let beside = env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
    let folders: Vec<PathBuf> = built.into_iter().chain(beside).collect();
    let found = folders.iter().find_map(newest).map(|entry| entry.path());
    found.ok_or_else(|| {
        Error(format!("{stem}{DLL_SUFFIX} is in none of {folders:?}; build kernelpack-standin"))
    })
}

fn open() -> Result<Control, Error> {
    // SAFETY: the stand-in runs no code when it is loaded.
    let standin = unsafe { Library::new(find_library()?) }.map_err(because("cannot open the stand-in"))?;
    // Asking by name finds whichever library took the driver's name first, as any later request will.
    // SAFETY: a library of that name is open already, so nothing is loaded.
    let driver = unsafe { Library::new(DRIVER_NAMES[0]) }.map_err(because("the stand-in needs Linux"))?;
    // SAFETY: the symbol has this type in every stand-in, and the libraries are never closed.
    let control = unsafe { driver.get::<Control>(CONTROL_SYMBOL) }.map(|symbol| *symbol);
    std::mem::forget((standin, driver));
    control.map_err(|_| {
        Error("this process already has a real CUDA driver; set up the stand-in before using CUDA".into())
    })
}

fn ask<T: DeserializeOwned>(request: &Request) -> Result<T, Error> {
    static CONTROL: LazyLock<Result<Control, Error>> = LazyLock::new(open);
    unsafe extern "C" fn receive(sink: *mut Vec<u8>, bytes: *const u8, length: usize) {
        // SAFETY: the library passes back the sink that it was given, with its own live buffer.
        unsafe { (*sink).extend_from_slice(std::slice::from_raw_parts(bytes, length)) };
    }
    let control = CONTROL.clone()?;
    let (request, mut reply) =
        (serde_json::to_vec(request).map_err(because("cannot encode a request"))?, Vec::new());
    // SAFETY: both buffers outlive the call, and only `receive` touches the sink.
    unsafe { control(request.as_ptr(), request.len(), receive, &raw mut reply) };
    serde_json::from_slice::<Result<T, String>>(&reply)
        .map_err(because("the stand-in is of another version"))?
        .map_err(Error)
}

/// For requests about a GPU that exists, which fail only if a setting is NaN or infinite.
fn tell<T: DeserializeOwned>(request: &Request) -> T {
    ask(request).unwrap_or_else(|error| panic!("the stand-in refused a request: {error}"))
}
