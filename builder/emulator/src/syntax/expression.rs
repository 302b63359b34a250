//! Constant expressions over integers, which inline assembly has in place of literals.

use super::lexer::Lexer;
use super::operand::integer;
use crate::Error;

/// The binary operators, from those that bind least.
const LEVELS: [&[&str]; 6] = [&["|"], &["^"], &["&"], &["<<", ">>"], &["+", "-"], &["*", "/"]];
const MAX_DEPTH: usize = 64;

impl Lexer<'_> {
    pub fn expression(&mut self) -> Result<i64, Error> {
        let first = self.term(0)?;
        self.expression_from(first)
    }

    /// The rest of an expression whose first term has been taken.
    pub fn expression_from(&mut self, first: i64) -> Result<i64, Error> {
        self.operations(first, 0, 0)
    }

    fn term(&mut self, depth: usize) -> Result<i64, Error> {
        if depth > MAX_DEPTH {
            Err(Error::at(self.line(), format!("an expression nests {MAX_DEPTH} deep at most")))
        } else if self.eat("-") {
            self.term(depth + 1).map(i64::wrapping_neg)
        } else if self.eat("~") {
            self.term(depth + 1).map(|value| !value)
        } else if self.eat("(") {
            let first = self.term(depth + 1)?;
            let value = self.operations(first, 0, depth + 1)?;
            self.expect(")").map(|()| value)
        } else {
            self.take("an integer", integer).map(|value| value as i64)
        }
    }

    /// Applies the operators that follow, as long as they are of this level or above.
    fn operations(&mut self, mut left: i64, lowest: usize, depth: usize) -> Result<i64, Error> {
        while let Some(level) = (lowest..LEVELS.len()).find(|&level| LEVELS[level].contains(&self.peek())) {
            let (operator, next) = (self.next(), self.term(depth)?);
            let right = self.operations(next, level + 1, depth)?;
            left = match operator {
                "|" => left | right,
                "^" => left ^ right,
                "&" => left & right,
                "<<" => left.wrapping_shl(right as u32),
                ">>" => left.wrapping_shr(right as u32),
                "+" => left.wrapping_add(right),
                "-" => left.wrapping_sub(right),
                "*" => left.wrapping_mul(right),
                _ => left
                    .checked_div(right)
                    .ok_or_else(|| Error::at(self.line(), "this quotient is undefined"))?,
            };
        }
        Ok(left)
    }
}
