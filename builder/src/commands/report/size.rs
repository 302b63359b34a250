//! Size against speed: what a pack would lose with fewer of its kernels.

use std::collections::BTreeSet;

use kernelpack::{Pack, format::Span};
use plotters::prelude::*;

use crate::{Result, commands::chart, pack::dispatch::Dispatch};

/// The chart's logarithmic axis starts at this percentage.
const LEAST_LOSS: f64 = 0.1;

/// What each of a pack's kernels weighs: its share of the frames that it was compressed in.
pub(super) struct Weights {
    kernel_bytes: Vec<f64>,
    pack_bytes: f64,
}

impl Weights {
    pub fn new(pack: &Pack) -> Self {
        let directory = pack.directory();
        let share = |span: &Span| {
            let section = directory.sections[span.section as usize];
            f64::from(span.bytes) * f64::from(section.stored_bytes) / f64::from(section.expanded_bytes.max(1))
        };
        let kernel_bytes = directory
            .kernels
            .iter()
            .map(|kernel| kernel.cubins.iter().map(|(_, cubin)| cubin).chain([&kernel.ptx]).map(share).sum());
        Self { kernel_bytes: kernel_bytes.collect(), pack_bytes: pack.as_bytes().len() as f64 }
    }

    pub fn bytes(&self, kernels: impl IntoIterator<Item = usize>) -> f64 {
        kernels.into_iter().map(|kernel| self.kernel_bytes[kernel]).sum()
    }

    /// The pack's bytes and the tables' regret, from one kernel in each table on. Each step climbs the ladder
    /// where that gains most for its bytes; a kernel that another GPU has paid for is free.
    pub fn curve(&self, tables: &[&Dispatch]) -> Vec<(f64, f64)> {
        let tables: Vec<_> = tables.iter().filter(|one| !one.table.evidence.ladder.is_empty()).collect();
        let rung = |table: usize, rung: usize| tables[table].table.evidence.ladder.get(rung).copied();
        let loss =
            |table: usize, at: usize| rung(table, at).map_or(0.0, |(_, regret)| libm::log(regret.into()));
        let kernels =
            |table: usize, at: usize| rung(table, at).map(|(index, _)| tables[table].kernels(index));
        let mut held: BTreeSet<usize> =
            (0..tables.len()).filter_map(|table| kernels(table, 0)).flatten().collect();
        let (mut heights, mut curve) = (vec![0; tables.len()], Vec::new());
        loop {
            let total: f64 = heights.iter().enumerate().map(|(table, &at)| loss(table, at)).sum();
            curve.push((self.bytes(held.iter().copied()), libm::exp(total / tables.len().max(1) as f64)));
            let offer = |(table, &at): (usize, &usize)| {
                let price = self.bytes(kernels(table, at + 1)?.filter(|kernel| !held.contains(kernel)));
                Some((table, (loss(table, at) - loss(table, at + 1)) / price.max(1.0)))
            };
            let offers = heights.iter().enumerate().filter_map(offer);
            let Some((table, _)) = offers.max_by(|a, b| a.1.total_cmp(&b.1)) else { break };
            heights[table] += 1;
            held.extend(kernels(table, heights[table]).into_iter().flatten());
        }
        let rest = self.pack_bytes - self.bytes(held);
        curve.into_iter().map(|(bytes, regret)| (rest + bytes, regret)).collect()
    }
}

pub(super) fn chart(curve: &[(f64, f64)]) -> Result<String> {
    let percent = |regret: f64| {
        if regret.is_nan() { LEAST_LOSS } else { (100.0 * (regret - 1.0)).clamp(LEAST_LOSS, 1e7) }
    };
    let points: Vec<_> = curve.iter().map(|&(bytes, regret)| (bytes / 1e3, percent(regret))).collect();
    let (width, height) = points.iter().fold((1.0, 1.0), |(x, y), point| (point.0.max(x), point.1.max(y)));
    let least = points.iter().fold(width, |least, point| point.0.min(least));
    let margin = ((width - least) / 20.0).max(4.0);
    chart::svg((520, 300), |canvas| {
        let mut plot = ChartBuilder::on(canvas)
            .margin(8)
            .margin_right(20)
            .x_label_area_size(44)
            .y_label_area_size(66)
            .build_cartesian_2d(
                (least - margin).max(0.0)..width + margin,
                (LEAST_LOSS..1.5 * height).log_scale(),
            )?;
        chart::style(&mut plot.configure_mesh())
            .x_label_formatter(&|size| format!("{size:.0}"))
            .y_label_formatter(&|loss| format!("{}%", (loss * 10.0).round() / 10.0))
            .x_desc("pack, in kB")
            .y_desc("time lost")
            .draw()?;
        plot.draw_series(LineSeries::new(points.iter().copied(), chart::BLUE.stroke_width(2)))?;
        let marked = points.iter().rev().step_by(points.len().div_ceil(40).max(1)).enumerate();
        plot.draw_series(
            marked.map(|(at, &point)| Circle::new(point, if at == 0 { 5 } else { 2 }, chart::BLUE.filled())),
        )?;
        Ok(())
    })
}
