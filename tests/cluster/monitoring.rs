//! What a platform team sees: metrics in a real Prometheus, `status`, and the kubelet's volume statistics.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const FILES: &str = "charts/csi-projector/files";

/// Stopped on drop.
struct Prometheus(String);

impl Prometheus {
    fn start(dir: &std::path::Path) -> Self {
        let address =
            kubectl(&["-n", "csi-projector", "get", "pods", DRIVER_PODS, "-o", "jsonpath={.items[0].status.podIP}"]);
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [format!("{PROJECT}/{FILES}/alerts.yaml")],
            "scrape_configs": [{"job_name": "driver", "static_configs": [{"targets": [format!("{address}:9809")]}]}],
        });
        fs::write(dir.join("prometheus.yml"), config.to_string()).unwrap();
        let script = r#"cd "$0"; prometheus --config.file prometheus.yml --storage.tsdb.path data \
            --web.listen-address 127.0.0.1:9090 </dev/null >log 2>&1 & echo $!"#;
        Self(cluster(&["run", "sh", "-ec", script, dir.to_str().unwrap()]).trim().into())
    }

    fn get(&self, path: &str) -> Result<Value, String> {
        let page = command(
            "hack/cluster",
            &["run", "busybox", "wget", "-qO-", &format!("http://127.0.0.1:9090/api/v1/{path}")],
            "",
        )?;
        Ok(serde_json::from_str::<Value>(&page).unwrap()["data"].take())
    }

    fn query(&self, query: &str) -> Result<Vec<Value>, String> {
        let data = self
            .get(&format!("query?query={}", form_urlencoded::byte_serialize(query.as_bytes()).collect::<String>()))?;
        Ok(data["result"].as_array().unwrap().clone())
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        cluster(&["run", "kill", "-9", &self.0]);
    }
}

#[test]
#[ignore = "needs the cluster"]
fn the_alert_rules_pass_promtool() {
    assert!(cluster(&["run", "promtool", "check", "rules", &format!("{FILES}/alerts.yaml")]).contains("9 rules found"));
    assert!(cluster(&["run", "promtool", "test", "rules", "tests/cluster/alerts.yaml"]).contains("SUCCESS"));
}

#[test]
#[ignore = "needs the cluster"]
fn prometheus_answers_every_query_of_the_dashboard_and_sees_a_stale_volume() {
    let space = Namespace::granted("prometheus");
    let dir = tempfile::tempdir().unwrap();
    let prometheus = Prometheus::start(dir.path());
    eventually("a scrape", || {
        when(prometheus.query("up == 1")?.len(), |targets| *targets == 1).map_err(|_| "none".to_owned())
    });
    let web = space
        .start(&[config_map("app", json!({"key": "one"})), pod("web", &[volume("v", json!({"configMap": "app"}))])]);
    space.apply(&[config_map("app", json!({"key": "two"}))]);
    web.sees("v/key", "two");
    space.kubectl(&["delete", "configmap", "app"]);

    let dashboard: Value =
        serde_json::from_slice(&fs::read(format!("{PROJECT}/{FILES}/dashboard.json")).unwrap()).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries: Vec<_> = targets
        .map(|target| target["expr"].as_str().unwrap().replace("$instance", ".*").replace("$__rate_interval", "5m"))
        .collect();
    assert!(queries.len() > 10);
    for query in queries.iter().map(String::as_str).chain(["ALERTS{alertname='CsiProjectorStaleVolumes'}"]) {
        let is_positive = |sample: &Value| sample["value"][1].as_str().unwrap().parse::<f64>().unwrap() > 0.0;
        eventually(query, || when(prometheus.query(query).unwrap(), |samples| samples.iter().any(is_positive)));
    }
    let rules = prometheus.get("rules").unwrap();
    assert!(rules["groups"][0]["rules"].as_array().unwrap().iter().all(|rule| rule["health"] == "ok"), "{rules}");
}

#[test]
#[ignore = "needs the cluster"]
fn status_and_the_kubelets_statistics_show_a_volume() {
    let space = Namespace::relayed("status");
    let web = pod("measured", &[volume("v", json!({"secret": "db"}))]);
    space.start(&[secret("db", json!({"key": "hunter2"})), web]);
    let version = space.get("secret/db")["metadata"]["resourceVersion"].take();
    let table = kubectl(&["-n", "csi-projector", "exec", "daemonset/csi-projector", "--", "csi-projector", "status"]);
    let row: Vec<_> =
        table.lines().find(|line| line.starts_with("status/measured")).unwrap().split_whitespace().collect();
    assert_eq!(
        [row[1], row[2], row[4], row[5]],
        ["v", "Current", &format!("secret/status/db@{}", version.as_str().unwrap()), "-"]
    );

    eventually("the kubelet to measure the volume", || {
        let summary: Value =
            serde_json::from_str(&kubectl(&["get", "--raw", "/api/v1/nodes/node1/proxy/stats/summary"])).unwrap();
        let pod = summary["pods"].as_array().unwrap().iter().find(|pod| pod["podRef"]["name"] == "measured");
        when(pod.map(|pod| pod["volume"][0]["usedBytes"].clone()), |used| *used == Some(json!(4096)))
    });
}
