//! The controller with 5,000 pods in 500 workloads, all in mid-rollout.
//!
//! The pods are objects on nodes that do not exist, and this plays their drivers and kubelets. The controller manager is
//! paused meanwhile, since it would delete them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::sleep};

use crate::{
    node::{Bench, NAMESPACE, PausedControllers, send},
    report::{Report, Target},
    support::{self, config_map, controller_metric, controller_pids, eventually, kubectl, pod, when},
    watch::Watch,
};

const WORKLOADS: usize = 500;
const REPLICAS: usize = 10;
/// The default, so that 25 trials end each second.
const SETTLE: Duration = Duration::from_secs(20);
const SAMPLES: usize = 1500;
const LABEL: &str = "projector.csi/rollout";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
const RECORDS: &str = "/apis/projector.csi/v1alpha1/namespaces/default/configrollouts";

/// Each workload has a node of its name, so that its trials end by themselves.
fn stand_in(workload: usize, replica: usize) -> Value {
    let name = format!("w{workload}");
    let volume = support::volume("v", json!({"configMap": name, "rollout": ""}));
    let mut pod = support::with_sources_named(pod(&format!("{name}-abc-{replica}"), &[volume]));
    let owner = format!("{name}-abc");
    pod["metadata"]["labels"] = json!({LABEL: "true", "pod-template-hash": "abc", "app": name});
    pod["metadata"]["annotations"] = json!({"backup.velero.io/backup-volumes-excludes": "v"});
    pod["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": owner, "controller": true}]);
    pod["spec"]["nodeName"] = json!(name);
    pod
}

/// With the status that Kubernetes' controller, which is paused, would give it.
async fn make_deployment(client: kube::Client, name: String) {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod("", &[])["spec"]});
    let spec = json!({"replicas": REPLICAS, "selector": {"matchLabels": labels}, "template": template});
    let deployment = json!({"metadata": {"name": name}, "spec": spec});
    send(client.clone(), "POST", DEPLOYMENTS.into(), deployment.to_string().into()).await;
    let status = json!({"status": {"observedGeneration": 1, "replicas": REPLICAS, "updatedReplicas": REPLICAS}});
    send(client, "PATCH", format!("{DEPLOYMENTS}/{name}/status"), status.to_string().into()).await;
}

fn lease(node: &str) -> Value {
    let spec = json!({"leaseDurationSeconds": 4000, "renewTime": format!("{:.6}", Timestamp::now())});
    json!({"metadata": {"name": node, "labels": {"stand-in": "true"}}, "spec": spec})
}

async fn renew(client: kube::Client, node: String) {
    send(client, "PATCH", format!("{LEASES}/{node}"), lease(&node).to_string().into()).await;
}

pub fn report(serial: u64, revision: u64, stage: Value) -> Value {
    let message = json!({"serial": serial, "revision": revision, "stage": stage});
    json!({"type": "projector.csi/Revision", "status": "True", "message": message.to_string()})
}

pub async fn set_conditions(client: kube::Client, pod: String, conditions: Value) {
    let patch = json!({"status": {"conditions": conditions}}).to_string().into_bytes();
    let request = http::Request::patch(format!("{NAMESPACE}/pods/{pod}/status"));
    let request = request.header("content-type", "application/strategic-merge-patch+json").body(patch);
    client.request_text(request.unwrap()).await.unwrap();
}

/// The highest resident memory that any replica has had.
fn peak_mib() -> f64 {
    let peak = |pid: &String| support::kib_in_status(format!("/proc/{pid}").as_ref(), "VmHWM:");
    controller_pids().iter().map(peak).max().unwrap() as f64 / 1024.0
}

fn wait_for_all_pods() {
    let all = (WORKLOADS * REPLICAS) as f64;
    eventually("a leader with every pod", || when(controller_metric("rollout_pods"), |pods| *pods == all));
}

