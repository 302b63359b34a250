//! Tiles of a convolution's input, gathered as if it had been unrolled into a matrix.
//!
//! With channels last, a thread copies one vector of channels for each of several pixels. With channels first it
//! copies several terms of one pixel. Either way its pixels stay fixed while its terms move on.

use kernelpack::format::{Pointer, Value, conv as call};

use super::{
    Loader, Panel, Source, im2col,
    window::{NEVER, OffsetAndMask, Term, Window},
};
use crate::{
    launch::{
        draft::{Draft, constant, of},
        geometry::{CHANNELS, GROUP_CHANNELS, Geometry, INPUT_PIXELS, OUTPUT_PIXELS, per_dimension},
        parameters::KernelParameters,
    },
    ptx::{GlobalAddress, Mut, Param, Reg},
    tiled::{
        phase::{self, Phase},
        scheduler::{self, Place},
        tile::OperandTile,
    },
};

const INPUT: Param<u64> = Param::new("input");
/// The digits of the distance between a thread's terms.
const TERM_STEP: [Param<u32>; 4] = [
    Param::new("term_step_0"),
    Param::new("term_step_1"),
    Param::new("term_step_2"),
    Param::new("term_step_3"),
];
const UPSAMPLED: [Param<u32>; 3] = per_dimension!("upsampled");
/// 2^31 over the upsampling factor, rounded up.
const RECIPROCAL: [Param<u32>; 3] = per_dimension!("reciprocal");
/// An [`OffsetAndMask`] for each pixel of one output, and one for each vector of terms.
pub const TABLES: [Param<u64>; 2] = [Param::new("pixel_table"), Param::new("term_table")];
pub const ENTRY_BYTES: u32 = 8;

/// How a thread finds its elements. None of these divides in the main loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Gather {
    /// By coordinates, in 64 bits. It takes every window and every size, and upsamples.
    General,
    /// By 32-bit offsets and bit masks that each block computes for itself.
    Counted,
    /// By the same offsets and masks, read from tables.
    Tabled,
    /// It does not: TMA does, in its [`im2col`] mode.
    Im2col,
}

/// Where a product has the output's pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pixels {
    /// In its rows, which run on through all images. The input is A, and the output has its channels last.
    Rows,
    /// In its columns, with a product for each image. The input is B, and the output has its channels first.
    Columns,
    /// In its rows, but only those of one [`phase`] of a transposed convolution. The output has either layout.
    Phases,
}

/// What a launch passes for the parameters above.
#[derive(Clone, Copy, Default)]
pub struct Arguments {
    pub input: Pointer,
    pub geometry: Geometry,
    /// For [`Gather::Im2col`].
    pub is_volume: Value,
    /// Of the output, for [`Pixels::Phases`].
    pub has_channels_last: Value,
    term_step: [Value; 4],
    upsampled: [Value; 3],
    reciprocal: [Value; 3],
    pub tables: [Pointer; 2],
}

impl Arguments {
    /// All but those for only one way to gather, or one place of the pixels.
    pub fn new(draft: &mut Draft, kind: Gather, share: Share, input: Pointer, geometry: Geometry) -> Self {
        let mut arguments = Self { input, geometry, ..Self::default() };
        if share.is_told_its_step(kind) {
            let mut rest = constant(share.term_step());
            let [a, b, c] =
                share.window(None).radices(geometry.group_channels, geometry.window).map(|radix| {
                    let digit = draft.argument(rest % radix);
                    rest = draft.argument(rest / radix);
                    digit
                });
            arguments.term_step = [a, b, c, rest];
        }
        if kind == Gather::General {
            arguments.upsampled =
                [0, 1, 2].map(|axis| draft.argument(geometry.input[axis] * call::UPSAMPLE[axis]));
            arguments.reciprocal = call::UPSAMPLE.map(|factor| draft.argument(of(1 << 31).ceil_div(factor)));
        }
        arguments
    }

    pub fn add_to(&self, parameters: KernelParameters, kind: Gather, share: Share) -> KernelParameters {
        let mut parameters = self.geometry.add_to(parameters.pointer(INPUT, self.input));
        if share.is_told_its_step(kind) {
            parameters = parameters.ints(TERM_STEP, self.term_step);
        }
        if share.pixels == Pixels::Phases {
            parameters = phase::add_to(parameters, self.has_channels_last);
        }
        match kind {
            Gather::General => parameters.ints(UPSAMPLED, self.upsampled).ints(RECIPROCAL, self.reciprocal),
            Gather::Counted => parameters,
            Gather::Im2col => parameters.int(im2col::IS_VOLUME, self.is_volume),
            Gather::Tabled => {
                parameters.pointer(TABLES[0], self.tables[0]).pointer(TABLES[1], self.tables[1])
            }
        }
    }
}

