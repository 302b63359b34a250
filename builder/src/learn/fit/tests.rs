//! The fitter through its public interface, on made-up timings whose right answers are known.

use kernelpack::format::{Frame, Node, Tree, Var};

use super::*;
use crate::input::table::Table;

const SIZE: Var = Var(0);
const ALIGNED: Var = Var(1);

fn frame(size: i64, aligned: bool) -> Frame {
    let mut frame = Frame::default();
    frame.set(SIZE, size);
    frame.set(ALIGNED, aligned.into());
    frame
}

/// Sizes from 16 to about 15,000 in even steps of their log.
fn sizes() -> impl Iterator<Item = i64> + Clone {
    (0..100).map(|step| libm::exp2(4.0 + f64::from(step) / 10.0) as i64)
}

/// A kernel that is at its best at one size, and 20% slower for each factor of two from there.
fn suited_to(best: i64, size: i64) -> Timing {
    Timing::Time(1.0 + 0.2 * libm::log2(size as f64 / best as f64).abs())
}

fn dataset(configs: Vec<Config>, shapes: impl IntoIterator<Item = Shape>) -> Dataset {
    let mut features = Features::default();
    features.add_size("size", SIZE);
    features.add("aligned", ALIGNED);
    Dataset { features, configs, shapes: shapes.into_iter().collect(), outside: Vec::new() }
}

fn own_kernels(count: usize) -> Vec<Config> {
    (0..count).map(|kernel| Config { kernel, ..Config::default() }).collect()
}

/// One kernel for each of `bests`.
fn specialists(bests: &[i64]) -> Dataset {
    let shape =
        |size| Shape::new(frame(size, true), bests.iter().map(|&best| suited_to(best, size)).collect());
    dataset(own_kernels(bests.len()), sizes().map(shape))
}

/// Each row of times is a shape.
fn of_times(rows: &[&[f64]]) -> Dataset {
    let shape = |(row, size): (&&[f64], i64)| {
        Shape::new(frame(size, true), row.iter().map(|&t| Timing::Time(t)).collect())
    };
    dataset(own_kernels(rows[0].len()), rows.iter().zip(1..).map(shape))
}

fn pool(max_kernels: usize, datasets: Vec<Dataset>) -> Pool {
    Pool { kernel_bytes: vec![100; datasets[0].configs.len()], max_kernels, datasets }
}

fn kept(pool: Pool) -> Vec<usize> {
    select(&[pool], None).unwrap().kernels.remove(0)
}

fn fit_all(dataset: &Dataset) -> Tree {
    fit(dataset, &(0..dataset.configs.len()).collect::<Vec<_>>(), &Options::default()).unwrap()
}

fn first(tree: &Tree, size: i64) -> u16 {
    tree.ranking(&frame(size, true)).next().unwrap()
}

#[test]
fn a_swap_undoes_the_greedy_first_choice() {
    let rows: [&[f64]; 2] = [&[1.2, 1.0, 2.0], &[1.2, 2.0, 1.0]];
    assert_eq!(kept(pool(1, vec![of_times(&rows)])), [0]);
    assert_eq!(kept(pool(2, vec![of_times(&rows)])), [1, 2]);
    assert_eq!(kept(pool(3, vec![of_times(&rows)])), [1, 2], "a kernel that buys nothing is left out");
}

#[test]
fn weights_decide_between_shapes() {
    let mut dataset = of_times(&[&[1.0, 2.0], &[1.5, 1.0]]);
    assert_eq!(kept(pool(1, vec![dataset.clone()])), [0]);
    dataset.shapes[1].weight = 10.0;
    assert_eq!(kept(pool(1, vec![dataset])), [1]);
}

#[test]
fn forced_and_pinned_kernels_outlast_every_budget() {
    let mut dataset = of_times(&[&[1.0, 3.0, 9.0], &[1.0, 3.0, 9.0], &[1.01, 1.0, 9.0]]);
    dataset.configs[2].forced = true;
    dataset.shapes[2].pinned = true;
    let selection = select(&[pool(1, vec![dataset])], Some(0)).unwrap();
    assert_eq!((&selection.kernels[0][..], selection.chosen.bytes), (&[1, 2][..], 200));
}

#[test]
fn configurations_of_one_kernel_count_once() {
    let mut dataset = of_times(&[&[1.0, 2.0, 1.1], &[2.0, 1.0, 1.1]]);
    dataset.configs[1].kernel = 0;
    assert_eq!(kept(pool(1, vec![dataset])), [0]);
}

