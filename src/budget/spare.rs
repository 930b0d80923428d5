//! Room for one next version, which some volumes of a namespace keep between them and use in turn.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::{Charge, Exceeded, Tenant};

pub(super) struct Spare {
    state: Mutex<State>,
    permit: Arc<tokio::sync::Mutex<()>>,
}

struct State {
    charge: Charge,
    /// How many stakes there are of each size.
    stakes: BTreeMap<u64, usize>,
    /// The part of the room that is in a borrower's charge, and so not in this one.
    lent: u64,
}

/// One volume's need of the spare room, which is as large as the largest.
pub struct Stake {
    spare: Arc<Spare>,
    bytes: u64,
}

/// The permit to use the spare room.
pub struct Loan {
    spare: Arc<Spare>,
    _permit: OwnedMutexGuard<()>,
}

impl Tenant {
    /// A stake of nothing, to be resized.
    pub fn stake(self: &Arc<Self>) -> Stake {
        let mut known = self.spare.lock();
        let spare = known.upgrade().unwrap_or_else(|| {
            let state = State { charge: self.charge(), stakes: BTreeMap::new(), lent: 0 };
            Arc::new(Spare { state: Mutex::new(state), permit: Arc::default() })
        });
        *known = Arc::downgrade(&spare);
        *spare.state.lock().stakes.entry(0).or_default() += 1;
        Stake { spare, bytes: 0 }
    }
}

impl State {
    fn forget(&mut self, bytes: u64) {
        self.stakes.entry(bytes).and_modify(|count| *count -= 1);
        self.stakes.retain(|_, count| *count > 0);
    }

    fn wanted(&self) -> u64 {
        let largest = self.stakes.last_key_value().map_or(0, |(bytes, _)| *bytes);
        largest.saturating_sub(self.lent)
    }

    /// Without room to grow it keeps what it has.
    fn fit(&mut self) -> Result<(), Exceeded> {
        self.charge.resize(self.wanted())
    }
}

impl Stake {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The stake has its new size even if the room for that is lacking.
    pub fn resize(&mut self, bytes: u64) -> Result<(), Exceeded> {
        let mut state = self.spare.state.lock();
        state.forget(std::mem::replace(&mut self.bytes, bytes));
        *state.stakes.entry(bytes).or_default() += 1;
        // Another volume's lack is no reason to refuse this one.
        state.fit().or_else(|_| {
            let enough = bytes.saturating_sub(state.lent).max(state.charge.bytes());
            state.charge.resize(enough)
        })
    }

    /// Whether the spare room is smaller than the largest stake.
    pub fn lacks_room(&self) -> bool {
        let state = self.spare.state.lock();
        state.charge.bytes() < state.wanted()
    }

    /// Waits for the permit. Safe to cancel.
    pub fn borrow(&self) -> impl Future<Output = Loan> + use<> {
        let spare = self.spare.clone();
        async move { Loan { _permit: spare.permit.clone().lock_owned().await, spare } }
    }
}

impl Drop for Stake {
    fn drop(&mut self) {
        let mut state = self.spare.state.lock();
        state.forget(self.bytes);
        let _ = state.fit();
    }
}

impl Loan {
    /// Moves the spare room into `charge`, so that nobody else can take it on the way.
    pub fn pay_out(&self, charge: &mut Charge) {
        let mut state = self.spare.state.lock();
        state.lent += state.charge.bytes();
        charge.force(charge.bytes() + state.charge.bytes());
        state.charge.force(0);
    }

    /// Moves back what `charge` has beyond `kept`.
    pub fn repay(self, charge: &mut Charge, kept: u64) {
        let kept = kept.min(charge.bytes());
        let mut state = self.spare.state.lock();
        let room = state.charge.bytes() + charge.bytes() - kept;
        state.charge.force(room);
        state.lent = 0;
        charge.force(kept);
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut state = self.spare.state.lock();
        state.lent = 0;
        let _ = state.fit();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use crate::{budget::Budget, memory::Share, model::Size};

    #[test]
    fn the_spare_room_is_the_largest_stake_and_one_volume_has_it_at_a_time() {
        let share = Share::new(Size(100), "--flag");
        let budget = Budget::new(share, share);
        let tenant = budget.tenant("a");
        let [mut small, mut large] = [tenant.stake(), tenant.stake()];
        small.resize(10).unwrap();
        large.resize(30).unwrap();
        let mut volume = tenant.charge();
        volume.resize(70).unwrap();
        assert!(large.resize(31).is_err() && small.resize(20).is_ok());

        let loan = small.borrow().now_or_never().unwrap();
        loan.pay_out(&mut volume);
        assert_eq!((volume.bytes(), budget.used()), (100, 100));
        assert!(large.borrow().now_or_never().is_none());
        loan.repay(&mut volume, 60);
        assert_eq!((volume.bytes(), budget.used()), (60, 91));

        // A borrower that is removed half-way.
        let loan = large.borrow().now_or_never().unwrap();
        loan.pay_out(&mut volume);
        drop((volume, large, loan));
        assert_eq!(budget.used(), 20);
        drop(small);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn a_stake_that_comes_while_the_room_is_lent_pays_for_what_it_adds() {
        let share = Share::new(Size(100), "--flag");
        let budget = Budget::new(share, share);
        let tenant = budget.tenant("a");
        let [mut borrower, mut newcomer] = [tenant.stake(), tenant.stake()];
        borrower.resize(30).unwrap();
        let mut volume = tenant.charge();
        volume.resize(50).unwrap();
        let loan = borrower.borrow().now_or_never().unwrap();
        loan.pay_out(&mut volume);

        assert!(newcomer.resize(51).is_err());
        newcomer.resize(45).unwrap();
        assert_eq!(budget.used(), 95);
        loan.repay(&mut volume, 50);
        assert_eq!((volume.bytes(), budget.used()), (50, 95));
    }
}
