//! The second half of a fetch: a child with no network takes the commit's files out of what was downloaded.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use prost::Message;

use super::snapshot::Snapshot;
use crate::{
    memory::Cgroup,
    sandbox::{self, Bounds, Child, Failure, UnpackReply, UnpackRequest},
    task::blocking,
};

/// Gives the child what the `earlier` commit has, as far as it needs that.
pub(super) async fn run(
    cgroup: Option<&Cgroup>,
    bounds: Bounds,
    reply_bytes: u64,
    mut request: UnpackRequest,
    packs: Vec<Bytes>,
    earlier: Option<Arc<Snapshot>>,
) -> Result<UnpackReply, Failure> {
    let mut child = Child::start(cgroup, bounds, reply_bytes)?;
    let held = earlier.clone();
    let pack_count = request.pack_bytes.len();
    let frame = move || {
        if let Some(held) = held {
            request.structure.clone_from(&held.structure);
            request.held_blobs = held.held_blobs();
        }
        sandbox::frame(&request)
    };
    child.send(std::iter::once(blocking(frame).await).chain(packs)).await;
    let mut reply = next_reply(&mut child).await?;
    // It may ask once for each pack.
    for _ in 0..pack_count {
        if reply.bases.is_empty() {
            break;
        }
        let ids: BTreeSet<_> = reply.bases.into_iter().collect();
        let bases: Option<Vec<_>> = ids.iter().map(|id| earlier.as_ref()?.blob(id)).collect();
        child.send(bases.ok_or_else(Failure::garbled)?).await;
        reply = next_reply(&mut child).await?;
    }
    if reply.bases.is_empty() { Ok(reply) } else { Err(Failure::garbled()) }
}

/// It is decoded from a slice, which copies each part. That is not done in the namespace's queue, where it would wait
/// while it holds one of the node's permits.
async fn next_reply(child: &mut Child) -> Result<UnpackReply, Failure> {
    let frame = child.receive().await?.ok_or_else(Failure::garbled)?;
    blocking(move || UnpackReply::decode(&frame[..])).await.map_err(|_| Failure::garbled())
}
