//! `subPath` mounts, which hold on to the file or directory that was there when their container started.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

use super::{Dir, Rights, found, tree};
use crate::{model::FilePath, projection::Files};

/// Makes an empty file to be filled later. Where there is nothing, the kubelet would make a directory.
pub fn reserve(root: &Dir, path: &FilePath, group: Option<u32>, is_secret: bool) -> io::Result<()> {
    path.directories().try_for_each(|directory| tree::make_dir(root, directory, group).map(drop))?;
    let (parent, name) = path.split();
    // Whoever opens it now could read it later, whatever mode it gets then.
    let mode = if is_secret { 0o600 } else { 0o644 };
    root.dir(parent)?.create(name, &[], Rights { mode, ..Rights::PRIVATE })
}

/// Whether the kubelet's `bind` shows what `files` have at `path`, which is `None` if only the kubelet knows it.
/// Earlier versions must have been removed.
pub fn is_current(bind: &Path, path: Option<&FilePath>, files: &Files) -> io::Result<bool> {
    let Some(bound) = found(fs::metadata(bind))? else { return Ok(true) };
    let is_in_the_volume = bound.nlink() > 0;
    let Some(path) = path.map(FilePath::as_str) else { return Ok(is_in_the_volume) };
    let wanted = files.get(path);
    if bound.is_dir() {
        // It is empty once it has been removed, or if the kubelet made it for a path that was missing.
        let should_be_empty = wanted.is_none() && !files.has_directory(path);
        return Ok(should_be_empty || is_in_the_volume && fs::read_dir(bind)?.next().is_some());
    }
    let data = wanted.map_or(&[][..], |file| &file.data);
    let is_the_same = || Ok(!files.has_directory(path) && bound.len() == data.len() as u64 && fs::read(bind)? == data);
    if is_in_the_volume { Ok(true) } else { is_the_same() }
}
