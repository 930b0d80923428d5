//! Promise 3 under the real kubelet: whatever is down, a deleted pod goes and leaves nothing.

use serde_json::json;

use crate::support::*;

/// The node's pods, and the controller's addresses.
const OWN_WATCHES: f64 = 2.0;

/// Deletes one pod gracefully and one by force, between `before` and `after`. A third stays.
fn check(name: &str, before: impl FnOnce(), after: impl FnOnce()) {
    let space = Namespace::relayed(name);
    let names = ["graceful", "forced", "stays"];
    space.apply(
        &names
            .map(|name| {
                [config_map(name, json!({"key": "one"})), pod(name, &[volume("v", json!({"configMap": name}))])]
            })
            .concat(),
    );
    let [graceful, forced, _] = names.map(|name| space.running(name));
    before();
    space.kubectl(&["delete", "pod", "graceful", "--wait=false"]);
    space.kubectl(&["delete", "pod", "forced", "--force", "--grace-period=0"]);
    after();

    eventually("the pods to go", || {
        when(space.list("pods"), |pods| pods.len() == 1 && pods[0]["metadata"]["name"] == "stays")
    });
    graceful.leaves_nothing();
    forced.leaves_nothing();
    space.apply(&[config_map("stays", json!({"key": "two"}))]);
    // After a reboot the pod's status names its old container for a while.
    eventually("the edit", || when(space.exec("stays", "cat /v/key")?, |key| key == "two"));
    eventually("the watches to end", || when(driver_metric("watches"), |watches| *watches == Some(OWN_WATCHES + 1.0)));
}

#[test]
#[ignore = "needs the cluster"]
fn pods_deleted_while_the_driver_is_down_go() {
    check("driver-down", || schedule_driver(false), || schedule_driver(true));
}

#[test]
#[ignore = "needs the cluster"]
fn pods_deleted_while_the_kubelet_is_down_go() {
    check("kubelet-down", || drop(node(&["stop", "kubelet"])), || drop(node(&["start", "kubelet"])));
}

#[test]
#[ignore = "needs the cluster"]
fn pods_deleted_while_both_are_down_go() {
    let stop_both = || {
        node(&["stop", "kubelet"]);
        kill_driver();
    };
    check("both-down", stop_both, || drop(node(&["start", "kubelet"])));
}

#[test]
#[ignore = "needs the cluster"]
fn pods_deleted_across_a_reboot_go() {
    check("reboot", || drop(node(&["stop", "kubelet"])), || drop(node(&["reboot"])));
}

#[test]
#[ignore = "needs the cluster"]
fn pods_deleted_in_the_middle_of_a_publish_go() {
    let space = Namespace::relayed("mid-publish");
    eventually("a quiet node", || when(traces(), Vec::is_empty));
    space.apply(&["graceful", "forced"].map(|name| pod(name, &[volume("v", json!({"configMap": name}))])));
    eventually("both publishes to wait", || {
        when(driver_metric("watches"), |watches| *watches == Some(OWN_WATCHES + 2.0))
    });
    space.kubectl(&["delete", "pod", "graceful", "--wait=false"]);
    space.kubectl(&["delete", "pod", "forced", "--force", "--grace-period=0"]);
    space.apply(&["graceful", "forced"].map(|name| config_map(name, json!({"key": "too late"}))));
    eventually("the pods to go", || when(space.list("pods"), Vec::is_empty));
    eventually("every volume to go", || when(traces(), Vec::is_empty));
    eventually("the watches to end", || when(driver_metric("watches"), |watches| *watches == Some(OWN_WATCHES)));
}
