//! What any fit of the constants must leave true.

use kernelpack::{Activation, DType, Layout};
use kernelpack_kernels::{Math, Schedule, Store, Tile, Traits, Transfer, gemm};
use kernelpack_profiles::GpuSpec;
use proptest::prelude::*;

use super::{constants::PRIORS, *};
use crate::input::{gpu::load_gpu, table::Table};

fn tile([m, n, k]: [u32; 3]) -> Tile {
    Tile { m, n, k }
}

fn mma(block: [u32; 3], warps: [u32; 3], stages: u32) -> Traits {
    let [m, n] = [0, 1].map(|axis| block[axis] / warps[axis]);
    Traits {
        dtype: DType::F16,
        layout: Layout::NT,
        math: Math::Mma,
        block: tile(block),
        warps: tile(warps),
        threads: 32 * warps.iter().product::<u32>(),
        stages,
        transfer: Transfer::Async,
        load_bytes: [16, 16],
        shared_bytes: stages * (block[0] + block[1]) * block[2] * 2,
        registers: m * n / 32 + (m + n) / 2 + 40,
        persistent: false,
        consumers: 1,
        cluster: [1, 1],
        store: Store::Vectors,
        is_swapped: false,
        is_dependent: false,
        has_coarse_sums: false,
        gather_instructions: [0; 2],
        variant_instructions: [0; 2],
        weight_bits: None,
    }
}

fn large() -> Traits {
    mma([128, 128, 64], [2, 2, 1], 3)
}

fn workload([m, n, k]: [u64; 3]) -> Workload {
    Workload {
        m,
        n,
        k,
        batch: 1,
        align_bytes: [128; 3],
        out_bytes: 2,
        activation: Activation::Identity,
        stored_bytes: [0; 2],
    }
}

fn schedule(traits: &Traits, workload: &Workload, splits: u64) -> Schedule {
    let tiles = workload.m.div_ceil(traits.block.m.into())
        * workload.n.div_ceil(traits.block.n.into())
        * workload.batch;
    let (whole_tiles, split_tiles) = if splits > 1 { (0, tiles) } else { (tiles, 0) };
    Schedule { whole_tiles, split_tiles, splits, band: 8, in_clusters: false }
}

fn cost(gpu: &str, traits: &Traits) -> Option<KernelCost> {
    KernelCost::new(GpuSpec::named(gpu).unwrap(), traits, &Constants::default())
}

fn a100_ms(traits: Traits, shape: [u64; 3], splits: u64) -> f64 {
    let workload = workload(shape);
    cost("a100", &traits).unwrap().estimate_ms(&workload, schedule(&traits, &workload, splits))
}

#[test]
fn occupancy_follows_each_limit() {
    let resident = |gpu, traits| cost(gpu, &traits).map(|cost| cost.resident_blocks());
    let small = mma([16, 32, 32], [1, 1, 1], 2);
    assert_eq!(resident("a100", large()), Some(1), "96 KiB of 164");
    assert_eq!(resident("h100", large()), Some(2), "96 KiB of 228");
    assert_eq!(resident("a100", mma([128, 128, 32], [2, 2, 1], 2)), Some(2), "232 registers");
    assert_eq!(resident("a10", Traits { shared_bytes: 0, ..small }), Some(16), "blocks");
    assert_eq!(resident("a10", Traits { threads: 512, registers: 24, ..small }), Some(3), "threads");
}

/// What `cuOccupancyMaxActiveClusters` gave on an H100, times the size of a cluster.
#[test]
fn clusters_leave_as_much_of_an_h100_unused_as_its_driver_says() {
    let blocks =
        |resident| [1, 2, 3, 4, 5, 6, 7, 8].map(|size| machine::clustered_blocks(132, resident, size));
    assert_eq!(blocks(1), [132, 132, 117, 120, 110, 102, 105, 120]);
    assert_eq!(blocks(2), [264, 264, 237, 248, 235, 234, 224, 240]);
    assert_eq!(blocks(3), [396, 396, 372, 368, 345, 372, 329, 360]);
}

