//! `validate` in a mounted volume, with restarts and a runtime that is away.

use serde_json::{Value, json};
use tonic::Code;

use crate::{
    fixture::*,
    node::Pod,
    runtime::{Command, Look, Runtime, State},
};

#[tokio::test]
#[ignore = "needs root"]
async fn refused_content_never_appears_and_the_next_edit_is_tried_afresh() {
    let mut driver = Driver::with(&["--pod-condition"]).await;
    for updates in ["atomic", "perFile", "inPlace"] {
        let pod = driver.pod_with(&["v"]);
        let attributes = json!({"secret": "db", "updates": updates, "validate": "- syntax: {path: '*', format: json}"});
        driver.secret("shop", "db", json!({"a": "1", "b": "hunter2"}));
        let published = driver.publish(&pod, "v", attributes.clone()).await;
        assert_refused(published, Code::InvalidArgument, r#""b" is not valid JSON at line 1. "#);
        driver.condition(&pod, "Invalid", "it cannot be mounted").await;
        assert!(driver.traces().is_empty());

        driver.secret("shop", "db", json!({"a": "1", "b": "2"}));
        driver.publish(&pod, "v", attributes).await.unwrap();
        driver.secret("shop", "db", json!({"a": "3", "b": "hunter2"}));
        driver.event("ValidationFailed", "keeps its last good content").await;
        driver.restart().await;
        driver.reaches(&pod, "v", "invalid").await;
        assert_eq!(pod.files("v"), json!({"a": "1", "b": "2"}));

        driver.secret("shop", "db", json!({"a": "3", "b": "4"}));
        driver.condition(&pod, "Current", "").await;
        assert_eq!(pod.files("v"), json!({"a": "3", "b": "4"}));
        driver.secret("shop", "db", json!({"a": ""}));
        driver.reaches(&pod, "v", "invalid").await;
        driver.unpublish(&pod, "v").await.unwrap();
        driver.leaves_nothing().await;
        driver.api.state().events.clear();
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_command_that_cannot_be_run_lets_nothing_in_and_leaves_no_candidate() {
    let mut driver = Driver::with(&["--runtime-socket=/nonexistent/socket"]).await;
    driver.config_map("shop", "app", json!({"key": "one"}));
    let pod = driver.pod_with(&["v"]);
    let attributes = json!({"configMap": "app", "validate": "exec: {container: app, command: [check]}"});
    driver.publish(&pod, "v", attributes.clone()).await.unwrap();
    driver.config_map("shop", "app", json!({"key": "two"}));
    driver.event("VolumeStale", "the container runtime does not answer").await;

    driver.arm("kill", 4);
    driver.exit().await;
    driver.disarm();
    driver.flags.clear();
    driver.start().await;
    driver.event("VolumeStale", "set the chart value runtime.socket").await;
    assert!(pod.read("v/key").unwrap() == "one" && !pod.target("v").join("..next").exists());
    assert_refused(driver.publish(&pod, "w", attributes).await, Code::FailedPrecondition, "runtime.socket");
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_refusal_is_not_taken_for_a_change_that_waits_for_its_stagger() {
    let mut driver = Driver::with(&["--pod-condition"]).await;
    driver.config_map("shop", "app", json!({"key": "1"}));
    let pod = driver.pod_with(&["v"]);
    let attributes = json!({"configMap": "app", "stagger": "50ms", "validate": "syntax: {path: key, format: json}"});
    driver.publish(&pod, "v", attributes).await.unwrap();
    driver.config_map("shop", "app", json!({"key": "{"}));
    driver.condition(&pod, "Invalid", "").await;
    driver.change(&pod, |pod| pod["metadata"]["labels"] = json!({"a": "b"}));
    // The pods' watch brings this pod after that change.
    driver.publish(&driver.pod("shop", "later"), "v", app()).await.unwrap();
    driver.reaches(&pod, "v", "invalid").await;
    driver.restart().await;
    driver.reaches(&pod, "v", "invalid").await;
    assert!(!driver.log().contains("is current again"));
}

/// Edits a volume with these attributes, and waits for its command in `app`. If that hangs, it restarts the driver.
async fn cut_short(is_healthy: bool, attributes: Value, runtime_state: State) -> (Driver, Pod, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("runtime.sock");
    let runtime = Runtime::serve(&socket);
    let mut driver = Driver::with(&[&format!("--runtime-socket={}", socket.display())]).await;
    let pod = driver.pod_with(&["v"]);
    driver.change(&pod, |pod| {
        let app = json!({"name": "app", "readinessProbe": {}, "volumeMounts": [{"name": "v"}]});
        pod["spec"]["containers"] = json!([app, {"name": "down", "volumeMounts": [{"name": "v"}]}]);
        let status = json!({"name": "app", "containerID": "test://1", "ready": is_healthy, "state": {"running": {}}});
        pod["status"]["containerStatuses"] = json!([status]);
    });
    // Or the publish might find an earlier version of the pod.
    driver.restart().await;
    driver.config_map("shop", "app", json!({"key": "one"}));
    driver.publish(&pod, "v", attributes).await.unwrap();

    let hangs = matches!(runtime_state.command, Command::Hangs);
    *runtime.state() = runtime_state;
    driver.config_map("shop", "app", json!({"key": "two"}));
    eventually("the command", || when(runtime.state().commands_run, |run| *run > 0)).await;
    if hangs {
        driver.restart().await;
    }
    (driver, pod, dir)
}

/// The volume's state and content, after a command that takes its container down.
async fn after_a_fatal_check(is_healthy: bool, command: Command, looks_after: &[Look]) -> [String; 2] {
    let attributes = json!({"configMap": "app", "validate": "exec: {container: app, command: [check]}"});
    let runtime_state = State { command, looks_after: looks_after.to_vec(), commands_run: 0 };
    let (driver, pod, _dir) = cut_short(is_healthy, attributes, runtime_state).await;
    let is_decided = |[state, content]: &[String; 2]| state == "invalid" || (state == "current" && content == "two");
    let outcome = || [driver.state(&pod, "v"), pod.read("v/key").unwrap_or_default()];
    eventually("a verdict", || when(outcome(), is_decided)).await
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_check_that_ends_its_container_keeps_the_change_out_only_if_that_was_healthy_whatever_else_fails() {
    let faults: [(Command, &[Look]); 4] = [
        (Command::IsKilled, &[Look::Running, Look::Running]),
        (Command::IsKilled, &[Look::Fails]),
        (Command::Fails, &[Look::Running]),
        (Command::Hangs, &[]),
    ];
    let both_ways = async |(command, looks)| {
        let (healthy, looping) =
            tokio::join!(after_a_fatal_check(true, command, looks), after_a_fatal_check(false, command, looks));
        assert_eq!([healthy, looping], [["invalid", "one"], ["current", "two"]], "{command:?}, then {looks:?}");
    };
    futures_util::future::join_all(faults.map(both_ways)).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_check_that_was_cut_short_and_then_passes_keeps_nothing_out() {
    let validate = "[{exec: {container: app, command: [check]}}, {exec: {container: down, command: [check]}}]";
    for (command, stagger) in [(Command::Fails, "0s"), (Command::Hangs, "0s"), (Command::Hangs, "50ms")] {
        let attributes = json!({"configMap": "app", "validate": validate, "stagger": stagger});
        let runtime_state = State { command, looks_after: vec![Look::Running; 100], commands_run: 0 };
        let (_driver, pod, _dir) = cut_short(true, attributes, runtime_state).await;
        pod.sees("v/key", "two").await;
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_selected_object_that_fails_keeps_its_last_good_files_and_holds_back_no_other() {
    let mut driver = Driver::with(&["--pod-condition"]).await;
    for updates in ["atomic", "perFile", "inPlace"] {
        let checks = "syntax: {path: '*.json', format: json}";
        let attributes = json!({"sources": "- secret: {selector: {}}", "updates": updates, "validate": checks});
        driver.secret("shop", "a", json!({"a.json": "1", "a.txt": "1"}));
        driver.secret("shop", "b", json!({"b.json": "1"}));
        let pod = driver.pod_with(&["v"]);
        driver.publish(&pod, "v", attributes.clone()).await.unwrap();
        driver.secret("shop", "a", json!({"a.json": "hunter2", "a.txt": "2", "new.txt": "2"}));
        driver.secret("shop", "b", json!({"b.json": "2"}));
        pod.has("v", json!({"a.json": "1", "a.txt": "1", "b.json": "2"})).await;
        let report = r#"kept the last good files of secret "a" in namespace "shop": "a.json" is not valid JSON"#;
        driver.event("FilesSkipped", report).await;
        assert!(!(driver.condition(&pod, "Current", report).await + &driver.log()).contains("hunter2"));

        driver.kill();
        driver.secret("shop", "b", json!({"b.json": "3"}));
        driver.start().await;
        pod.has("v", json!({"a.json": "1", "a.txt": "1", "b.json": "3"})).await;
        let new = driver.pod("shop", "new");
        driver.publish(&new, "v", attributes).await.unwrap();
        assert_eq!(new.files("v"), json!({"b.json": "3"}));

        driver.secret("shop", "a", json!({"a.json": "4"}));
        new.has("v", json!({"a.json": "4", "b.json": "3"})).await;
        driver.condition(&pod, "Current", "every volume").await;
        driver.secret("shop", "b", json!({"b.json": "{"}));
        driver.condition(&pod, "Current", r#"secret "b""#).await;
        driver.api.state().delete("secrets", "shop", "b");
        for pod in [pod, new] {
            pod.has("v", json!({"a.json": "4"})).await;
            driver.unpublish(&pod, "v").await.unwrap();
            driver.delete(&pod);
        }
        driver.api.state().events.clear();
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_selected_object_that_takes_too_long_to_parse_holds_back_no_other() {
    let driver = Driver::with(&["--template-time=1s"]).await;
    driver.config_map(
        "shop",
        "a",
        json!({"a": format!("{}{}{}", "[".repeat(990), "1,".repeat(500_000), "]".repeat(990))}),
    );
    driver.config_map("shop", "b", json!({"b": "1"}));
    let pod = driver.pod("shop", "web");
    let attributes = json!({"sources": "- configMap: {selector: {}}", "validate": "- syntax: {path: '*', format: yaml}\n".repeat(16)});
    driver.publish(&pod, "v", attributes).await.unwrap();
    assert_eq!(pod.files("v"), json!({"b": "1"}));
    driver.event("FilesSkipped", "--template-time").await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn attributes_on_which_the_yaml_parser_panics_are_only_refused() {
    let driver = Driver::new().await;
    let pod = driver.usual_pod().await;
    assert_refused(
        driver.publish(&pod, "w", json!({"sources": "[!a, b]"})).await,
        Code::InvalidArgument,
        "a tag needs",
    );
    driver.serves(&pod).await;
    assert!(!driver.log().contains("panic"));
}
