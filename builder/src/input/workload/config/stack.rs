//! What a config says of one stack of like layers: an encoder or a decoder.

use kernelpack::DType;

use super::settings::{HEADS, HIDDEN, Settings};
use crate::{Error, Result, input::workload::Entries};

/// Families, by the start of `model_type`, with RMS norms, rotary embeddings and a gated MLP.
const LLAMA_LIKE: &[&str] =
    &["llama", "mistral", "mixtral", "qwen", "gemma", "phi3", "deepseek", "granite", "smollm"];
const OTHER_DECODERS: &[&str] =
    &["gpt", "opt", "bloom", "falcon", "phi", "mpt", "starcoder", "codegen", "olmo"];
const T5_LIKE: &[&str] = &["t5", "mt5", "umt5", "longt5"];
const SEQUENCE_TO_SEQUENCE: &[&str] = &["bart", "mbart", "marian", "pegasus", "whisper", "m2m"];

const LAYERS: &[&str] =
    &["num_hidden_layers", "n_layer", "n_layers", "num_layers", "depth", "decoder_layers"];
const KV_HEADS: &[&str] =
    &["num_key_value_heads", "num_kv_heads", "n_kv_heads", "n_head_kv", "multi_query_group_num"];
#[rustfmt::skip]
const INTERMEDIATE: &[&str] =
    &["intermediate_size", "ffn_dim", "d_ff", "n_inner", "hidden_dim", "ffn_hidden_size", "decoder_ffn_dim"];
