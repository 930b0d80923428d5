//! The annotation `restart`, with a program that reads its environment when it starts.

mod strategies;
mod tools;

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{scope, sleep},
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    adoption::{annotated, from_config_map},
    rollouts::{name, pods, site::*},
    support::*,
    wait::assert_fails,
};

pub const RESTART: &str = "projector.csi/restart";
const STAMP: &str = "projector.csi/restartedAt";

/// It serves `$WORD$EXTRA` from the ConfigMap `env`, and exits if that word starts with `bad`.
pub fn server() -> Value {
    let script =
        r#"case $WORD in bad*) exit 3; esac; cd /dev/shm; printf %s "$WORD$EXTRA" >index.html; exec httpd -f -p 8080"#;
    let mut pod = pod("web", &[]);
    pod["metadata"]["annotations"] = json!({RESTART: "settle: 1s"});
    pod["spec"]["terminationGracePeriodSeconds"] = json!(1);
    let container = &mut pod["spec"]["containers"][0];
    container["command"] = json!(["sh", "-ec", script]);
    container["envFrom"] = json!([{"configMapRef": {"name": "env"}}]);
    container["readinessProbe"] = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1, "failureThreshold": 2});
    pod
}

pub fn env(word: &str) -> Value {
    config_map("env", json!({"WORD": word}))
}

fn site_for(namespace: &str, kind: &str) -> Site {
    let mut site = Site::new(Namespace::new(namespace), &format!("{kind}/web"));
    site.record_name.insert_str(0, "restart-");
    site
}

/// Applies the objects, of which the last is the workload, and waits until the word `one` is stable.
pub fn start(namespace: &str, objects: &[Value]) -> Site {
    let site = site_for(namespace, &objects.last().unwrap()["kind"].as_str().unwrap().to_lowercase());
    site.space.apply(&[&[env("one")], objects].concat());
    site.passes();
    site
}

pub fn set(site: &Site, word: &str) {
    site.space.apply(&[env(word)]);
}

fn names(site: &Site) -> BTreeSet<String> {
    pods(&site.space).iter().map(|pod| name(pod).to_owned()).collect()
}

fn templates(site: &Site) -> usize {
    site.space.list("replicasets").len()
}

/// Asks each pod that a Service would send to, all the time. There must be `least`, and each must answer `page`.
fn with_a_client(site: &Site, least: usize, page: &str, work: impl FnOnce()) {
    let is_over = AtomicBool::new(false);
    scope(|scope| {
        let _stop = Stop(&is_over);
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                let mut ready = pods(&site.space);
                ready.retain(|pod| pod["status"]["containerStatuses"][0]["ready"] == true);
                // On a busy machine an answer can be late, which is no refusal.
                let answers = Vec::from_iter(ready.iter().map(|pod| get(pod, "/").or_else(|| get(pod, "/"))));
                assert!(answers.len() >= least && answers.iter().all(|it| it.as_deref() == Some(page)), "{answers:?}");
                sleep(Duration::from_millis(200));
            }
        });
        work();
    });
}

