//! A volume's first publish: all of it happens, or none.

use std::{pin::pin, sync::Arc, time::Duration};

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
    set_up,
    shared::{Orders, Plan, Shared},
    spec::parse,
    status::VolumeStatus,
    store::{Record, VolumeState},
};
use crate::{
    budget::{Permit, Tenant},
    cluster::{Lookup, Subscription, Tokens, check_lifetimes},
    container::Progress,
    fs::tmpfs,
    model::Pod,
    projection::{Spec, Updates},
    task::{Wakeup, blocking},
};

/// The kubelet may hear of a pod this much sooner than the driver does.
const POD_DELAY: Duration = Duration::from_millis(250);
/// Nothing tells of a controller that is back.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(500);

/// A request that fits its pod. Dropping it leaves nothing behind.
struct Verified {
    claim: Claim,
    record: Record,
    tokens: Tokens,
    spec: Arc<Spec>,
    wakeup: Wakeup,
    pods: Subscription<Pod>,
    pod: Arc<Pod>,
    tenant: Arc<Tenant>,
    pipeline: Pipeline,
    deadline: Instant,
}

struct Fetched {
    health: Health,
    revision: Option<Box<RevisionState>>,
    output: RenderOutput,
    /// For the write. Taken here, where an unpublish can still end the wait for it.
    permit: Permit,
}

/// 1. Verify the pod.
/// 2. Read and render its data. Meanwhile make a tmpfs that is attached nowhere, and record the volume.
/// 3. Fill the tmpfs, and only then mount it.
///
/// `cancelled` ends any wait. `status` is left with the versions and the revision that an error is about.
pub(super) async fn run(
    context: &Arc<Context>,
    target: &Target,
    request: Request,
    status: &mut VolumeStatus,
    cancelled: impl Future<Output = ()>,
) -> Result<Volume, Error> {
    let mut cancelled = pin!(cancelled);
    let (mut verified, permit) = tokio::select! {
        verified = verify(context, target, request) => verified?,
        () = &mut cancelled => return Err(Error::Cancelled),
    };
    let set_up = verified.set_up(context, target, permit);
    let fetch = async {
        tokio::select! {
            fetched = verified.fetch(context, target, status) => fetched,
            () = cancelled => Err(Error::Cancelled),
        }
    };
    let (error, mount) = match tokio::join!(fetch, set_up) {
        (Ok(fetched), Ok(mount)) => return verified.commit(context, target, fetched, mount).await,
        (Err(error), mount) => (error, mount.ok()),
        (Ok(_), Err(error)) => (error, None),
    };
    let (context, target) = (context.clone(), target.clone());
    // Closing a tmpfs blocks too.
    blocking(move || (drop(mount), set_up::undo(&context, &target))).await;
    Err(error)
}

/// Also gives the permit for the set-up.
async fn verify(context: &Arc<Context>, target: &Target, request: Request) -> Result<(Verified, Permit), Error> {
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
    let pipeline = Pipeline::new(context, &spec, &pod, &tokens, &tenant, &wakeup)?;
    tenant.has_room(0)?;
    check_lifetimes(&spec.needs(&pod), &tokens)?;
    let record = Record::new(volume_id, attributes);
    // Taken before the fetch takes its own, or each could hold what another publish waits for.
    let asked_at = Instant::now();
    let permit = tenant.permit().await;
    let deadline = deadline + asked_at.elapsed();
    Ok((Verified { claim, record, tokens, spec, wakeup, pods, pod, tenant, pipeline, deadline }, permit))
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

impl Verified {
    fn set_up(
        &self,
        context: &Arc<Context>,
        target: &Target,
        permit: Permit,
    ) -> impl Future<Output = Result<tmpfs::Detached, Error>> + use<> {
        let (context, target, spec, pod) = (context.clone(), target.clone(), self.spec.clone(), self.pod.clone());
        let (record, tokens) = (self.record.clone(), self.tokens.clone());
        async move {
            // The reads go out first.
            tokio::task::yield_now().await;
            permit.run(move || set_up::run(&context, &target, &spec, &pod, &record, &tokens)).await
        }
    }

    /// Waits out what may yet come right.
    async fn fetch(&mut self, context: &Context, target: &Target, status: &mut VolumeStatus) -> Result<Fetched, Error> {
        let Self {
            ref tokens, ref spec, ref wakeup, ref pods, ref pod, ref tenant, ref mut pipeline, deadline, ..
        } = *self;
        pipeline.sources.read(deadline).await.inspect_err(|_| status.sources = pipeline.sources.versions(pod))?;
        let mut revision = spec.rollout.map(|_| Box::<RevisionState>::default());
        let mut output = loop {
            let pod = match find_pod(pods, target) {
                Ok(pod) => pod,
                Err(error) => {
                    wait(wakeup, deadline, error).await?;
                    continue;
                }
            };
            let asker = Asker { context, target, pod: &pod, tenant };
            let outcome = match &mut revision {
                Some(state) => Box::pin(render_revision(pipeline, spec, &pod, &asker, tokens, state)).await,
                None => render(pipeline, spec, &pod, target, tokens, None).await,
            };
            status.sources = pipeline.versions().to_vec();
            status.revision =
                revision.as_mut().map(|it| it.status(spec, outcome.as_ref().err(), &Progress::Done, true).into());
            match outcome {
                Ok(output) => break output,
                Err(error) if error.retry().publish_waits => {
                    pipeline.sources.follow();
                    // If a watch is broken, that is the reason to give for an object that never appears.
                    let error = pipeline.sources.error().map_or(error, Error::from);
                    wait(wakeup, deadline, error).await?;
                }
                Err(error) => return Err(error),
            }
        };
        let mut health = Health::default();
        health.set_skipped(context, target, pod, std::mem::take(&mut output.warnings));
        Ok(Fetched { health, revision, output, permit: tenant.permit().await })
    }

    async fn commit(
        self,
        context: &Arc<Context>,
        target: &Target,
        Fetched { health, revision, output, permit }: Fetched,
        mount: tmpfs::Detached,
    ) -> Result<Volume, Error> {
        let Self { claim, record, tokens, spec, wakeup, pods, pod, tenant, pipeline, .. } = self;
        let RenderOutput { files, members, charge, .. } = output;
        let state = VolumeState { members, ..VolumeState::default() };
        let steps = {
            let (context, target, spec, state) = (context.clone(), target.clone(), spec.clone(), state.clone());
            move || {
                drop(charge);
                let mounted = Content::create(&mount, &target, &spec, &pod, files, &tenant).and_then(|content| {
                    if !state.members.is_empty() {
                        context.store.save_state(&target, &state).map_err(Error::io("record the volume"))?;
                    }
                    mount.attach(target.path()).map(|()| content).map_err(Error::io("mount the volume"))
                });
                mounted.inspect_err(|_| set_up::undo(&context, &target))
            }
        };
        let content = Arc::new(permit.run(steps).await?.into());
        let config = Config { _claim: claim, record, saved: true };
        let start = Start::Published { content, pipeline: Box::new(pipeline), health: Box::new(health), revision };
        let orders = Orders { plan: Plan::Parsed(spec), tokens };
        Ok(Volume::new(Shared::new(context, target, pods, wakeup, state), Some(config), orders, start))
    }
}
