//! Splits PTX into words, strings and punctuation.

use crate::Error;

pub struct Lexer<'a> {
    rest: &'a str,
    rest_line: u32,
    /// The next token; empty at the end of the text.
    token: &'a str,
    token_line: u32,
    /// The length of all tokens before it.
    taken_bytes: usize,
}

/// Dots belong to words, so an opcode with its modifiers, a directive and `%tid.x` are one token each.
/// Only a directive ends at the next dot, as in `.reg.b32`.
fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%' | b'.')
}

fn word_length(text: &[u8]) -> usize {
    let is_decimal = |digits: &[u8]| digits.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
    let mut length = 0;
    loop {
        length += match &text[length..] {
            [b':', b':', ..] => 2,
            [b'<', b'<', ..] | [b'>', b'>', ..] if length == 0 => return 2,
            [b'e' | b'E', b'+' | b'-', ..] if length > 0 && is_decimal(&text[..length]) => 2,
            [b'.', ..] if length > 0 && text[0] == b'.' => return length,
            [byte, ..] if in_word(*byte) => 1,
            _ => return length,
        };
    }
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut lexer = Self { rest: text, rest_line: 1, token: "", token_line: 1, taken_bytes: 0 };
        lexer.next();
        lexer
    }

    fn skip_blanks(&mut self) {
        loop {
            let length = match self.rest.as_bytes() {
                [b'/', b'/', ..] => self.rest.find('\n').unwrap_or(self.rest.len()),
                [b'/', b'*', ..] => self.rest[2..].find("*/").map_or(self.rest.len(), |end| end + 4),
                [byte, ..] if byte.is_ascii_whitespace() => 1,
                _ => return,
            };
            let (blank, rest) = self.rest.split_at(length);
            self.rest_line += blank.bytes().filter(|&byte| byte == b'\n').count() as u32;
            self.rest = rest;
        }
    }

    pub fn next(&mut self) -> &'a str {
        self.skip_blanks();
        let length = match self.rest.chars().next() {
            None => 0,
            Some('"') => self.rest[1..].find(['"', '\n']).map_or(self.rest.len(), |end| end + 2),
            Some(other) => word_length(self.rest.as_bytes()).max(other.len_utf8()),
        };
        let (token, rest) = self.rest.split_at(length);
        (self.rest, self.token_line) = (rest, self.rest_line);
        self.taken_bytes += self.token.len();
        std::mem::replace(&mut self.token, token)
    }

    pub fn peek(&self) -> &'a str {
        self.token
    }

    /// The line of the next token.
    pub fn line(&self) -> u32 {
        self.token_line
    }

    pub fn taken_bytes(&self) -> usize {
        self.taken_bytes
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.token == token && !self.next().is_empty()
    }

    pub fn expected(&self, what: &str) -> Error {
        match self.token {
            "" => Error::at(self.line(), format!("expected {what}, but the text ends")),
            token => Error::at(self.line(), format!("expected {what}, found `{token}`")),
        }
    }

    pub fn expect(&mut self, token: &str) -> Result<(), Error> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    /// Takes the next token if `read` understands it.
    pub fn take<T>(&mut self, what: &str, read: impl FnOnce(&'a str) -> Option<T>) -> Result<T, Error> {
        let value = read(self.token).ok_or_else(|| self.expected(what))?;
        self.next();
        Ok(value)
    }

    pub fn name(&mut self) -> Result<&'a str, Error> {
        let starts_name = |c: char| c.is_ascii_alphabetic() || matches!(c, '_' | '$' | '%');
        self.take("a name", |token| token.starts_with(starts_name).then_some(token))
    }

    /// Items between commas, up to and including `close`.
    pub fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn skip_line(&mut self) {
        let line = self.line();
        while self.line() == line && !self.next().is_empty() {}
    }

    pub fn skip_past(&mut self, token: &str) -> Result<(), Error> {
        while self.token != token && !self.next().is_empty() {}
        self.expect(token)
    }
}
