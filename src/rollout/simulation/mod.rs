//! A seeded world of kubelets, drivers and people around [`decide`], with each of the ten rules checked against what
//! really happened there. The controller sees each pod late, loses answers, and is killed between its writes.

mod rules;
mod world;

use std::collections::BTreeSet;

use self::{
    rules::Rule,
    world::{Sabotage, World},
};
use super::{Decision, Member, Record, Role, record::Cause};

fn run(seed: u64, sabotage: &Sabotage) -> Result<(), (Rule, String)> {
    World::new(seed, sabotage).run()
}

#[test]
fn every_rule_holds_and_a_good_edit_always_finishes() {
    let seeds = std::env::var("ROLLOUT_RUNS").map_or(100, |seeds| seeds.parse().unwrap());
    let describe =
        |seed| run(seed, &Sabotage::default()).err().map(|(rule, what)| format!("seed {seed} breaks {rule:?} {what}"));
    let broken: Vec<_> = (0..seeds).filter_map(describe).take(8).collect();
    assert!(broken.is_empty(), "{}", broken.join("\n\n"));
}

fn each_assignment(
    decision: &mut Decision,
    pods: &[&Member],
    change: impl Fn(&mut super::Assignment, &Member, &Record),
) {
    for (assignment, pod) in decision.assignments.iter_mut().zip(pods) {
        assignment.iter_mut().for_each(|it| change(it, pod, &decision.record));
    }
}

#[test]
fn a_break_of_each_rule_is_caught_by_that_rule() {
    let seeing = |change| Sabotage { view: change, ..Sabotage::default() };
    let deciding = |change| Sabotage { decision: change, ..Sabotage::default() };
    let breaks: [(Rule, Sabotage); 10] = [
        (
            Rule::NewPodsGetTheStable,
            deciding(|decision, pods| {
                each_assignment(decision, pods, |it, pod, record| {
                    it.start = record.template(&pod.blueprint.id).map(|it| it.latest)
                });
            }),
        ),
        (Rule::FewAtATime, seeing(|pod| pod.blueprint = world::loosened(&pod.blueprint))),
        (
            Rule::APassNeedsEvidence,
            seeing(|pod| pod.heartbeat.iter_mut().for_each(|it| it.renewed_at += std::time::Duration::from_hours(1))),
        ),
        (Rule::AFaultFails, seeing(|pod| (pod.history.lapses, pod.history.lapse_since) = (0, None))),
        (
            Rule::BrokenPodsGoAtOnce,
            seeing(|pod| pod.history.down_since.iter_mut().for_each(|it| *it -= std::time::Duration::from_hours(1))),
        ),
        (
            Rule::AllAreJudged,
            deciding(|decision, pods| {
                let passed = pods.iter().filter_map(|pod| pod.assignment.as_ref()).find(|it| it.has_passed);
                for template in &mut decision.record.templates {
                    template.stable = passed
                        .and_then(|it| it.revision)
                        .filter(|it| Some(*it) == template.candidate())
                        .or(template.stable);
                }
            }),
        ),
        (
            Rule::GoingBackDoesNotWait,
            deciding(|decision, pods| {
                each_assignment(decision, pods, |it, pod, _| {
                    if let Some(shown) = pod.assignment.as_ref().filter(|_| it.role == Role::Returning) {
                        it.clone_from(shown);
                    }
                });
            }),
        ),
        (
            Rule::AHaltStrandsNothing,
            deciding(|decision, pods| {
                each_assignment(decision, pods, |it, pod, record| {
                    let is_halted =
                        record.template(&pod.blueprint.id).is_some_and(|template| !template.halts.is_empty());
                    if let Some(shown) = pod.assignment.as_ref().filter(|_| is_halted && it.role == Role::Trial) {
                        it.clone_from(shown);
                    }
                });
            }),
        ),
        (Rule::AVerdictHoldsForItsSpec, seeing(|pod| pod.is_being_replaced = false)),
        (
            Rule::AHaltLasts,
            deciding(|decision, pods| {
                let names: BTreeSet<_> = pods.iter().map(|pod| &pod.name).collect();
                for template in &mut decision.record.templates {
                    template.halts.retain(|halt| matches!(&halt.cause, Cause::Failure(it) if names.contains(&it.pod)));
                }
            }),
        ),
    ];
    for (rule, sabotage) in breaks {
        let mut broken = (0..200).filter_map(|seed| run(seed, &sabotage).err());
        assert!(broken.any(|(found, _)| found == rule), "no run shows the break of {rule:?}");
    }
}
