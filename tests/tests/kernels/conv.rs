//! The convolutions that run on tiled kernels.

use kernelpack::{Algorithm, Conv, DType, Gpu, TensorLayout, format::Call};
use kernelpack_builder::{
    device::{Device, LaunchBundle},
    operation::Check,
};
use kernelpack_emulator::Counts;
use kernelpack_kernels::{
    Math,
    conv::{Config, required, space},
};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::{
    GENERATIONS,
    counters::main_loop,
    gpu,
    space::{assemble, assembler, setting, try_out},
    streaming::huge::last_output,
};

const TYPES: [DType; 6] = [DType::F16, DType::Bf16, DType::F32, DType::Tf32, DType::F64, DType::S8];

/// Each algorithm is as likely as any other, and Hopper's own kernels get half of its draws.
fn draw(rng: &mut ChaCha8Rng) -> (Config, Gpu) {
    let algorithms = [
        Algorithm::Implicit,
        Algorithm::Implicit,
        Algorithm::Precomputed,
        Algorithm::Winograd,
        Algorithm::Gemm,
    ];
    let algorithm = *algorithms.choose(rng).unwrap();
    loop {
        let gpu = gpu(GENERATIONS.choose(rng).unwrap());
        let mut configs =
            space(*TYPES.choose(rng).unwrap(), *TensorLayout::ALL.choose(rng).unwrap(), &gpu).concat();
        let only_wgmma = gpu.capability.major == 9 && rng.random_bool(0.5);
        configs.retain(|config| {
            config.algorithm() == algorithm && (!only_wgmma || config.to_string().contains("wgmma"))
        });
        if let Some(config) = configs.choose(rng) {
            return (*config, gpu);
        }
    }
}

