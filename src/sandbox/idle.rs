//! A child that is started before its job comes, since a start takes longer than a usual template.

use std::{io, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{Bounds, Process};

/// The volumes that waited for the last job are written first.
const REPLACE_AFTER: Duration = Duration::from_millis(25);

/// Like any other child it does one job, so it has seen nobody's data. It ends when this is dropped.
pub struct IdleChild {
    bounds: Bounds,
    process: Mutex<Option<Process>>,
}

impl IdleChild {
    /// There is no process until [`Self::replace_soon`].
    pub fn new(bounds: Bounds) -> Self {
        Self { bounds, process: Mutex::default() }
    }

    /// Starts one if none is waiting.
    pub fn take(&self) -> io::Result<Process> {
        let waiting = self.process.lock().take();
        let alive = waiting.and_then(|mut process| process.is_alive().then_some(process));
        alive.map_or_else(|| Process::start(self.bounds), Ok)
    }

    pub fn replace_soon(self: &Arc<Self>) {
        let this = Arc::downgrade(self);
        tokio::spawn(async move {
            tokio::time::sleep(REPLACE_AFTER).await;
            // A failure is left for the next job to meet, and to report.
            if let Some(this) = this.upgrade() {
                let process = this.take().ok();
                *this.process.lock() = process;
            }
        });
    }
}
