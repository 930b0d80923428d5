//! The real API server, started as other clusters start theirs.

use serde_json::json;

use crate::support::*;

/// An API server with more flags. The usual one comes back on drop.
pub struct ApiServer;

impl ApiServer {
    pub fn with(flags: &[&str]) -> Self {
        cluster(&["stop", "apiserver"]);
        cluster(&[&["start", "apiserver"], flags].concat());
        Self
    }
}

impl Drop for ApiServer {
    fn drop(&mut self) {
        std::mem::forget(Self::with(&[]));
    }
}

fn start(space: &Namespace, name: &str) -> Running {
    space.start(&[config_map("app", json!({"key": name})), pod(name, &[volume("v", json!({"configMap": "app"}))])])
}

#[test]
#[ignore = "needs the cluster"]
fn without_http_2_volumes_mount_and_follow_since_1_31() {
    let space = Namespace::granted("http-1");
    let before = start(&space, "before");
    let _server = ApiServer::with(&["--disable-http2-serving"]);
    let after = start(&space, "after");
    space.apply(&[
        config_map("app", json!({"key": "edited"})),
        pod("denied", &[volume("v", json!({"sources": "- secret: {name: x, namespace: default}"}))]),
    ]);
    before.sees("v/key", "edited");
    after.sees("v/key", "edited");
    space.event("denied", "Grant it with");
    assert!(driver_log().contains("does not offer HTTP/2"));
}

#[test]
#[ignore = "needs the cluster"]
fn with_trust_bundles_off_the_advice_is_to_turn_them_on() {
    let space = Namespace::new("bundles-off");
    let version = if minor_version() < 33 { "v1alpha1" } else { "v1beta1" };
    let _server = ApiServer::with(&[
        "--feature-gates=ClusterTrustBundle=false,ClusterTrustBundleProjection=false",
        &format!("--runtime-config=certificates.k8s.io/{version}=false"),
    ]);
    // A cluster that never had the feature lacks this. The usual server makes it again.
    kubectl(&["delete", "clusterrolebinding", "system:cluster-trust-bundle-discovery"]);
    space.apply(&[pod(
        "web",
        &[volume("v", json!({"sources": "- clusterTrustBundle: {name: roots, path: roots.pem}"}))],
    )]);
    space.event("web", "Turn on its ClusterTrustBundle feature gate");
    assert!(!space.events("web").contains("Grant it"), "{}", space.events("web"));
}

#[test]
#[ignore = "needs the cluster"]
fn the_drivers_start_reads_no_other_nodes_pods_from_etcd() {
    let space = Namespace::granted("elsewhere");
    let web = start(&space, "web");
    let unscheduled = |i| {
        let mut pod = pod(&format!("p{i}"), &[]);
        pod["spec"]["schedulingGates"] = json!([{"name": "example.com/never"}]);
        pod
    };
    space.apply(&(0..50).map(unscheduled).collect::<Vec<_>>());
    let fetched = || -> f64 {
        let metrics = kubectl(&["get", "--raw", "/metrics"]);
        let is_wanted =
            |line: &&str| line.starts_with("apiserver_storage_list_fetched_objects_total") && line.contains("pods\"");
        metrics.lines().filter(is_wanted).map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    let before = fetched();
    kill_driver();
    space.apply(&[config_map("app", json!({"key": "two"}))]);
    web.sees("v/key", "two");
    let by_the_driver = fetched() - before;
    // This cluster's etcd is too old for a list with no version to come from the cache, so this shows that the count works.
    kubectl(&["get", "--raw", "/api/v1/pods?fieldSelector=spec.nodeName%3Dnode1"]);
    assert!(by_the_driver < 50.0 && fetched() - before >= 50.0, "{by_the_driver}");
}
