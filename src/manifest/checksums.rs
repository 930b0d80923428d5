//! Charts put a checksum of their configuration in the pod's annotations, so that each edit replaces the pods.

use super::{
    advice::in_environment,
    workload::{Workload, built_in, volume_name},
};
use crate::yaml::Yaml;

/// The pod's annotations that `named` lists, or with no names, those that look like checksums.
pub(super) fn find<'a>(workload: &Workload<'a>, named: &[String]) -> Vec<&'a str> {
    let is_wanted = |key: &&str| match named {
        [] => key.to_lowercase().contains("checksum"),
        _ => named.iter().any(|name| name == key),
    };
    workload.annotations().iter().filter_map(|(key, _)| key.text()).filter(is_wanted).collect()
}

/// What would miss an edit if the pods were no longer replaced. `follows` says whether a volume's mounts get edits.
pub(super) fn still_needed_for(workload: &Workload, follows: impl Fn(&Yaml) -> bool) -> Option<String> {
    for (container, _) in workload.containers() {
        if in_environment(container).next().is_some() {
            return Some(format!("the environment of container {:?}", volume_name(container)));
        }
    }
    let may_hold_objects = |volume: &Yaml| match built_in(volume) {
        Some((kind, _)) => kind != "downwardAPI",
        None => volume.get("csi").is_some(),
    };
    let is_behind =
        |volume: &&Yaml| may_hold_objects(volume) && workload.is_mounted(volume_name(volume)) && !follows(volume);
    workload.volumes().iter().find(is_behind).map(|volume| format!("volume {:?}", volume_name(volume)))
}
