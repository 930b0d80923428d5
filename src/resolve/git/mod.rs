//! Polls git repositories. Volumes of one namespace that ask the same, with the same credentials, share a poll.

mod fetcher;
mod restraint;
mod snapshot;
mod unpacker;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

pub(super) use fetcher::Fetcher;
pub use fetcher::workers;
use fetcher::{Fetched, Step};
use parking_lot::Mutex;
use snapshot::Snapshot;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::{Asker, Cause, Resolution, ResolveError};
use crate::{
    budget::{Charge, Exceeded},
    model::{RepositoryUrl, SourceVersion},
    projection::{Answer, AskId, Fetch, Tree},
    retry::Backoff,
    sandbox::GitFault,
    task::Wakeup,
};

/// A fetch can outlast the publish that began it. Its tree then waits this long for the kubelet's next try.
/// So does one whose server is down, for a pod that replaces the last.
const LINGER: Duration = Duration::from_mins(3);
/// After a poll has taken this long, its volumes no longer claim to be current.
const OVERDUE: Duration = Duration::from_secs(10);

fn error(url: &RepositoryUrl, fault: GitFault, why: &str) -> ResolveError {
    let cause = match fault {
        GitFault::Unavailable => Cause::Unavailable,
        GitFault::Unexpected => Cause::Unexpected,
        GitFault::Refused => Cause::Refused,
        GitFault::NotFound => Cause::NotFound,
        GitFault::TooLarge => Cause::TooLarge,
        GitFault::NotAllowed => Cause::NotAllowed,
    };
    ResolveError::Unanswered { cause, message: format!("gitRepo {url}: {why}") }
}

fn no_room(url: &RepositoryUrl, exceeded: &Exceeded) -> ResolveError {
    ResolveError::Unanswered { cause: Cause::NoRoom, message: format!("gitRepo {url}: {exceeded}") }
}

/// A namespace, and what it asks.
type Key = (String, AskId);

pub(super) struct Repositories {
    fetcher: Fetcher,
    polls: Mutex<HashMap<Key, Arc<Poll>>>,
}

struct Poll {
    fetch: Fetch,
    state: Mutex<State>,
    next_id: AtomicU64,
    /// Rung when a subscriber comes, and when the last one goes.
    nudge: Notify,
}

#[derive(Default)]
struct State {
    tree: Option<Arc<Tree>>,
    error: Option<ResolveError>,
    /// Set while the poll that is under way has found a new commit, or is overdue.
    is_behind: bool,
    /// When the last poll that ended, and the last that succeeded, began.
    asked_at: Option<Instant>,
    confirmed_at: Option<Instant>,
    was_used: bool,
    /// When the last poll ended, if it found the server down.
    down_at: Option<Instant>,
    /// Set while the server keeps the poll that is under way waiting for its first answer.
    is_silent: bool,
    /// Set from any other failure until the next success, since it may mean that access has ended.
    is_in_doubt: bool,
    subscribers: HashMap<u64, Wakeup>,
}

/// What the revision last stood for, and what was wrong with that commit.
#[derive(Default)]
struct Known {
    target: String,
    fault: Option<ResolveError>,
    /// Of the last commit that had no fault.
    snapshot: Option<Arc<Snapshot>>,
}

/// It sees only what a poll begun after it confirmed, so the server has authorised it afresh. But if the
/// server has been found down since, it sees the tree that these same credentials last got.
struct GitSubscription {
    poll: Arc<Poll>,
    id: u64,
    since: Instant,
}

impl Repositories {
    pub fn new(fetcher: Fetcher) -> Arc<Self> {
        Arc::new(Self { fetcher, polls: Mutex::default() })
    }

    pub fn subscribe(
        self: &Arc<Self>,
        ask: AskId,
        fetch: Fetch,
        asker: &Asker,
    ) -> Result<Box<dyn Resolution>, ResolveError> {
        let namespace = asker.tenant.namespace();
        if !self.fetcher.allowed(namespace).any(|allowed| allowed.contains(&fetch.url)) {
            let why = format!("namespace {namespace:?} may not fetch it; add it to the chart value git.allow");
            return Err(error(&fetch.url, GitFault::NotAllowed, &why));
        }
        // Held until the subscriber is in, so that the poll cannot retire in between.
        let mut polls = self.polls.lock();
        let poll = polls.entry((namespace.to_owned(), ask)).or_insert_with_key(|key| {
            let poll = Arc::new(Poll { fetch, state: Mutex::default(), next_id: 0.into(), nudge: Notify::new() });
            tokio::spawn(self.clone().run(key.clone(), poll.clone(), asker.tenant.charge()));
            poll
        });
        let id = poll.next_id.fetch_add(1, Relaxed);
        let since = Instant::now();
        poll.state.lock().subscribers.insert(id, asker.wakeup.clone());
        poll.nudge.notify_one();
        Ok(Box::new(GitSubscription { poll: poll.clone(), id, since }))
    }

