//! A kernel with its tunable launch arguments, and its one-line spelling.

use std::{collections::BTreeMap, fmt, str::FromStr};

use super::{Blueprint, Unfit};
use crate::{Math, Tile, Transfer};

/// How the sum over k is shared between blocks. A part is never shorter than a few K steps, so a
/// shallow problem is split less than this says, or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Split {
    /// Each block sums all of k. This needs no workspace.
    None,
    /// Every tile is split into so many parts.
    Ways(u32),
    /// Only the tiles of the last, partial wave are split, into as many parts as fill the GPU. With
    /// fewer tiles than one wave, that is all of them.
    Fill {
        /// The blocks on each multiprocessor in a wave.
        blocks: u32,
        /// The waves that the parts fill. Two can divide a wave that is more than half full.
        waves: u32,
    },
}

/// One candidate of a sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Config {
    /// The kernel.
    pub blueprint: Blueprint,
    /// The split of k between blocks.
    pub split: Split,
    /// The tile order: see [`Schedule::band`](crate::Schedule::band).
    pub band: u32,
}

impl Blueprint {
    /// The settings of the launch arguments that are worth timing, the plain one first.
    pub fn configs(&self) -> Vec<Config> {
        let plain = Config::plain(*self);
        let fills = [(1, 1), (2, 1), (4, 1), (8, 1), (1, 2), (2, 2)]
            .map(|(blocks, waves)| Split::Fill { blocks, waves });
        let splits =
            [2, 4, 8].map(Split::Ways).into_iter().chain(fills).map(|split| Config { split, ..plain });
        [plain].into_iter().chain([1, 4, 16].map(|band| Config { band, ..plain })).chain(splits).collect()
    }
}

impl Config {
    /// The kernel with no split and the usual tile order.
    pub fn plain(blueprint: Blueprint) -> Self {
        Self { blueprint, split: Split::None, band: 8 }
    }

    /// The tunables as numbers, for a search. All configurations have the same names.
    pub fn parameters(&self) -> Vec<(&'static str, i64)> {
        let Blueprint { math, transfer, block, warps, load_bytes, stages, .. } = self.blueprint;
        let math = match math {
            Math::Fma { .. } => 0,
            Math::Mma => 1,
            Math::Wgmma => 2,
        };
        let (ways, fill_blocks, fill_waves) = match self.split {
            Split::None => (1, 0, 0),
            Split::Ways(ways) => (ways, 0, 0),
            Split::Fill { blocks, waves } => (1, blocks, waves),
        };
        [
            ("math", math),
            ("transfer", transfer as u32),
            ("block_m", block.m),
            ("block_n", block.n),
            ("block_k", block.k),
            ("warps_m", warps.m),
            ("warps_n", warps.n),
            ("warps_k", warps.k),
            ("stages", stages),
            ("load_bytes_a", load_bytes[0]),
            ("load_bytes_b", load_bytes[1]),
            ("split_ways", ways),
            ("fill_blocks", fill_blocks),
            ("fill_waves", fill_waves),
            ("band", self.band),
        ]
        .map(|(name, value)| (name, value.into()))
        .to_vec()
    }
}

const TRANSFERS: [(Transfer, &str); 3] =
    [(Transfer::Staged, "staged"), (Transfer::Async, "async"), (Transfer::Tma, "tma")];

impl Blueprint {
    /// Each key of a `params` line with its value.
    fn fields(&self) -> [(&'static str, String); 8] {
        let tile = |Tile { m, n, k }| format!("{m}x{n}x{k}");
        let math = match self.math {
            Math::Fma { thread_m, thread_n } => format!("fma{thread_m}x{thread_n}"),
            Math::Mma => "mma".into(),
            Math::Wgmma => "wgmma".into(),
        };
        [
            ("dtype", self.dtype.to_string()),
            ("layout", self.layout.to_string()),
            ("math", math),
            ("block", tile(self.block)),
            ("warps", tile(self.warps)),
            ("transfer", TRANSFERS[self.transfer as usize].1.into()),
            ("stages", self.stages.to_string()),
            ("load", format!("{}x{}", self.load_bytes[0], self.load_bytes[1])),
        ]
    }

    /// The kernel's name, as a profiler shows it.
    pub fn entry(&self) -> String {
        let [dtype, layout, math, block, warps, transfer, stages, load] =
            self.fields().map(|(_, value)| value);
        format!("gemm_{dtype}_{layout}_{math}_{block}_w{warps}_{transfer}{stages}_l{load}")
    }
}

impl fmt::Display for Blueprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.fields().map(|(key, value)| format!("{key}={value}")).join(" "))
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let split = match self.split {
            Split::None => "none".into(),
            Split::Ways(ways) => ways.to_string(),
            Split::Fill { blocks, waves } => format!("fill{blocks}x{waves}"),
        };
        write!(f, "{} split={split} band={}", self.blueprint, self.band)
    }
}

