//! Adoption by annotation and by label, as a user who has only the `edit` role.

use serde_json::{Value, json};

use crate::{support::*, tools::BINARY};

pub const WISH: &str = "volume.projector.csi/";
const VELERO: &str = "backup.velero.io/backup-volumes-excludes";

/// A namespace, and a user who may edit in it.
pub struct Team(pub Namespace);

impl Team {
    pub fn new(space: Namespace) -> Self {
        space.kubectl(&["create", "rolebinding", "edit", "--clusterrole=edit", "--user=dev"]);
        wait_for_webhooks();
        Self(space)
    }

    pub fn run(&self, args: &[&str], input: &str) -> Result<String, String> {
        self.0.try_kubectl(&[&["--as=dev"], args].concat(), input)
    }

    pub fn apply(&self, objects: &[Value]) -> Result<String, String> {
        self.run(&["apply", "-f", "-"], &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())
    }

    /// The pod as the API server would store it.
    pub fn admit(&self, pod: &Value) -> Result<Value, String> {
        let admitted = self.run(&["create", "--dry-run=server", "-o", "json", "-f", "-"], &pod.to_string())?;
        Ok(serde_json::from_str(&admitted).unwrap())
    }

    pub fn warnings(&self, object: &Value) -> String {
        self.run(&["create", "--dry-run=server", "--warnings-as-errors", "-f", "-"], &object.to_string()).unwrap_err()
    }

    /// The one pod of the Deployment `web`, once it has rolled out.
    fn rolled_out(&self) -> Running {
        self.run(&["rollout", "status", "deployment/web", "--timeout=5m"], "").unwrap();
        let pods = self.0.get("pods");
        let mut pods = pods["items"].as_array().unwrap().iter();
        Running::of(pods.find(|pod| pod["metadata"]["deletionTimestamp"].is_null()).unwrap()).unwrap()
    }
}

pub fn from_config_map(name: &str, object: &str) -> Value {
    json!({"name": name, "configMap": {"name": object}})
}

pub fn annotated(mut pod: Value, volume: &str, attributes: &str) -> Value {
    pod["metadata"]["annotations"][format!("{WISH}{volume}")] = attributes.into();
    pod
}

pub fn deployment(pod: &Value) -> Value {
    let labels = json!({"app": "web"});
    let template =
        json!({"metadata": {"labels": labels, "annotations": pod["metadata"]["annotations"]}, "spec": pod["spec"]});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": labels}, "template": template}})
}

