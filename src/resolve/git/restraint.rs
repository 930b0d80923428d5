//! Keeps from a server that has refused a login or asked for a pause, since it may ban the node's address.
//!
//! This outlives polls, so the kubelet's retries of a mount add no requests. Other credentials are tried at once.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    projection::Fetch,
    resolve::{Cause, ResolveError},
};

const FIRST_PAUSE: Duration = Duration::from_mins(2);
const LONGEST_PAUSE: Duration = Duration::from_mins(16);
const LONGEST_ASKED_FOR: Duration = Duration::from_hours(1);
/// After a pause has been over for this long, the next starts short again.
const REMEMBERED: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct Restraints {
    hasher: RandomState,
    /// By namespace, and by a hash of the URL and the credentials.
    all: Mutex<HashMap<(String, u64), Restraint>>,
}

struct Restraint {
    until: Instant,
    refusals: u32,
    error: ResolveError,
}

/// What the server has said about coming back.
#[derive(Clone, Copy)]
pub struct Rebuff {
    pub retry_after: Option<Duration>,
}

impl Restraints {
    fn key(&self, namespace: &str, Fetch { url, authorization, ssh, .. }: &Fetch) -> (String, u64) {
        (namespace.into(), self.hasher.hash_one((url, authorization, ssh)))
    }

    /// The time left, and the error to give until then.
    pub fn find(&self, namespace: &str, fetch: &Fetch) -> Option<(Duration, ResolveError)> {
        let all = self.all.lock();
        let Restraint { until, error, .. } = all.get(&self.key(namespace, fetch))?;
        Some(until.duration_since(Instant::now())).filter(|left| !left.is_zero()).map(|left| (left, error.clone()))
    }

    /// Gives the error with the time of the next try.
    pub fn impose(&self, namespace: &str, fetch: &Fetch, rebuff: Rebuff, cause: Cause, message: &str) -> ResolveError {
        let now = Instant::now();
        let key = self.key(namespace, fetch);
        let mut all = self.all.lock();
        all.retain(|_, restraint| now < restraint.until + REMEMBERED);
        // Fetches that were under way together count as one.
        let refusals = all.get(&key).map_or(0, |last| last.refusals + u32::from(last.until <= now));
        let own = FIRST_PAUSE.saturating_mul(1 << refusals.min(8)).min(LONGEST_PAUSE);
        let pause = match rebuff.retry_after.map(|asked| asked.clamp(Duration::from_secs(1), LONGEST_ASKED_FOR)) {
            Some(asked) if cause != Cause::Refused => asked,
            asked => own.max(asked.unwrap_or_default()),
        };
        // So that nodes do not come back in step.
        let pause = pause.mul_f64(1.0 + fastrand::f64() / 4.0);
        let at = jiff::Timestamp::now() + pause;
        let error = ResolveError::Unanswered {
            cause,
            message: format!("{message}. These credentials are next tried at {at:.0}"),
        };
        all.insert(key, Restraint { until: now + pause, refusals, error: error.clone() });
        error
    }

    /// After a success. A pause that began while that fetch was under way still holds.
    pub fn forget(&self, namespace: &str, fetch: &Fetch) {
        let key = self.key(namespace, fetch);
        let mut all = self.all.lock();
        if all.get(&key).is_some_and(|restraint| restraint.until <= Instant::now()) {
            all.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn pauses_are_minutes_long_and_double_unless_the_server_names_a_time() {
        let fetch = Fetch {
            is_recorded: false,
            url: "https://git.example.com/a".parse().unwrap(),
            revision: "main".into(),
            subdirectory: String::new(),
            interval: Duration::from_secs(1),
            authorization: None,
            ca_bundle: None,
            ssh: None,
        };
        let restraints = Restraints::default();
        for (cause, asked, seconds) in [
            (Cause::Refused, None, 120),
            (Cause::Refused, Some(5), 240),
            (Cause::Unavailable, None, 480),
            (Cause::Refused, None, 960),
            (Cause::Refused, None, 960),
            (Cause::Unavailable, Some(7), 7),
            (Cause::Unavailable, Some(u64::MAX), 3600),
        ] {
            for _ in 0..2 {
                restraints.impose("shop", &fetch, Rebuff { retry_after: asked.map(Duration::from_secs) }, cause, "");
            }
            restraints.forget("shop", &fetch);
            let (left, _) = restraints.find("shop", &Fetch { revision: "other".into(), ..fetch.clone() }).unwrap();
            assert!((seconds..=seconds * 5 / 4).contains(&left.as_secs()), "{left:?} for {seconds}");
            assert!(restraints.find("bank", &fetch).is_none());
            assert!(restraints.find("shop", &Fetch { authorization: Some("new".into()), ..fetch.clone() }).is_none());
            tokio::time::advance(left).await;
            assert!(restraints.find("shop", &fetch).is_none());
        }
    }
}
