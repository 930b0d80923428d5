//! Which selected objects are in a volume, so that none that is there is dropped for lack of room.

use std::collections::HashSet;

use aws_lc_rs::digest::{SHA256, digest};

use crate::model::Object;

/// One object, as one source of the volume selects it. It is stored, so it is the same in every release.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Member(pub [u8; 8]);

impl Member {
    pub(super) fn new(source: usize, Object { metadata, .. }: &Object) -> Self {
        let hash = digest(&SHA256, format!("{source}/{}/{}", metadata.namespace, metadata.name).as_bytes());
        Self(std::array::from_fn(|i| hash.as_ref()[i]))
    }
}

pub type Members = HashSet<Member>;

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
