//! What each source has held since the call, by its metadata alone.

use std::collections::{BTreeSet, HashMap};

use futures_util::{StreamExt, stream};
use serde::Deserialize;

use super::session::{self, METADATA, METADATA_LIST, Session};
use crate::model::{Metadata, Query, SourceVersion, names};

const READS_AT_ONCE: usize = 8;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Reading {
    /// The highest version among the objects. `None` if there are none.
    pub newest: Option<u64>,
    /// For a selector.
    pub count: Option<usize>,
    /// A pod that shows this version or a later one has seen all that was read here.
    pub as_of: Option<u64>,
    /// For one object.
    pub uid: Option<String>,
}

#[derive(Default)]
pub(super) struct Readings {
    /// By the source's name, oldest first.
    seen: HashMap<String, Vec<Reading>>,
    unchecked: BTreeSet<String>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Comparison {
    UpToDate,
    Behind,
    /// The pod has an immutable object that has since been deleted, and will never hear of that.
    Replaced,
}

pub(super) struct Problem {
    pub name: String,
    pub error: anyhow::Error,
    pub kind: ProblemKind,
}

#[derive(PartialEq)]
pub(super) enum ProblemKind {
    /// It is no fault of the user's not to be able to read it.
    OutOfReach,
    Refused,
    Passing,
}

/// A ConfigMap or Secret, or a selection of them, as a pod's condition names it.
struct Source<'a> {
    plural: &'static str,
    /// `*` is all of them.
    namespace: &'a str,
    which: Which<'a>,
}

enum Which<'a> {
    Name(&'a str),
    Labels(&'a str),
}

impl<'a> Source<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (kind, rest) = name.split_once('/')?;
        let (namespace, rest) = rest.split_once('/')?;
        let plural = match kind {
            "configMap" => "configmaps",
            "secret" => "secrets",
            _ => return None,
        };
        let which = match rest.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            Some(labels) => Which::Labels(labels),
            None => names::object(rest).ok().map(|_| Which::Name(rest))?,
        };
        (namespace == "*" || names::namespace(namespace).is_ok()).then_some(Self { plural, namespace, which })
    }

    async fn read(&self, session: &Session) -> kube::Result<Reading> {
        #[derive(Deserialize)]
        struct Answer {
            metadata: Metadata,
            items: Option<Vec<Answer>>,
        }
        let version = |answer: &Answer| answer.metadata.resource_version.parse().ok();
        let scope = if self.namespace == "*" { String::new() } else { format!("/namespaces/{}", self.namespace) };
        let path = format!("/api/v1{scope}/{}", self.plural);
        match self.which {
            Which::Name(name) => match session.get::<Answer>(&format!("{path}/{name}"), METADATA).await {
                Err(error) if session::code(&error) == Some(404) => Ok(Reading::default()),
                object => object.map(|object| {
                    let newest = version(&object);
                    Reading { newest, count: None, as_of: newest, uid: Some(object.metadata.uid) }
                }),
            },
            Which::Labels(labels) => {
                let labels = names::without_copies(labels);
                let query =
                    form_urlencoded::Serializer::new(String::new()).append_pair("labelSelector", &labels).finish();
                let list: Answer = session.get(&format!("{path}?{query}"), METADATA_LIST).await?;
                let items = list.items.as_deref().unwrap_or_default();
                let newest = items.iter().filter_map(version).max();
                Ok(Reading { newest, count: Some(items.len()), as_of: version(&list), uid: None })
            }
        }
    }

    async fn read_or_explain(&self, name: &str, session: &Session) -> Result<Reading, Problem> {
        let problem = |kind, error| Problem { name: name.into(), error, kind };
        let unchecked =
            |why| problem(ProblemKind::OutOfReach, anyhow::anyhow!("{why}, so an edit of {name} is not waited for"));
        if matches!(self.which, Which::Labels(labels) if labels.chars().count() >= Query::SELECTOR_SHOWN) {
            return Err(unchecked("its selector is too long for a pod's condition"));
        }
        let verb = if matches!(self.which, Which::Name(_)) { "get" } else { "list" };
        self.read(session).await.map_err(|error| match session::code(&error) {
            Some(403) if self.namespace != session.namespace => unchecked("you may not read outside the namespace"),
            Some(401 | 403) => problem(ProblemKind::Refused, session.explain(error, verb, name)),
            _ => problem(ProblemKind::Passing, session.explain(error, verb, name)),
        })
    }
}

impl Readings {
    /// Reads those of `names` that are ConfigMaps or Secrets.
    pub async fn read(&mut self, session: &Session, names: BTreeSet<String>) -> Vec<Problem> {
        let sources = names.iter().filter_map(|name| Some((name, Source::parse(name)?)));
        let reads = sources.map(async |(name, source)| (name, source.read_or_explain(name, session).await));
        let mut problems = Vec::new();
        for (name, reading) in stream::iter(reads).buffered(READS_AT_ONCE).collect::<Vec<_>>().await {
            match reading {
                Ok(reading) => self.add(name, reading),
                Err(problem) => problems.push(problem),
            }
        }
        problems
    }

    pub fn add(&mut self, name: &str, reading: Reading) {
        self.seen.entry(name.into()).or_default().push(reading);
    }

    pub fn take_pods_word(&mut self, name: String) {
        self.unchecked.insert(name);
    }

    pub fn has_read(&self, name: &str) -> bool {
        self.seen.contains_key(name)
    }

    /// Whether `shown` is what the source held at some time since the call.
    ///
    /// A selection that has the same newest version and the same count as a reading has the same objects: those
    /// that were read have not changed since that version, so they are all in it.
    pub fn compare(&self, shown: &SourceVersion) -> Comparison {
        if self.unchecked.contains(&shown.name) || Source::parse(&shown.name).is_none() {
            return Comparison::UpToDate;
        }
        let Some(readings) = self.seen.get(&shown.name) else { return Comparison::Behind };
        let version = shown.version.parse::<u64>().ok();
        if version.is_none() && shown.version != SourceVersion::ABSENT {
            return Comparison::Behind;
        }
        if shown.uid.is_some() && readings.iter().any(|reading| reading.uid == shown.uid) {
            return Comparison::UpToDate;
        }
        let was_read = readings.iter().any(|reading| (reading.newest, reading.count) == (version, shown.count));
        // The upper bound matters after a restore of etcd, when a pod may show a version from the future.
        let first = readings.iter().find_map(|reading| reading.as_of);
        let last = readings.iter().filter_map(|reading| reading.as_of).max();
        if was_read || first.is_some() && first < version && version <= last {
            Comparison::UpToDate
        } else if shown.uid.is_some() && (version < last || last.is_none()) {
            Comparison::Replaced
        } else {
            Comparison::Behind
        }
    }
}