#[test]
fn a_kernel_that_cannot_run_has_no_cost() {
    let staged = Traits { transfer: Transfer::Staged, ..mma([64, 64, 32], [2, 2, 1], 2) };
    assert!(cost("t4", &staged).is_some());
    let refused = [
        ("t4", Traits { transfer: Transfer::Async, ..staged }),
        ("t4", Traits { dtype: DType::Bf16, ..staged }),
        ("p100", staged),
        ("a100", Traits { dtype: DType::E4m3, ..staged }),
        ("b200", Traits { math: Math::Wgmma, ..staged }),
        ("l4", mma([128, 256, 64], [2, 4, 1], 3)),
        ("a100", Traits { threads: 2048, ..staged }),
        ("a100", Traits { stages: 0, ..staged }),
    ];
    for (gpu, traits) in refused {
        assert!(cost(gpu, &traits).is_none(), "{gpu}: {traits:?}");
    }
}

#[test]
fn each_known_handicap_costs_time() {
    let base = mma([128, 256, 64], [2, 4, 1], 3);
    let handicaps = [
        ("small warp tiles", mma([128, 256, 64], [4, 4, 1], 3)),
        ("a small block", mma([64, 64, 64], [2, 2, 1], 3)),
        ("a short K step", mma([128, 256, 16], [2, 4, 1], 6)),
        ("no pipeline", mma([128, 256, 64], [2, 4, 1], 1)),
        ("narrow copies", Traits { load_bytes: [4, 4], ..base }),
        ("spills", Traits { registers: 280, ..base }),
    ];
    for (handicap, traits) in handicaps {
        assert!(a100_ms(traits, [8192; 3], 1) > 1.03 * a100_ms(base, [8192; 3], 1), "{handicap}");
    }
}

#[test]
fn a_producer_warp_and_not_tma_decides_what_registers_the_others_get() {
    let (gpu, constants) = (GpuSpec::named("h100").unwrap(), Constants::default());
    let spilled =
        |traits: Traits| warp::Counter::new(gpu, &traits, Author::Ours, &constants).spilled_registers();
    for transfer in [Transfer::Async, Transfer::Tma] {
        let uniform = Traits { transfer, registers: 200, ..mma([128, 256, 64], [4, 3, 1], 3) };
        assert_eq!(spilled(uniform), 32.0, "384 threads get 168 each");
        let specialised = Traits { warps: tile([4, 2, 1]), ..uniform };
        assert_eq!(spilled(specialised), 0.0, "256 get what 128 give up");
    }
}

#[test]
fn splitting_k_pays_only_where_tiles_are_few() {
    let small = mma([32, 32, 128], [1, 1, 4], 4);
    assert!(a100_ms(small, [32, 32, 60_000], 64) < 0.1 * a100_ms(small, [32, 32, 60_000], 1));
    assert!(a100_ms(small, [32, 32, 256], 2) > a100_ms(small, [32, 32, 256], 1));
    assert!(a100_ms(large(), [8192; 3], 2) > a100_ms(large(), [8192; 3], 1));
}

#[test]
fn one_tile_past_a_wave_costs_a_wave_unless_it_is_split() {
    let (full, over) = ([128, 108 * 128, 8192], [128, 109 * 128, 8192]);
    assert!(a100_ms(large(), over, 1) > 1.5 * a100_ms(large(), full, 1));
    let tail = Schedule { whole_tiles: 108, split_tiles: 1, splits: 16, band: 8, in_clusters: false };
    assert!(
        cost("a100", &large()).unwrap().estimate_ms(&workload(over), tail) < 1.2 * a100_ms(large(), full, 1)
    );
}

#[test]
fn a_band_saves_traffic_when_an_operand_outgrows_l2() {
    let (cost, workload) = (cost("a10", &large()).unwrap(), workload([16_384; 3]));
    let banded = schedule(&large(), &workload, 1);
    assert!(
        cost.estimate_ms(&workload, banded)
            < 0.8 * cost.estimate_ms(&workload, Schedule { band: 1, ..banded })
    );
}

