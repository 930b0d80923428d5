//! What a pod's containers have made of its latest change. Pure.
//!
//! Every time here is from the pod's own node, but for `now`.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::model::{Condition, EndedRun, Pod, Readiness};

/// The kubelet forgives a container's earlier crashes after a run of this length.
const LONG_RUN: SignedDuration = SignedDuration::from_mins(10);
/// For a program to end, and for the kubelet to report that.
const SHORTEST_SETTLE: Duration = Duration::from_secs(5);
const LONGEST_SETTLE: Duration = Duration::from_mins(1);
/// How far the user's clock may be ahead of the node's.
const CLOCK_SKEW: Duration = Duration::from_mins(1);

pub(super) struct Health<'a> {
    pod: &'a Pod,
    /// When the pod last got new content, or heard of a new version.
    changed_at: Option<Timestamp>,
}

/// How long a pod that is Ready must stay so before that says something about its content.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Settle {
    /// Its latest change, start of a container or turn to Ready.
    pub since: Option<Timestamp>,
    pub takes: Duration,
}

impl<'a> Health<'a> {
    pub fn new(pod: &'a Pod, driver: &str) -> Self {
        let times = [Condition::CURRENT, Condition::VERSIONS].map(|suffix| pod.condition(driver, suffix)?.since());
        Self { pod, changed_at: times.into_iter().flatten().max() }
    }

    /// A run from before the change does not count, since the change may be its fix.
    fn short_runs(&self) -> impl Iterator<Item = EndedRun<'a>> {
        self.pod.ended_runs().filter(|run| Some(run.started_at) > self.changed_at && run.length() < LONG_RUN)
    }

    pub fn crash_loop(&self) -> Option<String> {
        let EndedRun { container, exit_code, restarts, .. } =
            self.short_runs().find(|run| run.awaits_restart && run.restarts > 0)?;
        Some(format!(
            "container {container:?} exited with {exit_code} after restart {restarts}; see kubectl logs --previous"
        ))
    }

    pub fn why_not_ready(&self) -> Option<String> {
        if self.pod.readiness() == Readiness::Ready {
            return None;
        }
        let containers: Vec<_> = self.pod.unready_containers().map(|name| format!("{name:?}")).collect();
        let cause =
            if containers.is_empty() { String::new() } else { format!("; see container {}", containers.join(", ")) };
        let mut starts = self.pod.ended_runs().map(|run| run.started_at).chain(self.pod.latest_start());
        let has_run = starts.any(|start| Some(start) < self.changed_at);
        Some(match self.pod.readiness_since().filter(|since| Some(*since) < self.changed_at && has_run) {
            Some(since) => format!("it has not been Ready since {since:.0}, which is before the change{cause}"),
            None => format!("it has the change, and is not Ready{cause}"),
        })
    }

    pub fn settle(&self) -> Settle {
        let ready_since = self.pod.readiness_since();
        // A readiness probe that has turned to success since the change has tried it already.
        let for_probes =
            if ready_since > self.changed_at { self.pod.liveness_probes_take() } else { self.pod.probes_take() };
        // A container that crashes again and again is Ready in between.
        let restarted = self.short_runs().filter(|run| run.restarts > 0);
        let to_outlast = restarted.map(|run| run.length().unsigned_abs()).max().unwrap_or_default();
        Settle {
            since: self.changed_at.max(ready_since).max(self.pod.latest_start()),
            takes: for_probes.max(to_outlast + SHORTEST_SETTLE).min(LONGEST_SETTLE),
        }
    }
}

impl Settle {
    /// `watched` is how long the pod has been seen as it is.
    pub fn is_over(self, watched: Duration, now: Timestamp) -> bool {
        let age = self.since.and_then(|since| Duration::try_from(now.duration_since(since)).ok());
        watched >= self.takes || age.is_some_and(|age| age >= self.takes + CLOCK_SKEW)
    }
}
