//! All that the builder knows about the operations on tensors: convolution, pooling and transforms.

mod arrays;
mod check;
mod configs;
mod features;
mod group;
mod kind;
mod operation;
mod reference;
mod rows;
mod shapes;
mod storage;
mod trials;

pub use self::{
    arrays::Arrays,
    check::Check,
    kind::{Kind, TensorProblem},
    rows::suite,
    trials::try_out,
};
pub(crate) use self::{
    group::{GROUPS, read_group},
    kind::Signature,
    rows::listed,
};
