//! One relayed watch. It is open only while the controller's own is, and a slow reader skips to the latest state.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Stream, stream};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::{Connection, Refusal, Relay, object::Object, request::Start, room::Held};

/// A replica that stops ends its watches at this interval, so that the others can take them in.
const BETWEEN_HANDOVERS: Duration = Duration::from_millis(2);
/// Within a pod's 30 s to stop.
pub(super) const LONGEST_HANDOVER: Duration = Duration::from_secs(25);

struct Watch {
    relay: Arc<Relay>,
    connection: Arc<Connection>,
    held: Held,
    /// What the driver has: how far it has got, and the object's version.
    version: u64,
    object_version: Option<u64>,
    /// After a restore of etcd, other content can have the same version.
    last_seen: Option<Weak<Object>>,
    ends: Instant,
    is_handed_over: bool,
    _counted: Arc<()>,
}

/// It lasts until `ends` at most.
pub(super) async fn open(
    relay: Arc<Relay>,
    connection: Arc<Connection>,
    held: Held,
    Start { version, held: object_version, life }: Start,
    ends: Instant,
) -> Result<impl Stream<Item = Bytes>, Refusal> {
    held.subscription.follow();
    while !is_open(&held)? {
        held.changed.woken().await;
    }
    let ends = life.map_or(ends, |life| ends.min(Instant::now() + life));
    let counted = relay.room.watches.clone();
    let watch = Watch {
        relay,
        connection,
        held,
        version,
        object_version,
        last_seen: None,
        ends,
        is_handed_over: false,
        _counted: counted,
    };
    Ok(stream::unfold(Some(watch), async |watch| {
        let mut watch = watch?;
        match watch.next().await {
            Ok(line) => line.map(|line| (line, Some(watch))),
            Err(refusal) => Some((format!("{}\n", json!({"type": "ERROR", "object": refusal.status()})).into(), None)),
        }
    }))
}

/// False until it first opens.
fn is_open(Held { subscription, .. }: &Held) -> Result<bool, Refusal> {
    match subscription.error() {
        Some(error) => Err(error.fault.into()),
        None if subscription.is_queued() => Err(Refusal::Behind),
        None => Ok(subscription.has_opened()),
    }
}

impl Watch {
    /// `None` at its end.
    async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        let mut stopping = self.relay.is_stopping.subscribe();
        while Instant::now() < self.ends {
            if let Some(line) = self.change()? {
                return Ok(tokio::select! {
                    biased;
                    () = sleep_until(self.ends) => None,
                    line = Box::pin(self.connection.outgoing(self.held.node(), line)) => Some(line),
                });
            }
            tokio::select! {
                () = self.held.changed.woken() => {}
                () = sleep_until(self.ends) => {}
                _ = stopping.wait_for(|is_stopping| *is_stopping), if !self.is_handed_over => {
                    let all = BETWEEN_HANDOVERS.saturating_mul(self.relay.load().watches as u32).min(LONGEST_HANDOVER);
                    self.ends = self.ends.min(Instant::now() + all.mul_f64(fastrand::f64()));
                    self.is_handed_over = true;
                }
            }
        }
        Ok(None)
    }

    /// The event that brings the driver up to date, if it is not.
    fn change(&mut self) -> Result<Option<Bytes>, Refusal> {
        is_open(&self.held)?;
        let (latest, object) = self.held.latest()?;
        let seen = std::mem::replace(&mut self.last_seen, object.as_ref().map(Arc::downgrade));
        let is_replaced = seen.zip(self.last_seen.as_ref()).is_some_and(|(before, now)| !before.ptr_eq(now));
        let object_version = object.as_ref().map(|object| object.version);
        if object_version == self.object_version && !is_replaced {
            return Ok(None);
        }
        // A driver takes no event that is not newer. Only a list can tell a restore from a replica that lags.
        self.version =
            Some(object_version.unwrap_or(latest)).filter(|new| *new > self.version).ok_or(Refusal::Expired)?;
        self.object_version = object_version;
        let query = self.held.subscription.query();
        let metadata =
            || json!({"namespace": query.namespace, "name": query.name(), "resourceVersion": latest.to_string()});
        let deletion = || format!("{}\n", json!({"type": "DELETED", "object": {"metadata": metadata()}})).into();
        Ok(Some(object.map_or_else(deletion, |object| object.event.clone())))
    }
}
