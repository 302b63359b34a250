//! The row kernels: properties of their whole space, what the emulator counts, and rows past element 2^32.

use std::fmt::Debug;

use kernelpack::{
    Activation, ArgMax,
    DType::{self, F16, F32},
    Embedding, Gate, Gpu, Norm, Problem, Rope, Softmax,
    format::{Call, Name, SignatureParts, operands, rows::TYPES},
};
use kernelpack_builder::operation::{Check, Checked};
use kernelpack_kernels::{
    Recipe, Work,
    rows::{self, Config, Layer},
};
use rayon::prelude::*;

use super::{Family, families, huge::last_output, run, space::examine};
use crate::{
    GENERATIONS, gpu,
    space::{assembler, setting},
};

fn row_families(layer: Layer, dtype: DType, gpu: &Gpu) -> Vec<Family> {
    let signature = match layer {
        Layer::Quantize(output) => format!("{}/{dtype}/{output}", layer.name()),
        _ => format!("{layer}/{dtype}"),
    };
    families!(Name::new(&signature).as_str(), rows::space(layer, dtype, gpu)).collect()
}

/// Every configuration that takes a problem on an A100, and has some words in its line. There must be one.
fn admitting(problem: &(impl Problem + Debug), words: &str) -> Vec<Recipe> {
    let call = Call::new(problem, &gpu("a100")).unwrap();
    let signature = SignatureParts::of(call.signature);
    let layer = Layer::all().find(|layer| layer.name() == signature.operation).unwrap();
    let all = row_families(layer, signature.parse_dtype().unwrap(), &gpu("a100"));
    let mut recipes = Vec::from_iter(all.into_iter().flat_map(|family| family.recipes));
    recipes.retain(|Recipe { configuration, .. }| {
        configuration.params.contains(words) && configuration.admit(&mut call.frame.clone())
    });
    assert!(!recipes.is_empty(), "nothing with `{words}` takes {problem:?}");
    recipes
}

fn sector_bytes(checked: &Checked) -> u64 {
    checked.launches.iter().map(|launch| 32 * launch.counters.total.global_sectors).sum()
}

