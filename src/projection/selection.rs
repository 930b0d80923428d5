//! Which selected objects are in a volume, so that none that is there is dropped for lack of room or for a bad edit.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
};

use aws_lc_rs::digest::{SHA256, digest};

use super::Examination;
use crate::model::Object;

/// One object, as one source of the volume selects it. It is stored, so it is the same in every release.
#[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Member(pub u64);

impl Member {
    pub(super) fn new(source: usize, Object { metadata, .. }: &Object) -> Self {
        let hash = digest(&SHA256, format!("{source}/{}/{}", metadata.namespace, metadata.name).as_bytes());
        Self(u64::from_be_bytes(std::array::from_fn(|i| hash.as_ref()[i])))
    }
}

pub type Members = HashSet<Member>;

/// A version of a selected object whose files have yet to go through `syntax`.
pub struct Unexamined {
    pub(super) member: Member,
    pub(super) object: Weak<Object>,
    pub examinations: Vec<Examination>,
}

/// What `syntax` found in one version of an object.
#[derive(Clone)]
pub struct Verdict {
    object: Weak<Object>,
    pub(super) flaw: Option<String>,
}

pub type Verdicts = HashMap<Member, Verdict>;

impl Unexamined {
    pub fn verdict(&self, flaw: Option<String>) -> (Member, Verdict) {
        (self.member, Verdict { object: self.object.clone(), flaw })
    }
}

impl Verdict {
    /// By identity, since a restore of etcd can give other content the same version.
    pub(super) fn is_about(&self, object: &Arc<Object>) -> bool {
        self.object.as_ptr() == Arc::as_ptr(object)
    }

    pub fn is_outdated(&self) -> bool {
        self.object.strong_count() == 0
    }
}

/// Which of a selector's objects are given room in one pass over them.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pass {
    All,
    Members,
    Newcomers,
}

impl Pass {
    pub fn takes(self, is_member: bool) -> bool {
        match self {
            Self::All => true,
            Self::Members => is_member,
            Self::Newcomers => !is_member,
        }
    }
}
