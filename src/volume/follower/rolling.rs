//! The refresh of a volume with `rollout`, which holds what its pod's conductor orders.

use std::sync::Arc;

use super::{Follower, Reached, Work};
use crate::{
    container::Progress,
    projection::{Digest, Rollout, Spec},
    rollout::{Delivery, Ledger, Order, Sight, Wanted},
    volume::{
        Error,
        content::Change,
        pipeline::Rendition,
        rollout::{GoodCopy, Seat, StoredCopy},
        write::Purpose,
    },
};

#[derive(Default)]
pub(super) struct Rolling {
    /// What the last driver stored, until the first refresh.
    stored_ledger: Option<Ledger>,
    stored_copy: Option<StoredCopy>,
    pub seat: Option<Seat>,
    /// Of the files. `None` when only the volume itself can tell.
    held: Option<Digest>,
    copy: Option<GoodCopy>,
    /// These two are as in [`Sight`].
    wanted: Option<Wanted>,
    prepared_for: Option<Digest>,
    /// What `validate` has passed, so that it is not checked again each time the pod hears of the queue.
    approved: Option<Digest>,
}

impl Rolling {
    pub fn resume(stored_ledger: Option<Ledger>, stored_copy: Option<StoredCopy>) -> Self {
        Self { stored_ledger, stored_copy, ..Self::default() }
    }
}

impl Follower {
    fn rolling(&mut self) -> &mut Rolling {
        self.rolling.get_or_insert_default()
    }

    /// A rollback comes first, and needs no inputs.
    pub(super) async fn roll(&mut self, work: &Work<'_>) -> Result<Reached, Error> {
        let shared = self.shared.clone();
        let rolling = self.rolling();
        let seat = rolling.seat.get_or_insert_with(|| Seat::take(&shared, rolling.stored_ledger.take()));
        seat.start_refresh();
        let order = seat.order();
        if let Some(stored) = rolling.stored_copy.take() {
            rolling.copy = Some(GoodCopy::resume(stored, work.tenant));
        }
        self.find_out_what_is_held(work).await?;
        if let Some(order) = order {
            if self.go_back(work, order).await? == Change::Written {
                // So that its reload does not wait for a render and its checks.
                shared.wakeup.wake();
                return Ok(Reached::Waiting);
            }
            self.drop_needless_copy(work, order).await?;
            if self.rolling().held == Some(order.target()) {
                self.reload.files_are_whole();
            }
        }
        self.rolling().wanted = None;
        self.rolling().prepared_for = None;
        let outcome = self.go_on(work, order).await;
        // After a write that failed half-way.
        self.find_out_what_is_held(work).await?;
        outcome
    }

    async fn find_out_what_is_held(&mut self, work: &Work<'_>) -> Result<(), Error> {
        if self.rolling().held.is_none() {
            self.rolling().held = Some(self.digest_of_files(work).await?);
        }
        Ok(())
    }

    /// Puts the good content back, if that is the order.
    async fn go_back(&mut self, work: &Work<'_>, order: Order) -> Result<Change, Error> {
        let Rolling { copy, held, .. } = self.rolling();
        let good = order.target();
        if copy.as_ref().is_none_or(|copy| copy.digest != good) || *held == Some(good) {
            return Ok(Change::None);
        }
        let shared = self.shared.clone();
        let files = work.tenant.blocking(move || GoodCopy::load(&shared)).await?;
        self.rolling().held = None;
        let change = self.write_files(work, Arc::new(files), work.tenant.charge(), Purpose::Rollback).await?;
        self.rolling().held = Some(good);
        Ok(change)
    }

    async fn drop_needless_copy(&mut self, work: &Work<'_>, order: Order) -> Result<(), Error> {
        let is_needless = |copy: &GoodCopy| copy.digest != order.good() || matches!(order, Order::Keep(_));
        if self.rolling().copy.as_ref().is_some_and(is_needless) { self.drop_copy(work).await } else { Ok(()) }
    }

