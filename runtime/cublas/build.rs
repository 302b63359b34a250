//! Embeds the GEMM tables of the shipped packs, and turns `functions.txt` into stubs and symbol versions.

use std::{env, error::Error, fs, path::Path, process::Command};

use kernelpack::build::{Filter, embed, embed_only};

const VERSIONS: [&str; 2] = ["libcublas.so.12", "libcublas.so.13"];

fn main() -> Result<(), Box<dyn Error>> {
    let features = env::var("CARGO_CFG_FEATURE")?;
    let packs = Vec::from_iter(features.split(',').filter(|name| !["", "default"].contains(name)));
    for name in &packs {
        embed_only(format!("../../packs/{name}/{name}.kpack"), &Filter::default().signature("gemm"))?;
    }
    embed("vectors/vectors.kpack")?;

    let (implemented, refused) =
        include_str!("functions.txt").split_once("[refused]").ok_or("functions.txt has no refused part")?;
    let (implemented, refused, out) = (names(implemented), names(refused), env::var("OUT_DIR")?);
    let embedded =
        String::from_iter(packs.iter().chain(&["vectors"]).map(|name| format!("include_pack!({name:?}),")));
    fs::write(Path::new(&out).join("packs.rs"), format!("&[{embedded}]"))?;
    fs::write(Path::new(&out).join("refused.rs"), format!("refuse! {{ {} }}", refused.join(" ")))?;
    if env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        let script = Path::new(&out).join("versions.ld");
        fs::write(&script, versions(&[implemented, refused].concat()))?;
        link_with_lld(&script)?;
        // `runtime/install` writes each of NVIDIA's names over this one.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libkernelpack_cublas.so");
    }
    Ok(())
}

fn names(part: &str) -> Vec<String> {
    let patterns = part.lines().filter(|line| !line.is_empty() && !line.starts_with(['#', '[']));
    patterns.flat_map(|pattern| alternatives(&format!("cublas{pattern}"))).collect()
}

fn alternatives(pattern: &str) -> Vec<String> {
    let braces = pattern.split_once('{').and_then(|(start, rest)| Some((start, rest.split_once('}')?)));
    let Some((start, (choices, end))) = braces else { return vec![pattern.into()] };
    choices.split(',').flat_map(|choice| alternatives(&format!("{start}{choice}{end}"))).collect()
}

/// A linker script that exports each function under both versions, beside its plain name.
fn versions(names: &[String]) -> String {
    let nodes = VERSIONS.map(|version| format!("{version} {{}};")).join(" ");
    let aliases =
        names.iter().flat_map(|name| VERSIONS.map(|version| format!("\"{name}@{version}\" = {name};\n")));
    format!("VERSION {{ {nodes} }}\n{}", String::from_iter(aliases))
}

/// GNU's linker refuses named versions beside rustc's own list of exports. Rust comes with LLD, which takes both.
fn link_with_lld(script: &Path) -> Result<(), Box<dyn Error>> {
    let sysroot = Command::new(env::var("RUSTC")?).args(["--print", "sysroot"]).output()?.stdout;
    let linkers =
        format!("-B{}/lib/rustlib/{}/bin/gcc-ld", str::from_utf8(&sysroot)?.trim(), env::var("HOST")?);
    for argument in [&linkers, "-fuse-ld=lld", &script.display().to_string()] {
        println!("cargo::rustc-cdylib-link-arg={argument}");
    }
    Ok(())
}
