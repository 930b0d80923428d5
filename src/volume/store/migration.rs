//! Reads the files in which drivers kept a volume's state before it was one.

use std::{io, sync::Arc};

use serde::de::DeserializeOwned;

use super::{Store, Target, VolumeState, name, unreadable};
use crate::projection::Member;

/// A rollout's `ledger` is not read: a halt is on the pod too, and a trial starts again.
const PARTS: [&str; 5] = ["members", "reload", "refusal", "earlier", "ledger"];

fn from_json<T: DeserializeOwned>(json: &[u8]) -> Option<T> {
    serde_json::from_slice(json).ok()
}

fn chunks<const N: usize>(bytes: &[u8]) -> Option<Vec<[u8; N]>> {
    let (chunks, rest) = bytes.as_chunks();
    rest.is_empty().then(|| chunks.to_vec())
}

impl Store {
    /// Those files are later than any state beside them, which is from before a rollback of the chart.
    pub(super) fn migrate(&self, target: &Target) -> io::Result<()> {
        let reload = self.read(target, "reload", |json| {
            // Whatever it says, a reload is owed.
            let mark = if json.is_empty() { None } else { from_json(json).or_else(|| unreadable("reload")) };
            Some(mark.unwrap_or_default())
        });
        let members = self.read(target, "members", chunks)?.into_iter().flatten();
        let mut state = VolumeState {
            members: Arc::new(members.map(|bytes| Member(u64::from_be_bytes(bytes))).collect()),
            reload: reload?,
            refusal: self.read(target, "refusal", from_json)?,
            earlier: self.read(target, "earlier", chunks)?.unwrap_or_default(),
            init: None,
        };
        if state != VolumeState::default() {
            // A death among the removals below must not lose the parts that have gone.
            let stored = self.load_state(target)?;
            state.members = if state.members.is_empty() { stored.members } else { state.members };
            state.earlier = if state.earlier.is_empty() { stored.earlier } else { state.earlier };
            (state.reload, state.refusal) = (state.reload.or(stored.reload), state.refusal.or(stored.refusal));
            self.save_state(target, &state)?;
        }
        self.remove_old(target)
    }

    pub(super) fn remove_old(&self, target: &Target) -> io::Result<()> {
        let mut extensions = PARTS.iter().flat_map(|part| [part.to_string(), format!("{part}-draft")]);
        extensions.try_for_each(|extension| self.tokens.remove(name(target, &extension)))
    }
}
