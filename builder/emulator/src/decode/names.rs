//! Scopes, and what each name in them stands for.

use std::collections::HashMap;

use super::{Decoded, Decoder};
use crate::Error;
use crate::program::{Preset, Slot, Special};
use crate::syntax::{Space, Type, Variable};

/// Of the number of a register in a family.
const MAX_DIGITS: usize = 10;
/// How much text a slot counts as in a module's growth. Every warp of a launch has a row for it.
const SLOT_GROWTH_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub enum Meaning<'a> {
    Register(Slot, Type),
    /// A vector register: the slot of its first element, and their number.
    Vector(Slot, Type, u32),
    /// A special register, or `WARP_SZ`.
    Fixed(Preset),
    Address(Space, Preset),
    /// A module's shared variable, which takes room only in the kernels that name it.
    Unplaced(&'a Variable<'a>),
    /// The module's function with this index.
    Function(usize),
    Label(usize),
    Targets(&'a [&'a str]),
}

impl Meaning<'_> {
    /// One element of a vector register.
    pub fn element(self, index: u32) -> Option<Self> {
        let Self::Vector(first, ty, count) = self else { return None };
        (index < count).then(|| Self::Register(first + index * ty.bits().div_ceil(32), ty))
    }
}

#[derive(Default)]
pub struct Scope<'a> {
    pub names: HashMap<&'a str, Meaning<'a>>,
    /// Declarations like `%r<9>`. A member gets its slot when it is first named.
    families: HashMap<&'a str, (u32, (Type, u32))>,
}

impl Scope<'_> {
    /// The type and the number of elements of a family's member.
    fn family_type(&self, name: &str) -> Option<(Type, u32)> {
        let digit_count = name.bytes().rev().take_while(u8::is_ascii_digit).take(MAX_DIGITS).count();
        (name.len() - digit_count..name.len()).find_map(|at| {
            let (prefix, digits) = name.split_at(at);
            let &(count, ty) = self.families.get(prefix)?;
            let is_plain = digits == "0" || !digits.starts_with('0');
            (is_plain && digits.parse::<u32>().ok()? < count).then_some(ty)
        })
    }
}

fn fixed(name: &str) -> Option<Preset> {
    let (name, component) = name.split_once('.').unwrap_or((name, ""));
    let axis = ["x", "y", "z"].iter().position(|axis| *axis == component);
    Some(Preset::Special(match (name, component) {
        ("%tid", _) => Special::Thread(axis?),
        ("%ntid", _) => Special::BlockExtent(axis?),
        ("%ctaid", _) => Special::Block(axis?),
        ("%nctaid", _) => Special::GridExtent(axis?),
        ("%clusterid", _) => Special::Cluster(axis?),
        ("%nclusterid", _) => Special::ClusterCount(axis?),
        ("%cluster_ctaid", _) => Special::BlockInCluster(axis?),
        ("%cluster_nctaid", _) => Special::ClusterExtent(axis?),
        ("%cluster_ctarank", "") => Special::Rank,
        ("%cluster_nctarank", "") => Special::RankCount,
        // Time stands still, which suits the back-off loops that read it.
        ("%clock" | "%clock64" | "%globaltimer", "") => return Some(Preset::Wide(0)),
        ("%clock_hi" | "%globaltimer_lo" | "%globaltimer_hi", "") => return Some(Preset::Word(0)),
        ("%pm0" | "%pm1" | "%pm2" | "%pm3" | "%pm4" | "%pm5" | "%pm6" | "%pm7", "") => {
            return Some(Preset::Word(0));
        }
        ("%gridid", "") => return Some(Preset::Wide(1)),
        ("%is_explicit_cluster", "") => Special::IsClusterExplicit,
        ("%smid", "") => Special::Multiprocessor,
        ("%nwarpid", "") => return Some(Preset::Word(64)),
        ("%total_smem_size", "") => Special::SharedBytes,
        ("%laneid", "") => Special::Lane,
        ("%warpid", "") => Special::Warp,
        ("%lanemask_lt", "") => Special::LaneMask([true, false, false]),
        ("%lanemask_le", "") => Special::LaneMask([true, true, false]),
        ("%lanemask_eq", "") => Special::LaneMask([false, true, false]),
        ("%lanemask_ge", "") => Special::LaneMask([false, true, true]),
        ("%lanemask_gt", "") => Special::LaneMask([false, false, true]),
        ("%nsmid", "") => Special::Multiprocessors,
        ("%dynamic_smem_size", "") => Special::DynamicSharedBytes,
        ("WARP_SZ", "") => return Some(Preset::Word(32)),
        _ => return None,
    }))
}

