//! JSON as Python writes it.

/// The text in pieces: a whole string, `null` in place of `NaN` or `Infinity`, or one other byte.
pub(super) fn pieces(text: &str) -> impl Iterator<Item = &[u8]> {
    let mut rest = text.as_bytes();
    std::iter::from_fn(move || {
        let word =
            ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| rest.starts_with(word.as_bytes()));
        let length = if *rest.first()? == b'"' { string_length(rest) } else { word.map_or(1, str::len) };
        let piece = rest.split_off(..length)?;
        Some(if word.is_some() { b"null" } else { piece })
    })
}

/// Of the string that `json` starts with, or of all of it if that does not end.
fn string_length(json: &[u8]) -> usize {
    let mut at = 1;
    while let Some(&byte) = json.get(at) {
        at += if byte == b'\\' { 2 } else { 1 };
        if byte == b'"' {
            break;
        }
    }
    at.min(json.len())
}
