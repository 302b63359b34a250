//! One instruction's modifiers and operands, taken one by one. Whatever is left over is an error.

use std::borrow::Cow;

use super::Decoder;
use super::globals::function_address;
use super::names::Meaning;
use crate::Class;
use crate::program::{Flow, Instruction, Members, Op, Preset, Slot, Special, Value};
use crate::syntax::{self, Operand, Space, Type};

/// The error is a phrase; the decoder adds the line and the opcode.
pub type Decoded<T> = Result<T, String>;

/// `[base+offset]` in a state space.
#[derive(Clone, Copy)]
pub struct Address {
    pub space: Space,
    pub base: Value,
    pub offset: i64,
}

pub struct Form<'d, 'a> {
    decoder: &'d mut Decoder<'a>,
    /// The opcode without its modifiers.
    pub name: &'a str,
    modifiers: Vec<&'a str>,
    operands: &'d [Operand<'a>],
    text: &'d syntax::Instruction<'a>,
    guard: Option<Value>,
    reads: Vec<Slot>,
    writes: Vec<Slot>,
    pub class: Class,
    pub members: Members,
    /// By default a computation propagates unwritten values, and anything else uses them.
    pub flow: Option<Flow>,
}

impl<'d, 'a> Form<'d, 'a> {
    pub(super) fn new(decoder: &'d mut Decoder<'a>, text: &'d syntax::Instruction<'a>) -> Self {
        let mut parts = text.opcode.split('.');
        Self {
            decoder,
            name: parts.next().unwrap_or_default(),
            modifiers: parts.collect(),
            operands: &text.operands,
            text,
            guard: None,
            reads: Vec::new(),
            writes: Vec::new(),
            class: Class::Control,
            members: Members::Any,
            flow: None,
        }
    }

    pub(super) fn decode(mut self, meaning: impl FnOnce(&mut Form) -> Decoded<Op>) -> Decoded<Instruction> {
        self.guard = self.text.guard.as_ref().map(|guard| self.read(guard, Type::Pred)).transpose()?;
        self.reads.clear();
        let op = meaning(&mut self)?;
        if let Some(modifier) = self.modifiers.first() {
            return Err(format!("the modifier `.{modifier}` is unknown here"));
        }
        if self.has_operand() {
            return Err("too many operands".into());
        }
        Ok(Instruction {
            flow: self.flow.unwrap_or(if matches!(op, Op::Compute(_)) { Flow::Propagate } else { Flow::Use }),
            op,
            guard: self.guard,
            members: self.members,
            reads: self.reads.into(),
            writes: self.writes.into(),
            class: self.class,
            line: self.text.line,
            opcode: self.text.opcode.into(),
        })
    }

    /// What is left of an inlined call: a branch past it, for the lanes whose guard is false.
    pub(super) fn skip_unless_guard(&mut self, end: usize) -> Op {
        (self.modifiers, self.operands) = (Vec::new(), &[]);
        let Some(guard) = &mut self.guard else { return Op::nothing() };
        guard.negated ^= true;
        Op::Branch { to: end, uniform: false }
    }

    /// Where `ret` goes, inside a function.
    pub fn return_label(&self) -> Option<usize> {
        self.decoder.calls.last().map(|&(_, label)| label)
    }

    /// Refuses the instruction in a module with an earlier target or PTX ISA version.
    pub fn needs(&self, sm: u32, (major, minor): (u32, u32)) -> Decoded<()> {
        let target = self.decoder.source.target;
        if target.sm < sm {
            Err(format!("needs sm_{sm} or later, but the target is {target}"))
        } else if target.version < (major, minor) {
            Err(format!(
                "needs .version {major}.{minor}, but the module declares {}.{}",
                target.version.0, target.version.1
            ))
        } else {
            Ok(())
        }
    }

    /// The same for an instruction of single architectures or their families.
    pub fn needs_specific(&self, sm: u32, version: (u32, u32)) -> Decoded<()> {
        self.needs(sm, version)?;
        let message = || format!("needs an architecture-specific target, such as sm_{sm}a");
        self.target().suffix.map(drop).ok_or_else(message)
    }

    pub fn target(&self) -> syntax::Target {
        self.decoder.source.target
    }

    /// Takes the first modifier that `read` understands.
    pub fn modifier<T>(&mut self, read: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (index, value) = self.modifiers.iter().enumerate().find_map(|(i, m)| Some((i, read(m)?)))?;
        self.modifiers.remove(index);
        Some(value)
    }

