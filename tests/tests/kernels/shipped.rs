//! What holds for every kernel in the shipped packs.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::{
    DType, Gemm, Gpu, Layout, Planner, Source,
    format::{Frame, Regret, Target, gemm::Variant},
};
use kernelpack_builder::{bench::Lists, device::LaunchBundle, operation::Lowered, ops, ptxas::Assembler};
use kernelpack_kernels::{
    Math, conv,
    gemm::{Blueprint, Config, space},
};
use kernelpack_profiles::GpuSpec;
use kernelpack_tests::SHIPPED;
use object::{Object, ObjectSection};
use rayon::prelude::*;

use crate::{counters, gpu};

#[test]
fn the_packs_cover_all_gpus_but_five_within_8_mb_each_and_32_in_all() {
    let covered: BTreeSet<_> = SHIPPED.iter().flat_map(|(_, _, gpus)| gpus.iter().copied()).collect();
    let names = GpuSpec::all().iter().map(|spec| spec.name.as_str());
    let untuned = Vec::from_iter(names.filter(|name| !covered.contains(name)));
    assert_eq!(untuned, ["orin", "h100-pcie", "h20", "b300", "gb10"]);
    let sizes = SHIPPED.map(|(_, pack, _)| pack.open().unwrap().as_bytes().len());
    assert!(
        sizes.iter().all(|&bytes| bytes <= 8_000_000) && sizes.iter().sum::<usize>() <= 32_000_000,
        "{sizes:?}"
    );
}

#[test]
fn every_problem_of_the_suites_plans_on_every_pack() {
    SHIPPED.par_iter().for_each(|(name, pack, gpus)| {
        let (planner, mut planned) = (Planner::new(&pack.open().unwrap(), gpu(gpus[0])).unwrap(), 0);
        for suite in ["deepbench", "resnet", "mobilenet", "unet", "vae", "patches", "pyramid", "general"] {
            let lists = Lists::read(&[suite.into()], &[]).unwrap();
            for kind in ["conv", "conv-transpose", "max-pool", "avg-pool", "transform"] {
                for rest in ["f16/nchw", "f16/nhwc", "f32/nchw", "f32/nhwc"] {
                    let operation = ops::built_in(&format!("{kind}/{rest}")).unwrap();
                    for (shape, _) in lists.of(&*operation).unwrap() {
                        let call = operation.call(&shape, &planner.gpu()).unwrap();
                        planner
                            .plan(&Lowered(&call))
                            .unwrap_or_else(|error| panic!("{name}: {shape:?}: {error}"));
                        planned += 1;
                    }
                }
            }
        }
        assert!(planned > 4 * 217);
    });
}

/// The parameters that each f16 and bf16 convolution of a suite gets, with its call.
fn choices(planner: &Planner, suite: &str) -> Vec<(String, Frame)> {
    let (lists, mut choices) = (Lists::read(&[suite.into()], &[]).unwrap(), Vec::new());
    for signature in ["conv/f16/nchw", "conv/f16/nhwc", "conv/bf16/nchw", "conv/bf16/nhwc"] {
        let operation = ops::built_in(signature).unwrap();
        for (shape, _) in lists.of(&*operation).unwrap() {
            let call = operation.call(&shape, &planner.gpu()).unwrap();
            let params = planner.params(planner.choose(&Lowered(&call)).unwrap()).unwrap();
            choices.push((params.to_owned(), call.frame));
        }
    }
    choices
}

#[test]
fn a_1x1_layer_at_stride_1_is_always_a_plain_product() {
    for (name, pack, gpus) in SHIPPED {
        let planner = Planner::new(&pack.open().unwrap(), gpu(gpus[0])).unwrap();
        let mut choices = ["resnet", "mobilenet", "general"].map(|suite| choices(&planner, suite)).concat();
        choices.retain(|(_, frame)| conv::is_pointwise().eval(frame) == Some(1));
        assert!(
            choices.len() > 400 && choices.iter().all(|(params, _)| params.contains("algorithm=gemm")),
            "{name}"
        );
    }
}

/// The tables of f16 and bf16 convolutions, transposed ones too, whose held-out regret `is_too_high`.
fn half_precision_convolutions(is_too_high: impl Fn(Source, &Regret) -> bool) -> Vec<String> {
    let mut found = Vec::new();
    for (_, pack, _) in SHIPPED {
        let pack = pack.open().unwrap();
        let contents = pack.contents().unwrap();
        let is_half = |signature: &str| signature.starts_with("conv") && signature.contains("f16/");
        let tables = Vec::from_iter(contents.tables.iter().filter(|(signature, ..)| is_half(signature)));
        assert_eq!(tables.len(), 8 * contents.gpus.len());
        for (signature, gpu, table) in tables {
            let regret = table.held_out_regret.unwrap();
            if is_too_high(table.source, &regret) {
                found.push(format!("{signature} on {}: {regret:?}", contents.gpus[*gpu as usize].name));
            }
        }
    }
    found
}

#[test]
fn modelled_half_precision_convolutions_lose_at_most_5_percent_by_their_choice_on_held_out_shapes() {
    let misses =
        half_precision_convolutions(|source, regret| source == Source::Modelled && regret.geomean > 1.05);
    assert_eq!(misses, [""; 0]);
}

#[test]
#[ignore = "the one measured table misses this target: see docs/convolution-kernels.md"]
fn measured_ones_lose_no_more() {
    let misses =
        half_precision_convolutions(|source, regret| source != Source::Modelled && regret.geomean > 1.05);
    assert_eq!(misses, [""; 0]);
}

