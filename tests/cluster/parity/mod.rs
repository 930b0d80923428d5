//! One pod mounts the same sources built-in, converted and by `from`, and all must look alike.

mod cases;
mod observe;

use csi_projector::{config::Limits, projection::Spec};
use serde_json::{Value, json};

use self::observe::{Events, tree};
use crate::{support::*, tools::BINARY};

/// A pod with each volume as `bN`, by way of `convert` as `oN`, and by way of `from` as `fN`.
fn twin_pod(name: &str, volumes: &[Value], edit: impl FnOnce(&mut Value)) -> Value {
    let named = |side: &str| -> Vec<Value> {
        let mut volumes = volumes.to_vec();
        volumes.iter_mut().enumerate().for_each(|(i, volume)| volume["name"] = json!(format!("{side}{i}")));
        volumes
    };
    let args = ["convert", "--no-grants", "--include=tokens"];
    let converted: Value =
        serde_json::from_str(&command(BINARY, &args, &pod(name, &named("o")).to_string()).unwrap()).unwrap();
    let ours = converted["spec"]["volumes"].as_array().unwrap();
    assert!(ours.iter().all(|volume| volume["csi"].is_object()), "{ours:?}");
    let taken: Vec<_> =
        (0..volumes.len()).map(|i| volume(&format!("f{i}"), json!({"from": format!("b{i}")}))).collect();
    let mut pod = pod(name, &[&named("b"), &ours[..], &taken].concat());
    pod["metadata"]["labels"] = json!({"tier": "front", "example.com/empty": ""});
    pod["metadata"]["annotations"] = json!({"Example.com/Note": "a \"b\"\\\n\t\u{1}é\u{a0}\u{200b}😀"});
    let resources = json!({"limits": {"cpu": "1250m", "memory": "67108865", "ephemeral-storage": "1G"}, "requests": {"cpu": "5m", "memory": "1Mi"}});
    pod["spec"]["containers"][0]["resources"] = resources;
    pod["spec"]["initContainers"] = json!([{"name": "init", "image": "localhost/busybox:1", "command": ["true"], "resources": {"requests": {"cpu": "1m"}}}]);
    edit(&mut pod);
    pod
}

/// Prods the kubelet until each pair is equal.
fn assert_alike(space: &Namespace, name: &str, running: &Running, volumes: &[Value]) {
    eventually(&format!("the volumes of {name} to be alike"), || {
        for ((i, volume), side) in volumes.iter().enumerate().flat_map(|each| [(each, "o"), (each, "f")]) {
            let on_disk = volume.get("configMap").or(volume.get("downwardAPI")).is_some();
            let [built_in, ours] = ["b", side].map(|side| tree(&running.root().join(format!("{side}{i}")), on_disk));
            if built_in != ours || ours.is_empty() {
                space.kubectl(&["annotate", "--overwrite", "pod", name, &format!("nudge={}", fastrand::u32(..))]);
                let only = |a: &Vec<String>, b: &Vec<String>| {
                    a.iter().filter(|line| !b.contains(line)).cloned().collect::<Vec<_>>()
                };
                return Err(format!(
                    "{side}{i}, {volume}: only built-in {:?}, only ours {:?}",
                    only(&built_in, &ours),
                    only(&ours, &built_in)
                ));
            }
        }
        Ok(())
    });
}

/// Not so annotations, which prod the kubelet, nor tokens, which it hands to each side on its own schedule.
fn changes_in_step(volume: &Value) -> bool {
    let text = volume.to_string();
    !text.contains("\"metadata.annotations\"") && !text.contains("serviceAccountToken")
}

