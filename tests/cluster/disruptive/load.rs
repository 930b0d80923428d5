//! Promise 1 under the real kubelet.

use serde_json::json;

use crate::support::*;

#[test]
#[ignore = "needs the cluster"]
fn a_hundred_pods_started_at_once_each_get_their_own_content() {
    let space = Namespace::relayed("hundred");
    wait_for_driver();
    let names: Vec<_> = (0..100).map(|i| format!("p{i}")).collect();
    space.apply(&names.iter().map(|name| config_map(name, json!({"key": name}))).collect::<Vec<_>>());
    space
        .apply(&names.iter().map(|name| pod(name, &[volume("files", json!({"configMap": name}))])).collect::<Vec<_>>());
    let phases = || space.list("pods?fieldSelector=status.phase%3DRunning").len();
    eventually("all to run", || when(phases(), |running| *running == 100));
    for pod in &space.list("pods") {
        assert_eq!(Running::of(pod).unwrap().read("files/key").unwrap(), pod["metadata"]["name"]);
    }
    assert_eq!(space.kubectl(&["get", "events", "--field-selector=reason=FailedMount"]), "");
    space.kubectl(&["delete", "--raw", "/api/v1/namespaces/hundred/pods"]);
    eventually("every volume to go", || when(traces(), Vec::is_empty));
}