/// What gathering costs a thread beyond what a dense operand does.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub registers: u32,
    /// Before the main loop, and in each K step.
    pub instructions: [u32; 2],
}

/// Which vectors of each tile a thread copies.
#[derive(Clone, Copy)]
pub struct Share {
    pub tile: OperandTile,
    pub width_bytes: u32,
    pub threads: u32,
    pub pixels: Pixels,
}

impl Share {
    fn window(self, phase: Option<Phase>) -> Window {
        Window { channels_last: self.tile.k_major, phase }
    }

    /// Whether the launch gives [`TERM_STEP`]. Each phase has its own.
    fn is_told_its_step(self, kind: Gather) -> bool {
        matches!(kind, Gather::General | Gather::Counted) && self.pixels != Pixels::Phases
    }

    /// The elements in a vector.
    pub fn vector(self) -> u32 {
        self.width_bytes / self.tile.element_bytes()
    }

    fn vectors_per_row(self) -> u32 {
        self.tile.row_bytes() / self.width_bytes
    }

    /// The rows that the block copies at once.
    fn row_step(self) -> u32 {
        self.threads / self.vectors_per_row()
    }

    /// How many pixels a thread has, and how many terms in each tile. One of the two is 1.
    fn counts(self) -> (u32, u32) {
        let copies = (self.tile.bytes() / self.width_bytes).div_ceil(self.threads);
        if self.tile.k_major { (copies, 1) } else { (1, copies) }
    }

    /// From one of a thread's terms to its next, within a tile or across two.
    fn term_step(self) -> u32 {
        self.tile.depth / self.counts().1
    }

    pub fn cost(self, kind: Gather) -> Cost {
        let (pixels, terms) = self.counts();
        // A division takes about 20 instructions, and a mask 4 for each tap along a dimension.
        let (registers, [per_pixel, once], [per_term, per_copy]) = match kind {
            Gather::General => (3 * pixels + 12, [60, 100], [13, 22]),
            Gather::Counted => (7, [90, 140], [22, 2]),
            Gather::Tabled => (2 * terms + 4, [20, 30], [3, 2]),
            // The producer does it all, beside the warps that multiply.
            Gather::Im2col => return Cost::default(),
        };
        // A phase's window is in registers, and finding it takes some 20 divisions.
        let (phase_registers, finding) = if self.pixels == Pixels::Phases { (12, 450) } else { (0, 0) };
        Cost {
            registers: registers + phase_registers,
            instructions: [pixels * per_pixel + once + finding, terms * (per_term + pixels * per_copy)],
        }
    }
}

/// One of a tile's pixels.
pub(super) struct Pixel {
    pub image: Reg<u32>,
    /// Its index in that image's output.
    pub index: Reg<u32>,
}

impl Pixel {
    /// That in a row or a column of the product which has the tile at `place`.
    pub fn new(pixels: Pixels, place: Place, position: Reg<u32>) -> Self {
        let (image, index) = match pixels {
            Pixels::Rows | Pixels::Phases => position.div_rem(OUTPUT_PIXELS.load()),
            Pixels::Columns => (place.batch, position),
        };
        Self { image, index }
    }
}

/// A thread's place in the input's tiles.
struct GatherCoords {
    share: Share,
    panel: Panel,
    /// Its first term within a tile.
    term: Reg<u32>,
    window: Window,
    /// The digits of the distance between its terms, unless the launch gives them.
    own_step: Option<[Reg<u32>; 4]>,
}

impl GatherCoords {
    fn advance(&self, term: &Term) {
        term.advance(self.own_step.unwrap_or_else(|| TERM_STEP.map(Param::load)));
    }

    /// Whether each of the thread's terms in the last tile exists.
    fn last_terms_exist(&self) -> Vec<Reg<bool>> {
        let terms = (0..self.share.counts().1).map(|index| self.term + index * self.share.term_step());
        terms.map(|term| term.lt(self.panel.last_tile_depth)).collect()
    }

    fn first_k(&self) -> Reg<u32> {
        self.panel.first_k + self.term
    }

    fn source(&self, address: Reg<u64>, is_valid: Reg<bool>) -> Source {
        Source {
            address: GlobalAddress::new(address),
            valid_bytes: is_valid.select(self.share.width_bytes, 0),
        }
    }
}

