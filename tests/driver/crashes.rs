//! A fault at every step between two file or mount operations leaves a volume whole or absent.

use std::{
    fs,
    os::unix::process::ExitStatusExt,
    time::{Duration, Instant},
};

use nix::mount::{MsFlags, mount};
use serde_json::{Value, json};
use tonic::Code;

use crate::{
    fixture::*,
    node::{Pod, children},
};

/// Between two versions one top-level entry stays, one comes and one goes.
fn version(n: u32) -> Value {
    json!({"dir/stays": n.to_string(), format!("only-{}", n % 2): n.to_string()})
}

fn put(driver: &Driver, n: u32) {
    driver.config_map("shop", "app", json!({"stays": n.to_string(), format!("only-{}", n % 2): n.to_string()}));
}

fn attributes() -> Value {
    let items = "[{key: stays, path: dir/stays}, {key: only-0, path: only-0}, {key: only-1, path: only-1}]";
    json!({"sources": format!("- configMap: {{name: app, optional: true, items: {items}}}")})
}

/// One of these versions, with nothing left over from a write.
#[track_caller]
fn assert_whole(pod: &Pod, versions: &[u32], when: &str) {
    assert!(versions.iter().any(|&n| pod.files("v") == version(n)), "{when}: {}", pod.files("v"));
    assert_eq!(children(&pod.target("v")).len(), 4, "{when}: {:?}", children(&pod.target("v")));
}

#[track_caller]
fn assert_whole_or_absent(driver: &Driver, pod: &Pod, when: &str) {
    // The count of deaths is meant to stay until the kubelet's next call.
    let traces: Vec<_> =
        driver.traces().into_iter().filter(|path| path.extension() != Some("deaths".as_ref())).collect();
    if !traces.is_empty() {
        assert_eq!(traces.len(), 4, "{when}: {traces:?}");
        assert_whole(pod, &[0], when);
    }
}

