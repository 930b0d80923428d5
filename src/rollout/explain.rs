//! A decision in words: for each pod's condition, and for the ConfigRollout's columns.

use serde::{Deserialize, Serialize};

use super::{
    Assignment, Member, Number, Record, Role, View, mark,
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
    /// A revision is due, and no further pod gets it.
    Paused,
    /// The sources cannot be copied.
    Stale,
    Halted,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub state: State,
    /// The id of the one that this is about.
    pub template: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stable: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest: Option<Number>,
    /// How many have the latest, of how many.
    pub pods: String,
    /// Where pods are replaced: whether some have yet to be Ready on what they are to have.
    #[serde(rename = "isReplacing", skip_serializing_if = "std::ops::Not::not")]
    pub is_replacing: bool,
    pub message: String,
}

impl Cause {
    pub(super) fn why(&self) -> String {
        match self {
            Cause::Failure(Failure { pod, why, .. }) => {
                format!("pod {pod} failed its trial: {}", why.trim_end_matches('.'))
            }
            Cause::Undo => Cause::UNDO.into(),
            Cause::Request => "somebody ran csi-projector undo".into(),
        }
    }
}

impl Halt {
    pub(super) fn advice(&self) -> String {
        let sources = Vec::from_iter(self.sources.iter().take(3).map(String::as_str)).join(" or ");
        format!("Correct {sources}; or run csi-projector resume to try it again, or promote to push it through")
    }
}

/// The halt to show. While a later edit may yet be the fix, there is none.
pub(super) fn halt(template: &Template) -> Option<&Halt> {
    template.halts.last().filter(|_| !(template.owes_a_retry() && template.attempt.is_some()))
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
        (reason, format!("{what}, since {}{lost}. {}", halt.cause.why(), halt.advice()))
    } else if it.revision == Some(template.latest) {
        if it.revision == template.stable || (it.has_passed && template.bake(view).is_none()) {
            (Reason::Current, String::new())
        } else {
            let stage =
                if it.has_passed { "has passed here, and is stable after its bake" } else { "is on trial in this pod" };
            (Reason::Pending, format!("revision {} {stage}{}", template.latest, pod.about_checks()))
        }
    } else if view.spec.paused {
        waits("csi-projector resume, since the rollout is paused")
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
            let readiness = if pod.is_ready { "" } else { ", and is not Ready" };
            Some(format!("pod {} is on trial{readiness}{}", pod.name, pod.about_checks()))
        };
        let baking = || {
            let ends = template.and_then(|it| it.bake_ends(it.attempt.as_ref()?, view))?;
            let trouble = view.pods_of(id).map(Member::about_checks).max().unwrap_or_default();
            Some(format!("it bakes until {ends:.0}{trouble}"))
        };
        let has_attempt = template.is_some_and(|it| it.attempt.is_some());
        let (state, message) = match (template.and_then(halt), view.readings.get(id).map(|it| &it.content)) {
            (Some(halt), _) => (State::Halted, halt.cause.why()),
            (_, Some(Err(why))) => (State::Stale, why.clone()),
            (_, Some(Ok(_))) if has_attempt && view.spec.paused => {
                (State::Paused, "it is paused; run csi-projector resume to go on".into())
            }
            (_, Some(Ok(_))) if has_attempt => {
                let obstacle = obstacles.get(id).map(|obstacle| obstacle.why.clone());
                // The pod on trial is the usual obstacle, and its checks may say why.
                let on_trial = awaited().filter(|awaited| obstacle.as_ref().is_none_or(|why| awaited.starts_with(why)));
                (State::Progressing, on_trial.or(obstacle).or_else(baking).unwrap_or_default())
            }
            _ if view.spec.paused => (State::Current, "paused: the next change waits for csi-projector resume".into()),
            _ => (State::Current, String::new()),
        };
        let (stable, latest) = (template.and_then(|it| it.stable), template.map(|it| it.latest));
        Summary { state, template: id.into(), stable, latest, pods: count.clone(), is_replacing: false, message }
    };
    let is_wanted = |id: &&String| view.pods_of(id).any(|pod| pod.is_live() && !pod.is_being_replaced);
    let rank = |template: &&Template| (view.readings.contains_key(&template.id), template.replaced_by.is_none());
    let last = || record.templates.iter().max_by_key(rank).map(|it| of(&it.id));
    let worst = view.readings.keys().filter(is_wanted).map(|id| of(id)).max_by_key(|it| (it.state, it.latest));
    worst.or_else(last).unwrap_or_default()
}
