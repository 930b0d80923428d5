//! A copy of a volume's last good content, kept beside its tokens for as long as a change may have to be undone.
//!
//! The file is the content's digest, one line of JSON that lists the files, and then their data.

use std::{io, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    budget::{Charge, Tenant},
    projection::{Digest, File, Files},
    volume::{Error, content::cost, shared::Shared},
};

pub(in crate::volume) struct GoodCopy {
    /// What the ledger calls this content.
    pub digest: Digest,
    /// For the copy, and as much again to put it back.
    _charge: Charge,
}

/// What the last driver left.
#[derive(Clone, Copy)]
pub(in crate::volume) struct StoredCopy {
    pub digest: Digest,
    pub bytes: u64,
}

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

impl GoodCopy {
    /// Blocks.
    pub fn save(shared: &Shared, tenant: &Arc<Tenant>, digest: Digest, files: &Files) -> Result<Self, Error> {
        let mut charge = tenant.charge();
        charge.resize(2 * cost(files))?;
        let data = encode(digest, files).map_err(Error::io("copy the good content"))?;
        shared.set_good_copy(Some(&data))?;
        Ok(Self { digest, _charge: charge })
    }

    pub fn resume(StoredCopy { digest, bytes }: StoredCopy, tenant: &Arc<Tenant>) -> Self {
        let mut charge = tenant.charge();
        charge.force(2 * bytes);
        Self { digest, _charge: charge }
    }

    /// Blocks.
    pub fn load(shared: &Shared) -> Result<Files, Error> {
        let data = shared.context.store.good_copy(&shared.target);
        let files = data.and_then(|data| decode(data.into()).ok_or(io::ErrorKind::InvalidData.into()));
        files.map_err(Error::io("read the last good content"))
    }
}

fn encode(digest: Digest, files: &Files) -> io::Result<Vec<u8>> {
    let mut index = Index { group: files.group, files: Vec::new() };
    for (path, &File { ref data, mode, uid, gid, is_link, .. }) in files.iter() {
        index.files.push(Entry { path: path.as_str().into(), mode, uid, gid, is_link, bytes: data.len() });
    }
    let index = serde_json::to_vec(&index)?;
    let data = files.iter().map(|(_, file)| &file.data[..]);
    Ok([&digest[..], &index, b"\n"].into_iter().chain(data).collect::<Vec<_>>().concat())
}

fn decode(mut rest: Bytes) -> Option<Files> {
    let end_of_index = size_of::<Digest>() + memchr::memchr(b'\n', rest.get(size_of::<Digest>()..)?)?;
    let head = rest.split_to(end_of_index + 1);
    let index: Index = serde_json::from_slice(&head[size_of::<Digest>()..]).ok()?;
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
