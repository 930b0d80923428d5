//! What the webhooks answer.

use std::collections::HashSet;

use serde_json::Value as Json;

use super::{
    Finding, Severity,
    adopt::{self, Adopter, Adoption},
    check,
    check_annotations::check_wishes,
    check_restart,
    edit::Edit,
    emit::to_json,
    kind, parse, readopt, restamp,
    risk::{self, Access},
    templates::{CheckSyntax, check_templates},
    wish,
    workload::{Workload, volume_name},
};
use crate::{
    config::AdmissionOptions,
    model::{Query, names},
    projection::Abilities,
    yaml::Yaml,
};

/// The work grows with the volumes times the pod's size, so a pod with more is not looked into.
const MAX_VOLUMES: usize = 256;

/// Why the API server calls. `is_trusted` is whether the namespace has the label that trusts annotations.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hook {
    Annotated {
        is_trusted: bool,
    },
    Labelled,
    /// For a pod with a `rollout` in its own spec.
    Rollout,
    /// For a pod with the annotation `restart`. The controller answers that from its record.
    Restart,
    /// For a workload with that annotation, when its manifest would remove the annotations of its restarts.
    Replaced,
    /// For a new or updated pod that has volumes of the driver's already.
    Maintain,
    Check {
        is_trusted: bool,
    },
}

/// Gives the first of the queries that a service account may not list and watch.
type FirstForbidden<'a> = &'a dyn Fn(&str, &[&Query]) -> Result<Option<Query>, String>;

/// The checks that take the API server or a child process.
pub struct ExternalChecks<'a> {
    pub first_forbidden: FirstForbidden<'a>,
    pub check_syntax: CheckSyntax<'a>,
}

pub struct Admission<'a> {
    pub options: &'a AdmissionOptions,
    pub outside: ExternalChecks<'a>,
    pub namespace: &'a str,
    pub hook: Hook,
}

#[derive(Debug, Default)]
pub struct Verdict {
    /// With any of these the object is refused.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    /// The operations of a JSON patch.
    pub patch: Vec<Json>,
}

impl Verdict {
    /// For an object that could not be looked into. Only a pod that asked for something is refused.
    pub fn undecided(hook: Hook, why: &str) -> Self {
        match hook {
            Hook::Annotated { .. } => {
                Self { errors: vec![format!("its volumes cannot be adopted: {why}")], ..Self::default() }
            }
            Hook::Labelled => Self { warnings: vec![format!("its volumes stay built-in: {why}")], ..Self::default() },
            Hook::Rollout => {
                Self { errors: vec![format!("it cannot be labelled for its rollout: {why}")], ..Self::default() }
            }
            Hook::Restart => Self { errors: vec![format!("it cannot be given a revision: {why}")], ..Self::default() },
            Hook::Replaced => Self {
                errors: vec![format!("the annotations of its restarts cannot be kept: {why}")],
                ..Self::default()
            },
            Hook::Maintain => {
                Self { warnings: vec![format!("its volumes were not kept from backups: {why}")], ..Self::default() }
            }
            Hook::Check { .. } => {
                Self { warnings: vec![format!("its volumes were not checked: {why}")], ..Self::default() }
            }
        }
    }
}

