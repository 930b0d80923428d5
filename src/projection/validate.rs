//! The `validate` attribute: what a change must pass before it is written.

use bytes::Bytes;
use wildmatch::WildMatch;

use super::{
    Exec, File, Files,
    field::{Field, SpecError, choice},
};
use crate::model::{FilePath, quote};

const MAX_CHECKS: usize = 16;
/// Matching takes time in proportion to this, for every file.
const MAX_PATTERN: usize = 100;
/// Of the patterns' lengths times the paths', which is about a second's matching at worst.
const MAX_MATCHING: usize = 1 << 29;

#[derive(Debug, Default)]
pub struct Validate {
    of_data: Vec<DataCheck>,
    /// They run in this order, once the other checks have passed.
    pub commands: Vec<Exec>,
}

#[derive(Debug)]
enum DataCheck {
    Syntax { of: Paths, format: Format },
    KeyPair { certificate: FilePath, key: FilePath },
}

#[derive(Debug)]
enum Paths {
    One(FilePath),
    /// The last elements of a path. Unless `at_any_depth`, they are all of it.
    Pattern {
        elements: Vec<WildMatch>,
        at_any_depth: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Format {
    Json = 0,
    Yaml = 1,
    Toml = 2,
    /// Two files: certificates, and the first one's key.
    KeyPair = 3,
}

/// One thing for the child process to look at. Not `Debug`, since it may hold secrets.
pub struct Examination {
    pub format: Format,
    pub files: Vec<(FilePath, Bytes)>,
    pub is_secret: bool,
}

impl Validate {
    pub(super) fn parse(field: &Field) -> Result<Self, SpecError> {
        const KINDS: &[&str] = &["syntax", "keyPair", "exec"];
        let mut validate = Self::default();
        for entry in field.one_or_more(MAX_CHECKS)? {
            match entry.fields(KINDS)?.one_of(KINDS)? {
                Some(("syntax", field)) => validate.of_data.push(DataCheck::syntax(&field)?),
                Some(("keyPair", field)) => validate.of_data.push(DataCheck::key_pair(&field)?),
                Some((_, field)) => validate.commands.push(Exec::parse(&field)?),
                None => return Err(entry.error("\"syntax\", \"keyPair\" or \"exec\" is required")),
            }
        }
        Ok(validate)
    }

    pub fn is_empty(&self) -> bool {
        !self.checks_data() && self.commands.is_empty()
    }

    pub fn checks_data(&self) -> bool {
        !self.of_data.is_empty()
    }

    /// What the checks that need no container are to look at, but for the `syntax` of selected objects. An error is a refusal.
    pub fn examinations(&self, files: &Files) -> Result<Vec<Examination>, String> {
        let find = |path: &FilePath| {
            files
                .get(path.as_str())
                .filter(|file| !file.is_link)
                .ok_or_else(|| format!("there is no file {path} to check"))
        };
        let examination = |format, all: &[(&FilePath, &File)]| Examination {
            format,
            files: all.iter().map(|&(path, file)| (path.clone(), file.data.clone())).collect(),
            is_secret: all.iter().any(|(_, file)| file.secret),
        };
        let own = || files.iter().filter(|(_, file)| !file.is_link && !file.is_selected);
        if self.matching(own().map(|(path, _)| path.as_str().len()).sum()) > MAX_MATCHING {
            return Err(
                "matching its patterns against these files would take too long; use fewer or shorter ones".into()
            );
        }
        let mut examinations = Vec::new();
        for check in &self.of_data {
            match check {
                DataCheck::KeyPair { certificate, key } => {
                    examinations
                        .push(examination(Format::KeyPair, &[(certificate, find(certificate)?), (key, find(key)?)]));
                }
                DataCheck::Syntax { of, format } => {
                    if let Paths::One(path) = of {
                        find(path)?;
                    }
                    examinations
                        .extend(own().filter(|(path, _)| of.has(path)).map(|file| examination(*format, &[file])));
                }
            }
        }
        Ok(examinations)
    }

    /// What `syntax` says that this file must be.
    pub(super) fn formats(&self, path: &FilePath) -> impl Iterator<Item = Format> {
        self.of_data.iter().filter_map(move |check| match check {
            DataCheck::Syntax { of, format } => of.has(path).then_some(*format),
            DataCheck::KeyPair { .. } => None,
        })
    }

    /// The work of matching paths of this length.
    pub(super) fn matching(&self, path_bytes: usize) -> usize {
        self.of_data.iter().map(DataCheck::pattern_length).sum::<usize>() * path_bytes
    }
}

impl DataCheck {
    fn pattern_length(&self) -> usize {
        match self {
            Self::Syntax { of: Paths::Pattern { elements, .. }, .. } => {
                elements.iter().map(|each| each.pattern_chars().len()).sum()
            }
            Self::Syntax { of: Paths::One(_), .. } | Self::KeyPair { .. } => 0,
        }
    }

    fn syntax(field: &Field) -> Result<Self, SpecError> {
        let fields = field.fields(&["path", "format"])?;
        let formats = [("json", Format::Json), ("yaml", Format::Yaml), ("toml", Format::Toml)];
        Ok(Self::Syntax {
            of: fields.require("path")?.read(Paths::parse)?,
            format: fields.require("format")?.read(|word| choice("format", word, &formats))?,
        })
    }

    fn key_pair(field: &Field) -> Result<Self, SpecError> {
        let fields = field.fields(&["certificate", "key"])?;
        let path = |name, default: &str| match fields.get(name) {
            Some(path) => path.parse(),
            None => default.parse().map_err(|error| field.error(error)),
        };
        Ok(Self::KeyPair { certificate: path("certificate", "tls.crt")?, key: path("key", "tls.key")? })
    }
}

impl Paths {
    fn has(&self, path: &FilePath) -> bool {
        match self {
            Self::One(one) => one == path,
            Self::Pattern { elements, at_any_depth } => {
                let mut names = path.as_str().rsplit('/');
                elements.iter().rev().all(|element| names.next().is_some_and(|name| element.matches(name)))
                    && (*at_any_depth || names.next().is_none())
            }
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let path: FilePath = text.parse()?;
        if !text.contains(['*', '?']) {
            return Ok(Self::One(path));
        }
        let rest = path.as_str().strip_prefix("**/");
        let pattern = rest.unwrap_or(path.as_str());
        if pattern.len() > MAX_PATTERN {
            return Err(format!("the pattern {} is longer than {MAX_PATTERN} bytes; shorten it", quote(text)));
        }
        if pattern.contains("**") || pattern.contains(['[', '{']) {
            return Err(format!("the pattern {} may use only *, ? and a leading **/; list more checks", quote(text)));
        }
        let at_any_depth = rest.is_some() || !text.contains('/');
        Ok(Self::Pattern { elements: pattern.split('/').map(WildMatch::new).collect(), at_any_depth })
    }
}