/// Each kernel takes its turn at the generations, so other seeds try it on the others.
#[test]
fn every_kernel_has_no_spills_and_no_division_and_is_right_on_ragged_problems_and_hostile_indices() {
    let (assembler, seed) = (assembler(), setting("KERNELPACK_SEED", 0));
    let signatures = Vec::from_iter(Layer::all().flat_map(|layer| TYPES.map(|dtype| (layer, dtype))));
    let failures = signatures.into_par_iter().enumerate().flat_map_iter(|(turn, (layer, dtype))| {
        let name = GENERATIONS[(turn + turn / 6 + seed as usize) % GENERATIONS.len()];
        let failure =
            |family| examine(&family, name, assembler.as_ref(), seed << 32 | (turn as u64) << 8).err();
        let failures = row_families(layer, dtype, &gpu(name)).into_iter().filter_map(failure);
        Vec::from_iter(failures.map(|error| format!("{layer}/{dtype} on {name}: {error}")))
    });
    assert_eq!(failures.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_required_configurations_have_no_guard() {
    for layer in Layer::all() {
        let configuration = GENERATIONS
            .iter()
            .flat_map(|name| rows::required(layer, F16, &gpu(name)))
            .next()
            .unwrap()
            .recipe()
            .configuration;
        assert!(configuration.guards.is_empty() && configuration.workspace_bytes == 0.into(), "{layer}");
    }
}

#[test]
fn a_row_that_fits_on_a_multiprocessor_is_read_once_by_every_configuration() {
    // The second fills the 163 KiB that an A100 gives a block.
    for (rows, columns) in [(8, 4096), (1, 83_200)] {
        let (softmax, row_bytes) = (Softmax::new(F16, rows, columns), 2 * (rows * columns) as u64);
        for recipe in admitting(&softmax, "vector=8") {
            assert_eq!(sector_bytes(&run(Check::new(softmax), &recipe, gpu("a100"))), 2 * row_bytes);
        }
        // The weights are a fifth stream, beside the input, the residual, their sum and the output.
        let norm = Check::new(Norm::layer(F16, rows, columns))
            .with(operands::RESIDUAL, true)
            .with(operands::SUM, true);
        for recipe in admitting(&norm.problem, "vector=8") {
            let checked = run(norm, &recipe, gpu("a100"));
            assert_eq!(
                (sector_bytes(&checked), checked.launches[0].counters.total.bank_conflicts),
                (5 * row_bytes, 0)
            );
        }
    }
}

#[test]
fn the_formulas_say_what_the_kernels_fetch_and_execute() {
    fn compare(problem: impl Problem + Debug + Copy, words: &str) {
        let (recipe, mut frame) =
            (&admitting(&problem, words)[0], Call::new(&problem, &gpu("a100")).unwrap().frame);
        assert!(recipe.configuration.admit(&mut frame));
        let checked = run(Check::new(problem), recipe, gpu("a100"));
        let [mut bytes, mut instructions] = [0; 2];
        for pass in recipe.passes(&frame) {
            let Work::Streaming(work) = pass.work else { panic!("{pass:?} does not stream") };
            bytes += work.sector_bytes;
            instructions += work.blocks * work.threads / 32 * work.instructions;
        }
        // The assembler drops most moves.
        let classes = checked.launches.iter().flat_map(|launch| launch.counters.total.instructions.iter());
        let executed: u64 = classes.filter(|(class, _)| class.name() != "move").map(|(_, count)| count).sum();
        let ratios = [bytes as f64 / sector_bytes(&checked) as f64, instructions as f64 / executed as f64];
        assert!(
            ratios.iter().all(|ratio| (0.75..1.5).contains(ratio)),
            "{ratios:?} for {words} on {problem:?}"
        );
    }
    for words in ["vector=1 loads=8", "vector=8 loads=1", "vector=8 loads=4"] {
        compare(Norm::rms(F16, 4, 4096), words);
        compare(Norm::layer(F16, 4, 4096), words);
        compare(Softmax::new(F16, 4, 4096), words);
        compare(ArgMax::new(F16, 4, 4096), words);
    }
    compare(Softmax::new(F32, 1, 100_000), "vector=4 loads=4");
    compare(Softmax::new(F32, 1, 100_000), "vector=4 split_loads=1");
    compare(ArgMax::new(F32, 1, 100_000), "vector=4 split_loads=4");
    compare(Gate::halves(F16, 4, 4096, Activation::Silu), "vector=8");
    compare(Embedding::new(F16, 16, [40, 1024]), "vector=8");
    compare(Rope::new(F16, [2, 8, 8, 64], [32, 32]).cache(2, 32), "vector=8");
}

/// The input is zeros but for a 3 at its end, and the weights are ones.
#[test]
fn the_last_row_of_a_matrix_above_2_to_the_32_is_right() {
    fn last(problem: impl Problem + Debug, expected: f32) {
        for recipe in admitting(&problem, "") {
            let last = last_output(&recipe, Call::new(&problem, &gpu("a100")).unwrap(), gpu("a100")).to_f32();
            assert!((last / expected - 1.0).abs() < 1e-3, "{last} from {}", recipe.configuration.params);
        }
    }
    let (rows, power) = (5 << 24, 3_f32.exp());
    last(Norm::rms(F16, rows, 64), 8.0);
    last(Norm::layer(F16, rows, 64), 63_f32.sqrt());
    last(Softmax::new(F16, rows, 64), power / (power + 63.0));
    last(Gate::new(F16, rows, 64, Activation::Silu), 3.0 * power / (power + 1.0));
}

#[test]
fn a_line_that_is_no_kernel_is_refused_with_the_rule_that_it_breaks() {
    let line = "rows=softmax dtype=f16 isa=sm_80 vector=8 split_loads=4 launch=dependent";
    assert!(
        line.parse::<Config>().unwrap().check(&gpu("a100")).unwrap_err().to_string().contains("needs sm_90")
    );
    for (word, other, rule) in [
        ("softmax", "rms-norm", "only softmax and arg-max split a row"),
        ("softmax", "gate", "`threads` is missing"),
        ("vector=8", "vector=4", "one element, or 16 bytes"),
        ("f16", "f64", "takes f16, bf16 and f32"),
    ] {
        assert!(
            line.replace(word, other).parse::<Config>().unwrap_err().to_string().contains(rule),
            "{rule}"
        );
    }
}
