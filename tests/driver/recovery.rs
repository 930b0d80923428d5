//! Promise 3: no restart, crash or deletion leaks a mount, and recovery harms no live pod.

use std::{fs, path::Path};

use serde_json::json;

use crate::{fixture::*, node::Pod};

fn record(driver: &Driver, pod: &Pod) -> std::path::PathBuf {
    driver.plugin_dir().join(format!("volumes/{}_v.json", pod.uid))
}

const DAMAGE: [fn(&Path); 4] = [
    |record| fs::remove_file(record).unwrap(),
    |record| fs::write(record, &fs::read(record).unwrap()[..20]).unwrap(),
    |record| fs::write(record, r#"{"version": 99, "volumeId": "x", "attributes": {}}"#).unwrap(),
    |record| {
        fs::write(record, fs::read_to_string(record).unwrap().replace("\"version\":1", "\"version\":1,\"later\":true"))
            .unwrap()
    },
];

#[tokio::test]
#[ignore = "needs root"]
async fn a_pod_deleted_while_the_driver_was_down_leaves_nothing() {
    let mut driver = Driver::new().await;
    driver.config_map("shop", "app", json!({}));
    let pods = [0, 1, 2, 3, 4].map(|i| driver.pod("shop", &format!("p{i}")));
    for pod in &pods {
        driver.publish(pod, "v", app()).await.unwrap();
    }
    driver.kill();
    pods.iter().zip(DAMAGE).for_each(|(pod, damage)| damage(&record(&driver, pod)));
    pods.iter().for_each(|pod| driver.delete(pod));
    driver.start().await;
    driver.leaves_nothing().await;
    driver.unpublish(&pods[0], "v").await.unwrap();
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_live_pods_volume_survives_any_record_and_an_unreachable_api_server() {
    for damage in DAMAGE {
        let mut driver = Driver::new().await;
        let pod = driver.usual_pod().await;
        let healthy = driver.pod("shop", "healthy");
        let leaving = driver.pod("shop", "leaving");
        for other in [&healthy, &leaving] {
            driver.publish(other, "v", app()).await.unwrap();
        }
        driver.kill();
        damage(&record(&driver, &pod));
        damage(&record(&driver, &leaving));
        driver.api.state().down = true;
        driver.start().await;
        driver.logs("watch interrupted").await;
        driver.unpublish(&leaving, "v").await.unwrap();
        assert!(driver.traces().iter().all(|trace| !trace.to_str().unwrap().contains(&leaving.uid)));
        assert_eq!(pod.read("v/key").unwrap(), "one");
        driver.publish(&healthy, "v", app()).await.unwrap();

        driver.api.state().down = false;
        driver.config_map("shop", "app", json!({"key": "two"}));
        healthy.sees("v/key", "two").await;
        assert!(pod.read("v/key").is_some());
        // The kubelet's next publish brings back all that the record held.
        driver.publish(&pod, "v", app()).await.unwrap();
        driver.restart().await;
        driver.config_map("shop", "app", json!({"key": "three"}));
        pod.sees("v/key", "three").await;
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_mount_whose_attributes_no_longer_parse_stays_and_republishes() {
    let mut driver = Driver::new().await;
    let pod = driver.usual_pod().await;
    driver.flags.push("--max-attribute-bytes=5".into());
    driver.restart().await;
    driver.event("VolumeStale", "--max-attribute-bytes").await;
    driver.publish(&pod, "v", app()).await.unwrap();
    assert_eq!(pod.read("v/key").unwrap(), "one");
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_reboot_leaves_no_record_and_the_next_publish_fetches_afresh() {
    let mut driver = Driver::new().await;
    let pod = driver.usual_pod().await;
    driver.kill();
    driver.lose_mounts();
    driver.config_map("shop", "app", json!({"key": "two"}));
    driver.start().await;
    assert!(driver.traces().is_empty());
    driver.publish(&pod, "v", app()).await.unwrap();
    assert_eq!(pod.read("v/key").unwrap(), "two");
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_volume_that_something_unmounted_is_never_written_to_disk() {
    let driver = Driver::new().await;
    let pod = driver.usual_pod().await;
    nix::mount::umount2(&pod.target("v"), nix::mount::MntFlags::MNT_DETACH).unwrap();
    driver.config_map("shop", "app", json!({"key": "two"}));
    driver.event("VolumeStale", "no longer mounted").await;
    assert!(crate::node::children(&pod.target("v")).is_empty());
    // As the kubelet does for a subPath.
    fs::create_dir(pod.target("v").join("stray")).unwrap();
    driver.publish(&pod, "v", app()).await.unwrap();
    assert_eq!(pod.read("v/key").unwrap(), "two");
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_pod_deleted_in_the_middle_of_its_publish_leaves_nothing() {
    let driver = Driver::new().await;
    let pod = driver.pod("shop", "web");
    let publish = tokio::spawn(driver.publish(&pod, "v", app()));
    driver.watches(1).await;
    driver.delete(&pod);
    publish.abort();
    driver.unpublish(&pod, "v").await.unwrap();
    driver.config_map("shop", "app", json!({"key": "too late"}));
    driver.leaves_nothing().await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn each_stored_file_that_makes_no_sense_is_logged_and_the_volume_goes_on() {
    let mut driver = Driver::new().await;
    let pod = driver.usual_pod().await;
    driver.kill();
    let extensions = ["json", "members", "reload", "refusal", "earlier", "state"];
    for extension in extensions {
        std::fs::write(driver.plugin_dir().join(format!("tokens/{}_v.{extension}", pod.uid)), "\"hunter2\"").unwrap();
    }
    driver.start().await;
    for extension in extensions {
        driver.logs(&format!("going on without what it held extension=\"{extension}\"")).await;
    }
    driver.publish(&pod, "v", app()).await.unwrap();
    driver.serves(&pod).await;
}
