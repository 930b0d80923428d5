//! The ten rules, each held against what really happened and not against what the controller saw.

use std::collections::{BTreeMap, BTreeSet};

use super::world::{DEADLINE, LAG, PROBES, Pod, SOURCES, World};
use crate::rollout::{
    Assignment, Member, Presence, Record, Role,
    record::{Cause, Template},
};

/// For a write that is lost a few times in a row, and a driver that is slow as often.
const SLACK: i64 = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    NewPodsGetTheStable = 1,
    FewAtATime,
    APassNeedsEvidence,
    AFaultFails,
    BrokenPodsGoAtOnce,
    AllAreJudged,
    GoingBackDoesNotWait,
    AHaltStrandsNothing,
    AVerdictHoldsForItsSpec,
    AHaltLasts,
    AGoodEditFinishes,
}

pub type Broken = (Rule, String);

#[derive(Default)]
pub struct Memory {
    /// The templates that have been new, or without pods, since their last verdict.
    may_start_on_latest: BTreeSet<String>,
    /// By rule and pod: since when something has been due.
    due: BTreeMap<(u8, String), i64>,
    /// By pod: how often it had been disturbed when its trial began, and when that was.
    trials: BTreeMap<String, (u32, i64)>,
    /// By template, source and value: how often it was halted since that was written.
    halts: BTreeMap<(String, usize, i64), u32>,
}

impl World {
    pub fn broken(&self, rule: Rule, what: &str) -> Broken {
        let pod = |pod: &Pod| {
            let it = pod.shown.assignment.as_ref().map(|it| (it.revision, it.role, it.has_passed, it.start));
            format!(
                "\n  {} {} {:?} {it:?} ready {} down {:?}",
                pod.shown.name, pod.shown.blueprint.id, pod.files, pod.shown.is_ready, pod.really_down_since
            )
        };
        let pods: String = self.pods.iter().map(pod).collect();
        let (now, sources, values) = (self.now, self.sources, &self.values);
        let templates: BTreeSet<_> = self.pods.iter().map(|pod| format!("\n{:?}", self.template_of(pod))).collect();
        let templates = String::from_iter(templates);
        (rule, format!("at {now}, {what}; sources {sources:?} of {values:?}{pods}{templates}"))
    }

    fn require(&self, rule: Rule, holds: bool, what: &str) -> Result<(), Broken> {
        if holds { Ok(()) } else { Err(self.broken(rule, what)) }
    }

    fn template_of(&self, pod: &Pod) -> Option<&Template> {
        self.record.template(&pod.shown.blueprint.id)
    }

    fn is_heard(&self, pod: &Pod, for_seconds: i64) -> bool {
        self.nodes[pod.node].alive_since <= self.now - for_seconds
    }

