//! Logs, as text or JSON on standard error.

use tracing::Level;
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    fmt,
    prelude::*,
};

use crate::config::{LogFormat, Logging};

pub fn start(&Logging { log_level, log_format }: &Logging) {
    // Libraries never go below warnings: at their lower levels they print headers and bodies.
    let filter = Targets::new().with_target("csi_projector", log_level).with_default(log_level.min(Level::WARN));
    // It would repeat each failed request, without saying what that was for.
    let filter = filter.with_target("kube_client::client::builder", LevelFilter::OFF);
    let layer = fmt::layer().with_writer(std::io::stderr).with_target(false);
    let layer = match log_format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
}