const CONTEXT: &[&str] = &["max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "n_ctx"];
const ACTIVATION: &[&str] = &["hidden_act", "hidden_activation", "activation_function", "activation"];
const ROTARY: &[&str] =
    &["rope_theta", "rope_parameters", "rope_scaling", "rotary_dim", "rotary_pct", "rotary_emb_base"];
const EXPERTS: &[&str] = &["num_local_experts", "num_experts", "n_routed_experts"];

pub(super) struct Stack {
    pub dtype: DType,
    pub is_decoder: bool,
    pub layers: i64,
    pub hidden: i64,
    pub heads: i64,
    pub kv_heads: i64,
    pub head_dim: i64,
    pub intermediate: i64,
    pub is_gated: bool,
    /// `rms` or `layer`.
    pub norm: &'static str,
    /// Whether each head's queries and keys are normalised too.
    pub has_head_norms: bool,
    /// How many elements of a head are rotated.
    pub rotary_dim: Option<i64>,
    pub window: Option<i64>,
    pub has_softcap: bool,
    /// Whether it is added to the scores, as T5's is.
    pub has_position_bias: bool,
    /// GPT-2 stores its weights as `[inputs, outputs]`.
    pub layout: &'static str,
    pub vocabulary: Option<i64>,
    pub context: Option<i64>,
    /// Where every input has the same number.
    pub fixed_tokens: Option<i64>,
    pub attends_to_encoder: bool,
    pub encoder_tokens: Option<i64>,
    pub stem: Option<Stem>,
    pub experts: Option<Experts>,
    pub latent: Option<Latent>,
    pub weights: Weights,
}

/// The convolutions in front of an encoder.
#[derive(Clone, Copy)]
pub(super) enum Stem {
    Patches { channels: i64, image: [i64; 2], patch: [i64; 2] },
    Spectrogram { bins: i64, frames: i64 },
}

pub(super) struct Experts {
    pub count: i64,
    pub active: i64,
    pub intermediate: i64,
    /// The width of the MLP that every token passes beside them.
    pub shared: Option<i64>,
    /// The first layers have an ordinary MLP.
    pub dense_layers: i64,
}

/// DeepSeek's attention, whose projections have low ranks.
pub(super) struct Latent {
    pub query_rank: Option<i64>,
    pub kv_rank: i64,
    pub plain_dim: i64,
    pub rotary_dim: i64,
    pub value_dim: i64,
}

#[derive(Clone, Copy)]
pub(super) enum Weights {
    Plain,
    /// In this format, beside activations in the model's type.
    Quantized(&'static str),
    /// Weights and activations in this type, with `rows` or `blocks` of scales.
    Scaled(DType, &'static str),
}

impl Stack {
    pub fn all(settings: Settings, dtype: DType, entries: &mut Entries) -> Result<Vec<Self>> {
        let weights = weights(settings).unwrap_or_else(|method| {
            entries.notes.push(format!(
                "there are no kernels for its quantisation `{method}`, so it is read as {dtype}"
            ));
            Weights::Plain
        });
        for (key, what) in [("conv_dim", "its feature extractor"), ("backbone", "its backbone")] {
            settings.has(&[key]).then(|| entries.leave_out(what, format_args!("`{key}`")));
        }
        let has_both = settings
            .flag(&["is_encoder_decoder"])
            .unwrap_or_else(|| is_among(settings, T5_LIKE) || is_among(settings, SEQUENCE_TO_SEQUENCE));
        if !has_both {
            let mut stack = Self::read(settings, is_decoder(settings), dtype, weights)?;
            stack.attends_to_encoder = settings.part == "decoder";
            return Ok(vec![stack]);
        }
        let encoder = Self::read(settings, false, dtype, weights)?;
        let decoder = Self::read(settings, true, dtype, weights)?;
        let decoder = Self { attends_to_encoder: true, encoder_tokens: encoder.fixed_tokens, ..decoder };
        Ok(vec![encoder, decoder])
    }

    pub fn name(&self) -> &'static str {
        if self.is_decoder { "a decoder" } else { "an encoder" }
    }

    fn read(settings: Settings, is_decoder: bool, dtype: DType, weights: Weights) -> Result<Self> {
        // A model with both has such keys as `encoder_layers`.
        let side = if is_decoder { "decoder" } else { "encoder" };
        let own = |key: &str, others: &[&str]| {
            let (first, second) = (format!("{side}_{key}"), format!("num_{side}_{key}"));
            settings.size(&[&[&*first, &second], others].concat())
        };
        let hidden = settings.require(HIDDEN)?;
        let heads = own("attention_heads", HEADS)?.map_or_else(|| settings.require(HEADS), Ok)?;
        let latent = Latent::read(settings)?;
        let head_dim = match settings.size(&["head_dim", "d_kv", "kv_channels"])? {
            Some(size) => size,
            None if hidden % heads == 0 || latent.is_some() => hidden / heads,
            None => {
                return Err(Error::input(format!(
                    "{hidden} cannot be divided among {heads} heads; add `head_dim`"
                )));
            }
        };
        let is_multi_query = settings.flag(&["multi_query"]) == Some(true)
            && settings.flag(&["new_decoder_architecture"]) != Some(true);
        let ratio = settings.fraction(&["mlp_ratio", "expansion_ratio"]).unwrap_or(4.0).clamp(0.0, 64.0);
        let has_rms = is_among(settings, LLAMA_LIKE) || settings.has(&["rms_norm_eps"]);
        let stem = Stem::read(settings)?.filter(|_| !is_decoder);
        Ok(Self {
            dtype,
            is_decoder,
            layers: own("layers", LAYERS)?.unwrap_or(1),
            hidden,
            heads,
            kv_heads: if is_multi_query { 1 } else { settings.size(KV_HEADS)?.unwrap_or(heads) },
            head_dim,
            intermediate: own("ffn_dim", INTERMEDIATE)?.unwrap_or((hidden as f64 * ratio) as i64),
            is_gated: is_gated(settings, has_rms),
            norm: if has_rms || is_among(settings, T5_LIKE) { "rms" } else { "layer" },
            has_head_norms: is_among(settings, &["qwen3", "gemma3"]),
            rotary_dim: rotary_dim(settings, head_dim)?,
            window: match settings.flag(&["use_sliding_window"]) {
                Some(false) => None,
                _ => settings.count(&["sliding_window"])?.filter(|_| is_decoder),
            },
            has_softcap: settings.has(&["attn_logit_softcapping"]),
            has_position_bias: is_among(settings, T5_LIKE),
            layout: if is_among(settings, &["gpt2", "openai-gpt"]) { "NN" } else { "NT" },
            vocabulary: match settings.count(&["vocab_size", "padded_vocab_size"])? {
                _ if stem.is_some() || settings.has(&["conv_dim"]) => None,
                None if settings.is_text() => settings.top().count(&["vocab_size"])?,
                size => size,
            },
            context: settings.count(&[CONTEXT, &["max_target_positions"]].concat())?,
            fixed_tokens: stem.map(|stem| stem.tokens(settings)),
            attends_to_encoder: false,
            encoder_tokens: None,
            stem,
            experts: Experts::read(settings)?,
            latent,
            weights,
        })
    }
}

fn is_among(settings: Settings, families: &[&str]) -> bool {
    settings.text(&["model_type"]).is_some_and(|own| families.iter().any(|family| own.starts_with(family)))
}

fn is_decoder(settings: Settings) -> bool {
    let class = settings.text(&["architectures/0"]).unwrap_or_default();
    let is_encoder = settings.has(&["patch_size"])
        || ["vision_config", "audio_config", "encoder"].contains(&settings.part)
        || settings.text(&["model_type"]).is_some_and(|name| name.contains("bert"));
    settings.flag(&["is_decoder"]) == Some(true)
        || !is_encoder
            && (class.ends_with("causallm")
                || class.ends_with("lmheadmodel")
                || settings.part == "decoder"
                || is_among(settings, LLAMA_LIKE)
                || is_among(settings, OTHER_DECODERS)
                || settings.has(KV_HEADS))
}

/// No key says so for most models, but SiLU is hardly used without a gate.
fn is_gated(settings: Settings, has_rms: bool) -> bool {
    let is_named = |name: String| ["silu", "swish", "glu"].iter().any(|word| name.contains(word));
    settings.flag(&["is_gated_act", "use_swiglu_ffn"]).unwrap_or_else(|| {
        settings.text(&["feed_forward_proj"]).is_some_and(|name| name.starts_with("gated"))
            || is_among(settings, &["gemma", "modernbert"]) && !settings.has(&["patch_size"])
            || !is_among(settings, SEQUENCE_TO_SEQUENCE)
                && settings.text(ACTIVATION).map_or(has_rms, is_named)
    })
}

fn rotary_dim(settings: Settings, head_dim: i64) -> Result<Option<i64>> {
    let is_rotary = settings.has(ROTARY) || is_among(settings, LLAMA_LIKE) || is_among(settings, &["falcon"]);
    let share =
        settings.fraction(&["partial_rotary_factor", "rope_parameters/partial_rotary_factor", "rotary_pct"]);
    let size = settings.size(&["rotary_dim"])?.unwrap_or((head_dim as f64 * share.unwrap_or(1.0)) as i64);
    Ok((is_rotary && settings.flag(&["alibi"]) != Some(true)).then_some(size))
}

/// The error is the name of a method that is not known.
fn weights(settings: Settings) -> Result<Weights, String> {
    let found = [settings, settings.top()].into_iter().find_map(|one| one.find(&["quantization_config"]));
    let Some((_, own)) = found else { return Ok(Weights::Plain) };
    let (config, method) = (Settings { own, ..settings }, own["quant_method"].as_str().unwrap_or("unnamed"));
    let group = own["config_groups"].as_object().and_then(|groups| groups.values().next()).unwrap_or(own);
    let (weights, activations) = (&group["weights"], &group["input_activations"]);
    let has_blocks = config.has(&["weight_block_size"]) || weights["strategy"] == "block";
    let scales = if has_blocks { "blocks" } else { "rows" };
    let bits = config.fraction(&["bits", "w_bit"]).or(weights["num_bits"].as_f64());
    let is_integer = ["gptq", "awq"].contains(&&*method.to_lowercase()) || weights["type"] == "int";
    match bits {
        _ if ["fp8", "fbgemm_fp8"].contains(&method) => Ok(Weights::Scaled(DType::E4m3, scales)),
        Some(8.0) if activations["num_bits"] == 8 => {
            Ok(Weights::Scaled(if is_integer { DType::S8 } else { DType::E4m3 }, scales))
        }
        Some(4.0) if is_integer => Ok(Weights::Quantized("u4")),
        Some(8.0) if is_integer => Ok(Weights::Quantized("u8")),
        _ => Err(method.to_owned()),
    }
}

impl Stem {
    fn read(settings: Settings) -> Result<Option<Self>> {
        if let Some((image, patch)) = settings.pair("image_size")?.zip(settings.pair("patch_size")?) {
            return Ok(Some(Self::Patches {
                channels: settings.size(&["num_channels"])?.unwrap_or(3),
                image,
                patch,
            }));
        }
        let sizes = settings.size(&["num_mel_bins"])?.zip(settings.size(&["max_source_positions"])?);
        Ok(sizes.map(|(bins, positions)| Self::Spectrogram { bins, frames: 2 * positions }))
    }

    fn tokens(self, settings: Settings) -> i64 {
        match self {
            Self::Patches { image, patch, .. } => {
                let class_tokens = i64::from(!is_among(settings, &["siglip", "pixtral"]));
                (image[0] / patch[0] * (image[1] / patch[1]) + class_tokens).min(i32::MAX.into())
            }
            Self::Spectrogram { frames, .. } => frames / 2,
        }
    }
}

impl Experts {
    fn read(settings: Settings) -> Result<Option<Self>> {
        let Some(count) = settings.size(EXPERTS)?.filter(|&count| count > 1) else { return Ok(None) };
        let intermediate = settings.require(&[&["moe_intermediate_size"], INTERMEDIATE].concat())?;
        let shared = settings.size(&["n_shared_experts"])?.map(|count| count * intermediate);
        Ok(Some(Self {
            count,
            active: settings.size(&["num_experts_per_tok", "experts_per_token", "moe_topk"])?.unwrap_or(1),
            intermediate,
            shared: settings.size(&["shared_expert_intermediate_size"])?.or(shared),
            dense_layers: settings.size(&["first_k_dense_replace"])?.unwrap_or(0),
        }))
    }
}

impl Latent {
    fn read(settings: Settings) -> Result<Option<Self>> {
        let Some(kv_rank) = settings.size(&["kv_lora_rank"])? else { return Ok(None) };
        Ok(Some(Self {
            query_rank: settings.size(&["q_lora_rank"])?,
            kv_rank,
            plain_dim: settings.require(&["qk_nope_head_dim"])?,
            rotary_dim: settings.require(&["qk_rope_head_dim"])?,
            value_dim: settings.require(&["v_head_dim"])?,
        }))
    }
}
