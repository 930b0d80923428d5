//! Bounds on one render's time and memory. Work is counted before it is done, so a render stops at its first excess.

use super::{RenderError, VolumeLimit};

/// A step is about 50 ns of work: a lookup in a map, or a few bytes of a path.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Effort {
    pub steps: u64,
    /// What the render allocates. The objects' own data is shared, and not counted.
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    Time,
    Memory,
}

impl Effort {
    /// About a millisecond.
    pub const QUICK: Self = Self { steps: 20_000, bytes: 256 << 10 };

    /// Enough for a volume and its templates' inputs, each at the limit with the longest paths.
    pub fn allowed(limit: &VolumeLimit) -> Self {
        Self {
            steps: 2_000_000 + limit.files.saturating_mul(2000).min(1 << 50) + limit.bytes.0 / 2,
            bytes: (16 << 20) + limit.files.saturating_mul(20 << 10).min(1 << 50) + 2 * limit.bytes.0,
        }
    }

    pub fn is_quick(self) -> bool {
        self.fits(Self::QUICK)
    }

    pub(super) fn fits(self, allowed: Self) -> bool {
        self.steps <= allowed.steps && self.bytes <= allowed.bytes
    }

    pub(super) fn steps(steps: usize) -> Self {
        Self { steps: steps as u64, bytes: 0 }
    }

    /// To make text of this length, character by character.
    pub(super) fn text(bytes: usize) -> Self {
        Self { steps: 4 + bytes as u64 / 4, bytes: bytes as u64 }
    }

    /// To make a path of this length, and to keep it in a few maps with its file.
    pub(super) fn path(bytes: usize) -> Self {
        Self { steps: 20 + bytes as u64 / 8, bytes: 320 + bytes as u64 }
    }

    /// To keep a directory's path.
    pub(super) fn directory(bytes: usize) -> Self {
        Self { steps: 8 + bytes as u64 / 32, bytes: 64 + bytes as u64 }
    }
}

pub(super) struct Meter {
    allowed: Effort,
    pub used: Effort,
    /// The most memory that was in use at one time.
    pub peak_bytes: u64,
}

impl Meter {
    pub fn new(allowed: Effort) -> Self {
        Self { allowed, used: Effort::default(), peak_bytes: 0 }
    }

    pub fn spend(&mut self, more: Effort) -> Result<(), RenderError> {
        self.used.steps += more.steps;
        self.used.bytes += more.bytes;
        self.peak_bytes = self.peak_bytes.max(self.used.bytes);
        if self.used.steps > self.allowed.steps {
            Err(RenderError::Excessive(Resource::Time))
        } else if self.used.bytes > self.allowed.bytes {
            Err(RenderError::Excessive(Resource::Memory))
        } else {
            Ok(())
        }
    }

    pub fn free(&mut self, bytes: u64) {
        self.used.bytes -= bytes;
    }
}
