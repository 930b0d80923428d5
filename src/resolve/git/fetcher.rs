//! One fetch, in two child processes.
//!
//! The first only waits on the network. It takes none of the node's permits, and what it has downloaded is
//! charged to a share of its namespace's, so a slow server holds up nobody. The second needs much memory and takes
//! a permit, but has no network. For a subdirectory both may run twice: for the commit's trees, and for the blobs beneath it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::timeout};

use super::{
    error, no_room,
    restraint::{Rebuff, Restraints},
    snapshot::Snapshot,
    unpacker,
};
use crate::{
    budget::{Charge, Tenant},
    config::{Allowance, GitOptions, Limits},
    memory::{Cgroup, Share, Workers},
    model::{RepositoryUrl, Size},
    projection::Fetch,
    resolve::{Cause, ResolveError},
    sandbox::{self, Bounds, Child, DownloadReply, DownloadRequest, Failure, GitFault, Task, UnpackRequest},
    task::blocking,
};

/// The chart's memory limit allows for this many.
const UNPACKS_AT_ONCE: u64 = 2;
/// What unpacking needs however small the tree is.
const UNPACK_OVERHEAD: u64 = 64 << 20;
/// A download's own process. It holds one line of the server's answer at a time, and the trusted certificates.
const DOWNLOAD_MEMORY: u64 = 8 << 20;
/// What each byte of a blob's id takes there, until it has been asked for.
const PER_BYTE_OF_ID: u64 = 10;
const MAX_DOWNLOAD_REPLY: u64 = 128 << 10;

/// What the flags allow: three times the tree for the child, and once more for its reply.
pub fn workers(options: &GitOptions, limits: &Limits) -> Workers {
    let each = Size(4 * limits.max_git_bytes.0 + UNPACK_OVERHEAD);
    Workers {
        at_once: if options.allow.is_empty() { 0 } else { UNPACKS_AT_ONCE },
        each: Share::new(each, "from --max-git-bytes"),
    }
}

pub struct Fetcher {
    options: GitOptions,
    limits: Limits,
    unpack_memory: Share,
    unpack_permits: Semaphore,
    pub(super) restraints: Restraints,
    cgroup: Option<Arc<Cgroup>>,
}

/// What a revision stands for.
pub(super) enum Fetched {
    Unchanged,
    /// An error is a fault of that commit's, which a new fetch would not mend.
    Commit {
        target: String,
        tree: Result<Snapshot, ResolveError>,
    },
}

struct Download {
    target: String,
    is_filtered: bool,
    pack: Vec<Bytes>,
    charge: Charge,
}

/// Why a fetch gave no tree.
enum Stop {
    /// That commit is too large, which a new fetch would not mend.
    TooLarge(String),
    /// The server sent a commit without its blobs, and then would not send those.
    NoBlobs(ResolveError),
    Other(ResolveError),
}

/// How far a fetch has come.
#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    /// It has its permit, and is asking the server.
    Asking,
    /// What the revision stands for.
    Found(&'a str),
}

impl Stop {
    /// Whether a fetch that counts on no earlier commit may do better, as when files have moved into the subdirectory.
    fn calls_for_a_whole_fetch(&self) -> bool {
        matches!(
            self,
            Self::Other(ResolveError::Unanswered { cause: Cause::Unexpected | Cause::NotFound | Cause::TooLarge, .. })
        )
    }
}

impl From<ResolveError> for Stop {
    fn from(error: ResolveError) -> Self {
        Self::Other(error)
    }
}

enum Unpacked {
    Whole(Snapshot),
    /// The ids of blobs.
    Lacking(Bytes),
}

/// A child's words may have been put together from a server's.
fn stop(fetch: &Fetch, fault: GitFault, why: &str) -> Stop {
    let why: String = why.chars().filter(|c| !c.is_control()).take(400).collect();
    if fault == GitFault::TooLarge { Stop::TooLarge(why) } else { Stop::Other(error(&fetch.url, fault, &why)) }
}

impl Fetcher {
    pub fn new(options: GitOptions, limits: &Limits, unpacks: Workers, cgroup: Option<Arc<Cgroup>>) -> Self {
        Self {
            options,
            limits: limits.clone(),
            unpack_memory: unpacks.each,
            unpack_permits: Semaphore::new(unpacks.at_once as usize),
            restraints: Restraints::default(),
            cgroup,
        }
    }

    pub(super) fn allowed(&self, namespace: &str) -> impl Iterator<Item = &RepositoryUrl> {
        self.options.allow.iter().filter(move |each| each.applies_to(namespace)).map(|Allowance(_, url)| url)
    }

