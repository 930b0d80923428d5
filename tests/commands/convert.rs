use csi_projector::manifest;
use serde_json::{Value, json};

use crate::run;

const BEFORE: &str = include_str!("before.yaml");
const AFTER: &str = include_str!("after.yaml");
pub const VELERO: &str = "backup.velero.io/backup-volumes-excludes";

pub fn documents(text: &str) -> Vec<Value> {
    manifest::parse(text).unwrap().iter().map(manifest::to_json).collect()
}

/// The output, which must pass `check` and convert to itself, and the notes.
pub fn convert(flags: &[&str], text: &str) -> (String, String) {
    let args = [&["convert", "-"], flags].concat();
    let ran = run(&args, text);
    assert!(ran.ok, "{}", ran.err);
    assert_eq!(run(&args, &ran.out).out, ran.out);
    assert!(run(&["check", "-"], &ran.out).ok);
    (ran.out, ran.err)
}

fn pod(volume: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": {"volumes": [volume]}})
}

fn app() -> Value {
    json!({"name": "v", "configMap": {"name": "app"}})
}

fn ours() -> Value {
    json!({"name": "v", "csi": {"driver": "projector.csi", "readOnly": true, "volumeAttributes": {"configMap": "app"}}})
}

#[test]
fn only_the_volumes_change_and_grants_follow() {
    let (out, notes) = convert(&[], BEFORE);
    assert_eq!(out, AFTER);
    assert!(
        notes.contains("server-side apply") && notes.contains("Kustomize does not rename") && !notes.contains("alone"),
        "{notes}"
    );
}

