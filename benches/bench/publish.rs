//! What the driver adds to a pod's start.

use std::{
    collections::HashSet,
    io,
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use csi_projector::{
    fs::{atomic, tmpfs},
    projection::Files,
};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::{
    floor::ten_files,
    node::{Bench, NAMESPACE, data, send},
    report::{PAIRS, Report, Target},
    support::{config_map, eventually, kubelet_root, pod, secret, volume, when},
    updates::PACE,
    watch::Watch,
};

pub fn three_sources(name: &str) -> Value {
    let items = json!([{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]);
    json!([{"configMap": {"name": name}}, {"secret": {"name": name}}, {"downwardAPI": {"items": items}}])
}

pub fn objects(name: &str) -> [Value; 2] {
    [config_map(name, data("", 1024)), secret(name, json!({"password": "x"}))]
}

fn mount(files: &Files, path: &Path) -> io::Result<()> {
    let mount =
        tmpfs::Detached::new(&tmpfs::Options { source: "bench", bytes: 1 << 20, inodes: 100, selinux_context: None })?;
    atomic::write(&mount.root()?, files)?;
    mount.attach(path)
}

/// No watch is open for the objects beforehand. The GET is for one of them, with the same token.
pub fn one(node: &Bench, report: &mut Report) {
    node.create(&objects("three"));
    let pod = &node.start(&[pod("three", &[])])[0];
    let mut gets = Vec::new();
    let mut lists = Vec::new();
    let mut bare = Vec::new();
    let mut publishes = Vec::new();
    let scratch = tempfile::tempdir_in(kubelet_root()).unwrap();
    let target = scratch.path().join("mount");
    node.runtime.block_on(async {
        let mut config = kube::Config::infer().await.unwrap();
        config.auth_info.token = Some(pod.token.clone().into());
        let client = kube::Client::try_from(config).unwrap();
        for _ in 0..1000 {
            let get = send(client.clone(), "GET", format!("{NAMESPACE}/configmaps/three"), Vec::new());
            sleep(PACE);
            let start = Instant::now();
            get.await;
            gets.push(start.elapsed());
            let list = |plural| format!("{NAMESPACE}/{plural}?fieldSelector=metadata.name%3Dthree");
            let both = || {
                join_all(["configmaps", "secrets"].map(|plural| send(client.clone(), "GET", list(plural), Vec::new())))
            };
            sleep(PACE);
            let start = Instant::now();
            both().await;
            lists.push(start.elapsed());
            let (files, path) = (ten_files(""), target.clone());
            sleep(PACE);
            let start = Instant::now();
            node.get_info().await;
            both().await;
            tokio::task::spawn_blocking(move || mount(&files, &path)).await.unwrap().unwrap();
            bare.push(start.elapsed());
            tmpfs::remove(&target).unwrap();
            let publish = node.publish(pod, "v", json!({"sources": three_sources("three").to_string()}));
            sleep(PACE);
            publishes.push(publish.await);
            sleep(PACE);
            node.unpublish(pod, "v").await;
        }
    });
    let get = report.timing("one GET", &gets);
    let publish = report.timing("NodePublishVolume, three sources", &publishes);
    report.measure("NodePublishVolume / one GET, p50", publish.p50 / get.p50, "×", Target::AtMost(1.8));
    let lists = report.timing("its two reads alone, at once", &lists);
    report.measure("those two reads / one GET, p50", lists.p50 / get.p50, "×", Target::None);
    let bare = report.timing("an empty call, those reads, and a bare mount of ten files", &bare);
    report.measure("those three steps / one GET, p50", bare.p50 / get.p50, "×", Target::None);
    node.delete_pods();
}

/// Seconds from the first pod's creation until all are Ready.
fn time_to_ready(node: &Bench, pods: &[Value]) -> f64 {
    let start = Instant::now();
    node.create(pods);
    let all_ready = async {
        let mut events = Watch::new(&node.client, format!("{NAMESPACE}/pods?"), String::new());
        let mut ready = HashSet::new();
        while ready.len() < pods.len() {
            let pod = serde_json::from_str::<Value>(&events.next().await).unwrap()["object"].take();
            let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
            if conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True") {
                ready.insert(pod["metadata"]["name"].to_string());
            }
        }
    };
    node.runtime.block_on(async { tokio::time::timeout(Duration::from_mins(5), all_ready).await }).unwrap();
    start.elapsed().as_secs_f64()
}

pub fn hundred_pods(node: &Bench, report: &mut Report) {
    let names: Vec<_> = (0..100).map(|i| format!("p{i}")).collect();
    node.create(&names.iter().flat_map(|name| objects(name)).collect::<Vec<_>>());
    let mut pairs = [[0.0; 2]; PAIRS];
    for (round, seconds) in pairs.iter_mut().enumerate() {
        // In this order, a steady drift favours neither.
        for side in [round % 2, 1 - round % 2] {
            let volume = |name| match side {
                0 => json!({"name": "v", "projected": {"sources": three_sources(name)}}),
                _ => volume("v", json!({"sources": three_sources(name).to_string()})),
            };
            seconds[side] =
                time_to_ready(node, &names.iter().map(|name| pod(name, &[volume(name)])).collect::<Vec<_>>());
            eprintln!("100 pods, {}: {:.1} s", ["built-in", "csi-projector"][side], seconds[side]);
            node.delete_pods();
            eventually("no pod", || when(node.get("pods?limit=1")["items"].take(), |left| left[0].is_null()));
        }
    }
    let mean = |side: usize| pairs.iter().map(|seconds| seconds[side]).sum::<f64>() / PAIRS as f64;
    report.measure("100 pods Ready, built-in, mean", mean(0), "s", Target::None);
    report.measure("100 pods Ready, csi-projector, mean", mean(1), "s", Target::None);
    report.ratio_of_pairs(
        "100 pods Ready / built-in",
        &pairs.map(|[built_in, ours]| ours / built_in),
        Target::AtMost(1.05),
    );
}
