//! Properties of all streaming kernels, on a seeded share of them. `KERNELPACK_DRAWS=1000` tries every one.

use kernelpack::{Algorithm, Conv, DType, TensorLayout, Transform, format::Call};
use kernelpack_builder::{
    device::{Device, LaunchBundle},
    ptxas::Assembler,
};
use kernelpack_kernels::{conv, pool, transform};
use rand::{
    SeedableRng,
    seq::{IndexedRandom, SliceRandom},
};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::{Family, direct_families, pool_families, transform_families};
use crate::{
    GENERATIONS, gpu,
    space::{assemble, assembler, setting, try_out},
};

/// Each kernel once, with one of the GPUs that it is generated for.
fn all_families(rng: &mut ChaCha8Rng) -> Vec<(Family, &'static str)> {
    let (older, newer) = GENERATIONS.split_at(2);
    let mut all: Vec<(Family, _)> = Vec::new();
    for (names, layout) in [older, newer]
        .into_iter()
        .flat_map(|names| TensorLayout::ALL.iter().map(move |layout| (names, *layout)))
    {
        let spaces = [pool_families, transform_families, direct_families];
        let of_type = |dtype: &DType| spaces.map(|families| families(*dtype, layout, &gpu(names[0])));
        for family in Transform::TYPES.iter().flat_map(of_type).flatten() {
            let params = |family: &Family| family.recipes[0].configuration.params.clone();
            if all.iter().all(|(known, _)| params(known) != params(&family)) {
                // What an older GPU gets, a newer one runs too.
                let names = if names == older { &GENERATIONS } else { names };
                all.push((family, *names.choose(rng).unwrap()));
            }
        }
    }
    all
}

pub(super) fn examine(
    family: &Family,
    name: &str,
    assembler: Option<&Assembler>,
    seed: u64,
) -> Result<(), String> {
    let bundle = LaunchBundle::generate(&family.recipes[0]);
    for kernel in &bundle.kernels {
        let text = str::from_utf8(&kernel.ptx).unwrap();
        if let Some(division) = ["div.u", "div.s", "rem."].iter().find(|opcode| text.contains(*opcode)) {
            return Err(format!("it has a `{division}`"));
        }
    }
    if let spilled @ 1.. = assemble(assembler, &bundle, gpu(name))? {
        return Err(format!("it spills {spilled} bytes"));
    }
    family.recipes.iter().zip(seed..).try_for_each(|(recipe, seed)| {
        let count = 3usize.div_ceil(family.recipes.len());
        let tried = try_out(
            family.signature,
            &LaunchBundle::generate(recipe),
            &Device::emulated(gpu(name)),
            seed,
            count,
        );
        tried.map_err(|error| format!("{}: {error}", recipe.configuration.params))
    })
}

#[test]
fn any_kernel_has_no_spills_and_no_division_and_is_right_on_ragged_problems() {
    let assembler = assembler();
    let seed = setting("KERNELPACK_SEED", 0);
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut families = all_families(&mut rng);
    families.shuffle(&mut rng);
    families.truncate(setting("KERNELPACK_DRAWS", 80) as usize);
    let failure = |(draw, (family, name)): (usize, &(Family, &str))| {
        let error = examine(family, name, assembler.as_ref(), seed << 32 | (draw as u64) << 8).err()?;
        Some(format!("{} on {name}\n  {error}", family.recipes[0].configuration.params))
    };
    let failures: Vec<_> = families.par_iter().enumerate().filter_map(failure).collect();
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn the_required_configurations_have_no_guard_on_the_geometry() {
    let gpu = gpu("t4");
    for (&dtype, &layout) in
        Transform::TYPES.iter().flat_map(|dtype| TensorLayout::ALL.iter().map(move |layout| (dtype, layout)))
    {
        assert!(
            pool::required(pool::Reduction::Max, dtype, layout, &gpu)[0]
                .recipe()
                .configuration
                .guards
                .is_empty()
        );
        assert!(transform::required(dtype, layout, &gpu)[0].recipe().configuration.guards.is_empty());
        // Whoever forces it gets it: any further guard gives way where no other algorithm is permitted.
        let direct =
            conv::required(crate::forward(dtype, layout), &gpu).last().unwrap().recipe().configuration;
        for window in [1, 3] {
            let conv = Conv::new(dtype, layout, &[1, 64, 9], &[64, 64, window]);
            let admits = |conv: Conv| direct.admit(&mut Call::new(&conv, &gpu).unwrap().frame);
            assert!(admits(conv.force(Algorithm::Direct)) && !admits(conv));
        }
    }
}

#[test]
fn a_line_that_is_no_kernel_is_refused_with_the_rule_that_it_breaks() {
    let pool = "pool=max dtype=f16 tensors=nchw isa=sm_80 walk=vectors window=any outputs=128 team=1 rank=3";
    assert!(pool.parse::<pool::Config>().unwrap_err().to_string().contains("`vectors` needs nhwc"));
    let newer = pool.replace("nchw", "nhwc").parse::<pool::Config>().unwrap();
    assert!(newer.check(&gpu("t4")).unwrap_err().to_string().contains("needs sm_80"));
    let direct = "algorithm=direct tensors=nhwc dtype=f32 isa=sm_60 role=depthwise stencil=9x9/1 team=1";
    assert!(direct.parse::<conv::Config>().unwrap_err().to_string().contains("a side of 2 to 7"));
}
