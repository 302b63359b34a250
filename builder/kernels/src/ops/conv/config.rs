//! A convolution's configuration, and its one-line spelling.

use std::{fmt, str::FromStr};

use kernelpack::{Algorithm, DType, Gpu, Layout, TensorLayout, format::conv as call};

use super::{Repack, Signature, direct, product, winograd};
use crate::{
    config::{
        Unfit,
        fields::{Fields, ParseError, listed, named, number},
        require_all,
    },
    launch::draft::constant,
    ops::{
        gemm,
        kernel_id::KernelId,
        recipe::{Recipe, RecipeBuilder},
    },
    tiled::loader::gather::{Gather, Pixels},
};

/// An algorithm with its tunables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Method {
    /// A product that gathers the input, or reads it as a dense matrix if the window is 1x1.
    Product(gemm::Config),
    /// Winograd's F(2x2, 3x3) or F(4x4, 3x3), and the batch of products between its transforms.
    Winograd(u32, gemm::Config),
    /// Plain multiply-adds, with no product.
    Direct(direct::Config),
}

/// One candidate of a sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Config {
    /// How the tensors are stored.
    pub layout: TensorLayout,
    /// How the convolution is computed.
    pub method: Method,
    /// What a product's input and weights are first copied into, if anything.
    pub repack: Option<Repack>,
}

const REPACKS: [(Repack, &str); 2] = [(Repack::Channels, "channels"), (Repack::Rows, "rows")];

/// The layout of the product that a convolution is, with its operands as they stand.
pub(super) fn product_layout(layout: TensorLayout) -> Layout {
    if layout == TensorLayout::Nhwc { Layout::NT } else { Layout::NN }
}

impl Config {
    /// The type of the input and the weight.
    pub fn dtype(&self) -> DType {
        match self.method {
            Method::Product(product) | Method::Winograd(_, product) => product.blueprint.dtype,
            Method::Direct(direct) => direct.dtype(),
        }
    }

    /// That of the tables which it can be in.
    pub fn signature(&self) -> Signature {
        Signature { dtype: self.dtype(), layout: self.layout, is_transposed: self.is_transposed() }
    }

    /// Whether it computes a transposed convolution.
    pub fn is_transposed(&self) -> bool {
        match self.method {
            Method::Product(product) | Method::Winograd(_, product) => {
                product.blueprint.pixels == Pixels::Phases
            }
            Method::Direct(direct) => direct.is_transposed(),
        }
    }

    /// What a caller forces or forbids it by.
    pub fn algorithm(&self) -> Algorithm {
        match self.method {
            Method::Product(product) => match product.blueprint.gather {
                None => Algorithm::Gemm,
                Some(Gather::Tabled) => Algorithm::Precomputed,
                Some(Gather::General | Gather::Counted | Gather::Im2col) => Algorithm::Implicit,
            },
            Method::Winograd(..) => Algorithm::Winograd,
            Method::Direct(_) => Algorithm::Direct,
        }
    }

    /// The kernel that does most of the work.
    pub fn main_kernel(&self) -> KernelId {
        match self.method {
            Method::Product(product) | Method::Winograd(_, product) => KernelId::Gemm(product.blueprint),
            Method::Direct(direct) => KernelId::Direct(direct.kernel(self.layout)),
        }
    }

    /// Checks that the configuration runs on the GPU.
    pub fn check(&self, gpu: &Gpu) -> Result<(), Unfit> {
        self.validate()?;
        match self.method {
            Method::Product(product) | Method::Winograd(_, product) => product.blueprint.check(gpu),
            Method::Direct(direct) => direct.check(gpu),
        }
    }

    fn validate(&self) -> Result<(), Unfit> {
        let takes_copies = matches!(self.algorithm(), Algorithm::Implicit | Algorithm::Gemm);
        require_all([(self.repack.is_none() || takes_copies, "only `implicit` and `gemm` repack")])?;
        let product = match self.method {
            Method::Product(product) | Method::Winograd(_, product) => product,
            Method::Direct(direct) => return direct.validate(self.layout),
        };
        let gemm::Blueprint { layout, gather, pixels, load_bytes, .. } = product.blueprint;
        require_all([
            (
                layout == if self.repack.is_some() { Layout::NT } else { product_layout(self.layout) },
                "the product's layout is NT for nhwc or with a repack, and else NN",
            ),
            (
                gather.is_none()
                    || pixels == Pixels::Phases
                    || (pixels == Pixels::Columns) == (self.layout == TensorLayout::Nchw),
                "the pixels are rows for nhwc, and columns for nchw",
            ),
            (
                self.repack != Some(Repack::Rows) || (gather.is_some() && pixels != Pixels::Phases),
                "only a window that is gathered, and not by phases, has its rows repacked",
            ),
            (pixels != Pixels::Phases || load_bytes == [16, 16], "phases are copied 16 bytes at a time"),
        ])?;
        match self.method {
            Method::Winograd(tile, _)
                if !winograd::tiles(self.dtype()).contains(&tile) || product.blueprint.gather.is_some() =>
            {
                Err(Unfit::Invalid(
                    "Winograd gathers nothing, and has tiles of 2 in f16, and of 2 or 4 in f32",
                ))
            }
            _ => Ok(()),
        }
    }

