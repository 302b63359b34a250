//! From timings and a set of kernels to the runtime's tree.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::format::{self, Range, Tree};

use super::{
    Estimator, Options,
    cover::Cover,
    dataset::{Dataset, Example, UNSERVED},
    race::{Race, Track},
    ranking,
    student::{Leaf, Node, Student},
    teacher::Teacher,
};

/// With fewer distinct sizes than this, a tree does hardly better on new shapes than one robust kernel.
pub const LEAST_SIZES: usize = 8;
/// The tree is trusted for sizes up to this many times beyond the timed ones.
pub(crate) const RANGE_MARGIN: i64 = 2;
/// The most configurations that a tree chooses among for speed, or so many for each kernel if that is more.
const SHORTLIST: usize = 24;
const CONFIGS_PER_KERNEL: usize = 4;
/// Misaligned calls get one of so many leaves.
const LEAVES_PER_MISALIGNED: usize = 4;
/// A tree with fewer leaves for each kind of call does not part the kinds first.
const LEAVES_PER_KIND: usize = 4;

pub(super) fn has_enough_sizes(dataset: &Dataset, examples: &[Example]) -> bool {
    let originals = examples.iter().filter(|example| !dataset.shapes[example.shape].variant);
    originals.map(|example| dataset.size_of(example.frame)).collect::<BTreeSet<_>>().len() >= LEAST_SIZES
}

pub(super) fn grow(
    dataset: &Dataset,
    estimator: Option<&dyn Estimator>,
    mut examples: Vec<Example>,
    kernels: &[usize],
    options: &Options,
) -> Tree {
    let timed = examples.clone();
    dataset.rule_out_narrow(&mut examples, |config| kernels.contains(&config.kernel));
    let configs = shortlist(dataset, &examples, kernels);
    let robust = |first: &[usize]| to_indices(&ranking::robust(dataset, &examples, &configs, first));
    let mut tree = Tree { ranges: ranges(dataset, &examples), ..Tree::robust_only(robust(&dataset.outside)) };

    // Where there are narrow configurations and others, the root parts the aligned calls from the rest.
    let is_narrow = |config: &usize| dataset.configs[*config].is_narrow;
    let is_mixed = configs.iter().any(is_narrow) && !configs.iter().all(is_narrow);
    let gate = dataset.features.alignment.as_ref().filter(|_| is_mixed);
    let has_no_room = gate.is_some() && (options.max_depth == 0 || options.max_leaves == 1);
    if configs.is_empty() || has_no_room || !has_enough_sizes(dataset, &examples) {
        // What leads outside the range must not displace, inside it, what the timings favour.
        tree.nodes.extend(Some(robust(&[])).filter(|inside| *inside != tree.robust).map(format::Node::Leaf));
        return tree;
    }
    let mut teacher = Teacher::new(dataset, estimator, &timed, &configs, options);
    teacher.rebase(&dataset.features, |samples, row, column| {
        gate.is_none() || samples.are_aligned[row] != is_narrow(&configs[column])
    });
    let track = Track::new(
        configs.iter().map(|&config| dataset.features.extents.as_ref().and(dataset.configs[config].tiling)),
        &teacher.samples.courses,
    );
    let student = Student::new(&teacher.samples, &teacher.labels, &track);
    let mut writer = TreeWriter { dataset, configs: &configs, student, tree: &mut tree };
    let rows: Vec<u32> = (0..teacher.samples.len() as u32).collect();
    match gate {
        Some(gate) => writer.learn_apart(gate, rows, options),
        None => _ = writer.learn_by_kind(rows, options.max_depth, options.max_leaves),
    }
    tree
}

