//! The example `llama` on files that the `gguf` package has written, against the same weights expanded in numpy.

use std::{fs, path::Path};

use kernelpack_standin::Settings;
use tempfile::NamedTempFile;
use xshell::{Shell, cmd};

use crate::{
    language_model::{Expected, fixture, llama, outcome, run, smollm2},
    networks::cached,
};

/// A model as a file, with some of its metadata or tensors' types changed.
fn quantized(model: impl AsRef<Path>, changes: &[&str]) -> (NamedTempFile, Expected) {
    let (shell, file, model) = (Shell::new().unwrap(), NamedTempFile::new().unwrap(), model.as_ref());
    let (script, path) = (fixture("quantize.py"), file.path());
    let command =
        cmd!(shell, "python3 -B {script} {model} {path} {changes...}").env("PYTHONPATH", cached("gguf"));
    let expected = serde_json::from_str(&command.read().unwrap()).unwrap();
    (file, expected)
}

#[test]
fn each_architecture_gives_numpys_logits_in_a_mixture_of_all_formats() {
    for (architecture, gpus) in [("llama", ["h100", "v100"]), ("qwen2", ["a100", "t4"])] {
        let (file, expected) = quantized(architecture, &[]);
        gpus.into_iter().for_each(|gpu| drop(expected.check(file.path(), &[], gpu, &Settings::default())));
    }
}

#[test]
fn smollm2_in_q4_0_gives_numpys_logits() {
    let Some(checkpoint) = smollm2() else { return };
    let (file, expected) = quantized(checkpoint, &[]);
    expected.check(file.path(), &[], "a100", &Settings { hazards: false, ..Settings::default() });
}

#[test]
fn a_file_that_it_would_get_wrong_is_refused_by_the_cause() {
    let cases = [
        (r#"general.architecture="gemma""#, "the architecture is `gemma`"),
        (r#"blk.1.ffn_up.weight="Q5_0""#, "`blk.1.ffn_up.weight` has the type Q5_0; expected Q4_0"),
        (r#"llama.rope.scaling.type="yarn""#, "`yarn`"),
        ("llama.rope.dimension_count=32", "`llama.rope.dimension_count` must be the head size, 64"),
        ("llama.block_count=null", "`llama.block_count` is missing"),
        ("split.count=2", "one part of several"),
        ("llama.block_count=1", "no use for `blk.1.attn_k.weight`"),
        ("llama.feed_forward_length=256", "has the shape [512, 256], but the metadata gives [256, 256]"),
    ];
    for (change, cause) in cases {
        let error = outcome(quantized("llama", &[change]).0.path(), "a").unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn another_kind_of_tokenizer_is_given_as_a_file_and_a_cut_file_is_named() {
    let (file, _) = quantized("llama", &[r#"tokenizer.ggml.model="llama""#]);
    assert!(
        outcome(file.path(), "a").unwrap_err().contains("give the model's tokenizer.json with --tokenizer")
    );
    let mut command = llama(file.path(), "abc", &["--tokens", "1", "--tokenizer"]);
    let [_, report] =
        run(command.arg(fixture("llama/tokenizer.json")), "a100", &Settings::default()).unwrap();
    assert!(report.contains("prompt: 4 tokens"), "{report}");

    let whole = fs::read(&file).unwrap();
    for bytes in [&whole[..whole.len() / 2], b"version https://git-lfs"] {
        fs::write(&file, bytes).unwrap();
        let error = outcome(file.path(), "a").unwrap_err();
        assert!(error.contains("cannot read it as GGUF version 3"), "{error}");
    }
}

#[test]
fn f32_is_refused_at_the_first_quantised_layer() {
    let (file, _) = quantized("llama", &[]);
    let error =
        run(&mut llama(file.path(), "a", &["--dtype", "f32"]), "a100", &Settings::default()).unwrap_err();
    assert!(error.contains("which needs --dtype f16 or bf16"), "{error}");
}
