//! Properties of attention's kernels, on a seeded share of them. `KERNELPACK_DRAWS=1000` tries every one.

use kernelpack::{Attention, DType, Gpu, Planner};
use kernelpack_builder::{
    device::{Device, LaunchBundle, Launched},
    operation::Check,
};
use kernelpack_kernels::attention::{Config, Instruction, space};
use kernelpack_tests::SHIPPED;
use rand::{
    SeedableRng,
    seq::{IndexedRandom, SliceRandom},
};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::{
    GENERATIONS, gpu,
    space::{assemble, assembler, setting, try_out},
};

#[test]
fn any_configuration_assembles_and_is_right_with_every_option() {
    let (assembler, seed) = (assembler(), setting("KERNELPACK_SEED", 0));
    let (mut rng, mut all) = (ChaCha8Rng::seed_from_u64(seed), Vec::new());
    for (name, &dtype) in
        GENERATIONS.into_iter().flat_map(|name| Attention::TYPES.iter().map(move |dtype| (name, dtype)))
    {
        all.extend(space(dtype, &gpu(name)).iter().map(|family| (*family.choose(&mut rng).unwrap(), name)));
    }
    all.shuffle(&mut rng);
    // Each instruction gets as many draws as any other.
    let draws = setting("KERNELPACK_DRAWS", 16) as usize / 4;
    let of = |instruction| {
        all.iter().filter(move |(config, _)| config.kernel.instruction == instruction).take(draws)
    };
    let drawn = [Instruction::Fma, Instruction::SmallMma, Instruction::Mma, Instruction::Wgmma]
        .into_iter()
        .flat_map(of);
    let failure = |&(config, name): &(Config, &str)| {
        assert_eq!(config.to_string().parse(), Ok(config));
        let (bundle, signature) =
            (LaunchBundle::generate(&config.recipe()), Attention::signature(config.kernel.dtype));
        let tried = try_out(signature, &bundle, &Device::emulated(gpu(name)), seed, 4)
            .map_err(|error| error.to_string());
        let error = tried.and_then(|()| assemble(assembler.as_ref(), &bundle, gpu(name))).err()?;
        Some(format!("{config} on {name}\n  {error}"))
    };
    let failures: Vec<_> = Vec::from_iter(drawn).into_par_iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
}

fn launched(params: &str, gpu: Gpu, problem: Attention) -> (LaunchBundle, Launched) {
    let bundle = LaunchBundle::generate(&params.parse::<Config>().unwrap().recipe());
    let launch = Check::new(problem).run(&bundle, &Device::emulated(gpu)).unwrap().launches.remove(0);
    (bundle, launch)
}

const PREFILL: &str = "attention=f16 math=mma dim=64 tile=64x64 warps=4x1 stages=2 vector=8";

#[test]
fn tiles_that_no_row_sees_cost_nothing() {
    let tiles =
        |problem| launched(PREFILL, gpu("a100"), problem).1.counters.total.multiply_adds / (2 * 64 * 64 * 64);
    let square = Attention::new(DType::F16, 1, 384, 384, 1, 64);
    assert_eq!([square, square.causal(), square.causal().window(65)].map(tiles), [36, 21, 11]);
}

/// With mild scores only the first tile and the last are edges. With sharp ones, warps leave the loop to raise their tops.
#[test]
fn the_interior_loop_runs_until_a_top_must_rise_and_has_no_bank_conflict() {
    let interior_tiles = |scale| {
        let (bundle, Launched { counters, .. }) =
            launched(PREFILL, gpu("a100"), Attention::new(DType::F16, 1, 64, 640, 1, 64).scale(scale));
        let mut lines = str::from_utf8(&bundle.kernels[0].ptx).unwrap().lines().zip(1..);
        let [start, end] = ["// interior loop", "// raise the tops"]
            .map(|comment| lines.find(|(line, _)| line.trim() == comment).unwrap().1);
        assert_eq!(counters.total.bank_conflicts, 0);
        counters.in_lines(start..end).multiply_adds as f64 / f64::from(2 * 64 * 64 * 64)
    };
    assert_eq!(interior_tiles(0.125), 8.0);
    assert!((1.0..7.0).contains(&interior_tiles(2.5)), "{}", interior_tiles(2.5));
}

#[test]
fn grouped_heads_read_the_cache_once_and_splitting_adds_little() {
    let decoding = "attention=f16 math=mma dim=128 tile=16x64 warps=1x4 stages=4 vector=8 fill=1";
    let (mut gpu, cache_bytes) = (gpu("a100"), 2 * 2048 * 128 * 2);
    gpu.multiprocessors = 4;
    let (_, launch) = launched(decoding, gpu, Attention::new(DType::F16, 1, 1, 2048, 7, 128).kv_heads(1));
    let (counters, bytes) = (&launch.counters, launch.counters.total.global_sectors * 32);
    assert!(counters.blocks == 4 && (cache_bytes..cache_bytes * 21 / 20).contains(&bytes), "{bytes}");
}

#[test]
fn the_shipped_packs_use_tensor_cores_and_split_small_batches_with_every_option() {
    for (name, pack, gpus) in &SHIPPED[1..] {
        for (&gpu_name, dim) in gpus.iter().flat_map(|gpu| [64, 128, 256].map(|dim| (gpu, dim))) {
            let planner = Planner::new(&pack.open().unwrap(), gpu(gpu_name)).unwrap();
            for queries in [1, 4096] {
                let plain = Attention::new(DType::F16, 1, queries, 4096, 16, dim).kv_heads(4).causal();
                let options = [
                    plain.paged(256, 16),
                    plain.packed_keys(4096),
                    plain.softcap(30.0),
                    plain.mask([1, 1, 1, 4096]),
                ];
                for problem in options.into_iter().chain([plain]) {
                    let plan = planner.plan(&problem).unwrap();
                    let config: Config = planner.params(plan.choice()).unwrap().parse().unwrap();
                    let is_split = plan.workspace_bytes() > 0;
                    let is_fit = config.kernel.instruction != Instruction::Fma && is_split == (queries == 1);
                    assert!(is_fit, "{name} on {gpu_name}: {config} for {problem:?}");
                }
            }
        }
    }
}

#[test]
fn a_line_that_is_no_kernel_is_refused_with_the_rule_that_it_breaks() {
    let refusal = |from, to| PREFILL.replace(from, to).parse::<Config>().unwrap_err().to_string();
    assert!(refusal("f16", "f32").contains("tensor cores take no f32"));
    assert!(refusal("dim=64", "dim=96").contains("64, 128 or 256"));
    assert!(refusal("4x1", "8x1").contains("too few rows or keys"));
    let newer = PREFILL.parse::<Config>().unwrap().kernel.check(&gpu("t4"));
    assert!(newer.unwrap_err().to_string().contains("needs sm_80"));
}
