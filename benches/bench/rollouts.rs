//! The controller with 5,000 pods in 500 workloads, all in mid-rollout.
//!
//! The pods are objects on a node that does not exist, and this plays their drivers. The controller manager is
//! paused meanwhile, since it would delete them.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::sleep};

use crate::{
    node::{Bench, NAMESPACE, PausedControllers},
    report::{Report, Target},
    support::{self, controller_metric, controller_pids, eventually, pod, when},
    watch::Watch,
};

const WORKLOADS: usize = 500;
const REPLICAS: usize = 10;
/// The default, so that 25 trials end each second.
const SETTLE: Duration = Duration::from_secs(20);
const SAMPLES: usize = 1500;
const LABEL: &str = "projector.csi/rollout";

fn stand_in(workload: usize, replica: usize) -> Value {
    let volume = support::volume("v", json!({"configMap": "app", "rollout": ""}));
    let mut pod = pod(&format!("w{workload}-abc-{replica}"), &[volume]);
    let owner = format!("w{workload}-abc");
    pod["metadata"]["labels"] = json!({LABEL: "true", "pod-template-hash": "abc", "app": format!("w{workload}")});
    pod["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": owner, "controller": true}]);
    pod["spec"]["nodeName"] = json!(format!("stand-in-{replica}"));
    pod
}

fn report(stage: Value) -> Value {
    let mut message = stage;
    message["maxUnavailable"] = json!(["1"]);
    json!({"type": "projector.csi/Trial", "status": "False", "message": message.to_string()})
}

async fn set_conditions(client: kube::Client, pod: String, conditions: Value) {
    let patch = json!({"status": {"conditions": conditions}}).to_string().into_bytes();
    let request = http::Request::patch(format!("{NAMESPACE}/pods/{pod}/status"));
    let request = request.header("content-type", "application/strategic-merge-patch+json").body(patch);
    client.request_text(request.unwrap()).await.unwrap();
}

/// The highest resident memory that any replica has had.
fn peak_mib() -> f64 {
    let peak = |pid: &String| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<f64>().ok())
    };
    controller_pids().iter().filter_map(peak).fold(0.0, f64::max) / 1024.0
}

fn wait_for_all_pods() {
    let all = (WORKLOADS * REPLICAS) as f64;
    eventually("a leader with every pod", || when(controller_metric("rollout_pods"), |pods| *pods == all));
}

pub fn turns(node: &Bench, figures: &mut Report) {
    support::wait_for_webhooks();
    let _paused = PausedControllers::new();
    let pods: Vec<_> = (0..WORKLOADS * REPLICAS).map(|i| stand_in(i / REPLICAS, i % REPLICAS)).collect();
    node.create(&pods);
    let asking = report(json!({"stage": "Asking", "ticket": 1, "changes": ["1@2*"], "isBack": false}));
    let conditions = json!([{"type": "Ready", "status": "True"}, asking]);
    let names = pods.iter().map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned());
    node.at_once(names.map(|name| set_conditions(node.client.clone(), name, conditions.clone())));
    wait_for_all_pods();

    let samples = node.runtime.block_on(play_drivers(&node.client));
    let delay = figures.timing("from a trial's end to the next turn", &samples);
    figures.measure("5,000 pods in 500 rollouts: to the next turn, p50", delay.p50, "ms", Target::AtMost(100.0));
    let while_rolling = peak_mib();
    support::kill_controllers();
    wait_for_all_pods();
    let peak = while_rolling.max(peak_mib());
    figures.measure("the controller's peak memory, also after a restart", peak, "MiB", Target::AtMost(64.0));

    node.delete_pods();
}

#[derive(Deserialize)]
struct Event {
    object: Pod,
}

#[derive(Deserialize)]
struct Pod {
    metadata: Named,
    status: Status,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
struct Condition {
    #[serde(default)]
    reason: String,
}

/// Times from sending a pod's pass until a watch shows the next pod's turn. A second turn during a trial panics.
async fn play_drivers(client: &kube::Client) -> Vec<Duration> {
    let mut events = Watch::new(client, format!("{NAMESPACE}/pods?labelSelector={LABEL}"), String::new());
    let mut granted = std::collections::HashSet::new();
    // By workload. `None` during a trial.
    let passed_at = std::sync::Arc::new(parking_lot::Mutex::new(HashMap::<String, Option<Instant>>::new()));
    let mut trials = JoinSet::new();
    let mut samples = Vec::new();
    while samples.len() < SAMPLES {
        let Event { object: Pod { metadata: Named { name }, status } } =
            serde_json::from_str(&events.next().await).unwrap();
        if status.conditions.iter().all(|each| each.reason != "Granted") || !granted.insert(name.clone()) {
            continue;
        }
        let workload = name.split('-').next().unwrap().to_owned();
        let last = passed_at.lock().insert(workload.clone(), None);
        samples.extend(last.map(|at| at.expect("two turns at once").elapsed()));
        // The first trials start at random times, as those of unrelated workloads would.
        let start_after = if last.is_none() { SETTLE.mul_f64(fastrand::f64()) } else { Duration::ZERO };
        let client = client.clone();
        let passed_at = passed_at.clone();
        trials.spawn(async move {
            let reach = |stage| set_conditions(client.clone(), name.clone(), json!([report(stage)]));
            sleep(start_after).await;
            reach(json!({"stage": "OnTrial", "ticket": 1})).await;
            sleep(SETTLE).await;
            passed_at.lock().insert(workload, Some(Instant::now()));
            reach(json!({"stage": "Steady", "passed": 1})).await;
        });
    }
    samples
}
