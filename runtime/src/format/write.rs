//! From a pack's contents to its bytes.

use std::{collections::BTreeMap, io, slice};

use super::{
    Interface, Kernel, Record, Section, Span, StoredDirectory, Table, Target, TunedGpu, codec, file, v2,
};
use crate::error::{Error, Result};

/// Related kernels compress about three times better in one frame than in a frame each, but a
/// whole frame is expanded to reach one of them.
const FRAME_BYTES: usize = 4 << 20;

/// A pack, expanded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    /// See [`Directory::notes`](super::Directory::notes).
    pub notes: BTreeMap<String, String>,
    /// The GPUs that were tuned for.
    pub gpus: Vec<TunedGpu>,
    /// Each table after its signature and the index of its GPU.
    pub tables: Vec<(String, u16, Table)>,
    /// The kernels. Neighbours share a frame, so put alike ones side by side.
    pub kernels: Vec<Kernel<Vec<u8>>>,
    /// See [`Directory::operations`](super::Directory::operations).
    pub operations: Vec<(Interface, Vec<u8>)>,
}

/// A pack as records, before it is compressed.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    /// Its list of sections is filled in when those are compressed.
    pub directory: StoredDirectory<'static>,
    /// The bytes of each section.
    pub sections: Vec<Vec<u8>>,
}

impl Stored {
    /// As [`Contents::to_bytes`].
    pub fn to_bytes(
        &self,
        mut compress: impl FnMut(&[Vec<u8>]) -> io::Result<Vec<Vec<u8>>>,
    ) -> Result<Vec<u8>> {
        let stored = compress(&self.sections).map_err(Error::damaged)?;
        let describe = |(expanded, stored): (&Vec<u8>, &Vec<u8>)| {
            let (stored_bytes, expanded_bytes) = (narrow(stored.len())?, narrow(expanded.len())?);
            Ok(Section { stored_bytes, expanded_bytes, checksum: crc32fast::hash(stored) })
        };
        let sections = self.sections.iter().zip(&stored).map(describe).collect::<Result<_>>()?;
        let directory = codec::encode(&StoredDirectory { sections, ..self.directory.clone() })?;
        let compressed = compress(slice::from_ref(&directory)).map_err(Error::damaged)?.concat();
        Ok([file::head(narrow(directory.len())?, &compressed)?, stored.concat()].concat())
    }
}

impl Contents {
    /// The file, in the newest format. `compress` turns each of some sections into one zstd frame; the level and
    /// the threads are the caller's to choose. It is called for all sections, and then for the directory.
    pub fn to_bytes(&self, compress: impl FnMut(&[Vec<u8>]) -> io::Result<Vec<Vec<u8>>>) -> Result<Vec<u8>> {
        self.to_stored()?.to_bytes(compress)
    }

    /// The records and the sections of the file. Those of the tables come first, in order.
    pub fn to_stored(&self) -> Result<Stored> {
        self.to_stored_in_groups(|_, _| ())
    }

    /// The same, but images share a frame only within a `group`, which is given the kernel's index and a cubin's target.
    pub(crate) fn to_stored_in_groups<G: Ord + Copy>(
        &self,
        group: impl Fn(usize, Option<Target>) -> G,
    ) -> Result<Stored> {
        let mut sections = Vec::new();
        let mut tables = Vec::new();
        for (signature, gpu, table) in &self.tables {
            let mut interfaces = self.operations.iter().map(|(interface, _)| interface);
            let interface = interfaces.find(|interface| interface.signature.as_str() == signature);
            tables.push((
                signature.clone(),
                Record::of_entry(table, interface, *gpu, narrow(sections.len())?)?,
            ));
            sections.push(v2::encode_table(table)?);
        }

        // PTX and each target's machine code have frames of their own: a GPU opens only one kind.
        let mut filling = BTreeMap::<(Option<Target>, G), usize>::new();
        let mut append = |kernel, cubin, image: &Vec<u8>| {
            let kind = (cubin, group(kernel, cubin));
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
            Ok::<_, Error>(Span {
                section: narrow(index)?,
                start: narrow(start)?,
                bytes: narrow(image.len())?,
            })
        };
        let kernels = self
            .kernels
            .iter()
            .enumerate()
            .map(|(index, kernel)| {
                Record::of_kernel(&kernel.try_map(|cubin, image| append(index, cubin, image))?)
            })
            .collect::<Result<_>>()?;

        let mut operations = Vec::new();
        for (interface, bytes) in &self.operations {
            let span = Span { section: narrow(sections.len())?, start: 0, bytes: narrow(bytes.len())? };
            operations.push(Record::of_operation(interface, span)?);
            sections.push(bytes.clone());
        }

        let gpus = self.gpus.iter().map(Record::of_gpu).collect::<Result<_>>()?;
        let notes = self.notes.clone();
        let directory = StoredDirectory { notes, gpus, tables, kernels, operations, sections: Vec::new() };
        Ok(Stored { directory, sections })
    }
}

fn narrow(value: usize) -> Result<u32> {
    u32::try_from(value).map_err(Error::damaged)
}
