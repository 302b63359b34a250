//! `pack-seeds FOLDER PACK...` writes inputs of the target `pack`: for each table of real packs, one in each format
//! that can hold it.

use std::{env, error::Error, fs, path::Path};

use kernelpack::{
    Pack,
    format::{
        Argument, Configuration, Contents, Kernel, Node, Span, Step, Stored, Table, Target, Traversal, Value,
        encode,
    },
};
use kernelpack_fuzz::SEPARATOR;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args().collect();
    for path in &arguments[2..] {
        let whole = Pack::open(path)?.contents()?;
        for (signature, gpu, table) in &whole.tables {
            let mut table = shortened(table.clone());
            let mut kernels = Vec::new();
            for configuration in &mut table.configurations {
                configuration.renumber_kernels(|index| {
                    kernels.push(whole.kernels[index as usize].clone());
                    kernels.len() as u32 - 1
                });
            }
            for kernel in &mut kernels {
                kernel.ptx.truncate(1);
                kernel.cubins.iter_mut().for_each(|(_, cubin)| cubin.truncate(1));
            }
            let operations = whole.operations.iter().filter(|(one, _)| one.signature.as_str() == signature);
            let part = Contents {
                gpus: vec![whole.gpus[usize::from(*gpu)].clone()],
                tables: vec![(signature.clone(), 0, table)],
                kernels,
                operations: operations.map(|(interface, _)| (interface.clone(), vec![0])).collect(),
                ..Contents::default()
            };
            for seed in [Some(newest(&part)?), first(&part)].into_iter().flatten() {
                fs::write(Path::new(&arguments[1]).join(format!("{:08x}", crc32fast::hash(&seed))), seed)?;
            }
        }
    }
    Ok(())
}

/// A little of each part, since mutations are spread evenly over the bytes.
fn shortened(mut table: Table) -> Table {
    table.configurations.drain(..table.configurations.len().saturating_sub(2));
    table.tree.robust = (0..table.configurations.len() as u16).collect();
    table.tree.features.truncate(1);
    table.tree.ranges.truncate(1);
    table.tree.nodes = vec![Node::Leaf(vec![0])];
    if !table.tree.features.is_empty() {
        table.tree.nodes.insert(0, Node::Split { feature: 0, threshold: 64, low: 1, high: 1 });
    }
    table.pins.truncate(1);
    table.pins.iter_mut().for_each(|pin| pin.configuration = 0);
    table.evidence.losses.truncate(1);
    table.evidence.ladder.clear();
    table.evidence.samples.truncate(1);
    table
}

/// `directory` ends with an empty list of sections.
fn input(version: u8, mut directory: Vec<u8>, sections: &[Vec<u8>]) -> Vec<u8> {
    directory.pop();
    directory.insert(0, version);
    [&[directory], sections].concat().join(SEPARATOR)
}

fn newest(part: &Contents) -> kernelpack::Result<Vec<u8>> {
    let Stored { directory, sections } = part.to_stored()?;
    Ok(input(2, encode(&directory)?, &sections))
}

/// Nothing else writes format 1 any more. A record there is its fields in a row, and a variant starts with its number.
/// Every image is the one byte of the second section.
fn first(part: &Contents) -> Option<Vec<u8>> {
    let (image, (signature, _, table)) = (Span { section: 1, start: 0, bytes: 1 }, &part.tables[0]);
    let target = |target: &Target| (target.capability, target.specific);
    let kernel = |one: &Kernel<_>| {
        let cubins = Vec::from_iter(one.cubins.iter().map(|(own, _)| (target(own), image)));
        (one.entry.clone(), target(&one.target), one.cuda, image, cubins)
    };
    let kernels = Vec::from_iter(part.kernels.iter().map(kernel));
    let operations = Vec::from_iter(part.operations.iter().map(|(interface, _)| (interface, image)));
    let directory = (&part.notes, &part.gpus, vec![(signature, 0_u16, 0_u32)], kernels, operations, 0_u8);
    let Table { tree, shape, pins, source, swept_shapes, held_out_regret, evidence, .. } = table;
    let rest = encode(&(tree, shape, pins, source, swept_shapes, held_out_regret, evidence)).ok()?;
    let table = [list(&table.configurations, configuration)?, rest].concat();
    Some(input(1, encode(&directory).ok()?, &[table, vec![b'.']]))
}

fn configuration(one: &Configuration) -> Option<Vec<u8>> {
    let head = encode(&(&one.params, &one.guards, &one.derived, one.workspace_bytes)).ok()?;
    Some(
        [head, list(&one.steps, step)?, encode(&one.prepared_bytes).ok()?, list(&one.preparation, step)?]
            .concat(),
    )
}

fn step(step: &Step) -> Option<Vec<u8>> {
    match step {
        Step::Launch(launch) if launch.attributes.is_empty() => {
            let head = encode(&(0_u8, launch.kernel, launch.grid, launch.block, launch.shared_bytes)).ok()?;
            Some([head, list(&launch.arguments, argument)?].concat())
        }
        Step::ZeroWorkspace(_) => encode(step).ok(),
        _ => None,
    }
}

fn argument(argument: &Argument) -> Option<Vec<u8>> {
    match argument {
        Argument::TensorMap(map) => {
            let Traversal::Tiled { box_sizes } = &map.traversal else { return None };
            let constant =
                |size: &Value| if let Value::Const(size) = size { Some(*size as u32) } else { None };
            let box_sizes: Vec<_> = box_sizes.iter().map(constant).collect::<Option<_>>()?;
            encode(&(5_u8, map.start, map.data_type, map.swizzle, &map.sizes, &map.stride_bytes, box_sizes))
                .ok()
        }
        Argument::Struct { .. } => None,
        _ => encode(argument).ok(),
    }
}

fn list<T>(items: &[T], spell: fn(&T) -> Option<Vec<u8>>) -> Option<Vec<u8>> {
    let items: Vec<_> = items.iter().map(spell).collect::<Option<_>>()?;
    Some([encode(&items.len()).ok()?, items.concat()].concat())
}
