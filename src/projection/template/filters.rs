//! The filters that we add to the language, or change.

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::STANDARD};
use minijinja::{
    Environment, Error, ErrorKind, State, Value, filters,
    value::{Rest, ValueKind},
};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use super::{
    data::Data,
    json::{self, Language},
    reading, writing,
};
use crate::model::{decode, without_bom};

/// A cause in our own words, which quote no input. Only these are shown.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Cause(String);

pub(super) fn refuse(cause: impl Into<String>) -> Error {
    Error::from(ErrorKind::InvalidOperation).with_source(Cause(cause.into()))
}

pub(super) fn add_to(environment: &mut Environment) {
    type Read = fn(&str) -> Result<Data, Error>;
    for (name, read) in [("fromjson", reading::json as Read), ("fromyaml", reading::yaml), ("fromtoml", reading::toml)]
    {
        environment.add_filter(name, move |value: &Value| {
            let text = defined(value)?.as_bytes().and_then(decode);
            let text = text.ok_or_else(|| refuse(format!("{name} takes text, such as one key of an input")))?;
            read(&text).map(Data::into_value)
        });
    }
    environment.add_filter("merge", merge);
    for (name, language) in [("tojson", Language::Json), ("toyaml", Language::Yaml)] {
        environment
            .add_filter(name, move |value: &Value, indent, options| json::write(language, value, indent, options));
    }
    environment.add_filter("totoml", |value: &Value| writing::toml(&Data::of(value)?));
    environment.add_filter("toshell", |value: &Value| writing::shell(&Data::of(value)?));
    environment.add_filter("toproperties", |value: &Value| writing::properties(&Data::of(value)?));
    // Unlike Jinja's, this quotes `/` too, as a password in a URL needs.
    environment.add_filter("urlencode", |value: &Value| {
        let unreserved = const { &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~') };
        bytes(value).map(|bytes| percent_encode(&bytes, unreserved).to_string())
    });
    environment.add_filter("b64encode", |value: &Value| bytes(value).map(|bytes| STANDARD.encode(bytes)));
    environment.add_filter("b64decode", |value: &Value| {
        let mut base64 = without_bom(&bytes(value)?).to_vec();
        base64.retain(|byte| !byte.is_ascii_whitespace());
        let text = STANDARD.decode(base64).ok().and_then(|bytes| String::from_utf8(bytes).ok());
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

fn defined(value: &Value) -> Result<&Value, Error> {
    Data::of(value).map(|_| value)
}

fn bytes(value: &Value) -> Result<Vec<u8>, Error> {
    Ok(defined(value)?.as_bytes().map_or_else(|| value.to_string().into(), Vec::from))
}

/// A key that was made from a file ends with a line break, and may start with a byte order mark.
fn trimmed(value: &Value) -> Value {
    match value.kind() {
        ValueKind::String | ValueKind::Plain => value.to_string().trim_start_matches('\u{feff}').trim().into(),
        _ => value.clone(),
    }
}

/// An empty YAML file reads as none, and stands for an empty map.
fn merge(maps: Rest<Value>) -> Result<Value, Error> {
    let mut merged = Data::Map(Default::default());
    for map in maps.iter() {
        match Data::of(map)? {
            map @ Data::Map(_) => merged = merged.merge(&map),
            other if other.is_null() => {}
            _ => return Err(refuse("merge takes maps; read a text with fromyaml, fromjson or fromtoml first")),
        }
    }
    Ok(merged.into_value())
}
