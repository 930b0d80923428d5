//! What the controller stores of one workload, in the status of its ConfigRollout.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Role, restart::RestartRecord};

pub type Number = u32;

/// By the source's name, as in [`crate::model::SourceVersion`].
pub type Content = BTreeMap<String, Source>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub workload_uid: String,
    pub last_number: Number,
    pub revisions: Vec<Revision>,
    /// The one that was last in use comes last.
    pub templates: Vec<Template>,
    /// By git source: what the drivers' polls last saw.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub commits: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_request: Option<Answer>,
    /// Only where pods are replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<RestartRecord>,
}

/// What became of a [`super::Request`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub id: String,
    pub at: Timestamp,
    pub is_refused: bool,
    /// Why not, or what was done.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub number: Number,
    pub created: Timestamp,
    pub sources: Content,
    /// `None` while it is in use. No other is served.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unused_since: Option<Timestamp>,
    /// The last, under any template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_stable: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub outcome: Outcome,
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Passed,
    /// It became stable with no trial.
    Promoted,
    /// An `undo` made it stable.
    Restored,
    Halted,
    Undone,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Source {
    /// The last that was known to have this content, and for a selector its count. For git it is the commit, and there are no copies.
    pub version: String,
    /// One for each object.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub copies: Vec<CopyRef>,
    /// Set once the copies of a Secret have been deleted for their age.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_expired: bool,
    /// Set if the copy has only these keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CopyRef {
    pub name: String,
    pub uid: String,
}

/// What has been found out under one pod template.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Template {
    pub id: String,
    /// A digest. Templates that differ only in their labels and annotations have the same.
    pub spec: String,
    /// What its first pod started on.
    pub first: Number,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stable: Option<Number>,
    /// Set while that is only what its spec had before it, and not what its own first pod started on.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_stable_inherited: bool,
    /// The stable one before that, unless an `undo` has come in between.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<Number>,
    /// Whether the stable one may never have had a trial under this spec.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_untried: bool,
    pub latest: Number,
    /// Set from its first pod until the latest revision is stable or halted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub starts_on_latest: bool,
    /// The template whose pods have taken the place of this one's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<Attempt>,
    /// The latest revision has the change of each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub halts: Vec<Halt>,
}

/// A revision on its way through the pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub revision: Number,
    pub since: Timestamp,
    /// By uid. A turn is stored here before its pod is told, so that a write with an unknown outcome still counts.
    pub turns: BTreeSet<String>,
    pub failed: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_failure: Option<Failure>,
    /// When all pods had passed for the first time. The bake starts again only if none of those that passed is left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baking_since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Halt {
    pub revision: Number,
    /// Those in which it differs from the stable one.
    pub sources: BTreeSet<String>,
    pub since: Timestamp,
    pub cause: Cause,
    /// The latest revision at the time. `None` once all of a later one has been tried for this halt.
    pub retry_after: Option<Number>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Cause {
    Failure(Failure),
    /// The workload has gone back to this template from one that had the revision.
    Undo,
    /// A person has asked for an `undo`. Nothing that it holds is tried again.
    Request,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub pod: String,
    pub why: String,
    /// Whether `validate` refused it, so that the pod's files did not change.
    pub is_invalid: bool,
}

pub fn is_secret(source: &str) -> bool {
    source.starts_with("secret/")
}

impl Cause {
    pub const UNDO: &str = "the pod template was rolled back";
}

impl Source {
    /// Without a selector's count.
    pub fn resource_version(&self) -> &str {
        self.version.split(' ').next().unwrap_or_default()
    }

    pub fn has_same_content(&self, other: &Self) -> bool {
        let is_commit = || self.copies.is_empty() && self.version.len() >= 40;
        (&self.copies, &self.keys) == (&other.copies, &other.keys) && (self.version == other.version || !is_commit())
    }
}

/// Whether both have the source, with the same content.
pub fn agree_on(source: &str, a: &Content, b: &Content) -> bool {
    a.get(source).zip(b.get(source)).is_some_and(|(a, b)| a.has_same_content(b))
}

/// The sources of `changed` that `base` has otherwise.
pub fn differences(changed: &Content, base: &Content) -> BTreeSet<String> {
    changed.keys().filter(|source| !agree_on(source, changed, base)).cloned().collect()
}

impl Record {
    pub fn revision(&self, number: Number) -> Option<&Revision> {
        self.revisions.iter().find(|revision| revision.number == number)
    }

    /// Empty for no revision.
    pub fn content(&self, number: impl Into<Option<Number>>) -> &Content {
        static NONE: Content = Content::new();
        number.into().and_then(|number| self.revision(number)).map_or(&NONE, |revision| &revision.sources)
    }

    pub fn template(&self, id: &str) -> Option<&Template> {
        self.templates.iter().find(|template| template.id == id)
    }

    pub(super) fn set_verdict(&mut self, number: Number, outcome: Outcome, why: String, at: Timestamp) {
        for revision in self.revisions.iter_mut().filter(|revision| revision.number == number) {
            revision.was_stable |= !matches!(outcome, Outcome::Halted | Outcome::Undone);
            revision.verdict = Some(Verdict { outcome, at, why: why.clone() });
        }
    }

    /// Each with its source's name.
    pub fn copies(&self) -> impl Iterator<Item = (&str, &CopyRef)> {
        let sources = self.revisions.iter().flat_map(|revision| &revision.sources);
        let kept = sources.filter(|(_, source)| !source.is_expired);
        kept.flat_map(|(name, source)| source.copies.iter().map(|copy| (name.as_str(), copy)))
    }
}

impl Template {
    pub fn candidate(&self) -> Option<Number> {
        self.attempt.as_ref().map(|attempt| attempt.revision)
    }

    /// With nothing to go back to, a pod that started on the candidate has nothing to fail.
    pub(super) fn can_fail(&self, role: Role) -> bool {
        role == Role::Trial || (role == Role::Started && self.stable.is_some())
    }

    pub(super) fn make_stable(&mut self, number: Number, outcome: Outcome, record: &mut Record, now: Timestamp) {
        if self.stable != Some(number) {
            self.is_stable_inherited = false;
            (self.previous, self.is_untried) = (self.stable.replace(number), outcome == Outcome::Promoted);
            record.set_verdict(number, outcome, String::new(), now);
        }
    }

    /// Every revision that it refers to, but for its first and its previous.
    pub(super) fn numbers(&self) -> impl Iterator<Item = Number> {
        let halted = self.halts.iter().map(|halt| halt.revision);
        [self.stable, Some(self.latest), self.candidate()].into_iter().flatten().chain(halted)
    }
}