/// The loader for the tile at `place`. Past the last pixel, it gathers the last again.
pub fn loader(
    kind: Gather,
    share: Share,
    panel: Panel,
    (place, phase): (Place, Option<Phase>),
    thread: Reg<u32>,
) -> Box<dyn Loader> {
    let (row, vector) = (thread / share.vectors_per_row(), thread % share.vectors_per_row());
    let (position, term) = if share.tile.k_major { (row, vector * share.vector()) } else { (vector, row) };
    let last = panel.remaining.min(share.tile.extent) - 1;
    let pixel = |position: Reg<u32>| Pixel::new(share.pixels, place, panel.first + position);
    let pixels: Vec<_> =
        (0..share.counts().0).map(|copy| pixel((position + copy * share.row_step()).min(last))).collect();
    let window = share.window(phase);
    let own_step = phase.map(|_| window.digits(Reg::new(share.term_step())));
    let coords = GatherCoords { share, panel, term, window, own_step };
    let group = place.group.expect("a kernel that gathers has groups");
    match kind {
        Gather::General => Box::new(ByCoordinates::new(coords, &pixels, group)),
        Gather::Counted | Gather::Tabled => Box::new(ByOffsets::new(coords, kind, &pixels, group)),
        Gather::Im2col => unreachable!("a kernel whose threads copy has no TMA"),
    }
}

/// The address of a group's first element in an image.
fn group_start(share: Share, image: Reg<u32>, group: Reg<u32>) -> Reg<u64> {
    let (pixels, channel) = (INPUT_PIXELS.load(), group * GROUP_CHANNELS.load());
    let images = image.wide_mul_add(pixels, 0) * CHANNELS.load().widen();
    let element = channel.wide_mul_add(if share.tile.k_major { Reg::new(1) } else { pixels }, images);
    element.mul_add(u64::from(share.tile.element_bytes()), INPUT.load())
}

/// [`Gather::General`].
struct ByCoordinates {
    coords: GatherCoords,
    /// For each pixel, its group's start and its window's corner.
    pixels: Vec<(Reg<u64>, [Reg<u32>; 3])>,
    next: Term,
}

impl ByCoordinates {
    fn new(coords: GatherCoords, pixels: &[Pixel], group: Reg<u32>) -> Self {
        let pixel = |pixel: &Pixel| {
            (group_start(coords.share, pixel.image, group), coords.window.corner(pixel.index))
        };
        Self {
            pixels: pixels.iter().map(pixel).collect(),
            next: coords.window.term(coords.first_k()),
            coords,
        }
    }

    /// The sources for so many terms from `term` on, each of which may not exist.
    fn sources(&self, term: &Term, exist: Vec<Reg<bool>>) -> Vec<Source> {
        let (tile, mut sources) = (self.coords.share.tile, Vec::new());
        for exists in exist {
            let ((channel, _), shift) = (term.place(), term.shift());
            for (start, corner) in &self.pixels {
                let at = [0, 1, 2].map(|axis| corner[axis] + shift[axis]);
                let is_valid = (0..3).fold(exists, |valid, axis| valid & at[axis].lt(UPSAMPLED[axis].load()));
                let pixel =
                    Window::flatten([0, 1, 2].map(|axis| (at[axis] * 2).mul_high(RECIPROCAL[axis].load())));
                let element = match tile.k_major {
                    true => pixel.wide_mul_add(CHANNELS.load(), channel.widen()),
                    false => channel.wide_mul_add(INPUT_PIXELS.load(), pixel.widen()),
                };
                sources.push(
                    self.coords.source(element.mul_add(u64::from(tile.element_bytes()), *start), is_valid),
                );
            }
            self.coords.advance(term);
        }
        sources
    }
}

impl Loader for ByCoordinates {
    fn last_tile(&self) -> Vec<Source> {
        let term = self.coords.window.term(self.coords.first_k() + self.coords.panel.last_tile_k);
        self.sources(&term, self.coords.last_terms_exist())
    }

    fn next_tile(&self, exists: Reg<bool>) -> Vec<Source> {
        self.sources(&self.next, vec![exists; self.coords.share.counts().1 as usize])
    }

    fn has_holes(&self) -> bool {
        true
    }
}

/// [`Gather::Counted`] and [`Gather::Tabled`]. Offsets count from the image of the thread's first pixel.
struct ByOffsets {
    coords: GatherCoords,
    start: Reg<u64>,
    pixels: Vec<OffsetAndMask>,
    next: Terms,
}

