//! The files in one volume's tmpfs, and the memory that they are charged for.

use std::{io, sync::Arc};

use super::{Error, Target, context::Options};
use crate::{
    budget::{Account, Charge},
    fs::{self, Dir, atomic, tmpfs},
    metrics::{METRICS, Part},
    projection::{Files, PAGE, Pod, Spec},
};

/// The kernel's memory for a file, a link or a directory, besides its data.
const INODE: u64 = 1024;
/// A mount, its tokens and its owner, whatever the volume holds.
const OVERHEAD: u64 = 64 << 10;

pub(super) struct Content {
    /// `None` when only the volume itself can tell: after a restart, or a failed write.
    written: Option<Files>,
    charge: Charge,
    counted: Option<Part>,
}

/// Each file may also have a top-level link.
fn cost(files: &Files) -> u64 {
    let footprint = files.footprint();
    footprint.bytes + (2 * footprint.files + footprint.directories + 2) * INODE
}

/// Asks the kernel, since a removed file still takes memory while a reader has it open.
fn in_use(root: &Dir) -> Result<u64, Error> {
    let usage = tmpfs::usage(root).map_err(Error::io("measure the volume"))?;
    Ok(OVERHEAD + usage.bytes + usage.inodes * INODE)
}

fn root(target: &Target) -> Result<Dir, Error> {
    let root =
        tmpfs::open(target.path()).and_then(|root| root.ok_or_else(|| io::Error::other("it is no longer mounted")));
    root.map_err(Error::io("open the volume"))
}

impl Content {
    /// Takes over a volume that is mounted already.
    pub fn resume(target: &Target, account: &Arc<Account>) -> Result<Self, Error> {
        let mut charge = account.charge();
        charge.force(in_use(&root(target)?)?);
        Ok(Self { written: None, charge, counted: None })
    }

    /// Makes a tmpfs and fills it, without attaching it anywhere.
    pub fn create(
        options: &Options,
        target: &Target,
        spec: &Spec,
        pod: &Pod,
        files: Files,
        account: &Arc<Account>,
    ) -> Result<(Self, tmpfs::Detached), Error> {
        let mount_points = pod.mount_points(target.volume());
        let mount_point_count: u64 = mount_points.iter().map(|point| point.directories().count() as u64 + 1).sum();
        let mut charge = account.charge();
        charge.resize(OVERHEAD + 2 * cost(&files) + mount_point_count * INODE)?;
        let mount = tmpfs::Detached::new(&tmpfs::Options {
            source: &options.driver_name,
            // Two versions, and a page for each top-level link whose text is too long for its inode.
            bytes: 2 * spec.limit.bytes.0 + (2 * spec.limit.files + 1) * PAGE,
            inodes: 6 * spec.limit.files + 1024,
            selinux_context: options.selinux_context.as_deref(),
        });
        let mount = mount.map_err(Error::io("make a tmpfs"))?;
        let root = mount.root().map_err(Error::io("open the volume"))?;
        fs::prepare_root(&root, files.group, &mount_points).map_err(Error::io("prepare the volume"))?;
        let mut content = Self { written: None, charge, counted: None };
        content.write(&root, files)?;
        Ok((content, mount))
    }

    pub fn account(&self) -> &Arc<Account> {
        self.charge.account()
    }

    pub fn is_current(&self, files: &Files) -> bool {
        self.written.as_ref() == Some(files)
    }

    /// Returns whether anything had to be written.
    pub fn update(&mut self, target: &Target, files: Files) -> Result<bool, Error> {
        let root = root(target)?;
        if self.written.take().is_none() {
            let holds = atomic::settle(&root).and_then(|()| atomic::holds(&root, &files));
            if holds.map_err(Error::io("read the volume"))? {
                return self.keep(&root, files).map(|()| false);
            }
        }
        self.write(&root, files).map(|()| true)
    }

    fn write(&mut self, root: &Dir, files: Files) -> Result<(), Error> {
        self.charge.resize(in_use(root)? + cost(&files))?;
        atomic::write(root, &files).map_err(Error::io("write the volume"))?;
        self.keep(root, files)
    }

    /// Room for the next version stays reserved, so that an edit of the same size always fits.
    fn keep(&mut self, root: &Dir, files: Files) -> Result<(), Error> {
        let in_use = in_use(root)?;
        // Where the budget has no room for that, the volume keeps what it had.
        if self.charge.resize(in_use + cost(&files)).is_err() {
            self.charge.force(in_use.max(self.charge.bytes()));
        }
        self.counted = Some(Part::of(&METRICS.tmpfs_bytes, files.footprint().bytes));
        self.written = Some(files);
        Ok(())
    }
}
