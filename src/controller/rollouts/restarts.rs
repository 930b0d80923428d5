//! The task of one workload with `restart`: it reads, decides, writes what follows, and starts again.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    copies::Copies,
    events::Events,
    inbox::Inbox,
    metric_checks::Repeater,
    requests::Failure,
    sources::{Copier, GATHER, Sources},
    stored::Stored,
};
use crate::{
    controller::metrics::METRICS,
    metrics::{GaugeShare, WorkloadShare},
    model::{names, selector_query},
    retry::Backoff,
    rollout::{
        Record, State, Summary,
        restart::{self, Decision, PinnedPod, Stamp, View, Workload, decide},
    },
};

const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// For a deadline that runs out.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A rollout changes the workload and its pods many times a second.
const BETWEEN_STEPS: Duration = Duration::from_millis(200);

pub(super) struct Restarter {
    inbox: Arc<Inbox>,
    workload: Option<Arc<Workload>>,
    /// The uid and version that the watch had shown when that was read.
    shown: Option<(String, u64)>,
    /// The template that it has, and when that was first seen.
    current: Option<(String, Instant)>,
    sources: Sources,
    copies: Copies,
    /// With the id of their template.
    queries: Option<(String, Repeater)>,
    events: Events,
    /// Why the API server refused the last stamp.
    refusal: Option<String>,
    _counted: Option<(GaugeShare, Option<WorkloadShare>)>,
}

impl Restarter {
    pub fn new(inbox: &Arc<Inbox>) -> Self {
        let (workload, shown, current, sources, queries, events, refusal, _counted) = Default::default();
        Self {
            inbox: inbox.clone(),
            copies: Copies::new(inbox),
            workload,
            shown,
            current,
            sources,
            queries,
            events,
            refusal,
            _counted,
        }
    }

    pub async fn run(mut self) {
        // It is still known then, so that its pods' copies are not taken for orphans.
        if !self.inbox.context.options.admission.restarts || !restart::KINDS.contains(&self.inbox.id.kind.as_str()) {
            return;
        }
        drop(self.inbox.context.is_listed.subscribe().wait_for(|is_listed| *is_listed).await);
        let mut backoff = Backoff::default();
        loop {
            match Box::pin(self.step()).await {
                Ok(wake_at) => {
                    backoff = Backoff::default();
                    sleep(BETWEEN_STEPS).await;
                    tokio::select! {
                        () = self.inbox.changed.woken() => {}
                        Some(()) = OptionFuture::from(wake_at.map(sleep_until)) => {}
                    }
                }
                Err(Failure::Outdated) => drop(timeout(backoff.next(LONGEST_PAUSE), self.inbox.changed.woken()).await),
                Err(failure) => {
                    tracing::warn!(%failure, "the restart stands still; trying again");
                    sleep(backoff.next(LONGEST_PAUSE)).await;
                }
            }
        }
    }

