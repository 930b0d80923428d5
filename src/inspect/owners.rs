//! The workloads behind a selection of pods. Only they can tell that some pods are yet to come.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{
    Session,
    choice::Scope,
    session::{JSON, code},
};
use crate::{
    model::{Pod, Selector},
    rollout::restart::KINDS,
};

/// By name, such as `Deployment/web`: each that has a chosen pod, or whose next pod would be chosen.
/// A kind that the user may not list is left out, with a note.
pub(super) async fn read(
    selection: &Scope,
    pods: &[&Pod],
    session: &Session,
    driver: &str,
    notes: &mut Vec<String>,
) -> anyhow::Result<BTreeMap<String, Scope>> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<Value>,
    }
    let selector = Selector::parse(&selection.labels);
    let mut owners = BTreeMap::new();
    for kind in KINDS {
        let word = kind.to_lowercase();
        let path = format!("/apis/apps/v1/namespaces/{}/{word}s", session.namespace);
        let items = match session.get(&path, JSON).await {
            Ok(List { items }) => items,
            Err(error) if code(&error) == Some(403) => {
                let why = session.explain(error, "list", &format!("{word}s"));
                notes.push(format!("pods that are yet to be made are not waited for, since {why}"));
                continue;
            }
            Err(error) => return Err(session.explain(error, "list", &format!("{word}s"))),
        };
        for mut object in items {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            let (title, workload) = (format!("{word}/{name}"), format!("{kind}/{name}"));
            let labels = BTreeMap::deserialize(&object["spec"]["template"]["metadata"]["labels"]).unwrap_or_default();
            let is_chosen = selector.as_ref().is_some_and(|selector| selector.matches(&labels))
                || pods.iter().any(|pod| pod.metadata.workload() == workload);
            if is_chosen {
                let is_labelled = selection.is_labelled;
                let mut owner = Scope { title, workload: Some(workload.clone()), is_labelled, ..Scope::default() };
                // A list's items have no kind.
                object["kind"] = kind.into();
                owner.update(&object, driver);
                owners.insert(workload, owner);
            }
        }
    }
    Ok(owners)
}
