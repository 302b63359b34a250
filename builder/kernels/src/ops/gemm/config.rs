//! A kernel with its tunable launch arguments, and its one-line spelling.

use std::{fmt, str::FromStr};

use kernelpack::{Layout, format::gemm::Variant};

use crate::{
    config::{
        fields::{Fields, ParseError, listed, named, number, numbers},
        require,
    },
    ptx::Tile,
    tiled::{
        blueprint::Blueprint,
        loader::{
            Transfer,
            gather::{Gather, Pixels},
        },
        main_loop::Math,
        pipeline::Roles,
    },
};

/// The most that every GPU with clusters allows.
const MAX_CLUSTER_BLOCKS: u32 = 8;

/// How the sum over k is shared between blocks. A part is never shorter than a few K steps, so a
/// shallow problem is split less than this says, or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Split {
    /// Each block sums all of k. This needs no workspace.
    None,
    /// Every tile is split into so many parts.
    Ways(u32),
    /// The same, with the parts as one cluster. This needs no workspace either.
    Cluster(u32),
    /// Only the tiles of the last, partial wave are split, into as many parts as fill the GPU. With
    /// fewer tiles than one wave, that is all of them.
    Fill {
        /// The blocks on each multiprocessor in a wave.
        blocks: u32,
        /// The waves that the parts fill. Several can divide a wave that is more than half full.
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
    /// The tile order: see [`Schedule::band`](crate::tiled::traits::Schedule::band).
    pub band: u32,
}

impl Blueprint {
    /// The settings of the launch arguments that are worth timing, the plain one first.
    pub fn configs(&self) -> Vec<Config> {
        let plain = Config::plain(*self);
        let fills = [(1, 1), (2, 1), (4, 1), (8, 1), (1, 2), (2, 2), (1, 3), (1, 4)]
            .map(|(blocks, waves)| Split::Fill { blocks, waves });
        // Blocks that a multiprocessor cannot hold only make more waves. It may hold twice as many as the launch
        // bounds promise, since those are for any GPU.
        let most_blocks = 2 * self.resident_blocks();
        let can_fill = |fill: &Split| !matches!(*fill, Split::Fill { blocks, .. } if blocks > most_blocks);
        let clusters = [2, 3, 4, 8].map(Split::Cluster).into_iter().filter(|_| self.can_split_in_cluster());
        let splits =
            [2, 4, 8].map(Split::Ways).into_iter().chain(fills.into_iter().filter(can_fill)).chain(clusters);
        let splits = splits.map(|split| Config { split, ..plain });
        [plain].into_iter().chain([2, 16].map(|band| Config { band, ..plain })).chain(splits).collect()
    }
}

impl Config {
    /// The names of [`Config::parameters`].
    pub(crate) const PARAMETERS: [&str; 22] = [
        "math",
        "transfer",
        "block_m",
        "block_n",
        "block_k",
        "warps_m",
        "warps_n",
        "warps_k",
        "stages",
        "load_bytes_a",
        "load_bytes_b",
        "split_ways",
        "fill_blocks",
        "fill_waves",
        "band",
        "split_in_cluster",
        "ping_pong",
        "cluster_m",
        "cluster_n",
        "coarse_sums",
        "dependent",
        "pixels",
    ];

    /// The kernel with no split and the usual tile order.
    pub fn plain(blueprint: Blueprint) -> Self {
        Self { blueprint, split: Split::None, band: 8 }
    }

    /// The tunables as numbers, for a search. All configurations have the same names.
    pub fn parameters(&self) -> Vec<(&'static str, i64)> {
        let Blueprint {
            math,
            transfer,
            block,
            warps,
            load_bytes,
            stages,
            roles,
            cluster,
            has_coarse_sums,
            is_dependent,
            pixels,
            ..
        } = self.blueprint;
        let (ways, fill_blocks, fill_waves) = match self.split {
            Split::None => (1, 0, 0),
            Split::Ways(ways) | Split::Cluster(ways) => (ways, 0, 0),
            Split::Fill { blocks, waves } => (1, blocks, waves),
        };
        let values = [
            math.number(),
            transfer as u32,
            block.m,
            block.n,
            block.k,
            warps.m,
            warps.n,
            warps.k,
            stages,
            load_bytes[0],
            load_bytes[1],
            ways,
            fill_blocks,
            fill_waves,
            self.band,
            matches!(self.split, Split::Cluster(_)).into(),
            (roles == Roles::PingPong).into(),
            cluster[0],
            cluster[1],
            has_coarse_sums.into(),
            is_dependent.into(),
            pixels as u32,
        ];
        Self::PARAMETERS.into_iter().zip(values.map(i64::from)).collect()
    }
}

