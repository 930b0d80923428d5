//! The controller itself: when it is down, its certificate, and other webhooks beside it.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{
    adoption::{Team, annotated, deployment, from_config_map, mounted},
    node_access::pod_with,
    relay::{adopted, controller_addresses},
    support::*,
};

const NAME: &str = "csi-projector-controller";

fn in_release(args: &[&str]) -> String {
    kubectl(&[&["-n", "csi-projector"], args].concat())
}

/// Each replica's certificate.
fn served() -> Vec<String> {
    let fetch = r#"openssl s_client -connect "$0:10250" </dev/null 2>/dev/null | openssl x509"#;
    controller_addresses()
        .iter()
        .flat_map(|address| command("hack/cluster", &["run", "sh", "-c", fetch, address], ""))
        .collect()
}

#[test]
#[ignore = "needs the cluster"]
fn while_it_is_down_only_annotated_pods_are_refused_only_relayed_ones_are_stale_and_its_own_come_back() {
    let team = Team::new(Namespace::new("webhook-down").label("adopt=true"));
    let web = pod("web", &[from_config_map("v", "app")]);
    team.apply(&[config_map("app", json!({"key": "one"})), web.clone()]).unwrap();
    let running = team.0.running("web");
    let granted = Namespace::granted("webhook-down-granted");
    let with_grant = |name| pod_with(name, json!({"from": "b"}), &[from_config_map("b", "app")]);
    let independent = granted.start(&[config_map("app", json!({"key": "one"})), with_grant("web")]);
    // The chart's own pods must start, even with this label and with annotations that ask for adoption.
    kubectl(&["label", "namespace", "csi-projector", "projector.csi/adopt=true"]);
    let _reinstall = Reinstall;
    let wish = r"podAnnotations.volume\.projector\.csi/pods=x";
    install(&["--set", "controller.replicas=0", "--set", wish, "--set", &format!("controller.{wish}")]);

    let mut other = web;
    other["metadata"]["name"] = json!("other");
    let wishing = annotated(other.clone(), "v", "");
    eventually("a refusal", || {
        when(team.admit(&wishing), |answer| answer.as_ref().is_err_and(|why| why.contains("no endpoints"))).map(drop)
    });
    assert_eq!(mounted(&team.admit(&other).unwrap()), ["v"]);
    team.admit(&pod("by-hand", &[volume("v", json!({"configmap": "app"}))])).unwrap();
    team.admit(&deployment(&wishing)).unwrap();
    let in_system = |namespace| {
        let args = ["-n", namespace, "create", "--dry-run=server", "-o", "json", "-f", "-"];
        mounted(&serde_json::from_str(&try_kubectl(&args, &wishing.to_string()).unwrap()).unwrap()).concat()
    };
    assert_eq!(["kube-system", "csi-projector"].map(in_system), ["v"; 2]);
    team.apply(&[config_map("app", json!({"key": "two"}))]).unwrap();
    team.0.event("web", "a NetworkPolicy probably");
    granted.apply(&[config_map("app", json!({"key": "two"}))]);
    independent.sees("v/key", "two");
    assert_eq!(granted.start(&[with_grant("new")]).read("v/key").unwrap(), "two");
    assert!(!granted.kubectl(&["get", "events"]).contains("VolumeStale"));

    install(&["--set", &format!("controller.{wish}")]);
    wait_for_webhooks();
    running.sees("v/key", "two");
    assert_eq!(["kube-system", "csi-projector"].map(in_system), ["v-live"; 2]);
    kubectl(&["label", "namespace", "csi-projector", "projector.csi/adopt-"]);
}

#[test]
#[ignore = "needs the cluster"]
fn its_certificate_is_renewed_with_no_refusal_and_made_anew_if_it_is_lost() {
    let team = Team::new(Namespace::new("renewal"));
    let web = annotated(pod("web", &[from_config_map("v", "app")]), "v", "");
    let stored = || -> Value {
        let text = in_release(&["get", "secret", NAME, "-o", r"jsonpath={.data.certificates\.json}"]);
        serde_json::from_slice(&STANDARD.decode(text).unwrap()).unwrap()
    };
    let store = |certificates: &Value| {
        let patch = json!({"stringData": {"certificates.json": certificates.to_string()}});
        try_kubectl(&["-n", "csi-projector", "patch", "secret", NAME, "--patch-file=/dev/stdin"], &patch.to_string())
            .unwrap();
    };
    let mut aged = stored();
    aged[0]["madeAt"] = json!(jiff::Timestamp::now() - jiff::SignedDuration::from_hours(61 * 24));
    store(&aged);
    let new = eventually("a second certificate", || stored()[1]["certificate"].as_str().map(String::from).ok_or(()));
    eventually("both replicas to serve it", || {
        assert_eq!(mounted(&team.admit(&web).unwrap()), ["v-live"]);
        when(served(), |served| *served == [new.as_str(); 2])
    });
    let bundle =
        kubectl(&["get", "mutatingwebhookconfiguration", NAME, "-o", "jsonpath={.webhooks[0].clientConfig.caBundle}"]);
    assert!(String::from_utf8(STANDARD.decode(bundle).unwrap()).unwrap().ends_with(&new));
    assert!(
        !in_release(&["logs", "--tail=-1", &format!("--selector=app.kubernetes.io/name={NAME}")]).contains("PRIVATE")
    );

    store(&json!("spoilt"));
    eventually("a fresh certificate", || when(served(), |served| served.len() == 2 && !served.contains(&new)));
    wait_for_webhooks();
}

