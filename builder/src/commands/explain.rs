//! What a pack chooses for one problem, and why.

use std::{cmp::Reverse, collections::BTreeSet, fmt};

use kernelpack::{
    Gpu, InstructionClass, Pack, Plan, Planner, Problem, Reason, Source,
    format::{Call, Configuration, Frame, Kernel, Node, Race, Step, Table, Tree, TunedGpu, Var},
};
use kernelpack_kernels::{self as kernels, Tile, Work};
use kernelpack_profiles::GpuSpec;
use serde::Serialize;

use crate::{
    Error, Result,
    device::LaunchBundle,
    input::gpu::properties,
    model::Constants,
    operation::{Candidate, params, refusal},
    ops,
    pipeline::timing::Model,
};

/// The configurations whose refusals an error names.
const NAMED: usize = 4;

/// A problem, planned with the pack's own choice or with given parameters.
#[derive(Debug)]
pub struct Decision {
    /// What launches the plan.
    pub planner: Planner,
    /// The plan.
    pub plan: Plan,
    /// The pack that was asked. With given parameters, the planner has one of only that configuration.
    origin: Pack,
}

/// A [`Decision`], spelt out.
#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    /// Such as `gemm/f16/NT`.
    pub signature: String,
    /// Such as `m=64 n=32 k=8 batch=1`.
    pub shape: String,
    /// The GPU that the table was tuned for.
    pub tuned_for: TunedGpu,
    /// How alike the GPU is to that one: `exact`, `same architecture` or `portable`.
    #[serde(rename = "match")]
    pub gpu_match: String,
    /// Where the table's timings came from.
    pub source: Source,
    /// Each size that lies outside the tree's range, in words.
    pub out_of_range: Vec<String>,
    /// The tree's questions, from the root down.
    pub path: Vec<Question>,
    /// The tilings that race in the leaf, if any do, the cheapest first.
    pub race: Vec<Entrant>,
    /// Configurations that rank higher but are not legal, each with the cause.
    pub passed_over: Vec<(String, String)>,
    /// `pinned`, `predicted`, `robust` or `forced`.
    pub reason: String,
    /// The chosen configuration.
    pub params: String,
    /// The scratch memory that it needs.
    pub workspace_bytes: usize,
    /// How its tiles fall on the GPU. `None` without a tiled kernel, or if this builder cannot read `params`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Schedule>,
    /// The cost model's estimate, where the GPU is a built-in one and this builder can read `params`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modelled_ms: Option<f64>,
    /// The kernels that run, in order.
    pub launches: Vec<Launch>,
}

/// How the tiles of a product fall on the multiprocessors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Schedule {
    /// The rows and columns of C in one block.
    pub tile: [u32; 2],
    /// The work of the multiprocessor that gets most, padding included.
    pub busiest_multiply_adds: u64,
}

/// One split on the path through the tree.
#[derive(Clone, Debug, Serialize)]
pub struct Question {
    /// What is asked about.
    pub feature: String,
    /// Its value for this problem.
    pub value: i64,
    /// What that is compared with.
    pub threshold: i64,
}

/// One tiling in a leaf's race.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Entrant {
    /// The rows and columns of a tile.
    pub tile: [u32; 2],
    /// The blocks that share it.
    pub blocks: u32,
    /// Over that of the winner.
    pub cost: f64,
}

/// One kernel's launch.
#[derive(Clone, Debug, Serialize)]
pub struct Launch {
    /// The kernel's name.
    pub entry: String,
    /// What the driver is offered first: a cubin or PTX, with its target.
    pub image: String,
    /// Blocks along x, y and z.
    pub grid: [i64; 3],
    /// Threads along x, y and z.
    pub block: [i64; 3],
    /// Dynamic shared memory.
    pub shared_bytes: i64,
}

impl Decision {
    /// `params` names a configuration of the pack or, failing that, one to generate.
    pub fn new(pack: &Pack, gpu: Gpu, problem: &impl Problem, params: Option<&str>) -> Result<Self> {
        Self::without(&[], pack, gpu, problem, params)
    }

