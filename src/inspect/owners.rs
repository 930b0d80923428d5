//! The workloads behind a selection of pods. Only they can tell that a new template has yet to reach the pods.

use std::collections::BTreeSet;

use super::{
    Session,
    choice::Scope,
    session::{JSON, code},
};
use crate::{model::names, rollout::restart::KINDS};

#[derive(Default)]
pub(super) struct Problems {
    pub notes: Vec<String>,
    /// Whether a workload that has never been read may be readable later.
    pub is_incomplete: bool,
}

/// Reads each of `workloads` that is new, and with `again` those that were replacing their pods.
pub(super) async fn read(
    scope: &mut Scope,
    workloads: BTreeSet<String>,
    again: bool,
    session: &Session,
    driver: &str,
) -> Problems {
    let mut problems = Problems::default();
    let rolling = scope.owners.iter().filter(|(_, it)| again && it.is_rolling).map(|(name, _)| name.clone());
    let due = Vec::from_iter(workloads.into_iter().filter(|it| !scope.owners.contains_key(it)).chain(rolling));
    for workload in due {
        let is_readable = |(kind, name): &(&str, &str)| KINDS.contains(kind) && names::object(name).is_ok();
        let Some((kind, name)) = workload.split_once('/').filter(is_readable) else { continue };
        let kind = kind.to_lowercase();
        let mut owner = Scope {
            title: format!("{kind}/{name}"),
            workload: Some(workload.clone()),
            is_labelled: scope.is_labelled,
            ..Scope::default()
        };
        match session.get(&format!("/apis/apps/v1/namespaces/{}/{kind}s/{name}", session.namespace), JSON).await {
            Ok(object) => owner.update(&object, driver),
            Err(error) if code(&error) == Some(404) => {}
            Err(error) if code(&error) == Some(403) => {
                let why = session.explain(error, "get", &format!("{kind}s"));
                problems.notes.push(format!("a new pod template is not waited for, since {why}"));
            }
            // The watch of the pods tells of an outage.
            Err(_) => {
                problems.is_incomplete |= !scope.owners.contains_key(&workload);
                continue;
            }
        }
        scope.owners.insert(workload, owner);
    }
    problems
}
