//! Pod churn, edits and rollouts while the driver, the controller, the kubelet and the API server are killed. Run by `hack/soak`.

mod rollouts;
#[path = "../../tests/support/cluster.rs"]
mod support;

use std::{
    fs,
    process::ExitCode,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread::{scope, sleep},
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use support::*;

const OBJECTS: usize = 3;
/// Each kind of volume is there with and without a reload.
const KINDS: usize = 4;
const LASTING_PODS: usize = 2 * KINDS;
const CHURNERS: usize = 3;
const LONGEST_WATCH: Duration = Duration::from_mins(10);

#[derive(Default)]
struct Counts {
    edits: AtomicU64,
    pods: AtomicU64,
    reads: AtomicU64,
    versions: AtomicU64,
    torn: AtomicU64,
    empty: AtomicU64,
    backward: AtomicU64,
}

fn objects(edit: u64) -> Vec<Value> {
    let data = json!({"first": edit.to_string(), "second": edit.to_string()});
    let labelled = |mut object: Value| {
        object["metadata"]["labels"] = json!({"name": object["metadata"]["name"]});
        object
    };
    let of_both_kinds = |i| [config_map, secret].map(|kind| labelled(kind(&format!("o{i}"), data.clone())));
    (0..OBJECTS).flat_map(of_both_kinds).collect()
}

/// At each reload its program copies `first` to `/tmp/reloaded`.
fn reader_pod(name: &str, variant: usize) -> Value {
    let object = format!("o{}", fastrand::usize(..OBJECTS));
    let template = |key| json!({"template": {"path": key, "text": format!("{{{{ o.{key} }}}}"), "inputs": {"o": {"secret": {"name": object}}}}});
    let sources = match variant % KINDS {
        0 => json!([{"configMap": {"name": object}}]),
        1 => json!([{"secret": {"name": object}}]),
        2 => json!([{"configMap": {"selector": {"matchLabels": {"name": object}}, "path": "{key}"}}]),
        _ => json!([template("first"), template("second")]),
    };
    let mut attributes = json!({"sources": sources.to_string()});
    if variant >= KINDS {
        attributes["reload"] = json!("signal: {container: app}");
    }
    let mut pod = pod(name, &[volume("v", attributes)]);
    // A selector needs the grant. The others come through the controller.
    if variant % KINDS != 2 {
        pod = with_sources_named(pod);
        pod["spec"]["serviceAccountName"] = json!("ungranted");
    }
    let script = "trap exit TERM; trap 'cat /v/first >/tmp/reloaded' HUP; sleep infinity & while :; do wait; done";
    pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
    pod
}

/// Reads as a program in the pod would, until `stop`. Content must not be older than `floor`.
fn read(pod: &Running, mut floor: u64, counts: &Counts, stop: impl Fn() -> bool) {
    let version = || fs::read_link(pod.root().join("v/..data")).ok();
    while !stop() {
        let before = version();
        let first = pod.read("v/first");
        let second = pod.read("v/second");
        if before.is_some() && before != version() {
            continue;
        }
        counts.reads.fetch_add(1, Relaxed);
        let fault = match first.as_deref().map(str::parse::<u64>) {
            None | Some(Err(_)) => Some(&counts.empty),
            _ if first != second => Some(&counts.torn),
            Some(Ok(edit)) if edit < floor => Some(&counts.backward),
            Some(Ok(edit)) => {
                counts.versions.fetch_add(u64::from(std::mem::replace(&mut floor, edit) < edit), Relaxed);
                None
            }
        };
        fault.map(|count| count.fetch_add(1, Relaxed));
        sleep(Duration::from_millis(5));
    }
}

fn churn(space: &Namespace, name: &str, counts: &Counts, end: Instant) {
    while Instant::now() < end {
        let floor = counts.edits.load(Relaxed);
        let pod = reader_pod(name, fastrand::usize(..LASTING_PODS));
        eventually("the pod to be made", || space.try_apply(std::slice::from_ref(&pod)));
        // One in five is deleted without waiting for it to start.
        if fastrand::u8(..5) > 0 {
            let running = eventually("the pod to run", || {
                let pod = space.try_kubectl(&["get", "pod", name, "-o", "json"], "")?;
                Running::of(&serde_json::from_str(&pod).unwrap()).ok_or(pod)
            });
            let until = Instant::now() + Duration::from_millis(fastrand::u64(2000..10_000));
            read(&running, floor, counts, || Instant::now() > until);
        }
        let how: &[&str] = if fastrand::bool() { &["--force", "--grace-period=0"] } else { &["--timeout=20s"] };
        eventually("the pod to go", || {
            space.try_kubectl(&[&["delete", "pod", name, "--ignore-not-found"], how].concat(), "")
        });
        counts.pods.fetch_add(1, Relaxed);
    }
}

/// Returns how often each was killed. The driver is spared in the last third, so that a leak has time to show.
fn kill_at_random(start: Instant, length: Duration) -> [u32; 4] {
    let mut kills = [0; 4];
    while start.elapsed() + Duration::from_secs(30) < length {
        sleep(Duration::from_secs(fastrand::u64(10..30)));
        let victim = fastrand::usize(usize::from(start.elapsed() > length * 2 / 3)..4);
        kills[victim] += 1;
        match ["driver", "controller", "kubelet", "apiserver"][victim] {
            "driver" => kill_driver(),
            "controller" => kill_controllers(),
            component => {
                cluster(&["stop", component]);
                sleep(Duration::from_secs(fastrand::u64(..6)));
                cluster(&["start", component]);
            }
        }
    }
    kills
}

/// Descriptors, async tasks, watches and resident KiB of a driver with no volumes.
fn at_rest() -> [i64; 4] {
    // Time for idle threads and draining connections to end.
    sleep(Duration::from_secs(30));
    let process = on_node1(&format!("/proc/{}", driver_pid().unwrap()));
    let metric = |name| driver_metric(name).unwrap() as i64;
    [names_in(&process.join("fd")).len() as i64, metric("tasks"), metric("watches"), resident_kib(&process)]
}

fn has_grown(before: [i64; 4], after: [i64; 4]) -> bool {
    // The allocator keeps some of what it has freed.
    (0..4).any(|i| after[i] - before[i] > [0, 0, 0, 4096][i])
}

/// A connection that is no longer wanted stays open until the watch on it is renewed. A leak outlasts that.
fn at_rest_again(before: [i64; 4]) -> [i64; 4] {
    let end = Instant::now() + LONGEST_WATCH;
    loop {
        let after = at_rest();
        if !has_grown(before, after) || Instant::now() > end {
            return after;
        }
    }
}

fn main() -> ExitCode {
    let minutes: u64 = std::env::args().nth(1).map_or(20, |text| text.parse().expect("usage: hack/soak [MINUTES]"));
    let space = Namespace::granted("soak");
    let counts = Counts::default();
    let length = Duration::from_mins(minutes);
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "ungranted"}});
    // The connection to the controller stays once it is made.
    let first = space.start(&[&objects(0)[..], &[account, reader_pod("first", 0)]].concat());
    space.kubectl(&["delete", "pod", "first"]);
    first.leaves_nothing();
    let before = at_rest();
    let lasting: Vec<_> = (0..LASTING_PODS).map(|i| space.start(&[reader_pod(&format!("lasting-{i}"), i)])).collect();

    let rollouts = rollouts::Rollouts::start();

    let start = Instant::now();
    let done = AtomicBool::new(false);
    let space = &space;
    let counts = &counts;
    let done = &done;
    let (kills, rolled) = scope(|scope| {
        for pod in &lasting {
            scope.spawn(move || read(pod, 0, counts, || done.load(Relaxed) || start.elapsed() > length * 2));
        }
        let churners: Vec<_> = (0..CHURNERS)
            .map(|i| scope.spawn(move || churn(space, &format!("churn-{i}"), counts, start + length)))
            .collect();
        let killer = scope.spawn(move || kill_at_random(start, length));
        let roller = scope.spawn(|| rollouts.run(start + length));
        while start.elapsed() < length {
            eventually("an edit", || space.try_apply(&objects(counts.edits.load(Relaxed) + 1)));
            counts.edits.fetch_add(1, Relaxed);
            sleep(Duration::from_millis(fastrand::u64(..1000)));
        }
        churners.into_iter().for_each(|churner| churner.join().unwrap());
        let last_edit = counts.edits.load(Relaxed).to_string();
        lasting.iter().for_each(|pod| pod.sees("v/first", &last_edit));
        lasting[KINDS..].iter().for_each(|pod| pod.sees("tmp/reloaded", &last_edit));
        done.store(true, Relaxed);
        (killer.join().unwrap(), roller.join().unwrap())
    });

    space.kubectl(&["delete", "pods", "--all", "--timeout=3m"]);
    let after = at_rest_again(before);
    let leaked = traces();
    let relayed = ["relay_watches", "relay_objects"].map(controller_metric);
    let [edits, pods, reads, versions, torn, empty, backward] =
        [&counts.edits, &counts.pods, &counts.reads, &counts.versions, &counts.torn, &counts.empty, &counts.backward]
            .map(|count| count.load(Relaxed));
    println!("{minutes} minutes: {pods} pods made and deleted, {edits} edits of {} objects each", 2 * OBJECTS);
    println!("kills: driver {}, controller {}, kubelet {}, API server {}", kills[0], kills[1], kills[2], kills[3]);
    println!("{reads} reads saw {versions} new versions: {torn} torn, {empty} empty, {backward} backward");
    println!("the last edit reached all {LASTING_PODS} lasting pods, and its reload the {KINDS} that have one");
    println!("{} bad changes each reached at most {} of 3 pods", rolled.bad_changes, rolled.widest);
    println!("{} pods were replaced during their halts", rolled.replaced_pods);
    println!("{} good changes, of which {} were halted", rolled.good_changes, rolled.halted_wrongly);
    println!("mounts, records, tokens and directories left: {} {leaked:?}", leaked.len());
    println!("watches and objects left in the relay: {relayed:?}");
    for (i, what) in ["descriptors", "tasks", "watches", "resident KiB"].iter().enumerate() {
        println!("{what}: {} before, {} after", before[i], after[i]);
    }
    let has_read_well = torn + empty + backward == 0 && versions > 0;
    let has_rolled_well = rolled.widest == 1 && rolled.halted_wrongly == 0;
    let has_leaked = !leaked.is_empty() || relayed != [0.0; 2] || has_grown(before, after);
    ExitCode::from(u8::from(!has_read_well || !has_rolled_well || has_leaked))
}
