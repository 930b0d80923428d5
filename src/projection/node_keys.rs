//! Which of the node's labels and annotations pods may see.

use super::Metadata;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct NodeKeys {
    /// The node's labels that pods may see; a final * matches any ending
    #[arg(
        long = "node-labels",
        value_name = "KEYS",
        value_delimiter = ',',
        default_value = "topology.kubernetes.io/*,kubernetes.io/arch,kubernetes.io/os,kubernetes.io/hostname,node.kubernetes.io/instance-type"
    )]
    pub labels: Vec<String>,
    /// The node's annotations that pods may see
    #[arg(long = "node-annotations", value_name = "KEYS", value_delimiter = ',')]
    pub annotations: Vec<String>,
}

pub(super) fn allows(patterns: &[String], key: &str) -> bool {
    patterns.iter().any(|pattern| pattern.strip_suffix('*').map_or(pattern == key, |start| key.starts_with(start)))
}

impl NodeKeys {
    pub(super) fn visible(&self, node: &Metadata) -> Metadata {
        let mut visible = node.clone();
        visible.labels.retain(|key, _| allows(&self.labels, key));
        visible.annotations.retain(|key, _| allows(&self.annotations, key));
        visible
    }
}
