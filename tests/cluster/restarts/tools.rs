//! Helm and kubectl apply the same manifests again and again, and know nothing of the controller's annotation.

use std::fs;

use super::*;

fn manifests(word: &str, checksum: &str) -> String {
    let mut pod = server();
    if !checksum.is_empty() {
        pod["metadata"]["annotations"]["checksum/config"] = json!(checksum);
    }
    format!("# A release\n---\n{}\n---\n{}\n", env(word), replicas(&pod, 1))
}

/// Each change makes one ReplicaSet, and applying it again makes none.
fn try_with(namespace: &str, apply: impl Fn(&Site, &str)) {
    let site = site_for(namespace, "deployment");
    for (word, checksum, count) in [("one", "", 1), ("two", "", 2), ("two", "", 2), ("three", "c", 3)] {
        apply(&site, &manifests(word, checksum));
        site.passes();
        site.serves("/", &[word]);
        assert_eq!(templates(&site), count, "{word}");
    }
}

fn helm_3() -> String {
    std::env::var("HELM_3").expect("HELM_3 names that program; hack/test sets it")
}

fn try_helm(namespace: &str, helm: &str, flags: &[&str]) {
    let chart = tempfile::tempdir().unwrap();
    fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}").unwrap();
    fs::create_dir(chart.path().join("templates")).unwrap();
    try_with(namespace, |_, manifests| {
        // Helm takes a document that starts with a brace for JSON, and that for all of the release.
        let manifests = manifests.replace("---\n", "---\n# An object\n").replace("}}", "} }").replace("}}", "} }");
        fs::write(chart.path().join("templates/all.yaml"), manifests).unwrap();
        let upgrade = ["run", helm, "-n", namespace, "upgrade", "--install", "web", chart.path().to_str().unwrap()];
        cluster(&[&upgrade, flags].concat());
    });
}

#[test]
#[ignore = "needs the cluster"]
fn helm_3_since_1_30() {
    try_helm("restart-helm-3", &helm_3(), &[]);
}

#[test]
#[ignore = "needs the cluster"]
fn helm_3_with_force_since_1_30() {
    try_helm("restart-helm-force", &helm_3(), &["--force"]);
}

#[test]
#[ignore = "needs the cluster"]
fn helm_4_since_1_30() {
    try_helm("restart-helm-4", "helm", &[]);
}

#[test]
#[ignore = "needs the cluster"]
fn client_side_apply_since_1_30() {
    try_with("restart-apply", |site, manifests| {
        drop(site.space.try_kubectl(&["apply", "-f", "-"], manifests).unwrap())
    });
}

#[test]
#[ignore = "needs the cluster"]
fn server_side_apply_since_1_30() {
    try_with("restart-server-side", |site, manifests| {
        site.space.try_kubectl(&["apply", "--server-side", "-f", "-"], manifests).unwrap();
    });
}

#[test]
#[ignore = "needs the cluster"]
fn kubectl_replace_brings_back_no_old_value_and_rollout_undo_still_does_since_1_30() {
    let workload = stateful(&server(), 1);
    let site = start("restart-replace", std::slice::from_ref(&workload));
    let generation = || site.space.get("statefulset/web")["metadata"]["generation"].take();
    let replace_changes_nothing = |word| {
        site.passes();
        let before = generation();
        site.space.try_kubectl(&["replace", "-f", "-"], &workload.to_string()).unwrap();
        assert_eq!(generation(), before);
        site.serves("/", &[word]);
    };
    set(&site, "two");
    site.space.kubectl(&["rollout", "restart", "statefulset/web"]);
    replace_changes_nothing("two");
    // As Flux does with what kubectl has set.
    let before = generation();
    let removal =
        r#"{"spec": {"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": null}}}}}"#;
    site.space.kubectl(&["patch", "statefulset/web", "--field-manager=kustomize-controller", "-p", removal]);
    assert_eq!(generation(), before);
    set(&site, "three");
    replace_changes_nothing("three");
    site.space.kubectl(&["rollout", "undo", "statefulset/web"]);
    site.serves("/", &["two"]);
}
