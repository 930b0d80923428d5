//! One write of a mounted volume, with the mark for its reload.

use std::sync::Arc;

use crate::{
    budget::Charge,
    container::Uptime,
    projection::{Files, Updates},
    volume::{
        Error,
        content::{Change, SharedContent},
        shared::Shared,
        store::ReloadMark,
    },
};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// It only finds out whether there is a change.
    Compare,
    Update,
    /// No budget refuses it.
    Rollback,
}

pub struct Write {
    pub shared: Arc<Shared>,
    pub content: SharedContent,
    pub updates: Updates,
    pub files: Arc<Files>,
    /// The render's, which ends where the volume's own begins.
    pub charge: Charge,
    pub purpose: Purpose,
    pub reloads: bool,
}

impl Write {
    /// Blocks. Also gives the mark that it has left in the store, even if the write failed.
    ///
    /// 1. Mark the reload as owed, so that no crash can leave new files with their reload forgotten.
    /// 2. Write the files.
    /// 3. Add the time to the mark, so that a container that starts later is not signalled.
    pub fn run(self) -> (Result<Change, Error>, Option<ReloadMark>) {
        let Self { shared, content, updates, files, charge, purpose, reloads } = self;
        let is_released = purpose != Purpose::Compare;
        drop(charge);
        let mut mark = None;
        let may_write = || {
            if is_released && reloads {
                let owed = ReloadMark { is_rollback: purpose == Purpose::Rollback, ..ReloadMark::default() };
                shared.change_state(|state| state.reload = Some(owed.clone()))?;
                mark = Some(owed);
            }
            Ok(is_released)
        };
        let change = shared.open_root().and_then(|root| {
            let mut content = content.lock();
            if purpose == Purpose::Rollback {
                content.take_room(&root, &files)?;
            }
            content.update(&root, updates, files, may_write)
        });
        if let Some(mark) = mark.as_mut().filter(|_| change.is_ok()) {
            mark.written_at = Some(Uptime::now());
            // Without the time, the worst is one reload too many after a restart.
            let _ = shared.change_state(|state| state.reload = Some(mark.clone()));
        }
        (change, mark)
    }
}
