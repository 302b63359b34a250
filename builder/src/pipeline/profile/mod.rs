//! A profile: which GPUs, operations and shapes a pack is for, and what it may cost.

mod cubins;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use kernelpack::format::SignatureParts;
use kernelpack_profiles::GpuSpec;
use serde::Serialize;

use self::cubins::Cubins;
use crate::{
    Error, Result,
    input::{
        gpu::{load_gpu, properties},
        toml::{Document, Node, TOP_KEYS},
    },
    learn::{
        fit,
        search::{Budget, Search},
    },
    model::Constants,
    operation::{
        Operation, Shape,
        group::{self, Request, Requests},
        sizes::MAX_SHAPES,
    },
    ops,
    pipeline::timing::Model,
    support::{Digest, files},
};

const MAX_PINNED: usize = 4096;
const MAX_GPUS: usize = 64;
const MAX_TEXT_BYTES: usize = 16 << 20;

/// A profile with its GPUs, files and suites resolved.
pub struct Profile {
    /// The most bytes of the pack.
    pub max_bytes: Option<u64>,
    /// What was left out, and why.
    pub notes: Vec<String>,
    pub(crate) gpus: Vec<GpuSpec>,
    /// In the order of their signatures.
    pub(crate) jobs: Vec<Job>,
    pub(crate) cubins: Cubins,
    pub(crate) effort: Effort,
    pub(crate) tree: fit::Options,
    /// For the cost model, in place of the built-in ones.
    constants: Option<Constants>,
}

/// How much a sweep times.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Effort {
    pub search: Search,
    /// The shapes of each table that are searched, besides the pinned ones.
    pub searched_shapes: usize,
    /// The shapes that are added where the tree is unsure, as a share of the profile's.
    pub added_share: f64,
    /// A candidate is timed only where the model puts it within this ratio of the best. Without one, the digest is that of
    /// earlier releases.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub margin: Option<f64>,
}

/// One signature, on the GPUs that have its type.
pub(crate) struct Job {
    pub operation: Box<dyn Operation>,
    /// Indices into the profile's GPUs.
    pub gpus: Vec<usize>,
    pub shapes: BTreeMap<Shape, Wanted>,
    pub max_kernels: usize,
    pub misaligned: bool,
    /// Whether it is also tuned for calls with an activation.
    pub activated: bool,
    /// The sizes that vary among the shapes are also tuned up to this.
    pub widen: Option<i64>,
}

/// How much a shape matters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Wanted {
    pub weight: f64,
    pub pinned: bool,
}

/// A commented profile for these GPUs, to start from.
pub fn starter(gpus: &[String]) -> String {
    include_str!("starter.toml").replace("GPUS", &toml::Value::from(gpus.to_vec()).to_string())
}

/// A size such as `4000000`, `4 MB` or `512KiB`.
pub fn parse_bytes(text: &str) -> Result<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units =
        [("", 1e0), ("b", 1e0), ("kb", 1e3), ("mb", 1e6), ("gb", 1e9), ("kib", 1024.0), ("mib", 1_048_576.0)];
    let unit = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()));
    let bytes =
        number.trim().replace('_', "").parse::<f64>().ok().zip(unit).map(|(count, unit)| count * unit.1);
    let refusal =
        || Error::input(format!("`{text}` is no size; write bytes, or a number with kB, MB, KiB or MiB"));
    bytes.filter(|&bytes| bytes >= 1.0).map(|bytes| bytes.round() as u64).ok_or_else(refusal)
}

