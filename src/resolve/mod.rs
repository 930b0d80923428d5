//! Provides what a render asks for, and renders again until nothing is lacking. One file serves the asks for a file, and one those for a git tree.

mod error;
mod examine;
pub mod git;
pub mod template;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

pub use error::{Cause, ResolveError};

use crate::{
    budget::{Charge, Tenant},
    cluster::Identity,
    config::{ChildOptions, Limits},
    memory::{Cgroup, Workers},
    model::SourceVersion,
    projection::{
        Answer, Ask, AskId, Effort, Files, Inputs, RenderError, Rendered, Resource, Spec, Verdicts, render_within,
    },
    sandbox::Task,
    task::Wakeup,
};

const FIRST_TRY_BYTES: u64 = 2 << 20;

/// One ask, for as long as a volume's renders make it. One whose answer can change wakes the volume when it does.
trait Resolution: Send + Sync {
    fn answer(&self) -> Option<Answer>;

    /// Why the answer may be out of date, or has not come.
    fn error(&self) -> Option<ResolveError> {
        None
    }

    /// Whether a newer answer is on its way, or may be.
    fn is_behind(&self) -> bool {
        false
    }

    /// Of the answer.
    fn version(&self) -> Option<SourceVersion> {
        None
    }
}

/// The volume that asks.
struct Asker {
    identity: Identity,
    tenant: Arc<Tenant>,
    wakeup: Wakeup,
}

/// What all volumes of the node share.
pub struct Resolvers {
    templates: template::Templates,
    repositories: Arc<git::Repositories>,
}

impl Resolvers {
    pub fn new(
        options: &ChildOptions,
        limits: &Limits,
        templates: Workers,
        fetches: Workers,
        cgroup: Option<Cgroup>,
    ) -> Arc<Self> {
        let cgroup = cgroup.map(Arc::new);
        Arc::new(Self {
            templates: template::Templates::new(options, templates, cgroup.clone()),
            repositories: git::Repositories::new(git::Fetcher::new(options.git.clone(), limits, fetches, cgroup)),
        })
    }

    async fn start(&self, id: AskId, ask: Ask, asker: &Asker, room: u64) -> Result<Box<dyn Resolution>, ResolveError> {
        match ask {
            Ask::Template(job) => self.templates.evaluate(id, Task::Template, job, asker, room).await,
            Ask::Keystore(job) => self.templates.evaluate(id, Task::Keystore, job, asker, room).await,
            Ask::Git(fetch) => self.repositories.subscribe(id, fetch, asker),
        }
    }
}

/// One volume's asks.
pub struct Resolver {
    resolvers: Arc<Resolvers>,
    asker: Asker,
    held: HashMap<AskId, Box<dyn Resolution>>,
    verdicts: Arc<Verdicts>,
    /// What the last render took, as a guess at the next.
    last_effort: Effort,
    /// Of the answers that the last render was given.
    versions: Vec<(AskId, SourceVersion)>,
}

/// A render, with its memory charged until the files are the volume's.
pub struct Resolved {
    pub rendered: Rendered,
    pub charge: Charge,
}

impl Resolver {
    pub fn new(resolvers: &Arc<Resolvers>, identity: &Identity, tenant: &Arc<Tenant>, wakeup: &Wakeup) -> Self {
        let asker = Asker { identity: identity.clone(), tenant: tenant.clone(), wakeup: wakeup.clone() };
        Self {
            resolvers: resolvers.clone(),
            asker,
            held: HashMap::new(),
            verdicts: Arc::default(),
            last_effort: Effort::default(),
            versions: Vec::new(),
        }
    }

    /// For files whose memory is charged already.
    pub fn no_charge(&self) -> Charge {
        self.asker.tenant.charge()
    }

    /// There are no files while an answer is still to come. Its arrival wakes the volume.
    ///
    /// The budget already holds `reserved` bytes for the volume's next version, which the render may use.
    pub async fn render(&mut self, spec: &Arc<Spec>, inputs: Inputs, reserved: u64) -> Result<Resolved, ResolveError> {
        // Shared only while a blocking thread renders, so `make_mut` copies nothing.
        let mut inputs = Arc::new(inputs);
        loop {
            Arc::make_mut(&mut inputs).answers =
                self.held.iter().filter_map(|(id, held)| Some((*id, held.answer()?))).collect();
            Arc::make_mut(&mut inputs).verdicts = self.verdicts.clone();
            self.note_versions();
            let mut resolved = self.render_once(spec, &inputs, reserved).await?;
            self.last_effort = resolved.rendered.effort;
            let asks = std::mem::take(&mut resolved.rendered.asks);
            let wanted: HashSet<_> = asks.iter().map(|(id, _)| *id).collect();
            self.held.retain(|id, _| wanted.contains(id));
            self.versions.retain(|(id, _)| wanted.contains(id));
            Arc::make_mut(&mut inputs).answers.clear();
            let unexamined = std::mem::take(&mut resolved.rendered.unexamined);
            if self.start_new(asks, spec.limit.bytes.0).await? == 0 && unexamined.is_empty() {
                return Ok(resolved);
            }
            if !unexamined.is_empty() {
                let new = examine::objects(&self.resolvers.templates, &self.asker.tenant, &unexamined).await?;
                Arc::make_mut(&mut inputs).verdicts = Arc::default();
                let verdicts = Arc::make_mut(&mut self.verdicts);
                verdicts.retain(|_, verdict| !verdict.is_outdated());
                verdicts.extend(new);
            }
        }
    }

