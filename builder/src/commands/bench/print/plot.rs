//! A benchmark as a plot: for each signature, throughput against the size of the problem.

use std::{collections::BTreeSet, ops::Range};

use plotters::prelude::*;

use crate::{
    Result,
    commands::{
        bench::{Benchmark, Contender, Problem, Timed},
        chart::{self, Canvas, Drawn, printable},
    },
};

const PANEL: (u32, u32) = (520, 340);
const TITLE_HEIGHT: u32 = 64;

/// A library's default is hollow, and its best is filled.
fn style(contender: Contender) -> (i32, ShapeStyle) {
    let green = RGBColor(0x4a, 0x9b, 0x1c);
    match contender {
        Contender::Kernelpack => (5, chart::BLUE.filled()),
        Contender::Plain => (5, chart::BLUE.stroke_width(1)),
        Contender::CublasLt | Contender::Cudnn => (7, green.stroke_width(1)),
        Contender::CublasLtBest | Contender::CudnnBest => (3, green.filled()),
        Contender::Tiled => (3, RGBColor(0xe8, 0x8d, 0x2a).filled()),
        Contender::Naive => (3, chart::AXIS.filled()),
    }
}

pub(super) fn svg(benchmark: &Benchmark) -> Result<String> {
    let signatures: Vec<_> = benchmark.problems.chunk_by(|a, b| a.signature == b.signature).collect();
    let (rows, columns) = (signatures.len().div_ceil(2).max(1), signatures.len().clamp(1, 2));
    chart::svg((2 * PANEL.0, TITLE_HEIGHT + rows as u32 * PANEL.1), |canvas| {
        let (title, panels) = canvas.split_vertically(TITLE_HEIGHT);
        let text = printable(&format!("{}: {} timings", benchmark.gpu(), benchmark.timing_source));
        title.draw_text(&text, &("sans-serif", 24).into_font().color(&chart::INK), (16, 10))?;
        let contenders: BTreeSet<_> = benchmark.timings().map(|(_, timed)| timed.contender).collect();
        for (x, contender) in (24..).step_by(140).zip(contenders) {
            let (radius, style) = style(contender);
            title.draw(&Circle::new((x, 49), radius, style))?;
            title.draw_text(contender.name(), &chart::font(), (x + 12, 44))?;
        }
        panels
            .split_evenly((rows, columns))
            .iter()
            .zip(&signatures)
            .try_for_each(|(canvas, own)| panel(canvas, own))
    })
}

fn panel(canvas: &Canvas, problems: &[Problem]) -> Drawn {
    let point = |problem: &Problem, timed: &Timed| match problem.flop.zip(timed.tflop_per_s) {
        Some((flop, rate)) => (timed.contender, (flop * 1e-9, rate)),
        None => (timed.contender, (problem.bytes * 1e-6, timed.gb_per_s)),
    };
    let mut points: Vec<_> = problems
        .iter()
        .flat_map(|problem| problem.timings.iter().map(|timed| point(problem, timed)))
        .collect();
    points.retain(|(_, (size, rate))| size.is_normal() && rate.is_normal());
    // Ours are the largest dots, and lie under the others.
    points.sort_by_key(|(contender, _)| *contender);
    let (sizes, rates) =
        (span(points.iter().map(|point| point.1.0)), span(points.iter().map(|point| point.1.1)));
    let mut plot = ChartBuilder::on(canvas)
        .caption(printable(&problems[0].signature), ("sans-serif", 18).into_font().color(&chart::INK))
        .margin(10)
        .margin_right(24)
        .x_label_area_size(44)
        .y_label_area_size(72)
        .build_cartesian_2d(sizes.log_scale(), rates.log_scale())?;
    let [size, rate] =
        if problems[0].flop.is_some() { ["GFLOP in a call", "TFLOP/s"] } else { ["MB in a call", "GB/s"] };
    chart::style(&mut plot.configure_mesh())
        .x_label_formatter(&label)
        .y_label_formatter(&label)
        .x_desc(size)
        .y_desc(rate)
        .draw()?;
    plot.draw_series(
        points.into_iter().map(|(contender, at)| Circle::new(at, style(contender).0, style(contender).1)),
    )?;
    Ok(())
}

/// The powers of ten around some values.
fn span(values: impl Iterator<Item = f64> + Clone) -> Range<f64> {
    let (least, most) =
        (values.clone().reduce(f64::min).unwrap_or(1.0), values.reduce(f64::max).unwrap_or(1.0));
    libm::exp10(libm::log10(least / 1.2).floor())..libm::exp10(libm::log10(most * 1.2).ceil())
}

fn label(value: &f64) -> String {
    if *value < 0.000_99 { format!("{value:.0e}") } else { (*value as f32).to_string() }
}
