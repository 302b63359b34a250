//! A benchmark for a terminal.

use std::fmt;

use kernelpack::Source;

use crate::{
    commands::bench::{Benchmark, Contender, Problem, Speedup, Timed},
    pack::inspect,
    support::text,
};

const TIMINGS: &str = "problem contender time_us deviation min max TFLOP/s GB/s roofline speed-up check";

impl fmt::Display for Benchmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.environment.iter().try_for_each(|(name, value)| writeln!(f, "{name:<10}{value}"))?;
        writeln!(f, "{:<10}{}", "timings", self.timing_source)?;
        for problems in self.problems.chunk_by(|a, b| a.signature == b.signature) {
            let rows = problems.iter().flat_map(|problem| {
                let shapes = [&problem.shape[..]].into_iter().chain(std::iter::repeat(""));
                shapes.zip(&problem.timings).map(|(shape, timed)| row(shape, timed))
            });
            write!(
                f,
                "\n{}",
                text::columns(&TIMINGS.replacen("problem", &problems[0].signature, 1), 2, rows)
            )?;
        }
        if !self.speedups.is_empty() {
            let row = |Speedup { signature, over, problems, geomean, least, most }: &Speedup| {
                let ratios = [geomean, least, most].map(|ratio| format!("{ratio:.2}"));
                [signature.clone(), over.name().into(), problems.to_string()]
                    .into_iter()
                    .chain(ratios)
                    .collect()
            };
            let header = "signature speed-up_over problems geomean least most";
            write!(f, "\n{}", text::columns(header, 2, self.speedups.iter().map(row)))?;
            writeln!(f, "\nA speed-up is the rival's time over ours: above 1, kernelpack is faster.")?;
        }
        self.faults.iter().try_for_each(|fault| writeln!(f, "FAILED {fault}"))?;
        if self.left_out > 0 {
            writeln!(f, "{} problems were left out.", self.left_out)?;
        }
        if self.timing_source != Source::Measured {
            writeln!(f, "{}", inspect::meaning(self.timing_source))?;
        }
        Ok(())
    }
}

/// One line, for while the run goes on.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |timed: &Timed| {
            let check = timed.mismatch.as_ref().map(|_| format!(" ({})", check(timed))).unwrap_or_default();
            format!("{} {:.1} us{check}", timed.contender.name(), timed.median_ms * 1e3)
        };
        let times: Vec<_> = self.timings.iter().map(time).collect();
        write!(f, "{} {}: {}", self.signature, self.shape, times.join(", "))
    }
}

fn check(timed: &Timed) -> &'static str {
    match timed.mismatch {
        Some(_) if timed.contender == Contender::Kernelpack => "WRONG",
        Some(_) => "differs",
        None => "right",
    }
}

fn row(shape: &str, timed: &Timed) -> Vec<String> {
    let is_ours = timed.contender == Contender::Kernelpack;
    let times = [timed.median_ms, timed.deviation_ms, timed.min_ms, timed.max_ms]
        .map(|ms| format!("{:.1}", ms * 1e3));
    let figures = [
        timed.tflop_per_s.map(|rate| format!("{rate:.2}")),
        Some(format!("{:.0}", timed.gb_per_s)),
        timed.roofline_share.map(|share| format!("{:.0}%", 100.0 * share)),
        (!is_ours).then(|| format!("{:.2}", timed.speedup)),
        Some(format!("{}{}", if timed.unstable { "unstable, " } else { "" }, check(timed))),
    ];
    let figures = figures.map(|figure| figure.unwrap_or("-".into()));
    [shape.into(), timed.contender.name().into()].into_iter().chain(times).chain(figures).collect()
}
