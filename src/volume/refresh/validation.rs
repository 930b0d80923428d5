//! Puts a change through `validate`, and remembers the content that was refused.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use tokio::time::sleep;

use super::pipeline::Pipeline;
use crate::{
    budget::Tenant,
    container::{Runtime, RuntimeError},
    metrics::{METRICS, ValidationOutcome},
    model::{Life, SourceVersion},
    projection::{Digest, Exec, Files, Spec},
    resolve::ResolveError,
    volume::{Error, content::SharedContent, shared::Shared, store::Refusal},
};

/// The exit code of a command that was killed, as it is when its container ends.
const KILLED: i32 = 137;
/// The runtime learns of a container's end only after that of its commands. It is asked for it at this interval.
const LOOK_FOR_END_EVERY: Duration = Duration::from_secs(1);
/// So often after a command was killed, since a busy node takes seconds to learn of the end.
const LOOKS_AFTER_KILL: usize = 10;
/// For a container with no probe.
const HEALTHY_AFTER: SignedDuration = SignedDuration::from_secs(10);

/// By name.
type Containers = BTreeSet<String>;

#[derive(Default)]
pub struct Validation {
    /// As in the store. Without it, a restart of the container would let the content in, since `exec` is then skipped.
    refusal: Option<Refusal>,
    /// The versions that it was refused at. The same content under later ones is tried again.
    refused_at: Option<Vec<SourceVersion>>,
}

/// A change that is about to be written.
pub struct Candidate<'a> {
    pub shared: &'a Arc<Shared>,
    pub spec: &'a Arc<Spec>,
    pub pipeline: &'a Pipeline,
    pub content: &'a SharedContent,
    pub tenant: &'a Arc<Tenant>,
    pub files: &'a Arc<Files>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Passed {
    Fully,
    /// Some command's container does not run.
    WithSkips,
}

pub fn count(outcome: &Result<Passed, Error>) {
    METRICS.count_validation(match outcome {
        Ok(Passed::Fully) => ValidationOutcome::Passed,
        Ok(Passed::WithSkips) => ValidationOutcome::Skipped,
        Err(Error::Resolve(ResolveError::Invalid(_))) => ValidationOutcome::Refused,
        Err(_) => ValidationOutcome::NotRun,
    });
}

fn invalid(why: String) -> Error {
    ResolveError::Invalid(why).into()
}

/// For content that no check has refused now. A command that was skipped cannot overrule an earlier refusal.
fn passed(skipped: &Containers, earlier: Option<&Refusal>) -> Result<Passed, Error> {
    match earlier {
        _ if skipped.is_empty() => Ok(Passed::Fully),
        Some(earlier) if earlier.is_verdict() || !earlier.suspects.is_disjoint(skipped) => {
            Err(invalid(earlier.why.clone()))
        }
        _ => Ok(Passed::WithSkips),
    }
}

fn edited_sources(versions: &[SourceVersion]) -> Vec<SourceVersion> {
    versions.iter().filter(|source| source.is_shared()).cloned().collect()
}

impl Validation {
    pub fn new(refusal: Option<Refusal>) -> Self {
        Self { refusal, refused_at: None }
    }

    /// `Ok` if the files may be written, or are there already.
    pub async fn approve(&mut self, candidate: &Candidate<'_>) -> Result<(), Error> {
        let Some(digest) = candidate.digest_if_new().await? else { return self.remember(candidate, None).await };
        let versions = candidate.pipeline.rendered_versions();
        let sources = edited_sources(versions);
        // A new token or label is no fix, so it does not open the way while the command cannot run.
        let earlier = self.refusal.as_ref().filter(|refusal| refusal.digest == digest || refusal.sources == sources);
        if let Some(earlier) =
            earlier.filter(|earlier| earlier.digest == digest && self.refused_at.as_deref() == Some(versions))
        {
            return Err(invalid(earlier.why.clone()));
        }
        let earlier = earlier.cloned();
        let before = self.refusal.clone();
        let verdict = |why: &str| Refusal { digest, sources: sources.clone(), why: why.into(), suspects: [].into() };
        let suspicion = |why: &str, suspects: Containers| match &earlier {
            Some(earlier) if earlier.is_verdict() => verdict(&earlier.why),
            Some(earlier) => Refusal { suspects: &suspects | &earlier.suspects, ..verdict(why) },
            None => Refusal { suspects, ..verdict(why) },
        };
        // A command may end its container, and the driver may not live to see that.
        let healthy = candidate.healthy_containers();
        if !healthy.is_empty() {
            self.remember(candidate, Some(suspicion("the driver stopped while it checked this change", healthy)))
                .await?;
        }
        let outcome = candidate.check().await.and_then(|skipped| passed(&skipped, earlier.as_ref()));
        count(&outcome);
        self.refused_at = None;
        match &outcome {
            Ok(_) => self.remember(candidate, None).await?,
            Err(Error::Resolve(ResolveError::Invalid(why))) => {
                self.remember(candidate, Some(verdict(why))).await?;
                self.refused_at = Some(versions.to_vec());
            }
            // It is tried again, but never let in unchecked.
            Err(Error::Unvalidated { command, source, suspect: Some(container) }) => {
                let refusal = suspicion(&format!("{command}: {source}"), [container.clone()].into());
                self.remember(candidate, Some(refusal)).await?;
            }
            Err(_) => self.remember(candidate, before).await?,
        }
        outcome.map(drop)
    }

