//! `history`: a workload's revisions.

use std::{io::Write, process::ExitCode};

use anstyle::Style;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    screen::{BAD, GOOD, HEADING, UNDERWAY},
    table::table,
};
use crate::{
    inspect::{Changes, ConfigRollout, PodChoice, Rollouts, SourceChange},
    model::{names, tame},
    rollout::{Cause, Mode, Number, Outcome, Revision, State, Template, Verdict},
};

const NAMES_SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pods: PodChoice,
    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,
    /// The chart's driverName
    #[arg(long, value_name = "NAME", default_value = names::DRIVER, value_parser = names::driver)]
    driver_name: String,
}

#[derive(Serialize)]
struct History {
    workload: String,
    mode: Mode,
    #[serde(skip)]
    title: String,
    state: State,
    message: String,
    stable: Option<Number>,
    latest: Option<Number>,
    revisions: Vec<Entry>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    revision: Number,
    created: Timestamp,
    is_on_trial: bool,
    verdict: Option<Verdict>,
    /// Against the revision that was stable before it. The first has all its sources.
    changes: Vec<SourceChange>,
    pods: Vec<String>,
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(args.pods.is_given(), "name a workload, such as deployment/web, or a namespace with -n");
    let (rollouts, found) = Rollouts::find(&args.pods, &args.driver_name).await?;
    let mut histories = Vec::new();
    for mut rollout in found {
        if args.pods.is_narrowed()
            && let Some(source) = rollouts.catch_up(&mut rollout).await?
        {
            eprintln!("note: the controller has not recorded the last edit of {}", tame(&source));
        }
        histories.push(read(&rollouts, &rollout, &args.driver_name).await?);
    }
    let text = if args.json {
        serde_json::to_string_pretty(&histories)?
    } else {
        Vec::from_iter(histories.iter().map(History::text)).join("\n\n")
    };
    writeln!(anstream::stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}

async fn read(rollouts: &Rollouts, rollout: &ConfigRollout, driver: &str) -> anyhow::Result<History> {
    let (record, summary) = (&rollout.status.record, &rollout.status.summary);
    let pods = rollouts.pods_of(rollout).await?;
    let template = record.template(&summary.template);
    let (mut changes, mut revisions) = (Changes::new(rollouts, rollout), Vec::new());
    for revision in &record.revisions {
        let number = revision.number;
        let holders = pods.iter().filter(|pod| rollout.revision_in(pod, driver) == Some(number));
        revisions.push(Entry {
            revision: number,
            created: revision.created,
            is_on_trial: template.is_some_and(|it| it.candidate() == Some(number)),
            verdict: verdict(revision, template),
            changes: changes
                .between(record.content(stable_before(revision, &record.revisions)), &revision.sources)
                .await,
            pods: holders.map(|pod| pod.metadata.name.clone()).collect(),
        });
    }
    let (workload, message) = (rollout.status.workload.clone(), summary.message.clone());
    let (mode, title) = (rollout.status.mode, rollout.title());
    Ok(History {
        workload,
        mode,
        title,
        state: summary.state,
        message,
        stable: summary.stable,
        latest: summary.latest,
        revisions,
    })
}

/// One that `kubectl rollout undo` keeps out has its own verdict still, since the template that was left may come back.
fn verdict(revision: &Revision, template: Option<&Template>) -> Option<Verdict> {
    let mut halts = template.into_iter().flat_map(|it| &it.halts);
    let undo = halts.find(|it| it.revision == revision.number && it.cause == Cause::Undo);
    let undone = undo.map(|it| Verdict { outcome: Outcome::Undone, at: it.since, why: Cause::UNDO.into() });
    let own = revision.verdict.clone();
    undone.filter(|_| own.as_ref().is_none_or(|it| it.outcome != Outcome::Halted)).or(own)
}

/// Against the row above, a certificate that was renewed during a halt would look like an edit of the halted source.
fn stable_before(revision: &Revision, all: &[Revision]) -> Option<Number> {
    let earlier = || all.iter().filter(|it| it.number < revision.number);
    let was_undone = |it: &Revision| {
        it.verdict.as_ref().is_some_and(|verdict| verdict.outcome == Outcome::Undone && verdict.at <= revision.created)
    };
    // That one may no longer be kept.
    earlier().rfind(|it| it.was_stable && !was_undone(it)).or_else(|| earlier().next_back()).map(|it| it.number)
}

fn a_few(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().saturating_sub(NAMES_SHOWN);
    let more = (more > 0).then(|| format!("+{more}"));
    Vec::from_iter(names.take(NAMES_SHOWN).chain(more)).join(" ")
}

/// Such as `configMap/shop/web (nginx.conf)`.
pub fn describe(SourceChange { source, keys, commits, .. }: &SourceChange) -> String {
    match commits {
        Some([_, Some(commit)]) => format!("{source} ({commit:.7})"),
        _ if keys.is_empty() => source.clone(),
        _ => format!("{source} ({})", a_few(keys.iter().map(|it| it.key.clone()))),
    }
}

impl History {
    fn text(&self) -> String {
        let (styles, rows): (Vec<_>, Vec<_>) = self.revisions.iter().map(|entry| self.row(entry)).unzip();
        let table = table(["REVISION", "CREATED", "STATE", "PODS", "CHANGED", "WHY"], rows.into_iter());
        let lines = table.lines().zip([Style::new()].into_iter().chain(styles));
        let lines: String = lines.map(|(line, style)| format!("\n{style}{line}{style:#}")).collect();
        let message = if self.message.is_empty() { String::new() } else { format!(": {}", tame(&self.message)) };
        format!("{HEADING}{} is {:?}{HEADING:#}{message}{lines}", tame(&self.title), self.state)
    }

