//! Templates, and the confined child that renders them.

use std::fs;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};
use tonic::Code;

use crate::{fixture::*, node::children};

fn template(text: &str) -> Value {
    json!({"sources": json!([{"template": {"path": "out", "inputs": {"db": {"secret": {"name": "db"}}}, "text": text}}]).to_string()})
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_template_that_stops_rendering_leaves_the_last_good_file_and_quotes_no_secret() {
    let mut driver = Driver::new().await;
    driver.secret("shop", "db", json!({"port": "1"}));
    let pod = driver.pod("shop", "web");
    driver.publish(&pod, "v", template("port={{ db.port | int + 1 }}\n")).await.unwrap();
    assert_eq!(pod.files("v"), json!({"out": "port=2\n"}));
    driver.secret("shop", "db", json!({"port": "hunter2"}));
    driver.event("VolumeStale", "the template for \"out\" failed: line 1").await;
    assert!(
        pod.read("v/out").unwrap() == "port=2\n" && !json!(driver.api.state().events).to_string().contains("hunter2")
    );
    driver.restart().await;
    driver.secret("shop", "db", json!({"port": "5"}));
    pod.sees("v/out", "port=6\n").await;
    assert_refused(
        driver.publish(&pod, "w", template("{{ db.prot }}")).await,
        Code::InvalidArgument,
        "undefined value",
    );
    assert_refused(driver.publish(&pod, "w", template("a\n{% if %}")).await, Code::InvalidArgument, "line 2");
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_greedy_template_is_stopped() {
    let driver = Driver::with(&["--template-time=1s", "--template-memory=32Mi", "--max-volume-bytes=1Mi"]).await;
    let pod = driver.pod("shop", "web");
    driver.secret("shop", "db", json!({}));
    for text in [
        "{% set n = namespace(s='x') %}{% for i in range(40) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
        "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
        "{% for a in range(9999) %}{{ 'x' * 999 }}{% endfor %}",
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
    ] {
        assert_refused(
            driver.publish(&pod, "w", template(text)).await,
            Code::InvalidArgument,
            "the template for \"out\" failed",
        );
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_template_whose_child_is_killed_is_rendered_again() {
    let driver = Driver::with(&["--template-time=60s"]).await;
    driver.secret("shop", "db", json!({"rounds": "0"}));
    let pod = driver.pod("shop", "web");
    let slow = "{% for i in range(db.rounds | int) %}{% set s = ('ab' * 99999) | replace('a', 'c') %}{% endfor %}{{ db.rounds }}";
    driver.publish(&pod, "v", template(slow)).await.unwrap();
    driver.secret("shop", "db", json!({"rounds": "200"}));
    let child = eventually("the child", || driver.busy_child().ok_or(())).await;
    kill(child, Signal::SIGKILL).unwrap();
    driver.event("VolumeStale", "its process was killed").await;
    pod.sees("v/out", "200").await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn one_idle_child_does_the_next_template_and_no_other_and_goes_with_the_last_volume() {
    let driver = Driver::new().await;
    let pod = driver.usual_pod().await;
    assert_eq!(driver.child_processes(), []);
    driver.secret("shop", "db", json!({"key": "one"}));
    driver.publish(&pod, "t", template("{{ db.key }}")).await.unwrap();
    let idle_child_after = async |earlier: Option<Pid>| {
        let is_alone = |all: &Vec<Pid>| all.len() == 1 && Some(all[0]) != earlier;
        eventually("an idle child", || when(driver.child_processes(), is_alone)).await[0]
    };
    let mut child = idle_child_after(None).await;
    for (value, is_killed) in [("two", false), ("three", true), ("four", false)] {
        if is_killed {
            kill(child, Signal::SIGKILL).unwrap();
            eventually("its death", || when(driver.child_processes(), |all| !all.contains(&child))).await;
        }
        driver.secret("shop", "db", json!({"key": value}));
        pod.sees("t/out", value).await;
        child = idle_child_after(Some(child)).await;
    }
    assert!(!json!(driver.api.state().events).to_string().contains("VolumeStale"));
    driver.unpublish(&pod, "t").await.unwrap();
    eventually("no child", || when(driver.child_processes(), Vec::is_empty)).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_child_has_no_privilege_no_files_and_no_network() {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_csi-projector"));
    let mut child =
        command.args(["child", "template", "33554432", "1"]).stdin(std::process::Stdio::piped()).spawn().unwrap();
    let process = std::path::PathBuf::from(format!("/proc/{}", child.id()));
    let read = |name| fs::read_to_string(process.join(name)).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    // It confines itself and then waits for its request. This limit is the last step.
    let limits = eventually("the limits", || {
        when(read("limits"), |limits| limits.contains("Max core file size 0 0") && limits.contains("Max file size 0 0"))
    })
    .await;
    assert!(limits.contains("Max data size 33554432 33554432") && limits.contains("Max processes 0 0"), "{limits}");
    let status = read("status");
    assert!(
        status.contains("Uid: 2000") && status.contains("CapPrm: 0000000000000000") && status.contains("NoNewPrivs: 1"),
        "{status}"
    );
    assert_eq!(children(&process.join("root")), [process.join("root/etc")]);
    assert!(children(&process.join("root/etc")).is_empty());
    assert_ne!(fs::read_link(process.join("ns/net")).unwrap(), fs::read_link("/proc/self/ns/net").unwrap());
    child.kill().and_then(|()| child.wait()).unwrap();
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_template_that_hangs_delays_neither_other_volumes_nor_its_own_republish_and_unpublish() {
    let driver = Driver::with(&["--template-time=60s"]).await;
    let bystander = driver.usual_pod().await;
    let mut greedy = driver.pod("greedy", "web");
    driver.secret("greedy", "db", json!({"rounds": "0"}));
    let slow =
        template("{% for i in range(db.rounds | int) %}{% set s = ('ab' * 99999) | replace('a', 'c') %}{% endfor %}");
    driver.publish(&greedy, "v", slow.clone()).await.unwrap();
    driver.secret("greedy", "db", json!({"rounds": "9999"}));
    let child = eventually("the child", || driver.busy_child().ok_or(())).await;
    kill(child, Signal::SIGSTOP).unwrap();

    driver.serves(&bystander).await;
    driver.secret("shop", "db", json!({"key": "one"}));
    driver.publish(&bystander, "t", template("{{ db.key }}")).await.unwrap();
    assert_eq!(driver.state(&greedy, "v"), "pending");
    driver.rotate(&mut greedy);
    driver.publish(&greedy, "v", slow).await.unwrap();
    assert_eq!(driver.busy_child(), Some(child));
    driver.unpublish(&greedy, "v").await.unwrap();
    eventually("the child to go", || when(driver.busy_child(), Option::is_none)).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_template_that_lacked_room_gets_it_when_another_shrinks() {
    let driver = Driver::with(&["--max-volume-bytes=64Ki"]).await;
    let pod = driver.pod("shop", "web");
    let source = |name| json!({"template": {"path": name, "inputs": {"c": {"configMap": {"name": name}}}, "text": "{{ 'x' * (c.n | int) }}"}});
    let set = |name, bytes: usize| driver.config_map("shop", name, json!({"n": bytes.to_string()}));
    set("a", 39_000);
    set("b", 1);
    driver.publish(&pod, "v", json!({"sources": json!([source("a"), source("b")]).to_string()})).await.unwrap();
    set("b", 40_000);
    driver.event("VolumeStale", "--max-volume-bytes").await;
    set("a", 1);
    pod.sees("v/b", &"x".repeat(40_000)).await;
}