const GATHERS: [(Gather, &str); 4] = [
    (Gather::General, "general"),
    (Gather::Counted, "counted"),
    (Gather::Tabled, "tabled"),
    (Gather::Im2col, "im2col"),
];
const PIXELS: [(Pixels, &str); 3] =
    [(Pixels::Rows, "rows"), (Pixels::Columns, "columns"), (Pixels::Phases, "phases")];
const TRANSFERS: [(Transfer, &str); 3] =
    [(Transfer::Staged, "staged"), (Transfer::Async, "async"), (Transfer::Tma, "tma")];

/// Keys that have only one value.
const PING_PONG: (&str, &str) = ("consumers", "pingpong");
const COARSE: (&str, &str) = ("sums", "coarse");
const DEPENDENT: (&str, &str) = ("launch", "dependent");

/// The word of each variant but the plain one. That of quantised weights has their format.
const VARIANTS: [(Variant, (&str, &str)); 4] = [
    (Variant::Gated, ("epilogue", "gated")),
    (Variant::Scaled, ("scales", "rows")),
    (Variant::BlockScaled, ("scales", "blocks")),
    (Variant::Grouped, ("batch", "grouped")),
];
const WEIGHTS: &str = "weights";

fn variant_word(variant: Variant) -> Option<(&'static str, &'static str)> {
    let listed = VARIANTS.into_iter().find(|(own, _)| *own == variant).map(|(_, word)| word);
    listed.or(variant.weights().map(|format| (WEIGHTS, format.name())))
}

/// Takes the first word of a variant. Any other is left, and so refused.
fn read_variant(fields: &mut Fields<'_>) -> Result<Variant, ParseError> {
    let Some((_, (key, example))) = VARIANTS.into_iter().find(|(_, (key, _))| fields.has(key)) else {
        return Ok(fields.take_if_given(WEIGHTS, "q4_k", named)?.map_or(Variant::Plain, Variant::Quantized));
    };
    fields.take(key, example, |text| {
        VARIANTS.into_iter().find(|(_, word)| *word == (key, text)).map(|(variant, _)| variant)
    })
}

/// What a line means if it does not say.
fn usual_pixels(gather: Option<Gather>, layout: Layout) -> Pixels {
    if gather.is_some() && layout == Layout::NN { Pixels::Columns } else { Pixels::Rows }
}

impl Blueprint {
    /// Each key of a `params` line with its value.
    fn fields(&self) -> [(&'static str, String); 8] {
        let tile = |Tile { m, n, k }| format!("{m}x{n}x{k}");
        [
            ("dtype", self.dtype.to_string()),
            ("layout", self.layout.to_string()),
            ("math", self.math.instruction().name()),
            ("block", tile(self.block)),
            ("warps", tile(self.warps)),
            ("transfer", TRANSFERS[self.transfer as usize].1.into()),
            ("stages", self.stages.to_string()),
            ("load", format!("{}x{}", self.load_bytes[0], self.load_bytes[1])),
        ]
    }

    /// The keys that a line has only where they apply, each with its value.
    fn options(&self) -> impl Iterator<Item = (&'static str, String)> {
        let cluster = format!("{}x{}", self.cluster[0], self.cluster[1]);
        let word =
            |(key, value): (&'static str, &str), applies: bool| applies.then(|| (key, value.to_owned()));
        let options = [
            word(PING_PONG, self.roles == Roles::PingPong),
            word(("cluster", &cluster), self.cluster_blocks() > 1),
            word(COARSE, self.has_coarse_sums),
            word(DEPENDENT, self.is_dependent),
            variant_word(self.variant).and_then(|own| word(own, true)),
            word(
                ("pixels", PIXELS[self.pixels as usize].1),
                self.pixels != usual_pixels(self.gather, self.layout),
            ),
        ];
        options.into_iter().flatten()
    }

    /// The kernel's name, as a profiler shows it.
    pub fn entry(&self) -> String {
        let [dtype, layout, math, block, warps, transfer, stages, load] =
            self.fields().map(|(_, value)| value);
        let name = self.gather.map_or("gemm".into(), |gather| format!("conv_{}", GATHERS[gather as usize].1));
        let entry = format!("{name}_{dtype}_{layout}_{math}_{block}_w{warps}_{transfer}{stages}_l{load}");
        self.options().fold(entry, |entry, (_, value)| format!("{entry}_{value}"))
    }
}

impl fmt::Display for Blueprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = self.fields().into_iter().chain(self.options());
        f.write_str(&Vec::from_iter(fields.map(|(key, value)| format!("{key}={value}"))).join(" "))?;
        self.gather.map_or(Ok(()), |gather| write!(f, " gather={}", GATHERS[gather as usize].1))
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let split = match self.split {
            Split::None => "none".into(),
            Split::Ways(ways) => ways.to_string(),
            Split::Cluster(ways) => format!("cluster{ways}"),
            Split::Fill { blocks, waves } => format!("fill{blocks}x{waves}"),
        };
        write!(f, "{} split={split} band={}", self.blueprint, self.band)
    }
}

