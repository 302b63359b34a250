//! Logs and packs from before convolutions' and poolings' shapes gained variables. Each of those reads as 0.

use std::fs;

use kernelpack::format::{conv, pool};
use kernelpack_builder::log::Log;
use kernelpack_standin::Settings;
use serde_json::Value;

use crate::sandbox::{Sandbox, each};

/// Never make it again.
const LOG: &str = include_str!("files/v1-images.log");
/// The pooling of the profile that was swept for it.
const POOLING: &str = r#"
gpus = "t4"
search.added_share = 0

[[pool]]
types = "f32"
layouts = "nchw"
reductions = "max"
max_kernels = 1
misaligned = false
shapes = { channels = 8, size = [8, 8], window = 2 }
"#;

/// It holds the released pack as `old.kpack`, and the groups on images of that pack's profile as `p.toml`.
fn with_released_pack() -> Sandbox {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/tests/applications/released");
    let (sandbox, profile) = (Sandbox::new(), fs::read_to_string(format!("{folder}/v1.toml")).unwrap());
    sandbox.write("old.kpack", fs::read(format!("{folder}/v1.kpack")).unwrap());
    sandbox.write("p.toml", format!("gpus = 'h100'\n{}", &profile[profile.find("[[conv]]").unwrap()..]));
    sandbox
}

#[test]
fn a_logs_shapes_are_completed() {
    let sandbox = Sandbox::new();
    sandbox.write("old.log", LOG);
    let log = Log::read(&[sandbox.path("old.log")]).unwrap();
    assert_eq!(log.timings().count(), 12);
    for (subject, shape, ..) in log.timings() {
        let is_conv = subject.signature.starts_with("conv/");
        let (first, all) = if is_conv { (24, conv::SHAPE.len()) } else { (17, pool::SHAPE.len()) };
        assert_eq!((&shape[..5], &shape[first..]), (&[1, 8, 1, 8, 8][..], &vec![0; all - first][..]));
    }
    sandbox.text("export old.log -o old.csv");
    let csv = sandbox.read_text("old.csv");
    let column = csv.lines().next().unwrap().split(',').position(|name| name == "extra_padding_w").unwrap();
    assert!(csv.lines().skip(1).all(|row| row.split(',').nth(column) == Some("0")), "{csv}");
}

#[test]
fn a_profile_that_has_not_changed_is_the_one_that_was_swept() {
    let sandbox = Sandbox::new();
    sandbox.write("p.toml", POOLING);
    sandbox.text("sweep p.toml --timing model --log new.log");
    let settings = |log: &str| {
        serde_json::from_str::<Value>(log.lines().last().unwrap()).unwrap()["done"]["settings"].clone()
    };
    assert!(settings(LOG).is_string());
    assert_eq!(settings(&sandbox.read_text("new.log")), settings(LOG));
}

#[test]
fn a_packs_shapes_are_compared_with_those_of_a_new_one() {
    let sandbox = with_released_pack();
    sandbox.text("build p.toml --timing model -o new.kpack");
    let diff = sandbox.json("diff old.kpack new.kpack");
    for signature in ["conv/f32/nchw", "max-pool/f32/nchw"] {
        let table =
            diff["tables"].as_array().unwrap().iter().find(|table| table["signature"] == signature).unwrap();
        // Only a shape that both tables have gives a ratio.
        assert!(table["time_ratio"].is_number(), "{table}");
    }
}

#[test]
fn a_packs_shapes_are_reported_and_timed() {
    let mut sandbox = with_released_pack();
    sandbox.text("report old.kpack --signature max-pool -o old.html");
    assert!(sandbox.read_text("old.html").contains("walk=elements"));
    sandbox.attach("h100", Settings::default());
    let benchmark = sandbox.json("bench old.kpack --signature conv --signature max-pool --rounds 1");
    let shapes = each(&benchmark["problems"], "shape");
    for shape in ["window=3x3 filters=8", "window=2x2 stride=2x2"] {
        assert!(shapes.contains(&&format!("batch=1 channels=8 size=8x8 {shape}").into()), "{shapes:?}");
    }
}
