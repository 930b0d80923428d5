//! A decision in words: for each pod's condition, for the ConfigRollout's columns, and for events.

use serde::{Deserialize, Serialize};

use super::{
    Assignment, Member, Number, Presence, Record, Role, View, mark,
    record::{Cause, Failure, Halt, Template},
    turns::Obstacles,
};
use crate::model::{Condition, Reason, SourceVersion};

/// In order of what a workload shows when its templates differ: the greatest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum State {
    #[default]
    Current,
    Progressing,
    /// The sources cannot be copied.
    Stale,
    Halted,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stable: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest: Option<Number>,
    /// How many have the latest, of how many.
    pub pods: String,
    pub message: String,
}

/// An event that is due. It is posted once for each `key`.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub reason: &'static str,
    pub key: String,
    pub message: String,
    /// The name and uid of the pod that it goes on, in place of the workload.
    pub pod: Option<(String, String)>,
}

impl Halt {
    fn why(&self) -> String {
        match &self.cause {
            Cause::Failure(Failure { pod, why, .. }) => {
                format!("pod {pod} failed its trial: {}", why.trim_end_matches('.'))
            }
            Cause::Undo => "the pod template was rolled back".into(),
        }
    }

    fn advice(&self, view: &View) -> String {
        let sources = Vec::from_iter(self.sources.iter().take(3).map(String::as_str)).join(" or ");
        let label = view.pods.first().map_or("", |pod| &pod.blueprint.label);
        format!("Correct {sources}, or to push it through, annotate the pods with {label}=skip")
    }
}

/// The halt to show. While a later edit may yet be the fix, there is none.
fn halt(template: &Template) -> Option<&Halt> {
    template.halts.last().filter(|_| !template.owes_a_retry())
}

pub(super) fn to_pod(assignment: &mut Assignment, pod: &Member, record: &Record, view: &View, obstacles: &Obstacles) {
    let id = &pod.blueprint.id;
    let Some(reading) = view.readings.get(id) else { return };
    let commit = |name: &String| Some(SourceVersion::new(name.clone(), Some(record.commits.get(name)?.clone())));
    let commits = pod.blueprint.repositories.iter().filter_map(commit);
    assignment.about = reading.versions.iter().cloned().chain(commits).map(|version| mark(&version)).collect();
    (assignment.reason, assignment.message) = match (&reading.content, record.template(id)) {
        (Err(why), _) => (Reason::Stale, format!("the controller cannot record the change: {why}")),
        (Ok(_), None) => (Reason::Pending, String::new()),
        (Ok(_), Some(template)) => note(assignment, pod, template, view, obstacles),
    };
}

fn note(it: &Assignment, pod: &Member, template: &Template, view: &View, obstacles: &Obstacles) -> (Reason, String) {
    let waits = |what: &str| (Reason::Held, format!("the change waits for {what}"));
    if it.role == Role::Skipping {
        (Reason::Current, String::new())
    } else if let Some(halt) = halt(template) {
        let (reason, what) = match &halt.cause {
            Cause::Failure(failure) if failure.is_invalid && failure.pod == pod.name => {
                (Reason::Invalid, Condition::HALTED)
            }
            _ if it.undone == Some(halt.revision) => (Reason::RolledBack, "the change was undone"),
            _ => (Reason::Halted, Condition::HALTED),
        };
        let lost = if it.role == Role::Waiting { ", and there is no stable revision to start on" } else { "" };
        (reason, format!("{what}, since {}{lost}. {}", halt.why(), halt.advice(view)))
    } else if it.revision == Some(template.latest) {
        if it.has_passed || it.revision == template.stable {
            (Reason::Current, String::new())
        } else {
            (Reason::Pending, format!("revision {} is on trial in this pod", template.latest))
        }
    } else if pod.is_being_replaced {
        waits("the pod to be replaced; see kubectl rollout status")
    } else if template.attempt.as_ref().is_some_and(|attempt| attempt.failed.contains(&pod.uid)) {
        waits("the other pods, since this one failed its trial")
    } else if it.role.is_judged() && it.revision == template.candidate() {
        waits("a trial of its other sources, which goes first")
    } else if let Some(obstacle) = obstacles.get(&template.id).filter(|obstacle| obstacle.waiting_uid == pod.uid) {
        waits(&format!("its turn: {}", obstacle.why))
    } else {
        waits(&format!("its turn; see kubectl get configrollout {}", view.name))
    }
}

