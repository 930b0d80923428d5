//! Readers who have each fetched the same content share one copy of it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::Watched;

/// By uid.
pub(super) struct Copies<T>(Mutex<HashMap<String, Weak<T>>>);

impl<T: Watched> Copies<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn share(&self, item: T) -> Arc<T> {
        let mut copies = self.0.lock();
        if let Some(copy) = copies.get(&item.metadata().uid).and_then(Weak::upgrade).filter(|copy| **copy == item) {
            return copy;
        }
        if copies.len() == copies.capacity() {
            copies.retain(|_, copy| copy.strong_count() > 0);
        }
        let item = Arc::new(item);
        copies.insert(item.metadata().uid.clone(), Arc::downgrade(&item));
        item
    }
}
