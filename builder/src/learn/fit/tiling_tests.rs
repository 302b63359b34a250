//! Races, a cost model as the teacher, and the rule on narrow copies, on made-up products.

use std::{collections::BTreeSet, sync::Mutex};

use kernelpack::format::{Feature, Frame, Node, Tree, Var};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

const M: Var = Var(4);
const N: Var = Var(5);
const ALIGNMENT: Var = Var(6);
const IS_PERMITTED: Var = Var(7);
const MULTIPROCESSORS: i64 = 100;
const TILES: [[u32; 2]; 5] = [[128, 128], [144, 128], [96, 128], [160, 256], [128, 256]];
const OPTIONS: Options = Options { max_depth: 4, max_leaves: 8, samples: 4000, folds: 3, seed: 0 };

fn frame(m: i64, n: i64) -> Frame {
    let mut frame = Frame::default();
    for (var, value) in [(Var::MULTIPROCESSORS, MULTIPROCESSORS), (M, m), (N, n), (ALIGNMENT, 16)] {
        frame.set(var, value);
    }
    frame
}

fn with(mut frame: Frame, var: Var, value: i64) -> Frame {
    frame.set(var, value);
    frame
}

fn frames(count: usize, seed: u64) -> Vec<Frame> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    (0..count).map(|_| frame(rng.random_range(300..2000), rng.random_range(2000..9000))).collect()
}

/// A larger tile multiplies a little faster.
fn time(config: usize, frame: &Frame) -> f64 {
    let [rows, columns] = TILES[config].map(f64::from);
    let tiles = (frame.get(M) as f64 / rows).ceil() * (frame.get(N) as f64 / columns).ceil();
    (tiles / MULTIPROCESSORS as f64).ceil() * (rows * columns + 2000.0)
}

fn dataset(configs: Vec<Config>, frames: Vec<Frame>, timing: impl Fn(usize, &Frame) -> Timing) -> Dataset {
    let feature = |name: &str, expr| Feature { name: name.into(), expr };
    let mut features = Features {
        extents: Some([feature("m", M.into()), feature("n", N.into()), feature("batch", 1.into())]),
        alignment: Some((feature("alignment", ALIGNMENT.into()), 15)),
        ..Features::default()
    };
    features.add_size("m", M);
    features.add_size("n", N);
    features.add("is permitted", IS_PERMITTED);
    let shape = |frame| Shape::new(frame, (0..configs.len()).map(|config| timing(config, &frame)).collect());
    let shapes = frames.into_iter().map(shape).collect();
    Dataset { features, configs, shapes, outside: Vec::new() }
}

fn tiled(time: impl Fn(usize, &Frame) -> f64) -> Dataset {
    let config = |(kernel, tile)| Config {
        kernel,
        tiling: Some(Tiling { tile, cluster: [1, 1], parts: Some(1) }),
        ..Config::default()
    };
    let configs = TILES.into_iter().enumerate().map(config).collect();
    dataset(configs, frames(100, 0), |config, frame| Timing::Time(time(config, frame)))
}

/// It knows [`time`], and notes the sizes that it is asked about.
#[derive(Default)]
struct Model {
    is_wrong: bool,
    asked: Mutex<BTreeSet<[i64; 2]>>,
}

impl Estimator for Model {
    fn nearby(&self, near: &Frame, rng: &mut ChaCha8Rng) -> Option<Frame> {
        let [m, n] = [M, N].map(|var| near.get(var) * rng.random_range(80..=125) / 100);
        Some(frame(m, n))
    }

    fn estimates(&self, configs: &[usize]) -> Estimates<'_> {
        let configs = configs.to_vec();
        Box::new(move |frame| {
            self.asked.lock().unwrap().insert([M, N].map(|var| frame.get(var)));
            configs.iter().map(|&config| Some(time(config, frame))).collect()
        })
    }

    fn is_exact(&self) -> bool {
        !self.is_wrong
    }
}

fn fit_all(dataset: &Dataset, model: Option<&dyn Estimator>) -> Tree {
    fit_with(dataset, model, &Vec::from_iter(0..dataset.configs.len()), &OPTIONS).unwrap()
}

/// The geomean on shapes that no dataset has.
fn regret(tree: &Tree, time: impl Fn(usize, &Frame) -> f64) -> f64 {
    let log_regret = |frame: &Frame| {
        let best = (0..TILES.len()).map(|config| time(config, frame)).fold(f64::MAX, f64::min);
        libm::log(time(tree.ranking(frame).next().unwrap().into(), frame) / best)
    };
    libm::exp(frames(500, 1).iter().map(log_regret).sum::<f64>() / 500.0)
}