fn compare(name: &str, volumes: &[Value], edit: impl FnOnce(&mut Value)) {
    let space = Namespace::granted(name);
    let pod = twin_pod("web", volumes, edit);
    let has_group = !pod["spec"]["securityContext"]["fsGroup"].is_null();
    let running = space.start(&[cases::objects(), vec![pod]].concat());
    assert_alike(&space, "web", &running, volumes);

    for (change, (path, content)) in cases::changes() {
        let watch = |side| {
            (0..volumes.len())
                .map(|i| Events::watch(&running.root().join(format!("{side}{i}")), has_group))
                .collect::<Vec<_>>()
        };
        let mut built_in = watch("b");
        let mut ours = watch("o");
        change(&space);
        // The first volume shows every change, so this keeps two volumes that are both stale from passing.
        eventually("the change", || when(running.read(&format!("o0/{path}")), |now| now.as_deref() == content));
        assert_alike(&space, "web", &running, volumes);
        for (i, volume) in volumes.iter().enumerate().filter(|(_, volume)| changes_in_step(volume)) {
            eventually(&format!("the same events for {volume}"), || {
                when([built_in[i].so_far(), ours[i].so_far()], |[a, b]| a == b)
            });
        }
        assert!(ours[0].so_far().iter().any(|event| event.contains("MOVED_TO") && event.ends_with("..data")));
    }
}

#[test]
#[ignore = "needs the cluster"]
fn the_table_is_alike_for_root() {
    compare("parity-root", &cases::table(), |_| {});
}

#[test]
#[ignore = "needs the cluster"]
fn the_table_is_alike_for_a_user_with_an_fs_group() {
    compare("parity-group", &cases::table(), |pod| {
        pod["spec"]["securityContext"] = json!({"runAsUser": 1000, "fsGroup": 2000})
    });
}

/// `PARITY_SEED` tries another set.
#[test]
#[ignore = "needs the cluster"]
fn random_specs_and_security_contexts_are_alike() {
    let first: u64 = std::env::var("PARITY_SEED").map_or(0, |seed| seed.parse().unwrap());
    for seed in first..first + 4 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let volumes = cases::random(&mut rng, 12);
        compare(&format!("parity-seed-{seed}"), &volumes, |pod| {
            let mut id = || [None, None, Some(0), Some(1000), Some(1001)][rng.usize(..5)];
            pod["spec"]["securityContext"] = json!({"runAsUser": id(), "fsGroup": id()});
            pod["spec"]["containers"][0]["securityContext"] = json!({"runAsUser": id()});
            let mounts = pod["spec"]["containers"][0]["volumeMounts"].as_array_mut().unwrap();
            mounts.extend(
                ["b", "o", "f"].map(|side| json!({"name": "b0", "mountPath": format!("/{side}1/nested/mount")})),
            );
        });
    }
}

#[test]
#[ignore = "needs the cluster"]
fn trust_bundles_are_alike_and_follow_their_objects() {
    let space = Namespace::granted("parity-bundles");
    let version = format!("certificates.k8s.io/{}", if minor_version() < 33 { "v1alpha1" } else { "v1beta1" });
    let certificates = ["one", "two", "three"].map(cases::certificate);
    let bundle = |name: &str, live: &str, text: String| {
        let spec = json!({"signerName": "example.com/test", "trustBundle": text});
        json!({"apiVersion": version, "kind": "ClusterTrustBundle", "metadata": {"name": format!("example.com:test:{name}"), "labels": {"live": live}}, "spec": spec})
    };
    let volumes = [
        json!({"signerName": "example.com/test", "labelSelector": {"matchLabels": {"live": "yes"}}}),
        json!({"signerName": "example.com/test", "labelSelector": {}}),
        json!({"signerName": "example.com/test", "labelSelector": {"matchExpressions": [{"key": "live", "operator": "NotIn", "values": ["yes"]}]}, "optional": true}),
        // With a signer of its own, because the kubelet's cache confuses no selector with an empty one.
        json!({"signerName": "example.com/other", "optional": true}),
        json!({"name": "example.com:test:a"}),
        json!({"name": "absent", "optional": true}),
    ];
    let volumes = volumes.map(|mut source| {
        source["path"] = json!("roots.pem");
        json!({"projected": {"sources": [{"clusterTrustBundle": source}]}})
    });
    let other = bundle("a", "yes", certificates[0].clone())
        .to_string()
        .replace("com/test", "com/other")
        .replace("com:test", "com:other");
    space.apply(&[serde_json::from_str(&other).unwrap()]);
    let pod = twin_pod("web", &volumes, |pod| pod["spec"]["securityContext"] = json!({"runAsUser": 1000}));
    let running = space.start(&[
        bundle("a", "yes", format!("a remark\n{}", certificates[..2].concat())),
        bundle("b", "no", certificates[1..].concat()),
        pod,
    ]);
    for count in [2, 3] {
        eventually("the bundle", || {
            when(running.read("o0/roots.pem").unwrap(), |text| text.matches("BEGIN").count() == count)
        });
        assert_alike(&space, "web", &running, &volumes);
        space.apply(&[bundle("b", "yes", certificates[1..].concat())]);
    }
}

