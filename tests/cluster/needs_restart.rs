//! Containers that a change does not reach by the volume alone: `subPath` mounts, and init containers.

use serde_json::{Value, json};

use crate::{
    adoption::{annotated, from_config_map},
    support::*,
    wait::{User, assert_fails},
};

fn edit(space: &Namespace, key: &str, other: &str) {
    space.apply(&[config_map("app", json!({"key": key, "other": other}))]);
}

fn with_sub_path(name: &str, volume: Value, sub_path: &str) -> Value {
    let mut pod = pod(name, &[volume]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "v", "mountPath": "/one", "subPath": sub_path}]);
    pod
}

pub fn init_only(name: &str) -> Value {
    let mut pod = pod(name, &[volume("v", json!({"configMap": "app"}))]);
    let mounts = pod["spec"]["containers"][0]["volumeMounts"].take();
    pod["spec"]["initContainers"] =
        json!([{"name": "init", "image": "localhost/busybox:1", "command": ["cat", "/v/key"], "volumeMounts": mounts}]);
    pod
}

#[test]
#[ignore = "needs the cluster"]
fn an_annotation_makes_a_sub_path_live_and_its_command_can_still_refuse_a_change_since_1_30() {
    let space = Namespace::new("live-sub-path").label("trust-annotations=true");
    wait_for_webhooks();
    edit(&space, "one", "");
    let plain = with_sub_path("plain", from_config_map("v", "app"), "key");
    let mut checked = with_sub_path("checked", from_config_map("v", "app"), "key");
    checked["spec"]["containers"][0]["volumeMounts"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "v", "mountPath": "/v"}));
    let validate = "validate: {exec: {container: app, command: [grep, -v, bad, /v/..next/key]}}";
    space.apply(&[annotated(plain, "v", ""), annotated(checked, "v", validate)]);
    let [plain, checked] = ["plain", "checked"].map(|name| space.running(name));
    edit(&space, "bad", "");
    plain.sees("one", "bad");
    space.condition("checked", "Invalid");
    assert_eq!(space.exec("checked", "cat /one; ls -A /v").unwrap(), "onekey\nother\n");
    edit(&space, "two", "");
    User::editor(&space).wait("--namespace live-sub-path --settle 0s").unwrap();
    assert_eq!([plain, checked].map(|pod| pod.read("one").unwrap()), ["two"; 2]);
}

#[test]
#[ignore = "needs the cluster"]
fn a_container_that_cannot_have_a_change_says_so_until_it_restarts_or_the_change_is_undone_since_1_30() {
    let space = Namespace::relayed("needs-restart");
    let user = User::editor(&space);
    edit(&space, "one", "a");
    let ours = |attributes| volume("v", attributes);
    let nested = json!({"sources": "- {configMap: {name: app}, prefix: dir}", "updates": "perFile"});
    let ended = json!({"configMap": "app", "reload": "signal: {container: app, name: TERM}"});
    space.apply(&[
        with_sub_path("file", ours(json!({"configMap": "app"})), "key"),
        with_sub_path("directory", ours(nested), "dir"),
        with_sub_path("ended", ours(ended), "key"),
        init_only("init"),
    ]);
    let everything = "--namespace needs-restart --settle 0s";
    user.wait(everything).unwrap();

    edit(&space, "one", "b");
    user.wait("pod/file --settle 0s").unwrap();
    assert_fails(user.wait("pod/init"), r#"NeedsRestart: volume "v": only init containers mount it"#);
    edit(&space, "two", "b");
    assert_fails(user.wait("pod/file"), r#"NeedsRestart: volume "v": container "app" does not see the change"#);
    space.event("file", "NeedsRestart: ");
    for (pod, path) in [("directory", "/one/key"), ("ended", "/one")] {
        user.wait(&format!("pod/{pod} --settle 0s")).unwrap();
        assert_eq!(space.exec(pod, &format!("cat {path}")).unwrap(), "two");
    }

    let _ = space.exec("file", "kill 1");
    eventually("the restart", || when(space.exec("file", "cat /one")?, |seen| seen == "two"));
    space.condition("file", "Current");
    edit(&space, "one", "a");
    space.condition("init", "Current");
    space.condition("file", "NeedsRestart");
}
