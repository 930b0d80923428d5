//! Shares one watch between all who ask the same thing as the same reader. It ends with the last of them.

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::{sync::Notify, task::AbortHandle};

use super::{
    copies::Copies,
    feed::{Edited, Feed, Subscriber},
    task::{Watch, WatchSettings},
    watched::Watched,
};
use crate::{
    budget::Tenant,
    cluster::{Credential, Fault, ReadError, identity::Reader},
    model::{Query, SourceVersion},
};

type Table<T> = Mutex<HashMap<(Reader, Query), Weak<SharedWatch<T>>>>;

pub struct Watches<T> {
    settings: Arc<WatchSettings>,
    copies: Arc<Copies<T>>,
    table: Arc<Table<T>>,
}

struct SharedWatch<T> {
    watch: Arc<Watch<T>>,
    task: OnceLock<AbortHandle>,
    next_id: AtomicU64,
    table: Arc<Table<T>>,
}

#[must_use]
pub struct Subscription<T> {
    shared: Arc<SharedWatch<T>>,
    id: u64,
}

pub enum Lookup<T> {
    NotListedYet,
    Gone,
    Found(Arc<T>),
}

impl<T> Lookup<T> {
    pub fn found(self) -> Option<Arc<T>> {
        if let Self::Found(item) = self { Some(item) } else { None }
    }
}

impl<T: Watched> Watches<T> {
    pub fn new(settings: WatchSettings) -> Self {
        Self { settings: Arc::new(settings), copies: Arc::new(Copies::new()), table: Arc::default() }
    }

    pub fn count(&self) -> usize {
        self.table.lock().len()
    }

    /// Sends nothing yet: see [`Subscription::read`] and [`Subscription::follow`].
    pub fn subscribe(
        &self,
        reader: Reader,
        query: Query,
        tenant: &Arc<Tenant>,
        subscriber: Subscriber,
    ) -> Subscription<T> {
        let key = (reader, query);
        let mut table = self.table.lock();
        let shared = table.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (reader, query) = key.clone();
            let feed = Mutex::new(Feed::new(tenant.charge(), self.settings.max_bytes));
            let watch = Watch {
                settings: self.settings.clone(),
                copies: self.copies.clone(),
                reader,
                route: Mutex::default(),
                query,
                tenant: tenant.clone(),
                feed,
                nudge: Notify::new(),
            };
            let shared = SharedWatch {
                watch: Arc::new(watch),
                task: OnceLock::new(),
                next_id: 0.into(),
                table: self.table.clone(),
            };
            let shared = Arc::new(shared);
            table.insert(key, Arc::downgrade(&shared));
            shared
        });
        let id = shared.next_id.fetch_add(1, Relaxed);
        shared.watch.feed.lock().subscribers.insert(id, subscriber);
        Subscription { shared, id }
    }
}

impl<T: Watched> Subscription<T> {
    pub fn query(&self) -> &Query {
        &self.shared.watch.query
    }

    /// Asks the API server now, as this subscriber, and brings the feed up to its answer.
    pub async fn read(&self, credential: &Credential) -> Result<(), ReadError> {
        self.shared.watch.read_as(credential).await.map_err(|fault| self.describe(fault))
    }

    /// The same, for a watch of the driver's own.
    pub async fn read_as_driver(&self) -> Result<(), ReadError> {
        self.read(&Credential::default()).await
    }

    pub fn describe(&self, fault: Fault) -> ReadError {
        self.shared.watch.error(fault)
    }

    /// Starts the watch, unless it runs already.
    pub fn follow(&self) {
        self.shared.task.get_or_init(|| tokio::spawn(self.shared.watch.clone().run()).abort_handle());
    }

    /// Lets the watch use this subscriber's token, and try it at once if it was waiting for one.
    pub fn lend(&self, credential: &Arc<Credential>) {
        if let Some(subscriber) = self.shared.watch.feed.lock().subscribers.get_mut(&self.id) {
            subscriber.credential = Some(credential.clone());
        }
        self.nudge();
    }

    /// Ends the watch's pause between retries, or its wait for a slot, if it is in one.
    pub fn nudge(&self) {
        self.shared.watch.nudge.notify_one();
    }

    /// `None` until the first list has arrived.
    pub fn items(&self) -> Option<Vec<Arc<T>>> {
        self.shared.watch.feed.lock().items().map(|items| items.values().cloned().collect())
    }

    /// The same, with the version of the cluster that they are from.
    pub fn snapshot(&self) -> Option<(u64, Vec<Arc<T>>)> {
        let feed = self.shared.watch.feed.lock();
        Some((feed.position()?.version, feed.items()?.values().cloned().collect()))
    }

    pub fn has_opened(&self) -> bool {
        self.shared.watch.feed.lock().has_opened
    }

    /// See [`Feed::take_edits`].
    pub fn take_edits(&self) -> Option<Edited<T>> {
        self.shared.watch.feed.lock().take_edits(self.id)
    }

    pub fn is_listed(&self) -> bool {
        self.shared.watch.feed.lock().items().is_some()
    }

    pub fn look_up(&self, key: &str) -> Lookup<T> {
        match self.shared.watch.feed.lock().items() {
            Some(items) => items.get(key).cloned().map_or(Lookup::Gone, Lookup::Found),
            None => Lookup::NotListedYet,
        }
    }

    pub fn version(&self) -> SourceVersion {
        let feed = self.shared.watch.feed.lock();
        let name = self.query().short_name();
        let Some(items) = feed.items() else { return SourceVersion::new(name, None) };
        let newest = feed.newest_version().map_or(SourceVersion::ABSENT.into(), |version| version.to_string());
        let mut version = SourceVersion::new(name, Some(newest));
        if self.query().name().is_some() {
            let is_followed = feed.subscribers.get(&self.id).is_some_and(|own| own.follows_immutable);
            let frozen = items.values().find(|item| item.is_immutable() && !is_followed);
            version.uid = frozen.map(|item| item.metadata().uid.clone());
        } else {
            version.count = Some(items.len());
        }
        version
    }

    /// Why the feed may be out of date.
    pub fn error(&self) -> Option<ReadError> {
        let fault = self.shared.watch.feed.lock().fault().cloned();
        fault.map(|fault| self.describe(fault))
    }

    /// Whether it may be out of date only because its watch waits to open.
    pub fn is_queued(&self) -> bool {
        self.shared.watch.feed.lock().is_queued()
    }
}

impl<T> Drop for Subscription<T> {
    fn drop(&mut self) {
        self.shared.watch.feed.lock().unsubscribe(self.id);
    }
}

impl<T> Drop for SharedWatch<T> {
    fn drop(&mut self) {
        self.task.get().inspect(|task| task.abort());
        let key = (self.watch.reader.clone(), self.watch.query.clone());
        let mut table = self.table.lock();
        // A new subscriber may already have put a successor here.
        if table.get(&key).is_some_and(|shared| shared.strong_count() == 0) {
            table.remove(&key);
        }
    }
}
