//! When a change may be written (`stagger`).

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    projection::{Digest, Spec},
    task::blocking,
    volume::{Error, Target, shared::Shared},
};

/// How many edits back a pod can go at once.
const MAX_EARLIER: usize = 8;

#[derive(Default)]
pub struct Stagger {
    /// Set while a change is held back.
    pub release_at: Option<Instant>,
    /// What the volume held before, oldest first, as in the store.
    earlier: Vec<Digest>,
}

/// Taken from the pod's uid, so that its volumes change together and the delay is the same after a restart.
fn delay(stagger: Duration, pod_uid: &str) -> Duration {
    let mut hasher = DefaultHasher::new();
    pod_uid.hash(&mut hasher);
    stagger.mul_f64(fastrand::Rng::with_seed(hasher.finish()).f64())
}

impl Stagger {
    pub fn new(earlier: Vec<Digest>) -> Self {
        Self { release_at: None, earlier }
    }

    /// An edit back to what the pod had does not wait, since it is likely the fix.
    pub fn releases(&self, wanted: Digest) -> bool {
        self.earlier.contains(&wanted) || self.release_at.is_some_and(|at| at <= Instant::now())
    }

    /// Call it before the write.
    pub async fn leave(&mut self, shared: &Arc<Shared>, held: Digest, wanted: Digest) -> Result<(), Error> {
        if held == wanted || self.earlier.contains(&wanted) || self.earlier.contains(&held) {
            return Ok(());
        }
        let kept = &self.earlier[self.earlier.len().saturating_sub(MAX_EARLIER - 1)..];
        self.store(shared, [kept, &[held]].concat()).await
    }

    /// Call it when the volume holds `wanted`. What it has gone back from is new again, and waits the next time.
    pub async fn arrive(&mut self, shared: &Arc<Shared>, wanted: Digest) -> Result<(), Error> {
        self.release_at = None;
        let Some(place) = self.earlier.iter().position(|digest| *digest == wanted) else { return Ok(()) };
        self.store(shared, self.earlier[..place].to_vec()).await
    }

    async fn store(&mut self, shared: &Arc<Shared>, earlier: Vec<Digest>) -> Result<(), Error> {
        let shared = shared.clone();
        self.earlier =
            blocking(move || shared.change_state(|state| state.earlier.clone_from(&earlier)).map(|()| earlier)).await?;
        Ok(())
    }

    /// Further changes do not put the time off: the latest is written when it comes.
    pub fn hold_back(&mut self, spec: &Spec, target: &Target) {
        self.release_at.get_or_insert_with(|| Instant::now() + delay(spec.stagger, target.pod_uid()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_are_spread_over_the_whole_time_and_fixed_for_a_pod() {
        let mut tenths = [0; 10];
        for uid in (0..1000).map(|i| format!("pod-{i}")) {
            let delay = [(); 2].map(|()| delay(Duration::from_secs(10), &uid));
            assert_eq!(delay[0], delay[1]);
            tenths[delay[0].as_secs() as usize] += 1;
        }
        assert!(tenths.iter().all(|count| (60..140).contains(count)), "{tenths:?}");
    }
}
