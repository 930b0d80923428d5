//! From each pod's judgement to whether the wait is over. Pure.

use std::collections::BTreeSet;

use super::{
    choice::{Outlook, Scope},
    judge::{Judgement, Outcome},
};
use crate::rollout::Number;

#[derive(Debug, PartialEq)]
pub enum Ending {
    Passed(String),
    Failed(Vec<String>),
}

#[derive(Debug, Default)]
pub struct Tally {
    pub ending: Option<Ending>,
    pub current: usize,
    pub awaited: usize,
    /// What is still waited for.
    pub waiting: Vec<String>,
    /// Set if every pod is current and Ready, and some have yet to stay so.
    pub summary_so_far: Option<String>,
}

pub(super) struct Judged<'a> {
    pub name: &'a str,
    pub revision: Option<Number>,
    pub judgement: Judgement,
    /// Whether its workload is about to replace it, which may be the very fix for its failure.
    pub is_outdated: bool,
}

impl Judged<'_> {
    fn describe(&self) -> String {
        let revision = self.revision.map(|number| format!(" (serves revision {number})")).unwrap_or_default();
        format!("pod {}{revision}: {}: {}", self.name, self.judgement.state, self.judgement.message)
    }
}

impl Tally {
    pub(super) fn waiting_for(what: String) -> Self {
        Self { waiting: vec![what], ..Self::default() }
    }

    pub(super) fn ended(ending: Ending) -> Self {
        Self { ending: Some(ending), ..Self::default() }
    }

    pub(super) fn of(pods: &[Judged], scope: &Scope) -> Self {
        let with = |outcome| pods.iter().filter(move |pod| pod.judgement.outcome == outcome);
        let failures: Vec<_> = with(Outcome::Failed).filter(|pod| !pod.is_outdated).map(Judged::describe).collect();
        if !failures.is_empty() {
            return Self::ended(Ending::Failed(failures));
        }
        let settling = with(Outcome::Settling).count();
        let current = with(Outcome::Current).count() + settling;
        let waiting: Vec<_> = with(Outcome::Waiting).chain(with(Outcome::Failed)).map(Judged::describe).collect();
        if !waiting.is_empty() {
            return Self { current, awaited: current + waiting.len(), waiting, ..Self::default() };
        }
        let others = with(Outcome::NoVolumes).count();
        let more = if others > 0 { format!("; {others} more have no volume of the driver's") } else { String::new() };
        let revisions =
            pods.iter().filter(|pod| pod.judgement.outcome != Outcome::Ending).filter_map(|pod| pod.revision);
        let revisions: Vec<_> = BTreeSet::from_iter(revisions).iter().map(Number::to_string).collect();
        let revisions =
            if revisions.is_empty() { String::new() } else { format!("revision {}: ", revisions.join(" and ")) };
        let summary = format!("{revisions}{current} of {current} pods are current{more}");
        let dead: Vec<_> = with(Outcome::Dead).map(Judged::describe).collect();
        let title = &scope.title;
        match (current, others, scope.outlook) {
            (1.., ..) if current + others < scope.replicas => Self::waiting_for(format!(
                "{title} has {} of {} pods; see its events",
                current + others,
                scope.replicas
            )),
            (1.., ..) | (.., None) if let Some(why) = scope.unfinished() => Self::waiting_for(why),
            _ if settling > 0 => Self {
                summary_so_far: Some(summary),
                ..Self::waiting_for("every pod has the change; watching that they stay Ready".into())
            },
            (1.., ..) => Self::ended(Ending::Passed(summary)),
            (_, 0, Some(Outlook::Pods { .. })) => Self::waiting_for(format!("{title} has no pod yet")),
            (_, _, Some(Outlook::Pods { ask_for_the_driver: true })) => {
                Self::waiting_for(format!("{title} has no pod of its latest template yet"))
            }
            (_, _, None | Some(Outlook::Unstated)) if !dead.is_empty() => Self::ended(Ending::Failed(dead)),
            (_, 1.., _) => Self::ended(Ending::Failed(vec![format!(
                "no pod of {title} has a volume of the driver's; adopt one, or check --driver-name"
            )])),
            (_, _, None) if pods.is_empty() => {
                Self::ended(Ending::Failed(vec![format!("there is no pod of {title}; check that, and --namespace")]))
            }
            _ => Self::ended(Ending::Passed(format!("{title} has no pod that runs"))),
        }
    }
}
