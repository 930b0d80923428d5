//! `serve`: the driver itself.

use std::{net::IpAddr, process::ExitCode};

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

use super::daemon;
use crate::{
    admin,
    cluster::Api,
    config::{Logging, Options},
    csi::{self, Registration},
    listen,
    memory::heap,
    status,
    volume::Volumes,
};

/// The budget lets tenants' renders and writes have only a few of these, so an unpublish always finds one.
const BLOCKING_THREADS: usize = 256;

#[derive(clap::Args)]
pub struct Args {
    /// Port for /healthz, /livez and /metrics; none by default
    #[arg(long, value_name = "PORT")]
    admin_port: Option<u16>,
    /// Address for that port; by default every address, IPv6 too where the node has it
    #[arg(long, value_name = "ADDRESS")]
    admin_host: Option<IpAddr>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    logging: Logging,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    heap::use_one_arena();
    daemon::start(&args.logging)?;
    anyhow::ensure!(args.options.location.kubelet_root.is_absolute(), "--kubelet-root must be an absolute path");
    let _lock = csi::Lock::take(&args.options)?;
    // One async thread: an update crosses no thread until it is written, and the work is all waiting.
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(BLOCKING_THREADS).build()?;
    runtime.block_on(serve(args))?;
    Ok(ExitCode::SUCCESS)
}

async fn serve(Args { admin_port, admin_host, options, .. }: Args) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        driver = options.location.driver_name,
        node = options.cluster.node_name,
        "starting"
    );
    let config = kube::Config::infer().await.context("cannot find the API server; run in a pod, or set KUBECONFIG")?;
    let registration = Registration::new(&options);
    let api = Api::from_config(config, &options.cluster)?;
    let volumes = Volumes::start(options, api).await;
    let volumes =
        volumes.context("cannot set up the driver's state; it needs a privileged container and Linux 5.6 or later")?;
    if let Some(port) = admin_port {
        let listener = listen::bind(admin_host, port)
            .await
            .with_context(|| format!("cannot listen on port {port} (--admin-port)"))?;
        tokio::spawn(admin::serve(listener, registration.clone(), volumes.clone()));
    }
    tokio::spawn(status::serve(
        csi::listen(&volumes.options().location.plugin_dir().join(status::SOCKET))?,
        volumes.clone(),
    ));
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping; volumes stay mounted");
        volumes.prepare_to_stop();
    };
    csi::serve(volumes.clone(), registration, shutdown).await?;
    Ok(volumes.stop().await?)
}
