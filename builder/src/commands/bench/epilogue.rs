//! What a fused layer does after its sums.

use std::{fmt, str::FromStr};

use kernelpack::{
    Activation,
    format::{
        Call, Var,
        operands::{BIAS, RESIDUAL},
    },
};

use crate::{Error, Result, operation::Operation};

const ADDENDS: [(&str, u8); 2] = [("bias", BIAS), ("residual", RESIDUAL)];

/// `activation(sums + bias + residual)`, where each part may be absent. It is written as in `bias,relu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epilogue {
    /// For each of [`ADDENDS`].
    adds: [bool; 2],
    activation: Option<Activation>,
}

impl Epilogue {
    fn addends(self) -> impl Iterator<Item = (&'static str, u8)> {
        ADDENDS.into_iter().zip(self.adds).filter_map(|(addend, is_added)| is_added.then_some(addend))
    }

    /// Fails if an operation's calls cannot have it.
    pub(super) fn check(self, operation: &dyn Operation) -> Result<()> {
        self.fuse(operation, self.example(operation)?.0).map(drop)
    }

    /// A plain call with this epilogue. Its addends are no longer optional, so they get data and count as traffic.
    pub(super) fn fuse(self, operation: &dyn Operation, mut call: Call) -> Result<Call> {
        let (example, activation) = self.example(operation)?;
        call.frame.set(activation, example.frame.get(activation));
        call.scalars = example.scalars;
        call.revision = call.revision.max(example.revision);
        for (name, place) in self.addends() {
            let operand = call.operands[usize::from(place)].as_mut();
            operand.ok_or_else(|| Error::input(format!("it takes no {name}")))?.optional = false;
        }
        Ok(call)
    }

    fn example(self, operation: &dyn Operation) -> Result<(Call, Var)> {
        operation.activated(self.activation.unwrap_or(Activation::Identity))
    }
}

impl FromStr for Epilogue {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut epilogue = Self { adds: [false; 2], activation: None };
        for part in text.split([',', '+']).map(str::trim) {
            if let Some(addend) = ADDENDS.iter().position(|(name, _)| name.eq_ignore_ascii_case(part)) {
                epilogue.adds[addend] = true;
                continue;
            }
            let activation = part
                .parse()
                .map_err(|error| format!("a part is `bias`, `residual` or an activation: {error}"))?;
            if let Some(earlier) = epilogue.activation.replace(activation) {
                return Err(format!("give one activation, not both {earlier} and {activation}"));
            }
        }
        Ok(epilogue)
    }
}

impl fmt::Display for Epilogue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.addends().map(|(name, _)| name).chain(self.activation.map(Activation::name));
        f.write_str(&Vec::from_iter(names).join("+"))
    }
}
