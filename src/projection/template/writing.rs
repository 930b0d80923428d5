//! A template's values as TOML, as words for a shell, and as Java properties.

use minijinja::{Error, value::ValueKind};

use super::{data::Data, filters::refuse, reading::is_json_number};

/// As JSON would spell it, but for the quotes. None is nothing.
pub(super) fn word(data: &Data, filter: &str) -> Result<String, Error> {
    match data {
        Data::Plain(_, spelling) | Data::Digits(spelling) if is_json_number(spelling) => Ok(spelling.to_string()),
        Data::Scalar(value) | Data::Plain(value, _) => match value.kind() {
            ValueKind::None => Ok(String::new()),
            ValueKind::Bool => Ok(value.is_true().to_string()),
            ValueKind::Bytes => Err(refuse(format!("{filter} takes no binary data; use b64encode first"))),
            _ => Ok(value.to_string()),
        },
        Data::Date(date) => Ok(date.to_string()),
        Data::Tagged(tagged) => Err(tagged.error()),
        _ => Err(refuse(format!("{filter} cannot write a list or a map in this place"))),
    }
}

/// A map is a whole document, and anything else one value.
pub(super) fn toml(data: &Data) -> Result<String, Error> {
    match to_toml(data)? {
        toml::Value::Table(table) => toml::to_string(&table).map_err(|_| refuse("TOML cannot hold this value")),
        value => Ok(value.to_string()),
    }
}

fn to_toml(data: &Data) -> Result<toml::Value, Error> {
    let too_long = || refuse("a number has more digits than TOML's 64 bits can hold; put it in quotes");
    Ok(match data {
        Data::Date(date) => (*date).into(),
        Data::Digits(_) => return Err(too_long()),
        Data::Scalar(value) | Data::Plain(value, _) => match value.kind() {
            ValueKind::None => return Err(refuse("TOML has no null; leave the key out")),
            ValueKind::Bool => value.is_true().into(),
            ValueKind::Number if value.is_integer() => value.as_i64().ok_or_else(too_long)?.into(),
            ValueKind::Number => f64::try_from(value.clone())?.into(),
            _ => word(data, "totoml")?.into(),
        },
        Data::List(items) => toml::Value::Array(items.iter().map(to_toml).collect::<Result<_, _>>()?),
        Data::Map(entries) => {
            let entry = |(key, value): &(Data, Data)| Ok((word(key, "totoml")?, to_toml(value)?));
            toml::Value::Table(entries.values().map(entry).collect::<Result<_, Error>>()?)
        }
        Data::Tagged(tagged) => return Err(tagged.error()),
    })
}

/// One word for a POSIX shell. A list is several, and a map is a line `NAME=word` for each key.
pub(super) fn shell(data: &Data) -> Result<String, Error> {
    let quoted = |data: &Data| match word(data, "toshell")? {
        text if text.contains('\0') => Err(refuse("a shell's word cannot hold a NUL byte")),
        text => Ok(format!("'{}'", text.replace('\'', r"'\''"))),
    };
    let assignment = |(name, value): &(Data, Data)| {
        let name = word(name, "toshell")?;
        let is_a_name = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_a_name {
            return Err(refuse("a key is no name for a shell's variable; those have letters, digits and '_'"));
        }
        Ok(format!("{name}={}\n", quoted(value)?))
    };
    match data {
        Data::Map(entries) => entries.values().map(assignment).collect(),
        Data::List(items) => Ok(items.iter().map(quoted).collect::<Result<Vec<_>, _>>()?.join(" ")),
        _ => quoted(data),
    }
}

/// One key or value. A map is a line for each value, under a key such as `a.b[0]`.
pub(super) fn properties(data: &Data) -> Result<String, Error> {
    let Data::Map(entries) = data else { return word(data, "toproperties").map(|text| escape_property(&text)) };
    let mut lines = String::new();
    for (key, value) in entries.values() {
        add_properties(&word(key, "toproperties")?, value, &mut lines)?;
    }
    Ok(lines)
}

fn add_properties(key: &str, data: &Data, lines: &mut String) -> Result<(), Error> {
    match data {
        Data::Map(entries) => entries.values().try_for_each(|(inner, value)| {
            add_properties(&format!("{key}.{}", word(inner, "toproperties")?), value, lines)
        }),
        Data::List(items) => {
            items.iter().enumerate().try_for_each(|(i, item)| add_properties(&format!("{key}[{i}]"), item, lines))
        }
        _ => {
            *lines += &format!("{}={}\n", escape_property(key), escape_property(&word(data, "toproperties")?));
            Ok(())
        }
    }
}

/// All ASCII, so that it reads the same as UTF-8 and as Latin-1.
fn escape_property(text: &str) -> String {
    let escape = |c: char| match c {
        '\\' | ' ' | '=' | ':' | '#' | '!' => format!("\\{c}"),
        '\n' => r"\n".into(),
        '\r' => r"\r".into(),
        '\t' => r"\t".into(),
        _ if c.is_ascii_graphic() => c.into(),
        _ => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect(),
    };
    text.chars().map(escape).collect()
}