#[test]
fn gpus_that_share_a_pool_get_a_compromise() {
    let datasets = vec![of_times(&[&[1.0, 2.0, 1.1]]), of_times(&[&[2.0, 1.0, 1.1]])];
    assert_eq!(kept(pool(1, datasets)), [2]);
}

#[test]
fn bytes_go_where_they_buy_most() {
    let gaining = |slowdown: f64| pool(2, vec![of_times(&[&[1.0, slowdown], &[slowdown, 1.0]])]);
    let mut pools = [gaining(1.21), gaining(1.44)];
    let selection = select(&pools, Some(399)).unwrap();
    assert_eq!(selection.kernels.iter().map(Vec::len).collect::<Vec<_>>(), [1, 2]);
    assert_eq!(
        (selection.unlimited.bytes, selection.chosen.bytes, selection.unlimited.regret),
        (400, 300, 1.0)
    );
    assert!((selection.chosen.regret - 1.1_f64.sqrt()).abs() < 1e-6, "one of four shapes loses 21%");
    assert_eq!(select(&pools, Some(299)).unwrap().chosen.bytes, 200);

    pools[1].kernel_bytes = vec![1000; 2];
    let selection = select(&pools, Some(2199)).unwrap();
    assert_eq!(selection.kernels.iter().map(Vec::len).collect::<Vec<_>>(), [2, 1]);
}

#[test]
fn a_last_kernel_gives_way_to_a_smaller_one_to_meet_the_budget() {
    let mut pool = pool(1, vec![of_times(&[&[1.0, 1.5, 1.2]])]);
    pool.kernel_bytes = vec![900, 100, 400];
    for (max_bytes, kernel) in [(900, 0), (899, 2), (399, 1), (0, 1)] {
        assert_eq!(select(std::slice::from_ref(&pool), Some(max_bytes)).unwrap().kernels, [[kernel]]);
    }
}

#[test]
fn no_budget_drops_the_only_kernel_that_runs_a_shape() {
    let mut dataset = of_times(&[&[1.0, 9.0], &[9.0, 1.0]]);
    dataset.shapes[0].timings[1] = Timing::Illegal;
    dataset.shapes[1].timings[0] = Timing::Illegal;
    assert_eq!(select(&[pool(2, vec![dataset])], Some(100)).unwrap().kernels, [[0, 1]]);
}

#[test]
fn the_tree_finds_the_borders_and_stays_within_its_limits() {
    let dataset = specialists(&[32, 512, 8192]);
    let tree = fit_all(&dataset);
    assert_eq!([17, 100, 160, 1700, 2500, 15_000].map(|size| first(&tree, size)), [0, 0, 1, 1, 2, 2]);
    assert!(tree.nodes.len() < 16, "two borders need few nodes");
    for options in
        [Options { max_depth: 1, ..Options::default() }, Options { max_leaves: 2, ..Options::default() }]
    {
        assert_eq!(fit(&dataset, &[0, 1, 2], &options).unwrap().nodes.len(), 3);
    }
    let without_middle = fit(&dataset, &[0, 2], &Options::default()).unwrap();
    assert!(sizes().all(|size| without_middle.ranking(&frame(size, true)).all(|config| config != 1)));
}

#[test]
fn the_tree_minimises_lost_time_and_not_wrong_answers() {
    // Kernel 0 wins three times in four by a hair, and loses badly otherwise, in no pattern that shows.
    let shape = |size, loses| {
        Shape::new(frame(size, true), vec![Timing::Time(if loses { 2.0 } else { 0.99 }), Timing::Time(1.0)])
    };
    let shapes = sizes().flat_map(|size| [false, false, false, true].map(|loses| shape(size, loses)));
    assert_eq!(fit_all(&dataset(own_kernels(2), shapes)).nodes, [Node::Leaf(vec![1])]);
}

#[test]
fn an_illegal_configuration_is_ranked_first_but_a_failing_one_is_not() {
    let tree_if_misaligned = |timing: Timing| {
        let shape = |size, aligned| {
            Shape::new(
                frame(size, aligned),
                vec![if aligned { Timing::Time(1.0) } else { timing }, Timing::Time(2.0)],
            )
        };
        fit_all(&dataset(own_kernels(2), sizes().flat_map(|size| [shape(size, true), shape(size, false)])))
    };
    assert_eq!(tree_if_misaligned(Timing::Illegal).nodes, [Node::Leaf(vec![0, 1])]);
    let failing = tree_if_misaligned(Timing::Failed);
    assert_eq!([true, false].map(|aligned| failing.ranking(&frame(100, aligned)).next()), [Some(0), Some(1)]);
}

