//! A folder to run the command in, with no GPU, no assembler and no cache but those that a test gives it.

use std::{
    env, ffi::OsString, fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command, sync::OnceLock,
};

use kernelpack::DType;
use kernelpack_builder::array::Array;
use kernelpack_standin::Settings;
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

/// Three small tables. The T4's spaces are the smallest that have tensor cores.
pub const PROFILE: &str = r#"
gpus = ["t4"]
tree = { samples = 1000 }

[[gemm]]
types = "f16"
layouts = "NT"
max_kernels = 4
shapes = [{ m = [1, 2, 4, 8], n = [256, 1024, 4096], k = [256, 4096] }, [16, 16, 4000]]
pinned = [8, 1024, 256]

[[gemm]]
types = ["f32", "s8"]
layouts = "NN"
max_kernels = 1
shapes = [[64, 64, 64], [32, 32, 4096], [512, 512, 512]]
"#;

pub struct Sandbox {
    folder: TempDir,
    pub environment: Vec<(&'static str, OsString)>,
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Sandbox {
    /// It holds [`PROFILE`] as `p.toml`.
    pub fn new() -> Self {
        let sandbox =
            Self { folder: TempDir::new().unwrap(), environment: vec![("CUDA_VISIBLE_DEVICES", "".into())] };
        sandbox.write("p.toml", PROFILE);
        sandbox
    }

    /// It also holds that profile's pack, as `p.kpack`.
    pub fn with_pack() -> Self {
        static PACK: OnceLock<Vec<u8>> = OnceLock::new();
        Self::with_shared_pack(&PACK, "p", &[])
    }

    /// With `NAME.kpack`. The first test that asks writes `files` and builds it from `NAME.toml`, and the others get a copy.
    pub fn with_shared_pack(pack: &OnceLock<Vec<u8>>, name: &str, files: &[(&str, &str)]) -> Self {
        let (sandbox, path) = (Self::new(), format!("{name}.kpack"));
        let build = || {
            for (file, text) in files {
                sandbox.write(file, text);
            }
            sandbox.text(&format!("build {name}.toml --timing model -o {path}"));
            sandbox.read(&path)
        };
        sandbox.write(&path, pack.get_or_init(build));
        sandbox
    }

    /// Makes the stand-in the driver, with these GPUs between commas.
    pub fn attach(&mut self, gpus: &str, settings: Settings) {
        self.environment =
            kernelpack_standin::environment(gpus, &Settings { hazards: false, ..settings }).unwrap();
    }

    /// A shell script that can be run.
    pub fn write_script(&self, name: &str, lines: &str) -> PathBuf {
        self.write(name, format!("#!/bin/sh\n{lines}\n"));
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
        self.path(name)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        // `tests/fuzz/run` collects the tests' files in that folder.
        if let Some(seeds) = env::var_os("FUZZ_SEEDS") {
            let seed = NamedTempFile::new_in(seeds).unwrap().keep().unwrap().1;
            fs::write(seed, &bytes).unwrap();
        }
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn read_text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    pub fn write_array(&self, name: &str, dtype: DType, shape: &[usize], values: &[f64]) {
        let array =
            Array { name: name.into(), dtype: Some(dtype), shape: shape.into(), values: values.into() };
        array.write(&self.path(name)).unwrap();
    }

    pub fn read_array(&self, name: &str) -> Array {
        Array::read(&self.path(name)).unwrap()
    }

    /// The arguments are between spaces, or between single quotes.
    pub fn command(&self, line: &str) -> Command {
        let parts = line.split('\'').enumerate();
        let arguments = parts
            .flat_map(|(at, part)| if at % 2 == 1 { vec![part] } else { part.split_whitespace().collect() });
        let mut command = Command::new(env!("CARGO_BIN_EXE_kernelpack"));
        command.args(arguments).current_dir(self.folder.path()).env("XDG_CACHE_HOME", self.path("cache"));
        command.env("PATH", "").env_remove("KERNELPACK_PTXAS").env_remove("CUDA_HOME");
        command.envs(self.environment.iter().cloned());
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        let output = self.command(line).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        Ran { status: output.status.code().expect("a signal ended it"), stdout: output.stdout, stderr }
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn text(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!(ran.status, 0, "{line}: {}", ran.stderr);
        String::from_utf8(ran.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{line} --json"))).unwrap()
    }

    /// A command that must exit with this status, and say these words.
    #[track_caller]
    pub fn fails(&self, line: &str, status: i32, words: &str) {
        let ran = self.run(line);
        assert!(
            ran.status == status && ran.stderr.contains(words),
            "{line}: exit {}: {}",
            ran.status,
            ran.stderr
        );
    }
}

/// One field of each item of a JSON list.
pub fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|item| &item[field]).collect()
}
