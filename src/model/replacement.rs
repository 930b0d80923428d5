//! Whether a workload is replacing its pods, by its own status.

use serde_json::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Replacement {
    #[default]
    None,
    /// No pod has its latest template yet.
    Due,
    Underway,
}

impl Replacement {
    /// A StatefulSet leaves the pods below this ordinal.
    pub fn partition(workload: &Value) -> u64 {
        workload["spec"]["updateStrategy"]["rollingUpdate"]["partition"].as_u64().unwrap_or(0)
    }

    pub fn of(workload: &Value) -> Self {
        let count = |field: &str| workload["status"][field].as_u64();
        let has_rollouts = matches!(workload["kind"].as_str(), Some("Deployment" | "StatefulSet" | "DaemonSet"));
        // A count of zero is left out.
        let updated = count("updatedReplicas").or(count("updatedNumberScheduled")).or(has_rollouts.then_some(0));
        let all = count("replicas").or(count("currentNumberScheduled")).unwrap_or(0);
        let is_unseen = has_rollouts && count("observedGeneration") < workload["metadata"]["generation"].as_u64();
        let strategy = &workload["spec"]["updateStrategy"];
        let wanted = all.saturating_sub(Self::partition(workload));
        match updated {
            _ if workload["spec"]["paused"] == true || strategy["type"] == "OnDelete" => Self::None,
            _ if is_unseen => Self::Due,
            Some(0) if wanted > 0 => Self::Due,
            Some(updated) if updated < wanted => Self::Underway,
            _ => Self::None,
        }
    }
}
