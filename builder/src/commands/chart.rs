//! What the charts of `report` and `bench` have in common.

use std::io;

use plotters::{chart::MeshStyle, coord::Shift, drawing::DrawingAreaErrorKind, prelude::*};

use crate::{Context, Result};

/// What a chart is drawn on.
pub(crate) type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;
/// The result of drawing.
pub(crate) type Drawn = Result<(), DrawingAreaErrorKind<io::Error>>;

pub(crate) const INK: RGBColor = RGBColor(0x24, 0x29, 0x2f);
pub(crate) const GRID: RGBColor = RGBColor(0xe4, 0xe7, 0xeb);
pub(crate) const AXIS: RGBColor = RGBColor(0x8c, 0x95, 0x9f);
pub(crate) const BLUE: RGBColor = RGBColor(0x2f, 0x6f, 0xc4);

/// The type of labels.
pub(crate) fn font() -> TextStyle<'static> {
    ("sans-serif", 15).into_font().color(&INK)
}

/// An SVG document. Plotters escapes the text in it.
pub(crate) fn svg(size: (u32, u32), draw: impl FnOnce(&Canvas) -> Drawn) -> Result<String> {
    let mut text = String::new();
    let canvas = SVGBackend::with_string(&mut text, size).into_drawing_area();
    let drawn = canvas.fill(&WHITE).and_then(|()| draw(&canvas)).and_then(|()| canvas.present());
    drop(canvas);
    drawn.or_failed("cannot draw a chart").map(|()| text)
}

/// Text with a mark in place of each control character, which XML cannot hold and a terminal would obey.
pub(crate) fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
}

/// Faint lines and plain labels.
pub(crate) fn style<'m, 'a, 'b, 'c, X, Y>(
    mesh: &'m mut MeshStyle<'a, 'b, X, Y, SVGBackend<'c>>,
) -> &'m mut MeshStyle<'a, 'b, X, Y, SVGBackend<'c>>
where
    X: Ranged,
    Y: Ranged,
{
    mesh.max_light_lines(0).bold_line_style(GRID).axis_style(AXIS).label_style(font()).x_labels(7).y_labels(6)
}