    /// Returns when to step again, if nothing changes before.
    ///
    /// 1. Read the workload, its templates and their sources, and copy what is new.
    /// 2. Decide.
    /// 3. Write the record, which is what the webhook goes by.
    /// 4. Stamp the workload, and delete the pods that would stop its StatefulSet.
    async fn step(&mut self) -> Result<Option<Instant>, Failure> {
        let inbox = self.inbox.clone();
        let Some(workload) = self.read_workload().await? else { return Ok(None) };
        let stored = inbox.state.lock().record.clone();
        if stored.is_none() && workload.templates.is_empty() {
            return Ok((!workload.is_settled).then(|| Instant::now() + LOOK_EVERY / 4));
        }
        let recorded = stored.as_ref().and_then(|it| it.record.restart.as_ref()).map(|it| &it.current);
        let is_new = recorded != Some(&workload.current);
        if is_new && let Some(ends) = self.wait_for_the_rest_of_a_release(&workload) {
            return Ok(Some(ends));
        }
        inbox.own_record(&workload.reference).await?;
        let stored = inbox.state.lock().record.clone().ok_or(Failure::Outdated)?;
        let pods = self.observe_pods(&workload);
        self.read_sources(&workload, &pods, &stored.record, is_new).await?;

        let metrics = self.queries.as_ref().filter(|(id, _)| *id == workload.current).and_then(|(_, it)| it.answer());
        let view = View {
            now: inbox.context.now(),
            watched_since: inbox.context.began.1,
            spec: &stored.spec,
            workload: &workload,
            pods: &pods,
            readings: &self.sources.readings,
            copies: &self.copies.references(),
            metrics: metrics.map(|(result, about)| (result, about.into_keys().map(|(uid, _)| uid).collect())),
        };
        let Decision { record, mut summary, notices, queried, stuck, is_at_rest } = decide(&stored.record, &view);
        let stamp = record.restart.as_ref().and_then(|it| it.stamp.clone()).filter(|stamp| !stamp.is_written);
        self.refusal.take_if(|_| stamp.is_none());
        if let Some(why) = &self.refusal {
            (summary.state, summary.message) = (State::Stale, format!("its pods cannot be replaced: {why}"));
        }
        if record != *stored.record || summary != stored.summary || !stored.is_observed {
            inbox.write_record(&stored, &record, &summary).await?;
        }
        self.ask_about(&workload, &queried);
        self.events.post(&inbox, &stored.uid, &workload.reference, notices);
        let id = &inbox.id;
        let named = (summary.state != State::Current)
            .then(|| WorkloadShare::of(&METRICS.states, &id.namespace, &id.title(), summary.state));
        self._counted = Some((GaugeShare::of(&METRICS.halted, (summary.state == State::Halted).into()), named));
        if let Some(stamp) = stamp {
            self.stamp(&workload, &stamp, &record, &summary).await?;
        }
        for pod in stuck {
            self.delete(&pod).await?;
        }
        // A pod needs its copies at each start of a container, whatever has become of the record.
        let pinned = pods.iter().flat_map(|pod| pod.pin.copies.values()).collect();
        self.copies.delete_unused(&record, &self.sources.readings, &pinned).await?;

        let until = |at| Instant::now() + inbox.context.now().duration_until(at).try_into().unwrap_or_default();
        let look = if workload.is_settled { (!is_at_rest).then_some(LOOK_EVERY) } else { Some(LOOK_EVERY / 4) };
        let times = [look.map(|pause| Instant::now() + pause), self.sources.due_at(), record.next_expiry().map(until)];
        Ok(times.into_iter().flatten().min())
    }

    /// `kubectl apply` may get to the sources only after the workload.
    fn wait_for_the_rest_of_a_release(&mut self, workload: &Workload) -> Option<Instant> {
        self.current.take_if(|(id, _)| *id != workload.current);
        let (_, seen_at) = self.current.get_or_insert_with(|| (workload.current.clone(), Instant::now()));
        Some(*seen_at + GATHER).filter(|ends| *ends > Instant::now())
    }

    fn path(&self, plural: &str) -> String {
        format!("/apis/apps/v1/namespaces/{}/{plural}", self.inbox.id.namespace)
    }

    fn own_path(&self) -> String {
        format!("{}/{}", self.path(&format!("{}s", self.inbox.id.kind.to_lowercase())), self.inbox.id.name)
    }

    /// `None` if it is gone, or going. The watch only says when to read it.
    async fn read_workload(&mut self) -> Result<Option<Arc<Workload>>, Failure> {
        let Inbox { id, context, state, .. } = &*self.inbox;
        let shown = state.lock().workload.clone();
        if let Some(known) = self.workload.as_ref().filter(|known| self.shown == shown && known.is_settled) {
            return Ok(Some(known.clone()));
        }
        let get = async |path: &str| context.requests.send::<Value>(&id.namespace, "GET", path, Value::Null).await;
        let object = if names::object(&id.name).is_ok() { get(&self.own_path()).await } else { Err(Failure::Outdated) };
        let object = match object {
            Ok(object) if object["metadata"]["deletionTimestamp"].is_null() => object,
            Ok(_) | Err(Failure::Outdated) => {
                (self.workload, self.queries, self._counted, self.sources) = Default::default();
                return Ok(None);
            }
            Err(failure) => return Err(failure),
        };
        let history =
            get(&format!("{}?{}", self.path(Workload::history_of(&id.kind)), selector_query(&object))).await?;
        let history = history["items"].as_array().map_or(&[][..], Vec::as_slice);
        let workload = Arc::new(Workload::read(&object, history, context.driver(), &context.options.admission.limits));
        (self.workload, self.shown) = (Some(workload.clone()), shown);
        Ok(Some(workload))
    }

