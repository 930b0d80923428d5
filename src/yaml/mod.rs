//! YAML and JSON as a tree that remembers positions and spelling, within fixed bounds.
//!
//! Scalars stay text: whether `0400` is a number, and in which base, is for its field to say.

mod events;
mod json;
mod rules;
pub mod scalar;
mod tree;

use std::ops::Range;

pub use json::is_json;
pub use rules::{Reader, check};

use self::tree::{Builder, Merge};
use crate::model::quote;

const TOO_MANY_ALIASES: &str = "YAML aliases expand to too much; write the values out";

#[derive(Clone, Debug)]
pub struct Yaml {
    pub value: Value,
    /// Such as `!secret`. One that only names a plain type shows in the scalar's style instead.
    pub tag: Option<Box<str>>,
    /// Counted from 1.
    pub line: usize,
    /// Counted from 0.
    pub column: usize,
    /// Where the node stands in the text, in bytes.
    pub span: Range<usize>,
}

#[derive(Clone, Debug)]
pub enum Value {
    Scalar(String, Style),
    List(Vec<Yaml>),
    Map(Vec<(Yaml, Yaml)>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Plain,
    Quoted,
    /// Introduced by `|`, so its lines are the text's lines.
    Literal,
}

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Error {
    pub line: usize,
    pub message: String,
}

impl Yaml {
    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Scalar(text, Style::Plain) if scalar::is_null(text)) && self.tag.is_none()
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar(text, _) if !self.is_null() => Some(text),
            _ => None,
        }
    }

    /// The booleans of YAML 1.1, in quotes or not, and in any case.
    pub fn boolean(&self) -> Option<bool> {
        scalar::boolean(&self.text()?.to_ascii_lowercase())
    }

    pub fn items(&self) -> &[Yaml] {
        match &self.value {
            Value::List(items) => items,
            _ => &[],
        }
    }

    pub fn entries(&self) -> &[(Yaml, Yaml)] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    /// The last entry with this key, as Kubernetes takes it.
    pub fn entry(&self, key: &str) -> Option<&(Yaml, Yaml)> {
        self.entries().iter().rfind(|(name, _)| name.text() == Some(key))
    }

    pub fn get(&self, key: &str) -> Option<&Yaml> {
        self.entry(key).map(|(_, value)| value).filter(|value| !value.is_null())
    }
}

/// Every document of `text` that is not empty.
pub fn parse(text: &str, max_depth: usize) -> Result<Vec<Yaml>, Error> {
    build(text, max_depth, Merge::Own)
}

/// The same, but it refuses what kubectl refuses, and means what it does there.
pub fn parse_as_kubectl(text: &str, max_depth: usize) -> Result<Vec<Yaml>, Error> {
    let documents = build(text, max_depth, Merge::Later)?;
    if !is_json(text) {
        check(text, Reader::Kubectl)?;
    }
    Ok(documents)
}

fn build(text: &str, max_depth: usize, merge: Merge) -> Result<Vec<Yaml>, Error> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut builder = Builder::new(text, max_depth, merge);
    let take = |event| builder.take(event);
    if is_json(text) { json::read(text, take) } else { events::read(text, take) }?;
    builder.documents.retain(|document| !document.is_null());
    Ok(builder.documents)
}

fn no_anchor(name: &str) -> String {
    format!("not valid YAML: no anchor {} ends before this alias; a text that starts with * needs quotes", quote(name))
}
