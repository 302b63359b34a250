//! From timings and a set of kernels to the runtime's tree.

use std::collections::BTreeSet;

use kernelpack::format::{self, Range, Tree};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::{
    Options,
    cover::Cover,
    dataset::{Dataset, Example, UNSERVED},
    forest::Forest,
    matrix::Matrix,
    ranking,
    samples::Samples,
    student::{Node, Student},
};

/// With fewer distinct sizes than this, a tree does hardly better on new shapes than one robust kernel.
pub const LEAST_SIZES: usize = 8;
/// The tree is trusted for sizes up to this many times beyond the timed ones.
pub(crate) const RANGE_MARGIN: i64 = 2;
/// More jittered copies of one shape teach nothing new.
const MOST_COPIES: usize = 40;
/// The most configurations that a tree chooses among for speed, or the number of kernels if that is more.
const SHORTLIST: usize = 24;

/// The forest, and what it was grown on.
pub(super) struct Teacher {
    /// The configuration of each of the forest's columns.
    pub configs: Vec<usize>,
    pub samples: Samples,
    pub forest: Forest,
}

impl Teacher {
    /// `None` if there are too few sizes to learn from.
    pub fn new(
        dataset: &Dataset,
        examples: &[Example],
        configs: &[usize],
        options: &Options,
    ) -> Option<Self> {
        if distinct_sizes(dataset, examples) < LEAST_SIZES {
            return None;
        }
        let mut rng = ChaCha8Rng::seed_from_u64(options.seed);
        let copies = (options.samples / examples.len()).min(MOST_COPIES);
        let samples = Samples::around(&dataset.features, examples, copies, &mut rng);
        let forest = Forest::grow(&samples, examples, configs, &mut rng);
        Some(Self { configs: configs.to_vec(), samples, forest })
    }

    /// Each sample's expected regrets, against the best of them.
    fn labels(&self) -> Matrix {
        let rows: Vec<_> = (0..self.samples.len() as u32).map(|sample| self.samples.row(sample)).collect();
        let mut labels = self.forest.predict(&rows);
        for row in 0..rows.len() {
            let best = labels.row(row).iter().copied().fold(f32::MAX, f32::min);
            labels.row_mut(row).iter_mut().for_each(|regret| *regret -= best);
        }
        labels
    }
}

fn distinct_sizes(dataset: &Dataset, examples: &[Example]) -> usize {
    let originals = examples.iter().filter(|example| !dataset.shapes[example.shape].variant);
    originals.map(|example| dataset.size_of(example.frame)).collect::<BTreeSet<_>>().len()
}

pub(super) fn grow(dataset: &Dataset, examples: &[Example], kernels: &[usize], options: &Options) -> Tree {
    let configs = shortlist(dataset, examples, kernels);
    let robust = |first: &[usize]| narrow(&ranking::robust(dataset, examples, &configs, first));
    let mut tree = Tree { ranges: ranges(dataset, examples), ..Tree::robust_only(robust(&dataset.outside)) };
    let Some(teacher) = Teacher::new(dataset, examples, &configs, options) else {
        // What leads outside the range must not displace, inside it, what the timings favour.
        tree.nodes.extend(Some(robust(&[])).filter(|inside| *inside != tree.robust).map(format::Node::Leaf));
        return tree;
    };
    let labels = teacher.labels();
    let mut student = Student::new(&teacher.samples, &labels);
    let root = student.learn(options.max_depth, options.max_leaves);
    let mut rows: Vec<u32> = (0..teacher.samples.len() as u32).collect();
    TreeWriter { dataset, teacher: &teacher, student: &student, tree: &mut tree }.write(&root, &mut rows);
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
            examples.iter().map(|example| example.weight * regret(example).min(UNSERVED)).collect()
        };
        let columns = candidates.iter().map(|&config| losses(&|example| example.regrets[config])).collect();
        let mut cover = Cover::new(columns, losses(&|_| UNSERVED), BTreeSet::new());
        cover.fill(most);
        cover.members().iter().map(|&member| candidates[member]).collect::<Vec<_>>()
    };
    let mut configs: BTreeSet<usize> = dataset.forced_configs().collect();
    configs.extend(best_within(u32::MAX, SHORTLIST.max(kernels.len())));
    for needs in available.iter().map(|&config| dataset.configs[config].needs).collect::<BTreeSet<_>>() {
        configs.extend(best_within(needs, 4));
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
fn narrow(configs: &[usize]) -> Vec<u16> {
    configs.iter().map(|&config| config as u16).collect()
}

/// Spells the student's nodes in the runtime's terms.
struct TreeWriter<'a> {
    dataset: &'a Dataset,
    teacher: &'a Teacher,
    student: &'a Student<'a>,
    tree: &'a mut Tree,
}

impl TreeWriter<'_> {
    fn write(&mut self, node: &Node, rows: &mut [u32]) -> u16 {
        let index = self.tree.nodes.len();
        self.tree.nodes.push(format::Node::Leaf(Vec::new()));
        self.tree.nodes[index] = match node {
            Node::Leaf(head) => format::Node::Leaf(self.ranking(head, rows)),
            Node::Split(test, children) => {
                let (feature, threshold) = self.teacher.samples.spell(*test);
                let feature = self.intern(feature);
                let (left, right) = self.teacher.samples.partition(rows, *test);
                let (low, high) = (self.write(&children[0], left), self.write(&children[1], right));
                format::Node::Split { feature, threshold, low, high }
            }
        };
        index as u16
    }

    fn ranking(&self, head: &[usize], rows: &[u32]) -> Vec<u16> {
        let config = |column: &usize| self.teacher.configs[*column];
        let merit = ranking::by_merit(&self.student.weighted(rows).collect::<Vec<_>>(), |regret| regret);
        let head: Vec<usize> = head.iter().map(config).collect();
        narrow(&ranking::complete(self.dataset, &head, merit.iter().map(config)))
    }

    fn intern(&mut self, feature: &format::Feature) -> u16 {
        let features = &mut self.tree.features;
        let known = features.iter().position(|known| known == feature).unwrap_or(features.len());
        features.extend((known == features.len()).then(|| feature.clone()));
        known as u16
    }
}
