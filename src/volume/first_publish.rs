//! A volume's first publish: all of it happens, or none.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};

use super::{
    Error, Request, Target, UnsupportedRequest,
    content::Content,
    context::{Claim, Context},
    health::Health,
    live::{Config, Volume},
    refresh::{
        Asker, Choice, Holdings, Passed, Pin, Pipeline, Readiness, RenderOutput, RevisionState, Start, check_reach,
        count_validation,
    },
    shared::{Orders, Plan, Shared},
    spec::parse,
    status::VolumeStatus,
    store::{Record, VolumeState},
};
use crate::{
    budget::{Permit, Tenant},
    cluster::{Lookup, Subscription, Tokens, check_lifetimes},
    container::Progress,
    model::Pod,
    projection::{Spec, Updates},
    task::Wakeup,
};

/// The kubelet may hear of a pod this much sooner than the driver does.
const POD_DELAY: Duration = Duration::from_millis(250);
/// Nothing tells of a controller that is back.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(500);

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
    revision: Option<Box<RevisionState>>,
    output: RenderOutput,
    /// Taken here, where an unpublish can still end the wait for it.
    permit: Permit,
}

/// Verifies the pod, then reads and renders its data, waiting out what may yet come right.
/// `status` is left with the versions and the revision that an error is about.
pub(super) async fn prepare(
    context: &Arc<Context>,
    target: &Target,
    request: Request,
    status: &mut VolumeStatus,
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
    check_reach(&spec, &pod, context.abilities(&pod.metadata.namespace)).map_err(Error::Unfit)?;
    if spec.from.is_some() || spec.preset.is_some() {
        spec = parse(context, Some((&pod, target.volume())), &attributes).await?;
    }
    spec.check_pod(&pod, target.volume()).map_err(Error::Unfit)?;
    if spec.rollout.is_some() && !context.options.cluster.controller_namespaces.has(&pod.metadata.namespace) {
        let why = "rollout is not possible in this namespace; add it to the chart value controller.namespaces";
        return Err(Error::Unfit(why.into()));
    }
    spec.check_label(&pod, &context.options.location.driver_name).map_err(Error::Unfit)?;

    let tenant = context.budget.tenant(&pod.metadata.namespace);
    let mut pipeline = Pipeline::new(context, &spec, &pod, &tokens, &tenant, &wakeup)?;
    tenant.has_room(0)?;
    check_lifetimes(&spec.needs(&pod), &tokens)?;
    pipeline.sources.read(deadline).await.inspect_err(|_| status.sources = pipeline.sources.versions(&pod))?;
    let mut revision = spec.rollout.map(|_| Box::<RevisionState>::default());
    let mut output = loop {
        let pod = match find_pod(&pods, target) {
            Ok(pod) => pod,
            Err(error) => {
                wait(&wakeup, deadline, error).await?;
                continue;
            }
        };
        let asker = Asker { context, target, pod: &pod, tenant: &tenant };
        let outcome = match &mut revision {
            Some(state) => Box::pin(render_revision(&mut pipeline, &spec, &pod, &asker, &tokens, state)).await,
            None => render(&mut pipeline, &spec, &pod, target, &tokens, None).await,
        };
        status.sources = pipeline.versions().to_vec();
        status.revision =
            revision.as_mut().map(|it| it.status(&spec, outcome.as_ref().err(), &Progress::Done, true).into());
        match outcome {
            Ok(output) => break output,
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
    health.set_skipped(context, target, &pod, std::mem::take(&mut output.warnings));
    let record = Record::new(volume_id, attributes);
    let permit = tenant.permit().await;
    Ok(Prepared { claim, record, tokens, spec, wakeup, pods, pod, tenant, pipeline, health, revision, output, permit })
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

/// Of the revision that a new pod starts on.
async fn render_revision(
    pipeline: &mut Pipeline,
    spec: &Arc<Spec>,
    pod: &Arc<Pod>,
    asker: &Asker<'_>,
    tokens: &Tokens,
    state: &mut RevisionState,
) -> Result<RenderOutput, Error> {
    pipeline.note_versions(pod);
    let choice: Choice = state.choose_start(asker).await?;
    let outcome = async {
        // No pod starts on a copy of a required source that has been deleted.
        if let Some(pin) = choice.pin.as_ref().filter(|pin| pin.has_a_deleted_source(pipeline.versions())) {
            let without = Pin { omits_deleted: true, ..pin.clone() };
            pipeline.render(spec, pod, asker.target.volume(), tokens, Holdings::default(), Some(&without)).await?;
        }
        render(pipeline, spec, pod, asker.target, tokens, choice.pin.as_ref()).await
    };
    let outcome = outcome.await;
    if let Some(source) = choice.unseen_commit(pipeline.versions(), false).filter(|_| outcome.is_ok()) {
        return Err(if pipeline.versions().iter().all(|it| it.is_read()) {
            Error::UnseenCommit(source)
        } else {
            Error::Unfetched
        });
    }
    let objects: Vec<_> = pipeline.versions().iter().filter(|it| !it.is_git()).cloned().collect();
    match outcome {
        // The edit that the controller has yet to see may be the fix.
        Err(error) if error.is_contents_fault() && choice.is_unproven && !state.is_about(&objects, spec, pod) => {
            Err(Error::no_revision_yet())
        }
        outcome => outcome.inspect(|_| state.arrive(choice.pin.map(|pin| pin.wanted), false)),
    }
}

/// Anything short of valid files that can be reloaded is an error here.
async fn render(
    pipeline: &mut Pipeline,
    spec: &Arc<Spec>,
    pod: &Arc<Pod>,
    target: &Target,
    tokens: &Tokens,
    pin: Option<&Pin>,
) -> Result<RenderOutput, Error> {
    match pipeline.render(spec, pod, target.volume(), tokens, Holdings::default(), pin).await? {
        Readiness::Ready(output) => {
            // It would keep an old tree for good.
            if spec.updates == Updates::Never
                && let Some(lag) = pipeline.resolvers_lag()
            {
                return Err(lag);
            }
            spec.actions().try_for_each(|actions| pipeline.headers(Some(actions), pod).map(drop))?;
            // No container has the volume yet, so there is none to run a command in.
            if spec.validate.checks_data() {
                let outcome = pipeline.examine(spec, &output.files).await.map(|()| Passed::Fully);
                count_validation(&outcome);
                outcome?;
            }
            Ok(output)
        }
        Readiness::Unread => Err(Error::Unread),
        Readiness::Unanswered => Err(pipeline.error().unwrap_or(Error::Unfetched)),
    }
}

/// Returns after a change that may have mended `error`, or gives it back.
async fn wait(wakeup: &Wakeup, deadline: Instant, error: Error) -> Result<(), Error> {
    let is_worth_waiting = error.retry().publish_waits && Instant::now() < deadline;
    let until =
        if matches!(error, Error::Revision { .. }) { deadline.min(Instant::now() + ASK_AGAIN_AFTER) } else { deadline };
    if is_worth_waiting && (timeout_at(until, wakeup.woken()).await.is_ok() || until < deadline) {
        Ok(())
    } else {
        Err(error)
    }
}

impl Prepared {
    pub async fn commit(self, context: &Arc<Context>, target: &Target) -> Result<Volume, Error> {
        let Self { claim, record, tokens, spec, wakeup, pods, pod, tenant, pipeline, health, revision, output, permit } =
            self;
        let RenderOutput { files, members, charge, .. } = output;
        let state = VolumeState { members, ..VolumeState::default() };
        let steps = {
            let context = context.clone();
            let target = target.clone();
            let record = record.clone();
            let tokens = tokens.clone();
            let spec = spec.clone();
            let state = state.clone();
            // Fill a tmpfs, record it, and only then mount it.
            move || {
                drop(charge);
                let (content, mount) = Content::create(&context, &target, &spec, &pod, files, &tenant)?;
                let store = &context.store;
                let save_state = |()| if state.members.is_empty() { Ok(()) } else { store.save_state(&target, &state) };
                let stored = store.save_record(&target, &record).and_then(|()| store.save_tokens(&target, &tokens));
                let stored = stored.and_then(save_state);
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
        let content = Arc::new(permit.run(steps).await?.into());
        let config = Config { _claim: claim, record, saved: true };
        let start = Start::Published { content, pipeline: Box::new(pipeline), health: Box::new(health), revision };
        let orders = Orders { plan: Plan::Parsed(spec), tokens };
        Ok(Volume::new(Shared::new(context, target, pods, wakeup, state), Some(config), orders, start))
    }
}
