//! The pod's condition: what it says, about which versions, and how seldom it is written.

use std::time::Duration;

use serde_json::json;

use crate::{api::Fault, costs::watched_volumes, fixture::*, node::Pod};

async fn start() -> (Driver, Pod) {
    let driver = Driver::with(&["--pod-condition", "--publish-wait=1s"]).await;
    driver.config_map("shop", "app", json!({"key": "one"}));
    let pod = driver.pod_with(&["v"]);
    (driver, pod)
}

/// The line for the ConfigMap `app` as it is now.
fn latest(driver: &Driver) -> String {
    let (.., app) = driver.api.state().all("configmaps").into_iter().find(|(_, name, _)| name == "app").unwrap();
    format!("configMap/shop/app@{}", app["metadata"]["resourceVersion"].as_str().unwrap())
}

async fn shows(driver: &Driver, pod: &Pod, reason: &str, versions: &str) {
    let shown = || {
        let conditions = driver.stored(pod)["status"]["conditions"].take();
        json!([conditions[0]["reason"], conditions[1]["message"]])
    };
    eventually(&format!("{reason} at {versions}"), || when(shown(), |shown| *shown == json!([reason, versions]))).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn it_is_true_only_when_every_volume_is_mounted_and_current() {
    let (driver, _) = start().await;
    let pod = driver.pod_with(&["v", "w"]);
    driver.publish(&pod, "v", app()).await.unwrap();
    driver.condition(&pod, "Pending", r#"volume "w": it is not mounted yet"#).await;
    driver.publish(&pod, "w", json!({"secret": "db"})).await.unwrap_err();
    let versions = driver.condition(&pod, "Stale", r#"volume "w": it cannot be mounted: secret "db""#).await;
    assert_eq!(versions, format!("{}\nsecret/shop/db@absent", latest(&driver)));

    driver.secret("shop", "db", json!({"key": "hunter2"}));
    driver.publish(&pod, "w", json!({"secret": "db"})).await.unwrap();
    driver.condition(&pod, "Current", "").await;
    driver.api.state().delete("configmaps", "shop", "app");
    let versions =
        driver.condition(&pod, "Stale", r#"volume "v": configMap "app" in namespace "shop" not found"#).await;
    assert!(versions.starts_with("configMap/shop/app@absent\n"), "{versions}");
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_edit_that_changes_no_file_still_shows_its_version() {
    let (driver, pod) = start().await;
    let selector = json!({"configMap": "app", "sources": "- secret: {selector: {matchLabels: {a: b}}}"});
    for name in ["one", "two"] {
        driver.api.state().put("secrets", "shop", name, json!({"metadata": {"labels": {"a": "b"}}}));
    }
    driver.publish(&pod, "v", selector).await.unwrap();
    let before = driver.condition(&pod, "Current", "").await;
    let version = std::fs::read_link(pod.target("v").join("..data")).unwrap();
    driver.config_map("shop", "app", json!({"key": "one"}));
    driver.api.state().delete("secrets", "shop", "one");
    let selection = before.lines().nth(1).unwrap().strip_suffix(" count=2").unwrap();
    shows(&driver, &pod, "Current", &format!("{}\n{selection} count=1", latest(&driver))).await;
    assert_eq!(std::fs::read_link(pod.target("v").join("..data")).unwrap(), version);
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_change_that_is_being_written_or_held_back_is_not_current() {
    let (driver, pod) = start().await;
    driver.publish(&pod, "v", app()).await.unwrap();
    let first = driver.condition(&pod, "Current", "").await;
    driver.arm("hold", 0);
    driver.config_map("shop", "app", json!({"key": "two"}));
    driver.hit().await;
    driver.config_map("shop", "app", json!({"key": "three"}));
    shows(&driver, &pod, "Pending", &first).await;
    driver.disarm();
    shows(&driver, &pod, "Current", &latest(&driver)).await;
    assert_eq!(pod.read("v/key").unwrap(), "three");

    let staggered = driver.pod_with(&["v"]);
    driver.publish(&staggered, "v", json!({"configMap": "app", "stagger": "24h"})).await.unwrap();
    driver.config_map("shop", "app", json!({"key": "four"}));
    shows(&driver, &staggered, "Held", &latest(&driver)).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn writes_are_a_second_apart_and_there_are_none_at_rest() {
    let (driver, pod) = start().await;
    driver.publish(&pod, "v", app()).await.unwrap();
    let writes = || driver.api.state().status_writes.clone();
    while writes().len() < 3 {
        let value = fastrand::u64(..).to_string();
        driver.config_map("shop", "app", json!({"key": value}));
        pod.sees("v/key", &value).await;
    }
    shows(&driver, &pod, "Current", &latest(&driver)).await;
    let before = writes();
    assert!(before.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_secs(1)));

    driver.change(&pod, |pod| pod["metadata"]["labels"] = json!({"shown": "nowhere"}));
    driver.publish(&pod, "v", app()).await.unwrap();
    driver.api.state().end_watches();
    // Another pod's second write comes over a second from now, so one for the first pod would have come by then.
    let other = driver.pod("shop", "other");
    let spec = driver.stored(&pod)["spec"].take();
    driver.change(&other, |other| other["spec"] = spec);
    driver.publish(&other, "v", json!({"sources": "- secret: {name: db, optional: true}"})).await.unwrap();
    driver.condition(&other, "Current", "").await;
    driver.change(&other, |other| other["status"] = json!({}));
    driver.condition(&other, "Current", "").await;
    assert_eq!(writes().len(), before.len() + 2);
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_write_that_hangs_or_fails_delays_no_file_and_is_made_up_for() {
    let (driver, pod) = start().await;
    for fault in [Fault::Status(403), Fault::Hang] {
        driver.api.state().rule = Some(Box::new(move |ask| (ask.plural == "status").then_some(fault)));
        let before = driver.asked("status");
        driver.publish(&pod, "v", app()).await.unwrap();
        eventually("a write", || when(driver.asked("status"), |now| *now > before)).await;
        driver.serves(&pod).await;
    }
    driver.api.state().rule = None;
    driver.api.state().cut_connections();
    shows(&driver, &pod, "Current", &latest(&driver)).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn it_is_right_again_after_a_restart() {
    let (mut driver, pod) = start().await;
    driver.publish(&pod, "v", app()).await.unwrap();
    driver.condition(&pod, "Current", "").await;
    driver.kill();
    driver.api.state().delete("configmaps", "shop", "app");
    driver.start().await;
    shows(&driver, &pod, "Stale", "configMap/shop/app@absent").await;
    driver.kill();
    driver.config_map("shop", "app", json!({"key": "two"}));
    driver.start().await;
    shows(&driver, &pod, "Current", &latest(&driver)).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_reload_that_cannot_be_asked_for_is_a_failure_and_stays_owed() {
    let mut driver = Driver::with(&["--pod-condition", "--reload"]).await;
    driver.config_map("shop", "app", json!({"key": "one"}));
    driver.secret("shop", "admin", json!({"token": "hunter2"}));
    let pod = driver.pod_with(&["v"]);
    let reload = "http: {port: 80, headers: {X-Token: {secret: admin, key: token}}}";
    driver.publish(&pod, "v", json!({"configMap": "app", "reload": reload})).await.unwrap();
    driver.flags.pop();
    driver.restart().await;
    driver.config_map("shop", "app", json!({"key": "two"}));
    driver.event("ReloadFailed", r#"the files of volume "v" changed, but reload is not possible: it is off"#).await;
    driver.condition(&pod, "ReloadFailed", "reload.enabled").await;
    assert_eq!((pod.read("v/key").unwrap(), driver.state(&pod, "v")), ("two".into(), "reloadFailed".into()));

    driver.flags.push("--reload".into());
    driver.secret("shop", "admin", json!({"token": "hunter2\nhunter2"}));
    driver.restart().await;
    driver.condition(&pod, "ReloadFailed", "the header x-token holds a line break").await;
    driver.secret("shop", "admin", json!({"token": "hunter2\n"}));
    driver.condition(&pod, "Pending", "its reload waits for a container to run").await;
    assert!(driver.api.state().events.iter().all(|event| event["reason"] != "VolumeStale"));
    driver.unpublish(&pod, "v").await.unwrap();
    driver.leaves_nothing().await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_watch_that_is_told_to_wait_or_gets_no_answer_says_so_before_its_next_try() {
    let says_so = async |(fault, is_renewal): (Fault, bool)| {
        let watch_timeout = if is_renewal { "--watch-timeout=4s" } else { "--watch-timeout=5m" };
        let driver = Driver::with(&["--pod-condition", "--reconnect-rate=100", watch_timeout]).await;
        driver.config_map("shop", "app", json!({"key": "one"}));
        let pod = driver.pod_with(&["v"]);
        driver.publish(&pod, "v", app()).await.unwrap();
        driver.condition(&pod, "Current", "").await;
        driver.watches(1).await;
        let before = driver.asked("configmaps");
        driver.api.state().rule = Some(Box::new(move |ask| (ask.plural == "configmaps").then_some(fault)));
        if !is_renewal {
            driver.api.state().end_watches();
        }
        driver.condition(&pod, "Pending", "its watch waits").await;
        assert!(driver.asked("configmaps") <= before + 1, "{fault:?}");
    };
    let cases = [(Fault::Busy(40), false), (Fault::Hang, false), (Fault::Hang, true)];
    futures_util::future::join_all(cases.map(says_so)).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_pod_that_falls_behind_while_it_waits_to_show_new_versions_goes_ahead_of_the_others() {
    let driver = Driver::with(&["--pod-condition", "--reconnect-rate=1"]).await;
    let old = driver.pod("shop", "old");
    watched_volumes(&driver, &old, 40).await;
    driver.api.state().end_watches();
    driver.watches(0).await;

    let start = async |name: &str, source: &str| {
        driver.config_map("shop", source, json!({"key": "one"}));
        let pod = driver.pod("shop", name);
        driver.mount(&pod, &["v"]);
        driver.publish(&pod, "v", json!({"configMap": source})).await.unwrap();
        pod
    };
    let last = start("last", "own").await;
    let mut others = Vec::new();
    for i in 0..15 {
        others.push(start(&format!("web-{i}"), &format!("app-{i}")).await);
    }
    driver.condition(&last, "Current", "").await;
    let mut versions = Vec::new();
    for pod in &others {
        versions.push(driver.condition(pod, "Current", "").await);
    }
    let unwritten = || {
        let shown = others.iter().map(|pod| driver.conditions(pod, ["Versions"]));
        shown.zip(&versions).filter(|([now], before)| now["message"] == **before).count()
    };

    (0..15).for_each(|i| driver.config_map("shop", &format!("app-{i}"), json!({"key": "two"})));
    eventually("the others to queue", || when(unwritten(), |left| *left <= 13)).await;
    driver.config_map("shop", "own", json!({"key": "two"}));
    eventually("the last to queue", || when(unwritten(), |left| *left <= 11)).await;
    driver.api.state().delete("configmaps", "shop", "own");
    driver.condition(&last, "Stale", "not found").await;
    assert!(unwritten() > 0);
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_init_container_needs_a_restart_for_an_edit_while_it_ran_and_not_for_the_pods_own_data() {
    let mut driver = Driver::with(&["--pod-condition"]).await;
    driver.config_map("shop", "app", json!({"key": "one"}));
    let pod = driver.pod_with(&["v"]);
    driver.change(&pod, |pod| {
        let mounts = pod["spec"]["containers"][0].as_object_mut().unwrap().remove("volumeMounts");
        pod["spec"]["initContainers"] = json!([{"name": "init", "volumeMounts": mounts}]);
    });
    let sources = "- downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}";
    driver.publish(&pod, "v", json!({"configMap": "app", "sources": sources})).await.unwrap();
    let since = "2020-01-01T00:00:00Z";
    let set_state = |driver: &Driver, state| {
        let status = json!([{"name": "init", "containerID": "containerd://a", "state": state}]);
        driver.change(&pod, |pod| pod["status"]["initContainerStatuses"] = status);
    };
    set_state(&driver, json!({"running": {"startedAt": since}}));
    driver.config_map("shop", "app", json!({"key": "two"}));
    pod.sees("v/key", "two").await;
    driver.restart().await;
    driver.reaches(&pod, "v", "current").await;
    set_state(&driver, json!({"terminated": {"exitCode": 0, "startedAt": since, "finishedAt": since}}));
    driver.condition(&pod, "NeedsRestart", "ran before the change").await;

    driver.change(&pod, |pod| pod["metadata"]["labels"] = json!({"a": "b"}));
    pod.sees("v/labels", "a=\"b\"").await;
    driver.config_map("shop", "app", json!({"key": "one"}));
    driver.condition(&pod, "Current", "").await;
}
