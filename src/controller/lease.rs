//! Elects the one replica that runs the rollouts.
//!
//! No clocks are compared. A holder acts for [`TERM`] from the moment that it sent a renewal, and another replica
//! takes over once it has watched the Lease stand still for [`LIFE`]. The time between is for writes under way.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, api::PostParams};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

const LIFE: Duration = Duration::from_secs(15);
const TERM: Duration = Duration::from_secs(10);
/// A write that was sent in a term has landed or failed this long after it.
pub const LONGEST_WRITE: Duration = Duration::from_secs(4);
const RENEW_EVERY: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_secs(2);

pub struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    /// As this replica last wrote it.
    held: Option<Lease>,
}

/// When this replica's right to write ends.
#[derive(Clone)]
pub struct Term(Arc<Mutex<Instant>>);

impl Term {
    /// Ask just before each write, since the process may have been paused.
    pub fn is_running(&self) -> bool {
        Instant::now() < self.ends_at()
    }

    fn ends_at(&self) -> Instant {
        *self.0.lock()
    }
}

impl Election {
    pub fn new(client: &kube::Client, namespace: &str, name: &str) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_default();
        Self {
            leases: Api::namespaced(client.clone(), namespace),
            name: name.into(),
            identity: format!("{host}_{:08x}", fastrand::u32(..)),
            held: None,
        }
    }

    pub async fn win(&mut self) -> Term {
        let mut last_change = None;
        let mut last_error = String::new();
        loop {
            match timeout(TERM, self.try_to_take(&mut last_change)).await.context("no answer").flatten() {
                Ok(Some(term)) => return term,
                Ok(None) => last_error.clear(),
                Err(error) => {
                    let error = format!("{error:#}");
                    if std::mem::replace(&mut last_error, error) != last_error {
                        tracing::warn!(error = last_error, "cannot take the Lease; trying again");
                    }
                }
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// `last_change` is the Lease's version, and when it was first seen.
    async fn try_to_take(
        &mut self,
        last_change: &mut Option<(Option<String>, Instant)>,
    ) -> anyhow::Result<Option<Term>> {
        let Some(mut lease) = self.leases.get_opt(&self.name).await? else {
            let mut empty = Lease::default();
            empty.metadata.name = Some(self.name.clone());
            return match self.leases.create(&PostParams::default(), &empty).await {
                Err(error) if !is_conflict(&error) => Err(error.into()),
                _ => Ok(None),
            };
        };
        let version = &lease.metadata.resource_version;
        last_change.take_if(|(seen, _)| seen != version);
        let (_, since) = last_change.get_or_insert_with(|| (version.clone(), Instant::now()));
        let is_own = self.holds(&lease);
        let old = lease.spec.take().unwrap_or_default();
        // One that is empty may have been deleted under its holder, and not given up.
        let is_given_up = old.renew_time.is_some() && old.holder_identity.as_ref().is_none_or(String::is_empty);
        if !is_given_up && !is_own && since.elapsed() < LIFE {
            return Ok(None);
        }
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: LIFE.as_secs().try_into().ok(),
            acquire_time: Some(MicroTime(Timestamp::now())),
            lease_transitions: Some(old.lease_transitions.unwrap_or(0).saturating_add(1)),
            ..LeaseSpec::default()
        });
        match self.write(lease).await {
            Ok(ends_at) => Ok(Some(Term(Arc::new(Mutex::new(ends_at))))),
            Err(error) if is_conflict(&error) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns when the term has ended.
    pub async fn keep(&mut self, term: &Term) {
        let mut pause = RENEW_EVERY;
        while let Some(lease) = self.held.clone() {
            let renew = async {
                sleep(pause).await;
                self.write(lease).await
            };
            match timeout_at(term.ends_at(), renew).await {
                Ok(Ok(ends_at)) if term.is_running() => {
                    *term.0.lock() = ends_at;
                    pause = RENEW_EVERY;
                }
                Ok(Err(error)) if !is_conflict(&error) => pause = RENEW_EVERY / 3,
                // Somebody may only have labelled it, or a renewal whose answer was lost may have landed.
                Ok(Err(_)) => {
                    pause = RENEW_EVERY / 3;
                    if let Ok(Ok(lease)) = timeout_at(term.ends_at(), self.leases.get_opt(&self.name)).await {
                        self.held = lease.filter(|lease| self.holds(lease));
                    }
                }
                _ => break,
            }
        }
        *term.0.lock() = Instant::now();
    }

    fn holds(&self, lease: &Lease) -> bool {
        lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref()) == Some(&self.identity)
    }

    /// Lets another replica take over at once. Call it no sooner than [`LONGEST_WRITE`] after the last write.
    pub async fn resign(&mut self) {
        let Some(mut lease) = self.held.take() else { return };
        lease.spec.get_or_insert_default().holder_identity = None;
        if let Err(error) = self.write(lease).await {
            tracing::debug!(%error, "cannot give up the Lease, which will run out");
        }
    }

    /// A conflict if the Lease has changed since it was read. Returns when the term ends.
    async fn write(&mut self, mut lease: Lease) -> kube::Result<Instant> {
        let sent_at = Instant::now();
        lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
        let parameters = PostParams { field_manager: Some("csi-projector".into()), ..PostParams::default() };
        self.held = Some(self.leases.replace(&self.name, &parameters, &lease).await?);
        Ok(sent_at + TERM)
    }
}

fn is_conflict(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 409)
}
