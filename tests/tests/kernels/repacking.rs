//! Convolutions that first copy their input and their weights.

use kernelpack::{Conv, DType, TensorLayout};
use kernelpack_builder::{
    device::{Device, Launched},
    operation::Check,
};

use crate::{conv_bundle, gpu};

const KERNEL: &str = "math=mma block=64x64x32 warps=2x2x1 transfer=async stages=3 gather=counted";

fn launches(layout: TensorLayout, repack: &str, conv: Conv) -> Vec<Launched> {
    let pixels = if layout == TensorLayout::Nchw { "columns" } else { "rows" };
    let bundle = conv_bundle(layout, &format!("repack={repack} pixels={pixels} {KERNEL}"));
    Check::new(conv).run(&bundle, &Device::emulated(gpu("a100"))).unwrap().launches
}

#[test]
fn a_first_layer_multiplies_its_rows_padded_to_vectors_and_no_more() {
    // The stem of a ResNet, and a patch embedding. Each has 64 pixels of output.
    for (side, window, stride, padding, terms) in [(16, 7, 2, 3, 7 * 24_u64), (128, 16, 16, 0, 16 * 48)] {
        for &layout in TensorLayout::ALL {
            let conv = Conv::new(DType::F16, layout, &[1, 3, side, side], &[64, 3, window, window]);
            let launches = launches(layout, "rows", conv.stride(&[stride]).padding(&[padding]));
            let products = launches.iter().map(|launch| launch.counters.total.multiply_adds).sum::<u64>();
            assert_eq!((launches.len(), products), (3, 64 * 64 * terms.next_multiple_of(32)), "{layout}");
        }
    }
}

#[test]
fn the_transposition_of_an_input_writes_whole_sectors_and_reads_none_more_than_twice() {
    let conv = Conv::new(DType::F16, TensorLayout::Nchw, &[2, 64, 16, 16], &[64, 64, 3, 3]);
    let launches = launches(TensorLayout::Nchw, "channels", conv);
    let sectors = 2 * 64 * 16 * 16 * 2 / 32;
    // The first launch copies the weights.
    assert_eq!(launches[1].counters.total.global_sectors, 3 * sectors);
}

#[test]
fn an_empty_batch_and_a_misaligned_input_are_copied_too() {
    for (&layout, repack) in
        TensorLayout::ALL.iter().flat_map(|layout| [(layout, "channels"), (layout, "rows")])
    {
        let conv =
            |batch| Conv::new(DType::F16, layout, &[batch, 5, 6, 7], &[9, 5, 2, 3]).alignments(2, 2, 2);
        assert_eq!([0, 2].map(|batch| launches(layout, repack, conv(batch)).len()), [1, 3]);
    }
}
