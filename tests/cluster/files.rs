//! What a pod finds in its volume.

use serde_json::json;

use crate::support::*;

const THREE_SOURCES: &str = "
- configMap: {name: app}
- secret:
    name: db
    items: [{key: password, path: db/password, mode: 0400}]
- downwardAPI:
    items:
      - {path: labels, fieldRef: {fieldPath: metadata.labels}}
      - {path: note, fieldRef: {fieldPath: \"metadata.annotations['note']\"}}
      - {path: memory, resourceFieldRef: {containerName: app, resource: limits.memory, divisor: 1Mi}}
";

#[test]
#[ignore = "needs the cluster"]
fn three_sources_are_there_at_the_first_instruction_and_follow_edits() {
    let space = Namespace::relayed("three-sources");
    let mut app = config_map("app", json!({"colour": "red"}));
    app["binaryData"] = json!({"raw": "AP8K"});
    let mut web = pod("web", &[volume("v", json!({"sources": THREE_SOURCES}))]);
    web["metadata"]["labels"] = json!({"tier": "front"});
    web["spec"]["containers"][0]["resources"] = json!({"limits": {"memory": "64Mi"}});
    web["spec"]["containers"][0]["command"] =
        json!(["sh", "-c", "cat /v/colour /v/db/password /v/labels /v/memory; od -An -tx1 /v/raw; exec sleep 999"]);
    let web = space.start(&[app, secret("db", json!({"password": "swordfish"})), web]);
    let log = eventually("the log", || when(space.kubectl(&["logs", "web"]), |log| log.ends_with('\n')));
    assert_eq!(log, "redswordfishtier=\"front\"64 00 ff 0a\n");
    assert!(space.exec("web", "touch /v/new").unwrap_err().contains("Read-only file system"));

    space.apply(&[
        config_map("app", json!({"colour": "blue", "added": ""})),
        secret("db", json!({"password": "changed"})),
    ]);
    space.kubectl(&["label", "pod", "web", "a=b"]);
    space.kubectl(&["annotate", "pod", "web", "note=two\nlines"]);
    web.sees("v/colour", "blue");
    web.sees("v/added", "");
    web.loses("v/raw");
    web.sees("v/db/password", "changed");
    web.sees("v/labels", "a=\"b\"\ntier=\"front\"");
    web.sees("v/note", "two\nlines");

    let logs = driver_log();
    assert!(logs.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()), "{logs}");
    assert!(logs.contains(&web.uid) && !logs.contains("swordfish") && !logs.contains("eyJ"), "{logs}");
}

#[test]
#[ignore = "needs the cluster"]
fn a_pod_waits_for_its_missing_config_map() {
    let space = Namespace::relayed("missing");
    space.apply(&[pod("web", &[volume("v", json!({"configMap": "app"}))])]);
    let event = space.event("web", "FailedMount");
    assert!(
        event.contains(r#"NotFound desc = configMap "app" in namespace "missing" not found. Create it"#),
        "{event}"
    );
    assert_eq!(
        space.get("pod/web")["status"]["containerStatuses"][0]["state"]["waiting"]["reason"],
        "ContainerCreating"
    );

    space.apply(&[config_map("app", json!({"key": "late"}))]);
    assert_eq!(space.running("web").read("v/key").unwrap(), "late");
}

#[test]
#[ignore = "needs the cluster"]
fn bad_attributes_are_explained_in_an_event() {
    let space = Namespace::granted("bad-attributes").label("check=false");
    let mut writable = volume("v", json!({"configMap": "app"}));
    writable["csi"]["readOnly"] = json!(false);
    let mut with_secret = volume("v", json!({"configMap": "app"}));
    with_secret["csi"]["nodePublishSecretRef"] = json!({"name": "empty"});
    let typo = volume("v", json!({"configmap": "app"}));
    space.apply(&[
        secret("empty", json!({})),
        pod("typo", &[typo]),
        pod("writable", &[writable]),
        pod("ref", &[with_secret]),
    ]);
    space.event("typo", r#"did you mean "configMap"?"#);
    space.event("writable", "set readOnly: true");
    space.event("ref", "nodePublishSecretRef is not supported");
}

#[test]
#[ignore = "needs the cluster"]
fn a_non_root_pod_reads_through_its_fs_group_with_sub_paths_and_nested_mounts() {
    let space = Namespace::relayed("mounts");
    let mut web = pod("web", &[volume("v", json!({"secret": "db", "defaultMode": "0400"}))]);
    web["spec"]["securityContext"] = json!({"runAsUser": 1000, "fsGroup": 2000});
    web["spec"]["volumes"].as_array_mut().unwrap().push(json!({"name": "scratch", "emptyDir": {}}));
    web["spec"]["containers"][0]["volumeMounts"].as_array_mut().unwrap().extend([
        json!({"name": "scratch", "mountPath": "/v/deep/scratch"}),
        json!({"name": "v", "mountPath": "/one", "subPath": "password"}),
        json!({"name": "v", "mountPath": "/made", "subPath": "absent"}),
    ]);
    let web = space.start(&[secret("db", json!({"password": "one"})), web]);
    let seen = space.exec(
        "web",
        "stat -Lc '%a %u:%g' /v /v/..data /v/password; cat /v/password /one; echo kept >/v/deep/scratch/file",
    );
    assert_eq!(seen.unwrap(), "3777 0:2000\n2755 0:2000\n440 0:2000\noneone");

    space.apply(&[secret("db", json!({"password": "two"}))]);
    web.sees("v/password", "two");
    assert_eq!(space.exec("web", "cat /one /v/deep/scratch/file; ls /v").unwrap(), "onekept\nabsent\ndeep\npassword\n");

    // A restarted container binds its subPath again, and so gets the new content.
    // The shell may die with its container before it has answered.
    let _ = space.exec("web", "kill 1");
    eventually("the restart", || when(space.exec("web", "cat /one")?, |seen| seen == "two"));
}

#[test]
#[ignore = "needs the cluster"]
fn equal_names_do_not_collide() {
    let spaces = ["same-a", "same-b"].map(Namespace::relayed);
    let volumes = [("map", "configMap"), ("again", "configMap"), ("secret", "secret")]
        .map(|(name, kind)| volume(name, json!({kind: "same"})));
    let objects = |space: &Namespace, round| {
        vec![
            config_map("same", json!({"key": format!("{} map {round}", space.0)})),
            secret("same", json!({"key": format!("{} secret {round}", space.0)})),
        ]
    };
    let [a, b] = spaces.each_ref().map(|space| space.start(&[objects(space, 1), vec![pod("web", &volumes)]].concat()));
    assert_eq!(
        ["map/key", "again/key", "secret/key"].map(|path| a.read(path).unwrap()),
        ["same-a map 1", "same-a map 1", "same-a secret 1"]
    );
    spaces[0].kubectl(&["delete", "pod", "web"]);
    a.leaves_nothing();
    spaces[1].apply(&objects(&spaces[1], 2));
    b.sees("map/key", "same-b map 2");
    b.sees("again/key", "same-b map 2");
    b.sees("secret/key", "same-b secret 2");
}

#[test]
#[ignore = "needs the cluster"]
fn a_key_that_comes_late_reaches_its_sub_path_or_the_pod_is_told_why_not_since_1_30() {
    let space = Namespace::granted("late-key");
    let mounting = |name, sources: &str| {
        let mut pod = pod(name, &[volume("v", json!({"updates": "inPlace", "sources": sources}))]);
        pod["spec"]["containers"][0]["volumeMounts"] =
            json!([{"name": "v", "mountPath": "/app.conf", "subPath": "app.conf"}]);
        pod
    };
    space.apply(&[mounting("selected", "- configMap: {selector: {}}")]);
    let named = space.start(&[mounting("named", "- configMap: {name: late, optional: true}")]);
    space.running("selected");
    space.apply(&[config_map("late", json!({"app.conf": "hello"}))]);
    named.sees("app.conf", "hello");
    space.condition("named", "Current");
    space.event("selected", "its subPath has turned from a directory into a file");
    space.condition("selected", "NeedsRestart");
}

#[test]
#[ignore = "needs the cluster"]
fn a_percent_sign_in_a_mount_error_reaches_the_event_as_typed_since_1_34() {
    let space = Namespace::granted("percent");
    let text = "{% for k in cfg %}{{ k }}{% endfor %} 100%s";
    let sources = json!([{"template": {"path": "out", "text": text}}]).to_string();
    space.apply(&[pod("web", &[volume("v", json!({"sources": sources}))])]);
    space.event("web", text);
}