impl Config {
    /// Takes the fields of a configuration from a line that may have others.
    pub(crate) fn read(fields: &mut Fields<'_>) -> Result<Self, ParseError> {
        let tile = |text: &str| numbers(text).map(|[m, n, k]| Tile { m, n, k });
        let split = |text: &str| match text.strip_prefix("fill") {
            Some(rest) => numbers(rest).map(|[blocks, waves]| Split::Fill { blocks, waves }),
            None if text == "none" => Some(Split::None),
            None => text
                .strip_prefix("cluster")
                .map_or(number(text).map(Split::Ways), |ways| number(ways).map(Split::Cluster)),
        };
        let gather =
            fields.take_if_given("gather", "general|counted|tabled|im2col", |text| listed(&GATHERS, text))?;
        let dtype = fields.take("dtype", "f16", named)?;
        let layout = fields.take("layout", "NT", named)?;
        let pixels = fields.take_if_given("pixels", "rows|columns|phases", |text| listed(&PIXELS, text))?;
        let math = fields.take("math", "mma|wgmma|tcgen05|mma884|fma8x8", Math::parse)?;
        let block = fields.take("block", "128x128x64", tile)?;
        let warps = fields.take("warps", "2x2x1", tile)?;
        let transfer = fields.take("transfer", "async|staged|tma", |text| listed(&TRANSFERS, text))?;
        let stages = fields.take("stages", "3", number)?;
        let load_bytes = fields.take("load", "16x16", numbers)?;
        let cluster = fields.take_if_given("cluster", "2x1", numbers)?.unwrap_or([1, 1]);
        let variant = read_variant(fields)?;
        let mut has = |(key, value)| {
            fields.take_if_given(key, value, |text| (text == value).then_some(())).map(|word| word.is_some())
        };
        let (roles, grid) = Blueprint::pairing(transfer, math);
        let roles = if has(PING_PONG)? { Roles::PingPong } else { roles };
        let blueprint = Blueprint {
            gather,
            pixels: pixels.unwrap_or(usual_pixels(gather, layout)),
            math,
            transfer,
            roles,
            grid,
            cluster,
            has_coarse_sums: has(COARSE)?,
            is_dependent: has(DEPENDENT)?,
            variant,
            dtype,
            block,
            warps,
            load_bytes,
            stages,
            layout,
        };
        blueprint.validate()?;
        let split = fields.take("split", "none|4|fill2x1|cluster4", split)?;
        if let Split::Cluster(ways) = split {
            require(ways <= MAX_CLUSTER_BLOCKS, "a cluster has at most 8 blocks")?;
            require(
                blueprint.can_split_in_cluster(),
                "a split within a cluster needs TMA, no multicast, no ping-pong, and stages that can hold the tile's sums",
            )?;
        }
        Ok(Self { blueprint, split, band: fields.take("band", "8", number)? })
    }
}

impl FromStr for Config {
    type Err = ParseError;

    fn from_str(line: &str) -> Result<Self, ParseError> {
        let config = Fields::parse(line, Self::read)?;
        config.blueprint.gather.map_or(Ok(config), |_| Err(ParseError::UnknownKey("gather".into())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tiled::scheduler::Grid;

    #[test]
    fn a_line_stands_for_the_only_valid_pairing_of_its_transfer() {
        for transfer in ["async", "tma"] {
            let line = format!(
                "dtype=f16 layout=NT math=wgmma block=128x128x64 warps=8x1x1 transfer={transfer} stages=4 \
                 load=16x16 split=none band=8"
            );
            let read = line.parse::<Config>().unwrap().blueprint;
            for roles in [Roles::Uniform, Roles::Specialised] {
                for grid in [Grid::BlockPerItem, Grid::Persistent] {
                    let paired = Blueprint { roles, grid, ..read };
                    assert_eq!(paired.validate().is_ok(), paired == read, "{paired:?}");
                }
            }
        }
    }
}
