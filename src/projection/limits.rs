//! Bounds on what one volume may ask for.

use std::{fmt, str::FromStr};

use super::{Footprint, quantity::Quantity};

/// A number of bytes, written as Kubernetes writes quantities.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = text.parse::<Quantity>()?.units();
        // Far above any node, and low enough that sums and multiples cannot overflow.
        u64::try_from(bytes).ok().filter(|&bytes| bytes <= 1 << 50).map(Self).ok_or_else(|| "too large".into())
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let whole = |&(shift, _): &(u32, &str)| self.0 > 0 && self.0.trailing_zeros() >= shift;
        let (shift, unit) = [(30, "Gi"), (20, "Mi"), (10, "Ki")].into_iter().find(whole).unwrap_or((0, ""));
        write!(f, "{}{unit}", self.0 >> shift)
    }
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Limits of one volume")]
pub struct Limits {
    /// Size of all attributes together
    #[arg(long, value_name = "SIZE", default_value_t = Self::DEFAULT.max_attribute_bytes)]
    pub max_attribute_bytes: Size,
    /// Nesting of the YAML in an attribute
    #[arg(long, value_name = "N", default_value_t = Self::DEFAULT.max_depth)]
    pub max_depth: usize,
    /// Sources, and likewise the objects, selections, templates and repositories that they use
    #[arg(long, value_name = "N", default_value_t = Self::DEFAULT.max_sources)]
    pub max_sources: usize,
    /// Files, and likewise directories
    #[arg(long, value_name = "N", default_value_t = Self::DEFAULT.max_files)]
    pub max_files: u64,
    /// Size of the files, each counted in whole pages
    #[arg(long, value_name = "SIZE", default_value_t = Self::DEFAULT.max_volume_bytes)]
    pub max_volume_bytes: Size,
    /// Files, in a volume with a gitRepo source
    #[arg(long, value_name = "N", default_value_t = Self::DEFAULT.max_git_files)]
    pub max_git_files: u64,
    /// Size of the files, in a volume with a gitRepo source; also of one fetch
    #[arg(long, value_name = "SIZE", default_value_t = Self::DEFAULT.max_git_bytes)]
    pub max_git_bytes: Size,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        max_attribute_bytes: Size(256 << 10),
        max_depth: 32,
        max_sources: 256,
        max_files: 10_000,
        max_volume_bytes: Size(64 << 20),
        max_git_files: 50_000,
        max_git_bytes: Size(256 << 20),
    };

    pub fn git_volume(&self) -> VolumeLimit {
        VolumeLimit {
            files: self.max_git_files,
            bytes: self.max_git_bytes,
            flags: ["--max-git-files", "--max-git-bytes"],
        }
    }

    pub(super) fn volume(&self) -> VolumeLimit {
        VolumeLimit {
            files: self.max_files,
            bytes: self.max_volume_bytes,
            flags: ["--max-files", "--max-volume-bytes"],
        }
    }
}

/// How much one version of a volume may hold.
#[derive(Clone, Copy, Debug)]
pub struct VolumeLimit {
    pub files: u64,
    pub bytes: Size,
    flags: [&'static str; 2],
}

impl VolumeLimit {
    pub fn check(&self, footprint: Footprint) -> Result<(), String> {
        let [files_flag, bytes_flag] = self.flags;
        if footprint.files > self.files {
            Err(format!("more than {} files ({files_flag})", self.files))
        } else if footprint.directories > self.files {
            Err(format!("more than {} directories ({files_flag})", self.files))
        } else if footprint.bytes > self.bytes.0 {
            Err(format!("more than {}B ({bytes_flag})", self.bytes))
        } else {
            Ok(())
        }
    }
}
