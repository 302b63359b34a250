//! What convolution, pooling and transforms share: images of channels of pixels, in either layout.

mod draws;
pub(super) mod flags;
pub(super) mod window;

use kernelpack::{
    Capability, DType, Gpu, TensorLayout,
    format::{
        Frame, Var,
        window::{BATCH, CHANNELS},
    },
};
use rand_chacha::ChaCha8Rng;

use crate::{
    learn::fit::Features,
    operation::{
        Choice, Names, Operation, Shape,
        reference::View,
        shape::{jittered, misaligned},
    },
};

/// The columns that every table of their shapes has.
pub(super) const HEADER: &[&str] = &["channels", "size"];
pub(super) const AXES: &str = "image, pixel and channel";
pub(super) const LAYOUT: Choice = Choice {
    list: "layouts",
    column: "layout",
    parse: |text| Ok(text.parse::<TensorLayout>()?.name()),
    is_transposition: false,
};

/// The input of a layer from the middle of an image network.
pub(super) fn ordinary_input(batch: usize) -> [usize; 4] {
    [batch, 128, 28, 28]
}

/// A dense tensor by image, pixel and channel. Filters are images too, whose pixels are the taps.
pub(super) fn view(layout: TensorLayout, frame: &Frame, extents: [Var; 3]) -> View {
    let extents @ [_, pixels, channels] = extents.map(|var| frame.get(var) as usize);
    let strides = if layout == TensorLayout::Nhwc {
        [pixels * channels, channels, 1]
    } else {
        [pixels * channels, 1, pixels]
    };
    View { extents, strides, start: 0 }
}

/// The places in a shape of the batch, of a signal's length, and of an image's two sides.
pub(super) fn varying_axes(Names { shape, .. }: Names, size: &[Var]) -> Vec<Vec<usize>> {
    let places = |vars: &[Var]| (0..shape.len()).filter(|&axis| vars.contains(&shape[axis])).collect();
    let spatial = (1..=size.len().min(2)).map(|rank| places(&size[size.len() - rank..]));
    [places(&[BATCH])].into_iter().chain(spatial).collect()
}

/// Another input, with other values of the batch, of `sizes` and of the channels. A window may not fit it.
pub(super) fn nearby(names: Names, shape: &[i64], sizes: &[Var], rng: &mut ChaCha8Rng) -> Frame {
    let mut frame = names.frame(shape);
    for &var in [&[BATCH], sizes, &[CHANNELS]].concat().iter() {
        frame.set(var, jittered(frame.get(var), rng));
    }
    frame
}

/// Makes whatever is contiguous less aligned: the channels, or the lines of an image, which are `width` long.
pub(super) fn misalign(
    frame: &mut Frame,
    dtype: DType,
    layout: TensorLayout,
    width: Var,
    turn: usize,
) -> Option<()> {
    let var = if layout == TensorLayout::Nhwc { CHANNELS } else { width };
    misaligned(frame.get(var), dtype, turn).map(|size| frame.set(var, size))
}

/// The shape in a frame as its call has it, if that is valid and is not the `original`.
pub(super) fn changed(operation: &dyn Operation, frame: &Frame, original: &[i64]) -> Option<Shape> {
    let (names, any_gpu) = (operation.names(), Gpu::new(Capability::new(0, 0), 0, 0));
    Some(names.sizes(&operation.call(&names.sizes(frame), &any_gpu).ok()?.frame))
        .filter(|shape| shape != original)
}

/// The fitter varies the `sizes` one by one, so no feature may read a variable that follows from them.
pub(super) fn features(names: Names, sizes: &[Var], others: &[Var], aligned: &[Var]) -> Features {
    let mut features = Features { shuns_outliers: true, ..Features::default() };
    sizes.iter().for_each(|&var| features.add_size(names.name(var), var));
    others.iter().for_each(|&var| features.add(names.name(var), var));
    aligned
        .iter()
        .for_each(|&var| features.add_alignment(format!("alignment of {}", names.name(var)), var.into()));
    features
}
