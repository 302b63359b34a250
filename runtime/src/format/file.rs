//! The bytes of a pack: a header, a directory, and zstd sections that are opened one at a time.
//!
//! ```text
//! magic (8) | version (4) | directory bytes (4) | directory | CRC-32 of all that (4) | sections
//! ```
//!
//! Integers are little-endian. The directory holds each section's length and CRC-32, so a checksum
//! covers every byte. From version 2 on the directory is compressed: its expanded length, and a zstd frame.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};

use super::{Contract, Interface, Kernel, Table, require, v1, v2};
use crate::{
    error::{Error, Result},
    gpu::Gpu,
};

/// How a pack starts. The line ending shows a transfer in text mode.
pub const MAGIC: [u8; 8] = *b"\x89KPACK\r\n";
/// The format that is written, and the newest that is read.
pub const VERSION: u32 = 2;

const HEADER_BYTES: usize = MAGIC.len() + 8;
/// The most that a section may expand to. The builder aims at 4 MiB.
const MAX_SECTION_BYTES: u32 = 64 << 20;
/// Beyond one such section, the most bytes that each byte of a file may expand to: far more than kernels do.
const MAX_EXPANSION: u64 = 1000;
/// The memory that a byte of a table or a directory may take once it is decoded. The worst is a step: 3 bytes
/// become about 170.
const DECODED_GROWTH: u64 = 60;

const EXPANDS_TOO_FAR: &str = "it expands far more than kernels do";

/// All that is read when a pack is opened.
#[derive(Clone, Debug, PartialEq)]
pub struct Directory {
    /// The format of the file.
    pub version: u32,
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
    /// `None` unless a later release wrote something in the directory that this one does not understand.
    pub passed_over: Option<PassedOver>,
}

/// The traces of what a [`Directory`] leaves out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PassedOver {
    /// That of each table which is left out.
    pub signatures: Vec<String>,
    /// For each kernel in the file, its index in [`Directory::kernels`].
    pub kernel_positions: Vec<Option<u32>>,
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableEntry {
    /// Operation, type and layout, such as `gemm/f16/NT`.
    pub signature: String,
    /// An index into [`Directory::gpus`].
    pub gpu: u16,
    /// The section that holds the table and nothing else.
    pub section: u32,
    /// That of the table, which is known without decoding it.
    pub contract: Contract,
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
        decompress(stored, self.expanded_bytes)
    }
}

fn decompress(frame: &[u8], expanded_bytes: u32) -> Result<Vec<u8>> {
    let bytes = zstd::bulk::decompress(frame, expanded_bytes as usize).map_err(Error::damaged)?;
    require(bytes.len() == expanded_bytes as usize, "a section is shorter than it claims")?;
    Ok(bytes)
}

/// The start of a file of the newest version: all but the sections.
pub(super) fn head(directory_bytes: u32, compressed: &[u8]) -> Result<Vec<u8>> {
    let length = u32::try_from(compressed.len() + 4).map_err(Error::damaged)?;
    let words = [VERSION, length, directory_bytes].map(u32::to_le_bytes);
    let mut bytes = [&MAGIC, words.as_flattened(), compressed].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Ok(bytes)
}

impl Directory {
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
        let stored = head.get(HEADER_BYTES..).ok_or_else(cut)?;
        let allowed = 2 * u64::from(MAX_SECTION_BYTES) + (file.len() as u64).saturating_mul(MAX_EXPANSION);
        let (directory, spent) = if version == 1 {
            (v1::directory(stored)?, 0)
        } else {
            let (length, frame) = stored.split_first_chunk().ok_or_else(cut)?;
            let length = u32::from_le_bytes(*length);
            let decoded = u64::from(length) * DECODED_GROWTH;
            require(length <= MAX_SECTION_BYTES && decoded <= allowed, EXPANDS_TOO_FAR)?;
            (v2::directory(&decompress(frame, length)?)?, decoded)
        };
        directory.validate(allowed - spent)?;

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

    /// The valid table in an expanded section, and whether this runtime understood all of it.
    pub(crate) fn decode_table(&self, entry: &TableEntry, section: &[u8]) -> Result<(Table, bool)> {
        if self.version == 1 {
            let table = v1::table(section, entry)?;
            table.validate(self.kernels.len()).map(|()| (table, true))
        } else {
            v2::table(section, entry, self)
        }
    }

    /// The user's operation that has a signature, after its index.
    pub fn interface(&self, signature: &str) -> Option<(usize, &Interface)> {
        self.operations
            .iter()
            .map(|(one, _)| one)
            .enumerate()
            .find(|(_, one)| one.signature.as_str() == signature)
    }

    /// Whether any of its kernels are a user's.
    pub fn has_user_code(&self) -> bool {
        !self.operations.is_empty() || self.tables.iter().any(|table| table.contract.has_user_code)
    }

    /// `allowed_bytes` is the memory that all of the pack may expand to.
    fn validate(&self, allowed_bytes: u64) -> Result<()> {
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
        let decoded = tables.map(|section| u64::from(section.expanded_bytes) * DECODED_GROWTH);
        let expanded = copied.chain(decoded).fold(0, u64::saturating_add);
        require(expanded <= allowed_bytes, EXPANDS_TOO_FAR)?;
        self.tables.iter().try_for_each(|table| table.contract.validate())?;
        let mut targets =
            self.kernels.iter().flat_map(|k| k.cubins.iter().map(|(target, _)| target).chain([&k.target]));
        require(!targets.any(|target| target.specific && target.family), "a target has two suffixes")?;
        let operations = &self.operations;
        require(operations.is_sorted_by_key(|(one, _)| one.name), "its operations are out of order")?;
        require(references.clone().all(is_inside), "a reference lies outside its section")?;
        operations.iter().try_for_each(|(interface, _)| interface.validate())?;
        require(images.clone().all(is_inside), "a kernel image lies outside its section")
    }
}