    pub fn any_of(&mut self, names: &[&str]) -> Option<&'a str> {
        self.modifier(|modifier| names.contains(&modifier).then_some(modifier))
    }

    pub fn one_of(&mut self, names: &[&str]) -> Decoded<&'a str> {
        self.any_of(names).ok_or_else(|| format!("expected the modifier .{}", names.join(" or .")))
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.any_of(&[name]).is_some()
    }

    pub fn flags(&mut self, names: &[&str]) -> Decoded<()> {
        names.iter().try_for_each(|name| self.one_of(&[name]).map(drop))
    }

    pub fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.modifier(|modifier| choices.iter().find(|(name, _)| *name == modifier).map(|&(_, value)| value))
    }

    pub fn has_modifier(&self, name: &str) -> bool {
        self.modifiers.contains(&name)
    }

    /// The first type among the modifiers, left in place.
    pub fn peek_type(&self) -> Option<Type> {
        self.modifiers.iter().find_map(|modifier| Type::named(modifier))
    }

    /// Takes the first type among the modifiers.
    pub fn ty(&mut self, allowed: &[Type]) -> Decoded<Type> {
        self.modifier(Type::named).filter(|ty| allowed.contains(ty)).ok_or_else(|| {
            format!(
                "expected the type .{}",
                allowed.iter().map(|ty| ty.name()).collect::<Vec<_>>().join(", .")
            )
        })
    }

    /// Takes a state space; none means generic addressing.
    pub fn space(&mut self, allowed: &[Space]) -> Decoded<Space> {
        let found = self.modifier(|modifier| match modifier {
            "global" => Some((Space::Global, (0, 0))),
            "shared" => Some((Space::Shared, (0, 0))),
            "shared::cta" => Some((Space::Shared, (7, 8))),
            "shared::cluster" => Some((Space::Cluster, (7, 8))),
            "local" => Some((Space::Local, (0, 0))),
            "const" => Some((Space::Const, (0, 0))),
            "param" => Some((Space::Param, (0, 0))),
            "param::entry" | "param::func" => Some((Space::Param, (8, 3))),
            _ => None,
        });
        let (space, version) = found.unwrap_or((Space::Generic, (0, 0)));
        self.needs(if space == Space::Cluster { 90 } else { 0 }, version)?;
        if allowed.contains(&space) {
            Ok(space)
        } else {
            Err(format!("the state space must be one of {allowed:?}"))
        }
    }

    pub fn has_operand(&self) -> bool {
        !self.operands.is_empty()
    }

    pub fn operands_left(&self) -> &'d [Operand<'a>] {
        self.operands
    }

    pub fn operand(&mut self) -> Decoded<&'d Operand<'a>> {
        self.operands.split_off_first().ok_or_else(|| "too few operands".into())
    }

    /// The name in an operand that has one, and what the operand stands for.
    fn resolve(&mut self, operand: &Operand<'a>) -> Decoded<Option<(&'a str, Meaning<'a>)>> {
        Ok(match *operand {
            Operand::Name(name) => Some((name, self.decoder.look_up(name)?)),
            Operand::Element(name, index) => {
                self.decoder.look_up(name)?.element(index).map(|one| (name, one))
            }
            _ => None,
        })
    }

    /// The declared type of an operand that is a register.
    pub fn declared_type(&mut self, operand: &Operand<'a>) -> Option<Type> {
        if let Ok(Some((_, Meaning::Register(_, ty)))) = self.resolve(operand) { Some(ty) } else { None }
    }

    /// The elements of an operand that is in braces, or is a vector register.
    pub fn elements(&mut self, operand: &'d Operand<'a>) -> Option<Cow<'d, [Operand<'a>]>> {
        match (operand, self.resolve(operand)) {
            (Operand::Vector(elements), _) => Some(elements.into()),
            (_, Ok(Some((name, Meaning::Vector(_, _, count))))) => {
                Some((0..count).map(|index| Operand::Element(name, index)).collect())
            }
            _ => None,
        }
    }

    /// A register of the instruction's own.
    pub fn scratch(&mut self, ty: Type) -> Value {
        Value { slot: self.decoder.new_slot("_", ty.bits()), ty, negated: false }
    }

    /// The rank of the block in its cluster.
    pub fn rank(&mut self) -> Value {
        Value { slot: self.decoder.preset(Preset::Special(Special::Rank)), ty: Type::U32, negated: false }
    }

    /// The address and the size of each of the module's `.const` variables.
    pub fn constants(&mut self) -> Vec<(Value, u64)> {
        let variables = &self.decoder.source.variables;
        self.decoder.globals.grow(variables.len());
        let placed = variables.iter().filter(|variable| variable.space != Space::Shared).enumerate();
        let constant = |(index, variable): (usize, &syntax::Variable)| {
            let slot = self.decoder.preset(Preset::Variable(index));
            (Value { slot, ty: Type::U64, negated: false }, variable.bytes)
        };
        placed.filter(|(_, variable)| variable.space == Space::Const).map(constant).collect()
    }

    /// A literal that the instruction did not spell out.
    pub fn literal(&mut self, bits: u64, ty: Type) -> Value {
        let preset = match ty.bits() {
            1 => Preset::Word((bits as u32).wrapping_neg()),
            64 => Preset::Wide(bits),
            _ => Preset::Word(bits as u32),
        };
        Value { slot: self.decoder.preset(preset), ty, negated: false }
    }

    /// Whether a register of type `declared` can be an operand of type `ty`.
    fn check_register(name: &str, declared: Type, ty: Type) -> Decoded<()> {
        let clash = |a: Type, b: Type| a.is_integer() && matches!(b, Type::F32 | Type::F64);
        if declared.bits() != ty.bits() || clash(declared, ty) || clash(ty, declared) {
            return Err(format!("`{name}` is .{}, where .{} is needed", declared.name(), ty.name()));
        }
        Ok(())
    }

    pub fn read(&mut self, operand: &Operand<'a>, ty: Type) -> Decoded<Value> {
        if let (&Operand::Not(name), Type::Pred) = (operand, ty) {
            return Ok(Value { negated: true, ..self.read(&Operand::Name(name), ty)? });
        }
        let Some((name, meaning)) = self.resolve(operand)? else {
            let bits =
                operand.bits(ty).ok_or_else(|| format!("expected an operand of type .{}", ty.name()))?;
            return Ok(self.literal(bits, ty));
        };
        let slot = match meaning {
            Meaning::Register(slot, declared) => {
                Self::check_register(name, declared, ty)?;
                self.reads.push(slot);
                slot
            }
            Meaning::Fixed(preset) if matches!((ty.bits(), preset), (16 | 32, _) | (64, Preset::Wide(_))) => {
                self.decoder.preset(preset)
            }
            Meaning::Fixed(preset @ Preset::Special(Special::IsClusterExplicit)) if ty == Type::Pred => {
                self.decoder.preset(preset)
            }
            Meaning::Function(index) if ty.bits() == 64 => self.literal(function_address(index), ty).slot,
            Meaning::Address(_, preset) if ty.bits() >= 32 => self.decoder.preset(preset),
            _ => return Err(format!("`{name}` is not a value of type .{}", ty.name())),
        };
        Ok(Value { slot, ty, negated: false })
    }

    pub fn write(&mut self, operand: &Operand<'a>, ty: Type) -> Decoded<Value> {
        if matches!(operand, Operand::Name("_")) {
            return Ok(self.scratch(ty));
        }
        let (name, meaning) = self.resolve(operand)?.ok_or("expected a register to write")?;
        let Meaning::Register(slot, declared) = meaning else {
            return Err(format!("`{name}` is not a register that can be written"));
        };
        Self::check_register(name, declared, ty)?;
        self.writes.push(slot);
        Ok(Value { slot, ty, negated: false })
    }

    /// The type to access an operand by in `ld`, `st` and `cvt`, where a register may be wider than `ty`.
    fn widened(&mut self, operand: &Operand<'a>, ty: Type) -> Type {
        let fits = |declared: &Type| {
            (ty.bits() + 1..=64).contains(&declared.bits()) && (declared.is_untyped() || !ty.is_float())
        };
        self.declared_type(operand).filter(fits).unwrap_or(ty)
    }

    /// Reads the low bits of a register that may be wider than `ty`.
    pub fn read_low(&mut self, operand: &Operand<'a>, ty: Type) -> Decoded<Value> {
        let wide = self.widened(operand, ty);
        Ok(Value { ty, ..self.read(operand, wide)? })
    }

    /// Writes a register that may be wider than `ty`. The value has the register's width.
    pub fn write_extended(&mut self, operand: &Operand<'a>, ty: Type) -> Decoded<Value> {
        let wide = self.widened(operand, ty);
        self.write(operand, wide)
    }

    pub fn source(&mut self, ty: Type) -> Decoded<Value> {
        self.operand().and_then(|operand| self.read(operand, ty))
    }

    pub fn dest(&mut self, ty: Type) -> Decoded<Value> {
        if self.is_sink_next() { Err("the result cannot be discarded".into()) } else { self.dest_or_sink(ty) }
    }

    pub fn is_sink_next(&self) -> bool {
        matches!(self.operands, [Operand::Name("_"), ..])
    }

    pub fn dest_or_sink(&mut self, ty: Type) -> Decoded<Value> {
        self.operand().and_then(|operand| self.write(operand, ty))
    }

    /// `d` or `d|p`.
    pub fn dest_and_predicate(&mut self, ty: Type) -> Decoded<(Value, Option<Value>)> {
        match self.operand()? {
            &Operand::Pair(d, p) => {
                Ok((self.write(&Operand::Name(d), ty)?, Some(self.write(&Operand::Name(p), Type::Pred)?)))
            }
            operand => Ok((self.write(operand, ty)?, None)),
        }
    }

    /// `{a, b, ...}` with exactly `count` elements, each decoded by `each`. Accesses to memory need no braces for one.
    pub fn vector(
        &mut self,
        count: usize,
        ty: Type,
        each: fn(&mut Self, &Operand<'a>, Type) -> Decoded<Value>,
    ) -> Decoded<Vec<Value>> {
        let (operand, is_access) =
            (self.operand()?, matches!(self.name, "ld" | "ldu" | "st" | "atom" | "red"));
        let single = is_access.then(|| std::slice::from_ref(operand).into());
        let elements = self.elements(operand).or(single).ok_or("expected a vector in braces")?;
        if elements.len() != count {
            return Err(format!("expected a vector of {count} registers, found {}", elements.len()));
        }
        elements.iter().map(|element| each(self, element, ty)).collect()
    }

    /// An operand that has to be an integer literal.
    pub fn constant(&mut self) -> Decoded<i64> {
        if let &Operand::Integer(value) = self.operand()? {
            Ok(value)
        } else {
            Err("expected an integer literal".into())
        }
    }

    pub fn label(&mut self) -> Decoded<usize> {
        self.operand().and_then(|operand| self.label_of(operand))
    }

    fn label_of(&mut self, operand: &Operand<'a>) -> Decoded<usize> {
        if let &Operand::Name(name) = operand
            && let Meaning::Label(label) = self.decoder.look_up(name)?
        {
            return Ok(label);
        }
        Err("expected a label".into())
    }

    /// The labels of a `.branchtargets` list.
    pub fn labels(&mut self) -> Decoded<Vec<usize>> {
        if let &Operand::Name(name) = self.operand()?
            && let Meaning::Targets(names) = self.decoder.look_up(name)?
        {
            self.decoder.globals.grow(names.iter().map(|name| name.len() + 1).sum());
            return names.iter().map(|name| self.label_of(&Operand::Name(name))).collect();
        }
        Err("expected a list of branch targets".into())
    }

    /// The carry flag, as 0 or 1, for an instruction that reads it, writes it or both.
    pub fn carry(&mut self, reads: bool, writes: bool) -> Value {
        let slot = self.decoder.carry.unwrap_or_else(|| self.decoder.new_slot("the carry flag", 32));
        self.decoder.carry = Some(slot);
        self.reads.extend(reads.then_some(slot));
        self.writes.extend(writes.then_some(slot));
        Value { slot, ty: Type::U32, negated: false }
    }

    /// The size of the kernel's first `.cta_group`, which may be this one.
    pub fn first_cta_group(&mut self, blocks: usize) -> usize {
        *self.decoder.cta_group.get_or_insert(blocks)
    }

    /// Takes a `membermask` operand, whose lanes then have to arrive together.
    pub fn member_mask(&mut self) -> Decoded<Slot> {
        let slot = self.source(Type::B32)?.slot;
        self.members = Members::Mask(slot);
        Ok(slot)
    }

    pub fn address(&mut self, space: Space) -> Decoded<Address> {
        self.tensor_address(space, 0).map(|(address, _)| address)
    }

    /// `[map, {x, y}]` with `rank` coordinates.
    pub fn tensor_address(&mut self, mut space: Space, rank: usize) -> Decoded<(Address, Vec<Value>)> {
        let Operand::Address { base, offset, coordinates } = self.operand()? else {
            return Err("expected an address in brackets".into());
        };
        if coordinates.len() != rank {
            return Err(format!("expected {rank} coordinates, found {}", coordinates.len()));
        }
        let base =
            match base.map(|name| self.decoder.look_up(name).map(|meaning| (name, meaning))).transpose()? {
                None => self.literal(0, Type::U64),
                Some((name, meaning)) => {
                    match (meaning, space) {
                        (Meaning::Address(home, _), Space::Generic)
                        | (Meaning::Address(home @ Space::Local, _), Space::Param) => {
                            space = home;
                        }
                        (Meaning::Address(Space::Shared, _), Space::Cluster) => {}
                        (Meaning::Address(home, _), _) if home != space => {
                            return Err(format!("`{name}` is in another state space"));
                        }
                        _ => {}
                    }
                    let short = matches!(meaning, Meaning::Register(_, ty) if ty.bits() == 32)
                        && matches!(space, Space::Shared | Space::Cluster | Space::Local | Space::Param);
                    self.read(&Operand::Name(name), if short { Type::U32 } else { Type::U64 })?
                }
            };
        let coordinates = coordinates.iter().map(|c| self.read(c, Type::S32)).collect::<Decoded<_>>()?;
        Ok((Address { space, base, offset: *offset }, coordinates))
    }
}
