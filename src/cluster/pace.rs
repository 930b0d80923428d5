//! Spreads out what all nodes would otherwise send at the same moment, as when the API server comes back.

use std::time::Duration;

use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

use crate::budget::Tenant;

/// The node's. Writes do not queue behind watches, or a pod whose watch waits could not say that it is behind.
pub struct Paces {
    pub watches: Pace,
    /// For conditions and events, while the node catches up.
    pub writes: Pace,
}

impl Paces {
    pub fn new(per_second: f64) -> Self {
        Self { watches: Pace::new(per_second), writes: Pace::new(per_second) }
    }

    /// Whether some watch waits for its turn.
    pub fn is_catching_up(&self) -> bool {
        self.watches.front.try_lock().is_err()
    }
}

/// Gives out turns on a fixed beat, whose phase differs from node to node. There is no burst after a quiet time.
pub struct Pace {
    start: Instant,
    period: Duration,
    /// Both locks are fair. Each namespace has one waiter here at most, so namespaces take turns.
    queue: Mutex<()>,
    front: Mutex<()>,
}

impl Pace {
    fn new(per_second: f64) -> Self {
        let period = Duration::from_secs_f64(1.0 / per_second);
        Self { start: Instant::now() + period.mul_f64(fastrand::f64()), period, queue: ().into(), front: ().into() }
    }

    /// Safe to cancel.
    pub async fn turn(&self, tenant: &Tenant) {
        let _tenants_place = tenant.paced.acquire().await;
        self.later_turn().await;
    }

    /// For those who are one to a namespace already.
    pub async fn later_turn(&self) {
        let _place = self.queue.lock().await;
        self.next_turn().await;
    }

    /// Ahead of all who wait for one of the other two, but for the first.
    pub async fn next_turn(&self) {
        let _front = self.front.lock().await;
        let beats = self.start.elapsed().div_duration_f64(self.period).floor();
        sleep_until(self.start + self.period.mul_f64(beats + 1.0)).await;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;
    use crate::{budget::Budget, memory::Share, model::Size};

    #[tokio::test(start_paused = true)]
    async fn turns_keep_the_beat_and_no_namespace_waits_for_all_of_anothers() {
        let share = Share::new(Size(1), "--flag");
        let budget = Budget::new(share, share);
        let pace = Pace::new(2.0);
        tokio::time::sleep(Duration::from_secs(60)).await;
        let order = parking_lot::Mutex::new(Vec::new());
        let wait = async |name: &'static str| {
            match name {
                "node" => pace.next_turn().await,
                _ => pace.turn(&budget.tenant(name)).await,
            }
            order.lock().push((name, Instant::now()));
        };
        join_all(["a", "a", "a", "b", "node"].map(wait)).await;
        let (names, times): (Vec<_>, Vec<_>) = order.into_inner().into_iter().unzip();
        assert_eq!(names, ["a", "node", "b", "a", "a"]);
        assert!(times.windows(2).all(|pair| (499..=501).contains(&(pair[1] - pair[0]).as_millis())), "{times:?}");
    }
}
