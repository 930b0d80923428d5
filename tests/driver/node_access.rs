//! The kubelet's kubeconfig, and `from` across a restart.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tonic::Code;

use crate::{api::DRIVER_TOKEN, fixture::*};

fn kubeconfig(user: Value) -> String {
    let context = json!({"name": "it", "context": {"cluster": "it", "user": "it"}});
    json!({"current-context": "it", "contexts": [context], "users": [{"name": "it", "user": user}]}).to_string()
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_kubeconfig_that_cannot_be_used_stops_the_start_with_the_fix_and_quotes_no_key() {
    let mut driver = Driver::new().await;
    driver.kill();
    let path = driver.root().join("kubelet.conf");
    for (text, fix) in [
        (
            kubeconfig(json!({"exec": {"command": "aws"}})),
            "exec plugin or an auth provider, which the driver does not run",
        ),
        (kubeconfig(json!({"client-certificate": "/absent.pem", "client-key": "/absent.pem"})), "nodeAccess.hostPaths"),
        (kubeconfig(json!({"client-certificate-data": "hunter2!"})), "is not base64"),
        (kubeconfig(json!({"client-certificate-data": "aHVudGVyMg=="})), "not a pair in PEM"),
        (kubeconfig(json!({})), "neither a client certificate nor a token"),
        ("users: hunter2".into(), "is not a kubeconfig"),
    ] {
        fs::write(&path, text).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_csi-projector"));
        command
            .args(["serve", "--node-name=node1", "--kubelet-root"])
            .arg(driver.root())
            .arg("--node-kubeconfig")
            .arg(&path);
        let output = command.env("KUBECONFIG", driver.root().join("kubeconfig")).output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && log.contains(fix) && !log.contains("hunter2"), "{log}");
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn from_is_read_as_the_node_and_followed_after_a_restart() {
    let mut driver = Driver::impatient().await;
    let nodes_token = driver.api.state().mint("nodes", "node1", "", "");
    let path = driver.root().join("kubelet.conf");
    fs::write(&path, kubeconfig(json!({"token": nodes_token}))).unwrap();
    driver.flags.push(format!("--node-kubeconfig={}", path.display()));
    driver.kill();
    driver.api.state().forbidden.insert("shop/default".into());

    let pod = driver.pod("shop", "web");
    let built_in = json!({"name": "b", "projected": {"sources": [{"secret": {"name": "db"}}]}});
    let object =
        json!({"metadata": {"uid": pod.uid}, "spec": {"serviceAccountName": "default", "volumes": [built_in]}});
    driver.api.state().put("pods", "shop", "web", object);
    driver.secret("shop", "db", json!({"key": "one"}));
    driver.secret("shop", "other", json!({"key": "hunter2"}));
    driver.api.state().asked.clear();
    driver.start().await;
    driver.publish(&pod, "v", json!({"from": "b"})).await.unwrap();
    assert_eq!(pod.files("v"), json!({"key": "one"}));
    assert_refused(driver.publish(&pod, "w", json!({"from": "c"})).await, Code::InvalidArgument, "did you mean \"b\"?");
    assert_refused(
        driver.publish(&pod, "w", json!({"from": "b", "secret": "other"})).await,
        Code::PermissionDenied,
        "\"other\"",
    );

    driver.kill();
    driver.secret("shop", "db", json!({"key": "two"}));
    driver.start().await;
    pod.sees("v/key", "two").await;
    for ask in &driver.api.state().asked {
        let is_in_pods_spec = ask.name.as_deref() != Some("other");
        assert_ne!(ask.token, DRIVER_TOKEN, "{ask:?}");
        assert_eq!(ask.token == nodes_token, is_in_pods_spec, "{ask:?}");
    }
}
