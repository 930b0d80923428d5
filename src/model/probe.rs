//! How long a pod's probes take to show a fault, and to show that it has passed.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::{Pod, pod::Container};

/// For the kubelet to write the pod's status.
const REPORTING_SECONDS: u64 = 2;
/// A program that takes longer to end on its signal has stopped serving by then, which its readiness probe shows.
const ENDING_SECONDS: u64 = 30;
/// For a kubelet that has restarted to get to a pod's probes.
const KUBELET_START_SECONDS: u64 = 5;

/// A manifest may leave a number out, or have a placeholder for it.
fn seconds(value: &Value) -> Option<u64> {
    value.as_u64().map(|number| number.min(1 << 20))
}

/// In seconds.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(from = "Value")]
pub(super) struct Probe {
    to_fail: u64,
    to_succeed: u64,
    delay: u64,
    grace_period: Option<u64>,
}

impl From<Value> for Probe {
    fn from(probe: Value) -> Self {
        let number = |field, default| seconds(&probe[field]).filter(|number| *number > 0).unwrap_or(default);
        let timeout = number("timeoutSeconds", 1);
        let period = number("periodSeconds", 10).max(timeout);
        let after = |tries: u64| (period * tries + timeout).min(1 << 20);
        Self {
            to_fail: after(number("failureThreshold", 3)),
            to_succeed: after(number("successThreshold", 1)),
            delay: number("initialDelaySeconds", 0),
            grace_period: seconds(&probe["terminationGracePeriodSeconds"]),
        }
    }
}

impl Probe {
    /// From a fault's start until the kubelet has acted on it.
    pub fn takes_to_fail(self) -> Duration {
        Duration::from_secs(self.to_fail + REPORTING_SECONDS)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Value")]
pub(super) struct GracePeriod(Option<u64>);

impl From<Value> for GracePeriod {
    fn from(value: Value) -> Self {
        Self(seconds(&value))
    }
}

/// From a container's `lifecycle`: the most seconds that its `preStop` hook takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Value")]
pub(super) struct PreStop(u64);

impl From<Value> for PreStop {
    fn from(lifecycle: Value) -> Self {
        let hook = &lifecycle["preStop"];
        Self(if hook.is_null() { 0 } else { seconds(&hook["sleep"]["seconds"]).unwrap_or(u64::MAX) })
    }
}

/// Each is the longest among a pod's containers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ProbeTimes {
    /// From a fault's start until the pod's status shows it.
    pub to_fail: Duration,
    /// From a restart of the kubelet until a healthy pod is Ready again.
    pub to_recover: Duration,
    pub delay: Duration,
}

impl Container {
    pub(super) fn probe_delay(&self) -> Duration {
        let delays = [self.readiness_probe, self.liveness_probe].into_iter().flatten().map(|probe| probe.delay);
        Duration::from_secs(delays.max().unwrap_or(0))
    }

    /// A failed liveness probe shows only once the container has ended.
    fn takes_to_show_a_fault(&self, GracePeriod(of_pod): GracePeriod) -> Duration {
        let with_end = |probe: Probe| {
            let grace_period = probe.grace_period.or(of_pod).unwrap_or(30);
            let end = grace_period.min(self.lifecycle.0.saturating_add(ENDING_SECONDS));
            probe.takes_to_fail() + Duration::from_secs(end + REPORTING_SECONDS)
        };
        self.liveness_probe.map(with_end).max(self.readiness_probe.map(Probe::takes_to_fail)).unwrap_or_default()
    }

    fn takes_to_recover(&self) -> Duration {
        let probes = [self.startup_probe, self.readiness_probe].into_iter().flatten();
        Duration::from_secs(
            probes.map(|probe| probe.to_succeed).sum::<u64>() + KUBELET_START_SECONDS + REPORTING_SECONDS,
        )
    }
}

impl Pod {
    pub fn probe_times(&self) -> ProbeTimes {
        let longest = |time: &dyn Fn(&Container) -> Duration| self.containers().map(time).max().unwrap_or_default();
        ProbeTimes {
            to_fail: longest(&|container| container.takes_to_show_a_fault(self.spec.grace_period)),
            to_recover: longest(&Container::takes_to_recover),
            delay: longest(&Container::probe_delay),
        }
    }
}
