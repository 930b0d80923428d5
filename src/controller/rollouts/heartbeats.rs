//! Follows the Leases of the nodes where pods are on trial.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use serde::Deserialize;

use super::inbox::Inbox;
use crate::{
    cluster::{Reader, Subscriber, Subscription, Watched},
    model::{Kind, Metadata, Query, Select, names},
    rollout::{Heartbeat, Member},
};

#[derive(PartialEq, Deserialize)]
pub(super) struct Lease {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    renew_time: Option<Timestamp>,
    lease_duration_seconds: u32,
}

impl Watched for Lease {
    fn decode(_: Kind, json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

/// By node.
#[derive(Default)]
pub(super) struct Heartbeats(HashMap<String, (Subscription<Lease>, Option<Heartbeat>)>);

impl Heartbeats {
    /// Each renewal wakes the workload.
    pub fn fill_in<'a>(&mut self, inbox: &Inbox, pods: impl Iterator<Item = &'a mut Member>) {
        let mut before = std::mem::take(&mut self.0);
        for pod in pods.filter(|pod| pod.awaits_a_pass() && names::object(&pod.node).is_ok()) {
            let follow = || {
                let select = Select::Name(pod.node.clone());
                let query = Query { kind: Kind::Lease, namespace: Some("kube-node-lease".into()), select };
                let tenant = inbox.context.budget.tenant("");
                let lease =
                    inbox.context.leases.subscribe(Reader::Driver, query, &tenant, Subscriber::new(&inbox.changed));
                lease.follow();
                (lease, None)
            };
            let (lease, heartbeat) =
                self.0.entry(pod.node.clone()).or_insert_with(|| before.remove(&pod.node).unwrap_or_else(follow));
            if let Some(lease) = lease.items().and_then(|mut leases| leases.pop())
                && let Some(renewed_at) = lease.spec.renew_time
            {
                // A kubelet renews it four times in its duration.
                let interval = Duration::from_secs(lease.spec.lease_duration_seconds.min(1 << 20).into()) / 4;
                *heartbeat = Some(Heartbeat::after(*heartbeat, renewed_at, interval));
            }
            pod.heartbeat = *heartbeat;
        }
    }
}
