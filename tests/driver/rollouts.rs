//! The driver's part in a rollout, with the test as the kubelet and the controller.

use std::{fs, os::unix::fs::MetadataExt};

use csi_projector::model::short_digest;
use serde_json::{Value, json};
use tonic::Code;

use crate::{fixture::*, node::Pod};

const FLAGS: [&str; 3] = ["--pod-condition", "--rollouts", "--publish-wait=2s"];

fn rolling(mut attributes: Value) -> Value {
    attributes["rollout"] = "".into();
    attributes
}

impl Driver {
    /// With these volumes in its spec. None is published.
    fn rolling_pod(&self, volumes: &[(&str, Value)]) -> Pod {
        // A real pod has its spec and label from the start, so the driver hears of none of the steps in between.
        self.api.state().lagging = true;
        let pod = self.pod_with(&Vec::from_iter(volumes.iter().map(|(name, _)| *name)));
        self.change(&pod, |pod| {
            pod["metadata"]["labels"] = json!({"projector.csi/rollout": "true"});
            pod["spec"]["securityContext"] = json!({"fsGroup": 2000});
            for (i, (_, attributes)) in volumes.iter().enumerate() {
                pod["spec"]["volumes"][i]["csi"]["volumeAttributes"] = attributes.clone();
            }
        });
        self.api.state().compact();
        self.api.state().lagging = false;
        pod
    }

    /// The same, started on what the sources hold, which is the stable revision 1.
    async fn stable_pod(&self, volumes: &[(&str, Value)]) -> Pod {
        let pod = self.rolling_pod(volumes);
        self.record(&pod, 1);
        self.assign(&pod, 1, Some(1), "Stable", "Current");
        for (name, attributes) in volumes {
            self.publish(&pod, name, attributes.clone()).await.unwrap();
        }
        self.condition(&pod, "Current", "").await;
        pod
    }

    /// Each of the namespace's objects, with its source's name.
    fn sources(&self) -> Vec<(String, Value)> {
        let of_kind = |(kind, plural)| {
            let objects = self.api.state().all(plural).into_iter().filter(|(namespace, ..)| namespace == "shop");
            objects.map(move |(_, name, object)| (format!("{kind}/shop/{name}"), object))
        };
        [("configMap", "configmaps"), ("secret", "secrets")].into_iter().flat_map(of_kind).collect()
    }

    /// Serves what the sources hold now as this revision.
    fn record(&self, pod: &Pod, number: u32) {
        let sources = self.sources();
        let entry = |(name, object): &(String, Value)| json!({"version": {"name": name, "version": object["metadata"]["resourceVersion"]}, "objects": 1});
        let index = json!({"podUid": pod.uid, "recordUid": "r", "sources": Vec::from_iter(sources.iter().map(entry))});
        let answer: String =
            [&index].into_iter().chain(sources.iter().map(|(_, it)| it)).map(|line| format!("{line}\n")).collect();
        for volume in ["v", "w"] {
            self.api.state().answers.insert(format!("/revisions/shop/web/{volume}/record/{number}"), answer.clone());
        }
    }

    /// Revision 1 is the stable one.
    fn assign(&self, pod: &Pod, serial: u32, revision: Option<u32>, role: &str, reason: &str) {
        self.assign_with(pod, json!({"serial": serial, "revision": revision, "role": role, "reason": reason, "start": 1, "isStartStable": true}));
    }

    fn assign_with(&self, pod: &Pod, mut assignment: Value) {
        let mark = |(name, object): (String, Value)| {
            short_digest(&format!("{name}@{} None", object["metadata"]["resourceVersion"].as_str().unwrap()))
        };
        assignment["about"] = self.sources().into_iter().map(mark).collect();
        (assignment["record"], assignment["recordUid"], assignment["message"]) =
            ("record".into(), "r".into(), "as told".into());
        let condition =
            json!({"type": "projector.csi/Assignment", "status": "True", "message": assignment.to_string()});
        let patch = json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}});
        self.api.state().patch_status(&pod.namespace, &pod.name, &patch);
    }

    /// Edits `app`, and puts the pod on trial with that as the revision with this number and serial.
    fn try_out(&self, pod: &Pod, number: u32, data: Value) {
        self.config_map("shop", "app", data);
        self.record(pod, number);
        self.assign(pod, number, Some(number), "Trial", "Pending");
    }

    async fn reports(&self, pod: &Pod, serial: u32, stage: &str) -> Value {
        let report = || {
            let [condition] = self.conditions(pod, ["Revision"]);
            let report: Value = serde_json::from_str(condition["message"].as_str().unwrap_or("null")).unwrap();
            when(report, |report| condition["reason"] == stage && report["serial"] == serial)
        };
        eventually(&format!("the stage {stage}"), report).await
    }
}

async fn start() -> Driver {
    let driver = Driver::with(&FLAGS).await;
    driver.config_map("shop", "app", json!({"key": "one"}));
    driver
}

