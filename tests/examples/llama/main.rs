//! Continues a text with a Llama-style language model, and says how many tokens it made in a second.

mod checkpoint;
mod config;
mod folder;
mod forward;
mod generator;
mod gguf;
mod model;

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{Parser, value_parser};
use half::{bf16, f16};
use kernelpack::DType;
use kernelpack_tests::session::{Result, Session, at};
use tokenizers::{DecodeOptions, EncodeOptions};

use crate::{checkpoint::Checkpoint, generator::Generator, model::Float};

/// Continues a text with a Llama, Mistral or Qwen2 model, always by the likeliest token.
#[derive(Parser)]
struct Args {
    /// A GGUF file, or a folder with config.json, tokenizer.json and the weights as safetensors
    checkpoint: PathBuf,
    /// The text to continue
    prompt: String,
    /// The most tokens to add
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u32).range(1..))]
    tokens: u32,
    /// bf16, f16 or f32 [default: the checkpoint's, or f16 for a GGUF file]
    #[arg(long)]
    dtype: Option<DType>,
    /// A tokenizer.json, in place of the checkpoint's own
    #[arg(long, value_name = "FILE")]
    tokenizer: Option<PathBuf>,
    /// A pack that you trust, in place of the shipped ones; may be repeated
    #[arg(long = "pack", value_name = "FILE")]
    packs: Vec<PathBuf>,
    /// Writes the calls to this folder, for a profile
    #[arg(long, value_name = "FOLDER")]
    record: Option<PathBuf>,
    /// Writes the logits to this file, in a line for each token
    #[arg(long, value_name = "FILE")]
    logits: Option<PathBuf>,
}

fn main() -> ExitCode {
    let outcome = run(&Args::parse());
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(args: &Args) -> Result<()> {
    let checkpoint = Checkpoint::open(&args.checkpoint, args.tokenizer.as_deref())?;
    let prompt = encode(&checkpoint, &args.prompt)?;
    // SAFETY: whoever names a pack on the command line trusts it, as its help says.
    let session = unsafe { Session::with_files(&args.packs)? };
    let recording = args.record.as_ref().map(|folder| (session.kernels.record(), folder));

    let times = match args.dtype.unwrap_or(checkpoint.dtype()) {
        DType::Bf16 => generate::<bf16>(args, &session, checkpoint, &prompt),
        DType::F16 => generate::<f16>(args, &session, checkpoint, &prompt),
        DType::F32 => generate::<f32>(args, &session, checkpoint, &prompt),
        other => Err(format!("the type is {other}; expected bf16, f16 or f32").into()),
    }?;
    recording.map(|(recorder, folder)| recorder.save(folder)).transpose()?;

    eprintln!("{}", session.describe()?);
    let (prefill, steps) = times.split_at(1);
    for (phase, tokens, times) in [("prompt", prompt.len(), prefill), ("decoding", steps.len(), steps)] {
        if tokens > 0 {
            let ms: f32 = times.iter().sum();
            let (rate, source) = (tokens as f32 * 1000.0 / ms, session.timing_source()?);
            eprintln!("{phase}: {tokens} tokens in {ms:.3} ms, {rate:.1} tokens a second ({source})");
        }
    }
    Ok(())
}

/// The prompt's tokens, if the model can continue them.
fn encode(checkpoint: &Checkpoint, prompt: &str) -> Result<Vec<u32>> {
    let options = EncodeOptions::default().without_padding().without_truncation();
    let encodings =
        checkpoint.tokenizer.encode(prompt, &options).wait().map_err(|error| error.to_string())?;
    let tokens: Vec<_> = encodings.iter().flat_map(|encoding| encoding.ids()).copied().collect();
    let (vocabulary, context) = (checkpoint.config().vocabulary, checkpoint.config().context);
    if !(1..context).contains(&tokens.len()) {
        return Err(
            format!("the prompt has {} tokens; this model takes 1 to {}", tokens.len(), context - 1).into()
        );
    }
    match tokens.iter().find(|token| **token as usize >= vocabulary) {
        Some(token) => {
            Err(format!("the tokenizer gives the token {token}, but the model has only {vocabulary}").into())
        }
        None => Ok(tokens),
    }
}

/// Prints the text as it grows. Gives the milliseconds of each pass, the prompt's first.
fn generate<T: Float>(
    args: &Args,
    session: &Session,
    checkpoint: Checkpoint,
    prompt: &[u32],
) -> Result<Vec<f32>> {
    let mut text = checkpoint.tokenizer.decode_stream(prompt.to_vec(), DecodeOptions::default());
    let mut logits = args.logits.as_ref().map(|path| fs::File::create(path).map_err(at(path))).transpose()?;
    let model = checkpoint.load::<T>(&session.stream)?;
    let capacity = model.config.context.min(prompt.len() + args.tokens as usize);
    let mut generator = Generator::new(session, &model, prompt.len(), capacity)?;

    let (mut out, mut times, mut last) = (io::stdout().lock(), Vec::new(), None);
    write!(out, "{}", args.prompt)?;
    for _ in prompt.len()..capacity {
        out.flush()?;
        let choice = match &last {
            None => generator.prefill(prompt)?,
            Some(last) => generator.decode(last)?,
        };
        times.push(choice.milliseconds);
        if let Some(file) = &mut logits {
            writeln!(
                file,
                "{}",
                generator.logits()?.iter().map(f32::to_string).collect::<Vec<_>>().join(" ")
            )?;
        }
        if model.config.end_tokens.contains(&choice.token) {
            break;
        }
        let piece = text.step(&[choice.token]).map_err(|error| error.to_string())?;
        write!(out, "{}", piece.unwrap_or_default())?;
        last = Some(choice);
    }
    writeln!(out)?;
    Ok(times)
}
