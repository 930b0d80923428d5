//! `rollout` while pods are replaced, and the kubelet, the node, the driver, the controller and the API server restart.

use std::{thread::sleep, time::Duration};

use serde_json::json;

use super::upgrades::uninstall;
use crate::{
    adoption::{annotated, from_config_map},
    rollouts::{crasher, edit, hold, keys, pods, site::*},
    support::*,
};

fn restart_kubelet() {
    node(&["stop", "kubelet"]);
    node(&["start", "kubelet"]);
}

/// On both nodes if there are two.
#[test]
#[ignore = "needs the cluster"]
fn five_nginx_keep_a_bad_edit_undone_through_deletion_scaling_and_a_reboot_since_1_30() {
    let mut pod = adopted_nginx();
    pod["spec"]["tolerations"] = json!([{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]);
    let spread = json!({"topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}});
    pod["spec"]["topologySpreadConstraints"] = json!([spread]);
    let site = Site::start(Namespace::new("undone"), &[replicas(&pod, 5)]);
    for node in ["node1".into(), node_name()] {
        assert!(pods(&site.space).iter().any(|pod| pod["spec"]["nodeName"] == *node));
    }
    let stays_halted = |count| {
        site.serves("/", &vec!["one"; count]);
        eventually("the halt", || when(site.wait().unwrap_err(), |output| output.contains("failed its trial")));
        eventually("the metric", || when(controller_metric("rollouts_halted"), |halted| *halted == 1.0));
    };
    let mut failed = String::new();
    let reached = site.who_answers("bad", || {
        failed = site.halt("bad", "it stopped being Ready");
        site.space.kubectl(&["delete", "pods", "--all"]);
        stays_halted(5);
        site.scale(8);
        stays_halted(8);
        kill_controllers();
        wait_for_webhooks();
        stays_halted(8);
        node(&["reboot"]);
        wait_for_driver();
        stays_halted(8);
        site.edit("two");
        eventually("the fix", || site.wait());
        site.serves("/", &["two"; 8]);
    });
    assert_eq!(Vec::from_iter(reached), [failed]);
    assert_eq!(site.space.events("web").matches("ConfigRolloutHalted").count(), 1);
}

#[test]
#[ignore = "needs the cluster"]
fn a_restart_of_the_kubelet_passes_no_bad_edit_and_halts_no_good_one_and_its_silence_is_no_pass_since_1_30() {
    let site = Site::start(Namespace::new("kubelet-faults"), &[replicas(&adopted_nginx(), 3)]);
    site.edit("two");
    site.serves("/", &["one", "one", "two"]);
    restart_kubelet();
    site.passes();

    let reached = site.who_answers("bad", || {
        node(&["stop", "kubelet"]);
        site.edit("bad");
        site.serves("/", &["bad", "two", "two"]);
        // Twice as long as a trial takes.
        sleep(Duration::from_secs(20));
        node(&["start", "kubelet"]);
        site.fails("it stopped being Ready");
        site.serves("/", &["two"; 3]);
    });
    assert_eq!(reached.len(), 1);
}

#[test]
#[ignore = "needs the cluster"]
fn a_trial_outlasts_the_driver_the_leader_and_the_api_server_and_its_pods_successor_starts_on_the_stable_since_1_30() {
    let space = Namespace::new("rollout-faults");
    wait_for_webhooks();
    edit(&space, "one");
    space.apply(&[stateful(&annotated(crasher("web", from_config_map("v", "app")), "v", "rollout: {settle: 1h}"), 3)]);
    space.kubectl(&["rollout", "status", "statefulset/web"]);
    // No trial of an hour passes, so this is what makes it stable.
    space.kubectl(&["annotate", "pods", "--all", "projector.csi/rollout=skip"]);
    eventually("a stable revision", || {
        when(space.get("configrollout/statefulset-web"), |it| it["status"]["stable"] == 1)
    });
    space.kubectl(&["annotate", "pods", "--all", "projector.csi/rollout-"]);
    edit(&space, "two");
    hold(&space, &["one", "one", "two"]);

    kill_driver();
    kill_controllers();
    cluster(&["stop", "apiserver"]);
    cluster(&["start", "apiserver"]);
    wait_for_driver();
    // This takes a new leader, which must find the trial and give no other turn.
    edit(&space, "three");
    hold(&space, &["one", "one", "three"]);
    assert!(
        space
            .condition("web-1", "Held: volume \"v-live\": the change waits for its turn: pod")
            .contains("web-2 is on trial")
    );

    wait_for_webhooks();
    space.kubectl(&["delete", "pod", "web-2"]);
    hold(&space, &["one", "one", "three"]);
    assert_eq!(keys(&space)["web-0"], "one");
}

#[test]
#[ignore = "needs the cluster"]
fn from_the_last_release_a_halt_stays_and_a_pod_on_trial_gets_its_good_content_back_since_1_30() {
    command("hack/released", &["build"], "").unwrap();
    eventually("a quiet node", || when(traces(), Vec::is_empty));
    let _reinstall = Reinstall;
    uninstall();
    eventually("the driver to go", || when(driver_pid(), Option::is_none));
    command("hack/released", &["install"], "").unwrap();
    let start = |name, settle: &str| {
        let site = Site::new(Namespace::granted(name), "deployment/web");
        let attributes = format!("{{reload: {{signal: {{container: app}}}}, rollout: {{settle: {settle}}}}}");
        site.edit("one");
        site.space.apply(&[replicas(&annotated(nginx(&[from_config_map("v", "web")]), "v", &attributes), 2)]);
        site.space.kubectl(&["rollout", "status", "deployment/web"]);
        site.passes();
        site
    };
    let [halted, tried, idle] = [start("was-halted", "2s"), start("was-tried", "1h"), start("was-idle", "2s")];
    halted.halt("bad", "it stopped being Ready");
    tried.edit("dead");
    tried.serves("/", &["dead", "one"]);
    // With no turn to follow, the way back can be seen.
    let other = pods(&tried.space).into_iter().find(|pod| get(pod, "/").unwrap() == "one").unwrap();
    std::fs::write(Running::of(&other).unwrap().root().join("tmp/down"), "").unwrap();
    eventually("its lapse", || when(tried.space.get("deployment/web"), |it| it["status"]["readyReplicas"] == 1));

    let reached = halted.who_answers("bad", || {
        install(&[]);
        tried.serves("/", &["one"; 2]);
        halted.reaches("Halted");
        halted.fails("failed its trial: it stopped being Ready");
        eventually("a stable revision", || when(idle.record(), |record| record["stable"] == 1));
    });
    assert!(reached.is_empty());
    idle.halt("bad", "it stopped being Ready");
    halted.edit("two");
    halted.passes();
    halted.serves("/", &["two"; 2]);
}
