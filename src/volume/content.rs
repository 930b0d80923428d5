//! The files in one volume's tmpfs, and the memory that they are charged for.

use std::{io, sync::Arc};

use parking_lot::Mutex;

use super::{Error, Target, context::Context, old_versions::OldVersions};
use crate::{
    budget::{Charge, Loan, Stake, Tenant},
    fs::{self, Dir, Layout, tmpfs},
    metrics::{GaugeShare, METRICS},
    model::{Mounts, Pod},
    projection::{Files, PAGE, Spec, Updates},
};

/// The kernel's memory for a file, a link or a directory, besides its data.
const INODE: u64 = 1024;
/// The driver's memory for knowing of a file or a directory, besides its path.
const INDEX_ENTRY: u64 = 256;
/// A mount, its tokens and its owner, whatever the volume holds.
const OVERHEAD: u64 = 64 << 10;
/// Beside the write of a larger volume, the wait for its old version's removal is short.
const LARGEST_OVERLAP: u64 = 1 << 20;

/// A blocking thread holds the lock while it writes, and nothing else asks for it meanwhile.
pub(super) type SharedContent = Arc<Mutex<Content>>;

pub(super) struct Content {
    mounts: Mounts,
    /// `None` when only the volume itself can tell: after a restart, or a failed write.
    written: Option<Arc<Files>>,
    charge: Charge,
    /// Set if the room for its next version is its namespace's spare room, and not in `charge`.
    stake: Option<Stake>,
    /// Set while `charge` has the spare room. It comes after both, so that their room is free when it is dropped.
    loan: Option<Loan>,
    /// What the kernel last said that the volume takes.
    in_use: u64,
    /// With a stake, the part of `charge` that is for the list of the files. It stays when `written` is let go.
    index: u64,
    counted: Option<GaugeShare>,
    may_hard_link: bool,
    /// How much the volume may take for the next write to go on beside its old versions.
    overlap_limit: u64,
    pub old_versions: OldVersions,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    None,
    HeldBack,
    Written,
}

/// Each file may also have a top-level link, and the driver keeps every path in full.
pub(super) fn cost(files: &Files) -> u64 {
    let footprint = files.footprint();
    footprint.bytes + files.path_bytes() + (2 * footprint.files + footprint.directories + 2) * INODE
}

/// The least that [`Content::measure`] can give once they are written.
fn size_in_tmpfs(files: &Files) -> u64 {
    let footprint = files.footprint();
    OVERHEAD + footprint.bytes + (footprint.files + footprint.directories) * INODE
}

/// Of the driver's own list of the files.
fn cost_of_index(files: &Files) -> u64 {
    let footprint = files.footprint();
    files.path_bytes() + (footprint.files + footprint.directories) * INDEX_ENTRY
}

impl Content {
    fn new(target: &Target, pod: &Pod, tenant: &Arc<Tenant>) -> Self {
        Self {
            mounts: pod.mounts(target.volume()),
            written: None,
            charge: tenant.charge(),
            stake: None,
            loan: None,
            in_use: 0,
            index: 0,
            counted: None,
            may_hard_link: false,
            overlap_limit: 0,
            old_versions: OldVersions::default(),
        }
    }

    /// A git tree is large, often in many pods, and charged once to its poll. So such volumes share the room for their
    /// next version, unless a change would hold that for long.
    pub fn configure(&mut self, spec: &Spec) {
        self.may_hard_link = spec.may_hard_link();
        if self.stake.is_none() && spec.is_plain_git() {
            self.stake = Some(self.tenant().stake());
        }
        // The tmpfs must have room left for a version of the largest size. A loan must be repaid, and the clean-up after
        // a `validate` command takes every other version with it.
        let may_overlap = self.stake.is_none() && spec.validate.commands.is_empty();
        let half_the_tmpfs = spec.limit.bytes.0.min(3 * spec.limit.files * INODE);
        self.overlap_limit = if may_overlap { half_the_tmpfs.min(LARGEST_OVERLAP) } else { 0 };
    }

    /// Whether the next update may start while old versions are there. If it then lacks room, remove them and try again.
    pub fn may_overlap(&self) -> bool {
        self.written.as_deref().is_some_and(|files| self.in_use + cost(files) <= self.overlap_limit)
    }

    /// Takes over a volume that is mounted already.
    pub fn resume(root: &Dir, target: &Target, pod: &Pod, tenant: &Arc<Tenant>) -> Result<Self, Error> {
        let mut content = Self::new(target, pod, tenant);
        let in_use = content.measure(root)?;
        content.charge.force(in_use);
        Ok(content)
    }

