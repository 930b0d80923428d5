//! When a pod's verdict counts, and when the wait is over.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    choice::{Outlook, Scope},
    health::Health,
    judge::{Judgement, Outcome},
    readings::{Comparison, Reading},
    tally::Judged,
    *,
};

const DRIVER: &str = "projector.csi";
const APP: &str = "configMap/shop/app";

fn object_at(version: u64, uid: &str) -> Reading {
    Reading { newest: Some(version), count: None, as_of: Some(version), uid: Some(uid.into()) }
}

fn readings(all: &[Reading]) -> Readings {
    let mut readings = Readings::default();
    all.iter().for_each(|reading| readings.add(APP, reading.clone()));
    readings
}

#[test]
fn an_object_counts_from_its_version_at_the_call() {
    use Comparison::*;
    let absent = Reading::default();
    for (read, shown, wanted) in [
        (vec![], "5", Behind),
        (vec![object_at(5, "a")], "4", Behind),
        (vec![object_at(5, "a")], "5", UpToDate),
        (vec![object_at(5, "a")], "unread", Behind),
        (vec![object_at(5, "a")], "absent", Behind),
        // From before a restore, or from an edit that the next reading will show.
        (vec![object_at(5, "a")], "7", Behind),
        (vec![object_at(5, "a"), object_at(9, "a")], "7", UpToDate),
        (vec![absent.clone()], "absent", UpToDate),
        (vec![absent.clone()], "unread", Behind),
        (vec![absent.clone(), object_at(9, "b")], "5", Behind),
        (vec![object_at(9, "a")], "5 uid=a", UpToDate),
        (vec![object_at(9, "b")], "5 uid=a", Replaced),
        (vec![absent], "5 uid=a", Replaced),
    ] {
        let shown = SourceVersion::parse(&format!("{APP}@{shown}")).unwrap();
        assert_eq!(readings(&read).compare(&shown), wanted, "{shown} against {read:?}");
    }
}

#[test]
fn a_selection_counts_only_from_the_call_and_always_once_the_pod_has_caught_up() {
    const NAME: &str = "configMap/shop/{app=web}";
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        // The objects' versions, at each version of the cluster.
        let mut history = vec![BTreeMap::<u8, u64>::new()];
        for version in 1..12 {
            let mut objects = history[history.len() - 1].clone();
            match rng.u8(..3) {
                0 => drop(objects.insert(rng.u8(..3), version)),
                1 => drop(objects.remove(&rng.u8(..3))),
                _ => {}
            }
            history.push(objects);
        }
        let newest = |at: usize| history[at].values().max().copied();
        let call = rng.usize(..history.len());
        let later = rng.usize(call..history.len());
        let mut readings = Readings::default();
        for at in [call, later] {
            readings.add(
                NAME,
                Reading { newest: newest(at), count: Some(history[at].len()), as_of: Some(at as u64), uid: None },
            );
        }
        for at in 0..=later {
            let version = newest(at).map_or("absent".into(), |version| version.to_string());
            let shown =
                SourceVersion { count: Some(history[at].len()), ..SourceVersion::new(NAME.into(), Some(version)) };
            let counts = readings.compare(&SourceVersion::parse(&shown.to_string()).unwrap()) == Comparison::UpToDate;
            assert!(!counts || history[call..].contains(&history[at]), "seed {seed}: {at} is from before {call}");
            assert!(counts || at != call && at != later, "seed {seed}: {at} was read");
        }
    }
}

/// When each pod here got its latest change.
const CHANGE: i64 = 1000;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

fn pod(reason: &str, versions: &str) -> Value {
    let status = if reason == "Current" { "True" } else { "False" };
    json!({
        "metadata": {"name": "web", "namespace": "shop"},
        "spec": {
            "nodeName": "node1",
            "containers": [{"name": "app", "volumeMounts": [{"name": "v"}]}],
            "volumes": [{"name": "v", "csi": {"driver": DRIVER}}],
        },
        "status": {"conditions": [
            {"type": "projector.csi/Current", "status": status, "reason": reason, "message": "why"},
            {"type": "projector.csi/Versions", "status": "True", "reason": "Complete", "message": versions, "lastTransitionTime": at(CHANGE)},
            {"type": "Ready", "status": "True", "lastTransitionTime": at(0)},
        ]},
    })
}