/// The configurations of `kernels` that are worth ranking: those that make a difference to a call that can
/// give everything, a few more for each lesser set of needs, and the forced ones.
pub(super) fn shortlist(dataset: &Dataset, examples: &[Example], kernels: &[usize]) -> Vec<usize> {
    let kept = |config: &usize| kernels.contains(&dataset.configs[*config].kernel);
    let available: Vec<usize> = (0..dataset.configs.len()).filter(kept).collect();
    let best_within = |needs: u32, most: usize| {
        let fits = |config: &usize| dataset.configs[*config].needs & !needs == 0;
        let candidates: Vec<usize> = available.iter().copied().filter(fits).collect();
        let losses = |regret: &dyn Fn(&Example) -> f32| -> Vec<f32> {
            examples
                .iter()
                .map(|example| example.weight * dataset.features.loss(regret(example)).min(UNSERVED))
                .collect()
        };
        let columns = candidates.iter().map(|&config| losses(&|example| example.regrets[config])).collect();
        let mut cover = Cover::new(columns, losses(&|_| UNSERVED), BTreeSet::new());
        cover.fill(most);
        cover.members().iter().map(|&member| candidates[member]).collect::<Vec<_>>()
    };
    let mut configs: BTreeSet<usize> = dataset.forced_configs().collect();
    configs.extend(best_within(u32::MAX, SHORTLIST.max(CONFIGS_PER_KERNEL * kernels.len())));
    for needs in available.iter().map(|&config| dataset.configs[config].needs).collect::<BTreeSet<_>>() {
        configs.extend(best_within(needs, (kernels.len() / 4).max(4)));
    }
    configs.into_iter().collect()
}

pub(super) fn ranges(dataset: &Dataset, examples: &[Example]) -> Vec<Range> {
    let range = |&var: &format::Var| {
        let values = || examples.iter().map(|example| example.frame.get(var));
        let (min, max) = (values().min()?, values().max()?);
        Some(Range { var, min: min.min(min / RANGE_MARGIN), max: max.max(max.saturating_mul(RANGE_MARGIN)) })
    };
    dataset.features.sizes.iter().filter_map(range).collect()
}

/// `Dataset::validate` has checked that every index fits.
fn to_indices(configs: &[usize]) -> Vec<u16> {
    configs.iter().map(|&config| config as u16).collect()
}

/// Lets the student learn, and spells its nodes in the runtime's terms.
struct TreeWriter<'a> {
    dataset: &'a Dataset,
    /// The configuration of each column of the labels.
    configs: &'a [usize],
    student: Student<'a>,
    tree: &'a mut Tree,
}

