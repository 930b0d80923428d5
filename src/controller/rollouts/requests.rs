//! What the workloads' tasks ask of the API server. Each namespace has its own lane, so none can crowd another out.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use http::{Request, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

use super::pod::{WatchedPod, WorkloadId, owner_of};
use crate::{
    controller::lease::{LONGEST_WRITE, Term},
    model::{Condition, names, short_digest},
    retry::Backoff,
    rollout::{Entry, Halt, Write},
    weak_map::WeakMap,
};

const AT_ONCE: usize = 64;
const AT_ONCE_IN_A_NAMESPACE: usize = 16;
/// Notes change with every turn and decide nothing, so under load they lag.
const BETWEEN_NOTES: Duration = Duration::from_millis(50);
const EVENT_TRIES: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The most nodes that one workload asks about at a time.
const MAX_NODES: usize = 256;

pub struct Requests {
    client: kube::Client,
    driver: String,
    term: Term,
    turns: Semaphore,
    lanes: Mutex<WeakMap<String, Lane>>,
    next_note_at: Mutex<Instant>,
}

pub struct Lane {
    turns: Semaphore,
    next_note_at: Mutex<Instant>,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// For something that is made, it is there already.
    #[error("the object has changed or gone")]
    Outdated,
    #[error("{0}")]
    Other(String),
}

/// Waits for the next free time in a row of them.
async fn next_slot(next_at: &Mutex<Instant>) {
    let slot = {
        let mut next_at = next_at.lock();
        let slot = Instant::now().max(*next_at);
        *next_at = slot + BETWEEN_NOTES;
        slot
    };
    tokio::time::sleep_until(slot).await;
}

impl Requests {
    pub fn new(client: &kube::Client, driver: &str, term: &Term) -> Self {
        Self {
            client: client.clone(),
            driver: driver.into(),
            term: term.clone(),
            turns: Semaphore::new(AT_ONCE),
            lanes: Mutex::default(),
            next_note_at: Mutex::new(Instant::now()),
        }
    }

    pub fn driver(&self) -> &str {
        &self.driver
    }

    pub fn lane(&self, namespace: &str) -> Arc<Lane> {
        self.lanes.lock().get_or_insert_with(namespace.into(), || Lane {
            turns: Semaphore::new(AT_ONCE_IN_A_NAMESPACE),
            next_note_at: Mutex::new(Instant::now()),
        })
    }

    pub async fn note_turn(self: Arc<Self>, lane: Arc<Lane>) {
        next_slot(&lane.next_note_at).await;
        next_slot(&self.next_note_at).await;
    }

