//! Times that are compared within one run.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use criterion::Criterion;

/// Benchmarks `work`, and returns its fastest run unless a filter skipped it.
pub fn fastest<T>(criterion: &mut Criterion, name: &str, mut work: impl FnMut() -> T) -> Option<Duration> {
    let mut times = Vec::new();
    criterion.bench_function(name, |bencher| {
        bencher.iter(|| {
            let start = Instant::now();
            black_box(work());
            times.push(start.elapsed());
        })
    });
    times.into_iter().min()
}

/// Prints a ratio, and says whether it is within its limit.
pub fn holds(name: &str, time: Option<Duration>, baseline: Option<Duration>, limit: f64) -> bool {
    time.zip(baseline).is_none_or(|(time, baseline)| {
        let ratio = time.div_duration_f64(baseline);
        println!("{name}: {ratio:.2} times its baseline; the limit is {limit}\n");
        ratio <= limit
    })
}
