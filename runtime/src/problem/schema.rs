//! What tools know of an operation without knowing which one it is.

use std::fmt;

use crate::{
    error::{Error, Result},
    format::{Access, Contract, Frame, SignatureParts, TableOperand, Var},
};

/// The description of a built-in operation. It drives the recorder, the reader of shapes, the wording of errors,
/// and the operands in other languages.
pub struct Schema {
    /// That of its group in a profile, and of the recorder's file.
    pub name: &'static str,
    /// The revision that tables are built for today. Raise it whenever a problem can ask for something that the
    /// kernels in earlier packs would get wrong.
    pub revision: u16,
    /// `None` if its signatures all start with its name.
    pub variants: Option<Variants>,
    /// The column of the last part of its signatures, such as `layout`.
    pub last_part: &'static str,
    /// The name of each variable, from the first on.
    pub variables: &'static [&'static str],
    /// The variables that make up a shape. Packs and logs store shapes in this order.
    pub shape: &'static [Var],
    /// The keys of a profile's shapes, in the order of the recorder's columns.
    pub keys: &'static [ShapeKey],
    /// The buffers that a call can take.
    pub operands: &'static [OperandSpec],
    /// The name of each scalar, from the first on.
    pub scalars: &'static [&'static str],
}

/// The kinds of an operation that have signatures of their own, as pooling has `max-pool` and `avg-pool`.
#[derive(Clone, Copy, Debug)]
pub struct Variants {
    /// The column that tells them apart, such as `reduction`.
    pub key: &'static str,
    /// For each, its value in that column and the first part of its signatures.
    pub all: &'static [(&'static str, &'static str)],
}

/// One key of a shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShapeKey {
    /// Its name in a profile, and that of its column.
    pub name: &'static str,
    /// How it is written.
    pub form: Form,
    /// Where a call has its value.
    pub place: Place,
    /// What it is where a shape leaves it out.
    pub default: KeyDefault,
}

/// How a key's value is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A number.
    Count,
    /// One number, or one for each of up to three spatial dimensions.
    Geometry,
    /// 0 or 1.
    Flag,
    /// A [`DType`](crate::DType), which a frame holds as its number.
    Type,
}

/// Where a key's value is in a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In one variable. Of a geometry, that is the product.
    Var(Var),
    /// In one bit of a variable.
    Bit(Var, u32),
    /// In one variable each for depth, height and width.
    Axes {
        /// Those three.
        vars: [Var; 3],
        /// The value along a leading axis that the problem lacks. It is the least: a call with less has no such geometry.
        neutral: i64,
    },
    /// As its excess over another geometry, so that a shape which leaves the key to that one has zeros.
    Excess {
        /// The excess along depth, height and width, which may be negative.
        vars: [Var; 3],
        /// The other geometry. Both are 0 along an axis that the problem lacks.
        over: [Var; 3],
    },
}

/// What a key is where a shape leaves it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyDefault {
    /// It may not be left out.
    Required {
        /// A value as a profile spells it, for the error to suggest.
        example: &'static str,
    },
    /// This value, along every axis of a geometry.
    Value(i64),
    /// The shape stands for one with each of these values. Where only one will do, it is the first.
    Each(&'static [i64]),
    /// Whatever the problem does when it is not told, which depends on its type or its other keys.
    OfProblem,
    /// Its variables are 0. The recorder then leaves it out too, so a key that few calls need changes no other's file.
    Unset,
}

/// One buffer that an operation can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OperandSpec {
    /// Its name in packs and in programs, such as `scale_a`.
    pub name: &'static str,
    /// What errors call it, such as "the first scale".
    pub words: &'static str,
    /// Its index among a call's operands and a launch's buffers. See [`operands`](super::operands).
    pub place: u8,
    /// What the kernels do with it.
    pub access: Access,
    /// What becomes of a buffer that is longer than the problem needs.
    pub surplus: Surplus,
}

