//! A volume whose work kills the driver is set aside, and the others carry on.

use std::{
    fs::File,
    time::{Duration, SystemTime},
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tonic::Code;

use crate::{api::Fault, fixture::*, node::Pod};

const SET_ASIDE: &str = "the driver died 3 times while it worked on this volume";

fn of(name: &str) -> Value {
    json!({"configMap": name})
}

/// From now on no read of these ConfigMaps is answered.
fn hang(driver: &Driver, names: &'static [&str]) {
    let hangs = |name: &String| names.contains(&name.as_str());
    driver.api.state().rule = Some(Box::new(move |ask| ask.name.as_ref().is_some_and(hangs).then_some(Fault::Hang)));
}

fn was_asked_for(driver: &Driver, name: &str) -> bool {
    driver.api.state().asked.iter().any(|ask| ask.name.as_deref() == Some(name))
}

/// Restarts the driver, with a clean list of what the API server was asked.
async fn die(driver: &mut Driver) {
    driver.kill();
    driver.api.state().asked.clear();
    driver.start().await;
}

/// Stands for any work that kills the driver: it dies as soon as it reads the ConfigMap `poison`.
async fn die_of_poison(driver: &mut Driver) {
    eventually("the fatal read", || when(was_asked_for(driver, "poison"), |asked| *asked)).await;
    die(driver).await;
}

async fn pod_with(driver: &Driver, name: &str) -> Pod {
    driver.config_map("shop", name, json!({"key": "one"}));
    let pod = driver.pod("shop", name);
    driver.publish(&pod, "v", of(name)).await.unwrap();
    pod
}

async fn with_a_volume_set_aside() -> (Driver, Pod, Pod) {
    let mut driver = Driver::new().await;
    let culprit = pod_with(&driver, "poison").await;
    let bystander = pod_with(&driver, "app").await;
    hang(&driver, &["poison"]);
    die(&mut driver).await;
    for _ in 0..3 {
        die_of_poison(&mut driver).await;
    }
    driver.event("VolumeStale", SET_ASIDE).await;
    eventually("only the culprit to have a count", || when(driver.traces(), |traces| traces.len() == 9)).await;
    driver.api.state().rule = None;
    (driver, culprit, bystander)
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_mounted_volume_is_set_aside_with_its_files_and_can_still_be_removed() {
    let (driver, culprit, bystander) = with_a_volume_set_aside().await;
    driver.config_map("shop", "poison", json!({"key": "two"}));
    driver.publish(&culprit, "v", of("poison")).await.unwrap();
    driver.config_map("shop", "app", json!({"key": "two"}));
    bystander.sees("v/key", "two").await;
    assert_eq!(culprit.read("v/key").unwrap(), "one");
    assert!(!was_asked_for(&driver, "poison"));
    for pod in [culprit, bystander] {
        driver.unpublish(&pod, "v").await.unwrap();
    }
    driver.leaves_nothing().await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_volume_is_tried_again_when_its_time_is_up() {
    let (mut driver, culprit, _) = with_a_volume_set_aside().await;
    driver.config_map("shop", "poison", json!({"key": "two"}));
    let count = File::open(driver.plugin_dir().join(format!("tokens/{}_v.deaths", culprit.uid))).unwrap();
    count.set_modified(SystemTime::now() - Duration::from_mins(15) + Duration::from_secs(3)).unwrap();
    driver.restart().await;
    culprit.sees("v/key", "two").await;
    eventually("the count to go", || when(driver.traces(), |traces| traces.len() == 8)).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_volume_is_tried_again_when_the_drivers_pod_is_replaced() {
    let (mut driver, culprit, _) = with_a_volume_set_aside().await;
    driver.config_map("shop", "poison", json!({"key": "two"}));
    driver.signal(Signal::SIGTERM);
    assert!(driver.exit().await.success());
    driver.start().await;
    culprit.sees("v/key", "two").await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_first_publish_that_kills_the_driver_is_refused_after_three_tries() {
    let mut driver = Driver::with(&["--pod-condition"]).await;
    let pod = driver.pod_with(&["v"]);
    hang(&driver, &["poison"]);
    for _ in 0..3 {
        let publish = tokio::spawn(driver.publish(&pod, "v", of("poison")));
        die_of_poison(&mut driver).await;
        publish.await.unwrap().unwrap_err();
    }
    assert_refused(driver.publish(&pod, "v", of("poison")).await, Code::Unavailable, SET_ASIDE);
    driver.condition(&pod, "Stale", SET_ASIDE).await;
    assert!(!was_asked_for(&driver, "poison"));
    driver.unpublish(&pod, "v").await.unwrap();
    driver.leaves_nothing().await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_slow_volume_that_was_at_work_beside_the_culprit_is_not_set_aside() {
    let mut driver = Driver::new().await;
    let _culprit = pod_with(&driver, "poison").await;
    let slow = pod_with(&driver, "slow").await;
    hang(&driver, &["poison", "slow"]);
    die(&mut driver).await;
    for _ in 0..2 {
        eventually("the slow read", || when(was_asked_for(&driver, "slow"), |asked| *asked)).await;
        die_of_poison(&mut driver).await;
    }
    // Whichever goes first, the other waits. The slow one's turn ends when its read times out.
    die_of_poison(&mut driver).await;
    driver.api.state().rule = None;
    driver.api.state().cut_connections();
    driver.config_map("shop", "slow", json!({"key": "two"}));
    slow.sees("v/key", "two").await;
    driver.event("VolumeStale", SET_ASIDE).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn deaths_do_not_count_against_a_volume_that_is_only_stale_or_staggered() {
    let mut driver = Driver::new().await;
    let stale = pod_with(&driver, "gone").await;
    let staggered = pod_with(&driver, "app").await;
    driver.publish(&staggered, "w", json!({"configMap": "app", "stagger": "1h"})).await.unwrap();
    driver.api.state().delete("configmaps", "shop", "gone");
    driver.config_map("shop", "app", json!({"key": "two"}));
    for _ in 0..4 {
        die(&mut driver).await;
        driver.watches(2).await;
        eventually("no volume to be at work", || when(driver.traces(), |traces| traces.len() == 12)).await;
    }
    driver.config_map("shop", "gone", json!({"key": "back"}));
    stale.sees("v/key", "back").await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_staggered_volume_with_a_death_against_it_still_gets_its_update() {
    let mut driver = Driver::new().await;
    driver.config_map("shop", "poison", json!({"key": "one"}));
    let pod = driver.pod("shop", "web");
    driver.publish(&pod, "v", json!({"configMap": "poison", "stagger": "1s"})).await.unwrap();
    hang(&driver, &["poison"]);
    die(&mut driver).await;
    eventually("the read", || when(was_asked_for(&driver, "poison"), |asked| *asked)).await;
    driver.kill();
    driver.api.state().rule = None;
    driver.config_map("shop", "poison", json!({"key": "two"}));
    driver.start().await;
    pod.sees("v/key", "two").await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn one_source_that_fails_does_not_hide_the_deaths_that_another_brings() {
    let mut driver = Driver::new().await;
    let pod = driver.pod("shop", "web");
    let sources = "[{configMap: {name: poison, optional: true}}, {secret: {name: refused, optional: true}}]";
    driver.publish(&pod, "v", json!({"sources": sources})).await.unwrap();
    driver.api.state().rule = Some(Box::new(|ask| match ask.name.as_deref()? {
        "poison" => Some(Fault::Hang),
        _ => Some(Fault::Status(403)),
    }));
    for deaths in 0..3 {
        die(&mut driver).await;
        eventually("the refusal", || {
            when(driver.log().matches("stale problem=\"secret").count(), |count| *count > deaths)
        })
        .await;
    }
    die(&mut driver).await;
    driver.event("VolumeStale", SET_ASIDE).await;
}
