//! Each file under `examples/` runs, and does what its comment says.

use std::{fs::File, net::TcpListener};

use nix::sched::{CloneFlags, setns};
use serde_json::json;

use crate::{
    git_server::GitServer,
    ssh_server::{SshServer, key_pair},
    support::*,
    tools::BINARY,
};

#[test]
#[ignore = "needs the cluster"]
fn a_non_root_user_gets_a_private_key_despite_fs_group() {
    let space = Namespace::new("ownership");
    space.example("ownership", &[]);
    assert_eq!(
        space.exec("ownership", "stat -Lc '%a %u:%g' /key/id_ed25519; cat /key/id_ed25519").unwrap(),
        "600 1000:1001\nnot a real key"
    );
}

#[test]
#[ignore = "needs the cluster"]
fn node_data_is_kept_current_and_limited_to_the_allowed_keys() {
    let space = Namespace::new("node");
    let pod = space.example("node", &[]);
    assert_eq!(pod.read("node/name").unwrap(), node_name());
    let zone = format!("zone-{}", fastrand::u32(..));
    kubectl(&[
        "label",
        "--overwrite",
        "node",
        &node_name(),
        &format!("topology.kubernetes.io/zone={zone}"),
        "private=yes",
    ]);
    pod.sees("node/zone", &zone);
    let labels = pod.read("node/labels").unwrap();
    assert!(labels.contains("kubernetes.io/os=\"linux\"") && !labels.contains("private"), "{labels}");
}

