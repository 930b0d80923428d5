//! Volumes that stay in the manifest, with a twin of ours beside them.

use super::Run;
use crate::{
    manifest::{
        adopt::{Adopter, Adoption},
        wish,
        workload::{built_in, title, volume_name},
    },
    yaml,
};

impl Run<'_> {
    /// An annotation is an outright request, so no risk stands in its way, and a fault in it is an error.
    pub(super) fn wished<'a>(&mut self, adopter: &Adopter<'a>) -> Result<Vec<Adoption<'a>>, yaml::Error> {
        let workload = adopter.workload;
        let mut adoptions = Vec::new();
        for wish in
            wish::wishes(workload, &self.options.driver_name).iter().filter(|wish| self.options.wants(wish.volume))
        {
            let trusted =
                |adoption: Adoption<'a>| match adoption.needs_trust.filter(|_| !self.options.trust_annotations) {
                    Some(what) => Err(wish.describe(format!("an annotation may {what} only with --trust-annotations"))),
                    None => Ok(adoption),
                };
            match adopter.by_wish(wish).and_then(trusted) {
                Ok(adoption) => adoptions.push(adoption),
                Err(why) if wish.is_for_an_absent_volume(workload) => self.note(workload.object, wish.key, why),
                Err(why) => {
                    return Err(yaml::Error {
                        line: wish.key.line,
                        message: format!("{}: {why}", title(workload.object)),
                    });
                }
            }
        }
        Ok(adoptions)
    }

    pub(super) fn adopt_the_rest<'a>(&mut self, adopter: &Adopter<'a>) -> Vec<Adoption<'a>> {
        let workload = adopter.workload;
        for volume in workload.volumes().iter().filter(|_| workload.is_custom) {
            let name = volume_name(volume);
            let is_unused = !workload.is_mounted(name) && adopter.own_volumes().next().is_none();
            if is_unused && built_in(volume).is_some() && self.options.wants(name) {
                self.leave_alone(
                    workload,
                    volume,
                    "no container of the template mounts it. If the operator does, annotate the pods",
                );
            }
        }
        let mut adoptions = Vec::new();
        for volume in adopter.unwished().into_iter().filter(|volume| self.options.wants(volume_name(volume))) {
            let adoption = adopter.plan(volume_name(volume), Vec::new());
            match adoption.and_then(|adoption| self.weigh(adopter.workload, &adoption.needs).map(|()| adoption)) {
                Ok(adoption) => adoptions.push(adoption),
                Err(why) => self.leave_alone(adopter.workload, volume, &why),
            }
        }
        adoptions
    }
}