#[test]
#[ignore = "needs the cluster"]
fn a_bad_value_fails_no_request_and_stays_undone_and_rollout_undo_brings_the_old_one_back_since_1_30() {
    let site = start("restart-env", &[replicas(&server(), 2)]);
    let first = names(&site);
    assert_eq!(templates(&site), 1);
    with_a_client(&site, 2, "one", || {
        set(&site, "bad");
        site.fails(r#"its container "app" keeps exiting, last with 3"#);
        eventually("the same pods", || when(names(&site), |names| *names == first));
    });
    site.space.event("web", "ConfigRolloutHalted");
    site.space.kubectl(&["delete", "pods", "--all", "--wait=false"]);
    site.serves("/", &["one"; 2]);
    site.fails("the change is halted");

    set(&site, "two");
    site.passes();
    site.serves("/", &["two"; 2]);
    site.space.kubectl(&["rollout", "undo", "deployment/web"]);
    site.serves("/", &["one"; 2]);
    site.fails("the pod template was rolled back");
    let history = site.run("history", "").unwrap();
    assert!(history.lines().last().unwrap().contains("Undone"), "{history}");
    assert!(site.space.get("deployment/web")["spec"]["template"]["metadata"]["annotations"][STAMP].is_null());

    site.run("resume", "").unwrap();
    site.passes();
    assert!(site.run("diff", "").unwrap().contains("+two"));
    assert!(site.run("undo", "").unwrap().contains("every pod is Ready on it"));
    site.serves("/", &["one"; 2]);
}

#[test]
#[ignore = "needs the cluster"]
fn wait_passes_neither_on_a_selections_old_pods_nor_on_a_halt_with_no_pods_since_1_30() {
    let site = start("restart-wait", &[config_map("other", json!({"WORD": "other"})), replicas(&server(), 1)]);
    let wait = |timeout| site.user.wait(&format!("-l app=web --settle 0s --timeout {timeout}"));
    site.space.kubectl(&["create", "quota", "one", "--hard=pods=1"]);
    let mut pod = server();
    pod["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"] = json!("other");
    site.space.kubectl(&["wait", "quota/one", "--for=jsonpath={.status.used.pods}=1"]);
    site.space.apply(&[replicas(&pod, 1)]);
    assert!(wait("5s").is_err());
    site.space.kubectl(&["delete", "quota/one"]);
    wait("170s").unwrap();
    site.serves("/", &["other"]);

    // For a while the selection then has no pod at all.
    site.space.kubectl(&[
        "patch",
        "deployment/web",
        "-p",
        r#"{"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}"#,
    ]);
    site.space.apply(&[config_map("other", json!({"WORD": "bad"}))]);
    assert_fails(wait("170s"), "the change is halted");
    site.space.kubectl(&["scale", "deployment/web", "--replicas=0"]);
    site.serves("/", &[]);
    site.fails("the change is halted");
    site.space.apply(&[config_map("other", json!({"WORD": "good"}))]);
    assert!(site.passes().contains("has no pod that runs"));
    site.space.kubectl(&["create", "quota", "none", "--hard=pods=0"]);
    site.space.kubectl(&["wait", "quota/none", "--for=jsonpath={.status.used.pods}=0"]);
    site.space.kubectl(&["scale", "deployment/web", "--replicas=1"]);
    assert_fails(wait("5s"), "deployment/web has not made all its pods yet");
}

#[test]
#[ignore = "needs the cluster"]
fn only_what_the_pods_take_counts_and_a_source_may_come_later_since_1_30() {
    let mut pod = server();
    pod["metadata"]["annotations"][RESTART] = json!("{settle: 1s, ignore: [configmap/loose]}");
    let from_secret = |name, key, optional| json!({"secretKeyRef": {"name": name, "key": key, "optional": optional}});
    let container = &mut pod["spec"]["containers"][0];
    container["env"] = json!([
        {"name": "PASSWORD", "valueFrom": from_secret("db", "password", false)},
        {"name": "EXTRA", "valueFrom": from_secret("extra", "extra", true)},
    ]);
    container["volumeMounts"] =
        json!([{"name": "loose", "mountPath": "/loose"}, {"name": "db", "mountPath": "/user", "subPath": "user"}]);
    pod["spec"]["volumes"] = json!([from_config_map("loose", "loose"), {"name": "db", "secret": {"secretName": "db"}}]);
    let db = |other: &str| secret("db", json!({"password": "hunter2", "user": "admin", "other": other}));
    let site = site_for("restart-keys", "deployment");
    let mut env = env("one");
    env["binaryData"] = json!({"EXTRA": "YQ=="});
    site.space.apply(&[replicas(&pod, 1), env, config_map("loose", json!({}))]);
    site.says(r#"new pods are refused: secret "db" in namespace "restart-keys" not found"#);
    assert_fails(site.run("status", ""), "new pods are refused");
    site.space.apply(&[db("a")]);
    site.passes();
    let first = names(&site);
    let sources = pods(&site.space)[0]["spec"]["volumes"][2]["projected"]["sources"].to_string();
    assert!(["db", "env", "extra"].iter().all(|name| sources.contains(name)), "{sources}");
    assert_eq!(Vec::from_iter(site.copies("secrets")[0]["data"].as_object().unwrap().keys()), ["password", "user"]);
    site.serves("/", &["one"]);

    site.space.apply(&[db("b"), config_map("loose", json!({"a": "b"}))]);
    site.passes();
    site.space.kubectl(&["patch", "secret/db", "-p", r#"{"data": {"password": null}}"#]);
    site.says(r#"secret "db" has no key "password""#);
    site.space.kubectl(&["delete", "secret/db"]);
    site.says("new pods are refused");
    site.space.apply(&[db("d")]);
    site.passes();
    assert_eq!((names(&site), &site.record()["latest"]), (first, &json!(1)));

    site.space.apply(&[secret("extra", json!({"extra": "-more"}))]);
    site.passes();
    site.serves("/", &["one-more"]);
    site.run("undo", "--secrets").unwrap();
    site.serves("/", &["one"]);
}

#[test]
#[ignore = "needs the cluster"]
fn a_lost_record_or_copy_leaves_the_pods_able_to_restart_since_1_30() {
    let site = start("restart-lost", &[replicas(&server(), 1)]);
    let (first, uid) = (names(&site), || {
        site.space.try_get("configrollout/restart-deployment-web").map(|it| it["metadata"]["uid"].clone())
    });
    let before = uid();
    site.space.kubectl(&["delete", "configrollout/restart-deployment-web"]);
    eventually("another record", || when(uid(), |now| now.is_ok() && *now != before)).unwrap();
    site.passes();
    assert_eq!(names(&site), first);

    site.space.kubectl(&["delete", "configmaps", "--selector=projector.csi/copy"]);
    eventually("a pod on a copy that exists", || {
        let taken = Vec::from_iter(
            pods(&site.space)
                .iter()
                .map(|pod| pod["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"].clone()),
        );
        when(site.copies("configmaps"), |copies| {
            Vec::from_iter(copies.iter().map(|it| it["metadata"]["name"].clone())) == taken
        })
    });
    site.serves("/", &["one"]);
}

#[test]
#[ignore = "needs the cluster"]
fn a_pod_may_have_a_live_volume_too_and_its_halt_outlasts_a_restart_since_1_30() {
    let mut pod = adopted_nginx();
    pod["metadata"]["annotations"][RESTART] = json!("settle: 1s");
    pod["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "env"}}]);
    let site = Site::start(Namespace::new("restart-and-live"), &[env("one"), replicas(&pod, 1)]);
    let first = names(&site);
    site.halt("bad-and-live", "it stopped being Ready");
    assert_eq!(names(&site), first);
    let reached = site.who_answers("bad-and-live", || {
        eventually("the way back", || {
            when(site.space.condition(first.first().unwrap(), "RolledBack"), |it| !it.contains("For now"))
        });
        set(&site, "two");
        let new = eventually("a new pod", || when(names(&site), |names| names.is_disjoint(&first)));
        site.serves("/", &["one"]);
        assert_eq!(site.space.exec(new.first().unwrap(), "echo $WORD").unwrap(), "two\n");
    });
    assert!(reached.is_subset(&first), "{reached:?}");
    site.fails("the change is halted");
    assert!(site.run("history", "").unwrap().contains("Deployment/web (restart) is"));
    assert_fails(
        site.run("undo", "--to 1"),
        "name one of configrollout/deployment-web, configrollout/restart-deployment-web",
    );
}

#[test]
#[ignore = "needs the cluster"]
fn it_is_refused_where_it_could_do_nothing_since_1_30() {
    let space = Namespace::new("restart-refused");
    wait_for_webhooks();
    let refusal = "only for a Deployment, StatefulSet or DaemonSet that has no owner";
    let mut job = replicas(&server(), 1);
    (job["apiVersion"], job["kind"]) = (json!("batch/v1"), json!("Job"));
    job["spec"] = json!({"template": job["spec"]["template"]});
    job["spec"]["template"]["spec"]["restartPolicy"] = json!("Never");
    let mut owned = replicas(&server(), 1);
    owned["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "example.com/v1", "kind": "App", "name": "a", "uid": "1"}]);
    for object in [server(), job, owned] {
        assert_fails(space.try_apply(&[object]), refusal);
    }
    let mut exempt = annotated(pod("exempt", &[from_config_map("v", "env")]), "v", "");
    exempt["metadata"]["annotations"][RESTART] = json!("false");
    let mut restored = server();
    restored["metadata"]["annotations"]["projector.csi/pinned"] = json!(r#"{"revision": 1, "copies": {}}"#);
    restored["spec"]["volumes"] = json!([{"name": "csi-projector-sources", "projected": {"sources": []}}]);
    space.try_apply(&[exempt, restored]).unwrap();
}

#[test]
#[ignore = "needs the cluster"]
fn the_controllers_token_can_change_only_its_annotation_and_delete_only_a_stuck_pod_since_1_30() {
    let mut plain = replicas(&pod("plain", &[]), 0);
    plain["metadata"]["name"] = json!("plain");
    let mut never_ready = pod("other", &[]);
    never_ready["spec"]["readinessGates"] = json!([{"conditionType": "example.com/never"}]);
    never_ready["metadata"]["labels"] = json!({RESTART: "true"});
    let site = start("restart-policy", &[plain, never_ready, stateful(&server(), 1)]);
    let token = kubectl(&["-n", "csi-projector", "create", "token", "csi-projector-controller"]);
    let run =
        |args: &[&str]| site.space.try_kubectl(&[&["--token", token.trim(), "--dry-run=server"], args].concat(), "");
    let patch = |workload, patch: Value| run(&["patch", workload, "--type=merge", "-p", &patch.to_string()]);
    let in_template = |template: Value| json!({"spec": {"template": template}});
    let stamp = in_template(json!({"metadata": {"annotations": {STAMP: "a"}}}));
    patch("statefulset/web", stamp.clone()).unwrap();
    assert_fails(patch("deployment/plain", stamp), "only to workloads with the restart annotation");
    for change in [
        in_template(json!({"spec": {"containers": [{"name": "app", "image": "other"}]}})),
        in_template(json!({"spec": {"hostNetwork": true}})),
        in_template(json!({"metadata": {"annotations": {"other": "a"}}})),
        in_template(json!({"metadata": {"annotations": {RESTART: null}}})),
        in_template(json!({"metadata": {"labels": {"other": "a"}}})),
        json!({"spec": {"replicas": 0}}),
        json!({"metadata": {"annotations": {"other": "a"}}}),
        json!({"metadata": {"finalizers": ["example.com/a"]}}),
    ] {
        assert_fails(patch("statefulset/web", change), "nothing in a workload but its own annotation");
    }
    for pod in ["pod/web-0", "pod/other"] {
        assert_fails(run(&["delete", pod]), "may delete only a StatefulSet's pod");
    }
    assert_fails(run(&["scale", "statefulset/web", "--replicas=0"]), "forbidden");
    assert_fails(run(&["label", "pod/web-0", "a=b"]), "forbidden");
}
