//! Finding a signature's table and a pinned shape's configuration.
//!
//! An embedded pack has perfect hash maps that were made when the application was built. One that
//! is opened at run time has ordinary maps with the same entries.

use std::{collections::BTreeMap, fmt};

use super::Pack;
use crate::{error::Result, format::Table};

/// A pack inside the executable. [`include_pack!`](crate::include_pack) makes one.
pub struct Embedded {
    pub(crate) bytes: &'static [u8],
    tables: phf::Map<&'static str, u16>,
    pins: phf::Map<&'static [u8], u16>,
}

/// What the generated code is an expression for.
type Parts = (&'static [u8], phf::Map<&'static str, u16>, phf::Map<&'static [u8], u16>);

impl Embedded {
    /// # Safety
    ///
    /// The parts are what `build::embed` generated from a pack that is trusted like a library.
    #[doc(hidden)]
    pub const unsafe fn from_parts((bytes, tables, pins): Parts) -> Self {
        Self { bytes, tables, pins }
    }

    /// Reads the pack's directory. Tables and kernels stay compressed until they are needed.
    pub fn open(&'static self) -> Result<Pack> {
        Pack::from_embedded(self)
    }
}

impl fmt::Debug for Embedded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Embedded").field("bytes", &self.bytes.len()).finish_non_exhaustive()
    }
}

/// The pack that `build.rs` passed to `kernelpack::build::embed`, named by its file's stem.
///
/// ```ignore
/// static PACK: kernelpack::Embedded = kernelpack::include_pack!("kernels");
/// ```
#[macro_export]
macro_rules! include_pack {
    ($name:literal) => {{
        use $crate::phf;
        // SAFETY: `build::embed` wrote this file, from a pack that is part of the program's source.
        unsafe { $crate::Embedded::from_parts(include!(concat!(env!("OUT_DIR"), "/", $name, ".kpack.rs"))) }
    }};
}

/// The typed functions that `kernelpack::build::embed` wrote for a pack's own operations.
///
/// ```ignore
/// mod operations {
///     kernelpack::include_operations!("kernels");
/// }
/// ```
#[macro_export]
macro_rules! include_operations {
    ($name:literal) => {
        include!(concat!(env!("OUT_DIR"), "/", $name, ".kpack.operations.rs"));
    };
}

/// The entries of both maps.
#[derive(Debug, Default)]
pub(crate) struct Entries {
    pub tables: BTreeMap<String, u16>,
    pub pins: BTreeMap<Vec<u8>, u16>,
}

impl Entries {
    pub fn add(&mut self, index: u16, signature: &str, table: &Table) {
        self.tables.entry(signature.to_owned()).or_insert(index);
        for pin in &table.pins {
            self.pins
                .insert(PinKey::new(index, pin.shape.iter().copied()).bytes().to_vec(), pin.configuration);
        }
    }
}

#[derive(Debug)]
pub(crate) enum Index {
    Embedded(&'static Embedded),
    Opened(Entries),
}

impl Index {
    /// The first of the tables for a signature.
    #[inline]
    pub fn table(&self, signature: &str) -> Option<u16> {
        match self {
            Self::Embedded(pack) => pack.tables.get(signature).copied(),
            Self::Opened(entries) => entries.tables.get(signature).copied(),
        }
    }

    /// The configuration that a shape is pinned to in a table.
    pub fn pinned(&self, table: u16, shape: impl Iterator<Item = i64>) -> Option<u16> {
        let key = PinKey::new(table, shape);
        match self {
            Self::Embedded(pack) => pack.pins.get(key.bytes()).copied(),
            Self::Opened(entries) => entries.pins.get(key.bytes()).copied(),
        }
    }
}

/// A table's index and a shape, as bytes that are the same on the build's host and its target.
struct PinKey {
    words: [[u8; 8]; 1 + Table::MAX_SHAPE_LEN],
    len: usize,
}

impl PinKey {
    fn new(table: u16, shape: impl Iterator<Item = i64>) -> Self {
        let mut words = [[0; 8]; 1 + Table::MAX_SHAPE_LEN];
        let mut len = 0;
        for (word, value) in words.iter_mut().zip([table.into()].into_iter().chain(shape)) {
            *word = value.to_le_bytes();
            len += 1;
        }
        Self { words, len }
    }

    fn bytes(&self) -> &[u8] {
        self.words.get(..self.len).unwrap_or_default().as_flattened()
    }
}
