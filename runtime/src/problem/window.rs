//! A window that slides over one to three dimensions: the geometry of convolution and pooling.

use super::{Call, check, size};
use crate::{error::Result, format::Var};

/// The variables that convolution and pooling share. Each geometry has three, for depth, height and
/// width; a problem with fewer dimensions is given leading ones of size 1.
#[allow(missing_docs, reason = "the rest are as in `Conv` and `Pool`")]
pub mod variables {
    use crate::{
        format::Var,
        problem::schema::{Form, KeyDefault, Place, ShapeKey},
    };

    pub const BATCH: Var = Var(4);
    pub const CHANNELS: Var = Var(5);
    /// As it is stored, before any upsampling.
    pub const INPUT: [Var; 3] = [Var(6), Var(7), Var(8)];
    pub const WINDOW: [Var; 3] = [Var(9), Var(10), Var(11)];
    pub const STRIDE: [Var; 3] = [Var(12), Var(13), Var(14)];
    /// That in front of the input. Each operation has its own variables for how much more there is behind it.
    pub const PADDING: [Var; 3] = [Var(15), Var(16), Var(17)];
    pub const DILATION: [Var; 3] = [Var(18), Var(19), Var(20)];
    pub const OUTPUT: [Var; 3] = [Var(21), Var(22), Var(23)];
    /// The products of `INPUT`, `WINDOW` and `OUTPUT`. Each is below 2^31, the last even times `BATCH`.
    pub const INPUT_PIXELS: Var = Var(24);
    pub const TAPS: Var = Var(25);
    pub const OUTPUT_PIXELS: Var = Var(26);
    /// The power of two up to 16 that divides the buffer's address.
    pub const ALIGN_INPUT: Var = Var(27);
    pub const ALIGN_OUTPUT: Var = Var(28);

    pub(crate) const BATCH_KEY: ShapeKey = ShapeKey::count("batch", BATCH, KeyDefault::Value(1));
    pub(crate) const CHANNELS_KEY: ShapeKey =
        ShapeKey::count("channels", CHANNELS, KeyDefault::Required { example: "64" });
    pub(crate) const SIZE_KEY: ShapeKey =
        ShapeKey::axes("size", INPUT, 1, KeyDefault::Required { example: "[56, 56]" });
    pub(crate) const PADDING_KEY: ShapeKey = ShapeKey::axes("padding", PADDING, 0, KeyDefault::Value(0));
    pub(crate) const DILATION_KEY: ShapeKey = ShapeKey::axes("dilation", DILATION, 1, KeyDefault::Value(1));

    pub(crate) const fn padding_end_key(extra_padding: [Var; 3]) -> ShapeKey {
        let place = Place::Excess { vars: extra_padding, over: PADDING };
        ShapeKey { name: "padding_end", form: Form::Geometry, place, default: KeyDefault::Unset }
    }

    /// The names of all variables up to the last of these, followed by an operation's `own`.
    pub(crate) const fn names<const N: usize>(own: &[&'static str]) -> [&'static str; N] {
        #[rustfmt::skip]
        const SHARED: [&str; 29] = [
            "multiprocessors", "shared_bytes", "workspace_limit", "is_prepared", "batch", "channels",
            "input_d", "input_h", "input_w", "window_d", "window_h", "window_w", "stride_d", "stride_h", "stride_w",
            "padding_d", "padding_h", "padding_w", "dilation_d", "dilation_h", "dilation_w",
            "output_d", "output_h", "output_w", "input_pixels", "taps", "output_pixels", "align_input", "align_output",
        ];
        let mut names = [""; N];
        let (shared, rest) = names.split_at_mut(SHARED.len());
        shared.copy_from_slice(&SHARED);
        rest.copy_from_slice(own);
        names
    }
}

/// A list as the caller gave it. It is checked when the problem is planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sizes {
    len: usize,
    values: [u64; 5],
}

impl Sizes {
    pub fn new(sizes: &[usize]) -> Self {
        let mut values = [0; 5];
        values.iter_mut().zip(sizes).for_each(|(value, size)| *value = *size as u64);
        Self { len: sizes.len(), values }
    }

