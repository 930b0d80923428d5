//! `rollout` while the driver, the controller and the API server restart.

use serde_json::{Value, json};

use crate::{
    adoption::{annotated, deployment, from_config_map},
    rollouts::{crasher, edit, hold, keys, pods},
    support::*,
};

#[test]
#[ignore = "needs the cluster"]
fn a_trial_outlasts_the_driver_the_leader_and_the_api_server_and_its_pods_deletion_passes_the_turn_on_since_1_30() {
    let space = Namespace::new("rollout-faults");
    wait_for_webhooks();
    edit(&space, "one");
    let mut web = deployment(&annotated(crasher("web", from_config_map("v", "app")), "v", "rollout: {settle: 1h}"));
    web["kind"] = json!("StatefulSet");
    web["spec"]["replicas"] = json!(3);
    web["spec"]["podManagementPolicy"] = json!("Parallel");
    web["spec"]["serviceName"] = json!("web");
    space.apply(&[web]);
    space.kubectl(&["rollout", "status", "statefulset/web"]);
    edit(&space, "two");
    hold(&space, &["one", "one", "two"]);

    kill_driver();
    kill_controllers();
    cluster(&["stop", "apiserver"]);
    cluster(&["start", "apiserver"]);
    wait_for_driver();
    // This takes a new leader, which must find the trial and give no other turn.
    edit(&space, "three");
    let waits = |pod: &Value| {
        let conditions = pod["status"]["conditions"].as_array().unwrap();
        let message =
            |name: &str| conditions.iter().find(|each| each["type"] == name).map(|each| each["message"].to_string());
        let version = space.get("configmap/app")["metadata"]["resourceVersion"].take();
        message("projector.csi/Current").is_some_and(|message| message.contains("is on trial"))
            && message("projector.csi/Versions").is_some_and(|message| message.contains(version.as_str().unwrap()))
    };
    eventually("two pods to wait", || when(pods(&space).iter().filter(|pod| waits(pod)).count(), |count| *count == 2));
    hold(&space, &["one", "one", "two"]);

    // Its successor starts on the latest content.
    let (on_trial, _) = keys(&space).into_iter().find(|(_, key)| key == "two").unwrap();
    space.kubectl(&["delete", "pod", &on_trial]);
    hold(&space, &["one", "three", "three"]);
    wait_for_webhooks();
}