    /// Just before it lands.
    pub fn check_assignment(&mut self, place: usize, next: &Assignment) -> Result<(), Broken> {
        let (now, pod) = (self.now, &self.pods[place]);
        let (name, shown) = (&pod.shown.name, pod.shown.assignment.as_ref());
        let Some(template) = self.template_of(pod) else { return Ok(()) };
        let is_new = shown.is_none_or(|it| it.serial != next.serial);
        let is_replaced = pod.shown.blueprint != self.template;

        if template.stable.is_some() && next.role != Role::Exempt {
            let is_excused = self.memory.may_start_on_latest.contains(&template.id) && template.halts.is_empty();
            self.require(Rule::NewPodsGetTheStable, next.start == template.stable || is_excused, name)?;
        }
        if shown.is_none() && self.record.templates.iter().all(|it| it.id == template.id || it.spec != template.spec) {
            let is_right = template.stable.is_some() || self.files_of(next.start) == Some(self.sources);
            self.require(Rule::AVerdictHoldsForItsSpec, is_right, "a new spec does not start on the latest")?;
        }
        if is_new && matches!(next.role, Role::Trial | Role::Exempt) {
            self.require(Rule::AVerdictHoldsForItsSpec, !is_replaced, "a pod that is being replaced starts a trial")?;
        }
        if is_new && next.role == Role::Exempt {
            let was_down = pod.steady_at <= now - 55;
            self.require(
                Rule::BrokenPodsGoAtOnce,
                was_down || !self.is_heard(pod, 60),
                "a pod that was well counts as broken",
            )?;
        }
        if is_new && next.role == Role::Trial {
            let others =
                self.pods.iter().filter(|other| other.shown.name != *name && other.shown.presence == Presence::Present);
            let is_on_trial =
                |it: &Assignment| it.role == Role::Trial && it.revision == next.revision && !it.has_passed;
            let since = template.attempt.as_ref().map_or(0, |it| it.since.as_second() - 1_000_000);
            let is_down = |other: &Pod| {
                let is_exempt = other.shown.assignment.as_ref().is_some_and(|it| it.role == Role::Exempt);
                let is_recent =
                    |at: i64| other.steady_at > since.min(now - 55) && at > now - DEADLINE + 5 && at < now - LAG - 1;
                other.really_down_since.is_some_and(is_recent)
                    && self.is_heard(other, DEADLINE)
                    && !is_exempt
                    && other.shown.restarts < 5
            };
            let in_the_way = others.clone().filter(|it| is_down(it) || self.is_first_trial(it, is_on_trial)).count();
            self.require(Rule::FewAtATime, in_the_way < self.max_unavailable, name)?;
            let goes_first = |other: &&Pod| {
                other.shown.ordinal > pod.shown.ordinal
                    && other.really_ready_since.is_some_and(|since| since < now - 15)
                    && self.is_heard(other, 15)
                    && other.shown.blueprint == pod.shown.blueprint
                    && other.shown.assignment.as_ref().is_some_and(|it| it.role == Role::Stable)
                    && template.attempt.as_ref().is_some_and(|it| !it.turns.contains(&other.shown.uid))
            };
            self.require(Rule::FewAtATime, others.filter(goes_first).count() == 0, "a lower ordinal goes first")?;
        }
        if is_new && next.role == Role::Returning && next.is_restarting {
            let is_restarting = |other: &&Pod| {
                other.shown.assignment.as_ref().is_some_and(|it| it.role == Role::Returning && it.is_restarting)
                    && other.files_since + 2 > now
                    && other.down_until > now
                    && other.disturbed_at < now - SLACK
            };
            let others = self.pods.iter().filter(is_restarting).count();
            self.require(Rule::GoingBackDoesNotWait, others <= self.max_unavailable, "too many restart at once")?;
        }
        if next.has_passed && shown.is_none_or(|it| !it.has_passed) {
            let has_evidence = pod.files == self.files_of(next.revision)
                && pod.files_since <= now - PROBES
                && pod.shown.readiness_since <= Some(super::world::time(now - PROBES))
                && (self.is_heard(pod, PROBES) || self.nodes[pod.node].down_until > now)
                && pod.files.is_some_and(|files| self.fault(files, pod.spec).is_none());
            self.require(Rule::APassNeedsEvidence, has_evidence, name)?;
            self.memory.trials.entry(name.clone()).and_modify(|(_, since)| *since = -1);
        }
        if is_new {
            self.memory.trials.insert(name.clone(), (pod.disturbances, now));
        }
        Ok(())
    }

    /// A pod that has passed and then lapses is on trial again, which exposes no further pod.
    fn is_first_trial(&self, pod: &Pod, is_on_trial: impl Fn(&Assignment) -> bool) -> bool {
        pod.shown.assignment.as_ref().is_some_and(is_on_trial)
            && self.memory.trials.get(&pod.shown.name).is_some_and(|(_, since)| *since >= 0)
            && self.is_heard(pod, 5)
    }