impl Profile {
    /// Reads a profile, and the files that it names.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, &files::read_text(path)?)
    }

    /// As [`Profile::read`], for this GPU in place of the profile's own.
    pub fn read_for(path: &Path, gpu: GpuSpec) -> Result<Self> {
        Self::parse_for(path, &files::read_text(path)?, Some(gpu))
    }

    /// As [`Profile::read`], from text. Errors name `path`, and other files are looked for beside it.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        Self::parse_for(path, text, None)
    }

    fn parse_for(path: &Path, text: &str, gpu: Option<GpuSpec>) -> Result<Self> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(
                Error::input("a profile holds 16 MiB at most; put shapes in a CSV file").at(path.display())
            );
        }
        let document = Document { path, text };
        let (parsed, notes) = (document.parse()?, RefCell::default());
        let keys = TOP_KEYS
            .into_iter()
            .chain(["search", "tree"])
            .chain(ops::kinds().into_iter().map(|kind| kind.name()));
        let fields = document.root(&parsed, &notes).table(&Vec::from_iter(keys))?;
        let mut profile = Self {
            gpus: match gpu {
                Some(gpu) => vec![gpu],
                None => read_gpus(fields.require("gpus", r#"["a100"]"#)?)?,
            },
            max_bytes: fields.read("max_bytes", read_bytes)?,
            cubins: fields.read("cubins", Cubins::read)?.unwrap_or(Cubins::All(true)),
            effort: fields.read("search", read_effort)?.unwrap_or_default(),
            tree: fields.read("tree", read_tree)?.unwrap_or_default(),
            constants: fields.read("constants", read_constants)?,
            jobs: Vec::new(),
            notes: Vec::new(),
        };
        let (mut skipped, mut listed, mut lacking) = (BTreeMap::new(), BTreeSet::new(), BTreeMap::new());
        for kind in ops::kinds() {
            let requests = fields.read(kind.name(), |groups| kind.read_groups(groups, &profile.gpus))?;
            let Requests { asked, listed: signatures, held } = requests.unwrap_or_default();
            lacking.extend(held.into_iter().filter(|(group, _)| fields.get(group).is_none()));
            listed.extend(signatures);
            asked.into_iter().try_for_each(|request| profile.add(request, &mut skipped))?;
        }
        if profile.jobs.is_empty() {
            let cause = "there is nothing to build; add a group such as [[gemm]] or [[conv]] with `types` that the GPUs have";
            return Err(Error::input(cause).at(path.display()));
        }
        profile.notes.extend(notes.take());
        profile.notes.extend(group::notes_on_lacking(lacking));
        let is_unasked = |signature: &String| {
            profile.jobs.iter().all(|job| job.operation.signature() != signature)
                && !skipped.values().flatten().any(|kind: &String| signature.starts_with(kind.as_str()))
        };
        let unasked: Vec<_> = listed.into_iter().filter(is_unasked).collect();
        if !unasked.is_empty() {
            let unasked = unasked.join(", ");
            profile.notes.push(format!(
                "there are shapes for {unasked}, but no group asks for that, so it gets no table"
            ));
        }
        for (gpu, mut signatures) in skipped {
            signatures.sort();
            signatures.dedup();
            profile.notes.push(format!(
                "{gpu} lacks the type of {}, so it gets no such tables",
                signatures.join(", ")
            ));
        }
        Ok(profile)
    }

    /// Gives every signature this budget of kernels, whatever its groups say.
    pub fn set_max_kernels(&mut self, max_kernels: usize) {
        self.jobs.iter_mut().for_each(|job| job.max_kernels = max_kernels);
    }

    /// The cost model for one of the profile's GPUs.
    pub(crate) fn model(&self, gpu: usize) -> Model<'_> {
        Model::new(&self.gpus[gpu], self.constants.unwrap_or_else(|| Constants::for_gpu(&self.gpus[gpu])))
    }

    /// Merges a request into its signature's job. `skipped` collects, by GPU, what that GPU cannot do.
    fn add(&mut self, request: Request, skipped: &mut BTreeMap<String, Vec<String>>) -> Result<()> {
        let Request { operation, group, named_at, shapes, pinned, max_kernels, misaligned, activated, widen } =
            request;
        let signature = operation.signature().to_owned();
        let (gpus, lacking): (Vec<usize>, Vec<usize>) =
            (0..self.gpus.len()).partition(|&gpu| operation.suits(&properties(&self.gpus[gpu])));
        if let (Some(node), true) = (named_at, gpus.is_empty()) {
            let names: Vec<_> = self.gpus.iter().map(|gpu| gpu.name.as_str()).collect();
            return Err(
                node.error(format_args!("there are no kernels of this type for {}", names.join(" or ")))
            );
        }
        // A GPU lacks a type in every layout.
        let parts = SignatureParts::of(&signature);
        let kind = if parts.parse_dtype().is_some() { SignatureParts { layout: "", ..parts } } else { parts };
        lacking
            .iter()
            .for_each(|&gpu| skipped.entry(self.gpus[gpu].name.clone()).or_default().push(kind.to_string()));
        let Some(&first) = gpus.first() else { return Ok(()) };

        for shape in shapes.iter().map(|(shape, _)| shape).chain(&pinned) {
            let call = operation.call(shape, &properties(&self.gpus[first]));
            call.map_err(|error| group.error(format_args!("the shape {shape:?}: {error}")))?;
        }
        let place = self.jobs.binary_search_by(|job| job.operation.signature().cmp(&signature));
        let index = place.unwrap_or_else(|index| {
            self.jobs.insert(
                index,
                Job { operation, gpus, shapes: BTreeMap::new(), max_kernels, misaligned, activated, widen },
            );
            index
        });
        let job = &mut self.jobs[index];
        job.max_kernels = job.max_kernels.max(max_kernels);
        job.misaligned |= misaligned;
        job.activated |= activated;
        job.widen = job.widen.max(widen);
        shapes.into_iter().for_each(|(shape, weight)| job.shapes.entry(shape).or_default().weight += weight);
        for shape in pinned {
            job.shapes.entry(shape).or_insert(Wanted { weight: 1.0, pinned: true }).pinned = true;
        }
        let pins = job.shapes.values().filter(|wanted| wanted.pinned).count();
        let cause = match job.shapes.len() {
            0 => format!(
                "no row of these shapes is for {signature}; add `shapes`, or leave out its type or layout"
            ),
            count if count > MAX_SHAPES => {
                format!("{signature} has {count} shapes; the limit is {MAX_SHAPES}")
            }
            _ if pins > MAX_PINNED => {
                format!("{signature} has {pins} pinned shapes; the limit is {MAX_PINNED}")
            }
            _ => return Ok(()),
        };
        Err(group.error(cause))
    }

    /// Names all that the profile says. Comments, spelling and the places of files make no difference.
    pub(crate) fn digest(&self) -> Digest {
        let jobs: Vec<_> = self.jobs.iter().map(|job| self.sweep_digest(job)).collect();
        Digest::of(&(&self.gpus, jobs, self.max_bytes, &self.cubins))
    }

    /// Names all in the profile that decides what a job's sweep times.
    pub(crate) fn sweep_digest(&self, job: &Job) -> Digest {
        let gpus: Vec<_> = job.gpus.iter().map(|&gpu| &self.gpus[gpu]).collect();
        // A shape that an earlier release could describe counts as it did there.
        let least = job.operation.first_shape_len();
        let length =
            |shape: &[i64]| shape.iter().rposition(|&value| value != 0).map_or(0, |last| last + 1).max(least);
        let shapes: Vec<_> =
            job.shapes.iter().map(|(shape, entry)| (&shape[..length(shape)], entry)).collect();
        let digest = Digest::of(&(
            job.operation.identity(),
            gpus,
            shapes,
            job.max_kernels,
            job.misaligned,
            &self.effort,
            self.tree,
            self.constants,
        ));
        // A job without these keeps the digest that earlier releases' logs and packs know it by.
        let digest = if job.activated { Digest::of(&(digest, "activated")) } else { digest };
        job.widen.map_or(digest.clone(), |most| Digest::of(&(digest, most)))
    }
}