    async fn run(self: Arc<Self>, key: Key, poll: Arc<Poll>, mut charge: Charge) {
        let mut known = Known::default();
        let mut backoff = Backoff::default();
        let mut pause = Duration::ZERO;
        loop {
            let is_due = timeout(pause, poll.nudge.notified()).await.is_err();
            {
                let mut polls = self.polls.lock();
                let state = poll.state.lock();
                if state.subscribers.is_empty() {
                    let has_lingered = is_due && pause == LINGER;
                    if (state.was_used && state.down_at.is_none()) || state.tree.is_none() || has_lingered {
                        polls.remove(&key);
                        return;
                    }
                    pause = LINGER;
                    continue;
                }
            }
            let asked_at = Instant::now();
            let error = self.poll_once(&poll, &mut known, &mut charge).await.err();
            let mut state = poll.state.lock();
            state.asked_at = Some(asked_at);
            pause = if error.is_none() {
                state.confirmed_at = Some(asked_at);
                backoff = Backoff::default();
                poll.fetch.interval.mul_f64(1.0 - fastrand::f64() / 10.0)
            } else {
                let restraint = self.fetcher.restraints.find(&key.0, &poll.fetch);
                restraint.map_or_else(|| backoff.next(poll.fetch.interval), |(left, _)| left)
            };
            let is_down = matches!(error, Some(ResolveError::Unanswered { cause: Cause::Unavailable, .. }));
            state.down_at = is_down.then(Instant::now);
            state.is_silent = false;
            if !is_down {
                state.is_in_doubt = error.is_some();
            }
            state.error = error;
            state.is_behind = false;
            state.subscribers.values().for_each(Wakeup::wake);
        }
    }

    async fn poll_once(&self, poll: &Poll, known: &mut Known, charge: &mut Charge) -> Result<(), ResolveError> {
        let asking = Notify::new();
        let news = Notify::new();
        let has_news = AtomicBool::new(false);
        let on_step = |step: Step| match step {
            Step::Asking => asking.notify_one(),
            Step::Found(target) if target == known.target => {}
            Step::Found(_) => {
                news.notify_one();
                has_news.store(true, Relaxed);
                poll.state.lock().is_silent = false;
                poll.fall_behind();
            }
        };
        // A server that has named a new commit is only slow, and a new pod should wait for that.
        let silence = async {
            asking.notified().await;
            if timeout(OVERDUE, news.notified()).await.is_err() {
                poll.state.lock().is_silent = true;
                poll.fall_behind();
            }
        };
        let overdue = async {
            sleep(OVERDUE).await;
            poll.fall_behind();
        };
        let clocks = async {
            tokio::join!(silence, overdue);
            std::future::pending().await
        };
        let fetch = self.fetcher.fetch(&poll.fetch, &known.target, known.snapshot.as_ref(), charge.tenant(), on_step);
        let fetched = tokio::select! {
            fetched = fetch => fetched,
            never = clocks => never,
        };
        // A server that cannot leave out what we have may only seem to be down. So it is next asked for everything.
        // That would not help where room was lacking.
        let lacked_room = matches!(fetched, Err(ResolveError::Unanswered { cause: Cause::NoRoom, .. }));
        known.snapshot.take_if(|_| fetched.is_err() && !lacked_room && has_news.load(Relaxed));
        match fetched? {
            Fetched::Unchanged => {}
            Fetched::Commit { target, tree: Err(fault) } => {
                known.target = target;
                known.fault = Some(fault);
            }
            Fetched::Commit { target, tree: Ok(snapshot) } => {
                let charged = charge.resize(snapshot.weight());
                charged.map_err(|exceeded| error(&poll.fetch.url, GitFault::TooLarge, &exceeded.to_string()))?;
                poll.state.lock().tree = Some(snapshot.tree.clone());
                *known = Known { target, fault: None, snapshot: Some(Arc::new(snapshot)) };
            }
        }
        known.fault.clone().map_or(Ok(()), Err)
    }
}

impl Poll {
    fn fall_behind(&self) {
        let mut state = self.state.lock();
        state.is_behind = true;
        state.subscribers.values().for_each(Wakeup::wake);
    }
}

impl GitSubscription {
    fn tree(&self) -> Option<Arc<Tree>> {
        let mut state = self.poll.state.lock();
        let is_down = state.is_silent || state.down_at >= Some(self.since);
        let may_see = state.confirmed_at >= Some(self.since) || (is_down && !state.is_in_doubt);
        let tree = state.tree.clone().filter(|_| may_see);
        state.was_used |= tree.is_some();
        tree
    }
}

impl Resolution for GitSubscription {
    fn answer(&self) -> Option<Answer> {
        self.tree().map(Answer::Tree)
    }

    fn error(&self) -> Option<ResolveError> {
        let state = self.poll.state.lock();
        state.error.clone().filter(|_| state.asked_at.max(state.down_at) >= Some(self.since))
    }

    fn is_behind(&self) -> bool {
        self.poll.state.lock().is_behind
    }

    fn version(&self) -> Option<SourceVersion> {
        let Fetch { url, revision, is_recorded, .. } = &self.poll.fetch;
        (!is_recorded)
            .then(|| SourceVersion::new(url.source_name(revision), self.tree().map(|tree| tree.commit.clone())))
    }
}

impl Drop for GitSubscription {
    fn drop(&mut self) {
        let mut state = self.poll.state.lock();
        state.subscribers.remove(&self.id);
        if state.subscribers.is_empty() {
            self.poll.nudge.notify_one();
        }
    }
}
