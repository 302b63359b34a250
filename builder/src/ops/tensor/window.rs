//! A window that slides over an image, as in a convolution or a pooling.

use kernelpack::format::{Frame, KeyDefault, Place, Schema, ShapeKey, Var, window::*};

/// Where one tap of a window falls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tap {
    /// On the input's pixel with this index.
    Inside(usize),
    Padding,
    /// Past the padding, as a window in ceil mode can.
    Beyond,
}

/// A window along one axis.
#[derive(Clone, Copy)]
pub struct Span {
    /// The coordinate of its first tap, which is negative in the padding.
    pub first: i64,
    pub taps: i64,
    /// How often each pixel of the input is repeated.
    pub upsample: i64,
    /// The first coordinate past the padding.
    pub beyond: i64,
}

impl Span {
    /// That of the output's coordinate `at`, with no end to the padding.
    pub fn sliding(frame: &Frame, axis: usize, at: i64) -> Self {
        let [taps, stride, padding] = [WINDOW, STRIDE, PADDING].map(|vars| frame.get(vars[axis]));
        Self { first: at * stride - padding, taps, upsample: 1, beyond: i64::MAX }
    }
}

/// The window of one pixel of the output, in row-major order, over an input whose pixels are each repeated.
pub fn taps(frame: &Frame, upsample: [i64; 3], pixel: usize) -> Vec<Tap> {
    taps_within(frame, pixel, |axis, at| Span { upsample: upsample[axis], ..Span::sliding(frame, axis, at) })
}

/// The same for any window. `span` is given an axis, and the pixel's coordinate along it.
pub fn taps_within(frame: &Frame, pixel: usize, span: impl Fn(usize, i64) -> Span) -> Vec<Tap> {
    let [_, height, width] = OUTPUT.map(|var| frame.get(var));
    let (line, x) = (pixel as i64 / width, pixel as i64 % width);
    let place = [line / height, line % height, x];
    (0..3).fold(vec![Tap::Inside(0)], |outer, axis| {
        let [input, dilation] = [INPUT, DILATION].map(|vars| frame.get(vars[axis]));
        let Span { first, taps, upsample, beyond } = span(axis, place[axis]);
        // Where a tap falls, given where it does along the slower dimensions.
        let refine = |outer: Tap, tap: i64| {
            let at = first + tap * dilation;
            match outer {
                _ if outer == Tap::Beyond || at >= beyond => Tap::Beyond,
                Tap::Inside(line) if (0..input * upsample).contains(&at) => {
                    Tap::Inside(line * input as usize + (at / upsample) as usize)
                }
                _ => Tap::Padding,
            }
        };
        outer.into_iter().flat_map(|outer| (0..taps).map(move |tap| refine(outer, tap))).collect()
    })
}

/// Such as `batch=8 channels=64 size=56x56 window=3x3 padding=1x1 filters=64`, in the words of a profile.
pub fn describe(schema: &Schema, frame: &Frame) -> String {
    let is_flat = |&axis: &usize| [INPUT, WINDOW, OUTPUT].iter().all(|vars| frame.get(vars[axis]) <= 1);
    let flat = (0..2).take_while(is_flat).count();
    let spell = |values: &[i64]| Vec::from_iter(values.iter().map(i64::to_string)).join("x");
    let describe = |key: &ShapeKey| {
        // With the value that goes without saying.
        let (vars, usual): (&[Var], _) = match (&key.place, key.default) {
            (Place::Bit(..), _) => return None,
            (place, _) if place.read(frame).is_empty() => return None,
            (place, KeyDefault::Unset) if place.is_unset(frame) => return None,
            (place @ Place::Excess { .. }, _) => {
                return Some(format!("{}={}", key.name, spell(&place.read(frame)[flat..])));
            }
            (Place::Axes { vars, neutral }, _) => {
                (&vars[flat..], Some(*neutral).filter(|_| ![INPUT, WINDOW].contains(vars)))
            }
            (Place::Var(var), KeyDefault::Value(usual) | KeyDefault::Each(&[usual, ..])) if *var != BATCH => {
                (&[*var], Some(usual))
            }
            (Place::Var(var), _) => (&[*var], None),
        };
        let values = Vec::from_iter(vars.iter().map(|&var| frame.get(var)));
        values.iter().any(|&value| Some(value) != usual).then(|| format!("{}={}", key.name, spell(&values)))
    };
    Vec::from_iter(schema.keys.iter().filter_map(describe)).join(" ")
}
