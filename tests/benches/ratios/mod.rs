//! Times that are compared within one run.

use std::time::{Duration, Instant};

use criterion::Criterion;

/// Benchmarks each work, and returns its fastest run unless a filter skipped it. They take turns, so that a machine
/// whose speed drifts treats them alike.
pub fn fastest_in_turn<const N: usize>(
    criterion: &mut Criterion,
    name: &str,
    mut works: [&mut dyn FnMut(); N],
) -> [Option<Duration>; N] {
    let mut least = [None::<Duration>; N];
    criterion.bench_function(name, |bencher| {
        bencher.iter(|| {
            for (work, least) in works.iter_mut().zip(&mut least) {
                let start = Instant::now();
                work();
                let time = start.elapsed();
                *least = Some(least.map_or(time, |least| least.min(time)));
            }
        })
    });
    least
}

/// Prints a ratio, and says whether it is within its limit.
pub fn holds(name: &str, time: Option<Duration>, baseline: Option<Duration>, limit: f64) -> bool {
    time.zip(baseline).is_none_or(|(time, baseline)| {
        let ratio = time.div_duration_f64(baseline);
        println!("{name}: {ratio:.2} times its baseline; the limit is {limit}\n");
        ratio <= limit
    })
}
