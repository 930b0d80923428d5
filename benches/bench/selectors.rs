//! What one edit costs among many selected objects, and what large selections leave behind.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use csi_projector::fs::{Rights, tmpfs};
use nix::{
    time::ClockId,
    unistd::{UnlinkatFlags, unlinkat},
};
use serde_json::{Value, json};

use crate::{
    node::{Bench, NAMESPACE, cpu_clock, data, resident_mib},
    observer::Observer,
    report::{Report, Target},
    support::{config_map, pod, volume},
    updates::{PACE, stamp},
};

const SAMPLES: usize = 200;
const FEW: usize = 200;
const MANY: usize = 2000;

fn member(set: &str, number: usize, data: Value) -> Value {
    let mut object = config_map(&format!("{set}-{number}"), data);
    object["metadata"]["labels"] = json!({"set": set});
    object
}

/// One file of a kibibyte.
fn small(set: &str, number: usize, stamp: &str) -> Value {
    member(set, number, json!({format!("{number}.json"): format!("{stamp:x<1024}")}))
}

fn selecting(name: &str, set: &str, more: &str, updates: &str) -> Value {
    let sources = format!("- configMap: {{selector: {{matchLabels: {{set: {set}}}}}, {more}}}");
    pod(name, &[volume("v", json!({"sources": sources, "updates": updates}))])
}

fn delete_sets(node: &Bench) {
    node.call("DELETE", format!("{NAMESPACE}/configmaps?labelSelector=set"), &Value::Null);
}

/// The driver's CPU time from before the edit until it has tidied up after it.
fn cost_of_edit(node: &Bench, clock: ClockId, observer: &Observer, set: &str, stamp: &str) -> Duration {
    let write = node.write(&small(set, 100, stamp));
    let before = Duration::from(clock.now().unwrap());
    observer.time(node, stamp, write);
    sleep(2 * PACE);
    Duration::from(clock.now().unwrap()) - before
}

pub fn one_edit(node: &Bench, report: &mut Report) {
    let sets = [("few", FEW), ("many", MANY)];
    for (set, count) in sets {
        node.create(&(0..count).map(|number| small(set, number, "")).collect::<Vec<_>>());
    }
    let clock = cpu_clock();
    let pods = node.start(&sets.map(|(set, _)| selecting(set, set, "", "perFile")));
    let observers = [0, 1].map(|side| Observer::new([pods[side].ours("v").join("100.json")]));
    let mut samples = [Vec::new(), Vec::new()];
    for stamp in (0..SAMPLES).map(stamp) {
        let first = fastrand::usize(..2);
        for side in [first, 1 - first] {
            samples[side].push(cost_of_edit(node, clock, &observers[side], sets[side].0, &stamp));
        }
    }
    let few = report.timing("CPU for one edit among 200, perFile", &samples[0]);
    let many = report.timing("CPU for one edit among 2,000, perFile", &samples[1]);
    report.measure("one edit among 2,000 / among 200, perFile: CPU, p50", many.p50 / few.p50, "×", Target::AtMost(1.5));
    node.delete_pods();

    let pod = &node.start(&[selecting("atomic", "many", "", "atomic")])[0];
    let observer = Observer::new([pod.ours("v").join("100.json")]);
    let mut bare_loop = BareLoop::new();
    let mut samples = [Vec::new(), Vec::new()];
    for stamp in (SAMPLES..2 * SAMPLES).map(stamp) {
        samples[0].push(bare_loop.run());
        sleep(PACE);
        samples[1].push(cost_of_edit(node, clock, &observer, "many", &stamp));
    }
    let bare = report.timing("CPU for a bare loop that links and unlinks 2,000 files", &samples[0]);
    let ours = report.timing("CPU for one edit among 2,000, atomic", &samples[1]);
    report.measure(
        "one edit among 2,000, atomic / the bare loop: CPU, p50",
        ours.p50 / bare.p50,
        "×",
        Target::AtMost(1.5),
    );
    node.delete_pods();
    delete_sets(node);
}

struct BareLoop {
    mount: tmpfs::Detached,
    names: Vec<String>,
    version: usize,
}

impl BareLoop {
    fn new() -> Self {
        let options = tmpfs::Options { source: "bench", bytes: 32 << 20, inodes: 10_000, selinux_context: None };
        let mount = tmpfs::Detached::new(&options).unwrap();
        let names: Vec<_> = (0..MANY).map(|number| format!("{number}.json")).collect();
        let root = mount.root().unwrap();
        root.make_dir("0").unwrap();
        let dir = root.dir("0").unwrap();
        names.iter().for_each(|name| dir.create(name, &[0; 1024], Rights::PRIVATE).unwrap());
        Self { mount, names, version: 0 }
    }

    fn run(&mut self) -> Duration {
        let cpu_time = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
        let root = self.mount.root().unwrap();
        let [old, new] = [self.version, self.version + 1].map(|version| version.to_string());
        self.version += 1;
        let before = cpu_time();
        root.make_dir(&new).unwrap();
        let [from, to] = [&old, &new].map(|name| root.dir(name).unwrap());
        self.names.iter().for_each(|name| from.hard_link(name, &to).unwrap());
        self.names.iter().for_each(|name| unlinkat(&from, name.as_str(), UnlinkatFlags::NoRemoveDir).unwrap());
        unlinkat(&root, old.as_str(), UnlinkatFlags::RemoveDir).unwrap();
        cpu_time() - before
    }
}

/// It comes first, so that what it starts from is the idle driver.
pub fn memory_comes_back(node: &Bench, report: &mut Report) {
    let sets = ["first", "second", "third"];
    for set in sets {
        node.create(&(0..41).map(|number| member(set, number, data(set, 102_400))).collect::<Vec<_>>());
    }
    let idle = resident_mib();
    node.start(&sets.map(|set| selecting(set, set, "path: '{name}/{key}'", "atomic")));
    report.measure("resident, with three selectors of 40 MiB", resident_mib(), "MiB", Target::None);
    let start = Instant::now();
    node.delete_pods();
    delete_sets(node);
    sleep(Duration::from_secs(30).saturating_sub(start.elapsed()));
    report.measure("resident 30 s after they have gone, above idle", resident_mib() - idle, "MiB", Target::AtMost(4.0));
}
