//! The kinds of source. Each is one file, and one row of [`KINDS`].

mod downward;
mod field_ref;
mod named;
mod resource_ref;
mod token;
mod trust_bundle;

use std::{collections::BTreeSet, fmt::Debug};

pub(super) use named::whole_object;

use super::{
    FilePath, Inputs, Kind, Limits, Needs, Pod, RenderError,
    field::{Field, Fields, SpecError},
    mode::Mode,
    render::Output,
};

pub(super) trait Source: Debug + Send + Sync {
    fn needs(&self, pod: &Pod, needs: &mut Needs);

    fn render(&self, inputs: &Inputs, output: &mut Output) -> Result<(), RenderError>;

    /// The paths that the user spelled out, which must differ within a volume.
    fn stated_paths(&self) -> Vec<&FilePath>;
}

type Parse = fn(&Field) -> Result<Box<dyn Source>, SpecError>;

const KINDS: &[(&str, Parse)] = &[
    ("configMap", |field| named::parse(Kind::ConfigMap, field)),
    ("secret", |field| named::parse(Kind::Secret, field)),
    ("downwardAPI", downward::parse),
    ("serviceAccountToken", token::parse),
    ("clusterTrustBundle", trust_bundle::parse),
    ("podCertificate", |field| {
        Err(field
            .error("only the kubelet can request a pod's certificate; keep this source in a built-in projected volume"))
    }),
];

pub(super) fn parse_list(field: &Field, limits: &Limits) -> Result<Vec<Box<dyn Source>>, SpecError> {
    let entries = field.list()?;
    if entries.len() > limits.max_sources {
        return Err(field.error(format!("more than {} sources (--max-sources)", limits.max_sources)));
    }
    let (mut sources, mut paths) = (Vec::new(), BTreeSet::new());
    for entry in &entries {
        let Some(source) = parse(entry)? else { continue };
        if let Some(path) = source.stated_paths().into_iter().find(|&path| !paths.insert(path.clone())) {
            return Err(entry.error(format!("the path {path} is given twice; change one of them")));
        }
        sources.push(source);
    }
    Ok(sources)
}

/// `None` for `{}`, which the built-in volume allows.
fn parse(entry: &Field) -> Result<Option<Box<dyn Source>>, SpecError> {
    let names: Vec<_> = KINDS.iter().map(|(name, _)| *name).collect();
    let Some((name, field)) = entry.fields(&names)?.one_of(&names)? else {
        return match entry.entries()?.first() {
            Some((_, field)) => Err(field.error("is empty; indent its fields beneath it")),
            None => Ok(None),
        };
    };
    KINDS.iter().find(|(kind, _)| *kind == name).map(|(_, parse)| parse(&field)).transpose()
}

/// What an item says about who may use its file.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Access {
    pub mode: Option<Mode>,
    /// Tokens and trust bundles belong to the pod's user, and are private to it where it is known.
    pub is_credential: bool,
}

/// The part that every item has: where its file goes, and with which rights.
#[derive(Debug)]
struct Place {
    path: FilePath,
    access: Access,
}

impl Place {
    /// Reads an item that has the fields `others` as well.
    fn parse<'a>(item: &Field<'a>, others: &[&str]) -> Result<(Self, Fields<'a>), SpecError> {
        let fields = item.fields(&[others, &["path", "mode"]].concat())?;
        let access = Access { mode: fields.optional("mode", Mode::from_field)?, is_credential: false };
        Ok((Self { path: fields.require("path")?.parse()?, access }, fields))
    }

    /// As [`Self::parse`], for a source that is one file and takes no mode.
    fn parse_credential<'a>(source: &Field<'a>, others: &[&str]) -> Result<(Self, Fields<'a>), SpecError> {
        let fields = source.fields(&[others, &["path"]].concat())?;
        Ok((
            Self { path: fields.require("path")?.parse()?, access: Access { mode: None, is_credential: true } },
            fields,
        ))
    }

    fn entry(&self, data: impl Into<bytes::Bytes>, secret: bool) -> super::render::Entry {
        super::render::Entry { path: self.path.clone(), data: data.into(), access: self.access, secret }
    }
}
