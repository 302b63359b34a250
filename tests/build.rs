//! Embeds the packs of `profiles/custom.toml` and of `docs/custom-kernels.md`, and generates their functions.

fn main() -> kernelpack::Result<()> {
    kernelpack::build::embed("examples/custom.kpack")?;
    kernelpack::build::embed("examples/kernels.kpack")
}
