//! One shallow fetch, all in memory: no git binary, no working copy, and so no hooks or filters.

mod http;
mod known_hosts;
mod link;
mod own_roots;
mod pack;
mod protocol;
mod ssh;
mod tree;

use std::io;

use bytes::Bytes;
use prost::Message;

use crate::projection::Tree;

/// A server may send its pack a byte at a time, and each reply costs the driver two reads.
const SMALLEST_PART: usize = 32 << 10;
const ID_BYTES: usize = 20;

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct DownloadRequest {
    #[prost(string, tag = "1")]
    pub url: String,
    #[prost(string, tag = "2")]
    pub revision: String,
    /// What the revision last stood for. If it still does, nothing is fetched.
    #[prost(string, tag = "3")]
    pub known: String,
    #[prost(bytes = "bytes", optional, tag = "4")]
    pub authorization: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "5")]
    pub ca_bundle: Option<Bytes>,
    /// Where a redirect may lead.
    #[prost(string, repeated, tag = "6")]
    pub allowed: Vec<String>,
    #[prost(string, optional, tag = "7")]
    pub proxy: Option<String>,
    #[prost(uint64, tag = "8")]
    pub max_bytes: u64,
    /// These two are for an SSH URL.
    #[prost(bytes = "bytes", tag = "9")]
    pub ssh_key: Bytes,
    #[prost(bytes = "bytes", tag = "10")]
    pub known_hosts: Bytes,
    /// Set if only a subdirectory is wanted. A server that can then leaves the files' data out, for a second download.
    #[prost(bool, tag = "11")]
    pub is_partial: bool,
    /// For that second download: the ids of the blobs, in binary. No revision is looked up.
    #[prost(bytes = "bytes", tag = "12")]
    pub blobs: Bytes,
    /// A commit whose objects the server may leave out.
    #[prost(string, optional, tag = "13")]
    pub held_commit: Option<String>,
}

/// A download gives the target first, then the pack in parts, and a fault last if there is one.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct DownloadReply {
    /// What the revision stands for.
    #[prost(string, optional, tag = "1")]
    pub target: Option<String>,
    #[prost(bytes = "bytes", tag = "2")]
    pub data: Bytes,
    #[prost(enumeration = "GitFault", optional, tag = "3")]
    pub fault: Option<i32>,
    #[prost(string, tag = "4")]
    pub cause: String,
    /// With a fault: set if the server has refused the credentials, or wants to be left alone.
    #[prost(bool, tag = "5")]
    pub is_rebuff: bool,
    #[prost(uint64, optional, tag = "6")]
    pub retry_after_seconds: Option<u64>,
    /// With the target: set if the pack has no blobs.
    #[prost(bool, tag = "7")]
    pub is_filtered: bool,
}

/// A commit or a tree, as git stores it.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct GitObject {
    #[prost(bytes = "bytes", tag = "1")]
    pub id: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub data: Bytes,
    #[prost(bool, tag = "3")]
    pub is_commit: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct HeldBlob {
    #[prost(bytes = "bytes", tag = "1")]
    pub id: Bytes,
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
}

/// The packs follow it.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct UnpackRequest {
    #[prost(string, tag = "1")]
    pub target: String,
    #[prost(string, tag = "2")]
    pub subdirectory: String,
    #[prost(uint64, tag = "3")]
    pub max_files: u64,
    #[prost(uint64, tag = "4")]
    pub max_bytes: u64,
    #[prost(uint64, repeated, tag = "5")]
    pub pack_bytes: Vec<u64>,
    /// These two are what the driver has of an earlier commit.
    #[prost(message, repeated, tag = "6")]
    pub structure: Vec<GitObject>,
    #[prost(message, repeated, tag = "7")]
    pub held_blobs: Vec<HeldBlob>,
}

/// A tree, or the blobs that are lacking for it, or else a fault. For each pack, one that asks for `bases` may come first.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct UnpackReply {
    /// An entry whose blob is held has no data.
    #[prost(message, optional, tag = "1")]
    pub tree: Option<Tree>,
    #[prost(enumeration = "GitFault", tag = "2")]
    pub fault: i32,
    #[prost(string, tag = "3")]
    pub cause: String,
    /// As in [`DownloadRequest::blobs`].
    #[prost(bytes = "bytes", tag = "4")]
    pub lacking: Bytes,
    /// With a tree: its commit, and the directories on the way to its files.
    #[prost(message, repeated, tag = "5")]
    pub structure: Vec<GitObject>,
    /// The ids of held blobs, to which the pack has differences.
    #[prost(bytes = "bytes", repeated, tag = "6")]
    pub bases: Vec<Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)]
