//! Reads typed values out of a YAML tree, with errors that say where and what to write instead.

use std::{cell::RefCell, fmt, str::FromStr};

use crate::{
    model::quote,
    yaml::{Value, Yaml},
};

/// A fault in a volume's attributes, or a likely slip in them.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct SpecError {
    /// Such as `sources[1].secret.name`. It starts with the attribute's name.
    pub at: String,
    /// The line within the attribute's text, for the attributes that hold YAML.
    pub line: Option<usize>,
    pub message: String,
}

impl SpecError {
    pub fn attribute(&self) -> &str {
        self.at.split(['.', '[']).next().unwrap_or_default()
    }

    pub(super) fn new(at: &str, message: impl fmt::Display) -> Self {
        Self { at: at.to_owned(), line: None, message: message.to_string() }
    }
}

impl fmt::Display for SpecError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", if self.at.is_empty() { "volumeAttributes" } else { &self.at })?;
        if let Some(line) = self.line {
            write!(f, " (line {line})")?;
        }
        write!(f, ": {}", self.message)
    }
}

/// Says that `name` is unknown, and which of `known` it is closest to, if any is close.
pub fn unknown(what: &str, name: &str, known: &[&str]) -> String {
    let typed: String = name.chars().take(64).flat_map(char::to_lowercase).collect();
    // One measure forgives a slipped letter, and the other a word too many.
    let likeness = |known: &str| {
        let known = known.to_lowercase();
        strsim::normalized_damerau_levenshtein(&typed, &known) + strsim::sorensen_dice(&typed, &known)
    };
    let is_near = |known: &&&str| {
        let known = known.to_lowercase();
        let shorter = typed.len().min(known.len());
        let is_part = shorter >= 3 && (typed.contains(&known) || known.contains(&typed));
        is_part || strsim::damerau_levenshtein(&typed, &known) <= (typed.len().max(known.len()) / 3).max(1)
    };
    let nearest = known.iter().filter(is_near).max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let hint = nearest.map_or(".".into(), |nearest| format!("; did you mean {nearest:?}?"));
    format!("unknown {what} {}{hint} Known: {}", quote(name), known.join(", "))
}

/// The value that goes with one of a few words.
pub(super) fn choice<T: Clone>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let chosen = choices.iter().find(|(name, _)| *name == word).map(|(_, value)| value.clone());
    chosen.ok_or_else(|| unknown(what, word, &choices.iter().map(|(name, _)| *name).collect::<Vec<_>>()))
}

/// A node, and the way to it.
#[derive(Clone)]
pub(super) struct Field<'a> {
    node: &'a Yaml,
    at: String,
    warnings: &'a RefCell<Vec<SpecError>>,
}

/// A map whose keys are all known.
pub(super) struct Fields<'a>(Field<'a>);

impl<'a> Field<'a> {
    pub fn root(attribute: &str, node: &'a Yaml, warnings: &'a RefCell<Vec<SpecError>>) -> Self {
        Self { node, at: attribute.to_owned(), warnings }
    }

    pub fn error(&self, message: impl fmt::Display) -> SpecError {
        SpecError { line: Some(self.node.line), ..SpecError::new(&self.at, message) }
    }

    pub fn warn(&self, message: impl fmt::Display) {
        self.warnings.borrow_mut().push(self.error(message));
    }

    fn child(&self, node: &'a Yaml, step: fmt::Arguments) -> Self {
        Self { node, at: format!("{}{step}", self.at), warnings: self.warnings }
    }

    fn expected(&self, what: &str) -> SpecError {
        let found = match &self.node.value {
            Value::Scalar(..) => self.node.text().map_or("nothing".into(), quote),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a map".into(),
        };
        self.error(format!("expected {what}, found {found}"))
    }

