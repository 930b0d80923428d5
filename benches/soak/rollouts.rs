//! A Deployment that is given a bad change and a good one by turns. Its pods are replaced during each halt.

use std::{
    collections::BTreeSet,
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::support::*;

/// Each kill starts a trial's `settle` again.
const LONGEST_ROLLOUT: Duration = Duration::from_mins(10);
const REPLICAS: usize = 3;

#[derive(Default)]
pub struct Outcome {
    pub bad_changes: u64,
    /// The most pods that one of those reached.
    pub widest: usize,
    pub replaced_pods: u64,
    pub good_changes: u64,
    /// Good ones that failed a trial.
    pub halted_wrongly: u64,
}

pub struct Rollouts {
    space: Namespace,
}

/// The lines before `wait`'s verdict may tell of an earlier change.
fn says_halted(output: &str) -> bool {
    output.split_once("csi-projector: failed:").is_some_and(|(_, verdict)| verdict.contains("failed its trial"))
}

impl Rollouts {
    pub fn start() -> Self {
        let space = Namespace::new("soak-rollouts");
        wait_for_webhooks();
        let mut pod = pod("web", &[json!({"name": "v", "configMap": {"name": "app"}})]);
        let script = r#"trap exit TERM; trap : HUP; while read -r key </v/key; [ "${key%-*}" != bad ]; do sleep 0.5; done; exit 1"#;
        pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
        let labels = json!({"app": "web"});
        let annotations =
            json!({"volume.projector.csi/v": "{rollout: {settle: 5s}, reload: {signal: {container: app}}}"});
        let template = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": pod["spec"]});
        let spec = json!({"replicas": REPLICAS, "selector": {"matchLabels": labels}, "template": template});
        let deployment =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec});
        space.apply(&[config_map("app", json!({"key": "good-0"})), deployment]);
        space.kubectl(&["rollout", "status", "deployment/web"]);
        let rollouts = Self { space };
        assert_eq!(rollouts.roll_out("good-0"), (REPLICAS, true));
        rollouts
    }

    /// By uid. The files are read on the node, since a container may be down.
    fn holders(value: &str) -> BTreeSet<String> {
        let pods = on_node1(&format!("{}/pods", kubelet_root()));
        let key = |uid: &String| fs::read_to_string(pods.join(uid).join("volumes/kubernetes.io~csi/v-live/mount/key"));
        names_in(&pods).into_iter().filter(|uid| key(uid).is_ok_and(|key| key == value)).collect()
    }

    /// Gives those of the new pods that had `value` by the time that all were Ready.
    fn replace_pods(&self, value: &str) -> usize {
        let old = names_in(&on_node1(&format!("{}/pods", kubelet_root())));
        let mut reached = BTreeSet::new();
        eventually("a deletion", || self.space.try_kubectl(&["delete", "pods", "--all", "--timeout=30s"], ""));
        eventually("the new pods", || {
            reached.extend(Self::holders(value).into_iter().filter(|uid| !old.contains(uid)));
            self.all_are_ready()
        });
        reached.len()
    }

    /// Makes the edit, and gives the pods that had it by the time that `wait` has a verdict, and whether it passed.
    fn roll_out(&self, value: &str) -> (usize, bool) {
        eventually("an edit", || self.space.try_apply(&[config_map("app", json!({"key": value}))]));
        let wait = ["run", env!("CARGO_BIN_EXE_csi-projector"), "wait", "deployment/web", "-n", &self.space.0];
        let start = Instant::now();
        let verdict = || loop {
            match command("hack/cluster", &wait, "") {
                Ok(_) => return true,
                Err(output) if says_halted(&output) => return false,
                // An outage can leave a volume stale, or keep `wait` from starting.
                Err(output) => assert!(start.elapsed() < LONGEST_ROLLOUT, "{output}"),
            }
            sleep(Duration::from_secs(1));
        };
        std::thread::scope(|scope| {
            let waiting = scope.spawn(verdict);
            let mut reached = BTreeSet::new();
            let mut look_until = None;
            // For a while longer, in case a further pod gets a turn.
            while look_until.is_none_or(|until| Instant::now() < until) {
                reached.extend(Self::holders(value));
                if waiting.is_finished() {
                    look_until.get_or_insert(Instant::now() + Duration::from_secs(10));
                }
                sleep(Duration::from_millis(10));
            }
            (reached.len(), waiting.join().unwrap())
        })
    }

    fn all_are_ready(&self) -> Result<(), String> {
        let pods: Value =
            serde_json::from_str(&self.space.try_kubectl(&["get", "deployment/web", "-o", "json"], "")?).unwrap();
        when(&pods["status"]["readyReplicas"], |ready| **ready == REPLICAS).map(drop).map_err(Value::to_string)
    }

    pub fn run(&self, end: Instant) -> Outcome {
        let mut outcome = Outcome::default();
        while Instant::now() < end {
            eventually("every pod to be Ready", || self.all_are_ready());
            outcome.bad_changes += 1;
            let bad = format!("bad-{}", outcome.bad_changes);
            let (reached, has_passed) = self.roll_out(&bad);
            assert!(!has_passed, "a bad change has passed");
            outcome.widest = outcome.widest.max(reached + self.replace_pods(&bad));
            outcome.replaced_pods += REPLICAS as u64;
            outcome.good_changes += 1;
            let (reached, has_passed) = self.roll_out(&format!("good-{}", outcome.good_changes));
            assert!(!has_passed || reached == REPLICAS, "wait passed a change that only {reached} pods have");
            outcome.halted_wrongly += u64::from(!has_passed);
        }
        self.space.kubectl(&["delete", "deployment/web", "--cascade=foreground", "--timeout=3m"]);
        outcome
    }
}
