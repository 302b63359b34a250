//! The operands of instructions, and literals.

use super::Type;
use super::lexer::Lexer;
use crate::Error;

#[derive(Clone, Debug)]
pub enum Operand<'a> {
    /// A register, a variable, a label or the sink `_`.
    Name(&'a str),
    /// One element of a vector register that an instruction names whole.
    Element(&'a str, u32),
    /// `!p`
    Not(&'a str),
    /// `d|p`
    Pair(&'a str, &'a str),
    /// `array+4`
    Displaced(&'a str, i64),
    Integer(i64),
    /// `0f3F800000`
    Single(u32),
    /// `0d3FF0000000000000` or `1.0`
    Double(f64),
    /// `{a, b}`, or the `(a, b)` of a call.
    Vector(Vec<Operand<'a>>),
    /// `[base+offset]`, or `[map, {x, y}]` with coordinates.
    Address {
        base: Option<&'a str>,
        offset: i64,
        coordinates: Vec<Operand<'a>>,
    },
}

pub fn integer(token: &str) -> Option<u64> {
    let digits = token.strip_suffix('U').unwrap_or(token);
    match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => u64::from_str_radix(&digits[2..], 16).ok(),
        [b'0', b'b' | b'B', ..] => u64::from_str_radix(&digits[2..], 2).ok(),
        [b'0', _, ..] => u64::from_str_radix(digits, 8).ok(),
        _ => digits.parse().ok(),
    }
}

pub fn literal(token: &str, negative: bool) -> Option<Operand<'static>> {
    let double = |value: f64| Operand::Double(if negative { -value } else { value });
    match token.as_bytes() {
        [b'0', b'f' | b'F', digits @ ..] if digits.len() == 8 => {
            Some(Operand::Single(u32::from_str_radix(&token[2..], 16).ok()? ^ u32::from(negative) << 31))
        }
        [b'0', b'd' | b'D', digits @ ..] if digits.len() == 16 => {
            Some(double(f64::from_bits(u64::from_str_radix(&token[2..], 16).ok()?)))
        }
        [b'0'..=b'9', ..] => match integer(token) {
            Some(value) => Some(Operand::Integer(if negative { value.wrapping_neg() } else { value } as i64)),
            None => token.parse().ok().filter(|_| token.contains(['.', 'e', 'E'])).map(double),
        },
        _ => None,
    }
}

impl Operand<'_> {
    /// The bits of a literal as a value of `ty`, if it can be one.
    pub fn bits(&self, ty: Type) -> Option<u64> {
        match (self, ty) {
            (&Self::Integer(value), Type::Pred) => Some(u64::from(value != 0)),
            (&Self::Integer(value), _) if !ty.is_float() => Some(value as u64),
            (&Self::Single(bits), Type::F32 | Type::B32) => Some(bits.into()),
            (&Self::Single(bits), Type::F64) => Some(f64::from(f32::from_bits(bits)).to_bits()),
            (&Self::Double(value), Type::F32) => Some((value as f32).to_bits().into()),
            (&Self::Double(value), Type::F64 | Type::B64) => Some(value.to_bits()),
            _ => None,
        }
    }
}

impl<'a> Lexer<'a> {
    /// Parentheses hold a list in a call, and an expression anywhere else.
    pub fn operand(&mut self, is_call: bool) -> Result<Operand<'a>, Error> {
        if self.eat("{") {
            self.list("}", Self::scalar).map(Operand::Vector)
        } else if is_call && self.eat("(") {
            self.list(")", Self::scalar).map(Operand::Vector)
        } else if self.eat("[") {
            self.address()
        } else {
            self.scalar()
        }
    }

    pub fn scalar(&mut self) -> Result<Operand<'a>, Error> {
        if self.eat("!") {
            return self.name().map(Operand::Not);
        }
        if matches!(self.peek(), "(" | "~") {
            return self.expression().map(Operand::Integer);
        }
        let negative = self.eat("-");
        if negative || self.peek().starts_with(|c: char| c.is_ascii_digit()) {
            return match self.take("a number", |token| literal(token, negative))? {
                Operand::Integer(first) => self.expression_from(first).map(Operand::Integer),
                float => Ok(float),
            };
        }
        let name = self.name()?;
        Ok(match self.peek() {
            "|" => self.expect("|").and_then(|()| self.name()).map(|second| Operand::Pair(name, second))?,
            "+" => Operand::Displaced(name, self.offset()?),
            _ => Operand::Name(name),
        })
    }

    pub fn offset(&mut self) -> Result<i64, Error> {
        self.eat("+");
        self.expression()
    }

    fn address(&mut self) -> Result<Operand<'a>, Error> {
        let base = if integer(self.peek()).is_some() { None } else { Some(self.name()?) };
        let offset = if base.is_none() || self.peek() == "+" { self.offset()? } else { 0 };
        let mut coordinates = Vec::new();
        if self.eat(",") {
            self.expect("{")?;
            coordinates = self.list("}", Self::scalar)?;
        }
        self.expect("]")?;
        Ok(Operand::Address { base, offset, coordinates })
    }
}
