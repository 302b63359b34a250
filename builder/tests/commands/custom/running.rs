//! `run` and `bench` on a user's operation.

use kernelpack::DType::F32;
use kernelpack_standin::Settings;

use super::{BUILD, PROFILE, changed, with_toolchain};
use crate::{
    benchmarking::assert_right,
    sandbox::{Sandbox, each},
};

const SOURCE: &str = "
__constant__ float factor[1];
__global__ void twice(float* y, const float* x, int n, unsigned* tags, unsigned long long seed) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += factor[0] * x[i], tags[i] = seed + i;
}";

fn built() -> Option<Sandbox> {
    let sandbox = with_toolchain()?;
    let more = r#"{ name = "n" },
        { name = "tags", type = "u32", access = "out", length = "n" },
        { name = "seed", type = "u64", data = 1 },
        { name = "factor", type = "f32", access = "constant", length = 1 },"#;
    let changes =
        [(r#"{ name = "n", type = "s32" },"#, more), (r#""out""#, "'inout'"), (r#"entry = "plain", "#, "")];
    sandbox.write("k.cu", SOURCE);
    sandbox.write("p.toml", changed(PROFILE, &changes));
    sandbox.text(BUILD);
    Some(sandbox)
}

#[test]
fn run_takes_buffers_scalars_and_constants_by_name() {
    let Some(sandbox) = built() else { return };
    sandbox.write_array("x.npy", F32, &[2, 2], &[1.0, 2.0, 3.0, 4.0]);
    sandbox.write_array("f.npy", F32, &[1], &[10.0]);
    let run =
        "run p.kpack custom twice --shape 4 --input x=x.npy --input y=x.npy --input factor=f.npy -o y.npy";
    sandbox.text(&format!("{run} --input seed=18446744073709551613 --further-output tags=t.npy"));
    let (y, tags) = (sandbox.read_array("y.npy"), sandbox.read_array("t.npy"));
    assert_eq!((y.shape, y.values), (vec![2, 2], vec![11.0, 22.0, 33.0, 44.0]));
    assert_eq!(tags.values, [4294967293.0, 4294967294.0, 4294967295.0, 0.0]);

    for (flags, words) in [
        ("", "`seed` is missing"),
        ("--input seed=-1", "`seed` is a u64, which `-1` is not"),
        ("--input seed=1 --input seed=2", "has `seed` twice"),
        ("--input tags=x.npy", "--input takes [y, x, seed, factor] here, and not `tags`"),
    ] {
        sandbox.fails(&format!("{run} {flags}"), 2, words);
    }
    sandbox.fails(
        &format!("{} --input seed=1", run.replace("shape 4", "shape 5")),
        2,
        "this shape makes `y` 5",
    );
}

#[test]
fn bench_times_it_beside_its_reference() {
    let Some(mut sandbox) = built() else { return };
    sandbox.attach("t4", Settings::default());
    assert_right(&sandbox.json("bench p.kpack --rounds 1"), 2, &["kernelpack", "naive"]);
    let given = sandbox.json("bench p.kpack --rounds 1 --sizes 77 --against none");
    assert_eq!(each(&given["problems"], "shape"), ["n=77"]);
    sandbox.fails("bench p.kpack --sizes 77,1", 2, "none of the shapes");
}