#[test]
fn a_leaf_serves_calls_that_the_sweep_never_made() {
    const WORKSPACE: u32 = 1;
    const ALIGNMENT: u32 = 2;
    let needs = [WORKSPACE | ALIGNMENT, WORKSPACE | ALIGNMENT, ALIGNMENT, ALIGNMENT, 0, 0];
    let configs = needs.into_iter().enumerate().map(|(kernel, needs)| Config {
        kernel,
        needs,
        forced: kernel == 5,
        ..Config::default()
    });
    let shape =
        |size| Shape::new(frame(size, true), [1.0, 1.1, 1.3, 1.2, 2.0, 3.0].map(Timing::Time).to_vec());
    let tree = fit_all(&dataset(configs.collect(), sizes().map(shape)));
    assert_eq!(tree.nodes, [Node::Leaf(vec![0, 3, 4])]);
    assert_eq!(tree.robust, [0, 3, 4, 5]);
}

#[test]
fn far_outside_the_sweep_a_robust_or_named_kernel_runs() {
    let mut dataset = specialists(&[32, 512, 8192]);
    let tree = fit_all(&dataset);
    assert_eq!([1, 8, 30_000, 1 << 20].map(|size| first(&tree, size)), [1, 0, 2, 1]);
    assert_eq!(tree.walk(&frame(1 << 20, true), |_| {}), None);
    dataset.outside = vec![2];
    assert_eq!(first(&fit_all(&dataset), 1 << 20), 2);
}

#[test]
fn too_few_sizes_give_no_tree_and_rank_by_their_timings() {
    let mut dataset = of_times(&[&[1.0, 1.1, 5.0], &[3.0, 1.1, 5.0], &[1.0, 1.1, 5.0]]);
    let tree = fit_all(&dataset);
    assert_eq!((tree.nodes, tree.robust), (vec![], vec![1]));
    dataset.outside = vec![2];
    let tree = fit_all(&dataset);
    assert_eq!((first(&tree, 2), first(&tree, 2048)), (1, 2));
}

#[test]
fn misaligned_variants_do_not_make_few_sizes_into_enough() {
    let mut dataset = specialists(&[32, 8192]);
    dataset.shapes.iter_mut().skip(LEAST_SIZES - 1).for_each(|shape| shape.variant = true);
    assert_eq!(fit_all(&dataset).nodes, []);
}

#[test]
fn a_ladder_starts_with_the_forced_kernel_and_goes_on_by_gain() {
    let mut dataset = of_times(&[&[1.0, 2.0, 4.0], &[2.0, 1.0, 4.0], &[2.0, 1.0, 4.0]]);
    dataset.configs[2].forced = true;
    let (kernels, regrets): (Vec<_>, Vec<_>) = ladder(&dataset, &[0, 1, 2, 2]).into_iter().unzip();
    assert_eq!(kernels, [2, 1, 0]);
    assert!(regrets.iter().zip([4.0, 2_f64.cbrt(), 1.0]).all(|(a, b)| (a - b).abs() < 1e-5), "{regrets:?}");
}

#[test]
fn twins_of_a_held_out_size_do_not_leak() {
    // Each size has a winner of its own, and comes as two shapes. Only a leak could predict it.
    let shape = |size: i64, aligned| {
        let winner = (size * size * 2_654_435_761) >> 13 & 1;
        Shape::new(
            frame(size, aligned),
            [0, 1].map(|config| Timing::Time(if config == winner { 1.0 } else { 2.0 })).to_vec(),
        )
    };
    let noise = dataset(own_kernels(2), sizes().flat_map(|size| [shape(size, true), shape(size, false)]));
    let regret = |dataset: Dataset| {
        let scores = held_out(&pool(3, vec![dataset]), 3, &Options::default()).unwrap().remove(0);
        assert!(scores.iter().map(|score| score.shape).eq(0..scores.len()));
        summarise(&scores).unwrap().geomean
    };
    assert!(regret(noise) > 1.3);
    assert!(regret(specialists(&[32, 512, 8192])) < 1.002);
}

#[test]
fn a_summary_follows_the_weights() {
    let score = |weight, regret| Score { shape: 0, weight, regret };
    let regret = summarise(&[score(1.0, 16.0), score(3.0, 1.0), score(0.0, 99.0)]).unwrap();
    assert!((regret.geomean - 2.0).abs() < 1e-12);
    assert_eq!((regret.p95, regret.worst, summarise(&[])), (16.0, 99.0, None));
    assert_eq!(percentiles(&[score(1.0, 16.0), score(3.0, 1.0)]), [&[1.0; 75][..], &[16.0; 25]].concat());
}