impl Admission<'_> {
    /// `object` and `old_object` are JSON.
    pub fn review(&self, object: &str, old_object: Option<&str>) -> Verdict {
        let Some(documents) = read(object) else { return Verdict::undecided(self.hook, "it is nested too deeply") };
        let Some(workload) = documents.iter().flat_map(Workload::all_in).next() else { return Verdict::default() };
        let driver = &self.options.driver_name;
        if workload.volumes().len().max(wish::wishes(&workload, driver).len()) > MAX_VOLUMES {
            return Verdict::undecided(self.hook, &format!("it has more than {MAX_VOLUMES}; use fewer"));
        }
        // Mutating webhooks come before the API server's own validation, which will refuse this.
        if !has_valid_volume_names(&workload) {
            return Verdict::default();
        }
        let adopter = Adopter::new(&workload, self.namespace, driver, &self.options.limits);
        match self.hook {
            // Scaling or deleting a workload must work whatever is wrong with it.
            Hook::Check { .. } if old_object.is_some_and(|old| has_same_pod(old, &workload)) => Verdict::default(),
            Hook::Check { is_trusted } => self.check(&documents, &adopter, is_trusted),
            Hook::Rollout => Verdict { patch: patch(&adopter, &[]), ..Verdict::default() },
            Hook::Restart => Verdict::default(),
            Hook::Replaced => self.restamp(&workload, old_object),
            Hook::Maintain => self.maintain(&adopter, old_object),
            _ if is_left_alone(&workload, driver) => Verdict::default(),
            Hook::Annotated { is_trusted } => self.adopt_by_annotation(&adopter, is_trusted),
            Hook::Labelled => self.adopt_by_label(&adopter),
        }
    }

    fn restamp(&self, workload: &Workload, old_object: Option<&str>) -> Verdict {
        let (driver, old) = (&self.options.driver_name, old_object.and_then(read).unwrap_or_default());
        let old = old.iter().flat_map(Workload::all_in).next().filter(|_| check_restart::is_asked(workload, driver));
        let edits = old.map(|old| restamp::edits(&old, workload, driver)).unwrap_or_default();
        Verdict { patch: edits.iter().flat_map(Edit::operations).collect(), ..Verdict::default() }
    }

    fn maintain(&self, adopter: &Adopter, old_object: Option<&str>) -> Verdict {
        let old = old_object.and_then(read).unwrap_or_default();
        let Some(old) = old.iter().flat_map(Workload::all_in).next() else {
            return Verdict { patch: patch(adopter, &[]), ..Verdict::default() };
        };
        let old = Adopter::new(&old, self.namespace, &self.options.driver_name, &self.options.limits);
        Verdict {
            patch: readopt::edits(&old, adopter).iter().flat_map(Edit::operations).collect(),
            warnings: readopt::ignored_wishes(old.workload, adopter.workload, &self.options.driver_name),
            ..Verdict::default()
        }
    }

    fn check(&self, documents: &[Yaml], adopter: &Adopter, is_trusted: bool) -> Verdict {
        let AdmissionOptions { driver_name, limits, .. } = self.options;
        // Grants are not checked, since they may be applied after the workload.
        let vet = |adoption: &Adoption| self.vet(adoption, adopter.workload.object, is_trusted);
        let mut findings = check_wishes(adopter, driver_name, is_trusted, &vet);
        let allowed = check_restart::Allowed {
            restart: self.options.restarts,
            prometheus: self.options.prometheus.allows(self.namespace),
        };
        findings.extend(check_restart::check(adopter.workload, driver_name, limits, allowed));
        if !findings.iter().any(Finding::is_error) {
            findings.extend(check::check_volumes(documents, driver_name, limits, self.outside.check_syntax).0);
        }
        let mut verdict = Verdict::default();
        if kind(adopter.workload.object) == "Pod" && !findings.iter().any(Finding::is_error) {
            verdict.errors.extend(self.unadopted(adopter));
        }
        let mut advice = Vec::new();
        for Finding { severity, message, .. } in findings {
            match severity {
                Severity::Error => verdict.errors.push(message),
                Severity::Warning => verdict.warnings.push(message),
                Severity::Advice => advice.push(format!("advice: {message}")),
            }
        }
        // Only so many are sent.
        verdict.warnings.extend(advice);
        verdict
    }

    /// The API server calls a mutating webhook again only if it called it the first time.
    fn unadopted(&self, adopter: &Adopter) -> Option<String> {
        let workload = adopter.workload;
        let driver = &self.options.driver_name;
        let mut wishes = wish::wishes(workload, driver).into_iter().filter(|_| !is_left_alone(workload, driver));
        let wish = wishes.find(|wish| adopter.takers(wish.volume).next().is_none())?;
        Some(wish.describe("another webhook added it too late; set it in the workload, or have that webhook run first"))
    }

    fn adopt_by_annotation(&self, adopter: &Adopter, is_trusted: bool) -> Verdict {
        let workload = adopter.workload;
        let mut adoptions = Vec::new();
        // If no later webhook adds an absent volume, the check refuses the pod.
        for wish in wish::wishes(workload, &self.options.driver_name)
            .iter()
            .filter(|wish| !wish.is_for_an_absent_volume(workload))
        {
            let vetted = |adoption| {
                let fault = self
                    .vet(&adoption, workload.object, is_trusted)
                    .and_then(|()| self.check_access(adopter, &adoption));
                fault.map(|()| adoption).map_err(|why| wish.describe(why))
            };
            match adopter.by_wish(wish).and_then(vetted) {
                Ok(adoption) => adoptions.push(adoption),
                Err(why) => return Verdict { errors: vec![why], ..Verdict::default() },
            }
        }
        Verdict { patch: patch(adopter, &adoptions), ..Verdict::default() }
    }

    fn adopt_by_label(&self, adopter: &Adopter) -> Verdict {
        let workload = adopter.workload;
        if is_skipped_by_label(adopter) {
            return Verdict::default();
        }
        let access = if self.options.node_access { Access::Node } else { Access::ExistingGrant };
        let mut adoptions = Vec::new();
        let mut warnings = Vec::new();
        for name in adopter.unwished().into_iter().map(volume_name) {
            let adoption = match adopter.plan(name, Vec::new()) {
                Ok(adoption) if !risk::risks(workload, &adoption.needs, &[], access).is_empty() => continue,
                Ok(adoption) => self.check_access(adopter, &adoption).map(|()| adoption),
                Err(why) => Err(why),
            };
            match adoption {
                Ok(adoption) => adoptions.push(adoption),
                Err(why) => warnings.push(format!("volume {name:?} stays built-in: {why}")),
            }
        }
        Verdict { patch: patch(adopter, &adoptions), warnings, errors: Vec::new() }
    }

    /// Whether an annotation may ask for this, and the driver as it is installed can give it.
    fn vet(&self, adoption: &Adoption, owner: &Yaml, is_trusted: bool) -> Result<(), String> {
        let Adoption { spec, needs, .. } = adoption;
        let options = self.options;
        if !is_trusted && let Some(what) = adoption.needs_trust {
            return Err(wish::untrusted(what, &options.driver_name));
        }
        spec.check_abilities(Abilities {
            reload: options.reload,
            exec: options.exec,
            rollout: options.rollouts,
            prometheus: options.prometheus.allows(self.namespace),
        })?;
        for url in needs.repositories() {
            if !options
                .git_allow
                .iter()
                .any(|allowance| allowance.applies_to(self.namespace) && allowance.1.contains(url))
            {
                return Err(format!(
                    "namespace {:?} may not fetch {url}; add it to the chart value git.allow",
                    self.namespace
                ));
            }
        }
        for (audience, seconds) in &needs.tokens {
            let given = options.token_requests.iter().find(|request| request.audience == *audience);
            if given.is_none_or(|given| seconds.is_some_and(|seconds| seconds != given.seconds)) {
                let lifetime = seconds.map(|seconds| format!(", expirationSeconds: {seconds}")).unwrap_or_default();
                return Err(format!(
                    "its token needs {{audience: {audience:?}{lifetime}}} in the chart value tokenRequests"
                ));
            }
        }
        check_templates(needs, &[], owner, self.outside.check_syntax)
    }

    /// Whether the pod could read every object. Any pod can call a webhook and learn the answer, so the API server is
    /// asked only where built-in volumes need grants too. Elsewhere the mount tells of a missing one.
    fn check_access(&self, adopter: &Adopter, adoption: &Adoption) -> Result<(), String> {
        let AdmissionOptions { node_access, trust, .. } = self.options;
        if *node_access {
            return Ok(());
        }
        let needs_a_grant = |query: &&Query| !query.needs_no_grant(self.namespace, trust);
        let queries: Vec<_> = adoption.needs.objects.iter().filter(needs_a_grant).collect();
        let account = adopter.workload.account();
        let Some(query) = (self.outside.first_forbidden)(account, &queries)? else { return Ok(()) };
        let advice = query.access_advice(self.namespace, account, false);
        Err(format!("service account {account:?} may not list and watch {query}. {advice}"))
    }
}

