//! What a render asks for because it cannot compute it: whatever takes the network or a child process.
//!
//! A new kind is a variant of [`Ask`] and of [`Planned`], a file in `source/`, and an arm in `resolve/`.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;

use super::{Fetch, KeyRef, KeystoreJob, Tree, template::Job};
use crate::model::RepositoryUrl;

/// Everything that decides the answer. Not `Debug`, since it may hold secrets.
#[derive(Clone, Hash)]
pub enum Ask {
    Template(Job),
    Keystore(KeystoreJob),
    Git(Fetch),
}

/// What is known of an [`Ask`] from the attributes alone.
#[derive(Debug)]
pub enum Planned {
    Template { text: TemplateText, inputs: Vec<String> },
    Keystore,
    Git { url: RepositoryUrl, revision: String },
}

#[derive(Clone, Debug)]
pub enum TemplateText {
    Inline(String),
    From(KeyRef),
}

#[derive(Clone)]
pub enum Answer {
    File(Bytes),
    Tree(Arc<Tree>),
    /// The fault is in what was asked, or it passed a limit. It is not asked again.
    Refused(String),
}

/// Equal only for equal asks, and cheap to keep and compare however large they are. It is a digest
/// of secrets, so it is not `Debug` and stays in memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct AskId([u8; 32]);

impl Ask {
    /// About how much there is to hash.
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Template(job) => prost::Message::encoded_len(job),
            Self::Keystore(job) => prost::Message::encoded_len(job),
            Self::Git(fetch) => {
                let of_ssh = fetch.ssh.iter().flat_map(|ssh| [&ssh.private_key, &ssh.known_hosts]);
                fetch.authorization.iter().chain(&fetch.ca_bundle).chain(of_ssh).map(Bytes::len).sum()
            }
        }
    }

    pub(super) fn id(&self) -> AskId {
        struct Sha256(Context);

        impl Hasher for Sha256 {
            fn write(&mut self, bytes: &[u8]) {
                self.0.update(bytes);
            }

            /// Only the whole digest is used.
            fn finish(&self) -> u64 {
                0
            }
        }

        // `Hash` marks where each part ends, so different asks give different bytes.
        let mut hasher = Sha256(Context::new(&SHA256));
        self.hash(&mut hasher);
        let mut id = [0; 32];
        id.copy_from_slice(hasher.0.finish().as_ref());
        AskId(id)
    }
}
