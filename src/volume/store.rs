//! What outlives the process: a record of each volume on disk, and its tokens on a tmpfs.
//!
//! Nothing is synced. A record matters only while its mount stands, and no mount outlives the page cache.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Target, rollout::StoredCopy};
use crate::{
    cluster::Tokens,
    container::Uptime,
    fs::{Dir, Rights, found, tally, tmpfs},
    model::SourceVersion,
    projection::{Attributes, Digest, Member, Members},
    rollout::Ledger,
};

/// Raise it only for a change that an older driver would misread, and keep reading every lower one.
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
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
pub(super) struct Stored {
    pub record: Option<Record>,
    pub tokens: Tokens,
    pub carried: Carried,
}

/// What a follower needs to go on where the last driver's stopped.
#[derive(Default)]
pub(super) struct Carried {
    pub members: Members,
    pub reload_mark: Option<ReloadMark>,
    pub refusal: Option<Refusal>,
    /// What a volume with `stagger` held before.
    pub earlier: Vec<Digest>,
    /// The pod's, which is stored with the first of its volumes that have `rollout`.
    pub ledger: Option<Ledger>,
    pub good_copy: Option<StoredCopy>,
    pub init_mark: Option<InitMark>,
}

/// What a volume held before a write, if only init containers mount it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct InitMark {
    pub digest: Digest,
    pub held_until: jiff::Timestamp,
}

/// It is there while a reload is owed. An empty file is the default.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ReloadMark {
    /// `None` until the files are in place.
    pub written_at: Option<Uptime>,
    /// Set once the container has ended on the reload.
    pub fatal: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_rollback: bool,
}

/// The content that `validate` last refused, or that may not be let in unchecked.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Refusal {
    pub digest: Digest,
    pub sources: Vec<SourceVersion>,
    pub why: String,
    /// Empty after a verdict. Otherwise the containers whose commands the content may have hung or ended.
    #[serde(default)]
    pub suspects: BTreeSet<String>,
}

impl Refusal {
    pub fn is_verdict(&self) -> bool {
        self.suspects.is_empty()
    }
}

/// How often the driver died while it worked on a volume.
#[derive(Clone, Copy)]
pub(super) struct Deaths {
    pub count: u64,
    pub last_at: SystemTime,
}

/// Of a file that is replaced whole, and of the draft that is renamed to it.
struct Extensions {
    name: &'static str,
    draft: &'static str,
}

const JSON: Extensions = Extensions { name: "json", draft: "draft" };
const MEMBERS: Extensions = Extensions { name: "members", draft: "members-draft" };
const RELOAD: Extensions = Extensions { name: "reload", draft: "reload-draft" };
const REFUSAL: Extensions = Extensions { name: "refusal", draft: "refusal-draft" };
const EARLIER: Extensions = Extensions { name: "earlier", draft: "earlier-draft" };
const LEDGER: Extensions = Extensions { name: "ledger", draft: "ledger-draft" };
const INIT: Extensions = Extensions { name: "init", draft: "init-draft" };
const GOOD_COPY: Extensions = Extensions { name: "good", draft: "good-draft" };
/// The room on the tokens' tmpfs for all but the copies of good content, which the budget bounds.
const TOKENS_BYTES: u64 = 256 << 20;
/// The extension of the count of deaths. It lies beside the tokens, and outlives a publish that was cut short.
const DEATHS: &str = ".deaths";

pub(super) struct Store {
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
            tracing::warn!(%error, "cannot enlarge the tokens' tmpfs; large volumes may lack room for a rollout");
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

    /// Call it before their files are written, so that no crash leaves files whose objects are not known.
    pub fn save_members(&self, target: &Target, members: &Members) -> io::Result<()> {
        let bytes: Vec<u8> = members.iter().flat_map(|member| member.0).collect();
        save(&self.tokens, target, MEMBERS, &bytes)
    }

    pub fn set_reload_mark(&self, target: &Target, mark: Option<&ReloadMark>) -> io::Result<()> {
        self.set(target, RELOAD, mark)
    }

