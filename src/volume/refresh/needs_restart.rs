//! Finds a container that cannot have the volume's latest files until it starts again: one that holds on to an
//! earlier file by a `subPath`, or an init container that is done.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    cluster::Subscription,
    fs::sub_paths,
    model::{Life, Pod, Reason},
    projection::{Digest, Files, Spec, Updates},
    task::Wakeup,
    volume::{Error, content::SharedContent, shared::Shared, store::InitMark},
};

pub struct RestartCheck {
    pods: Subscription<Pod>,
    status_changed: Wakeup,
    /// As they were at the last check.
    runs: Vec<(String, bool)>,
    /// As in the store.
    mark: Option<InitMark>,
    /// Of the last check.
    pub finding: Option<(Reason, String)>,
}

/// A token that rotates, or a label that some controller sets, is no reason to run an init container again.
fn init_readers<'a>(pod: &'a Pod, spec: &Spec, volume: &str) -> Vec<&'a str> {
    let mut readers = pod.sole_init_readers(volume);
    readers.retain(|_| spec.has_repositories || !spec.needs(pod).objects.is_empty());
    readers
}

fn digest(files: &Files, pod: &Pod, spec: &Spec) -> Digest {
    files.digest_without(&spec.paths_of_pod_data(pod))
}

impl RestartCheck {
    pub fn is_needed(pod: &Pod, spec: &Spec, volume: &str) -> bool {
        pod.sub_path_mounts(volume).next().is_some() || !init_readers(pod, spec, volume).is_empty()
    }

    pub fn new(shared: &Shared, mark: Option<InitMark>) -> Self {
        let status_changed = Wakeup::default();
        let pods = shared.context.cluster.pod_and_status(shared.target.pod_uid(), &status_changed);
        Self { pods, status_changed, runs: Vec::new(), mark, finding: None }
    }

    /// Resolves when a container has started or ended since the last check. Safe to cancel.
    pub async fn due(&mut self, pod_uid: &str) {
        loop {
            self.status_changed.woken().await;
            let runs = self.pods.look_up(pod_uid).found().map(|pod| pod.runs()).unwrap_or_default();
            if std::mem::replace(&mut self.runs, runs) != self.runs {
                return;
            }
        }
    }

    /// The init container that has done its work on what the mark names, with that content's digest.
    fn init_reader<'a>(&self, pod: &'a Pod, readers: &[&str]) -> Option<(&'a str, Digest)> {
        let mark = self.mark.as_ref()?;
        let mut done = pod.ended_runs().filter(|run| readers.contains(&run.container) && run.exit_code == 0);
        done.find(|run| run.started_at <= mark.held_until).map(|run| (run.container, mark.digest))
    }

    /// Whether [`Self::mark`] must come before the next write.
    pub fn needs_a_mark(&self, pod: &Pod, spec: &Spec, volume: &str) -> bool {
        let readers = init_readers(pod, spec, volume);
        let runs_on_the_mark = |reader: &&str| match (pod.life(reader), &self.mark) {
            (Life::Running(run), Some(mark)) => run.since.is_some_and(|since| since <= mark.held_until),
            _ => false,
        };
        !readers.is_empty() && self.init_reader(pod, &readers).is_none() && !readers.iter().any(runs_on_the_mark)
    }

    /// Stores what the volume has held up to now.
    pub async fn mark(
        &mut self,
        shared: &Arc<Shared>,
        pod: &Arc<Pod>,
        spec: &Arc<Spec>,
        content: &SharedContent,
    ) -> Result<(), Error> {
        let tenant = content.lock().tenant().clone();
        let (shared, pod, spec, content) = (shared.clone(), pod.clone(), spec.clone(), content.clone());
        let save = move || {
            let digest = digest(&*content.lock().files(&shared.open_root()?, spec.updates)?, &pod, &spec);
            let mark = InitMark { digest, held_until: Timestamp::now() };
            shared.change_state(|state| state.init = Some(mark.clone())).map(|()| mark)
        };
        self.mark = Some(tenant.blocking(save).await?);
        Ok(())
    }

    /// Call it when the files are current, and no earlier version is left in the volume.
    pub async fn check(
        &mut self,
        shared: &Arc<Shared>,
        pod: &Arc<Pod>,
        spec: &Arc<Spec>,
        content: &SharedContent,
    ) -> Result<(), Error> {
        self.runs = pod.runs();
        let readers = init_readers(pod, spec, shared.target.volume());
        let init_reader = self.init_reader(pod, &readers).map(|(container, read)| (container.to_owned(), read));
        let tenant = content.lock().tenant().clone();
        let (shared, pod, spec, content) = (shared.clone(), pod.clone(), spec.clone(), content.clone());
        let look = move || {
            let files = content.lock().files(&shared.open_root()?, spec.updates)?;
            match init_reader.filter(|(_, read)| *read != digest(&files, &pod, &spec)) {
                Some((container, _)) => Ok(Some((
                    Reason::NeedsRestart,
                    format!("only init containers mount it, and {container:?} ran before the change. Replace the pod"),
                ))),
                None => find_in_sub_paths(&shared, &pod, &spec, &files),
            }
        };
        self.finding = tenant.blocking(look).await?;
        Ok(())
    }
}

/// Blocks. A container that does not run gets its `subPath` afresh when it starts.
fn find_in_sub_paths(
    shared: &Shared,
    pod: &Pod,
    spec: &Spec,
    files: &Files,
) -> Result<Option<(Reason, String)>, Error> {
    let binds = shared.target.sub_path_binds(&shared.context.options.location.kubelet_root);
    let mut findings = Vec::new();
    for (container, index, path) in pod.sub_path_mounts(shared.target.volume()) {
        let bind = binds.join(container).join(index.to_string());
        if !matches!(pod.life(container), Life::Running(_))
            || sub_paths::is_current(&bind, path.as_ref(), files).map_err(Error::io("look at the subPath mounts"))?
        {
            continue;
        }
        let cause = if spec.updates == Updates::InPlace {
            "has turned from a directory into a file, or the other way round. One that is missing at the start becomes \
             a directory. Replace the pod"
        } else {
            "keeps what was there at its start. Restart it or replace the pod; with updates: inPlace, the next change needs no restart"
        };
        findings.push(if spec.reload.iter().any(|reload| reload.ended_containers().any(|each| each == container)) {
            (Reason::Pending, format!("the change waits for container {container:?} to restart"))
        } else {
            (
                Reason::NeedsRestart,
                format!("container {container:?} does not see the change, since its subPath {cause}"),
            )
        });
    }
    Ok(findings.into_iter().max())
}
