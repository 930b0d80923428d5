//! Writes conditions into a pod's status.

use serde_json::json;

use super::{Api, Fault, identity::Reader};
use crate::model::{Condition, Metadata};

/// As the node where the driver can, and otherwise as itself. A strategic merge leaves all other conditions alone,
/// and the uid keeps it from a later pod of the same name.
pub async fn write_conditions(api: &Api, pod: &Metadata, conditions: &[Condition]) -> Result<(), Fault> {
    let path = format!("/api/v1/namespaces/{}/pods/{}/status", pod.namespace, pod.name);
    let patch = json!({"metadata": {"uid": pod.uid}, "status": {"conditions": conditions}});
    api.of(&Reader::Node).patch(&path, patch.to_string().into()).await
}
