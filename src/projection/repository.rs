//! What is asked of a git repository, and the tree that comes back.

use std::time::Duration;

use bytes::Bytes;

use crate::model::RepositoryUrl;

/// Everything that decides what a fetch gives, credentials included. Not `Debug`, for their sake.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Fetch {
    pub url: RepositoryUrl,
    pub revision: String,
    /// Whether that is a commit from a rollout's record, and so no source of its own.
    pub is_recorded: bool,
    /// Empty for the whole tree.
    pub subdirectory: String,
    pub interval: Duration,
    pub authorization: Option<Bytes>,
    pub ca_bundle: Option<Bytes>,
    pub ssh: Option<SshLogin>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SshLogin {
    pub private_key: Bytes,
    pub known_hosts: Bytes,
}

/// One commit's files. It comes from the child process, so its paths and links are not yet trusted.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Tree {
    #[prost(string, tag = "1")]
    pub commit: String,
    #[prost(message, repeated, tag = "2")]
    pub entries: Vec<TreeEntry>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct TreeEntry {
    #[prost(bytes = "bytes", tag = "1")]
    pub path: Bytes,
    /// For a link, its target.
    #[prost(bytes = "bytes", tag = "2")]
    pub data: Bytes,
    #[prost(bool, tag = "3")]
    pub is_executable: bool,
    #[prost(bool, tag = "4")]
    pub is_link: bool,
    /// Of its blob, in binary.
    #[prost(bytes = "bytes", tag = "5")]
    pub id: Bytes,
}
