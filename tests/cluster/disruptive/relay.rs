//! Adopted pods while the controller is restarted, killed or confined, and its port under a stranger's load.

use std::{
    net::{SocketAddr, TcpStream},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::scope,
};

use rustix::net::{AddressFamily, SocketType};
use serde_json::{Value, json};

use crate::{
    adoption::{Team, annotated, from_config_map, mounted},
    relay::{adopted, ask, controller_addresses, drivers_token},
    support::*,
};

fn edit(space: &Namespace, value: &str) {
    space.apply(&[secret("db", json!({"key": value}))]);
}

fn start(name: &str) -> (Namespace, Running) {
    let space = Namespace::new(name);
    wait_for_webhooks();
    edit(&space, "first");
    let web = space.start(&[adopted("web")]);
    (space, web)
}

#[test]
#[ignore = "needs the cluster"]
fn a_rolling_restart_is_not_noticed_and_edits_go_on_after_a_kill_of_either_replica() {
    let (space, web) = start("relay-restart");
    let old = controller_pids();
    kubectl(&["-n", "csi-projector", "rollout", "restart", "deployment"]);
    let mut edits = (0..).map(|number| number.to_string());
    let mut follows = || {
        let value = edits.next().unwrap();
        edit(&space, &value);
        web.sees("b/key", &value);
    };
    eventually("two new replicas alone", || {
        follows();
        when(controller_pids(), |now| now.len() == 2 && now.iter().all(|pid| !old.contains(pid)))
    });
    let events = space.events("web");
    assert!(!events.contains("Volume"), "{events}");
    for pid in controller_pids() {
        wait_for_webhooks();
        cluster(&["run", "kill", "-9", &pid]);
        follows();
    }
    wait_for_webhooks();
}

#[test]
#[ignore = "needs the cluster"]
fn after_a_cold_start_of_the_whole_cluster_adopted_pods_come_back_by_themselves() {
    let (space, _) = start("cold-start");
    let before = space.get("pod/web")["status"]["containerStatuses"][0]["containerID"].take();
    cluster(&["reboot"]);
    let restarted = |pod: &Value| pod["status"]["containerStatuses"][0]["containerID"] != before;
    eventually("the container to start again", || when(space.get("pod/web"), restarted));
    let web = space.running("web");
    assert_eq!(web.read("b/key").unwrap(), "first");
    edit(&space, "second");
    web.sees("b/key", "second");
    wait_for_driver();
    wait_for_webhooks();
}

#[test]
#[ignore = "needs the cluster"]
fn its_reads_its_rights_and_its_webhooks_end_with_controller_namespaces() {
    let (served, web) = start("served");
    let (other, outside) = start("not-served");
    let _reinstall = Reinstall;
    install(&["--set", "controller.namespaces={served}"]);
    wait_for_webhooks_in("served");
    let controller = "--as=system:serviceaccount:csi-projector:csi-projector-controller";
    for right in [&["list", "secrets"][..], &["watch", "configmaps"], &["patch", "pods", "--subresource=status"]] {
        let may = |space: &Namespace| space.try_kubectl(&[&["auth", "can-i", controller], right].concat(), "").is_ok();
        assert!(!may(&other) && (may(&served) || right[0] == "patch" && minor_version() < 30), "{right:?}");
    }
    let (code, body) = ask(&drivers_token(), "namespaces/not-served/secrets?fieldSelector=metadata.name%3Ddb");
    assert!(code == 403 && body.contains("controller.namespaces"), "{body}");
    other.event("web", "controller.namespaces lacks the pod's namespace. ");
    other.apply(&[adopted("new")]);
    assert_eq!(mounted(&other.get("pod/new")), ["b"]);
    [&served, &other].into_iter().for_each(|space| edit(space, "second"));
    web.sees("b/key", "second");
    assert_eq!(outside.read("b/key").unwrap(), "first");

    let binding = served.get("rolebinding/csi-projector-controller-served");
    served.kubectl(&["delete", "rolebinding", "csi-projector-controller-served"]);
    served.event("web", "the controller lacks a right");
    edit(&served, "third");
    let metadata = json!({"name": "restored"});
    served.apply(&[json!({"apiVersion": binding["apiVersion"], "kind": "RoleBinding", "metadata": metadata, "roleRef": binding["roleRef"], "subjects": binding["subjects"]})]);
    web.sees("b/key", "third");
}

fn review(pod: &Value) -> String {
    json!({"request": {"uid": "1", "namespace": "strangers", "object": pod}}).to_string()
}

/// It calls from the node's other address, since the API server's calls come from the bridge's.
#[test]
#[ignore = "needs the cluster"]
fn a_stranger_on_the_webhooks_port_learns_of_no_grant_and_gets_no_pod_refused() {
    let team = Team::new(Namespace::new("strangers"));
    let addresses = controller_addresses();
    let post = |body: &str, times: usize| {
        let urls =
            addresses.iter().map(|address| format!("https://{address}:10250/adopt/annotated/trusted?[1-{times}]"));
        let urls: Vec<_> = urls.collect();
        let curl = [
            "run",
            "curl",
            "-sk",
            "--interface",
            "10.0.0.1",
            "-Z",
            "--parallel-immediate",
            "-m20",
            "--data-binary",
            "@-",
        ];
        command("hack/cluster", &[&curl[..], &urls.iter().map(String::as_str).collect::<Vec<_>>()].concat(), body)
    };
    let web = pod("web", &[from_config_map("v", "app")]);
    let question = review(&annotated(web.clone(), "v", "secret: db"));
    let before = post(&question, 1).unwrap();
    team.0.grant_to("strangers");
    assert!(before.contains("patch") && post(&question, 1).unwrap() == before);

    let long_uid = question.replace(r#""uid":"1""#, &format!(r#""uid":"{}""#, "1".repeat(1 << 20)));
    assert_eq!(post(&long_uid, 1).unwrap(), "the request's uid is too long\n".repeat(2));

    let templates = (0..16).map(|i| json!({"template": {"path": format!("t{i}"), "text": "{{ 1 }}".repeat(500)}}));
    let slow = review(&annotated(web.clone(), "v", &format!("sources: {}", Value::from_iter(templates))));
    let is_over = AtomicBool::new(false);
    scope(|scope| {
        let _stop = Stop(&is_over);
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                let _ = post(&slow, 25);
            }
        });
        let hold_open = || {
            enter_node1_network().unwrap();
            let connect = |address: &String| {
                let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
                rustix::net::bind(&socket, &"10.0.0.1:0".parse::<SocketAddr>().unwrap()).unwrap();
                rustix::net::connect(&socket, &format!("{address}:10250").parse::<SocketAddr>().unwrap()).unwrap();
                TcpStream::from(socket)
            };
            Vec::from_iter(addresses.iter().cycle().take(2 * 500).map(connect))
        };
        let _idle = scope.spawn(hold_open).join().unwrap();
        for _ in 0..10 {
            assert_eq!(mounted(&team.admit(&annotated(web.clone(), "v", "")).unwrap()), ["v-live"]);
        }
    });
}