    /// `known` is what the revision last stood for. What `earlier` has is not downloaded again.
    pub(super) async fn fetch(
        &self,
        fetch: &Fetch,
        known: &str,
        earlier: Option<&Arc<Snapshot>>,
        tenant: &Tenant,
        on_step: impl Fn(Step),
    ) -> Result<Fetched, ResolveError> {
        let target = Mutex::new(String::new());
        let on_step = |step: Step| {
            if let Step::Found(found) = step {
                *target.lock() = found.into();
            }
            on_step(step);
        };
        let request = self.request(fetch, known, tenant);
        let mut outcome = self.fetch_tree(fetch, &request, earlier, tenant, &on_step).await;
        if earlier.is_some() && !target.lock().is_empty() && outcome.as_ref().is_err_and(Stop::calls_for_a_whole_fetch)
        {
            outcome = self.fetch_tree(fetch, &request, None, tenant, &on_step).await;
        }
        if let Err(Stop::NoBlobs(_)) = outcome {
            let whole = DownloadRequest { is_partial: false, ..request };
            outcome = self.fetch_tree(fetch, &whole, None, tenant, &on_step).await;
        }
        let target = target.into_inner();
        let fetched = match outcome {
            Ok(None) => Fetched::Unchanged,
            Ok(Some(tree)) => Fetched::Commit { target, tree: Ok(tree) },
            Err(Stop::TooLarge(why)) => {
                Fetched::Commit { target, tree: Err(error(&fetch.url, GitFault::TooLarge, &why)) }
            }
            Err(Stop::NoBlobs(error) | Stop::Other(error)) => return Err(error),
        };
        self.restraints.forget(tenant.namespace(), fetch);
        Ok(fetched)
    }

    /// `None` if the revision stands for what is known.
    async fn fetch_tree(
        &self,
        fetch: &Fetch,
        request: &DownloadRequest,
        earlier: Option<&Arc<Snapshot>>,
        tenant: &Tenant,
        on_step: impl FnMut(Step),
    ) -> Result<Option<Snapshot>, Stop> {
        let held_commit = earlier.map(|earlier| earlier.tree.commit.clone());
        let commit = self.download(fetch, DownloadRequest { held_commit, ..request.clone() }, tenant, on_step).await?;
        if commit.target == request.known {
            return Ok(None);
        }
        let mut downloads = vec![commit];
        // The second unpacking lacks nothing, or fails.
        loop {
            let blobs = match self.unpack(fetch, &mut downloads, earlier, tenant).await? {
                Unpacked::Whole(tree) => return Ok(Some(tree)),
                Unpacked::Lacking(blobs) => blobs,
            };
            match self.download(fetch, DownloadRequest { blobs, ..request.clone() }, tenant, |_| {}).await {
                Err(Stop::Other(
                    error @ ResolveError::Unanswered { cause: Cause::Unexpected | Cause::NotFound, .. },
                )) => {
                    return Err(Stop::NoBlobs(error));
                }
                outcome => downloads.push(outcome?),
            }
        }
    }

    fn request(&self, fetch: &Fetch, known: &str, tenant: &Tenant) -> DownloadRequest {
        DownloadRequest {
            url: fetch.url.to_string(),
            revision: fetch.revision.clone(),
            known: known.into(),
            authorization: fetch.authorization.clone(),
            ca_bundle: fetch.ca_bundle.clone(),
            allowed: self.allowed(tenant.namespace()).map(ToString::to_string).collect(),
            proxy: self.options.proxy.clone(),
            max_bytes: self.limits.max_git_bytes.0,
            ssh_key: fetch.ssh.as_ref().map(|ssh| ssh.private_key.clone()).unwrap_or_default(),
            known_hosts: fetch.ssh.as_ref().map(|ssh| ssh.known_hosts.clone()).unwrap_or_default(),
            is_partial: !fetch.subdirectory.is_empty(),
            blobs: Bytes::new(),
            held_commit: None,
        }
    }

    /// With the namespace's permit, and within the time for a fetch.
    async fn download(
        &self,
        fetch: &Fetch,
        request: DownloadRequest,
        tenant: &Tenant,
        mut on_step: impl FnMut(Step),
    ) -> Result<Download, Stop> {
        let allowance = Size(self.limits.max_git_bytes.0 + Tenant::DOWNLOADS * DOWNLOAD_MEMORY);
        let downloads = tenant.for_downloads(Share::new(allowance, "for downloads, from --max-git-bytes"));
        let _permit = tenant.downloads.acquire().await;
        // Only now, since another fetch may have been rebuffed while this one waited.
        if let Some((_, error)) = self.restraints.find(tenant.namespace(), fetch) {
            return Err(error.into());
        }
        on_step(Step::Asking);
        let download = timeout(self.options.timeout, self.run_download(fetch, request, &downloads, on_step)).await;
        download.unwrap_or_else(|_| Err(self.failed(fetch, Task::Download, Failure::Late).into()))
    }

