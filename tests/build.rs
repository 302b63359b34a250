//! Embeds the packs of `profiles/custom.toml`, of `docs/custom-kernels.md` and of the first release, and generates
//! their functions.

fn main() -> kernelpack::Result<()> {
    ["examples/custom.kpack", "examples/kernels.kpack", "tests/applications/released/v1-custom.kpack"]
        .into_iter()
        .try_for_each(kernelpack::build::embed)
}
