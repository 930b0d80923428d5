//! Keeps a pod adopted when it is updated from a manifest that knows nothing of its twins.

use std::collections::BTreeSet;

use super::{
    adopt::Adopter,
    edit::Edit,
    emit::string,
    item_below, node_at, text_at,
    wish::wishes,
    workload::{Workload, volume_name},
};
use crate::yaml::Yaml;

/// `old` is the pod as it is stored. Its mounts cannot change, so without these the API server would refuse `new`.
pub(super) fn edits(old: &Adopter, new: &Adopter) -> Vec<Edit> {
    let twins: Vec<_> = old.twins().collect();
    let mut edits = Vec::new();
    for list in ["initContainers", "containers", "ephemeralContainers"] {
        for (i, container) in containers(new.workload, list).iter().enumerate() {
            let stored = containers(old.workload, list).iter().find(|each| volume_name(each) == volume_name(container));
            for (j, mount) in mounts(container).iter().enumerate() {
                let Some((_, twin)) = twins.iter().find(|(built_in, _)| *built_in == volume_name(mount)) else {
                    continue;
                };
                let is_on_twin = |other: &Yaml| {
                    volume_name(other) == volume_name(twin)
                        && text_at(other, &["mountPath"]) == text_at(mount, &["mountPath"])
                };
                // A container that is not stored yet is an ephemeral one.
                if stored.is_none_or(|stored| mounts(stored).iter().any(is_on_twin)) {
                    let path = item_below(&item_below(&[], &["spec", list], i), &["volumeMounts"], j);
                    edits.push(Edit::set(path, "name", string(volume_name(twin))));
                }
            }
        }
    }
    let is_dropped = |twin: &&Yaml| new.workload.volumes().iter().all(|each| volume_name(each) != volume_name(twin));
    let has_volumes = !new.workload.volumes().is_empty();
    let dropped: Vec<_> = twins.iter().map(|(_, twin)| *twin).filter(|_| has_volumes).filter(is_dropped).collect();
    let names: Vec<_> = dropped.iter().copied().map(volume_name).collect();
    edits.extend(new.edits(&[], dropped.into_iter().cloned().collect(), &names, &[]));
    edits
}

/// A warning for each annotation that was added, edited or removed, since a pod's volumes cannot change.
pub(super) fn ignored_wishes(old: &Workload, new: &Workload, driver: &str) -> Vec<String> {
    let text = |pod: &Workload, key: &Yaml| Some(pod.annotation(key.text()?)?.text().map(String::from));
    let all = wishes(old, driver).into_iter().chain(wishes(new, driver));
    let changed = all.filter(|wish| text(old, wish.key) != text(new, wish.key));
    let warnings = changed.map(|wish| wish.describe("its change has no effect until the pod is replaced"));
    BTreeSet::from_iter(warnings).into_iter().collect()
}

fn containers<'a>(pod: &Workload<'a>, list: &str) -> &'a [Yaml] {
    pod.spec(list).map_or(&[], Yaml::items)
}

fn mounts(container: &Yaml) -> &[Yaml] {
    node_at(container, &["volumeMounts"]).map_or(&[], Yaml::items)
}
