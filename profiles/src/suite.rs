//! Lists of problem sizes to sweep and to benchmark.

/// A named list of problems for one operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Suite {
    /// The name in profiles and on the command line.
    pub name: &'static str,
    /// The operation, such as `gemm`.
    pub operation: &'static str,
    /// The list, in the format of a user's own: CSV with `#` comments, which name its sources.
    ///
    /// A GEMM has the columns `m`, `n` and `k`, and may have `batch`, `layout` and `weight`.
    pub csv: &'static str,
}

const BUILT_IN: &[Suite] = &[
    Suite { name: "general", operation: "gemm", csv: include_str!("../shapes/general.csv") },
    Suite { name: "llm", operation: "gemm", csv: include_str!("../shapes/llm.csv") },
    Suite { name: "deepbench", operation: "gemm", csv: include_str!("../shapes/deepbench.csv") },
    Suite { name: "isaac", operation: "gemm", csv: include_str!("../shapes/isaac.csv") },
];

impl Suite {
    /// The built-in suites.
    pub fn all() -> &'static [Self] {
        BUILT_IN
    }

    /// A built-in suite, by its name in any letter case.
    pub fn named(name: &str) -> Option<&'static Self> {
        BUILT_IN.iter().find(|suite| suite.name.eq_ignore_ascii_case(name.trim()))
    }
}
