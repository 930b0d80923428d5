//! What a spec needs from the cluster, and what it is given.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;

use super::{Node, Object, Pod, Query, RenderError};

/// The pod itself is always given.
#[derive(Debug, Default)]
pub struct Needs {
    pub objects: BTreeSet<Query>,
    pub node: bool,
    /// Audiences, each with the lifetime in seconds if one was asked for.
    pub tokens: BTreeSet<(String, Option<u64>)>,
    /// The pod's containers that the spec names.
    pub containers: BTreeSet<String>,
}

#[derive(Default)]
pub struct Inputs {
    pub pod: Arc<Pod>,
    pub node: Option<Arc<Node>>,
    /// An empty list means that nothing matches. A query that was not read has no entry.
    pub objects: BTreeMap<Query, Vec<Arc<Object>>>,
    /// By audience.
    pub tokens: BTreeMap<String, Bytes>,
}

impl Inputs {
    pub(super) fn objects(&self, query: &Query) -> Result<&[Arc<Object>], RenderError> {
        let objects = self.objects.get(query).map(Vec::as_slice);
        objects.ok_or_else(|| RenderError::Missing(format!("{query} has not been read")))
    }

    pub(super) fn node(&self) -> Result<&Node, RenderError> {
        self.node.as_deref().ok_or_else(|| {
            RenderError::Missing("the pod's Node was not found. For render, pass a Node or --node".into())
        })
    }
}
