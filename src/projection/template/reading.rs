//! JSON, YAML and TOML as a template's values. A parser's own message is dropped, since it can quote the text.

use std::sync::Arc;

use minijinja::{Error, Value};
use serde::de::IgnoredAny;

use super::{
    data::{Data, Tagged},
    filters::refuse,
};
use crate::yaml::{self, Style, Yaml, scalar};

const MAX_DEPTH: usize = 128;

fn invalid(format: &str, line: usize) -> Error {
    refuse(format!("the text is not valid {format}, at its line {line}"))
}

pub(super) fn json(text: &str) -> Result<Data, Error> {
    serde_json::from_str::<IgnoredAny>(text).map_err(|error| invalid("JSON", error.line()))?;
    // Within a list, a scalar is JSON to the reader too.
    let documents = yaml::parse(&format!("[{text}]"), MAX_DEPTH + 1);
    let documents = documents.map_err(|error| invalid("JSON within the limit on depth", error.line))?;
    only(documents.first().map_or(&[], Yaml::items))
}

pub(super) fn yaml(text: &str) -> Result<Data, Error> {
    let documents = yaml::parse(text, MAX_DEPTH);
    only(&documents.map_err(|error| invalid("YAML within the limits on depth and aliases", error.line))?)
}

pub(super) fn toml(text: &str) -> Result<Data, Error> {
    fn convert(toml: toml::Value) -> Data {
        let entry = |(key, value): (String, _)| (key.clone(), (Data::Scalar(key.into()), convert(value)));
        match toml {
            toml::Value::String(text) => Data::Scalar(text.into()),
            toml::Value::Integer(number) => Data::Scalar(number.into()),
            toml::Value::Float(number) => Data::Scalar(number.into()),
            toml::Value::Boolean(flag) => Data::Scalar(flag.into()),
            toml::Value::Datetime(date) => Data::Date(date),
            toml::Value::Array(items) => Data::List(items.into_iter().map(convert).collect()),
            toml::Value::Table(entries) => Data::Map(Arc::new(entries.into_iter().map(entry).collect())),
        }
    }
    let line_at = |offset| text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
    let table = text
        .parse()
        .map_err(|error: toml::de::Error| invalid("TOML", error.span().map_or(1, |span| line_at(span.start))));
    Ok(convert(toml::Value::Table(table?)))
}

fn only(documents: &[Yaml]) -> Result<Data, Error> {
    match documents {
        [] => Ok(Data::Scalar(().into())),
        [document] => convert(document),
        [_, second, ..] => Err(refuse(format!("the YAML has a second document, at its line {}", second.line))),
    }
}

fn convert(node: &Yaml) -> Result<Data, Error> {
    let value = match &node.value {
        yaml::Value::Scalar(text, Style::Plain) if node.tag.is_some() && text.is_empty() => {
            Data::Plain("".into(), "".into())
        }
        yaml::Value::Scalar(text, Style::Plain) => plain_scalar(text),
        yaml::Value::Scalar(text, _) => Data::Scalar(text.as_str().into()),
        yaml::Value::List(items) => Data::List(items.iter().map(convert).collect::<Result<_, _>>()?),
        yaml::Value::Map(entries) => {
            let entry = |(key, value): &(Yaml, Yaml)| match &key.value {
                yaml::Value::Scalar(name, _) => Ok((name.clone(), (convert(key)?, convert(value)?))),
                _ => Err(refuse(format!("the YAML has a list or a map as a key, at its line {}", key.line))),
            };
            Data::Map(Arc::new(entries.iter().map(entry).collect::<Result<_, _>>()?))
        }
    };
    Ok(match &node.tag {
        Some(tag) => Data::Tagged(Tagged { tag: scalar::spell_tag(tag), line: node.line, value }.into()),
        None => value,
    })
}

/// In a template it is what YAML 1.2 says, so `no` is text. So is a number with a leading zero, which 1.1 takes for octal.
/// Its spelling is kept wherever quotes would change its meaning for a reader of either version.
fn plain_scalar(text: &str) -> Data {
    match text {
        _ if scalar::is_null(text) => Data::Scalar(().into()),
        "true" | "True" | "TRUE" => Data::Scalar(true.into()),
        "false" | "False" | "FALSE" => Data::Scalar(false.into()),
        _ => number(text).unwrap_or_else(|| {
            let is_typed = scalar::boolean(text).is_some()
                || scalar::number(text).is_some()
                || scalar::is_not_finite(text)
                || text.parse::<toml::value::Datetime>().is_ok_and(|time| time.date.is_some());
            if is_typed { Data::Plain(text.into(), text.into()) } else { Data::Scalar(text.into()) }
        }),
    }
}

fn number(text: &str) -> Option<Data> {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    if digits.strip_prefix('0').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit())) {
        return None;
    }
    let based = |prefix, radix| {
        let digits = text.strip_prefix(prefix).filter(|digits: &&str| digits.chars().all(|c| c.is_digit(radix)))?;
        i128::from_str_radix(digits, radix).ok()
    };
    if let Some(whole) = text.parse::<i128>().ok().or_else(|| based("0x", 16)).or_else(|| based("0o", 8)) {
        return Some(Data::Plain(whole.into(), text.into()));
    }
    let number: f64 = text.parse().ok().filter(|_| text.chars().all(|c| c.is_ascii_digit() || "+-.eE".contains(c)))?;
    let significant = |text: &str| text.split(['e', 'E']).take(1).collect::<String>().replace(['+', '-', '.'], "");
    let is_exact = text.contains(['.', 'e', 'E'])
        && significant(text).trim_matches('0') == significant(&format!("{number:e}")).trim_matches('0');
    match is_exact {
        true => Some(Data::Plain(Value::from(number), text.into())),
        // Any other spelling stays text.
        false => is_json_number(text).then(|| Data::Digits(text.into())),
    }
}

pub(super) fn is_json_number(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit() || c == '-') && serde_json::from_str::<IgnoredAny>(text).is_ok()
}
