//! The reader of format 1, which is closed: its records are positional, and have no lengths. Never change them.
//!
//! Where format 2 stores a part alike, such as a tree or an expression, the two share its type.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{
    Access, Contract, Evidence, Expr, Interface, Pin, Pointer, Regret, Section, SignatureParts, Span,
    TableOperand, Tree, TunedGpu, Value, Var, Verified, codec,
};
use crate::{
    error::Result,
    gpu::Capability,
    types::{Algorithm, Source},
};

#[derive(Deserialize)]
struct Directory {
    notes: BTreeMap<String, String>,
    gpus: Vec<TunedGpu>,
    tables: Vec<TableEntry>,
    kernels: Vec<Kernel>,
    operations: Vec<(Interface, Span)>,
    sections: Vec<Section>,
}

#[derive(Deserialize)]
struct TableEntry {
    signature: String,
    gpu: u16,
    section: u32,
}

#[derive(Deserialize)]
struct Kernel {
    entry: String,
    target: Target,
    cuda: (u8, u8),
    ptx: Span,
    cubins: Vec<(Target, Span)>,
}

#[derive(Deserialize)]
struct Target {
    capability: Capability,
    specific: bool,
}

#[derive(Deserialize)]
struct Table {
    configurations: Vec<Configuration>,
    tree: Tree,
    shape: Vec<Var>,
    pins: Vec<Pin>,
    source: Source,
    swept_shapes: u32,
    held_out_regret: Option<Regret>,
    evidence: Evidence,
}

#[derive(Deserialize)]
struct Configuration {
    params: String,
    guards: Vec<Expr>,
    derived: Vec<Expr>,
    workspace_bytes: Value,
    steps: Vec<Step>,
    prepared_bytes: Value,
    preparation: Vec<Step>,
}

#[derive(Deserialize)]
enum Step {
    Launch { kernel: u32, grid: [Value; 3], block: [Value; 3], shared_bytes: Value, arguments: Vec<Argument> },
    ZeroWorkspace(Value),
}

#[derive(Deserialize)]
enum Argument {
    Int32(Value),
    Int64(Value),
    ScalarF32(u8),
    ScalarF64(u8),
    Pointer(Pointer),
    TensorMap(Box<TensorMap>),
    Bits(Value, u8),
}

#[derive(Deserialize)]
struct TensorMap {
    start: Pointer,
    data_type: u32,
    swizzle: u32,
    sizes: Vec<Value>,
    stride_bytes: Vec<Value>,
    box_sizes: Vec<u32>,
}

pub(super) fn directory(bytes: &[u8]) -> Result<super::Directory> {
    let Directory { notes, gpus, tables, kernels, operations, sections } = codec::decode(bytes)?;
    // Each table copies from its interface, so that must be known to be small.
    operations.iter().try_for_each(|(interface, _)| interface.validate())?;
    let entry = |TableEntry { signature, gpu, section }| {
        let parts = SignatureParts::of(&signature);
        let named = operations.partition_point(|(one, _)| one.name.as_str() < parts.dtype);
        // The interfaces of one operation differ only in their compiled-in sizes.
        let interface = operations
            .get(named)
            .filter(|(one, _)| parts.operation == SignatureParts::CUSTOM && one.name.as_str() == parts.dtype);
        let contract = interface.map_or_else(|| built_in_contract(parts), |(one, _)| one.contract());
        super::TableEntry { signature, gpu, section, contract }
    };
    let tables = converted(tables, entry);
    let kernels = converted(kernels, kernel);
    Ok(super::Directory { version: 1, notes, gpus, tables, kernels, operations, sections, passed_over: None })
}

pub(super) fn table(bytes: &[u8], entry: &super::TableEntry) -> Result<super::Table> {
    let Table { configurations, tree, shape, pins, source, swept_shapes, held_out_regret, evidence } =
        codec::decode(bytes)?;
    let is_conv = SignatureParts::of(&entry.signature).operation == "conv";
    let configurations = converted(configurations, |one| configuration(one, is_conv));
    let contract = entry.contract.clone();
    Ok(super::Table {
        contract,
        configurations,
        tree,
        shape,
        pins,
        source,
        swept_shapes,
        held_out_regret,
        evidence,
        fingerprint: None,
    })
}

