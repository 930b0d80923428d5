//! What passes between one pod's volumes and its conductor.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tracing::Instrument;

use super::conductor::Conductor;
use crate::{
    rollout::{Ledger, Order, Sight, Situation},
    task::Wakeup,
    volume::{context::Context, shared::Shared},
    weak_map::WeakMap,
};

/// By the pod's uid.
#[derive(Default)]
pub(in crate::volume) struct Tables(Mutex<WeakMap<String, Conducted>>);

/// The conductor ends with the last volume that holds this.
pub(super) struct Conducted {
    pub table: Arc<Table>,
    task: AbortHandle,
}

#[derive(Default)]
pub(super) struct Table {
    pub state: Mutex<State>,
    /// Wakes the conductor, as the pod does too.
    pub changed: Wakeup,
}

#[derive(Default)]
pub(super) struct State {
    /// By the volume's name.
    pub places: BTreeMap<String, Place>,
    /// What the last driver stored, until the conductor takes it.
    pub stored: Option<Ledger>,
    /// Counts the changes of what any volume wants.
    pub serial: u64,
    pub ruling: Option<Ruling>,
}

pub(super) struct Place {
    pub shared: Arc<Shared>,
    pub sight: Option<Sight>,
    pub is_refreshing: bool,
}

#[derive(PartialEq)]
pub(super) struct Ruling {
    pub orders: BTreeMap<String, Order>,
    pub situation: Situation,
    /// The situation is about this [`State::serial`] alone.
    pub serial: u64,
}

impl State {
    pub fn wake_volumes(&self) {
        self.places.values().for_each(|place| place.shared.wakeup.wake());
    }
}

impl Tables {
    pub(super) fn get(&self, context: &Arc<Context>, pod_uid: &str) -> Arc<Conducted> {
        self.0.lock().get_or_insert_with(pod_uid.into(), || {
            let table = Arc::<Table>::default();
            let conductor = Conductor::new(context, pod_uid, &table);
            let span = tracing::error_span!(parent: None, "rollout", pod_uid);
            let task = tokio::spawn(conductor.run().instrument(span)).abort_handle();
            Conducted { table, task }
        })
    }
}

impl Drop for Conducted {
    fn drop(&mut self) {
        self.task.abort();
    }
}