/// Why a line is not a configuration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ParseError {
    #[error("`{0}` is not a `key=value` with one of the keys {keys}", keys = KEYS.join(", "))]
    UnknownKey(String),
    #[error("`{0}` is given twice")]
    Repeated(String),
    #[error("`{key}` is missing; it looks like `{key}={example}`")]
    Missing { key: &'static str, example: &'static str },
    #[error("`{key}={given}` is not understood; it looks like `{key}={example}`")]
    Malformed { key: &'static str, given: String, example: &'static str },
    #[error(transparent)]
    Invalid(#[from] Unfit),
}

const KEYS: [&str; 10] =
    ["dtype", "layout", "math", "block", "warps", "transfer", "stages", "load", "split", "band"];

/// `N` numbers from 1 to 65,535 with `x` between them.
fn numbers<const N: usize>(text: &str) -> Option<[u32; N]> {
    let number = |text: &str| text.parse::<u16>().ok().filter(|number| *number > 0).map(u32::from);
    text.split('x').map(number).collect::<Option<Vec<_>>>()?.try_into().ok()
}

struct Fields<'a>(BTreeMap<&'a str, &'a str>);

impl Fields<'_> {
    fn get<T>(
        &self,
        key: &'static str,
        example: &'static str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<T, ParseError> {
        let given = self.0.get(key).ok_or(ParseError::Missing { key, example })?;
        parse(given).ok_or_else(|| ParseError::Malformed { key, given: (*given).to_owned(), example })
    }
}

impl FromStr for Config {
    type Err = ParseError;

    fn from_str(line: &str) -> Result<Self, ParseError> {
        let mut fields = Fields(BTreeMap::new());
        for word in line.split_whitespace() {
            let field = word.split_once('=').filter(|(key, _)| KEYS.contains(key));
            let (key, value) = field.ok_or_else(|| ParseError::UnknownKey(word.to_owned()))?;
            if fields.0.insert(key, value).is_some() {
                return Err(ParseError::Repeated(key.to_owned()));
            }
        }
        let tile = |text: &str| numbers(text).map(|[m, n, k]| Tile { m, n, k });
        let number = |text: &str| numbers(text).map(|[number]| number);
        let math = |text: &str| match text {
            "mma" => Some(Math::Mma),
            "wgmma" => Some(Math::Wgmma),
            _ => numbers(text.strip_prefix("fma")?)
                .map(|[thread_m, thread_n]| Math::Fma { thread_m, thread_n }),
        };
        let transfer =
            |text: &str| TRANSFERS.iter().find(|(_, name)| *name == text).map(|(transfer, _)| *transfer);
        let split = |text: &str| match text.strip_prefix("fill") {
            Some(rest) => numbers(rest).map(|[blocks, waves]| Split::Fill { blocks, waves }),
            None if text == "none" => Some(Split::None),
            None => number(text).map(Split::Ways),
        };
        let blueprint = Blueprint {
            dtype: fields.get("dtype", "f16", |text| text.parse().ok())?,
            layout: fields.get("layout", "NT", |text| text.parse().ok())?,
            math: fields.get("math", "mma|wgmma|fma8x8", math)?,
            block: fields.get("block", "128x128x64", tile)?,
            warps: fields.get("warps", "2x2x1", tile)?,
            transfer: fields.get("transfer", "async|staged|tma", transfer)?,
            stages: fields.get("stages", "3", number)?,
            load_bytes: fields.get("load", "16x16", numbers)?,
        };
        blueprint.validate()?;
        Ok(Self {
            blueprint,
            split: fields.get("split", "none|4|fill2x1", split)?,
            band: fields.get("band", "8", number)?,
        })
    }
}