enum Terms {
    Counted(Term),
    /// The next tile's entries are loaded a tile early, so that no copy waits for its address.
    Tabled {
        k: Mut<u32>,
        entries: Vec<[Mut<u32>; 2]>,
    },
}

impl ByOffsets {
    fn new(coords: GatherCoords, kind: Gather, pixels: &[Pixel], group: Reg<u32>) -> Self {
        let indices: Vec<_> = pixels.iter().map(|pixel| pixel.index).collect();
        let parts = if kind == Gather::Tabled {
            let entry = |index: &Reg<u32>| {
                GlobalAddress::new(index.wide_mul_add(ENTRY_BYTES, TABLES[0].load())).load(ENTRY_BYTES)
            };
            indices
                .iter()
                .map(entry)
                .map(|words| OffsetAndMask { offset: words[0], mask: words[1] })
                .collect()
        } else {
            coords.window.pixels(&indices)
        };
        let (first_image, image_elements) = (pixels[0].image, INPUT_PIXELS.load() * CHANNELS.load());
        let in_its_image = |(part, pixel): (OffsetAndMask, &Pixel)| OffsetAndMask {
            offset: (pixel.image - first_image).mul_add(image_elements, part.offset),
            ..part
        };
        Self {
            start: group_start(coords.share, first_image, group),
            pixels: parts.into_iter().zip(pixels).map(in_its_image).collect(),
            next: Terms::new(kind == Gather::Tabled, &coords, coords.first_k()),
            coords,
        }
    }

    fn sources(&self, terms: &Terms, exist: Vec<Reg<bool>>) -> Vec<Source> {
        let mut sources = Vec::new();
        for (term, exists) in terms.take(&self.coords).into_iter().zip(exist) {
            let mask = exists.select(term.mask, NEVER);
            sources.extend(self.pixels.iter().map(|pixel| {
                let address = (pixel.offset + term.offset)
                    .wide_mul_add(self.coords.share.tile.element_bytes(), self.start);
                self.coords.source(address, (pixel.mask & mask).eq(0))
            }));
        }
        sources
    }
}

impl Terms {
    fn new(is_tabled: bool, coords: &GatherCoords, k: Reg<u32>) -> Self {
        if !is_tabled {
            return Self::Counted(coords.window.term(k));
        }
        let share = coords.share;
        let entries: Vec<_> = (0..share.counts().1).map(|_| [0, NEVER].map(Mut::new)).collect();
        load_entries(share, k, &entries);
        Self::Tabled { k: Mut::new(k), entries }
    }

    /// The thread's terms in one tile. Afterwards this stands at the next tile.
    fn take(&self, coords: &GatherCoords) -> Vec<OffsetAndMask> {
        let share = coords.share;
        match self {
            Self::Counted(term) => {
                let take = |_| {
                    let current = term.offset_and_mask();
                    coords.advance(term);
                    current
                };
                (0..share.counts().1).map(take).collect()
            }
            Self::Tabled { k, entries } => {
                let parts = entries
                    .iter()
                    .map(|[offset, mask]| OffsetAndMask { offset: Reg::new(*offset), mask: Reg::new(*mask) });
                let parts = parts.collect();
                k.increase(share.tile.depth);
                load_entries(share, k.get(), entries);
                parts
            }
        }
    }
}

/// Loads those of a thread's entries from `k` on that the table has.
fn load_entries(share: Share, k: Reg<u32>, entries: &[[Mut<u32>; 2]]) {
    let first = GlobalAddress::new((k / share.vector()).wide_mul_add(ENTRY_BYTES, TABLES[1].load()));
    let remaining = scheduler::K.load().saturating_sub(k);
    for (entry, distance) in entries.iter().zip((0..).step_by(share.term_step() as usize)) {
        (first + distance * ENTRY_BYTES).reload_if(remaining.gt(distance), ENTRY_BYTES, entry);
    }
}

impl Loader for ByOffsets {
    fn last_tile(&self) -> Vec<Source> {
        let k = self.coords.first_k() + self.coords.panel.last_tile_k;
        let terms = Terms::new(matches!(self.next, Terms::Tabled { .. }), &self.coords, k);
        self.sources(&terms, self.coords.last_terms_exist())
    }

    fn next_tile(&self, exists: Reg<bool>) -> Vec<Source> {
        self.sources(&self.next, vec![exists; self.coords.share.counts().1 as usize])
    }

    fn has_holes(&self) -> bool {
        true
    }
}
