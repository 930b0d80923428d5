//! `validate` across a restart of the driver.

use serde_json::json;

use crate::{
    support::*,
    validate::{IDLE, self_checking},
};

#[test]
#[ignore = "needs the cluster"]
fn a_refusal_outlasts_restarts_while_a_container_that_is_down_gets_its_fix_since_1_30() {
    let space = Namespace::relayed("validate-restarts");
    let mut web = self_checking("web", IDLE, "configMap", "");
    // The pod goes on, with that container down for good.
    web["spec"]["restartPolicy"] = json!("Never");
    web["spec"]["containers"]
        .as_array_mut()
        .unwrap()
        .push(pod("other", &[json!({"name": "v"})])["spec"]["containers"][0].take());
    web["spec"]["containers"][1]["name"] = json!("other");
    space.start(&[config_map("app", json!({"check": "first"})), web]);
    let held = || space.kubectl(&["exec", "web", "-c", "other", "--", "cat", "/v/check"]);
    space.apply(&[config_map("app", json!({"check": "false"}))]);
    space.condition("web", "Invalid");

    let _ = space.exec("web", "kill 1");
    eventually("the container to end", || when(space.exec("web", "true"), Result::is_err)).unwrap_err();
    kill_driver();
    let version = space.kubectl(&["label", "configmap/app", "a=b", "-o", "jsonpath={.metadata.resourceVersion}"]);
    eventually("the new version", || {
        when(space.get("pod/web").to_string(), |pod| pod.contains(&format!("app@{version}")))
    });
    space.condition("web", "Invalid");
    assert_eq!(held(), "first");

    space.apply(&[config_map("app", json!({"check": "exit 1"}))]);
    space.condition("web", "Current");
    assert_eq!(held(), "exit 1");
    wait_for_driver();
}
