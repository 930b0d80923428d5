//! Gives out turns while this replica leads: one watch of the labelled pods, and a task for each workload.

mod pod;
mod requests;
mod workload;

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures_util::StreamExt;
use kube::{
    Api,
    runtime::{WatchStreamExt, watcher},
};
use tokio::time::{sleep, timeout};

use self::{
    pod::{WatchedPod, WorkloadId},
    requests::Requests,
    workload::Workload,
};
use super::{
    lease::{Election, LONGEST_WRITE, Term},
    metrics::METRICS,
};
use crate::{config::Namespaces, metrics::GaugeShare, model::names};

/// A page is held whole while it is read, and a tenant can make a pod of several mebibytes.
const PODS_IN_A_PAGE: u32 = 16;
const LONGEST_PAGE: Duration = Duration::from_secs(60);
/// Also how long a silent connection goes unnoticed.
const WATCH_SECONDS: u32 = 60;

/// Takes part in the election until it is `stopped`.
pub async fn run(
    client: &kube::Client,
    driver: &str,
    namespaces: &Namespaces,
    mut election: Election,
    stopped: impl Future<Output = ()>,
) {
    LazyLock::force(&METRICS);
    let terms = async {
        loop {
            let term = election.win().await;
            tracing::info!("giving out turns");
            tokio::select! {
                () = election.keep(&term) => tracing::warn!("cannot renew the Lease; no longer giving out turns"),
                () = lead(client, driver, namespaces, &term) => tracing::warn!("the list of pods has stalled; starting again"),
            }
            sleep(LONGEST_WRITE).await;
        }
    };
    tokio::select! {
        () = terms => {}
        () = stopped => {}
    }
    sleep(LONGEST_WRITE).await;
    election.resign().await;
}

/// Starts from a fresh list, which has all that an earlier leader wrote.
async fn lead(client: &kube::Client, driver: &str, namespaces: &Namespaces, term: &Term) {
    let mut workloads = Workloads {
        requests: Arc::new(Requests::new(client, driver, term)),
        by_id: HashMap::new(),
        places: HashMap::new(),
        is_listing: true,
        _leading: None,
    };
    let config = watcher::Config::default().labels(&names::rollout_key(driver));
    let config = config.page_size(PODS_IN_A_PAGE).timeout(WATCH_SECONDS);
    let mut events = watcher(Api::<WatchedPod>::all(client.clone()), config).default_backoff().boxed();
    loop {
        // The watcher bounds a watch's silence, but not a list's.
        let patience = if workloads.is_listing { LONGEST_PAGE } else { Duration::MAX };
        let Ok(Some(event)) = timeout(patience, events.next()).await else { return };
        match event {
            Ok(watcher::Event::Init) => workloads.start_list(),
            Ok(watcher::Event::InitApply(pod) | watcher::Event::Apply(pod) | watcher::Event::Delete(pod))
                if !namespaces.has(&pod.workload().namespace) => {}
            Ok(watcher::Event::InitApply(pod) | watcher::Event::Apply(pod)) => workloads.put(pod),
            Ok(watcher::Event::Delete(pod)) => workloads.delete(pod),
            Ok(watcher::Event::InitDone) => workloads.end_list(),
            Err(error) => tracing::warn!(%error, "cannot watch the pods; trying again"),
        }
    }
}

struct Workloads {
    requests: Arc<Requests>,
    by_id: HashMap<Arc<WorkloadId>, Workload>,
    /// By the pod's uid.
    places: HashMap<String, Arc<WorkloadId>>,
    is_listing: bool,
    /// Set while there is a whole list to decide from.
    _leading: Option<GaugeShare>,
}

impl Workloads {
    fn put(&mut self, pod: WatchedPod) {
        let uid = pod.uid().to_owned();
        let id = pod.workload();
        if self.places.get(&uid).is_some_and(|place| **place != id) {
            self.remove(&uid);
        }
        let start = |id: &Arc<_>| Workload::start(id, &self.requests, self.is_listing);
        let workload = self.by_id.entry(Arc::new(id)).or_insert_with_key(start);
        workload.change(|roster| roster.put(pod.entry(self.requests.driver())));
        self.places.insert(uid, workload.id.clone());
    }

    /// Its last state may have a failure that no earlier one had.
    fn delete(&mut self, pod: WatchedPod) {
        let uid = pod.uid().to_owned();
        self.put(pod);
        self.remove(&uid);
    }

    fn remove(&mut self, uid: &str) {
        let Some(id) = self.places.remove(uid) else { return };
        if self.by_id.get(&id).is_some_and(|workload| workload.change(|roster| roster.delete(uid)) == 0) {
            self.by_id.remove(&id);
        }
    }

    fn start_list(&mut self) {
        self.is_listing = true;
        self._leading = None;
        self.by_id.values().for_each(|workload| workload.change(|roster| roster.start_list()));
    }

    fn end_list(&mut self) {
        self.is_listing = false;
        self._leading = Some(GaugeShare::of(&METRICS.leader, 1));
        let gone: Vec<_> =
            self.by_id.values().flat_map(|workload| workload.change(|roster| roster.end_list())).collect();
        gone.iter().for_each(|uid| self.remove(uid));
    }
}
