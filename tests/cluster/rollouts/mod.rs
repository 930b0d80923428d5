//! `rollout`, with the real controller, nginx and shells.

mod checks;
mod commands;
mod presets;
mod revisions;
pub mod site;
mod verdicts;

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{scope, sleep},
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    adoption::{annotated, deployment, from_config_map},
    support::*,
    wait::{User, assert_fails},
};

pub fn pods(space: &Namespace) -> Vec<Value> {
    let mut pods = space.list("pods");
    pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    pods
}

pub fn name(pod: &Value) -> &str {
    pod["metadata"]["name"].as_str().unwrap()
}

fn halts(space: &Namespace) -> String {
    let format = r#"jsonpath={range .items[*]}{.involvedObject.kind} {.involvedObject.uid} {.message}{"\n"}{end}"#;
    space.kubectl(&["get", "events", "--field-selector=reason=ConfigRolloutHalted", "-o", format])
}

/// Waits until one pod has undone the change and the others hold it as halted. Gives that one's name.
fn halted_by(space: &Namespace) -> String {
    eventually("the halt", || {
        let says = |pod: &Value, text| {
            let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|it| it["type"] == "projector.csi/Current" && it.to_string().contains(text))
        };
        let (undone, others): (Vec<_>, Vec<_>) = pods(space).into_iter().partition(|pod| says(pod, "RolledBack"));
        match &undone[..] {
            [pod] if others.iter().all(|pod| says(pod, "the change is halted")) => Ok(name(pod).to_owned()),
            _ => Err(undone.len()),
        }
    })
}

/// On both nodes if there are two.
#[test]
#[ignore = "needs the cluster"]
fn five_nginx_get_a_bad_edit_on_one_pod_which_recovers_and_the_fix_one_at_a_time_since_1_30() {
    let space = Namespace::new("rollout");
    wait_for_webhooks();
    let spread = r#"
      tolerations: [{key: node.kubernetes.io/unschedulable, operator: Exists}]
      topologySpreadConstraints:
        - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}
      containers:"#;
    let example = std::fs::read_to_string(format!("{PROJECT}/examples/rollout.yaml")).unwrap();
    // A probe that only a busy machine fails would halt the fix.
    let example = example
        .replace("\n      containers:", spread)
        .replace("periodSeconds: 1,", "periodSeconds: 1, timeoutSeconds: 2,");
    let apply =
        |answer: &str| space.try_kubectl(&["apply", "-f", "-"], &example.replace("200 \"first\"", answer)).unwrap();
    apply("200 first");
    space.kubectl(&["rollout", "status", "deployment/web"]);
    let user = User::editor(&space);
    user.wait("deployment/web").unwrap();
    let five = pods(&space);
    assert!(five.iter().any(|pod| pod["spec"]["nodeName"] == "node1"));
    assert!(five.iter().any(|pod| pod["spec"]["nodeName"] == *node_name()));

    // Each round is what the five pods answered.
    let rounds = Mutex::new(Vec::<Vec<String>>::new());
    let is_over = AtomicBool::new(false);
    let addresses = five.iter().map(|pod| format!("http://{}:8080", pod["status"]["podIP"].as_str().unwrap()));
    let mut curl = ["run", "curl", "-s", "-m10", "-w", " %{http_code}\\t"].map(String::from).to_vec();
    curl.extend(addresses);
    let curl: Vec<_> = curl.iter().map(String::as_str).collect();
    let serve = |page: &str| {
        let seen = rounds.lock().len();
        let latest = || rounds.lock()[seen..].last().cloned().unwrap_or_default();
        eventually(page, || when(latest(), |answers| *answers == [page; 5]));
    };
    scope(|scope| {
        let _stop = Stop(&is_over);
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                let answers = cluster(&curl).split_terminator('\t').map(String::from).collect();
                rounds.lock().push(answers);
                sleep(Duration::from_millis(200));
            }
        });
        // The comment takes the semicolon.
        apply("200 unended #");
        assert_fails(user.wait("deployment/web"), r#"unexpected "}" in /config/..next/nginx.conf"#);
        for pod in &five {
            assert!(Running::of(pod).unwrap().read("config/nginx.conf").unwrap().contains("200 first"));
        }
        apply("500 bad");
        assert_fails(user.wait("deployment/web"), "failed its trial: it stopped being Ready");
        halted_by(&space);
        serve("first 200");
        space.kubectl(&["annotate", "configmap/web", "same=bytes"]);
        assert_fails(user.wait("deployment/web"), "failed its trial");
        eventually("the metric", || when(controller_metric("rollouts_halted"), |halted| *halted >= 1.0));

        apply("200 fixed");
        assert!(user.wait("deployment/web").unwrap().ends_with("5 of 5 pods are current\n"));
        serve("fixed 200");
    });

    let rounds = rounds.into_inner();
    let reached = |pod: &usize| rounds.iter().any(|answers| answers[*pod] == "bad 500");
    assert_eq!((0..5).filter(reached).count(), 1);
    assert!(rounds.concat().iter().all(|answer| ["first 200", "bad 500", "fixed 200"].contains(&&**answer)));
    let mut fixed: Vec<_> =
        rounds.iter().map(|answers| answers.iter().filter(|each| *each == "fixed 200").count()).collect();
    fixed.sort();
    fixed.dedup();
    assert_eq!(fixed, [0, 1, 2, 3, 4, 5]);
    let on_the_deployment = format!("Deployment {}", space.get("deployment/web")["metadata"]["uid"].as_str().unwrap());
    let halts = halts(&space);
    assert!(halts.lines().count() == 2 && halts.lines().all(|halt| halt.starts_with(&on_the_deployment)), "{halts}");
}

