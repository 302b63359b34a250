//! A pack as one HTML page, which needs no script and no other file.
//!
//! All of it comes from the pack: its trees, and the [`Evidence`](kernelpack::format::Evidence) beside them.
//! The markup is typed, so a name from a profile is always escaped.

mod legend;
mod map;
mod regret;
mod size;
mod table;

use std::collections::BTreeSet;

use indicatif::DecimalBytes;
use kernelpack::{Pack, Source, format::Filter};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::size::Weights;
use crate::{
    Error, Result,
    pack::{
        dispatch::{self, Dispatch},
        inspect::{self, Summary},
    },
};

/// With more tables than this, each starts folded.
const OPEN_TABLES: usize = 4;

/// The page for the tables that `filter` takes. `title` names the pack.
pub fn html(pack: &Pack, title: &str, filter: &Filter) -> Result<String> {
    let (summary, contents) = (Summary::new(pack)?, dispatch::contents(pack).map_err(Error::input)?);
    let mut tables = Dispatch::all(pack, &contents);
    tables.retain(|one| filter.takes(one.signature, &one.gpu.name));
    if tables.is_empty() {
        return Err(Error::input(Filter::refusal(
            summary.tables.iter().map(|one| (&*one.signature, &*one.gpu)),
        )));
    }
    let weights = Weights::new(pack);
    let sources: BTreeSet<Source> = tables.iter().map(|one| one.table.source).collect();
    let charts = sources.iter().map(|&source| of_source(source, &tables, &weights));
    let charts = charts.collect::<Result<Vec<_>>>()?;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · kernelpack report" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                (header(title, &summary))
                @for section in charts { (section) }
                h2 { "Dispatch tables" }
                (overview(&tables))
                @for (index, one) in tables.iter().enumerate() {
                    (table::section(index, one, &weights, tables.len() <= OPEN_TABLES))
                }
            }
        }
    };
    Ok(page.into_string())
}

fn header(title: &str, summary: &Summary) -> Markup {
    let Summary { bytes, bytes_by_part, notes, gpus, tables, kernels } = summary;
    let parts = bytes_by_part.iter().map(|(part, bytes)| format!("{part} {}", DecimalBytes(*bytes)));
    html! {
        h1 { (title) }
        div.figures {
            div { b { (DecimalBytes(*bytes)) } "in all" }
            @for (count, what) in [(kernels.len(), "kernel"), (tables.len(), "table"), (gpus.len(), "GPU")] {
                div { b { (count) } (what) @if count != 1 { "s" } }
            }
        }
        dl {
            dt { "Parts" }
            dd { (parts.collect::<Vec<_>>().join(", ")) }
            @for gpu in gpus { dt { (gpu.name) } dd { (gpu.properties) } }
            @for (key, value) in notes { dt { (key) } dd { (value) } }
        }
    }
}

/// Figures from different sources are never drawn together.
fn of_source(source: Source, tables: &[Dispatch], weights: &Weights) -> Result<Markup> {
    let own: Vec<_> = tables.iter().filter(|one| one.table.source == source).collect();
    let losses: Vec<u16> = own.iter().flat_map(|one| &one.table.evidence.losses).copied().collect();
    Ok(html! {
        h2 { "On " (source) " timings" }
        p.notice.real[source == Source::Measured] {
            (own.len()) " of " (tables.len()) " tables. " (inspect::meaning(source))
        }
        div.charts {
            figure {
                h3 { "Regret on held-out shapes" }
                @if losses.is_empty() { p { "There were too few shapes to hold any out." } }
                @else { (PreEscaped(regret::histogram(&losses)?)) }
                figcaption { "The chosen configuration against the best that was timed. Each table counts equally." }
            }
            figure {
                h3 { "Size against speed" }
                (PreEscaped(size::chart(&weights.curve(&own))?))
                figcaption {
                    "A perfect choice among fewer kernels, against the best that was timed. The last point is this pack."
                }
            }
        }
    })
}

fn overview(tables: &[Dispatch]) -> Markup {
    html! {
        div.scroll { table {
            tr {
                @for name in ["Signature", "GPU", "Timings"] { th { (name) } }
                @for name in ["Shapes", "Kernels", "Leaves", "Regret", "95th", "Worst"] { th.number { (name) } }
                th { "Held-out shapes by time lost" }
            }
            @for (index, Dispatch { signature, gpu, table, .. }) in tables.iter().enumerate() {
                tr {
                    td { a href={ "#table-" (index) } { (signature) } }
                    td { (gpu.name) }
                    td { (table.source) }
                    @for count in [table.swept_shapes as usize, inspect::main_kernels(table), inspect::leaves(&table.tree)] {
                        td.number { (count) }
                    }
                    @for figure in inspect::regret_cells(table.held_out_regret) { td.number { (figure) } }
                    td { (regret::strip(&table.evidence.losses)) }
                }
            }
        } }
        (regret::key())
    }
}