/// Until the controller has written to no pod for a while.
fn wait_for_rest(node: &Bench) {
    let version = || node.get("pods?limit=1")["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
    loop {
        let before = version();
        std::thread::sleep(Duration::from_secs(2));
        if version() < before + 10 {
            return;
        }
    }
}

pub fn turns(node: &Bench, figures: &mut Report) {
    support::kill_controllers();
    support::wait_for_webhooks();
    let paused = PausedControllers::new();
    let names = || (0..WORKLOADS).map(|workload| format!("w{workload}"));
    let sources = |value: &str| Vec::from_iter(names().map(|name| config_map(&name, crate::node::data(value, 1024))));
    node.create(&sources("one"));
    node.at_once(names().map(|name| send(node.client.clone(), "POST", LEASES.into(), lease(&name).to_string().into())));
    node.at_once(names().map(|name| make_deployment(node.client.clone(), name)));
    let pods: Vec<_> = (0..WORKLOADS * REPLICAS).map(|i| stand_in(i / REPLICAS, i % REPLICAS)).collect();
    node.create(&pods);
    wait_for_all_pods();
    wait_for_rest(node);
    // One pass makes a first revision stable.
    let start = |(i, pod): (usize, &Value)| {
        let loaded_at = Timestamp::now() + if i % REPLICAS == 0 { Duration::ZERO } else { Duration::from_hours(1) };
        let conditions = json!([{"type": "Ready", "status": "True"}, report(1, 1, json!({"Loaded": loaded_at}))]);
        set_conditions(node.client.clone(), pod["metadata"]["name"].as_str().unwrap().into(), conditions)
    };
    node.at_once(pods.iter().enumerate().map(start));
    eventually("stable revisions", || {
        std::thread::sleep(Duration::from_secs(5));
        node.at_once(names().map(|name| renew(node.client.clone(), name)));
        let records = node.call("GET", RECORDS.into(), &Value::Null);
        when(records["items"].as_array().unwrap().iter().filter(|it| it["status"]["stable"] == 1).count(), |count| {
            *count == WORKLOADS
        })
    });
    wait_for_rest(node);
    node.at_once(sources("two").iter().map(|source| node.write(source)));
    std::thread::sleep(Duration::from_secs(2));
    wait_for_rest(node);

    let samples = node.runtime.block_on(play_nodes(&node.client));
    let delay = figures.timing("from a trial's end to the next turn", &samples);
    figures.measure("5,000 pods in 500 rollouts: to the next turn, p50", delay.p50, "ms", Target::AtMost(100.0));
    let while_rolling = peak_mib();
    support::kill_controllers();
    wait_for_all_pods();
    let peak = while_rolling.max(peak_mib());
    figures.measure("the controller's peak memory, also after a restart", peak, "MiB", Target::AtMost(96.0));

    node.delete_pods();
    kubectl(&["delete", "--raw", &format!("{LEASES}?labelSelector=stand-in")]);
    kubectl(&["delete", "--raw", RECORDS]);
    kubectl(&["delete", "--raw", DEPLOYMENTS]);
    drop(paused);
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

/// Times from sending the renewal that ends a trial until a watch shows the next pod's turn. A second turn during a
/// trial panics.
async fn play_nodes(client: &kube::Client) -> Vec<Duration> {
    let mut events = Watch::new(client, format!("{NAMESPACE}/pods?labelSelector={LABEL}"), String::new());
    let mut granted = HashSet::new();
    // By workload. `None` during a trial.
    let ended_at = Arc::new(Mutex::new(HashMap::<String, Option<Instant>>::new()));
    let mut trials = JoinSet::new();
    let mut samples = Vec::new();
    while samples.len() < SAMPLES {
        let Event { object: Pod { metadata: Named { name }, status } } =
            serde_json::from_str(&events.next().await).unwrap();
        if status.conditions.iter().all(|each| each.reason != "Trial") || !granted.insert(name.clone()) {
            continue;
        }
        let workload = name.split('-').next().unwrap().to_owned();
        let last = ended_at.lock().insert(workload.clone(), None);
        samples.extend(last.map(|at| at.expect("two turns at once").elapsed()));
        // The first trials start at random times, as those of unrelated workloads would.
        let start_after = if last.is_none() { SETTLE.mul_f64(fastrand::f64()) } else { Duration::ZERO };
        let (client, ended_at) = (client.clone(), ended_at.clone());
        trials.spawn(async move {
            sleep(start_after).await;
            set_conditions(client.clone(), name, json!([report(2, 2, json!({"Loaded": Timestamp::now()}))])).await;
            sleep(SETTLE).await;
            ended_at.lock().insert(workload.clone(), Some(Instant::now()));
            renew(client, workload).await;
        });
    }
    samples
}
