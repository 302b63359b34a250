//! The kind of grouped products, its flags, and what its offsets mean.

use std::{ops::Range, path::PathBuf};

use kernelpack::{
    DType, Gemm, Layout, Pack,
    format::{Call, gemm as var, gemm::Variant},
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    LAYOUT, Product, flags,
    shared_flags::{Files, Settings},
};
use crate::{
    Result,
    input::array::Array,
    operation::{self, Arrays, Catalogue, Flags, ShapeFormat, Subcommand, reference::Inputs},
};

pub(in crate::ops) static GROUPED_KIND: Catalogue = Catalogue {
    shapes: ShapeFormat::of(&var::GROUPED_SCHEMA, &["m", "n", "k", "groups"], &[LAYOUT]),
    takes: |dtype| !Variant::Grouped.outputs(dtype).is_empty(),
    operations: |dtype| Product::all(dtype, [Variant::Grouped]),
    by_sizes: &[Subcommand::new::<BySizes>("grouped-gemm")],
    by_arrays: &[Subcommand::new::<ByArrays>("grouped-gemm")],
};

/// Each group of A's rows times a transposed B of its own
#[derive(clap::Args)]
struct BySizes {
    /// The sizes, where M counts the rows of all groups
    #[arg(long, value_name = "M,N,K,GROUPS", value_parser = flags::shape)]
    shape: [usize; 4],
    /// The type of A and B
    #[arg(long)]
    dtype: DType,
    #[command(flatten)]
    settings: Settings,
}

/// Each group of A's rows times a transposed B of its own
#[derive(clap::Args)]
struct ByArrays {
    /// B, as [groups, n, k]
    #[arg(long, value_name = "B.npy")]
    b: PathBuf,

    /// The first row of each group, and then the end of the last
    #[arg(long, value_name = "OFFSETS.npy")]
    offsets: PathBuf,

    #[command(flatten)]
    files: Files,
}

impl Flags for BySizes {
    type Described = Call;

    fn read(self, _: &Pack) -> Result<Call> {
        let [m, n, k, groups] = self.shape;
        operation::lower(
            &self.settings.apply(Gemm::new(self.dtype, m, n, k).layout(Layout::NT).grouped(groups)),
        )
    }
}

impl Flags for ByArrays {
    type Described = Arrays;

    fn read(self, _: &Pack) -> Result<Arrays> {
        let (a, b) = (self.files.read_a()?, Array::read(&self.b)?);
        let [groups, n, k] = b.axes("groups, n, k")?;
        if k != a.k {
            return Err(b.error(format_args!(
                "it is [groups, n, k] with k = {k}, but {} has k = {}",
                a.array.name, a.k
            )));
        }
        let gemm = Gemm::new(a.dtype, a.m, n, k).layout(Layout::NT);
        self.files.arrays((a, b), (gemm, n), Some((groups, &self.offsets)))
    }
}

/// See [`BuiltIn::indices`](crate::operation::BuiltIn::indices). A timed call's rows each go to any group.
pub(super) fn offsets(call: &Call, rng: Option<&mut ChaCha8Rng>) -> Vec<i32> {
    let [rows, groups] = [var::M, var::GROUPS].map(|var| call.frame.get(var) as i32);
    let Some(rng) = rng else {
        let (mut rng, mut offsets) = (ChaCha8Rng::seed_from_u64(0), vec![0; groups as usize + 1]);
        // So many rows at a time that a huge m costs no more than a large one.
        let share = (rows >> 20) + 1;
        for first in (0..rows).step_by(share as usize) {
            offsets[rng.random_range(1..=groups) as usize] += share.min(rows - first);
        }
        (1..offsets.len()).for_each(|group| offsets[group] += offsets[group - 1]);
        return offsets;
    };
    let mut offsets = Vec::from_iter((0..=groups).map(|_| rng.random_range(0..=rows)));
    offsets.sort_unstable();
    // The ends may leave a row out, or lie outside. One offset in between may fall.
    offsets[0] = [0, 0, 1, -1, i32::MIN][rng.random_range(0..5u32) as usize];
    offsets[groups as usize] = [rows, rows, rows - 1, rows + 1, i32::MAX][rng.random_range(0..5u32) as usize];
    if groups > 2 && rng.random() {
        offsets[rng.random_range(2..groups) as usize] = rng.random_range(-3..=offsets[1]);
    }
    offsets
}

/// The rows of each group. Without groups, all are the first's.
pub(super) fn rows(call: &Call, inputs: Inputs) -> Vec<Range<usize>> {
    let [rows, groups] = [var::M, var::GROUPS].map(|var| call.frame.get(var) as usize);
    let offset = |index| {
        // Without groups, that place may have another operand.
        (groups > 0)
            .then(|| (inputs.read)(var::OFFSETS, index))
            .flatten()
            .map(|offset| rows.min(offset as usize))
    };
    let mut end = offset(0).unwrap_or(0);
    let own = |group: usize| {
        let start = end;
        end = end.max(offset(group + 1).unwrap_or(rows));
        start..end
    };
    (0..groups.max(1)).map(own).collect()
}
