//! The webhooks' answers, without a cluster.

use clap::Parser;
use csi_projector::{
    config::AdmissionOptions,
    manifest::{Admission, ExternalChecks, Hook, Verdict},
};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::convert::{convert, documents};

const UNTRUSTED: Hook = Hook::Annotated { is_trusted: false };
const TRUSTED: Hook = Hook::Annotated { is_trusted: true };

/// The account may read only what is named `granted`.
pub fn review(flags: &[&str], hook: Hook, pod: &Value) -> Verdict {
    let options = AdmissionOptions::parse_from([&["", "--token-request=3600="], flags].concat());
    let outside = ExternalChecks {
        first_forbidden: &|_, queries| {
            Ok(queries.iter().find(|query| query.name() != Some("granted")).map(|query| (*query).clone()))
        },
        check_syntax: &|_| Ok(()),
    };
    Admission { options: &options, outside, namespace: "shop", hook }.review(&pod.to_string(), None)
}

fn admit(hook: Hook, pod: &Value) -> Value {
    let verdict = review(&["--node-access", "--rollouts"], hook, pod);
    assert!(verdict.errors.is_empty(), "{verdict:?}");
    let mut pod = pod.clone();
    json_patch::patch(&mut pod, &serde_json::from_value::<json_patch::Patch>(verdict.patch.into()).unwrap()).unwrap();
    pod
}

fn pod(annotation: &str) -> Value {
    let volumes = json!([{"name": "v", "configMap": {"name": "app"}}, {"name": "s", "secret": {"secretName": "db"}}]);
    let spec =
        json!({"containers": [{"name": "app", "volumeMounts": [{"name": "v"}, {"name": "s"}]}], "volumes": volumes});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"annotations": {"volume.projector.csi/v": annotation}}, "spec": spec})
}

fn random_pod(rng: &mut Rng) -> Value {
    let long = "v".repeat(62);
    let mut names = ["v", "v-live", "w", &format!("{long}a"), &format!("{long}b"), "1", "y"].map(String::from).to_vec();
    rng.shuffle(&mut names);
    names.truncate(rng.usize(1..=7));
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": {"volumes": []}});
    for name in &names {
        let is_built_in = rng.u8(..4) > 0;
        let volume = if is_built_in {
            json!({"name": name, "secret": {"secretName": "db"}})
        } else {
            json!({"name": name, "emptyDir": {}})
        };
        pod["spec"]["volumes"].as_array_mut().unwrap().push(volume);
        if is_built_in && rng.bool() {
            pod["metadata"]["annotations"][format!("volume.projector.csi/{name}")] =
                json!(["", "uid: 7", "{updates: never}"][rng.usize(..3)]);
        }
    }
    if rng.bool() {
        pod["metadata"]["annotations"]["backup.velero.io/backup-volumes-excludes"] = json!("cache");
    }
    for list in ["containers", "initContainers"] {
        let mounts: Vec<_> = (0..rng.u8(..5)).map(|_| json!({"name": rng.choice(&names)})).collect();
        pod["spec"][list] = json!([{"name": "app", "volumeMounts": mounts}]);
    }
    pod
}

#[test]
fn the_webhooks_rewrite_as_convert_does_once_and_keep_names_valid() {
    for seed in 0..60 {
        let pod = random_pod(&mut Rng::with_seed(seed));
        let both = |pod: &Value| admit(Hook::Labelled, &admit(UNTRUSTED, pod));
        let adopted = both(&pod);
        assert_eq!(adopted, documents(&convert(&["--node-access"], &pod.to_string()).0)[0], "seed {seed}");
        assert!(
            [UNTRUSTED, Hook::Labelled].iter().all(|hook| review(&["--node-access"], *hook, &adopted).patch.is_empty())
        );
        let volumes = adopted["spec"]["volumes"].as_array().unwrap();
        let names: std::collections::HashSet<_> =
            volumes.iter().map(|volume| volume["name"].as_str().unwrap()).collect();
        assert!(names.len() == volumes.len() && names.iter().all(|name| name.len() <= 63), "seed {seed}");
        for list in ["containers", "initContainers"] {
            let mounts = |pod: &Value| pod["spec"][list][0]["volumeMounts"].as_array().unwrap().clone();
            for (before, after) in mounts(&pod).iter().zip(mounts(&adopted)) {
                let volume = volumes.iter().find(|volume| volume["name"] == after["name"]).unwrap();
                let is_twin = volume["csi"]["volumeAttributes"]["from"] == before["name"];
                assert!(is_twin || (volume["emptyDir"].is_object() && *before == after), "seed {seed}");
            }
        }
    }
}

