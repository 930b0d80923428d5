//! What each release left on a node must open in every later one. Add a fixture for a new format; never change one.

use std::process::Command;

use nix::mount::{MsFlags, mount};
use serde_json::json;

use crate::{fixture::*, node::children};

#[tokio::test]
#[ignore = "needs root"]
async fn the_state_of_format_1_opens_whole_without_the_kubelet() {
    let mut driver = Driver::with(&["--reload"]).await;
    driver.kill();
    // The first pod, and the first token, that the fake API server makes are the fixture's.
    let pod = driver.pod("shop", "web");
    let copy = |from: &str, to: &std::path::Path| {
        let from = format!("{}/tests/driver/state-1/{from}/.", env!("CARGO_MANIFEST_DIR"));
        assert!(Command::new("cp").arg("-dR").arg(from).arg(to).status().unwrap().success());
    };
    copy("plugin", &driver.plugin_dir());
    for volume in ["atomic", "in-place"] {
        std::fs::create_dir(pod.target(volume)).unwrap();
        mount(Some("projector.csi"), &pod.target(volume), Some("tmpfs"), MsFlags::empty(), None::<&str>).unwrap();
        copy(volume, &pod.target(volume));
    }
    driver.api.state().down = true;
    driver.start().await;
    assert_eq!([pod.files("atomic"), pod.files("in-place")], [json!({"key": "old"}), json!({"key": "journalled"})]);

    driver.config_map("shop", "app", json!({"key": "new"}));
    driver.api.state().down = false;
    for volume in ["atomic", "in-place"] {
        pod.has(volume, json!({"key": "new"})).await;
    }
    assert!(
        children(&driver.plugin_dir().join("tokens")).iter().any(|path| path.ends_with("pod-0000_in-place.reload"))
    );
    driver.publish(&pod, "atomic", app()).await.unwrap();
    for volume in ["atomic", "in-place"] {
        driver.unpublish(&pod, volume).await.unwrap();
    }
    driver.leaves_nothing().await;
}
