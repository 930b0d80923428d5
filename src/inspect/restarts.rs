//! What `status` and `wait` know of pods with `restart`. They have no condition, so their ConfigRollout has the word.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    ConfigRollout, Ending, Observed, Readings, Session, Tally,
    choice::{Outlook, Scope},
    judge::{Judgement, Outcome},
    readings::Comparison,
    rollouts,
};
use crate::{
    model::SourceVersion,
    rollout::{Mode, State, Summary},
};

#[derive(Default)]
pub(super) struct Restarts {
    /// Those that are about their workload's latest template.
    by_workload: BTreeMap<String, ConfigRollout>,
    /// The workloads that have one at all, as far as the user may see. `None` until that has been asked.
    pub recorded: Option<BTreeSet<String>>,
}

impl Restarts {
    pub async fn read<'a>(
        session: &Session,
        driver: &str,
        scope: &Scope,
        pods: impl Iterator<Item = &'a Observed>,
    ) -> anyhow::Result<Self> {
        let mut workloads: Vec<_> = pods.filter(|it| it.restarts).map(|it| it.pod.metadata.workload()).collect();
        workloads.extend(scope.workload.clone().filter(|_| scope.restarts));
        if workloads.is_empty() {
            return Ok(Self::default());
        }
        let is_outdated = |it: &ConfigRollout| {
            let generation = it.status.record.restart.as_ref().map(|it| it.generation);
            let scope = scope.of(&it.status.workload);
            Some(&it.status.workload) == scope.workload.as_ref() && generation < Some(scope.generation)
        };
        let mut found = rollouts::list(session, driver).await?;
        found.retain(|it| it.status.mode == Mode::Restart && workloads.contains(&it.status.workload));
        let recorded = Some(found.iter().map(|it| it.status.workload.clone()).collect());
        found.retain(|it| !is_outdated(it));
        Ok(Self { by_workload: found.into_iter().map(|it| (it.status.workload.clone(), it)).collect(), recorded })
    }

    pub fn sources(&self) -> Vec<SourceVersion> {
        self.by_workload.values().flat_map(ConfigRollout::latest_versions).collect()
    }

    /// These may be why there is no pod to tell of it.
    pub fn troubles(&self) -> impl Iterator<Item = String> {
        let stale = self.by_workload.values().filter(|it| it.status.summary.state == State::Stale);
        stale.map(|it| format!("{}: {}", it.status.workload, it.status.summary.message))
    }

    /// Whether the controller will do nothing about a crash of the pod: it has the latest, with no other to go back to.
    pub fn is_final(&self, Observed { pod, pin, .. }: &Observed) -> bool {
        self.by_workload.get(&pod.metadata.workload()).zip(pin.as_ref()).is_some_and(
            |(ConfigRollout { status, .. }, pin)| {
                let Summary { stable, latest, .. } = status.summary;
                pin.has(status.record.content(latest)) && (stable.is_none() || stable == latest)
            },
        )
    }

    /// For a workload that wants no pods, since those that it gets later would not have a halted change.
    pub fn tally_without_pods(&self, scope: &Scope, readings: &Readings) -> Option<Tally> {
        let workload = scope.workload.as_ref().filter(|_| scope.restarts && scope.outlook == Some(Outlook::NoPods))?;
        if self.recorded.as_ref().is_some_and(|recorded| !recorded.contains(workload)) {
            return None;
        }
        let judgement = self.record_of(workload, readings).err().filter(|it| it.state != "Stale")?;
        let why = format!("{}: {}", scope.title, judgement.message);
        Some(match judgement.outcome {
            Outcome::Failed => Tally::ended(Ending::Failed(vec![why])),
            _ => Tally::waiting_for(why),
        })
    }

    /// For a pod with `restart`. `None` if it has what its sources hold.
    pub fn judge(&self, observed: &Observed, readings: &Readings, driver: &str) -> Option<Judgement> {
        let pod = &observed.pod;
        if observed.pin.is_none() {
            let fix = "replace the pod, and if that does not help, check the chart value controller.namespaces";
            return Some(judged(Outcome::Failed, "NotAdopted", format!("it was made without a revision; {fix}")));
        }
        let rollout = match self.record_of(&pod.metadata.workload(), readings) {
            Ok(rollout) => rollout,
            Err(judgement) => return Some(judgement),
        };
        let summary = &rollout.status.summary;
        let is_of_newest = observed.template() == Some(&summary.template);
        match summary.state {
            State::Current if is_of_newest && rollout.revision_in(pod, driver) == summary.latest => None,
            State::Current => Some(judged(Outcome::Waiting, "Held", "it waits to be replaced")),
            _ => Some(judged(Outcome::Waiting, "Pending", &summary.message)),
        }
    }

    /// Or what holds for all of the workload's pods, whatever they have.
    fn record_of(&self, workload: &str, readings: &Readings) -> Result<&ConfigRollout, Judgement> {
        let behind =
            |what: &str| judged(Outcome::Waiting, "Behind", format!("the controller has yet to record {what}"));
        let rollout = self.by_workload.get(workload).ok_or_else(|| behind("its workload's latest template"))?;
        let Summary { state, message, .. } = &rollout.status.summary;
        let unrecorded = rollout.latest_versions().into_iter().find(|it| readings.compare(it) != Comparison::UpToDate);
        match (state, unrecorded) {
            (State::Stale, _) => Err(judged(Outcome::Waiting, "Stale", message)),
            (_, Some(source)) => Err(behind(&format!("the latest {}", source.name))),
            (State::Halted, _) => {
                Err(judged(Outcome::Failed, "Halted", format!("the change is halted, since {message}")))
            }
            _ => Ok(rollout),
        }
    }
}

fn judged(outcome: Outcome, state: &str, message: impl Into<String>) -> Judgement {
    Judgement { outcome, state: state.into(), message: message.into() }
}
