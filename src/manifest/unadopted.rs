//! Finds a running pod's volume that was to be adopted, and is still the kubelet's.

use super::{
    admission::{is_left_alone, is_skipped_by_label, read},
    adopt::Adopter,
    namespace,
    risk::{self, Access},
    wish,
    workload::{Workload, volume_name},
};
use crate::config::Limits;

/// `pod` is JSON. The namespace's label counts only for a pod with no volume of the driver's, since it may leave some.
pub fn unadopted(pod: &str, driver: &str, is_labelled: bool) -> Option<String> {
    let documents = read(pod)?;
    let workload = documents.iter().flat_map(Workload::all_in).next().filter(|pod| !is_left_alone(pod, driver))?;
    let adopter = Adopter::new(&workload, namespace(workload.object).unwrap_or_default(), driver, &Limits::DEFAULT);
    let wished = wish::wishes(&workload, driver).into_iter().map(|wish| wish.volume);
    let by_label = is_labelled && adopter.own_volumes().next().is_none() && !is_skipped_by_label(&adopter);
    let is_safe = |volume: &&str| {
        let adoption = adopter.plan(volume, Vec::new());
        adoption.is_ok_and(|adoption| risk::risks(&workload, &adoption.needs, &[], Access::ExistingGrant).is_empty())
    };
    let labelled = adopter.unwished().into_iter().filter(|_| by_label).map(volume_name).filter(is_safe);
    wished.chain(labelled).find(|volume| adopter.takers(volume).next().is_none()).map(String::from)
}
