//! The steps of a refresh: render, validate and write. A volume without `rollout` takes them straight through.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::time::Instant;

use super::{Follower, Phase, READ_TIMEOUT, Reached, Work};
use crate::{
    budget::Charge,
    metrics::METRICS,
    projection::{Digest, Files},
    volume::{
        Error,
        content::Change,
        pipeline::{Holdings, Pipeline, Readiness, Rendition},
        shared::Shared,
        validation::Candidate,
        write::{Purpose, Write},
    },
};

impl Follower {
    /// Renders from the latest inputs, and writes what differs if it is valid and its `stagger` is over.
    pub(super) async fn update(&mut self, work: &Work<'_>) -> Result<Reached, Error> {
        let Some(rendition) = self.render(work).await? else { return Ok(Reached::Waiting) };
        if work.spec.stagger.is_zero() {
            self.validate(work, &rendition, Purpose::Update).await?;
            self.write(work, rendition, Purpose::Update).await?;
            return Ok(Reached::Current);
        }
        let files = rendition.files.clone();
        let wanted = work.tenant.blocking(move || files.digest()).await;
        let purpose = if self.stagger.releases(wanted) { Purpose::Update } else { Purpose::Compare };
        self.validate(work, &rendition, purpose).await?;
        if purpose == Purpose::Update {
            let held = self.digest_of_files(work).await?;
            self.stagger.leave(&self.shared, held, wanted).await?;
        }
        if self.write(work, rendition, purpose).await? == Change::HeldBack {
            self.stagger.hold_back(work.spec, &self.shared.target);
            return Ok(Reached::HeldBack);
        }
        self.stagger.arrive(&self.shared, wanted).await?;
        Ok(Reached::Current)
    }

    /// `None` while it waits for a list or an answer, which will wake the volume.
    pub(super) async fn render(&mut self, work: &Work<'_>) -> Result<Option<Rendition>, Error> {
        self.subscribe(work).await?;
        let files =
            if work.spec.examines_selected() { self.with_files(work, |files| files).await? } else { Arc::default() };
        let Phase::Following { pipeline, .. } = &mut self.phase else { return Ok(None) };
        pipeline.sources.follow();
        self.heard_at = self.shared.wakeup.take_time();
        let holdings = Holdings { members: self.members.clone(), files, reserved: work.content.lock().reserved() };
        let outcome = pipeline.render(work.spec, work.pod, self.shared.target.volume(), &self.tokens, holdings).await?;
        Ok(if let Readiness::Ready(rendition) = outcome { Some(rendition) } else { None })
    }

    /// Enters [`Phase::Following`], from any other phase.
    async fn subscribe(&mut self, Work { spec, pod, content, tenant, .. }: &Work<'_>) -> Result<(), Error> {
        if matches!(self.phase, Phase::Following { .. }) {
            return Ok(());
        }
        let Shared { context, wakeup, .. } = &*self.shared;
        let pipeline = Box::new(Pipeline::new(context, spec, pod, &self.tokens, tenant, wakeup)?);
        if matches!(self.phase, Phase::NewAccount { .. }) {
            pipeline.sources.read(Instant::now() + READ_TIMEOUT).await?;
        }
        self.phase = Phase::Following { content: Arc::clone(content), pipeline };
        Ok(())
    }

    pub(super) async fn validate(
        &mut self,
        work: &Work<'_>,
        rendition: &Rendition,
        purpose: Purpose,
    ) -> Result<(), Error> {
        let Work { spec, content, tenant, .. } = work;
        let (Phase::Following { pipeline, .. }, false) = (&self.phase, spec.validate.is_empty()) else { return Ok(()) };
        let candidate = Candidate { shared: &self.shared, spec, pipeline, content, tenant, files: &rendition.files };
        if purpose == Purpose::Compare {
            self.validation.recall(&candidate).await
        } else {
            self.validation.approve(&candidate).await
        }
    }

    pub(super) async fn write(
        &mut self,
        work: &Work<'_>,
        rendition: Rendition,
        purpose: Purpose,
    ) -> Result<Change, Error> {
        let Rendition { files, members, is_small, charge, warnings } = rendition;
        if members != self.members {
            let shared = self.shared.clone();
            let saved = members.clone();
            work.tenant.blocking(move || shared.save_members(&saved)).await?;
            self.members = members;
        }
        let is_current = is_small && work.content.lock().is_current(&files);
        let change = if is_current { Change::None } else { self.write_files(work, files, charge, purpose).await? };
        self.reload.files_are_whole();
        self.health.set_skipped(&self.shared.context, &self.shared.target, work.pod, warnings);
        if change == Change::Written {
            self.heard_at.inspect(|at| METRICS.update_delay.observe(at.elapsed().as_secs_f64()));
            tracing::debug!("updated");
        }
        Ok(change)
    }

    pub(super) async fn write_files(
        &mut self,
        work: &Work<'_>,
        files: Arc<Files>,
        charge: Charge,
        purpose: Purpose,
    ) -> Result<Change, Error> {
        let volume = self.shared.target.volume();
        if let Some(check) = self.restarts.as_mut().filter(|check| check.needs_a_mark(work.pod, work.spec, volume)) {
            check.mark(&self.shared, work.pod, work.spec, work.content).await?;
        }
        let _no_reload = OptionFuture::from(work.reloader.map(|reloader| reloader.hold())).await;
        let write = Write {
            shared: self.shared.clone(),
            content: work.content.clone(),
            updates: work.spec.updates,
            files,
            charge,
            purpose,
            reloads: work.spec.reload.is_some(),
        };
        let (change, mark) = work.tenant.blocking(move || write.run()).await;
        if let Some(mark) = mark {
            self.reload.files_changed(mark);
        }
        change
    }

    /// Of what the volume holds.
    pub(super) async fn digest_of_files(&self, work: &Work<'_>) -> Result<Digest, Error> {
        self.with_files(work, |files| files.digest()).await
    }

    async fn with_files<T: Send + 'static>(&self, work: &Work<'_>, look: fn(Arc<Files>) -> T) -> Result<T, Error> {
        let shared = self.shared.clone();
        let content = work.content.clone();
        let updates = work.spec.updates;
        work.tenant.blocking(move || content.lock().files(&shared.open_root()?, updates).map(look)).await
    }
}