#[test]
#[ignore = "needs the cluster"]
fn a_secret_serves_another_namespace_only_by_a_grant() {
    let space = Namespace::granted("shared-secret");
    let granted = space.example("shared-secret", &[]);
    kubectl(&["-n", "certs", "patch", "secret", "wildcard", "-p", r#"{"stringData": {"tls.crt": "renewed"}}"#]);
    granted.sees("certs/tls/tls.crt", "renewed");
    space.apply(&[pod("other", &[volume("v", json!({"sources": "- secret: {name: wildcard, namespace: certs}"}))])]);
    space.event("other", r#"secret "wildcard" in namespace "certs": service account "default" may not"#);
}

#[test]
#[ignore = "needs the cluster"]
fn selected_objects_come_and_go_as_plain_files_for_a_program_that_walks_the_tree() {
    let space = Namespace::new("dashboards");
    let team = Namespace::new("team");
    let pod = space.example("dashboards", &[]);
    // Like Grafana, find follows no link. In the atomic layout it would report the timestamped directory.
    let walk = || space.exec("dashboards", "cd /dashboards; find . -type f | sort").unwrap();
    assert_eq!(walk(), "./shop/dashboards-web-latency.json\n");
    let boards = (0..40).map(|i| {
        let mut board = config_map(&format!("b{i:02}"), json!({"x.json": "{}"}));
        board["metadata"]["labels"] = json!({"dashboard": "1"});
        board
    });
    team.apply(&boards.collect::<Vec<_>>());
    pod.sees("dashboards/team-b39-x.json", "{}");

    for (name, text) in [("b38", "{oops"), ("b39", "[]")] {
        team.kubectl(&["patch", "configmap", name, "-p", &json!({"data": {"x.json": text}}).to_string()]);
    }
    pod.sees("dashboards/team-b39-x.json", "[]");
    assert_eq!(pod.read("dashboards/team-b38-x.json").unwrap(), "{}");
    space.event("dashboards", r#"kept the last good files of configMap "b38" in namespace "team""#);
    let waited = cluster(&["run", "sh", "-c", r#""$0" wait -n dashboards pod/dashboards --settle 0s 2>&1"#, BINARY]);
    assert!(waited.contains(r#"note: volume "dashboards": kept the last good files of configMap "b38""#), "{waited}");

    // A new pod's first list is several pages long.
    space.kubectl(&["delete", "pod", "dashboards"]);
    let pod = space.example("dashboards", &[]);
    assert!(walk().lines().count() == 40 && !walk().contains("b38"));
    space.kubectl(&["label", "configmap", "web", "dashboard-"]);
    pod.loses("dashboards/shop");
    team.kubectl(&["delete", "configmap", "b39"]);
    pod.loses("dashboards/team-b39-x.json");
    team.kubectl(&["annotate", "configmap", "b00", "grafana_folder=/dashboards/as/seen"]);
    pod.sees("dashboards/as/seen/team-b00-x.json", "{}");
}

#[test]
#[ignore = "needs the cluster"]
fn a_template_follows_inputs_that_are_not_projected() {
    let space = Namespace::new("template");
    let pod = space.example("template", &[]);
    assert_eq!(
        space.exec("template", "ls /config; cat /config/db.conf").unwrap(),
        "db.conf\nurl = postgres://app:p%2Fss%22word@db.shop/shop\npassword = \"p/ss\\\"word\"\n"
    );
    space.apply(&[secret("db", json!({"password": "new"}))]);
    pod.sees("config/db.conf", "url = postgres://app:new@db.shop/shop\npassword = \"new\"\n");
}

#[test]
#[ignore = "needs the cluster"]
fn a_template_in_a_config_map_follows_its_edits_and_an_unknown_name_gets_a_warning() {
    let space = Namespace::new("template-from");
    let running = space.example("template-from", &[]);
    assert_eq!(
        running.read("config/app.toml").unwrap(),
        "[db]\nhost = \"db.shop\"\npool = 5\nport = 5432\nuser = \"app\"\n"
    );
    space.apply(&[config_map("templates", json!({"app.j2": "{{ db.port | trimm }}"}))]);
    space.event("template-from", r#"unknown filter "trimm""#);
    space.apply(&[config_map("templates", json!({"app.j2": "{{ db.port | int + 1 }}"}))]);
    running.sees("config/app.toml", "5433");

    wait_for_webhooks();
    let inline =
        pod("inline", &[volume("v", json!({"sources": "- template: {path: a, text: '{{ 1 is evn }}'}"}))]).to_string();
    let create = |more| space.try_kubectl(&["create", "--dry-run=server", more, "-f", "-"], &inline);
    create("--warnings-as-errors=false").unwrap();
    assert!(create("--warnings-as-errors").unwrap_err().contains(r#"unknown test "evn""#));
}

#[test]
#[ignore = "needs the cluster"]
fn a_jvm_serves_tls_from_a_keystore_and_then_the_renewed_certificate() {
    let space = Namespace::new("keystore");
    let issue = || {
        let made = rcgen::generate_simple_self_signed(["web".to_owned()]).unwrap();
        space.apply(&[secret("tls", json!({"tls.crt": made.cert.pem(), "tls.key": made.signing_key.serialize_pem()}))]);
        made.cert.pem()
    };
    let first = issue();
    space.example("keystore", &[]);
    let route = format!("web:8443:{}", space.get("pod/keystore")["status"]["podIP"].as_str().unwrap());
    let serves = |certificate: &str| {
        let script = r#"curl -sS --cacert <(cat) --resolve "$0" -w '%{http_code}' https://web:8443"#;
        eventually("the JVM", || {
            when(command("hack/cluster", &["run", "bash", "-c", script, &route], certificate)?, |code| code == "204")
        });
    };
    serves(&first);
    serves(&issue());
}

#[test]
#[ignore = "needs the cluster"]
fn a_sub_path_follows_in_place_while_never_stays_and_stagger_catches_up() {
    let space = Namespace::new("updates");
    let pod = space.example("updates", &[]);
    let set = |value| {
        space.kubectl(&["patch", "configmap", "settings", "-p", &json!({"data": {"app.conf": value}}).to_string()])
    };
    for (value, seen) in [(json!("second"), "second"), (json!(null), ""), (json!("back"), "back")] {
        set(value);
        pod.sees("etc/app.conf", seen);
    }
    pod.sees("staggered/app.conf", "back");
    assert_eq!(pod.read("pinned/app.conf").unwrap(), "first");
}

#[test]
#[ignore = "needs the cluster"]
fn a_directory_mounted_by_sub_path_follows_in_place_even_through_being_empty() {
    let space = Namespace::granted("sub-directory");
    let mut web = pod(
        "web",
        &[volume("v", json!({"updates": "inPlace", "sources": "- {configMap: {name: app}, prefix: conf}"}))],
    );
    web["spec"]["containers"][0]["volumeMounts"][0]["subPath"] = json!("conf");
    let web = space.start(&[config_map("app", json!({"a": "1"})), web]);
    space.apply(&[config_map("app", json!({}))]);
    web.loses("v/a");
    space.apply(&[config_map("app", json!({"b": "2"}))]);
    web.sees("v/b", "2");
}

#[test]
#[ignore = "needs the cluster"]
fn a_git_directory_follows_its_branch_since_1_30() {
    let space = Namespace::new("git");
    let server = GitServer::start(listen_on_node(8418), None);
    server.rules.lock().authorization = Some("Basic cm9ib3Q6Y2hhbmdlLW1l".into());
    server.commit(&[("dags/run", "#!/bin/sh\necho one"), ("README", "")]);
    let pod = space.example("git", &[("https://git.example.com", &server.origin)]);
    assert_eq!(space.exec("git", "ls /dags; /dags/run").unwrap(), "run\none\n");
    let commit = server.commit(&[("dags/run", "#!/bin/sh\necho two")]);
    cluster(&["run", BINARY, "wait", "pod/git", "-n", "git", "--commit", &commit]);
    assert_eq!(pod.read("dags/.revision").unwrap(), format!("{commit}\n"));
    assert_eq!(space.exec("git", "/dags/run").unwrap(), "two\n");
}

#[test]
#[ignore = "needs the cluster"]
fn a_git_directory_comes_over_ssh_and_a_new_pod_starts_on_it_while_the_server_is_down_since_1_30() {
    let space = Namespace::new("git-ssh");
    let git = GitServer::start(TcpListener::bind("127.0.0.1:0").unwrap(), None);
    git.git(&["config", "uploadpack.allowFilter", "true"]);
    git.commit(&[("dags/a", "one"), ("README", "")]);
    let server = SshServer::start(listen_on_node(22), &git);
    let [private, public] = key_pair("-t ed25519");
    server.authorize(&public);
    let key = private.escape_default().to_string();
    let known_host = format!("10.96.0.1 {}", server.host_keys[0].trim());
    let replacements =
        [("git.example.com", "10.96.0.1"), ("your deploy key", &key), ("the line of your server", &known_host)];
    let pod = space.example("git-ssh", &replacements);
    git.commit(&[("dags/a", "two")]);
    pod.sees("dags/a", "two");

    server.configure("NoSuchOption");
    space.condition("git-ssh", "Stale");
    space.kubectl(&["delete", "pod", "git-ssh"]);
    assert_eq!(space.example("git-ssh", &replacements).read("dags/a").unwrap(), "two");
    space.condition("git-ssh", "Stale");
}

/// On the node's own address, inside its network namespace.
pub fn listen_on_node(port: u16) -> TcpListener {
    let listen = move || {
        setns(File::open(on_node1("/proc/1/ns/net")).unwrap(), CloneFlags::CLONE_NEWNET).unwrap();
        TcpListener::bind(("10.96.0.1", port)).unwrap()
    };
    std::thread::spawn(listen).join().unwrap()
}