#[test]
fn any_configuration_assembles_and_is_right_on_ragged_problems() {
    let assembler = assembler();
    let failure = |number| {
        let mut rng = ChaCha8Rng::seed_from_u64(setting("KERNELPACK_SEED", 0) << 32 | number);
        let (config, gpu) = draw(&mut rng);
        assert_eq!(config.to_string().parse(), Ok(config));
        let (bundle, signature) =
            (LaunchBundle::generate(&config.recipe()), Conv::signature(config.dtype(), config.layout));
        // The assembler takes several times as long as the emulator.
        let assembled = assemble(assembler.as_ref().filter(|_| number % 5 == 0), &bundle, gpu);
        let ran = try_out(signature, &bundle, &Device::emulated(gpu), rng.random(), 2)
            .map_err(|error| error.to_string());
        assembled.and(ran).err().map(|error| format!("draw {number} on {gpu}: {config}\n  {error}"))
    };
    let failures: Vec<_> = (0..setting("KERNELPACK_DRAWS", 40)).into_par_iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn every_table_can_keep_what_a_caller_may_force() {
    for (name, layout) in
        GENERATIONS.into_iter().flat_map(|name| TensorLayout::ALL.iter().map(move |l| (name, *l)))
    {
        for dtype in [DType::F16, DType::F32, DType::S8] {
            let (space, required) =
                (space(dtype, layout, &gpu(name)).concat(), required(dtype, layout, &gpu(name)));
            assert!(required.iter().all(|config| space.contains(config)), "{dtype} {layout} on {name}");
            for algorithm in space.iter().map(Config::algorithm) {
                assert!(
                    required.iter().any(|config| config.algorithm() == algorithm),
                    "{algorithm} on {name}"
                );
            }
        }
    }
}

/// The general tiling with each way to gather.
fn gathering(layout: TensorLayout, gpu: Gpu) -> [Config; 3] {
    let required = required(DType::F16, layout, &gpu);
    [required[0], required[1], required[0].to_string().replace("general", "counted").parse().unwrap()]
}

#[test]
fn strides_paddings_and_dilations_near_2_to_the_31_are_right() {
    let (most, device) = (i32::MAX as usize, Device::emulated(gpu("a100")));
    for &layout in TensorLayout::ALL {
        let conv = Conv::new(DType::F16, layout, &[2, 8, 5, 6], &[8, 8, 3, 2]);
        let far = most / 2 - 4;
        let problems = [
            conv.stride(&[most]),
            conv.padding(&[far]).stride(&[far]),
            conv.padding(&[far, 0]).dilation(&[far, 1]),
            conv.padding(&[0, far]).dilation(&[1, far + 2]).stride(&[1, far / 2]),
        ];
        for bundle in gathering(layout, device.gpu()).map(|config| LaunchBundle::generate(&config.recipe())) {
            for problem in problems {
                let checked = Check::new(problem).run(&bundle, &device).unwrap();
                assert!(checked.output.iter().any(|&value| value != 0.0), "{problem:?} reads only padding");
            }
        }
    }
}

#[test]
fn the_general_kernel_takes_what_masks_cannot() {
    let device = Device::emulated(gpu("t4"));
    for &layout in TensorLayout::ALL {
        let long = Conv::new(DType::F32, layout, &[1, 2, 90], &[3, 2, 41]).padding(&[20]).workspace_limit(0);
        let empty = Conv::new(DType::F32, layout, &[0, 2, 9], &[3, 2, 3]);
        let bundle = LaunchBundle::generate(&required(DType::F32, layout, &device.gpu())[0].recipe());
        assert_eq!(Check::new(long).run(&bundle, &device).unwrap().output.len(), 270);
        assert!(Check::new(empty).run(&bundle, &device).unwrap().launches.is_empty());
    }
}

#[test]
fn the_last_element_is_right_above_2_to_the_31_elements_and_65535_images_or_groups() {
    let gpu = gpu("a100");
    let problems = [
        ([1, 514, 2048, 2048], [514, 514, 3, 3]),
        ([70_000, 8, 64, 64], [8, 8, 3, 3]),
        ([1, 140_000, 8, 8], [140_000, 2, 3, 3]),
    ];
    for (&layout, (input, weight)) in
        TensorLayout::ALL.iter().flat_map(|layout| problems.map(|one| (layout, one)))
    {
        let call = Call::new(&Conv::new(DType::F16, layout, &input, &weight).padding(&[1]), &gpu).unwrap();
        for config in gathering(layout, gpu) {
            assert_eq!(last_output(&config.recipe(), call, gpu).to_f32(), 3.0, "{config} on {input:?}");
        }
    }
}

/// What the main loop does on a 3x3 layer with whole tiles, and its PTX.
fn counted(config: Config, gpu: Gpu) -> (Counts, String) {
    let bundle = LaunchBundle::generate(&config.recipe());
    let conv = Conv::new(config.dtype(), config.layout, &[1, 64, 16, 16], &[128, 64, 3, 3]).padding(&[1]);
    let launches = Check::new(conv).run(&bundle, &Device::emulated(gpu)).unwrap().launches;
    let ptx = str::from_utf8(&bundle.kernels[0].ptx).unwrap();
    let body = ptx.split_once("// main loop").unwrap().1.split_once("// drain the pipeline").unwrap().0;
    (main_loop(&bundle, launches.last().unwrap()), body.to_owned())
}

#[test]
fn large_half_kernels_neither_divide_nor_conflict_nor_spill() {
    let assembler = assembler();
    for (name, math) in [("a100", Math::Mma), ("h100", Math::Wgmma)] {
        let is_large = |config: &Config| {
            let Some(traits) = config.recipe().traits() else { return false };
            let is_offset_gather =
                !config.to_string().contains("general") && traits.gather_instructions[1] > 0;
            is_offset_gather
                && traits.math == math
                && traits.stages == 3
                && (traits.block.m, traits.block.n, traits.block.k, traits.load_bytes)
                    == (256, 128, 64, [16; 2])
        };
        let large: Vec<_> = space(DType::F16, TensorLayout::Nhwc, &gpu(name))
            .iter()
            .map(|family| family[0])
            .filter(is_large)
            .collect();
        assert_eq!(large.len(), 2, "one counted and one tabled on {name}");
        for config in large {
            let (counts, body) = counted(config, gpu(name));
            assert!(!body.contains("div.") && !body.contains("rem."), "{config}");
            assert_eq!(counts.bank_conflicts, 0, "{config}");
            assert_eq!(
                assemble(assembler.as_ref(), &LaunchBundle::generate(&config.recipe()), gpu(name)),
                Ok(0),
                "{config}"
            );
        }
    }
}

/// The worst and the root-mean-square difference from the general kernel with `f32` output, relative to the
/// root mean square of the output.
fn winograd_errors(dtype: DType, tile: u32, channels: usize) -> [f64; 2] {
    let (layout, device) = (TensorLayout::Nhwc, Device::emulated(gpu("a100")));
    let required = required(dtype, layout, &device.gpu());
    let winograd = required.iter().find(|config| config.algorithm() == Algorithm::Winograd).unwrap();
    let winograd: Config = winograd.to_string().replace("tile=2", &format!("tile={tile}")).parse().unwrap();
    let conv = Conv::new(dtype, layout, &[1, channels, 12, 12], &[32, channels, 3, 3]).padding(&[1]);
    let check = Check::new(conv.output(DType::F32).permit(Algorithm::Winograd));
    let [plain, fast] = [required[0], winograd]
        .map(|config| check.run(&LaunchBundle::generate(&config.recipe()), &device).unwrap().output);
    let errors: Vec<f64> = plain.iter().zip(fast).map(|(plain, fast)| (plain - fast).abs()).collect();
    let rms =
        |values: &[f64]| (values.iter().map(|value| value * value).sum::<f64>() / values.len() as f64).sqrt();
    [errors.iter().copied().fold(0.0, f64::max), rms(&errors)].map(|error| error / rms(&plain))
}

/// The figures of docs/convolution.md.
#[test]
fn winograd_stays_within_its_documented_error() {
    for (dtype, tile, bound) in [(DType::F32, 2, 1e-5), (DType::F32, 4, 1e-4), (DType::F16, 2, 4e-3)] {
        let [worst, typical] = winograd_errors(dtype, tile, 256);
        println!("{dtype} F({tile}x{tile}): worst {worst:.1e}, root mean square {typical:.1e}");
        assert!(worst <= bound && typical <= bound / 5.0);
    }
}
