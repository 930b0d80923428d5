//! The flags of `convert`.

use super::Risk;
use crate::model::names;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// Convert only the volumes with these names
    #[arg(long = "volume", value_name = "NAME", value_delimiter = ',')]
    pub volumes: Vec<String>,
    /// Also convert what is left alone by default
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    pub include: Vec<Risk>,
    /// Add no Role or RoleBinding, as for a trusted namespace
    #[arg(long)]
    pub no_grants: bool,
    /// The chart's driverName
    #[arg(long, value_name = "NAME", default_value = names::DRIVER, value_parser = names::driver)]
    pub driver_name: String,
    /// For a driver with nodeAccess: keep the built-in volumes, unmounted, so that no grant is needed
    #[arg(long)]
    pub node_access: bool,
    /// Let annotations add sources, name objects and hold exec, as in a namespace that trusts them
    #[arg(long)]
    pub trust_annotations: bool,
    /// Remove the pod's checksum annotations where nothing needs them any more, or these ones regardless
    #[arg(long, value_name = "ANNOTATION", num_args = 0..=1, require_equals = true, value_delimiter = ',')]
    pub drop_checksums: Option<Vec<String>>,
}

impl Options {
    pub(super) fn wants(&self, volume: &str) -> bool {
        self.volumes.is_empty() || self.volumes.iter().any(|name| name == volume)
    }
}
