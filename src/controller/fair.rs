//! Shares a few permits out between callers' addresses. Whoever has used the least time of late goes first, so an API
//! server's quick requests pass a stranger's slow ones, though nothing else tells the two apart.

use std::{
    collections::{HashMap, VecDeque},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

/// Time that was used this long ago counts half.
const HALF_LIFE: Duration = Duration::from_secs(30);
/// What a permit counts as while it lasts.
const PERMIT_UNDER_WAY: Duration = Duration::from_millis(100);

pub struct Fair(Arc<Mutex<State>>);

struct State {
    free: usize,
    most_for_one: u32,
    callers: HashMap<IpAddr, Caller>,
}

struct Caller {
    used: Duration,
    used_at: Instant,
    permits: u32,
    waiters: VecDeque<oneshot::Sender<Permit>>,
}

pub struct Permit {
    /// `None` if nobody took it.
    state: Option<Arc<Mutex<State>>>,
    address: IpAddr,
    since: Instant,
}

impl Caller {
    fn used(&self) -> Duration {
        self.used.mul_f64(0.5_f64.powf(self.used_at.elapsed().div_duration_f64(HALF_LIFE)))
    }
}

impl Fair {
    pub fn new(permits: usize, most_for_one: u32) -> Self {
        Self(Arc::new(Mutex::new(State { free: permits, most_for_one, callers: HashMap::new() })))
    }

    /// Safe to cancel.
    pub async fn permit(&self, address: IpAddr) -> Option<Permit> {
        let (waiter, permit) = oneshot::channel();
        {
            let mut state = self.0.lock();
            let new = || Caller { used: Duration::ZERO, used_at: Instant::now(), permits: 0, waiters: VecDeque::new() };
            let waiters = &mut state.callers.entry(address).or_insert_with(new).waiters;
            waiters.retain(|waiter| !waiter.is_closed());
            waiters.push_back(waiter);
            state.give_out(&self.0);
        }
        permit.await.ok()
    }
}

impl State {
    fn give_out(&mut self, this: &Arc<Mutex<Self>>) {
        self.callers.retain(|_, it| it.permits > 0 || !it.waiters.is_empty() || it.used_at.elapsed() < 4 * HALF_LIFE);
        while self.free > 0 {
            let waiting =
                self.callers.iter_mut().filter(|(_, it)| !it.waiters.is_empty() && it.permits < self.most_for_one);
            let Some((address, caller)) = waiting.min_by_key(|(_, it)| it.used() + PERMIT_UNDER_WAY * it.permits)
            else {
                return;
            };
            let permit = Permit { state: Some(this.clone()), address: *address, since: Instant::now() };
            match caller.waiters.pop_front().map(|waiter| waiter.send(permit)) {
                Some(Err(mut unwanted)) => unwanted.state = None,
                _ => {
                    caller.permits += 1;
                    self.free -= 1;
                }
            }
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Some(this) = self.state.take() else { return };
        let mut state = this.lock();
        if let Some(caller) = state.callers.get_mut(&self.address) {
            (caller.used, caller.used_at) = (caller.used() + self.since.elapsed(), Instant::now());
            caller.permits -= 1;
        }
        state.free += 1;
        state.give_out(&this);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_of_quick_requests_waits_for_one_slow_permit_at_most_however_many_strangers_queue() {
        let fair = Fair::new(4, 3);
        let work = async |caller: u8, millis| {
            let _permit = fair.permit([10, 0, 0, caller].into()).await;
            sleep(Duration::from_millis(millis)).await;
        };
        let strangers = join_all((0..1000).map(|i| work(1 + (i % 20) as u8, 2000)));
        let burst = async {
            sleep(Duration::from_secs(11)).await;
            let start = Instant::now();
            join_all((0..100).map(|_| work(0, 2))).await;
            start.elapsed()
        };
        tokio::select! {
            _ = strangers => unreachable!(),
            waited = burst => assert!(waited < Duration::from_secs(2), "{waited:?}"),
        }
        // Those that gave up have left their permits, and one caller never has them all.
        let own = join_all([1, 1, 1, 2].map(|caller| fair.permit([10, 0, 0, caller].into())));
        let mut permits = timeout(Duration::from_secs(1), own).await.unwrap();
        permits.pop();
        assert!(timeout(Duration::from_secs(1), fair.permit([10, 0, 0, 1].into())).await.is_err());
    }
}
