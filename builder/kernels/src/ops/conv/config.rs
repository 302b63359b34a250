//! A convolution's configuration, and its one-line spelling.

use std::{fmt, str::FromStr};

use kernelpack::{Algorithm, DType, Gpu, Layout, TensorLayout, format::conv as call};

use super::{direct, product, winograd};
use crate::{
    config::{
        Unfit,
        fields::{Fields, ParseError, named, number},
    },
    launch::draft::constant,
    ops::{
        gemm,
        kernel_id::KernelId,
        recipe::{Recipe, RecipeBuilder},
    },
    tiled::loader::gather::Gather,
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
}

/// The layout of the product that a convolution is.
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

    /// What a caller forces or forbids it by.
    pub fn algorithm(&self) -> Algorithm {
        match self.method {
            Method::Product(product) => match product.blueprint.gather {
                None => Algorithm::Gemm,
                Some(Gather::Tabled) => Algorithm::Precomputed,
                Some(Gather::General | Gather::Counted) => Algorithm::Implicit,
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
        let product = match self.method {
            Method::Product(product) | Method::Winograd(_, product) => product,
            Method::Direct(direct) => return direct.validate(self.layout),
        };
        if product.blueprint.layout != product_layout(self.layout) {
            return Err(Unfit::Invalid("the product's layout is NT for nhwc, and NN for nchw"));
        }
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
        match &self.method {
            Method::Product(config) => product::add(&mut recipe, self.layout, config),
            Method::Winograd(tile, config) => winograd::add(&mut recipe, self.layout, *tile, config),
            Method::Direct(config) => config.add(&mut recipe, self.layout),
        }
        let mut recipe = recipe.finish();
        recipe.configuration.algorithm = Some(self.algorithm());
        recipe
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
        let own =
            [("algorithm", self.algorithm() as i64), ("gather", gather), ("winograd_tile", tile.into())];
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
            let config = Self { layout: fields.take("tensors", "nchw|nhwc", named)?, method };
            config.validate()?;
            match config.algorithm() == algorithm {
                true => Ok(config),
                false => Err(Unfit::Invalid(
                    "the gather is tabled for `precomputed`, absent for `gemm`, and else general or counted",
                )
                .into()),
            }
        })
    }
}