#[test]
fn a_second_run_takes_in_what_another_webhook_added_and_an_edited_annotation() {
    let mut adopted = admit(UNTRUSTED, &pod(""));
    adopted["metadata"]["annotations"]["volume.projector.csi/v"] = json!("uid: 7");
    adopted["metadata"]["annotations"]["volume.projector.csi/late"] = json!("");
    adopted = admit(UNTRUSTED, &adopted);
    assert!(!review(&[], Hook::Check { is_trusted: false }, &adopted).errors.is_empty());

    adopted["spec"]["volumes"].as_array_mut().unwrap().push(json!({"name": "late", "downwardAPI": {}}));
    adopted["spec"]["initContainers"] =
        json!([{"name": "injected", "volumeMounts": [{"name": "v"}, {"name": "late"}]}]);
    let again = admit(UNTRUSTED, &adopted);
    assert_eq!(again["spec"]["initContainers"][0]["volumeMounts"], json!([{"name": "v-live"}, {"name": "late-live"}]));
    assert_eq!(again["spec"]["volumes"][2]["csi"]["volumeAttributes"], json!({"from": "v", "uid": "7"}));
    assert!(review(&[], Hook::Check { is_trusted: false }, &again).errors.is_empty());
}

#[test]
fn an_annotation_adds_nothing_to_read_unless_its_namespace_is_trusted() {
    let flags = ["--node-access", "--reload", "--exec", "--git-allow=shop=https://example.com"];
    for addition in [
        "secret: db",
        "configMap: granted",
        "configMap: app",
        "sources: [{template: {path: run.sh, text: exit}}]",
        "reload: {http: {port: 80, basicAuth: {secret: db}}}",
        "reload: {http: {port: 80, headers: {a: {secret: db, key: k}}}}",
        "reload: [{signal: {container: app}}, {exec: {container: app, command: [a]}}]",
        "reload: {http: {port: 80, headers: {Host: other}}}",
        "reload: {http: {port: 80, showOutput: true}}",
        "validate: [{exec: {container: app, command: [a]}}]",
        "sources: [{template: {path: p, text: '', inputs: {s: {secret: {name: db}}}}}]",
        "sources: [{serviceAccountToken: {path: t}}]",
        "sources: [{gitRepo: {repository: 'https://example.com/a'}}]",
        "sources: [{node: {items: [{path: n, fieldRef: {fieldPath: metadata.name}}]}}]",
    ] {
        let pod = pod(addition);
        assert!(review(&flags, UNTRUSTED, &pod).errors[0].contains("trust-annotations=true"), "{addition}");
        let verdict = review(&flags, TRUSTED, &pod);
        assert!(verdict.errors.is_empty() && !verdict.patch.is_empty(), "{verdict:?}");
    }
}

#[test]
fn what_the_installed_driver_would_not_mount_is_refused_with_the_fix() {
    for (flags, annotation, fix) in [
        (&[][..], "", "Grant it with: kubectl -n shop create role"),
        (&["--node-access"], "reload: {http: {port: 80}}", "reload.enabled"),
        (&["--node-access", "--reload"], "reload: {exec: {container: app, command: [a]}}", "runtime.socket"),
        (&["--node-access"], "sources: [{gitRepo: {repository: 'https://example.com/a'}}]", "git.allow"),
        (&["--node-access"], "sources: [{serviceAccountToken: {path: t, audience: vault}}]", "tokenRequests"),
    ] {
        let verdict = review(flags, TRUSTED, &pod(annotation));
        assert!(verdict.errors[0].contains(fix), "{verdict:?}");
    }
    // An answer that depended on the account's rights would tell any caller of them.
    assert!(review(&["--node-access"], TRUSTED, &pod("secret: other")).errors.is_empty());
    assert!(review(&["--trusted-config-maps=*"], TRUSTED, &pod("")).errors.is_empty());
    let mut crowded = pod("");
    crowded["spec"]["volumes"] = (0..257).map(|i| json!({"name": i.to_string()})).collect();
    assert!(review(&[], TRUSTED, &crowded).errors[0].contains("more than 256"));
    assert!(review(&[], Hook::Labelled, &crowded).errors.is_empty());
}

#[test]
fn the_label_skips_pods_that_could_hang_or_lose_by_it() {
    assert!(!review(&["--node-access"], Hook::Labelled, &pod("")).patch.is_empty());
    for (part, key, value) in [
        ("spec", "hostNetwork", json!(true)),
        ("spec", "os", json!({"name": "windows"})),
        ("spec", "nodeSelector", json!({"kubernetes.io/os": "windows"})),
        ("spec", "runtimeClassName", json!("kata")),
        ("metadata", "labels", json!({"eks.amazonaws.com/fargate-profile": "default"})),
        ("metadata", "annotations", json!({"kubernetes.io/config.mirror": "1"})),
        ("metadata", "annotations", json!({"projector.csi/adopt": "false"})),
    ] {
        let mut pod = pod("");
        pod[part][key] = value;
        let verdict = review(&["--node-access"], Hook::Labelled, &pod);
        assert!(verdict.patch.is_empty() && verdict.errors.is_empty(), "{key}: {verdict:?}");
    }
}

