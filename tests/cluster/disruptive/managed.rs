//! What GKE, OpenShift and virtual nodes ask of the chart, as far as a plain API server can show it.

use serde_json::{Value, json};

use super::servers::ApiServer;
use crate::support::*;

const DAEMON_SET: [&str; 3] = ["--namespace=csi-projector", "daemonset", "csi-projector"];

fn daemon_set() -> Value {
    serde_json::from_str(&kubectl(&[&["get", "-o", "json"], &DAEMON_SET[..]].concat())).unwrap()
}

#[test]
#[ignore = "needs the cluster"]
fn where_critical_pods_need_a_quota_the_chart_has_one() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let version = "apiserver.config.k8s.io/v1";
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical", "system-cluster-critical"]});
    let quota = json!({"apiVersion": version, "kind": "ResourceQuotaConfiguration", "limitedResources": [{"resource": "pods", "matchScopes": [scope]}]});
    let admission = json!({"apiVersion": version, "kind": "AdmissionConfiguration", "plugins": [{"name": "ResourceQuota", "configuration": quota}]});
    std::fs::write(&file, admission.to_string()).unwrap();
    let _server = ApiServer::with(&["--admission-control-config-file", file.path().to_str().unwrap()]);

    let mut critical = pod("critical", &[]);
    critical["spec"]["priorityClassName"] = json!("system-node-critical");
    let refusal = Namespace::new("no-quota").try_apply(&[critical]).unwrap_err();
    assert!(refusal.contains("insufficient quota to match these scopes"), "{refusal}");

    kubectl(&["-n", "csi-projector", "delete", "pods", "--all"]);
    wait_for_driver();
    wait_for_webhooks();
}

#[test]
#[ignore = "needs the cluster"]
fn on_openshift_the_driver_may_use_the_privileged_scc_and_no_other() {
    let may_use = |scc: &str, namespace: &str| {
        let attributes = json!({"group": "security.openshift.io", "resource": "securitycontextconstraints", "name": scc, "verb": "use", "namespace": namespace});
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {"user": DRIVER_ACCOUNT, "resourceAttributes": attributes}});
        try_kubectl(&["create", "-f", "-", "-o", "jsonpath={.status.allowed}"], &review.to_string()).unwrap() == "true"
    };
    assert!(!may_use("privileged", "csi-projector"));

    let name = "securitycontextconstraints.security.openshift.io";
    let api = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name},
        "spec": {
            "group": "security.openshift.io", "scope": "Cluster",
            "names": {"plural": "securitycontextconstraints", "kind": "SecurityContextConstraints"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}],
        },
    });
    try_kubectl(&["create", "-f", "-"], &api.to_string()).unwrap();
    eventually("the API", || when(kubectl(&["api-versions"]), |all| all.contains("security.openshift.io/v1")));
    install(&[]);
    let rights =
        [may_use("privileged", "csi-projector"), may_use("anyuid", "csi-projector"), may_use("privileged", "default")];
    let annotations = daemon_set()["spec"]["template"]["metadata"]["annotations"].take();
    kubectl(&["delete", "crd", name]);
    install(&["--set", "openShift.scc=false"]);

    assert_eq!(rights, [true, false, false]);
    assert_eq!(
        annotations,
        json!({"openshift.io/required-scc": "privileged", "cluster-autoscaler.kubernetes.io/enable-ds-eviction": "false"})
    );
    let profile = "security.openshift.io/csi-ephemeral-volume-profile=restricted";
    assert!(kubectl(&["get", "csidriver", "-l", profile]).contains(DRIVER));
}

#[test]
#[ignore = "needs the cluster"]
fn virtual_nodes_get_no_driver_pod_and_stall_no_upgrade() {
    let nodes = [
        ("fargate", json!({"eks.amazonaws.com/compute-type": "fargate"})),
        ("virtual", json!({"type": "virtual-kubelet"})),
        ("hybrid", json!({"eks.amazonaws.com/compute-type": "hybrid"})),
    ];
    for (name, mut labels) in nodes {
        labels["kubernetes.io/os"] = json!("linux");
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}});
        try_kubectl(&["create", "-f", "-"], &node.to_string()).unwrap();
    }
    // The last is a real kind of node, and its pod shows that the controller has seen all three.
    let places = || kubectl(&["-n", "csi-projector", "get", "pods", "-o", "jsonpath={..matchFields[0].values[0]}"]);
    let places = eventually("a pod for the real node", || when(places(), |places| places.contains("hybrid")));
    kubectl(&["delete", "node", "hybrid"]);
    let pods = kubectl(&["-n", "csi-projector", "get", "pods", DRIVER_PODS, "-o", "name"]);
    for other in pods.lines().filter(|pod| !pod.ends_with(&driver_pod())) {
        kubectl(&["-n", "csi-projector", "delete", other, "--force", "--ignore-not-found"]);
    }
    install(&["--set", "log.level=info"]);
    kubectl(&["delete", "node", "fargate", "virtual"]);
    install(&[]);
    assert!(!places.contains("fargate") && !places.contains("virtual"), "{places}");
}
