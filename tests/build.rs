//! Embeds the packs of `profiles/custom.toml`, of `docs/custom-kernels.md` and of the first release, and generates
//! their functions. It also embeds a part of a shipped pack.

use kernelpack::build::{Filter, embed, embed_only};

fn main() -> kernelpack::Result<()> {
    embed_only("../packs/ampere/ampere.kpack", &Filter::default().gpu("a10").signature("gemm/f16"))?;
    ["examples/custom.kpack", "examples/kernels.kpack", "tests/applications/released/v1-custom.kpack"]
        .into_iter()
        .try_for_each(embed)
}
