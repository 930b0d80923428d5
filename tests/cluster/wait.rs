//! `wait` and `status`, with only a namespace's rights.

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use crate::{
    adoption::{annotated, deployment, from_config_map},
    rollouts::crasher,
    support::*,
    tools::BINARY,
};

/// A ServiceAccount's kubeconfig, and the binary as a kubectl plugin.
pub struct User(tempfile::TempDir);

impl User {
    pub fn new(space: &Namespace, account: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut config: Value = serde_json::from_str(&kubectl(&["config", "view", "--raw", "-o", "json"])).unwrap();
        config["users"][0]["user"] = json!({"token": space.kubectl(&["create", "token", account]).trim()});
        config["contexts"][0]["context"]["namespace"] = json!(space.0);
        fs::write(dir.path().join("config"), config.to_string()).unwrap();
        symlink(BINARY, dir.path().join("kubectl-projector")).unwrap();
        Self(dir)
    }

    pub fn run(&self, command_line: &str) -> Result<String, String> {
        let script = format!(r#"export KUBECONFIG="$0/config" PATH="$0:$PATH"; {command_line} 2>&1"#);
        command("hack/cluster", &["run", "sh", "-c", &script, self.0.path().to_str().unwrap()], "")
    }

    pub fn wait(&self, arguments: &str) -> Result<String, String> {
        self.run(&format!("kubectl projector wait {arguments}"))
    }

    /// The namespace's default account, with the right to edit.
    pub fn editor(space: &Namespace) -> Self {
        let account = format!("--serviceaccount={}:default", space.0);
        space.kubectl(&["create", "rolebinding", "editor", "--clusterrole=edit", &account]);
        Self::new(space, "default")
    }
}

#[track_caller]
pub fn assert_fails(outcome: Result<String, String>, text: &str) {
    assert!(outcome.as_ref().is_err_and(|output| output.contains(text)), "wanted {text:?}, got {outcome:?}");
}

#[test]
#[ignore = "needs the cluster"]
fn a_release_of_five_nginx_passes_with_a_good_edit_and_fails_with_a_bad_one_since_1_30() {
    let space = Namespace::new("release").label("trust-annotations=true");
    wait_for_webhooks();
    let image =
        kubectl(&["-n", "csi-projector", "get", "pod", &driver_pod(), "-o", "jsonpath={.spec.containers[0].image}"]);
    let upgrade = |location: &str, more: &str| {
        let values = format!("waitImage={image},location={location}");
        let helm =
            ["run", "helm", "-n", &space.0, "upgrade", "--install", "web", "examples/chart", more, "--set", &values];
        command("hack/cluster", &helm, "")
    };
    let pages = || {
        let addresses = space.kubectl(&["get", "pods", "-l", "app=web", "-o", "jsonpath={.items[*].status.podIP}"]);
        let script = format!("for address in {addresses}; do busybox wget -qO- http://$address:8080; done");
        command("hack/cluster", &["run", "sh", "-c", &script], "").unwrap_or_default()
    };
    upgrade("return 200 a;", "--no-hooks").unwrap();
    let user = User::new(&space, "web-wait");
    user.wait("deploy/web").unwrap();
    space.kubectl(&["rollout", "status", "deployment/web"]);

    upgrade("return 200 b;", "--no-hooks").unwrap();
    assert!(user.wait("deployment/web").unwrap().ends_with("5 of 5 pods are current\n"));
    assert_eq!(pages(), "bbbbb");

    assert_fails(upgrade("retrun 200 c;", "--timeout=3m"), "post-upgrade hooks failed");
    let message = r#"unknown directive "retrun" in /config/..next/nginx.conf:8"#;
    assert!(space.kubectl(&["logs", "job/web-wait"]).contains(message));
    assert_fails(user.wait("deployment/web"), message);
    let all_invalid =
        |table: &String| table.lines().filter(|row| row.contains(" Invalid ") && row.contains(message)).count() == 5;
    eventually("five refusals", || when(user.run("kubectl projector status -l app=web").unwrap(), all_invalid));
    let pods = space.kubectl(&["get", "pods", "-l", "app=web", "-o", "name"]);
    for pod in pods.lines() {
        assert!(space.kubectl(&["exec", pod, "--", "busybox", "cat", "/config/nginx.conf"]).contains("return 200 b;"));
    }
    let first = pods.lines().next().unwrap();
    let _ = space.try_kubectl(&["exec", first, "--", "sh", "-c", "kill 1"], "");
    eventually("the restart", || {
        when(space.get(first), |pod| pod["status"]["containerStatuses"][0]["restartCount"] == 1)
    });
    eventually("all five to serve", || when(pages(), |pages| pages == "bbbbb"));

    // The refusals are from before this edit, so they fail nothing.
    upgrade("return 200 d;", "--timeout=3m").unwrap();
    assert_eq!(pages(), "ddddd");
}

#[test]
#[ignore = "needs the cluster"]
fn wait_hangs_on_nothing_that_cannot_come_and_passes_nothing_that_has_not_since_1_30() {
    let space = Namespace::granted("wait");
    space.kubectl(&["create", "serviceaccount", "dev"]);
    space.kubectl(&["create", "rolebinding", "dev", "--clusterrole=edit", "--serviceaccount=wait:dev"]);
    space.kubectl(&["create", "serviceaccount", "guest"]);
    space.kubectl(&["create", "rolebinding", "guest", "--clusterrole=view", "--serviceaccount=wait:guest"]);
    let user = User::new(&space, "dev");
    let sources = "
        - configMap: {name: app, items: [{key: taken, path: taken}]}
        - configMap: {name: fixed}
        - secret: {selector: {matchExpressions: [{key: tier, operator: In, values: [a, b]}]}}
        - downwardAPI: {items: [{path: annotations, fieldRef: {fieldPath: metadata.annotations}}]}";
    let mut fixed = config_map("fixed", json!({}));
    fixed["immutable"] = json!(true);
    let mut objects = vec![config_map("app", json!({"taken": "1"})), fixed.clone()];
    for name in ["one", "two"] {
        objects.push(secret(name, json!({name: ""})));
        objects.last_mut().unwrap()["metadata"]["labels"] = json!({"tier": "a"});
    }
    let mut held = pod("held", &[volume("v", json!({"configMap": "app", "stagger": "24h"}))]);
    held["metadata"]["labels"] = json!({"app": "held"});
    objects.extend([
        held,
        pod("plain", &[from_config_map("v", "app")]),
        pod("one", &[volume("v", json!({"sources": sources}))]),
    ]);
    let running = space.start(&objects);
    let annotations = running.read("v/annotations");
    user.wait("pod/one").unwrap();
    assert_eq!(running.read("v/annotations"), annotations);
    space.running("held");

    for edit in [
        r#"patch configmap app -p '{"data": {"other": "key"}}'"#,
        r#"patch configmap app -p '{"metadata": {"ownerReferences": [{"apiVersion": "example.com/v1", "kind": "A", "name": "a", "uid": "1"}]}}'"#,
        "label configmap fixed a=b",
        "annotate pod one a=b",
        "delete secret one",
    ] {
        user.run(&format!("kubectl {edit}")).unwrap();
        user.wait("pod/one --timeout 1m --settle 0s").unwrap();
    }
    assert!(running.read("v/one").is_none() && running.read("v/annotations").unwrap().contains("a=\"b\""));

    space.condition("held", "Held");
    let output = user.wait("-l app=held --timeout 3s").unwrap_err();
    assert!(output.contains("timed out after 3s:\n  pod held: Held: ") && !output.contains('\x1b'), "{output}");
    assert_fails(
        user.run("script -qec 'kubectl projector wait pod/held --timeout 3s' /dev/null"),
        "\r\x1b[K\x1b[?7l0 of 1 pods",
    );
    assert_fails(User::new(&space, "guest").wait("pod/one"), "you may not list secret/wait/{tier in (a,b)}");
    assert_fails(user.wait("pod/plain"), "has a volume of the driver's");
    assert_fails(user.wait("-l app=typo"), "there is no pod of");
    assert_fails(user.wait("deployment/typo"), "there is no deployment/typo");
    assert_fails(user.wait("pod/one --commit abcdef1"), "no pod has a git source");

    space.kubectl(&["annotate", "pod/plain", "volume.projector.csi/v="]);
    assert_fails(user.wait("pod/plain"), "pod plain: NotAdopted");
    space.kubectl(&["delete", "configmap", "fixed"]);
    assert_fails(user.wait("pod/one"), "replace the pod");

    wait_for_webhooks();
    let checked =
        annotated(pod("web", &[from_config_map("v", "app")]), "v", "validate: {syntax: {path: other, format: json}}");
    space.apply(&[deployment(&checked)]);
    assert_fails(
        user.wait("deployments.apps/web"),
        r#"it cannot be mounted: validate refused the content: "other" is not valid JSON"#,
    );
}

#[test]
#[ignore = "needs the cluster"]
fn pods_that_are_being_replaced_fail_nothing_and_scaling_to_zero_ends_the_wait_since_1_30() {
    let space = Namespace::granted("replaced");
    let user = User::editor(&space);
    let web = |object: &str| deployment(&pod("web", &[volume("v", json!({"configMap": object}))]));
    space.apply(&[config_map("v1", json!({})), web("v1")]);
    user.wait("deployment/web").unwrap();
    space.kubectl(&["rollout", "status", "deployment/web"]);
    let old = space.kubectl(&["get", "pods", "-o", "jsonpath={.items[0].metadata.name}"]);
    space.kubectl(&["delete", "configmap", "v1"]);
    space.condition(&old, "Stale");
    assert_fails(user.wait("deployment/web"), "not found");
    space.apply(&[config_map("v2", json!({})), web("v2")]);
    user.wait("deployment/web").unwrap();

    let mut stuck = web("v2");
    stuck["spec"]["strategy"] = json!({"type": "Recreate", "rollingUpdate": null});
    stuck["spec"]["template"]["spec"]["schedulerName"] = json!("none");
    space.kubectl(&["patch", "deployment/web", "-p", &stuck.to_string()]);
    // For a moment there is no pod at all, which is an error.
    eventually("a pod with no node", || {
        when(user.run("kubectl projector status deploy/web")?, |table| table.contains("Unscheduled"))
    });
    let scale = "{ read -r line; kubectl scale deployment/web --replicas=0; cat; }";
    let output = user.run(&format!("kubectl projector wait deployment/web --timeout 1m | {scale}")).unwrap();
    assert!(output.ends_with("deployment/web has no pod that runs\n"), "{output}");
}

#[test]
#[ignore = "needs the cluster"]
fn an_edit_that_arrives_and_breaks_the_pods_fails_the_wait_and_its_fix_passes_since_1_30() {
    let space = Namespace::granted("broken-pods");
    let user = User::editor(&space);
    let edit = |value: &str| space.apply(&[config_map("app", json!({"key": value}))]);
    let mut web = crasher("web", volume("v", json!({"configMap": "app"})));
    let probe =
        json!({"exec": {"command": ["grep", "-qv", "sick", "/v/key"]}, "periodSeconds": 2, "timeoutSeconds": 2});
    web["spec"]["containers"][0]["readinessProbe"] = probe;
    let mut web = deployment(&web);
    web["spec"]["replicas"] = json!(2);
    edit("good");
    space.apply(&[web]);
    assert!(user.wait("deployment/web").unwrap().ends_with("2 of 2 pods are current\n"));

    // For some seconds after the edit they are both current and Ready.
    edit("sick");
    assert_fails(user.wait("deployment/web --timeout 25s"), "NotReady: it has the change, and is not Ready");
    edit("still sick");
    assert_fails(user.wait("deployment/web --timeout 10s"), "which is before the change");
    edit("crash");
    let output = user.wait("deployment/web").unwrap_err();
    assert!(output.contains("failed:") && output.contains("CrashLoop: container \"app\" exited with 1"), "{output}");
    edit("good");
    assert!(user.wait("deployment/web").unwrap().ends_with("2 of 2 pods are current\n"));
    space.kubectl(&["wait", "pods", "--all", "--for=condition=Ready", "--timeout=0s"]);
}
