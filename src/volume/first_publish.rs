//! A volume's first publish: all of it happens, or none.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::{
    Error, Objection, Request, Target,
    content::Content,
    context::{Claim, Context},
    live::{Config, Following, Volume},
    store::Record,
};
use crate::{
    budget::Account,
    fs::blocking,
    input::{Sources, Stale, Subscription, Tokens, check_lifetimes},
    projection::{Files, Pod, RenderError, Spec, render},
};

/// All that the volume needs, held in memory. Dropping it leaves nothing behind.
pub(super) struct Prepared {
    context: Arc<Context>,
    target: Target,
    claim: Claim,
    record: Record,
    spec: Arc<Spec>,
    tokens: Tokens,
    stale: Stale,
    pods: Subscription<Pod>,
    pod: Arc<Pod>,
    account: Arc<Account>,
    sources: Sources,
    files: Files,
}

/// Verifies the pod, then reads and renders its data, waiting out what may yet come right.
pub(super) async fn prepare(context: &Arc<Context>, target: &Target, request: Request) -> Result<Prepared, Error> {
    let Request { volume_id, attributes, tokens, objection } = request;
    if let Some(objection) = objection {
        return Err(objection.into());
    }
    let spec = Arc::new(Spec::parse(&attributes, &context.options.limits)?);
    let claim = context.claim(&volume_id, target)?;
    let (deadline, stale) = (Instant::now() + context.options.publish_wait, Stale::default());

    let pods = context.cluster.pod(target.pod_uid(), &stale);
    let find_pod = || match (pods.item(target.pod_uid()), pods.error()) {
        (Some(Some(pod)), _) => Ok(pod),
        (_, Some(error)) => Err(error.into()),
        (Some(None), None) => Err(Error::NoSuchPod(target.pod_uid().into())),
        (None, None) => Err(Error::Unread),
    };
    // The kubelet may have heard of the pod before we did.
    let pod = wait(&stale, deadline, || find_pod().inspect_err(|_| pods.nudge())).await?;
    if pod.has_publish_secret(target.volume()) {
        return Err(Objection::PublishSecret.into());
    }

    let account = context.budget.account(&pod.metadata.namespace);
    account.has_room(0)?;
    let sources = context.cluster.sources(&spec, &pod, &tokens, &account, &stale)?;
    check_lifetimes(&spec.needs(&pod), &tokens)?;
    sources.read(deadline).await?;
    let attempt = || {
        let inputs = sources.inputs(find_pod()?, &tokens).ok_or(Error::Unread);
        inputs.and_then(|inputs| Ok(render(&spec, &inputs)?)).map_err(|error| {
            sources.follow();
            // A broken watch is why a missing object never shows.
            sources.error().filter(|_| may_come_right(&error)).map_or(error, Error::from)
        })
    };
    let files = wait(&stale, deadline, attempt).await?;

    let (context, target, record) = (context.clone(), target.clone(), Record::new(volume_id, attributes));
    Ok(Prepared { context, target, claim, record, spec, tokens, stale, pods, pod, account, sources, files })
}

fn may_come_right(error: &Error) -> bool {
    matches!(error, Error::NoSuchPod(_) | Error::Unread | Error::Read(_) | Error::Render(RenderError::Missing(_)))
}

/// Tries again after each change, until `deadline`.
async fn wait<T>(stale: &Stale, deadline: Instant, attempt: impl Fn() -> Result<T, Error>) -> Result<T, Error> {
    loop {
        match attempt() {
            Err(error) if may_come_right(&error) && Instant::now() < deadline => {
                timeout_at(deadline, stale.marked()).await.map_err(|_| error)?;
            }
            outcome => return outcome,
        }
    }
}

impl Prepared {
    /// Fills a tmpfs, records it, and only then mounts it.
    pub async fn commit(self) -> Result<Volume, Error> {
        let Self { context, target, claim, record, spec, tokens, stale, pods, pod, account, sources, files } = self;
        let turn = account.writers.acquire().await;
        let steps = {
            let (context, target, spec, account) = (context.clone(), target.clone(), spec.clone(), account.clone());
            let (record, tokens) = (record.clone(), tokens.clone());
            move || {
                let (content, mount) = Content::create(&context.options, &target, &spec, &pod, files, &account)?;
                let store = &context.store;
                let stored = store.save_record(&target, &record).and_then(|()| store.save_tokens(&target, &tokens));
                let stored = stored.map_err(Error::io("record the volume"));
                let mounted = stored.and_then(|()| mount.attach(target.path()).map_err(Error::io("mount the volume")));
                if mounted.is_err()
                    && let Err(error) = store.remove_volume(&target)
                {
                    tracing::error!(path = ?target.path(), %error, "cannot undo a failed publish; the next start will");
                }
                mounted.map(|()| content)
            }
        };
        let content = blocking(steps).await?;
        drop(turn);
        sources.follow();
        let config = Config { _claim: claim, record, spec: Ok(spec), saved: true };
        Ok(Volume::published(context, target, config, tokens, stale, pods, Following { sources, content }))
    }
}