    fn row(&self, entry: &Entry) -> (Style, [String; 6]) {
        let outcome = entry.verdict.as_ref().map(|verdict| verdict.outcome);
        let (style, state) = match outcome {
            _ if self.stable == Some(entry.revision) => (GOOD, "Stable".into()),
            _ if entry.is_on_trial => (UNDERWAY, "OnTrial".into()),
            Some(it @ (Outcome::Halted | Outcome::Undone)) => (BAD, format!("{it:?}")),
            Some(it) => (Style::new(), format!("{it:?}")),
            None => (Style::new(), "NoVerdict".into()),
        };
        let why = match &entry.verdict {
            _ if entry.is_on_trial => "",
            Some(it) if it.outcome == Outcome::Promoted => "it had no trial",
            verdict => verdict.as_ref().map_or("", |it| &it.why),
        };
        // Which they are matters only while the pods differ.
        let are_split = self.revisions.iter().filter(|it| !it.pods.is_empty()).count() > 1;
        let pods = match entry.pods.len() {
            count @ 1..=2 if are_split => format!("{count}: {}", entry.pods.join(" ")),
            count => count.to_string(),
        };
        let (number, created) = (entry.revision.to_string(), format!("{:.0}", entry.created));
        (style, [number, created, state, pods, a_few(entry.changes.iter().map(describe)), why.into()])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_revision_is_compared_with_what_the_pods_had_and_not_with_one_that_was_halted_or_undone() {
        let time = |minute: u32| format!("2026-01-01T00:{minute:02}:00Z");
        let revision = |(number, outcome, at): (u32, &str, u32)| {
            let verdict = json!({"outcome": outcome, "at": time(at)});
            let (created, was_stable) = (time(10 * number), outcome != "Halted");
            json!({"number": number, "created": created, "sources": {}, "verdict": verdict, "wasStable": was_stable})
        };
        let all = [(1, "Passed", 11), (2, "Halted", 21), (3, "Undone", 45), (4, "Halted", 41), (5, "Passed", 51)];
        let all: Vec<Revision> = serde_json::from_value(all.map(revision).into_iter().collect()).unwrap();
        let bases = Vec::from_iter(all.iter().map(|it| stable_before(it, &all)));
        assert_eq!(bases, [None, Some(1), Some(1), Some(3), Some(1)]);
        assert_eq!(stable_before(&all[2], &all[1..]), Some(2));
    }
}
