//! `controller`: the webhooks and the turns of rollouts.

use std::{process::ExitCode, time::Duration};

use anyhow::Context;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use super::daemon;
use crate::{
    config::{ControllerOptions, Logging},
    controller,
    task::Wakeup,
};

/// API servers go on calling until they have heard that this pod is stopping. The Lease is given up within it.
const DRAIN: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: ControllerOptions,
    #[command(flatten)]
    logging: Logging,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    daemon::start(&args.logging)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
        let config =
            kube::Config::infer().await.context("cannot find the API server; run in a pod, or set KUBECONFIG")?;
        let stopping = Wakeup::default();
        let stopped = async {
            terminate.recv().await;
            tracing::info!("stopping");
            stopping.wake();
            sleep(DRAIN).await;
        };
        tokio::select! {
            outcome = controller::run(args.options, config, stopping.woken()) => outcome?,
            () = stopped => {}
        }
        Ok(ExitCode::SUCCESS)
    })
}
