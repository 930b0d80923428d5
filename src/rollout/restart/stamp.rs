//! The one annotation that the controller writes in a workload's template, so that its pods are replaced.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Answer, RestartRecord, Start, View, workload::PodTemplate};
use crate::rollout::{Number, Record, Template, differences, record::Cause};

/// A release changes the template just after the sources, and its rollout then serves. With a checksum it is sure to.
const AWAIT_RELEASE: Duration = Duration::from_secs(5);
const AWAIT_CHECKSUM: Duration = Duration::from_secs(15);
/// Kubernetes tries a refused pod again after as long as it has been refused, unless the workload changes.
const LONG_REFUSAL: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stamp {
    /// `None` removes the annotation.
    pub value: Option<String>,
    /// The id of the template that it is to change, and what the next is to have.
    pub(super) from: String,
    pub(super) revision: Number,
    /// If so it is not written again, whatever becomes of it.
    pub is_written: bool,
}

impl Stamp {
    /// Whether it was written and taken off again, or never took.
    pub(super) fn is_removed(&self, view: &View) -> bool {
        self.is_written && self.from == view.workload.current && self.value != view.workload.stamp
    }
}

/// For a stamp that was removed before its template was ever seen.
pub(super) fn hold_if_removed(template: &mut Template, record: &Record, state: &RestartRecord, view: &View) {
    let stamp = state.stamp.as_ref().filter(|it| it.is_removed(view) && view.workload.is_settled);
    if let Some(stamp) = stamp.filter(|it| Some(it.revision) == template.candidate() && template.stable.is_some()) {
        let sources = differences(record.content(stamp.revision), record.content(template.stable));
        template.hold(sources, &Cause::Undo, view.now);
    }
}

/// Leaves a stamp that is not written in `state` if one is due.
pub(super) fn plan(
    record: &Record,
    state: &mut RestartRecord,
    before: &BTreeMap<String, Start>,
    copies: &HashSet<String>,
    view: &View,
) {
    let earlier = state.stamp.take();
    let Some((current, template)) = view.current().zip(record.template(&state.current)) else { return };
    let Some(target) = template.target() else { return };
    let id = &template.id;
    let is_for_now = |it: &Stamp| it.from == *id && it.revision == target;
    let earlier = earlier.map(|it| Stamp { is_written: it.is_written || it.value == view.workload.stamp, ..it });
    // One from another template still tells of a return to that.
    state.stamp =
        earlier.clone().filter(|it| it.is_written && (it.from != *id || is_for_now(it) || !view.workload.is_settled));
    // No template could give its pods a revision that is lost, and each would only lead to the next.
    let Some(start) = state.start(id).filter(|_| !record.is_lost(target, copies)) else { return };

    let was_long_refused = before
        .get(id)
        .is_some_and(|it| matches!(it.answer, Answer::Refusal { since, .. } if since + LONG_REFUSAL <= view.now));
    let is_due = start != target
        || view.pods_of(id).any(|pod| !pod.pin.has(record.content(target)))
        || (was_long_refused && view.pods_of(id).next().is_none() && view.workload.replicas > 0);
    let delay = if current.has_a_checksum { AWAIT_CHECKSUM } else { AWAIT_RELEASE };
    let must_wait = template
        .attempt
        .as_ref()
        .is_some_and(|it| view.spec.paused || (view.now < it.since + delay && !was_long_refused));
    let is_free = view.workload.is_settled && !view.workload.is_paused && !state.stamp.as_ref().is_some_and(is_for_now);
    if is_due && is_free && !must_wait {
        let new = || Stamp {
            value: value_for(record, current, target, view),
            from: id.clone(),
            revision: target,
            is_written: false,
        };
        state.stamp = Some(earlier.filter(is_for_now).unwrap_or_else(new));
    }
}

/// That of a template whose pods have the revision already, so that those stay. Otherwise the time, which
/// no template has had. It names no revision, since an edit before the template's first pod goes with it.
fn value_for(record: &Record, current: &PodTemplate, target: Number, view: &View) -> Option<String> {
    let has_it = |it: &&PodTemplate| {
        let mut pods = view.pods_of(&it.blueprint.id).peekable();
        pods.peek().is_some() && pods.all(|pod| pod.pin.has(record.content(target)))
    };
    let others = view.workload.templates.values().filter(|it| it.base == current.base && it.stamp != current.stamp);
    match others.filter(has_it).max_by_key(|it| view.pods_of(&it.blueprint.id).count()) {
        Some(template) => template.stamp.clone(),
        None => Some(format!("{:.3}", view.now)),
    }
}
