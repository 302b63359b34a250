//! From timings and kept kernels to dispatch tables.

use kernelpack::format::{Evidence, Node, Pin, Table, Tree};
use rayon::prelude::*;

use super::{evidence, finalists::SignatureTables, machine_code::Use};
use crate::{
    Result,
    input::gpu::properties,
    learn::fit::{self, Dataset, Score},
    operation::{Candidate, Operation},
    pipeline::{
        profile::Profile,
        sweep::{Origin, Swept, fastest},
    },
};

/// A table, with the candidate behind each of its configurations. Those still number their kernels as their
/// recipes do.
#[derive(Clone)]
pub(super) struct Fitted {
    /// An index into the profile's GPUs.
    pub gpu: usize,
    pub table: Table,
    pub candidates: Vec<Candidate>,
}

impl Fitted {
    /// Each kernel that it launches, on its GPU.
    pub fn uses(&self, profile: &Profile) -> impl Iterator<Item = Use> {
        let capability = properties(&profile.gpus[self.gpu]).capability;
        self.candidates.iter().flat_map(|one| &one.recipe.kernels).map(move |&kernel| (kernel, capability))
    }
}

/// A table for each of the signature's GPUs, with its regret on the profile's own shapes when they are held out.
pub(super) fn fit_tables(profile: &Profile, signature: &SignatureTables) -> Result<Vec<Fitted>> {
    let fit_table = |(gpu, swept): &(usize, Swept)| {
        let kept: Vec<_> = signature.kept_columns(swept).collect();
        let outside = swept.outside_shape(&profile.model(*gpu));
        let outside = outside.and_then(|shape| fastest(&shape, kept.iter().copied()));
        let dataset = Dataset { outside: Vec::from_iter(outside), ..swept.dataset.clone() };
        let tree =
            fit::fit(&dataset, &signature.kept, &profile.tree).map_err(|error| error.at(&swept.subject))?;
        Ok((assemble(signature.job.operation.as_ref(), *gpu, swept, tree, &kept), dataset))
    };
    let (mut fitted, datasets): (Vec<_>, _) =
        signature.tables.par_iter().map(fit_table).collect::<Result<_>>()?;
    let scores = fit::held_out(&signature.pool_of(datasets), signature.kept.len(), &profile.tree)?;
    for ((scores, (_, swept)), Fitted { table, .. }) in
        scores.into_iter().zip(&signature.tables).zip(&mut fitted)
    {
        let scores = against_the_best_known(scores, swept);
        table.held_out_regret = fit::summarise(&scores);
        table.evidence.losses = evidence::losses(&scores);
    }
    Ok(fitted)
}

/// The fitter knows only the pool. Without a rival to go by, there are no scores.
fn against_the_best_known(scores: Vec<Score>, swept: &Swept) -> Vec<Score> {
    let Some(handicaps) = swept.handicaps() else { return Vec::new() };
    let own = scores
        .into_iter()
        .filter(|score| matches!(swept.origins[score.shape], Origin::Listed | Origin::Pinned));
    own.map(|score| Score { regret: score.regret * handicaps[score.shape], ..score }).collect()
}

/// Adds the pins, and keeps only the configurations that they or the tree can choose.
fn assemble(operation: &dyn Operation, gpu: usize, swept: &Swept, mut tree: Tree, kept: &[usize]) -> Fitted {
    let variables = operation.names().shape;
    let pin = |shape: &fit::Shape| {
        let configuration = fastest(shape, kept.iter().copied())? as u16;
        Some(Pin { shape: variables.iter().map(|&var| shape.frame.get(var)).collect(), configuration })
    };
    let mut pins: Vec<_> = swept.dataset.shapes.iter().filter(|shape| shape.pinned).filter_map(pin).collect();

    let samples = evidence::samples(swept, variables, &tree, kept);

    let leaves = tree.nodes.iter_mut().flat_map(|node| match node {
        Node::Leaf(ranking) => &mut ranking[..],
        Node::Split { .. } => &mut [],
    });
    let mut references: Vec<&mut u16> =
        leaves.chain(&mut tree.robust).chain(pins.iter_mut().map(|pin| &mut pin.configuration)).collect();
    let mut columns: Vec<u16> = references.iter().map(|column| **column).collect();
    columns.sort_unstable();
    columns.dedup();
    references
        .iter_mut()
        .for_each(|column| **column = columns.partition_point(|other| other < column) as u16);

    let candidates: Vec<_> =
        columns.iter().map(|&column| swept.candidates[usize::from(column)].clone()).collect();
    let table = Table {
        contract: operation.contract(),
        configurations: candidates.iter().map(|candidate| candidate.recipe.configuration.clone()).collect(),
        tree,
        shape: variables.to_vec(),
        pins,
        source: swept.subject.source,
        swept_shapes: swept.origins.len() as u32,
        held_out_regret: None,
        fingerprint: None,
        evidence: Evidence { losses: Vec::new(), ladder: evidence::ladder(swept, &columns), samples },
    };
    Fitted { gpu, table, candidates }
}
