//! What the kernels of a module share while they are decoded: its names, and a limit on their growth.

use std::cell::Cell;
use std::collections::HashMap;

use super::Decoded;
use super::names::Meaning;
use crate::program::Preset;
use crate::syntax::{Function, Source, Space};

/// Calls are inlined, so a short text can describe a huge program. A module may grow by this many bytes of text,
const FREE_GROWTH_BYTES: usize = 1 << 20;
/// and by this many times its own length.
const GROWTH_FACTOR: usize = 32;

pub struct Globals<'a> {
    pub(super) variables: HashMap<&'a str, Meaning<'a>>,
    pub(super) functions: HashMap<&'a str, &'a Function<'a>>,
    /// The bytes by which the module may still grow.
    room: Cell<usize>,
}

impl<'a> Globals<'a> {
    pub fn new(source: &'a Source<'a>, text_bytes: usize) -> Self {
        let (shared, global): (Vec<_>, Vec<_>) =
            source.variables.iter().partition(|v| v.space == Space::Shared);
        let shared = shared.into_iter().map(|v| (v.name, Meaning::Unplaced(v)));
        let global =
            global.iter().enumerate().map(|(i, v)| (v.name, Meaning::Address(v.space, Preset::Variable(i))));
        Self {
            variables: shared.chain(global).collect(),
            // Of two definitions the first counts.
            functions: source.functions.iter().rev().map(|function| (function.name, function)).collect(),
            room: Cell::new(text_bytes.saturating_mul(GROWTH_FACTOR).saturating_add(FREE_GROWTH_BYTES)),
        }
    }

    /// Accounts for text that is decoded once more, or for what takes as much memory.
    pub(super) fn grow(&self, bytes: usize) {
        self.room.set(self.room.get().saturating_sub(bytes));
    }

    pub(super) fn check_growth(&self) -> Decoded<()> {
        match self.room.get() {
            0 => {
                Err("with its calls and branch tables written out, the module is too large to emulate".into())
            }
            _ => Ok(()),
        }
    }
}
