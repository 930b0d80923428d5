//! What a volume says of itself, for `status` and for the kubelet. It holds no object's data.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Target;
use crate::{
    fs::tmpfs::Usage,
    model::{Reason, SourceVersion},
};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// Both are unknown until the API server has listed the node's pods.
    pub namespace: Option<String>,
    pub pod: Option<String>,
    pub pod_uid: String,
    pub volume: String,
    pub volume_id: Option<String>,
    pub state: State,
    /// With `rollout`. The sources are then as it has them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    pub sources: Vec<SourceVersion>,
    pub last_change: Option<Timestamp>,
    /// If the state is a failure, this is why. Otherwise it is a problem that has passed.
    pub last_error: Option<Problem>,
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Current,
    NeedsRestart,
    Stale,
    Invalid,
    ReloadFailed,
    /// The change has failed a trial in another pod.
    Halted,
    RolledBack,
    /// A change or its reload is under way, or it waits for its first reads after a restart, its `stagger` or its turn.
    #[default]
    Pending,
    /// Its owner is in the middle of something long, such as a first publish that waits.
    Busy,
}

impl From<Reason> for State {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::Current => Self::Current,
            Reason::Pending | Reason::Held => Self::Pending,
            Reason::NeedsRestart => Self::NeedsRestart,
            Reason::Stale => Self::Stale,
            Reason::Invalid => Self::Invalid,
            Reason::ReloadFailed => Self::ReloadFailed,
            Reason::Halted => Self::Halted,
            Reason::RolledBack => Self::RolledBack,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problem {
    pub time: Timestamp,
    pub message: String,
}

impl Problem {
    pub(super) fn now(message: &str) -> Self {
        Self { time: Timestamp::now(), message: message.into() }
    }
}

impl Report {
    pub(super) fn new(target: &Target, state: State) -> Self {
        Self {
            namespace: None,
            pod: None,
            pod_uid: target.pod_uid().into(),
            volume: target.volume().into(),
            volume_id: None,
            state,
            revision: None,
            sources: Vec::new(),
            last_change: None,
            last_error: None,
            usage: None,
        }
    }
}
