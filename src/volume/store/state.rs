//! All that a follower needs to go on where the last driver's stopped.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    container::Uptime,
    model::SourceVersion,
    projection::{Digest, Members},
};

/// Raise it only for a change that an older driver would misread, and keep reading every lower one.
const VERSION: u32 = 1;

/// Nothing is stored for the default.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeState {
    /// The selected objects whose files the volume holds. Store them before those are written.
    pub members: Arc<Members>,
    /// Set while a reload is owed.
    pub reload: Option<ReloadMark>,
    pub refusal: Option<Refusal>,
    /// What a volume with `stagger` held before, oldest first.
    pub earlier: Vec<Digest>,
    pub init: Option<InitMark>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    state: T,
}

impl VolumeState {
    pub(super) fn encode(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&Versioned { version: VERSION, state: self })
    }

    pub(super) fn decode(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json)
            .ok()
            .filter(|stored: &Versioned<Self>| stored.version <= VERSION)
            .map(|it| it.state)
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReloadMark {
    /// `None` until the files are in place.
    pub written_at: Option<Uptime>,
    /// Set once the container has ended on the reload.
    pub fatal: Option<String>,
    pub is_rollback: bool,
}

/// The content that `validate` last refused, or that may not be let in unchecked.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub digest: Digest,
    pub sources: Vec<SourceVersion>,
    pub why: String,
    /// Empty after a verdict. Otherwise the containers whose commands the content may have hung or ended.
    #[serde(default)]
    pub suspects: BTreeSet<String>,
}

impl Refusal {
    pub fn is_verdict(&self) -> bool {
        self.suspects.is_empty()
    }
}

/// What a volume held before a write, if only init containers mount it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InitMark {
    pub digest: Digest,
    pub held_until: jiff::Timestamp,
}
