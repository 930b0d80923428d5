//! The steps from a volume's inputs to its files, which a first publish and every refresh share.

use std::{collections::BTreeSet, sync::Arc};

use http::HeaderMap;

use super::{Error, basis::Basis, context::Context};
use crate::{
    budget::{Charge, Tenant},
    cluster::{Sources, Tokens},
    model::{Pod, SourceVersion},
    projection::{Files, Inputs, Members, RenderError, Rendered, Revisable, Spec},
    resolve::{Resolved, Resolver},
    task::Wakeup,
};

const COMPARE_INLINE: u64 = 4 << 20;

pub(super) struct Pipeline {
    pub sources: Sources,
    resolver: Resolver,
    /// Of what the last render was given. The sources may have moved on since.
    versions: Vec<SourceVersion>,
    /// Set if the last render can be revised.
    basis: Option<Box<Basis>>,
}

pub(super) enum Readiness {
    Ready(Rendition),
    /// Some object has not been listed yet. Its list wakes the volume.
    Unread,
    /// Some ask has no answer yet. The answer wakes the volume.
    Unanswered,
}

pub(super) struct Rendition {
    pub files: Arc<Files>,
    /// What was left out, and why.
    pub warnings: BTreeSet<String>,
    pub members: Arc<Members>,
    /// Whether it is small enough to be compared on the async thread.
    pub is_small: bool,
    /// For the files' memory. Drop it just before the volume is charged for them.
    pub charge: Charge,
}

/// What the volume holds already.
#[derive(Default)]
pub(super) struct Holdings {
    pub members: Arc<Members>,
    /// Only if a selected object may have to keep its files.
    pub files: Arc<Files>,
    /// The budget's room for its next version.
    pub reserved: u64,
}

impl Pipeline {
    /// Sends nothing yet.
    pub fn new(
        context: &Context,
        spec: &Spec,
        pod: &Pod,
        tokens: &Tokens,
        tenant: &Arc<Tenant>,
        wakeup: &Wakeup,
    ) -> Result<Self, Error> {
        let sources = context.cluster.sources(spec, pod, tokens, tenant, wakeup)?;
        let resolver = Resolver::new(&context.resolvers, sources.identity(), tenant, wakeup);
        Ok(Self { sources, resolver, versions: Vec::new(), basis: None })
    }

    pub async fn render(
        &mut self,
        spec: &Arc<Spec>,
        pod: &Arc<Pod>,
        volume: &str,
        tokens: &Tokens,
        Holdings { members, files: held, reserved }: Holdings,
    ) -> Result<Readiness, Error> {
        self.versions = self.sources.versions(pod);
        if let Some(rendition) = self.revise(spec, pod, volume, tokens) {
            self.versions.extend(self.resolver.versions());
            return Ok(Readiness::Ready(rendition));
        }
        let Some(inputs) = self.sources.inputs(pod.clone(), volume, tokens) else { return Ok(Readiness::Unread) };
        let resolved = self.resolver.render(spec, Inputs { members, held, ..inputs }, reserved).await;
        self.versions.extend(self.resolver.versions());
        let Resolved { rendered, charge } = resolved?;
        let Rendered { files: Some(files), warnings, members, effort, overlap, .. } = rendered else {
            return Ok(Readiness::Unanswered);
        };
        let is_small = effort.is_quick() && files.footprint().bytes <= COMPARE_INLINE;
        let files = Arc::new(files);
        let members = Arc::new(members);
        if let Some(overlap) = overlap.filter(|_| spec.is_revisable()) {
            let last = Revisable { files: files.clone(), members: members.clone(), overlap: overlap.into(), effort };
            self.basis = Some(Box::new(Basis::new(&last, warnings.clone(), pod, tokens)));
        }
        Ok(Readiness::Ready(Rendition { files, warnings, members, is_small, charge }))
    }

    /// After `None`, a whole render must take its inputs before anything else runs, since later edits count from now.
    fn revise(&mut self, spec: &Spec, pod: &Arc<Pod>, volume: &str, tokens: &Tokens) -> Option<Rendition> {
        let basis = self.basis.take();
        if !spec.is_revisable() {
            return None;
        }
        let edits = self.sources.take_edits(pod, volume)?;
        let basis = basis.filter(|_| self.resolver.has_same_answers())?;
        let revised = basis.revise(spec, &edits, tokens)?;
        self.basis = Some(Box::new(Basis::new(&revised, basis.warnings.clone(), pod, tokens)));
        let Revisable { files, members, .. } = revised;
        Some(Rendition { files, warnings: basis.warnings, members, is_small: true, charge: self.resolver.no_charge() })
    }

    /// Runs the checks of `validate` that need no container.
    pub async fn examine(&self, spec: &Arc<Spec>, files: &Arc<Files>) -> Result<(), Error> {
        Ok(self.resolver.examine(spec, files).await?)
    }

    /// `None` while the objects that they come from are unread.
    pub fn reload_headers(&self, spec: &Spec, pod: &Arc<Pod>) -> Result<Option<Vec<HeaderMap>>, RenderError> {
        let Some(reload) = &spec.reload else { return Ok(Some(Vec::new())) };
        let inputs = if reload.names_objects() {
            self.sources.inputs(pod.clone(), "", &Tokens::default())
        } else {
            Some(Inputs::default())
        };
        inputs.map(|inputs| reload.headers(&inputs)).transpose()
    }

    /// Whether a newer answer or object is on its way, or may be.
    pub fn is_behind(&self) -> bool {
        self.resolver.is_behind() || self.sources.is_queued()
    }

    /// Why a git tree may not be the latest.
    pub fn resolvers_lag(&self) -> Option<Error> {
        self.resolver.error().map(Error::from).or_else(|| self.resolver.is_behind().then_some(Error::Unfetched))
    }

    /// Why the inputs may be out of date, or have not come.
    pub fn error(&self) -> Option<Error> {
        self.sources.error().map(Error::from).or_else(|| self.resolver.error().map(Error::from))
    }

    /// Whether some first list or fetch has neither come nor failed.
    pub fn awaits_an_answer(&self) -> bool {
        self.sources.awaits_an_answer() || self.resolver.awaits_an_answer()
    }

    pub fn versions(&self) -> &[SourceVersion] {
        &self.versions
    }
}