    /// The two leading extents of a tensor's shape, and the spatial ones.
    pub fn split_shape(self, what: &'static str) -> Result<([u64; 2], Self)> {
        check(
            (3..=5).contains(&self.len),
            what,
            self.len as u64,
            "3 to 5: two, then one to three spatial ones",
        )?;
        let [first, second, a, b, c] = self.values;
        Ok(([first, second], Self { len: self.len - 2, values: [a, b, c, 0, 0] }))
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn first(self) -> u64 {
        let [first, ..] = self.values;
        first
    }

    /// The first value that is not this one.
    pub fn other_than(self, usual: u64) -> Option<u64> {
        self.values.into_iter().take(self.len).find(|&value| value != usual)
    }

    pub fn product(self) -> u64 {
        self.values.into_iter().take(self.len).fold(1, u64::saturating_mul)
    }

    /// One value for depth, height and width, with `neutral` for those that the problem lacks.
    fn per_dimension(self, rank: usize, neutral: u64, [what, count]: [&'static str; 2]) -> Result<[u64; 3]> {
        check(
            self.len == 1 || self.len == rank,
            count,
            self.len as u64,
            "1, or one for each spatial dimension",
        )?;
        let mut values = [neutral; 3];
        let given = self.values.into_iter().take(self.len).rev().cycle().take(rank);
        for (value, given) in values.iter_mut().rev().zip(given) {
            check(given >= neutral, what, given, "at least 1")?;
            *value = size(what, given)?;
        }
        Ok(values)
    }
}

/// How a window moves over an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Window {
    /// Batch, channels and the spatial extents.
    pub input: Sizes,
    pub stride: Sizes,
    pub padding: Sizes,
    /// That behind the input, unless it is as in front.
    pub padding_end: Option<Sizes>,
    pub dilation: Sizes,
    pub upsample: Sizes,
    pub ceil_mode: bool,
    /// If the window slides over the output instead, what is added to the end of that.
    pub output_padding: Option<Sizes>,
}

/// A window that is known to fit.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub batch: u64,
    pub channels: u64,
    pub rank: usize,
    pub axes: [Axis; 3],
    pub input_pixels: u64,
    pub taps: u64,
    pub output_pixels: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Axis {
    input: u64,
    /// Of adaptive windows, the longest.
    pub window: u64,
    pub stride: u64,
    pub padding: u64,
    pub padding_end: u64,
    pub dilation: u64,
    pub upsample: u64,
    pub output_padding: u64,
    pub output: u64,
}

impl Axis {
    /// From the window's first tap to its last.
    pub fn reach(&self) -> u64 {
        self.dilation * (self.window - 1) + 1
    }

    fn fit(mut self, ceil_mode: bool) -> Result<Self> {
        let input = self.input * self.upsample;
        // Kernels divide by the factor with a 32-bit reciprocal.
        size("an upsampled extent times its factor", input.saturating_mul(self.upsample))?;
        let padded = size("a padded extent of the input", input + self.padding + self.padding_end)?;
        let overhang = if ceil_mode { self.stride - 1 } else { 0 };
        let reach = size("the window's extent", self.reach())?;
        check(reach <= padded + overhang, "the window's extent", reach, "at most the padded input's")?;
        self.output = (padded + overhang - reach) / self.stride + 1;
        // No window may start in the padding behind the input.
        self.output -= u64::from(ceil_mode && (self.output - 1) * self.stride >= input + self.padding);
        Ok(self)
    }

    /// Covers the input with so many windows. Number `i` runs from `i * input / output`, rounded down, to where the
    /// next starts, rounded up.
    fn adapt(self, output: u64) -> Self {
        let latest_fraction = output - greatest_divisor(self.input, output);
        let window = (self.input + latest_fraction).div_ceil(output);
        Self { window, stride: self.input / output, output, ..self }
    }

    /// Whether adaptive windows are all equally long and equally far apart.
    pub fn is_regular(&self) -> bool {
        self.stride > 0 && self.input % self.output <= 1
    }

    /// Whether the last window hangs over the end of the padding, as only ceil mode lets it.
    pub fn overhangs(&self) -> bool {
        (self.output - 1) * self.stride + self.reach() > self.input + self.padding + self.padding_end
    }

    /// Each pixel of the input adds its window to the output, of which the padding is then cut off.
    fn spread(mut self) -> Result<Self> {
        let Self { input, stride, padding, padding_end, dilation, output_padding, .. } = self;
        let rule = "less than the stride or the dilation";
        check(output_padding < stride.max(dilation), "the output padding", output_padding, rule)?;
        let reach = size("the window's extent", self.reach())?;
        let whole = size("an extent of the output", (input - 1) * stride + reach + output_padding)?;
        let cut = padding + padding_end;
        check(cut < whole, "the padding at both ends", cut, "less than the output's extent without it")?;
        self.output = whole - cut;
        Ok(self)
    }
}

/// That two numbers have in common.
pub(super) fn greatest_divisor(a: u64, b: u64) -> u64 {
    a.checked_rem(b).map_or(a, |rest| greatest_divisor(b, rest))
}

macro_rules! per_dimension {
    ($sizes:expr, $rank:expr, $neutral:literal, $what:literal) => {
        $sizes.per_dimension($rank, $neutral, [$what, concat!("the number of values for ", $what)])?
    };
}

impl Window {
    pub fn new(input: &[usize]) -> Self {
        let [zero, one] = [0, 1].map(|value| Sizes::new(&[value]));
        Self {
            input: Sizes::new(input),
            stride: one,
            padding: zero,
            padding_end: None,
            dilation: one,
            upsample: one,
            ceil_mode: false,
            output_padding: None,
        }
    }

