//! The latest state of one query as one reader sees it. It only moves forward.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{
    history::Epoch,
    watched::{Change, STUB_WEIGHT, Watched},
};
use crate::{
    budget::Charge,
    cluster::{Credential, Fault, Token},
    model::{Lack, Size},
    task::Wakeup,
};

const MAX_ITEMS: usize = 50_000;
/// A subscriber that is further behind than this many items takes them all again.
const MAX_EDITS: usize = 16;

pub struct Subscriber {
    pub wakeup: Wakeup,
    /// Set if just one item is of interest.
    pub only: Option<String>,
    pub follows_status: bool,
    /// Set to hear of it when an immutable object is deleted and made again.
    pub follows_immutable: bool,
    pub credential: Option<Arc<Credential>>,
}

impl Subscriber {
    pub fn new(wakeup: &Wakeup) -> Self {
        Self { wakeup: wakeup.clone(), only: None, follows_status: false, follows_immutable: false, credential: None }
    }
}

/// A point in the cluster's history. A later epoch is later, whatever the versions.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Position {
    pub epoch: Epoch,
    pub version: u64,
}

#[derive(PartialEq)]
enum Health {
    Well,
    /// Its watch waits to open, for a slot or for an answer.
    Queued,
    Failing(Fault),
}

pub(super) struct Feed<T> {
    /// `None` until the first list.
    position: Option<Position>,
    /// The API that served the last list, and so serves the watch.
    pub api: &'static str,
    items: BTreeMap<String, Arc<T>>,
    /// The weight of each item that there was no room for.
    withheld: BTreeMap<String, u64>,
    /// Looked for only when the newest item has gone, or an older one has come.
    newest_version: OnceCell<Option<u64>>,
    health: Health,
    /// Whether its watch has ever opened, or has needed none.
    pub has_opened: bool,
    charge: Charge,
    max_bytes: Size,
    pub subscribers: HashMap<u64, Subscriber>,
    /// For each subscriber that takes edits: what the items that have changed were when it last did.
    earlier: HashMap<u64, BTreeMap<String, Option<Arc<T>>>>,
}

/// The items that have changed, in order.
pub struct Edited<T> {
    pub before: Vec<Arc<T>>,
    pub after: Vec<Arc<T>>,
}

/// The items of a complete list, each with its full weight, even if its data is withheld.
pub(super) struct Listing<T> {
    pub api: &'static str,
    pub position: Position,
    pub items: Vec<(Arc<T>, u64)>,
}

pub fn too_many(max_bytes: Size) -> String {
    format!(
        "the matching objects hold more than {max_bytes}B, twice what fits a volume (--max-volume-bytes); select fewer"
    )
}

impl<T> Feed<T> {
    pub fn unsubscribe(&mut self, subscriber: u64) {
        self.subscribers.remove(&subscriber);
        self.earlier.remove(&subscriber);
    }
}

impl<T: Watched> Feed<T> {
    pub fn new(mut charge: Charge, max_bytes: Size) -> Self {
        charge.force(T::OVERHEAD);
        Self {
            position: None,
            api: "",
            items: BTreeMap::new(),
            withheld: BTreeMap::new(),
            newest_version: OnceCell::new(),
            health: Health::Well,
            has_opened: false,
            charge,
            max_bytes,
            subscribers: HashMap::new(),
            earlier: HashMap::new(),
        }
    }

    pub fn position(&self) -> Option<Position> {
        self.position
    }

    pub fn items(&self) -> Option<&BTreeMap<String, Arc<T>>> {
        self.position.map(|_| &self.items)
    }

    /// Since this subscriber's last call. `None` at its first, and after many edits.
    pub fn take_edits(&mut self, subscriber: u64) -> Option<Edited<T>> {
        let earlier = self.earlier.insert(subscriber, BTreeMap::new())?;
        let after = earlier.keys().filter_map(|key| self.items.get(key)).cloned().collect();
        Some(Edited { before: earlier.into_values().flatten().collect(), after })
    }

    fn note_edit(&mut self, key: &str, old: Option<&Arc<T>>) {
        self.earlier.retain(|_, earlier| {
            earlier.entry(key.into()).or_insert_with(|| old.cloned());
            earlier.len() <= MAX_EDITS
        });
    }

    pub fn held_bytes(&self) -> u64 {
        self.charge.bytes() - T::OVERHEAD
    }

    pub fn weight_of(&self, key: &str) -> u64 {
        self.items.get(key).map_or(0, |item| item.weight())
    }

    /// The highest `resourceVersion` among the items.
    pub fn newest_version(&self) -> Option<u64> {
        let versions = self.items.values().flat_map(|item| item.metadata().resource_version.parse::<u64>());
        *self.newest_version.get_or_init(|| versions.max())
    }

    pub fn fault(&self) -> Option<&Fault> {
        match &self.health {
            Health::Failing(fault) => Some(fault),
            Health::Well | Health::Queued => None,
        }
    }

    pub fn set_fault(&mut self, fault: Option<Fault>) {
        if fault.is_none() && !std::mem::replace(&mut self.has_opened, true) {
            self.concerned(None).filter(|each| each.follows_status).for_each(|each| each.wakeup.wake());
        }
        self.set_health(fault.map_or(Health::Well, Health::Failing));
    }

    pub fn is_queued(&self) -> bool {
        self.health == Health::Queued
    }