#[test]
fn doubt_is_greatest_out_of_range_and_then_in_a_gap_across_a_border() {
    let mut dataset = specialists(&[32, 8192]);
    dataset.shapes.retain(|shape| !(128..2048).contains(&shape.frame.get(SIZE)));
    let candidates = [32, 512, 1 << 20].map(|size| frame(size, true));
    let doubts = doubts(&dataset, &[0, 1], &candidates, &Options::default()).unwrap();
    assert!(
        doubts[0] == 0.0 && doubts[1] > 0.0 && doubts[1].is_finite() && doubts[2].is_infinite(),
        "{doubts:?}"
    );
}

#[test]
fn threads_change_nothing() {
    let pool =
        pool(3, vec![specialists(&[32, 100, 512, 3000, 8192]), specialists(&[20, 200, 400, 4000, 9000])]);
    let on = |threads| {
        let threads = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        threads.install(|| held_out(&pool, 3, &Options::default()).unwrap())
    };
    assert_eq!(on(1), on(3));
}

#[test]
fn inconsistent_input_is_an_error() {
    type Fault = fn(&mut Pool);
    let faults: [(Fault, &str); 4] = [
        (|pool| pool.datasets[0].shapes[0].weight = f64::NAN, "shape 0 has the weight NaN"),
        (|pool| pool.datasets[0].shapes[0].timings.clear(), "shape 0 has 0 timings for 2"),
        (|pool| pool.datasets[0].outside.push(7), "configuration 7 is not among"),
        (|pool| pool.kernel_bytes.clear(), "kernel 0 is not in a pool of 0"),
    ];
    for (spoil, message) in faults {
        let mut pool = pool(2, vec![of_times(&[&[1.0, 2.0]])]);
        spoil(&mut pool);
        assert!(select(&[pool], None).unwrap_err().to_string().contains(message), "{message}");
    }
    assert!(fit(&of_times(&[&[f64::NAN]]), &[0], &Options::default()).is_err(), "nothing ran");
}

#[test]
fn a_table_gives_medians_weights_and_failures() {
    let csv = "size,calls,tile,time_ms\n8,3,a,1\n8,3,a,9\n8,3,a,2\n8,3,a,\n8,3,b,\n16,0.5,a,4\n16,0.5,a,6\n";
    let read = |csv: &str| {
        TableData::new(&Table::parse("t.csv", csv, &[]).unwrap(), &["size"], Some("calls"), None, 2)
    };
    let data = read(csv).unwrap();
    let shapes: Vec<_> =
        data.pool.datasets[0].shapes.iter().map(|shape| (shape.weight, shape.timings.clone())).collect();
    assert_eq!(
        shapes,
        [(3.0, 2.0), (0.5, 5.0)].map(|(weight, time)| (weight, vec![Timing::Time(time), Timing::Failed]))
    );
    assert_eq!(data.missing_pairs, 1);
    assert!(
        read(&csv.replace("0.5", "-1")).unwrap_err().to_string().contains("a weight is a number, 0 or more")
    );
    let diagonal: String = (1..5000).map(|row| format!("{row},1,{row},1\n")).collect();
    assert!(read(&(csv.to_owned() + &diagonal)).unwrap_err().to_string().contains("few pairs have a row"));
}

#[test]
fn a_table_with_categories_and_extreme_sizes_fits_and_chooses() {
    let mut csv = String::from("m,n,k,dtype,tile,time_ms\n");
    for m in sizes().chain([i64::MAX]) {
        for (dtype, small, large) in [("f16", "2", "1"), ("f32", "1", "")] {
            csv += &format!("{m},64,64,{dtype},small,{small}\n{m},64,64,{dtype},large,{large}\n");
        }
    }
    let table = |csv: &str| Table::parse("t.csv", csv, &["m"]).unwrap();
    let data = TableData::new(&table(&csv), &["m", "n", "k", "dtype"], None, Some(108), 2).unwrap();
    let tree = fit_all(&data.pool.datasets[0]);
    let choices =
        data.choose(&tree, &table("dtype,k,n,m\nFP16,64,64,77\nf32,64,64,77\nf64,64,64,77\n")).unwrap();
    assert_eq!(choices[..2], [1, 0].map(|config| Choice { config, in_range: true }));
    assert!(!choices[2].in_range);
    let error = data.choose(&tree, &table("m,n,k,dtype\nmany,64,64,f16\n")).unwrap_err();
    assert_eq!(error.to_string(), "t.csv: line 2, column `m`: `many` is not a number");
}
