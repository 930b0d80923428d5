//! The driver's part in a rollout, with the test as the kubelet and the controller.

use std::{fs, os::unix::fs::MetadataExt};

use serde_json::{Value, json};
use tonic::Code;

use crate::{
    fixture::*,
    node::{Pod, children},
};

/// No trial passes by itself.
const FOR_EVER: &str = "settle: 1h";
const FLAGS: [&str; 2] = ["--pod-condition", "--rollouts"];

fn rolling(rollout: &str, more: Value) -> Value {
    let mut attributes = more;
    attributes["rollout"] = rollout.into();
    attributes
}

impl Driver {
    /// A Ready pod with these volumes, published and current.
    async fn rolling_pod(&self, volumes: &[(&str, Value)]) -> Pod {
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
        self.set_ready(&pod, true);
        self.api.state().compact();
        self.api.state().lagging = false;
        for (name, attributes) in volumes {
            self.publish(&pod, name, attributes.clone()).await.unwrap();
        }
        self.stage(&pod, "Steady").await;
        self.condition(&pod, "Current", "").await;
        pod
    }

    fn set_condition(&self, pod: &Pod, condition: Value) {
        let patch = json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}});
        self.api.state().patch_status(&pod.namespace, &pod.name, &patch);
    }

    pub fn set_ready(&self, pod: &Pod, is_ready: bool) {
        self.set_condition(pod, json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }}));
    }

    fn report(&self, pod: &Pod) -> Value {
        let [trial] = self.conditions(pod, ["Trial"]);
        serde_json::from_str(trial["message"].as_str().unwrap_or("null")).unwrap()
    }

    async fn stage(&self, pod: &Pod, stage: &str) -> Value {
        eventually(&format!("the stage {stage}"), || when(self.report(pod), |report| report["stage"] == stage)).await
    }

    fn grant(&self, pod: &Pod, ticket: &Value) {
        let message = json!({"answer": [ticket, "Granted"]}).to_string();
        self.set_condition(pod, json!({"type": "projector.csi/Turn", "status": "True", "message": message}));
    }

    async fn give_turn(&self, pod: &Pod) {
        self.grant(pod, &self.stage(pod, "Asking").await["ticket"]);
    }

    fn copies(&self) -> usize {
        let files = children(&self.plugin_dir().join("tokens"));
        files.iter().filter(|path| path.extension().is_some_and(|extension| extension == "good")).count()
    }
}

async fn start() -> Driver {
    let driver = Driver::with(&FLAGS).await;
    driver.config_map("shop", "app", json!({"key": "one"}));
    driver
}

