//! The record and its copies: of each kind of source, when they cannot be made or are lost, and who gets them.

use serde_json::{Value, json};

use super::{name, pods, site::*};
use crate::{
    examples::listen_on_node,
    git_server::GitServer,
    relay::{ask_controller, drivers_token},
    support::*,
};

fn nginx_of(sources: Value) -> Value {
    let attributes =
        json!({"sources": sources.to_string(), "reload": "signal: {container: app}", "rollout": "settle: 2s"});
    nginx(&[volume("v", attributes)])
}

fn replace_pods(site: &Site) {
    site.space.kubectl(&["delete", "pods", "--all", "--wait=false"]);
}

#[test]
#[ignore = "needs the cluster"]
fn a_bad_commit_is_halted_and_a_new_pod_starts_on_the_stable_one_since_1_30() {
    let server = GitServer::start(listen_on_node(8419), None);
    server.git(&["config", "uploadpack.allowAnySHA1InWant", "true"]);
    let push = |page| server.commit(&[("nginx.conf", &conf(page))]);
    push("one");
    let pod = nginx_of(json!([{"gitRepo": {"repository": server.url(), "directory": ".", "interval": "1s"}}]));
    let site = Site::start(Namespace::new("git-rollout"), &[replicas(&pod, 2)]);
    let reached = site.who_answers("bad-commit", || {
        push("bad-commit");
        site.reaches("Halted");
        site.serves("/", &["one"; 2]);
        replace_pods(&site);
        site.serves("/", &["one"; 2]);
        site.fails("the change is halted");
    });
    assert_eq!(reached.len(), 1);
    site.user.wait(&format!("deployment/web --settle 0s --commit {}", push("two"))).unwrap();
    site.serves("/", &["two"; 2]);
}

#[test]
#[ignore = "needs the cluster"]
fn a_selection_is_recorded_without_its_copies_and_another_namespaces_object_stays_out_of_the_workloads_since_1_30() {
    let other = Namespace::new("selected-other");
    other.grant_to("selected");
    other.apply(&[secret("far", json!({"far": "from afar"}))]);
    let space = Namespace::granted("selected");
    let everything = json!({"configMap": {"selector": {}, "directoryAnnotation": "folder"}});
    let pod = nginx_of(json!([everything, {"secret": {"name": "far", "namespace": "selected-other"}}]));
    let mut extra = config_map("extra", json!({"page": "more"}));
    extra["metadata"]["annotations"] = json!({"folder": "sub", "argocd.argoproj.io/tracking-id": "app"});
    extra["metadata"]["labels"] = json!({"app.kubernetes.io/instance": "app"});
    let site = Site::start(space, &[extra, replicas(&pod, 2)]);
    site.halt("bad-selected", "it stopped being Ready");
    replace_pods(&site);
    site.serves("/", &["one"; 2]);
    let new = Running::of(&pods(&site.space)[0]).unwrap();
    assert_eq!(["v/sub/page", "v/far"].map(|path| new.read(path).unwrap()), ["more", "from afar"]);

    // Two of `web`, and one each of `extra` and the cluster's root certificate.
    let copies = site.copies("configmaps");
    assert_eq!((copies.len(), site.copies("secrets").len()), (4, 0));
    assert!(copies.iter().all(|copy| !copy["metadata"].to_string().contains("argocd")
        && copy["metadata"]["labels"].as_object().unwrap().len() == 2));
    let far_copies = || {
        Namespace::release(|it| {
            it.list("secrets").iter().filter(|it| it.to_string().contains("selected-other")).count()
        })
    };
    assert_eq!(far_copies(), 1);
    site.space.kubectl(&["delete", "deployment/web"]);
    eventually("every copy to go", || when(far_copies() + site.copies("configmaps").len(), |left| *left == 0));
    assert!(site.record().is_null());
}

