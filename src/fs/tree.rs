//! Writes [`Files`] into a directory, reads them back, and tells whether a directory already holds them.

use std::{collections::BTreeSet, io};

use nix::{dir::Type, errno::Errno};

use super::{Dir, Rights, found};
use crate::{
    model::{FilePath, split_path},
    projection::{File, Files},
};

const SET_GROUP: u32 = 0o2000;

fn directory_rights(mode: u32, group: Option<u32>) -> Rights {
    Rights { mode: mode | group.map_or(0, |_| SET_GROUP), uid: 0, gid: group.unwrap_or(0) }
}

pub(super) fn file_rights(file: &File) -> Rights {
    Rights { mode: file.mode, uid: file.uid, gid: file.gid }
}

/// Makes the last element of `path` if it is missing.
pub(super) fn make_dir(root: &Dir, path: &str, group: Option<u32>) -> io::Result<Dir> {
    let (parent, name) = split_path(path);
    let parent = root.dir(parent)?;
    parent.make_dir(name)?;
    let dir = parent.dir(name)?;
    directory_rights(0o755, group).apply(&dir)?;
    Ok(dir)
}

/// Gives a new volume its owner, and the directories that other volumes are mounted on.
/// The runtime cannot make those later, because it sees the volume read-only.
pub fn prepare_root(root: &Dir, group: Option<u32>, mount_points: &BTreeSet<FilePath>) -> io::Result<()> {
    directory_rights(0o1777, group).apply(root)?;
    let mut paths = mount_points.iter().flat_map(|point| point.directories().chain([point.as_str()]));
    paths.try_for_each(|path| make_dir(root, path, group).map(drop))
}

pub(super) fn create(dir: &Dir, name: &str, file: &File) -> io::Result<()> {
    if file.is_link { dir.link(name, &file.data[..]) } else { dir.create(name, &file.data, file_rights(file)) }
}

/// A directory that holds an earlier version.
pub(super) struct Earlier<'a> {
    pub root: Dir,
    /// Where the new version differs from it.
    pub changes: &'a BTreeSet<&'a FilePath>,
}

/// Fills an empty directory. The files that an `earlier` version has are hard-linked from there.
pub(super) fn write(root: &Dir, files: &Files, earlier: Option<&Earlier>) -> io::Result<()> {
    for path in files.directories() {
        make_dir(root, path, files.group)?;
    }
    let mut files = files.iter().peekable();
    while let Some((first, _)) = files.peek() {
        let (parent, _) = first.split();
        let opened = (!parent.is_empty()).then(|| root.dir(parent)).transpose()?;
        let dir = opened.as_ref().unwrap_or(root);
        let earlier_dir = earlier.map(|earlier| same_kind(earlier.root.dir(parent))).transpose()?.flatten();
        while let Some((path, file)) = files.next_if(|(path, _)| path.split().0 == parent) {
            let (_, name) = path.split();
            let is_same = earlier.is_some_and(|earlier| !earlier.changes.contains(path));
            let linked = earlier_dir.as_ref().filter(|_| is_same).map(|from| found(from.hard_link(name, dir)));
            if linked.transpose()?.flatten().is_none() {
                create(dir, name, file)?;
            }
        }
    }
    Ok(())
}

pub(super) fn join(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}/{name}") }
}

/// Whether `root` holds these files and nothing else.
pub(super) fn holds(root: &Dir, files: &Files) -> io::Result<bool> {
    let mut seen = 0;
    for path in std::iter::once("").chain(files.directories()) {
        let Some(dir) = same_kind(root.dir(path))? else { return Ok(false) };
        for (name, kind) in dir.entries()? {
            let name = name.to_string_lossy();
            let path = join(path, &name);
            match files.get(&path) {
                Some(file) if holds_file(&dir, &name, file)? => seen += 1,
                None if kind == Some(Type::Directory) && files.has_directory(&path) => {}
                _ => return Ok(false),
            }
        }
    }
    Ok(seen == files.footprint().files)
}

/// The files and links beneath `root` that are `wanted`.
pub(super) fn read(root: &Dir, wanted: impl Fn(&str, &File) -> bool) -> io::Result<Files> {
    let mut files = Files::default();
    let own = Rights::of(&root.stat(".")?);
    files.group = (own.mode & SET_GROUP != 0).then_some(own.gid);
    let mut unread = vec![String::new()];
    while let Some(parent) = unread.pop() {
        let dir = root.dir(&parent)?;
        for (name, kind) in dir.entries()? {
            let name = name.to_string_lossy();
            let path = join(&parent, &name);
            let data = match kind {
                Some(Type::File) => dir.read(&name)?,
                Some(Type::Symlink) => dir.read_link(&name)?.into_encoded_bytes(),
                Some(Type::Directory) => {
                    unread.push(path);
                    continue;
                }
                _ => continue,
            };
            let Rights { mode, uid, gid } = Rights::of(&dir.stat(&name)?);
            let file = File {
                data: data.into(),
                mode,
                uid,
                gid,
                is_link: kind == Some(Type::Symlink),
                secret: true,
                is_selected: false,
            };
            if let Some(path) = path.parse::<FilePath>().ok().filter(|_| wanted(&path, &file)) {
                files.insert(path, file).map_err(|_| io::ErrorKind::InvalidData)?;
            }
        }
    }
    Ok(files)
}

pub(super) fn holds_file(dir: &Dir, name: &str, file: &File) -> io::Result<bool> {
    if file.is_link {
        return Ok(same_kind(dir.read_link(name))?.is_some_and(|target| target.as_encoded_bytes() == file.data));
    }
    let Some(stat) = same_kind(dir.stat(name))? else { return Ok(false) };
    Ok(stat.st_mode & nix::libc::S_IFMT == nix::libc::S_IFREG
        && Rights::of(&stat) == file_rights(file)
        && u64::try_from(stat.st_size) == Ok(file.data.len() as u64)
        && dir.read(name)? == file.data)
}

/// `None` where the entry is missing, or is not the kind of thing that was asked for.
pub(super) fn same_kind<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result.as_ref().err().and_then(io::Error::raw_os_error).map(Errno::from_raw) {
        Some(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::EINVAL) => Ok(None),
        _ => result.map(Some),
    }
}
