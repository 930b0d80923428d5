//! What each release left on a node must open in every later one. Add a fixture for a new format; never change one.

use std::process::Command;

use nix::mount::{MsFlags, mount};
use serde_json::json;

use crate::{
    fixture::*,
    node::{Pod, children},
    runtime::Runtime,
};

/// The first pod, and the first token, that the fake API server makes are the fixture's.
fn restore(driver: &Driver, pod: &Pod, fixture: &str, volumes: &[&str]) {
    let copy = |from: &str, to: &std::path::Path| {
        let from = format!("{}/tests/driver/{fixture}/{from}/.", env!("CARGO_MANIFEST_DIR"));
        assert!(Command::new("cp").arg("-dR").arg(from).arg(to).status().unwrap().success());
    };
    copy("plugin", &driver.plugin_dir());
    for volume in volumes {
        std::fs::create_dir(pod.target(volume)).unwrap();
        mount(Some("projector.csi"), &pod.target(volume), Some("tmpfs"), MsFlags::empty(), None::<&str>).unwrap();
        copy(volume, &pod.target(volume));
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_state_of_format_1_opens_whole_without_the_kubelet() {
    let mut driver = Driver::with(&["--reload"]).await;
    driver.kill();
    let pod = driver.pod("shop", "web");
    restore(&driver, &pod, "state-1", &["atomic", "in-place"]);
    driver.api.state().down = true;
    driver.start().await;
    assert_eq!([pod.files("atomic"), pod.files("in-place")], [json!({"key": "old"}), json!({"key": "journalled"})]);

    driver.config_map("shop", "app", json!({"key": "new"}));
    driver.api.state().down = false;
    for volume in ["atomic", "in-place"] {
        pod.has(volume, json!({"key": "new"})).await;
    }
    let state = std::fs::read(driver.plugin_dir().join("tokens/pod-0000_in-place.state")).unwrap();
    assert!(serde_json::from_slice::<serde_json::Value>(&state).unwrap()["state"]["reload"].is_object());
    driver.publish(&pod, "atomic", app()).await.unwrap();
    for volume in ["atomic", "in-place"] {
        driver.unpublish(&pod, volume).await.unwrap();
    }
    driver.leaves_nothing().await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn each_further_file_under_tokens_means_what_it_meant() {
    each_part_has_its_effect(|_, _| {}).await;
}

/// `state-3` has only the files that took the place of some in `state-2`.
#[tokio::test]
#[ignore = "needs root"]
async fn each_part_of_the_one_state_file_means_what_it_meant() {
    each_part_has_its_effect(|driver, pod| {
        for part in ["members", "refusal", "earlier", "ledger", "reload"] {
            std::fs::remove_file(driver.plugin_dir().join(format!("tokens/pod-0000_{part}.{part}"))).unwrap();
        }
        restore(driver, pod, "state-3", &[]);
    })
    .await;
}

/// Each volume is named for the state that it has beside its tokens, and follows the ConfigMap of that name.
async fn each_part_has_its_effect(change_files: fn(&Driver, &Pod)) {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("runtime.sock");
    // Its container has ended, so only the stored refusal can keep the content out.
    let runtime = Runtime::serve(&socket);
    runtime.state().commands_run = 1;
    let flags = ["--pod-condition", "--rollouts", "--reload", "--max-volume-bytes=64Ki"];
    let mut driver = Driver::with(&[&flags[..], &[&format!("--runtime-socket={}", socket.display())]].concat()).await;
    driver.kill();
    let pod = driver.pod("shop", "web");
    let volumes = ["members", "refusal", "earlier", "ledger", "reload", "deaths"];
    restore(&driver, &pod, "state-2", &volumes);
    change_files(&driver, &pod);
    let stored = std::fs::read(format!("{}/tests/driver/state-2/pod.json", env!("CARGO_MANIFEST_DIR"))).unwrap();
    driver.change(&pod, |pod| *pod = serde_json::from_slice(&stored).unwrap());
    for (name, value) in
        [("refusal", "two"), ("earlier", "one"), ("ledger", "two"), ("reload", "two"), ("deaths", "two")]
    {
        driver.config_map("shop", name, json!({"key": value}));
    }
    let too_large = json!({"metadata": {"labels": {"set": "x"}}, "data": {"key": "x".repeat(70_000)}});
    driver.api.state().put("configmaps", "shop", "members", too_large);
    driver.start().await;

    // Without its file, each of these would be current, with other content.
    for (volume, state) in [("members", "stale"), ("refusal", "invalid"), ("deaths", "stale")] {
        driver.reaches(&pod, volume, state).await;
        assert_eq!(pod.files(volume), json!({"key": "one"}), "{volume}");
    }
    // The edit back does not wait for its stagger of 24 hours.
    pod.has("earlier", json!({"key": "one"})).await;
    assert_eq!(pod.files("reload"), json!({"key": "two"}));
    // It was on trial.
    pod.has("ledger", json!({"key": "one"})).await;
    let is_old =
        |path: &std::path::PathBuf| !["json", "state", "deaths"].iter().any(|it| path.extension().unwrap() == *it);
    eventually("the old files to go", || {
        when(children(&driver.plugin_dir().join("tokens")), |all| !all.iter().any(is_old))
    })
    .await;
    driver.restart().await;
    for (volume, state) in [("members", "stale"), ("refusal", "invalid")] {
        driver.reaches(&pod, volume, state).await;
    }
    assert_eq!(
        [pod.files("members"), pod.files("refusal"), pod.files("ledger")],
        [(); 3].map(|()| json!({"key": "one"}))
    );
    assert_eq!(driver.state(&pod, "reload"), "pending");
    assert!(!driver.log().contains("cannot understand"));
    for volume in volumes {
        driver.unpublish(&pod, volume).await.unwrap();
    }
    driver.leaves_nothing().await;
}