    async fn run_download(
        &self,
        fetch: &Fetch,
        request: DownloadRequest,
        downloads: &Arc<Tenant>,
        mut on_step: impl FnMut(Step),
    ) -> Result<Download, Stop> {
        let failed = |failure| self.failed(fetch, Task::Download, failure);
        let no_room = |exceeded| no_room(&fetch.url, &exceeded);
        let memory = DOWNLOAD_MEMORY + request.blobs.len() as u64 * PER_BYTE_OF_ID;
        let mut process_charge = downloads.charge();
        process_charge.resize(memory).map_err(no_room)?;
        let bounds = self.bounds(Task::Download, memory);
        let mut child = Child::start(self.cgroup.as_deref(), bounds, MAX_DOWNLOAD_REPLY).map_err(failed)?;
        child.send([sandbox::frame(&request)]).await;

        let mut download =
            Download { target: String::new(), is_filtered: false, pack: Vec::new(), charge: downloads.charge() };
        while let Some(frame) = child.receive().await.map_err(failed)? {
            let held = frame.len() + size_of::<Bytes>() * 4;
            let reply: DownloadReply = sandbox::decode(frame).map_err(failed)?;
            if reply.fault.is_some() {
                return Err(self.heed(fetch, downloads.namespace(), &reply));
            }
            if let Some(target) = reply.target {
                on_step(Step::Found(&target));
                download.target = target;
                download.is_filtered = reply.is_filtered;
            }
            download.charge.resize(download.charge.bytes() + held as u64).map_err(no_room)?;
            download.pack.push(reply.data);
        }
        Ok(download)
    }

    /// For a reply with a fault.
    fn heed(&self, fetch: &Fetch, namespace: &str, reply: &DownloadReply) -> Stop {
        match stop(fetch, reply.fault(), &reply.cause) {
            Stop::Other(ResolveError::Unanswered { cause, message }) if reply.is_rebuff => {
                let rebuff = Rebuff { retry_after: reply.retry_after_seconds.map(Duration::from_secs) };
                self.restraints.impose(namespace, fetch, rebuff, cause, &message).into()
            }
            stop => stop,
        }
    }

    /// The first download has the commit.
    async fn unpack(
        &self,
        fetch: &Fetch,
        downloads: &mut [Download],
        earlier: Option<&Arc<Snapshot>>,
        tenant: &Tenant,
    ) -> Result<Unpacked, Stop> {
        let max_bytes = self.limits.max_git_bytes.0;
        let request = UnpackRequest {
            target: downloads.first().map(|download| download.target.clone()).unwrap_or_default(),
            subdirectory: fetch.subdirectory.clone(),
            max_files: self.limits.max_git_files,
            max_bytes,
            pack_bytes: downloads
                .iter()
                .map(|download| download.pack.iter().map(|part| part.len() as u64).sum())
                .collect(),
            ..UnpackRequest::default()
        };
        // Each part is freed once the child has it, unless it may be needed again.
        let may_lack_blobs = matches!(downloads, [Download { is_filtered: true, .. }]);
        let parts = |download: &mut Download| {
            if may_lack_blobs { download.pack.clone() } else { std::mem::take(&mut download.pack) }
        };
        let packs = downloads.iter_mut().flat_map(parts).collect();
        let third = self.unpack_memory.bytes / 3;
        let for_child = self.unpack_memory.bytes - max_bytes.min(third);
        let (bounds, reply_bytes) = (self.bounds(Task::Unpack, for_child), (max_bytes + UNPACK_OVERHEAD).min(third));

        let failed = |failure| self.failed(fetch, Task::Unpack, failure);
        let _tenants_permit = tenant.unpacks.acquire().await;
        let _nodes_permit = self.unpack_permits.acquire().await;
        let earlier = earlier.cloned();
        let exchange = unpacker::run(self.cgroup.as_deref(), bounds, reply_bytes, request, packs, earlier.clone());
        let reply = timeout(self.options.timeout, exchange).await.unwrap_or(Err(Failure::Late)).map_err(failed)?;
        let fault = reply.fault();
        match reply.tree {
            Some(tree) => {
                Ok(Unpacked::Whole(blocking(move || Snapshot::new(tree, reply.structure, earlier.as_deref())).await))
            }
            None if reply.lacking.is_empty() => Err(stop(fetch, fault, &reply.cause)),
            None if may_lack_blobs => Ok(Unpacked::Lacking(reply.lacking)),
            None => Err(stop(fetch, GitFault::Unexpected, "the server did not send every file; see its log")),
        }
    }

    fn bounds(&self, task: Task, memory_bytes: u64) -> Bounds {
        Bounds { task, memory_bytes, cpu_seconds: self.options.timeout.as_secs().max(1) }
    }

    fn failed(&self, fetch: &Fetch, task: Task, failure: Failure) -> ResolveError {
        let (fault, why) = match failure {
            Failure::Exceeded if task == Task::Download => (
                GitFault::TooLarge,
                format!("the download failed: {failure}; check the server, and the size of caBundle"),
            ),
            Failure::Exceeded => {
                (GitFault::TooLarge, format!("the fetch failed: {failure}; its memory is {}", self.unpack_memory))
            }
            Failure::Late => {
                (GitFault::Unavailable, format!("the fetch took over {:?} (--git-timeout)", self.options.timeout))
            }
            Failure::Killed | Failure::Io(_) => (GitFault::Unexpected, failure.to_string()),
        };
        error(&fetch.url, fault, &why)
    }
}