#[tokio::test]
#[ignore = "needs root"]
async fn it_is_refused_where_no_turn_could_come() {
    let driver = start().await;
    let pod = driver.pod_with(&["v"]);
    let fix = "kubectl -n shop label pod web projector.csi/rollout=true";
    assert_refused(driver.publish(&pod, "v", rolling("", app())).await, Code::FailedPrecondition, fix);
    let driver = Driver::new().await;
    let outcome = driver.publish(&driver.pod_with(&["v"]), "v", rolling("", app())).await;
    assert_refused(outcome, Code::FailedPrecondition, "controller.rollouts");
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_pods_volumes_wait_change_and_go_back_together_while_one_without_rollout_waits_for_nothing() {
    let driver = start().await;
    driver.secret("shop", "db", json!({"key": "hunter2"}));
    let checked = rolling(FOR_EVER, json!({"configMap": "app", "validate": "syntax: {path: key, format: yaml}"}));
    let pod = driver.rolling_pod(&[("v", checked), ("w", rolling("", json!({"secret": "db"}))), ("x", app())]).await;
    let keys = || ["v/key", "w/key"].map(|path| pod.read(path).unwrap());
    driver.config_map("shop", "app", json!({"key": "["}));
    driver.secret("shop", "db", json!({"key": "hunter3"}));
    driver.condition(&pod, "Invalid", "").await;
    assert_eq!(driver.report(&pod)["stage"], "Steady");

    driver.config_map("shop", "app", json!({"key": "two"}));
    pod.sees("x/key", "two").await;
    driver.condition(&pod, "Held", "check the driver's controller").await;
    assert_eq!(keys(), ["one", "hunter2"]);
    driver.give_turn(&pod).await;
    eventually("both", || when(keys(), |keys| keys == &["two", "hunter3"])).await;
    driver.condition(&pod, "Pending", "on trial").await;

    driver.set_ready(&pod, false);
    driver.condition(&pod, "RolledBack", "pod web failed its trial: it stopped being Ready").await;
    eventually("both", || when(keys(), |keys| keys == &["one", "hunter2"])).await;
    driver.event("RolledBack", "it stopped being Ready").await;
    eventually("the copies to go", || when(driver.copies(), |copies| *copies == 0)).await;
    driver.config_map("shop", "app", json!({"key": "one"}));
    driver.secret("shop", "db", json!({"key": "hunter2"}));
    driver.condition(&pod, "Current", "").await;
    for volume in ["v", "w", "x"] {
        driver.unpublish(&pod, volume).await.unwrap();
    }
    driver.leaves_nothing().await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_last_good_content_outlives_the_driver_and_its_source_in_every_layout() {
    for updates in ["atomic", "perFile", "inPlace"] {
        let mut driver = start().await;
        driver.config_map("shop", "app", json!({"key": "one", "other": ""}));
        let sources =
            "[{configMap: {name: app}}, {configMap: {name: app, items: [{key: key, path: a/b, mode: 0400}]}}]";
        let pod =
            driver.rolling_pod(&[("v", rolling(FOR_EVER, json!({"sources": sources, "updates": updates})))]).await;
        let look = || {
            let rights = |path| fs::metadata(pod.target("v").join(path)).map(|it| (it.mode(), it.uid(), it.gid())).ok();
            (pod.files("v"), ["key", "a", "a/b"].map(rights))
        };
        let good = look();
        // The copy is then made from the volume itself.
        driver.kill();
        driver.config_map("shop", "app", json!({"key": "two", "new": "file"}));
        driver.start().await;
        driver.give_turn(&pod).await;
        pod.sees("v/a/b", "two").await;
        pod.sees("v/key", "two").await;
        driver.api.state().delete("configmaps", "shop", "app");
        driver.restart().await;
        driver.condition(&pod, "Stale", "not found").await;
        assert_eq!(pod.read("v/key").unwrap(), "two");
        driver.set_ready(&pod, false);
        eventually("the good content", || when(look(), |now| *now == good)).await;

        driver.restart().await;
        driver.config_map("shop", "app", json!({"key": "two", "new": "file"}));
        driver.condition(&pod, "RolledBack", "").await;
        assert_eq!(look(), good);
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_death_at_any_step_of_a_rollback_ends_with_the_good_content_and_a_halt() {
    let mut driver = start().await;
    let attributes = rolling(FOR_EVER, json!({"configMap": "app", "updates": "perFile"}));
    let mut faults = Faults::new("kill", 8);
    loop {
        driver.config_map("shop", "app", json!({"key": "one"}));
        let pod = driver.rolling_pod(&[("v", attributes.clone())]).await;
        driver.config_map("shop", "app", json!({"key": "two"}));
        driver.give_turn(&pod).await;
        pod.sees("v/key", "two").await;
        let Some(name) = faults.arm(&driver) else { break };
        driver.set_ready(&pod, false);
        let is_done = || pod.read("v/key").unwrap() == "one" && driver.copies() == 0;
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
async fn no_trial_passes_on_a_readiness_that_the_watch_has_not_taken_back_yet() {
    let driver = start().await;
    let pod = driver.rolling_pod(&[("v", rolling("settle: 3s", app()))]).await;
    driver.config_map("shop", "app", json!({"key": "two"}));
    driver.give_turn(&pod).await;
    pod.sees("v/key", "two").await;
    driver.condition(&pod, "Pending", "on trial").await;
    driver.api.state().lagging = true;
    driver.api.state().conflicts = 0;
    driver.set_ready(&pod, false);
    eventually("a pass to be refused", || when(driver.api.state().conflicts, |conflicts| *conflicts > 0)).await;
    driver.api.state().lagging = false;
    pod.sees("v/key", "one").await;

    driver.config_map("shop", "app", json!({"key": "three"}));
    pod.sees("v/key", "three").await;
    driver.set_ready(&pod, true);
    driver.condition(&pod, "Current", "").await;
    eventually("the copy to go", || when(driver.copies(), |copies| *copies == 0)).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn without_room_for_a_way_back_it_asks_for_no_turn_and_a_full_budget_stops_no_rollback() {
    let driver = Driver::with(&[FLAGS[0], FLAGS[1], "--node-budget=4Mi"]).await;
    let large = "x".repeat(400 << 10);
    driver.config_map("shop", "app", json!({"key": large}));
    let pod = driver.rolling_pod(&[("v", rolling(FOR_EVER, app()))]).await;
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
    driver.config_map("shop", "app", json!({"key": "small"}));
    driver.condition(&pod, "Stale", "--node-budget").await;
    assert_eq!(driver.report(&pod)["stage"], "Steady");

    for volume in 0..count {
        driver.unpublish(&other, &format!("v{volume}")).await.unwrap();
    }
    driver.give_turn(&pod).await;
    pod.sees("v/key", "small").await;
    fill().await;
    driver.set_ready(&pod, false);
    eventually("the good content", || when(pod.read("v/key").unwrap().len(), |length| *length == large.len())).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_pods_own_data_needs_no_turn_and_neither_does_a_pod_that_skips() {
    let driver = start().await;
    let sources = "[{downwardAPI: {items: [{path: tier, fieldRef: {fieldPath: \"metadata.labels['tier']\"}}]}}]";
    let pod = driver.rolling_pod(&[("v", rolling(FOR_EVER, json!({"configMap": "app", "sources": sources})))]).await;
    driver.change(&pod, |pod| pod["metadata"]["labels"]["tier"] = json!("gold"));
    pod.sees("v/tier", "gold").await;
    driver.config_map("shop", "app", json!({"key": "two"}));
    driver.change(&pod, |pod| pod["metadata"]["labels"] = json!({}));
    driver.condition(&pod, "Held", "takes the label projector.csi/rollout").await;
    driver.change(&pod, |pod| pod["metadata"]["annotations"] = json!({"projector.csi/rollout": "skip"}));
    pod.sees("v/key", "two").await;
    driver.condition(&pod, "Current", "").await;
}
