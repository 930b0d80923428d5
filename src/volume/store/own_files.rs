//! What a volume held before a trial that has no stable revision to go back to, as the first after an upgrade.
//!
//! The file is the content's digest, one line of JSON that lists the files, and then their data.

use std::io;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Extensions, Store, Target, name, save};
use crate::projection::{Digest, File, Files};

const GOOD: Extensions = Extensions { name: "good", draft: "good-draft" };

#[derive(Serialize, Deserialize)]
struct Index {
    group: Option<u32>,
    files: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    path: String,
    mode: u32,
    uid: u32,
    gid: u32,
    is_link: bool,
    bytes: usize,
}

impl Store {
    pub fn save_own_files(&self, target: &Target, files: &Files) -> io::Result<()> {
        let mut index = Index { group: files.group, files: Vec::new() };
        for (path, &File { ref data, mode, uid, gid, is_link, .. }) in files.iter() {
            index.files.push(Entry { path: path.as_str().into(), mode, uid, gid, is_link, bytes: data.len() });
        }
        let (digest, index) = (files.digest(), serde_json::to_vec(&index)?);
        let parts: Vec<_> =
            [&digest[..], &index, b"\n"].into_iter().chain(files.iter().map(|(_, file)| &file.data[..])).collect();
        // A large draft would take room that nobody is charged for.
        save(&self.tokens, target, GOOD, &parts.concat()).and(self.tokens.remove(name(target, GOOD.draft)))
    }

    pub fn own_files(&self, target: &Target) -> io::Result<Option<Files>> {
        self.read(target, GOOD.name, decode)
    }

    pub fn remove_own_files(&self, target: &Target) -> io::Result<()> {
        [GOOD.name, GOOD.draft].into_iter().try_for_each(|extension| self.tokens.remove(name(target, extension)))
    }
}

fn decode(bytes: &[u8]) -> Option<Files> {
    let mut rest = Bytes::copy_from_slice(bytes.get(size_of::<Digest>()..)?);
    let index: Index = serde_json::from_slice(&rest.split_to(memchr::memchr(b'\n', &rest)? + 1)).ok()?;
    let mut files = Files::default();
    files.group = index.group;
    for Entry { path, mode, uid, gid, is_link, bytes } in index.files {
        let data = (bytes <= rest.len()).then(|| rest.split_to(bytes))?;
        files
            .insert(path.parse().ok()?, File { data, mode, uid, gid, is_link, secret: true, is_selected: false })
            .ok()?;
    }
    Some(files)
}
