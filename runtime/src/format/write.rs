//! From a pack's contents to its bytes.

use std::{collections::BTreeMap, io};

use super::{Directory, Interface, Kernel, Section, Span, Table, TableEntry, Target, TunedGpu, codec};
use crate::error::{Error, Result};

/// Related kernels compress about three times better in one frame than in a frame each, but a
/// whole frame is expanded to reach one of them.
const FRAME_BYTES: usize = 2 << 20;

/// A pack, expanded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    /// See [`Directory::notes`].
    pub notes: BTreeMap<String, String>,
    /// The GPUs that were tuned for.
    pub gpus: Vec<TunedGpu>,
    /// Each table after its signature and the index of its GPU.
    pub tables: Vec<(String, u16, Table)>,
    /// The kernels. Neighbours share a frame, so put alike ones side by side.
    pub kernels: Vec<Kernel<Vec<u8>>>,
    /// See [`Directory::operations`].
    pub operations: Vec<(Interface, Vec<u8>)>,
}

impl Contents {
    /// The file. `compress` turns each section into one zstd frame; the level and the threads are
    /// the caller's to choose.
    pub fn to_bytes(&self, compress: impl FnOnce(&[Vec<u8>]) -> io::Result<Vec<Vec<u8>>>) -> Result<Vec<u8>> {
        let mut sections = Vec::new();
        let mut tables = Vec::new();
        for (signature, gpu, table) in &self.tables {
            tables.push(TableEntry {
                signature: signature.clone(),
                gpu: *gpu,
                section: narrow(sections.len())?,
            });
            sections.push(codec::encode(table)?);
        }

        // PTX and each target's machine code have frames of their own: a GPU opens only one kind.
        let mut filling = BTreeMap::<Option<Target>, usize>::new();
        let mut append = |kind, image: &Vec<u8>| {
            let has_room =
                |index: &usize| sections.get(*index).is_some_and(|s| s.len() + image.len() <= FRAME_BYTES);
            let index = filling.get(&kind).copied().filter(has_room).unwrap_or(sections.len());
            filling.insert(kind, index);
            let mut start = 0;
            match sections.get_mut(index) {
                Some(section) => {
                    start = section.len();
                    section.extend(image);
                }
                None => sections.push(image.clone()),
            }
            Ok(Span { section: narrow(index)?, start: narrow(start)?, bytes: narrow(image.len())? })
        };
        let kernels = self.kernels.iter().map(|kernel| kernel.try_map(&mut append)).collect::<Result<_>>()?;

        let mut operations = Vec::new();
        for (interface, bytes) in &self.operations {
            let span = Span { section: narrow(sections.len())?, start: 0, bytes: narrow(bytes.len())? };
            operations.push((interface.clone(), span));
            sections.push(bytes.clone());
        }

        let stored = compress(&sections).map_err(Error::damaged)?;
        let describe = |(expanded, stored): (&Vec<u8>, &Vec<u8>)| {
            let (stored_bytes, expanded_bytes) = (narrow(stored.len())?, narrow(expanded.len())?);
            Ok(Section { stored_bytes, expanded_bytes, checksum: crc32fast::hash(stored) })
        };
        let sections = sections.iter().zip(&stored).map(describe).collect::<Result<_>>()?;
        let directory = Directory {
            notes: self.notes.clone(),
            gpus: self.gpus.clone(),
            tables,
            kernels,
            operations,
            sections,
        };
        Ok([directory.to_bytes()?, stored.concat()].concat())
    }
}

fn narrow(value: usize) -> Result<u32> {
    u32::try_from(value).map_err(Error::damaged)
}