    pub fn spatial(&self) -> Result<([u64; 2], Sizes)> {
        self.input.split_shape("the number of the input's dimensions")
    }

    /// Fits a window of these extents.
    pub fn fit(&self, window: Sizes) -> Result<Geometry> {
        let ([batch, channels], spatial) = self.spatial()?;
        let rank = spatial.len;
        let lists = [
            per_dimension!(spatial, rank, 1, "an extent of the input"),
            per_dimension!(window, rank, 1, "the window"),
            per_dimension!(self.stride, rank, 1, "the stride"),
            per_dimension!(self.padding, rank, 0, "the padding"),
            per_dimension!(self.padding_end.unwrap_or(self.padding), rank, 0, "the padding at the end"),
            per_dimension!(self.dilation, rank, 1, "the dilation"),
            per_dimension!(self.upsample, rank, 1, "the upsampling"),
            per_dimension!(self.output_padding.unwrap_or(Sizes::new(&[0])), rank, 0, "the output padding"),
        ];
        let axis = |pick: fn([u64; 3]) -> u64| {
            let [input, window, stride, padding, padding_end, dilation, upsample, output_padding] =
                lists.map(pick);
            let axis = Axis {
                input,
                window,
                stride,
                padding,
                padding_end,
                dilation,
                upsample,
                output_padding,
                output: 0,
            };
            if self.output_padding.is_some() { axis.spread() } else { axis.fit(self.ceil_mode) }
        };
        let axes = [axis(|[d, _, _]| d)?, axis(|[_, h, _]| h)?, axis(|[_, _, w]| w)?];
        Geometry::new([batch, channels], rank, axes)
    }

    /// Fits as many windows as give an output of these extents.
    pub fn adapt(&self, output: Sizes) -> Result<Geometry> {
        let Geometry { batch, channels, rank, axes: [d, h, w], .. } = self.fit(self.spatial()?.1)?;
        let [depth, height, width] = per_dimension!(output, rank, 1, "the adaptive output's extent");
        Geometry::new([batch, channels], rank, [d.adapt(depth), h.adapt(height), w.adapt(width)])
    }
}

impl Geometry {
    fn new([batch, channels]: [u64; 2], rank: usize, axes: [Axis; 3]) -> Result<Self> {
        let product =
            |what, of: fn(&Axis) -> u64| size(what, axes.iter().map(of).fold(1, u64::saturating_mul));
        let geometry = Self {
            batch: size("the batch", batch)?,
            channels: size("the number of channels", channels)?,
            rank,
            axes,
            input_pixels: product("the number of pixels in one input", |axis| axis.input)?,
            taps: product("the number of the window's taps", |axis| axis.window)?,
            output_pixels: product("the number of pixels in one output", |axis| axis.output)?,
        };
        size("the number of pixels in all outputs", batch * geometry.output_pixels)?;
        Ok(geometry)
    }

    /// The output's shape, channels second.
    pub fn output_shape(&self, channels: u64) -> Vec<usize> {
        let spatial = self.axes.iter().skip(3 - self.rank).map(|axis| axis.output);
        [self.batch, channels].into_iter().chain(spatial).map(|extent| extent as usize).collect()
    }

    /// Whether the padding differs at the two ends of an axis.
    pub fn is_uneven(&self) -> bool {
        self.axes.iter().any(|axis| axis.padding != axis.padding_end)
    }

    pub fn set_each(&self, call: &mut Call, vars: [Var; 3], of: fn(&Axis) -> u64) {
        vars.into_iter().zip(&self.axes).for_each(|(var, axis)| call.set(var, of(axis)));
    }

    pub fn lower_extra_padding(&self, call: &mut Call, vars: [Var; 3]) {
        for (var, axis) in vars.into_iter().zip(&self.axes) {
            call.frame.set(var, axis.padding_end as i64 - axis.padding as i64);
        }
    }

    /// Sets the variables that all operations with a window have.
    pub fn lower(&self, call: &mut Call) {
        use variables::*;
        let mut set_each = |vars, of| self.set_each(call, vars, of);
        set_each(INPUT, |axis| axis.input);
        set_each(WINDOW, |axis| axis.window);
        set_each(STRIDE, |axis| axis.stride);
        set_each(PADDING, |axis| axis.padding);
        set_each(DILATION, |axis| axis.dilation);
        set_each(OUTPUT, |axis| axis.output);
        call.set(BATCH, self.batch);
        call.set(CHANNELS, self.channels);
        call.set(INPUT_PIXELS, self.input_pixels);
        call.set(TAPS, self.taps);
        call.set(OUTPUT_PIXELS, self.output_pixels);
    }
}
