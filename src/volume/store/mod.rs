//! What outlives the process: a record of each volume on disk, and its tokens and its state on a tmpfs.
//!
//! Nothing is synced. A record matters only while its mount stands, and no mount outlives the page cache.

mod migration;
mod own_files;
mod state;

use std::{
    collections::{BTreeSet, HashMap},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};
pub use state::{InitMark, Refusal, ReloadMark, VolumeState};

use super::Target;
use crate::{
    cluster::Tokens,
    fs::{Dir, Rights, found, tally, tmpfs},
    projection::Attributes,
};

/// Raise it only for a change that an older driver would misread, and keep reading every lower one.
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    version: u32,
    pub volume_id: String,
    /// The user's own, which the pod's spec shows anyway.
    pub attributes: Attributes,
}

impl Record {
    pub fn new(volume_id: String, attributes: Attributes) -> Self {
        Self { version: VERSION, volume_id, attributes }
    }
}

/// What is known of a mounted volume at start.
#[derive(Default)]
pub struct Stored {
    pub record: Option<Record>,
    pub tokens: Tokens,
    pub state: VolumeState,
}

/// How often the driver died while it worked on a volume.
#[derive(Clone, Copy)]
pub struct Deaths {
    pub count: u64,
    pub last_at: SystemTime,
}

/// Of a file that is replaced whole, and of the draft that is renamed to it.
struct Extensions {
    name: &'static str,
    draft: &'static str,
}

const JSON: Extensions = Extensions { name: "json", draft: "draft" };
const STATE: Extensions = Extensions { name: "state", draft: "state-draft" };
/// The room on the tokens' tmpfs for all but volumes' own files, which the budget bounds.
const TOKENS_BYTES: u64 = 256 << 20;
/// The extension of the count of deaths. It lies beside the tokens, and outlives a publish that was cut short.
const DEATHS: &str = ".deaths";

pub struct Store {
    records: Dir,
    tokens: Dir,
    tokens_path: PathBuf,
}

