//! Embeds the pack of `profiles/custom.toml`, and generates its functions.

fn main() -> kernelpack::Result<()> {
    kernelpack::build::embed("examples/custom.kpack")
}
