//! From timings and kept kernels to dispatch tables.

use kernelpack::{
    Source,
    format::{Configuration, Evidence, Node, Pin, Table, Tree},
};
use rayon::prelude::*;

use super::{estimator::TableModel, evidence, finalists::SignatureTables, machine_code::Use};
use crate::{
    Result,
    input::gpu::properties,
    learn::fit::{self, Dataset, Estimator, Score},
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
    let operation = signature.job.operation.as_ref();
    let models =
        signature.tables.iter().map(|(gpu, swept)| TableModel::new(operation, swept, profile.model(*gpu)));
    let models = Vec::from_iter(models);
    let estimators =
        Vec::from_iter(models.iter().map(|model| model.as_ref().map(|one| one as &dyn Estimator)));
    let dataset = |(gpu, swept): &(usize, Swept)| {
        let outside = swept.outside_shape(&profile.model(*gpu));
        let outside = outside
            .and_then(|shape| fastest_wide(swept, &shape, &Vec::from_iter(signature.kept_columns(swept))));
        Dataset { outside: Vec::from_iter(outside), ..swept.dataset.clone() }
    };
    let pool = signature.pool_of(signature.tables.iter().map(dataset).collect());
    let fit_table = |(index, (gpu, swept)): (usize, &(usize, Swept))| {
        let tree = fit::fit_with(&pool.datasets[index], estimators[index], &signature.kept, &profile.tree);
        let tree = tree.map_err(|error| error.at(&swept.subject))?;
        Ok(assemble(operation, *gpu, swept, tree, &Vec::from_iter(signature.kept_columns(swept))))
    };
    let (fitted, scores) = rayon::join(
        || signature.tables.par_iter().enumerate().map(fit_table).collect::<Result<Vec<_>>>(),
        || fit::held_out_with(&pool, &estimators, signature.kept.len(), &profile.tree),
    );
    let (mut fitted, scores) = (fitted?, scores?);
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

/// The fastest of some columns on a shape, but a narrow one only if no other runs.
fn fastest_wide(swept: &Swept, shape: &fit::Shape, columns: &[usize]) -> Option<usize> {
    let wide = columns.iter().copied().filter(|&column| !swept.dataset.configs[column].is_narrow);
    fastest(shape, wide).or_else(|| fastest(shape, columns.iter().copied()))
}

/// What a pinned shape gets. Only a measurement overrules the rule on narrow configurations.
pub(super) fn pinned_column(swept: &Swept, shape: &fit::Shape, kept: &[usize]) -> Option<usize> {
    match swept.subject.source {
        Source::Measured => fastest(shape, kept.iter().copied()),
        _ => fastest_wide(swept, shape, kept),
    }
}

/// Leaves out of a ranking what no call can reach, since one before it is legal wherever it is.
fn without_unreachable(ranking: &[u16], swept: &Swept) -> Vec<u16> {
    let configuration = |column: u16| &swept.candidates[usize::from(column)].recipe.configuration;
    let shadows = |earlier: &Configuration, later: &Configuration| {
        earlier.workspace_bytes == 0.into() && earlier.guards.iter().all(|guard| later.guards.contains(guard))
    };
    let mut reachable = Vec::new();
    for &column in ranking {
        let is_shadowed =
            reachable.iter().any(|&earlier| shadows(configuration(earlier), configuration(column)));
        reachable
            .extend((swept.dataset.configs[usize::from(column)].forced || !is_shadowed).then_some(column));
    }
    reachable
}

/// Adds the pins, and keeps only the configurations that they or the tree can choose.
fn assemble(operation: &dyn Operation, gpu: usize, swept: &Swept, mut tree: Tree, kept: &[usize]) -> Fitted {
    let variables = operation.names().shape;
    let pin = |shape: &fit::Shape| {
        let configuration = pinned_column(swept, shape, kept)? as u16;
        Some(Pin { shape: variables.iter().map(|&var| shape.frame.get(var)).collect(), configuration })
    };
    let mut pins: Vec<_> = swept.dataset.shapes.iter().filter(|shape| shape.pinned).filter_map(pin).collect();

    // Those that stand before the narrow ones only in case are mostly such.
    if swept.dataset.configs.iter().any(|config| config.is_narrow) {
        tree.robust = without_unreachable(&tree.robust, swept);
        if let [Node::Leaf(ranking)] = &mut tree.nodes[..] {
            *ranking = without_unreachable(ranking, swept);
        }
    }
    let samples = evidence::samples(swept, variables, &tree, kept);

    let leaves = tree.nodes.iter_mut().flat_map(|node| match node {
        Node::Leaf(ranking) => Vec::from_iter(ranking),
        Node::Race(race) => race.entrants.iter_mut().flat_map(|entrant| &mut entrant.ranking).collect(),
        Node::Split { .. } => Vec::new(),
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
