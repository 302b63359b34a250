//! What the emulator counts in a kernel.

use kernelpack::{Activation, Gemm, Gpu, Quantization, Scales, format::gemm::Variant};
use kernelpack_builder::{
    device::{Device, LaunchBundle, Launched},
    operation::Check,
};
use kernelpack_emulator::Counts;
use kernelpack_kernels::gemm::{Blueprint, Config};

pub struct Counted {
    pub main_loop: Counts,
    pub kernel: Counts,
}

/// Runs a configuration on one whole tile and a few K steps more than it has stages.
pub fn on_aligned_problem(bundle: &LaunchBundle, gpu: Gpu) -> Counted {
    let config: Config = bundle.configuration.params.parse().unwrap();
    let Blueprint { dtype, layout, block, stages, variant, .. } = config.blueprint;
    let [most_m, most_n] = config.blueprint.most_extents();
    let (m, n) = (most_m.unwrap_or(block.m.max(32)), most_n.unwrap_or(block.n.max(32)));
    let quantization = variant.weights().map(Quantization::new);
    let k = (block.k * (stages + 2)).next_multiple_of(quantization.map_or(32, |one| one.group_size() as u32));
    let gemm = Gemm::new(dtype, m as usize, n as usize, k as usize)
        .layout(layout)
        .fast_accumulation(config.blueprint.has_coarse_sums);
    let gemm = match variant {
        Variant::Plain => gemm,
        Variant::Gated => gemm.gated(Activation::Silu),
        Variant::Scaled => gemm.scales(Scales::Rows, Scales::Rows),
        Variant::BlockScaled => gemm.scales(Scales::Groups, Scales::Blocks),
        Variant::Grouped => gemm.grouped(1),
        Variant::Quantized(format) => gemm.quantized(format.into()),
    };
    let checked = Check::new(gemm).run(bundle, &Device::emulated(gpu)).unwrap();

    Counted { main_loop: main_loop(bundle, &checked.launches[0]), kernel: checked.launches[0].counters.total }
}

/// What a launch of a tiled kernel did in its main loop.
pub fn main_loop(bundle: &LaunchBundle, Launched { counters, .. }: &Launched) -> Counts {
    let ptx = str::from_utf8(&bundle.kernels[0].ptx).unwrap();
    let line = |comment| ptx.lines().position(|line| line.trim() == comment).unwrap() as u32 + 1;
    let main_loop = counters.in_lines(line("// main loop")..line("// drain the pipeline"));
    assert!(main_loop.instructions.total() > 0, "the main loop was not found");
    main_loop
}
