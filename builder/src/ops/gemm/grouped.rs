//! The kind of grouped products, its flags, and what its offsets mean.

use std::{ops::Range, path::PathBuf};

use kernelpack::{
    DType, Gemm, Layout, Pack,
    format::{Call, gemm as var, gemm::Variant},
};
use rand::{RngExt, SeedableRng, seq::SliceRandom};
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

/// The groups of a timed call that have rows. It is 1 for a call without groups.
pub(super) fn occupied(call: &Call) -> i64 {
    call.frame.get(var::GROUPS).min(call.frame.get(var::M)).max(1)
}

/// Those of a timed call. As the cost model assumes, as many groups as can be get a row, and the other rows go to any.
fn timed_offsets(rows: i32, groups: i32) -> Vec<i32> {
    let (mut rng, mut sizes) = (ChaCha8Rng::seed_from_u64(0), vec![0; groups as usize]);
    sizes.iter_mut().take(rows as usize).for_each(|size| *size = 1);
    sizes.shuffle(&mut rng);
    // So many rows at a time that a huge m costs no more than a large one.
    let share = (rows >> 20) + 1;
    for first in (groups..rows).step_by(share as usize) {
        sizes[rng.random_range(0..groups) as usize] += share.min(rows - first);
    }
    let ends = sizes.into_iter().scan(0, |end, size| {
        *end += size;
        Some(*end)
    });
    [0].into_iter().chain(ends).collect()
}

/// See [`BuiltIn::indices`](crate::operation::BuiltIn::indices).
pub(super) fn offsets(call: &Call, rng: Option<&mut ChaCha8Rng>) -> Vec<i32> {
    let [rows, groups] = [var::M, var::GROUPS].map(|var| call.frame.get(var) as i32);
    let Some(rng) = rng else { return timed_offsets(rows, groups) };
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

#[cfg(test)]
mod tests {
    use super::timed_offsets;

    #[test]
    fn a_timed_call_has_all_its_rows_in_as_many_groups_as_can_be() {
        for (rows, groups) in [(0, 3), (8, 256), (128, 128), (300, 128), (i32::MAX, 2)] {
            let offsets = timed_offsets(rows, groups);
            assert!(offsets.is_sorted() && offsets[0] == 0 && offsets[groups as usize..] == [rows]);
            let occupied = offsets.windows(2).filter(|ends| ends[0] < ends[1]).count();
            assert_eq!(occupied, rows.min(groups) as usize);
        }
    }
}
