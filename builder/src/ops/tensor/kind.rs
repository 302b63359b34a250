//! The four operations, their signatures and their problems.

use kernelpack::{Conv, DType, Pool, Problem, TensorLayout, Transform, format::Call};

use crate::{Error, Result};

/// An operation on tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A convolution.
    Conv,
    /// The maximum over a window.
    MaxPool,
    /// The average over a window.
    AvgPool,
    /// A change of layout and type.
    Transform,
}

impl Kind {
    pub(super) fn is_pooling(self) -> bool {
        matches!(self, Self::MaxPool | Self::AvgPool)
    }

    /// The name of its groups in a profile, and of its suites' operation.
    pub fn group(self) -> &'static str {
        match self {
            Self::Conv => "conv",
            Self::MaxPool | Self::AvgPool => "pool",
            Self::Transform => "transform",
        }
    }
}

/// An operation with the type and the layout of its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    pub kind: Kind,
    pub dtype: DType,
    pub layout: TensorLayout,
}

impl Signature {
    pub fn parse(text: &str) -> Result<Self> {
        let parse = || {
            let mut parts = text.split('/').skip(1);
            let (dtype, layout) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            let kinds = [Kind::Conv, Kind::MaxPool, Kind::AvgPool, Kind::Transform];
            kinds.into_iter().map(|kind| Self { kind, dtype, layout }).find(|one| one.name() == text)
        };
        parse().ok_or_else(|| Error::input(format!("{text} is no signature of an operation on tensors")))
    }

    pub fn name(self) -> &'static str {
        let name = match self.kind {
            Kind::Conv => Conv::signature,
            Kind::MaxPool => Pool::max_signature,
            Kind::AvgPool => Pool::average_signature,
            Kind::Transform => Transform::signature,
        };
        name(self.dtype, self.layout)
    }

    /// A pooling of an input of this shape.
    pub fn pool(self, input: &[usize]) -> Pool {
        (if self.kind == Kind::MaxPool { Pool::max } else { Pool::average })(self.dtype, self.layout, input)
    }

    pub fn other_layout(self) -> TensorLayout {
        if self.layout == TensorLayout::Nhwc { TensorLayout::Nchw } else { TensorLayout::Nhwc }
    }
}

/// A problem of any of these operations.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the runtime documents them")]
pub enum TensorProblem {
    Conv(Conv),
    Pool(Pool),
    Transform(Transform),
}

// SAFETY: each is one of the runtime's.
unsafe impl Problem for TensorProblem {
    fn lower(&self, call: &mut Call) -> kernelpack::Result<()> {
        match self {
            Self::Conv(conv) => conv.lower(call),
            Self::Pool(pool) => pool.lower(call),
            Self::Transform(transform) => transform.lower(call),
        }
    }
}

macro_rules! from_problems {
    ($($name:ident),+) => {$(
        impl From<$name> for TensorProblem {
            fn from(problem: $name) -> Self {
                Self::$name(problem)
            }
        }
    )+};
}

from_problems!(Conv, Pool, Transform);