async fn set_up() -> (Driver, Pod) {
    let driver = Driver::new().await;
    put(&driver, 0);
    let pod = driver.pod("shop", "web");
    (driver, pod)
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_publish_that_is_killed_or_fails_at_any_step_leaves_the_volume_whole_or_absent() {
    let (mut driver, pod) = set_up().await;
    for action in ["kill", "fail"] {
        let mut faults = Faults::new(action, 20);
        while let Some(round) = faults.arm(&driver) {
            let outcome = driver.publish(&pod, "v", attributes()).await;
            let was_hit = faults.wait(&driver, || true).await;
            driver.disarm();
            assert_eq!(outcome.is_err(), was_hit, "{round}");
            if action == "kill" {
                driver.restart().await;
            } else if was_hit {
                assert_refused(outcome, Code::ResourceExhausted, "No space left");
                assert!(driver.traces().is_empty(), "{round}: {:?}", driver.traces());
            }
            assert_whole_or_absent(&driver, &pod, &round);
            driver.publish(&pod, "v", attributes()).await.unwrap();
            assert_whole(&pod, &[0], &round);
            driver.unpublish(&pod, "v").await.unwrap();
        }
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_publish_cancelled_at_any_step_is_undone_by_the_unpublish_that_follows() {
    let (driver, pod) = set_up().await;
    let mut faults = Faults::new("hold", 20);
    while let Some(round) = faults.arm(&driver) {
        let publish = tokio::spawn(driver.publish(&pod, "v", attributes()));
        faults.wait(&driver, || publish.is_finished()).await;
        publish.abort();
        let release = async {
            tokio::task::yield_now().await;
            driver.disarm();
        };
        tokio::join!(driver.unpublish(&pod, "v"), release).0.unwrap();
        assert!(driver.traces().is_empty(), "{round}: {:?}", driver.traces());
    }
    driver.leaves_nothing().await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_refresh_that_is_killed_or_fails_at_any_step_leaves_one_whole_version() {
    let (mut driver, pod) = set_up().await;
    driver.publish(&pod, "v", attributes()).await.unwrap();
    let is_tidy = |n| pod.files("v") == version(n) && children(&pod.target("v")).len() == 4;
    let mut n = 0;
    for action in ["kill", "fail"] {
        let mut faults = Faults::new(action, 15);
        while let Some(round) = faults.arm(&driver) {
            n += 1;
            put(&driver, n);
            faults.wait(&driver, || is_tidy(n)).await;
            driver.disarm();
            if action == "kill" {
                driver.restart_alone(|| assert_whole(&pod, &[n - 1, n], &round)).await;
            }
            eventually("the update", || when(is_tidy(n), |tidy| *tidy)).await;
            driver.recovers().await;
        }
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_unpublish_that_is_killed_or_fails_at_any_step_is_finished_by_the_next() {
    let (mut driver, pod) = set_up().await;
    for action in ["kill", "fail"] {
        let mut faults = Faults::new(action, 3);
        driver.disarm();
        driver.publish(&pod, "v", attributes()).await.unwrap();
        while let Some(round) = faults.arm(&driver) {
            let outcome = driver.unpublish(&pod, "v").await;
            let was_hit = faults.wait(&driver, || true).await;
            driver.disarm();
            assert_eq!(outcome.is_err(), was_hit, "{round}");
            if action == "kill" {
                driver.restart().await;
                assert_whole_or_absent(&driver, &pod, &round);
            }
            driver.unpublish(&pod, "v").await.unwrap();
            driver.leaves_nothing().await;
            driver.publish(&pod, "v", attributes()).await.unwrap();
        }
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_full_tmpfs_keeps_the_last_version_until_there_is_room() {
    let (driver, pod) = set_up().await;
    driver.publish(&pod, "v", attributes()).await.unwrap();
    let resize = |size| mount(None::<&str>, &pod.target("v"), None::<&str>, MsFlags::MS_REMOUNT, Some(size)).unwrap();
    resize("size=12k");
    put(&driver, 1);
    driver.event("VolumeStale", "No space left").await;
    assert_eq!(pod.files("v"), version(0));
    resize("size=1m");
    driver.event("VolumeRecovered", "").await;
    eventually("the old version to go", || when(children(&pod.target("v")).len(), |entries| *entries == 4)).await;
    assert_whole(&pod, &[1], "after the resize");
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_full_state_disk_refuses_new_volumes_and_still_serves_and_removes_the_others() {
    let (mut driver, pod) = set_up().await;
    driver.kill();
    mount(Some("disk"), &driver.plugin_dir().join("volumes"), Some("tmpfs"), MsFlags::empty(), Some("size=4k"))
        .unwrap();
    driver.start().await;
    driver.publish(&pod, "v", attributes()).await.unwrap();
    assert_refused(driver.publish(&pod, "w", attributes()).await, Code::ResourceExhausted, "cannot record the volume");
    assert_eq!(driver.traces().len(), 4);
    assert!(!fs::exists(pod.target("w")).unwrap());

    driver.restart().await;
    driver.publish(&pod, "v", attributes()).await.unwrap();
    put(&driver, 1);
    pod.has("v", version(1)).await;
    driver.unpublish(&pod, "v").await.unwrap();
    driver.leaves_nothing().await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_unpublish_at_any_step_of_a_refresh_does_not_wait_for_it_and_the_next_volume_is_untouched() {
    let (driver, pod) = set_up().await;
    let mut faults = Faults::new("hold", 15);
    let mut n = 0;
    driver.publish(&pod, "v", attributes()).await.unwrap();
    while let Some(round) = faults.arm(&driver) {
        n += 1;
        put(&driver, n);
        if !faults.wait(&driver, || pod.files("v") == version(n) && children(&pod.target("v")).len() == 4).await {
            driver.disarm();
        }
        driver.publish(&pod, "v", attributes()).await.unwrap();
        driver.unpublish(&pod, "v").await.unwrap();
        assert!(driver.traces().is_empty(), "{round}: {:?}", driver.traces());
        n += 1;
        put(&driver, n);
        driver.publish(&pod, "v", attributes()).await.unwrap();
        driver.disarm();
        driver.watches(1).await;
        assert_whole(&pod, &[n], &round);
    }
    assert!(driver.api.state().events.is_empty());
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_panic_ends_the_driver_so_that_recovery_takes_over() {
    let (mut driver, pod) = set_up().await;
    driver.publish(&pod, "v", attributes()).await.unwrap();
    driver.arm("panic", 3);
    put(&driver, 1);
    assert_eq!(driver.exit().await.signal(), Some(nix::libc::SIGABRT));
    fs::write(driver.root().join("log"), "").unwrap();
    driver.start().await;
    pod.has("v", version(1)).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_volume_is_not_current_while_an_edit_waits_behind_any_step_of_a_refresh() {
    let (driver, pod) = set_up().await;
    let mut faults = Faults::new("hold", 15);
    let mut n = 0;
    driver.publish(&pod, "v", attributes()).await.unwrap();
    let is_done = |n| pod.files("v") == version(n) && children(&pod.target("v")).len() == 4;
    while faults.arm(&driver).is_some() {
        n += 1;
        put(&driver, n);
        if faults.wait(&driver, || is_done(n)).await {
            n += 1;
            put(&driver, n);
            driver.reaches(&pod, "v", "pending").await;
        }
        driver.disarm();
        eventually("the latest edit", || when(is_done(n), |done| *done)).await;
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_removal_that_keeps_failing_is_tried_again_only_after_a_pause() {
    let (mut driver, pod) = set_up().await;
    driver.publish(&pod, "v", attributes()).await.unwrap();
    driver.kill();
    driver.delete(&pod);
    let records = driver.plugin_dir().join("volumes");
    let remount = |flags| {
        mount(None::<&str>, &records, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REMOUNT | flags, None::<&str>)
    };
    mount(Some(&records), &records, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
    remount(MsFlags::MS_RDONLY).unwrap();
    let start = Instant::now();
    driver.start().await;
    let tries = || driver.log().matches("cannot remove the volume of a deleted pod").count();
    eventually("a second try", || when(tries(), |tries| *tries >= 2)).await;
    assert!(start.elapsed() >= Duration::from_secs(5));
    remount(MsFlags::empty()).unwrap();
    driver.leaves_nothing().await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_panic_in_a_task_of_the_controller_ends_it() {
    let mut driver = Driver::new().await;
    driver.kill();
    driver.api.state().down = true;
    driver.arm("panic", 0);
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_csi-projector"));
    command.args(["controller", "--name=it", "--namespace=it", &format!("--port={}", address.port())]);
    command.env("KUBECONFIG", driver.root().join("kubeconfig"));
    command.env("CSI_PROJECTOR_FAIL_POINT", driver.root().join("fail-point"));
    let mut controller = command.kill_on_drop(true).spawn().unwrap();
    eventually("the controller to listen", || std::net::TcpStream::connect(address)).await;
    driver.hit().await;
    assert!(!eventually("its end", || controller.try_wait().unwrap().ok_or(())).await.success());
}
