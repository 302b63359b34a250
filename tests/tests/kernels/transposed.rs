//! Transposed convolutions.

use kernelpack::{Conv, DType, TensorLayout, format::operands::BIAS};
use kernelpack_builder::{
    device::{Device, LaunchBundle},
    operation::Check,
};
use kernelpack_kernels::conv::{Signature, required};

use crate::{conv_bundle, gpu};

fn phases(layout: TensorLayout) -> LaunchBundle {
    let kernel = "math=mma block=64x32x32 warps=2x2x1 transfer=async stages=3 gather=counted";
    conv_bundle(layout, &format!("repack=channels pixels=phases {kernel}"))
}

#[test]
fn the_tensor_cores_multiply_each_tap_with_each_input_pixel_once() {
    let device = Device::emulated(gpu("a100"));
    // Each doubles an image of 8 by 8.
    for (window, padding, output_padding) in [(2, 0, 0), (3, 1, 1), (4, 1, 0)] {
        for &layout in TensorLayout::ALL {
            let conv = Conv::transposed(DType::F16, layout, &[1, 32, 8, 8], &[32, 32, window, window], 1);
            let conv = conv.stride(&[2]).padding(&[padding]).output_padding(&[output_padding]);
            let launches = Check::new(conv).run(&phases(layout), &device).unwrap().launches;
            let products = launches.iter().map(|launch| launch.counters.total.multiply_adds).sum::<u64>();
            assert_eq!(products, 64 * 32 * 32 * (window * window) as u64, "{conv:?}");
        }
    }
}

#[test]
fn every_stride_goes_with_every_dilation_and_window() {
    let device = Device::emulated(gpu("a100"));
    for &layout in TensorLayout::ALL {
        let required = required(Signature { dtype: DType::F16, layout, is_transposed: true }, &device.gpu());
        let bundles = required.iter().map(|config| LaunchBundle::generate(&config.recipe()));
        for bundle in bundles.chain([phases(layout)]) {
            for (stride, dilation, window) in
                [(1, 2, 3), (2, 2, 3), (3, 2, 5), (4, 6, 4), (6, 4, 7), (5, 1, 2)]
            {
                let conv = Conv::transposed(DType::F16, layout, &[2, 6, 5], &[6, 4, window], 2);
                let conv = conv.stride(&[stride]).dilation(&[dilation]).padding(&[3]).padding_end(&[1]);
                let check = Check::new(conv.output_padding(&[stride.max(dilation) - 1])).with(BIAS, true);
                check.run(&bundle, &device).unwrap();
            }
        }
    }
}
