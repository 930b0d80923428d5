//! The layout of `updates: perFile` and `inPlace`: plain files and directories, changed one by one.

use std::{collections::BTreeSet, io, os::unix::fs::FileExt};

use nix::{dir::Type, fcntl::OFlag};

use super::{Dir, Rights, fail_point::step, found, tree};
use crate::{
    model::{FilePath, Mounts, split_path},
    projection::{File, Files},
};

/// A file on its way to its place.
const DRAFT: &str = "..draft";
/// A path, a NUL, and the data that is being written over that file.
const JOURNAL: &str = "..journal";

pub struct Plain<'a> {
    pub root: &'a Dir,
    pub mounts: &'a Mounts,
    /// Whether a file keeps its inode, which is all that a `subPath` mount holds on to.
    pub in_place: bool,
}

impl Plain<'_> {
    /// Brings the volume to `files`. Without `before`, it reads what is there.
    ///
    /// 1. Make the directories, parents first.
    /// 2. Write each file that differs.
    /// 3. Remove what is obsolete, last, so that a renamed file is never missing under both names.
    pub fn write(&self, files: &Files, before: Option<&Files>) -> io::Result<()> {
        match before {
            Some(before) => self.write_changes(files, before),
            None => self.write_all(files),
        }
    }

    fn write_all(&self, files: &Files) -> io::Result<()> {
        files.directories().try_for_each(|path| self.make_dir(path, files.group))?;
        for (path, file) in files.iter() {
            if !self.is_mount_point(path.as_str()) && !self.shows(path, file)? {
                self.put(path, file)?;
            }
        }
        self.obsolete(files, "")?.iter().try_for_each(|(parent, name)| self.remove(parent, name))
    }

    /// Looks at nothing that stays the same.
    fn write_changes(&self, files: &Files, before: &Files) -> io::Result<()> {
        let changes = files.changes(before);
        let directories: BTreeSet<_> = changes.iter().flat_map(|path| path.directories()).collect();
        for path in directories.iter().filter(|path| !before.has_directory(path)) {
            self.make_dir(path, files.group)?;
        }
        let (present, gone): (Vec<&FilePath>, _) = changes.iter().partition(|path| files.get(path.as_str()).is_some());
        for (path, file) in present.into_iter().filter_map(|path| Some((path, files.get(path.as_str())?))) {
            if !self.is_mount_point(path.as_str()) {
                self.put(path, file)?;
            }
        }
        let gone_files = gone.into_iter().map(FilePath::as_str);
        let emptied = directories.into_iter().rev().filter(|path| files.get(path).is_none() && !self.is_sub_path(path));
        for path in gone_files.chain(emptied).filter(|path| !files.has_directory(path) && !self.is_mount_point(path)) {
            let (parent, name) = split_path(path);
            // Its directory may have turned into a file.
            tree::same_kind(self.remove(parent, name))?;
        }
        Ok(())
    }

    fn make_dir(&self, path: &str, group: Option<u32>) -> io::Result<()> {
        if tree::same_kind(self.root.dir(path))?.is_none() {
            let (parent, name) = split_path(path);
            self.root.dir(parent)?.remove(name)?;
        }
        tree::make_dir(self.root, path, group).map(drop)
    }

    fn remove(&self, parent: &str, name: &str) -> io::Result<()> {
        let dir = self.root.dir(parent)?;
        let path = tree::join(parent, name);
        if self.must_stay(&path) && is_file(&dir, name)? { overwrite(self.root, &path, &[]) } else { dir.remove(name) }
    }

    /// Whether [`Self::write`] would change nothing.
    pub fn holds(&self, files: &Files) -> io::Result<bool> {
        for (path, file) in files.iter() {
            if !self.is_mount_point(path.as_str()) && !self.shows(path, file)? {
                return Ok(false);
            }
        }
        Ok(self.obsolete(files, "")?.is_empty())
    }

    /// Leaves out the empty files that only keep a mount's place.
    pub fn read(&self) -> io::Result<Files> {
        tree::read(self.root, |path, file| !(file.data.is_empty() && self.must_stay(path)))
    }

    fn shows(&self, path: &FilePath, file: &File) -> io::Result<bool> {
        let (parent, name) = path.split();
        tree::same_kind(self.root.dir(parent))?.map_or(Ok(false), |dir| tree::holds_file(&dir, name, file))
    }

    fn put(&self, path: &FilePath, file: &File) -> io::Result<()> {
        let (parent, name) = path.split();
        let dir = self.root.dir(parent)?;
        if self.in_place && is_file(&dir, name)? {
            let journal = [path.as_str().as_bytes(), &[0], &file.data].concat();
            self.root.create(DRAFT, &journal, Rights::PRIVATE)?;
            self.root.rename(DRAFT, self.root, JOURNAL)?;
            overwrite(self.root, path.as_str(), &file.data)?;
            tree::file_rights(file).apply(dir.file(name, OFlag::O_RDONLY)?)?;
            return self.root.remove(JOURNAL);
        }
        tree::create(self.root, DRAFT, file)?;
        if tree::same_kind(dir.dir(name))?.is_some() {
            dir.remove(name)?;
        }
        self.root.rename(DRAFT, &dir, name)
    }

    /// The entries under `path` that are not in `files`, children before their parents.
    fn obsolete(&self, files: &Files, path: &str) -> io::Result<Vec<(String, String)>> {
        let mut obsolete = Vec::new();
        let entries = self.root.dir(path)?.entries()?;
        for (name, kind) in entries {
            let name = name.to_string_lossy().into_owned();
            let inner = tree::join(path, &name);
            let stays = if kind == Some(Type::Directory) {
                obsolete.extend(self.obsolete(files, &inner)?);
                files.has_directory(&inner) || self.is_mount_point(&inner) || self.is_sub_path(&inner)
            } else {
                files.get(&inner).is_some() || self.must_stay(&inner) && self.root.dir(path)?.stat(&name)?.st_size == 0
            };
            if !stays {
                obsolete.push((path.to_owned(), name));
            }
        }
        Ok(obsolete)
    }

    /// Another volume is mounted here or beneath, and would go with the directory.
    fn is_mount_point(&self, path: &str) -> bool {
        self.mounts.points.iter().any(|point| leads_to(path, point))
    }

    fn is_sub_path(&self, path: &str) -> bool {
        self.mounts.has_unknown_sub_path || self.mounts.sub_paths.iter().any(|sub_path| leads_to(path, sub_path))
    }

    /// A mounted file cannot vanish from its container, so it is emptied, and can be filled again.
    fn must_stay(&self, file: &str) -> bool {
        self.in_place && self.is_sub_path(file)
    }
}

fn leads_to(path: &str, end: &FilePath) -> bool {
    end.as_str().strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn is_file(dir: &Dir, name: &str) -> io::Result<bool> {
    Ok(found(dir.stat(name))?.is_some_and(|stat| stat.st_mode & nix::libc::S_IFMT == nix::libc::S_IFREG))
}

/// Writes and then truncates. No order is atomic, but this one never shows an empty file.
fn overwrite(root: &Dir, path: &str, data: &[u8]) -> io::Result<()> {
    let (parent, name) = split_path(path);
    let file = root.dir(parent)?.file(name, OFlag::O_WRONLY)?;
    step()?;
    file.write_all_at(data, 0)?;
    step()?;
    file.set_len(data.len() as u64)
}

/// Completes an overwrite that was interrupted, from what is in the volume alone.
pub(super) fn settle(root: &Dir) -> io::Result<()> {
    if let Some(journal) = tree::same_kind(root.read(JOURNAL))? {
        let (path, data) = journal.split_at(memchr::memchr(0, &journal).unwrap_or_default());
        tree::same_kind(overwrite(root, &String::from_utf8_lossy(path), data.get(1..).unwrap_or_default()))?;
        root.remove(JOURNAL)?;
    }
    root.remove(DRAFT)
}
