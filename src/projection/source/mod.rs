//! The kinds of source. Each is one file, and one row of [`KINDS`].

mod directory;
mod downward;
mod field_ref;
mod git;
mod keystore;
mod named;
mod node;
mod resource_ref;
mod selected;
mod templated;
mod token;
mod trust_bundle;

use std::{collections::BTreeSet, fmt::Debug};

pub(super) use named::whole_object;

use super::{
    Inputs, Needs, RenderError,
    field::{Field, Fields, SpecError, choice},
    mode::Mode,
    output::{Access, Entry, Output, Slot},
    ownership::{self, Id, Ownership},
    selection::Pass,
};
use crate::{
    config::Limits,
    model::{FilePath, Kind, Pod},
};

pub(super) trait Source: Debug + Send + Sync {
    fn needs(&self, pod: &Pod, needs: &mut Needs);

    fn render(&self, inputs: &Inputs, output: &mut Output) -> Result<(), RenderError>;

    /// The paths that the user spelled out, which must differ within a volume.
    fn stated_paths(&self) -> Vec<&FilePath>;

    /// The same, with those that may repeat.
    fn known_paths(&self) -> Vec<&FilePath> {
        self.stated_paths()
    }

    /// Whether others decide how many files it has, and what they are called.
    fn is_open_ended(&self) -> bool {
        false
    }

    /// Whether it gives a file for each key of one object, whatever keys that gets.
    fn takes_every_key(&self) -> bool {
        false
    }
}

type Parse = fn(&Field) -> Result<Box<dyn Source>, SpecError>;

const KINDS: &[(&str, Parse)] = &[
    ("configMap", |field| named::parse(Kind::ConfigMap, field)),
    ("secret", |field| named::parse(Kind::Secret, field)),
    ("downwardAPI", downward::parse),
    ("serviceAccountToken", token::parse),
    ("clusterTrustBundle", trust_bundle::parse),
    ("node", node::parse),
    ("template", templated::parse),
    ("keystore", keystore::parse),
    ("gitRepo", git::parse),
    ("podCertificate", |field| {
        Err(field
            .error("only the kubelet can request a pod's certificate; keep this source in a built-in projected volume"))
    }),
];

/// A source, and the directory for its files.
#[derive(Debug)]
pub(super) struct Listed {
    pub source: Box<dyn Source>,
    pub prefix: Option<FilePath>,
}

impl Listed {
    /// `None` for `{}`, which the built-in volume allows.
    fn parse(entry: &Field) -> Result<Option<Self>, SpecError> {
        let kinds: Vec<_> = KINDS.iter().map(|(name, _)| *name).collect();
        let fields = entry.fields(&[&kinds[..], &["prefix"]].concat())?;
        let Some((kind, field)) = fields.one_of(&kinds)? else {
            return match entry.entries()?.first() {
                Some(("prefix", field)) => Err(field.error("needs a source beside it")),
                Some((_, field)) => Err(field.error("is empty; indent its fields beneath it")),
                None => Ok(None),
            };
        };
        let parse = choice("source", kind, KINDS).map_err(|error| field.error(error))?;
        Ok(Some(Self { source: parse(&field)?, prefix: fields.optional("prefix", Field::parse)? }))
    }
}

pub(super) fn parse_list(field: &Field, limits: &Limits) -> Result<Vec<Listed>, SpecError> {
    let entries = field.list()?;
    if entries.len() > limits.max_sources {
        return Err(field.error(format!("more than {} sources (--max-sources)", limits.max_sources)));
    }
    let mut sources = Vec::new();
    let mut paths = BTreeSet::new();
    for entry in &entries {
        let Some(listed) = Listed::parse(entry)? else { continue };
        for path in listed.source.stated_paths() {
            let path = path.clone().under(listed.prefix.as_ref()).map_err(|error| entry.error(error))?;
            if let Some(path) = paths.replace(path) {
                return Err(entry.error(format!("the path {path} is given twice; change one of them")));
            }
        }
        sources.push(listed);
    }
    Ok(sources)
}

/// Selectors go last, so that what they match cannot crowd out a file that was asked for by name.
pub(super) fn render_all(sources: &[Listed], inputs: &Inputs, output: &mut Output) -> Result<(), RenderError> {
    render_some(sources, |_| true, inputs, output)
}

/// As [`render_all`] would, but without the other sources' files.
pub(super) fn render_selectors(sources: &[Listed], inputs: &Inputs, output: &mut Output) -> Result<(), RenderError> {
    render_some(sources, |listed| listed.source.is_open_ended(), inputs, output)
}

fn render_some(
    sources: &[Listed],
    is_wanted: fn(&Listed) -> bool,
    inputs: &Inputs,
    output: &mut Output,
) -> Result<(), RenderError> {
    let wanted = sources.iter().enumerate().filter(|(_, listed)| is_wanted(listed));
    let (open_ended, named): (Vec<_>, Vec<_>) = wanted.partition(|(_, listed)| listed.source.is_open_ended());
    if !open_ended.is_empty() {
        output.keep_ranks();
    }
    let first_number = output.number_sources(sources.len());
    let passes = output.passes();
    let mut render = |&(rank, listed): &(usize, &Listed), pass| {
        output.start_source(Slot { number: first_number + rank, rank, prefix: listed.prefix.clone() }, pass)?;
        listed.source.render(inputs, output)
    };
    named.iter().try_for_each(|source| render(source, Pass::All))?;
    for &pass in passes {
        open_ended.iter().rev().try_for_each(|source| render(source, pass))?;
    }
    Ok(())
}

/// The part that every item has: where its file goes, and with which rights.
#[derive(Debug)]
struct Place {
    path: FilePath,
    access: Access,
}

fn ownership(fields: &Fields) -> Result<Ownership, SpecError> {
    Ok(Ownership {
        uid: fields.optional("uid", |uid| uid.read(Id::user))?,
        gid: fields.optional("gid", |gid| gid.read(Id::group))?,
        user: fields.optional("user", |user| user.read(ownership::number))?,
    })
}

impl Place {
    /// Reads an item that has the fields `others` as well.
    fn parse<'a>(item: &Field<'a>, others: &[&str]) -> Result<(Self, Fields<'a>), SpecError> {
        let fields = item.fields(&[others, &["path", "mode", "uid", "gid", "user"]].concat())?;
        let access = Access {
            mode: fields.optional("mode", Mode::from_field)?,
            ownership: ownership(&fields)?,
            ..Access::default()
        };
        Ok((Self { path: fields.require("path")?.parse()?, access }, fields))
    }

    /// As [`Self::parse`], for a source that is one file and takes no mode.
    fn parse_credential<'a>(source: &Field<'a>, others: &[&str]) -> Result<(Self, Fields<'a>), SpecError> {
        let fields = source.fields(&[others, &["path", "uid", "gid", "user"]].concat())?;
        Ok((
            Self {
                path: fields.require("path")?.parse()?,
                access: Access { is_credential: true, ownership: ownership(&fields)?, ..Access::default() },
            },
            fields,
        ))
    }

    fn entry(&self, data: impl Into<bytes::Bytes>, secret: bool) -> Entry {
        Entry { path: self.path.clone(), data: data.into(), access: self.access, secret }
    }
}