    pub fn set_refusal(&self, target: &Target, refusal: Option<&Refusal>) -> io::Result<()> {
        self.set(target, REFUSAL, refusal)
    }

    pub fn save_earlier(&self, target: &Target, earlier: &[Digest]) -> io::Result<()> {
        save(&self.tokens, target, EARLIER, earlier.as_flattened())
    }

    pub fn save_ledger(&self, target: &Target, ledger: &Ledger) -> io::Result<()> {
        self.set(target, LEDGER, Some(ledger))
    }

    pub fn save_init_mark(&self, target: &Target, mark: &InitMark) -> io::Result<()> {
        self.set(target, INIT, Some(mark))
    }

    pub fn set_good_copy(&self, target: &Target, data: Option<&[u8]>) -> io::Result<()> {
        let outcome = match data {
            Some(data) => save(&self.tokens, target, GOOD_COPY, data),
            None => self.tokens.remove(name(target, GOOD_COPY.name)),
        };
        // A large draft would take room that nobody is charged for.
        outcome.and(self.tokens.remove(name(target, GOOD_COPY.draft)))
    }

    pub fn good_copy(&self, target: &Target) -> io::Result<Vec<u8>> {
        self.tokens.read(&name(target, GOOD_COPY.name))
    }

    /// It goes beside the tokens, where no disk sees it and a full one cannot keep it from being made.
    fn set(&self, target: &Target, extensions: Extensions, value: Option<&impl Serialize>) -> io::Result<()> {
        match value {
            Some(value) => save(&self.tokens, target, extensions, &serde_json::to_vec(value)?),
            None => self.tokens.remove(name(target, extensions.name)),
        }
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
        self.tokens.remove(name(target, GOOD_COPY.draft))?;
        let good_copy = match found(self.tokens.read_start(&name(target, GOOD_COPY.name))) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => unreadable(GOOD_COPY.name),
            start => start?,
        };
        let reload_mark = self.read(target, RELOAD, |json| {
            // Whatever it says, a reload is owed.
            let mark = if json.is_empty() { None } else { from_json(json).or_else(|| unreadable(RELOAD.name)) };
            Some(mark.unwrap_or_default())
        });
        Ok(Stored {
            record: self
                .record(target)
                .inspect_err(|error| tracing::warn!(%error, "cannot read the volume's record"))
                .ok(),
            tokens: self.read(target, JSON, Tokens::from_json)?.unwrap_or_default(),
            carried: Carried {
                members: self.read(target, MEMBERS, chunks)?.into_iter().flatten().map(Member).collect(),
                reload_mark: reload_mark?,
                refusal: self.read(target, REFUSAL, from_json)?,
                earlier: self.read(target, EARLIER, chunks)?.unwrap_or_default(),
                ledger: self.read(target, LEDGER, from_json)?,
                init_mark: self.read(target, INIT, from_json)?,
                good_copy: good_copy.map(|(digest, bytes)| StoredCopy { digest, bytes }),
            },
        })
    }

    /// A file beside the tokens. `None` if it is not there, or makes no sense.
    fn read<T>(&self, target: &Target, kind: Extensions, decode: fn(&[u8]) -> Option<T>) -> io::Result<Option<T>> {
        let bytes = found(self.tokens.read(&name(target, kind.name)))?;
        Ok(bytes.and_then(|bytes| decode(&bytes).or_else(|| unreadable(kind.name))))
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
        let beside_tokens = [JSON, MEMBERS, RELOAD, REFUSAL, EARLIER, LEDGER, INIT, GOOD_COPY];
        for extension in beside_tokens.iter().flat_map(|each| [each.name, each.draft]) {
            self.tokens.remove(name(target, extension))?;
        }
        self.records.remove(name(target, JSON.name))?;
        self.records.remove(name(target, JSON.draft))
    }
}

fn from_json<T: DeserializeOwned>(json: &[u8]) -> Option<T> {
    serde_json::from_slice(json).ok()
}

fn chunks<const N: usize>(bytes: &[u8]) -> Option<Vec<[u8; N]>> {
    let (chunks, rest) = bytes.as_chunks();
    rest.is_empty().then(|| chunks.to_vec())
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
