//! The example `llama`, as a program on the stand-in driver, against the results of transformers.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use kernelpack_builder::{
    build::{Options, build},
    log::Log,
    profile::Profile,
    progress::Progress,
    timing::TimingChoice,
};
use kernelpack_standin::{Settings, environment};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::networks::downloaded;

/// What `fixtures/llama/make.py` wrote, or `quantize.py` prints.
#[derive(Deserialize)]
pub struct Expected {
    prompt: String,
    text: String,
    /// The largest error of transformers itself in the checkpoint's type.
    rounding: f64,
    /// The likeliest tokens of each step, and their logits in f64.
    tokens: Vec<Vec<usize>>,
    logits: Vec<Vec<f64>>,
}

impl Expected {
    fn of(name: &str) -> Self {
        serde_json::from_slice(&fs::read(fixture(name).with_extension("json")).unwrap()).unwrap()
    }

    /// Checks the text and the logits of a run, and gives its report.
    pub fn check(&self, checkpoint: &Path, options: &[&str], gpu: &str, settings: &Settings) -> String {
        let (file, steps) = (NamedTempFile::new().unwrap(), self.tokens.len().to_string());
        let mut command = llama(checkpoint, &self.prompt, options);
        let [text, report] =
            run(command.args(["--tokens", &steps, "--logits"]).arg(file.path()), gpu, settings).unwrap();

        // We round to the same type as transformers, in fewer places, so our errors are others of about their size.
        // The constant is for f32, where the order of sums and approximate exponentials count.
        let tolerance = 2.0 * self.rounding + 2e-5;
        let lines = fs::read_to_string(file).unwrap();
        assert_eq!(lines.lines().count(), self.tokens.len(), "{text}");
        for (step, line) in lines.lines().enumerate() {
            let logits: Vec<f64> = line.split(' ').map(|word| word.parse().unwrap()).collect();
            for (&token, expected) in self.tokens[step].iter().zip(&self.logits[step]) {
                let got = logits[token];
                assert!(
                    (got - expected).abs() <= tolerance,
                    "step {step}: token {token} has {got}, not {expected}"
                );
            }
        }
        assert_eq!(text, format!("{}\n", self.text));
        report
    }
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/applications/fixtures/llama").join(name)
}

pub fn llama(checkpoint: &Path, prompt: &str, options: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_llama"));
    command.arg(checkpoint).arg(prompt).args(options);
    command
}

/// The text and the report, or the error.
pub fn run(command: &mut Command, gpu: &str, settings: &Settings) -> Result<[String; 2], String> {
    let output = command.envs(environment(gpu, settings).unwrap()).output().unwrap();
    let [text, report] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(matches!(output.status.code(), Some(0 | 1)), "{report}");
    if output.status.success() { Ok([text, report]) } else { Err(report) }
}

/// A copy of a tiny checkpoint, with some keys of one file replaced.
fn changed(name: &str, file: &str, changes: Value) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(fixture(name)).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let path = folder.path().join(file);
    let mut keys: serde_json::Map<_, _> = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    keys.extend(changes.as_object().unwrap().clone());
    fs::write(path, Value::from(keys).to_string()).unwrap();
    folder
}

pub fn outcome(checkpoint: &Path, prompt: &str) -> Result<String, String> {
    run(&mut llama(checkpoint, prompt, &[]), "a100", &Settings::default()).map(|[text, _]| text)
}

/// Its folder. Without that, the test says that it is skipped.
pub fn smollm2() -> Option<PathBuf> {
    let folder = downloaded("SmolLM2-135M-Instruct");
    if !["config.json", "tokenizer.json", "model.safetensors"].iter().all(|file| folder.join(file).exists()) {
        kernelpack_tests::skipped("SmolLM2", "tests/install-tools has not downloaded it");
        return None;
    }
    Some(folder)
}

#[test]
fn each_family_gives_the_logits_of_transformers() {
    for (name, gpu) in [("llama", "h100"), ("qwen2", "t4"), ("mistral", "v100")] {
        let report = Expected::of(name).check(&fixture(name), &[], gpu, &Settings::default());
        let rates: Vec<_> =
            report.lines().filter(|line| line.ends_with("tokens a second (emulated)")).collect();
        assert!(
            rates[0].starts_with("prompt: 12 tokens") && rates[1].starts_with("decoding: 5 tokens"),
            "{report}"
        );
        assert!(report.contains("say nothing about a GPU"), "{report}");
    }
}

#[test]
fn an_older_config_means_the_same_and_in_f32_little_rounding_is_left() {
    let scaling = json!({
        "type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 32
    });
    let older = changed(
        "llama",
        "config.json",
        json!({"rope_parameters": null, "rope_theta": 200, "rope_scaling": scaling}),
    );
    let expected = Expected { rounding: Expected::of("mistral").rounding, ..Expected::of("llama") };
    expected.check(older.path(), &["--dtype", "f32"], "a100", &Settings::default());
}

