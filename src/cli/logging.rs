//! Logs, as text or JSON on standard error.

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct Logging {
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
    /// How each line is written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
}

impl Logging {
    pub fn start(&self) {
        // Libraries never go below warnings: at their lower levels they print headers and bodies.
        let filter =
            Targets::new().with_target("csi_projector", self.log_level).with_default(self.log_level.min(Level::WARN));
        let layer = fmt::layer().with_writer(std::io::stderr).with_target(false);
        let layer = match self.log_format {
            Format::Text => layer.boxed(),
            Format::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
        };
        tracing_subscriber::registry().with(layer).with(filter).init();
    }
}
