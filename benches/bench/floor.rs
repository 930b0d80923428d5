//! The floor: a bare watch that writes one file when its event arrives.

use std::{fs, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    node::{Bench, NAMESPACE},
    observer::Observer,
    watch::Watch,
};

/// It does not even parse the event: the file gets the stamp that was announced for it.
pub struct Floor {
    observer: Observer,
    stamp: Arc<Mutex<String>>,
    _dir: tempfile::TempDir,
}

impl Floor {
    /// It has a thread and a connection of its own, as a separate program would.
    pub fn watch(node: &Bench, plural: &str, name: &str) -> Self {
        let list = format!("{plural}?fieldSelector=metadata.name%3D{name}");
        let Value::String(version) = node.get(&list)["metadata"]["resourceVersion"].take() else { panic!() };
        let dir = tempfile::tempdir_in("/run").unwrap();
        let stamp = Arc::new(Mutex::new(String::new()));
        let draft = dir.path().join("draft");
        let file = dir.path().join("file");
        let next = stamp.clone();
        let observer = Observer::new([file.clone()]);
        let follow = async move {
            let client = kube::Client::try_default().await.unwrap();
            let mut events = Watch::new(&client, format!("{NAMESPACE}/{list}"), version);
            loop {
                events.next().await;
                if fs::write(&draft, &*next.lock()).and_then(|()| fs::rename(&draft, &file)).is_err() {
                    return;
                }
            }
        };
        std::thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(follow)
        });
        Self { observer, stamp, _dir: dir }
    }

    pub fn announce(&self, stamp: &str) -> &Observer {
        *self.stamp.lock() = stamp.into();
        &self.observer
    }
}