    /// The same for an application that forbids these classes of instructions.
    pub fn without(
        forbidden: &[InstructionClass],
        pack: &Pack,
        gpu: Gpu,
        problem: &impl Problem,
        params: Option<&str>,
    ) -> Result<Self> {
        let call = Call::new(problem, &gpu).map_err(Error::input)?;
        let planned = Planner::on_demand(std::slice::from_ref(pack), gpu)
            .and_then(|planner| planner.forbid(forbidden))
            .and_then(|planner| Ok(Self { plan: planner.plan(problem)?, planner, origin: pack.clone() }));
        let Some(params) = params else {
            return planned.map_err(|error| match error {
                kernelpack::Error::UnknownSignature { is_for_other_gpus: false, .. } => {
                    let known: BTreeSet<_> =
                        pack.directory().tables.iter().map(|t| t.signature.as_str()).collect();
                    Error::input(format!("{error}. It has {}", Vec::from_iter(known).join(", ")))
                }
                kernelpack::Error::NoConfiguration { .. } => {
                    none_is_legal(pack, gpu, &call, &error).map_or_else(|other| other, Error::input)
                }
                _ => Error::input(error),
            });
        };
        let operation = ops::for_table(pack, call.signature)?;
        let table = planned.as_ref().ok().and_then(|decision| decision.planner.table(decision.plan.choice()));
        let others = configurations(pack, gpu, call.signature)?.concat();
        let mut packed = table.into_iter().flat_map(|table| &table.configurations).chain(&others);
        let bundle = match packed.find(|one| params::are_same(&one.params, params)) {
            Some(configuration) => LaunchBundle::extract(pack, configuration)?,
            None => LaunchBundle::generate(
                &operation.candidate(params, &gpu).map_err(|error| error.at("--params"))?.recipe,
            ),
        };
        let LaunchBundle { configuration, .. } = &bundle;
        if !configuration.admit(&mut call.frame.clone()) {
            let (params, shape) = (&configuration.params, operation.describe(&call.frame));
            let cause = refusal::cause(configuration, &call.frame, operation.names().variables);
            return Err(Error::input(format!("`{params}` is not legal for {shape}: {cause}")));
        }
        let (planner, plan) = bundle.plan(problem, gpu)?;
        Ok(Self { planner, plan, origin: pack.clone() })
    }

    fn pack(&self) -> &Pack {
        &self.planner.packs()[0]
    }

    fn table(&self) -> Result<&Table> {
        self.planner.table(self.plan.choice()).ok_or_else(|| Error::failed("the plan is of another pack"))
    }

    /// The chosen configuration with its kernels.
    pub fn bundle(&self) -> Result<LaunchBundle> {
        let configuration = &self.table()?.configurations[usize::from(self.plan.choice().configuration)];
        LaunchBundle::extract(self.pack(), configuration)
    }

    /// Walks the tree again, and takes notes.
    pub fn explain(&self) -> Result<Explanation> {
        let (table, choice, Call { signature, frame, .. }) =
            (self.table()?, self.plan.choice(), self.plan.call());
        let directory = self.pack().directory();
        let operation = ops::for_table(&self.origin, signature)?;
        let (names, asked) = (operation.names(), &self.plan.call().frame_for_tree());

        let outside = table.tree.ranges.iter().filter(|range| !range.contains(asked)).map(|range| {
            format!(
                "{} = {} is not from {} to {}",
                names.name(range.var),
                asked.get(range.var),
                range.min,
                range.max
            )
        });
        let (mut path, mut race, mut passed_over) = (Vec::new(), Vec::new(), Vec::new());
        if matches!(choice.reason, Reason::Predicted | Reason::Robust) {
            let leaf = table.tree.leaf(asked, |turn| {
                path.push(Question {
                    feature: turn.feature.name.clone(),
                    value: turn.value,
                    threshold: turn.threshold,
                })
            });
            if let Some(Node::Race(leaf)) = leaf {
                race = Entrant::all(leaf, &table.tree, asked).unwrap_or_default();
            }
            for index in table.tree.ranking(asked).take_while(|&index| index != choice.configuration) {
                let configuration = &table.configurations[usize::from(index)];
                let refusal =
                    (configuration.params.clone(), refusal::cause(configuration, frame, names.variables));
                passed_over.extend(Some(refusal).filter(|refusal| !passed_over.contains(refusal)));
            }
        }
        let LaunchBundle { configuration, kernels, .. } = self.bundle()?;
        let preparation = configuration.preparation.iter().filter(|_| frame.get(Var::IS_PREPARED) == 0);
        let launches = preparation.chain(&configuration.steps).filter_map(|step| match step {
            Step::Launch(launch) => {
                Launch::new(launch, &kernels[launch.kernel as usize], frame, self.planner.gpu())
            }
            Step::ZeroWorkspace(_) | Step::Zero(..) => None,
        });
        let gpu = self.planner.gpu();
        let candidate =
            operation.is_modelled().then(|| operation.candidate(&configuration.params, &gpu).ok()).flatten();
        Ok(Explanation {
            signature: (*signature).to_owned(),
            shape: operation.describe(frame),
            tuned_for: directory.gpus[usize::from(directory.tables[usize::from(choice.table)].gpu)].clone(),
            gpu_match: choice.gpu_match.to_string(),
            source: table.source,
            out_of_range: outside.collect(),
            path,
            race,
            passed_over,
            reason: format!("{:?}", choice.reason).to_lowercase(),
            workspace_bytes: self.plan.workspace_bytes(),
            schedule: candidate.as_ref().and_then(|candidate| Schedule::of(candidate, frame, gpu)),
            modelled_ms: candidate.as_ref().and_then(|candidate| modelled_ms(candidate, frame, gpu)),
            launches: launches.collect(),
            params: configuration.params,
        })
    }
}