impl Store {
    pub fn open(dir: &Path, driver: &str, node_budget: u64) -> io::Result<Self> {
        let bytes = TOKENS_BYTES.saturating_add(node_budget);
        let records = dir.join("volumes");
        let tokens_path = dir.join("tokens");
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&records)?;
        if tmpfs::open(&tokens_path)?.is_none() {
            let source = &format!("{driver}-tokens");
            tmpfs::Detached::new(&tmpfs::Options { source, bytes, inodes: 1 << 17, selinux_context: None })?
                .attach(&tokens_path)?;
        }
        let tokens = tmpfs::open(&tokens_path)?.ok_or(io::ErrorKind::NotFound)?;
        if let Err(error) = tmpfs::grow(&tokens, bytes) {
            tracing::warn!(%error, "cannot enlarge the tokens' tmpfs; large volumes may lack room for a first trial");
        }
        Ok(Self { records: Dir::open(&records)?, tokens, tokens_path })
    }

    /// Forgets all deaths, since the next driver may be another release or have more memory.
    /// With no volume left, takes the tokens' mount away too, so that an uninstall leaves none.
    pub fn close(&self) -> io::Result<()> {
        self.death_files()?.iter().try_for_each(|name| tally::write(&self.tokens, name, 0))?;
        if self.records.entries()?.is_empty() && self.tokens.entries()?.is_empty() {
            tmpfs::remove(&self.tokens_path)?;
        }
        Ok(())
    }

    /// Every volume that something is stored for.
    pub fn targets(&self, root: &Path) -> io::Result<BTreeSet<Target>> {
        let names = self.records.entries()?.into_iter().chain(self.tokens.entries()?);
        Ok(names.filter_map(|(name, _)| Target::from_stem(root, name.to_str()?.split('.').next()?)).collect())
    }

    pub fn save_record(&self, target: &Target, record: &Record) -> io::Result<()> {
        save(&self.records, target, JSON, &serde_json::to_vec(record)?)
    }

    pub fn save_tokens(&self, target: &Target, tokens: &Tokens) -> io::Result<()> {
        save(&self.tokens, target, JSON, tokens.to_json().as_bytes())
    }

    /// It goes beside the tokens, where no disk sees it and a full one cannot keep it from being made.
    pub fn save_state(&self, target: &Target, state: &VolumeState) -> io::Result<()> {
        if *state == VolumeState::default() {
            return self.tokens.remove(name(target, STATE.name));
        }
        save(&self.tokens, target, STATE, &state.encode()?)
    }

    /// If it cannot be understood, a reload may be owed.
    fn load_state(&self, target: &Target) -> io::Result<VolumeState> {
        let owing = || VolumeState { reload: Some(ReloadMark::default()), ..VolumeState::default() };
        let decode =
            |json: &[u8]| VolumeState::decode(json).or_else(|| unreadable(STATE.name)).or_else(|| Some(owing()));
        Ok(self.read(target, STATE.name, decode)?.unwrap_or_default())
    }

    /// Does not block.
    pub fn set_deaths(&self, target: &Target, count: u64) -> io::Result<()> {
        tally::write(&self.tokens, &(target.stem() + DEATHS), count)
    }

    pub fn load_deaths(&self, root: &Path) -> io::Result<HashMap<Target, Deaths>> {
        let mut deaths = HashMap::new();
        for name in self.death_files()? {
            let (count, last_at) = tally::read(&self.tokens, &name)?;
            let target = Target::from_stem(root, name.trim_end_matches(DEATHS));
            deaths.extend(target.map(|target| (target, Deaths { count: count.max(1), last_at })));
        }
        Ok(deaths)
    }

    fn death_files(&self) -> io::Result<Vec<String>> {
        let names = self.tokens.entries()?.into_iter().filter_map(|(name, _)| name.into_string().ok());
        Ok(names.filter(|name| name.ends_with(DEATHS)).collect())
    }

    pub fn load(&self, target: &Target) -> io::Result<Stored> {
        self.migrate(target)?;
        Ok(Stored {
            record: self
                .record(target)
                .inspect_err(|error| tracing::warn!(%error, "cannot read the volume's record"))
                .ok(),
            tokens: self.read(target, JSON.name, Tokens::from_json)?.unwrap_or_default(),
            state: self.load_state(target)?,
        })
    }

    /// A file beside the tokens. `None` if it is not there, or makes no sense.
    fn read<T>(&self, target: &Target, extension: &str, decode: impl Fn(&[u8]) -> Option<T>) -> io::Result<Option<T>> {
        let bytes = found(self.tokens.read(&name(target, extension)))?;
        Ok(bytes.and_then(|bytes| decode(&bytes).or_else(|| unreadable(extension))))
    }

    fn record(&self, target: &Target) -> io::Result<Record> {
        let record: Record = serde_json::from_slice(&self.records.read(&name(target, JSON.name))?)?;
        if record.version > VERSION {
            return Err(io::Error::other(format!(
                "it has version {}, and this driver reads up to {VERSION}",
                record.version
            )));
        }
        Ok(record)
    }

    /// Unmounts, and only then forgets, so that a crash in between leaves a trace to clean up by.
    pub fn remove_volume(&self, target: &Target) -> io::Result<()> {
        tmpfs::remove(target.path())?;
        self.remove_old(target)?;
        self.remove_own_files(target)?;
        for extension in [JSON, STATE].iter().flat_map(|each| [each.name, each.draft]) {
            self.tokens.remove(name(target, extension))?;
        }
        self.records.remove(name(target, JSON.name))?;
        self.records.remove(name(target, JSON.draft))
    }
}

/// The parser's own message is left out, since it could quote a token.
fn unreadable<T>(extension: &str) -> Option<T> {
    tracing::warn!(extension, "cannot understand a stored file under tokens/; going on without what it held");
    None
}

fn name(target: &Target, extension: &str) -> String {
    format!("{}.{extension}", target.stem())
}

fn save(dir: &Dir, target: &Target, extensions: Extensions, data: &[u8]) -> io::Result<()> {
    let draft = name(target, extensions.draft);
    dir.remove(&draft)?;
    dir.create(&draft, data, Rights::PRIVATE)?;
    dir.rename(&draft, dir, &name(target, extensions.name))
}
