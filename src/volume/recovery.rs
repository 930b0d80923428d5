//! At start, squares the records with the mount table.
//!
//! Nothing is unmounted here. That takes word from the API server that the pod is gone, which each
//! volume's owner waits for by itself.

use std::io;

use super::{Target, context::Context, store::Record};
use crate::{
    fs::{atomic, tmpfs},
    input::Tokens,
};

pub(super) struct Survivor {
    pub target: Target,
    pub record: Option<Record>,
    pub tokens: Tokens,
}

pub(super) fn survivors(context: &Context) -> io::Result<Vec<Survivor>> {
    let root = &context.options.kubelet_root;
    let mut targets = context.store.targets(root)?;
    targets.extend(tmpfs::mounted(&context.options.driver_name)?.iter().filter_map(|path| Target::parse(root, path)));
    let recover = |target: Target| {
        let _span = tracing::error_span!("volume", pod_uid = target.pod_uid(), name = target.volume()).entered();
        recover(context, target).unwrap_or_else(|error| {
            tracing::error!(%error, "cannot recover the volume; the kubelet's next call tries again");
            None
        })
    };
    Ok(targets.into_iter().filter_map(recover).collect())
}

fn recover(context: &Context, target: Target) -> io::Result<Option<Survivor>> {
    let Some(root) = tmpfs::open(target.path())? else {
        // The node rebooted, or a publish or unpublish was cut short.
        return context.store.remove_volume(&target).map(|()| None);
    };
    if let Err(error) = atomic::settle(&root) {
        tracing::warn!(%error, "cannot tidy the volume; its next write tries again");
    }
    let record =
        context.store.record(&target).inspect_err(|error| tracing::warn!(%error, "cannot read the volume's record"));
    Ok(Some(Survivor { record: record.ok(), tokens: context.store.tokens(&target)?, target }))
}
