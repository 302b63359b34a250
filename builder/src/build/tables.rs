//! From timings and kept kernels to dispatch tables.

use kernelpack::format::{Evidence, Node, Pin, Table, Tree};
use rayon::prelude::*;

use super::{evidence, finalists::Signature};
use crate::{
    Result, fit,
    operation::{Candidate, Operation},
    profile::Profile,
    sweep::{Origin, Swept, fastest},
    timing::Model,
};

/// A table, with the candidate behind each of its configurations. Those still number their kernels as their
/// recipes do.
#[derive(Clone)]
pub(super) struct Fitted {
    pub table: Table,
    pub candidates: Vec<Candidate>,
}

/// A table for each of the signature's GPUs. None has its regret yet.
pub(super) fn fit_tables(profile: &Profile, signature: &Signature) -> Result<Vec<Fitted>> {
    let operation = signature.job.operation.as_ref();
    let fit_table = |(gpu, swept): &(usize, Swept)| {
        let columns = 0..swept.candidates.len();
        let kept = columns.filter(|&column| signature.kept.contains(&swept.dataset.configs[column].kernel));
        let kept: Vec<_> = kept.collect();
        let mut dataset = swept.dataset.clone();
        dataset.outside.extend(outside(operation, &profile.model(*gpu), swept, &kept)?);
        let tree =
            fit::fit(&dataset, &signature.kept, &profile.tree).map_err(|error| error.at(&swept.subject))?;
        Ok(assemble(operation, swept, tree, &kept))
    };
    signature.tables.par_iter().map(fit_table).collect()
}

/// Gives each of the signature's tables its regret on the profile's own shapes when they are held out.
pub(super) fn score(profile: &Profile, signature: &Signature, fitted: &mut [Fitted]) -> Result<()> {
    let scores = fit::held_out(&signature.pool(|_| true), signature.kept.len(), &profile.tree)?;
    for ((mut scores, (_, swept)), Fitted { table, .. }) in
        scores.into_iter().zip(&signature.tables).zip(fitted)
    {
        scores.retain(|score| matches!(swept.origins[score.shape], Origin::Listed | Origin::Pinned));
        table.held_out_regret = fit::summarise(&scores);
        table.evidence.losses = evidence::losses(&scores);
    }
    Ok(())
}

/// What goes first outside the swept range, if no swept shape is as large as an ordinary one: what is robust
/// for `m <= 8` is slow for `m = 2048`. There are no timings to go by, so the model chooses.
fn outside(operation: &dyn Operation, model: &Model, swept: &Swept, kept: &[usize]) -> Result<Option<usize>> {
    let yardstick = operation.call(&operation.yardstick(), &swept.subject.properties)?.frame;
    let is_as_large = |shape: &fit::Shape| {
        swept.dataset.features.sizes.iter().all(|&var| 2 * shape.frame.get(var) >= yardstick.get(var))
    };
    if swept.dataset.shapes.iter().any(is_as_large) {
        return Ok(None);
    }
    let candidates: Vec<_> = kept.iter().map(|&column| &swept.candidates[column]).collect();
    let estimates = kept.iter().zip(model.estimates(&yardstick, &candidates));
    let estimates = estimates.filter_map(|(&column, estimate)| Some((column, estimate?)));
    Ok(estimates.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(column, _)| column))
}

/// Adds the pins, and keeps only the configurations that they or the tree can choose.
fn assemble(operation: &dyn Operation, swept: &Swept, mut tree: Tree, kept: &[usize]) -> Fitted {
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
        configurations: candidates.iter().map(|candidate| candidate.recipe.configuration.clone()).collect(),
        tree,
        shape: variables.to_vec(),
        pins,
        source: swept.subject.source,
        swept_shapes: swept.origins.len() as u32,
        held_out_regret: None,
        evidence: Evidence { losses: Vec::new(), ladder: evidence::ladder(swept, &columns), samples },
    };
    Fitted { table, candidates }
}