    /// The launches of this configuration. No code is generated yet.
    pub fn recipe(&self) -> Recipe {
        let mut recipe = RecipeBuilder::new(self, self.main_kernel());
        recipe.draft.guard(call::ALGORITHMS & constant(1 << self.algorithm() as u32));
        if self.yields_to_gemm() {
            let permits_gemm = call::ALGORITHMS & constant(1 << Algorithm::Gemm as u32);
            recipe.draft.guard(permits_gemm.and(product::is_pointwise()).equals(0));
        }
        match &self.method {
            Method::Product(config) => product::add(&mut recipe, self.layout, config, self.repack),
            Method::Winograd(tile, config) => winograd::add(&mut recipe, self.layout, *tile, config),
            Method::Direct(config) => config.add(&mut recipe, self.layout),
        }
        let mut recipe = recipe.finish();
        recipe.configuration.algorithm = Some(self.algorithm());
        recipe
    }

    /// Whether it leaves a 1x1 layer to the plain product, where that is permitted. The general kernel takes everything,
    /// and Winograd no such layer.
    fn yields_to_gemm(&self) -> bool {
        !self.is_transposed()
            && match self.method {
                Method::Product(product) => {
                    product.blueprint.gather.is_some() && !product.blueprint.is_general()
                }
                Method::Winograd(..) => false,
                Method::Direct(_) => true,
            }
    }

    /// The tunables as numbers, for a search. All configurations have the same names.
    pub fn parameters(&self) -> Vec<(&'static str, i64)> {
        let (tile, product, direct) = match self.method {
            Method::Product(product) => (0, Some(product), None),
            Method::Winograd(tile, product) => (tile, Some(product), None),
            Method::Direct(direct) => (0, None, Some(direct.parameters())),
        };
        let gather =
            product.and_then(|product| product.blueprint.gather).map_or(0, |gather| gather as i64 + 1);
        let repack = self.repack.map_or(0, |repack| repack as i64 + 1);
        let own = [
            ("algorithm", self.algorithm() as i64),
            ("gather", gather),
            ("repack", repack),
            ("winograd_tile", tile.into()),
        ];
        let product = product.map_or_else(
            || gemm::Config::PARAMETERS.map(|name| (name, 0)).into(),
            |product| product.parameters(),
        );
        let direct = direct::Config::PARAMETERS.into_iter().zip(direct.unwrap_or_default());
        own.into_iter().chain(product).chain(direct).collect()
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "algorithm={} tensors={} ", self.algorithm(), self.layout)?;
        if let Some(repack) = self.repack {
            write!(f, "repack={} ", REPACKS[repack as usize].1)?;
        }
        match self.method {
            Method::Product(product) => write!(f, "{product}"),
            Method::Winograd(tile, product) => write!(f, "tile={tile} {product}"),
            Method::Direct(direct) => write!(f, "{direct}"),
        }
    }
}

impl FromStr for Config {
    type Err = ParseError;

    fn from_str(line: &str) -> Result<Self, ParseError> {
        Fields::parse(line, |fields| {
            let algorithm = fields.take("algorithm", "implicit|precomputed|winograd|direct|gemm", named)?;
            let method = match algorithm {
                Algorithm::Winograd => {
                    Method::Winograd(fields.take("tile", "2|4", number)?, gemm::Config::read(fields)?)
                }
                Algorithm::Direct => Method::Direct(direct::Config::read(fields)?),
                _ => Method::Product(gemm::Config::read(fields)?),
            };
            let repack = fields.take_if_given("repack", "channels|rows", |text| listed(&REPACKS, text))?;
            let config = Self { layout: fields.take("tensors", "nchw|nhwc", named)?, method, repack };
            config.validate()?;
            match config.algorithm() == algorithm {
                true => Ok(config),
                false => Err(Unfit::Invalid(
                    "the gather is tabled for `precomputed`, absent for `gemm`, and else general, counted or im2col",
                )
                .into()),
            }
        })
    }
}
