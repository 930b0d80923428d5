//! `convert` with annotations, `--node-access` and `--drop-checksums`.

use serde_json::{Value, json};

use crate::{
    convert::{VELERO, convert, documents},
    run,
};

const BEFORE: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  template:
    metadata:
      annotations:
        # Reloaded by a signal.
        volume.projector.csi/config: |
          defaultMode: 0440
          reload: {signal: {container: app}}
    spec:
      containers:
        - name: app
          volumeMounts:
            - {name: config, mountPath: /config}
            - name: db # the password
              mountPath: /db
      volumes:
        - name: config
          configMap: {name: app-5h7bk9mt2c}
        - name: db
          secret: {secretName: db} # the last line
";

fn pod(annotations: Value, volumes: &[Value]) -> Value {
    let mounts: Vec<_> = volumes.iter().map(|volume| json!({"name": volume["name"], "mountPath": "/v"})).collect();
    let spec = json!({"containers": [{"name": "app", "volumeMounts": mounts}], "volumes": volumes});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web", "annotations": annotations}, "spec": spec})
}

fn app() -> Value {
    json!({"name": "v", "configMap": {"name": "app"}})
}

fn ours(name: &str, attributes: Value) -> Value {
    json!({"name": name, "csi": {"driver": "projector.csi", "readOnly": true, "volumeAttributes": attributes}})
}

#[test]
fn with_node_access_volumes_get_twins_and_no_grant_and_comments_stay() {
    let twins = "        - name: config-live
          csi:
            driver: projector.csi
            readOnly: true
            volumeAttributes:
              from: config
              defaultMode: \"0440\"
              reload: |
                signal: {container: app}
        - name: db-live
          csi:
            driver: projector.csi
            readOnly: true
            volumeAttributes: {from: db}
";
    let expected = BEFORE
        .replace("{name: config, mountPath", "{name: config-live, mountPath")
        .replace("name: db #", "name: db-live #")
        .replace(
            "        volume.pro",
            "        backup.velero.io/backup-volumes-excludes: \"config-live,db-live\"\n        volume.pro",
        )
        + twins;
    assert_eq!(convert(&["--node-access"], BEFORE), (expected.clone(), String::new()));
    assert_eq!(convert(&["--node-access"], &BEFORE.replace('\n', "\r\n")).0, expected.replace('\n', "\r\n"));
    let as_json = format!("{:#}", documents(BEFORE)[0]);
    assert_eq!(
        serde_json::from_str::<Value>(&convert(&["--node-access"], &as_json).0).unwrap(),
        documents(&expected)[0]
    );
}

#[test]
fn without_node_access_an_annotated_volume_gets_its_twin_and_a_grant() {
    let converted = documents(&convert(&["--volume=config"], BEFORE).0);
    assert_eq!(converted[0]["spec"]["template"]["spec"]["volumes"][2]["csi"]["volumeAttributes"]["from"], "config");
    assert_eq!(converted[1]["rules"][0]["resourceNames"], json!(["app-5h7bk9mt2c"]));
    assert_eq!(documents(&convert(&["--include=default-account"], BEFORE).0).len(), 3);
}

#[test]
fn an_annotation_gets_a_further_object_only_if_it_is_trusted() {
    let text = pod(json!({"volume.projector.csi/v": "secret: db"}), &[app()]).to_string();
    for flag in ["--node-access", "--include=default-account"] {
        let refused = run(&["convert", flag], &text);
        assert!(!refused.ok && refused.err.contains("only with --trust-annotations"), "{}", refused.err);
        assert!(convert(&[flag, "--trust-annotations"], &text).0.contains("projector.csi\""));
    }
}

#[test]
fn an_exempt_pod_is_left_alone_and_a_bad_annotation_is_an_error_with_its_line() {
    let exempt = pod(json!({"projector.csi/adopt": "false"}), &[app()]).to_string();
    assert!([&[][..], &["--node-access"]].iter().all(|flags| convert(flags, &exempt).0 == exempt));
    for (attributes, fix) in [
        ("true", "leave the value empty"),
        ("from: db", "remove from"),
        ("mode: 1", "unknown attribute"),
        ("[", "not valid YAML"),
    ] {
        let text = BEFORE.replace("defaultMode: 0440\n          reload: {signal: {container: app}}", attributes);
        let converted = run(&["convert"], &text);
        assert!(
            !converted.ok && converted.err.contains("<stdin>:9: error") && converted.err.contains(fix),
            "{}",
            converted.err
        );
        let checked = run(&["check", "-"], &text);
        assert!(
            !checked.ok && checked.out.contains("<stdin>:9: error") && checked.out.contains(fix),
            "{}",
            checked.out
        );
    }
}

