//! Whom a watch asks, and with which token.
//!
//! What the controller could relay is still read with the pod's own grant if it has one, so that it does not depend on the
//! controller. The account is asked about, not tried: a refusal at every pod's start would look like an attack in the audit log.

use std::time::Duration;

use serde_json::json;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

use super::{Watched, list::Freshness, task::Watch};
use crate::cluster::{Api, Credential, Fault, Token, error::Server, identity::Reader};

/// How long a new pod waits for the controller before it looks for a grant.
const LOOK_FOR_GRANT_AFTER: Duration = Duration::from_millis(250);

/// Together, so that no token goes to another server than its own.
pub(super) struct Caller<'a> {
    pub api: &'a Api,
    pub token: Token,
    /// Whether the token is a pod's.
    is_borrowed: bool,
}

/// Of a [`Reader::Relayed`].
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Route {
    #[default]
    Unknown,
    Grant,
    Relay,
    /// At this time it looks again for a grant.
    FailingRelay(Instant),
}

impl<T: Watched> Watch<T> {
    fn relay(&self) -> Option<&Api> {
        self.settings.relay.as_deref().filter(|_| matches!(self.reader, Reader::Relayed(_)))
    }

    async fn caller(&self, lent: Option<Token>) -> Result<Caller<'_>, Fault> {
        let direct = self.settings.api.of(&self.reader);
        let is_granted = *self.route.lock() == Route::Grant;
        let api = match (self.relay(), &self.reader, lent) {
            (Some(relay), _, lent) if lent.is_none() || !is_granted => relay,
            (_, Reader::Driver | Reader::Node, _) => direct,
            (_, _, lent) => {
                return Ok(Caller { api: direct, token: lent.ok_or(Fault::Unauthenticated)?, is_borrowed: true });
            }
        };
        Ok(Caller { api, token: api.own_token().await?, is_borrowed: false })
    }

    /// For the watch's own requests.
    pub async fn choose_caller(&self) -> Result<Caller<'_>, Fault> {
        let is_time = match *self.route.lock() {
            Route::Unknown => self.relay().is_some(),
            Route::FailingRelay(at) => at <= Instant::now(),
            Route::Grant | Route::Relay => false,
        };
        let lent = || self.feed.lock().token();
        if is_time && let Some(token) = lent() {
            Box::pin(self.look_for_grant(&token)).await?;
        }
        self.caller(lent()).await
    }

    /// Lists as this one volume, which proves that it may read the feed.
    pub async fn read_as(&self, credential: &Credential) -> Result<(), Fault> {
        let lent = || credential.get().map(|(_, token)| token);
        let read = async || {
            let caller = self.caller(lent()).await?;
            let outcome = self.heed(&caller, self.list(&caller, Freshness::Latest).await).await;
            match outcome {
                Ok(()) => self.nudge.notify_one(),
                Err(Fault::Unauthenticated) => credential.reject(&caller.token),
                Err(_) => {}
            }
            outcome
        };
        let Some(token) = lent().filter(|_| self.relay().is_some()) else { return read().await };
        if *self.route.lock() == Route::Grant {
            return match read().await {
                Err(Fault::Forbidden | Fault::Unauthenticated) => read().await,
                outcome => outcome,
            };
        }
        let is_granted = async || self.look_for_grant(&token).await == Ok(true);
        let relayed = tokio::select! {
            outcome = Box::pin(read()) => Some(outcome),
            true = async { sleep(LOOK_FOR_GRANT_AFTER).await; is_granted().await } => None,
        };
        match relayed {
            Some(outcome) if outcome.is_ok() || !is_granted().await => outcome,
            _ => read().await,
        }
    }

    /// For the namespace's requests. A controller that is slow holds up none to the API server.
    pub fn permits(&self, caller: &Caller<'_>) -> &Semaphore {
        match caller.api.server() {
            Server::Api => &self.tenant.requests,
            Server::Controller => &self.tenant.relayed_requests,
        }
    }

    /// Sets the route.
    async fn look_for_grant(&self, token: &Token) -> Result<bool, Fault> {
        let may = async |verb| {
            let review = json!({"spec": {"resourceAttributes": self.query.access(verb)}});
            let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
            Ok::<_, Fault>(self.settings.api.review(path, token, &review).await?["allowed"] == true)
        };
        let is_granted = match async { Ok::<_, Fault>(may("list").await? && may("watch").await?) }.await {
            // A cluster may forbid the question. Only a try can tell then.
            Err(Fault::Forbidden) => true,
            Err(Fault::Unauthenticated) => {
                self.feed.lock().reject(token);
                return Ok(false);
            }
            answer => answer?,
        };
        *self.route.lock() = if is_granted { Route::Grant } else { Route::Relay };
        Ok(is_granted)
    }

    /// Takes note of what a failure says of the token or the route.
    pub async fn heed<V>(&self, caller: &Caller<'_>, outcome: Result<V, Fault>) -> Result<V, Fault> {
        // Each 401 closes a connection that others are using, so a token gets no second one.
        if matches!(outcome, Err(Fault::Unauthenticated)) {
            self.feed.lock().reject(&caller.token);
            if !caller.is_borrowed {
                caller.api.reject_own_token().await;
            }
        }
        let mut route = self.route.lock();
        *route = match (*route, &outcome) {
            (Route::Grant, Err(Fault::Forbidden)) | (Route::FailingRelay(_), Ok(_)) => Route::Relay,
            // Not at once, since all nodes lose the controller together.
            (
                Route::Relay,
                Err(Fault::NoController(_) | Fault::ControllerBehind { .. } | Fault::Refused(_) | Fault::NoRoom(_)),
            ) => Route::FailingRelay(Instant::now() + self.settings.timeout.mul_f64(fastrand::f64())),
            (same, _) => same,
        };
        outcome
    }
}