#[test]
#[ignore = "needs the cluster"]
fn a_resize_shows_alike_whether_it_is_granted_or_put_off_since_1_33() {
    let space = Namespace::granted("parity-resize");
    let item = |resource| json!({"path": resource, "resourceFieldRef": {"containerName": "app", "resource": resource, "divisor": "1m"}});
    let volumes = [json!({"downwardAPI": {"items": [item("limits.cpu"), item("requests.cpu")]}})];
    let running = space.start(&[twin_pod("web", &volumes, |_| {})]);
    let resize = |request: &str, limit: &str| {
        let patch = json!({"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": request}, "limits": {"cpu": limit}}}]}});
        space.try_kubectl(&["patch", "pod", "web", "--subresource=resize", "-p", &patch.to_string()], "")
    };
    resize("20m", "700m").unwrap();
    running.sees("o0/limits.cpu", "700");
    assert_alike(&space, "web", &running, &volumes);
    resize("900", "900").unwrap();
    space.kubectl(&["wait", "pod/web", "--for=condition=PodResizePending"]);
    running.sees("o0/requests.cpu", "900000");
    assert_alike(&space, "web", &running, &volumes);
}

#[test]
#[ignore = "needs the cluster"]
fn a_projected_token_is_good_for_its_audience_and_others_are_refused_by_name() {
    let space = Namespace::new("audiences");
    let with = |name, fields| {
        pod(name, &[volume("v", json!({"sources": format!("- serviceAccountToken: {{path: token, {fields}}}")}))])
    };
    let pods = [
        with("unlisted", "audience: other"),
        with("long", "audience: vault, expirationSeconds: 7200"),
        with("web", "audience: vault"),
    ];
    let token = space.start(&pods).read("v/token").unwrap();
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token, "audiences": ["vault"]}});
    let user = try_kubectl(&["create", "-f", "-", "-o", "jsonpath={.status.user.username}"], &review.to_string());
    assert_eq!(user.unwrap(), "system:serviceaccount:audiences:default");
    space.event("unlisted", r#"add {audience: "other"} to the chart value tokenRequests"#);
    space.event("long", r#"last 600 s, not 7200 s"#);
}

#[test]
#[ignore = "needs the cluster"]
fn the_driver_and_the_api_server_refuse_the_same_specs() {
    let space = Namespace::new("parity-refusals");
    let specs = cases::doubtful();
    let as_pod = |(i, sources)| pod(&format!("p{i}"), &[json!({"name": "v", "projected": {"sources": sources}})]);
    let list =
        json!({"apiVersion": "v1", "kind": "List", "items": specs.iter().enumerate().map(as_pod).collect::<Vec<_>>()});
    let answer = space
        .try_kubectl(&["create", "--dry-run=server", "--validate=false", "-f", "-"], &list.to_string())
        .unwrap_err();
    let accepted = |i| answer.contains(&format!("pod/p{i} created"));
    let we_accept =
        |sources: &Value| Spec::parse(&[("sources".into(), sources.to_string())].into(), &Limits::DEFAULT).is_ok();
    // Older API servers leave a token's path for the kubelet to refuse.
    let is_lax = minor_version() < 34;
    let may_be_stricter =
        |sources: &Value| is_lax && sources[0]["serviceAccountToken"].is_object() && !we_accept(sources);
    let differ: Vec<_> = specs
        .iter()
        .enumerate()
        .filter(|(i, sources)| accepted(*i) != we_accept(sources) && !may_be_stricter(sources))
        .map(|(i, sources)| (accepted(i), sources.to_string()))
        .collect();
    assert!(differ.is_empty(), "with the API server's verdict: {differ:?}\n{answer:.500}");
    assert!((20..specs.len() - 20).contains(&(0..specs.len()).filter(|i| accepted(*i)).count()));
}
