//! What a pod gets by the right of its node.

use serde_json::{Value, json};

use crate::{adoption::from_config_map, support::*};

/// It mounts only ours.
pub fn pod_with(name: &str, ours: Value, unmounted: &[Value]) -> Value {
    let mut pod = pod(name, &[volume("v", ours)]);
    pod["spec"]["volumes"].as_array_mut().unwrap().extend_from_slice(unmounted);
    pod
}

pub fn from_secret(name: &str) -> Value {
    json!({"name": "b", "secret": {"secretName": name}})
}

#[test]
#[ignore = "needs the cluster"]
fn a_pod_gets_only_what_its_own_volumes_name_even_if_the_driver_holds_more() {
    let space = Namespace::new("as-node");
    let elsewhere = Namespace::new("as-node-elsewhere");
    let db = json!({"secret": "db"});
    let owner =
        space.start(&[secret("db", json!({"key": "one"})), pod_with("owner", db.clone(), &[from_secret("db")])]);
    assert_eq!(owner.read("v/key").unwrap(), "one");

    let mut pull = pod_with("pull", db.clone(), &[]);
    pull["spec"]["imagePullSecrets"] = json!([{"name": "db"}]);
    let mut env = pod_with("env", db.clone(), &[]);
    env["spec"]["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "db"}}]);
    let credential =
        json!({"name": "b", "csi": {"driver": "other.example.com", "nodePublishSecretRef": {"name": "db"}}});
    let pods = [
        pod_with("neighbour", db.clone(), &[]),
        pull,
        env,
        pod_with("credential", db.clone(), &[credential]),
        pod_with("other-kind", db, &[from_config_map("b", "db")]),
        pod_with("selector", json!({"sources": "- secret: {selector: {}}"}), &[from_secret("db")]),
    ];
    space.apply(&pods);
    let across = json!({"sources": "- secret: {name: db, namespace: as-node}"});
    elsewhere.apply(&[pod_with("across", across, &[from_secret("db")])]);
    let refused = r#"service account "default" may not list and watch it"#;
    for pod in &pods {
        space.event(pod["metadata"]["name"].as_str().unwrap(), refused);
    }
    elsewhere.event("across", refused);
    space.event("neighbour", "Give the pod a volume with `secret: {secretName: db}`");
    space.apply(&[secret("db", json!({"key": "two"}))]);
    owner.sees("v/key", "two");
}
