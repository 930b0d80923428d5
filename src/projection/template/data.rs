//! What the `from…` filters read and the `to…` filters write. It keeps what the language's own values would lose.

use std::{cell::Cell, collections::BTreeMap, fmt, sync::Arc};

use minijinja::{
    Error, ErrorKind, Value,
    value::{Enumerator, Object, ObjectRepr, ValueKind},
};

use super::filters::refuse;

#[derive(Clone, Debug)]
pub(super) enum Data {
    Scalar(Value),
    /// A scalar that had no quotes, such as `1.10` or `on`: what it is in a template, and how it was spelled.
    Plain(Value, Arc<str>),
    /// A number with more digits than the language's numbers have, as JSON spells it.
    Digits(Arc<str>),
    Date(toml::value::Datetime),
    List(Arc<[Data]>),
    Map(Arc<Entries>),
    Tagged(Arc<Tagged>),
}

/// Each key and its value, by the key's text. So `80` and `"80"` are one key.
pub(super) type Entries = BTreeMap<String, (Data, Data)>;

#[derive(Debug)]
pub(super) struct Tagged {
    pub tag: String,
    pub line: usize,
    pub value: Data,
}

// Some of the language's filters would print an invalid value, and go on.
thread_local!(static LOST_TAG: Cell<Option<Error>> = const { Cell::new(None) });

/// An error if a value was taken without its tag since the last call.
pub(super) fn check_no_tag_was_lost() -> Result<(), Error> {
    LOST_TAG.take().map_or(Ok(()), Err)
}

impl Tagged {
    /// It does not quote the tag, which may be a password that starts with `!`.
    pub fn error(&self) -> Error {
        refuse(format!("the YAML has a tag at its line {}, which only merge and toyaml can keep", self.line))
    }
}

fn text_of_key(key: &Value) -> String {
    if key.kind() == ValueKind::Bool { key.is_true().to_string() } else { key.to_string() }
}

impl Data {
    /// It fails on an undefined value anywhere, since a misspelt name would otherwise become a null.
    pub fn of(value: &Value) -> Result<Self, Error> {
        if let Some(data) = value.downcast_object_ref::<Self>() {
            return Ok(data.clone());
        }
        Ok(match value.kind() {
            ValueKind::Undefined => return Err(ErrorKind::UndefinedError.into()),
            ValueKind::Seq | ValueKind::Iterable => {
                Self::List(value.try_iter()?.map(|item| Self::of(&item)).collect::<Result<_, _>>()?)
            }
            ValueKind::Map => {
                let entry = |key: Value| Ok((text_of_key(&key), (Self::of(&key)?, Self::of(&value.get_item(&key)?)?)));
                Self::Map(Arc::new(value.try_iter()?.map(entry).collect::<Result<_, Error>>()?))
            }
            _ => Self::Scalar(value.clone()),
        })
    }

    pub fn into_value(self) -> Value {
        match self {
            Self::Scalar(value) | Self::Plain(value, _) => value,
            Self::Tagged(tagged) => {
                LOST_TAG.set(Some(tagged.error()));
                tagged.error().into()
            }
            other => Value::from_object(other),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Scalar(value) if value.is_none())
    }

    /// Maps merge key by key, and anything else whole. A null removes a value, and where there is none it stays.
    pub fn merge(self, over: &Self) -> Self {
        let (Self::Map(base), Self::Map(over)) = (self, over) else { return over.clone() };
        let mut merged = Arc::unwrap_or_clone(base);
        for (name, (key, value)) in over.iter() {
            let entry = match merged.remove(name) {
                Some((_, old)) if value.is_null() && !old.is_null() => continue,
                Some((key, old)) => (key, old.merge(value)),
                None => (key.clone(), value.clone()),
            };
            merged.insert(name.clone(), entry);
        }
        Self::Map(merged.into())
    }
}

impl Object for Data {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        match **self {
            Self::List(_) => ObjectRepr::Seq,
            Self::Map(_) => ObjectRepr::Map,
            _ => ObjectRepr::Plain,
        }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let child = match &**self {
            Self::List(items) => items.get(key.as_usize()?)?,
            Self::Map(entries) => &entries.get(&text_of_key(key))?.1,
            _ => return None,
        };
        Some(child.clone().into_value())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        // A key is a number only where that reads the same as its text, by which it is looked up.
        let key = |(text, (key, _)): (&String, &(Self, Self))| match key {
            Self::Scalar(key) | Self::Plain(key, _) if key.is_number() && key.to_string() == *text => key.clone(),
            _ => text.as_str().into(),
        };
        match &**self {
            Self::List(items) => Enumerator::Seq(items.len()),
            Self::Map(entries) => Enumerator::Values(entries.iter().map(key).collect()),
            _ => Enumerator::NonEnumerable,
        }
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter) -> fmt::Result {
        let value = Value::from_dyn_object(self.clone());
        let children = value.try_iter().into_iter().flatten();
        match &**self {
            Self::Digits(digits) => f.write_str(digits),
            Self::Date(date) => write!(f, "{date}"),
            Self::List(_) => write!(f, "{}", children.collect::<Value>()),
            _ => {
                let entries = children.map(|key| (key.clone(), self.get_value(&key).unwrap_or_default()));
                write!(f, "{}", Value::from(BTreeMap::from_iter(entries)))
            }
        }
    }
}
