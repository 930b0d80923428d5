//! A volume's first publish: all of it happens, or none.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};

use super::{
    Error, Request, Target, UnsupportedRequest,
    content::Content,
    context::{Claim, Context},
    follower::Start,
    health::Health,
    live::{Config, Volume},
    owed_reload::check_reach,
    pipeline::{Holdings, Pipeline, Readiness, Rendition},
    shared::{Orders, Plan, Shared},
    spec::parse,
    store::Record,
    validation::{self, Passed},
};
use crate::{
    budget::{Tenant, Turn},
    cluster::{Lookup, Subscription, Tokens, check_lifetimes},
    model::{Pod, SourceVersion},
    projection::{Spec, Updates},
    task::Wakeup,
};

/// The kubelet may hear of a pod this much sooner than the driver does.
const POD_DELAY: Duration = Duration::from_millis(250);

/// All that the volume needs, held in memory. Dropping it leaves nothing behind.
pub(super) struct Prepared {
    claim: Claim,
    record: Record,
    tokens: Tokens,
    spec: Arc<Spec>,
    wakeup: Wakeup,
    pods: Subscription<Pod>,
    pod: Arc<Pod>,
    tenant: Arc<Tenant>,
    pipeline: Pipeline,
    health: Health,
    rendition: Rendition,
    /// Taken here, where an unpublish can still end the wait for it.
    turn: Turn,
}

/// Verifies the pod, then reads and renders its data, waiting out what may yet come right.
/// `versions` is left with those that an error is about.
pub(super) async fn prepare(
    context: &Arc<Context>,
    target: &Target,
    request: Request,
    versions: &mut Vec<SourceVersion>,
) -> Result<Prepared, Error> {
    let Request { volume_id, attributes, tokens, unsupported } = request;
    if let Some(unsupported) = unsupported {
        return Err(unsupported.into());
    }
    let mut spec = parse(context, None, &attributes).await?;
    let claim = context.claim(&volume_id, target)?;
    let deadline = Instant::now() + context.options.publish_wait;
    let wakeup = Wakeup::default();

    let pods = context.cluster.pod(target.pod_uid(), &wakeup);
    let pod = wait_for_pod(&pods, target, &wakeup, deadline).await?;
    if pod.has_publish_secret(target.volume()) {
        return Err(UnsupportedRequest::PublishSecret.into());
    }
    if spec.from.is_some() {
        spec = parse(context, Some(&pod), &attributes).await?;
    }
    check_reach(context, &spec, &pod).and_then(|()| spec.check_pod(&pod, target.volume())).map_err(Error::Unfit)?;
    if spec.rollout.is_some() && !context.options.cluster.controller_namespaces.has(&pod.metadata.namespace) {
        let why = "rollout is not possible in this namespace; add it to the chart value controller.namespaces";
        return Err(Error::Unfit(why.into()));
    }
    spec.check_label(&pod, &context.options.location.driver_name).map_err(Error::Unfit)?;

    let tenant = context.budget.tenant(&pod.metadata.namespace);
    let mut pipeline = Pipeline::new(context, &spec, &pod, &tokens, &tenant, &wakeup)?;
    tenant.has_room(0)?;
    check_lifetimes(&spec.needs(&pod), &tokens)?;
    pipeline.sources.read(deadline).await.inspect_err(|_| *versions = pipeline.sources.versions(&pod))?;
    let mut rendition = loop {
        let outcome = render(&mut pipeline, &spec, &pods, target, &tokens).await;
        *versions = pipeline.versions().to_vec();
        match outcome {
            Ok(rendition) => break rendition,
            Err(error) if error.retry().publish_waits => {
                pipeline.sources.follow();
                // If a watch is broken, that is the reason to give for an object that never appears.
                let error = pipeline.sources.error().map_or(error, Error::from);
                wait(&wakeup, deadline, error).await?;
            }
            Err(error) => return Err(error),
        }
    };
    let mut health = Health::default();
    health.set_skipped(context, target, &pod, std::mem::take(&mut rendition.warnings));
    let record = Record::new(volume_id, attributes);
    let turn = tenant.turn().await;
    Ok(Prepared { claim, record, tokens, spec, wakeup, pods, pod, tenant, pipeline, health, rendition, turn })
}

