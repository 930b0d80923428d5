//! Whether a volume is current, and the events that say when that changes.

use std::time::Duration;

use tokio::time::Instant;

use super::{Error, Target, context::Context};
use crate::{
    input::Severity,
    metrics::{METRICS, Part},
    projection::Pod,
};

const BURST: u32 = 10;
const REFILL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Health {
    problem: Option<String>,
    counted: Option<Part>,
    /// Whether the pod's latest event about this volume says that it is stale.
    announced: bool,
    /// When the volume has its whole burst of warnings again.
    refilled_at: Option<Instant>,
}

impl Health {
    pub fn set(&mut self, context: &Context, target: &Target, pod: Option<&Pod>, problem: Option<Error>) {
        let problem = problem.map(|error| error.to_string());
        if problem == self.problem {
            return;
        }
        let volume = target.volume();
        match (&problem, pod) {
            (Some(problem), _) => {
                tracing::warn!(problem, "the volume is stale");
                if let Some(pod) = pod.filter(|_| self.may_warn()) {
                    let message = format!("volume {volume:?} keeps its last good content: {problem}");
                    context.events.post(&pod.metadata, Severity::Warning, "VolumeStale", message);
                    self.announced = true;
                }
            }
            (None, pod) => {
                tracing::info!("the volume is current again");
                if let Some(pod) = pod.filter(|_| std::mem::take(&mut self.announced)) {
                    context.events.post(
                        &pod.metadata,
                        Severity::Normal,
                        "VolumeRecovered",
                        format!("volume {volume:?} is current again"),
                    );
                }
            }
        }
        self.counted = problem.as_ref().map(|_| Part::of(&METRICS.stale_volumes, 1));
        self.problem = problem;
    }

    fn may_warn(&mut self) -> bool {
        let now = Instant::now();
        let refilled_at = self.refilled_at.map_or(now, |at| at.max(now)) + REFILL;
        let allowed = refilled_at <= now + REFILL * BURST;
        if allowed {
            self.refilled_at = Some(refilled_at);
        }
        allowed
    }
}
