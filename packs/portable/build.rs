//! Checks and embeds the pack.

fn main() -> kernelpack::Result<()> {
    kernelpack::build::embed("portable.kpack")
}
