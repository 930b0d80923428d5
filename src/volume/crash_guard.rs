//! Keeps one volume from holding the driver in a crash loop.
//!
//! A volume is guarded from its first publish, or the driver's start, until it is current. While
//! the driver works on it, the store counts one more death against it than it has caused so far; the
//! count is taken back if the driver lives. A death that the work always brings therefore adds up.
//! To keep bystanders' counts from rising with it, volumes with a count start their work one at a time.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, watch},
    time::sleep,
};

use super::{Error, Target, context::Context, store::Deaths};
use crate::{cluster::Lookup, task::Wakeup};

const DEATHS_TO_SET_ASIDE: u64 = 3;
/// Longer than the ten minutes after which the kubelet restarts a container without delay.
const FIRST_TIME_ASIDE: Duration = Duration::from_mins(15);
const LONGEST_TIME_ASIDE: Duration = Duration::from_hours(24);
/// After one death every volume of the node may be waiting, so a slow one must not hold up the rest.
const SHORT_PERMIT: Duration = Duration::from_secs(2);
/// After two, few are left. Each keeps the others waiting for as long as a git fetch may take.
const LONG_PERMIT: Duration = Duration::from_mins(3);

/// The volumes that the driver was working on when it last died.
pub(super) struct CrashCounts {
    deaths: Mutex<HashMap<Target, Deaths>>,
    short_permits: Arc<Semaphore>,
    long_permits: Arc<Semaphore>,
}

impl CrashCounts {
    pub fn new(deaths: HashMap<Target, Deaths>) -> Self {
        Self {
            deaths: Mutex::new(deaths),
            short_permits: Arc::new(Semaphore::new(1)),
            long_permits: Arc::new(Semaphore::new(1)),
        }
    }
}

/// Forgets the deaths that are counted against a volume.
pub(super) fn clear(context: &Context, target: &Target) {
    context.crash_counts.deaths.lock().remove(target);
    record(context, target, 0);
}

/// A volume whose first publish was cut short has no owner, and its pod may go without another call.
pub(super) fn clear_when_pods_go(context: &Arc<Context>) {
    let counts: Vec<_> = context.crash_counts.deaths.lock().keys().cloned().collect();
    for target in counts {
        let context = context.clone();
        tokio::spawn(async move {
            let changed = Wakeup::default();
            let pods = context.cluster.pod(target.pod_uid(), &changed);
            while context.crash_counts.deaths.lock().contains_key(&target) {
                if matches!(pods.look_up(target.pod_uid()), Lookup::Gone) {
                    return clear(&context, &target);
                }
                changed.woken().await;
            }
        });
    }
}

/// A volume that cannot be counted is still served.
fn record(context: &Context, target: &Target, count: u64) {
    if let Err(error) = context.store.set_deaths(target, count) {
        tracing::warn!(%error, "cannot record that the volume is being worked on");
    }
}

pub(super) struct CrashGuard {
    context: Arc<Context>,
    target: Target,
    deaths: Option<Deaths>,
    permit: Permit,
}

enum Permit {
    NotAskedFor,
    /// True once the permit has come. Dropping it gives up the permit, or the place in the queue.
    AskedFor(watch::Receiver<bool>),
    /// The driver outlived it, so retries and later edits need no other.
    Over,
}

/// A volume that must wait is woken when its permit comes.
#[derive(PartialEq)]
pub(super) enum Admission {
    Work,
    WaitBriefly,
    /// For minutes, perhaps.
    Wait,
}

impl CrashGuard {
    pub fn new(context: &Arc<Context>, target: &Target) -> Self {
        let deaths = context.crash_counts.deaths.lock().get(target).copied();
        Self { context: context.clone(), target: target.clone(), deaths, permit: Permit::NotAskedFor }
    }

    /// Call it before each piece of work.
    pub fn admit(&mut self, wake: &Wakeup) -> Result<Admission, Error> {
        if let Some(deaths) = self.deaths {
            if let Some(until) = set_aside_until(deaths).filter(|until| SystemTime::now() < *until) {
                return Err(Error::SetAside { deaths: deaths.count, until: until.try_into().unwrap_or_default() });
            }
            if matches!(self.permit, Permit::NotAskedFor) {
                self.permit = Permit::AskedFor(queue(&self.context.crash_counts, deaths, wake));
            }
            if matches!(&self.permit, Permit::AskedFor(has_come) if !*has_come.borrow()) {
                return Ok(if deaths.count == 1 { Admission::WaitBriefly } else { Admission::Wait });
            }
        }
        record(&self.context, &self.target, self.count() + 1);
        Ok(Admission::Work)
    }

    /// The work has stopped short of current files, so a death from now on is not its doing.
    pub fn pause(&mut self) {
        if matches!(&self.permit, Permit::AskedFor(has_come) if *has_come.borrow()) {
            self.permit = Permit::Over;
        }
        if matches!(self.permit, Permit::Over) || self.deaths.is_none() {
            record(&self.context, &self.target, self.count());
        }
    }

    pub fn pass(self) {
        clear(&self.context, &self.target);
    }

    fn count(&self) -> u64 {
        self.deaths.map_or(0, |deaths| deaths.count)
    }
}

/// The time doubles with each further death.
fn set_aside_until(Deaths { count, last_at }: Deaths) -> Option<SystemTime> {
    let doublings = count.checked_sub(DEATHS_TO_SET_ASIDE)?.min(16);
    Some(last_at + (FIRST_TIME_ASIDE * (1 << doublings)).min(LONGEST_TIME_ASIDE))
}

fn queue(counts: &CrashCounts, deaths: Deaths, wake: &Wakeup) -> watch::Receiver<bool> {
    let (permits, length) = match deaths.count {
        1 => (counts.short_permits.clone(), SHORT_PERMIT),
        _ => (counts.long_permits.clone(), LONG_PERMIT),
    };
    let (has_come, permit) = watch::channel(false);
    let wake = wake.clone();
    tokio::spawn(async move {
        let take_permit = async {
            let _permit = permits.acquire().await;
            has_come.send_replace(true);
            wake.wake();
            sleep(length).await;
        };
        tokio::select! {
            () = take_permit => {}
            () = has_come.closed() => {}
        }
    });
    permit
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_aside_starts_at_the_third_death_and_doubles_up_to_a_day() {
        let minutes = |count| {
            let until = set_aside_until(Deaths { count, last_at: SystemTime::UNIX_EPOCH })?;
            Some(until.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs() / 60)
        };
        assert_eq!(
            [2, 3, 4, 9, 10, u64::MAX].map(minutes),
            [None, Some(15), Some(30), Some(960), Some(1440), Some(1440)]
        );
    }
}
