//! The distribution of held-out regret.

use maud::{Markup, html};
use plotters::{
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use crate::{Result, commands::chart};

/// Where each band ends, in thousandths of time lost; its name; and its colour.
const BANDS: [(u32, &str, RGBColor); 7] = [
    (10, "< 1%", RGBColor(0x2f, 0x6f, 0xc4)),
    (20, "1–2%", RGBColor(0x6d, 0xa0, 0xde)),
    (50, "2–5%", RGBColor(0xb4, 0xcf, 0xee)),
    (100, "5–10%", RGBColor(0xf6, 0xd7, 0x8f)),
    (200, "10–20%", RGBColor(0xf0, 0xa4, 0x55)),
    (500, "20–50%", RGBColor(0xdc, 0x62, 0x3a)),
    (u32::MAX, "≥ 50%", RGBColor(0x9e, 0x1f, 0x2b)),
];

/// The percentage of the losses in each band.
fn shares(losses: &[u16]) -> [f64; BANDS.len()] {
    let mut counts = [0; BANDS.len()];
    losses.iter().for_each(|&loss| counts[BANDS.partition_point(|band| band.0 <= loss.into())] += 1);
    counts.map(|count| 100.0 * f64::from(count) / losses.len().max(1) as f64)
}

pub(super) fn histogram(losses: &[u16]) -> Result<String> {
    let shares = shares(losses);
    let top = 1.12 * shares.into_iter().fold(1.0, f64::max);
    chart::svg((520, 300), |canvas| {
        let mut plot = ChartBuilder::on(canvas)
            .margin(8)
            .x_label_area_size(44)
            .y_label_area_size(58)
            .build_cartesian_2d(-0.5..BANDS.len() as f64 - 0.5, 0.0..top)?;
        chart::style(&mut plot.configure_mesh())
            .disable_x_mesh()
            .x_labels(BANDS.len() + 1)
            .x_label_formatter(&|band| BANDS.get(band.round() as usize).map_or("", |band| band.1).into())
            .y_label_formatter(&|share| format!("{share:.0}%"))
            .x_desc("time lost")
            .y_desc("shapes")
            .draw()?;
        let above = chart::font().pos(Pos::new(HPos::Center, VPos::Bottom));
        for ((at, share), (.., colour)) in (0..).map(f64::from).zip(shares).zip(BANDS) {
            plot.draw_series([Rectangle::new([(at - 0.4, 0.0), (at + 0.4, share)], colour.filled())])?;
            plot.draw_series([Text::new(format!("{share:.1}"), (at, share + top / 60.0), &above)])?;
        }
        Ok(())
    })
}

/// One bar, divided among the bands.
pub(super) fn strip(losses: &[u16]) -> Markup {
    html! {
        div.strip {
            @for (share, (_, name, colour)) in shares(losses).into_iter().zip(BANDS).filter(|(share, _)| *share > 0.0) {
                i style={ "flex:" (format!("{share:.0}")) ";" (background(colour)) }
                    title=(format!("{share:.0}% of the shapes lose {name}")) {}
            }
        }
    }
}

pub(super) fn key() -> Markup {
    html! {
        p.key {
            "Regret is the chosen time over the best time, as a geometric mean. Time lost: "
            @for (_, name, colour) in BANDS { span { i style=(background(colour)) {} (name) } " " }
        }
    }
}

fn background(RGBColor(red, green, blue): RGBColor) -> String {
    format!("background:#{red:02x}{green:02x}{blue:02x}")
}