    /// Until the next call of [`Self::set_fault`]. A fault stays.
    pub fn set_queued(&mut self) {
        if self.health == Health::Well {
            self.set_health(Health::Queued);
        }
    }

    fn set_health(&mut self, health: Health) {
        if self.health != health {
            self.health = health;
            self.wake(None);
        }
    }

    /// Whether the feed can grow to `count` items of which `sample` is one, if need be with all of them withheld.
    pub fn has_room_for(&self, count: usize, sample: &T) -> Result<(), Fault> {
        if count > MAX_ITEMS {
            return Err(Fault::Rejected(format!("more than {MAX_ITEMS} objects match; select fewer")));
        }
        // The overhead covers one, so that a named object is always known of.
        let more = count.saturating_sub(self.items.len().max(1)) as u64 * sample.weight().min(STUB_WEIGHT);
        if more == 0 {
            return Ok(());
        }
        self.charge.tenant().has_room(more).map_err(|exceeded| Fault::NoRoom(exceeded.to_string()))
    }

    /// Takes a list, unless the feed has got further meanwhile.
    pub fn replace(&mut self, listing: Listing<T>) {
        if self.position > Some(listing.position) {
            return;
        }
        self.api = listing.api;
        if self.position.replace(listing.position).is_none() {
            self.wake(None);
        }
        let listed: BTreeMap<_, _> = listing.items.into_iter().map(|item| (item.0.key(), item)).collect();
        let gone: Vec<_> = self.items.keys().filter(|key| !listed.contains_key(*key)).cloned().collect();
        gone.iter().for_each(|key| self.delete(key));
        listed.into_iter().for_each(|(key, (item, weight))| self.put(key, item, weight));
    }

    /// Takes an event, unless a list has already brought the feed past it.
    pub fn apply(&mut self, position: Position, change: Change<Arc<T>>) -> Result<(), Fault> {
        if self.position >= Some(position) {
            return Ok(());
        }
        match change {
            Change::Put(item) => {
                let key = item.key();
                self.has_room_for(self.items.len() + usize::from(!self.items.contains_key(&key)), &item)?;
                let weight = item.weight();
                self.put(key, item, weight);
            }
            Change::Delete(key) => self.delete(&key),
            Change::Bookmark => {}
        }
        self.position = Some(position);
        Ok(())
    }

    fn put(&mut self, key: String, mut item: Arc<T>, weight: u64) {
        let old = self.items.get(&key);
        if old == Some(&item) {
            return;
        }
        let is_status_only = old.is_some_and(|old| old.differs_only_in_status(&item));
        let others = self.charge.bytes() - old.map_or(0, |old| old.weight());
        let admitted = if item.weight() < weight || others + weight > T::OVERHEAD + self.max_bytes.0 {
            Err((too_many(self.max_bytes), Lack::Limit))
        } else {
            self.charge.resize(others + weight).map_err(|exceeded| (exceeded.to_string(), Lack::Budget))
        };
        self.withheld.remove(&key);
        if let Some(stub) = admitted.err().and_then(|(why, lack)| item.withhold(why, lack)) {
            self.charge.force(others + stub.weight());
            self.withheld.insert(key.clone(), weight);
            item = Arc::new(stub);
        }
        for subscriber in self.concerned(Some(&key)).filter(|each| each.follows_status || !is_status_only) {
            subscriber.wakeup.wake();
        }
        let version = item.metadata().resource_version.parse().ok();
        if self.newest_version.take().is_some_and(|newest| newest <= version) {
            self.newest_version = version.into();
        }
        let old = self.items.insert(key.clone(), item);
        self.note_edit(&key, old.as_ref());
    }

    fn delete(&mut self, key: &str) {
        self.withheld.remove(key);
        if let Some(old) = self.items.remove(key) {
            self.charge.force(self.charge.bytes() - old.weight());
            if self.newest_version.get() == Some(&old.metadata().resource_version.parse().ok()) {
                self.newest_version.take();
            }
            self.note_edit(key, Some(&old));
            self.wake(Some(key));
        }
    }

    fn concerned(&self, key: Option<&str>) -> impl Iterator<Item = &Subscriber> {
        self.subscribers
            .values()
            .filter(move |each| key.zip(each.only.as_deref()).is_none_or(|(key, only)| key == only))
    }

    fn wake(&self, key: Option<&str>) {
        self.concerned(key).for_each(|subscriber| subscriber.wakeup.wake());
    }

    pub fn is_withholding(&self) -> bool {
        !self.withheld.is_empty()
    }

    /// Whether there is no version of this epoch to watch from, or there is now room for something withheld.
    pub fn wants_list(&self, epoch: Epoch) -> bool {
        let fits = |&weight: &u64| {
            self.charge.bytes() + weight <= T::OVERHEAD + self.max_bytes.0
                && self.charge.tenant().has_room(weight).is_ok()
        };
        self.position <= Some(Position { epoch, version: 0 }) || self.withheld.values().min().is_some_and(fits)
    }

    fn credentials(&self) -> impl Iterator<Item = &Credential> {
        self.subscribers.values().filter_map(|subscriber| subscriber.credential.as_deref())
    }

    /// The subscribers' token that lives longest.
    pub fn token(&self) -> Option<Token> {
        self.credentials().filter_map(Credential::get).max_by_key(|(expiry, _)| *expiry).map(|(_, token)| token)
    }

    pub fn reject(&self, token: &Token) {
        self.credentials().for_each(|credential| credential.reject(token));
    }
}
