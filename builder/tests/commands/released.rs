//! What scripts and profiles for a release use, and every later one must take. Only add to these lists.

use kernelpack::DType;
use kernelpack_builder::{log::Log, profile::Profile};

use crate::{custom::triton::with_triton, sandbox::Sandbox};

#[test]
fn its_commands_have_their_flags() {
    let sandbox = Sandbox::new();
    for line in include_str!("files/v1-flags.txt").lines().chain(include_str!("files/v2-flags.txt").lines()) {
        let (command, flags) = line.split_once(':').unwrap();
        let help = sandbox.text(&format!("{command} -h"));
        let options = help.lines().filter(|line| line.trim_start().starts_with('-'));
        let known: Vec<_> =
            options.flat_map(|line| line.split([' ', ',']).filter(|word| !word.is_empty()).take(2)).collect();
        flags.split_whitespace().for_each(|flag| assert!(known.contains(&flag), "{command} {flag}"));
    }
}

#[test]
fn a_profile_with_every_key_of_it_is_read() {
    let sandbox = Sandbox::new();
    sandbox.write("gpu.toml", include_str!("files/v1-gpu.toml"));
    sandbox.write("constants.toml", include_str!("files/v1-constants.toml"));
    sandbox.write("gemm.csv", "dtype,layout,m,n,k,batch,count\nf16,NT,8,16,24,1,2\n");
    sandbox.write("pool.csv", "reduction,dtype,layout,batch,channels,size,window,stride,padding,dilation,count\nmax,f32,nchw,1,3,4x4,2x2,2x2,0x0,1x1,1\n");
    sandbox.write("k.cu", "__constant__ float weights[taps];");
    sandbox
        .write("cache.json", r#"{"tune_params_keys": ["BLOCK"], "cache": {"32": {"BLOCK": 32, "time": 1}}}"#);
    sandbox.write_array("x.npy", DType::F32, &[3], &[1.0, 2.0, 3.0]);
    let profile = Profile::parse(&sandbox.path("v1.toml"), include_str!("files/v1-profile.toml")).unwrap();
    assert_eq!(profile.max_bytes, Some(4_000_000));
    assert!(matches!(&profile.notes[..], [only] if only.contains("`size = 64` means one dimension")));
}

#[test]
fn a_profile_with_every_key_of_the_second_is_read() {
    let Some(sandbox) = with_triton() else { return };
    sandbox.write("constants.toml", include_str!("files/v2-constants.toml"));
    let config = r#"{"model_type": "llama", "hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2,
        "num_hidden_layers": 1, "vocab_size": 100, "max_position_embeddings": 16, "dtype": "float16"}"#;
    sandbox.write("config.json", config);
    sandbox.write("v2.toml", include_str!("files/v2-profile.toml"));
    sandbox.text("sweep v2.toml --log v2.log --timing model --dry-run --signature rope");
}

/// It has a table of each operation that the second release added, in the first version's lines. Never change it.
#[test]
fn a_log_of_the_second_opens_whole() {
    let sandbox = Sandbox::new();
    sandbox.write("v1-layers.log.gz", include_bytes!("files/v1-layers.log.gz"));
    let log = Log::read(&[sandbox.path("v1-layers.log.gz")]).unwrap();
    assert_eq!((log.subjects().count(), log.timings().count()), (17, 3262));
    let times = log
        .timings()
        .filter(|(subject, ..)| subject.signature == "rope/f32")
        .map(|(_, shape, _, time)| (shape, time));
    assert_eq!(
        times.map(|(shape, time)| (shape.to_vec(), time.map(u64::from))).max(),
        Some((vec![8, 4, 64, 32, 0, 0], Some(3663)))
    );
}

#[test]
fn its_json_has_its_fields() {
    let sandbox = Sandbox::with_pack();
    let gemm = "p.kpack gemm --shape 8,1024,256 --layout NT --dtype f16";
    for (command, fields) in [
        (
            "inspect p.kpack".into(),
            "bytes bytes_by_part notes gpus/0/name gpus/0/properties kernels/0/entry kernels/0/target kernels/0/cubins",
        ),
        (
            "inspect p.kpack".into(),
            "tables/0/signature tables/0/gpu tables/0/source tables/0/held_out_regret/geomean tables/0/configurations",
        ),
        (
            format!("explain {gemm}"),
            "signature shape match source reason params workspace_bytes out_of_range path launches/0/entry launches/0/grid",
        ),
        (format!("dump {gemm}"), "entry params ptx"),
        ("check p.toml p.kpack".into(), "stale causes is_measured"),
        ("inspect p.kpack".into(), "tables/0/verified_on_gpu tables/0/unverified"),
        (format!("explain {gemm}"), "schedule/tile schedule/busiest_multiply_adds"),
        ("verify p.kpack".into(), "configurations problems failures code caveats untried unverified"),
    ] {
        let json = sandbox.json(&command);
        fields
            .split(' ')
            .for_each(|field| assert!(json.pointer(&format!("/{field}")).is_some(), "{command}: {field}"));
    }
}
