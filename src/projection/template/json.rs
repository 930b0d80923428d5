//! A template's values as JSON, and as YAML in JSON's layout.

use minijinja::{
    Error, Value, filters,
    value::{Kwargs, ValueKind},
};

use super::{data::Data, filters::refuse, reading::is_json_number, writing::word};
use crate::yaml::scalar::escape_for_yaml;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Language {
    Json,
    Yaml,
}

struct Writer {
    language: Language,
    indent: Option<usize>,
    text: String,
}

pub(super) fn write(
    language: Language,
    value: &Value,
    indent: Option<Value>,
    options: Kwargs,
) -> Result<String, Error> {
    let indent = match indent.or(options.get("indent")?) {
        Some(flag) if flag.kind() == ValueKind::Bool => flag.is_true().then_some(2),
        width => width.map(usize::try_from).transpose()?,
    };
    options.assert_all_used()?;
    let mut writer = Writer { language, indent, text: String::new() };
    writer.value(&Data::of(value)?, 0)?;
    Ok(writer.text)
}

impl Writer {
    fn value(&mut self, data: &Data, depth: usize) -> Result<(), Error> {
        let is_yaml = self.language == Language::Yaml;
        match data {
            Data::Plain(value, spelling) if is_yaml || value.is_number() && is_json_number(spelling) => {
                self.text += spelling;
            }
            Data::Digits(digits) => self.text += digits,
            Data::Scalar(value) | Data::Plain(value, _) => self.scalar(value)?,
            Data::Date(date) => self.scalar(&date.to_string().into())?,
            Data::Tagged(tagged) if !is_yaml => return Err(tagged.error()),
            Data::Tagged(tagged) => {
                self.text += &format!("{} ", tagged.tag);
                self.value(&tagged.value, depth)?;
            }
            Data::List(items) => {
                self.each(['[', ']'], items.iter(), depth, |this, item| this.value(item, depth + 1))?
            }
            Data::Map(entries) => self.each(['{', '}'], entries.iter(), depth, |this, (name, (key, value))| {
                match key {
                    _ if is_yaml => this.value(key, depth)?,
                    Data::Plain(..) => this.scalar(&name.as_str().into())?,
                    _ if key.is_null() => this.scalar(&"null".into())?,
                    _ => this.scalar(&word(key, "tojson")?.into())?,
                }
                this.text += ": ";
                this.value(value, depth + 1)
            })?,
        }
        Ok(())
    }

    fn scalar(&mut self, value: &Value) -> Result<(), Error> {
        let not_finite = f64::try_from(value.clone()).ok().filter(|number| !number.is_finite());
        let json =
            || filters::tojson(value, None, Kwargs::from_iter::<[(&str, Value); 0]>([])).map(|it| it.to_string());
        self.text += &match (self.language, not_finite) {
            (Language::Json, Some(_)) => return Err(refuse("JSON has no infinity and no NaN")),
            (Language::Json, None) => json()?,
            (Language::Yaml, Some(number)) if number.is_nan() => ".nan".into(),
            (Language::Yaml, Some(number)) => if number < 0.0 { "-.inf" } else { ".inf" }.into(),
            (Language::Yaml, None) => escape_for_yaml(&json()?),
        };
        Ok(())
    }

    fn each<T>(
        &mut self,
        [open, close]: [char; 2],
        items: impl ExactSizeIterator<Item = T>,
        depth: usize,
        mut write: impl FnMut(&mut Self, T) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let indent = self.indent.filter(|_| items.len() > 0);
        let new_line = |depth: usize| indent.map(|width| format!("\n{}", " ".repeat(width.saturating_mul(depth))));
        self.text.push(open);
        for (i, item) in items.enumerate() {
            self.text += if i > 0 { "," } else { "" };
            self.text += &new_line(depth + 1).unwrap_or_else(|| if i > 0 { " " } else { "" }.into());
            write(self, item)?;
        }
        self.text += &new_line(depth).unwrap_or_default();
        self.text.push(close);
        Ok(())
    }
}
