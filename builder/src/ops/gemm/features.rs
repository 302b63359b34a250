//! What the trees of GEMM tables may ask.

use kernelpack::{
    Activation,
    format::{Expr, Feature, Var, gemm as var, gemm::Variant},
};

use crate::{
    learn::fit::{self, Features},
    operation::{Names, shape::VECTOR_BYTES},
};

/// Those of a plain product.
pub fn features() -> Features {
    of(Variant::Plain)
}

pub(super) fn of(variant: Variant) -> Features {
    let (mut features, names) = (Features::default(), Names::of(variant.schema()));
    let feature = |var: Var| Feature { name: names.name(var).into(), expr: var.into() };
    names.shape.iter().for_each(|&var| features.add_size(names.name(var), var));
    [var::ALIGN_A, var::ALIGN_B, var::ALIGN_C].into_iter().for_each(|var| features.add(names.name(var), var));
    let [mut m, n, mut batch] = [var::M, var::N, var::BATCH].map(feature);
    if variant.takes_groups() {
        // Groups are seen as a batch of their mean size.
        batch = Feature {
            name: "groups with rows".into(),
            expr: Expr::from(var::GROUPS).lesser(var::M).greater(1),
        };
        m = Feature { name: "rows of a group".into(), expr: m.expr.ceil_div(batch.expr.clone()) };
        features.list.extend([m.clone(), batch.clone()]);
    }
    features.add_product(&fit::Product {
        m: m.expr.clone(),
        n: if variant == Variant::Gated { n.expr.clone() * 2 } else { n.expr.clone() },
        k: var::K.into(),
        batch: batch.expr.clone(),
        multiprocessors: Some(Var::MULTIPROCESSORS.into()),
    });
    features.add(names.name(var::HAS_FAST_ACCUMULATION), var::HAS_FAST_ACCUMULATION);
    features.add("activation beyond ReLU", Expr::from(Activation::Relu as i64).less_than(var::ACTIVATION));
    features.extents = Some([m, n, batch]);
    let expr = Expr::from(var::ALIGN_A).lesser(var::ALIGN_B);
    let alignment = (Feature { name: "min(align_a, align_b)".into(), expr }, VECTOR_BYTES - 1);
    Features { alignment: variant.weights().is_none().then_some(alignment), ..features }
}