#[test]
fn one_graph_serves_every_step() {
    let calls = tempfile::tempdir().unwrap();
    let options = ["--record", calls.path().to_str().unwrap()];
    Expected::of("qwen2").check(&fixture("qwen2"), &options, "a100", &Settings::default());
    // A recording sees the captures, and no replay: two layers for the prompt, and two for all five steps.
    let attention = fs::read_to_string(calls.path().join("attention.csv")).unwrap();
    let counts: Vec<_> = attention.lines().filter_map(|line| line.rsplit(',').next()).collect();
    assert_eq!(counts, ["count", "2", "2"]);
}

#[test]
fn a_text_stops_at_any_end_token_or_at_the_end_of_the_context() {
    let Expected { prompt, text, tokens, .. } = Expected::of("qwen2");
    let cases = [
        ("generation_config.json", json!({"eos_token_id": tokens[1][0]}), 1),
        ("generation_config.json", json!({"eos_token_id": [1, tokens[3][0], 2]}), 3),
        ("config.json", json!({"max_position_embeddings": 12 + 2}), 2),
    ];
    for (file, changes, letters) in cases {
        let printed = outcome(changed("qwen2", file, changes).path(), &prompt).unwrap();
        assert_eq!(printed, format!("{}\n", &text[..prompt.len() + letters]));
    }
}

#[test]
fn a_model_that_it_would_get_wrong_is_refused_by_the_cause() {
    let cases = [
        (
            json!({"model_type": "gemma"}),
            "unknown variant `gemma`, expected one of `llama`, `mistral`, `qwen2`",
        ),
        (json!({"quantization_config": {"bits": 4}}), "`quantization_config`"),
        (json!({"hidden_act": "relu"}), "`hidden_act` is `relu`"),
        (json!({"layer_types": ["full_attention", "sliding_attention"]}), "`layer_types`"),
        (json!({"mlp_bias": true}), "`mlp_bias`"),
        (json!({"use_sliding_window": true}), "`use_sliding_window`"),
        (json!({"partial_rotary_factor": 0.5}), "`partial_rotary_factor`"),
        (json!({"rope_scaling": {"type": "yarn", "factor": 4}}), "`rope_type` is `yarn`"),
        (json!({"rope_scaling": {"rope_type": "linear"}}), "`factor` is missing"),
        (json!({"num_key_value_heads": 3}), "3, which does not divide the 4 heads"),
        (json!({"head_dim": 258}), "the head size is 258"),
        (json!({"head_dim": null}), "q_proj.weight` has the shape [64, 32], but config.json gives [32, 32]"),
        (json!({"num_hidden_layers": 3}), "`model.layers.2.input_layernorm.weight` is missing"),
        (json!({"attention_bias": false}), "no use for `model.layers.0.self_attn.k_proj.bias`"),
        (json!({"vocab_size": 3}), "the token 3, but the model has only 3"),
        (json!({"max_position_embeddings": 2}), "the prompt has 2 tokens; this model takes 1 to 1"),
    ];
    for (changes, cause) in cases {
        let error = outcome(changed("llama", "config.json", changes).path(), "a").unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_damaged_shard_is_named() {
    let (folder, name) = (changed("llama", "config.json", json!({})), "model-00002-of-00002.safetensors");
    let whole = fs::read(fixture("llama").join(name)).unwrap();
    let cases = [
        (&whole[..whole.len() - 1], format!("{name}: it is cut short")),
        (b"version https://git-lfs", format!("{name}: not a safetensors file")),
        (&[&whole[..whole.len() - 2], &[0xff; 2]].concat(), "a logit is NaN".to_owned()),
    ];
    for (bytes, cause) in cases {
        fs::write(folder.path().join(name), bytes).unwrap();
        let error = outcome(folder.path(), "a").unwrap_err();
        assert!(error.contains(&cause), "{error}");
    }
}

#[test]
fn smollm2_gives_the_logits_of_transformers_on_a_small_pack_from_its_own_calls() {
    let Some(checkpoint) = smollm2() else { return };
    let (expected, folder) = (Expected::of("smollm2"), tempfile::tempdir().unwrap());
    let mut recording = llama(&checkpoint, &expected.prompt, &["--tokens", "1", "--record"]);
    let no_blocks = Settings { blocks: Some(Vec::new()), ..Settings::default() };
    run(recording.arg(folder.path().join("calls")), "a100", &no_blocks).unwrap();

    let profile =
        Profile::parse(&folder.path().join("llama.toml"), include_str!("../../examples/llama/llama.toml"))
            .unwrap();
    let options = Options { timing: Some(TimingChoice::Model), ..Options::default() };
    let built = build(&profile, Log::default(), &options, &Progress::silent()).unwrap();
    let pack = folder.path().join("llama.kpack");
    fs::write(&pack, built.pack.as_bytes()).unwrap();
    let bytes = fs::metadata(&pack).unwrap().len();
    assert!(bytes <= 400_000, "the pack has {bytes} bytes");

    // The tiny models look for hazards, which would take several times as long here.
    let settings = Settings { hazards: false, ..Settings::default() };
    expected.check(&checkpoint, &["--pack", pack.to_str().unwrap()], "a100", &settings);
}
