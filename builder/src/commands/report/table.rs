//! The section of one dispatch table: its map, its kernels, its pins and its tree.

use std::collections::BTreeSet;

use indicatif::DecimalBytes;
use kernelpack::format::{Node, Tree};
use maud::{Markup, html};

use super::{
    legend::{self, Legend},
    map,
    size::Weights,
};
use crate::pack::{dispatch::Dispatch, inspect};

/// The levels of a tree that start unfolded.
const OPEN_LEVELS: usize = 2;
/// No tree of ours is deeper.
const MOST_LEVELS: usize = 32;

pub(super) fn section(index: usize, dispatch: &Dispatch, weights: &Weights, is_open: bool) -> Markup {
    let (Dispatch { signature, gpu, table, .. }, legend) = (dispatch, Legend::new(dispatch));
    let ranges = table
        .tree
        .ranges
        .iter()
        .map(|range| format!("{} ≤ {} ≤ {}", range.min, dispatch.name(range.var), range.max));
    html! {
        details.table open[is_open] {
            summary { h2 { (signature) " on " (gpu.name) } " " (table.source) " timings of " (table.swept_shapes) " shapes" }
            div id={ "table-" (index) } {
                (map::slices(dispatch, &legend))
                h3 { "Kernels" }
                (kernels(dispatch, &legend, weights))
                @if !table.pins.is_empty() {
                    h3 { "Pinned shapes" }
                    @for pin in &table.pins { p.leaf { (dispatch.describe(&pin.shape)) " → " (legend.label(pin.configuration)) } }
                }
                h3 { "Tree" }
                p.key { "The first configuration of a ranking that is legal for the call runs." }
                @if inspect::leaves(&table.tree) == 0 { p { "There were too few shapes for a tree, or one ranking suits them all." } }
                @if !table.tree.nodes.is_empty() {
                    div.tree { (Drawing { tree: &table.tree, legend: &legend, drawn: BTreeSet::new() }.node(0, "", 0)) }
                    p.key { "It holds for " (ranges.collect::<Vec<_>>().join(", ")) "." }
                }
                p.leaf { "Robust ranking, for all other calls: " (ranking(&table.tree.robust, &legend)) }
            }
        }
    }
}

fn kernels(dispatch: &Dispatch, legend: &Legend, weights: &Weights) -> Markup {
    let evidence = &dispatch.table.evidence;
    let mut shares = vec![0.0; legend.kernels.len()];
    let total: f32 = evidence.samples.iter().map(|sample| sample.weight).sum();
    for sample in &evidence.samples {
        if let Some(index) = dispatch.choose(&sample.shape) {
            shares[legend.kernel(index)] += 100.0 * sample.weight / total;
        }
    }
    let regret =
        |kernel| evidence.ladder.iter().rfind(|rung| legend.kernel(rung.0) == kernel).map(|rung| rung.1);
    html! {
        div.scroll { table {
            tr {
                th {} th { "Kernel" } th { "Launch arguments" } th.number { "Size" }
                th.number title="Of the sample shapes that the pack keeps" { "Share of shapes" }
                th.number title="Of a perfect choice among this kernel and those above it, on all timed shapes, misaligned ones too" { "Regret so far" }
            }
            @for (place, entry) in legend.kernels.iter().enumerate() {
                @let variants: Vec<_> = entry.configurations.iter().map(|&index| legend.variant(index)).collect();
                tr {
                    td { (legend::chip(place)) }
                    td.params { (entry.name) }
                    td.params {
                        @if variants.len() > 1 { details { summary { (variants.len()) " sets" } @for one in variants { (one) br; } } }
                    }
                    td.number { (DecimalBytes(weights.bytes(dispatch.own_kernels(entry.configurations[0])) as u64)) }
                    td.number { (format!("{:.0}%", shares[place])) }
                    td.number { @if let Some(regret) = regret(place) { (format!("{regret:.3}")) } }
                }
            }
        } }
    }
}

/// The first configuration in full, and the kernels of the others.
fn ranking(ranking: &[u16], legend: &Legend) -> Markup {
    let mut others: Vec<_> = ranking.iter().skip(1).map(|&index| legend.kernel(index)).collect();
    others.dedup();
    html! {
        @if let Some(&first) = ranking.first() { (legend.label(first)) }
        @if !others.is_empty() { small { " then " (others.into_iter().map(legend::letter).collect::<Vec<_>>().join(" ")) } }
    }
}

struct Drawing<'a> {
    tree: &'a Tree,
    legend: &'a Legend,
    /// The format lets nodes share a child, which drawn each time could fill the disk.
    drawn: BTreeSet<u16>,
}

impl Drawing<'_> {
    /// `answer` is what led here.
    fn node(&mut self, index: u16, answer: &str, level: usize) -> Markup {
        match self.tree.nodes[usize::from(index)] {
            _ if level > MOST_LEVELS || !self.drawn.insert(index) => html! { p.leaf { u { (answer) } "…" } },
            Node::Leaf(ref order) => html! { p.leaf { u { (answer) } (ranking(order, self.legend)) } },
            Node::Race(ref race) => html! {
                details open[level < OPEN_LEVELS] {
                    summary { u { (answer) } "which tiles fill the GPU best?" }
                    @for one in &race.entrants {
                        p.leaf { u { (one.rows) "x" (one.columns) } (ranking(&one.ranking, self.legend)) }
                    }
                }
            },
            Node::Split { feature, threshold, low, high } => html! {
                details open[level < OPEN_LEVELS] {
                    summary { u { (answer) } (self.tree.features[usize::from(feature)].name) " ≤ " (threshold) "?" }
                    (self.node(low, "yes", level + 1))
                    (self.node(high, "no", level + 1))
                }
            },
        }
    }
}