    /// Only a render that is known to be small runs on this thread. A larger one is tried with more and
    /// more memory, which is charged before each try.
    async fn render_once(
        &self,
        spec: &Arc<Spec>,
        inputs: &Arc<Inputs>,
        reserved: u64,
    ) -> Result<Resolved, ResolveError> {
        let tenant = &self.asker.tenant;
        if self.last_effort.is_quick() {
            match render_within(spec, inputs, Effort::QUICK) {
                Err(RenderError::Excessive(_)) => {}
                rendered => return Ok(Resolved { rendered: rendered?, charge: tenant.charge() }),
            }
        }
        let spec = spec.clone();
        let inputs = inputs.clone();
        let charge = tenant.charge();
        let first_try = (2 * self.last_effort.bytes).max(FIRST_TRY_BYTES);
        tenant.blocking(move || render_charged(&spec, &inputs, charge, reserved + Effort::QUICK.bytes, first_try)).await
    }

    /// Returns how many of the new asks were answered at once.
    async fn start_new(&mut self, asks: Vec<(AskId, Ask)>, max_bytes: u64) -> Result<usize, ResolveError> {
        let mut new_bytes = 0;
        let mut answered = 0;
        for (id, ask) in asks {
            if self.held.contains_key(&id) {
                continue;
            }
            // The limit is the whole volume's, not what is left of it, so that an answer holds whatever the others are.
            let resolution = self.resolvers.start(id, ask, &self.asker, max_bytes).await?;
            let answer = resolution.answer();
            self.versions.extend(resolution.version().map(|version| (id, version)));
            self.held.insert(id, resolution);
            answered += usize::from(answer.is_some());
            if let Some(Answer::File(data)) = &answer {
                new_bytes += data.len() as u64;
            }
            // The render is likely to fail here, and the rest would be run for nothing.
            if new_bytes > max_bytes || matches!(answer, Some(Answer::Refused(_))) {
                break;
            }
        }
        Ok(answered)
    }

    pub fn is_behind(&self) -> bool {
        self.held.values().any(|held| held.is_behind())
    }

    /// Whether some ask has had neither an answer nor an error.
    pub fn awaits_an_answer(&self) -> bool {
        self.held.values().any(|held| held.answer().is_none() && held.error().is_none())
    }

    /// Of several, always the same one.
    pub fn error(&self) -> Option<ResolveError> {
        self.held.values().filter_map(|held| held.error()).min_by_key(ToString::to_string)
    }

    pub fn versions(&self) -> impl Iterator<Item = SourceVersion> {
        self.versions.iter().map(|(_, version)| version.clone())
    }

    /// As the last render was given.
    pub fn has_same_answers(&self) -> bool {
        self.versions.iter().all(|(id, version)| self.held[id].version().as_ref() == Some(version))
    }

    fn note_versions(&mut self) {
        self.versions = self.held.iter().filter_map(|(id, held)| Some((*id, held.version()?))).collect();
        self.versions.sort_by(|(_, a), (_, b)| a.cmp(b));
    }

    /// Runs the checks of `validate` that need no container.
    pub async fn examine(&self, spec: &Arc<Spec>, files: &Arc<Files>) -> Result<(), ResolveError> {
        if !spec.validate.checks_data() {
            return Ok(());
        }
        examine::files(&self.resolvers.templates, &self.asker.tenant, spec, files).await
    }
}

/// The first `free` bytes are not charged.
fn render_charged(
    spec: &Spec,
    inputs: &Inputs,
    mut charge: Charge,
    free: u64,
    first_try: u64,
) -> Result<Resolved, ResolveError> {
    let allowed = Effort::allowed(&spec.limit);
    let mut wanted = first_try;
    loop {
        wanted = wanted.min(allowed.bytes);
        charge.resize(wanted.saturating_sub(free).min(charge.bytes() + charge.tenant().room()))?;
        let bytes = wanted.min(free + charge.bytes());
        match render_within(spec, inputs, Effort { bytes, ..allowed }) {
            Err(RenderError::Excessive(Resource::Memory)) if bytes < allowed.bytes => {
                if bytes < wanted {
                    charge.tenant().has_room(wanted - bytes)?;
                }
                wanted *= 4;
            }
            rendered => {
                let rendered = rendered?;
                charge.force(rendered.effort.bytes.saturating_sub(free));
                return Ok(Resolved { rendered, charge });
            }
        }
    }
}
