//! A kubelet's directory and its pods, with no kubelet.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use nix::mount::{MntFlags, umount2};
use serde_json::{Value, json};

use crate::api::Api;

pub struct KubeletDir {
    pub api: Api,
    dir: tempfile::TempDir,
    pods: AtomicU32,
}

#[derive(Clone)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub account: String,
    pub token: String,
    root: PathBuf,
}

impl KubeletDir {
    pub fn new() -> Self {
        // The space tries the mount table's escapes.
        let dir = tempfile::Builder::new().prefix("kube let").tempdir_in("/tmp").unwrap();
        fs::create_dir(dir.path().join("plugins_registry")).unwrap();
        let api = Api::default();
        api.state().put("nodes", "", "node1", json!({"status": {"allocatable": {"cpu": "4", "memory": "1Gi"}}}));
        Self { api, dir, pods: AtomicU32::new(0) }
    }

    pub fn root(&self) -> &Path {
        self.dir.path()
    }

    pub fn plugin_dir(&self) -> PathBuf {
        self.root().join("plugins/projector.csi")
    }

    /// A pod of the namespace's `default` account.
    pub fn pod(&self, namespace: &str, name: &str) -> Pod {
        self.pod_as(namespace, name, "default")
    }

    pub fn pod_as(&self, namespace: &str, name: &str, account: &str) -> Pod {
        let uid = format!("pod-{:04}", self.pods.fetch_add(1, Relaxed));
        let namespace = namespace.into();
        let name = name.into();
        let account = account.into();
        let mut pod = Pod { namespace, name, uid, account, token: String::new(), root: self.root().into() };
        self.rotate(&mut pod);
        self.label(&pod, json!({}));
        pod
    }

    pub fn label(&self, pod: &Pod, labels: Value) {
        let object = json!({"metadata": {"uid": pod.uid, "labels": labels}, "spec": {"serviceAccountName": pod.account, "containers": [{"name": "app"}]}});
        self.api.state().put("pods", &pod.namespace, &pod.name, object);
    }

    /// The pod as the API server has it.
    pub fn stored(&self, pod: &Pod) -> Value {
        let mut pods = self.api.state().all("pods").into_iter();
        pods.find(|(.., object)| object["metadata"]["uid"] == *pod.uid).unwrap().2
    }

    pub fn change(&self, pod: &Pod, change: impl FnOnce(&mut Value)) {
        let mut object = self.stored(pod);
        change(&mut object);
        self.api.state().put("pods", &pod.namespace, &pod.name, object);
    }

    /// A pod in `shop` whose spec has these volumes of the driver's, all mounted.
    pub fn pod_with(&self, volumes: &[&str]) -> Pod {
        let pod = self.pod("shop", "web");
        self.mount(&pod, volumes);
        pod
    }

    pub fn mount(&self, pod: &Pod, volumes: &[&str]) {
        self.change(pod, |pod| {
            pod["spec"]["volumes"] =
                volumes.iter().map(|name| json!({"name": name, "csi": {"driver": "projector.csi"}})).collect();
            pod["spec"]["containers"][0]["volumeMounts"] = volumes.iter().map(|name| json!({"name": name})).collect();
        });
    }

    pub fn rotate(&self, pod: &mut Pod) {
        pod.token = self.api.state().mint(&pod.namespace, &pod.account, "account-uid", &pod.uid);
    }

    pub fn delete(&self, pod: &Pod) {
        let mut state = self.api.state();
        state.delete("pods", &pod.namespace, &pod.name);
        state.expire(&pod.token);
    }

    pub fn config_map(&self, namespace: &str, name: &str, data: Value) {
        self.api.state().put_data("configmaps", namespace, name, data);
    }

    pub fn secret(&self, namespace: &str, name: &str, data: Value) {
        self.api.state().put_data("secrets", namespace, name, data);
    }

    fn mounts(&self) -> Vec<PathBuf> {
        let table = fs::read_to_string("/proc/self/mounts").unwrap();
        let paths = table.lines().filter_map(|line| Some(PathBuf::from(line.split(' ').nth(1)?.replace("\\040", " "))));
        paths.filter(|path| path.starts_with(self.root())).collect()
    }

    /// Every volume's mount, target directory, record and token.
    pub fn traces(&self) -> Vec<PathBuf> {
        let volumes = children(&self.root().join("pods"))
            .into_iter()
            .flat_map(|pod| children(&pod.join("volumes/kubernetes.io~csi")));
        let stored = ["volumes", "tokens"].into_iter().flat_map(|store| children(&self.plugin_dir().join(store)));
        let mounts = self.mounts().into_iter().filter(|path| path.ends_with("mount"));
        mounts.chain(volumes.flat_map(|volume| children(&volume))).chain(stored).collect()
    }

    /// What a reboot does.
    pub fn lose_mounts(&self) {
        self.mounts().iter().rev().for_each(|path| umount2(path, MntFlags::MNT_DETACH).unwrap());
    }
}

impl Drop for KubeletDir {
    fn drop(&mut self) {
        self.lose_mounts();
    }
}

pub fn children(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

impl Pod {
    /// As the kubelet does, this makes the target's parent.
    pub fn target(&self, volume: &str) -> PathBuf {
        let parent = self.root.join(format!("pods/{}/volumes/kubernetes.io~csi/{volume}", self.uid));
        fs::create_dir_all(&parent).unwrap();
        parent.join("mount")
    }

    pub fn volume_id(&self, volume: &str) -> String {
        format!("csi-{}-{volume}", self.uid)
    }

    pub fn tokens(&self) -> String {
        crate::publish_request::tokens(&self.token)
    }

    /// `path` starts with the volume's name.
    pub fn read(&self, path: &str) -> Option<String> {
        let (volume, path) = path.split_once('/').unwrap();
        fs::read_to_string(self.target(volume).join(path)).ok()
    }

    /// Every file that a reader finds, by way of the top-level entries. A link that dangles shows as such.
    pub fn files(&self, volume: &str) -> Value {
        fn walk(dir: &Path, prefix: &str, files: &mut BTreeMap<String, String>) {
            for path in children(dir) {
                let name = format!("{prefix}{}", path.file_name().unwrap().to_str().unwrap());
                if name.starts_with("..") {
                } else if path.is_dir() {
                    walk(&path, &format!("{name}/"), files);
                } else {
                    files.insert(name, fs::read_to_string(path).unwrap_or_else(|error| error.to_string()));
                }
            }
        }
        let mut files = BTreeMap::new();
        walk(&self.target(volume), "", &mut files);
        json!(files)
    }
}
