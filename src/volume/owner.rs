//! The one task that owns a volume. The kubelet's calls run in order, and wait neither for another volume nor for a refresh.

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, sleep_until},
};

use super::{
    Error, Outcome, Report, Request, Target,
    condition::status_cell,
    context::Context,
    crash_guard::{self, Admission, CrashGuard},
    first_publish,
    live::Volume,
    status::VolumeStatus,
};
use crate::{
    fs::tmpfs,
    task::{Wakeup, blocking},
};

/// How long a first publish may go on waiting once the driver has been told to stop.
const WAIT_WHILE_STOPPING: Duration = Duration::from_secs(1);

pub(super) type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub(super) enum Command {
    Publish(Request, Reply<Outcome>),
    Unpublish { volume_id: String, reply: Reply<()> },
    Report(Reply<Option<Report>>),
}

/// Boxed, because a channel sets aside room for 32 messages.
pub(super) type Mailbox = mpsc::UnboundedReceiver<Box<Command>>;

pub(super) struct Owner {
    pub context: Arc<Context>,
    pub target: Target,
    /// `None` only if nothing is mounted.
    pub volume: Option<Volume>,
}

impl Owner {
    /// Runs until nothing is mounted and `retire` confirms that no command is waiting.
    pub async fn run(&mut self, mut mailbox: Mailbox, retire: impl Fn(&Mailbox) -> bool) {
        while self.volume.is_some() || !retire(&mailbox) {
            let abandoned = async {
                match &self.volume {
                    Some(volume) => volume.abandoned().await,
                    None => std::future::pending().await,
                }
            };
            // The work is boxed so that an idle owner stays small.
            tokio::select! {
                command = mailbox.recv() => match command {
                    Some(command) => Box::pin(self.obey(*command)).await,
                    None => return,
                },
                () = abandoned => Box::pin(self.remove_abandoned()).await,
            }
        }
    }

    /// After a cancelled call the kubelet publishes again or unpublishes, so an unheard reply does no harm.
    async fn obey(&mut self, command: Command) {
        match command {
            Command::Publish(request, mut reply) => {
                let outcome = self.publish(request, &mut reply).await;
                drop(reply.send(outcome));
            }
            Command::Unpublish { volume_id, reply } => drop(reply.send(self.unpublish(&volume_id).await)),
            Command::Report(reply) => {
                drop(reply.send(Ok(OptionFuture::from(self.volume.as_ref().map(Volume::report)).await)))
            }
        }
    }

    async fn publish(&mut self, request: Request, reply: &mut Reply<Outcome>) -> Result<Outcome, Error> {
        if let Some(volume) = &mut self.volume {
            // The kernel keeps the path to a mount in memory, so this needs no thread that may block.
            if tmpfs::open(self.target.path()).map_err(Error::io("look at the target"))?.is_some() {
                return volume.republish(request).await.map(|()| Outcome::Repeated);
            }
            tracing::warn!("something else unmounted the volume; making it again");
            self.remove().await?;
        }
        let mut status = VolumeStatus::default();
        let outcome = self.first_publish(request, reply, &mut status).await;
        outcome.inspect_err(|error| self.show_failure(error, status))
    }

    async fn first_publish(
        &mut self,
        request: Request,
        reply: &mut Reply<Outcome>,
        status: &mut VolumeStatus,
    ) -> Result<Outcome, Error> {
        let mut crash_guard = CrashGuard::new(&self.context, &self.target);
        let permit_has_come = Wakeup::default();
        let deadline = Instant::now() + self.context.options.publish_wait;
        while crash_guard.admit(&permit_has_come)? != Admission::Work {
            tokio::select! {
                () = permit_has_come.woken() => {}
                () = sleep_until(deadline) => return Err(Error::AwaitsPermit),
                () = cancelled(&self.context, reply) => return Err(Error::Cancelled),
            }
        }
        let outcome = self.mount(request, reply, status).await;
        // A fetch, or a cancelled call's render, goes on after the call and could still kill the driver.
        if !matches!(outcome, Err(Error::Unfetched | Error::Cancelled)) {
            crash_guard.pass();
        }
        outcome
    }

    async fn mount(
        &mut self,
        request: Request,
        reply: &mut Reply<Outcome>,
        status: &mut VolumeStatus,
    ) -> Result<Outcome, Error> {
        let prepared = tokio::select! {
            prepared = first_publish::prepare(&self.context, &self.target, request, status) => prepared?,
            () = cancelled(&self.context, reply) => return Err(Error::Cancelled),
        };
        self.volume = Some(prepared.commit(&self.context, &self.target).await?);
        tracing::info!("published");
        Ok(Outcome::Published)
    }

    /// Tells the pod's condition why the pod does not start.
    fn show_failure(&self, error: &Error, so_far: VolumeStatus) {
        let (reason, message) = (error.reason_to_wait(), format!("it cannot be mounted: {error}"));
        let cell = status_cell(&self.context, &self.target, &Wakeup::default());
        cell.update(|status| *status = VolumeStatus { reason, message, ..so_far });
    }

    /// Needs neither a record nor the API server.
    async fn unpublish(&mut self, volume_id: &str) -> Result<(), Error> {
        if self.volume.as_ref().and_then(Volume::id).is_some_and(|id| id != volume_id) {
            return Ok(());
        }
        self.remove().await
    }

    async fn remove_abandoned(&mut self) {
        if let Err(error) = self.remove().await {
            tracing::warn!(%error, "cannot remove the volume of a deleted pod");
        }
    }

    async fn remove(&mut self) -> Result<(), Error> {
        let removed = match &self.volume {
            Some(volume) => volume.remove().await,
            None => {
                let context = self.context.clone();
                let target = self.target.clone();
                blocking(move || context.store.remove_volume(&target)).await
            }
        };
        removed.map_err(Error::io("remove the volume"))?;
        if self.volume.take().is_some() {
            tracing::info!("removed");
        }
        crash_guard::clear(&self.context, &self.target);
        Ok(())
    }
}

/// Resolves when the kubelet has hung up, or the call would hold up the driver's restart.
async fn cancelled(context: &Context, reply: &mut Reply<Outcome>) {
    let stopping = async {
        drop(context.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await);
        sleep(WAIT_WHILE_STOPPING).await;
    };
    tokio::select! {
        () = reply.closed() => {}
        () = stopping => {}
    }
}