#[test]
fn files_as_windows_saves_them_convert_alike() {
    assert_eq!(convert(&[], &format!("\u{feff}{}", BEFORE.replace('\n', "\r\n"))).0, AFTER.replace('\n', "\r\n"));
    let utf16: Vec<_> = format!("\u{feff}{BEFORE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(run(&["convert"], utf16).out, AFTER);
    assert_eq!(convert(&[], BEFORE.trim_end()).0, AFTER);
}

#[test]
fn every_kind_of_workload_is_found_in_lists_and_json() {
    let list = |volume: Value| {
        let mut template = json!({"template": {"spec": {"volumes": [volume]}}});
        let mut pod = pod(volume.clone());
        if volume == ours() {
            template["template"]["metadata"] = json!({"annotations": {VELERO: "v"}});
            pod["metadata"]["annotations"] = json!({VELERO: "v"});
        }
        let object = |version, kind, spec: &Value| json!({"apiVersion": version, "kind": kind, "metadata": {"name": "web"}, "spec": spec});
        let mut items: Vec<_> = ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"]
            .map(|kind| object("apps/v1", kind, &template))
            .into();
        items.extend([
            pod,
            object("batch/v1", "Job", &template),
            object("batch/v1", "CronJob", &json!({"jobTemplate": {"spec": template}})),
        ]);
        items.push(object("example.com/v1", "Job", &json!({"template": {"spec": {"volumes": [app()]}}})));
        json!({"apiVersion": "v1", "kind": "List", "items": items})
    };
    let (out, _) = convert(&["--no-grants"], &format!("{:#}", list(app())));
    assert_eq!(serde_json::from_str::<Value>(&out).unwrap(), list(ours()));
    let granted = documents(&convert(&[], &list(app()).to_string()).0);
    assert_eq!((granted.len(), &granted[0]), (15, &list(ours())));
    assert_eq!(granted[2]["subjects"], json!([{"kind": "ServiceAccount", "name": "default"}]));
}

#[test]
fn what_an_anchor_shares_keeps_its_meaning() {
    let text = "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:\n  volumes:\n  - &v\n    name: v\n    configMap: &c {name: app}\n\
                extra: [*c, {<<: *v, name: w}, 'yes', yes, 0440, \"a: b\", ~, '']\ntext: |\n  one\n   two\n";
    let mut expected = documents(text);
    expected[0]["spec"]["volumes"][0] = ours();
    expected[0]["metadata"]["annotations"] = json!({VELERO: "v"});
    assert_eq!(documents(&convert(&["--no-grants"], text).0), expected);
}

#[test]
fn risky_volumes_are_left_alone_with_the_reason_unless_included() {
    let mut hook = pod(app());
    hook["metadata"]["annotations"] = json!({"helm.sh/hook": "pre-install"});
    let network = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "spec": {"template": {"spec": {"hostNetwork": true, "volumes": [app()]}}}});
    let mut sandboxed = pod(app());
    sandboxed["spec"]["runtimeClassName"] = json!("kata");
    let immutable = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "app"}, "immutable": true});
    for (text, flag, reason) in [
        (
            pod(json!({"name": "v", "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}})).to_string(),
            "tokens",
            "stop rotating",
        ),
        (format!("{}\n---\n{immutable}", pod(app())), "pinned", "is immutable"),
        (pod(json!({"name": "v", "configMap": {"name": "app-5h7bk9mt2c"}})).to_string(), "pinned", "named by a hash"),
        (pod(json!({"name": "v", "configMap": {"name": "app-3fa9c01"}})).to_string(), "pinned", "named by a hash"),
        (pod(json!({"name": "v", "secret": {"secretName": "db"}})).to_string(), "default-account", "default account"),
        (
            pod(app()).to_string().replace("\"name\":\"web\"", "\"generateName\":\"web-\""),
            "generated-name",
            "second kubectl create",
        ),
        (hook.to_string(), "hooks", "a hook"),
        (network.to_string(), "node-network", "wait for each other"),
        (sandboxed.to_string(), "runtime-class", "\"kata\" may be a sandbox"),
    ] {
        let (out, notes) = convert(&[], &text);
        assert!(out == text && notes.contains(reason) && notes.contains(&format!("--include {flag}")), "{notes}");
        assert!(convert(&["--include", flag], &text).0.contains("projector.csi"));
    }
    let text =
        pod(json!({"name": "v", "projected": {"sources": [{"podCertificate": {"signerName": "a.b/c"}}]}})).to_string();
    assert!(convert(&[], &text).1.contains("only the kubelet"));
}

#[test]
fn a_runtime_class_that_a_chart_left_blank_is_none() {
    for blank in ["", "null", "~", "''"] {
        let text = format!("apiVersion: v1\nkind: Pod\nspec:\n  runtimeClassName: {blank}\n  volumes: [{}]\n", app());
        assert!(convert(&["--no-grants"], &text).0.contains("projector.csi"), "{blank}");
    }
}

#[test]
fn a_searching_reloader_is_told_only_of_objects_that_match() {
    let mut workload = pod(app());
    workload["metadata"]["annotations"] = json!({"reloader.stakater.com/search": "true"});
    assert!(convert(&[], &workload.to_string()).1.contains("is not in the input"));
    for (matches, told) in [("true", json!("app")), ("false", Value::Null)] {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "app", "annotations": {"reloader.stakater.com/match": matches}}});
        let converted = documents(&convert(&[], &format!("{workload}\n---\n{object}")).0);
        assert_eq!(converted[0]["spec"]["volumes"][0], ours());
        assert_eq!(converted[0]["metadata"]["annotations"]["configmap.reloader.stakater.com/reload"], told);
    }
}

#[test]
fn volumes_can_be_converted_one_at_a_time() {
    let (first, notes) = convert(&["--volume", "plain,absent"], BEFORE);
    assert!(
        first.matches("projector.csi").count() == 1 && notes.contains("no workload has a volume named \"absent\""),
        "{notes}"
    );
    let second = documents(&convert(&["--volume", "keys"], &first).0);
    let roles: Vec<_> = second
        .iter()
        .filter(|object| object["kind"] == "Role")
        .map(|role| &role["rules"][0]["resourceNames"])
        .collect();
    assert_eq!(json!(roles), json!([["app"], ["db"]]));
}

