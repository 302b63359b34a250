//! The tuner's field reports, with kernels that really misbehave. Each does so only on a shape that is too large
//! for the emulator's trials, so that it is the sweep on the GPU that meets it.

use std::collections::BTreeMap;

use kernelpack_builder::log::Log;
use kernelpack_standin::Settings;

use super::{PROFILE, SOURCE, changed, with_toolchain};
use crate::sandbox::Sandbox;

/// Sweeps a variant of the kernel that has a tunable `MODE`. Returns for each mode whether it has a time.
fn sweep(sandbox: &mut Sandbox, source: &str, modes: usize, more: &[(&str, &str)]) -> Vec<bool> {
    let tunables = format!("[256], MODE = 'range({modes})' }}");
    let profile = changed(PROFILE, &[("[32, 64] }", &tunables), ("100, 300", "31000")]);
    sandbox.write("p.toml", changed(&profile, more));
    sandbox.write("k.cu", source);
    sandbox.attach("t4", Settings { step_limit: u64::MAX, ..Settings::default() });
    sandbox.text("sweep p.toml --log p.log --timing gpu --no-ptxas --timeout 1s");
    let log = Log::read(&[sandbox.path("p.log")]).unwrap();
    let timed: BTreeMap<_, _> = log.timings().map(|(.., params, time)| (params, time.is_some())).collect();
    timed.into_values().collect()
}

/// pytorch/pytorch#95542.
#[test]
fn of_ten_candidates_one_faults_and_one_hangs_and_eight_are_timed() {
    let Some(mut sandbox) = with_toolchain() else { return };
    let mischief = "if (n > 30000 && i == 0 && MODE == 3) y[1ll << 40] = 0;
        if (n > 30000 && i == 0 && MODE == 6) for (;;) ((volatile float*)y)[0] += 1;
        if (i < n)";
    let timed = sweep(&mut sandbox, &changed(SOURCE, &[("if (i < n)", mischief)]), 10, &[]);
    assert_eq!(timed, (0..10).map(|mode| mode != 3 && mode != 6).collect::<Vec<_>>());
    let log = sandbox.read_text("p.log");
    assert!(log.contains("ILLEGAL_ADDRESS") && log.contains("it hung for"), "{log}");
}

/// triton-lang/triton#9230. The first candidate leaves the right output behind, which must not save the second.
#[test]
fn a_candidate_that_writes_half_of_its_output_is_rejected() {
    let Some(mut sandbox) = with_toolchain() else { return };
    let source = changed(SOURCE, &[("i < n", "i < (n > 30000 && MODE == 1 ? n / 2 : n)")]);
    assert_eq!(sweep(&mut sandbox, &source, 3, &[]), [true, false, true]);
}

/// The same report. Were the buffer not restored, every candidate after the first would seem wrong.
#[test]
fn candidates_that_work_in_place_each_get_their_inputs_afresh() {
    let Some(mut sandbox) = with_toolchain() else { return };
    let source = changed(
        SOURCE,
        &[
            ("y[i] = 2 * x[i]", "if (n != 99999 + MODE) y[i] += 2 * x[i]"),
            ("y[blockIdx.x] =", "y[blockIdx.x] +="),
        ],
    );
    assert_eq!(sweep(&mut sandbox, &source, 3, &[(r#""out""#, r#""inout""#)]), [true; 3]);
}