#[test]
#[ignore = "needs the cluster"]
fn it_runs_again_after_a_later_webhook_has_changed_the_pod() {
    let team = Team::new(Namespace::new("reinvoked"));
    // This copy of the label's webhook stands in for an injector: it runs after ours, and adds a volume.
    let mut later: Value =
        serde_json::from_str(&kubectl(&["get", "mutatingwebhookconfiguration", NAME, "-o", "json"])).unwrap();
    later["metadata"] = json!({"name": "zz-later"});
    let is_labels = |webhook: &&mut Value| webhook["name"] == "labelled.projector.csi.webhook";
    let mut webhook = later["webhooks"].as_array_mut().unwrap().iter_mut().find(is_labels).unwrap().take();
    webhook["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": "reinvoked"}});
    webhook["reinvocationPolicy"] = json!("Never");
    later["webhooks"] = json!([webhook]);
    try_kubectl(&["create", "-f", "-"], &later.to_string()).unwrap();
    let web = pod("web", &[from_config_map("v", "app"), from_config_map("w", "app")]);
    eventually("the later webhook", || when(team.admit(&web).unwrap(), |pod| mounted(pod) == ["v-live", "w-live"]));
    let admitted = team.admit(&annotated(web.clone(), "v", "updates: perFile"));
    // The volume `w-live` is there only after the later webhook, and is no built-in one.
    let refusal = team.admit(&annotated(web, "w-live", ""));
    kubectl(&["delete", "mutatingwebhookconfiguration", "zz-later"]);

    let admitted = admitted.unwrap();
    assert_eq!(mounted(&admitted), ["v-live", "w-live"]);
    assert_eq!(admitted["spec"]["volumes"][2]["csi"]["volumeAttributes"], json!({"from": "v", "updates": "perFile"}));
    assert_eq!(admitted["spec"]["volumes"].as_array().unwrap().len(), 4);
    let refusal = refusal.unwrap_err();
    assert!(refusal.contains("\"annotated.projector.csi.webhook\" denied"), "{refusal}");
}

#[test]
#[ignore = "needs the cluster"]
fn without_its_secret_new_replicas_both_serve_until_the_chart_restores_it() {
    let team = Team::new(Namespace::new("no-secret"));
    let reinstall = Reinstall;
    in_release(&["delete", "secret", NAME]);
    let selector = format!("--selector=app.kubernetes.io/name={NAME}");
    in_release(&["delete", "pods", &selector]);
    wait_for_webhooks();
    let bundle =
        kubectl(&["get", "mutatingwebhookconfiguration", NAME, "-o", "jsonpath={.webhooks[0].clientConfig.caBundle}"]);
    let bundle = String::from_utf8(STANDARD.decode(bundle).unwrap()).unwrap();
    let own = served();
    assert!(own.len() == 2 && own.iter().all(|certificate| bundle.contains(certificate)));
    let web = annotated(pod("web", &[from_config_map("v", "app")]), "v", "");
    assert_eq!(mounted(&team.admit(&web).unwrap()), ["v-live"]);
    assert_eq!(team.0.start(&[secret("db", json!({"key": "one"})), adopted("relayed")]).read("b/key").unwrap(), "one");
    drop(reinstall);
    eventually("one stored certificate", || when(served(), |now| now.len() == 2 && now[0] == now[1]));
    wait_for_webhooks();
}

#[test]
#[ignore = "needs the cluster"]
fn a_label_on_the_lease_ends_no_leadership_since_1_30() {
    let lease =
        || serde_json::from_str::<Value>(&in_release(&["get", "lease", NAME, "-o", "jsonpath={.spec}"])).unwrap();
    let renewed = || {
        let before = lease()["renewTime"].take();
        eventually("a renewal", || when(lease(), |now| now["renewTime"] != before && now["holderIdentity"].is_string()))
    };
    wait_for_webhooks();
    eventually("a leader", || when(controller_metric("rollout_leader"), |leaders| *leaders == 1.0));
    let before = renewed();
    in_release(&["label", "--overwrite", "lease", NAME, &format!("a={}", fastrand::u32(..))]);
    assert_eq!(renewed()["acquireTime"], before["acquireTime"]);
}