#[test]
fn a_table_of_triton_kernels_is_modelled_row_by_row() {
    let text = "m,n,k,trans_b,block_m,block_n,block_k,stages,warps,eff_block_m\n\
                4096,4096,4096,1,128,128,64,3,4,128\n\
                4096,4096,4096,1,128,128,64,3,4,16\n\
                4096,4096,4096,1,512,512,64,3,4,512\n\
                4096,4096,4096,1,256,256,64,8,4,256\n";
    let table = Table::parse("t", text, &Samples::COLUMNS).unwrap();
    let samples = Samples::from_table(&table, load_gpu("A100").unwrap()).unwrap();
    let [Some(good), Some(shrunk), None, None] = samples.estimates_ms(&Constants::default())[..] else {
        panic!()
    };
    // The A100's peak allows 0.44 ms, and cuBLAS reaches about 80% of it.
    assert!((0.5..0.7).contains(&good) && shrunk > 2.0 * good, "{good}, {shrunk}");
    assert_eq!(samples.accuracy(&Constants::default()), None);
}

#[test]
fn calibration_learns_a_machine_that_differs_from_the_built_in_one() {
    let truth = Constants { dram_efficiency: 0.75, barrier_cycles: 200.0, ..Constants::default() };
    let gpu = GpuSpec::named("a100").unwrap();
    let mut samples = Samples::new(gpu.clone());
    for block in [[16, 32, 64], [16, 64, 128], [64, 64, 32], [64, 64, 64], [128, 128, 32], [128, 128, 64]] {
        let traits = mma(block, [1 + u32::from(block[0] > 16), 2, 1], 3);
        let cost = KernelCost::new(gpu, &traits, &truth).unwrap();
        let kernel = samples.add_kernel(traits);
        for index in 0..64 {
            let workload =
                workload([4 << (3 * (index % 4)), 200 << (2 * (index / 4 % 4)), 256 << (2 * (index / 16))]);
            let schedule = schedule(&traits, &workload, 1);
            samples.push(kernel, workload, schedule, Some(cost.estimate_ms(&workload, schedule)));
        }
    }
    let before = samples.accuracy(&Constants::default()).unwrap();
    let Calibration { constants, held_out } = calibrate(&[samples]).unwrap();
    let after = held_out[0].unwrap();
    assert!(after.median_error < before.median_error / 3.0 && after.regret < 1.01, "{before}; {after}");
    assert!(constants.barrier_cycles > 2.0 * Constants::default().barrier_cycles, "{constants:?}");
    assert!(calibrate(&[Samples::new(gpu.clone())]).unwrap_err().is_bad_input());
}

#[test]
fn constants_read_back_and_wrong_ones_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let read = |text: &str| {
        std::fs::write(folder.path().join("c.toml"), text).unwrap();
        Constants::read(&folder.path().join("c.toml"))
    };
    assert_eq!(read(&Constants::default().to_toml()), Ok(Constants::default()));
    let wrong = Constants { dram_efficiency: 1.5, ..Constants::default() }.to_toml();
    assert!(
        read(&wrong)
            .unwrap_err()
            .to_string()
            .ends_with("`dram_efficiency` is 1.5, and must be from 0.7 to 0.95")
    );
    assert!(load_gpu("h1000").unwrap_err().to_string().ends_with("Did you mean `h100`?"));
}

/// The builder's own kernels for a signature, fastest first, each unsplit and in its usual tile order.
fn ranked(gpu: &str, dtype: DType, shape: [u64; 3]) -> Vec<(f64, Traits)> {
    let spec = GpuSpec::named(gpu).unwrap();

    let space = gemm::space(dtype, Layout::NT, &crate::input::gpu::properties(spec));
    let workload = Workload { out_bytes: dtype.outputs()[0].bytes(), ..workload(shape) };
    let estimate = |traits: Traits| {
        let cost = cost(gpu, &traits).unwrap_or_else(|| panic!("{gpu} has no cost for {traits:?}"));
        (cost.estimate_ms(&workload, schedule(&traits, &workload, 1)), traits)
    };
    let mut ranked: Vec<_> = space.iter().map(|blueprint| estimate(blueprint.traits())).collect();
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    ranked
}

