//! The commands and their flags.

mod check;
mod controller;
mod convert;
mod daemon;
mod input_file;
mod logging;
mod render;
mod serve;
mod status;
mod table;
mod wait;

use std::process::ExitCode;

use clap::Parser;

use crate::{panics, sandbox};

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Run the driver on a node
    Serve(Box<serve::Args>),
    /// Run the webhooks that adopt and check volumes, relay what nodes read, and run the rollouts
    Controller(Box<controller::Args>),
    /// Show whether a workload's pods are current; or with no workload, in the driver's pod, that node's volumes
    Status(status::Args),
    /// Wait until a workload's pods have what their sources hold now; fail at once if one cannot
    Wait(wait::Args),
    /// Rewrite a manifest's built-in volumes for this driver, and add the grants that they need
    Convert(convert::Args),
    /// Find faults in this driver's volumes, offline
    Check(check::Args),
    /// Show the files that each of this driver's volumes would hold
    Render(Box<render::Args>),
    /// The confined process that the driver starts for a template, a keystore, a check or a git fetch
    #[command(hide = true)]
    Child(sandbox::Bounds),
}

pub fn main() -> ExitCode {
    panics::install_hook();
    let outcome = match Command::parse() {
        Command::Serve(args) => serve::run(*args),
        Command::Controller(args) => controller::run(*args),
        Command::Status(args) => status::run(&args),
        Command::Wait(args) => wait::run(&args),
        Command::Convert(args) => convert::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Render(args) => render::run(&args),
        Command::Child(bounds) => sandbox::serve(bounds).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
            return ExitCode::FAILURE;
        }
        eprintln!("csi-projector: {error:#}");
        ExitCode::FAILURE
    })
}
