//! The default route: a pod with no grant, whose objects come through the controller.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    floor::{Floor, one_file},
    node::{Bench, NAMESPACE, data, send},
    observer::Observer,
    publish::{objects, three_sources},
    report::{Report, Target},
    support::{cluster, config_map, controller_pids, driver_metric, pod, volume, wait_for_webhooks},
    updates::{PACE, stamp},
};

/// Its account has no grant.
pub fn ungranted(node: &Bench, mut pod: Value, named: Value) -> Value {
    if !node.get("serviceaccounts").to_string().contains("ungranted") {
        node.create(&[json!({"kind": "ServiceAccount", "metadata": {"name": "ungranted"}})]);
    }
    pod["spec"]["serviceAccountName"] = json!("ungranted");
    pod["spec"]["volumes"].as_array_mut().unwrap().push(json!({"name": "named", "projected": {"sources": named}}));
    pod
}

fn relayed_lists() -> f64 {
    driver_metric(r#"relay_requests_total{verb="list",code="200"}"#).unwrap_or(0.0)
}

pub fn update(node: &Bench, report: &mut Report) {
    let edit = |name, stamp: &str| config_map(name, data(stamp, 1024));
    node.create(&[edit("relayed", ""), edit("relay-floor", "")]);
    let lists = relayed_lists();
    let web = pod("relayed", &[volume("v", json!({"from": "named"}))]);
    let pods = node.start(&[ungranted(node, web, json!([{"configMap": {"name": "relayed"}}]))]);
    assert!(relayed_lists() > lists, "it is not relayed");
    let floor = Floor::watch(node, "configmaps", "relay-floor", one_file);
    let ours = Observer::new([pods[0].ours("v").join("k0")]);
    let mut samples = [(); 2].map(|()| Vec::new());
    for stamp in (0..500).map(stamp) {
        let mut sides = [(0, "relay-floor", floor.announce(&stamp)), (1, "relayed", &ours)];
        fastrand::shuffle(&mut sides);
        for (side, name, observer) in sides {
            let write = node.write(&edit(name, &stamp));
            sleep(PACE);
            samples[side].push(observer.time(node, &stamp, write));
        }
    }
    let floor = report.timing("relay: the floor", &samples[0]);
    let relayed = report.timing("relay: an update", &samples[1]);
    report.measure("an update through the relay / the floor, p50", relayed.p50 / floor.p50, "×", Target::AtMost(1.3));

    // One of each two is the replica that serves it.
    let mut longest = Duration::ZERO;
    for (round, pid) in (1000..).zip(controller_pids()) {
        wait_for_webhooks();
        cluster(&["run", "kill", "-9", &pid]);
        longest = longest.max(ours.time(node, &stamp(round), node.write(&edit("relayed", &stamp(round)))));
        sleep(Duration::from_secs(5));
    }
    report.measure(
        "from a replica's kill to the next edit's file, at most",
        longest.as_secs_f64(),
        "s",
        Target::AtMost(5.0),
    );
    wait_for_webhooks();
    node.delete_pods();
}

/// As [`crate::publish::one`]. Each sample has objects of its own, so that the controller holds none of them.
pub fn publish(node: &Bench, report: &mut Report) {
    let names: Vec<_> = (0..300).map(|i| format!("first-{i}")).collect();
    node.create(&names.iter().flat_map(|name| objects(name)).collect::<Vec<_>>());
    let named = names.iter().flat_map(|name| [json!({"configMap": {"name": name}}), json!({"secret": {"name": name}})]);
    let pods = node.start(&[ungranted(node, pod("first", &[]), named.collect()), pod("granted", &[])]);
    let lists = relayed_lists();
    let mut samples = [(); 2].map(|()| Vec::new());
    node.runtime.block_on(async {
        let mut config = kube::Config::infer().await.unwrap();
        config.auth_info.token = Some(pods[1].token.clone().into());
        let client = kube::Client::try_from(config).unwrap();
        for name in &names {
            let get = send(client.clone(), "GET", format!("{NAMESPACE}/configmaps/{name}"), Vec::new());
            sleep(PACE);
            let start = Instant::now();
            get.await;
            samples[0].push(start.elapsed());
            let publish = node.publish(&pods[0], "v", json!({"sources": three_sources(name).to_string()}));
            sleep(PACE);
            samples[1].push(publish.await);
            sleep(PACE);
            node.unpublish(&pods[0], "v").await;
        }
    });
    assert!(relayed_lists() >= lists + 600.0, "they are not relayed");
    let get = report.timing("relay: one GET", &samples[0]);
    let publish = report.timing("relay: NodePublishVolume, three sources", &samples[1]);
    report.measure(
        "NodePublishVolume through the relay / one GET, p50",
        publish.p50 / get.p50,
        "×",
        Target::AtMost(3.0),
    );
    node.delete_pods();
}
