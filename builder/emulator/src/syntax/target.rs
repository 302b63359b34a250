//! `.version` and `.target`: what a module may use, and where it runs.

use std::fmt;

use crate::{Error, Gpu};

#[derive(Clone, Copy)]
pub struct Target {
    pub version: (u32, u32),
    /// 80 for `sm_80`.
    pub sm: u32,
    /// `a` for one architecture alone, `f` for its family.
    pub suffix: Option<char>,
}

/// Each target, with the PTX ISA version that introduced it.
const INTRODUCED: [(u32, (u32, u32)); 27] = [
    (20, (2, 0)),
    (21, (2, 0)),
    (30, (3, 0)),
    (32, (4, 0)),
    (35, (3, 1)),
    (37, (4, 1)),
    (50, (4, 0)),
    (52, (4, 1)),
    (53, (4, 2)),
    (60, (5, 0)),
    (61, (5, 0)),
    (62, (5, 0)),
    (70, (6, 0)),
    (72, (6, 1)),
    (75, (6, 3)),
    (80, (7, 0)),
    (86, (7, 1)),
    (87, (7, 4)),
    (88, (9, 0)),
    (89, (7, 8)),
    (90, (7, 8)),
    (100, (8, 6)),
    (101, (8, 6)),
    (103, (8, 8)),
    (110, (9, 0)),
    (120, (8, 7)),
    (121, (8, 8)),
];

impl Target {
    pub fn new(version: (u32, u32), name: &str) -> Result<Self, String> {
        let unknown = || format!("unknown target `{name}`");
        let suffix = name.chars().last().filter(|c| matches!(c, 'a' | 'f'));
        let digits = name.strip_prefix("sm_").or(name.strip_prefix("compute_")).ok_or_else(unknown)?;
        let sm = digits[..digits.len() - usize::from(suffix.is_some())].parse().map_err(|_| unknown())?;
        let &(_, introduced) = INTRODUCED.iter().find(|(known, _)| *known == sm).ok_or_else(unknown)?;
        let (major, minor) = match (suffix, sm) {
            (None, _) => introduced,
            (Some('a'), 90..) => introduced.max((8, 0)),
            (Some('f'), 100..) => introduced.max((8, 8)),
            _ => return Err(unknown()),
        };
        if version < (major, minor) {
            return Err(format!("`{name}` needs .version {major}.{minor} or later"));
        }
        Ok(Self { version, sm, suffix })
    }

    pub fn check(&self, gpu: &Gpu) -> Result<(), Error> {
        let (wanted, capability) = ((self.sm / 10, self.sm % 10), gpu.capability);
        let runs = match self.suffix {
            None => wanted <= capability,
            Some('f') => wanted <= capability && wanted.0 == capability.0,
            Some(_) => wanted == capability,
        };
        if runs { Ok(()) } else { Err(Error::Target { target: self.to_string(), capability }) }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.sm)?;
        self.suffix.map_or(Ok(()), |suffix| write!(f, "{suffix}"))
    }
}
