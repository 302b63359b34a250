//! NVRTC, through cudarc.

use std::{
    env::consts::{DLL_PREFIX, DLL_SUFFIX},
    ffi::{CStr, CString, c_char},
    fs,
    path::{Path, PathBuf},
    ptr,
    sync::OnceLock,
    thread,
};

use cudarc::nvrtc::{result, sys};
use libloading::Library;

use super::{
    compiler::{Compilation, Unit},
    includes::Includes,
};
use crate::{
    Context, Error, Result,
    support::Digest,
    toolchain::{self, Toolchain},
};

/// NVRTC has no C library. These headers of it stand for [`STANDARD`], or for what NVRTC has built in.
const STANDARD_NAMES: [&CStr; 14] = [
    c"stdint.h",
    c"cstdint",
    c"stddef.h",
    c"cstddef",
    c"limits.h",
    c"climits",
    c"float.h",
    c"cfloat",
    c"math.h",
    c"cmath",
    c"assert.h",
    c"cassert",
    c"stdio.h",
    c"cstdio",
];
const STANDARD: &str = include_str!("standard.h");

/// NVRTC recurses over templates on its caller's stack, and a thread of a pool has only 2 MiB.
const STACK_BYTES: usize = 64 << 20;

pub(super) struct Nvrtc {
    /// Names all that is not the user's and decides the PTX.
    pub version: String,
    includes: Vec<PathBuf>,
    /// From 12.9 on it has a cache of its own, for which it calls private functions of any driver that it finds.
    has_cache: bool,
    /// cudarc opens the library by name, and so finds the one that is open already.
    _library: Library,
}

struct Program(sys::nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is ours, and is destroyed once. It could fail only for another handle.
        let _ = unsafe { result::destroy_program(self.0) };
    }
}

impl Nvrtc {
    /// The toolchain's, or else the system's.
    pub fn get() -> Result<&'static Self> {
        static NVRTC: OnceLock<Result<Nvrtc>> = OnceLock::new();
        NVRTC.get_or_init(Self::open).as_ref().map_err(Error::clone)
    }

    fn open() -> Result<Self> {
        let toolchain = Toolchain::in_cache()?;
        let system = ["", ".12"].map(|version| format!("{DLL_PREFIX}nvrtc{DLL_SUFFIX}{version}").into());
        // SAFETY: loading NVRTC has no preconditions. cudarc would panic if there were none.
        let library =
            toolchain.nvrtc().into_iter().chain(system).find_map(|path| unsafe { Library::new(&path) }.ok());
        let missing = || Error::input("compiling CUDA C++ needs NVRTC; run `kernelpack toolchain install`");
        let (library, mut major, mut minor) = (library.ok_or_else(missing)?, 0, 0);
        // SAFETY: the pointers are to live integers.
        unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result().or_input("cannot run NVRTC")?;
        let mut includes = toolchain.includes();
        includes.extend(toolchain::variable("CUDA_HOME").map(|home| home.join("include")));
        let version = format!("NVRTC {major}.{minor} {includes:?} {}", Digest::of(&STANDARD));
        Ok(Self { version, includes, has_cache: (major, minor) >= (12, 9), _library: library })
    }

    pub fn compile(&self, unit: &Unit) -> Result<Compilation> {
        self.run_on_large_stack(unit, &[])
    }

    /// NVRTC has no option to preprocess, but passes `-Xcudafe` to its front end, which has. It then reports a
    /// failure, since no code came of it. One that took no such option would write nothing, and so not be cached.
    pub fn includes(&self, unit: &Unit) -> Result<Includes> {
        let folder = tempfile::tempdir().or_failed("cannot make a folder for NVRTC")?;
        let output = folder.path().join("kernel.ii");
        self.run_on_large_stack(
            unit,
            &["-Xcudafe=-E".into(), format!("-Xcudafe=--output={}", output.display())],
        )?;
        Ok(Includes::read(&fs::read(output).unwrap_or_default(), unit.name, &self.includes))
    }

    fn run_on_large_stack(&self, unit: &Unit, flags: &[String]) -> Result<Compilation> {
        thread::scope(|scope| {
            let thread =
                thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || self.run(unit, flags));
            thread
                .or_failed("cannot start NVRTC")?
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn run(&self, unit: &Unit, flags: &[String]) -> Result<Compilation> {
        let c_string = |text: &str| CString::new(text).or_input("NVRTC takes no NUL");
        // `#include "a.h"` looks beside the program's name first. A name that starts with a hyphen is an option.
        let start = Path::new(if unit.folder.to_string_lossy().starts_with('-') { "." } else { "" });
        let name = c_string(&start.join(unit.folder).join(unit.name).to_string_lossy())?;
        let (text, entry) = (c_string(unit.text)?, c_string(unit.entry)?);
        let mut arguments = unit.arguments(&[&self.includes[..], &[".".into()]].concat());
        arguments.extend_from_slice(flags);
        arguments.push("--device-as-default-execution-space".into());
        arguments.extend(self.has_cache.then(|| "--no-cache".into()));
        arguments.iter().try_for_each(|argument| c_string(argument).map(drop))?;

        let (standard, mut handle) = (c_string(STANDARD)?, ptr::null_mut());
        let (headers, names) = (STANDARD_NAMES.map(|_| standard.as_ptr()), STANDARD_NAMES.map(CStr::as_ptr));
        let count = names.len() as i32;
        // SAFETY: every pointer is to a live string, and both lists have `count` of them.
        unsafe {
            sys::nvrtcCreateProgram(
                &mut handle,
                text.as_ptr(),
                name.as_ptr(),
                count,
                headers.as_ptr(),
                names.as_ptr(),
            )
        }
        .result()
        .or_failed("nvrtcCreateProgram")?;
        let program = Program(handle);
        // SAFETY: the program is alive throughout, and the lowered name is copied while it is.
        unsafe {
            sys::nvrtcAddNameExpression(program.0, entry.as_ptr())
                .result()
                .or_failed("nvrtcAddNameExpression")?;
            let compiled = result::compile_program(program.0, &arguments);
            let log = text_of(result::get_program_log(program.0).or_failed("nvrtcGetProgramLog")?);
            if compiled.is_err() {
                return Ok(Compilation { log, kernel: None });
            }
            let mut lowered = ptr::null();
            sys::nvrtcGetLoweredName(program.0, entry.as_ptr(), &mut lowered)
                .result()
                .or_failed("nvrtcGetLoweredName")?;
            let ptx = text_of(result::get_ptx(program.0).or_failed("nvrtcGetPTX")?);
            Ok(Compilation { log, kernel: Some((CStr::from_ptr(lowered).to_string_lossy().into(), ptx)) })
        }
    }
}

fn text_of(characters: Vec<c_char>) -> String {
    let bytes: Vec<u8> =
        characters.into_iter().map(|c| c.to_ne_bytes()[0]).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into()
}