/// It has no probe, and exits while `/v/key` is `crash`.
pub fn crasher(name: &str, volume: Value) -> Value {
    let mut pod = pod(name, &[volume]);
    let script = r#"trap exit TERM; while read -r key </v/key; [ "$key" != crash ]; do sleep 0.5; done; exit 1"#;
    pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
    pod
}

pub fn edit(space: &Namespace, value: &str) {
    space.apply(&[config_map("app", json!({"key": value}))]);
}

/// By pod, for those that run.
pub fn keys(space: &Namespace) -> BTreeMap<String, String> {
    pods(space).iter().filter_map(|pod| Some((name(pod).into(), Running::of(pod)?.read("v/key")?))).collect()
}

pub fn hold(space: &Namespace, wanted: &[&str]) {
    let sorted = || {
        let mut keys = Vec::from_iter(keys(space).into_values());
        keys.sort();
        keys
    };
    eventually(&format!("the pods to hold {wanted:?}"), || when(sorted(), |keys| keys == wanted));
}

#[test]
#[ignore = "needs the cluster"]
fn a_pod_with_no_owner_and_no_probe_starts_again_on_its_old_content_and_can_be_made_to_take_any_since_1_30() {
    let space = Namespace::relayed("lone-rollout");
    wait_for_webhooks();
    edit(&space, "one");
    let mut web = pod(
        "web",
        &[volume("v", json!({"configMap": "app", "rollout": "settle: 8s", "reload": "signal: {container: app}"}))],
    );
    let script = "load() { ! grep crash /v/key || exit 1; }; trap exit TERM; trap load HUP; load; sleep infinity & while :; do wait; done";
    web["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
    space.start(&[web]);
    space.condition("web", "Current");
    edit(&space, "crash");
    space.condition("web", "RolledBack");
    hold(&space, &["one"]);
    assert!(eventually("the event", || when(halts(&space), |halts| !halts.is_empty())).starts_with("Pod "));
    // The reload that ended the container is not held against the content that is back.
    edit(&space, "one");
    space.condition("web", "Current");
    edit(&space, "two");
    space.kubectl(&["annotate", "pod/web", "projector.csi/rollout=skip"]);
    User::editor(&space).wait("pod/web").unwrap();
    hold(&space, &["two"]);
}

#[test]
#[ignore = "needs the cluster"]
fn the_two_replica_sets_of_a_paused_deployment_take_turns_together_and_no_other_namespace_can_join_since_1_30() {
    let space = Namespace::new("two-sets");
    wait_for_webhooks();
    let user = User::editor(&space);
    edit(&space, "one");
    let mut web = deployment(&annotated(crasher("web", from_config_map("v", "app")), "v", "rollout: {settle: 5s}"));
    // The new ReplicaSet's first pod never counts as available, so both sets stay.
    web["spec"]["strategy"] = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
    space.apply(&[web.clone()]);
    space.kubectl(&["rollout", "status", "deployment/web"]);
    web["spec"]["minReadySeconds"] = json!(500);
    web["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "SECOND", "value": "set"}]);
    space.apply(&[web]);
    hold(&space, &["one"; 2]);
    for (pod, _) in keys(&space) {
        user.wait(&format!("pod/{pod} --settle 0s")).unwrap();
    }

    // It is never Ready, and has the labels and the owner's name of the first pod.
    let first = pods(&space).remove(0);
    let other = Namespace::relayed("two-sets-other");
    let mut set = deployment(&pod("", &[volume("v", json!({"configMap": "app", "rollout": ""}))]));
    set["kind"] = json!("ReplicaSet");
    set["metadata"]["name"] = first["metadata"]["ownerReferences"][0]["name"].clone();
    set["spec"]["template"]["metadata"]["labels"] = first["metadata"]["labels"].clone();
    other.apply(&[set]);
    eventually("the other record", || other.try_get("configrollout/deployment-web"));

    edit(&space, "two");
    hold(&space, &["one", "two"]);
    let old = keys(&space).into_iter().find(|(_, key)| key == "one").unwrap().0;
    space.condition(&old, "Held: volume \"v-live\": the change waits for the pod to be replaced");
    space.kubectl(&["rollout", "pause", "deployment/web"]);
    user.wait("deployment/web --settle 0s").unwrap();
    edit(&space, "three");
    hold(&space, &["three", "two"]);
    let waits = || pods(&space).iter().any(|pod| pod.to_string().contains("its turn: pod"));
    eventually("one to wait for the other", || when(waits(), |waits| *waits));
    hold(&space, &["three"; 2]);
}

#[test]
#[ignore = "needs the cluster"]
fn the_controller_can_write_only_its_own_condition_and_only_to_labelled_pods_since_1_30() {
    let space = Namespace::new("confined-controller");
    for (name, labels) in [("labelled", json!({"projector.csi/rollout": "true"})), ("plain", json!({}))] {
        let mut pod = pod(name, &[]);
        pod["metadata"]["labels"] = labels;
        pod["spec"]["schedulerName"] = json!("none");
        space.apply(&[pod]);
    }
    // kubectl's own patch would first read the pod.
    let script = r#"curl -sk -X PATCH -H "Authorization: Bearer $0" -H 'Content-Type: application/strategic-merge-patch+json' \
        -d "$2" -w ' %{http_code}' "https://10.96.0.1/api/v1/namespaces/confined-controller/pods/$1/status""#;
    let token = kubectl(&["-n", "csi-projector", "create", "token", "csi-projector-controller"]);
    let patch = |pod, patch: Value| cluster(&["run", "sh", "-c", script, token.trim(), pod, &patch.to_string()]);
    let condition = |name| json!({"status": {"conditions": [{"type": name, "status": "True"}]}});
    assert!(patch("labelled", condition("projector.csi/Assignment")).ends_with(" 200"));
    for (pod, change) in [
        ("plain", condition("projector.csi/Assignment")),
        ("labelled", condition("Ready")),
        ("labelled", condition("projector.csi/Revision")),
        ("labelled", json!({"status": {"podIP": "10.244.0.9", "podIPs": [{"ip": "10.244.0.9"}]}})),
        ("labelled", json!({"metadata": {"labels": {"app": "other"}}})),
    ] {
        let answer = patch(pod, change);
        assert!(answer.contains("the controller may"), "{answer}");
    }
}
