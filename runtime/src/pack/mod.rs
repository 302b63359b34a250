//! An open pack: its directory, with tables and kernel images expanded on demand.

pub(crate) mod identity;
pub(crate) mod index;

use std::{
    borrow::Cow,
    fmt, fs,
    io::Read,
    ops::Range,
    path::Path,
    sync::{Arc, OnceLock},
};

pub use self::index::Embedded;
use self::{
    identity::Identity,
    index::{Entries, Index},
};
use crate::{
    error::{Error, Result},
    format::{self, Contents, Directory, Section, Span, Table},
};

/// Kernels, and the dispatch tables that choose among them. Clones share one copy.
#[derive(Clone)]
pub struct Pack(Arc<Inner>);

struct Inner {
    file: Cow<'static, [u8]>,
    directory: Directory,
    identity: Identity,
    places: Vec<Range<usize>>,
    index: Index,
    /// For each section, its expanded bytes once a kernel in it was needed.
    frames: Vec<OnceLock<Vec<u8>>>,
}

impl Pack {
    /// Reads a pack's file, as [`Pack::from_bytes`] reads its bytes.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = || {
            let (mut file, mut bytes) = (fs::File::open(path)?, Vec::new());
            // Something that is no pack may be huge, or endless.
            file.by_ref().take(format::MAGIC.len() as u64).read_to_end(&mut bytes)?;
            if bytes == format::MAGIC {
                file.read_to_end(&mut bytes)?;
            }
            Ok(bytes)
        };
        Self::from_bytes(read().map_err(|source| Error::Io { path: path.to_owned(), source })?)
    }

    /// Opens a pack in memory. Every checksum and every table is checked at once.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        let mut pack = Inner::new(bytes.into(), Index::Opened(Entries::default()))?;
        for index in 0..pack.places.len() {
            let (section, stored) = pack.section(index)?;
            section.check(stored)?;
        }
        pack.index = Index::Opened(pack.entries()?);
        Ok(Self(Arc::new(pack)))
    }

    /// The embedding has checked every byte already, so this reads only the directory.
    pub(crate) fn from_embedded(embedded: &'static Embedded) -> Result<Self> {
        Ok(Self(Arc::new(Inner::new(embedded.bytes.into(), Index::Embedded(embedded))?)))
    }

    /// The bytes of the file.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0.file
    }

    pub(crate) fn identity(&self) -> Identity {
        self.0.identity
    }

    pub(crate) fn index(&self) -> &Index {
        &self.0.index
    }

    #[cfg(feature = "build")]
    pub(crate) fn entries(&self) -> Result<Entries> {
        self.0.entries()
    }

    /// A section as it is in the file.
    #[cfg(feature = "build")]
    pub(crate) fn stored(&self, index: u32) -> Result<&[u8]> {
        self.0.section(index as usize).map(|(_, stored)| stored)
    }

    /// Proves that the sections which hold no table expand too.
    #[cfg(feature = "build")]
    pub(crate) fn check_images(&self) -> Result<()> {
        let Directory { kernels, operations, .. } = self.directory();
        kernels.iter().try_for_each(|kernel| kernel.try_map(|_, span| self.image(*span)).map(drop))?;
        operations.iter().try_for_each(|(_, span)| self.image(*span).map(drop))
    }
}

/// For the builder; see [`format`].
#[doc(hidden)]
impl Pack {
    pub fn directory(&self) -> &Directory {
        &self.0.directory
    }

    /// Decodes the table with this index in the directory, without the configurations that need a later release.
    pub fn table(&self, index: usize) -> Result<Table> {
        self.0.table(index).map(|(table, _)| table)
    }

    /// A kernel image. Its frame is expanded once, and kept.
    pub fn image(&self, span: Span) -> Result<&[u8]> {
        let missing = || Error::damaged("a kernel image is missing");
        let cell = self.0.frames.get(span.section as usize).ok_or_else(missing)?;
        let frame = match cell.get() {
            Some(frame) => frame,
            None => {
                let frame = self.0.expand(span.section)?;
                cell.get_or_init(|| frame)
            }
        };
        frame.get(span.range()).ok_or_else(missing)
    }

    /// Expands everything. It refuses a pack that has parts which this release does not understand, since a tool
    /// that wrote the contents again would lose those.
    pub fn contents(&self) -> Result<Contents> {
        let Directory { notes, gpus, tables, kernels, operations, passed_over, .. } = self.directory();
        let whole =
            |is_whole: bool| if is_whole { Ok(()) } else { Err(Error::UnknownFeatures { signature: None }) };
        whole(passed_over.is_none())?;
        let tables = tables.iter().enumerate().map(|(index, entry)| {
            let (table, is_whole) = self.0.table(index)?;
            whole(is_whole).map(|()| (entry.signature.clone(), entry.gpu, table))
        });
        let kernels = kernels.iter().map(|kernel| kernel.try_map(|_, span| Ok(self.image(*span)?.to_vec())));
        let operations = operations.iter().map(|(one, span)| Ok((one.clone(), self.image(*span)?.to_vec())));
        Ok(Contents {
            notes: notes.clone(),
            gpus: gpus.clone(),
            tables: tables.collect::<Result<_>>()?,
            kernels: kernels.collect::<Result<_>>()?,
            operations: operations.collect::<Result<_>>()?,
        })
    }
}

impl Contents {
    /// The contents as a pack in memory, compressed as quickly as possible.
    pub fn to_pack(&self) -> Result<Pack> {
        let quickly = |sections: &[Vec<u8>]| sections.iter().map(|s| zstd::bulk::compress(s, 1)).collect();
        Pack::from_bytes(self.to_bytes(quickly)?)
    }
}

impl Inner {
    fn new(file: Cow<'static, [u8]>, index: Index) -> Result<Self> {
        let (directory, places) = Directory::read(&file)?;
        let identity = match &file {
            Cow::Borrowed(bytes) => Identity::Embedded(bytes),
            Cow::Owned(bytes) => Identity::of_bytes(bytes),
        };
        let frames = places.iter().map(|_| OnceLock::new()).collect();
        Ok(Self { file, directory, identity, places, index, frames })
    }

    fn section(&self, index: usize) -> Result<(&Section, &[u8])> {
        let stored = self.places.get(index).and_then(|place| self.file.get(place.clone()));
        self.directory.sections.get(index).zip(stored).ok_or_else(|| Error::damaged("a section is missing"))
    }

    fn expand(&self, index: u32) -> Result<Vec<u8>> {
        let (section, stored) = self.section(index as usize)?;
        section.expand(stored)
    }

    /// Also says whether it is all of the table.
    fn table(&self, index: usize) -> Result<(Table, bool)> {
        let entry = self.directory.tables.get(index).ok_or_else(|| Error::damaged("a table is missing"))?;
        self.directory.decode_table(entry, &self.expand(entry.section)?)
    }

    fn entries(&self) -> Result<Entries> {
        let mut entries = Entries::default();
        for (entry, index) in self.directory.tables.iter().zip(0..=u16::MAX) {
            entries.add(index, &entry.signature, &self.table(index.into())?.0);
        }
        Ok(entries)
    }
}

impl fmt::Debug for Pack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Directory { gpus, tables, kernels, .. } = self.directory();
        f.debug_struct("Pack")
            .field("gpus", &gpus.iter().map(|gpu| &gpu.name).collect::<Vec<_>>())
            .field("tables", &tables.len())
            .field("kernels", &kernels.len())
            .finish()
    }
}
