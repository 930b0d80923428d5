//! Real pods with `rollout`: how soon one starts, and how soon a halt has reached a hundred.

use std::{
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    node::{Bench, Pod},
    report::{Report, Target},
    rollouts::{report, set_conditions},
    support::{self, config_map, eventually, kubectl, pod, volume, when, with_sources_named},
};

const PODS: usize = 100;
const HALTS: usize = 7;
const STARTS: usize = 30;

fn poll(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(180));
        sleep(Duration::from_millis(10));
    }
}

/// Each is the first of its workload, so its record and its copy are made on the way.
pub fn pod_start(node: &Bench, figures: &mut Report) {
    support::wait_for_webhooks();
    node.create(&[config_map("started", json!({"key": "one"}))]);
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..STARTS {
        for has_rollout in [round % 2 == 0, round % 2 == 1] {
            let mut attributes = json!({"configMap": "started"});
            if has_rollout {
                attributes["rollout"] = json!("");
            }
            let name = format!("start-{round}-{has_rollout}");
            // The kubelet looks at its containers once a second.
            sleep(Duration::from_millis(fastrand::u64(..1000)));
            let start = Instant::now();
            node.create(&[with_sources_named(pod(&name, &[volume("v", attributes)]))]);
            poll(|| node.get(&format!("pods/{name}"))["status"]["phase"] == "Running");
            times[usize::from(has_rollout)].push(start.elapsed());
        }
    }
    let without = figures.timing("from creating a pod until it runs", &times[0]);
    let with = figures.timing("the same, for a new workload with rollout", &times[1]);
    figures.measure("a pod's start with rollout / without, p50", with.p50 / without.p50, "×", Target::AtMost(1.1));
    node.delete_pods();
}

/// All have the edit on trial when one reports a failure.
pub fn hundred_pods(node: &Bench, figures: &mut Report) {
    node.create(&[config_map("halted", json!({"key": "good"}))]);
    let attributes = json!({"configMap": "halted", "rollout": "{maxUnavailable: 100%, settle: 30s}"});
    let labels = json!({"app": "halted"});
    let template = json!({"metadata": {"labels": labels}, "spec": with_sources_named(pod("", &[volume("v", attributes)]))["spec"]});
    let set = json!({"metadata": {"name": "halted"}, "spec": {"replicas": PODS, "selector": {"matchLabels": labels}, "template": template}});
    node.call("POST", "/apis/apps/v1/namespaces/default/replicasets".into(), &set);
    let status = || {
        node.call(
            "GET",
            "/apis/projector.csi/v1alpha1/namespaces/default/configrollouts/replicaset-halted".into(),
            &Value::Null,
        )["status"]
            .take()
    };
    let pods = || node.get("pods")["items"].as_array().unwrap().clone();
    let is_ready = |pod: &&Value| pod["status"]["containerStatuses"][0]["ready"] == true;
    eventually("the pods", || when(pods().iter().filter(is_ready).count(), |count| *count == PODS));
    eventually("a stable revision", || when(status(), |status| status["stable"] == 1));
    let files: Vec<_> = pods().iter().map(|pod| Pod::without_token(pod).ours("v").join("key")).collect();
    let all_have =
        |value: &str| poll(|| files.iter().all(|file| fs::read_to_string(file).is_ok_and(|now| now == value)));

    let mut samples = Vec::new();
    for round in 0..HALTS {
        // For the pods' conditions to come to rest.
        sleep(Duration::from_secs(6));
        let bad = format!("bad {round}");
        node.runtime.block_on(node.write(&config_map("halted", json!({"key": bad}))));
        all_have(&bad);
        sleep(Duration::from_secs(6));
        let failing = pods().remove(0);
        let assignment = failing["status"]["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["type"] == "projector.csi/Assignment");
        let assignment: Value = serde_json::from_str(assignment.unwrap()["message"].as_str().unwrap()).unwrap();
        let [serial, revision] = ["serial", "revision"].map(|field| assignment[field].as_u64().unwrap());
        let failure = json!([report(serial, revision, json!({"Failed": "as arranged"}))]);
        let start = Instant::now();
        node.runtime.block_on(set_conditions(
            node.client.clone(),
            failing["metadata"]["name"].as_str().unwrap().into(),
            failure,
        ));
        all_have("good");
        samples.push(start.elapsed());
    }
    let time = figures.timing("from one pod's failure until 100 have gone back", &samples);
    figures.measure("a halt reaches the last of 100 pods, p50", time.p50, "ms", Target::AtMost(1000.0));
    kubectl(&["delete", "replicaset/halted"]);
    node.delete_pods();
}
