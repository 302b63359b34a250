//! All that the builder knows about the operations on tensors: convolution, pooling and transforms.

mod check;
mod kind;
mod reference;
mod storage;
mod trials;

pub use self::{
    check::Check,
    kind::{Kind, TensorProblem},
    trials::try_out,
};
