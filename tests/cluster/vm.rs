//! What takes the second node: SELinux, and one cluster with both kinds of node. Run by `hack/test --vm`.

use serde_json::{Value, json};

use crate::support::*;

pub fn is_enforcing() -> bool {
    let is_enforcing = node(&["run", "getenforce"]) == "Enforcing\n";
    assert_eq!(is_enforcing, std::env::var("VM_SELINUX").unwrap() == "enforcing");
    is_enforcing
}

fn pod_on(node: &str, name: &str, level: Option<&str>) -> Value {
    let mut pod =
        pod(name, &[volume("v", json!({"secret": "db"})), json!({"name": "b", "secret": {"secretName": "db"}})]);
    pod["spec"]["nodeName"] = json!(node);
    pod["spec"]["securityContext"] = json!({"seLinuxOptions": level.map(|level| json!({"level": level}))});
    pod
}

pub fn host_path(pod: &Running) -> String {
    format!("{}/pods/{}/volumes/kubernetes.io~csi/v/mount", kubelet_root(), pod.uid)
}

pub fn label(path: &str) -> String {
    node(&["run", "stat", "--dereference", "--format=%C", path]).trim().into()
}

pub fn one_edit_reaches_both_nodes(space: &Namespace) -> [Running; 2] {
    space.apply(&[secret("db", json!({"key": "one"})), pod_on("node1", "node1", None), pod_on("node2", "node2", None)]);
    let pods = ["node1", "node2"].map(|name| space.running(name));
    assert_eq!(pods.each_ref().map(|pod| pod.read("v/key").unwrap()), ["one"; 2]);
    space.apply(&[secret("db", json!({"key": "two"}))]);
    pods.iter().for_each(|pod| pod.sees("v/key", "two"));
    pods
}

#[test]
#[ignore = "needs the VM"]
fn with_default_values_one_edit_reaches_pods_on_both_nodes() {
    let space = Namespace::granted("both-nodes");
    one_edit_reaches_both_nodes(&space);
    assert_eq!(node(&["run", "stat", "--file-system", "--format=%T", "/sys/fs/cgroup"]), "cgroup2fs\n");
}

#[test]
#[ignore = "needs the VM"]
fn files_carry_the_level_that_their_pod_states_and_keep_other_pods_out() {
    let space = Namespace::granted("levels");
    space.apply(&[secret("db", json!({"key": "one"})), pod_on("node2", "stated", Some("s0:c10,c20"))]);
    let unstated = space.start(&[pod_on("node2", "unstated", None)]);
    let stated = space.running("stated");
    space.apply(&[secret("db", json!({"key": "two"}))]);
    stated.sees("v/key", "two");
    if !is_enforcing() {
        return;
    }
    let built_in = format!("{}/pods/{}/volumes/kubernetes.io~secret/b", kubelet_root(), stated.uid);
    assert_eq!(label(&built_in), "system_u:object_r:container_file_t:s0:c10,c20");
    assert_eq!(label(&format!("{}/key", host_path(&stated))), label(&built_in));

    // As a container would find them that had got out to the host's files.
    let from_host = |name, pod| json!({"name": name, "hostPath": {"path": host_path(pod)}});
    space.start(&[pod("other", &[from_host("stated", &stated), from_host("unstated", &unstated)])]);
    assert!(space.exec("other", "cat /stated/key").unwrap_err().contains("Permission denied"));
    assert_eq!(space.exec("other", "cat /unstated/key").unwrap(), "two");
}

#[test]
#[ignore = "needs the VM"]
fn a_program_in_the_pod_gets_inotify_events() {
    let space = Namespace::granted("inotify");
    let mut web = pod_on("node2", "web", None);
    web["spec"]["containers"][0]["image"] = json!("localhost/inotifywait:1");
    web["spec"]["containers"][0]["args"] = json!(["--monitor", "--event=moved_to", "/v"]);
    space.start(&[secret("db", json!({"key": "one"})), web]);
    let logs = |text| eventually(text, || when(space.kubectl(&["logs", "web"]), |log| log.contains(text)));
    logs("Watches established");
    space.apply(&[secret("db", json!({"key": "two"}))]);
    logs("MOVED_TO ..data");
}
