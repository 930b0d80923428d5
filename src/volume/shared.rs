//! What passes between a mounted volume's two sides: the one that answers the kubelet, and its follower.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;

use super::{
    Error, Target,
    condition::standing_cell,
    context::Context,
    standing::StandingCell,
    store::{InitMark, Refusal, ReloadMark},
};
use crate::{
    cluster::{Lookup, Subscription, Tokens},
    fs::{Dir, tmpfs},
    model::Pod,
    projection::{Attributes, Digest, Members, Spec},
    rollout::Ledger,
    task::Wakeup,
};

pub(super) struct Shared {
    pub context: Arc<Context>,
    pub target: Target,
    pub pods: Subscription<Pod>,
    /// Wakes the follower.
    pub wakeup: Wakeup,
    pub standing: StandingCell,
    /// The follower wakes this when the pod is gone and no unpublish has come.
    pub abandoned: Wakeup,
    is_being_removed: AtomicBool,
    /// Held while the volume is removed, and for the follower's few steps that must not come after that.
    removal: Mutex<()>,
}

impl Shared {
    pub fn new(context: &Arc<Context>, target: &Target, pods: Subscription<Pod>, wakeup: Wakeup) -> Self {
        Self {
            context: context.clone(),
            target: target.clone(),
            pods,
            standing: standing_cell(context, target, &wakeup),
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

    /// Blocks.
    pub fn set_reload_mark(&self, mark: Option<&ReloadMark>) -> Result<(), Error> {
        let set = || self.context.store.set_reload_mark(&self.target, mark);
        self.unless_removed(set).map_err(Error::io("record a reload"))
    }

    /// Blocks.
    pub fn set_refusal(&self, refusal: Option<&Refusal>) -> Result<(), Error> {
        let set = || self.context.store.set_refusal(&self.target, refusal);
        self.unless_removed(set).map_err(Error::io("record a refusal"))
    }

    /// Blocks.
    pub fn save_earlier(&self, earlier: &[Digest]) -> Result<(), Error> {
        let save = || self.context.store.save_earlier(&self.target, earlier);
        self.unless_removed(save).map_err(Error::io("record the earlier content"))
    }

    /// Blocks.
    pub fn save_ledger(&self, ledger: &Ledger) -> Result<(), Error> {
        let save = || self.context.store.save_ledger(&self.target, ledger);
        self.unless_removed(save).map_err(Error::io("record the rollout"))
    }

    /// Blocks.
    pub fn save_init_mark(&self, mark: &InitMark) -> Result<(), Error> {
        let save = || self.context.store.save_init_mark(&self.target, mark);
        self.unless_removed(save).map_err(Error::io("record what the init containers have read"))
    }

    /// Blocks.
    pub fn set_good_copy(&self, data: Option<&[u8]>) -> Result<(), Error> {
        let set = || self.context.store.set_good_copy(&self.target, data);
        self.unless_removed(set).map_err(Error::io("copy the good content"))
    }

    /// Blocks.
    pub fn save_members(&self, members: &Members) -> Result<(), Error> {
        let save = || self.context.store.save_members(&self.target, members);
        self.unless_removed(save).map_err(Error::io("record the selected objects"))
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