    /// Makes a tmpfs and fills it, without attaching it anywhere.
    pub fn create(
        context: &Context,
        target: &Target,
        spec: &Spec,
        pod: &Pod,
        files: Arc<Files>,
        tenant: &Arc<Tenant>,
    ) -> Result<(Self, tmpfs::Detached), Error> {
        let mut content = Self::new(target, pod, tenant);
        let directories: u64 = content.mounts.points.iter().map(|point| point.directories().count() as u64 + 1).sum();
        content.configure(spec);
        let versions = if content.stake.is_some() { 1 } else { 2 };
        content.charge.resize(OVERHEAD + versions * cost(&files) + directories * INODE)?;
        content.stake.as_mut().map(|stake| stake.resize(cost(&files))).transpose()?;
        let label = context.labeller.label(pod, target.volume());
        let mount = tmpfs::Detached::new(&tmpfs::Options {
            source: &context.options.location.driver_name,
            // Two versions, and a page for each top-level link whose text is too long for its inode.
            bytes: 2 * spec.limit.bytes.0 + (2 * spec.limit.files + 1) * PAGE,
            inodes: 6 * spec.limit.files + 1024,
            selinux_context: label.as_deref(),
        });
        let mount = mount.map_err(|source| match (label, source.kind()) {
            (Some(label), io::ErrorKind::InvalidInput | io::ErrorKind::PermissionDenied) => {
                Error::Label { label, source }
            }
            _ => Error::io("make a tmpfs")(source),
        })?;
        let root = mount.root().map_err(Error::io("open the volume"))?;
        fs::prepare_root(&root, files.group, &content.mounts.points).map_err(Error::io("prepare the volume"))?;
        content
            .layout(&root, spec.updates)
            .write(&files, Some(&Files::default()))
            .map_err(Error::io("write the volume"))?;
        let is_secret = spec.holds_secrets();
        for path in spec.late_files(&content.mounts, &files) {
            fs::sub_paths::reserve(&root, &path, files.group, is_secret).map_err(Error::io("prepare the volume"))?;
        }
        content.written = Some(files);
        content.settle_charge(&root)?;
        Ok((content, mount))
    }

    pub fn tenant(&self) -> &Arc<Tenant> {
        self.charge.tenant()
    }

    /// If so it keeps these, which the next render may be a revision of, and lets go of older objects' memory.
    pub fn is_current(&mut self, files: &Arc<Files>) -> bool {
        let same = self.written.as_mut().filter(|written| *written == files);
        same.map(|written| written.clone_from(files)).is_some()
    }

    /// The part of the charge that is there for the next version.
    pub fn reserved(&self) -> u64 {
        // Without a stake, or with the loan, it is charged for two versions.
        if self.stake.is_some() && self.loan.is_none() { 0 } else { self.charge.bytes() / 2 }
    }

    /// For a volume that is behind. With a stake only the poll is charged for its files' data, and that may have moved on.
    pub fn release_old_tree(&mut self) {
        if self.stake.is_some() {
            self.written = None;
        }
    }

    /// Waits for the permit for the spare room, if the volume has a stake in that.
    pub fn ask_for_loan(&self) -> Option<impl Future<Output = Loan> + use<>> {
        self.stake.as_ref().map(Stake::borrow)
    }

    /// Until [`Self::repay`].
    pub fn take_loan(&mut self, loan: Loan) {
        loan.pay_out(&mut self.charge);
        self.loan = Some(loan);
    }

    pub fn repay(&mut self) {
        if let Some(loan) = self.loan.take() {
            loan.repay(&mut self.charge, self.in_use + self.index);
        }
    }

    /// If so, this volume may have the rest, in replaced files that a reader holds open.
    pub fn lacks_spare_room(&self) -> bool {
        self.stake.as_ref().is_some_and(Stake::lacks_room)
    }

    /// As [`Self::is_current`], but it reads the volume if it must.
    pub fn holds(&mut self, root: &Dir, updates: Updates, files: &Arc<Files>) -> Result<bool, Error> {
        if self.written.is_none() {
            let unreadable = Error::io("read the volume");
            fs::settle(root).map_err(&unreadable)?;
            if self.layout(root, updates).holds(files).map_err(&unreadable)? {
                self.written = Some(files.clone());
                self.settle_charge(root)?;
            }
        }
        Ok(self.is_current(files))
    }

    /// The room stays until the next write.
    pub fn make_room(&mut self, root: &Dir, files: &Files) -> Result<(), Error> {
        let charged = self.charge.bytes();
        let in_use = self.measure(root)?;
        let mut needed = charged.max(in_use + cost(files));
        if self.loan.is_some() {
            // The spare room goes back whole, so it cannot pay for growth.
            let growth = (size_in_tmpfs(files) + cost_of_index(files)).saturating_sub(in_use + self.index);
            needed = needed.max(charged + growth);
        } else if self.stake.is_some() {
            // All of a tree's volumes want room at the same moment. They leave some for the rest of the namespace.
            self.tenant().has_room(2 * (needed - charged))?;
        }
        Ok(self.charge.resize(needed)?)
    }