/// The volumes that the first container mounts.
pub fn mounted(pod: &Value) -> Vec<&str> {
    let mounts = pod["spec"]["containers"][0]["volumeMounts"].as_array().unwrap();
    mounts.iter().map(|mount| mount["name"].as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs the cluster"]
fn one_annotation_makes_nginx_reload_with_no_role() {
    let team = Team::new(Namespace::new("one-annotation"));
    let example = std::fs::read_to_string(format!("{PROJECT}/examples/adopt.yaml")).unwrap();
    team.run(&["apply", "-f", "-"], &example).unwrap();
    team.0.running("adopt");
    let serves = |text| {
        eventually(text, || {
            when(team.0.exec("adopt", "wget -qO- http://127.0.0.1:8080"), |page| page.as_deref() == Ok(text))
        })
    };
    serves("first").unwrap();
    let edited = example.split("---").next().unwrap().replace("first", "second");
    team.run(&["apply", "-f", "-"], &edited).unwrap();
    serves("second").unwrap();
}

#[test]
#[ignore = "needs the cluster"]
fn a_labelled_namespaces_deployment_follows_its_secret_and_can_be_rolled_back() {
    let team = Team::new(Namespace::new("labelled").label("adopt=true"));
    let web = |secret: &str| {
        let mut pod = pod("web", &[json!({"name": "v", "secret": {"secretName": secret, "defaultMode": 0o440}})]);
        pod["spec"]["automountServiceAccountToken"] = json!(true);
        deployment(&pod)
    };
    team.apply(&[secret("v1", json!({"key": "one"})), secret("v2", json!({"key": "other"})), web("v1")]).unwrap();
    let first = team.rolled_out();
    assert!(first.traces().iter().any(|trace| trace.contains("v-live")));
    assert!(first.traces().iter().all(|trace| !trace.contains("kube-api-access")));
    team.apply(&[secret("v1", json!({"key": "two"}))]).unwrap();
    first.sees("v/key", "two");
    assert_eq!(team.run(&["exec", "deployment/web", "--", "stat", "-Lc%a", "/v/key"], "").unwrap(), "440\n");

    team.apply(&[web("v2")]).unwrap();
    assert_eq!(team.rolled_out().read("v/key").unwrap(), "other");
    team.run(&["rollout", "undo", "deployment/web"], "").unwrap();
    assert_eq!(team.rolled_out().read("v/key").unwrap(), "two");
    assert_eq!(team.0.get("deployment/web")["spec"]["template"]["spec"]["volumes"].as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs the cluster"]
fn init_containers_sub_paths_long_names_and_a_copy_of_the_pod_all_work() {
    let team = Team::new(Namespace::new("whole-pod"));
    let name = "v".repeat(63);
    let mut web = annotated(pod("web", &[from_config_map(&name, "app")]), &name, "updates: inPlace");
    let mounts = json!([{"name": name, "mountPath": "/file", "subPath": "key"}]);
    web["spec"]["containers"][0]["volumeMounts"] = mounts.clone();
    web["spec"]["initContainers"] = json!([{"name": "init", "image": "localhost/busybox:1", "command": ["grep", ".", "/file"], "volumeMounts": mounts}]);
    team.apply(&[config_map("app", json!({"key": "one"})), web]).unwrap();
    let original = team.0.running("web");

    let mut copy = team.0.get("pod/web");
    copy["metadata"] = json!({"name": "copy", "annotations": copy["metadata"]["annotations"]});
    copy["metadata"]["annotations"].as_object_mut().unwrap().remove("kubectl.kubernetes.io/last-applied-configuration");
    team.run(&["create", "-f", "-"], &copy.to_string()).unwrap();
    let running_copy = team.0.running("copy");
    let stored = team.0.get("pod/copy");
    assert_eq!(
        (&stored["spec"], &stored["metadata"]["annotations"]),
        (&copy["spec"], &copy["metadata"]["annotations"])
    );
    assert_eq!(stored["spec"]["initContainers"][0]["volumeMounts"][0]["name"], mounted(&stored)[0]);
    team.apply(&[config_map("app", json!({"key": "two"}))]).unwrap();
    original.sees("file", "two");
    running_copy.sees("file", "two");
}

#[test]
#[ignore = "needs the cluster"]
fn what_would_not_mount_is_refused_by_annotation_and_stays_built_in_by_label() {
    let team = Team::new(Namespace::new("would-not-mount").label("adopt=true"));
    let twice = json!({"name": "twice", "configMap": {"name": "app", "items": [{"key": "a", "path": "p"}, {"key": "b", "path": "p"}]}});
    let web = pod("web", &[from_config_map("v", "app"), twice]);
    assert_eq!(mounted(&team.admit(&web).unwrap()), ["v-live", "twice"]);
    assert!(team.warnings(&web).contains(r#"volume "twice" stays built-in"#));
    for (volume, attributes, fix) in [
        ("twice", "", "is given twice"),
        ("v", "update: never", r#"did you mean "updates"?"#),
        ("vv", "", r#"did you mean "v"?"#),
        ("v", "secret: db", "trust-annotations=true"),
    ] {
        let refusal = team.admit(&annotated(web.clone(), volume, attributes)).unwrap_err();
        assert!(refusal.contains(fix), "{refusal}");
    }
    let mut exempt = annotated(web.clone(), "v", "update: never");
    exempt["metadata"]["annotations"]["projector.csi/adopt"] = json!("false");
    assert_eq!(mounted(&team.admit(&exempt).unwrap()), ["v", "twice"]);

    // Trust lets the annotation name the Secret, but gives no right to it.
    let team = Team(team.0.label("trust-annotations=true"));
    let with_secret = annotated(pod("web", &[from_config_map("v", "app")]), "v", "secret: db");
    let admitted = eventually("the label", || team.admit(&with_secret));
    let bad_template = annotated(with_secret.clone(), "v", "sources: [{template: {path: p, text: '{{ a'}}]");
    assert!(team.admit(&bad_template).unwrap_err().contains("in a template's text"));
    team.apply(&[config_map("app", json!({})), with_secret]).unwrap();
    team.0.event("web", r#"secret "db" in namespace "would-not-mount": service account "default" may not"#);
    assert!(admitted["spec"]["volumes"].as_array().unwrap().iter().all(|volume| volume["secret"].is_null()));
}

#[test]
#[ignore = "needs the cluster"]
fn a_bad_attribute_fails_the_apply_of_a_workload_but_not_its_scaling() {
    let team = Team::new(Namespace::new("checked"));
    let by_hand = deployment(&pod("web", &[volume("v", json!({"configmap": "app"}))]));
    let by_annotation = deployment(&annotated(pod("web", &[from_config_map("v", "app")]), "v", "configmap: app"));
    let mut job = json!({"spec": {"template": by_annotation["spec"]["template"]}});
    job["spec"]["template"]["spec"]["restartPolicy"] = json!("Never");
    let cron_job = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "web"}, "spec": {"schedule": "@yearly", "jobTemplate": job}});
    for workload in [&by_hand, &by_annotation, &cron_job] {
        let refusal = team.apply(std::slice::from_ref(workload)).unwrap_err();
        assert!(refusal.contains(r#"did you mean "configMap"?"#), "{refusal}");
    }

    let team = Team(team.0.label("check=false"));
    let mut idle = by_hand;
    idle["spec"]["replicas"] = json!(0);
    eventually("the label", || team.apply(std::slice::from_ref(&idle)));
    let team = Team(team.0.label("check=true"));
    eventually("the label", || team.admit(&cron_job).err().ok_or(()));
    team.run(&["patch", "deployment/web", "-p", r#"{"spec": {"replicas": 1}}"#], "").unwrap();
}

#[test]
#[ignore = "needs the cluster"]
fn converted_workloads_can_be_rolled_back_with_grants_and_applied_on_the_server_with_node_access() {
    let team = Team::new(Namespace::new("undo"));
    let web = |settings| deployment(&pod("web", &[from_config_map("v", settings)]));
    let convert =
        |flags: &[&str], object: Value| command(BINARY, &[&["convert"], flags].concat(), &object.to_string()).unwrap();
    for settings in ["settings-v1", "settings-v2"] {
        team.apply(&[config_map(settings, json!({"key": settings}))]).unwrap();
        team.0.try_kubectl(&["apply", "-f", "-"], &convert(&[], web(settings))).unwrap();
        assert_eq!(team.rolled_out().read("v/key").unwrap(), settings);
    }
    team.run(&["rollout", "undo", "deployment/web"], "").unwrap();
    assert_eq!(team.rolled_out().read("v/key").unwrap(), "settings-v1");

    team.run(&["delete", "deployment/web", "--cascade=foreground"], "").unwrap();
    team.0.kubectl(&["delete", "roles", "--all"]);
    team.apply(&[web("settings-v1")]).unwrap();
    let mut with_more = web("settings-v1");
    let pod =
        pod("web", &[from_config_map("v", "settings-v1"), volume("by-hand", json!({"configMap": "settings-v2"}))]);
    with_more["spec"]["template"]["spec"] = pod["spec"].clone();
    team.run(&["apply", "--server-side", "-f", "-"], &convert(&["--node-access"], with_more)).unwrap();
    let running = team.rolled_out();
    assert_eq!(["v/key", "by-hand/key"].map(|path| running.read(path).unwrap()), ["settings-v1", "settings-v2"]);
}

#[test]
#[ignore = "needs the cluster"]
fn a_bare_pod_can_be_applied_again_in_every_way_and_an_ephemeral_container_gets_its_live_volume() {
    let team = Team::new(Namespace::new("applied-again").label("adopt=true"));
    let demo = std::fs::read_to_string(format!("{PROJECT}/examples/demo.yaml")).unwrap();
    for (name, flag) in [("demo", "--server-side=false"), ("on-server", "--server-side")] {
        for _ in 0..2 {
            team.run(&["apply", flag, "-f", "-"], &demo.replace("name: demo", &format!("name: {name}"))).unwrap();
        }
        assert_eq!(mounted(&team.0.get(&format!("pod/{name}")))[..2], ["projector-live", "built-in-live"]);
    }
    let annotate =
        ["annotate", "--overwrite", "--warnings-as-errors", "pod/demo", "volume.projector.csi/projector=uid: 7"];
    assert!(team.run(&annotate, "").unwrap_err().contains("no effect until the pod is replaced"));
    let chart = tempfile::tempdir().unwrap();
    std::fs::create_dir(chart.path().join("templates")).unwrap();
    std::fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}").unwrap();
    std::fs::write(
        chart.path().join("templates/pod.yaml"),
        pod("web", &[from_config_map("v", "greeting")]).to_string(),
    )
    .unwrap();
    for _ in 0..2 {
        cluster(&["run", "helm", "-n", "applied-again", "upgrade", "--install", "web", chart.path().to_str().unwrap()]);
    }
    let mut whole = team.0.get("pod/web");
    whole["metadata"] = json!({"name": "web"});
    whole["spec"]["volumes"].as_array_mut().unwrap().pop();
    whole["spec"]["containers"][0]["volumeMounts"][0]["name"] = json!("v");
    eventually("the replacement", || {
        whole["spec"]["nodeName"] = team.0.get("pod/web")["spec"]["nodeName"].take();
        team.run(&["replace", "-f", "-"], &whole.to_string())
    });
    assert_eq!(team.0.get("pod/web")["metadata"]["annotations"][VELERO], "v-live");

    team.0.running("web");
    let debugger =
        json!({"name": "debug", "image": "localhost/busybox:1", "volumeMounts": [{"name": "v", "mountPath": "/v"}]});
    let patch = json!({"spec": {"ephemeralContainers": [debugger]}}).to_string();
    let script = r#"curl -sS --fail-with-body --cacert "$CLUSTER_DIR/ca.crt" -X PATCH -d "$0" \
        -H "Authorization: Bearer $(cut -d, -f1 "$CLUSTER_DIR/tokens.csv")" -H 'Content-Type: application/strategic-merge-patch+json' \
        https://10.96.0.1/api/v1/namespaces/applied-again/pods/web/ephemeralcontainers"#;
    cluster(&["run", "sh", "-c", script, &patch]);
    let mounts =
        eventually("the container", || team.run(&["exec", "web", "-c", "debug", "--", "cat", "/proc/mounts"], ""));
    assert!(mounts.contains("projector.csi /v tmpfs ro"), "{mounts}");
}

#[test]
#[ignore = "needs the cluster"]
fn a_hand_written_volume_is_kept_from_velero_also_after_the_pods_own_list_is_applied_again() {
    let team = Team::new(Namespace::new("velero"));
    let mut web = pod("web", &[volume("v", json!({"secret": "db"}))]);
    assert_eq!(team.admit(&web).unwrap()["metadata"]["annotations"][VELERO], "v");
    web["metadata"]["annotations"] = json!({VELERO: "cache"});
    web["spec"]["schedulerName"] = json!("none");
    for _ in 0..2 {
        team.apply(std::slice::from_ref(&web)).unwrap();
        assert_eq!(team.0.get("pod/web")["metadata"]["annotations"][VELERO], "cache,v");
    }
}