    pub fn check_record(&mut self, before: &Record, seen: &[&Member]) -> Result<(), Broken> {
        let has_no_pods = seen.iter().all(|pod| pod.assignment.is_none());
        for template in self.record.templates.clone() {
            let earlier = before.template(&template.id);
            let pods = || self.pods.iter().filter(|pod| pod.shown.blueprint.id == template.id);
            let spec = template.spec.parse().unwrap();
            if let Some(earlier) = earlier.filter(|it| it.stable != template.stable) {
                let is_good = self.files_of(template.stable).is_some_and(|files| self.fault(files, spec).is_none());
                self.require(Rule::AVerdictHoldsForItsSpec, is_good, "what is stable is bad")?;
                let lacks_a_pass = |pod: &&Pod| {
                    let is_done =
                        |it: &Assignment| it.revision == template.stable && (it.has_passed || it.role != Role::Trial);
                    pod.shown.assignment.as_ref().is_some_and(|it| !is_done(it))
                        && self.is_heard(pod, 60)
                        && pod.disturbed_at < self.now - SLACK
                };
                self.require(
                    Rule::AllAreJudged,
                    earlier.stable.is_none() || pods().filter(lacks_a_pass).count() == 0,
                    "it is stable too soon",
                )?;
            }
            let sources_of = |halt: &crate::rollout::record::Halt| {
                Vec::from_iter((0..3).filter(|it| halt.sources.contains(SOURCES[*it])))
            };
            for halt in earlier.iter().flat_map(|it| &it.halts) {
                let halted_at = halt.since.as_second() - 1_000_000;
                let is_untouched = sources_of(halt).into_iter().all(|source| self.edited_at[source] < halted_at - 1);
                let is_stable = earlier.is_some_and(|it| it.stable != template.stable);
                self.require(
                    Rule::AHaltLasts,
                    !is_untouched || is_stable || !template.halts.is_empty(),
                    "a halt has ended",
                )?;
            }
            let is_new = |halt: &&crate::rollout::record::Halt| {
                halt.since == super::world::time(self.now) && pods().next().is_some()
            };
            let mut counts = Vec::new();
            for halt in template.halts.iter().filter(is_new) {
                let Cause::Failure(failure) = &halt.cause else { continue };
                let Some(pod) = pods().find(|pod| pod.shown.name == failure.pod) else { continue };
                let role = pod.shown.assignment.as_ref().map(|it| it.role);
                self.require(Rule::BrokenPodsGoAtOnce, role != Some(Role::Exempt), "a broken pod has failed")?;
                let at_start = self.memory.trials.get(&failure.pod).map_or(0, |(disturbances, _)| *disturbances);
                let is_excused = pod.disturbances - at_start > 1
                    || (pod.disturbed_at > self.now - DEADLINE && pod.disturbances > 1)
                    || !self.is_heard(pod, DEADLINE);
                let is_bad = self.files_of(Some(halt.revision)).is_some_and(|files| self.fault(files, spec).is_some());
                self.require(
                    Rule::AFaultFails,
                    is_bad || is_excused,
                    &format!("a good edit is halted: {}", failure.why),
                )?;
                if let [source] = sources_of(halt)[..] {
                    counts.push((template.id.clone(), source, self.edited_at[source]));
                }
            }
            for key in counts {
                *self.memory.halts.entry(key.clone()).or_default() += 1;
                self.require(
                    Rule::AHaltStrandsNothing,
                    self.memory.halts[&key] <= 2,
                    "it is tried again more than once",
                )?;
            }
            if earlier.is_none() || has_no_pods {
                self.memory.may_start_on_latest.insert(template.id);
            } else if template.attempt.is_none() {
                self.memory.may_start_on_latest.remove(&template.id);
            }
        }
        Ok(())
    }

    /// What must happen within a time, for as long as the controller runs and the node is heard.
    pub fn check_each_second(&mut self) -> Result<(), Broken> {
        let before = std::mem::take(&mut self.memory.due);
        let mut due = BTreeMap::new();
        for pod in self.pods.iter().filter(|pod| self.now >= self.controller_back_at && self.is_heard(pod, 0)) {
            let (Some(template), Some(it)) = (self.template_of(pod), &pod.shown.assignment) else { continue };
            let is_bad = pod.files.is_some_and(|files| self.fault(files, pod.spec).is_some());
            let is_tried = it.revision == template.candidate();
            let edited_at = template.attempt.as_ref().map(|it| it.since.as_second() - 1_000_000);
            let was_broken = it.role != Role::Returning
                && pod.really_down_since.zip(edited_at).is_some_and(|(down, edit)| down + 65 < edit);
            let pace = if self.restarts_on_reload > 0 { DEADLINE * 6 } else { 0 };
            let limits = [
                (
                    Rule::AFaultFails,
                    is_bad && is_tried && it.role == Role::Trial && self.restarts_on_reload == 0,
                    PROBES + 5,
                ),
                (
                    Rule::BrokenPodsGoAtOnce,
                    was_broken
                        && !is_tried
                        && pod.shown.blueprint == self.template
                        && pod.files.is_some()
                        && self.is_heard(pod, 200),
                    0,
                ),
                (
                    Rule::GoingBackDoesNotWait,
                    !template.halts.is_empty()
                        && template.stable.is_some()
                        && !is_tried
                        && it.revision != template.stable,
                    pace,
                ),
            ];
            for (rule, _, limit) in limits.into_iter().filter(|(_, is_due, _)| *is_due) {
                let key = (rule as u8, format!("{} {}", pod.shown.name, it.serial));
                let since = before.get(&key).copied().unwrap_or(self.now);
                self.require(rule, self.now - since <= limit + SLACK, &format!("{} is overdue", pod.shown.name))?;
                due.insert(key, since);
            }
        }
        self.memory.due = due;
        Ok(())
    }
}
