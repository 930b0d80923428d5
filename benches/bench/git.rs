//! What a commit costs, and how many pods can have a large tree.

use std::{fs, net::TcpListener, path::Path, process::Command, sync::LazyLock, thread::sleep, time::Instant};

use serde_json::{Value, json};

use crate::{
    git_server::GitServer,
    node::{Bench, Pod},
    observer::Observer,
    report::{Report, Target},
    support::{Namespace, eventually, pod, volume},
    updates::PACE,
};

const SAMPLES: usize = 40;

/// At the address that `hack/bench` allows.
static SERVER: LazyLock<GitServer> =
    LazyLock::new(|| GitServer::start(TcpListener::bind("10.96.0.1:8418").unwrap(), None));

fn path(number: usize) -> String {
    format!("directory-{}/file-{number}.txt", number / 100)
}

/// Random lines, in directories of 100 files, and packed as on a real server.
fn fill(files: usize, bytes: usize) {
    let line = || std::iter::repeat_with(fastrand::alphanumeric).take(49).chain(['\n']);
    let text = || std::iter::repeat_with(line).flatten().take(bytes).collect::<String>();
    let files: Vec<_> = (0..files).map(|number| (path(number), text())).collect();
    SERVER.git(&["config", "gc.auto", "0"]);
    SERVER.commit(&files.iter().map(|(path, text)| (path.as_str(), text.as_str())).collect::<Vec<_>>());
    SERVER.git(&["gc", "-q"]);
}

/// Gives the commit's id.
fn add_a_line(number: usize) -> String {
    let file = SERVER.root().join("team/app.git").join(path(number));
    fs::write(&file, fs::read_to_string(&file).unwrap() + "one more line\n").unwrap();
    SERVER.git(&["commit", "-qm", "one line", &path(number)]);
    SERVER.git(&["rev-parse", "HEAD"])
}

fn following(name: &str) -> Value {
    let sources = format!("- gitRepo: {{repository: '{}', directory: ., interval: 1s}}", SERVER.url());
    pod(name, &[volume("v", json!({"sources": sources}))])
}

fn git(dir: &Path, args: &[&str]) {
    let mut command = Command::new("git");
    // Without these, git waits for a lookup of the machine's name.
    command.args(["-c", "user.name=bench", "-c", "user.email=bench@example.com"]);
    assert!(command.args(args).current_dir(dir).env("GIT_CONFIG_GLOBAL", "/dev/null").status().unwrap().success());
}

pub fn one_line(node: &Bench, report: &mut Report) {
    fill(5000, 2300);
    SERVER.rules.lock().bytes_sent = 0;
    let pod = &node.start(&[following("git")])[0];
    let whole = SERVER.rules.lock().bytes_sent as f64;
    report.measure("download for a tree of 5,000 files", whole / f64::from(1 << 20), "MiB", Target::None);
    let observer = Observer::new([pod.ours("v").join(".revision")]);
    let clone = tempfile::tempdir_in("/run").unwrap();
    git(clone.path(), &["clone", "-q", "--depth", "1", "-c", "maintenance.auto=false", &SERVER.url(), "."]);

    let mut samples = [Vec::new(), Vec::new()];
    let mut largest = 0;
    for round in 0..SAMPLES {
        let commit = add_a_line(round * 100);
        SERVER.rules.lock().bytes_sent = 0;
        observer.wait(&commit);
        samples[0].push(SERVER.rules.lock().refs_asked_at.unwrap().elapsed());
        largest = largest.max(SERVER.rules.lock().bytes_sent);
        sleep(4 * PACE);
        let start = Instant::now();
        git(clone.path(), &["fetch", "-q", "--depth", "1", "origin", "main"]);
        git(clone.path(), &["checkout", "-q", "--detach", "FETCH_HEAD"]);
        samples[1].push(start.elapsed());
    }
    report.measure(
        "download for a one-line commit to it, at most",
        largest as f64 / 1024.0,
        "KiB",
        Target::AtMost(50.0),
    );
    let ours = report.timing("from that commit being seen to its files", &samples[0]);
    let gits = report.timing("git fetch --depth 1 and git checkout", &samples[1]);
    report.measure("a commit's way to its files / git's own, p50", ours.p50 / gits.p50, "×", Target::AtMost(1.0));
    node.delete_pods();
}

/// Pods start one by one until the budget refuses one. Those that run must then all take a commit.
pub fn pods_in_the_budget(node: &Bench, report: &mut Report) {
    fill(12_000, 3000);
    let namespace = std::mem::ManuallyDrop::new(Namespace("default".into(), false));
    let start = |name: String| {
        node.create(&[following(&name)]);
        eventually("the pod to run or be refused", || match node.get(&format!("pods/{name}")) {
            pod if pod["status"]["phase"] == "Running" => Ok(Some(Pod::without_token(&pod))),
            _ if namespace.events(&name).contains("--namespace-budget") => Ok(None),
            _ => Err(()),
        })
    };
    let pods: Vec<_> = (0..40).map(|i| format!("tree-{i}")).map_while(start).collect();
    let observer = Observer::new(pods.iter().map(|pod| pod.ours("v").join(".revision")));
    observer.wait(&add_a_line(0));
    let name = "pods on a tree of 36 MB and 12,000 files in one namespace's budget";
    report.measure(name, pods.len() as f64, "", Target::AtLeast(14.0));
    node.delete_pods();
}
