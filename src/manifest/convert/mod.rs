//! Rewrites built-in volumes as this driver's: in their place, or as twins beside them.

mod access;
mod replacements;
mod twins;

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Options,
    adopt::{self, Adopter, Adoption},
    checksums,
    edit::{self, Edit},
    kind, namespace, objects_at, parse,
    risk::{self, Access},
    volumes::attributes_of,
    workload::{self, Workload, title, volume_name},
};
use crate::{
    config::Limits,
    projection::{Needs, Spec, Updates},
    yaml::{self, Yaml},
};

pub struct Converted {
    pub text: String,
    /// What was left alone and why, and what to mind when the text is applied.
    pub notes: Vec<String>,
}

pub fn convert(text: &str, options: &Options) -> Result<Converted, yaml::Error> {
    let documents = parse(text)?;
    let mut run = Run {
        options,
        documents: &documents,
        grants: Vec::new(),
        notes: Vec::new(),
        warnings: BTreeSet::new(),
        seen: BTreeSet::new(),
    };
    let mut edits = Vec::new();
    for document in &documents {
        let mut of_document = Vec::new();
        for (object, path) in objects_at(document, Vec::new()) {
            let workloads = Workload::of(object, &path);
            for workload in &workloads {
                of_document.extend(run.workload(workload)?);
            }
            run.report_stray_volumes(object, &workloads);
        }
        edits.push((document, of_document));
    }
    let unseen = options.volumes.iter().filter(|name| !run.seen.contains(*name));
    run.notes.extend(unseen.map(|name| format!("no workload has a volume named {name:?}")));
    run.notes.extend(run.warnings.iter().map(|warning| format!("warning: {warning}")));
    let message = "the converted text would not mean the same; please report this manifest as a bug".into();
    let text = edit::apply(text, &edits, &run.grants).ok_or(yaml::Error { line: 1, message })?;
    Ok(Converted { text, notes: run.notes })
}

struct Run<'a> {
    options: &'a Options,
    documents: &'a [Yaml],
    grants: Vec<Yaml>,
    notes: Vec<String>,
    warnings: BTreeSet<&'static str>,
    seen: BTreeSet<String>,
}

/// One of the driver's volumes, as the pod will have it.
struct Live {
    updates: Updates,
    needs: Needs,
    /// Whether the input has it already, and so its grant too if it needs one.
    was_there: bool,
}

/// By the name under which the input mounts each.
type LiveVolumes<'a> = BTreeMap<&'a str, Live>;

impl Run<'_> {
    fn workload(&mut self, workload: &Workload) -> Result<Vec<Edit>, yaml::Error> {
        let driver = &self.options.driver_name;
        self.seen.extend(workload.volumes().iter().map(|volume| volume_name(volume).to_owned()));
        if adopt::is_exempt(workload, driver) {
            self.note(workload.object, workload.object, format!("left alone: its pod has {driver}/adopt: \"false\""));
            return Ok(Vec::new());
        }
        let adopter = Adopter::new(workload, namespace(workload.object).unwrap_or_default(), driver, &Limits::DEFAULT);
        let mut live = hand_written(&adopter);
        let mut adoptions = self.wished(&adopter)?;
        if self.options.node_access {
            adoptions.extend(self.adopt_the_rest(&adopter));
        }
        for adoption @ Adoption { built_in, twin, spec, .. } in &adoptions {
            let was_there = !adoption.is_new();
            let volume = || Live { updates: spec.updates, needs: spec.needs(&adopter.pod), was_there };
            if let Some(twin) = live.get_mut(twin.as_str()) {
                *twin = volume();
            }
            live.insert(built_in, volume());
        }
        let (replaced, replacements) =
            if self.options.node_access { Default::default() } else { self.replace_the_rest(&adopter, &mut live) };
        let naming_volumes = self.give_access(&adopter, &live);
        // These may write the pod's annotations anew, so they come before any edit of one.
        let mut edits = adopter.edits(&adoptions, naming_volumes, &replaced, &self.checksums(workload, &live));
        edits.extend(replacements);
        Ok(edits)
    }

    fn access(&self) -> Access {
        if self.options.node_access {
            Access::Node
        } else if self.options.no_grants {
            Access::ExistingGrant
        } else {
            Access::NewGrant
        }
    }

    /// An error is a risk that was not accepted.
    fn weigh(&self, workload: &Workload, needs: &Needs) -> Result<(), String> {
        let risks = risk::risks(workload, needs, self.documents, self.access());
        match risks.into_iter().find(|(risk, _)| !self.options.include.contains(risk)) {
            Some((risk, why)) => Err(format!("{why} (--include {} converts it anyway)", risk.flag())),
            None => Ok(()),
        }
    }

    /// The annotations to remove.
    fn checksums<'a>(&mut self, workload: &Workload<'a>, live: &LiveVolumes) -> Vec<&'a str> {
        let Some(named) = self.options.drop_checksums.as_ref().filter(|_| !live.is_empty()) else { return Vec::new() };
        let found = checksums::find(workload, named);
        let follows = |volume: &Yaml| {
            let name = volume_name(volume);
            live.get(name).is_some_and(|volume| match volume.updates {
                Updates::InPlace => true,
                Updates::Atomic | Updates::PerFile => !workload.has_sub_path(name),
                Updates::Never => false,
            })
        };
        match checksums::still_needed_for(workload, follows).filter(|_| named.is_empty() && !found.is_empty()) {
            Some(what) => {
                let text = format!(
                    "kept its checksums, since {what} gets an edit only in a new pod (--drop-checksums={} drops them anyway)",
                    found.join(",")
                );
                self.note(workload.object, workload.object, text);
                Vec::new()
            }
            None => found,
        }
    }

    fn report_stray_volumes(&mut self, object: &Yaml, workloads: &[Workload]) {
        for volume in workload::stray_volumes(object, workloads).into_iter().filter(|_| !kind(object).is_empty()) {
            let name = volume_name(volume);
            if self.options.wants(name) {
                self.seen.insert(name.into());
                let annotation = format!("volume.{}/{name}", self.options.driver_name);
                let text = format!(
                    "left volume {name:?} alone: it is in no pod template. Give its pods the annotation {annotation}"
                );
                self.note(object, volume, text);
            }
        }
    }

    fn leave_alone(&mut self, workload: &Workload, volume: &Yaml, why: &str) {
        self.note(workload.object, volume, format!("left volume {:?} alone: {why}", volume_name(volume)));
    }

    fn note(&mut self, object: &Yaml, place: &Yaml, text: String) {
        self.notes.push(format!("line {}: {}: {text}", place.line, title(object)));
    }
}

/// Those that the driver would refuse are left to `check`.
fn hand_written<'a>(adopter: &Adopter<'a>) -> LiveVolumes<'a> {
    let live = |(_, volume, attributes)| {
        let spec = Spec::parse_for(Some(&adopter.pod), &attributes_of(attributes), &Limits::DEFAULT).ok()?;
        Some((volume_name(volume), Live { updates: spec.updates, needs: spec.needs(&adopter.pod), was_there: true }))
    };
    adopter.own_volumes().filter_map(live).collect()
}
