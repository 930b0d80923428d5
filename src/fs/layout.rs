//! The one writer: which layout a volume has, and what every layout can do.

use std::{ffi::OsString, io};

use super::{Dir, atomic, plain};
use crate::{
    model::Mounts,
    projection::{Files, Updates},
};

pub struct Layout<'a> {
    pub root: &'a Dir,
    pub updates: Updates,
    pub mounts: &'a Mounts,
    /// Whether an `atomic` version may share unchanged files with the last. It never does beside a `subPath`,
    /// whose container could then not restart.
    pub may_hard_link: bool,
}

impl Layout<'_> {
    fn plain(&self) -> Option<plain::Plain<'_>> {
        let root = self.root;
        let mounts = self.mounts;
        let in_place = self.updates == Updates::InPlace;
        (in_place || self.updates == Updates::PerFile).then_some(plain::Plain { root, mounts, in_place })
    }

    /// `before` is what the volume holds, if that is known.
    pub fn write(&self, files: &Files, before: Option<&Files>) -> io::Result<()> {
        self.switch(files, before)?.iter().try_for_each(|old_version| self.root.remove(old_version))
    }

    /// As [`Self::write`], but it leaves the old versions in the root, and gives their names.
    pub fn switch(&self, files: &Files, before: Option<&Files>) -> io::Result<Vec<OsString>> {
        match self.plain() {
            Some(plain) => plain.write(files, before).map(|()| Vec::new()),
            None => {
                let hard_links = self.may_hard_link && !self.mounts.has_sub_paths();
                atomic::switch(self.root, files, before.filter(|_| hard_links))
            }
        }
    }

    /// What the volume holds.
    pub fn read(&self) -> io::Result<Files> {
        self.plain().map_or_else(|| atomic::read(self.root), |plain| plain.read())
    }

    /// Whether the volume holds exactly `files`.
    pub fn holds(&self, files: &Files) -> io::Result<bool> {
        self.plain().map_or_else(|| atomic::holds(self.root, files), |plain| plain.holds(files))
    }
}

/// Completes or undoes an interrupted write in any layout. It needs no record and no inputs.
pub fn settle(root: &Dir) -> io::Result<()> {
    plain::settle(root).and_then(|()| atomic::settle(root))
}
