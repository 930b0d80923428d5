//! Which pods are meant: those of a workload of any kind, one pod, or a selection.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    str::FromStr,
};

use anyhow::Context;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{api::ListParams, core::Selector};
use serde::Deserialize;
use serde_json::Value;

use super::session::{JSON, METADATA, Session};
use crate::{
    config::Limits,
    model::{Metadata, Pod, Replacement, names},
    projection::Restart,
    rollout::restart::KINDS,
};

/// Every group with its resources, in one answer.
const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";

#[derive(clap::Args)]
pub struct PodChoice {
    /// Such as deployment/web, sts/db, rollout.argoproj.io/web or pod/NAME
    #[arg(value_name = "TYPE/NAME", conflicts_with = "selector")]
    pub workload: Option<WorkloadName>,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Clone, clap::Args)]
pub struct Place {
    /// The pods with these labels, such as app=web
    #[arg(long, short = 'l', value_name = "LABELS")]
    pub selector: Option<String>,
    /// By default the kubeconfig's. By itself, it means all of that namespace's pods
    #[arg(long, short, value_name = "NAME", value_parser = names::namespace)]
    pub(super) namespace: Option<String>,
    /// By default as for kubectl, or in a pod its ServiceAccount
    #[arg(long, value_name = "FILE")]
    pub(super) kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    pub(super) context: Option<String>,
}

#[derive(Clone)]
pub struct WorkloadName {
    /// In lower case, and perhaps with its group after a dot.
    kind: String,
    name: String,
}

impl FromStr for WorkloadName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once('/').ok_or("write TYPE/NAME, such as deployment/web")?;
        Ok(Self { kind: kind.to_lowercase(), name: names::object(name)? })
    }
}

impl WorkloadName {
    /// With its path.
    async fn find(&self, session: &Session) -> anyhow::Result<(String, Value)> {
        let Self { kind, name } = self;
        let (api, plural) = discover(session, kind).await?;
        let path = format!("{api}/namespaces/{}/{plural}/{name}", session.namespace);
        let workload = session.get(&path, JSON).await;
        Ok((path, workload.map_err(|error| session.explain(error, "get", &format!("{kind}/{name}")))?))
    }

    pub async fn read(&self, session: &Session) -> anyhow::Result<Value> {
        Ok(self.find(session).await?.1)
    }
}

#[derive(Default)]
pub(super) struct Scope {
    pub title: String,
    pub labels: String,
    pub fields: String,
    /// The workload's path, and what it said when it was last read. `None` unless it is a workload.
    pub path: Option<String>,
    pub outlook: Option<Outlook>,
    /// As a ConfigRollout names it, such as `Deployment/web`.
    pub workload: Option<String>,
    pub replacement: Replacement,
    /// How many pods it asks for.
    pub replicas: usize,
    /// How many it says it has.
    pub made: usize,
    pub generation: u64,
    /// Whether its template has the annotation.
    pub restarts: bool,
    /// Whether it is replacing its pods, and is of a kind that does not pause on the way.
    pub is_rolling: bool,
    /// For a selection, the workloads that its pods belong to. They are named as in `workload`.
    pub owners: BTreeMap<String, Scope>,
    /// Those with a chosen pod that runs, or will. A selection may leave out some of their pods, so they are not counted.
    pub owners_with_a_pod: BTreeSet<String>,
    /// Whether the namespace has the label that adopts its pods' volumes.
    pub is_labelled: bool,
}

/// What a workload says of the pods that are to come.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outlook {
    NoPods,
    /// It has no number of replicas, as with a Job that has begun to finish.
    Unstated,
    Pods {
        ask_for_the_driver: bool,
    },
}

