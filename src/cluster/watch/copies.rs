//! Readers who have each fetched the same content share one copy of it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Watched;
use crate::weak_map::WeakMap;

/// By uid.
pub(super) struct Copies<T>(Mutex<WeakMap<String, T>>);

impl<T: Watched> Copies<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn share(&self, item: T) -> Arc<T> {
        let mut copies = self.0.lock();
        let uid = &item.metadata().uid;
        match copies.get(uid) {
            Some(copy) if *copy == item => copy,
            _ => copies.insert(uid.clone(), item),
        }
    }
}
