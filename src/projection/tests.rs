//! Attributes in, files or a message out.

use std::sync::Arc;

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::{
    config::{Limits, NodeKeys},
    model::{FilePath, Kind, Mounts, Object, Pod, Query},
};

fn attributes(value: Value) -> Attributes {
    serde_json::from_value(value).unwrap()
}

fn pod() -> Value {
    let resources = json!({"limits": {"memory": "1500Ki"}, "requests": {"cpu": "250m"}});
    json!({
        "metadata": {"name": "web", "namespace": "shop", "uid": "u1", "labels": {"b": "2", "a": "1"}},
        "spec": {"containers": [{"name": "app", "resources": resources}]},
    })
}

fn inputs(spec: &Spec, pod: Value) -> Inputs {
    let pod: Arc<Pod> = serde_json::from_value(pod).unwrap();
    let object = |query: &Query| match (query.kind, query.name()?) {
        (Kind::ConfigMap, "app") => Some(json!({"data": {"a": "A", "b": ""}, "binaryData": {"c": "Qw=="}})),
        (Kind::Secret, "db") => Some(json!({"data": {"a": "aHVudGVyMg=="}})),
        _ => None,
    };
    let read = |query: Query| {
        let object = object(&query).map(|json| Arc::new(Object::from_json(query.kind, &json.to_string()).unwrap()));
        (query, object.into_iter().collect())
    };
    let node = json!({"metadata": {"name": "node1", "labels": {"a.io/zone": "z", "hidden": ""}, "annotations": {"a.io/note": ""}}, "status": {"allocatable": {"cpu": "3500m"}}});
    let objects = spec.needs(&pod).objects.into_iter().map(read).collect();
    Inputs {
        pod,
        objects,
        node: serde_json::from_value(node).unwrap(),
        tokens: [("vault".into(), "jwt".into())].into(),
        node_keys: NodeKeys { labels: vec!["a.io/*".into()], annotations: Vec::new() }.into(),
        ..Inputs::default()
    }
}

/// One `path mode uid:gid data` for each file, or the error.
fn outcome_in(attributes: &Attributes, pod: Value, limits: &Limits) -> Result<Vec<String>, String> {
    let spec = Spec::parse(attributes, limits).map_err(|error| error.to_string())?;
    let files = render(&spec, &inputs(&spec, pod)).map_err(|error| error.to_string())?.files.unwrap();
    let line = |(path, file): (&FilePath, &File)| {
        format!("{} {:o} {}:{} {}", path.as_str(), file.mode, file.uid, file.gid, String::from_utf8_lossy(&file.data))
    };
    Ok(files.iter().map(line).collect())
}

fn outcome(value: Value) -> Result<Vec<String>, String> {
    outcome_in(&attributes(value), pod(), &Limits::DEFAULT)
}

fn files(sources: &str) -> Vec<String> {
    outcome(json!({"sources": sources})).unwrap()
}

#[track_caller]
fn assert_refused(value: Value, text: &str) {
    let error = outcome(value).unwrap_err();
    assert!(error.contains(text) && !error.contains("hunter2"), "wanted {text:?}, got {error:?}");
}

#[test]
fn a_whole_object_gives_every_key_and_a_later_source_wins() {
    assert_eq!(outcome(json!({"configMap": "app"})).unwrap(), ["a 644 0:0 A", "b 644 0:0 ", "c 644 0:0 C"]);
    assert_eq!(files("[{configMap: {name: app}}, {}, {secret: {name: db}}]")[0], "a 644 0:0 hunter2");
}

