//! The byte order mark. Wherever we read a user's text for its meaning, one at its start is passed over.

use std::borrow::Cow;

pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// UTF-8, or UTF-16 if a mark says so, as PowerShell's `>` writes it. kubectl and go-yaml read both.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then_some(text)
}
