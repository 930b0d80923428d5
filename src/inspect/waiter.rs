//! Follows the pods, and reads their sources, for as long as `wait` asks.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::{StreamExt, stream::BoxStream};
use kube::{
    api::DynamicObject,
    runtime::{WatchStreamExt, watcher},
};
use tokio::time::{Instant, timeout_at};

use super::{
    Ending, Judge, Observed, PodChoice, Readings, Restarts, Session, Tally,
    choice::Scope,
    health::{Health, Settle},
    judge::Outcome,
    owners,
    readings::{Comparison, ProblemKind},
    session::{JSON, code},
    tally::Judged,
};
use crate::model::{Condition, Replacement, SourceVersion};

/// A pod may be ahead of the last reading, after a further edit.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(2);
const EVENTS_AT_ONCE: usize = 1000;

type Event = watcher::Result<watcher::Event<DynamicObject>>;
/// By uid.
type Pods = BTreeMap<String, Observed>;

pub struct Waiter<'a> {
    session: Session,
    scope: Scope,
    driver: &'a str,
    commits: &'a [String],
    /// In place of what each pod's probes call for.
    settle: Option<Duration>,
    /// By uid, for the pods that are current and Ready: since when they have been seen as they are.
    settling: BTreeMap<String, (Settle, Instant)>,
    events: BoxStream<'static, Vec<Event>>,
    pods: Pods,
    /// A list that has not arrived whole yet.
    listing: Pods,
    /// The uids in the first list.
    at_the_call: Option<BTreeSet<String>>,
    has_read_owners: bool,
    readings: Readings,
    restarts: Restarts,
    read_again_at: Instant,
    /// Each note, and whether it has been taken.
    notes: BTreeMap<String, bool>,
}

impl<'a> Waiter<'a> {
    pub async fn start(
        choice: &PodChoice,
        driver: &'a str,
        commits: &'a [String],
        settle: Option<Duration>,
    ) -> anyhow::Result<Self> {
        let session = Session::open(choice).await?;
        let scope = choice.resolve(&session, driver).await?;
        let config = watcher::Config::default().labels(&scope.labels).fields(&scope.fields);
        Ok(Self {
            events: watcher(session.pods(), config).default_backoff().ready_chunks(EVENTS_AT_ONCE).boxed(),
            session,
            scope,
            driver,
            commits,
            settle,
            settling: BTreeMap::new(),
            pods: Pods::new(),
            listing: Pods::new(),
            at_the_call: None,
            has_read_owners: false,
            readings: Readings::default(),
            restarts: Restarts::default(),
            read_again_at: Instant::now() + READ_AGAIN_AFTER,
            notes: BTreeMap::new(),
        })
    }

    /// Waits for news, but not for long.
    pub async fn next(&mut self) -> anyhow::Result<Tally> {
        if let Ok(events) = timeout_at(self.read_again_at, self.events.next()).await {
            events.into_iter().flatten().try_for_each(|event| self.take(event))?;
        }
        let is_time = Instant::now() >= self.read_again_at;
        if self.scope.is_a_selection() && self.at_the_call.is_some() && (is_time || !self.has_read_owners) {
            self.read_owners().await;
        }
        if is_time {
            self.read_workload().await?;
            self.read_restarts().await;
        }
        self.read_sources(is_time).await?;
        if is_time {
            self.read_again_at = Instant::now() + READ_AGAIN_AFTER;
        }
        let Some(at_the_call) = &self.at_the_call else {
            return Ok(Tally::waiting_for("the pods are being listed".into()));
        };
        if self.scope.is_a_selection() && !self.has_read_owners {
            return Ok(Tally::waiting_for("the pods' workloads are being listed".into()));
        }
        let live = self.pods.values().filter(|it| !it.pod.is_ending());
        self.scope.owners_with_a_pod = live.map(|it| it.pod.metadata.workload()).collect();
        if let Some(tally) = self.restarts.tally_without_pods(&self.scope, &self.readings) {
            return Ok(tally);
        }
        let judge =
            Judge { driver: self.driver, readings: &self.readings, restarts: &self.restarts, commits: self.commits };
        let owner_of = |observed: &Observed| self.scope.of(&observed.pod.metadata.workload());
        let mut by_age = Vec::from_iter(self.pods.values());
        by_age.sort_by_key(|observed| &observed.created);
        let newest = BTreeMap::from_iter(by_age.into_iter().map(|it| (&owner_of(it).title, it.template())));
        let settled_so_far = std::mem::take(&mut self.settling);
        let mut pods = Vec::new();
        for (uid, observed) in &self.pods {
            let is_new = !at_the_call.contains(uid);
            let owner = owner_of(observed);
            let is_outdated = match owner.replacement {
                Replacement::None => false,
                Replacement::Due => true,
                Replacement::Underway => observed.template() != newest[&owner.title],
            };
            let mut judgement = judge.judge(observed, is_new);
            if judgement.outcome == Outcome::Current {
                let mut settle = Health::new(&observed.pod, self.driver).settle();
                settle.takes = self.settle.unwrap_or(settle.takes);
                let earlier = settled_so_far.get(uid).filter(|(earlier, _)| *earlier == settle);
                let seen_at = earlier.map_or_else(Instant::now, |(_, at)| *at);
                self.settling.insert(uid.clone(), (settle, seen_at));
                if !settle.is_over(seen_at.elapsed(), jiff::Timestamp::now()) {
                    judgement.outcome = Outcome::Settling;
                }
            }
            pods.push(Judged {
                name: &observed.pod.metadata.name,
                revision: observed.revision(),
                judgement,
                is_outdated,
            });
        }
        pods.sort_by_key(|pod| pod.name);
        let tally = Tally::of(&pods, &self.scope);
        if matches!(tally.ending, Some(Ending::Passed(_))) || tally.summary_so_far.is_some() {
            self.check_git()?;
            let skipped =
                self.pods.values().filter_map(|seen| seen.pod.condition(self.driver, Condition::CURRENT)?.skipped());
            for note in skipped.map(String::from).collect::<Vec<_>>() {
                self.note(note);
            }
        }
        Ok(tally)
    }