/// What becomes of a buffer's extra elements. Each text says what the expected ones stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Surplus {
    /// They may be the rest of a larger allocation.
    Ignored,
    /// Likewise, unless the caller asked for exact lengths.
    Suspect(&'static str),
    /// They were surely meant to count, so only padding to 16 bytes passes.
    Refused(&'static str),
    /// Their number tells one meaning from another, as for scales: 16 bytes could be those of four rows. None pass.
    Forbidden(&'static str),
}

impl Schema {
    /// Whether a signature is one of this operation's.
    pub fn owns(&self, signature: SignatureParts) -> bool {
        match self.variants {
            None => signature.operation == self.name,
            Some(variants) => variants.of(signature).is_some(),
        }
    }

    /// That of a table whose kernels are generated by this release.
    pub fn contract(&self) -> Contract {
        let listed = |&OperandSpec { name, place, access, .. }: &OperandSpec| TableOperand {
            name: name.into(),
            place,
            access,
        };
        Contract {
            revision: self.revision,
            operands: self.operands.iter().map(listed).collect(),
            has_user_code: false,
        }
    }

    /// The operand in a place.
    #[inline]
    pub fn operand(&self, place: u8) -> Option<&'static OperandSpec> {
        self.operands.iter().find(|operand| operand.place == place)
    }

    /// The operand that a program in another language gives by name.
    #[inline]
    pub fn operand_named(&self, name: &[u8]) -> Result<&'static OperandSpec> {
        let found = self.operands.iter().find(|operand| operand.name.as_bytes() == name);
        found.ok_or_else(|| self.no_operand(name))
    }

    #[cold]
    fn no_operand(&self, name: &[u8]) -> Error {
        let known = Vec::from_iter(self.operands.iter().map(|operand| operand.name)).join(", ");
        let takes = format!("no operand `{}`, only {known}", String::from_utf8_lossy(name));
        Error::WrongArguments { operation: self.name, takes }
    }
}

impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        (self.name, self.revision) == (other.name, other.revision)
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at revision {}", self.name, self.revision)
    }
}

impl Variants {
    /// A signature's value in the column.
    pub fn of(&self, signature: SignatureParts) -> Option<&'static str> {
        self.all.iter().find(|(_, operation)| *operation == signature.operation).map(|(value, _)| *value)
    }
}

impl ShapeKey {
    /// A number in one variable.
    pub const fn count(name: &'static str, var: Var, default: KeyDefault) -> Self {
        Self { name, form: Form::Count, place: Place::Var(var), default }
    }

    /// A geometry in three variables, which are `neutral` along the axes that a problem lacks.
    pub const fn axes(name: &'static str, vars: [Var; 3], neutral: i64, default: KeyDefault) -> Self {
        Self { name, form: Form::Geometry, place: Place::Axes { vars, neutral }, default }
    }

    /// A flag that is a whole variable.
    pub const fn flag(name: &'static str, var: Var, default: KeyDefault) -> Self {
        Self { name, form: Form::Flag, place: Place::Var(var), default }
    }
}

impl Place {
    /// Whether all its variables are 0.
    pub fn is_unset(self, frame: &Frame) -> bool {
        match self {
            Self::Var(_) | Self::Bit(..) => self.read(frame) == [0],
            Self::Axes { vars, .. } | Self::Excess { vars, .. } => {
                vars.iter().all(|var| frame.get(*var) == 0)
            }
        }
    }

    /// The numbers that a call has here: three for a geometry, or none if it has no such geometry; else one.
    pub fn read(self, frame: &Frame) -> Vec<i64> {
        match self {
            Self::Var(var) => vec![frame.get(var)],
            Self::Bit(var, bit) => vec![frame.get(var).unbounded_shr(bit) & 1],
            Self::Axes { vars, neutral } if vars.iter().all(|var| frame.get(*var) < neutral) => Vec::new(),
            Self::Axes { vars, .. } => vars.map(|var| frame.get(var)).into(),
            Self::Excess { vars, over } => vars
                .into_iter()
                .zip(over)
                .map(|(var, base)| frame.get(var).saturating_add(frame.get(base)))
                .collect(),
        }
    }
}

impl OperandSpec {
    /// One that may be longer than the problem needs.
    pub const fn new(name: &'static str, words: &'static str, place: u8, access: Access) -> Self {
        Self { name, words, place, access, surplus: Surplus::Ignored }
    }
}
