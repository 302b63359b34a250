//! Our cuBLAS, as `runtime/install` leaves it.

use std::env;

use libloading::Library;
use xshell::{Shell, cmd};

/// Python's wheels load a library by its path, and a program such as CTranslate2 then asks for it by name.
#[test]
fn once_it_is_loaded_it_answers_to_nvidias_name() {
    let (shell, install) =
        (Shell::new().unwrap(), concat!(env!("CARGO_MANIFEST_DIR"), "/../runtime/install"));
    let (folder, built) = (shell.create_temp_dir().unwrap(), env::current_exe().unwrap().with_file_name(""));
    let prefix = folder.path();
    cmd!(shell, "{install} --from {built} {prefix}").ignore_stdout().run().unwrap();
    for major in [12, 13] {
        let (name, mut answer) = (format!("libcublas.so.{major}"), 0);
        // SAFETY: it runs no code when it is loaded, and this is the function's prototype.
        unsafe {
            let by_path = Library::new(prefix.join("lib/kernelpack/cublas").join(&name)).unwrap();
            let by_name = Library::new(name).unwrap();
            let [ours, found] = [&by_path, &by_name].map(|library| {
                *library.get::<extern "C" fn(i32, &mut i32) -> i32>("cublasGetProperty").unwrap()
            });
            assert_eq!((found as usize, found(0, &mut answer), answer), (ours as usize, 0, major));
        }
    }
}
