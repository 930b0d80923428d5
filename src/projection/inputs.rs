//! What a spec needs from the cluster, and what it is given.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use bytes::Bytes;

use super::{Answer, AskId, Files, Members, Planned, RenderError, Verdicts};
use crate::{
    config::NodeKeys,
    model::{Data, Node, Object, Pod, Query, RepositoryUrl},
};

/// The pod itself is always given.
#[derive(Debug, Default)]
pub struct Needs {
    pub objects: BTreeSet<Query>,
    /// Set beforehand to leave the credentials for git out of `objects`.
    pub(super) omits_credentials: bool,
    /// Those of selected objects that decide where their files go.
    pub annotations: BTreeSet<String>,
    pub node: bool,
    /// Whether the pod's labels or annotations are shown.
    pub pod_metadata: bool,
    /// Audiences, each with the lifetime in seconds if one was asked for.
    pub tokens: BTreeSet<(String, Option<u64>)>,
    /// The pod's containers that the spec names.
    pub containers: BTreeSet<String>,
    pub asks: Vec<Planned>,
}

impl Needs {
    pub fn repositories(&self) -> impl Iterator<Item = &RepositoryUrl> {
        self.asks.iter().filter_map(|ask| if let Planned::Git { url, .. } = ask { Some(url) } else { None })
    }

    /// As [`crate::model::SourceVersion`] names them.
    pub fn git_sources(&self) -> impl Iterator<Item = String> {
        self.asks.iter().filter_map(|ask| {
            if let Planned::Git { url, revision } = ask { Some(url.source_name(revision)) } else { None }
        })
    }

    /// How many asks there are of the kind that has the most.
    pub(super) fn most_asks_of_a_kind(&self) -> usize {
        let mut counts = HashMap::<_, usize>::new();
        for ask in &self.asks {
            *counts.entry(std::mem::discriminant(ask)).or_default() += 1;
        }
        counts.into_values().max().unwrap_or(0)
    }
}

#[derive(Clone, Default)]
pub struct Inputs {
    pub pod: Arc<Pod>,
    /// The volume's name in the pod.
    pub volume: String,
    pub node_keys: Arc<NodeKeys>,
    pub node: Option<Arc<Node>>,
    /// An empty list means that nothing matches. A query that was not read has no entry.
    pub objects: BTreeMap<Query, Vec<Arc<Object>>>,
    /// By audience.
    pub tokens: BTreeMap<String, Bytes>,
    pub answers: HashMap<AskId, Answer>,
    /// The selected objects whose files the volume holds. If one of these no longer fits, the render fails.
    pub members: Arc<Members>,
    pub verdicts: Arc<Verdicts>,
    /// What the volume holds, if [`super::Spec::examines_selected`]. A member with a flaw keeps its files from here.
    pub held: Arc<Files>,
    /// Set if `objects` are those of a revision.
    pub recorded: Option<Arc<Recorded>>,
}

/// What else a render of a revision needs.
pub struct Recorded {
    /// The credentials for git come from here.
    pub live: Inputs,
    /// By git source. One that is not here is taken as its poll has it.
    pub commits: BTreeMap<String, String>,
    /// Those of the revision to go back to. They are kept fetched, so that no halt waits for the server.
    pub standby: BTreeMap<String, String>,
}

impl Inputs {
    pub(super) fn objects(&self, query: &Query) -> Result<&[Arc<Object>], RenderError> {
        let objects = self.objects.get(query).map(Vec::as_slice);
        objects.ok_or_else(|| RenderError::Missing(format!("{query} has not been read")))
    }

    /// The keys of the object that a query by name gives, if it exists.
    pub(super) fn data(&self, query: &Query) -> Result<Option<&BTreeMap<String, Bytes>>, RenderError> {
        match self.objects(query)?.first().map(|object| &object.data) {
            Some(Data::Held(data)) => Ok(Some(data)),
            Some(Data::Withheld { why, .. }) => Err(RenderError::TooLarge(format!("{query}: {why}"))),
            None => Ok(None),
        }
    }

    pub(super) fn node(&self) -> Result<&Node, RenderError> {
        self.node.as_deref().ok_or_else(|| {
            RenderError::Missing("the pod's Node was not found. For render, pass a Node or --node".into())
        })
    }
}