    /// What the user should know and has not been told.
    pub fn take_notes(&mut self) -> Vec<String> {
        self.notes
            .iter_mut()
            .filter_map(|(note, is_taken)| (!std::mem::replace(is_taken, true)).then(|| note.clone()))
            .collect()
    }

    fn note(&mut self, note: String) {
        self.notes.entry(note).or_default();
    }

    fn sources(&self) -> impl Iterator<Item = &SourceVersion> {
        self.pods.values().filter(|observed| !observed.pod.is_ending()).flat_map(|observed| &observed.sources)
    }

    fn check_git(&mut self) -> anyhow::Result<()> {
        let has_git = self.sources().any(SourceVersion::is_git);
        let has_pods = self.sources().next().is_some();
        anyhow::ensure!(has_git || !has_pods || self.commits.is_empty(), "no pod has a git source; leave out --commit");
        if has_git && self.commits.is_empty() {
            self.note("a push to git is waited for only with --commit".into());
        }
        Ok(())
    }

    fn take(&mut self, event: Event) -> anyhow::Result<()> {
        let observe = |pod| {
            Observed::new(pod, self.driver, self.scope.is_labelled).map(|seen| (seen.pod.metadata.uid.clone(), seen))
        };
        match event {
            Ok(watcher::Event::Init) => self.listing.clear(),
            Ok(watcher::Event::InitApply(pod)) => self.listing.extend([observe(pod)?]),
            Ok(watcher::Event::InitDone) => {
                self.pods = std::mem::take(&mut self.listing);
                self.at_the_call.get_or_insert_with(|| self.pods.keys().cloned().collect());
            }
            Ok(watcher::Event::Apply(pod)) => self.pods.extend([observe(pod)?]),
            Ok(watcher::Event::Delete(pod)) => drop(self.pods.remove(&pod.metadata.uid.unwrap_or_default())),
            Err(error) => self.take_error(error)?,
        }
        Ok(())
    }

    /// The watcher goes on by itself after those that may pass.
    fn take_error(&mut self, error: watcher::Error) -> anyhow::Result<()> {
        let error = match error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => error,
            watcher::Error::WatchError(status) => kube::Error::Api(status),
            _ => return Ok(()),
        };
        match code(&error) {
            Some(400 | 401 | 403) => return Err(self.session.explain(error, "list and watch", "pods")),
            Some(410) => {}
            _ => self.note(format!("{:#}; trying again", self.session.explain(error, "watch", "pods"))),
        }
        Ok(())
    }

    /// Reads each source when it is first seen, and again while some pod does not match it.
    async fn read_sources(&mut self, is_time: bool) -> anyhow::Result<()> {
        let is_due = |source: &&SourceVersion| match self.readings.compare(source) {
            Comparison::UpToDate => false,
            Comparison::Behind => is_time || !self.readings.has_read(&source.name),
            // That would end the wait, so it must rest on a reading made after the pod's report.
            Comparison::Replaced => true,
        };
        let recorded = self.restarts.sources();
        let names = self.sources().chain(&recorded).filter(is_due).map(|source| source.name.clone()).collect();
        for problem in self.readings.read(&self.session, names).await {
            match problem.kind {
                ProblemKind::Refused => return Err(problem.error),
                ProblemKind::OutOfReach => self.readings.take_pods_word(problem.name),
                ProblemKind::Passing => {}
            }
            self.note(format!("{:#}", problem.error));
        }
        Ok(())
    }

    async fn read_restarts(&mut self) {
        match Restarts::read(&self.session, self.driver, &self.scope, self.pods.values()).await {
            Ok(restarts) => self.restarts = restarts,
            Err(error) => {
                self.restarts.recorded.get_or_insert_default();
                self.note(format!("{error:#}; trying again"));
            }
        }
        for trouble in Vec::from_iter(self.restarts.troubles()) {
            self.note(trouble);
        }
    }

    async fn read_owners(&mut self) {
        let (pods, mut notes) = (Vec::from_iter(self.pods.values().map(|it| &it.pod)), Vec::new());
        match owners::read(&self.scope, &pods, &self.session, self.driver, &mut notes).await {
            Ok(owners) => (self.scope.owners, self.has_read_owners) = (owners, true),
            Err(error) => notes.push(format!("{error:#}; trying again")),
        }
        notes.into_iter().for_each(|note| self.note(note));
    }

    async fn read_workload(&mut self) -> anyhow::Result<()> {
        let Some(path) = &self.scope.path else { return Ok(()) };
        match self.session.get(path, JSON).await {
            Ok(workload) => self.scope.update(&workload, self.driver),
            Err(error) if code(&error) == Some(404) => anyhow::bail!("{} has been deleted", self.scope.title),
            // The watch of the pods tells of an outage.
            Err(_) => {}
        }
        Ok(())
    }
}
