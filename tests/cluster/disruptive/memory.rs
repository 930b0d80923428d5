//! The driver under a real memory limit, and under a real OOM killer.

use serde_json::{Value, json};

use crate::support::*;

/// Renders at once when `n` is 1. A large `n` takes that many bytes, twice, and `rounds` takes time.
const TEMPLATE: &str = "{% set s = 'a' * (c.n | int) %}\
    {% for i in range(c.rounds | int) %}{% set t = s | replace('a', 'b') %}{% endfor %}{{ s | length }}";

fn size(n: u32, rounds: u32) -> Value {
    config_map("size", json!({"n": n.to_string(), "rounds": rounds.to_string()}))
}

/// A pod with a template in `t`, and the ConfigMap `app` in `v`.
fn start(space: &Namespace) -> Running {
    let source =
        json!([{"template": {"path": "out", "inputs": {"c": {"configMap": {"name": "size"}}}, "text": TEMPLATE}}]);
    let volumes = [volume("t", json!({"sources": source.to_string()})), volume("v", json!({"configMap": "app"}))];
    space.start(&[size(1, 0), config_map("app", json!({"key": "one"})), pod("web", &volumes)])
}

fn child() -> String {
    eventually("the template's child", || process("csi-projector child template").ok_or(()))
}

fn other_volume_follows(space: &Namespace, web: &Running) {
    space.apply(&[config_map("app", json!({"key": "two"}))]);
    web.sees("v/key", "two");
}

#[test]
#[ignore = "needs the cluster"]
fn a_low_memory_limit_lowers_the_budgets_and_nothing_is_killed() {
    let space = Namespace::granted("low-limit");
    let _reinstall = Reinstall;
    install(&["--set", "resources.limits.memory=96Mi,limits.templateTime=20s,git.allow=null"]);
    let web = start(&space);
    let driver = driver_pid();
    assert_eq!(driver_metric("budget_bytes"), Some(f64::from(43 << 20)));

    space.apply(&[size(55_000_000, 0)]);
    space.event("web", "21MiB (its share of the driver's memory limit, resources.limits.memory)");
    assert_eq!(web.read("t/out").unwrap(), "1");

    // Together these hold more than the limit.
    let items: Vec<_> = (0..50).map(|i| json!({"key": "key", "path": i.to_string()})).collect();
    let sources = json!([{"configMap": {"name": "large", "items": items}}]).to_string();
    let volumes: Vec<_> = (0..22).map(|i| volume(&format!("v{i}"), json!({"sources": sources}))).collect();
    space.apply(&[config_map("large", json!({"key": "x".repeat(100_000)})), pod("large", &volumes)]);
    space.event("large", "would need more than its 21MiB (its share of the driver's memory limit");
    space.kubectl(&["delete", "pod", "large"]);

    space.apply(&[size(2, 0)]);
    web.sees("t/out", "2");
    other_volume_follows(&space, &web);
    assert_eq!(driver_pid(), driver);
}

#[test]
#[ignore = "needs the cluster"]
fn a_child_that_the_kernel_kills_for_memory_costs_only_its_own_volume() {
    let space = Namespace::granted("oom");
    let _reinstall = Reinstall;
    install(&["--set", "limits.templateTime=60s"]);
    let web = start(&space);
    let driver = driver_pid().unwrap();
    // Behind the driver's back, as when the node itself runs short. The runtime's own setting is put back too.
    let script = r#"path=$(sed -n 's/^[0-9]*:memory://p' "/proc/$0/cgroup")
        if [ -n "$path" ]; then echo "$1" >"/sys/fs/cgroup/memory$path/memory.limit_in_bytes"; exit; fi
        cd "/sys/fs/cgroup$(cut -d: -f3 "/proc/$0/cgroup")"; echo "$1" >memory.max; echo "$2" >memory.oom.group"#;
    node(&["run", "sh", "-ec", script, &driver, "48M", "1"]);

    space.apply(&[size(55_000_000, 0)]);
    space.event("web", "its process was killed");
    other_volume_follows(&space, &web);
    // The kernel may be in the middle of killing a child, so group kills must not come back now.
    node(&["run", "sh", "-ec", script, &driver, "1G", "0"]);
    web.sees("t/out", "55000000");
    assert_eq!(driver_pid(), Some(driver));
}

#[test]
#[ignore = "needs the cluster"]
fn a_volume_whose_work_keeps_killing_the_driver_is_set_aside() {
    let space = Namespace::granted("set-aside");
    let _reinstall = Reinstall;
    install(&["--set", "limits.templateTime=60s"]);
    let web = start(&space);
    space.apply(&[size(5_000_000, 9000)]);
    // The first death comes in an ordinary update, and is not counted.
    for _ in 0..4 {
        let child = child();
        let score =
            |pid: &str| node(&["run", "cat", &format!("/proc/{pid}/oom_score_adj")]).trim().parse::<i32>().unwrap();
        let raised = (score(&driver_pid().unwrap()) + 1000).min(1000);
        // An idle child has the driver's score until it gets its job.
        eventually("the child to be the first to be killed", || when(score(&child), |now| *now == raised));
        kill_driver();
        eventually("the child to die", || when(process("csi-projector child"), |now| now.as_ref() != Some(&child)));
    }
    space.event("web", "volume \"t\" keeps its last good content: the driver died 3 times");
    other_volume_follows(&space, &web);
    assert_eq!(web.read("t/out").unwrap(), "1");
    space.kubectl(&["delete", "pod", "web"]);
    web.leaves_nothing();
}
