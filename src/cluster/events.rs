//! Posts events on pods at a bounded rate. Each namespace has its own queue, so that none holds up another's.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Api, Fault, Paces};
use crate::{model::Metadata, retry::Backoff};

const QUEUE: usize = 512;
const PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A server that answers 5xx this often, as when a webhook for events is broken, will not take the event.
const MAX_FAILURES: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Severity {
    Normal,
    Warning,
}

pub struct Events {
    api: Arc<Api>,
    paces: Arc<Paces>,
    source: EventSource,
    /// A namespace is here for as long as a task works through its queue.
    queues: Mutex<HashMap<String, VecDeque<Bytes>>>,
    /// When the node may next send one. The lock is fair, so namespaces take turns.
    next_at: tokio::sync::Mutex<Instant>,
}

impl Events {
    pub fn new(api: Arc<Api>, paces: Arc<Paces>, driver: &str, node: &str) -> Arc<Self> {
        let source = EventSource { component: Some(driver.into()), host: Some(node.into()) };
        Arc::new(Self { api, paces, source, queues: Mutex::default(), next_at: Instant::now().into() })
    }

    /// Never waits. When the queue is full the event is dropped; its caller has logged it.
    pub fn post(self: &Arc<Self>, pod: &Metadata, severity: Severity, reason: &str, message: String) {
        let now = Time(k8s_openapi::jiff::Timestamp::now());
        let event = Event {
            metadata: ObjectMeta {
                name: Some(format!("{}.{:x}", pod.uid, fastrand::u64(..))),
                ..ObjectMeta::default()
            },
            involved_object: ObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Pod".into()),
                namespace: Some(pod.namespace.clone()),
                name: Some(pod.name.clone()),
                uid: Some(pod.uid.clone()),
                ..ObjectReference::default()
            },
            type_: Some(format!("{severity:?}")),
            reason: Some(reason.into()),
            message: Some(message),
            source: Some(self.source.clone()),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now),
            count: Some(1),
            ..Event::default()
        };
        let Ok(json) = serde_json::to_vec(&event) else { return };
        let mut queues = self.queues.lock();
        let queue = queues.entry(pod.namespace.clone()).or_insert_with(|| {
            tokio::spawn(self.clone().work_through(pod.namespace.clone()));
            VecDeque::new()
        });
        if queue.len() < QUEUE {
            queue.push_back(json.into());
        }
    }

    async fn work_through(self: Arc<Self>, namespace: String) {
        let path = format!("/api/v1/namespaces/{namespace}/events");
        // What an outage has piled up goes at the node's pace, even once the watches are back.
        let mut backlog = 0;
        while let Some(event) = self.take_next(&namespace) {
            if self.paces.is_catching_up() {
                backlog = 1 + self.queues.lock().get(&namespace).map_or(0, VecDeque::len);
            }
            if backlog > 0 {
                backlog -= 1;
                self.paces.writes.slot(&namespace).await;
            }
            if let Err(fault) = self.send(&path, event).await {
                tracing::warn!(namespace, %fault, "cannot post an event");
            }
        }
    }

    fn take_next(&self, namespace: &str) -> Option<Bytes> {
        let mut queues = self.queues.lock();
        let next = queues.get_mut(namespace)?.pop_front();
        if next.is_none() {
            queues.remove(namespace);
        }
        next
    }

    async fn send(&self, path: &str, event: Bytes) -> Result<(), Fault> {
        let mut backoff = Backoff::default();
        let mut failures = 0;
        loop {
            self.wait_for_slot().await;
            let Err(fault) = self.api.create(path, event.clone()).await else { return Ok(()) };
            match fault {
                // An event about an outage has to wait for the outage to end.
                Fault::Unavailable { is_server_error: false, .. } => {}
                Fault::Unavailable { .. } if failures + 1 < MAX_FAILURES => failures += 1,
                // The token is read afresh, and may have been rotated.
                Fault::Unauthenticated if failures == 0 => failures += 1,
                _ => return Err(fault),
            }
            sleep(fault.retry_after() + backoff.next(LONGEST_PAUSE)).await;
        }
    }

    async fn wait_for_slot(&self) {
        let mut next_at = self.next_at.lock().await;
        sleep_until(*next_at).await;
        *next_at = Instant::now() + PAUSE;
    }
}
