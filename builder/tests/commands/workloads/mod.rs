//! Shapes from other tools' files: what `init --from` writes, and what a profile's `shapes` makes of them.

mod blas;
mod configs;
mod lists;
mod onnx;

use kernelpack_builder::profile::Profile;

use crate::sandbox::Sandbox;

/// The notes of `init --from`, then its profile with each group's keys on one line. Or its error.
fn drafted(name: &str, contents: impl AsRef<[u8]>, flags: &str) -> String {
    let sandbox = Sandbox::new();
    sandbox.write(name, contents);
    let gpu = if flags.contains("--gpu") { "" } else { "--gpu h100" };
    let ran = sandbox.run(&format!("init new.toml --from {name} {gpu} {flags}"));
    if ran.status != 0 {
        assert!(ran.status == 2 && !sandbox.path("new.toml").exists(), "{ran:?}");
        return ran.stderr;
    }
    let text = sandbox.read_text("new.toml");
    let groups = text[text.find("[[").unwrap()..].replace("\n]\n", "").replace("\nshapes = [", "");
    let groups = groups.replace("\n    ", "\t").replace("\n[[", "\r[[").replace('\n', " ").replace('"', "");
    ran.stderr + &groups.replace('\t', "\n  ").replace('\r', "\n") + "\n"
}

/// The notes on a profile beside this file, or its error.
fn noted(name: &str, contents: impl AsRef<[u8]>, groups: &str) -> String {
    let sandbox = Sandbox::new();
    sandbox.write(name, contents);
    let read = Profile::parse(&sandbox.path("p.toml"), &format!("gpus = 't4'\n{groups}"));
    let text = read.map_or_else(|error| format!("error: {error}"), |profile| profile.notes.join("\n"));
    text.replace(&sandbox.path("").display().to_string(), "")
}

/// Each signature and shape that a sweep of these groups times. They get one kernel and no nearby shapes.
fn swept(name: &str, contents: impl AsRef<[u8]>, groups: &[(&str, &str)]) -> Vec<String> {
    let sandbox = Sandbox::new();
    sandbox.write(name, contents);
    let group =
        |(kind, keys): &(&str, &str)| format!("[[{kind}]]\nmax_kernels = 1\nmisaligned = false\n{keys}\n");
    sandbox.write(
        "p.toml",
        format!("gpus = 't4'\nsearch.added_share = 0\n{}", String::from_iter(groups.iter().map(group))),
    );
    sandbox.text("sweep p.toml --timing model --log p.log");
    let log = kernelpack_builder::log::Log::read(&[sandbox.path("p.log")]).unwrap();
    let mut shapes = Vec::from_iter(
        log.timings()
            .map(|(table, shape, ..)| format!("{} {:?}", table.signature, &shape[..shape.len().min(4)])),
    );
    shapes.dedup();
    shapes
}

#[track_caller]
fn says(text: &str, words: &str) {
    assert!(text.contains(words), "{text}");
}

#[test]
fn the_manuals_profiles_are_valid() {
    let blocks = include_str!("../../../../docs/shapes.md").split("```toml\n").skip(1);
    let groups = String::from_iter(blocks.map(|block| block.split("```").next().unwrap()));
    let config = r#"{ "n_embd": 64, "n_head": 2, "model_type": "gpt2", "dtype": "float16" }"#;
    let notes = noted("config.json", config, &groups);
    assert!(
        !notes.contains("error") && notes.contains("dims = { batch = [1, 32], tokens = [16, 32,"),
        "{notes}"
    );
}