#[test]
fn an_untrusted_annotation_cannot_undo_what_the_pods_spec_says() {
    let mut adopted = admit(UNTRUSTED, &pod("defaultMode: 0400"));
    adopted["metadata"]["annotations"]["volume.projector.csi/v"] = json!("");
    assert!(review(&["--node-access"], UNTRUSTED, &adopted).errors[0].contains("trust-annotations=true"));
    assert_eq!(admit(TRUSTED, &adopted)["spec"]["volumes"][2]["csi"]["volumeAttributes"], json!({"from": "v"}));
}

#[test]
fn a_pod_whose_annotation_came_too_late_is_refused_and_an_invalid_one_is_left_to_the_api_server() {
    assert!(review(&[], Hook::Check { is_trusted: true }, &pod("")).errors[0].contains("too late"));
    for name in ["v".to_owned(), "s".repeat(64)] {
        let mut pod = pod("");
        pod["spec"]["volumes"][1]["name"] = json!(name);
        assert!(
            [UNTRUSTED, Hook::Labelled].iter().all(|hook| review(&["--node-access"], *hook, &pod).patch.is_empty())
        );
    }
}

#[test]
fn a_pod_with_a_rollout_gets_the_label_however_it_asks_and_is_refused_where_rollouts_are_off() {
    for annotation in ["rollout:", "rollout: {}", "rollout: true", "rollout: {maxUnavailable: 25%}"] {
        for labels in [json!(null), json!({}), json!({"app": "web"})] {
            let mut pod = pod(annotation);
            pod["metadata"]["labels"] = labels.clone();
            let mut admitted = admit(UNTRUSTED, &pod);
            assert_eq!(admitted["metadata"]["labels"]["projector.csi/rollout"], "true");
            assert_eq!(admitted["metadata"]["labels"]["app"], labels["app"]);
            assert_eq!(admit(UNTRUSTED, &admitted), admitted);
            let labelled = admitted["metadata"]["labels"].take();
            admitted["metadata"]["labels"] = labels;
            assert_eq!(admit(Hook::Rollout, &admitted)["metadata"]["labels"], labelled);
        }
        assert!(review(&["--node-access"], UNTRUSTED, &pod(annotation)).errors[0].contains("controller.rollouts"));
    }
    assert_eq!(admit(UNTRUSTED, &pod(""))["metadata"]["labels"], Value::Null);
}

#[test]
fn an_annotation_that_names_no_updates_gets_in_place_for_a_sub_path_also_on_a_second_run() {
    let attributes = |pod: &Value| pod["spec"]["volumes"][2]["csi"]["volumeAttributes"].clone();
    let with_sub_path = |mut pod: Value| {
        pod["spec"]["initContainers"] = json!([{"name": "late", "volumeMounts": [{"name": "v", "subPath": "a"}]}]);
        pod
    };
    for pod in [pod("uid: 7"), admit(UNTRUSTED, &pod("uid: 7"))] {
        let adopted = admit(UNTRUSTED, &with_sub_path(pod));
        assert_eq!(attributes(&adopted), json!({"from": "v", "uid": "7", "updates": "inPlace"}));
        assert_eq!(admit(UNTRUSTED, &adopted), adopted);
    }
    assert_eq!(attributes(&admit(UNTRUSTED, &with_sub_path(pod("updates: atomic"))))["updates"], "atomic");
}

#[test]
fn a_pod_that_is_replaced_by_its_manifest_keeps_its_rollout_label_and_is_told_of_an_edited_annotation() {
    let stored = admit(UNTRUSTED, &pod("rollout: {}")).to_string();
    let options = AdmissionOptions::parse_from(["", "--rollouts"]);
    let update = |annotation| {
        let outside = ExternalChecks { first_forbidden: &|_, _| Ok(None), check_syntax: &|_| Ok(()) };
        let admission = Admission { options: &options, outside, namespace: "shop", hook: Hook::Maintain };
        admission.review(&pod(annotation).to_string(), Some(&stored))
    };
    let same = update("rollout: {}");
    assert!(same.warnings.is_empty() && json!(same.patch).to_string().contains("projector.csi/rollout"), "{same:?}");
    assert_eq!(update("uid: 7").warnings.len(), 1);
}