    /// The room that was made for the change goes with it.
    async fn drop_copy(&mut self, work: &Work<'_>) -> Result<(), Error> {
        let shared = self.shared.clone();
        let content = work.content.clone();
        let steps = move || {
            content.lock().settle_charge(&shared.open_root()?)?;
            shared.set_good_copy(None)
        };
        work.tenant.blocking(steps).await?;
        self.rolling().copy = None;
        self.rolling().prepared_for = None;
        Ok(())
    }

    async fn go_on(&mut self, work: &Work<'_>, order: Option<Order>) -> Result<Reached, Error> {
        let Some(rendition) = self.render(work).await? else { return Ok(Reached::Waiting) };
        let files = rendition.files.clone();
        let digest = work.tenant.blocking(move || files.digest()).await;
        let ends_a_trial = order.is_some_and(|order| order.good() == digest && order.target() != digest);
        if self.rolling().approved.take() != Some(digest) && !ends_a_trial {
            self.validate(work, &rendition, Purpose::Update).await?;
        }
        let versions = self.pipeline().map(|pipeline| pipeline.versions().to_vec()).unwrap_or_default();
        let rolling = self.rolling();
        rolling.approved = Some(digest);
        rolling.wanted = Some(Wanted { digest, versions });
        // A later order has woken the volume again.
        let Some(order) = order.filter(|_| rolling.seat.as_ref().and_then(Seat::order) == order) else {
            return Ok(Reached::HeldBack);
        };
        if digest != order.good() && !matches!(order, Order::Keep(_)) {
            let prepared = self.prepare(work, order.good(), digest, &rendition).await;
            // Drop the copy, or the copies of waiting pods would fill the room that they all wait for.
            if prepared.is_err() && matches!(order, Order::Prepare(_)) {
                self.drop_copy(work).await?;
            }
            prepared?;
        }
        if digest != order.target() {
            return Ok(Reached::HeldBack);
        }
        self.rolling().held = None;
        self.write(work, rendition, Purpose::Update).await?;
        self.rolling().held = Some(digest);
        Ok(Reached::Current)
    }

    /// Makes sure of a way back, and of room to go on, so that no turn is spent on a volume that lacks either.
    async fn prepare(
        &mut self,
        work: &Work<'_>,
        good: Digest,
        wanted: Digest,
        rendition: &Rendition,
    ) -> Result<(), Error> {
        if self.rolling().copy.is_none() {
            let shared = self.shared.clone();
            let content = work.content.clone();
            let tenant = work.tenant.clone();
            let updates = work.spec.updates;
            let save = move || {
                let files = content.lock().files(&shared.open_root()?, updates)?;
                GoodCopy::save(&shared, &tenant, good, &files)
            };
            self.rolling().copy = Some(work.tenant.blocking(save).await?);
        }
        if self.rolling().held != Some(wanted) {
            let shared = self.shared.clone();
            let content = work.content.clone();
            let files = rendition.files.clone();
            work.tenant.blocking(move || content.lock().make_room(&shared.open_root()?, &files)).await?;
        }
        self.rolling().prepared_for = Some(good);
        Ok(())
    }

    /// Call it once the reload has been asked for, so that new files are never shown with an earlier reload's end.
    pub(super) fn show_at_table(&self, terms: Rollout, spec: &Spec) {
        let Some(Rolling { seat: Some(seat), held: Some(held), wanted, prepared_for, .. }) = self.rolling.as_deref()
        else {
            return;
        };
        seat.show(Sight {
            terms,
            ends: spec.reload.iter().flat_map(|reload| reload.ended_containers()).map(String::from).collect(),
            held: *held,
            reload: match self.reload.progress() {
                Progress::Done => Delivery::Done,
                Progress::Underway(_) => Delivery::Underway,
                Progress::Failing(_) | Progress::Fatal(_) => Delivery::Failed,
            },
            wanted: wanted.clone(),
            prepared_for: *prepared_for,
        });
    }
}
