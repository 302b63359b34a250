//! Lists of problem sizes to sweep and to benchmark.

/// A named list of problems for one operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Suite {
    /// The name in profiles and on the command line.
    pub name: &'static str,
    /// The operation: `gemm`, `conv`, `attention`, and so on. One name may have a list for each.
    pub operation: &'static str,
    /// The list, in the format of a user's own: CSV with `#` comments, which name its sources.
    ///
    /// A GEMM has the columns `m`, `n` and `k`, and may have `batch`, `dtype`, `layout` and `count`. The
    /// others have the keys of their shapes in a profile.
    pub csv: &'static str,
}

const BUILT_IN: &[Suite] = &[
    Suite { name: "general", operation: "gemm", csv: include_str!("../shapes/general.csv") },
    Suite { name: "llm", operation: "gemm", csv: include_str!("../shapes/llm.csv") },
    Suite { name: "deepbench", operation: "gemm", csv: include_str!("../shapes/deepbench.csv") },
    Suite { name: "isaac", operation: "gemm", csv: include_str!("../shapes/isaac.csv") },
    Suite { name: "encoder", operation: "gemm", csv: include_str!("../shapes/encoder.csv") },
    Suite { name: "squares", operation: "gemm", csv: include_str!("../shapes/squares.csv") },
    Suite { name: "headline", operation: "gemm", csv: include_str!("../shapes/headline.csv") },
    Suite { name: "smollm2", operation: "gemm", csv: include_str!("../shapes/smollm2.csv") },
    Suite { name: "llm", operation: "gated-gemm", csv: include_str!("../shapes/gated-gemm/llm.csv") },
    Suite { name: "llm", operation: "scaled-gemm", csv: include_str!("../shapes/scaled-gemm/llm.csv") },
    Suite { name: "llm", operation: "grouped-gemm", csv: include_str!("../shapes/grouped-gemm/llm.csv") },
    Suite { name: "llm", operation: "quantized-gemm", csv: include_str!("../shapes/quantized-gemm/llm.csv") },
    Suite { name: "general", operation: "conv", csv: include_str!("../shapes/conv/general.csv") },
    Suite { name: "deepbench", operation: "conv", csv: include_str!("../shapes/conv/deepbench.csv") },
    Suite { name: "resnet", operation: "conv", csv: include_str!("../shapes/conv/resnet.csv") },
    Suite { name: "mobilenet", operation: "conv", csv: include_str!("../shapes/conv/mobilenet.csv") },
    Suite { name: "unet", operation: "conv", csv: include_str!("../shapes/conv/unet.csv") },
    Suite { name: "vae", operation: "conv", csv: include_str!("../shapes/conv/vae.csv") },
    Suite { name: "patches", operation: "conv", csv: include_str!("../shapes/conv/patches.csv") },
    Suite { name: "headline", operation: "conv", csv: include_str!("../shapes/conv/headline.csv") },
    Suite {
        name: "general",
        operation: "conv-transpose",
        csv: include_str!("../shapes/conv-transpose/general.csv"),
    },
    Suite {
        name: "unet",
        operation: "conv-transpose",
        csv: include_str!("../shapes/conv-transpose/unet.csv"),
    },
    Suite { name: "general", operation: "pool", csv: include_str!("../shapes/pool/general.csv") },
    Suite { name: "resnet", operation: "pool", csv: include_str!("../shapes/pool/resnet.csv") },
    Suite { name: "mobilenet", operation: "pool", csv: include_str!("../shapes/pool/mobilenet.csv") },
    Suite { name: "unet", operation: "pool", csv: include_str!("../shapes/pool/unet.csv") },
    Suite { name: "pyramid", operation: "pool", csv: include_str!("../shapes/pool/pyramid.csv") },
    Suite { name: "general", operation: "transform", csv: include_str!("../shapes/transform/general.csv") },
    Suite { name: "general", operation: "attention", csv: include_str!("../shapes/attention/general.csv") },
    Suite { name: "llm", operation: "attention", csv: include_str!("../shapes/attention/llm.csv") },
    Suite { name: "encoder", operation: "attention", csv: include_str!("../shapes/attention/encoder.csv") },
    Suite { name: "headline", operation: "attention", csv: include_str!("../shapes/attention/headline.csv") },
    Suite { name: "general", operation: "norm", csv: include_str!("../shapes/rows/general.csv") },
    Suite { name: "general", operation: "softmax", csv: include_str!("../shapes/rows/general.csv") },
    Suite { name: "general", operation: "arg-max", csv: include_str!("../shapes/rows/general.csv") },
    Suite { name: "general", operation: "gate", csv: include_str!("../shapes/rows/general.csv") },
    Suite { name: "general", operation: "embedding", csv: include_str!("../shapes/rows/general.csv") },
    Suite { name: "general", operation: "quantize", csv: include_str!("../shapes/rows/general.csv") },
    Suite { name: "llm", operation: "quantize", csv: include_str!("../shapes/rows/hidden.csv") },
    Suite { name: "llm", operation: "norm", csv: include_str!("../shapes/rows/hidden.csv") },
    Suite { name: "llm", operation: "softmax", csv: include_str!("../shapes/rows/logits.csv") },
    Suite { name: "llm", operation: "arg-max", csv: include_str!("../shapes/rows/logits.csv") },
    Suite { name: "llm", operation: "gate", csv: include_str!("../shapes/rows/feed-forward.csv") },
    Suite { name: "llm", operation: "embedding", csv: include_str!("../shapes/rows/hidden.csv") },
    Suite { name: "llm", operation: "rope", csv: include_str!("../shapes/rows/heads.csv") },
];

impl Suite {
    /// The built-in suites.
    pub fn all() -> &'static [Self] {
        BUILT_IN
    }

    /// A built-in suite, by its name in any letter case: the list of its first operation.
    pub fn named(name: &str) -> Option<&'static Self> {
        BUILT_IN.iter().find(|suite| suite.name.eq_ignore_ascii_case(name.trim()))
    }
}
