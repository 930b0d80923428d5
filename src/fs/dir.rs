//! An open directory, and operations that cannot leave it or follow a link in it.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use nix::{
    NixPath,
    dir::Type,
    errno::Errno,
    fcntl::{self, AtFlags, OFlag, OpenHow, ResolveFlag},
    sys::stat::{self, FileStat, Mode},
    unistd::{self, UnlinkatFlags},
};

use super::fail_point::step;

/// Parameters called `name` are one element. Those called `path` may have several.
pub struct Dir(OwnedFd);

/// A mode and an owner.
#[derive(Clone, Copy, PartialEq)]
pub struct Rights {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

impl Rights {
    pub const PRIVATE: Self = Self { mode: 0o600, uid: 0, gid: 0 };

    pub(super) fn of(stat: &FileStat) -> Self {
        Self { mode: stat.st_mode & 0o7777, uid: stat.st_uid, gid: stat.st_gid }
    }

    /// Sets only what differs, since each change is an event for programs that watch the volume.
    pub(super) fn apply(self, fd: impl AsFd) -> io::Result<()> {
        let now = Self::of(&stat::fstat(&fd)?);
        if (now.uid, now.gid) != (self.uid, self.gid) {
            step()?;
            unistd::fchown(&fd, Some(self.uid.into()), Some(self.gid.into()))?;
        }
        if now.mode != self.mode {
            step()?;
            stat::fchmod(&fd, Mode::from_bits_truncate(self.mode))?;
        }
        Ok(())
    }
}

/// Turns "there is no such thing" into `None`.
pub fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl Dir {
    /// Opens a directory by a trusted path, whose last element must not be a link.
    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        Ok(Self(fcntl::open(path, flags, Mode::empty())?))
    }

    pub(super) fn beneath(fd: impl AsFd, path: &(impl NixPath + ?Sized)) -> io::Result<Self> {
        Ok(Self(open_beneath(fd, path, OFlag::O_DIRECTORY)?))
    }

    /// An empty path is this directory.
    pub fn dir(&self, path: &str) -> io::Result<Self> {
        Self::beneath(self, if path.is_empty() { "." } else { path })
    }

    pub(super) fn file(&self, path: &str, flags: OFlag) -> io::Result<File> {
        // Without O_NONBLOCK, opening a FIFO that somebody left here would never return.
        open_beneath(self, path, flags | OFlag::O_NONBLOCK).map(File::from)
    }

    pub fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let mut data = Vec::new();
        self.file(path, OFlag::O_RDONLY)?.read_to_end(&mut data)?;
        Ok(data)
    }

    /// A file's first bytes, and its size.
    pub fn read_start<const N: usize>(&self, path: &str) -> io::Result<([u8; N], u64)> {
        let mut file = self.file(path, OFlag::O_RDONLY)?;
        let mut start = [0; N];
        file.read_exact(&mut start)?;
        Ok((start, file.metadata()?.len()))
    }

    pub(super) fn stat(&self, name: &str) -> io::Result<FileStat> {
        Ok(stat::fstatat(self, name, AtFlags::AT_SYMLINK_NOFOLLOW)?)
    }

    /// When an entry last came or went. In a volume's root, every layout's write does that.
    pub fn changed_at(&self) -> io::Result<jiff::Timestamp> {
        self.file(".", OFlag::O_RDONLY)?.metadata()?.modified()?.try_into().map_err(io::Error::other)
    }

    pub fn read_link(&self, name: &str) -> io::Result<OsString> {
        Ok(fcntl::readlinkat(self, name)?)
    }

    pub fn entries(&self) -> io::Result<Vec<(OsString, Option<Type>)>> {
        let mut entries = Vec::new();
        for entry in nix::dir::Dir::from_fd(self.dir("")?.0)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." {
                entries.push((name.to_owned(), entry.file_type()));
            }
        }
        Ok(entries)
    }

    /// Makes the directory if it is missing. Only root can enter a new one until it is given rights.
    pub fn make_dir(&self, name: &str) -> io::Result<()> {
        step()?;
        match stat::mkdirat(self, name, Mode::S_IRWXU) {
            Err(Errno::EEXIST) => Ok(()),
            result => Ok(result?),
        }
    }

    /// Makes a new file, which only root can read until it is whole.
    pub fn create(&self, name: &str, data: &[u8], rights: Rights) -> io::Result<()> {
        step()?;
        let mut file = self.file(name, OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL)?;
        step()?;
        file.write_all(data)?;
        rights.apply(file)
    }

    pub fn link(&self, name: &str, target: &(impl NixPath + ?Sized)) -> io::Result<()> {
        step()?;
        Ok(unistd::symlinkat(target, self, name)?)
    }

    /// Gives a file, or a link itself, the same name in `to` as well.
    pub fn hard_link(&self, name: &str, to: &Self) -> io::Result<()> {
        step()?;
        Ok(unistd::linkat(self, name, to, name, AtFlags::empty())?)
    }

    pub fn rename(&self, name: &str, to: &Self, new_name: &str) -> io::Result<()> {
        step()?;
        Ok(fcntl::renameat(self, name, to, new_name)?)
    }

    /// Removes a file, a link or a whole tree. It is no error if there is none.
    pub fn remove(&self, name: impl AsRef<OsStr>) -> io::Result<()> {
        let name = name.as_ref();
        step()?;
        match unistd::unlinkat(self, name, UnlinkatFlags::NoRemoveDir) {
            Ok(()) | Err(Errno::ENOENT) => Ok(()),
            Err(Errno::EISDIR) => {
                let inner = Self::beneath(self, name)?;
                inner.entries()?.iter().try_for_each(|(name, _)| inner.remove(name))?;
                step()?;
                Ok(unistd::unlinkat(self, name, UnlinkatFlags::RemoveDir)?)
            }
            Err(errno) => Err(errno.into()),
        }
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn open_beneath(fd: impl AsFd, path: &(impl NixPath + ?Sized), flags: OFlag) -> io::Result<OwnedFd> {
    let resolve = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS | ResolveFlag::RESOLVE_NO_XDEV;
    let mode = if flags.contains(OFlag::O_CREAT) { Mode::S_IRUSR | Mode::S_IWUSR } else { Mode::empty() };
    let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC).mode(mode).resolve(resolve);
    Ok(fcntl::openat2(fd, path, how)?)
}