#[test]
#[ignore = "needs the cluster"]
fn under_a_quota_that_refuses_the_copy_pods_keep_what_they_have_since_1_30() {
    let site = Site::start(Namespace::new("quota"), &[replicas(&adopted_nginx(), 1)]);
    site.space.kubectl(&["create", "quota", "few", "--hard=configmaps=1"]);
    site.edit("two");
    site.fails("quota");
    site.space.event("web", "ConfigCopyFailed");
    replace_pods(&site);
    site.serves("/", &["one"]);
    site.space.kubectl(&["delete", "quota", "few"]);
    site.serves("/", &["two"]);
}

#[test]
#[ignore = "needs the cluster"]
fn a_deleted_copy_or_record_raises_an_event_and_brings_no_halted_edit_to_all_since_1_30() {
    let site = Site::start(Namespace::new("lost"), &[replicas(&adopted_nginx(), 2)]);
    let delete_copies = || site.space.kubectl(&["delete", "configmaps", "-l", "projector.csi/copy"]);
    delete_copies();
    eventually("it to be made again", || {
        when(site.record(), |it| it.to_string().contains(site.copies("configmaps").first().map_or("none", name)))
    });
    site.halt("bad-lost", "it stopped being Ready");
    assert_eq!(site.record()["stable"], 1);

    delete_copies();
    site.space.event("web", "ConfigRevisionLost");
    site.scale(3);
    let new = eventually("a third pod", || {
        pods(&site.space).into_iter().find(|pod| pod["status"]["phase"] == "Pending").ok_or(())
    });
    site.space.event(name(&new), "there is no stable revision to start on");
    site.scale(2);
    site.serves("/", &["one"; 2]);

    let reached = site.who_answers("bad-lost", || {
        site.space.kubectl(&["delete", "configrollouts", "--all"]);
        site.space.event("web", "ConfigRecordLost");
        site.serves("/", &["bad-lost", "one"]);
        site.reaches("Halted");
        site.serves("/", &["one"; 2]);
    });
    assert_eq!(reached.len(), 1);
    site.edit("one");
    site.passes();
    eventually("the orphans to go", || when(site.copies("configmaps").len(), |count| *count == 2));
}

#[test]
#[ignore = "needs the cluster"]
fn a_pod_that_names_anothers_owner_and_a_node_that_assigns_itself_a_revision_get_nothing_since_1_30() {
    let tls = |value: &str| secret("tls", json!({"crt": value}));
    let site = Site::start(Namespace::new("guarded"), &[tls("hunter2"), replicas(&nginx_with_tls(), 1)]);
    site.space.apply(&[tls("hunter3")]);
    site.passes();
    let real = pods(&site.space).remove(0);
    let token = drivers_token();
    let ask = |pod: &str, volume: &str, number: u32| {
        ask_controller(&token, &format!("revisions/guarded/{pod}/{volume}/deployment-web/{number}"))
    };
    let (code, body) = ask(name(&real), "tls-live", 2);
    assert!(code == 200 && body.contains("aHVudGVyMw=="), "{body}");
    assert!(!ask(name(&real), "v-live", 2).1.contains("aHVudGVy"));
    eventually("the old revision to go out of use", || when(ask(name(&real), "tls-live", 1), |(code, _)| *code == 404));

    // No built-in volume of theirs names the Secret, and no Role lets their account read it.
    site.space.kubectl(&["create", "serviceaccount", "nobody"]);
    for (pod_name, node) in [("here", node_name()), ("elsewhere", "other-node".into())] {
        let mut forged = pod(pod_name, &[volume("v", json!({"secret": "tls", "rollout": ""}))]);
        forged["metadata"]["labels"] = json!({"pod-template-hash": real["metadata"]["labels"]["pod-template-hash"]});
        forged["metadata"]["ownerReferences"] = real["metadata"]["ownerReferences"].clone();
        forged["metadata"]["ownerReferences"][0]["controller"] = json!(false);
        (forged["spec"]["serviceAccountName"], forged["spec"]["nodeName"]) = (json!("nobody"), json!(node));
        site.space.apply(&[forged]);
        let (code, body) = ask(pod_name, "v", 2);
        assert!([403, 404].contains(&code) && !body.contains("aHVudGVy"), "{body}");
    }
    let assignment =
        real["status"]["conditions"].as_array().unwrap().iter().find(|it| it["type"] == "projector.csi/Assignment");
    let patch = json!({"status": {"conditions": [assignment.unwrap()]}}).to_string();
    site.space.kubectl(&["patch", "pod/here", "--subresource=status", "-p", &patch]);
    site.space.event("here", "may not list and watch it");
    assert!(site.space.get("pod/here")["status"]["phase"] == "Pending" && ask("here", "v", 2).0 != 200);
    assert_eq!(site.copies("secrets").len(), 2);
    assert_eq!(get(&real, "/tls/crt").unwrap(), "hunter3");
    let everything =
        site.record().to_string() + &site.space.get("events").to_string() + &site.space.get("pods").to_string();
    assert!(!everything.contains("hunter") && !everything.contains("aHVudGVy"));
}

