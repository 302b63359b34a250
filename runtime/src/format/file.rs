//! The bytes of a pack: a header, a directory, and zstd sections that are opened one at a time.
//!
//! ```text
//! magic (8) | version (4) | directory bytes (4) | directory | CRC-32 of all that (4) | sections
//! ```
//!
//! Integers are little-endian. The directory holds each section's length and CRC-32, so a checksum
//! covers every byte.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};

use super::{Interface, Kernel, codec, require};
use crate::{
    error::{Error, Result},
    gpu::Gpu,
};

/// How a pack starts. The line ending shows a transfer in text mode.
pub const MAGIC: [u8; 8] = *b"\x89KPACK\r\n";
/// The format that is written, and the newest that is read.
pub const VERSION: u32 = 1;

const HEADER_BYTES: usize = MAGIC.len() + 8;
/// The most that a section may expand to. The builder aims at 2 MiB.
const MAX_SECTION_BYTES: u32 = 64 << 20;
/// Beyond one such section, the most bytes that each byte of a file may expand to: far more than kernels do.
const MAX_EXPANSION: u64 = 1000;
/// The memory that a byte of a table may take once it is decoded. The worst is a step: 3 bytes become about 140.
const TABLE_GROWTH: u64 = 50;

/// All that is read when a pack is opened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    /// Facts about the build for people and tools, such as the assembler's version.
    pub notes: BTreeMap<String, String>,
    /// The GPUs that were tuned for.
    pub gpus: Vec<TunedGpu>,
    /// The dispatch tables.
    pub tables: Vec<TableEntry>,
    /// The pool of kernels that all tables share.
    pub kernels: Vec<Kernel<Span>>,
    /// The user's operations, in the order of their names, each with the builder's means to verify it.
    pub operations: Vec<(Interface, Span)>,
    /// The sections, in the order of the file.
    pub sections: Vec<Section>,
}

/// A GPU that tables were tuned for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TunedGpu {
    /// Its name, for people only.
    pub name: String,
    /// What it is matched by.
    pub properties: Gpu,
}

/// What a table is for, and where it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableEntry {
    /// Operation, type and layout, such as `gemm/f16/NT`.
    pub signature: String,
    /// An index into [`Directory::gpus`].
    pub gpu: u16,
    /// The section that holds the table and nothing else.
    pub section: u32,
}

/// Some bytes of an expanded section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// An index into [`Directory::sections`].
    pub section: u32,
    /// The first byte.
    pub start: u32,
    /// The number of bytes.
    pub bytes: u32,
}

impl Span {
    pub(crate) fn range(self) -> Range<usize> {
        self.start as usize..(self.start as usize).saturating_add(self.bytes as usize)
    }
}

/// One zstd frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Section {
    /// Its size in the file.
    pub stored_bytes: u32,
    /// Its size when expanded.
    pub expanded_bytes: u32,
    /// The CRC-32 of the stored bytes.
    pub checksum: u32,
}

impl Section {
    pub(crate) fn check(&self, stored: &[u8]) -> Result<()> {
        require(crc32fast::hash(stored) == self.checksum, "a section's checksum is wrong")
    }

    pub(crate) fn expand(&self, stored: &[u8]) -> Result<Vec<u8>> {
        self.check(stored)?;
        let bytes = zstd::bulk::decompress(stored, self.expanded_bytes as usize).map_err(Error::damaged)?;
        require(bytes.len() == self.expanded_bytes as usize, "a section is shorter than it claims")?;
        Ok(bytes)
    }
}

impl Directory {
    /// The start of a file: all but the sections.
    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>> {
        let directory = codec::encode(self)?;
        let length = u32::try_from(directory.len()).map_err(Error::damaged)?;
        let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes(), &length.to_le_bytes(), &directory].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        Ok(bytes)
    }

    /// The directory of a whole file, and where each section is.
    pub(crate) fn read(file: &[u8]) -> Result<(Self, Vec<Range<usize>>)> {
        let cut = || Error::damaged("it is cut short");
        let word = |at: usize| file.get(at..).and_then(<[u8]>::first_chunk).map(|w| u32::from_le_bytes(*w));
        if !file.starts_with(&MAGIC) {
            return Err(Error::NotAPack);
        }
        let version = word(MAGIC.len()).ok_or_else(cut)?;
        if version > VERSION {
            return Err(Error::NewerFormat { needed: version, supported: VERSION });
        }
        let end = HEADER_BYTES.saturating_add(word(MAGIC.len() + 4).ok_or_else(cut)? as usize);
        let (checksum, head) = word(end).zip(file.get(..end)).ok_or_else(cut)?;
        require(version != 0 && crc32fast::hash(head) == checksum, "the directory's checksum is wrong")?;
        let directory: Self = codec::decode(head.get(HEADER_BYTES..).ok_or_else(cut)?)?;
        directory.validate(file.len() as u64)?;

        let mut next = end + 4;
        let place = |section: &Section| {
            let start = next;
            next = start.saturating_add(section.stored_bytes as usize);
            start..next
        };
        let places = directory.sections.iter().map(place).collect();
        require(next <= file.len(), "it is cut short")?;
        require(next == file.len(), "bytes follow its end")?;
        Ok((directory, places))
    }

    fn validate(&self, file_bytes: u64) -> Result<()> {
        let section = |index: u32| self.sections.get(index as usize);
        let is_placed =
            |table: &TableEntry| usize::from(table.gpu) < self.gpus.len() && section(table.section).is_some();
        let is_inside = |span: &Span| {
            section(span.section).is_some_and(|s| span.range().end <= s.expanded_bytes as usize)
        };
        require(
            self.sections.iter().all(|s| s.expanded_bytes <= MAX_SECTION_BYTES),
            "a section is too large",
        )?;
        require(self.tables.len() <= u16::MAX.into(), "it has too many tables")?;
        require(self.tables.iter().all(is_placed), "a table has no GPU or no section")?;
        let images = self.kernels.iter().flat_map(|k| k.cubins.iter().map(|(_, span)| span).chain([&k.ptx]));
        let references = self.operations.iter().map(|(_, span)| span);
        // Tables, images and references are copied out one by one, and many may name the same bytes.
        let spans = images.clone().chain(references.clone()).map(|span| span.bytes);
        let copied = self.sections.iter().map(|section| section.expanded_bytes).chain(spans).map(u64::from);
        let tables = self.tables.iter().filter_map(|table| section(table.section));
        let decoded = tables.map(|section| u64::from(section.expanded_bytes) * TABLE_GROWTH);
        let expanded = copied.chain(decoded).fold(0, u64::saturating_add);
        let allowed = 2 * u64::from(MAX_SECTION_BYTES) + file_bytes.saturating_mul(MAX_EXPANSION);
        require(expanded <= allowed, "it expands far more than kernels do")?;
        let operations = &self.operations;
        require(operations.is_sorted_by_key(|(one, _)| one.name), "its operations are out of order")?;
        require(references.clone().all(is_inside), "a reference lies outside its section")?;
        operations.iter().try_for_each(|(interface, _)| interface.validate())?;
        require(images.clone().all(is_inside), "a kernel image lies outside its section")
    }
}
