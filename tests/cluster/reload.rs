//! `reload`, with a real nginx, a Go program and shells.

use serde_json::{Value, json};

use crate::support::*;

#[test]
#[ignore = "needs the cluster"]
fn nginx_serves_its_new_configuration_after_a_signal() {
    let space = Namespace::new("signal");
    space.example("reload", &[]);
    let page = || space.exec("reload", "wget -qO- http://127.0.0.1:8080");
    eventually("nginx", || when(page()?, |page| page == "first"));
    space.example("reload", &[("\"first\"", "\"second\"")]);
    eventually("the reload", || when(page()?, |page| page == "second"));
    assert_eq!(space.get("pod/reload")["status"]["containerStatuses"][0]["restartCount"], 0);
}

/// An nginx that logs each request, with whether the files were in place by then.
pub fn listener(name: &str, volumes: &[Value]) -> Vec<Value> {
    let made = rcgen::generate_simple_self_signed(["elsewhere".to_owned()]).unwrap();
    let conf = r#"daemon off; pid /tmp/pid; events {}
        http {
          log_format short "$request_method $uri $remote_addr $http_authorization $files"; access_log /dev/stdout short;
          server {
            listen 8080; listen 8443 ssl; ssl_certificate /conf/crt; ssl_certificate_key /conf/key;
            set $files -; if (-f /a/new) { set $files a; } if (-f /b/new) { set $files "${files}b"; }
            location / { return 200; }
            location /moved { return 302 /followed; }
          }
        }"#;
    let mut pod = pod(name, &[volumes, &[json!({"name": "conf", "configMap": {"name": "conf"}})]].concat());
    pod["spec"]["containers"][0]["image"] = json!("nginx:stable");
    pod["spec"]["containers"][0]["command"] = json!(["nginx", "-e", "stderr", "-c", "/conf/conf"]);
    vec![
        config_map("conf", json!({"conf": conf, "crt": made.cert.pem(), "key": made.signing_key.serialize_pem()})),
        config_map("app", json!({})),
        pod,
    ]
}

pub fn reloading(name: &str, object: &str, reload: &str) -> Value {
    volume(name, json!({"configMap": object, "reload": reload}))
}

pub fn requests(space: &Namespace, count: usize) -> Vec<String> {
    eventually("the requests", || {
        when(space.kubectl(&["logs", "web", "-c", "app"]).lines().map(String::from).collect::<Vec<_>>(), |lines| {
            lines.len() >= count
        })
    })
}

#[test]
#[ignore = "needs the cluster"]
fn equal_http_reloads_are_merged_and_come_only_after_a_real_change() {
    let space = Namespace::relayed("http-reload");
    let same = "http: {port: 8080, path: /-/reload, basicAuth: {secret: admin}}";
    space.apply(&[secret("admin", json!({"username": "u", "password": "p"})), config_map("other", json!({}))]);
    space.start(&listener(
        "web",
        &[
            reloading("a", "app", same),
            reloading("b", "app", same),
            reloading("c", "other", "http: {port: 8443, scheme: HTTPS, method: PUT}"),
        ],
    ));
    space.kubectl(&["label", "configmap", "app", "no-file=changes"]);
    space.apply(&[config_map("app", json!({"new": ""}))]);
    requests(&space, 1);
    space.apply(&[config_map("other", json!({"new": ""}))]);
    assert_eq!(requests(&space, 2), ["POST /-/reload 127.0.0.1 Basic dTpw ab", "PUT / 127.0.0.1 - ab"]);
}

#[test]
#[ignore = "needs the cluster"]
fn a_reload_follows_no_redirect_reaches_no_host_network_and_reports_failure_since_1_30() {
    let space = Namespace::relayed("failed-reload").label("check=false");
    let mut on_host = pod("on-host", &[reloading("a", "app", "http: {port: 8080}")]);
    on_host["spec"]["hostNetwork"] = json!(true);
    space.apply(&[on_host, pod("deaf", &[reloading("a", "app", "signal: {container: app, name: USR2}")])]);
    space.start(&listener("web", &[reloading("a", "app", "http: {port: 8080, path: /moved}")]));
    space.running("deaf");
    space.apply(&[config_map("app", json!({"new": ""}))]);
    space.event("web", "failed: the answer was 302 Found: <html> | <head><title>302 Found");
    assert!(requests(&space, 4).iter().all(|request| request == "POST /moved 127.0.0.1 - a"));
    space.condition("web", "ReloadFailed");
    space.event("deaf", "does not handle SIGUSR2");
    space.event("on-host", "the pod is on the host's network");
}

