//! What a spec needs from the cluster, and what it is given.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Node, Object, Pod, Query, RenderError};

/// The pod itself is always given.
#[derive(Debug, Default)]
pub struct Needs {
    pub objects: BTreeSet<Query>,
    pub node: bool,
}

#[derive(Default)]
pub struct Inputs {
    pub pod: Arc<Pod>,
    pub node: Option<Arc<Node>>,
    /// An empty list means that nothing matches. A query that was not read has no entry.
    pub objects: BTreeMap<Query, Vec<Arc<Object>>>,
}

impl Inputs {
    pub(super) fn objects(&self, query: &Query) -> Result<&[Arc<Object>], RenderError> {
        let objects = self.objects.get(query).map(Vec::as_slice);
        objects.ok_or_else(|| RenderError::Missing(format!("{query} has not been read")))
    }

    pub(super) fn node(&self) -> Result<&Node, RenderError> {
        self.node.as_deref().ok_or_else(|| RenderError::Missing("the pod's Node object was not found".into()))
    }
}
