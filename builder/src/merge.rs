//! Joins packs, with no logs and no GPU. Each table stays as it was fitted, with its source.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::{
    Gpu, Pack, Source,
    format::{Contents, Interface, Kernel, Table, Target, TunedGpu},
};
use serde::Serialize;

use crate::{Error, Result, build, digest::Digest};

const BETWEEN_NOTES: &str = " + ";

/// A table that gave way to one of a later pack.
#[derive(Clone, Debug, Serialize)]
pub struct Replaced {
    /// Such as `gemm/f16/NT`.
    pub signature: String,
    /// The name of its GPU.
    pub gpu: String,
    /// Where its timings came from.
    pub source: Source,
    /// The name of its pack.
    pub pack: String,
}

/// A table whose launches number the kernels of all packs together.
struct Origin<'a> {
    pack: &'a str,
    gpu: String,
    table: Table,
}

#[derive(Default)]
struct Merger<'a> {
    /// Whether a later pack wins a conflict.
    replace: bool,
    /// By all that the runtime tells tables apart by.
    tables: BTreeMap<(String, Gpu), Origin<'a>>,
    kernels: Vec<Kernel<Vec<u8>>>,
    /// By entry point and PTX.
    numbers: BTreeMap<Digest, u32>,
    operations: BTreeMap<String, (Interface, Vec<u8>, &'a str)>,
    notes: BTreeMap<String, BTreeSet<String>>,
    replaced: Vec<Replaced>,
}

/// Joins packs, each of which comes after its name. Two different tables for one signature and one GPU are
/// refused, unless the later is to `replace` the earlier.
pub fn merge(packs: &[(String, Pack)], replace: bool) -> Result<(Pack, Vec<Replaced>)> {
    let mut merger = Merger { replace, ..Merger::default() };
    for (name, pack) in packs {
        merger.add(name, pack.contents().map_err(|error| Error::input(error).at(name))?)?;
    }
    let replaced = std::mem::take(&mut merger.replaced);
    Ok((build::compress(&merger.contents())?, replaced))
}

/// What each of the packs that were merged said in a note.
pub(crate) fn parts(note: &str) -> impl Iterator<Item = &str> {
    note.split(BETWEEN_NOTES)
}

fn conflict(what: String, earlier: &str, later: &str) -> Error {
    Error::failed(format!("{earlier} and {later} differ in {what}; with --replace the later one is kept"))
}

impl<'a> Merger<'a> {
    fn add(&mut self, pack: &'a str, contents: Contents) -> Result<()> {
        let Contents { notes, gpus, tables, kernels, operations } = contents;
        for (key, note) in notes {
            self.notes.entry(key).or_default().extend(parts(&note).map(String::from));
        }
        operations
            .into_iter()
            .try_for_each(|(interface, reference)| self.add_operation(pack, interface, reference))?;
        let numbers: Vec<u32> = kernels.into_iter().map(|kernel| self.add_kernel(kernel)).collect();
        for (signature, gpu, mut table) in tables {
            table
                .configurations
                .iter_mut()
                .for_each(|one| one.renumber_kernels(|index| numbers[index as usize]));
            let TunedGpu { name, properties } = gpus[usize::from(gpu)].clone();
            let key = (signature, properties);
            match self.tables.get(&key) {
                Some(earlier) if earlier.table == table => continue,
                Some(_) if self.replace => self.remove(&key),
                Some(earlier) => {
                    let (old, new) = (earlier.table.source, table.source);
                    return Err(conflict(
                        format!("{} on {name} ({old} and {new})", key.0),
                        earlier.pack,
                        pack,
                    ));
                }
                None => {}
            }
            self.tables.insert(key, Origin { pack, gpu: name, table });
        }
        Ok(())
    }

    fn remove(&mut self, key: &(String, Gpu)) {
        if let Some(Origin { pack, gpu, table }) = self.tables.remove(key) {
            self.replaced.push(Replaced {
                signature: key.0.clone(),
                gpu,
                source: table.source,
                pack: pack.into(),
            });
        }
    }

