//! The configurations that the kernel families offer for a signature.

use kernelpack::Gpu;
use kernelpack_kernels::{
    KernelId, conv,
    pool::{self, Reduction},
    transform,
};

use super::{Kind, Signature};
use crate::{Error, Result, operation::Candidate};

/// A configuration of any of the operations. Unlike a candidate it takes only a few bytes.
#[derive(Clone, Copy)]
pub(super) enum Config {
    Conv(conv::Config),
    Pool(pool::Config),
    Transform(transform::Config),
}

/// The families' configurations have methods of the same names.
macro_rules! on_any {
    ($any:expr, $config:ident => $body:expr) => {
        match $any {
            Config::Conv($config) => $body,
            Config::Pool($config) => $body,
            Config::Transform($config) => $body,
        }
    };
}

impl Config {
    pub fn kernel(self) -> KernelId {
        on_any!(self, config => config.main_kernel())
    }

    pub fn candidate(self) -> Candidate {
        on_any!(self, config => Candidate::new(config.recipe(), config.parameters()))
    }

    fn signature(self) -> Signature {
        let (kind, layout) = match self {
            Self::Conv(config) => (Kind::Conv, config.layout),
            Self::Pool(config) if config.reduction() == Reduction::Max => (Kind::MaxPool, config.layout()),
            Self::Pool(config) => (Kind::AvgPool, config.layout()),
            Self::Transform(config) => (Kind::Transform, config.layout()),
        };
        Signature { kind, dtype: on_any!(self, config => config.dtype()), layout }
    }
}

fn wrapped<T>(configs: Vec<T>, wrap: fn(T) -> Config) -> Vec<Config> {
    configs.into_iter().map(wrap).collect()
}

fn all_wrapped<T>(families: Vec<Vec<T>>, wrap: fn(T) -> Config) -> Vec<Vec<Config>> {
    families.into_iter().map(|family| wrapped(family, wrap)).collect()
}

impl Signature {
    fn reduction(self) -> Reduction {
        if self.kind == Kind::MaxPool { Reduction::Max } else { Reduction::Average }
    }

    pub(super) fn required_configs(self, gpu: &Gpu) -> Vec<Config> {
        let Self { dtype, layout, .. } = self;
        match self.kind {
            Kind::Conv => wrapped(conv::required(dtype, layout, gpu), Config::Conv),
            Kind::Transform => wrapped(transform::required(dtype, layout, gpu), Config::Transform),
            _ => wrapped(pool::required(self.reduction(), dtype, layout, gpu), Config::Pool),
        }
    }

    pub(super) fn families(self, gpu: &Gpu) -> Vec<Vec<Config>> {
        let Self { dtype, layout, .. } = self;
        match self.kind {
            Kind::Conv => all_wrapped(conv::space(dtype, layout, gpu), Config::Conv),
            Kind::Transform => all_wrapped(transform::space(dtype, layout, gpu), Config::Transform),
            _ => all_wrapped(pool::space(self.reduction(), dtype, layout, gpu), Config::Pool),
        }
    }

    pub(super) fn configs_of(self, kernel: &KernelId, gpu: &Gpu) -> Vec<Config> {
        match kernel {
            // There are hundreds of these, and few of the others.
            KernelId::Gemm(blueprint) => wrapped(conv::family(self.layout, *blueprint), Config::Conv),
            _ => self
                .families(gpu)
                .into_iter()
                .find(|family| family[0].kernel() == *kernel)
                .unwrap_or_default(),
        }
    }

    /// The configuration that a line of parameters names, if it runs on the GPU.
    pub(super) fn config(self, params: &str, gpu: &Gpu) -> Result<Config> {
        let config = match self.kind {
            Kind::Conv => params.parse().map(Config::Conv),
            Kind::Transform => params.parse().map(Config::Transform),
            _ => params.parse().map(Config::Pool),
        };
        let config = config.map_err(Error::input)?;
        if config.signature() != self {
            return Err(Error::input(format!(
                "the parameters are for {}, not {}",
                config.signature().name(),
                self.name()
            )));
        }
        on_any!(config, own => own.check(gpu)).map_err(Error::input).map(|()| config)
    }
}