impl Scope {
    /// Takes what the workload says now.
    pub fn update(&mut self, workload: &Value, driver: &str) {
        self.outlook = Some(outlook(workload, driver, self.is_labelled));
        self.replacement = Replacement::of(workload);
        self.generation = workload["metadata"]["generation"].as_u64().unwrap_or(0);
        self.restarts = Restart::of(&workload["spec"]["template"], driver, &Limits::DEFAULT).is_some();
        self.replicas = replicas(workload).unwrap_or(0) as usize;
        let status = &workload["status"];
        self.made = status["replicas"].as_u64().or(status["currentNumberScheduled"].as_u64()).unwrap_or(0) as usize;
        self.is_rolling = KINDS.iter().any(|kind| workload["kind"] == *kind)
            && self.replicas > 0
            && self.replacement != Replacement::None;
    }

    /// Whether it is neither one workload nor one pod.
    pub fn is_a_selection(&self) -> bool {
        self.path.is_none() && self.fields.is_empty()
    }

    /// What is known of the workload of one of its pods.
    pub fn of(&self, workload: &str) -> &Self {
        self.owners.get(workload).unwrap_or(self)
    }

    /// Why the pods that there are now say too little.
    pub fn unfinished(&self) -> Option<String> {
        let is_unfinished = |(name, it): &(&String, &Self)| {
            it.outlook == Some(Outlook::Pods { ask_for_the_driver: true })
                && (it.is_rolling || it.made < it.replicas || !self.owners_with_a_pod.contains(*name))
        };
        let owner = self.owners.iter().find(is_unfinished).map(|(_, it)| it);
        let it = owner.or(Some(self).filter(|it| it.is_rolling))?;
        let what = match it.replacement {
            Replacement::Due => "has no pod of its latest template",
            Replacement::Underway => "has not replaced all its pods",
            Replacement::None => "has not made all its pods",
        };
        let is_deployment = it.workload.as_ref().is_some_and(|it| it.starts_with("Deployment/"));
        Some(format!("{} {what} yet; see its {}events", it.title, if is_deployment { "ReplicaSet's " } else { "" }))
    }

    pub fn list_params(&self) -> ListParams {
        ListParams::default().labels(&self.labels).fields(&self.fields)
    }
}

impl PodChoice {
    pub fn is_given(&self) -> bool {
        self.is_narrowed() || self.place.namespace.is_some()
    }

    /// Its name, if one is named in place of a workload.
    pub(super) fn config_rollout(&self) -> Option<&str> {
        self.workload.as_ref().filter(|it| it.kind.starts_with("configrollout")).map(|it| it.name.as_str())
    }

    /// Whether it means less than a whole namespace.
    pub fn is_narrowed(&self) -> bool {
        self.workload.is_some() || self.place.selector.is_some()
    }

    pub(super) async fn resolve(&self, session: &Session, driver: &str) -> anyhow::Result<Scope> {
        // A user who may not read the namespace can still wait, for annotations alone.
        let namespace = session.get::<Value>(&format!("/api/v1/namespaces/{}", session.namespace), METADATA).await;
        let is_labelled =
            namespace.is_ok_and(|namespace| namespace["metadata"]["labels"][format!("{driver}/adopt")] == "true");
        let scope = Scope { is_labelled, ..Scope::default() };
        let Some(named @ WorkloadName { kind, name }) = &self.workload else {
            let title =
                self.place.selector.as_ref().map_or("any workload".into(), |labels| format!("the selector {labels:?}"));
            return Ok(Scope { title, labels: self.place.selector.clone().unwrap_or_default(), ..scope });
        };
        let title = format!("{kind}/{name}");
        if matches!(kind.as_str(), "po" | "pod" | "pods") {
            return Ok(Scope { title, fields: format!("metadata.name={name}"), ..scope });
        }
        let (path, workload) = named.find(session).await?;
        let labels = pod_selector(&workload).filter(|labels| !labels.is_empty());
        let labels =
            labels.with_context(|| format!("{title} does not say which pods are its own; select them with -l"))?;
        let own_title = workload["kind"].as_str().map(|kind| format!("{kind}/{name}"));
        let mut scope = Scope { title, labels, path: Some(path), workload: own_title, ..scope };
        scope.update(&workload, driver);
        Ok(scope)
    }
}

