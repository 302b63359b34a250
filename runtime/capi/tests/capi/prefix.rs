//! Installing the libraries that Cargo built for these tests, and finding the tools.

use std::{
    env,
    path::{Path, PathBuf},
};

use kernelpack_standin::Settings;
use xshell::{Shell, TempDir, cmd};

pub const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
pub const CAPI: &str = env!("CARGO_MANIFEST_DIR");
pub const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-pedantic", "-Werror"];

/// Cargo puts the libraries beside the test program.
pub fn built() -> PathBuf {
    env::current_exe().unwrap().parent().unwrap().to_owned()
}

/// A shell in an empty folder outside the checkout, where programs get an emulated A100.
pub fn scratch() -> (Shell, TempDir) {
    let shell = Shell::new().unwrap();
    let folder = shell.create_temp_dir().unwrap();
    shell.change_dir(folder.path());
    for (name, value) in kernelpack_standin::environment("a100", &Settings::default()).unwrap() {
        shell.set_var(name, value);
    }
    (shell, folder)
}

/// Installs into the shell's folder, and then moves the result, which must not mind.
pub fn install(shell: &Shell) -> PathBuf {
    let (built, here) = (built(), shell.current_dir());
    cmd!(shell, "{CHECKOUT}/runtime/install --from {built} /opt/kp")
        .env("DESTDIR", &here)
        .ignore_stdout()
        .run()
        .unwrap();
    cmd!(shell, "mv opt/kp prefix").run().unwrap();
    here.join("prefix")
}

/// Something that `tests/install-tools` put into the user's cache.
fn installed(path: &str) -> PathBuf {
    let home = || Path::new(&env::var_os("HOME").unwrap()).join(".cache");
    let path = env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("kernelpack").join(path);
    assert!(path.exists(), "{} is missing; run tests/install-tools", path.display());
    path
}

pub fn cmake() -> PathBuf {
    installed("cmake/cmake/data/bin/cmake")
}

/// The folder of `cuda.h`.
pub fn cuda_headers() -> PathBuf {
    let pins = include_str!("../../../../builder/src/toolchain/pins.txt");
    let pin = pins.lines().find_map(|line| line.strip_prefix("nvidia-cuda-nvcc-cu12=="));
    let version = pin.and_then(|pin| pin.split(' ').next()).unwrap();
    installed(&format!("toolchain/{version}/nvidia/cuda_runtime/include"))
}
