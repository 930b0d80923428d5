//! The part of a first publish that needs no data, and so goes on while that is read: an empty tmpfs, and the record.

use std::io;

use super::{Error, Target, context::Context, store::Record};
use crate::{
    cluster::Tokens,
    fs::tmpfs,
    model::Pod,
    projection::{PAGE, Spec},
};

/// Blocks. Unless the volume is then mounted, [`undo`] must follow, even after an error.
pub(super) fn run(
    context: &Context,
    target: &Target,
    spec: &Spec,
    pod: &Pod,
    record: &Record,
    tokens: &Tokens,
) -> Result<tmpfs::Detached, Error> {
    let label = context.labeller.label(pod, target.volume());
    let mount = tmpfs::Detached::new(&tmpfs::Options {
        source: &context.options.location.driver_name,
        // Two versions, and a page for each top-level link whose text is too long for its inode.
        bytes: 2 * spec.limit.bytes.0 + (2 * spec.limit.files + 1) * PAGE,
        inodes: 6 * spec.limit.files + 1024,
        selinux_context: label.as_deref(),
    });
    let mount = mount.map_err(|source| match (label, source.kind()) {
        (Some(label), io::ErrorKind::InvalidInput | io::ErrorKind::PermissionDenied) => Error::Label { label, source },
        _ => Error::io("make a tmpfs")(source),
    })?;
    let stored = context.store.save_record(target, record).and_then(|()| context.store.save_tokens(target, tokens));
    stored.map(|()| mount).map_err(Error::io("record the volume"))
}

/// Blocks.
pub(super) fn undo(context: &Context, target: &Target) {
    if let Err(error) = context.store.remove_volume(target) {
        tracing::error!(path = ?target.path(), %error, "cannot undo a failed publish; the next start will");
    }
}
