//! What a table's kernels were built to take.

use serde::{Deserialize, Serialize};

use super::{Access, Interface, require};
use crate::error::Result;

/// What a table knows of its operation. The runtime gives it no problem and no buffer beyond that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contract {
    /// The operation's revision when the kernels were generated. They serve every earlier one too.
    pub revision: u16,
    /// The buffers that the kernels take.
    pub operands: Vec<TableOperand>,
    /// Whether the kernels are a user's, for which only their author can vouch.
    pub has_user_code: bool,
}

/// One buffer that a table's kernels take.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableOperand {
    /// Its name in the operation's schema or interface.
    pub name: String,
    /// The number by which the table's launches point to it.
    pub place: u8,
    /// What they do with it.
    pub access: Access,
}

impl Contract {
    /// The operand of this name.
    #[inline]
    pub fn operand(&self, name: &str) -> Option<&TableOperand> {
        // Each launch asks, and names are so short that a loop is faster than a call of `memcmp`.
        let is_named =
            |own: &str| own.len() == name.len() && own.bytes().zip(name.bytes()).all(|(a, b)| a == b);
        self.operands.iter().find(|operand| is_named(&operand.name))
    }

    pub(super) fn validate(&self) -> Result<()> {
        require(self.revision > 0, "a table has no revision")?;
        for (index, one) in self.operands.iter().enumerate() {
            let is_apart = |other: &TableOperand| other.place != one.place && other.name != one.name;
            let is_placed = usize::from(one.place) < Interface::MAX_BUFFERS;
            require(is_placed && self.operands.iter().take(index).all(is_apart), "a table's operands clash")?;
        }
        Ok(())
    }
}

impl Interface {
    /// That of its tables.
    pub fn contract(&self) -> Contract {
        let buffers = self.buffers().zip(0..=u8::MAX);
        let operands = buffers.map(|((one, access, _), place)| TableOperand {
            name: one.name.as_str().into(),
            place,
            access,
        });
        Contract { revision: 1, operands: operands.collect(), has_user_code: true }
    }
}
