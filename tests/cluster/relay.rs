//! The guards of the controller's relay, against the real API server.

use std::fs;

use serde_json::{Value, json};

use crate::{
    adoption::{Team, annotated},
    node_access::from_secret,
    support::*,
};

const AUDIENCE: &str = "csi-projector-controller.csi-projector.svc";

pub fn controller_addresses() -> Vec<String> {
    let addresses =
        kubectl(&["-n", "csi-projector", "get", "pods", CONTROLLER_PODS, "-o", "jsonpath={.items[*].status.podIP}"]);
    addresses.split(' ').map(String::from).collect()
}

fn token(namespace: &str, account: &str, audience: &str, pod: Option<&str>) -> String {
    let bound = pod.map(|pod| ["--bound-object-kind=Pod", "--bound-object-name", pod]);
    let create = ["-n", namespace, "create", "token", account, "--audience", audience];
    kubectl(&[&create[..], bound.as_ref().map_or(&[], |bound| bound)].concat()).trim().into()
}

pub fn drivers_token() -> String {
    token("csi-projector", "csi-projector", AUDIENCE, Some(&driver_pod()))
}

/// The status code, and the body.
pub fn ask(token: &str, path: &str) -> (u16, String) {
    ask_controller(token, &format!("api/v1/{path}"))
}

pub fn ask_controller(token: &str, path: &str) -> (u16, String) {
    let url = format!("https://{}:9810/{path}", controller_addresses()[0]);
    let answer = cluster(&["run", "curl", "-sk", "-m", "100", "-w", "%{http_code}", "--oauth2-bearer", token, &url]);
    let (body, code) = answer.split_at(answer.len() - 3);
    (code.parse().unwrap(), body.into())
}

pub fn adopted(name: &str) -> Value {
    annotated(pod(name, &[from_secret("db")]), "b", "")
}

pub fn audit_log(namespace: &str, plural: &str) -> Vec<Value> {
    let logs = cluster_dir().join("logs");
    let files = names_in(&logs).into_iter().filter(|name| name.starts_with("audit"));
    let text: String = files.map(|name| fs::read_to_string(logs.join(name)).unwrap()).collect();
    text.lines()
        .filter(|line| line.contains(&format!("/namespaces/{namespace}/{plural}")))
        .flat_map(serde_json::from_str)
        .collect()
}

#[test]
#[ignore = "needs the cluster"]
fn an_editor_adopts_a_secret_with_no_role_and_the_driver_has_no_credentials_of_the_nodes() {
    let team = Team::new(Namespace::new("relayed"));
    team.apply(&[secret("db", json!({"key": "one"})), adopted("web")]).unwrap();
    let web = team.0.running("web");
    team.apply(&[secret("db", json!({"key": "two"}))]).unwrap();
    web.sees("b/key", "two");

    // The kubelet reads it too, for the built-in volume.
    let mut requests = audit_log("relayed", "secrets");
    requests.retain(|entry| !entry["userAgent"].as_str().unwrap_or_default().starts_with("kubelet/"));
    let users = requests.iter().map(|entry| entry["user"]["username"].as_str().unwrap());
    assert!(users.clone().count() > 0 && users.clone().all(|user| user.ends_with(":csi-projector-controller")));
    assert!(requests.iter().all(|entry| entry["objectRef"]["name"] == "db"));
    let driver = Namespace::release(|space| space.get(&format!("pod/{}", driver_pod())));
    let mut paths =
        driver["spec"]["volumes"].as_array().unwrap().iter().filter_map(|it| it["hostPath"]["path"].as_str());
    assert!(paths.all(|path| !path.contains("pki") && !path.contains("kubeconfig")));
}

#[test]
#[ignore = "needs the cluster"]
fn it_serves_only_a_running_driver_and_only_what_a_pod_of_its_node_names() {
    let space = Namespace::new("guards");
    wait_for_webhooks();
    let objects = ["db", "other"].map(|name| secret(name, json!({"key": "open-sesame"})));
    space.start(&[&objects[..], &[adopted("web")]].concat());
    let own = drivers_token();
    let named = |name: &str| format!("namespaces/guards/secrets?fieldSelector=metadata.name%3D{name}");
    let encoded = "b3Blbi1zZXNhbWU";
    assert!(matches!(ask(&own, &named("db")), (200, body) if body.contains(encoded)));

    // A driver's pod on a node that has no pod of this namespace, and one on this node.
    let stand_in = |name: &str, node: &str| {
        let mut pod = pod(name, &[]);
        pod["spec"]["serviceAccountName"] = json!("csi-projector");
        pod["spec"]["nodeName"] = json!(node);
        Namespace::release(|space| space.apply(&[pod]));
        token("csi-projector", "csi-projector", AUDIENCE, Some(name))
    };
    let ending = stand_in("ending", &node_name());
    assert_eq!(ask(&ending, &named("db")).0, 200);
    assert_eq!(ask(&stand_in("elsewhere", "another-node"), &named("db")).0, 403);
    kubectl(&["-n", "csi-projector", "delete", "pod", "ending", "elsewhere", "--force", "--ignore-not-found"]);
    eventually("the deleted pod's token to be refused", || when(ask(&ending, &named("db")).0, |code| *code == 401));

    for (token, path, wanted) in [
        (&*own, named("other"), 403),
        (&own, named("other") + "&watch=true", 403),
        (&own, named("db").replace("secrets", "configmaps"), 403),
        (&own, named("db").replace("guards", "default"), 403),
        (&own, "namespaces/guards/secrets".into(), 404),
        (&own, "namespaces/guards/secrets?labelSelector=a".into(), 404),
        (&own, "secrets?fieldSelector=metadata.name%3Ddb".into(), 404),
        (&own, named("db,metadata.namespace%3Ddefault"), 404),
        (&own, named("web").replace("secrets", "pods"), 404),
        (&token("guards", "default", AUDIENCE, Some("web")), named("db"), 401),
        (&token("csi-projector", "csi-projector", AUDIENCE, None), named("db"), 401),
        (
            &token("csi-projector", "csi-projector", "https://kubernetes.default.svc", Some(&driver_pod())),
            named("db"),
            401,
        ),
        ("nonsense", named("db"), 401),
    ] {
        let (code, body) = ask(token, &path);
        assert!(code == wanted && !body.contains(encoded), "{path}: {code} {body}");
    }

    // The tests' watchTimeout ends this watch, or curl would fail.
    std::thread::scope(|scope| {
        let watch = scope.spawn(|| ask(&own, &(named("db") + "&watch=true&timeoutSeconds=3600")));
        space.kubectl(&["delete", "pod", "web"]);
        assert_eq!(watch.join().unwrap().0, 200);
    });
    eventually("the node to lose it", || when(ask(&own, &named("db")).0, |code| *code == 403));
    let logs = kubectl(&["-n", "csi-projector", "logs", "--tail=-1", CONTROLLER_PODS]);
    assert!(logs.contains("not relayed") && [encoded, "open-sesame", "eyJ"].iter().all(|text| !logs.contains(text)));
}