/// A pod whose shell runs `script`, with the ConfigMap `app` at `/v`.
pub fn shell(name: &str, script: &str, attributes: Value) -> Value {
    let mut pod = pod(name, &[volume("v", attributes)]);
    pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
    pod
}

fn reloaded_by(reload: &str) -> Value {
    json!({"configMap": "app", "reload": reload})
}

const ON_HUP: &str = "trap 'echo reloaded' HUP; while :; do sleep 0.2; done";
const SIGNAL: &str = "signal: {container: app}";

fn restarts(space: &Namespace, pod: &str) -> Value {
    space.get(&format!("pod/{pod}"))["status"]["containerStatuses"][0]["restartCount"].take()
}

#[test]
#[ignore = "needs the cluster"]
fn a_reload_is_owed_until_a_slow_program_takes_it_and_not_to_one_that_started_later_since_1_30() {
    let space = Namespace::relayed("owed-reload");
    let gate = "until [ -e /tmp/go ]; do sleep 0.2; done";
    let listen = format!(
        r"mkdir /tmp/cgi-bin; printf '#!/bin/sh\necho reloaded >/proc/1/fd/1; echo\n' >/tmp/cgi-bin/r; chmod +x /tmp/cgi-bin/r
        {gate}; exec httpd -f -p 9090 -h /tmp"
    );
    let unprobed = shell("unprobed", &listen, reloaded_by("http: {port: 9090, path: /cgi-bin/r}"));
    let mut probed = shell("probed", &listen, reloaded_by("http: {port: 9090, path: /cgi-bin/r}"));
    let probe = json!({"tcpSocket": {"port": 9090}, "periodSeconds": 2, "failureThreshold": 300});
    probed["spec"]["containers"][0]["startupProbe"] = probe;
    // As a Go program does, it has a handler that ends it until it has started.
    let mut starting = shell(
        "starting",
        &format!("trap exit HUP; {gate}; trap 'echo reloaded' HUP; nc -ll -p 9090 -e true & {ON_HUP}"),
        reloaded_by(SIGNAL),
    );
    starting["spec"]["containers"][0]["startupProbe"] = probed["spec"]["containers"][0]["startupProbe"].clone();
    let jail = format!(
        "mkdir /tmp/jail/bin /tmp/jail/dev; cp -a /bin/busybox /bin/sleep /tmp/jail/bin; exec chroot /tmp/jail /bin/busybox sh -c \"{ON_HUP}\""
    );
    let mut jailed = shell("jailed", &jail, reloaded_by(SIGNAL));
    jailed["spec"]["containers"][0]["volumeMounts"][0]["mountPath"] = json!("/tmp/jail/v");
    let mut later = shell("later", ON_HUP, reloaded_by(SIGNAL));
    later["spec"]["initContainers"] =
        json!([{"name": "gate", "image": "localhost/busybox:1", "command": ["sh", "-c", gate]}]);
    space.apply(&[config_map("app", json!({})), unprobed, probed, starting, jailed, later]);
    let gated = [("unprobed", "app"), ("probed", "app"), ("starting", "app"), ("later", "gate")];
    let run = |(pod, container): (&str, &str), script: &str| {
        eventually(script, || space.try_kubectl(&["exec", pod, "-c", container, "--", "sh", "-c", script], ""));
    };
    gated.iter().for_each(|place| run(*place, "true"));
    space.running("jailed");

    space.apply(&[config_map("app", json!({"new": ""}))]);
    assert!(space.condition("unprobed", "ReloadFailed").contains("Connection refused"));
    space.condition("probed", "Pending");
    assert!(space.condition("starting", "Pending").contains("to pass its startup probe"));
    assert!(space.condition("later", "Pending").contains(r#"waits for container "app" to run"#));
    gated.iter().for_each(|place| run(*place, "(sleep 1; touch /tmp/go) >/dev/null 2>&1 &"));
    for pod in ["unprobed", "probed", "starting", "jailed", "later"] {
        space.condition(pod, "Current");
        assert_eq!(space.kubectl(&["logs", pod, "-c", "app"]), if pod == "later" { "" } else { "reloaded\n" }, "{pod}");
        assert_eq!(restarts(&space, pod), 0);
    }
    space.event("unprobed", "ReloadRecovered");
}

#[test]
#[ignore = "needs the cluster"]
fn a_container_that_ends_on_its_signal_is_a_failure_unless_it_was_asked_to_since_1_30() {
    let space = Namespace::relayed("fatal-reload");
    let mut go = pod("go", &[volume("v", reloaded_by(SIGNAL))]);
    go["spec"]["containers"][0]["image"] = json!("localhost/go-program:1");
    go["spec"]["containers"][0]["args"] = json!(["daemon", "-socketpath", "/tmp/socket"]);
    // As a JVM does, it runs its shutdown hooks first.
    let slow = shell("slow", "trap 'sleep 4; exit 129' HUP; while :; do sleep 0.2; done", reloaded_by(SIGNAL));
    let asked = pod("asked", &[volume("v", reloaded_by("signal: {container: app, name: TERM}"))]);
    space.apply(&[config_map("app", json!({})), go, slow, asked]);
    let names = ["go", "slow", "asked"];
    names.iter().for_each(|name| drop(space.running(name)));
    space.apply(&[config_map("app", json!({"new": ""}))]);
    for (name, reason) in names.into_iter().zip(["ReloadFailed", "ReloadFailed", "Current"]) {
        eventually("a restart", || when(restarts(&space, name), |count| *count == 1));
        let message = space.condition(name, reason);
        assert_eq!(message.contains("SIGHUP to container \"app\" ended the container"), name != "asked", "{message}");
    }
}

#[test]
#[ignore = "needs the cluster"]
fn a_list_of_actions_runs_in_order_with_a_named_port_and_a_header_from_a_secret_since_1_30() {
    let space = Namespace::relayed("actions");
    let actions = r"
        - exec: {container: app, command: [sh, -c, 'test -e /a/good && echo exec >/proc/1/fd/1 || ! echo $0', not good]}
        - http: {port: web, headers: {Authorization: {secret: admin, key: token, prefix: 'Bearer '}}}";
    let mut objects = listener("web", &[reloading("a", "app", actions)]);
    objects[2]["spec"]["containers"][0]["ports"] = json!([{"name": "web", "containerPort": 8080}]);
    space.apply(&[secret("admin", json!({"token": "t\n"}))]);
    space.start(&objects);
    space.apply(&[config_map("app", json!({"new": ""}))]);
    let failure = space.condition("web", "ReloadFailed");
    assert!(failure.contains("it exited with 1: not good"), "{failure}");
    space.apply(&[config_map("app", json!({"new": "", "good": ""}))]);
    space.condition("web", "Current");
    // A try for the first edit that is under way may find the second, which is then reloaded once more.
    let once = ["exec", "POST / 127.0.0.1 Bearer t a"];
    let seen = requests(&space, 2);
    assert!(seen == once || seen == once.repeat(2), "{seen:?}");
}

/// The local cluster has no CRI-O, so an older process is put where that puts a container's monitor.
#[test]
#[ignore = "needs the cluster"]
fn a_monitor_in_a_cgroup_with_the_containers_id_is_not_taken_for_its_program() {
    let space = Namespace::relayed("conmon");
    let monitor = node(&["run", "sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!"]);
    space.start(&[config_map("app", json!({})), shell("web", ON_HUP, reloaded_by(SIGNAL))]);
    let id = space.get("pod/web")["status"]["containerStatuses"][0]["containerID"].take();
    let script = r#"own=$(find /sys/fs/cgroup -ignore_readdir_race -type d -name "*$1*" ! -path '*/cpuset/*' -print -quit)
        mkdir "${own%/*}/crio-conmon-$1.scope"; echo "$0" >"${own%/*}/crio-conmon-$1.scope/cgroup.procs""#;
    node(&["run", "sh", "-ec", script, monitor.trim(), id.as_str().unwrap().split("//").last().unwrap()]);
    space.apply(&[config_map("app", json!({"new": ""}))]);
    eventually("the signal", || when(space.kubectl(&["logs", "web"]), |log| log == "reloaded\n"));
    node(&["run", "kill", monitor.trim()]);
}