#[test]
#[ignore = "the shipped packs miss this target: see docs/convolution-kernels.md"]
fn no_held_out_half_precision_convolution_takes_over_2_5_times_its_best() {
    assert_eq!(half_precision_convolutions(|_, regret| regret.worst > 2.5), [""; 0]);
}

/// The only kernels of Hopper with wide copies that take such arrays have tiles of 16 rows.
#[test]
fn arrays_of_pointers_get_a_large_tile_for_large_products() {
    for (name, pack, gpus) in SHIPPED {
        let planner = Planner::new(&pack.open().unwrap(), gpu(gpus[0])).unwrap();
        for layout in [Layout::NT, Layout::NN] {
            // SAFETY: it is never launched.
            let gemm =
                unsafe { Gemm::new(DType::F16, 2048, 512, 128).layout(layout).batch(32).pointer_arrays() };
            let params = planner.params(planner.choose(&gemm).unwrap()).unwrap();
            let block = params.parse::<Config>().unwrap().blueprint.block;
            assert!(block.m * block.n >= 64 * 64, "{name}: {params}");
        }
    }
}

/// The local memory of a thread, which is where registers spill to.
fn frame_bytes(cubin: &[u8]) -> u32 {
    const FRAME_SIZE: [u8; 4] = [0x04, 0x11, 8, 0];
    let file = object::File::parse(cubin).unwrap();
    let (words, _) = file.section_by_name(".nv.info").unwrap().data().unwrap().as_chunks::<4>();
    let frames = words.windows(3).filter(|attribute| attribute[0] == FRAME_SIZE);
    frames.map(|attribute| u32::from_le_bytes(attribute[2])).max().unwrap()
}

#[test]
fn no_kernel_spills_and_each_has_machine_code() {
    SHIPPED[1..].par_iter().for_each(|(name, pack, _)| {
        let pack = pack.open().unwrap();
        for kernel in &pack.directory().kernels {
            let frames = kernel.cubins.iter().map(|(_, cubin)| frame_bytes(pack.image(*cubin).unwrap()));
            assert_eq!(frames.max(), Some(0), "{} in {name}", kernel.entry);
        }
    });
}

#[test]
fn a_spill_would_be_seen() {
    let Some(assembler) = Assembler::find().unwrap() else {
        return kernelpack_tests::skipped("finding a spill", "ptxas was not found");
    };
    let large = |kernel: &&Blueprint| kernel.traits().registers > 200;
    let kernels = space(DType::F16, Layout::NN, &gpu("a100"));
    let mut kernel = LaunchBundle::generate(&Config::plain(*kernels.iter().find(large).unwrap()).recipe())
        .kernels
        .remove(0);
    let ptx = String::from_utf8(kernel.ptx).unwrap();
    let starve = |line: &str| {
        if line.starts_with(".minnctapersm") { ".maxnreg 64".to_owned() } else { line.to_owned() }
    };
    kernel.ptx = ptx.lines().map(starve).collect::<Vec<_>>().join("\n").into_bytes();
    let assembled = assembler.assemble(&kernel, Target::new(8, 0)).unwrap().unwrap();
    assert!(assembled.spill_bytes > 0 && frame_bytes(&assembled.cubin) > 0);
}

/// Every different main kernel of a GEMM, with a GPU that it runs on.
fn gemm_kernels() -> BTreeMap<Blueprint, Gpu> {
    let mut kernels = BTreeMap::new();
    for pack in SHIPPED.map(|(_, pack, _)| pack.open().unwrap()) {
        let directory = pack.directory();
        for (index, entry) in
            directory.tables.iter().enumerate().filter(|(_, e)| e.signature.contains("gemm"))
        {
            let configs =
                pack.table(index).unwrap().configurations.into_iter().map(|c| c.params.parse::<Config>());
            let gpu = directory.gpus[usize::from(entry.gpu)].properties;
            kernels.extend(configs.map(|config| (config.unwrap().blueprint, gpu)));
        }
    }
    kernels
}

#[test]
fn on_aligned_problems_no_tensor_core_loop_has_a_bank_conflict_and_sectors_are_used() {
    require_no_conflicts_and_used_sectors(|kernel| {
        kernel.variant != Variant::BlockScaled || kernel.warps.k == 1
    });
}

#[test]
#[ignore = "the shipped packs miss this target: see docs/quantized.md"]
fn sectors_are_used_where_warps_share_out_the_scales_along_k_too() {
    require_no_conflicts_and_used_sectors(|_| true);
}

fn require_no_conflicts_and_used_sectors(counts_sectors: fn(&Blueprint) -> bool) {
    let complaint = |(kernel, gpu): (Blueprint, Gpu)| {
        let counted =
            counters::on_aligned_problem(&LaunchBundle::generate(&Config::plain(kernel).recipe()), gpu);
        let conflicts =
            if matches!(kernel.math, Math::Fma { .. }) { 0 } else { counted.main_loop.bank_conflicts };
        let used = counted.kernel.sector_use();
        (conflicts > 0 || (used < 0.9 && counts_sectors(&kernel)))
            .then(|| format!("{kernel}: {conflicts} conflicts, {used:.2} of its sectors"))
    };
    let complaints: Vec<_> = gemm_kernels().into_par_iter().filter_map(complaint).collect();
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}