#[test]
fn a_race_follows_the_waves_that_splits_cannot() {
    let mut dataset = tiled(time);
    let tree = fit_all(&dataset, Some(&Model::default()));
    assert!(tree.nodes.iter().any(|node| matches!(node, Node::Race(_))));
    dataset.features.extents = None;
    let regrets = [tree, fit_all(&dataset, Some(&Model::default()))].map(|tree| regret(&tree, time));
    assert!(regrets[0] < 1.005 && regrets[1] > 1.04, "{regrets:?}");
}

#[test]
fn timings_overrule_the_model_that_fills_their_gaps() {
    let real = |config: usize, frame: &Frame| time(config, frame) * [1.0, 1.3, 0.85, 1.4, 1.0][config];
    let regret_with = |model: Option<&dyn Estimator>| regret(&fit_all(&tiled(real), model), real);
    let corrected = regret_with(Some(&Model { is_wrong: true, ..Model::default() }));
    let (trusted, timings_alone) = (regret_with(Some(&Model::default())), regret_with(None));
    assert!(
        corrected < 1.01 && corrected < trusted.min(timings_alone),
        "{corrected} {trusted} {timings_alone}"
    );
}

#[test]
fn the_model_is_not_asked_about_a_shape_that_is_held_out() {
    let mut dataset = tiled(time);
    dataset.shapes.iter_mut().for_each(|shape| shape.frame = frame(2, 2));
    dataset.shapes.iter_mut().zip(10..40).for_each(|(shape, m)| shape.frame = frame(m, 2));
    let (model, is_training) = (Model::default(), |shape: &Shape| shape.frame.get(M) != 20);
    tree::grow(&dataset, Some(&model), dataset.examples_where(is_training), &[0, 1, 2], &OPTIONS);
    let asked = model.asked.lock().unwrap();
    assert!(asked.contains(&[41, 2]) && !asked.contains(&[20, 2]));
}

#[test]
fn an_aligned_call_meets_every_wide_configuration_before_a_narrow_one() {
    // The general one, a narrow one that is the fastest everywhere, and two wide ones.
    let config = |kernel| Config {
        kernel,
        forced: kernel == 0,
        is_narrow: kernel < 2,
        needs: (kernel >= 2).into(),
        tiling: None,
    };
    let timing = |config: usize, frame: &Frame| match config {
        2.. if frame.get(ALIGNMENT) < 16 => Timing::Illegal,
        _ => Timing::Time([3.0, 1.0, 1.5, if frame.get(M) < 1000 { 1.1 } else { 2.0 }][config]),
    };
    let both = frames(60, 0).into_iter().flat_map(|frame| [frame, with(frame, ALIGNMENT, 2)]);
    let dataset = dataset((0..4).map(config).collect(), both.collect(), timing);
    let pool = Pool { kernel_bytes: vec![1; 4], max_kernels: 4, datasets: vec![dataset.clone()] };
    assert_eq!(select(&[pool], None).unwrap().kernels, [[0, 1, 2, 3]]);
    for options in [OPTIONS, Options { max_depth: 0, ..OPTIONS }, Options { max_leaves: 1, ..OPTIONS }] {
        let tree = fit(&dataset, &[0, 1, 2, 3], &options).unwrap();
        for call in frames(50, 1).into_iter().chain([frame(1 << 20, 1)]) {
            let wide: BTreeSet<_> = tree.ranking(&call).take_while(|&config| config >= 2).collect();
            assert_eq!(wide, [2, 3].into());
            assert_eq!(tree.ranking(&with(call, ALIGNMENT, 2)).find(|&config| config < 2), Some(1));
        }
    }
}

#[test]
fn what_needs_a_permission_is_kept_and_ranked_where_it_pays() {
    let timing = |config: usize, frame: &Frame| match (config, frame.get(IS_PERMITTED)) {
        (0, _) => Timing::Time(1.0),
        (_, 0) => Timing::Illegal,
        _ => Timing::Time(if frame.get(M) > 1000 { 0.85 } else { 1.5 }),
    };
    let config = |kernel| Config { kernel, needs: kernel as u32, ..Config::default() };
    let permitted = frames(40, 0).into_iter().map(|frame| with(frame, IS_PERMITTED, 1));
    let dataset =
        dataset((0..2).map(config).collect(), frames(160, 0).into_iter().chain(permitted).collect(), timing);
    let tree = fit_all(&dataset, None);
    let chosen = |m: i64, is_permitted: i64| {
        let call = with(frame(m, 4000), IS_PERMITTED, is_permitted);
        tree.ranking(&call).find(|&config| timing(config.into(), &call) != Timing::Illegal)
    };
    assert_eq!([chosen(500, 0), chosen(1800, 0), chosen(500, 1), chosen(1800, 1)], [0, 0, 0, 1].map(Some));
}
