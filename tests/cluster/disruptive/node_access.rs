//! Reading as the node: the kubelet's certificate, and the two other modes.

use std::{fs, os::unix::fs::symlink, time::SystemTime};

use rcgen::{CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use serde_json::{Value, json};

use crate::{
    access::driver_may,
    adoption::{Team, annotated, from_config_map, mounted},
    node_access::{from_secret, pod_with},
    support::*,
};

/// Issues node1 a certificate that ends after `seconds`, and turns the link in `dir` to it, as a kubelet does.
fn rotate(dir: &str, number: u32, seconds: u64) {
    let name = |parts: &[(DnType, &str)]| {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name = DistinguishedName::new();
        parts.iter().for_each(|(kind, text)| parameters.distinguished_name.push(kind.clone(), *text));
        parameters
    };
    let authority = fs::read_to_string(cluster_dir().join("ca.key")).unwrap();
    let authority = Issuer::new(name(&[(DnType::CommonName, "cluster-ca")]), KeyPair::from_pem(&authority).unwrap());
    let mut parameters = name(&[(DnType::OrganizationName, "system:nodes"), (DnType::CommonName, "system:node:node1")]);
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    parameters.not_after = (SystemTime::now() + std::time::Duration::from_secs(seconds)).into();
    let key = KeyPair::generate().unwrap();
    let file = format!("{dir}/pki/{number}.pem");
    fs::create_dir_all(on_node1(&format!("{dir}/pki"))).unwrap();
    fs::write(on_node1(&file), parameters.signed_by(&key, &authority).unwrap().pem() + &key.serialize_pem()).unwrap();
    symlink(&file, on_node1(&format!("{dir}/pki/new"))).unwrap();
    fs::rename(on_node1(&format!("{dir}/pki/new")), on_node1(&format!("{dir}/pki/current.pem"))).unwrap();
}

#[test]
#[ignore = "needs the cluster"]
fn a_rotated_certificate_is_followed_past_the_old_ones_end_whatever_server_the_kubeconfig_names() {
    let space = Namespace::new("rotation");
    let dir = "/var/lib/rotating";
    rotate(dir, 1, 3600);
    let current = format!("{dir}/pki/current.pem");
    let kubeconfig = json!({
        "current-context": "it", "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": "https://127.0.0.1:6444", "certificate-authority": "/not/mounted"}}],
        "users": [{"name": "it", "user": {"client-certificate": current, "client-key": current}}],
    });
    fs::write(on_node1(&format!("{dir}/kubelet.conf")), kubeconfig.to_string()).unwrap();
    let _reinstall = Reinstall;
    install(&["--set", &format!("nodeAccess.kubeconfig={dir}/kubelet.conf,nodeAccess.hostPaths={{{dir}/pki/}}")]);
    let may = |(verb, what)| driver_may(verb, what, "--all-namespaces");
    assert_eq!([("list", "pods"), ("list", "nodes"), ("list", "secrets")].map(may), [false; 3]);
    assert!(!driver_may("patch", "pods", "--subresource=status"));
    rotate(dir, 2, 25);
    kill_driver();
    let with_from = |name| pod_with(name, json!({"from": "b"}), &[from_secret("db")]);
    let web = space.start(&[secret("db", json!({"key": "one"})), with_from("web")]);
    rotate(dir, 3, 3600);
    fs::remove_file(on_node1(&format!("{dir}/pki/2.pem"))).unwrap();

    let refusals = || {
        driver_metric(r#"api_requests_total{verb="watch",code="401"}"#)
            .or(driver_metric(r#"api_requests_total{verb="list",code="401"}"#))
    };
    eventually("the old certificate to be refused", || refusals().ok_or(()));
    space.apply(&[secret("db", json!({"key": "two"}))]);
    web.sees("v/key", "two");
    assert_eq!(space.start(&[with_from("later")]).read("v/key").unwrap(), "two");
    let events = space.kubectl(&["get", "events"]);
    space.apply(&[pod_with("neighbour", json!({"secret": "db"}), &[])]);
    space.event("neighbour", r#"service account "default" may not"#);
    assert!(!events.contains("VolumeStale") && !events.contains("node's credentials"), "{events}");
    let written = fs::write(on_node1(&format!("/proc/{}/root{dir}/pki/new", driver_pid().unwrap())), "");
    assert_eq!(written.unwrap_err().kind(), std::io::ErrorKind::ReadOnlyFilesystem);
}

/// Before 1.36 there is only plain impersonation, which adds no group. So the user itself is given the rights.
#[test]
#[ignore = "needs the cluster"]
fn with_impersonation_the_driver_asks_in_its_nodes_name() {
    let space = Namespace::new("impersonation");
    let reinstall = Reinstall;
    let impersonating = "--set=nodeAccess.kubeconfig=,nodeAccess.impersonate=true,nodeAccess.skipVersionCheck=true";
    let driver = driver_pid();
    cluster(&[
        "run",
        "helm",
        "-n",
        "csi-projector",
        "upgrade",
        "csi-projector",
        "charts/csi-projector",
        "--reuse-values",
        impersonating,
    ]);
    eventually("a new driver", || when(driver_pid(), |now| now.is_some() && *now != driver));
    let events = || {
        kubectl(&[
            "-n",
            "csi-projector",
            "get",
            "events",
            &format!("--field-selector=involvedObject.name={}", driver_pod()),
        ])
    };
    eventually("it to be unready", || when(events(), |events| events.contains("Readiness probe failed")));
    let script = format!(
        "kubectl create clusterrole plain --verb=impersonate --resource=users --resource-name=system:node:node1
        kubectl create clusterrolebinding plain --clusterrole=plain --user={DRIVER_ACCOUNT}
        kubectl create clusterrole as-node --verb=list,watch --resource=pods,secrets
        kubectl create clusterrole as-node-status --verb=patch --resource=pods/status
        kubectl create clusterrolebinding as-node-status --clusterrole=as-node-status --user=system:node:node1
        kubectl create clusterrolebinding as-node --clusterrole=as-node --user=system:node:node1"
    );
    cluster(&["run", "sh", "-ec", &script]);
    wait_for_driver();
    let web = space
        .start(&[secret("db", json!({"key": "one"})), pod_with("web", json!({"from": "b"}), &[from_secret("db")])]);
    space.apply(&[secret("db", json!({"key": "two"}))]);
    web.sees("v/key", "two");
    space.condition("web", "Current");
    let may_list_pods = driver_may("list", "pods", "--all-namespaces");
    drop(reinstall);
    kubectl(&["delete", "clusterrole,clusterrolebinding", "plain", "as-node", "as-node-status"]);

    let log = fs::read_to_string(cluster_dir().join("logs/audit.jsonl")).unwrap();
    let entries = log
        .lines()
        .filter(|line| line.contains("impersonatedUser") && line.contains("/namespaces/impersonation/secrets"));
    let entries: Vec<Value> = entries.map(|line| serde_json::from_str(line).unwrap()).collect();
    let as_node = json!({"username": "system:node:node1", "groups": ["system:authenticated"]});
    assert!(entries.len() >= 2 && !may_list_pods);
    assert!(
        entries.iter().all(|entry| entry["user"]["username"] == DRIVER_ACCOUNT && entry["impersonatedUser"] == as_node)
    );
}

#[test]
#[ignore = "needs the cluster"]
fn without_node_access_only_what_the_pod_may_read_is_adopted_and_grants_work_as_before() {
    let _reinstall = Reinstall;
    install(&["--set", "nodeAccess.controller=false"]);
    let team = Team::new(Namespace::new("no-node-access").label("adopt=true"));
    assert!(driver_may("watch", "pods", "--all-namespaces"));
    let web = pod("web", &[from_config_map("v", "app"), from_config_map("w", "other")]);
    assert_eq!(mounted(&team.admit(&web).unwrap()), ["v", "w"]);
    assert!(team.warnings(&web).contains("stays built-in: service account \"default\" may not"));
    let refusal = team.admit(&annotated(web.clone(), "v", "")).unwrap_err();
    cluster(&["run", "sh", "-ec", refusal.split_once("Grant it with: ").unwrap().1]);
    eventually("the grant", || when(team.admit(&web).unwrap(), |pod| mounted(pod) == ["v-live", "w"]));

    let released = pod("released", &[volume("v", json!({"configMap": "app"}))]);
    team.apply(&[config_map("app", json!({"key": "one"})), config_map("other", json!({})), web, released]).unwrap();
    let pods = ["web", "released"].map(|name| team.0.running(name));
    team.apply(&[config_map("app", json!({"key": "two"}))]).unwrap();
    pods.iter().for_each(|pod| pod.sees("v/key", "two"));
}

#[test]
#[ignore = "needs the cluster"]
fn by_default_the_drivers_token_can_write_only_its_conditions_on_its_own_node_since_1_30() {
    let space = Namespace::granted("confined-driver");
    let mut web = pod("web", &[volume("v", json!({"configMap": "app"}))]);
    web["metadata"]["annotations"] = json!({"a": "b"});
    space.start(&[config_map("app", json!({})), web]);
    space.condition("web", "Current");
    let mut elsewhere = pod("elsewhere", &[]);
    elsewhere["spec"]["nodeName"] = json!("another-node");
    elsewhere["spec"]["terminationGracePeriodSeconds"] = json!(0);
    let mut unscheduled = pod("unscheduled", &[]);
    unscheduled["spec"]["schedulerName"] = json!("none");
    space.apply(&[elsewhere, unscheduled]);
    let token = format!("/proc/{}/root/var/run/secrets/kubernetes.io/serviceaccount/token", driver_pid().unwrap());
    let own = node(&["run", "cat", &token]);
    let unbound = kubectl(&["-n", "csi-projector", "create", "token", "csi-projector"]);
    let patch = |token: &str, pod: &str, patch: Value| {
        // kubectl would first get the status, which the driver may not.
        let script = r#"curl -sS --fail-with-body --cacert "$CLUSTER_DIR/ca.crt" -X PATCH -d "$2" -H "Authorization: Bearer $0" \
            -H 'Content-Type: application/strategic-merge-patch+json' "https://10.96.0.1/api/v1/namespaces/$1/status""#;
        let path = format!("{}/pods/{pod}", space.0);
        try_node(&["run", "sh", "-c", script, token.trim(), &path, &patch.to_string()])
    };
    let condition = |kind: &str| json!({"status": {"conditions": [{"type": kind, "status": "False"}]}});
    let ours = condition("projector.csi/Current");
    let refusal = || when(patch(&own, "elsewhere", ours.clone()), Result::is_err);
    assert!(eventually("the policy", refusal).unwrap_err().contains("of its own node"));
    assert!(patch(&own, "unscheduled", ours.clone()).unwrap_err().contains("of its own node"));
    assert!(patch(&unbound, "web", ours.clone()).unwrap_err().contains("of its own node"));
    for change in [
        json!({"status": {"podIP": "10.244.9.9", "podIPs": null}}),
        json!({"status": {"hostIP": null, "hostIPs": null}}),
        json!({"status": {"message": "new"}}),
        json!({"status": {"containerStatuses": null}}),
        json!({"metadata": {"labels": {"app": "other"}}}),
        json!({"metadata": {"annotations": null}}),
        json!({"metadata": {"finalizers": ["example.com/held"]}}),
        json!({"status": {"conditions": null}}),
        condition("Ready"),
        condition("projector.csi/Other"),
    ] {
        let refusal = patch(&own, "web", change.clone()).unwrap_err();
        assert!(refusal.contains("its own conditions"), "{change}: {refusal}");
    }
    patch(&own, "web", ours).unwrap();
    space.kubectl(&["wait", "pod/web", "--for=condition=projector.csi/Current"]);
}