#[test]
fn text_that_is_not_yaml_gives_its_line_and_no_output() {
    let ran = run(&["convert"], "a: 1\nb: [\n\t}");
    assert!(!ran.ok && ran.out.is_empty() && ran.err.contains("<stdin>:3: error: not valid YAML"), "{}", ran.err);
}

#[test]
fn a_grant_for_other_objects_or_another_account_has_another_name() {
    let role = |object: &str, account: &str| {
        let mut workload = pod(json!({"name": "v", "configMap": {"name": object}}));
        workload["spec"]["serviceAccountName"] = json!(account);
        documents(&convert(&[], &workload.to_string()).0)[1]["metadata"]["name"].clone()
    };
    assert_eq!(role("v1", "web"), role("v1", "web"));
    assert!(role("v1", "web") != role("v2", "web") && role("v1", "web") != role("v1", "other"));
}

#[test]
fn a_custom_resource_is_converted_where_it_has_a_pod_template_and_reported_where_not() {
    let spec = json!({"containers": [{"name": "app"}], "volumes": [app()]});
    let custom = |kind, spec: Value| {
        json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "web"}, "spec": spec}).to_string()
    };
    let nested = custom(
        "Training",
        json!({"workers": [{"template": {"spec": spec}}], "chief": {"podTemplate": {"spec": spec}}}),
    );
    let converted = documents(&convert(&[], &nested).0);
    assert_eq!(converted[0]["spec"]["workers"][0]["template"]["spec"]["volumes"][0], ours());
    assert_eq!((&converted[0]["spec"]["chief"]["podTemplate"]["spec"]["volumes"][0], converted.len()), (&ours(), 3));

    assert!(convert(&["--node-access"], &nested).1.contains("no container of the template mounts it"));
    let policy = custom("Policy", json!({"patchStrategicMerge": {"spec": {"template": {"spec": spec}}}}));
    assert_eq!(convert(&[], &policy).0, policy);

    let flat = custom("Prometheus", spec);
    let (out, notes) = convert(&[], &flat);
    assert!(
        out == flat && notes.contains("no pod template. Give its pods the annotation volume.projector.csi/v"),
        "{notes}"
    );
}

#[test]
fn reloaders_exclusions_count_only_on_the_workload() {
    let annotations =
        json!({"reloader.stakater.com/auto": "true", "configmaps.exclude.reloader.stakater.com/reload": "app"});
    for (place, is_told) in [("", false), ("/spec/template", true)] {
        let mut workload = json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"template": {"spec": {"volumes": [app()]}}}});
        workload.pointer_mut(place).unwrap()["metadata"] = json!({"annotations": annotations});
        assert_eq!(convert(&[], &workload.to_string()).0.contains("\"configmap.reloader.stakater.com/reload"), is_told);
    }
}

#[test]
fn json_objects_in_a_row_stay_that_and_get_their_grants_in_the_same_form() {
    let first = r#"{"kind": "ConfigMap", "metadata": {"name": "app"}, "data": {"a": "\ud83d\ude00"}}"#;
    let (out, _) = convert(&[], &format!("{first}\n{:#}", pod(app())));
    let objects: Vec<Value> = serde_json::Deserializer::from_str(&out).into_iter().map(Result::unwrap).collect();
    assert!(out.starts_with(first) && objects[1]["spec"]["volumes"][0] == ours(), "{out}");
    assert!(objects.iter().map(|object| &object["kind"]).eq(["ConfigMap", "Pod", "Role", "RoleBinding"].iter()));
}

#[test]
fn layouts_that_only_go_yaml_takes_keep_their_comments() {
    let text = "apiVersion: v1\nkind: Pod # é\nmetadata: &m {name: web}\nspec:\n  volumes: &v [\n\t{name: v, configMap: {name: app}}\n  ]# end\n";
    let (out, _) = convert(&[], &format!("\u{feff}kind: A\n---\n\u{feff}{text}"));
    assert!(out.contains("# é") && out.contains("]# end"), "{out}");
    assert_eq!(documents(&out)[1]["spec"]["volumes"][0], ours());
}