impl TreeWriter<'_> {
    fn learn(&mut self, rows: &mut [u32], max_depth: usize, max_leaves: usize) -> u16 {
        let root = self.student.learn(rows, max_depth, max_leaves);
        self.write(&root, rows)
    }

    /// A root that asks whether a call is aligned, and a tree for each answer.
    fn learn_apart(
        &mut self,
        (feature, threshold): &(format::Feature, i64),
        rows: Vec<u32>,
        options: &Options,
    ) {
        let (aligned, mut misaligned): (Vec<u32>, Vec<u32>) =
            rows.into_iter().partition(|&row| self.student.samples.are_aligned[row as usize]);
        let (feature, depth) = (self.intern(feature), options.max_depth - 1);
        self.tree.nodes.push(format::Node::Leaf(Vec::new()));
        let share = if misaligned.len() > aligned.len() { LEAVES_PER_MISALIGNED - 1 } else { 1 };
        let root = self.student.learn(
            &mut misaligned,
            depth,
            (options.max_leaves * share / LEAVES_PER_MISALIGNED).max(1),
        );
        let low = self.write(&root, &mut misaligned);
        let high = self.learn_by_kind(aligned, depth, options.max_leaves - root.leaves());
        self.tree.nodes[0] = format::Node::Split { feature, threshold: *threshold, low, high };
    }

    /// A tree that first parts the kinds of call, if there are several and it has the room.
    fn learn_by_kind(&mut self, mut rows: Vec<u32>, depth: usize, leaves: usize) -> u16 {
        let mut kinds = BTreeMap::<i64, Vec<u32>>::new();
        rows.iter()
            .for_each(|&row| kinds.entry(self.student.samples.kinds[row as usize]).or_default().push(row));
        let has_room = (2..depth).contains(&kinds.len()) && leaves >= LEAVES_PER_KIND * kinds.len();
        match &self.dataset.features.kind {
            Some(kind) if has_room => self.learn_kinds(kind, &mut Vec::from_iter(kinds), depth, leaves),
            _ => self.learn(&mut rows, depth, leaves),
        }
    }

    /// Splits that each take off one kind of call, with the samples that stand beside it, and a tree for each kind. Those
    /// share the leaves by the root of their samples.
    fn learn_kinds(
        &mut self,
        feature: &format::Feature,
        kinds: &mut [(i64, Vec<u32>)],
        depth: usize,
        leaves: usize,
    ) -> u16 {
        let shares = kinds.iter().map(|(_, rows)| rows.len().isqrt()).sum::<usize>();
        let ((threshold, rows), rest) = kinds.split_first_mut().expect("there are samples");
        if rest.is_empty() {
            return self.learn(rows, depth, leaves);
        }
        let (index, interned) = (self.tree.nodes.len(), self.intern(feature));
        self.tree.nodes.push(format::Node::Leaf(Vec::new()));
        let own = (leaves * rows.len().isqrt() / shares).clamp(1, leaves - rest.len());
        let root = self.student.learn(rows, depth - 1, own);
        let low = self.write(&root, rows);
        let high = self.learn_kinds(feature, rest, depth - 1, leaves - root.leaves());
        self.tree.nodes[index] = format::Node::Split { feature: interned, threshold: *threshold, low, high };
        index as u16
    }

    fn write(&mut self, node: &Node, rows: &mut [u32]) -> u16 {
        let index = self.tree.nodes.len();
        self.tree.nodes.push(format::Node::Leaf(Vec::new()));
        self.tree.nodes[index] = match node {
            Node::Leaf(Leaf::Ranking(head)) => format::Node::Leaf(self.ranking(head, rows)),
            Node::Leaf(Leaf::Race(race)) => self.race(race, rows),
            Node::Split { test, children, .. } => {
                let (feature, threshold) = self.student.samples.spell(*test);
                let feature = self.intern(feature);
                let (left, right) = self.student.samples.partition(rows, *test);
                let (low, high) = (self.write(&children[0], left), self.write(&children[1], right));
                format::Node::Split { feature, threshold, low, high }
            }
        };
        index as u16
    }

    fn race(&mut self, race: &Race, rows: &[u32]) -> format::Node {
        let (track, dataset) = (self.student.track, self.dataset);
        let rank = |(column, entrant): (usize, format::Entrant)| {
            let won = Vec::from_iter(rows.iter().copied().filter(|&row| track.winner(race, row) == column));
            let is_refused = |row: &u32| !self.student.labels.row(*row as usize)[column].is_finite();
            let refused = Vec::from_iter(won.iter().copied().filter(is_refused));
            let head =
                [vec![column], ranking::serve(self.student.weighted(&refused), |regret| regret)].concat();
            format::Entrant {
                ranking: self.ranking(&head, if won.is_empty() { rows } else { &won }),
                ..entrant
            }
        };
        let entrants = track.spell(race).into_iter().map(rank).collect();
        let extents = dataset.features.extents.as_ref().expect("without extents, the track has no tilings");
        let [rows, columns, batch] = extents.each_ref().map(|feature| self.intern(feature));
        format::Node::Race(format::Race { rows, columns, batch, entrants })
    }

    fn ranking(&self, head: &[usize], rows: &[u32]) -> Vec<u16> {
        let config = |column: &usize| self.configs[*column];
        let merit = ranking::by_merit(&self.student.weighted(rows).collect::<Vec<_>>(), |regret| regret);
        let head: Vec<usize> = head.iter().map(config).collect();
        to_indices(&ranking::complete(self.dataset, &head, merit.iter().map(config)))
    }

    fn intern(&mut self, feature: &format::Feature) -> u16 {
        let features = &mut self.tree.features;
        let known = features.iter().position(|known| known == feature).unwrap_or(features.len());
        features.extend((known == features.len()).then(|| feature.clone()));
        known as u16
    }
}
