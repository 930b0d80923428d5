//! Builds YAML trees, and writes them as text or JSON. A scalar keeps its spelling, and so its meaning.

use serde_json::Value as Json;

use crate::yaml::{Style, Value, Yaml, scalar};

fn node(value: Value) -> Yaml {
    Yaml { value, tag: None, line: 0, column: 0, span: 0..0 }
}

pub(super) fn scalar(text: impl Into<String>, style: Style) -> Yaml {
    node(Value::Scalar(text.into(), style))
}

/// A string, in quotes only if it could be read as anything else.
pub(super) fn string(text: &str) -> Yaml {
    let plain = scalar(text, Style::Plain);
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic()) && is_simple(text);
    if is_word && to_json(&plain).is_string() { plain } else { scalar(text, Style::Quoted) }
}

pub(super) fn list(items: impl IntoIterator<Item = Yaml>) -> Yaml {
    node(Value::List(items.into_iter().collect()))
}

pub(super) fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Yaml)>) -> Yaml {
    node(Value::Map(entries.into_iter().map(|(key, value)| (string(key), value)).collect()))
}

/// Whether the text can stand without quotes anywhere. Every number, boolean and null can.
fn is_simple(text: &str) -> bool {
    !matches!(text, "" | "-")
        && !text.starts_with("--")
        && !text.starts_with("..")
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._/+-~".contains(c))
}

/// On one line. With `json`, every string is in quotes.
pub(super) fn flow(node: &Yaml, json: bool) -> String {
    let join = |parts: Vec<String>| parts.join(", ");
    let tag = node.tag.as_ref().map(|tag| scalar::spell_tag(tag) + " ").unwrap_or_default();
    tag + &match &node.value {
        _ if node.is_null() => "null".into(),
        Value::Scalar(text, Style::Plain) if is_simple(text) && !(json && to_json(node).is_string()) => text.clone(),
        Value::Scalar(text, _) => scalar::quote(text),
        Value::List(items) => format!("[{}]", join(items.iter().map(|item| flow(item, json)).collect())),
        Value::Map(entries) => {
            format!(
                "{{{}}}",
                join(
                    entries.iter().map(|(key, value)| format!("{}: {}", flow(key, json), flow(value, json))).collect()
                )
            )
        }
    }
}

/// In block style, as lines. A collection of scalars that is short stays on one.
pub(super) fn block(node: &Yaml) -> Vec<String> {
    let indented = |lines: Vec<String>| lines.into_iter().map(|line| format!("  {line}")).collect::<Vec<_>>();
    let mut lines = Vec::new();
    for item in node.items() {
        let mut inner = indented(if fits_a_line(item) { vec![flow(item, false)] } else { block(item) });
        inner[0].replace_range(..1, "-");
        lines.extend(inner);
    }
    for (key, value) in node.entries() {
        let key = flow(key, false);
        if let Some(text) = literal(value) {
            lines.push(format!("{key}: |"));
            lines.extend(indented(text.lines().map(String::from).collect()));
        } else if fits_a_line(value) {
            lines.push(format!("{key}: {}", flow(value, false)));
        } else {
            lines.push(format!("{key}:"));
            lines.extend(indented(block(value)));
        }
    }
    lines
}

fn fits_a_line(node: &Yaml) -> bool {
    let mut children = node.items().iter().chain(node.entries().iter().map(|(_, value)| value)).peekable();
    children.peek().is_none()
        || children.all(|child| matches!(child.value, Value::Scalar(..)) && literal(child).is_none())
            && flow(node, false).len() <= 72
}

/// The text, if `|` would give it back unchanged.
fn literal(node: &Yaml) -> Option<&str> {
    let Value::Scalar(text, Style::Literal) = &node.value else { return None };
    let is_tame =
        text.chars().all(|c| matches!(c, ' '..='~' | '\n')) && !text.starts_with([' ', '\n']) && node.tag.is_none();
    (is_tame && text.ends_with('\n') && !text.ends_with("\n\n")).then_some(text)
}

/// What Kubernetes makes of the YAML, which it reads as version 1.1. Null fields are left out.
pub fn to_json(node: &Yaml) -> Json {
    match &node.value {
        _ if node.is_null() => Json::Null,
        Value::Scalar(text, Style::Plain) => {
            let typed = scalar::boolean(text).map(Json::from).or_else(|| scalar::number(text).map(Json::from));
            typed.filter(|_| node.tag.is_none()).unwrap_or_else(|| text.as_str().into())
        }
        Value::Scalar(text, _) => text.as_str().into(),
        Value::List(items) => items.iter().map(to_json).collect(),
        Value::Map(entries) => {
            let present = entries.iter().filter(|(_, value)| !value.is_null());
            let name = |key| match to_json(key) {
                Json::String(name) => name,
                Json::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
                other => other.to_string(),
            };
            present.map(|(key, value)| (name(key), to_json(value))).collect()
        }
    }
}