pub(super) fn is_skipped_by_label(adopter: &Adopter) -> bool {
    adopter.pod.metadata.namespace == "kube-system"
        || adopter.workload.is_on_host_network()
        || adopter.lacks_a_driver().is_some()
        || check_restart::is_asked(adopter.workload, adopter.driver)
}

pub(super) fn is_left_alone(workload: &Workload, driver: &str) -> bool {
    adopt::is_exempt(workload, driver) || workload.annotation("kubernetes.io/config.mirror").is_some()
}

fn has_valid_volume_names(workload: &Workload) -> bool {
    let mut seen = HashSet::new();
    workload.volumes().iter().map(volume_name).all(|name| names::volume(name).is_ok() && seen.insert(name))
}

fn patch(adopter: &Adopter, adoptions: &[Adoption]) -> Vec<Json> {
    adopter.edits(adoptions, Vec::new(), &[], &[]).iter().flat_map(Edit::operations).collect()
}

pub(super) fn read(json: &str) -> Option<Vec<Yaml>> {
    parse(json).ok()
}

fn has_same_pod(old_object: &str, workload: &Workload) -> bool {
    let old = read(old_object).unwrap_or_default();
    let old = old.iter().flat_map(Workload::all_in).next();
    old.is_some_and(|old| to_json(old.template) == to_json(workload.template))
}
