//! The few facts about a pod and its node that decide a volume's content.
//!
//! Holding only these keeps the driver small, and makes other changes to a pod compare equal.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::{Deserialize, de::IgnoredAny};

use super::FilePath;

pub type ResourceList = BTreeMap<String, Quantity>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

/// A new version alone is no change.
impl PartialEq for Metadata {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.namespace, &self.uid, &self.labels, &self.annotations)
            == (&other.name, &other.namespace, &other.uid, &other.labels, &other.annotations)
    }
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    pub status: NodeStatus,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub allocatable: ResourceList,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: PodSpec,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub service_account_name: String,
    pub security_context: SecurityContext,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    volumes: Vec<Volume>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecurityContext {
    pub fs_group: Option<u32>,
    run_as_user: Option<u32>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    resources: Resources,
    security_context: SecurityContext,
    volume_mounts: Vec<VolumeMount>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub limits: ResourceList,
    pub requests: ResourceList,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeMount {
    name: String,
    mount_path: String,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Volume {
    name: String,
    csi: CsiVolume,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CsiVolume {
    node_publish_secret_ref: Option<IgnoredAny>,
}

impl Pod {
    fn containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.containers.iter().chain(&self.spec.init_containers)
    }

    /// What the spec asks for. Like the built-in volume, this shows a resize that the node has put off.
    pub fn resources(&self, container: &str) -> Option<&Resources> {
        self.containers().find(|each| each.name == container).map(|container| &container.resources)
    }

    /// The user that every container runs as, if they agree on one.
    pub(super) fn user(&self) -> Option<u32> {
        let mut users =
            self.containers().map(|each| each.security_context.run_as_user.or(self.spec.security_context.run_as_user));
        let first = users.next()?;
        first.filter(|_| users.all(|user| user == first))
    }

    pub fn has_publish_secret(&self, volume: &str) -> bool {
        self.spec.volumes.iter().any(|each| each.name == volume && each.csi.node_publish_secret_ref.is_some())
    }

    /// Where containers mount something else directly inside `volume`.
    pub fn mount_points(&self, volume: &str) -> BTreeSet<FilePath> {
        let mut points = BTreeSet::new();
        for container in self.containers() {
            let paths: Vec<_> = container.volume_mounts.iter().map(|mount| clean(&mount.mount_path)).collect();
            for path in &paths {
                let outer = paths.iter().zip(&container.volume_mounts);
                let outer = outer.filter(|(outer, _)| outer.len() < path.len() && path.starts_with(outer));
                if let Some((outer, mount)) = outer.max_by_key(|(outer, _)| outer.len())
                    && mount.name == volume
                {
                    points.extend(path[outer.len()..].join("/").parse());
                }
            }
        }
        points
    }
}

/// The elements of a container's path, with `.` and `..` worked out.
fn clean(path: &str) -> Vec<&str> {
    let mut elements = Vec::new();
    for element in path.split('/') {
        match element {
            "" | "." => {}
            ".." => drop(elements.pop()),
            _ => elements.push(element),
        }
    }
    elements
}
