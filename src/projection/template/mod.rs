//! The template language. A template is a tenant's program: the driver runs this in a child process only.

mod data;
mod filters;
mod json;
mod names;
mod reading;
#[cfg(test)]
mod tests;
mod writing;

use std::collections::BTreeMap;

use bytes::Bytes;
use minijinja::{Environment, Error, ErrorKind, Template, UndefinedBehavior, Value, syntax::SyntaxConfig};

use crate::model::quote;

const FUEL: u64 = 20_000_000;

/// A template with its inputs. Not `Debug`, since they may be secret.
#[derive(Clone, PartialEq, Hash, prost::Message)]
#[prost(skip_debug)]
pub struct Job {
    #[prost(string, tag = "1")]
    pub text: String,
    #[prost(btree_map = "string, message", tag = "2")]
    pub inputs: BTreeMap<String, Input>,
    /// Then no error quotes the text either.
    #[prost(bool, tag = "3")]
    pub is_text_secret: bool,
}

#[derive(Clone, PartialEq, Hash, prost::Message)]
#[prost(skip_debug)]
pub struct Input {
    #[prost(btree_map = "string, bytes", tag = "1")]
    pub files: BTreeMap<String, Bytes>,
}

/// What can be told of a template without running it.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    #[error("{0}")]
    Syntax(String),
    /// The template still works for as long as it does not reach that name.
    #[error("{0}")]
    UnknownName(String),
}

/// Only the inputs' names count.
pub fn check(job: &Job) -> Result<(), Flaw> {
    let environment = environment().map_err(|error| Flaw::Syntax(job.syntax_error(&error)))?;
    let template = environment.template_from_str(&job.text).map_err(|error| Flaw::Syntax(job.syntax_error(&error)))?;
    job.unknown_name(&environment, &template, None).map_or(Ok(()), |fault| Err(Flaw::UnknownName(fault)))
}

/// An error gives the template's line and a cause, and never the language's own details, which can quote an input.
pub fn evaluate(job: &Job) -> Result<String, String> {
    let environment = environment().map_err(|error| job.syntax_error(&error))?;
    let template = environment.template_from_str(&job.text).map_err(|error| job.syntax_error(&error))?;
    let value = |data: &Bytes| str::from_utf8(data).map_or_else(|_| Value::from_bytes(data.to_vec()), Value::from);
    let map = |input: &Input| {
        Value::from(input.files.iter().map(|(path, data)| (path.clone(), value(data))).collect::<BTreeMap<_, _>>())
    };
    let context: BTreeMap<_, _> = job.inputs.iter().map(|(name, input)| (name.clone(), map(input))).collect();
    let output = template.render(context);
    let tags = data::check_no_tag_was_lost();
    output.and_then(|output| tags.map(|()| output)).map_err(|error| {
        use ErrorKind::{UndefinedError, UnknownFilter, UnknownFunction, UnknownTest};
        let is_about_a_name = matches!(error.kind(), UndefinedError | UnknownFilter | UnknownFunction | UnknownTest);
        let named = job.unknown_name(&environment, &template, error.line()).filter(|_| is_about_a_name);
        named.unwrap_or_else(|| job.describe(error.line(), &cause(&error)))
    })
}

fn cause(error: &Error) -> String {
    let mut sources = std::iter::successors(std::error::Error::source(error), |source| source.source());
    let own = sources.find_map(|source| source.downcast_ref::<filters::Cause>());
    own.map_or_else(|| error.kind().to_string(), ToString::to_string)
}

impl Job {
    fn describe(&self, line: Option<usize>, cause: &str) -> String {
        let line = line.unwrap_or(1);
        if self.is_text_secret {
            return format!("line {line}: {cause}");
        }
        format!(
            "line {line}, {}: {cause}",
            quote(self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default().trim())
        )
    }

    /// No input is involved, so the message may say all that the text does.
    fn syntax_error(&self, error: &Error) -> String {
        let detail = error.detail().filter(|_| !self.is_text_secret).unwrap_or("syntax error");
        self.describe(error.line(), &detail.escape_debug().to_string())
    }

    /// The first, or the first on one line.
    fn unknown_name(&self, environment: &Environment, template: &Template, on_line: Option<usize>) -> Option<String> {
        let inputs: Vec<_> = self.inputs.keys().map(String::as_str).collect();
        let mut all = names::unknown_names(environment, template, &inputs);
        let (line, fault) = all.find(|(line, _)| on_line.is_none_or(|wanted| wanted == *line))?;
        Some(self.describe(Some(line), if self.is_text_secret { "an unknown filter, test or input" } else { &fault }))
    }
}

/// It has no loader, so a template can reach nothing but its inputs.
fn environment<'a>() -> Result<Environment<'a>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build()?);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(FUEL));
    filters::add_to(&mut environment);
    Ok(environment)
}
