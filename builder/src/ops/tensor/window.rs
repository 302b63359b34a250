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

/// The window of one pixel of the output, in row-major order, over an input whose pixels are each repeated.
pub fn taps(frame: &Frame, upsample: [i64; 3], pixel: usize) -> Vec<Tap> {
    let [_, height, width] = OUTPUT.map(|var| frame.get(var));
    let (line, x) = (pixel as i64 / width, pixel as i64 % width);
    let place = [line / height, line % height, x];
    (0..3).fold(vec![Tap::Inside(0)], |outer, axis| {
        let [input, window, stride, padding, dilation] =
            [INPUT, WINDOW, STRIDE, PADDING, DILATION].map(|vars| frame.get(vars[axis]));
        // Where a tap falls, given where it does along the slower dimensions.
        let refine = |outer: Tap, tap: i64| {
            let (at, extent) = (place[axis] * stride + tap * dilation - padding, input * upsample[axis]);
            match outer {
                _ if outer == Tap::Beyond || at >= extent + padding => Tap::Beyond,
                Tap::Inside(line) if (0..extent).contains(&at) => {
                    Tap::Inside(line * input as usize + (at / upsample[axis]) as usize)
                }
                _ => Tap::Padding,
            }
        };
        outer.into_iter().flat_map(|outer| (0..window).map(move |tap| refine(outer, tap))).collect()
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
            (Place::Excess { vars, .. }, _) => {
                let text = spell(&key.place.read(frame)[flat..]);
                return vars.iter().any(|&var| frame.get(var) != 0).then(|| format!("{}={text}", key.name));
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
