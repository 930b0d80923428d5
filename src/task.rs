//! What tasks share: waking one another, and work that blocks.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

/// Tells a task that its inputs have changed. Any number of calls wake it once, and one that comes
/// while it is at work wakes it again.
#[derive(Clone, Default)]
pub struct Wakeup(Arc<Signal>);

#[derive(Default)]
struct Signal {
    notify: Notify,
    is_pending: AtomicBool,
    first_at: Mutex<Option<Instant>>,
}

impl Wakeup {
    pub fn wake(&self) {
        self.0.first_at.lock().get_or_insert_with(Instant::now);
        self.0.is_pending.store(true, SeqCst);
        self.0.notify.notify_one();
    }

    /// Safe to cancel.
    pub async fn woken(&self) {
        self.0.notify.notified().await;
        self.0.is_pending.store(false, SeqCst);
    }

    /// Whether the task has yet to take notice of a call to [`Self::wake`].
    pub fn is_pending(&self) -> bool {
        self.0.is_pending.load(SeqCst)
    }

    /// When [`Self::wake`] was first called since this was last asked.
    pub fn take_time(&self) -> Option<Instant> {
        self.0.first_at.lock().take()
    }
}

/// Runs `work` on a thread that may block.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
