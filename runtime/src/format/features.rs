//! What a runtime must understand to use a record of format 2.
//!
//! No match here has a catch-all arm, so a new variant of a stored type does not compile until it is listed.
//! Give it a new bit, in [`Features::KNOWN`] too: earlier runtimes then pass over the records that have it, where
//! they would take an unknown tag for damage.

use std::{iter::Sum, ops::BitOr};

use serde::{Deserialize, Serialize};

use super::{
    Access, Argument, Attribute, Configuration, Contract, Expr, Fill, Interface, Kernel, L2Promotion, Memory,
    Node, Op, Step, Table, Target, TensorMap, Traversal, Value, Verified, expr::Term,
};
use crate::types::{Algorithm, DType, Source};

/// A bit for each feature.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Features(pub u64);

#[allow(missing_docs, reason = "`docs/pack-format.md` lists them")]
impl Features {
    pub const NONE: Self = Self(0);
    pub const CLUSTERS: Self = Self(1);
    pub const DEPENDENT_LAUNCH: Self = Self(1 << 1);
    pub const IM2COL: Self = Self(1 << 2);
    pub const STRUCTS: Self = Self(1 << 3);
    pub const ZEROING: Self = Self(1 << 4);
    pub const FAMILY_TARGETS: Self = Self(1 << 5);
    pub const RACES: Self = Self(1 << 6);
    /// All that this runtime has.
    pub const KNOWN: Self = Self((1 << 7) - 1);

    /// Whether this runtime has them all.
    pub const fn are_known(self) -> bool {
        self.0 & !Self::KNOWN.0 == 0
    }
}

impl BitOr for Features {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sum for Features {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::NONE, BitOr::bitor)
    }
}

/// Those of the table's own record. Its configurations and its kernels have theirs.
pub(super) fn of_table(table: &Table) -> Features {
    let node = |node: &Node| match node {
        Node::Split { .. } | Node::Leaf(_) => Features::NONE,
        Node::Race(_) => Features::RACES,
    };
    let source = match table.source {
        Source::Measured | Source::Modelled | Source::Emulated | Source::Imported => Features::NONE,
    };
    let questions = table.tree.features.iter().map(|feature| of_expr(&feature.expr));
    source | of_contract(&table.contract) | table.tree.nodes.iter().map(node).chain(questions).sum()
}

pub(super) fn of_configuration(configuration: &Configuration) -> Features {
    use Algorithm::*;
    let algorithm = match configuration.algorithm {
        None | Some(Implicit | Precomputed | Winograd | Direct | Gemm) => Features::NONE,
    };
    let verified = match configuration.verified {
        Verified::No | Verified::Somewhere | Verified::OnEmulator | Verified::OnGpu => Features::NONE,
    };
    let expressions = configuration.guards.iter().chain(&configuration.derived).map(of_expr);
    let steps = configuration.steps.iter().chain(&configuration.preparation).map(of_step);
    algorithm | verified | expressions.chain(steps).sum()
}

pub(super) fn of_kernel<Image>(kernel: &Kernel<Image>) -> Features {
    let targets = kernel.cubins.iter().map(|(target, _)| target).chain([&kernel.target]);
    let of_target = |&Target { capability: _, specific: _, family }: &Target| match family {
        true => Features::FAMILY_TARGETS,
        false => Features::NONE,
    };
    targets.map(of_target).sum()
}

pub(super) fn of_interface(interface: &Interface) -> Features {
    let parameters = interface.parameters.iter().map(|one| one.dtype);
    let types = parameters.chain(interface.constants.iter().map(|one| one.dtype)).map(of_dtype);
    types.chain(interface.buffers().map(|(_, access, length)| of_access(access) | of_expr(length))).sum()
}

fn of_contract(contract: &Contract) -> Features {
    contract.operands.iter().map(|operand| of_access(operand.access)).sum()
}

fn of_step(step: &Step) -> Features {
    let attribute = |attribute: &Attribute| match attribute {
        Attribute::Cluster(_) => Features::CLUSTERS,
        Attribute::DependentLaunch(_) => Features::DEPENDENT_LAUNCH,
    };
    match step {
        Step::Launch(launch) => {
            launch.arguments.iter().map(of_argument).chain(launch.attributes.iter().map(attribute)).sum()
        }
        Step::ZeroWorkspace(_) => Features::NONE,
        Step::Zero(start, _) => Features::ZEROING | of_memory(start.memory),
    }
}

fn of_argument(argument: &Argument) -> Features {
    use Argument::*;
    match argument {
        Int32(_) | Int64(_) | ScalarF32(_) | ScalarF64(_) | Bits(..) => Features::NONE,
        Pointer(pointer) => of_memory(pointer.memory),
        TensorMap(map) => of_tensor_map(map),
        Struct { .. } => Features::STRUCTS,
    }
}

fn of_tensor_map(map: &TensorMap) -> Features {
    use L2Promotion::*;
    let (Fill::Zero | Fill::Nan, None | Bytes64 | Bytes128 | Bytes256) = (map.fill, map.l2_promotion);
    let traversal = match map.traversal {
        Traversal::Tiled { .. } => Features::NONE,
        Traversal::Im2col { .. } => Features::IM2COL,
    };
    traversal | of_memory(map.start.memory)
}

fn of_memory(memory: Memory) -> Features {
    match memory {
        Memory::Operand(_) | Memory::Workspace | Memory::Prepared | Memory::AlignedWorkspace => {
            Features::NONE
        }
    }
}

fn of_expr(expr: &Expr) -> Features {
    use Op::*;
    let of_term = |(op, term): &(Op, Term)| {
        let op = match op {
            Add | Sub | Mul | FloorDiv | CeilDiv | Mod | Min | Max | BitAnd | BitOr => Features::NONE,
            Less | AtMost | Equal | And | Or | Pow | CeilLog => Features::NONE,
        };
        match term {
            Term::Value(Value::Const(_) | Value::Var(_)) => op,
            Term::Nested(nested) => op | of_expr(nested),
        }
    };
    expr.rest.iter().map(of_term).sum()
}

fn of_access(access: Access) -> Features {
    match access {
        Access::In | Access::Out | Access::InOut | Access::Zeroed => Features::NONE,
    }
}

fn of_dtype(dtype: DType) -> Features {
    use DType::*;
    match dtype {
        F16 | Bf16 | F32 | Tf32 | F64 | S8 | E4m3 | E5m2 | S32 | U8 | S16 | U16 | U32 | S64 | U64 => {
            Features::NONE
        }
    }
}