    /// For files that are not checked now: an error if it has been refused already.
    pub async fn recall(&self, candidate: &Candidate<'_>) -> Result<(), Error> {
        let sources = edited_sources(candidate.pipeline.rendered_versions());
        match self.refusal.as_ref().filter(|refusal| refusal.is_verdict() && refusal.sources == sources) {
            Some(refusal) if candidate.digest_if_new().await? == Some(refusal.digest) => {
                Err(invalid(refusal.why.clone()))
            }
            _ => Ok(()),
        }
    }

    async fn remember(&mut self, candidate: &Candidate<'_>, refusal: Option<Refusal>) -> Result<(), Error> {
        if refusal != self.refusal {
            let shared = candidate.shared.clone();
            self.refusal = candidate
                .tenant
                .blocking(move || shared.change_state(|state| state.refusal.clone_from(&refusal)).map(|()| refusal))
                .await?;
        }
        Ok(())
    }
}

impl Candidate<'_> {
    async fn digest_if_new(&self) -> Result<Option<Digest>, Error> {
        let shared = self.shared.clone();
        let content = self.content.clone();
        let files = self.files.clone();
        let updates = self.spec.updates;
        let compare =
            move || Ok((!content.lock().holds(&shared.open_root()?, updates, &files)?).then(|| files.digest()));
        self.tenant.blocking(compare).await
    }

    /// Gives the containers whose commands were skipped.
    async fn check(&self) -> Result<Containers, Error> {
        self.pipeline.examine(self.spec, self.files).await?;
        if self.spec.validate.commands.is_empty() {
            return Ok(Containers::new());
        }
        let runtime = self.shared.context.runtime.as_ref();
        let runtime = runtime.ok_or_else(|| Error::Unfit(Spec::EXEC_IS_OFF.into()))?;
        let outcome = match self.stage().await {
            Ok(()) => self.run_commands(runtime).await,
            Err(error) => Err(error),
        };
        let shared = self.shared.clone();
        let content = self.content.clone();
        let tidied = self.tenant.blocking(move || content.lock().remove_other_versions(shared.open_root())).await;
        outcome.and_then(|skipped| tidied.map(|()| skipped))
    }

    async fn stage(&self) -> Result<(), Error> {
        let shared = self.shared.clone();
        let content = self.content.clone();
        let files = self.files.clone();
        self.tenant.blocking(move || content.lock().stage(&shared.open_root()?, &files)).await
    }

    async fn run_commands(&self, runtime: &Runtime) -> Result<Containers, Error> {
        let mut skipped = Containers::new();
        for exec in &self.spec.validate.commands {
            if self.run(runtime, exec).await? == Passed::WithSkips {
                skipped.insert(exec.container.clone());
            }
        }
        Ok(skipped)
    }

    async fn run(&self, runtime: &Runtime, exec: &Exec) -> Result<Passed, Error> {
        let unvalidated = |source, is_suspect: bool| Error::Unvalidated {
            command: exec.to_string(),
            source,
            suspect: is_suspect.then(|| exec.container.clone()),
        };
        let find = async || runtime.find(self.shared.target.pod_uid(), &exec.container).await;
        let Some(id) = find().await.map_err(|source| unvalidated(source, false))? else { return Ok(Passed::WithSkips) };
        let was_healthy = self.is_healthy(&exec.container);
        let ended = runtime.exec(&id, exec, self.tenant).await;
        // From here on, a failure of the runtime may hide that the command has hung, or has ended its container.
        let is_suspect = was_healthy || ended.as_ref().is_err_and(RuntimeError::has_run);
        let no_verdict = |source| unvalidated(source, is_suspect);
        let looks_for_end = match ended.as_ref().map(|exit| exit.code) {
            Ok(0) => return Ok(Passed::Fully),
            Ok(KILLED) => LOOKS_AFTER_KILL,
            Ok(_) => 0,
            // This is no verdict on the content: the command is tried again.
            Err(_) => 1,
        };
        for _ in 0..looks_for_end {
            sleep(LOOK_FOR_END_EVERY).await;
            if find().await.map_err(no_verdict)?.as_ref() != Some(&id) {
                // A healthy one was probably ended by the command. For one that crash-loops, this may be the fix.
                let why = format!("the container ended under {exec}");
                return if was_healthy { Err(invalid(why)) } else { Ok(Passed::WithSkips) };
            }
        }
        let exit = ended.map_err(no_verdict)?;
        let driver = &self.shared.context.options.location.driver_name;
        let sees_a_secret = self.shared.pod().found().is_none_or(|pod| pod.sees_a_secret(&exec.container, driver));
        let output = exit.output.show(exec.show_output, sees_a_secret || self.spec.holds_secrets());
        Err(invalid(format!("{exec} exited with {}{output}", exit.code)))
    }

    fn healthy_containers(&self) -> Containers {
        let containers = self.spec.validate.commands.iter().map(|exec| &exec.container);
        containers.filter(|container| self.is_healthy(container)).cloned().collect()
    }

    fn is_healthy(&self, container: &str) -> bool {
        let Some(pod) = self.shared.pod().found() else { return false };
        let Life::Running(running) = pod.life(container) else { return false };
        let has_lasted = || running.since.is_some_and(|since| Timestamp::now().duration_since(since) >= HEALTHY_AFTER);
        running.passes_a_probe.unwrap_or_else(has_lasted)
    }
}
