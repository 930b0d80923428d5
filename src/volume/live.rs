//! A mounted volume, which renders again whenever it may be stale.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout_at};

use super::{
    Error, Request, Target,
    content::Content,
    context::{Claim, Context},
    health::Health,
    store::Record,
};
use crate::{
    backoff::Backoff,
    fs::blocking,
    input::{Sources, Stale, Subscription, Tokens},
    metrics::{METRICS, Part},
    projection::{Files, Pod, Spec, SpecError, render},
};

/// How long the kubelet gets to unpublish the volume of a pod that was deleted by force.
const GRACE: Duration = Duration::from_secs(60);
const RETRY_AT_MOST: Duration = Duration::from_secs(5);

/// What the kubelet asked for.
pub(super) struct Config {
    pub _claim: Claim,
    pub record: Record,
    /// An error after a rollback or a lowered limit. The mount then stays as it is.
    pub spec: Result<Arc<Spec>, SpecError>,
    /// Whether the store has the record and the latest tokens.
    pub saved: bool,
}

impl Config {
    fn new(context: &Arc<Context>, target: &Target, record: Record, saved: bool) -> Result<Self, Error> {
        let spec = Spec::parse(&record.attributes, &context.options.limits).map(Arc::new);
        Ok(Self { _claim: context.claim(&record.volume_id, target)?, record, spec, saved })
    }
}

pub(super) struct Following {
    pub sources: Sources,
    pub content: Content,
}

pub(super) struct Volume {
    context: Arc<Context>,
    target: Target,
    /// `None` without a readable record, until the kubelet publishes again.
    config: Option<Config>,
    tokens: Tokens,
    stale: Stale,
    pods: Subscription<Pod>,
    /// Each is `None` after a restart, until the pod is known.
    sources: Option<Sources>,
    content: Option<Content>,
    /// Set while the next sources must be read afresh, because they are for another identity.
    must_read: bool,
    remove_at: Option<Instant>,
    retry_at: Option<Instant>,
    backoff: Backoff,
    health: Health,
    _counted: Part,
}

#[derive(PartialEq)]
pub(super) enum Fate {
    Stays,
    /// Its pod is gone, and no unpublish has come.
    Abandoned,
}

impl Volume {
    fn new(context: Arc<Context>, target: Target, tokens: Tokens, stale: Stale, pods: Subscription<Pod>) -> Self {
        let (config, sources, content, remove_at, retry_at) = (None, None, None, None, None);
        let (backoff, health) = (Backoff::default(), Health::default());
        Self {
            context,
            target,
            config,
            tokens,
            stale,
            pods,
            sources,
            content,
            must_read: false,
            remove_at,
            retry_at,
            backoff,
            health,
            _counted: Part::of(&METRICS.volumes, 1),
        }
    }

    pub fn published(
        context: Arc<Context>,
        target: Target,
        config: Config,
        tokens: Tokens,
        stale: Stale,
        pods: Subscription<Pod>,
        following: Following,
    ) -> Self {
        let Following { sources, content } = following;
        Self {
            config: Some(config),
            sources: Some(sources),
            content: Some(content),
            ..Self::new(context, target, tokens, stale, pods)
        }
    }

    /// A mount that was there already.
    pub fn found(context: &Arc<Context>, target: &Target, record: Option<Record>, tokens: Tokens) -> Self {
        let stale = Stale::default();
        stale.mark();
        let pods = context.cluster.pod(target.pod_uid(), &stale);
        let config = record.and_then(|record| Config::new(context, target, record, true).ok());
        Self { config, ..Self::new(context.clone(), target.clone(), tokens, stale, pods) }
    }

    pub fn id(&self) -> Option<&str> {
        self.config.as_ref().map(|config| config.record.volume_id.as_str())
    }

    fn pod(&self) -> Option<Arc<Pod>> {
        self.pods.item(self.target.pod_uid()).flatten()
    }

    /// Fails only for other arguments: some kubelets tear down a volume whose republish fails.
    pub async fn republish(&mut self, request: Request) -> Result<(), Error> {
        let Request { volume_id, attributes, tokens, objection } = request;
        let same = |config: &Config| config.record.volume_id == volume_id && config.record.attributes == attributes;
        if objection.is_some() || !self.config.as_ref().is_none_or(same) {
            return Err(Error::Incompatible);
        }
        if self.config.is_none() {
            self.config = Some(Config::new(&self.context, &self.target, Record::new(volume_id, attributes), false)?);
            self.stale.mark();
        }
        let renewed = self.renew(tokens);
        if let Some(config) = self.config.as_mut().filter(|config| renewed || !config.saved) {
            let (context, target, tokens) = (self.context.clone(), self.target.clone(), self.tokens.clone());
            let record = (!config.saved).then(|| config.record.clone());
            let save = move || {
                context.store.save_tokens(&target, &tokens)?;
                record.map_or(Ok(()), |record| context.store.save_record(&target, &record))
            };
            let saved = blocking(save).await;
            config.saved = saved
                .inspect_err(|error| tracing::warn!(%error, "cannot record the volume; the next publish tries again"))
                .is_ok();
        }
        Ok(())
    }

