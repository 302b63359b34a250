//! A pack whose every choice can be foreseen.

use kernelpack::{
    Capability, DType, Gemm, Gpu, Planner, Source,
    format::{gemm::*, *},
};

pub const A100: Gpu = Gpu::new(Capability::new(8, 0), 108, 166_912);
pub const H100: Gpu = Gpu::new(Capability::new(9, 0), 132, 232_448);
const SM_90A: Target = Target { specific: true, ..Target::new(9, 0) };

pub fn f32_gemm(m: usize, n: usize, k: usize) -> Gemm {
    Gemm::new(DType::F32, m, n, k)
}

fn kernel(entry: &str, target: Target) -> Kernel<Vec<u8>> {
    let image = |kind: &str| format!("{kind} of {entry}").into_bytes();
    Kernel {
        entry: entry.into(),
        target,
        cuda: (11, 8),
        ptx: image("ptx"),
        cubins: vec![(target, image("cubin"))],
    }
}

/// One block for every 64 rows.
fn configuration(params: &str, kernel: u32, shared_bytes: i64, guards: Vec<Expr>) -> Configuration {
    let one = Value::Const(1);
    let launch = Launch {
        kernel,
        grid: [Var::FIRST_DERIVED.into(), one, one],
        block: [128.into(), one, one],
        shared_bytes: shared_bytes.into(),
        arguments: vec![
            Argument::Pointer(Memory::Operand(A).into()),
            Argument::Pointer(Memory::Operand(BIAS).into()),
            Argument::Int32(N.into()),
            Argument::ScalarF32(ALPHA),
        ],
        attributes: vec![],
    };
    let derived = vec![Expr::from(M).ceil_div(64), M * N * 4];
    Configuration {
        params: params.into(),
        guards,
        derived,
        steps: vec![Step::Launch(launch)],
        ..Configuration::default()
    }
}

/// Up to 64 rows take `split`, more take `wide`, and `general` takes what they cannot. The shape
/// 4096 x 64 x 4096 is pinned to `split`.
fn table(wide_kernel: u32) -> Table {
    let mut split = configuration("split", 0, 0, vec![]);
    split.workspace_bytes = Var(Var::FIRST_DERIVED.0 + 1).into();
    split.steps.insert(0, Step::ZeroWorkspace(16.into()));
    let wide = configuration("wide", wide_kernel, 147_456, vec![Expr::from(16).at_most(ALIGN_B)]);
    Table {
        contract: SCHEMA.contract(),
        configurations: vec![configuration("general", 0, 0, vec![]), split, wide],
        tree: Tree {
            features: vec![Feature { name: "m".into(), expr: M.into() }],
            nodes: vec![
                Node::Split { feature: 0, threshold: 64, low: 1, high: 2 },
                Node::Leaf(vec![1, 0]),
                Node::Leaf(vec![2]),
            ],
            ranges: vec![Range { var: M, min: 0, max: 10_000 }],
            robust: vec![0],
        },
        shape: SHAPE.to_vec(),
        pins: vec![Pin { shape: vec![4096, 64, 4096, 1], configuration: 1 }],
        source: Source::Modelled,
        swept_shapes: 2,
        held_out_regret: None,
        evidence: Default::default(),
        fingerprint: None,
    }
}

/// One feature gives all three sizes. The tiles are 32 and then 48 on a side, and only their blocks' area costs.
pub fn race(feature: u16, configurations: &[u16]) -> Node {
    let entrant = |(side, &configuration): (u32, &u16)| {
        let ranking = vec![configuration];
        Entrant { rows: side, columns: side, blocks: 1, block_cost: side * side, idle_cost: 0, ranking }
    };
    let entrants = [32, 48].into_iter().zip(configurations).map(entrant).collect();
    Node::Race(Race { rows: feature, columns: feature, batch: feature, entrants })
}

pub fn contents() -> Contents {
    let gpu = |name: &str, properties| TunedGpu { name: name.into(), properties };
    Contents {
        gpus: vec![gpu("a100", A100), gpu("h100", H100)],
        tables: vec![("gemm/f32/NN".into(), 0, table(1)), ("gemm/f32/NN".into(), 1, table(2))],
        kernels: vec![
            kernel("general", Target::new(8, 0)),
            kernel("wide", Target::new(8, 0)),
            kernel("hopper", SM_90A),
        ],
        ..Contents::default()
    }
}

pub fn compress(sections: &[Vec<u8>]) -> std::io::Result<Vec<Vec<u8>>> {
    sections.iter().map(|section| zstd::bulk::compress(section, 1)).collect()
}

pub fn planner(gpu: Gpu) -> Planner {
    Planner::new(&contents().to_pack().unwrap(), gpu).unwrap()
}

/// The same, as if it had been swept only up to 100 rows.
pub fn narrow() -> Contents {
    let mut contents = contents();
    contents.tables.iter_mut().for_each(|(.., table)| table.tree.ranges[0].max = 100);
    contents
}
