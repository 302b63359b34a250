//! Pooling, transforms, row operations and direct convolution.

mod edges;
pub mod huge;
mod pooling;
mod rows;
mod space;
mod traffic;

use std::fmt::Debug;

use kernelpack::{Algorithm, Conv, DType, Gpu, Pool, Problem, TensorLayout, Transform, format::Call};
use kernelpack_builder::{
    device::{Device, LaunchBundle},
    operation::{Check, Checked},
};
use kernelpack_kernels::{
    Recipe, conv,
    pool::{self, Reduction},
    transform,
};

/// So that problems of several operations can stand in one list.
#[derive(Clone, Copy, Debug)]
enum TensorProblem {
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

/// The configurations of one kernel.
struct Family {
    signature: &'static str,
    recipes: Vec<Recipe>,
}

/// The recipes of a space, whose configurations must read their own lines back.
macro_rules! families {
    ($signature:expr, $space:expr) => {
        $space.into_iter().map(|family| {
            family.iter().for_each(|config| assert_eq!(config.to_string().parse(), Ok(*config)));
            Family { signature: $signature, recipes: family.iter().map(|config| config.recipe()).collect() }
        })
    };
}
use families;

fn pool_families(dtype: DType, layout: TensorLayout, gpu: &Gpu) -> Vec<Family> {
    let max = families!(Pool::max_signature(dtype, layout), pool::space(Reduction::Max, dtype, layout, gpu));
    let average = pool::space(Reduction::Average, dtype, layout, gpu);
    max.chain(families!(Pool::average_signature(dtype, layout), average)).collect()
}

fn transform_families(dtype: DType, layout: TensorLayout, gpu: &Gpu) -> Vec<Family> {
    families!(Transform::signature(dtype, layout), transform::space(dtype, layout, gpu)).collect()
}

fn direct_families(dtype: DType, layout: TensorLayout, gpu: &Gpu) -> Vec<Family> {
    let mut space = conv::space(crate::forward(dtype, layout), gpu);
    space.retain(|family| family[0].algorithm() == Algorithm::Direct);
    families!(Conv::signature(dtype, layout), space).collect()
}

/// Every streaming configuration that takes a problem. There must be one.
fn admitting(problem: impl Problem + Debug, gpu: &Gpu) -> Vec<Recipe> {
    let call = Call::new(&problem, gpu).unwrap();
    let [operation, dtype, layout] = call.signature.split('/').collect::<Vec<_>>()[..] else {
        unreachable!()
    };
    let families = match operation {
        "conv" => direct_families,
        "transform" => transform_families,
        _ => pool_families,
    };
    let families = families(dtype.parse().unwrap(), layout.parse().unwrap(), gpu);
    let recipes = families
        .into_iter()
        .filter(|family| family.signature == call.signature)
        .flat_map(|family| family.recipes);
    let recipes: Vec<_> =
        recipes.filter(|recipe| recipe.configuration.admit(&mut call.frame.clone())).collect();
    assert!(!recipes.is_empty(), "nothing takes {problem:?}");
    recipes
}

/// Compares with the reference, on the emulator with its hazard checks.
fn run(check: Check<impl Problem + Debug>, recipe: &Recipe, gpu: Gpu) -> Checked {
    let checked = check.run(&LaunchBundle::generate(recipe), &Device::emulated(gpu));
    checked.unwrap_or_else(|error| panic!("{}: {error}\n{check:?}", recipe.configuration.params))
}
