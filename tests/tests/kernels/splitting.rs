//! Sums that are split along k, and added up in the same launch.

use kernelpack::{DType, Gemm, Layout, format::operands};
use kernelpack_builder::{device::Device, operation::Check};

use crate::{bundle, gpu};

const FMA: &str = "math=fma2x2 block=16x16x8 warps=1x2x2 transfer=staged stages=2 load=2x2";
const MMA: &str = "math=mma block=16x32x32 warps=1x2x1 transfer=async stages=3 load=16x16";
const SWAPPED: &str =
    "math=wgmma block=16x64x64 warps=1x4x1 transfer=tma stages=4 load=16x16 launch=dependent";

/// Around each size at which the tree gains a level, or a group has a single member.
#[test]
fn any_number_of_parts_is_added_in_one_launch() {
    for (name, kernel, step) in [("p100", FMA, 8), ("a100", MMA, 32), ("h100", SWAPPED, 64)] {
        for parts in [2, 7, 8, 9, 17, 64, 65, 73] {
            let gemm =
                Gemm::new(DType::F16, 5, 70, parts * 4 * step).layout(Layout::NT).alpha(0.05).beta(1.0);
            let bundle = bundle(DType::F16, kernel, &parts.to_string());
            let schedule =
                bundle.configuration.params.parse::<kernelpack_kernels::gemm::Config>().unwrap().recipe();
            let (_, plan) = bundle.plan(&gemm, gpu(name)).unwrap();
            assert_eq!(schedule.schedule(&plan.call().frame).splits, parts as u64);
            let checked =
                Check::new(gemm).with(operands::BIAS, true).run(&bundle, &Device::emulated(gpu(name)));
            assert_eq!(
                checked.unwrap_or_else(|error| panic!("{kernel} in {parts}: {error}")).launches.len(),
                1
            );
        }
    }
}

#[test]
fn a_cluster_needs_no_workspace_and_gives_the_bits_that_the_workspace_does() {
    let device = Device::emulated(gpu("h100"));
    for parts in 2..=8 {
        let gemm = Gemm::new(DType::F16, 21, 130, parts * 256).layout(Layout::NT).output(DType::F32);
        let run = |gemm, split: String| {
            Check::new(gemm).run(&bundle(DType::F16, SWAPPED, &split), &device).unwrap().output
        };
        assert_eq!(run(gemm.workspace_limit(0), format!("cluster{parts}")), run(gemm, parts.to_string()));
    }
}

/// Blocks run in another order on a GPU of another size.
#[test]
fn the_bits_do_not_depend_on_which_part_arrives_last() {
    let (device, bundle) = (Device::emulated(gpu("h100")), bundle(DType::F16, SWAPPED, "11"));
    let operation = kernelpack_builder::ops::built_in("gemm/f16/NT").unwrap();
    let check = Check::new(Gemm::new(DType::F16, 30, 100, 11 * 256).layout(Layout::NT).output(DType::F32));
    let [one, few, many] =
        [1, 3, 132].map(|size| check.run_as(&*operation, &bundle, &device, size).unwrap().output);
    assert!(one == few && one == many);
}