    /// The same, whatever the limits say.
    pub fn take_room(&mut self, root: &Dir, files: &Files) -> Result<(), Error> {
        let needed = self.measure(root)? + cost(files);
        self.charge.force(needed.max(self.charge.bytes()));
        Ok(())
    }

    /// What the volume holds. If it must be read, that takes the room for the next version.
    pub fn files(&self, root: &Dir, updates: Updates) -> Result<Arc<Files>, Error> {
        let read = || fs::settle(root).and_then(|()| self.layout(root, updates).read()).map(Arc::new);
        self.written.clone().map_or_else(read, Ok).map_err(Error::io("read the volume"))
    }

    /// Shows `files` in `..next`, until [`Self::remove_other_versions`].
    pub fn stage(&mut self, root: &Dir, files: &Files) -> Result<(), Error> {
        self.make_room(root, files)?;
        fs::atomic::stage(root, files).map_err(Error::io("write ..next"))
    }

    /// Writes `files` if they differ from what is there, and if `may_write` then agrees.
    pub fn update(
        &mut self,
        root: &Dir,
        updates: Updates,
        files: Arc<Files>,
        may_write: impl FnOnce() -> Result<bool, Error>,
    ) -> Result<Change, Error> {
        if self.holds(root, updates, &files)? {
            return Ok(Change::None);
        }
        let charged = self.charge.bytes();
        self.make_room(root, &files)?;
        if !may_write().inspect_err(|_| self.charge.force(charged))? {
            self.charge.force(charged);
            return Ok(Change::HeldBack);
        }
        let before = self.written.take();
        let switched = self.layout(root, updates).switch(&files, before.as_deref());
        self.old_versions.add(switched.map_err(Error::io("write the volume"))?);
        self.written = Some(files);
        if self.old_versions.first_due_at().is_none() {
            self.settle_charge(root)?;
        }
        Ok(Change::Written)
    }

    pub fn remove_due_versions(&mut self, root: Result<Dir, Error>) -> Result<(), Error> {
        let names = self.old_versions.take_due();
        self.tidy(root, |root| names.iter().try_for_each(|name| root.remove(name)))
    }

    pub fn remove_other_versions(&mut self, root: Result<Dir, Error>) -> Result<(), Error> {
        self.tidy(root, fs::settle)
    }

    /// If this fails, the next update tidies the volume.
    fn tidy(&mut self, root: Result<Dir, Error>, remove: impl FnOnce(&Dir) -> io::Result<()>) -> Result<(), Error> {
        let written = self.written.take();
        let root = root?;
        remove(&root).map_err(Error::io("remove a version that is not in use"))?;
        self.written = written;
        self.settle_charge(&root)
    }

    fn layout<'a>(&'a self, root: &'a Dir, updates: Updates) -> Layout<'a> {
        Layout { root, updates, mounts: &self.mounts, may_hard_link: self.may_hard_link }
    }

    /// Asks the kernel, since a removed file still takes memory while a reader has it open.
    fn measure(&mut self, root: &Dir) -> Result<u64, Error> {
        let usage = tmpfs::usage(root).map_err(Error::io("measure the volume"))?;
        self.counted = Some(GaugeShare::of(&METRICS.tmpfs_bytes, usage.bytes));
        self.in_use = OVERHEAD + usage.bytes + usage.inodes * INODE;
        Ok(self.in_use)
    }

    /// Fits the charge and the stake to what is written. Room for the next version stays reserved in one or the
    /// other, so that an edit of the same size always fits.
    pub fn settle_charge(&mut self, root: &Dir) -> Result<(), Error> {
        let in_use = self.measure(root)?;
        let written = self.written.as_deref();
        self.index = written.map_or(self.index, cost_of_index);
        // After a failed write the files are not known, and the room for the next version stays as it was.
        let kept = self.charge.bytes().saturating_sub(in_use);
        let beside = if self.stake.is_some() { self.index } else { written.map_or(kept, cost) };
        // Where the budget has no room for more, the volume and the spare room each keep what they had.
        if self.loan.is_some() || self.charge.resize(in_use + beside).is_err() {
            self.charge.force(in_use.max(self.charge.bytes()));
        }
        if let Some(stake) = &mut self.stake {
            let _ = stake.resize(written.map_or(stake.bytes(), cost));
        }
        Ok(())
    }
}
