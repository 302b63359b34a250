//! Packs that their profile or the builder has left behind.

use kernelpack::{
    Pack, Source,
    format::{Contents, MAGIC, Verified},
};

use crate::sandbox::{PROFILE, Sandbox};

fn rewrite_pack(sandbox: &Sandbox, change: impl FnOnce(&mut Contents)) {
    let mut contents = Pack::from_bytes(sandbox.read("p.kpack")).unwrap().contents().unwrap();
    change(&mut contents);
    sandbox.write("p.kpack", contents.to_pack().unwrap().as_bytes());
}

#[test]
fn another_profile_or_other_ptx_makes_a_pack_stale() {
    let sandbox = Sandbox::with_pack();
    sandbox.write("commented.toml", format!("# A comment.\n{PROFILE}"));
    assert_eq!(sandbox.text("check commented.toml p.kpack"), "p.kpack is up to date\n");
    sandbox.write("other.toml", PROFILE.replace("4000", "4001"));
    sandbox.fails("check other.toml p.kpack", 1, "build p.kpack again");

    rewrite_pack(&sandbox, |contents| contents.kernels[0].ptx.extend(b"// older\n"));
    let ran = sandbox.run("check p.toml p.kpack");
    assert!(ran.status == 1 && String::from_utf8(ran.stdout).unwrap().contains("come out differently"));
}

#[test]
fn a_measured_pack_may_be_stale_and_is_replaced_only_on_demand() {
    let sandbox = Sandbox::with_pack();
    rewrite_pack(&sandbox, |contents| {
        contents.tables[0].2.source = Source::Measured;
        contents.notes.clear();
    });
    sandbox.fails("check p.toml p.kpack", 0, "warning");
    sandbox.fails("check p.toml p.kpack --strict", 1, "build p.kpack again");
    sandbox.fails("build p.toml --gpu l4 -o p.kpack", 1, "on t4, and the new one would have none");
    let measured = sandbox.read("p.kpack");
    sandbox.fails("build p.toml -o p.kpack", 1, "--force");
    sandbox.write("modelled.kpack", Sandbox::with_pack().read("p.kpack"));
    sandbox.fails("merge modelled.kpack modelled.kpack -o p.kpack", 1, "--replace");
    assert!(sandbox.read("p.kpack") == measured);
    sandbox.text("build p.toml -o p.kpack --force");
    sandbox.text("check p.toml p.kpack");
}

#[test]
fn a_pack_of_a_later_release_is_not_replaced_unseen() {
    let sandbox = Sandbox::with_pack();
    let mut newer = sandbox.read("p.kpack");
    newer[MAGIC.len()] = 9;
    sandbox.write("newer.kpack", &newer);
    for command in ["build p.toml", "merge p.kpack p.kpack"] {
        sandbox.fails(&format!("{command} -o newer.kpack"), 2, "needs format version 9");
    }
    assert!(sandbox.read("newer.kpack") == newer);
}

#[test]
fn a_pack_from_a_log_that_lacks_the_profiles_new_shapes_is_stale() {
    let mut sandbox = Sandbox::new();
    let profile =
        "gpus = 't4'\n[[gemm]]\ntypes = 'f32'\nlayouts = 'NN'\nmax_kernels = 1\nshapes = [[8, 8, 8]]\n";
    sandbox.write("p.toml", profile);
    let no_gpu = sandbox.environment.clone();
    sandbox.attach("t4", Default::default());
    sandbox.text("sweep p.toml --timing gpu --log p.log");
    sandbox.environment = no_gpu;
    for (more, is_stale) in [("[tree]\nseed = 1", false), ("pinned = [16, 8, 8]", true)] {
        sandbox.write("p.toml", format!("{profile}{more}"));
        sandbox.text("build p.toml --log p.log -o p.kpack");
        let verdict: serde_json::Value =
            serde_json::from_slice(&sandbox.run("check p.toml p.kpack --json").stdout).unwrap();
        assert_eq!(verdict["stale"], is_stale, "{more}");
    }
}

#[test]
fn a_build_reuses_the_tables_that_have_not_changed() {
    const GEMMS: [&str; 3] = ["gemm/f16/NT", "gemm/f32/NN", "gemm/s8/NN"];
    let sandbox = Sandbox::new();
    let write = |channels: u32| {
        let transform =
            format!("types = 'f16'\nlayouts = 'nchw'\nshapes = {{ channels = {channels}, size = 49 }}");
        sandbox.write("p.toml", format!("{PROFILE}\n[[transform]]\n{transform}"));
    };
    let build = |pack: &str| sandbox.json(&format!("build p.toml --timing model --reuse -o {pack}"));
    let reused =
        |built: serde_json::Value| serde_json::from_value::<Vec<String>>(built["reused"].clone()).unwrap();
    write(8);
    assert!(reused(build("p.kpack")).is_empty());
    let (first, again) = (sandbox.read("p.kpack"), build("p.kpack"));
    assert_eq!(again["verification"]["problems"], 0);
    assert_eq!(reused(again), [&GEMMS[..], &["transform/f16/nchw"]].concat());
    assert!(sandbox.read("p.kpack") == first);

    write(24);
    let built = build("p.kpack");
    let verified = &built["verification"]["configurations"]["the emulator"];
    assert_eq!(*verified, built["tables"][3]["configurations"].as_array().unwrap().len());
    assert_eq!(reused(built), GEMMS);
    assert!(reused(build("fresh.kpack")).is_empty());
    assert!(sandbox.read("p.kpack") == sandbox.read("fresh.kpack"));

    rewrite_pack(&sandbox, |contents| {
        let kernel = contents.tables[0].2.configurations[0].main_kernel().unwrap();
        contents.kernels[kernel as usize].ptx.extend(b"// older\n");
    });
    assert_eq!(reused(build("p.kpack")), [&GEMMS[1..], &["transform/f16/nchw"]].concat());
    assert!(sandbox.read("p.kpack") == sandbox.read("fresh.kpack"));
    let tables = Pack::from_bytes(sandbox.read("p.kpack")).unwrap().contents().unwrap().tables;
    assert!(
        tables
            .iter()
            .flat_map(|table| &table.2.configurations)
            .all(|one| one.verified == Verified::OnEmulator)
    );
}

#[test]
fn a_table_is_the_same_wherever_it_was_verified_and_whatever_its_fingerprint() {
    let sandbox = Sandbox::with_pack();
    sandbox.write("first.kpack", sandbox.read("p.kpack"));
    rewrite_pack(&sandbox, |Contents { tables, .. }| {
        tables[0].2.fingerprint = Some("0123".into());
        tables[1].2.configurations[0].verified = Verified::OnGpu;
        tables[2].2.configurations[0].verified = Verified::Somewhere;
    });
    assert_eq!(sandbox.json("diff first.kpack p.kpack")["unchanged_tables"], 3);
    assert_eq!(sandbox.json("merge first.kpack p.kpack -o all.kpack")["tables"].as_array().unwrap().len(), 3);
    assert_eq!(sandbox.json("check p.toml p.kpack")["stale"], false);
}