fn outcome(pod: Value, is_labelled: bool, commits: &[&str]) -> Outcome {
    let observed = Observed::new(serde_json::from_value(pod).unwrap(), DRIVER, is_labelled).unwrap();
    let commits: Vec<_> = commits.iter().map(ToString::to_string).collect();
    Judge {
        restarts: &Restarts::default(),
        driver: DRIVER,
        readings: &readings(&[object_at(5, "a")]),
        commits: &commits,
    }
    .judge(&observed, false)
    .outcome
}

#[test]
fn a_verdict_good_or_bad_counts_only_with_the_latest_versions() {
    use Outcome::*;
    for (reason, wanted) in [
        ("Current", Current),
        ("Pending", Waiting),
        ("Held", Waiting),
        ("Stale", Failed),
        ("Invalid", Failed),
        ("ReloadFailed", Failed),
        ("FromALaterRelease", Failed),
    ] {
        let latest = format!("{APP}@5\nnode/node1@3");
        assert_eq!(outcome(pod(reason, &latest), false, &[]), wanted, "{reason}");
        for earlier in [format!("{APP}@4"), format!("{APP}@4\n{APP}@5"), format!("{APP}@5\npod@00000000")] {
            assert_eq!(outcome(pod(reason, &earlier), false, &[]), Waiting, "{reason} at {earlier}");
        }
    }
}

#[test]
fn a_halt_fails_the_wait_until_the_pod_is_told_to_skip() {
    for reason in ["RolledBack", "Held"] {
        let mut pod = pod(reason, &format!("{APP}@5"));
        pod["status"]["conditions"][0]["message"] = json!("volume \"v\": the change is halted, since");
        assert_eq!(outcome(pod.clone(), false, &[]), Outcome::Failed);
        pod["metadata"]["annotations"] = json!({"projector.csi/rollout": "skip"});
        assert_eq!(outcome(pod, false, &[]), Outcome::Waiting);
    }
}

#[test]
fn a_commit_is_waited_for_in_every_volume_of_its_repository() {
    let judge = |versions: &str| outcome(pod("Current", versions), false, &["abcdef1"]);
    assert_eq!(judge("https://a/b#main@abcdef1234\nhttps://a/c#main@1111"), Outcome::Current);
    assert_eq!(judge("https://a/b#main@1111"), Outcome::Waiting);
    assert_eq!(judge("https://a/b#main@1111\nhttps://a/b#main@abcdef1234"), Outcome::Waiting);
}

#[test]
fn a_pod_that_was_to_be_adopted_and_was_not_is_a_failure() {
    let mut plain = pod("Current", "");
    plain["spec"]["volumes"][0] = json!({"name": "v", "configMap": {"name": "app"}});
    assert_eq!(outcome(plain.clone(), false, &[]), Outcome::NoVolumes);
    assert_eq!(outcome(plain.clone(), true, &[]), Outcome::Failed);
    plain["metadata"]["annotations"] = json!({"volume.projector.csi/v": ""});
    assert_eq!(outcome(plain.clone(), false, &[]), Outcome::Failed);
    plain["metadata"]["annotations"]["projector.csi/adopt"] = json!("false");
    assert_eq!(outcome(plain, true, &[]), Outcome::NoVolumes);
}

fn judged(pod: &Value) -> Judgement {
    let observed = Observed::new(serde_json::from_value(pod.clone()).unwrap(), DRIVER, false).unwrap();
    Judge { restarts: &Restarts::default(), driver: DRIVER, readings: &readings(&[object_at(5, "a")]), commits: &[] }
        .judge(&observed, false)
}

/// Its container was last started at `start`, ran for `length`, and waits for the restart after `restarts`.
fn crashed(reason: &str, start: i64, length: i64, restarts: u32) -> Value {
    let mut pod = pod(reason, &format!("{APP}@5"));
    pod["status"]["conditions"][2] =
        json!({"type": "Ready", "status": "False", "lastTransitionTime": at(start + length)});
    let run = json!({"terminated": {"exitCode": 3, "startedAt": at(start), "finishedAt": at(start + length)}});
    pod["status"]["containerStatuses"] =
        json!([{"name": "app", "restartCount": restarts, "state": {"waiting": {}}, "lastState": run}]);
    pod
}