#[test]
fn optional_forgives_a_missing_object_or_key() {
    let items = "items: [{key: a, path: ./x//y}, {key: z, path: z}]";
    assert_eq!(
        files(&format!(
            "[{{configMap: {{name: app, optional: true, {items}}}}}, {{secret: {{name: no, optional: yes}}}}]"
        )),
        ["x/y 644 0:0 A"]
    );
    assert_refused(
        json!({"sources": format!("- secret: {{name: db, {items}}}")}),
        r#"secret "db" in namespace "shop" has no key "z""#,
    );
    assert_refused(json!({"secret": "no"}), r#"secret "no" in namespace "shop" not found"#);
}

#[test]
fn modes_read_as_kubernetes_reads_them() {
    let with_mode =
        |mode: &str| json!({"sources": format!("- secret: {{name: db, items: [{{key: a, path: a, mode: {mode}}}]}}")});
    for mode in ["0640", "0o640", "416", "'0640'", "\"416\"", "0x1a0"] {
        assert_eq!(outcome(with_mode(mode)).unwrap(), ["a 640 0:0 hunter2"], "{mode}");
    }
    assert_refused(with_mode("644"), "for octal write 0644");
    for mode in ["01000", "-1", "0999", "rw", "1.5"] {
        assert_refused(with_mode(mode), "is not a mode");
    }
    assert_eq!(outcome(json!({"secret": "db", "defaultMode": "0440"})).unwrap(), ["a 440 0:0 hunter2"]);
    assert_refused(json!({"secret": "db", "defaultMode": "440"}), r#"such as "0440" or "0670""#);
}

#[test]
fn fs_group_owns_the_files_and_may_read_them() {
    let mut pod = pod();
    pod["spec"]["securityContext"] = json!({"fsGroup": 2000});
    let attributes = attributes(json!({"secret": "db", "defaultMode": "0100"}));
    assert_eq!(outcome_in(&attributes, pod, &Limits::DEFAULT).unwrap(), ["a 540 0:2000 hunter2"]);
}

#[test]
fn downward_values_are_formatted_as_the_kubelet_formats_them() {
    let mut pod = pod();
    pod["metadata"]["annotations"] = json!({"k": "\"\\\n\t\x01\x7f é\u{a0}\u{200b}😀\u{e0001}"});
    let resource = |name: &str, divisor: &str| {
        format!("resourceFieldRef: {{containerName: app, resource: {name}, divisor: {divisor}}}")
    };
    let field = |path: &str| format!("fieldRef: {{apiVersion: v1, fieldPath: \"metadata.{path}\"}}");
    for (item, value) in [
        (field("uid"), "u1"),
        (field("labels"), "a=\"1\"\nb=\"2\""),
        (field("labels['b']"), "2"),
        (field("labels['none']"), ""),
        (field("annotations"), r#"k="\"\\\n\t\x01\x7f é\u00a0\u200b😀\U000e0001""#),
        (resource("limits.memory", "1Mi"), "2"),
        (resource("limits.memory", "1000"), "1536"),
        (resource("requests.cpu", "0"), "1"),
        (resource("requests.cpu", "1m"), "250"),
        (resource("requests.memory", "1"), "0"),
        (resource("limits.cpu", "1"), "4"),
    ] {
        let attributes = attributes(json!({"sources": format!("- downwardAPI: {{items: [{{path: f, {item}}}]}}")}));
        assert_eq!(
            outcome_in(&attributes, pod.clone(), &Limits::DEFAULT).unwrap(),
            [format!("f 644 0:0 {value}")],
            "{item}"
        );
    }
}

#[test]
fn mistakes_are_named_with_their_place_and_fix() {
    assert_refused(json!({}), "nothing to project");
    assert_refused(json!({"Secret": "db"}), r#"unknown attribute "Secret"; did you mean "secret"?"#);
    assert_refused(json!({"configMap": "a,metadata.name!=b"}), "is not an object's name");
    for (sources, text) in [
        (
            "- secret:\n    secretName: db",
            r#"sources[0].secret (line 2): unknown field "secretName"; did you mean "name"?"#,
        ),
        ("- configmap: {name: app}", r#"did you mean "configMap"?"#),
        ("configMap: {name: app}", "expected a list"),
        ("- configMap: app", r#"expected a map, such as {name: value}, found "app""#),
        ("- configMap:", "is empty; indent"),
        ("- {configMap: {name: app}, secret: {name: db}}", "exclude each other"),
        ("- configMap: {name: app, name: other}", "given twice"),
        ("- configMap: {name: app, optional: maybe}", "expected true or false"),
        ("- configMap: {name: app, items: [{key: a, path: ../a}]}", "must not have a '..' element"),
        ("- configMap: {name: app, items: [{key: a, path: x}, {key: b, path: x}]}", "given twice"),
        ("- configMap: {name: app, items: [{key: a, path: x}, {key: b, path: x/y}]}", "both a file and a directory"),
        ("- configMap: {name: app, items: [{key: a, path: x/y}, {key: b, path: x}]}", "both a file and a directory"),
        ("- downwardAPI: {items: [{path: a, fieldRef: {fieldPath: spec.nodeName}}]}", "unknown field path"),
        (
            "- downwardAPI: {items: [{path: a, resourceFieldRef: {containerName: no, resource: limits.cpu}}]}",
            "no container",
        ),
        ("- secret: {name: db}\n---\n- configMap: {name: app}", "second YAML document"),
        ("# nothing", "is empty"),
    ] {
        assert_refused(json!({"sources": sources}), text);
    }
}

#[test]
fn only_mounts_directly_inside_a_volume_need_a_directory() {
    let mounts =
        [("v", "/etc/app/"), ("a", "/etc/app/./x/y"), ("b", "/etc/app/x/y/z"), ("c", "/etc/apple"), ("d", "/etc")];
    let mounts = mounts.map(|(name, path)| json!({"name": name, "mountPath": path}));
    let pod: Pod = serde_json::from_value(json!({"spec": {"initContainers": [{"volumeMounts": mounts}]}})).unwrap();
    assert_eq!(pod.mounts("v").points, ["x/y".parse().unwrap()].into());
}

#[test]
fn sources_as_people_type_them_give_the_same_files() {
    let usual = "- secret:\n    name: db\n    items:\n    - key: a\n      path: x\n      mode: 0400\n";
    for variant in [
        usual.replace('\n', "\r\n"),
        usual.replace('\n', "\r"),
        format!("\u{feff}{usual}"),
        format!("# top\n---\n{}...\n", usual.replace('\n', "  # why \n\n")),
        format!("---\n{usual}---\n"),
        usual.replace("0400", "\"0400\"").replace("db", "'db'"),
        usual.replace(": ", ":\t"),
        usual.lines().map(|line| format!("    {line}\n")).collect(),
        usual.replace("name: db", "<<: &shared {name: db}"),
        "[\n\t{\"secret\": {\"name\":\"db\", \"optional\": null,\n\t\t\"items\": [{\"key\": \"a\", \"path\": \"\\u0078\", \"mode\": 256},]}}\n]".into(),
    ] {
        assert_eq!(outcome(json!({"sources": variant})), Ok(vec!["x 400 0:0 hunter2".into()]), "{variant:?}");
    }
    assert_refused(json!({"sources": usual.replace("    ", "\t")}), "not tabs");
    assert_refused(json!({"sources": usual.replace("    ", "\u{a0}\u{a0}\u{a0}\u{a0}")}), "no-break spaces");
    assert_refused(json!({"sources": usual.replace(": ", ":\u{a0}")}), "no-break spaces");
    assert_refused(json!({"sources": format!("```yaml\n{usual}```")}), "Markdown fence");
    let escaped = r#"[{"secret": {"name": "db", "items": [{"key": "a", "path": "\ud83d\ude00\"\\ud83d"}]}}]"#;
    assert_eq!(files(escaped), ["😀\"\\ud83d 644 0:0 hunter2"]);
    assert_refused(json!({"sources": usual.replace("items", "Items")}), "did you mean \"items\"");
    assert_refused(json!({"sources": format!("{usual}\0- configMap: {{name: app}}")}), "NUL");
    assert_eq!(outcome(json!({"secret": " db\r\n", "defaultMode": "0400\n"})).unwrap(), ["a 400 0:0 hunter2"]);
}

/// Pieces of valid and nearly valid attributes.
const PIECES: &[&str] = &[
    "- ",
    "\n",
    "  ",
    ": ",
    ", ",
    "{",
    "}",
    "[",
    "]",
    "&a ",
    "*a",
    "<<",
    "'",
    "\"",
    "#",
    "|",
    "---",
    "? ",
    "!!str ",
    "é",
    "configMap",
    "secret",
    "downwardAPI",
    "name",
    "items",
    "key",
    "path",
    "mode",
    "app",
    "a",
    "0400",
    "..",
    "/",
    "- configMap: {name: app}\n",
    "- secret: {name: db, items: [{key: a, path: ",
    "}]}\n",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_accepted_path_stays_inside_and_clear_of_the_writers_names(text in "(\\.|\\.\\.|/|a|é|\\x00|\\.\\.data){0,8}") {
        let names = || text.split('/').filter(|name| !["", "."].contains(name));
        let safe = !text.starts_with('/') && !text.contains('\0') && names().all(|name| name != "..")
            && names().next().is_some_and(|first| !first.starts_with(".."));
        prop_assert_eq!(text.parse::<FilePath>().is_ok(), safe);
        if let Ok(path) = text.parse::<FilePath>() {
            let components = std::path::Path::new(path.as_str()).components();
            prop_assert!(components.clone().all(|component| matches!(component, std::path::Component::Normal(_))));
            prop_assert!(components.map(|component| component.as_os_str()).eq(names()));
        }
    }

    #[test]
    fn any_text_gives_files_or_a_one_line_message(pieces in prop::collection::vec(prop::sample::select(PIECES), 0..24)) {
        if let Err(message) = outcome(json!({"sources": pieces.concat()})) {
            prop_assert!(!message.contains('\n') && !message.contains("hunter2") && message.len() > 10, "{}", message);
        }
    }

    #[test]
    fn any_item_written_as_json_comes_out_as_written(path in "[^./\\x00][^/\\x00]{0,20}", mode in 0..=0o777_u32) {
        let sources = json!([{"configMap": {"name": "app", "items": [{"key": "a", "path": path, "mode": mode}]}}]);
        prop_assert_eq!(files(&format!("{sources:#}")), [format!("{path} {mode:o} 0:0 A")]);
    }
}

#[test]
fn a_token_belongs_to_the_user_that_all_containers_share() {
    let attributes = attributes(json!({"sources": "- serviceAccountToken: {path: t, audience: vault}"}));
    for (context, init_user, file) in [
        (json!({}), json!(null), "t 644 0:0 jwt"),
        (json!({"runAsUser": 1000}), json!(null), "t 600 1000:0 jwt"),
        (json!({"runAsUser": 1000}), json!(7), "t 644 0:0 jwt"),
        (json!({"fsGroup": 2000}), json!(null), "t 640 0:2000 jwt"),
        (json!({"runAsUser": 1000, "fsGroup": 2000}), json!(1000), "t 640 1000:2000 jwt"),
    ] {
        let mut pod = pod();
        pod["spec"]["securityContext"] = context;
        pod["spec"]["initContainers"] = json!([{"securityContext": {"runAsUser": init_user}}]);
        assert_eq!(outcome_in(&attributes, pod, &Limits::DEFAULT).unwrap(), [file]);
    }
    assert_refused(
        json!({"sources": "- serviceAccountToken: {path: t, audience: other}"}),
        "chart value tokenRequests",
    );
    assert_refused(
        json!({"sources": "- podCertificate: {signerName: a.b/c}"}),
        "podCertificate (line 1): only the kubelet",
    );
}

#[test]
fn a_uid_makes_modes_exact_whatever_the_fs_group() {
    let mut pod = pod();
    pod["spec"]["securityContext"] = json!({"fsGroup": 2000, "runAsUser": 7, "runAsGroup": 8});
    let sources =
        "- secret: {name: db, items: [{key: a, path: a}, {key: a, path: b, uid: 5, gid: runAsGroup, mode: 0400}]}";
    let with = |name: &str, value: &str| {
        outcome_in(
            &attributes(json!({"sources": sources, "defaultMode": "0600", name: value})),
            pod.clone(),
            &Limits::DEFAULT,
        )
    };
    assert_eq!(with("uid", "runAsUser").unwrap(), ["a 600 7:2000 hunter2", "b 400 5:8 hunter2"]);
    assert_eq!(with("gid", "9").unwrap(), ["a 640 0:9 hunter2", "b 400 5:8 hunter2"]);
    assert_refused(json!({"secret": "db", "uid": "runAsUser"}), "do not share one runAsUser");
    for uid in ["-1", "0100", "root", "4294967295"] {
        assert_refused(json!({"secret": "db", "uid": uid}), "is neither a number");
    }
}

#[test]
fn a_pod_sees_only_the_nodes_allowed_keys() {
    let node = |field: &str| {
        format!("- {{node: {{items: [{{path: f, fieldRef: {{fieldPath: \"metadata.{field}\"}}}}]}}, prefix: n}}")
    };
    assert_eq!(files(&node("name")), ["n/f 644 0:0 node1"]);
    assert_eq!(files(&node("labels")), ["n/f 644 0:0 a.io/zone=\"z\""]);
    assert_eq!(files(&node("annotations")), ["n/f 644 0:0 "]);
    assert_refused(json!({"sources": node("labels['hidden']")}), "nodeKeys.labels");
}

#[test]
fn additions_that_do_not_fit_are_refused_with_the_fix() {
    let git = "- gitRepo: {repository: 'https://a.b/c'}";
    let token = "- serviceAccountToken: {path: t}";
    let many = (0..257).map(|i| format!("n{i}")).collect::<Vec<_>>().join(",");
    for (value, text) in [
        (json!({"sources": git, "updates": "inPlace"}), "use atomic or perFile"),
        (json!({"sources": token, "updates": "never"}), "a volume of its own"),
        (json!({"secret": "db", "updates": "perfile"}), "did you mean \"perFile\""),
        (json!({"secret": "db", "stagger": "60"}), "give it a unit"),
        (json!({"secret": "db", "updates": "never", "stagger": "1s"}), "nothing to stagger"),
        (json!({"sources": "- keystore: {path: k}"}), "\"keyPair\" or \"trust\" is required"),
        (json!({"sources": "- keystore: {path: k, keyPair: {secret: tls}}"}), "needs a \"password\""),
        (json!({"secret": "db", "updates": "never", "rollout": ""}), "nothing to roll out"),
        (json!({"secret": "db", "stagger": "1s", "rollout": "true"}), "takes the place of stagger"),
        (json!({"sources": "- serviceAccountToken: {path: t}", "rollout": "{}"}), "give the token a volume of its own"),
        (json!({"secret": "db", "rollout": "maxUnavailable: 0"}), "from 1 up"),
        (json!({"secret": "db", "rollout": "maxUnavailable: 101%"}), "1% to 100%"),
        (json!({"secret": "db", "rollout": "settle: 20"}), "give it a unit"),
        (json!({"secret": "db", "rollout": "settle: 0s"}), "at least 1s"),
        (json!({"secret": "db", "rollout": "maxSurge: 1"}), "Known: maxUnavailable, maxFailures, settle, deadline"),
        (json!({"secret": "db", "reload": "http: {port: 80, host: example.com}"}), "unknown field \"host\""),
        (
            json!({"secret": "db", "reload": "http: {port: 80, path: \"/ HTTP/1.1\\r\\nHost: x\"}"}),
            "is not a URL's path",
        ),
        (json!({"secret": "db", "reload": "signal: {container: app, name: KILL}"}), "unknown signal"),
        (json!({"secret": "db", "reload": "[]"}), "from 1 to 8"),
        (json!({"secret": "db", "reload": "http: {port: 65536}"}), "is not a port"),
        (json!({"secret": "db", "reload": "http: {port: 80, headers: {Content-Length: 1}}"}), "the driver sets this"),
        (json!({"secret": "db", "reload": "http: {port: 80, headers: {a: \"b\\r\\nc: d\"}}"}), "holds a line break"),
        (json!({"secret": "db", "reload": "http: {port: 80, headers: {a b: c}}"}), "is not a header's name"),
        (json!({"secret": "db", "reload": "exec: {container: app, command: nginx -t}"}), "expected a list"),
        (json!({"secret": "db", "reload": "exec: {container: app, command: [a], timeout: 1h}"}), "from 1s to 5m"),
        (
            json!({"secret": "db", "updates": "perFile", "validate": "exec: {container: a, command: [a]}"}),
            "needs the ..next",
        ),
        (json!({"secret": "db", "validate": "- syntax: {path: '*.{a,b}', format: json}"}), "may use only *, ?"),
        (json!({"secret": "db", "validate": "- syntax: {path: a, format: yml}"}), "did you mean \"yaml\""),
        (json!({"sources": "- gitRepo: {repository: 'https://u:hunter2@a.b/c'}"}), "name that in basicAuth"),
        (json!({"sources": "- gitRepo: {repository: 'git@a.b:c'}"}), "an SSH URL needs"),
        (
            json!({"sources": "- gitRepo: {repository: 'git@a.b:c', basicAuth: {secret: s}}"}),
            "does not go with an SSH URL",
        ),
        (
            json!({"sources": "- gitRepo: {repository: 'https://a.b/c', ssh: {secret: s}}"}),
            "does not go with an HTTP URL",
        ),
        (json!({"sources": "- secret: {name: db, selector: {}}"}), "exclude each other"),
        (json!({"sources": "- secret: {name: db, namespaces: [a]}"}), "goes with a selector only"),
        (json!({"sources": "- secret: {name: db, namespace: '*'}"}), "is not a namespace's name"),
        (json!({"sources": "- secret: {selector: {}, path: '{Name}'}"}), "unknown placeholder"),
        (json!({"sources": format!("- secret: {{selector: {{}}, namespaces: [{many}]}}")}), "--max-sources"),
        (json!({"sources": "- {secret: {name: db}, prefix: ../x}"}), "'..' element"),
        (
            json!({"sources": "- template: {path: f, text: '', inputs: {my-db: {secret: {name: db}}}}"}),
            "cannot be a name",
        ),
    ] {
        assert_refused(value, text);
    }
}

#[test]
fn a_hint_offers_only_a_word_that_is_near() {
    let known = ["configMap", "secret", "template", "node", "name"];
    for (typed, hint) in [
        ("vault", None),
        ("x", None),
        ("mount", None),
        ("tempalte", Some("template")),
        ("secretName", Some("secret")),
        ("config", Some("configMap")),
    ] {
        let message = unknown("field", typed, &known);
        assert_eq!(message.split("did you mean \"").nth(1).and_then(|rest| rest.split('"').next()), hint, "{message}");
    }
}

#[test]
fn only_a_sub_path_that_can_never_be_a_directory_is_made_a_file_beforehand() {
    let sub_paths = ["a", "late", "dir", "dir/late", "item/late", "other/late"].map(|path| path.parse().unwrap());
    let mounts = Mounts { sub_paths: sub_paths.into(), ..Mounts::default() };
    let late = |updates: &str, sources: &str| {
        let spec = Spec::parse(&attributes(json!({"updates": updates, "sources": sources})), &Limits::DEFAULT).unwrap();
        let files = render(&spec, &inputs(&spec, pod())).unwrap().files.unwrap();
        spec.late_files(&mounts, &files).iter().map(|path| path.as_str().to_owned()).collect::<Vec<_>>()
    };
    let named = "- configMap: {name: app}\n- {configMap: {name: app}, prefix: dir}\n\
                 - secret: {name: no, optional: true, items: [{key: k, path: item/late}]}";
    assert_eq!(late("inPlace", named), ["dir/late", "item/late", "late"]);
    assert!(late("atomic", named).is_empty());
    assert!(late("inPlace", &format!("{named}\n- secret: {{selector: {{}}}}")).is_empty());
}
