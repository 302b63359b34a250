//! The declarations of variables and parameters, with their initialisers.

use super::lexer::Lexer;
use super::operand::{integer, literal};
use super::{Space, Type};
use crate::Error;

/// How far into a variable a short row is filled up, so that a short text cannot ask for much memory.
const MAX_PADDED_BYTES: usize = 1 << 16;
const MAX_RANK: usize = 16;

/// A variable in memory, or a parameter.
pub struct Variable<'a> {
    pub line: u32,
    pub name: &'a str,
    pub space: Space,
    /// The type of a function's parameter that is a register.
    pub register: Option<Type>,
    pub align: u64,
    /// 0 for an array of unknown size, which is how dynamic shared memory is declared.
    pub bytes: u64,
    pub initial: Vec<u8>,
    pub relocations: Vec<Relocation<&'a str>>,
}

/// A place in an initialiser that takes the address of a variable or a function.
#[derive(Clone, Copy)]
pub struct Relocation<Symbol> {
    pub offset: usize,
    pub symbol: Symbol,
    pub addend: i64,
    /// The one byte of the address that goes there, in a packed struct.
    pub byte: Option<usize>,
}

impl<Symbol> Relocation<Symbol> {
    pub fn apply(&self, address: u64, initial: &mut [u8]) {
        let bytes = address.wrapping_add_signed(self.addend).to_le_bytes();
        let bytes = self.byte.map_or(&bytes[..], |byte| &bytes[byte..=byte]);
        initial[self.offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

fn space(token: &str) -> Option<Space> {
    match token {
        ".global" => Some(Space::Global),
        ".shared" => Some(Space::Shared),
        ".local" => Some(Space::Local),
        ".const" => Some(Space::Const),
        ".param" => Some(Space::Param),
        _ => None,
    }
}

impl<'a> Lexer<'a> {
    /// A type, and the number of its elements if it is a vector.
    pub fn ty(&mut self) -> Result<(Type, u32), Error> {
        let elements = [(".v2", 2), (".v4", 4)].into_iter().find(|(name, _)| self.eat(name));
        let ty = self.take("a type", |token| Type::named(token.strip_prefix('.')?))?;
        Ok((ty, elements.map_or(1, |(_, count)| count)))
    }

    fn alignment(&mut self) -> Result<Option<u64>, Error> {
        let read = |token| integer(token).filter(|align| align.is_power_of_two() && *align <= 1 << 16);
        self.eat(".align").then(|| self.take("an alignment that is a power of two", read)).transpose()
    }

    pub fn variable(&mut self) -> Result<Variable<'a>, Error> {
        let (line, is_register) = (self.line(), self.eat(".reg"));
        let space = if is_register { Space::Param } else { self.take("a state space", space)? };
        if self.eat(".attribute") {
            self.skip_past(")")?;
        }
        let (align, (ty, elements)) = (self.alignment()?, self.ty()?);
        if self.eat(".ptr") {
            // What a pointer points to is a hint for the assembler.
            self.take("", self::space).ok();
            self.alignment()?;
        }
        let (name, mut extents) = (self.name()?, Vec::new());
        while extents.len() < MAX_RANK && self.eat("[") {
            extents.push(if self.peek() == "]" { 0 } else { self.count()? });
            self.expect("]")?;
        }
        extents.extend((elements > 1).then_some(elements));
        if is_register && !extents.is_empty() {
            return Err(Error::at(line, "a parameter in a register is emulated only as a scalar"));
        }
        let mut variable = Variable {
            line,
            name,
            space,
            register: is_register.then_some(ty),
            align: align.unwrap_or(1).max((ty.bytes() * elements).into()),
            bytes: size(ty, &extents),
            initial: Vec::new(),
            relocations: Vec::new(),
        };
        if self.eat("=") {
            self.initialiser(&mut variable, ty, &extents)?;
            if variable.bytes == 0 {
                variable.bytes = variable.initial.len() as u64;
            }
            if variable.initial.len() as u64 > variable.bytes
                || !matches!(space, Space::Global | Space::Const)
            {
                return Err(Error::at(line, format!("`{name}` cannot take this initialiser")));
            }
        }
        Ok(variable)
    }

    /// Appends the values of an array with these extents. A row that ends early is filled with zeros.
    fn initialiser(&mut self, variable: &mut Variable<'a>, ty: Type, extents: &[u32]) -> Result<(), Error> {
        let Some((_, inner)) = extents.split_first() else { return self.initial_value(variable, ty) };
        self.expect("{")?;
        let row = |lexer: &mut Self| {
            let end = (variable.initial.len() as u64).saturating_add(size(ty, inner));
            lexer.initialiser(variable, ty, inner)?;
            let length = variable.initial.len() as u64;
            if length > end || length < end && end > MAX_PADDED_BYTES as u64 {
                return Err(Error::at(lexer.line(), format!("`{}` cannot take this row", variable.name)));
            }
            variable.initial.resize(end as usize, 0);
            Ok(())
        };
        self.list("}", row).map(drop)
    }

    /// A literal, an address such as `generic(table)+4`, or one byte of that as in `0xFF00(table)`.
    fn initial_value(&mut self, variable: &mut Variable<'a>, ty: Type) -> Result<(), Error> {
        let (line, offset, negative) = (self.line(), variable.initial.len(), self.eat("-"));
        let wrong = || Error::at(line, format!("expected a value of type .{}", ty.name()));
        let number = self.take("", |token| literal(token, negative)).ok();
        let mut bits = number.map(|number| number.bits(ty).ok_or_else(wrong)).transpose()?;
        if bits.is_none() || self.eat("(") {
            let byte =
                bits.take().map(|mask| (0..8).find(|byte| mask == 0xFF << (8 * byte)).ok_or_else(wrong));
            let (byte, is_generic) = (byte.transpose()?, self.eat("generic") && self.eat("("));
            let symbol = self.name()?;
            if is_generic {
                self.expect(")")?;
            }
            let addend = if self.peek() == "+" { self.offset()? } else { 0 };
            if byte.is_some() {
                self.expect(")")?;
            }
            if ty.bytes() != if byte.is_some() { 1 } else { 8 } {
                return Err(wrong());
            }
            variable.relocations.push(Relocation { offset, symbol, addend, byte });
        }
        let bytes = u128::from(bits.unwrap_or(0)).to_le_bytes();
        variable.initial.extend(&bytes[..ty.bytes() as usize]);
        Ok(())
    }
}

fn size(ty: Type, extents: &[u32]) -> u64 {
    extents.iter().fold(ty.bytes().into(), |bytes, &extent| bytes.saturating_mul(extent.into()))
}