fn read_gpus(list: Node) -> Result<Vec<GpuSpec>> {
    let mut gpus: Vec<GpuSpec> = Vec::new();
    for item in list.items()? {
        let path = item.path()?;
        let is_file =
            GpuSpec::named(item.text()?).is_err() && (path.is_file() || item.text()?.contains(['.', '/']));
        let name_or_path = if is_file { path.to_string_lossy() } else { item.text()?.into() };
        let gpu = load_gpu(&name_or_path).map_err(|error| item.error(error))?;
        let cause = match gpus
            .iter()
            .find(|other| other.name == gpu.name || properties(other) == properties(&gpu))
        {
            Some(other) if other.name == gpu.name => format!("there is a GPU named `{}` already", gpu.name),
            Some(GpuSpec { name, .. }) => format!(
                "the runtime cannot tell {} from {name}: both have {}; keep one, whose tables serve both",
                gpu.name,
                properties(&gpu)
            ),
            None if gpus.len() == MAX_GPUS => format!("a profile has {MAX_GPUS} GPUs at most"),
            None => {
                gpus.push(gpu);
                continue;
            }
        };
        return Err(item.error(cause));
    }
    Ok(gpus)
}

fn read_constants(node: Node) -> Result<Constants> {
    Constants::read(&node.path()?).map_err(|error| node.error(error))
}

fn read_bytes(node: Node) -> Result<u64> {
    match node.as_text() {
        Some(text) => parse_bytes(text).map_err(|error| node.error(error)),
        None => node.integer(1..=u32::MAX.into()),
    }
}

impl Default for Effort {
    fn default() -> Self {
        let search = Search { budget: Budget::evaluations(100), ..Search::default() };
        Self { search, searched_shapes: 32, added_share: 0.125, margin: None }
    }
}

fn read_effort(table: Node) -> Result<Effort> {
    let fields =
        table.table(&["strategy", "evaluations", "seconds", "seed", "shapes", "added_share", "margin"])?;
    let count =
        |key, least| fields.read(key, |node| node.integer(least..=u32::MAX.into()).map(|n| n as usize));
    let default = Effort::default();
    let strategy = fields.read("strategy", Node::deserialize)?.unwrap_or_default();
    let seconds = fields.read("seconds", |node| node.number(0.001..=1e6))?;
    let budget = match (count("evaluations", 1)?, seconds) {
        (None, None) if !matches!(strategy, crate::learn::search::Strategy::Exhaustive {}) => {
            default.search.budget
        }
        (evaluations, seconds) => Budget { evaluations, seconds },
    };
    Ok(Effort {
        search: Search { strategy, budget, seed: count("seed", 0)?.unwrap_or(0) as u64 },
        searched_shapes: count("shapes", 0)?.unwrap_or(default.searched_shapes),
        added_share: fields
            .read("added_share", |node| node.number(0.0..=4.0))?
            .unwrap_or(default.added_share),
        margin: fields.read("margin", |node| node.number(1.0..=100.0))?,
    })
}

fn read_tree(table: Node) -> Result<fit::Options> {
    let fields = table.table(&["max_depth", "max_leaves", "samples", "folds", "seed"])?;
    let count = |key, default: usize| {
        Ok::<_, Error>(
            fields.read(key, |node| node.integer(0..=u32::MAX.into()))?.map_or(default, |n| n as usize),
        )
    };
    let mut options = fit::Options::default();
    options.max_depth = count("max_depth", options.max_depth)?;
    options.max_leaves = count("max_leaves", options.max_leaves)?;
    options.samples = count("samples", options.samples)?;
    options.folds = count("folds", options.folds)?;
    options.seed = count("seed", 0)? as u64;
    options.validate().map_err(|error| table.error(error)).map(|()| options)
}
