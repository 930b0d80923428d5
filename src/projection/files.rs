//! One version of a volume's content.

use std::{
    collections::BTreeSet,
    fmt,
    ops::Bound,
    sync::{Arc, Weak},
};

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use immutable_chunkmap::{map::Map, set::Set};

use crate::model::FilePath;

/// tmpfs hands out memory in whole pages.
pub const PAGE: u64 = 4096;

/// Entries in each chunk of the maps. A change copies one chunk.
const CHUNK: usize = 16;

/// Stands for one version of a volume's content.
pub type Digest = [u8; 32];

#[derive(Clone)]
pub struct File {
    pub data: Bytes,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// The data is then the link's target, and the mode and owner mean nothing.
    pub is_link: bool,
    pub secret: bool,
    /// Its `syntax` is then checked with its object, and not with the volume.
    pub is_selected: bool,
}

/// Leaves out the data, which may be secret.
impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:04o} {}:{}, {} bytes", self.mode, self.uid, self.gid, self.data.len())
    }
}

impl PartialEq for File {
    fn eq(&self, other: &Self) -> bool {
        // Two renders of one object share its buffer, so this seldom reads the bytes.
        let same_data = std::ptr::eq(&*self.data, &*other.data) || self.data == other.data;
        same_data && (self.mode, self.uid, self.gid, self.is_link) == (other.mode, other.uid, other.gid, other.is_link)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Footprint {
    pub files: u64,
    pub directories: u64,
    /// In whole pages.
    pub bytes: u64,
}

impl Footprint {
    pub fn of_file(bytes: usize) -> Self {
        Self { files: 1, directories: 0, bytes: (bytes as u64).next_multiple_of(PAGE) }
    }
}

impl std::ops::AddAssign for Footprint {
    fn add_assign(&mut self, more: Self) {
        *self = Self {
            files: self.files + more.files,
            directories: self.directories + more.directories,
            bytes: self.bytes + more.bytes,
        };
    }
}

/// A tree in which no path is both a file and a directory. A copy shares all that it does not change.
#[derive(Clone, Debug, Default)]
pub struct Files {
    files: Map<FilePath, File, CHUNK>,
    directories: Set<Arc<str>, CHUNK>,
    bytes: u64,
    path_bytes: u64,
    origin: Option<Origin>,
    /// The pod's `fsGroup`, which owns the directories.
    pub group: Option<u32>,
}

/// The version that this one was made from, and the paths at which they differ.
#[derive(Clone, Debug)]
struct Origin {
    files: Weak<Files>,
    changes: BTreeSet<FilePath>,
}

impl PartialEq for Files {
    fn eq(&self, other: &Self) -> bool {
        let has_same_files = || match self.known_changes(other).or_else(|| other.known_changes(self)) {
            Some(changes) => changes.is_empty(),
            None => self.footprint() == other.footprint() && self.iter().eq(other.iter()),
        };
        std::ptr::eq(self, other) || (self.group == other.group && has_same_files())
    }
}

impl Files {
    /// Adds or replaces a file. On a clash between a file and a directory, gives the path in question.
    pub fn insert(&mut self, path: FilePath, file: File) -> Result<(), String> {
        if let Some(clash) = self.clash(&path) {
            return Err(clash.to_owned());
        }
        self.origin = None;
        for directory in path.directories().rev() {
            if self.has_directory(directory) {
                break;
            }
            self.directories.insert_cow(directory.into());
            self.path_bytes += directory.len() as u64;
        }
        self.bytes += pages(&file);
        let path_bytes = path.as_str().len() as u64;
        match self.files.insert_cow(path, file) {
            Some(replaced) => self.bytes -= pages(&replaced),
            None => self.path_bytes += path_bytes,
        }
        Ok(())
    }

    /// Directories go with their last file.
    fn remove(&mut self, path: &FilePath) -> Option<()> {
        self.bytes -= pages(&self.files.remove_cow(path)?);
        self.path_bytes -= path.as_str().len() as u64;
        for directory in path.directories().rev() {
            let inside = format!("{directory}/");
            let next = self.files.range::<str, _>((Bound::Included(inside.as_str()), Bound::Unbounded)).next();
            if next.is_some_and(|(path, _)| path.as_str().starts_with(&inside)) {
                break;
            }
            self.directories.remove_cow(&Arc::from(directory));
            self.path_bytes -= directory.len() as u64;
        }
        Some(())
    }

    /// `base` with `new` in place of `old`. `None` if it lacks a file of `old`, or has another in the way of `new`.
    pub(super) fn exchange(base: &Arc<Self>, old: &Self, new: &Self) -> Option<Arc<Self>> {
        let mut files = Self::clone(base);
        old.iter().try_for_each(|(path, _)| files.remove(path))?;
        for (path, file) in new.iter() {
            if files.get(path.as_str()).is_some() {
                return None;
            }
            files.insert(path.clone(), file.clone()).ok()?;
        }
        let changes = new.changes(old).into_iter().cloned().collect();
        files.origin = Some(Origin { files: Arc::downgrade(base), changes });
        Some(Arc::new(files))
    }

    fn known_changes(&self, before: &Self) -> Option<&BTreeSet<FilePath>> {
        // The weak pointer keeps the address from being used again.
        let origin = self.origin.as_ref().filter(|origin| std::ptr::eq(origin.files.as_ptr(), before))?;
        Some(&origin.changes)
    }

    /// The paths of the files that are new, different or gone.
    pub fn changes<'a>(&'a self, before: &'a Self) -> BTreeSet<&'a FilePath> {
        if let Some(changes) = self.known_changes(before) {
            return changes.iter().collect();
        }
        let mut changes = BTreeSet::new();
        let mut old_files = before.iter().peekable();
        for (path, file) in self.iter() {
            let mut is_same = false;
            while let Some((old_path, old_file)) = old_files.next_if(|(old_path, _)| *old_path <= path) {
                if old_path == path {
                    is_same = old_file == file;
                } else {
                    changes.insert(old_path);
                }
            }
            changes.extend((!is_same).then_some(path));
        }
        changes.extend(old_files.map(|(path, _)| path));
        changes
    }

    fn clash<'a>(&self, path: &'a FilePath) -> Option<&'a str> {
        let own = Some(path.as_str()).filter(|&path| self.has_directory(path));
        let mut new_directories = self.new_directories(path);
        own.or_else(|| new_directories.find(|&path| self.get(path).is_some()))
    }

