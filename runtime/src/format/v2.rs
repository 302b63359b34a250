//! Format 2 as it is stored: records that a runtime can pass over.
//!
//! The fields here, and those of the types in them, are fixed. The format grows in two ways. An enum gains a variant
//! at its end, with a bit in [`Features`]. Or a record gains fields at its end, with a bit if a runtime that ignored
//! them would go wrong.

use std::{borrow::Cow, collections::BTreeMap};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Configuration, Contract, Directory, Evidence, Expr, Features, Interface, Kernel, PassedOver, Pin, Regret,
    Section, Span, Step, Table, TableEntry, Tree, TunedGpu, Value, Var, Verified, codec, features, require,
};
use crate::{
    error::Result,
    types::{Algorithm, Source},
};

/// Some fields, after their length and what it takes to understand them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record<'a> {
    /// What a runtime must have.
    pub features: Features,
    /// The fields.
    #[serde(borrow)]
    pub bytes: Cow<'a, [u8]>,
}

/// A [`Directory`] as it is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are those of `Directory`")]
pub struct StoredDirectory<'a> {
    pub notes: BTreeMap<String, String>,
    #[serde(borrow)]
    pub gpus: Vec<Record<'a>>,
    /// The signature stands outside its record, so that an error can name a table which was passed over.
    pub tables: Vec<(String, Record<'a>)>,
    pub kernels: Vec<Record<'a>>,
    pub operations: Vec<Record<'a>>,
    pub sections: Vec<Section>,
}

/// A [`Table`] as its section stores it. The record of its entry in the directory has its features.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are those of `Table`")]
pub struct StoredTable<'a> {
    #[serde(borrow)]
    pub configurations: Vec<Record<'a>>,
    pub tree: Tree,
    pub shape: Vec<Var>,
    pub pins: Vec<Pin>,
    pub source: Source,
    pub swept_shapes: u32,
    pub held_out_regret: Option<Regret>,
    pub evidence: Evidence,
    pub fingerprint: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredEntry {
    gpu: u16,
    section: u32,
    contract: Contract,
}

/// Apart from [`Configuration`], so that a new field of that is not stored before it has been given its place.
#[derive(Serialize, Deserialize)]
struct StoredConfiguration {
    params: String,
    guards: Vec<Expr>,
    derived: Vec<Expr>,
    workspace_bytes: Value,
    steps: Vec<Step>,
    prepared_bytes: Value,
    preparation: Vec<Step>,
    main_launch: u16,
    algorithm: Option<Algorithm>,
    verified: Verified,
}

/// Moves the fields of a configuration from one of its two types to the other.
macro_rules! convert {
    ($from:ident -> $to:ident, $value:expr) => {
        convert!($from -> $to, $value,
            params guards derived workspace_bytes steps prepared_bytes preparation main_launch algorithm verified)
    };
    ($from:ident -> $to:ident, $value:expr, $($field:ident)+) => {{
        let $from { $($field),+ } = $value;
        $to { $($field),+ }
    }};
}

impl Record<'static> {
    fn new(features: Features, fields: &impl Serialize) -> Result<Self> {
        Ok(Self { features, bytes: codec::encode(fields)?.into() })
    }

    pub(super) fn of_gpu(gpu: &TunedGpu) -> Result<Self> {
        Self::new(Features::NONE, gpu)
    }

    /// The table of a user's operation is of no use without its interface, so it needs the features of that too.
    pub(super) fn of_entry(
        table: &Table,
        interface: Option<&Interface>,
        gpu: u16,
        section: u32,
    ) -> Result<Self> {
        let features = features::of_table(table) | interface.map(features::of_interface).unwrap_or_default();
        Self::new(features, &StoredEntry { gpu, section, contract: table.contract.clone() })
    }

    pub(super) fn of_kernel(kernel: &Kernel<Span>) -> Result<Self> {
        Self::new(features::of_kernel(kernel), kernel)
    }

    pub(super) fn of_operation(interface: &Interface, tests: Span) -> Result<Self> {
        Self::new(features::of_interface(interface), &(interface, tests))
    }

    fn of_configuration(configuration: &Configuration) -> Result<Self> {
        let stored = convert!(Configuration -> StoredConfiguration, configuration.clone());
        Self::new(features::of_configuration(configuration), &stored)
    }
}

/// The bytes of a table's section.
pub(super) fn encode_table(table: &Table) -> Result<Vec<u8>> {
    let Table {
        contract: _,
        configurations,
        tree,
        shape,
        pins,
        source,
        swept_shapes,
        held_out_regret,
        evidence,
        fingerprint,
    } = table.clone();
    let configurations = configurations.iter().map(Record::of_configuration).collect::<Result<_>>()?;
    codec::encode(&StoredTable {
        configurations,
        tree,
        shape,
        pins,
        source,
        swept_shapes,
        held_out_regret,
        evidence,
        fingerprint,
    })
}

