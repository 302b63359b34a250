//! From text to tokens.

use std::ops::Range;

use super::{Fault, Value};

/// This also bounds the depth of a tree, and so of every recursion over one.
const MAX_TOKENS: usize = 500;
/// The longer ones first.
const SYMBOLS: [&str; 24] = [
    "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "+", "-", "*", "/", "%", "&", "|", "^", "~", "<", ">",
    "(", ")", "[", "]", ",",
];
/// What someone who has just written the kernel may type.
const FROM_C: [(&str, &str); 5] =
    [("&&", "and"), ("||", "or"), ("!", "not"), ("=", "=="), ("?", "a if c else b")];

pub(super) struct Token<'a> {
    pub span: Range<usize>,
    /// Empty at the end.
    pub text: &'a str,
    pub literal: Option<Value>,
}

/// The tokens, and then an empty one.
pub(super) fn tokens(text: &str) -> Result<Vec<Token<'_>>, Fault> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let start = text.len() - rest.len();
        let fault = |bytes: usize, cause: String| Fault { span: start..start + bytes, cause };
        if tokens.len() == MAX_TOKENS {
            return Err(fault(rest.len(), format!("an expression has {MAX_TOKENS} tokens at most")));
        }
        let (bytes, literal) = token(first, rest);
        let literal = literal.map_err(|cause| fault(bytes, cause))?;
        tokens.push(Token { span: start..start + bytes, text: &rest[..bytes], literal });
        rest = rest[bytes..].trim_start();
    }
    tokens.push(Token { span: text.len()..text.len(), text: "", literal: None });
    Ok(tokens)
}

/// The length of the token that starts `rest`, and its value if it is a literal.
fn token(first: char, rest: &str) -> (usize, Result<Option<Value>, String>) {
    let word = |from: usize, also: char| {
        let end = rest[from..].find(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != also);
        end.map_or(rest.len(), |end| from + end)
    };
    if rest.strip_prefix('.').unwrap_or(rest).starts_with(|c: char| c.is_ascii_digit()) {
        let mut end = word(0, '.');
        let is_hexadecimal = rest[..end].contains(['x', 'X']);
        if !is_hexadecimal && rest[..end].ends_with(['e', 'E']) && rest[end..].starts_with(['+', '-']) {
            end = word(end + 1, '.');
        }
        return (end, number(&rest[..end]).map(Some));
    }
    if first.is_ascii_alphabetic() || first == '_' {
        let end = word(0, '_');
        let truth = ["False", "True"].iter().position(|name| *name == &rest[..end]);
        return (end, Ok(truth.map(|truth| Value::Integer(truth as i64))));
    }
    if first == '\'' || first == '"' {
        return match rest[1..].split_once(first) {
            Some((text, _)) if text.contains('\\') => (text.len() + 2, Err("text takes no backslash".into())),
            Some((text, _)) => (text.len() + 2, Ok(Some(Value::Text(text.into())))),
            None => (rest.len(), Err("this text has no closing quote".into())),
        };
    }
    let symbol = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)).map_or(0, |symbol| symbol.len());
    match FROM_C.iter().find(|(c, _)| rest.starts_with(c) && c.len() > symbol) {
        Some((c, python)) => (c.len(), Err(format!("expressions are Python's; write `{python}`"))),
        None if symbol == 0 => (first.len_utf8(), Err(format!("{first:?} has no meaning in an expression"))),
        None => (symbol, Ok(None)),
    }
}

fn number(text: &str) -> Result<Value, String> {
    let plain = text.replace('_', "").to_ascii_lowercase();
    let prefixed =
        [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find(|(prefix, _)| plain.starts_with(prefix));
    let (digits, radix) = prefixed.map_or((plain.as_str(), 10), |(_, radix)| (&plain[2..], radix));
    if !digits.is_empty() && digits.chars().all(|c| c.is_digit(radix)) {
        if radix == 10 && digits.starts_with('0') && digits.contains(|c| c != '0') {
            return Err("a whole number does not start with 0; octal is written `0o17`".into());
        }
        let integer = i64::from_str_radix(digits, radix);
        return integer.map(Value::Integer).map_err(|_| "this overflows 64 bits".into());
    }
    let real = plain.parse().ok().filter(|real: &f64| real.is_finite());
    real.map(Value::Real).ok_or_else(|| format!("`{text}` is no finite number"))
}