    pub fn text(&self) -> Result<&'a str, SpecError> {
        self.node.text().ok_or_else(|| self.expected("text"))
    }

    pub fn boolean(&self) -> Result<bool, SpecError> {
        self.node.boolean().ok_or_else(|| self.expected("true or false"))
    }

    /// The text, checked or converted by `read`.
    pub fn read<T, E: fmt::Display>(&self, read: impl FnOnce(&'a str) -> Result<T, E>) -> Result<T, SpecError> {
        read(self.text()?).map_err(|error| self.error(error))
    }

    pub fn parse<T: FromStr<Err: fmt::Display>>(&self) -> Result<T, SpecError> {
        self.read(str::parse)
    }

    pub fn list(&self) -> Result<Vec<Self>, SpecError> {
        let Value::List(items) = &self.node.value else {
            return Err(self.expected("a list, each entry starting with \"- \""));
        };
        Ok(items.iter().enumerate().map(|(i, item)| self.child(item, format_args!("[{i}]"))).collect())
    }

    /// A list of up to `most` entries, or one entry by itself.
    pub fn one_or_more(&self, most: usize) -> Result<Vec<Self>, SpecError> {
        let entries = if self.is_map() { vec![self.clone()] } else { self.list()? };
        if !(1..=most).contains(&entries.len()) {
            return Err(self.error(format!("has {} entries; give it from 1 to {most}", entries.len())));
        }
        Ok(entries)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    /// The entries of a map whose keys are the user's own.
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>, SpecError> {
        let Value::Map(entries) = &self.node.value else {
            return Err(self.expected("a map, such as {name: value}"));
        };
        let mut seen = std::collections::HashSet::new();
        let entry = |(key, value): &'a (Yaml, Yaml)| {
            let key = self.child(key, format_args!(""));
            let name = key.text()?;
            if !seen.insert(name) {
                return Err(key.error(format!("{} is given twice; keep one", quote(name))));
            }
            let step: String = name.escape_debug().take(80).collect();
            Ok((name, self.child(value, format_args!(".{step}"))))
        };
        entries.iter().map(entry).collect()
    }

    pub fn fields(&self, known: &[&str]) -> Result<Fields<'a>, SpecError> {
        for ((name, _), (key, _)) in self.entries()?.iter().zip(self.node.entries()) {
            if !known.contains(name) {
                return Err(self.child(key, format_args!("")).error(unknown("field", name, known)));
            }
        }
        Ok(Fields(self.clone()))
    }
}

impl<'a> Fields<'a> {
    /// As in Kubernetes, a null is the same as leaving the field out.
    pub fn get(&self, name: &str) -> Option<Field<'a>> {
        self.0.node.get(name).map(|node| self.0.child(node, format_args!(".{name}")))
    }

    pub fn require(&self, name: &str) -> Result<Field<'a>, SpecError> {
        self.get(name).ok_or_else(|| self.0.error(format!("{name:?} is required")))
    }

    pub fn optional<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Field<'a>) -> Result<T, SpecError>,
    ) -> Result<Option<T>, SpecError> {
        self.get(name).as_ref().map(read).transpose()
    }

    pub fn flag(&self, name: &str) -> Result<bool, SpecError> {
        Ok(self.optional(name, Field::boolean)?.unwrap_or(false))
    }

    /// Each entry of a list that may be left out.
    pub fn each<T>(
        &self,
        name: &str,
        read: impl FnMut(&Field<'a>) -> Result<T, SpecError>,
    ) -> Result<Vec<T>, SpecError> {
        self.optional(name, Field::list)?.unwrap_or_default().iter().map(read).collect()
    }

    /// The one of `names` that is present, if any.
    pub fn one_of<'n>(&self, names: &[&'n str]) -> Result<Option<(&'n str, Field<'a>)>, SpecError> {
        let mut present = names.iter().filter_map(|&name| Some((name, self.get(name)?)));
        match (present.next(), present.next()) {
            (Some((a, _)), Some((b, _))) => {
                Err(self.0.error(format!("{a:?} and {b:?} exclude each other; keep one here")))
            }
            (only, _) => Ok(only),
        }
    }
}
