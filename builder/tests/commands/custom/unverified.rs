//! Kernels that the emulator cannot run.

use super::{BUILD, PROFILE, SOURCE, changed, choice, with_toolchain};

/// The emulator has no `pmevent`.
fn unreadable_if(condition: &str) -> String {
    changed(SOURCE, &[("if (i < n)", &format!("if ({condition}) asm volatile(\"pmevent 1;\"); if (i < n)"))])
}

#[test]
fn they_are_packed_only_on_the_users_word_and_say_so() {
    let Some(sandbox) = with_toolchain() else { return };
    sandbox.write("k.cu", unreadable_if("true"));
    sandbox.fails(BUILD, 1, "set `unverified = true`");

    sandbox.write("p.toml", format!("{PROFILE}unverified = true\n"));
    sandbox.fails(BUILD, 0, "is not timed either");
    let (table, verified) = (&sandbox.json("inspect p.kpack")["tables"][0], sandbox.json("verify p.kpack"));
    assert_eq!(table["unverified"], table["configurations"].as_array().unwrap().len());
    assert!(verified["unverified"] == table["unverified"] && verified["problems"] == 0, "{verified}");
    assert!(
        ["inspect", "verify"]
            .iter()
            .all(|command| sandbox.text(&format!("{command} p.kpack")).contains("UNVERIFIED"))
    );
}

#[test]
fn that_word_excuses_nothing_that_the_emulator_can_run() {
    let Some(sandbox) = with_toolchain() else { return };
    sandbox.write("p.toml", format!("{PROFILE}unverified = true\n"));
    sandbox.write("k.cu", unreadable_if("BLOCK == 32"));
    sandbox.text(BUILD);
    assert_eq!(choice(&sandbox, "twice --shape 100"), "BLOCK=64");

    sandbox.write("k.cu", changed(SOURCE, &[("2 * x[i]", "3 * x[i]")]));
    sandbox.fails(BUILD, 1, "y[0] is");
}