pub enum GitFault {
    Unavailable = 0,
    /// By the server.
    Refused = 1,
    NotFound = 2,
    TooLarge = 3,
    /// By the chart.
    NotAllowed = 4,
    /// The server answers, but not as git would.
    Unexpected = 5,
}

struct Error {
    fault: GitFault,
    cause: String,
    /// These two are as in [`DownloadReply`].
    is_rebuff: bool,
    retry_after_seconds: Option<u64>,
}

impl Error {
    fn new(fault: GitFault, cause: impl Into<String>) -> Self {
        Self { fault, cause: cause.into(), is_rebuff: fault == GitFault::Refused, retry_after_seconds: None }
    }

    /// Libraries' messages can quote what the server sent, so they are left out.
    fn garbled<E>(_: E) -> Self {
        Self::new(GitFault::Unexpected, "the server's answer is not what git would send; check the URL")
    }

    /// Adds the fix, if something is too large.
    fn advise(mut self, fix: &str) -> Self {
        if self.fault == GitFault::TooLarge {
            self.cause += &format!("; {fix}, or raise the limit");
        }
        self
    }
}

fn how_to_shrink(has_subdirectory: bool) -> &'static str {
    if has_subdirectory { "take a smaller subdirectory" } else { "take a subdirectory or a smaller repository" }
}

pub(super) fn download(request: &DownloadRequest, send: impl Fn(&DownloadReply) -> io::Result<()>) -> io::Result<()> {
    match try_download(request, &|reply| send(&reply).map_err(Error::garbled)) {
        Ok(()) => Ok(()),
        Err(Error { fault, cause, is_rebuff, retry_after_seconds }) => send(&DownloadReply {
            fault: Some(fault.into()),
            cause,
            is_rebuff,
            retry_after_seconds,
            ..DownloadReply::default()
        }),
    }
}

fn try_download(request: &DownloadRequest, send: &dyn Fn(DownloadReply) -> Result<(), Error>) -> Result<(), Error> {
    let mut remote = protocol::Remote::open(request)?;
    let send_part = |part: Vec<u8>| send(DownloadReply { data: part.into(), ..DownloadReply::default() });
    let mut part = Vec::new();
    let mut take = |data: &[u8]| {
        part.extend_from_slice(data);
        if part.len() < SMALLEST_PART { Ok(()) } else { send_part(std::mem::take(&mut part)) }
    };
    if request.blobs.is_empty() {
        let target = remote.resolve()?;
        let without_blobs = request.is_partial && remote.can_filter();
        send(DownloadReply { target: Some(target.clone()), is_filtered: without_blobs, ..DownloadReply::default() })?;
        let fix = match (request.is_partial, without_blobs) {
            (true, false) => {
                "the server sends more than the subdirectory, so turn on its uploadpack.allowFilter and protocol version 2"
            }
            (true, true) => "take a repository with fewer files",
            (false, _) => how_to_shrink(false),
        };
        if target != request.known {
            let held = request.held_commit.as_deref();
            remote.fetch_commit(&target, without_blobs, held, &mut take).map_err(|error| error.advise(fix))?;
        }
    } else {
        remote.fetch_blobs(&request.blobs, &mut take).map_err(|error| error.advise(how_to_shrink(true)))?;
    }
    remote.close();
    send_part(part)
}

/// Gives the data of held blobs.
type GetBlobs<'a> = &'a dyn Fn(&[HeldBlob]) -> anyhow::Result<Vec<Vec<u8>>>;

pub(super) fn unpack(packs: Vec<Vec<u8>>, request: &UnpackRequest, get_blobs: GetBlobs) -> UnpackReply {
    let fix = how_to_shrink(!request.subdirectory.is_empty());
    match tree::read(packs, request, get_blobs).map_err(|error| error.advise(fix)) {
        Ok(tree::Unpacked::Whole(tree, structure)) => {
            UnpackReply { tree: Some(tree), structure, ..UnpackReply::default() }
        }
        Ok(tree::Unpacked::Lacking(ids)) => UnpackReply {
            lacking: ids.iter().flat_map(|id| id.as_bytes()).copied().collect(),
            ..UnpackReply::default()
        },
        Err(Error { fault, cause, .. }) => UnpackReply { fault: fault.into(), cause, ..UnpackReply::default() },
    }
}