    /// Returns whether the tokens are new.
    fn renew(&mut self, tokens: Tokens) -> bool {
        let same_account = self.sources.as_ref().zip(self.pod()).map(|(sources, pod)| sources.renew(&pod, &tokens));
        match same_account {
            Some(Ok(false)) => (self.sources, self.must_read) = (None, true),
            Some(Err(error)) => {
                tracing::warn!(%error, "keeping the earlier token");
                return false;
            }
            _ => {}
        }
        let is_new = tokens.for_api().is_some() && tokens != self.tokens;
        if is_new {
            self.tokens = tokens;
            self.stale.mark();
        }
        is_new
    }

    /// Resolves when there is a reason to call [`Self::refresh`]. Safe to cancel.
    pub async fn due(&self) {
        match self.retry_at.or(self.remove_at) {
            Some(at) => drop(timeout_at(at, self.stale.marked()).await),
            None => self.stale.marked().await,
        }
    }

    /// Brings the files up to the latest inputs. On any failure they stay as they are.
    pub async fn refresh(&mut self) -> Fate {
        self.retry_at = None;
        let pod = match self.pods.item(self.target.pod_uid()) {
            Some(Some(pod)) => pod,
            Some(None) => return self.pod_is_gone(),
            None => {
                self.health.set(&self.context, &self.target, None, self.pods.error().map(Error::from));
                return Fate::Stays;
            }
        };
        self.remove_at = None;
        let outcome = self.bring_up_to_date(&pod).await;
        // Every other failure ends with a change of the inputs, which marks the volume stale.
        if matches!(outcome, Err(Error::Io { .. } | Error::Budget(_) | Error::Read(_))) {
            self.retry_at = Some(Instant::now() + self.backoff.next(RETRY_AT_MOST));
        } else {
            self.backoff = Backoff::default();
        }
        let lagging = || self.sources.as_ref().and_then(Sources::error).or_else(|| self.pods.error()).map(Error::from);
        let problem = outcome.err().or_else(lagging);
        self.health.set(&self.context, &self.target, Some(&pod), problem);
        Fate::Stays
    }

    fn pod_is_gone(&mut self) -> Fate {
        // If it went while the driver was down, the kubelet has had its time.
        let grace = if self.content.is_some() { GRACE } else { Duration::ZERO };
        self.sources = None;
        let remove_at = *self.remove_at.get_or_insert_with(|| Instant::now() + grace);
        if Instant::now() < remove_at {
            return Fate::Stays;
        }
        // In case the removal fails.
        self.remove_at = Some(Instant::now() + RETRY_AT_MOST);
        Fate::Abandoned
    }

    async fn bring_up_to_date(&mut self, pod: &Arc<Pod>) -> Result<(), Error> {
        if self.content.is_none() {
            let (target, account) = (self.target.clone(), self.context.budget.account(&pod.metadata.namespace));
            self.content = Some(blocking(move || Content::resume(&target, &account)).await?);
        }
        let spec = self.config.as_ref().ok_or(Error::NoRecord)?.spec.clone()?;
        if self.sources.is_none() {
            self.sources = Some(self.subscribe(&spec, pod).await?);
            self.must_read = false;
        }
        let heard_at = self.stale.take_time();
        if let Some(inputs) = self.sources.as_ref().and_then(|sources| sources.inputs(pod.clone(), &self.tokens))
            && self.write(render(&spec, &inputs)?).await?
        {
            heard_at.inspect(|at| METRICS.update_delay.observe(at.elapsed().as_secs_f64()));
            tracing::debug!("updated");
        }
        Ok(())
    }

    async fn subscribe(&self, spec: &Spec, pod: &Pod) -> Result<Sources, Error> {
        let account = self.context.budget.account(&pod.metadata.namespace);
        let sources = self.context.cluster.sources(spec, pod, &self.tokens, &account, &self.stale)?;
        // Another identity's watch may lag behind what the volume already shows.
        if self.must_read {
            sources.read(Instant::now() + RETRY_AT_MOST).await?;
        }
        sources.follow();
        Ok(sources)
    }

    /// Returns whether the files changed.
    async fn write(&mut self, files: Files) -> Result<bool, Error> {
        let Some(mut content) = self.content.take_if(|content| !content.is_current(&files)) else { return Ok(false) };
        let (target, account) = (self.target.clone(), content.account().clone());
        let _turn = account.writers.acquire().await;
        let (changed, content) = blocking(move || (content.update(&target, files), content)).await;
        self.content = Some(content);
        changed
    }
}
