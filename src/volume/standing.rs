//! How a volume stands, as its follower last found. `status` and the pod's condition both read it here.

use std::sync::Arc;

use parking_lot::Mutex;

use super::report::Problem;
use crate::{
    model::{Reason, SourceVersion},
    task::Wakeup,
};

#[derive(Clone, Default)]
pub(super) struct Standing {
    pub reason: Reason,
    /// The cause and the fix. If it is current, what it leaves out.
    pub message: String,
    /// The versions that the reason is about.
    pub sources: Vec<SourceVersion>,
    pub last_error: Option<Problem>,
}

impl Standing {
    /// While it is looked into, a volume may be behind, and what failed may be about to be tried afresh.
    fn start_work(&mut self) {
        if matches!(
            self.reason,
            Reason::Current | Reason::NeedsRestart | Reason::ReloadFailed | Reason::Halted | Reason::RolledBack
        ) {
            self.reason = Reason::Pending;
            self.message.clear();
        }
    }
}

/// The reading end.
#[derive(Clone)]
pub(super) struct StandingView {
    standing: Arc<Mutex<Standing>>,
    follower: Wakeup,
}

impl StandingView {
    pub fn get(&self) -> Standing {
        let mut standing = self.standing.lock().clone();
        if self.follower.is_pending() {
            standing.start_work();
        }
        standing
    }

    /// Whether the writing end is still there.
    pub fn is_kept(&self) -> bool {
        Arc::strong_count(&self.standing) > 1
    }
}

/// The writing end.
pub(super) struct StandingCell {
    pub view: StandingView,
    /// Wakes the task that writes the pod's condition.
    changed: Wakeup,
}

impl StandingCell {
    pub fn new(follower: &Wakeup, changed: Wakeup) -> Self {
        Self { view: StandingView { standing: Arc::default(), follower: follower.clone() }, changed }
    }

    pub fn start_work(&self) {
        self.view.standing.lock().start_work();
        self.changed.wake();
    }

    pub fn update(&self, change: impl FnOnce(&mut Standing)) {
        change(&mut self.view.standing.lock());
        self.changed.wake();
    }
}

impl Drop for StandingCell {
    fn drop(&mut self) {
        self.changed.wake();
    }
}