    fn observe_pods(&self, workload: &Workload) -> Vec<PinnedPod> {
        let (now, mut state) = (self.inbox.context.now(), self.inbox.state.lock());
        for pod in state.pinned_pods.values_mut() {
            workload.templates.get(&pod.template).into_iter().for_each(|it| pod.observe(&it.blueprint, now));
        }
        let mut pods: Vec<_> = state.pinned_pods.values().cloned().collect();
        pods.sort_by(|a, b| a.name.cmp(&b.name));
        pods
    }

    /// A template that `is_new` to the record gets what the API server has now.
    async fn read_sources(
        &mut self,
        workload: &Workload,
        pods: &[PinnedPod],
        record: &Record,
        is_new: bool,
    ) -> Result<(), Failure> {
        let with_pods: HashSet<_> = pods.iter().filter(|pod| pod.is_live()).map(|pod| &pod.template).collect();
        let in_use = || workload.templates.iter().filter(|(id, it)| it.is_wanted || with_pods.contains(id));
        self.sources.keep_only(|id| in_use().any(|(own, _)| own == id));
        self.copies.follow_those_of(record).await?;
        let mut copier = Copier { inbox: &self.inbox, copies: &mut self.copies, owner: &workload.reference, record };
        for (id, template) in in_use() {
            self.sources.update(&template.blueprint, is_new && *id == workload.current, &mut copier).await?;
        }
        Ok(())
    }

    fn ask_about(&mut self, workload: &Workload, pods: &[PinnedPod]) {
        self.queries.take_if(|(id, _)| pods.is_empty() || *id != workload.current);
        let Some(template) = workload.templates.get(&workload.current).filter(|_| !pods.is_empty()) else { return };
        let start = || (workload.current.clone(), Repeater::start(&self.inbox, &template.blueprint));
        let subjects = pods.iter().map(|pod| ((pod.uid.clone(), 0), pod.name.clone())).collect();
        self.queries.get_or_insert_with(start).1.ask_about(subjects);
    }

    /// A conflict unless the workload is still as the decision saw it.
    async fn stamp(
        &mut self,
        workload: &Workload,
        stamp: &Stamp,
        record: &Record,
        summary: &Summary,
    ) -> Result<(), Failure> {
        let Inbox { id, context, state, .. } = &*self.inbox;
        let template = json!({"metadata": {"annotations": {names::restarted_at_key(context.driver()): stamp.value}}});
        let patch = json!({"metadata": {"resourceVersion": workload.version}, "spec": {"template": template}});
        self.workload = None;
        match context.requests.send::<IgnoredAny>(&id.namespace, "PATCH", &self.own_path(), patch).await {
            Err(Failure::Refused(why)) => return Err(Failure::Refused(self.refusal.insert(why).clone())),
            outcome => drop(outcome?),
        }
        tracing::info!(stamp = stamp.value, "replacing the pods");
        let mut record = record.clone();
        record.restart.iter_mut().flat_map(|it| &mut it.stamp).for_each(|stamp| stamp.is_written = true);
        let stored: Stored = state.lock().record.clone().ok_or(Failure::Outdated)?;
        self.inbox.write_record(&stored, &record, summary).await
    }

    async fn delete(&self, PinnedPod { name, uid, version, .. }: &PinnedPod) -> Result<(), Failure> {
        let Inbox { id, context, .. } = &*self.inbox;
        tracing::info!(pod = name, "deleting a pod that its StatefulSet would wait for");
        let only_if = json!({"preconditions": {"uid": uid, "resourceVersion": version}});
        let path = format!("/api/v1/namespaces/{}/pods/{name}", id.namespace);
        context.requests.send::<IgnoredAny>(&id.namespace, "DELETE", &path, only_if).await.map(drop)
    }
}