    /// A user's operation that is replaced by one with other arguments takes its tables for every GPU with it.
    fn add_operation(&mut self, pack: &'a str, interface: Interface, reference: Vec<u8>) -> Result<()> {
        let signature = interface.signature.to_string();
        if let Some((old, old_reference, earlier)) = self.operations.get(&signature) {
            if !self.replace && (old, old_reference) != (&interface, &reference) {
                return Err(conflict(format!("what {signature} is"), earlier, pack));
            }
            let outdated = self.tables.keys().filter(|key| key.0 == signature && *old != interface);
            outdated.cloned().collect::<Vec<_>>().iter().for_each(|key| self.remove(key));
        }
        self.operations.insert(signature, (interface, reference, pack));
        Ok(())
    }

    /// A kernel that several packs have is kept once, with the cubins of all.
    fn add_kernel(&mut self, mut kernel: Kernel<Vec<u8>>) -> u32 {
        let (key, next) =
            (Digest::of_bytes([kernel.entry.as_bytes(), &kernel.ptx]), self.kernels.len() as u32);
        let (number, cubins) = (*self.numbers.entry(key).or_insert(next), std::mem::take(&mut kernel.cubins));
        if number == next {
            self.kernels.push(kernel);
        }
        let kept = &mut self.kernels[number as usize].cubins;
        let by_target: BTreeMap<Target, Vec<u8>> = kept.drain(..).chain(cubins).collect();
        kept.extend(by_target);
        number
    }

    fn contents(self) -> Contents {
        let configurations = self.tables.values().flat_map(|origin| &origin.table.configurations);
        let used: BTreeSet<u32> =
            configurations.flat_map(|one| one.launches()).map(|launch| launch.kernel).collect();
        // Alike kernels have alike names, and side by side they share a frame.
        let mut kernels: Vec<_> =
            (0..).zip(self.kernels).filter(|(number, _)| used.contains(number)).collect();
        kernels.sort_by(|(_, a), (_, b)| (&a.entry, &a.ptx).cmp(&(&b.entry, &b.ptx)));
        let places: BTreeMap<u32, u32> = kernels.iter().map(|(number, _)| *number).zip(0..).collect();

        let gpus = name_gpus(&self.tables);
        let table = |((signature, gpu), Origin { mut table, .. }): ((String, Gpu), Origin)| {
            table.configurations.iter_mut().for_each(|one| one.renumber_kernels(|number| places[&number]));
            (signature, gpus.partition_point(|other| other.properties < gpu) as u16, table)
        };
        let tables = self.tables.into_iter().map(table).collect();
        let mut operations: Vec<_> =
            self.operations.into_values().map(|(interface, bytes, _)| (interface, bytes)).collect();
        operations.sort_by_key(|(interface, _)| interface.name);
        let notes = self
            .notes
            .into_iter()
            .map(|(key, notes)| (key, Vec::from_iter(notes).join(BETWEEN_NOTES)))
            .collect();
        Contents {
            notes,
            gpus,
            tables,
            kernels: kernels.into_iter().map(|(_, kernel)| kernel).collect(),
            operations,
        }
    }
}

/// In the order of their properties. Two that were given one name are told apart by a number.
fn name_gpus(tables: &BTreeMap<(String, Gpu), Origin>) -> Vec<TunedGpu> {
    let names: BTreeMap<Gpu, &String> =
        tables.iter().rev().map(|((_, gpu), origin)| (*gpu, &origin.gpu)).collect();
    let mut gpus: Vec<TunedGpu> = Vec::new();
    for (properties, given) in names {
        let mut names = std::iter::once(given.clone()).chain((2..).map(|number| format!("{given}-{number}")));
        let name = names.find(|name| gpus.iter().all(|gpu| gpu.name != *name)).unwrap_or_default();
        gpus.push(TunedGpu { name, properties });
    }
    gpus
}
