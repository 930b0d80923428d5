//! How long an edit takes to reach a volume.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use csi_projector::fs::{atomic, tmpfs};
use serde_json::{Value, json};

use crate::{
    floor::{Floor, one_file, ten_files, whole_volume},
    node::{Bench, Pod, data},
    observer::Observer,
    report::{FLOOR, LEFT_ALONE, NUDGED, OURS, Report, Target},
    support::{config_map, pod, secret, volume},
};

/// The pause before every sample. It matters, since an idle machine wakes slowly.
pub const PACE: Duration = Duration::from_millis(25);
const SAMPLES: usize = 500;

pub fn stamp(round: usize) -> String {
    format!("s{round:06}")
}

fn built_in_pod(name: &str) -> Value {
    pod(name, &[json!({"name": "v", "projected": {"sources": [{"configMap": {"name": name}}]}})])
}

pub fn pod_patch(name: &str, field: &str, stamp: &str) -> Value {
    json!({"kind": "Pod", "metadata": {"name": name, field: {"stamp": stamp}}})
}

pub fn single(node: &Bench, report: &mut Report) {
    type Edit = fn(&str, &str) -> Value;
    let edits: [(&str, &str, &str, Edit); 3] = [
        ("ConfigMap", "configmaps", "map", |name, stamp| config_map(name, data(stamp, 1024))),
        ("Secret", "secrets", "secret", |name, stamp| secret(name, data(stamp, 1024))),
        ("pod label", "pods", "label", |name, stamp| pod_patch(name, "labels", stamp)),
    ];
    let label = "- downwardAPI: {items: [{path: k0, fieldRef: {fieldPath: \"metadata.labels['stamp']\"}}]}";
    let volumes = [
        volume("map", json!({"configMap": "ours"})),
        volume("secret", json!({"secret": "ours"})),
        volume("label", json!({"configMap": "still", "sources": label})),
    ];
    node.create(
        &["ours", "floor", "layout", "thread", "still"]
            .map(|name| [edits[0].3(name, ""), edits[1].3(name, "")])
            .concat(),
    );
    // A label's change makes the kubelet sync the pod, so the floor's pod gives it as much to do.
    let pods = node.start(&[
        pod("ours", &volumes),
        pod("floor", &["a", "b", "c"].map(|name| volume(name, json!({"configMap": "still"})))),
    ]);
    assert!(node.get("pods/ours")["status"].to_string().contains("projector.csi/Current"), "the condition is off");

    for (what, plural, volume, edit) in edits {
        let floor = Floor::watch(node, plural, "floor", one_file);
        let layouts = (what == "ConfigMap").then(|| {
            [Floor::watch(node, plural, "layout", whole_volume), Floor::with_a_writer_thread(node, plural, "thread")]
        });
        let ours = Observer::new([pods[0].ours(volume).join("k0")]);
        let mut samples = [(); 4].map(|()| Vec::new());
        // With fewer, a ratio differs between runs by as much as the narrowest target allows.
        let count = if layouts.is_some() { 4 * SAMPLES } else { SAMPLES };
        for stamp in (0..count).map(stamp) {
            let mut sides = vec![(0, "floor", floor.announce(&stamp)), (1, "ours", &ours)];
            if let Some([layout, thread]) = &layouts {
                sides.extend([(2, "layout", layout.announce(&stamp)), (3, "thread", thread.announce(&stamp))]);
            }
            fastrand::shuffle(&mut sides);
            for (side, name, observer) in sides {
                let write = node.write(&edit(name, &stamp));
                sleep(PACE);
                samples[side].push(observer.time(node, &stamp, write));
            }
        }
        let names = if what == "ConfigMap" {
            [FLOOR.into(), OURS.into()]
        } else {
            [format!("{what}, the floor"), format!("{what}, csi-projector")]
        };
        let [floor, ours] = [0, 1].map(|side| report.timing(&names[side], &samples[side]));
        let target = Target::AtMost(if what == "ConfigMap" { 1.08 } else { 1.25 });
        report.measure(&format!("{what} update / the floor, p50"), ours.p50 / floor.p50, "×", target);
        report.measure(&format!("{what} update / the floor, p99"), ours.p99 / floor.p99, "×", Target::AtMost(2.0));
        if layouts.is_some() {
            let layout = report.timing("ConfigMap, a bare watch that writes all ten files", &samples[2]);
            let thread = report.timing("ConfigMap, the same, parsing and with a writer thread", &samples[3]);
            let over = "/ a bare watch that writes all ten files, p50";
            report.measure(&format!("ConfigMap update {over}"), ours.p50 / layout.p50, "×", Target::AtMost(1.03));
            report.measure(&format!("parsing and a writer thread {over}"), thread.p50 / layout.p50, "×", Target::None);
        }
    }
    node.delete_pods();
}

