//! What the fitter and the search cost by themselves, on made-up timings.
//!
//! Targets: 10,000 shapes by 200 configurations fit in seconds, and ten times the shapes take at most about
//! fifteen times as long. The default search spends under 0.2 s on 200 evaluations of an 18,000-point space.

use std::{cell::LazyCell, hint::black_box, time::Duration};

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use kernelpack::format::{Frame, Tree, Var, gemm};
use kernelpack_builder::{
    fit::{self, Config, Dataset, Options, Pool, Shape, Timing},
    search::{Budget, Search, Space, Strategy, WarmStart},
    table::Value,
};

const CONFIGS: usize = 200;
const MULTIPROCESSORS: u64 = 108;

/// A number in `0..1` that looks random.
fn scatter(index: usize, stream: usize) -> f64 {
    let mix = |x: u64| (x ^ x >> 31).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mix(mix(mix(index as u64 + 1) + stream as u64)) >> 11) as f64 / (1_u64 << 53) as f64
}

/// Waves of tiles, where a larger tile is more efficient and a split has a price, with 3% of noise.
fn timing([m, n, k]: [u64; 3], config: usize, noise: f64) -> Timing {
    let (rows, columns) = (16_u64 << (config % 5), 16_u64 << (config / 5 % 5));
    let (split, depth) = (1_u64 << (config / 25 % 4), 32_u64 << (config / 100));
    let waves = (m.div_ceil(rows) * n.div_ceil(columns) * split).div_ceil(MULTIPROCESSORS);
    let step = (rows * columns + 64 * (rows + columns)) * (depth + 8);
    let work = waves * k.div_ceil(split * depth) * step + (split - 1) * m * n + 2_000_000;
    Timing::Time(work as f64 * (1.0 + 0.03 * noise))
}

fn pool(shapes: usize) -> Pool {
    let shape = |index: usize| {
        let sizes = [0, 1, 2].map(|axis| (3.0 + 11.0 * scatter(index, axis)).exp2() as u64);
        let mut frame = Frame::default();
        frame.set(Var::MULTIPROCESSORS, MULTIPROCESSORS as i64);
        for (var, size) in gemm::SHAPE.into_iter().zip(sizes.into_iter().chain([1])) {
            frame.set(var, size as i64);
        }
        Shape::new(
            frame,
            (0..CONFIGS).map(|config| timing(sizes, config, scatter(index, 3 + config))).collect(),
        )
    };
    let dataset = Dataset {
        features: kernelpack_builder::ops::gemm::features(),
        configs: (0..CONFIGS).map(|kernel| Config { kernel, ..Config::default() }).collect(),
        shapes: (0..shapes).map(shape).collect(),
        outside: Vec::new(),
    };
    Pool { kernel_bytes: vec![1; CONFIGS], max_kernels: 12, datasets: vec![dataset] }
}

fn select_and_fit(pool: &Pool) -> Tree {
    let selection = fit::select(std::slice::from_ref(pool), None).unwrap();
    fit::fit(&pool.datasets[0], &selection.kernels[0], &Options::default()).unwrap()
}

fn fitting(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("fit");
    group.sampling_mode(SamplingMode::Flat);
    for shapes in [1_000, 10_000, 100_000] {
        let pool = LazyCell::new(|| pool(shapes));
        group.throughput(Throughput::Elements(shapes as u64));
        group.bench_function(BenchmarkId::from_parameter(shapes), |bencher| {
            let pool = &*pool;
            bencher.iter(|| select_and_fit(pool))
        });
    }
}

/// A few shapes in turn, as a network's layers come; and so many that no branch can be predicted.
fn walking(criterion: &mut Criterion) {
    let pool = LazyCell::new(|| pool(1_000));
    let tree = LazyCell::new(|| select_and_fit(&pool));
    for count in [16, 1_000] {
        criterion.bench_function(&format!("walk/{count}"), |bencher| {
            let (tree, mut shapes) = (&*tree, pool.datasets[0].shapes[..count].iter().cycle());
            bencher.iter(|| tree.walk(&shapes.next().unwrap().frame, |_| {}))
        });
    }
}

fn searching(criterion: &mut Criterion) {
    const LEVELS: [usize; 9] = [5, 5, 5, 3, 3, 2, 2, 2, 2];
    let row = |mut point: usize| {
        LEVELS.map(|levels| {
            let level = point % levels;
            point /= levels;
            Value::Integer(8 << level)
        })
    };
    let rows: Vec<_> = (0..LEVELS.iter().product()).map(row).collect();
    let time = |point: usize| {
        let distance: f64 = rows[point].iter().map(|value| (value.as_f64().unwrap() / 16.0).ln().abs()).sum();
        Ok(Some(1.0 + distance + scatter(point, 0)))
    };
    let mut group = criterion.benchmark_group("search");
    for name in Strategy::NAMES {
        let search = Search {
            strategy: Strategy::parse(name, &[""; 0]).unwrap(),
            budget: Budget::evaluations(200),
            seed: 0,
        };
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                search.run(&Space::new(black_box(&rows)).unwrap(), &WarmStart::default(), time).unwrap()
            })
        });
    }
}

fn main() {
    let brief = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(200));
    let mut criterion = brief.measurement_time(Duration::from_secs(1)).configure_from_args();
    fitting(&mut criterion);
    walking(&mut criterion);
    searching(&mut criterion);
    criterion.final_summary();
}
