//! Promise 2: no pod starts without its data.

use futures_util::future::join_all;
use serde_json::json;
use tonic::Code;

use crate::{api::Fault, fixture::*};

const FAULTS: [(Fault, Code); 7] = [
    (Fault::Status(401), Code::Unauthenticated),
    (Fault::Status(403), Code::PermissionDenied),
    (Fault::Status(404), Code::NotFound),
    (Fault::Status(429), Code::Unavailable),
    (Fault::Status(500), Code::Unavailable),
    (Fault::Hang, Code::Unavailable),
    (Fault::Cut, Code::Unavailable),
];

/// Publishes a healthy source and then `source`, while every request for `plural` meets the fault.
async fn check(plural: &'static str, source: String, forgives_404: bool) {
    let attempt = async |(fault, code): (Fault, Code)| {
        // Long enough for the driver's own watches to report their fault.
        let mut driver = Driver::with(&["--publish-wait=8s"]).await;
        let pod = driver.pod("shop", "web");
        let attributes = json!({"configMap": "fine", "sources": source});
        driver.config_map("shop", "fine", json!({"fine": ""}));
        if matches!(plural, "configmaps" | "secrets") {
            driver.api.state().put_data(plural, "shop", "it", json!({"key": "hunter2"}));
        }
        driver.api.state().rule =
            Some(Box::new(move |ask| (ask.plural == plural && ask.name.as_deref() != Some("fine")).then_some(fault)));
        driver.restart().await;
        let outcome = driver.publish(&pod, "v", attributes).await;
        if forgives_404 && code == Code::NotFound {
            outcome.unwrap();
            assert_eq!(pod.files("v"), json!({"fine": ""}));
        } else {
            assert_eq!(outcome.map_err(|status| status.code()), Err(code), "{fault:?} on {source}");
            assert!(driver.traces().is_empty(), "{fault:?} on {source}");
            driver.watches(0).await;
        }
    };
    join_all(FAULTS.map(attempt)).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_failed_fetch_of_an_object_fails_the_mount_and_optional_forgives_only_404() {
    let kinds = [("configmaps", "configMap"), ("secrets", "secret")];
    let cases = kinds.into_iter().flat_map(|kind| [(kind, false), (kind, true)]);
    join_all(cases.map(|((plural, kind), optional)| {
        check(plural, format!("- {kind}: {{name: it, optional: {optional}}}"), optional)
    }))
    .await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_failed_fetch_of_the_pod_or_node_fails_the_mount() {
    let item = |item: &str| format!("- downwardAPI: {{items: [{{path: f, {item}}}]}}");
    tokio::join!(
        check("pods", item("fieldRef: {fieldPath: metadata.name}"), false),
        check("nodes", item("resourceFieldRef: {containerName: app, resource: limits.cpu}"), false),
    );
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_late_grant_or_a_passing_fault_costs_no_failed_mount() {
    let driver = Driver::new().await;
    driver.config_map("shop", "app", json!({"key": "one"}));
    let faults = [
        Fault::Status(403),
        Fault::Status(403),
        Fault::Cut,
        Fault::Status(403),
        Fault::Status(429),
        Fault::Status(500),
    ];
    let mut faults = faults.into_iter();
    driver.api.state().rule = Some(Box::new(move |ask| if ask.plural == "configmaps" { faults.next() } else { None }));
    let pod = driver.pod("shop", "web");
    driver.publish(&pod, "v", app()).await.unwrap();
    assert_eq!(pod.files("v"), json!({"key": "one"}));
    assert!(driver.asked("configmaps") >= 7);
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_late_object_or_key_costs_no_failed_mount() {
    let driver = Driver::new().await;
    let pod = driver.pod("shop", "web");
    let publish = tokio::spawn(driver.publish(
        &pod,
        "v",
        json!({"sources": "- configMap: {name: app, items: [{key: b, path: b}]}"}),
    ));
    driver.watches(1).await;
    driver.config_map("shop", "app", json!({"a": ""}));
    assert!(!pod.target("v").exists());
    driver.config_map("shop", "app", json!({"b": "late"}));
    publish.await.unwrap().unwrap();
    assert_eq!(pod.files("v"), json!({"b": "late"}));
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_last_good_content_outlives_its_object() {
    let driver = Driver::new().await;
    let pod = driver.usual_pod().await;
    driver.api.state().delete("configmaps", "shop", "app");
    driver
        .event(
            "VolumeStale",
            r#"volume "v" keeps its last good content: configMap "app" in namespace "shop" not found"#,
        )
        .await;
    driver.publish(&pod, "v", app()).await.unwrap();
    assert_eq!(pod.files("v"), json!({"key": "one"}));
    driver.config_map("shop", "app", json!({"key": "two"}));
    driver.event("VolumeRecovered", "").await;
    assert_eq!(pod.files("v"), json!({"key": "two"}));
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_failed_fetch_of_a_trust_bundle_fails_the_mount_even_if_optional() {
    // Here a 404 means that the cluster has no such API, not that the bundle is absent.
    check("clustertrustbundles", "- clusterTrustBundle: {name: it, path: f, optional: true}".into(), false).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_failed_fetch_fails_the_mount_for_each_added_source() {
    tokio::join!(
        check("configmaps", "- configMap: {selector: {matchLabels: {board: x}}, namespaces: ['*']}".into(), false),
        check("secrets", "- template: {path: f, text: '', inputs: {a: {secret: {name: it}}}}".into(), false),
        check("nodes", "- node: {items: [{path: f, fieldRef: {fieldPath: metadata.name}}]}".into(), false),
    );
}