    pub fn get(&self, path: &str) -> Option<&File> {
        self.files.get(path)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&FilePath, &File)> {
        self.files.into_iter()
    }

    /// Parents come before their children.
    pub fn directories(&self) -> impl Iterator<Item = &str> {
        self.directories.into_iter().map(|path| &**path)
    }

    pub fn has_directory(&self, path: &str) -> bool {
        self.directories.contains(path)
    }

    /// Those on the way to `path` that are not there yet, innermost first.
    pub(super) fn new_directories<'a>(&self, path: &'a FilePath) -> impl Iterator<Item = &'a str> {
        path.directories().rev().take_while(|&path| !self.has_directory(path))
    }

    /// It is a digest of secrets, so it goes only where the tokens do.
    pub fn digest(&self) -> Digest {
        self.digest_without(&BTreeSet::new())
    }

    pub fn digest_without(&self, paths: &BTreeSet<FilePath>) -> Digest {
        let mut context = Context::new(&SHA256);
        for (path, File { data, mode, uid, gid, is_link, .. }) in self.iter().filter(|(path, _)| !paths.contains(*path))
        {
            let rights = (!is_link).then_some((mode, uid, gid));
            context.update(format!("{}\0{rights:?} {}\0", path.as_str(), data.len()).as_bytes());
            context.update(data);
        }
        let mut digest = [0; 32];
        digest.copy_from_slice(context.finish().as_ref());
        digest
    }

    /// The length of all paths together, the directories' included.
    pub fn path_bytes(&self) -> u64 {
        self.path_bytes
    }

    pub fn footprint(&self) -> Footprint {
        Footprint { files: self.files.len() as u64, directories: self.directories.len() as u64, bytes: self.bytes }
    }
}

fn pages(file: &File) -> u64 {
    Footprint::of_file(file.data.len()).bytes
}
