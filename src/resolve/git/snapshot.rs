//! The last commit that a poll got. The next fetch asks only for what that lacks.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;

use crate::{
    projection::{Tree, TreeEntry},
    sandbox::{GitObject, HeldBlob},
};

/// What the allocator adds to an entry's three parts.
const OVERHEAD: usize = 96;

pub(super) struct Snapshot {
    pub tree: Arc<Tree>,
    /// The commit, and the directories on the way to the files, as git has them.
    pub structure: Vec<GitObject>,
    /// By id. Each has memory of its own, so that none keeps an old commit's alive.
    blobs: HashMap<Bytes, Bytes>,
}

impl Snapshot {
    /// Entries whose blobs the `earlier` one has come without data, and share those.
    pub fn new(mut tree: Tree, structure: Vec<GitObject>, earlier: Option<&Self>) -> Self {
        let mut blobs = HashMap::with_capacity(tree.entries.len());
        for entry in &mut tree.entries {
            if let Some(data) = earlier.and_then(|earlier| earlier.blob(&entry.id)) {
                entry.data = data;
            }
            blobs.insert(entry.id.clone(), entry.data.clone());
        }
        Self { tree: Arc::new(tree), structure, blobs }
    }

    pub fn blob(&self, id: &[u8]) -> Option<Bytes> {
        self.blobs.get(id).cloned()
    }

    pub fn held_blobs(&self) -> Vec<HeldBlob> {
        self.blobs.iter().map(|(id, data)| HeldBlob { id: id.clone(), bytes: data.len() as u64 }).collect()
    }

    /// The memory that its namespace is charged for it.
    pub fn weight(&self) -> u64 {
        let per_entry = size_of::<TreeEntry>() + 2 * size_of::<Bytes>() + OVERHEAD;
        let entries =
            self.tree.entries.iter().map(|entry| entry.path.len() + entry.id.len() + entry.data.len() + per_entry);
        let structure =
            self.structure.iter().map(|object| object.id.len() + object.data.len() + size_of::<GitObject>() + OVERHEAD);
        entries.chain(structure).sum::<usize>() as u64
    }
}