impl<'a> Decoder<'a> {
    pub(super) fn new_slot(&mut self, name: &str, bits: u32) -> Slot {
        let slot = self.slot_names.len();
        self.slot_names.push(name.into());
        self.slot_names.resize(slot + bits.div_ceil(32) as usize, "".into());
        self.globals.grow((self.slot_names.len() - slot) * SLOT_GROWTH_BYTES);
        slot as Slot
    }

    pub(super) fn preset(&mut self, preset: Preset) -> Slot {
        if let Some(&slot) = self.presets.get(&preset) {
            return slot;
        }
        let slot =
            self.new_slot("", if matches!(preset, Preset::Word(_) | Preset::Special(_)) { 32 } else { 64 });
        self.presets.insert(preset, slot);
        slot
    }

    pub(super) fn declare(&mut self, line: u32, name: &'a str, meaning: Meaning<'a>) -> Result<(), Error> {
        match self.scopes.last_mut().and_then(|scope| scope.names.insert(name, meaning)) {
            Some(_) => Err(Error::at(line, format!("`{name}` is declared twice"))),
            None => Ok(()),
        }
    }

    pub(super) fn declare_registers(
        &mut self,
        line: u32,
        name: &'a str,
        count: Option<u32>,
        ty: (Type, u32),
    ) -> Result<(), Error> {
        if let (Some(count), Some(scope)) = (count, self.scopes.last_mut()) {
            return match scope.families.insert(name, (count, ty)) {
                Some(_) => Err(Error::at(line, format!("the registers `{name}<..>` are declared twice"))),
                None => Ok(()),
            };
        }
        let register = self.new_register(name, ty);
        self.declare(line, name, register)
    }

    pub(super) fn new_register(&mut self, name: &str, (ty, elements): (Type, u32)) -> Meaning<'a> {
        let first = self.new_slot(name, ty.bits());
        (1..elements).for_each(|_| _ = self.new_slot(name, ty.bits()));
        if elements == 1 { Meaning::Register(first, ty) } else { Meaning::Vector(first, ty, elements) }
    }

    pub(super) fn look_up(&mut self, name: &'a str) -> Decoded<Meaning<'a>> {
        for depth in (0..self.scopes.len()).rev() {
            let global = || self.globals.names.get(name).filter(|_| depth == 0);
            let meaning = match self.scopes[depth].names.get(name).or_else(global) {
                Some(&Meaning::Unplaced(variable)) => self.place(variable),
                Some(&meaning) => return Ok(meaning),
                None => match self.scopes[depth].family_type(name) {
                    Some(ty) => self.new_register(name, ty),
                    None => continue,
                },
            };
            self.scopes[depth].names.insert(name, meaning);
            return Ok(meaning);
        }
        if name.starts_with("%envreg") || name.starts_with("%reserved_smem") {
            return Err(format!("`{name}` is set by the driver for cooperative groups, and is not emulated"));
        }
        let meaning = fixed(name).map(Meaning::Fixed).or_else(|| self.selected_element(name));
        meaning.ok_or_else(|| format!("`{name}` is not declared"))
    }

    /// What a name such as `v.x` or `v.r` stands for.
    fn selected_element(&mut self, name: &'a str) -> Option<Meaning<'a>> {
        let (vector, selector) = name.split_once('.')?;
        let index = ["x", "y", "z", "w", "r", "g", "b", "a"].iter().position(|known| *known == selector)?;
        self.look_up(vector).ok()?.element(index as u32 % 4)
    }
}
