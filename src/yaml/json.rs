//! JSON as the same events. It is not quite YAML: it has other escapes, and objects may follow one another.

use serde::de::IgnoredAny;
use serde_json::Deserializer;

use super::{
    Error, Style,
    events::{Event, Kind},
};

/// Whether it is one or more JSON objects or lists, and nothing else.
pub fn is_json(text: &str) -> bool {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    text.trim_start().starts_with(['{', '['])
        && Deserializer::from_str(text).into_iter::<IgnoredAny>().all(|value| value.is_ok())
}

/// For a text that is known to be valid, so that only its tokens must be told apart.
pub(super) fn read(text: &str, mut take: impl FnMut(Event) -> Result<(), String>) -> Result<(), Error> {
    let (mut at, mut line, mut start_of_line) = (0, 1, 0);
    while let Some(first) = text.as_bytes().get(at) {
        let rest = &text[at..];
        let (kind, length) = match first {
            b'{' | b'[' => (Some(Kind::Open { is_map: *first == b'{', is_flow: true }), 1),
            b'}' | b']' => (Some(Kind::Close), 1),
            b'"' => {
                let mut strings = Deserializer::from_str(rest).into_iter();
                let string = strings.next().and_then(Result::ok);
                let message = || r"not valid JSON: a \u escape is half of a pair".into();
                let string = string.ok_or_else(|| Error { line, message: message() })?;
                (Some(Kind::Scalar(string, Style::Quoted)), strings.byte_offset())
            }
            b'\n' => {
                (line, start_of_line) = (line + 1, at + 1);
                (None, 1)
            }
            b' ' | b'\t' | b'\r' | b',' | b':' => (None, 1),
            _ => {
                let length =
                    rest.find(|c: char| !c.is_ascii_alphanumeric() && !"+-.".contains(c)).unwrap_or(rest.len());
                (Some(Kind::Scalar(rest[..length].into(), Style::Plain)), length)
            }
        };
        if let Some(kind) = kind {
            let event =
                Event { kind, anchor: None, tag: None, line, column: at - start_of_line, span: at..at + length };
            take(event).map_err(|message| Error { line, message })?;
        }
        at += length;
    }
    Ok(())
}