#[test]
fn a_crash_loop_fails_the_wait_only_once_a_run_has_started_on_the_change() {
    for (pod, state) in [
        (crashed("Current", CHANGE + 1, 2, 1), "CrashLoop"),
        (crashed("Pending", CHANGE + 1, 2, 1), "CrashLoop"),
        // The change may be the fix.
        (crashed("Current", CHANGE - 5, 2, 7), "NotReady"),
        (crashed("Current", CHANGE, 2, 7), "NotReady"),
        (crashed("Held", CHANGE + 1, 2, 7), "Held"),
        // These are no loops.
        (crashed("Current", CHANGE + 1, 2, 0), "NotReady"),
        (crashed("Current", CHANGE + 1, 600, 3), "NotReady"),
    ] {
        let Judgement { outcome, state: got, .. } = judged(&pod);
        assert_eq!((&*got, outcome == Outcome::Failed), (state, state == "CrashLoop"), "{pod}");
    }
    assert!(judged(&crashed("Current", CHANGE - 5, 2, 7)).message.contains("before the change; see container \"app\""));
    assert!(!judged(&crashed("Current", CHANGE + 1, 2, 0)).message.contains("before the change"));
}

#[test]
fn a_ready_pod_is_watched_for_as_long_as_a_fault_could_stay_hidden() {
    let settle = |pod: &Value| Health::new(&serde_json::from_value(pod.clone()).unwrap(), DRIVER).settle();
    let mut web = pod("Current", "");
    assert_eq!(settle(&web).takes.as_secs(), 5);
    web["spec"]["containers"][0]["readinessProbe"] = json!({});
    assert_eq!(settle(&web).takes.as_secs(), 33);
    let (no_time, a_minute) = (Duration::ZERO, Duration::from_mins(1));
    // A clock that is ahead of the node's cuts nothing short, and one that is behind draws nothing out.
    assert!(!settle(&web).is_over(no_time, at(CHANGE + 60)) && settle(&web).is_over(no_time, at(CHANGE + 100)));
    assert!(settle(&web).is_over(a_minute, at(0)));

    let mut between_crashes = crashed("Current", CHANGE + 500, 20, 4);
    between_crashes["status"]["conditions"][2]["status"] = json!("True");
    between_crashes["status"]["containerStatuses"][0]["state"] = json!({"running": {"startedAt": at(CHANGE + 900)}});
    assert_eq!(settle(&between_crashes).takes.as_secs(), 25);
    assert!(!settle(&between_crashes).is_over(no_time, at(CHANGE + 901)));
    // To turn Ready says nothing of a liveness probe.
    between_crashes["spec"]["containers"][0]["livenessProbe"] = json!({});
    assert_eq!(settle(&between_crashes).takes.as_secs(), 33);
}

#[test]
fn the_wait_passes_only_when_no_pod_is_left_that_should_run_and_is_not_current() {
    use Outcome::*;
    let expected = Some(Outlook::Pods { ask_for_the_driver: true });
    for (outcomes, outlook, passes) in [
        (&[Current, Ending, Dead][..], expected, Some(true)),
        (&[Current, Waiting], expected, None),
        (&[Current, Settling], expected, None),
        (&[Current, Failed], expected, Some(false)),
        (&[Ending], expected, None),
        (&[Dead], expected, None),
        (&[Dead], None, Some(false)),
        (&[Dead], Some(Outlook::Unstated), Some(false)),
        (&[Dead], Some(Outlook::NoPods), Some(true)),
        (&[], expected, None),
        (&[NoVolumes], expected, None),
        (&[NoVolumes], Some(Outlook::Pods { ask_for_the_driver: false }), Some(false)),
        (&[], Some(Outlook::NoPods), Some(true)),
        (&[], Some(Outlook::Unstated), Some(true)),
        (&[], None, Some(false)),
    ] {
        let judged = |&outcome| Judged {
            revision: None,
            name: "web",
            judgement: Judgement { outcome, state: String::new(), message: String::new() },
            is_outdated: false,
        };
        let pods: Vec<_> = outcomes.iter().map(judged).collect();
        let ending = Tally::of(&pods, &Scope { outlook, ..Scope::default() }).ending;
        assert_eq!(ending.map(|ending| matches!(ending, super::Ending::Passed(_))), passes, "{outcomes:?}");
    }
}

#[test]
fn a_workload_that_cannot_make_its_pods_does_not_pass_on_those_that_it_has() {
    for (replicas, updated, is_paused, passes) in
        [(1, 1, false, true), (4, 1, false, false), (1, 0, false, false), (1, 0, true, true)]
    {
        let spec = json!({"replicas": replicas, "paused": is_paused});
        let mut scope = Scope::default();
        scope.update(
            &json!({"kind": "Deployment", "spec": spec, "status": {"replicas": 1, "updatedReplicas": updated}}),
            DRIVER,
        );
        let judgement = Judgement { outcome: Outcome::Current, state: String::new(), message: String::new() };
        let ending = Tally::of(&[Judged { name: "web", revision: None, judgement, is_outdated: false }], &scope).ending;
        assert_eq!(ending.is_some(), passes, "{spec}, {updated} updated");
    }
}

