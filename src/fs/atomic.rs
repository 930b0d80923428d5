//! The built-in volumes' layout: every file is reached through one link, `..data`.

use std::{collections::BTreeSet, ffi::OsString, io};

use nix::dir::Type;

use super::{Dir, tree};
use crate::projection::Files;

const DATA: &str = "..data";
const NEW_LINK: &str = "..data_tmp";
const CANDIDATE: &str = "..next";

/// Replaces the volume's content, so that a reader of `..data` sees all of one version.
///
/// 1. Write the files into a new directory that nothing points to.
/// 2. Link `..data_tmp` to it, and rename that link to `..data`. This is the switch.
/// 3. Add the missing top-level links, only now, so that none of them dangles.
/// 4. Remove the obsolete links.
/// 5. Remove the directory that they led into. [`switch`] leaves this to its caller.
///
/// A crash before the switch leaves the old version whole, and one after it leaves the new.
pub fn write(root: &Dir, files: &Files) -> io::Result<()> {
    switch(root, files, None)?.iter().try_for_each(|old_version| root.remove(old_version))
}

/// Steps 1 to 4. Gives the old versions, in which a reader that has just followed `..data` may be looking.
///
/// `before` is what the volume holds, if the files that stay the same may be hard-linked from there.
pub(super) fn switch(root: &Dir, files: &Files, before: Option<&Files>) -> io::Result<Vec<OsString>> {
    let version = format!("..{}.{}", jiff::Timestamp::now().strftime("%Y_%m_%d_%H_%M_%S"), fastrand::u32(..));
    let changes = before.map(|before| files.changes(before)).unwrap_or_default();
    let (old_version, old_root) = if before.is_some() { current(root)?.unzip() } else { (None, None) };
    let earlier = old_root.map(|root| tree::Earlier { root, changes: &changes });
    let fill_and_rename = || {
        tree::write(&tree::make_dir(root, &version, files.group)?, files, earlier.as_ref())?;
        root.link(NEW_LINK, version.as_str())?;
        root.rename(NEW_LINK, root, DATA)
    };
    if let Err(error) = fill_and_rename() {
        // `settle` removes whatever this cannot.
        let _ = root.remove(NEW_LINK).and_then(|()| root.remove(&version));
        return Err(error);
    }
    let has = |files: &Files, name| files.get(name).is_some() || files.has_directory(name);
    let keeps_links = |before| changes.iter().all(|path| has(before, path.first()) && has(files, path.first()));
    match old_version.filter(|_| before.is_some_and(keeps_links)) {
        Some(old_version) => Ok(vec![old_version.into()]),
        None => relink(root, files.iter().map(|(path, _)| path.first()).collect(), &version),
    }
}

/// Shows `files` in `..next`, where only a command that validates them looks. [`settle`] removes that.
pub fn stage(root: &Dir, files: &Files) -> io::Result<()> {
    root.remove(CANDIDATE)?;
    tree::write(&tree::make_dir(root, CANDIDATE, files.group)?, files, None)
}

/// Completes or undoes a write that was interrupted, from what is in the volume alone.
pub(super) fn settle(root: &Dir) -> io::Result<()> {
    let Some((version, dir)) = current(root)? else {
        return root.remove(NEW_LINK).and_then(|()| root.remove(CANDIDATE));
    };
    let entries = dir.entries()?;
    let old_versions = relink(root, entries.iter().filter_map(|(name, _)| name.to_str()).collect(), &version)?;
    old_versions.iter().try_for_each(|name| root.remove(name))
}

/// Whether the current version is exactly `files`.
pub(super) fn holds(root: &Dir, files: &Files) -> io::Result<bool> {
    current(root)?.map_or(Ok(false), |(_, dir)| tree::holds(&dir, files))
}

pub(super) fn read(root: &Dir) -> io::Result<Files> {
    current(root)?.map_or(Ok(Files::default()), |(_, dir)| tree::read(&dir, |_, _| true))
}

fn current(root: &Dir) -> io::Result<Option<(String, Dir)>> {
    let version = tree::same_kind(root.read_link(DATA))?.and_then(|name| name.into_string().ok());
    let Some(version) = version.filter(|name| is_own(name)) else { return Ok(None) };
    Ok(tree::same_kind(root.dir(&version))?.map(|dir| (version, dir)))
}

/// No file's path starts like this.
fn is_own(name: &str) -> bool {
    name.starts_with("..") && name != ".." && !name.contains('/')
}

/// Steps 3 and 4. Real directories stay: they are mount points, or the kubelet made them for a `subPath`.
fn relink(root: &Dir, mut missing: BTreeSet<&str>, version: &str) -> io::Result<Vec<OsString>> {
    let mut obsolete_links = Vec::new();
    let mut old_versions = Vec::new();
    for (entry, kind) in root.entries()? {
        let name = entry.to_string_lossy();
        if missing.remove(&*name) || name == DATA || name == version {
            continue;
        } else if is_own(&name) {
            old_versions.push(entry);
        } else if kind == Some(Type::Symlink) {
            obsolete_links.push(entry);
        }
    }
    for name in missing {
        root.link(name, format!("{DATA}/{name}").as_str())?;
    }
    obsolete_links.iter().try_for_each(|name| root.remove(name))?;
    Ok(old_versions)
}
