use crate::run;

const MANIFEST: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  template:
    metadata: {labels: {app: web}}
    spec:
      securityContext: {fsGroup: 7}
      containers: [{name: app, resources: {limits: {cpu: 2}}}]
      volumes:
        - name: v
          csi:
            driver: projector.csi
            readOnly: true
            volumeAttributes:
              configMap: app
              secret: db
              sources: |
                - downwardAPI:
                    items:
                      - {path: pod/labels, fieldRef: {fieldPath: metadata.labels}}
                      - {path: pod/cpu, mode: 0400, resourceFieldRef: {containerName: app, resource: requests.cpu}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {conf: "a\n\e[2Jb\n"}, binaryData: {raw: /w==}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: app, namespace: other}, data: {conf: wrong}}
---
{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: hunter2}}
"#;

#[test]
fn the_tree_is_shown_with_secrets_hidden_unless_asked_for() {
    let tree = r#"Deployment "web", volume "v"
  0644 0:7 conf (8 bytes)
    | a
    | \u{1b}[2Jb
  0644 0:7 password (secret; --show-secrets prints it)
  0440 0:7 pod/cpu (1 bytes)
    | 2
  0644 0:7 pod/labels (9 bytes)
    | app="web"
  0644 0:7 raw (1 bytes, not text)
"#;
    let ran = run(&["render", "-"], MANIFEST);
    assert_eq!((ran.ok, &*ran.out, &*ran.err), (true, tree, ""));
    assert!(run(&["render", "--show-secrets", "-"], MANIFEST).out.contains("password (7 bytes)\n    | hunter2\n"));
}

#[test]
fn a_missing_or_malformed_object_is_named_and_never_quoted() {
    for (from, to, text) in [
        ("secret: db", "secret: absent", r#"secret "absent" in namespace "default" not found"#),
        ("stringData", "data", "at line 29 is not valid"),
    ] {
        let ran = run(&["render", "-"], MANIFEST.replace(from, to));
        assert!(!ran.ok && ran.err.contains(text) && !ran.err.contains("hunter2"), "{}", ran.err);
    }
}

#[test]
fn a_template_takes_its_text_from_a_key_and_is_secret_if_that_is() {
    let with = |from: &str| {
        let source = format!("- template: {{path: out, textFrom: {from}}}\n                - downwardAPI:");
        MANIFEST.replace("- downwardAPI:", &source)
    };
    let out = |from| run(&["render", "-"], with(from));
    assert!(out("{configMap: app, key: conf}").out.contains("out (8 bytes)\n    | a\n"));
    assert!(out("{secret: db, key: password}").out.contains("out (secret;"));
    assert!(out("{configMap: app, key: raw}").err.contains("save it as UTF-8"));
    assert!(out("{configMap: app, key: absent}").err.contains(r#"has no key "absent""#));
    assert!(out("{configMap: app}").err.contains(r#""key" is required"#));
    assert!(out("{configMap: app, key: conf}, text: a").err.contains("exclude each other"));
}

#[test]
fn a_kubeconfig_that_is_needed_and_cannot_be_used_is_an_error_that_quotes_no_token() {
    let selecting = MANIFEST
        .replace("- downwardAPI:", "- secret: {selector: {matchLabels: {a: b}}}\n                - downwardAPI:");
    let dir = tempfile::tempdir().unwrap();
    let [manifest, kubeconfig] = ["manifest", "kubeconfig"].map(|name| dir.path().join(name));
    std::fs::write(&manifest, &selecting).unwrap();
    for text in ["users: [{name: a, user: {token: hunter2}]", "users: hunter2", "current-context: gone", ""] {
        std::fs::write(&kubeconfig, text).unwrap();
        for args in [["render", manifest.to_str().unwrap()], ["wait", "pod/web"]] {
            let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_csi-projector"));
            let output = command.args(args).env_clear().env("KUBECONFIG", &kubeconfig).output().unwrap();
            let error = String::from_utf8(output.stderr).unwrap();
            assert!(!output.status.success() && error.contains("kubeconfig") && !error.contains("hunter2"), "{error}");
        }
    }
    let ran = run(&["render", "-"], &selecting);
    assert!(!ran.ok && ran.out.is_empty() && ran.err.contains("or use --offline"), "{}", ran.err);
    assert!(run(&["render", "--offline", "-"], &selecting).ok);
}
