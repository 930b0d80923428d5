//! The filters that we add to the language, or change.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::STANDARD};
use minijinja::{
    Environment, Error, ErrorKind, State, Value, filters,
    value::{Kwargs, Rest, ValueKind},
};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use super::{reading, writing};
use crate::yaml;

/// A cause in our own words, which quote no input. Only these are shown.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Cause(String);

pub(super) fn refuse(cause: impl Into<String>) -> Error {
    Error::from(ErrorKind::InvalidOperation).with_source(Cause(cause.into()))
}

pub(super) fn add_to(environment: &mut Environment) {
    environment.add_filter("fromjson", |value: &Value| reading::json(text(value, "fromjson")?));
    environment.add_filter("fromyaml", |value: &Value| reading::yaml(text(value, "fromyaml")?));
    environment.add_filter("fromtoml", |value: &Value| reading::toml(text(value, "fromtoml")?));
    environment.add_filter("merge", merge_all);
    environment.add_filter("tojson", to_json);
    environment.add_filter("toyaml", |value: &Value, options| {
        to_json(value, None, options).map(|json| yaml::from_json(&json))
    });
    environment.add_filter("totoml", |value: &Value| writing::toml(defined(value)?));
    environment.add_filter("toshell", |value: &Value| writing::shell(defined(value)?));
    environment.add_filter("toproperties", |value: &Value| writing::properties(defined(value)?));
    // Unlike Jinja's, this quotes `/` too, as a password in a URL needs.
    environment.add_filter("urlencode", |value: &Value| {
        let unreserved = const { &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~') };
        bytes(value).map(|bytes| percent_encode(&bytes, unreserved).to_string())
    });
    environment.add_filter("b64encode", |value: &Value| bytes(value).map(|bytes| STANDARD.encode(bytes)));
    environment.add_filter("b64decode", |value: &Value| {
        let text = STANDARD.decode(bytes(value)?.trim_ascii()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        text.ok_or_else(|| refuse("b64decode takes the base64 of a text"))
    });
    environment.add_filter("sha256", |value: &Value| {
        let hash = digest(&SHA256, &bytes(value)?);
        Ok::<String, Error>(hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
    });
    environment.add_filter("int", |state: &State, value: &Value, default, base, options| {
        filters::int(state, &trimmed(value), default, base, options)
    });
    environment.add_filter("float", |state: &State, value: &Value, default, options| {
        filters::float(state, &trimmed(value), default, options)
    });
}

/// A filter would otherwise turn a misspelt name into `null`, or into nothing.
fn defined(value: &Value) -> Result<&Value, Error> {
    match value.kind() {
        ValueKind::Undefined => return Err(ErrorKind::UndefinedError.into()),
        ValueKind::Seq => value.try_iter()?.try_for_each(|item| defined(&item).map(drop))?,
        ValueKind::Map => value.try_iter()?.try_for_each(|key| defined(&value.get_item(&key)?).map(drop))?,
        _ => {}
    }
    Ok(value)
}

fn text<'a>(value: &'a Value, filter: &str) -> Result<&'a str, Error> {
    let text =
        defined(value)?.as_str().ok_or_else(|| refuse(format!("{filter} takes text, such as one key of an input")))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

fn bytes(value: &Value) -> Result<Vec<u8>, Error> {
    Ok(defined(value)?.as_bytes().map_or_else(|| value.to_string().into(), Vec::from))
}

/// A key that was made from a file ends with a line break.
fn trimmed(value: &Value) -> Value {
    value.as_str().map_or_else(|| value.clone(), |text| text.trim().into())
}

pub(super) fn entries(map: &Value) -> Result<Vec<(Value, Value)>, Error> {
    map.try_iter()?.map(|key| Ok((key.clone(), map.get_item(&key)?))).collect()
}

fn to_json(value: &Value, indent: Option<Value>, options: Kwargs) -> Result<String, Error> {
    filters::tojson(defined(value)?, indent, options).map(|json| json.to_string())
}

/// An empty YAML file reads as none, and stands for an empty map.
fn merge_all(maps: Rest<Value>) -> Result<Value, Error> {
    let mut merged = None;
    for map in maps.iter() {
        match defined(map)?.kind() {
            ValueKind::None => {}
            ValueKind::Map => merged = Some(merged.map_or_else(|| Ok(map.clone()), |base| merge(&base, map))?),
            _ => return Err(refuse("merge takes maps; read a text with fromyaml, fromjson or fromtoml first")),
        }
    }
    Ok(merged.unwrap_or_else(|| BTreeMap::<Value, Value>::new().into()))
}

/// Maps merge key by key, anything else whole, and a null removes its key.
fn merge(base: &Value, over: &Value) -> Result<Value, Error> {
    if over.kind() != ValueKind::Map {
        return Ok(over.clone());
    }
    let mut merged = if base.kind() == ValueKind::Map { BTreeMap::from_iter(entries(base)?) } else { BTreeMap::new() };
    for (key, value) in entries(over)? {
        let old = merged.remove(&key).unwrap_or_default();
        if !value.is_none() {
            merged.insert(key, merge(&old, &value)?);
        }
    }
    Ok(merged.into())
}
