//! What ties a plan to the pack that it was made from.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    ptr,
    sync::{LazyLock, Mutex, PoisonError},
};

/// Equal for two packs with the same bytes, however each was opened. A launch trusts the grids and offsets in its
/// plan, and safe code can plan with any file, so a checksum would not do: anyone can make two of those agree.
#[derive(Clone, Copy)]
pub(crate) enum Identity {
    /// These are hashed only if they meet a pack at another address.
    Embedded(&'static [u8]),
    Hashed(u64),
}

impl Identity {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self::Hashed(keyed_hash(bytes))
    }

    #[cold]
    fn hash(self) -> u64 {
        static KNOWN: Mutex<Vec<(&[u8], u64)>> = Mutex::new(Vec::new());
        let bytes = match self {
            Self::Hashed(hash) => return hash,
            Self::Embedded(bytes) => bytes,
        };
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, hash)) = known.iter().find(|(other, _)| ptr::eq(*other, bytes)) {
            return hash;
        }
        let hash = keyed_hash(bytes);
        known.push((bytes, hash));
        hash
    }
}

/// The key is this process's secret, so no file can be made to collide with another.
fn keyed_hash(bytes: &[u8]) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(bytes)
}

impl PartialEq for Identity {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (*self, *other) {
            (Self::Embedded(a), Self::Embedded(b)) if ptr::eq(a, b) => true,
            (Self::Hashed(a), Self::Hashed(b)) => a == b,
            (a, b) => a.hash() == b.hash(),
        }
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}
