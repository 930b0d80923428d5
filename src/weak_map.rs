//! Finds a shared value by its key, for as long as somebody holds it.

use std::{
    borrow::Borrow,
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

pub struct WeakMap<K, V>(HashMap<K, Weak<V>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash, V> WeakMap<K, V> {
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<Arc<V>>
    where
        K: Borrow<Q>,
    {
        self.0.get(key)?.upgrade()
    }

    /// The keys of values that have gone are dropped before the map would grow.
    pub fn insert(&mut self, key: K, value: V) -> Arc<V> {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, value| value.strong_count() > 0);
        }
        let value = Arc::new(value);
        self.0.insert(key, Arc::downgrade(&value));
        value
    }

    pub fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        self.get(&key).unwrap_or_else(|| self.insert(key, make()))
    }

    /// Of all the values together.
    pub fn holders(&self) -> usize {
        self.0.values().map(Weak::strong_count).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shared_while_it_is_held_and_its_key_does_not_stay() {
        let mut map = WeakMap::default();
        let held = map.get_or_insert_with(0, || "first");
        for key in 1..1000 {
            map.insert(key, "dropped at once");
        }
        assert!(map.0.len() < 10);
        assert_eq!(*map.get_or_insert_with(0, || "second"), "first");
        assert_eq!(map.holders(), 1);
        drop(held);
        assert_eq!(*map.get_or_insert_with(0, || "third"), "third");
    }
}