/// Those of a signature that run on a GPU, table by table: its own first, and then those of the nearest GPUs.
fn configurations(pack: &Pack, gpu: Gpu, signature: &str) -> Result<Vec<Vec<Configuration>>> {
    let directory = pack.directory();
    let mut entries: Vec<_> =
        directory.tables.iter().enumerate().filter(|(_, one)| one.signature == signature).collect();
    entries.sort_by_key(|(_, entry)| {
        let tuned = directory.gpus[usize::from(entry.gpu)].properties;
        (tuned != gpu, tuned.capability > gpu.capability, Reverse(tuned.capability))
    });
    let runs = |configuration: &Configuration| {
        configuration
            .launches()
            .all(|one| directory.kernels[one.kernel as usize].target.ptx_runs_on(gpu.capability))
    };
    let of = |(index, _)| {
        Ok(pack.table(index).map_err(Error::input)?.configurations.into_iter().filter(runs).collect())
    };
    entries.into_iter().map(of).collect()
}

/// Names the sizes of a call that no configuration takes, and what keeps the first few from it.
fn none_is_legal(
    pack: &Pack,
    gpu: Gpu,
    Call { signature, frame, .. }: &Call,
    error: &kernelpack::Error,
) -> Result<String> {
    let operation = ops::for_table(pack, signature)?;
    if let Some(advice) = operation.advice_on_refusal() {
        return Ok(format!("{error}: {advice}"));
    }
    let table =
        configurations(pack, gpu, signature)?.into_iter().find(|all| !all.is_empty()).unwrap_or_default();
    let mut lines = vec![format!(
        "no configuration of {signature} is legal for {} on this GPU:",
        operation.describe(frame)
    )];
    lines.extend(
        table.iter().take(NAMED).map(|one| {
            format!("`{}`: {}", one.params, refusal::cause(one, frame, operation.names().variables))
        }),
    );
    lines.extend((table.len() > NAMED).then(|| format!("and {} more", table.len() - NAMED)));
    Ok(lines.join("\n  "))
}

fn modelled_ms(candidate: &Candidate, frame: &Frame, gpu: Gpu) -> Option<f64> {
    let spec = GpuSpec::all().iter().find(|spec| properties(spec) == gpu)?;
    Model::new(spec, Constants::for_gpu(spec)).estimates(frame, &[candidate])[0]
}

impl Entrant {
    fn all(race: &Race, tree: &Tree, frame: &Frame) -> Option<Vec<Self>> {
        let course = race.course(&tree.features, frame)?;
        let mut costs = Vec::from_iter(race.entrants.iter().map(|one| (one, one.cost(course))));
        costs.sort_by_key(|&(_, cost)| cost);
        let least = costs.first()?.1.max(1) as f64;
        let spell = |(one, cost): (&kernelpack::format::Entrant, u64)| Self {
            tile: [one.rows, one.columns],
            blocks: one.blocks,
            cost: cost as f64 / least,
        };
        Some(costs.into_iter().map(spell).collect())
    }
}

impl Schedule {
    fn of(candidate: &Candidate, frame: &Frame, gpu: Gpu) -> Option<Self> {
        let mut frame = *frame;
        candidate.admit(&mut frame).then_some(())?;
        candidate.passes(&frame).find_map(|pass| match pass.work {
            Work::Tiled(traits, items, sizes) => {
                Some(Self::deal(traits.block, items, sizes.k, gpu.multiprocessors))
            }
            Work::Streaming(_) | Work::Attention(..) => None,
        })
    }

    /// Deals out the whole tiles and then the parts in turn, so the first multiprocessor gets most. Every part
    /// counts as long as the longest.
    fn deal(block: Tile, items: kernels::Schedule, k: u64, multiprocessors: u32) -> Self {
        let first_gets = |items: u64| items.div_ceil(multiprocessors.max(1).into());
        let whole_tiles = first_gets(items.whole_tiles);
        let parts = first_gets(items.whole_tiles + items.split_tiles * items.splits) - whole_tiles;
        let tile_steps = k.div_ceil(block.k.into());
        let steps = whole_tiles
            .saturating_mul(tile_steps)
            .saturating_add(parts * tile_steps.div_ceil(items.splits.max(1)));
        Self {
            tile: [block.m, block.n],
            busiest_multiply_adds: steps.saturating_mul((block.m * block.n * block.k).into()),
        }
    }
}