/// The operations as they were then, whatever their schemas have become.
fn built_in_contract(signature: SignatureParts) -> Contract {
    const GEMM: &[&str] = &["a", "b", "c", "bias", "scale_a", "scale_b"];
    const CONV: &[&str] = &["input", "weight", "output", "bias", "scale_a", "scale_b", "residual"];
    let (names, output) = match signature.operation {
        "gemm" => (GEMM, Access::InOut),
        "conv" => (CONV, Access::Out),
        "max-pool" | "avg-pool" | "transform" => (&["input", "", "output"][..], Access::Out),
        _ => (&[][..], Access::Out),
    };
    let operand = |(&name, place): (&&str, u8)| TableOperand {
        name: name.into(),
        place,
        access: if place == 2 { output } else { Access::In },
    };
    let operands = names.iter().zip(0..).filter(|(name, _)| !name.is_empty()).map(operand).collect();
    Contract { revision: 1, operands, has_user_code: signature.operation == SignatureParts::CUSTOM }
}

fn kernel(Kernel { entry, target, cuda, ptx, cubins }: Kernel) -> super::Kernel<Span> {
    let convert = |Target { capability, specific }| super::Target { capability, specific, family: false };
    let cubins = converted(cubins, |(target, image)| (convert(target), image));
    super::Kernel { entry, target: convert(target), cuda, ptx, cubins }
}

fn configuration(old: Configuration, is_conv: bool) -> super::Configuration {
    let Configuration { params, guards, derived, workspace_bytes, steps, prepared_bytes, preparation } = old;
    let named = params.strip_prefix("algorithm=").filter(|_| is_conv).and_then(|rest| rest.split(' ').next());
    let algorithm = Algorithm::ALL.iter().copied().find(|algorithm| Some(algorithm.name()) == named);
    let [steps, preparation] = [steps, preparation].map(|steps| converted(steps, step));
    super::Configuration {
        params,
        guards,
        derived,
        workspace_bytes,
        steps,
        prepared_bytes,
        preparation,
        // Only Winograd launches something before its main kernel: the transform of the input.
        main_launch: (algorithm == Some(Algorithm::Winograd)).into(),
        algorithm,
        verified: Verified::Somewhere,
    }
}

fn step(step: Step) -> super::Step {
    match step {
        Step::Launch { kernel, grid, block, shared_bytes, arguments } => {
            let arguments = converted(arguments, argument);
            super::Step::Launch(super::Launch {
                kernel,
                grid,
                block,
                shared_bytes,
                arguments,
                attributes: Vec::new(),
            })
        }
        Step::ZeroWorkspace(bytes) => super::Step::ZeroWorkspace(bytes),
    }
}

fn argument(argument: Argument) -> super::Argument {
    match argument {
        Argument::Int32(value) => super::Argument::Int32(value),
        Argument::Int64(value) => super::Argument::Int64(value),
        Argument::ScalarF32(index) => super::Argument::ScalarF32(index),
        Argument::ScalarF64(index) => super::Argument::ScalarF64(index),
        Argument::Pointer(pointer) => super::Argument::Pointer(pointer),
        Argument::Bits(value, bytes) => super::Argument::Bits(value, bytes),
        Argument::TensorMap(map) => {
            let TensorMap { start, data_type, swizzle, sizes, stride_bytes, box_sizes } = *map;
            super::Argument::TensorMap(
                super::TensorMap::tiled(start, data_type, swizzle, sizes, stride_bytes, &box_sizes).into(),
            )
        }
    }
}

/// A plain loop, which takes far less code than `collect` does when it tries to reuse the allocation.
fn converted<Old, New>(all: Vec<Old>, mut convert: impl FnMut(Old) -> New) -> Vec<New> {
    let mut new = Vec::with_capacity(all.len());
    for old in all {
        new.push(convert(old));
    }
    new
}
