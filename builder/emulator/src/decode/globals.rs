//! What the kernels of a module share while they are decoded: its names, and a limit on their growth.

use std::cell::{Cell, OnceCell};
use std::collections::{HashMap, HashSet};

use super::Decoded;
use super::names::Meaning;
use crate::Error;
use crate::program::Preset;
use crate::syntax::{Operand, Relocation, Source, Space, Statement, Variable};

/// Calls are inlined, so a short text can describe a huge program. A module may grow by this many bytes of text,
const FREE_GROWTH_BYTES: usize = 1 << 20;
/// and by this many times its own length.
const GROWTH_FACTOR: usize = 32;
/// The address of a module's first function. No memory is there.
const FIRST_FUNCTION: u64 = 1 << 32;

pub struct Globals<'a> {
    source: &'a Source<'a>,
    pub(super) names: HashMap<&'a str, Meaning<'a>>,
    /// The functions whose address is taken, once an indirect call has asked for them.
    pointed_to: OnceCell<Vec<usize>>,
    /// The bytes by which the module may still grow.
    room: Cell<usize>,
}

pub(super) fn function_address(index: usize) -> u64 {
    FIRST_FUNCTION + 16 * index as u64
}

impl<'a> Globals<'a> {
    pub fn new(source: &'a Source<'a>, text_bytes: usize) -> Self {
        let (shared, global): (Vec<_>, Vec<_>) =
            source.variables.iter().partition(|v| v.space == Space::Shared);
        let shared = shared.into_iter().map(|v| (v.name, Meaning::Unplaced(v)));
        let global =
            global.iter().enumerate().map(|(i, v)| (v.name, Meaning::Address(v.space, Preset::Variable(i))));
        // Of two definitions the first counts.
        let functions =
            source.functions.iter().enumerate().rev().map(|(i, f)| (f.name, Meaning::Function(i)));
        Self {
            source,
            names: shared.chain(global).chain(functions).collect(),
            pointed_to: OnceCell::new(),
            room: Cell::new(text_bytes.saturating_mul(GROWTH_FACTOR).saturating_add(FREE_GROWTH_BYTES)),
        }
    }

    /// A variable's first bytes with the addresses of functions filled in, and the places for those of variables.
    pub fn link(&self, variable: &Variable) -> Result<(Vec<u8>, Vec<Relocation<usize>>), Error> {
        let (mut initial, mut left) = (variable.initial.clone(), Vec::new());
        for place @ &Relocation { offset, symbol, addend, byte } in &variable.relocations {
            match self.names.get(symbol) {
                Some(&Meaning::Function(index)) => place.apply(function_address(index), &mut initial),
                Some(&Meaning::Address(_, Preset::Variable(symbol))) => {
                    left.push(Relocation { offset, symbol, addend, byte })
                }
                // A table of virtual functions has this for each one that is pure.
                None if symbol == "__cxa_pure_virtual" => {}
                _ => {
                    let message = format!("the module defines no global variable or function `{symbol}`");
                    return Err(Error::at(variable.line, message));
                }
            }
        }
        Ok((initial, left))
    }

    /// The indices of the functions that a pointer can lead to.
    pub(super) fn pointed_to(&self) -> &[usize] {
        self.pointed_to.get_or_init(|| {
            let Source { variables, entries, functions, .. } = self.source;
            let stored =
                variables.iter().flat_map(|variable| &variable.relocations).map(|place| place.symbol);
            let statements = entries.iter().chain(functions).flat_map(|function| &function.body);
            let moved = statements.filter_map(|statement| match statement {
                Statement::Instruction(text) if text.opcode.starts_with("mov") => match text.operands[..] {
                    [_, Operand::Name(name)] => Some(name),
                    _ => None,
                },
                _ => None,
            });
            let named: HashSet<_> = stored.chain(moved).collect();
            (0..functions.len()).filter(|&index| named.contains(functions[index].name)).collect()
        })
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
