//! Keeps the annotations that have restarted a workload's pods when its manifest, which lacks them, would remove them.
//! Without them it would be back at an earlier template, and so at that template's content.

use super::{below, edit::Edit, workload::Workload};
use crate::model::names;

/// Set by `kubectl rollout restart`. An edit just before that goes with it, and gets no annotation of the controller's.
const KUBECTLS: &str = "kubectl.kubernetes.io/restartedAt";

pub(super) fn edits(old: &Workload, new: &Workload, driver: &str) -> Vec<Edit> {
    let restore = |key: &str| {
        let value = old.annotation(key).filter(|_| new.annotation(key).is_none())?;
        Some(Edit::set(below(&new.template_path, &["metadata", "annotations"]), key, value.clone()))
    };
    [&names::restarted_at_key(driver), KUBECTLS].into_iter().filter_map(restore).collect()
}
