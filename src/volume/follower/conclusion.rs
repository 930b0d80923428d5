//! What follows from a refresh: how the volume stands, who is told, and when the next one is due.

use tokio::time::Instant;

use super::{Follower, Phase, Reached};
use crate::{
    container::Progress,
    model::Reason,
    retry::Backoff,
    volume::{Error, pipeline::Pipeline, rollout::Seat, shared::Shared},
};

impl Follower {
    /// When to refresh again, if nothing wakes the volume before.
    fn next_time(&mut self, outcome: &Result<Reached, Error>, began: Instant) -> Option<Instant> {
        if let Err(Error::SetAside { until, .. }) = outcome {
            return Some(Instant::now() + jiff::Timestamp::now().duration_until(*until).try_into().unwrap_or_default());
        }
        if let Some(longest) = outcome.as_ref().err().and_then(|error| error.retry().longest_pause) {
            return Some(Instant::now() + self.backoff.next(longest));
        }
        self.backoff = Backoff::default();
        // If the delay ended with nothing to write, the next change starts a new one.
        self.stagger.release_at.take_if(|at| *at <= began);
        self.stagger.release_at
    }

    /// Tells the pod, `status` and the probation how the volume stands.
    pub(super) fn conclude(&mut self, outcome: Result<Reached, Error>, began: Instant) {
        if self.shared.is_being_removed() {
            self.wake_at = None;
            return;
        }
        self.wake_at = self.next_time(&outcome, began);
        let progress = outcome.as_ref().ok().copied();
        let problem = outcome.err().or_else(|| self.lag());
        // While it only waits, a stale volume stays stale.
        let is_undecided = problem.is_none() && progress == Some(Reached::Waiting);
        let only_awaits_watch = problem.is_none() && self.is_queued();
        if !is_undecided && !only_awaits_watch {
            let Shared { context, target, .. } = &*self.shared;
            self.health.set(context, target, self.shared.pod().found().as_deref(), problem);
        }
        if let Some(pod) = self.shared.pod().found() {
            self.health.set_reload(&self.shared.context, &self.shared.target, &pod, &self.reload.progress());
            let finding = self.restarts.as_ref().and_then(|check| check.finding.as_ref());
            let cause = finding.filter(|(reason, _)| *reason == Reason::NeedsRestart).map(|(_, cause)| cause);
            self.health.set_restart_cause(&self.shared.context, &self.shared.target, &pod, cause);
        }
        self.show(progress.filter(|progress| is_undecided || *progress != Reached::Waiting));

        let is_at_work = is_undecided || self.pipeline().is_some_and(Pipeline::awaits_an_answer);
        if let Some(probation) = self.probation.take_if(|_| progress == Some(Reached::Current)) {
            probation.pass();
        } else if let Some(probation) = self.probation.as_mut().filter(|_| !is_at_work) {
            probation.pause();
        }
    }

    /// Why the inputs may be out of date, or have not come.
    fn lag(&self) -> Option<Error> {
        let pods_error = || self.shared.pods.error().map(Error::from);
        match &self.phase {
            Phase::Found => pods_error(),
            Phase::Following { pipeline, .. } => pipeline.error().or_else(pods_error),
            Phase::Held { .. } | Phase::NewAccount { .. } | Phase::Orphaned { .. } => None,
        }
    }

    fn is_queued(&self) -> bool {
        self.pipeline().is_some_and(|pipeline| pipeline.sources.is_queued())
    }

    pub(super) fn pipeline(&self) -> Option<&Pipeline> {
        if let Phase::Following { pipeline, .. } = &self.phase { Some(pipeline) } else { None }
    }

    /// `reached` is `None` after a failure.
    pub(super) fn show(&self, reached: Option<Reached>) {
        let seat = self.rolling.as_ref().and_then(|rolling| rolling.seat.as_ref());
        let (reason, message) = match (self.health.trouble(), reached) {
            (Some(trouble), _) => (trouble.reason, trouble.message.clone()),
            (None, Some(Reached::HeldBack)) => match seat.zip(self.shared.pod().found()) {
                Some((seat, pod)) => seat.why_held(&pod),
                None => (Reason::Held, "the change waits for the pod's stagger".into()),
            },
            (None, Some(Reached::Current)) if !self.pipeline().is_some_and(Pipeline::is_behind) => {
                match self.reload.progress() {
                    Progress::Done if seat.is_some_and(Seat::is_on_trial) => {
                        (Reason::Pending, "the change is on trial in this pod".into())
                    }
                    Progress::Done => {
                        let finding = self.restarts.as_ref().and_then(|check| check.finding.clone());
                        finding.unwrap_or_else(|| (Reason::Current, self.health.skipped()))
                    }
                    Progress::Underway(message) => (Reason::Pending, message),
                    Progress::Failing(why) | Progress::Fatal(why) => {
                        (Reason::ReloadFailed, format!("the files changed, but {why}"))
                    }
                }
            }
            (None, _) if self.is_queued() => (
                Reason::Pending,
                "its watch waits for its turn to open again (reconnectRate), or for the API server".into(),
            ),
            (None, _) => (Reason::Pending, String::new()),
        };
        // Trouble that only lasts for want of news is not about the latest versions.
        let keeps_versions = reached == Some(Reached::Waiting) && self.health.trouble().is_some();
        self.shared.standing.update(|standing| {
            standing.reason = reason;
            standing.message = message;
            standing.last_error.clone_from(&self.health.last_problem);
            if !keeps_versions {
                standing.sources = self.pipeline().map(Pipeline::versions).unwrap_or_default().to_vec();
            }
        });
    }
}