#[test]
fn hand_written_volumes_get_volumes_that_name_their_objects() {
    let sources = "- secret: {name: app}\n- configMap: {name: a.b}\n- configMap: {selector: {}}";
    let text = pod(json!({}), &[ours("w", json!({"configMap": "app", "sources": sources})), app()]).to_string();
    let (out, notes) = convert(&["--node-access", "--volume=w"], &text);
    let added = documents(&out)[0]["spec"]["volumes"].as_array().unwrap()[2..].to_vec();
    assert_eq!(added.len(), 2);
    assert_eq!(added[0]["configMap"], json!({"name": "a.b", "optional": true}));
    assert_eq!(added[1]["secret"], json!({"secretName": "app", "optional": true}));
    assert!(
        added[0]["name"].as_str().unwrap().starts_with("a-b-") && notes.contains("needs a grant of your own"),
        "{notes}"
    );
    assert_eq!(convert(&["--no-grants"], &out).0.matches("projector.csi").count(), 2);
}

#[test]
fn checksums_are_dropped_only_where_every_edit_still_arrives_unless_they_are_named() {
    let annotations = json!({"checksum/config": "1", "checksum/env": "2", "other": "3"});
    let left = |flag, pod: &Value| {
        let (out, notes) = convert(&["--no-grants", flag], &pod.to_string());
        let mut left = documents(&out)[0]["metadata"]["annotations"].take();
        assert_eq!(left.as_object_mut().unwrap().remove(VELERO).unwrap(), "v");
        (left, notes)
    };
    let live = pod(annotations.clone(), &[app()]);
    assert_eq!(left("--drop-checksums", &live).0, json!({"other": "3"}));

    let mut with_env = live.clone();
    with_env["spec"]["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "db"}}]);
    let mut with_sub_path = live;
    with_sub_path["spec"]["containers"][0]["volumeMounts"][0]["subPath"] = json!("key");
    let pinned = pod(annotations.clone(), &[app(), json!({"name": "w", "configMap": {"name": "app-3fa9c01"}})]);
    for (pod, reason) in [
        (&with_env, "the environment of container \"app\""),
        (&with_sub_path, "volume \"v\""),
        (&pinned, "volume \"w\""),
    ] {
        let (kept, notes) = left("--drop-checksums", pod);
        assert!(kept == annotations && notes.contains(&format!("since {reason}")), "{notes}");
    }
    assert_eq!(left("--drop-checksums=checksum/config", &with_env).0, json!({"checksum/env": "2", "other": "3"}));
}

#[test]
fn from_takes_a_built_in_volumes_sources_first_and_its_mode() {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "app"}, "data": {"a": "first", "b": "later"}});
    let built_in = json!({"name": "v", "configMap": {"name": "app", "defaultMode": 0o400}});
    let render = |attributes| {
        run(
            &["render", "--offline", "-"],
            format!("{object}\n---\n{}", pod(json!({}), &[built_in.clone(), ours("w", attributes)])),
        )
    };
    let out = render(json!({"from": "v", "sources": "- configMap: {name: app, items: [{key: b, path: a}]}"})).out;
    assert!(out.matches("0400 0:0").count() == 2 && !out.contains("first"), "{out}");
    assert!(render(json!({"from": "v", "defaultMode": "0444"})).out.contains("0444 0:0 a"));
    assert!(render(json!({"from": "w"})).err.contains("did you mean \"v\"?"));
}

/// No Kubernetes that the cluster tests can run has these fields. The values are those of the kubelet's source.
#[test]
fn default_user_and_user_give_the_owners_of_the_built_in_volume_however_it_is_converted() {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "app"}, "data": {"k": ""}});
    let items = json!([{"key": "k", "path": "default"}, {"key": "k", "path": "root", "user": 0, "mode": 0o400}]);
    let sources =
        json!([{"configMap": {"name": "app", "items": items}}, {"serviceAccountToken": {"path": "token", "user": 9}}]);
    let mut web = pod(json!({}), &[json!({"name": "v", "projected": {"defaultUser": 1000, "sources": sources}})]);
    for (context, wanted) in [
        (json!({"runAsUser": 5}), ["0644 1000:0 default", "0400 0:0 root", "0600 9:0 token"]),
        (json!({"fsGroup": 7}), ["0644 1000:7 default", "0440 0:7 root", "0640 9:7 token"]),
    ] {
        web["spec"]["securityContext"] = context;
        for flag in ["--node-access", "--no-grants"] {
            let (converted, _) = convert(&[flag, "--include=tokens"], &web.to_string());
            let ran = run(&["render", "--offline", "-"], format!("{object}\n---\n{converted}"));
            assert!(wanted.iter().all(|line| ran.out.contains(line)), "{}{}", ran.out, ran.err);
        }
    }
}