/// Decodes records, and notes whether it left anything unread.
#[derive(Default)]
struct Reader {
    has_passed_over: bool,
}

impl Reader {
    fn start<'a, T: Deserialize<'a>>(&mut self, bytes: &'a [u8]) -> Result<T> {
        let (value, rest) = codec::decode_start(bytes)?;
        self.has_passed_over |= !rest.is_empty();
        Ok(value)
    }

    fn record<T: DeserializeOwned>(&mut self, record: &Record) -> Result<Option<T>> {
        self.has_passed_over |= !record.features.are_known();
        record.features.are_known().then(|| self.start(&record.bytes)).transpose()
    }

    /// The records that it understands, and for each of all its position among those.
    fn list<T: DeserializeOwned>(&mut self, records: &[Record]) -> Result<(Vec<T>, Vec<Option<u32>>)> {
        let (mut values, mut positions) = (Vec::new(), Vec::new());
        for record in records {
            let value = self.record(record)?;
            positions.push(value.as_ref().map(|_| values.len() as u32));
            values.extend(value);
        }
        Ok((values, positions))
    }
}

/// The directory, without what this runtime does not understand or what rests on that.
pub(super) fn directory(bytes: &[u8]) -> Result<Directory> {
    let mut reader = Reader::default();
    let stored: StoredDirectory = reader.start(bytes)?;
    let (gpus, gpu_positions) = reader.list(&stored.gpus)?;
    let (kernels, kernel_positions) = reader.list(&stored.kernels)?;
    let (operations, _) = reader.list(&stored.operations)?;
    let (mut tables, mut signatures) = (Vec::new(), Vec::new());
    for (signature, record) in stored.tables {
        let entry: Option<StoredEntry> = reader.record(&record)?;
        let position = entry.as_ref().map(|entry| gpu_positions.get(usize::from(entry.gpu)));
        require(position != Some(None), "a table has no GPU")?;
        match (entry, position.flatten().copied().flatten()) {
            // A position is at most the index that it replaces.
            (Some(StoredEntry { section, contract, .. }), Some(gpu)) => {
                tables.push(TableEntry { signature, gpu: gpu as u16, section, contract })
            }
            _ => signatures.push(signature),
        }
    }
    let passed_over = reader.has_passed_over.then_some(PassedOver { signatures, kernel_positions });
    Ok(Directory {
        version: 2,
        notes: stored.notes,
        gpus,
        tables,
        kernels,
        operations,
        sections: stored.sections,
        passed_over,
    })
}

/// A valid table, without the configurations that this runtime does not understand, and whether that is all of it.
pub(super) fn table(bytes: &[u8], entry: &TableEntry, directory: &Directory) -> Result<(Table, bool)> {
    let mut reader = Reader::default();
    let StoredTable {
        configurations: records,
        tree,
        shape,
        pins,
        source,
        swept_shapes,
        held_out_regret,
        evidence,
        fingerprint,
    } = reader.start(bytes)?;
    let (contract, configurations) = (entry.contract.clone(), Vec::new());
    let mut table = Table {
        contract,
        configurations,
        tree,
        shape,
        pins,
        source,
        swept_shapes,
        held_out_regret,
        evidence,
        fingerprint,
    };
    table.validate_choices(records.len())?;

    let moved = directory.passed_over.as_ref().map(|passed_over| &passed_over.kernel_positions);
    let position = |kernel: u32| moved.map_or(Some(kernel), |positions| *positions.get(kernel as usize)?);
    let mut positions = Vec::new();
    for record in &records {
        let read =
            reader.record(record)?.map(|stored| convert!(StoredConfiguration -> Configuration, stored));
        if let Some(configuration) = &read {
            configuration.validate(moved.map_or(directory.kernels.len(), Vec::len), &table.contract)?;
        }
        let kept = read.filter(|one| one.launches().all(|launch| position(launch.kernel).is_some()));
        positions.push(kept.as_ref().map(|_| table.configurations.len() as u16));
        if let Some(mut configuration) = kept {
            configuration.renumber_kernels(|kernel| position(kernel).unwrap_or(kernel));
            table.configurations.push(configuration);
        }
    }
    let has_all = table.configurations.len() == records.len();
    if !has_all {
        table.renumber_choices(&positions);
    }
    Ok((table, has_all && !reader.has_passed_over))
}
