//! Hugging Face's `config.json`.

use expect_test::expect;
use serde_json::{Value, json};

use super::{drafted, noted, says, swept};

/// A small Llama, with some keys changed.
fn llama(changes: Value) -> String {
    let mut config = json!({
        "model_type": "llama", "hidden_size": 128, "intermediate_size": 320, "num_attention_heads": 4, "head_dim": null,
        "num_key_value_heads": 2, "num_hidden_layers": 2, "vocab_size": 1000, "max_position_embeddings": 16,
        "torch_dtype": "bfloat16",
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    config.to_string()
}

fn draft(config: impl ToString, flags: &str) -> String {
    drafted("config.json", config.to_string(), flags)
}

#[test]
fn a_decoder_gives_every_operation_of_its_layers() {
    expect![[r#"
        note: config.json: a decoder of 2 layers is read with dims = { batch = [1], tokens = [1, 2, 4, 8, 16] }
        [[gemm]] types = [bf16] layouts = [NT]
          { m = { from = 1, to = 16 }, n = 256, k = 128, weight = 0.36 },
          { m = { from = 1, to = 16 }, n = 128, k = 128, weight = 1.08 },
          { m = { from = 1, to = 16 }, n = 128, k = 320, weight = 0.72 },
          { m = { from = 1, to = 16 }, n = 64, k = 128, weight = 0.72 },
          { m = { from = 1, to = 16 }, n = 640, k = 128, weight = 0.36 },
          { m = { from = 1, to = 16 }, n = 320, k = 128, weight = 0.72 },
          { m = 1, n = 1000, k = 128, weight = 1.8 },
        [[gated-gemm]] types = [bf16] layouts = [NT]
          { m = { from = 1, to = 16 }, n = 320, k = 128, weight = 0.72 },
        [[attention]] types = [bf16]
          { queries = { from = 1, to = 16 }, heads = 4, kv_heads = 2, dim = 32, causal = true, weight = 0.4 },
          { queries = 1, keys = { from = 2, to = 16 }, heads = 4, kv_heads = 2, dim = 32, causal = true, weight = 0.4 },
        [[norm]] types = [bf16] kinds = [rms-norm]
          { rows = { from = 1, to = 16 }, columns = 128, weight = 1.8 },
        [[softmax]] types = [f32]
          { rows = 1, columns = 1000, weight = 1.8 },
        [[arg-max]] types = [f32]
          { rows = 1, columns = 1000, weight = 1.8 },
        [[gate]] types = [bf16]
          { rows = { from = 1, to = 16 }, columns = 320, weight = 0.72 },
        [[embedding]] types = [bf16]
          { rows = { from = 1, to = 16 }, columns = 128, weight = 0.36 },
        [[rope]] types = [bf16]
          { tokens = { from = 1, to = 16 }, heads = 4, dim = 32, kv_heads = 2, weight = 0.72 },
    "#]].assert_eq(&draft(llama(json!({})), "--dim batch=1"));
    let converted = draft(llama(json!({})), "--dtype f16");
    assert!(!converted.contains("bf16") && converted.contains("[[arg-max]] types = [f32]"), "{converted}");
}

#[test]
fn a_group_takes_its_own_calls_in_its_own_type() {
    let config = llama(json!({}));
    let keys = "types = 'f16'\nshapes = { file = '.', dims = { batch = 1, tokens = 3 } }";
    expect![[r#"
        gemm/f16/NT [1, 64, 128, 1]
        gemm/f16/NT [1, 128, 128, 1]
        gemm/f16/NT [1, 128, 320, 1]
        gemm/f16/NT [1, 256, 128, 1]
        gemm/f16/NT [1, 320, 128, 1]
        gemm/f16/NT [1, 640, 128, 1]
        gemm/f16/NT [1, 1000, 128, 1]
        gemm/f16/NT [3, 64, 128, 1]
        gemm/f16/NT [3, 128, 128, 1]
        gemm/f16/NT [3, 128, 320, 1]
        gemm/f16/NT [3, 256, 128, 1]
        gemm/f16/NT [3, 320, 128, 1]
        gemm/f16/NT [3, 640, 128, 1]
        rms-norm/f16 [1, 128]
        rms-norm/f16 [3, 128]"#]]
    .assert_eq(&swept("config.json", &config, &[("gemm", keys), ("norm", keys)]).join("\n"));
    let notes = noted("config.json", &config, "gemm = { types = 'f16', shapes = 'config.json' }");
    says(
        &notes,
        "config.json also has calls for [[arg-max]], [[attention]], [[embedding]], [[gate]], [[gated-gemm]]",
    );
}

#[test]
fn families_differ() {
    let experts = json!({ "num_local_experts": 8, "num_experts_per_tok": 2 });
    let gpt2 = json!({ "model_type": "gpt2", "n_embd": 64, "n_head": 2, "n_inner": null, "n_layer": 1, "vocab_size": 99 });
    let vit = json!({ "hidden_size": 64, "num_attention_heads": 2, "image_size": 32, "patch_size": 8 });
    let t5 =
        json!({ "model_type": "t5", "d_model": 64, "d_kv": 16, "num_heads": 2, "d_ff": 96, "num_layers": 1 });
    let both = json!({ "text_config": serde_json::from_str::<Value>(&llama(json!({}))).unwrap(), "vision_config": vit });
    for (config, words) in [
        (
            llama(experts),
            "[[grouped-gemm]] types = [bf16] layouts = [NT]\n  { m = 2, n = 640, k = 128, groups = 8,",
        ),
        (
            llama(json!({ "quantization_config": { "quant_method": "awq", "bits": 4 } })),
            "[bf16] formats = [u4]",
        ),
        (
            llama(
                json!({ "quantization_config": { "quant_method": "fp8", "weight_block_size": [128, 128] } }),
            ),
            "[e4m3] scales = [blocks]",
        ),
        (
            llama(json!({ "quantization_config": { "quant_method": "hqq" } })),
            "no kernels for its quantisation `hqq`",
        ),
        (llama(json!({ "sliding_window": 8, "attn_logit_softcapping": 50.0 })), "window = 8, softcap = true"),
        (llama(json!({ "head_dim": 512 })), "[[attention]]: left out:"),
        (llama(json!({ "limit": 7 })).replace(":7,", ":Infinity,"), "{ m = 1, n = 256, k = 128"),
        (gpt2.to_string(), "[f32] layouts = [NN]\n  { m = 1, n = 192, k = 64,"),
        (t5.to_string(), "{ m = 1, n = 64, k = 32,"),
        (both.to_string(), "{ queries = 17, heads = 2, dim = 32 }"),
        (
            both.to_string(),
            "{ channels = 3, size = [32, 32], window = [8, 8], stride = [8, 8], filters = 64 }",
        ),
        (both.to_string(), "{ m = 1, n = 1000, k = 128 }"),
    ] {
        says(&draft(config, "--dim batch=1 --dim tokens=1"), words);
    }
}

#[test]
fn what_is_wrong_is_named() {
    for (config, flags, words) in [
        (json!({ "model_type": "resnet" }).to_string(), "", "export any other model to ONNX"),
        (llama(json!({ "hidden_size": "large" })), "", "`hidden_size` is not a whole number"),
        (llama(json!({ "hidden_size": 1e18 })), "", "`hidden_size` is not a whole number from 1 to"),
        (llama(json!({ "num_attention_heads": 0 })), "", "`num_attention_heads` is missing or 0"),
        (llama(json!({ "num_attention_heads": 3 })), "", "128 cannot be divided among 3 heads"),
        (llama(json!({ "torch_dtype": "float6" })), "", "unknown type `float6`"),
        (llama(json!({}))[..40].into(), "", "line 1 column 40"),
        (llama(json!({})), "--dim token=4", "did you mean `tokens`?"),
    ] {
        says(&draft(config, flags), words);
    }
}
