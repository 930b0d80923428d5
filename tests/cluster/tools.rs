//! The commands for people, with Helm, Kustomize and a real API server.

use std::fs;

use serde_json::json;

use crate::support::*;

pub const BINARY: &str = env!("CARGO_BIN_EXE_csi-projector");

fn workload(volume: serde_json::Value) -> String {
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": pod("web", &[volume])["spec"]});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": template}}).to_string()
}

#[test]
#[ignore = "needs the cluster"]
fn a_chart_installed_through_the_post_renderer_runs_on_the_driver() {
    let space = Namespace::new("post-renderer");
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir_all(dir.path().join("chart/templates")).unwrap();
    fs::write(dir.path().join("chart/Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}").unwrap();
    fs::write(
        dir.path().join("chart/values.yaml"),
        format!(
            "objects: [{}, {}]",
            config_map("app", json!({"key": "one"})),
            workload(json!({"name": "v", "configMap": {"name": "app"}}))
        ),
    )
    .unwrap();
    fs::write(
        dir.path().join("chart/templates/all.yaml"),
        "{{ range .Values.objects }}\n---\n{{ toYaml . }}\n{{ end }}",
    )
    .unwrap();
    let script = r#"export PATH=$PATH:${1%/*} HELM_DATA_HOME=$0/helm
        helm plugin install integrations/helm/csi-projector
        helm install web "$0/chart" -n post-renderer --post-renderer csi-projector --wait"#;
    cluster(&["run", "sh", "-ec", script, dir.path().to_str().unwrap(), BINARY]);
    let pod = &space.get("pods")["items"][0];
    assert_eq!(pod["spec"]["volumes"][0]["csi"]["driver"], DRIVER);
    assert_eq!(Running::of(pod).unwrap().read("v/key").unwrap(), "one");
}

#[test]
#[ignore = "needs the cluster"]
fn kustomize_carries_generated_names_into_the_attributes() {
    let dir = tempfile::tempdir().unwrap();
    let generator = json!([{"name": "app", "literals": ["a=b"]}]);
    let kustomization = json!({"resources": ["web.json"], "configurations": ["names.yaml"], "configMapGenerator": generator, "secretGenerator": generator});
    fs::write(dir.path().join("kustomization.yaml"), kustomization.to_string()).unwrap();
    fs::write(dir.path().join("web.json"), workload(volume("v", json!({"configMap": "app", "secret": "app"}))))
        .unwrap();
    fs::copy(format!("{PROJECT}/integrations/kustomize/name-reference.yaml"), dir.path().join("names.yaml")).unwrap();
    let built = csi_projector::manifest::parse(&kubectl(&["kustomize", dir.path().to_str().unwrap()])).unwrap();
    let [config_map, secret, web] = &built.iter().map(csi_projector::manifest::to_json).collect::<Vec<_>>()[..] else {
        panic!()
    };
    assert_ne!(config_map["metadata"]["name"], "app");
    let attributes = &web["spec"]["template"]["spec"]["volumes"][0]["csi"]["volumeAttributes"];
    assert_eq!(*attributes, json!({"configMap": config_map["metadata"]["name"], "secret": secret["metadata"]["name"]}));
}

#[test]
#[ignore = "needs the cluster"]
fn render_takes_from_the_cluster_what_the_files_lack() {
    let space = Namespace::new("render");
    space.apply(&[config_map("app", json!({"key": "from the cluster"}))]);
    let cpus = "- downwardAPI: {items: [{path: cpus, resourceFieldRef: {containerName: app, resource: limits.cpu}}]}";
    let manifest = workload(volume("v", json!({"configMap": "app", "sources": cpus})));
    let tree =
        command("hack/cluster", &["run", BINARY, "render", "-n", "render", "--node", "node1", "-"], &manifest).unwrap();
    let cpus = kubectl(&["get", "node", "node1", "-o", "jsonpath={.status.allocatable.cpu}"]);
    assert!(tree.contains("| from the cluster\n") && tree.contains(&format!("| {cpus}\n")), "{tree}");
}
