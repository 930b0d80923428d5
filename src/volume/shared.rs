//! What passes between a mounted volume's two sides: the one that answers the kubelet, and its follower.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;

use super::{Error, Target, condition::status_cell, context::Context, status::StatusCell, store::VolumeState};
use crate::{
    cluster::{Lookup, Subscription, Tokens},
    fs::{Dir, tmpfs},
    model::Pod,
    projection::{Attributes, Spec},
    task::Wakeup,
};

pub(super) struct Shared {
    pub context: Arc<Context>,
    pub target: Target,
    pub pods: Subscription<Pod>,
    /// Wakes the follower.
    pub wakeup: Wakeup,
    pub status: StatusCell,
    /// The follower wakes this when the pod is gone and no unpublish has come.
    pub abandoned: Wakeup,
    /// As in the store.
    pub state: Mutex<VolumeState>,
    is_being_removed: AtomicBool,
    /// Held while the volume is removed, and for the follower's few steps that must not come after that.
    removal: Mutex<()>,
}

impl Shared {
    pub fn new(
        context: &Arc<Context>,
        target: &Target,
        pods: Subscription<Pod>,
        wakeup: Wakeup,
        state: VolumeState,
    ) -> Self {
        Self {
            state: Mutex::new(state),
            context: context.clone(),
            target: target.clone(),
            pods,
            status: status_cell(context, target, &wakeup),
            wakeup,
            abandoned: Wakeup::default(),
            is_being_removed: AtomicBool::new(false),
            removal: Mutex::default(),
        }
    }

    pub fn pod(&self) -> Lookup<Pod> {
        self.pods.look_up(self.target.pod_uid())
    }

    pub fn is_being_removed(&self) -> bool {
        self.is_being_removed.load(SeqCst)
    }

    /// Blocks. A write that is under way is not waited for: it goes on in the unmounted tmpfs, which is then freed.
    pub fn remove(&self) -> io::Result<()> {
        self.is_being_removed.store(true, SeqCst);
        let _removal = self.removal.lock();
        self.context.store.remove_volume(&self.target).inspect_err(|_| {
            self.is_being_removed.store(false, SeqCst);
            self.wakeup.wake();
        })
    }

    /// Blocks. After a removal the path may be another volume's, so `step` then does not run.
    pub fn unless_removed<T>(&self, step: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let _removal = self.removal.lock();
        if self.is_being_removed() { Err(io::Error::other("it has been removed")) } else { step() }
    }

    /// Blocks.
    pub fn open_root(&self) -> Result<Dir, Error> {
        let open = || tmpfs::open(self.target.path())?.ok_or_else(|| io::Error::other("it is no longer mounted"));
        self.unless_removed(open).map_err(Error::io("open the volume"))
    }

    /// Blocks. If it cannot be stored, the state stays as it was.
    pub fn change_state(&self, change: impl FnOnce(&mut VolumeState)) -> Result<(), Error> {
        let mut stored = self.state.lock();
        let mut state = stored.clone();
        change(&mut state);
        let save = || self.context.store.save_state(&self.target, &state);
        self.unless_removed(save).map_err(Error::io("record the volume's state"))?;
        *stored = state;
        Ok(())
    }
}

/// What the kubelet last asked for.
pub(super) struct Orders {
    pub plan: Plan,
    pub tokens: Tokens,
}

#[derive(Clone)]
pub(super) enum Plan {
    Parsed(Arc<Spec>),
    /// The follower parses these. They may fail to, as after a rollback or a lowered limit.
    Recorded(Arc<Attributes>),
    /// The mount stays as it is.
    NoRecord,
}