async fn wait_for_pod(
    pods: &Subscription<Pod>,
    target: &Target,
    wakeup: &Wakeup,
    deadline: Instant,
) -> Result<Arc<Pod>, Error> {
    let watch_for_it = async {
        loop {
            match find_pod(pods, target) {
                Ok(pod) => return Ok(pod),
                Err(error) => {
                    pods.nudge();
                    wait(wakeup, deadline, error).await?;
                }
            }
        }
    };
    // The watch may be silent because etcd was restored. A list finds that out, and wakes us if it has the pod.
    let list_again = async {
        sleep(POD_DELAY).await;
        if let Err(error) = pods.read_as_driver().await {
            tracing::debug!(%error, "cannot look for the pod");
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        pod = watch_for_it => pod,
        never = Box::pin(list_again) => never,
    }
}

fn find_pod(pods: &Subscription<Pod>, target: &Target) -> Result<Arc<Pod>, Error> {
    match (pods.look_up(target.pod_uid()), pods.error()) {
        (Lookup::Found(pod), _) => Ok(pod),
        (_, Some(error)) => Err(error.into()),
        (Lookup::Gone, None) => Err(Error::NoSuchPod(target.pod_uid().into())),
        (Lookup::NotListedYet, None) => Err(Error::Unread),
    }
}

/// Anything short of valid files that can be reloaded is an error here.
async fn render(
    pipeline: &mut Pipeline,
    spec: &Arc<Spec>,
    pods: &Subscription<Pod>,
    target: &Target,
    tokens: &Tokens,
) -> Result<Rendition, Error> {
    let pod = find_pod(pods, target)?;
    match pipeline.render(spec, &pod, target.volume(), tokens, Holdings::default()).await? {
        Readiness::Ready(rendition) => {
            // It would keep an old tree for good.
            if spec.updates == Updates::Never
                && let Some(lag) = pipeline.resolvers_lag()
            {
                return Err(lag);
            }
            pipeline.reload_headers(spec, &pod)?;
            // No container has the volume yet, so there is none to run a command in.
            if spec.validate.checks_data() {
                let outcome = pipeline.examine(spec, &rendition.files).await.map(|()| Passed::Fully);
                validation::count(&outcome);
                outcome?;
            }
            Ok(rendition)
        }
        Readiness::Unread => Err(Error::Unread),
        Readiness::Unanswered => Err(pipeline.error().unwrap_or(Error::Unfetched)),
    }
}

/// Returns after a change that may have mended `error`, or gives it back.
async fn wait(wakeup: &Wakeup, deadline: Instant, error: Error) -> Result<(), Error> {
    let is_worth_waiting = error.retry().publish_waits && Instant::now() < deadline;
    if is_worth_waiting && timeout_at(deadline, wakeup.woken()).await.is_ok() { Ok(()) } else { Err(error) }
}

impl Prepared {
    pub async fn commit(self, context: &Arc<Context>, target: &Target) -> Result<Volume, Error> {
        let Self { claim, record, tokens, spec, wakeup, pods, pod, tenant, pipeline, health, rendition, turn } = self;
        let Rendition { files, members, charge, .. } = rendition;
        let steps = {
            let context = context.clone();
            let target = target.clone();
            let record = record.clone();
            let tokens = tokens.clone();
            let spec = spec.clone();
            let members = members.clone();
            // Fill a tmpfs, record it, and only then mount it.
            move || {
                drop(charge);
                let (content, mount) = Content::create(&context, &target, &spec, &pod, files, &tenant)?;
                let store = &context.store;
                let save_members = |()| if members.is_empty() { Ok(()) } else { store.save_members(&target, &members) };
                let stored = store.save_record(&target, &record).and_then(|()| store.save_tokens(&target, &tokens));
                let stored = stored.and_then(save_members);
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
        let content = turn.run(steps).await?;
        let config = Config { _claim: claim, record, saved: true };
        let start = Start::Published { content, pipeline: Box::new(pipeline), health: Box::new(health), members };
        let orders = Orders { plan: Plan::Parsed(spec), tokens };
        Ok(Volume::new(Shared::new(context, target, pods, wakeup), Some(config), orders, start))
    }
}