#[tokio::test]
#[ignore = "needs root"]
async fn it_is_refused_where_no_revision_could_come() {
    let driver = start().await;
    let pod = driver.pod_with(&["v"]);
    let fix = "kubectl -n shop label pod web projector.csi/rollout=true";
    assert_refused(driver.publish(&pod, "v", rolling(app())).await, Code::FailedPrecondition, fix);
    let driver = Driver::new().await;
    let outcome = driver.publish(&driver.pod_with(&["v"]), "v", rolling(app())).await;
    assert_refused(outcome, Code::FailedPrecondition, "controller.rollouts");
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_volume_starts_on_the_stable_revision_or_not_at_all_whatever_the_pod_was_trying() {
    let driver = start().await;
    let pod = driver.rolling_pod(&[("v", rolling(app()))]);
    let publish = || driver.publish(&pod, "v", rolling(app()));
    assert_refused(publish().await, Code::Unavailable, "has not assigned one yet");
    driver.assign(&pod, 1, Some(1), "Stable", "Current");
    assert_refused(publish().await, Code::Unavailable, "cannot get revision 1");
    driver.record(&pod, 1);
    driver.api.state().delete("configmaps", "shop", "app");
    assert_refused(publish().await, Code::NotFound, "not found");

    driver.try_out(&pod, 2, json!({"key": "two"}));
    publish().await.unwrap();
    assert_eq!(driver.reports(&pod, 2, "Loaded").await["revision"], 1);
    assert_eq!(pod.read("v/key").unwrap(), "one");
    driver.assign(&pod, 3, Some(2), "Trial", "Pending");
    pod.sees("v/key", "two").await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_pods_volumes_wait_change_and_go_back_together_while_one_without_rollout_waits_for_nothing() {
    let driver = start().await;
    driver.secret("shop", "db", json!({"key": "hunter2"}));
    let checked = rolling(json!({"configMap": "app", "validate": "syntax: {path: key, format: yaml}"}));
    let pod = driver.stable_pod(&[("v", checked), ("w", rolling(json!({"secret": "db"}))), ("x", app())]).await;
    let keys = || ["v/key", "w/key"].map(|path| pod.read(path).unwrap());
    driver.secret("shop", "db", json!({"key": "hunter3"}));
    driver.condition(&pod, "Held", "the driver's controller").await;
    driver.try_out(&pod, 2, json!({"key": "["}));
    driver.reports(&pod, 2, "Invalid").await;
    pod.sees("x/key", "[").await;
    assert_eq!(keys(), ["one", "hunter2"]);

    driver.try_out(&pod, 3, json!({"key": "two"}));
    assert_eq!(driver.reports(&pod, 3, "Loaded").await["revision"], 3);
    assert_eq!(keys(), ["two", "hunter3"]);
    driver.condition(&pod, "Pending", "as told").await;

    // It has had the way back all along.
    driver.api.state().answers.retain(|path, _| !path.starts_with("/revisions"));
    driver.assign(&pod, 4, Some(1), "Returning", "RolledBack");
    driver.condition(&pod, "RolledBack", "as told").await;
    eventually("both", || when(keys(), |keys| keys == &["one", "hunter2"])).await;
    for volume in ["v", "w", "x"] {
        driver.unpublish(&pod, volume).await.unwrap();
    }
    driver.leaves_nothing().await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_stable_content_outlives_the_driver_and_its_source_in_every_layout() {
    for updates in ["atomic", "perFile", "inPlace"] {
        let mut driver = start().await;
        driver.config_map("shop", "app", json!({"key": "one", "other": ""}));
        let sources =
            "[{configMap: {name: app}}, {configMap: {name: app, items: [{key: key, path: a/b, mode: 0400}]}}]";
        let pod = driver.stable_pod(&[("v", rolling(json!({"sources": sources, "updates": updates})))]).await;
        let look = || {
            let rights = |path| fs::metadata(pod.target("v").join(path)).map(|it| (it.mode(), it.uid(), it.gid())).ok();
            (pod.files("v"), ["key", "a", "a/b"].map(rights))
        };
        let good = look();
        driver.kill();
        driver.try_out(&pod, 2, json!({"key": "two", "new": "file"}));
        driver.start().await;
        driver.reports(&pod, 2, "Loaded").await;
        assert_eq!(pod.files("v"), json!({"key": "two", "a/b": "two", "new": "file"}));
        driver.api.state().delete("configmaps", "shop", "app");
        driver.kill();
        driver.assign(&pod, 3, Some(1), "Returning", "RolledBack");
        driver.start().await;
        eventually("the good content", || when(look(), |now| *now == good)).await;
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_death_at_any_step_of_a_rollback_ends_with_the_stable_content() {
    let mut driver = start().await;
    let attributes = rolling(json!({"configMap": "app", "updates": "perFile"}));
    let mut faults = Faults::new("kill", 2);
    loop {
        driver.config_map("shop", "app", json!({"key": "one"}));
        let pod = driver.stable_pod(&[("v", attributes.clone())]).await;
        driver.try_out(&pod, 2, json!({"key": "two"}));
        driver.reports(&pod, 2, "Loaded").await;
        let Some(name) = faults.arm(&driver) else { break };
        driver.assign(&pod, 3, Some(1), "Returning", "RolledBack");
        let is_done =
            || driver.conditions(&pod, ["Revision"])[0]["message"].as_str().unwrap().contains(r#""revision":1"#);
        if faults.wait(&driver, is_done).await {
            driver.exit().await;
            driver.disarm();
            driver.start().await;
        }
        driver.disarm();
        driver.reaches(&pod, "v", "rolledBack").await;
        eventually(&name, || when(pod.files("v"), |files| *files == json!({"key": "one"}))).await;
        driver.unpublish(&pod, "v").await.unwrap();
        driver.delete(&pod);
        driver.leaves_nothing().await;
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_full_budget_fails_no_trial_and_stops_no_rollback() {
    let driver = Driver::with(&[&FLAGS[..], &["--node-budget=4Mi"]].concat()).await;
    let large = "x".repeat(300 << 10);
    driver.config_map("shop", "app", json!({"key": large}));
    let pod = driver.stable_pod(&[("v", rolling(app()))]).await;
    driver.config_map("other", "app", json!({"key": "y".repeat(40 << 10)}));
    let other = driver.pod("other", "web");
    let fill = async || {
        let mut count = 0;
        while driver.publish(&other, &format!("v{count}"), app()).await.is_ok() {
            count += 1;
        }
        count
    };
    let count = fill().await;
    driver.try_out(&pod, 2, json!({"key": "z".repeat(300 << 10)}));
    driver.condition(&pod, "Stale", "--node-budget").await;
    driver.reports(&pod, 2, "Loading").await;

    for volume in 0..count {
        driver.unpublish(&other, &format!("v{volume}")).await.unwrap();
    }
    driver.try_out(&pod, 3, json!({"key": "small"}));
    driver.reports(&pod, 3, "Loaded").await;
    fill().await;
    driver.assign(&pod, 4, Some(1), "Returning", "RolledBack");
    eventually("the good content", || when(pod.read("v/key").unwrap() == large, |is_back| *is_back)).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn with_no_stable_revision_a_pod_keeps_its_files_and_gets_them_back_after_a_trial() {
    let mut driver = start().await;
    let pod = driver.stable_pod(&[("v", rolling(app()))]).await;
    let assign = |driver: &Driver, serial: u32, revision: Option<u32>, role: &str, start: Option<u32>| {
        driver.assign_with(
            &pod,
            json!({"serial": serial, "revision": revision, "role": role, "reason": "Held", "start": start}),
        );
    };
    assign(&driver, 2, None, "Kept", Some(1));
    assert_eq!(driver.reports(&pod, 2, "Loaded").await["revision"], 1, "it has those very files");
    driver.config_map("shop", "app", json!({"key": "two"}));
    driver.record(&pod, 2);
    assign(&driver, 3, None, "Kept", Some(2));
    assert_eq!(driver.reports(&pod, 3, "Loaded").await["revision"], Value::Null);
    assert_eq!(pod.read("v/key").unwrap(), "one");
    assign(&driver, 4, Some(2), "Trial", Some(2));
    pod.sees("v/key", "two").await;
    driver.restart().await;
    assign(&driver, 5, None, "Returning", None);
    pod.sees("v/key", "one").await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_pods_own_data_needs_no_turn_and_neither_does_a_pod_that_skips() {
    let driver = start().await;
    let sources = "[{downwardAPI: {items: [{path: tier, fieldRef: {fieldPath: \"metadata.labels['tier']\"}}]}}]";
    let pod = driver.stable_pod(&[("v", rolling(json!({"configMap": "app", "sources": sources})))]).await;
    driver.config_map("shop", "app", json!({"key": "two"}));
    driver.change(&pod, |pod| pod["metadata"]["labels"]["tier"] = json!("gold"));
    pod.has("v", json!({"key": "one", "tier": "gold"})).await;
    driver.change(&pod, |pod| pod["metadata"]["labels"] = json!({}));
    driver.condition(&pod, "Held", "takes the label projector.csi/rollout").await;
    driver.change(&pod, |pod| pod["metadata"]["annotations"] = json!({"projector.csi/rollout": "skip"}));
    pod.sees("v/key", "two").await;
    driver.condition(&pod, "Current", "").await;
    // The controller has heard of none of this, so its word is older than the files.
    driver.change(&pod, |pod| pod["metadata"]["annotations"] = json!({}));
    driver.condition(&pod, "Held", "").await;
    assert_eq!(pod.read("v/key").unwrap(), "two");
}
