//! A Deployment, StatefulSet or DaemonSet, with the templates that its ReplicaSets or ControllerRevisions keep.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;
use serde_json::Value;

use super::pin::query_of;
use crate::{
    config::Limits,
    model::{Pod, Replacement, names, short_digest},
    projection::Restart,
    rollout::{Blueprint, Taken, pod::REVISION_HASH},
};

const TEMPLATE_HASH: &str = "pod-template-hash";

#[derive(Default)]
pub struct Workload {
    pub reference: OwnerReference,
    pub version: String,
    pub(super) generation: u64,
    pub(super) replicas: usize,
    pub(super) is_paused: bool,
    pub(super) is_on_delete: bool,
    pub(super) partition: u64,
    /// In its own template.
    pub(super) stamp: Option<String>,
    /// The id of its newest template, with the annotation or not.
    pub current: String,
    /// Whether Kubernetes has made a template of the spec as it is now.
    pub is_settled: bool,
    /// By id, those with the annotation.
    pub templates: BTreeMap<String, PodTemplate>,
}

#[derive(Clone, Default)]
pub struct PodTemplate {
    pub blueprint: Arc<Blueprint>,
    /// Why it can have no pods.
    pub(super) fault: Option<String>,
    pub(super) owner_uid: String,
    pub(super) stamp: Option<String>,
    /// A digest of all but its stamp.
    pub(super) base: String,
    pub(super) has_a_checksum: bool,
    /// Whether Kubernetes may make pods of it.
    pub is_wanted: bool,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn stamp_of(template: &Value, driver: &str) -> Option<String> {
    template["metadata"]["annotations"][names::restarted_at_key(driver)].as_str().map(String::from)
}

/// The same for a template in its workload and where it is kept.
fn base_of(template: &Value, driver: &str) -> String {
    let without = |map: &str, key: &str| {
        let mut map = template["metadata"][map].as_object().cloned().unwrap_or_default();
        map.remove(key);
        Value::from(map)
    };
    let (labels, annotations) =
        (without("labels", TEMPLATE_HASH), without("annotations", &names::restarted_at_key(driver)));
    short_digest(&format!("{labels} {annotations} {}", template["spec"]))
}

impl Workload {
    /// The kind of object that keeps its templates, as a URL has it.
    pub fn history_of(kind: &str) -> &'static str {
        if kind == "Deployment" { "replicasets" } else { "controllerrevisions" }
    }

    /// `history` are the objects of that kind which its selector matches.
    pub fn read(object: &Value, history: &[Value], driver: &str, limits: &Limits) -> Self {
        let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
        let [kind, name, uid] = [&object["kind"], &metadata["name"], &metadata["uid"]].map(text);
        let is_own = |item: &&Value| {
            item["metadata"]["ownerReferences"].as_array().into_iter().flatten().any(|owner| owner["uid"] == *uid)
        };
        let number = |item: &&Value| {
            let of_set = item["metadata"]["annotations"]["deployment.kubernetes.io/revision"].as_str();
            item["revision"].as_u64().or_else(|| of_set?.parse().ok())
        };
        let id_of = |item: &Value| match kind.as_str() {
            "Deployment" => text(&item["metadata"]["labels"][TEMPLATE_HASH]),
            "DaemonSet" => text(&item["metadata"]["labels"][REVISION_HASH]),
            _ => text(&item["metadata"]["name"]),
        };
        let template_of = |item: &Value| item.get("data").unwrap_or(item)["spec"]["template"].clone();
        let newest = history.iter().filter(is_own).max_by_key(number);
        let current = newest.map(id_of).unwrap_or_default();

        let is_owned = metadata["ownerReferences"].as_array().is_some_and(|owners| !owners.is_empty());
        let read = |item: &Value| {
            let (id, template) = (id_of(item), template_of(item));
            let restart = Restart::of(&template, driver, limits)?;
            let restart = if is_owned { Err(Restart::WORKLOADS.into()) } else { restart };
            let fault = restart.as_ref().err().cloned();
            let restart = restart.unwrap_or_default();
            let mut annotations = template["metadata"]["annotations"].as_object().into_iter().flatten();
            let kept = PodTemplate {
                blueprint: blueprint(&id, &template, restart, &text(&metadata["namespace"]), driver).into(),
                fault,
                owner_uid: if kind == "Deployment" { text(&item["metadata"]["uid"]) } else { uid.clone() },
                stamp: stamp_of(&template, driver),
                base: base_of(&template, driver),
                has_a_checksum: annotations.any(|(key, _)| key.to_lowercase().contains("checksum")),
                is_wanted: id == current
                    || item["spec"]["replicas"].as_u64() > Some(0)
                    || status["currentRevision"] == *id,
            };
            Some((id, kept))
        };
        let mark = |template: &Value| (base_of(template, driver), stamp_of(template, driver));
        let generation = metadata["generation"].as_u64().unwrap_or_default();
        let is_observed = status["observedGeneration"].as_u64() >= Some(generation);
        Self {
            templates: history.iter().filter(is_own).filter_map(read).collect(),
            is_settled: is_observed || newest.is_some_and(|it| mark(&template_of(it)) == mark(&spec["template"])),
            current,
            version: text(&metadata["resourceVersion"]),
            generation,
            // A DaemonSet that has not counted its nodes yet may have some.
            replicas: spec["replicas"]
                .as_u64()
                .or(status["desiredNumberScheduled"].as_u64().filter(|_| is_observed))
                .unwrap_or(1) as usize,
            is_paused: spec["paused"] == true,
            is_on_delete: spec["updateStrategy"]["type"] == "OnDelete",
            partition: Replacement::partition(object) + spec["ordinals"]["start"].as_u64().unwrap_or(0),
            stamp: stamp_of(&spec["template"], driver),
            reference: OwnerReference { api_version: "apps/v1".into(), kind, name, uid, ..OwnerReference::default() },
        }
    }
}

fn blueprint(id: &str, template: &Value, restart: Restart, namespace: &str, driver: &str) -> Blueprint {
    let mut taken = BTreeMap::new();
    for reference in restart.covered(template, driver) {
        let nothing = Taken { keys: Some(BTreeSet::new()), is_required: false, required_keys: BTreeSet::new() };
        let it = taken.entry(query_of(&reference, namespace)).or_insert(nothing);
        if !reference.is_optional {
            it.is_required = true;
            it.required_keys.extend(reference.named_keys.iter().cloned());
        }
        it.keys = it.keys.as_ref().zip(reference.keys.as_ref()).map(|(some, more)| some | more);
    }
    let objects: BTreeSet<_> = taken.keys().cloned().collect();
    // This digest is stored, so what goes into it must be the same in every release.
    let sources = Vec::from_iter(taken.iter().map(|(query, it)| (query.short_name(), &it.keys)));
    Blueprint {
        id: id.into(),
        spec: short_digest(&serde_json::json!([sources, template["spec"]]).to_string()),
        named: objects.clone(),
        objects,
        taken,
        terms: restart.terms,
        metric_checks: restart.metric_checks,
        probes: Pod::deserialize(template).unwrap_or_default().probe_times(),
        ..Blueprint::default()
    }
}