fn pod_selector(workload: &Value) -> Option<String> {
    let mut places =
        ["/spec/selector", "/status/selector", "/spec/jobTemplate/spec/template/metadata/labels"].into_iter();
    match places.find_map(|place| workload.pointer(place))? {
        Value::String(text) => Some(text.clone()),
        selector if selector.get("matchLabels").or(selector.get("matchExpressions")).is_some() => {
            Some(Selector::try_from(LabelSelector::deserialize(selector).ok()?).ok()?.to_string())
        }
        labels => Some(Selector::from_iter(BTreeMap::<String, String>::deserialize(labels).ok()?).to_string()),
    }
}

fn replicas(workload: &Value) -> Option<u64> {
    workload["spec"]["replicas"].as_u64().or(workload["status"]["desiredNumberScheduled"].as_u64())
}

fn outlook(workload: &Value, driver: &str, is_labelled: bool) -> Outlook {
    // A new DaemonSet wants no pod until its controller has counted the nodes.
    let is_uncounted = workload["kind"] == "DaemonSet" && workload["status"]["observedGeneration"].is_null();
    let has_no_outcome = ["succeeded", "failed"].iter().all(|count| workload["status"][count].is_null());
    let is_open = |conditions: &Vec<Value>| conditions.iter().all(|condition| condition["status"] != "True");
    let is_to_run = workload["kind"] == "Job"
        && workload["spec"]["suspend"] != true
        && has_no_outcome
        && workload["status"]["conditions"].as_array().is_none_or(is_open);
    match replicas(workload) {
        Some(0) if !is_uncounted => return Outlook::NoPods,
        None if !is_uncounted && !is_to_run => return Outlook::Unstated,
        _ => {}
    }
    let template = Pod::deserialize(&workload["spec"]["template"]).unwrap_or_default();
    let wish = format!("volume.{driver}/");
    let is_annotated =
        template.metadata.annotations.keys().any(|key| key.starts_with(&wish) || *key == names::restart_key(driver));
    let could_be_adopted = is_labelled && template.built_in_names().next().is_some();
    Outlook::Pods {
        ask_for_the_driver: is_annotated || could_be_adopted || template.volumes_of(driver).next().is_some(),
    }
}

#[derive(Deserialize)]
struct Groups {
    items: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: Metadata,
    /// The preferred one comes first.
    versions: Vec<GroupVersion>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupVersion {
    version: String,
    resources: Vec<Resource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Resource {
    resource: String,
    singular_resource: String,
    short_names: Vec<String>,
}

/// The path of the API that serves the kind, and the kind's name in it. As for kubectl, the first match wins.
async fn discover(session: &Session, kind: &str) -> anyhow::Result<(String, String)> {
    let (word, wanted_group) = kind.split_once('.').map_or((kind, None), |(word, group)| (word, Some(group)));
    for root in ["/api", "/apis"] {
        let groups = session.get(root, DISCOVERY).await;
        let Groups { items } = groups.map_err(|error| session.explain(error, "list", "the kinds of object"))?;
        for Group { metadata, versions } in items {
            if wanted_group.is_some_and(|wanted| wanted != metadata.name) {
                continue;
            }
            for GroupVersion { version, resources } in versions {
                let is_meant = |each: &Resource| {
                    [&each.resource, &each.singular_resource]
                        .into_iter()
                        .chain(&each.short_names)
                        .any(|name| name == word)
                };
                if let Some(found) = resources.into_iter().find(is_meant) {
                    return Ok((format!("{root}/{}/{version}", metadata.name).replace("//", "/"), found.resource));
                }
            }
        }
    }
    anyhow::bail!("the cluster has no kind of object called {kind:?}; kubectl api-resources lists them")
}
