//! `pack-seeds FOLDER PACK...` writes an input of the target `pack` for each table of real packs.

use std::{env, error::Error, fs, path::Path};

use kernelpack::{
    Pack,
    format::{self, Contents, Directory, Node, Span, Table},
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
            let seed = input(&part.to_pack()?)?;
            fs::write(Path::new(&arguments[1]).join(format!("{:08x}", crc32fast::hash(&seed))), seed)?;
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

fn input(pack: &Pack) -> kernelpack::Result<Vec<u8>> {
    let mut input = format::encode(&Directory { sections: Vec::new(), ..pack.directory().clone() })?;
    // The length of the empty list.
    input.pop();
    for (section, entry) in (0..).zip(&pack.directory().sections) {
        input.extend(SEPARATOR);
        input.extend(pack.image(Span { section, start: 0, bytes: entry.expanded_bytes })?);
    }
    Ok(input)
}