#[test]
fn a_selection_waits_for_each_workload_that_uses_the_driver_to_replace_its_pods() {
    let asks = json!({"metadata": {"annotations": {format!("volume.{DRIVER}/v"): ""}}});
    for (template, observed, made, updated, outcome, ends) in [
        (&asks, 2, 2, 2, Outcome::Current, true),
        (&asks, 1, 2, 2, Outcome::Current, false),
        (&asks, 2, 2, 1, Outcome::Current, false),
        (&asks, 2, 1, 1, Outcome::Current, false),
        (&asks, 2, 2, 2, Outcome::Ending, false),
        (&asks, 2, 2, 0, Outcome::NoVolumes, false),
        (&json!({}), 2, 2, 1, Outcome::Current, true),
    ] {
        let status = json!({"replicas": made, "updatedReplicas": updated, "observedGeneration": observed});
        let spec = json!({"replicas": 2, "template": template});
        let mut owner = Scope::default();
        owner.update(
            &json!({"kind": "StatefulSet", "metadata": {"generation": 2}, "spec": spec, "status": status}),
            DRIVER,
        );
        let name = String::from("StatefulSet/web");
        let owners_with_a_pod = (outcome != Outcome::Ending).then(|| name.clone()).into_iter().collect();
        let scope = Scope { owners: [(name, owner)].into(), owners_with_a_pod, ..Scope::default() };
        let judgement = Judgement { outcome, state: String::new(), message: String::new() };
        let ending = Tally::of(&[Judged { name: "web", revision: None, judgement, is_outdated: false }], &scope).ending;
        assert_eq!(ending.is_some(), ends, "{spec} {status}");
    }
}

#[test]
fn a_new_pod_fails_even_if_it_could_read_nothing() {
    let pod = pod("Stale", &format!("{APP}@unread"));
    let observed = Observed::new(serde_json::from_value(pod).unwrap(), DRIVER, false).unwrap();
    let judge = Judge {
        restarts: &Restarts::default(),
        driver: DRIVER,
        readings: &readings(&[object_at(5, "a")]),
        commits: &[],
    };
    assert_eq!([false, true].map(|is_new| judge.judge(&observed, is_new).outcome), [Outcome::Waiting, Outcome::Failed]);
}

#[test]
fn a_pod_that_its_workload_leaves_alone_is_not_about_to_be_replaced() {
    use crate::model::Replacement::{self, *};
    let strategy = |strategy| json!({"updateStrategy": strategy});
    for (spec, updated, wanted) in [
        (json!({}), 1, Underway),
        (json!({"paused": true}), 0, None),
        (strategy(json!({"type": "OnDelete"})), 0, None),
        (strategy(json!({"rollingUpdate": {"partition": 2}})), 0, Due),
        (strategy(json!({"rollingUpdate": {"partition": 2}})), 1, None),
        (strategy(json!({"rollingUpdate": {"partition": 3}})), 0, None),
    ] {
        let status = json!({"replicas": 3, "updatedReplicas": updated});
        assert!(Replacement::of(&json!({"kind": "StatefulSet", "spec": spec, "status": status})) == wanted, "{spec}");
    }
}

#[test]
fn a_job_passes_with_no_pod_only_if_none_is_to_come() {
    for (spec, status, passes) in [
        (json!({}), json!({}), false),
        (json!({}), json!({"active": 1}), false),
        (json!({"suspend": true}), json!({}), true),
        (json!({}), json!({"succeeded": 1}), true),
    ] {
        let mut scope = Scope::default();
        scope.update(&json!({"kind": "Job", "spec": spec, "status": status}), DRIVER);
        assert_eq!(Tally::of(&[], &scope).ending.is_some(), passes, "{spec} {status}");
    }
}

#[test]
fn an_outage_is_waited_out() {
    let mut pod = pod("Stale", &format!("{APP}@5"));
    assert_eq!(outcome(pod.clone(), false, &[]), Outcome::Failed);
    pod["status"]["conditions"][0]["message"] = json!(format!("it is down. {}", crate::model::Condition::RECONNECTS));
    assert_eq!(outcome(pod, false, &[]), Outcome::Waiting);
}