#[test]
fn large_squares_get_the_tiles_that_vendor_libraries_use() {
    let Traits { block, warps, stages, .. } = ranked("a100", DType::F16, [8192; 3])[0].1;
    assert_eq!([block.m / warps.m, block.n / warps.n, block.k], [64; 3]);
    assert!(block.m.min(block.n) == 128 && (3..=4).contains(&stages));

    let Traits { math, block, .. } = ranked("a100", DType::F32, [8192; 3])[0].1;
    assert!(matches!(math, Math::Fma { thread_m: 8.., thread_n: 8.. }) && block.k >= 16);

    let Traits { math, block, .. } = ranked("h100", DType::Bf16, [8192; 3])[0].1;
    assert_eq!((math, block.m * block.n), (Math::Wgmma, 128 * 256));
}

#[test]
fn every_gpu_and_type_has_a_plausible_winner() {
    for gpu in GpuSpec::all() {
        for &dtype in DType::BUILT_IN.iter().filter(|&&dtype| dtype != DType::S32) {
            let Some(&(large_ms, large)) = ranked(&gpu.name, dtype, [8192; 3]).first() else { continue };
            let peak = gpu.peak_tflops(machine::math_rate(gpu, large.math, dtype).unwrap() as u32);
            let share = 2.0 * 8192f64.powi(3) * 1e-9 / large_ms / peak;
            assert!((0.3..0.97).contains(&share), "{} {dtype}: {share} of the peak with {large:?}", gpu.name);

            let (decode_ms, decode) = ranked(&gpu.name, dtype, [1, 16_384, 8192])[0];
            let share = 16_384.0 * 8192.0 * f64::from(dtype.bytes()) * 1e-6
                / decode_ms
                / f64::from(gpu.dram_gb_per_s);
            // Some GPUs are so slow in a type that the few rows of a small tile take longer than DRAM.
            let peak = gpu.peak_tflops(machine::math_rate(gpu, decode.math, dtype).unwrap() as u32);
            let math_ms = 2.0 * f64::from(decode.block.m) * 16_384.0 * 8192.0 * 1e-9 / peak;
            let least = if decode.block.m <= 16 && math_ms > 0.75 * decode_ms { 0.1 } else { 0.25 };
            assert!((least..0.9).contains(&share), "{} {dtype}: {share} of DRAM with {decode:?}", gpu.name);
            assert!(
                large.load_bytes == [16; 2] && decode.load_bytes[1] == 16,
                "{}: {large:?}, {decode:?}",
                gpu.name
            );
        }
    }
}

fn any_constants() -> impl Strategy<Value = Constants> {
    PRIORS
        .iter()
        .map(|prior| prior.least..=prior.most)
        .collect::<Vec<_>>()
        .prop_map(|values| Constants::from_values(values.try_into().unwrap()))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_constants_take_an_estimate_below_the_datasheet(
        constants in any_constants(),
        gpu in prop::sample::select(&GpuSpec::all()[3..]),
        block in [0..4u32, 0..4u32, 0..2u32],
        shape in prop::array::uniform3((0..30u32, 0..64u64).prop_map(|(power, extra)| (1 << power) + extra - 1)),
        splits in 1..5u64,
    ) {
        let traits = mma([16 << block[0], 16 << block[1], 32 << block[2]], [1, 2, 1], 3);
        let workload = workload(shape);
        let estimate = KernelCost::new(&gpu, &traits, &constants).unwrap().estimate_ms(&workload, schedule(&traits, &workload, splits));
        let [m, n, k] = shape.map(|size| size as f64);
        let math_ms = 2.0 * m * n * k / gpu.peak_tflops(gpu.tensor.f16) * 1e-9;
        let memory_ms = 2.0 * (m * k + n * k + m * n) / f64::from(gpu.dram_gb_per_s) * 1e-6;
        prop_assert!(estimate.is_finite() && estimate > 0.0);
        prop_assert!(m * n == 0.0 || estimate >= math_ms.max(memory_ms) * (1.0 - 1e-12));
    }
}