impl Launch {
    /// `None` if its grid is empty.
    fn new(
        launch: &kernelpack::format::Launch,
        kernel: &Kernel<Vec<u8>>,
        frame: &Frame,
        gpu: Gpu,
    ) -> Option<Self> {
        let grid = launch.grid.map(|value| frame.get(value));
        let cubin = kernel.cubins.iter().rev().find(|(target, _)| target.cubin_runs_on(gpu.capability));
        (!grid.contains(&0)).then(|| Self {
            entry: kernel.entry.clone(),
            image: cubin.map_or(format!("{} PTX", kernel.target), |(target, _)| format!("{target} cubin")),
            grid,
            block: launch.block.map(|value| frame.get(value)),
            shared_bytes: frame.get(launch.shared_bytes),
        })
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { signature, shape, tuned_for, gpu_match, source, reason, params, workspace_bytes, .. } =
            self;
        writeln!(f, "Problem    {signature} {shape}")?;
        if reason != "forced" {
            writeln!(
                f,
                "Table      tuned for {} on {source} timings; the match is {gpu_match}",
                tuned_for.name
            )?;
        }
        self.out_of_range.iter().try_for_each(|size| writeln!(f, "Range      out of range: {size}"))?;
        for (depth, Question { feature, value, threshold }) in self.path.iter().enumerate() {
            let (label, relation) =
                (if depth == 0 { "Tree" } else { "" }, if value <= threshold { "<=" } else { ">" });
            writeln!(f, "{label:10} {feature}: {value} {relation} {threshold}")?;
        }
        for (place, Entrant { tile: [rows, columns], blocks, cost }) in self.race.iter().enumerate() {
            let label = if place == 0 { "Race" } else { "" };
            let shared = if *blocks > 1 { format!(" in {blocks} blocks") } else { String::new() };
            writeln!(f, "{label:10} {rows}x{columns}{shared}: cost {cost:.3}")?;
        }
        for (params, cause) in &self.passed_over {
            writeln!(f, "Not legal  {params}\n           {cause}")?;
        }
        let why = match reason.as_str() {
            "pinned" => "the profile pins this shape",
            "predicted" if !self.path.is_empty() || !self.race.is_empty() => {
                "the tree predicts it to be the fastest that is legal"
            }
            "forced" => "it was asked for",
            _ if !self.out_of_range.is_empty() => "it does well on most shapes; add this one to the profile",
            _ if self.path.is_empty() => {
                "it does well on most shapes; the table had too few for a tree, or needs none"
            }
            _ => "it does well on most shapes; nothing in the tree's leaf is legal",
        };
        writeln!(f, "Choice     {params}\n           {reason}: {why}\nWorkspace  {workspace_bytes} bytes")?;
        if let Some(Schedule { tile: [rows, columns], busiest_multiply_adds }) = self.schedule {
            writeln!(
                f,
                "Schedule   tiles of {rows}x{columns}; {busiest_multiply_adds} multiply-adds on the busiest multiprocessor"
            )?;
        }
        if let Some(ms) = self.modelled_ms {
            writeln!(f, "Time       {:.1} µs, modelled", ms * 1e3)?;
        }
        for Launch { entry, image, grid, block, shared_bytes } in &self.launches {
            writeln!(f, "Launch     {entry} ({image})")?;
            writeln!(f, "           grid {grid:?}, block {block:?}, {shared_bytes} bytes of shared memory")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_busiest_multiprocessor_gets_whole_tiles_first_and_parts_in_whole_steps() {
        let block = Tile { m: 16, n: 32, k: 64 };
        // Whole tiles, split tiles and their parts; and the K steps of the first of 4 multiprocessors.
        for (whole_tiles, split_tiles, splits, steps) in [
            (0, 0, 1, 0),
            (4, 0, 1, 10),
            (5, 0, 1, 20),
            (0, 1, 4, 3),
            (0, 3, 3, 12),
            (4, 1, 4, 13),
            (5, 1, 2, 20),
        ] {
            let items = kernels::Schedule { whole_tiles, split_tiles, splits, ..Default::default() };
            let expected = Schedule { tile: [16, 32], busiest_multiply_adds: steps * 16 * 32 * 64 };
            assert_eq!(Schedule::deal(block, items, 9 * 64 + 1, 4), expected, "{items:?}");
        }
    }
}
