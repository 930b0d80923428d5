//! The workload itself: what owns its record, and which of its pods it is replacing.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    inbox::{Entry, Inbox},
    requests::Failure,
};
use crate::{
    model::{Replacement, names},
    rollout::{Member, owner_of},
};

pub(super) struct Owner {
    pub reference: OwnerReference,
    pub read_at: Instant,
    replacement: Replacement,
    partition: u64,
    /// A StatefulSet's name for its latest template.
    latest_hash: Option<String>,
}

impl Owner {
    /// `None` with no live pod. A pod can name any owner, so the API server's word goes first where the kind is known.
    pub async fn read(inbox: &Inbox) -> Result<Option<Self>, Failure> {
        let Some(named) = named_by_pods(inbox) else { return Ok(None) };
        let mut owner = Self {
            reference: named.clone(),
            read_at: Instant::now(),
            replacement: Replacement::None,
            partition: 0,
            latest_hash: None,
        };
        let get = async |kind: &str, name: &str| {
            let Ok(name) = names::object(name) else { return Ok(None) };
            let path = format!("/apis/apps/v1/namespaces/{}/{}s/{name}", inbox.id.namespace, kind.to_lowercase());
            match inbox.context.requests.send::<Value>(&inbox.id.namespace, "GET", &path, Value::Null).await {
                Err(Failure::Outdated) => Ok(None),
                outcome => outcome.map(Some),
            }
        };
        let (kind, name) = (inbox.id.kind.as_str(), inbox.id.name.as_str());
        let is_built_in = named.api_version == "apps/v1" && matches!(kind, "Deployment" | "StatefulSet" | "DaemonSet");
        if is_built_in && let Some(workload) = get(kind, name).await? {
            let uid = workload["metadata"]["uid"].as_str().unwrap_or_default().into();
            owner.reference = OwnerReference { kind: kind.into(), name: name.into(), uid, ..named };
            owner.replacement = Replacement::of(&workload);
            owner.partition = Replacement::partition(&workload);
            owner.latest_hash = workload["status"]["updateRevision"].as_str().map(String::from);
        } else if named.kind != kind {
            // Another maker of ReplicaSets, which only those can name.
            let set =
                get(&named.kind, &named.name).await?.and_then(|set| ObjectMeta::deserialize(&set["metadata"]).ok());
            owner.reference = set.as_ref().and_then(owner_of).unwrap_or(named);
            owner.replacement = Replacement::Underway;
        }
        Ok(Some(owner))
    }

    /// `newest_hash` is that of the workload's newest live pod.
    pub fn is_replacing(&self, pod: &Member, newest_hash: &str) -> bool {
        let is_spared = pod.ordinal.is_some_and(|ordinal| u64::from(ordinal) < self.partition);
        match self.replacement {
            Replacement::None => false,
            Replacement::Due => !is_spared,
            Replacement::Underway => {
                !is_spared && pod.blueprint.hash != self.latest_hash.as_deref().unwrap_or(newest_hash)
            }
        }
    }

    pub fn is_replacing_any(&self) -> bool {
        self.replacement != Replacement::None
    }
}

/// The record's own for as long as some pod names it, and otherwise the newest pod's.
fn named_by_pods(inbox: &Inbox) -> Option<OwnerReference> {
    let state = inbox.state.lock();
    let is_recorded = |entry: &Entry| state.record.as_ref().is_some_and(|it| it.record.workload_uid == entry.owner.uid);
    let live = state.pods.values().filter(|entry| entry.member.is_live());
    live.max_by_key(|entry| (is_recorded(entry), entry.member.created)).map(|entry| (*entry.owner).clone())
}
