//! What a large volume remembers of its last render, so that an edit of one object costs only that object.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use crate::{
    cluster::{Edits, Tokens},
    model::Pod,
    projection::{Effort, Files, Members, Overlap, Revisable, Spec, revise},
};

pub struct LastRender {
    /// There only while the volume holds them, since nothing else is charged for them.
    files: Weak<Files>,
    members: Arc<Members>,
    overlap: Arc<Overlap>,
    effort: Effort,
    pub warnings: BTreeSet<String>,
    pod: Arc<Pod>,
    tokens: Tokens,
}

impl LastRender {
    pub fn new(last: &Revisable, warnings: BTreeSet<String>, pod: &Arc<Pod>, tokens: &Tokens) -> Self {
        Self {
            files: Arc::downgrade(&last.files),
            members: last.members.clone(),
            overlap: last.overlap.clone(),
            effort: last.effort,
            warnings,
            pod: pod.clone(),
            tokens: tokens.clone(),
        }
    }

    /// `None` if it takes a whole render.
    pub fn revise(&self, spec: &Spec, edits: &Edits, tokens: &Tokens) -> Option<Revisable> {
        if !self.pod.differs_only_in_status(&edits.after.pod) || self.tokens != *tokens {
            return None;
        }
        let last = Revisable {
            files: self.files.upgrade()?,
            members: self.members.clone(),
            overlap: self.overlap.clone(),
            effort: self.effort,
        };
        revise(spec, &last, &edits.before, &edits.after)
    }
}
