//! Joins packs, with no logs and no GPU. Each table stays as it was fitted, with its source.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::{
    Gpu, Pack, Source,
    format::{Configuration, Contents, Kernel, Table, Target, TunedGpu},
};
use serde::Serialize;

use crate::{Context, Error, Result, ops::custom::Definition, support::Digest};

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
    /// The pack itself, and the table's place in it.
    home: (&'a Pack, usize),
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
    operations: BTreeMap<String, (Definition, &'a str)>,
    notes: BTreeMap<String, BTreeSet<String>>,
    replaced: Vec<Replaced>,
}

/// Joins packs, each of which comes after its name. Two different tables for one signature and one GPU are
/// refused, unless the later is to `replace` the earlier.
pub fn merge(packs: &[(String, Pack)], replace: bool) -> Result<(Pack, Vec<Replaced>)> {
    let mut merger = Merger { replace, ..Merger::default() };
    for (name, pack) in packs {
        merger.add(name, pack)?;
    }
    let replaced = std::mem::take(&mut merger.replaced);
    Ok((super::compress(&merger.contents()?)?, replaced))
}

/// What each of the packs that were merged said in a note.
pub(crate) fn parts(note: &str) -> impl Iterator<Item = &str> {
    note.split(BETWEEN_NOTES)
}

/// A table without what only says how it was built, in which two builds of it may differ.
fn essence(table: &Table) -> Table {
    let configurations = table.configurations.iter().map(Configuration::unverified).collect();
    Table { configurations, fingerprint: None, ..table.clone() }
}

fn conflict(what: String, earlier: &str, later: &str) -> Error {
    Error::failed(format!("{earlier} and {later} differ in {what}; with --replace the later one is kept"))
}

impl<'a> Merger<'a> {
    fn add(&mut self, pack: &'a str, whole: &'a Pack) -> Result<()> {
        let Contents { notes, gpus, tables, kernels, operations } = whole.contents().or_input(pack)?;
        for (key, note) in notes {
            self.notes.entry(key).or_default().extend(parts(&note).map(String::from));
        }
        for (interface, tests) in operations {
            let signature = interface.signature.to_string();
            let own = tables.iter().filter(|table| table.0 == signature);
            let own = own.map(|table| gpus[usize::from(table.1)].properties).collect();
            let definition = Definition::read(interface, &tests).map_err(|error| error.at(pack))?;
            self.add_operation(pack, signature, definition, own)?;
        }
        let numbers: Vec<u32> = kernels.into_iter().map(|kernel| self.add_kernel(kernel)).collect();
        for (index, (signature, gpu, mut table)) in tables.into_iter().enumerate() {
            table
                .configurations
                .iter_mut()
                .for_each(|one| one.renumber_kernels(|index| numbers[index as usize]));
            let TunedGpu { name, properties } = gpus[usize::from(gpu)].clone();
            let key = (signature, properties);
            match self.tables.get(&key) {
                Some(earlier) if essence(&earlier.table) == essence(&table) => continue,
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
            self.tables.insert(key, Origin { pack, home: (whole, index), gpu: name, table });
        }
        Ok(())
    }

    fn remove(&mut self, key: &(String, Gpu)) {
        if let Some(Origin { pack, gpu, table, .. }) = self.tables.remove(key) {
            self.replaced.push(Replaced {
                signature: key.0.clone(),
                gpu,
                source: table.source,
                pack: pack.into(),
            });
        }
    }

    /// Where a user's operation is replaced by a different one, only those of its tables stay that are right by
    /// the new one. `gpus` has those of the new pack's tables.
    fn add_operation(
        &mut self,
        pack: &'a str,
        signature: String,
        mut new: Definition,
        mut gpus: Vec<Gpu>,
    ) -> Result<()> {
        let keys: Vec<_> = self.tables.keys().filter(|key| key.0 == signature).cloned().collect();
        gpus.extend(keys.iter().map(|key| key.1));
        if let Some((old, earlier)) = self.operations.get(&signature)
            && let Some(difference) = new.absorb(old, &gpus)
        {
            if !self.replace {
                return Err(conflict(format!("what {signature} is: {difference}"), earlier, pack));
            }
            for key in &keys {
                let (home, index) = self.tables[key].home;
                if !new.accepts(home, index)? {
                    self.remove(key);
                }
            }
        }
        self.operations.insert(signature, (new, pack));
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

    fn contents(self) -> Result<Contents> {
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
        let operations = self.operations.into_values().map(|(definition, _)| definition.packed());
        let mut operations = operations.collect::<Result<Vec<_>>>()?;
        operations.sort_by_key(|(interface, _)| interface.name);
        let notes = self
            .notes
            .into_iter()
            .map(|(key, notes)| (key, Vec::from_iter(notes).join(BETWEEN_NOTES)))
            .collect();
        Ok(Contents {
            notes,
            gpus,
            tables,
            kernels: kernels.into_iter().map(|(_, kernel)| kernel).collect(),
            operations,
        })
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
