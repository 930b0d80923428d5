//! Volumes whose place one of ours takes, for a driver without node access.

use std::collections::BTreeSet;

use super::{Live, LiveVolumes, Run};
use crate::{
    config::Limits,
    manifest::{
        adopt::{self, Adopter},
        edit::Edit,
        item_below, kind,
        reloader::Reloader,
        replace,
        risk::{self, Named},
        volumes::attributes_of,
        workload::{built_in, volume_name},
    },
    projection::{Needs, Spec, Updates},
    yaml::Yaml,
};

const SERVER_SIDE_APPLY: &str = "if a workload was last applied on the client side, apply this one the same way: \
    server-side apply would keep its old volume beside the new, and fail. --node-access has no such step";
const RELOADER_NAMES: &str = "Kustomize does not rename the objects in the Reloader annotations that were added; \
    convert after kustomize build, or use --node-access, which needs no such annotation";

struct Replacement {
    csi: Yaml,
    needs: Needs,
    /// The objects whose change makes Reloader restart the workload.
    followed: Vec<Named>,
}

impl Run<'_> {
    /// Also gives the volumes' names.
    pub(super) fn replace_the_rest<'a>(
        &mut self,
        adopter: &Adopter<'a>,
        live: &mut LiveVolumes<'a>,
    ) -> (Vec<&'a str>, Vec<Edit>) {
        let workload = adopter.workload;
        let reloader = Reloader::of(workload);
        let read_by_hand: BTreeSet<_> = live.values().flat_map(|volume| risk::named(&volume.needs)).collect();
        let mut edits = Vec::new();
        let mut names = Vec::new();
        let mut reloaded = BTreeSet::new();
        for (i, volume) in workload.volumes().iter().enumerate() {
            let name = volume_name(volume);
            let Some((key, source)) = built_in(volume).filter(|_| self.options.wants(name)) else { continue };
            let objects = adopter.pod.built_in(name).map_or(&[][..], |volume| &volume.objects);
            let only_names_them = !workload.is_mounted(name) && objects.iter().any(|each| read_by_hand.contains(each));
            if live.contains_key(name) || adopter.takers(name).next().is_some() || only_names_them {
                continue;
            }
            match self.replacement(adopter, reloader.as_ref(), key, source) {
                Ok(Replacement { csi, needs, followed }) => {
                    let path = item_below(&workload.template_path, &["spec", "volumes"], i);
                    edits.push(Edit::Put { path, replaces: key.into(), key: "csi".into(), value: csi });
                    live.insert(name, Live { updates: Updates::Atomic, needs, was_there: false });
                    names.push(name);
                    reloaded.extend(followed);
                }
                Err(why) => self.leave_alone(workload, volume, &why),
            }
        }
        // A Pod's or a Job's volumes cannot be changed by any kind of apply.
        if !edits.is_empty() && !matches!(kind(workload.object), "Pod" | "Job") {
            self.warnings.insert(SERVER_SIDE_APPLY);
        }
        for edit in reloader.iter().flat_map(|reloader| reloader.edits(&reloaded)) {
            self.warnings.insert(RELOADER_NAMES);
            edits.push(edit);
        }
        (names, edits)
    }

    /// An error is the reason to leave the volume alone.
    fn replacement(
        &self,
        adopter: &Adopter,
        reloader: Option<&Reloader>,
        key: &str,
        source: &Yaml,
    ) -> Result<Replacement, String> {
        let attributes = replace::attributes(key, source)?;
        let spec = Spec::parse(&attributes_of(attributes.entries()), &Limits::DEFAULT);
        let needs = spec.map_err(|error| error.message)?.needs(&adopter.pod);
        self.weigh(adopter.workload, &needs)?;
        let mut followed = Vec::new();
        for object in risk::named(&needs) {
            if reloader.map_or(Ok(false), |reloader| reloader.follows(&object, self.documents))? {
                followed.push(object);
            }
        }
        Ok(Replacement { csi: adopt::csi(&self.options.driver_name, attributes), needs, followed })
    }
}