/// Each edit is sent as soon as the one before it can be read. The two sides take 25 each by turns.
pub fn back_to_back(node: &Bench, report: &mut Report) {
    let names = ["rapid-floor", "rapid"];
    node.create(&names.map(|name| config_map(name, data("", 1024))));
    let pods = node.start(&[pod("rapid", &[volume("v", json!({"configMap": "rapid"}))])]);
    let floor = Floor::watch(node, "configmaps", names[0], one_file);
    let ours = Observer::new([pods[0].ours("v").join("k0")]);
    let mut samples = [Vec::new(), Vec::new()];
    for round in 0..2 * SAMPLES {
        let (side, stamp) = (round / 25 % 2, stamp(round));
        let observer = if side == 0 { floor.announce(&stamp) } else { &ours };
        samples[side].push(observer.time(node, &stamp, node.write(&config_map(names[side], data(&stamp, 1024)))));
    }
    let floor = report.timing("edits back to back, the floor", &samples[0]);
    let ours = report.timing("edits back to back, csi-projector", &samples[1]);
    report.measure("edits back to back / the floor, p50", ours.p50 / floor.p50, "×", Target::AtMost(1.25));
    node.delete_pods();
}

/// The usual workaround: annotate the pod after the edit, so that the kubelet syncs it.
pub fn nudged(node: &Bench, report: &mut Report) {
    node.create(&[config_map("nudged", data("", 1024))]);
    let observer = Observer::new([node.start(&[built_in_pod("nudged")])[0].built_in("v").join("k0")]);
    let sample = |round| {
        let stamp = stamp(round);
        let edit = node.write(&config_map("nudged", data(&stamp, 1024)));
        let nudge = node.write(&pod_patch("nudged", "annotations", &stamp));
        // The kubelet works in ticks, and back to back every sample would meet the same point of one.
        sleep(Duration::from_millis(fastrand::u64(350..650)));
        observer.time(node, &stamp, async move { edit.await + &nudge.await })
    };
    report.timing(NUDGED, &(0..40).map(sample).collect::<Vec<_>>());
    node.delete_pods();
}

pub struct LeftAlone(Vec<Pod>);

impl LeftAlone {
    pub fn start(node: &Bench) -> Self {
        let names: Vec<_> = (0..40).map(|i| format!("alone-{i}")).collect();
        node.create(&names.iter().map(|name| config_map(name, data("", 1024))).collect::<Vec<_>>());
        Self(node.start(&names.iter().map(|name| built_in_pod(name)).collect::<Vec<_>>()))
    }

    /// One edit for each pod, at a random time over two of the kubelet's sync periods.
    pub fn measure(&self, node: &Bench, report: &mut Report) {
        let sample = |i, pod: &Pod| {
            let observer = Observer::new([pod.built_in("v").join("k0")]);
            let stamp = stamp(1);
            sleep(Duration::from_millis(fastrand::u64(..150_000)));
            observer.time(node, &stamp, node.write(&config_map(&format!("alone-{i}"), data(&stamp, 1024))))
        };
        let samples: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> =
                self.0.iter().enumerate().map(|(i, pod)| scope.spawn(move || sample(i, pod))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        report.timing(LEFT_ALONE, &samples);
    }
}

pub fn fan_out(node: &Bench, report: &mut Report) {
    let edit = |name, stamp: &str| config_map(name, data(stamp, 1024));
    node.create(&[edit("fan", ""), edit("fan-floor", "")]);
    let pod = &node.start(&[pod("fan", &[])])[0];
    let names = (0..200).map(|i| format!("v{i}")).collect::<Vec<_>>();
    node.at_once(names.iter().map(|name| node.publish(pod, name, json!({"configMap": "fan"}))));
    let floor = Floor::watch(node, "configmaps", "fan-floor", one_file);
    let ours = Observer::new(names.iter().map(|name| pod.ours(name).join("k0")));

    let options = tmpfs::Options { source: "bench", bytes: 1 << 20, inodes: 100, selinux_context: None };
    let mounts: Vec<_> = names.iter().map(|_| tmpfs::Detached::new(&options).unwrap()).collect();
    let files = ten_files("");
    let mut samples = [(); 3].map(|()| Vec::new());
    for stamp in (0..100).map(stamp) {
        sleep(PACE);
        samples[0].push(floor.announce(&stamp).time(node, &stamp, node.write(&edit("fan-floor", &stamp))));
        sleep(PACE);
        let start = Instant::now();
        mounts.iter().for_each(|mount| atomic::write(&mount.root().unwrap(), &files).unwrap());
        samples[1].push(start.elapsed());
        sleep(PACE);
        samples[2].push(ours.time(node, &stamp, node.write(&edit("fan", &stamp))));
    }
    let floor = report.timing("200 volumes: the floor", &samples[0]);
    let bare = report.timing("200 volumes: a bare loop of the file calls", &samples[1]);
    let ours = report.timing("200 volumes: csi-projector, until the last", &samples[2]);
    report.measure(
        "200 volumes / (the floor + the bare loop), p50",
        ours.p50 / (floor.p50 + bare.p50),
        "×",
        Target::AtMost(1.5),
    );
    node.at_once(names.iter().map(|name| node.unpublish(pod, name)));
    node.delete_pods();
}
