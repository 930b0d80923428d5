//! The commands and their flags.

mod logging;
mod serve;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Run the driver on a node
    Serve(serve::Args),
}

pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(args) => serve::run(args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("csi-projector: {error:#}");
        ExitCode::FAILURE
    })
}
