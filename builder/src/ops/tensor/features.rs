//! What the trees of these operations may ask.
//!
//! The fitter varies the sizes one by one, so no feature reads a variable that follows from them.

use kernelpack::{
    Algorithm, TensorLayout,
    format::{Expr, Var, conv, transform, window::*},
};

use super::{Kind, Signature, shapes::bit};
use crate::learn::fit::{Features, Product};

pub(super) fn features(Signature { kind, layout, .. }: Signature) -> Features {
    let (mut features, name) = (Features::default(), |var: Var| kind.names().variables[usize::from(var.0)]);
    let (sizes, others, aligned): (&[Var], &[Var], &[Var]) = match kind {
        Kind::Conv => (
            &[conv::GROUP_CHANNELS, conv::GROUP_FILTERS, conv::GROUPS, BATCH, OUTPUT_PIXELS],
            &[TAPS, WINDOW[2], STRIDE[2], DILATION[2], conv::UPSAMPLE[2], Var::IS_PREPARED],
            &[conv::GROUP_CHANNELS, conv::GROUP_FILTERS, OUTPUT_PIXELS],
        ),
        Kind::Transform => (
            &[transform::BATCH, transform::CHANNELS, transform::PIXELS],
            &[transform::TRANSPOSES, transform::OUTPUT_BYTES],
            &[transform::CHANNELS, transform::PIXELS],
        ),
        _ => (
            &[BATCH, CHANNELS, OUTPUT_PIXELS, TAPS],
            &[WINDOW[2], STRIDE[2], OUTPUT[2]],
            &[CHANNELS, INPUT[2]],
        ),
    };
    sizes.iter().for_each(|&var| features.add_size(name(var), var));
    others.iter().for_each(|&var| features.add(name(var), var));
    aligned.iter().for_each(|&var| features.add_alignment(format!("alignment of {}", name(var)), var.into()));
    match kind {
        Kind::Conv => {
            features.add("Winograd is permitted", (conv::ALGORITHMS & bit(Algorithm::Winograd)).lesser(1));
            features.add_product(&implicit_product(layout));
        }
        Kind::Transform => {
            features.add("elements", transform::BATCH * transform::CHANNELS * transform::PIXELS)
        }
        _ => {
            features.add("outputs", BATCH * CHANNELS * OUTPUT_PIXELS);
            features.add("outputs * taps", BATCH * CHANNELS * OUTPUT_PIXELS * TAPS);
            features.add("outputs / taps", BATCH * CHANNELS * OUTPUT_PIXELS / TAPS);
        }
    }
    features
}

fn implicit_product(layout: TensorLayout) -> Product {
    let (m, n, batch): (Expr, Expr, Expr) = match layout {
        TensorLayout::Nhwc => (BATCH * OUTPUT_PIXELS, conv::GROUP_FILTERS.into(), conv::GROUPS.into()),
        _ => (conv::GROUP_FILTERS.into(), OUTPUT_PIXELS.into(), BATCH * conv::GROUPS),
    };
    Product {
        m,
        n,
        k: TAPS * conv::GROUP_CHANNELS,
        batch,
        multiprocessors: Some(Var::MULTIPROCESSORS.into()),
    }
}
