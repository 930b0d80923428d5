//! What a pod's status says of its containers, and the driver's own conditions in it.

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::{Condition, Pod};

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodStatus {
    phase: String,
    conditions: Conditions,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Option<Vec<Condition>>")]
struct Conditions {
    /// The driver's and the controller's.
    own: Vec<Condition>,
    readiness: Readiness,
    readiness_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Readiness {
    Ready,
    #[default]
    NotReady,
    /// It is not Ready, through no fault: the node controller has stopped hearing its kubelet, or it has done its work.
    Unknown,
}

impl From<Option<Vec<Condition>>> for Conditions {
    fn from(all: Option<Vec<Condition>>) -> Self {
        let mut all = all.unwrap_or_default();
        let find = |name: &str| all.iter().find(|each| each.r#type == name);
        let readiness = match (find("Ready"), find("ContainersReady")) {
            (Some(ready), _) if ready.is_true() => Readiness::Ready,
            (Some(ready), _) if ready.reason == "PodCompleted" => Readiness::Unknown,
            // A kubelet always gives a reason.
            (Some(ready), Some(containers)) if containers.is_true() && ready.reason.is_empty() => Readiness::Unknown,
            _ => Readiness::NotReady,
        };
        let readiness_since = find("Ready").and_then(Condition::since);
        let own = [Condition::CURRENT, Condition::VERSIONS, Condition::ASSIGNMENT, Condition::REVISION];
        all.retain(|each| own.iter().any(|end| each.r#type.ends_with(end)));
        all.shrink_to_fit();
        Self { own: all, readiness, readiness_since }
    }
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    #[serde(rename = "containerID")]
    container_id: String,
    started: Option<bool>,
    ready: bool,
    restart_count: u32,
    state: ContainerState,
    last_state: ContainerState,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct ContainerState {
    running: Option<RunningState>,
    terminated: Option<Terminated>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RunningState {
    started_at: Option<Timestamp>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    #[serde(rename = "containerID")]
    container_id: String,
    exit_code: i32,
    started_at: Option<Timestamp>,
    finished_at: Option<Timestamp>,
}

/// The latest run of a container that is over. Its times are rounded down to a second.
pub struct EndedRun<'a> {
    pub container: &'a str,
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
    pub exit_code: i32,
    /// The container's, so far.
    pub restarts: u32,
    /// Whether the next run is still to come.
    pub awaits_restart: bool,
}

impl EndedRun<'_> {
    pub fn length(&self) -> SignedDuration {
        self.finished_at.duration_since(self.started_at)
    }
}

pub enum Life<'a> {
    /// The pod's spec has no such container.
    Unknown,
    /// It has yet to start, or to start again.
    Waiting,
    Running(Running<'a>),
    /// It will not be started again.
    Ended,
}

#[derive(Clone, Copy)]
pub struct Running<'a> {
    pub name: &'a str,
    /// The runtime's.
    pub id: &'a str,
    /// Rounded down to a second.
    pub since: Option<Timestamp>,
    /// Whether it has yet to pass its startup probe.
    pub is_starting: bool,
    /// Whether a startup or readiness probe shows that the program is up. `None` if it has neither.
    pub passes_a_probe: Option<bool>,
}

impl Pod {
    /// `suffix` is one of [`Condition`]'s.
    pub fn condition(&self, driver: &str, suffix: &str) -> Option<&Condition> {
        self.status.conditions.own.iter().find(|each| each.r#type.strip_prefix(driver) == Some(suffix))
    }

    pub fn readiness(&self) -> Readiness {
        self.status.conditions.readiness
    }

    pub fn readiness_since(&self) -> Option<Timestamp> {
        self.status.conditions.readiness_since
    }

    pub fn unready_containers(&self) -> impl Iterator<Item = &str> {
        self.statuses().filter(|status| !status.ready).map(|status| status.name.as_str())
    }

    /// Among the containers that run.
    pub fn latest_start(&self) -> Option<Timestamp> {
        self.statuses().filter_map(|status| status.state.running.as_ref()?.started_at).max()
    }

    /// The id of each container's latest run, and whether that goes on.
    pub fn runs(&self) -> Vec<(String, bool)> {
        self.statuses().map(|status| (status.container_id.clone(), status.state.running.is_some())).collect()
    }

    pub fn ended_runs(&self) -> impl Iterator<Item = EndedRun<'_>> {
        self.statuses().filter_map(|status| {
            let end = status.state.terminated.as_ref().or(status.last_state.terminated.as_ref())?;
            let finished_at = end.finished_at?;
            Some(EndedRun {
                container: &status.name,
                // A program that could not be started has the year 1970 here.
                started_at: end.started_at.filter(|at| at.as_second() > 0).unwrap_or(finished_at),
                finished_at,
                exit_code: end.exit_code,
                restarts: status.restart_count,
                awaits_restart: matches!(self.life(&status.name), Life::Waiting),
            })
        })
    }

    /// Of all its containers.
    pub fn restarts_so_far(&self) -> u32 {
        self.statuses().map(|status| status.restart_count).fold(0, u32::saturating_add)
    }

    /// When the last of the running containers' probes is past its initial delay.
    pub fn probes_begin(&self) -> Option<Timestamp> {
        let begin = |status: &ContainerStatus| {
            status.state.running.as_ref()?.started_at?.checked_add(self.container(&status.name)?.probe_delay()).ok()
        };
        self.statuses().filter_map(begin).max()
    }

    pub(super) fn assignments(&self) -> impl Iterator<Item = &Condition> {
        self.status.conditions.own.iter().filter(|each| each.r#type.ends_with(Condition::ASSIGNMENT))
    }

    /// Whether it is being deleted, or has run to its end.
    pub fn is_ending(&self) -> bool {
        self.metadata.deletion_timestamp.is_some() || matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// The same, but not for a pod that has failed, which its content may be to blame for.
    pub fn is_ending_on_purpose(&self) -> bool {
        self.metadata.deletion_timestamp.is_some() || self.status.phase == "Succeeded"
    }

    fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.container_statuses.iter().chain(&self.status.init_container_statuses)
    }

    pub fn life(&self, container: &str) -> Life<'_> {
        let Some(spec) = self.container(container) else { return Life::Unknown };
        let Some(status) = self.statuses().find(|each| each.name == container) else { return Life::Waiting };
        if let Some(ended) = &status.state.terminated {
            return if self.restarts(container, ended.exit_code) { Life::Waiting } else { Life::Ended };
        }
        let (Some(running), Some((_, id))) = (&status.state.running, status.container_id.split_once("://")) else {
            return Life::Waiting;
        };
        let is_starting = status.started == Some(false);
        let passes_a_probe = match (&spec.startup_probe, &spec.readiness_probe) {
            (Some(_), _) => Some(!is_starting),
            (None, Some(_)) => Some(status.ready),
            (None, None) => None,
        };
        Life::Running(Running { name: &status.name, id, since: running.started_at, is_starting, passes_a_probe })
    }

    /// Of the container with this runtime's id, if it was one of the latest to end.
    pub fn exit_code(&self, id: &str) -> Option<i32> {
        let mut ends =
            self.statuses().flat_map(|each| [&each.state, &each.last_state]).flat_map(|state| &state.terminated);
        ends.find(|end| end.container_id.split_once("://").is_some_and(|(_, own)| own == id)).map(|end| end.exit_code)
    }
}