pub(super) fn summary(record: &Record, view: &View, obstacles: &Obstacles) -> Summary {
    let pods: Vec<_> = view.pods.iter().filter(|pod| pod.is_live()).collect();
    let has_latest = |pod: &&&&Member| {
        let latest = record.template(&pod.blueprint.id).map(|template| template.latest);
        latest.is_some() && pod.answer().is_some_and(|report| report.revision == latest || pod.skips)
    };
    let count = format!("{}/{}", pods.iter().filter(has_latest).count(), pods.len());
    let of = |id: &str| {
        let template = record.template(id);
        let awaited = || {
            let is_on_trial =
                |pod: &&Member| template.and_then(|it| view.trial(pod, it)).is_some_and(|it| !it.has_passed);
            let pod = view.pods_of(id).filter(is_on_trial).min_by_key(|pod| pod.is_ready)?;
            Some(format!("pod {} is on trial{}", pod.name, if pod.is_ready { "" } else { ", and is not Ready" }))
        };
        let (state, message) = match (template.and_then(halt), view.readings.get(id).map(|it| &it.content)) {
            (Some(halt), _) => (State::Halted, halt.why()),
            (_, Some(Err(why))) => (State::Stale, why.clone()),
            (_, Some(Ok(_))) if template.is_some_and(|it| it.attempt.is_some()) => (
                State::Progressing,
                obstacles.get(id).map(|obstacle| obstacle.why.clone()).or_else(awaited).unwrap_or_default(),
            ),
            _ => (State::Current, String::new()),
        };
        let (stable, latest) = (template.and_then(|it| it.stable), template.map(|it| it.latest));
        Summary { state, stable, latest, pods: count.clone(), message }
    };
    let is_wanted = |id: &&String| view.pods_of(id).any(|pod| pod.is_live() && !pod.is_being_replaced);
    let rank = |template: &&Template| (view.readings.contains_key(&template.id), template.replaced_by.is_none());
    let last = || record.templates.iter().max_by_key(rank).map(|it| of(&it.id));
    let worst = view.readings.keys().filter(is_wanted).map(|id| of(id)).max_by_key(|it| (it.state, it.latest));
    worst.or_else(last).unwrap_or_default()
}

pub(super) fn notices(record: &Record, view: &View) -> Vec<Notice> {
    let mut notices = Vec::new();
    let mut add = |reason, key, message, pod| notices.push(Notice { reason, key, message, pod });
    if view.pods.iter().any(|pod| pod.is_live() && pod.assignment.is_some() && view.assignment(pod).is_none()) {
        let message =
            "The record of its revisions was lost, and starts again. Running pods keep their files until their turn";
        add("ConfigRecordLost", String::new(), message.into(), None);
    }
    for (id, reading) in view.readings {
        if let Err(why) = &reading.content {
            let message = format!("Its configuration cannot be recorded, so running pods keep what they have: {why}");
            add("ConfigCopyFailed", format!("{:?}", reading.versions), message, None);
        }
        let Some(template) = record.template(id) else { continue };
        if let Some(stable) = template.stable.filter(|stable| record.is_lost(*stable, view.copies)) {
            let message = format!(
                "A copy of the stable revision {stable} has been deleted. New pods get the latest, or wait if that is halted"
            );
            add("ConfigRevisionLost", stable.to_string(), message, None);
        }
        for halt in &template.halts {
            let key = format!("{} {}", halt.revision, halt.since);
            let message =
                format!("A change to its configuration is halted, since {}. {}", halt.why(), halt.advice(view));
            add("ConfigRolloutHalted", key.clone(), message, None);
            let has_undone = |pod: &&Member| {
                pod.presence == Presence::Present
                    && view.assignment(pod).is_some_and(|it| it.undone == Some(halt.revision))
            };
            let was_written = !matches!(halt.cause, Cause::Failure(Failure { is_invalid: true, .. }));
            for pod in view.pods_of(id).filter(has_undone).filter(|_| was_written) {
                let message = format!("the pod gets its last good content back, since {}", halt.why());
                add("RolledBack", format!("{key} {}", pod.uid), message, Some((pod.name.clone(), pod.uid.clone())));
            }
        }
    }
    notices
}