    async fn send<T: DeserializeOwned>(
        &self,
        lane: &Lane,
        method: &str,
        path: &str,
        body: Value,
    ) -> Result<T, Failure> {
        let _lanes_turn = lane.turns.acquire().await;
        let _turn = self.turns.acquire().await;
        if !self.term.is_running() {
            return Err(Failure::Other("this replica no longer leads".into()));
        }
        let kind = if method == "PATCH" { "application/strategic-merge-patch+json" } else { "application/json" };
        let manager = if method == "GET" { "" } else { "&fieldManager=csi-projector-controller" };
        let url = format!("{path}?timeout={}s{manager}", LONGEST_WRITE.as_secs());
        let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
        let request = Request::builder().method(method).uri(url).header(header::CONTENT_TYPE, kind).body(body);
        let request = request.map_err(|error| Failure::Other(error.to_string()))?;
        match timeout(LONGEST_WRITE, self.client.request(request)).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => Err(Failure::Outdated),
            Ok(Err(error)) => Err(Failure::Other(error.to_string())),
            Err(_) => Err(Failure::Other("the API server did not answer in time".into())),
        }
    }

    /// Gives the pod as it is after the write.
    pub async fn write(&self, lane: &Lane, namespace: &str, write: &Write) -> Result<Entry, Failure> {
        let Write { pod, uid, version, turn, shown, .. } = write;
        let patch = json!({
            "metadata": {"uid": uid, "resourceVersion": version.to_string()},
            "status": {"conditions": [turn.condition(&self.driver).dated(shown.as_deref())]},
        });
        let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}/status");
        Ok(self.send::<WatchedPod>(lane, "PATCH", &path, patch).await?.entry(&self.driver))
    }

    /// Those that are gone or not Ready. One that cannot be read is taken to be there.
    pub async fn lost_nodes(&self, lane: &Lane, nodes: BTreeSet<String>) -> BTreeSet<String> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Node {
            status: Status,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Status {
            conditions: Vec<Condition>,
        }
        let mut lost = BTreeSet::new();
        for name in nodes.into_iter().filter(|name| names::object(name).is_ok()).take(MAX_NODES) {
            let is_lost = match self.send::<Node>(lane, "GET", &format!("/api/v1/nodes/{name}"), Value::Null).await {
                Ok(node) => node.status.conditions.iter().any(|each| each.r#type == "Ready" && !each.is_true()),
                Err(Failure::Outdated) => true,
                Err(failure) => {
                    tracing::warn!(%failure, node = name, "cannot tell whether a node is lost");
                    false
                }
            };
            lost.extend(is_lost.then_some(name));
        }
        lost
    }

    /// Posts the workload's event. Its name follows from the change, so there is one however often this is called.
    pub async fn announce(self: Arc<Self>, lane: Arc<Lane>, id: Arc<WorkloadId>, owner: OwnerReference, halt: Halt) {
        let mut backoff = Backoff::default();
        for tries_left in (0..EVENT_TRIES).rev() {
            match self.post_event(&lane, &id, &owner, &halt).await {
                Ok(()) | Err(Failure::Outdated) => return,
                Err(failure) if tries_left == 0 => tracing::warn!(%failure, "cannot post an event"),
                Err(_) => sleep(backoff.next(LONGEST_PAUSE)).await,
            }
        }
    }

    async fn post_event(
        &self,
        lane: &Lane,
        id: &WorkloadId,
        owner: &OwnerReference,
        halt: &Halt,
    ) -> Result<(), Failure> {
        let namespace = &id.namespace;
        let maker =
            if id.uid.is_none() { self.owner_of_replica_set(lane, namespace, &owner.name).await? } else { None };
        let OwnerReference { api_version, kind, name, uid, .. } = maker.as_ref().unwrap_or(owner);
        let Halt { pod, why, changes, .. } = halt;
        let change = changes.first().map(|change| String::from(change.edits())).unwrap_or_default();
        let message = format!(
            "A change to its configuration is halted, since pod {pod} failed its trial: {why}. Correct the source, or to \
             push it through, annotate the pods with {}=skip",
            names::rollout_key(&self.driver)
        );
        let now = format!("{:.0}", jiff::Timestamp::now());
        let event = json!({
            "metadata": {"name": format!("rollout-halted.{}{}", short_digest(uid), short_digest(&change))},
            "involvedObject": {"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name, "uid": uid},
            "type": "Warning", "reason": "ConfigRolloutHalted", "message": message,
            "source": {"component": self.driver}, "firstTimestamp": now, "lastTimestamp": now, "count": 1,
        });
        self.send::<Value>(lane, "POST", &format!("/api/v1/namespaces/{namespace}/events"), event).await.map(drop)
    }

    /// `kubectl describe` finds an event by its object's uid, which only the ReplicaSet has.
    async fn owner_of_replica_set(
        &self,
        lane: &Lane,
        namespace: &str,
        name: &str,
    ) -> Result<Option<OwnerReference>, Failure> {
        #[derive(Deserialize)]
        struct ReplicaSet {
            metadata: ObjectMeta,
        }
        // A pod's author chose the name, and it goes into a URL.
        let Ok(name) = names::object(name) else { return Ok(None) };
        let path = format!("/apis/apps/v1/namespaces/{namespace}/replicasets/{name}");
        match self.send::<ReplicaSet>(lane, "GET", &path, Value::Null).await {
            Ok(replica_set) => Ok(owner_of(&replica_set.metadata).cloned()),
            Err(Failure::Outdated) => Ok(None),
            Err(failure) => Err(failure),
        }
    }
}
