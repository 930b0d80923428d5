//! `reload` while the kubelet or the driver is down.

use serde_json::json;

use crate::{
    reload::{listener, reloading, requests},
    support::*,
};

#[test]
#[ignore = "needs the cluster"]
fn a_forged_status_cannot_aim_a_signal_at_another_pod() {
    let space = Namespace::relayed("forged-status");
    let volumes = [reloading("a", "app", "signal: {container: app, name: TERM}")];
    let victim = space.start(&[pod("victim", &[])]);
    space.start(&[config_map("app", json!({})), pod("web", &volumes)]);
    // A running kubelet would put the status right again.
    node(&["stop", "kubelet"]);
    let id = &space.get("pod/victim")["status"]["containerStatuses"][0]["containerID"];
    let patch = json!([{"op": "replace", "path": "/status/containerStatuses/0/containerID", "value": id}]);
    space.kubectl(&["patch", "pod", "web", "--subresource=status", "--type=json", "-p", &patch.to_string()]);
    space.apply(&[config_map("app", json!({"new": ""}))]);
    space.event("web", "container \"app\" has no process");
    let survived = victim.is_alive();
    node(&["start", "kubelet"]);
    assert!(survived);
}

#[test]
#[ignore = "needs the cluster"]
fn a_reload_waits_for_its_container_and_survives_a_restart_of_the_driver() {
    let space = Namespace::relayed("pending-reload");
    let mut objects = listener("web", &[reloading("a", "app", "http: {port: 8080}")]);
    let wait = json!(["sh", "-c", "until [ -e /tmp/go ]; do sleep 0.2; done"]);
    objects[2]["spec"]["initContainers"] = json!([{"name": "gate", "image": "localhost/busybox:1", "command": wait, "volumeMounts": [{"name": "a", "mountPath": "/a"}]}]);
    space.apply(&objects);
    let in_gate =
        |script| eventually(script, || space.try_kubectl(&["exec", "web", "-c", "gate", "--", "sh", "-c", script], ""));
    in_gate("true");
    space.apply(&[config_map("app", json!({"new": ""}))]);
    in_gate("test -e /a/new");
    kill_driver();
    in_gate("(sleep 1; touch /tmp/go) >/dev/null 2>&1 &");
    space.running("web");
    assert_eq!(requests(&space, 1), ["POST / 127.0.0.1 - a"]);
    eventually("the mark to go", || when(traces(), |traces| traces.iter().all(|trace| !trace.ends_with(".state"))));
}