#[test]
#[ignore = "needs the cluster"]
fn the_controller_can_make_and_delete_only_copies_and_a_user_cannot_write_a_verdict_since_1_30() {
    let space = Namespace::new("confined-copies");
    let controller = "--as=system:serviceaccount:csi-projector:csi-projector-controller";
    let copy = |change: &dyn Fn(&mut Value)| {
        let mut copy = secret("csi-projector-copy-a", json!({"key": "value"}));
        (copy["immutable"], copy["metadata"]["labels"]) = (json!(true), json!({"projector.csi/copy": DRIVER}));
        change(&mut copy);
        space.try_kubectl(&["create", "--dry-run=server", controller, "-f", "-"], &copy.to_string())
    };
    copy(&|_| {}).unwrap();
    let is_refused = |outcome: Result<String, String>| {
        outcome.is_err_and(|why| why.contains("the controller may create and delete only"))
    };
    assert!(is_refused(copy(&|it| it["immutable"] = json!(false))));
    assert!(is_refused(copy(&|it| it["type"] = json!("example.com/other"))));
    assert!(is_refused(copy(&|it| it["metadata"]["name"] = json!("optional-settings"))));
    assert!(is_refused(copy(&|it| it["metadata"]["labels"] = json!({}))));
    space.apply(&[secret("db", json!({}))]);
    assert!(is_refused(space.try_kubectl(&["delete", "secret/db", controller], "")));

    for role in ["view", "edit"] {
        space.kubectl(&["create", "rolebinding", role, "--clusterrole", role, "--user", role]);
    }
    let may = |user, verb, more: &[&str]| {
        space.try_kubectl(&[&["auth", "can-i", verb, "configrollouts", "--as", user], more].concat(), "").is_ok()
    };
    assert!(may("view", "list", &[]) && may("edit", "patch", &[]));
    assert!(!may("view", "patch", &[]) && !may("edit", "patch", &["--subresource=status"]));
}

#[test]
#[ignore = "needs the cluster"]
fn an_immutable_source_that_is_made_again_is_a_change_since_1_30() {
    let site = Site::start(Namespace::new("made-again"), &[replicas(&adopted_nginx(), 1)]);
    site.space.kubectl(&["patch", "configmap/web", "-p", r#"{"immutable": true}"#]);
    site.passes();
    site.space.kubectl(&["delete", "configmap/web"]);
    site.edit("two");
    site.passes();
    site.serves("/", &["two"]);
}

/// Each time, its last pods can make a record that the garbage collector deletes at once.
#[test]
#[ignore = "needs the cluster"]
fn a_workload_that_is_deleted_and_made_again_at_once_starts_since_1_30() {
    let workload = [replicas(&adopted_nginx(), 1)];
    let site = Site::start(Namespace::new("made-again"), &workload);
    for _ in 0..4 {
        site.space.kubectl(&["delete", "deployment/web", "--wait=false"]);
        site.space.apply(&workload);
        site.passes();
    }
    site.reaches("Current");

    // With no Deployment, the ReplicaSet owns the next record.
    site.space.kubectl(&["delete", "deployment/web", "--cascade=orphan"]);
    site.space.kubectl(&["delete", "configrollouts", "--all"]);
    replace_pods(&site);
    site.serves("/", &["one"]);
    assert_eq!(site.reaches("Current")["workload"], "Deployment/web");
}
