//! Git's protocol, in version 2 where the server has it and otherwise in version 0: find a commit, and get it without history.

use std::io;

use gix_packetline::blocking_io::encode;

use super::{DownloadRequest, Error, GitFault, ID_BYTES, link::Link};

/// What a fetch in version 0 asks for, as far as the server offers it. Azure DevOps refuses one without `multi_ack`.
const WISHES: [&str; 6] = ["multi_ack_detailed", "multi_ack", "side-band-64k", "side-band", "ofs-delta", "no-progress"];

pub(super) struct Remote<'a> {
    link: Link<'a>,
    offer: Offer,
    revision: Revision<'a>,
}

/// What the server has advertised.
#[derive(Default)]
struct Offer {
    is_version_2: bool,
    is_sha_256: bool,
    can_filter: bool,
    /// These three are for version 0.
    is_shallow: bool,
    has_thin_packs: bool,
    granted: Vec<&'static str>,
}

/// A revision, and the refs that may be meant by it. As in git, a tag outranks a branch of its name.
struct Revision<'a> {
    text: &'a str,
    names: [String; 3],
    ids: [Option<String>; 3],
}

fn is_id(text: &str) -> bool {
    text.len() == 2 * ID_BYTES && text.chars().all(|c| c.is_ascii_hexdigit())
}

impl<'a> Revision<'a> {
    fn new(text: &'a str) -> Self {
        Self {
            text,
            names: ["", "refs/tags/", "refs/heads/"].map(|prefix| format!("{prefix}{text}")),
            ids: [None, None, None],
        }
    }

    fn note(&mut self, line: &str) {
        if let Some((id, listed)) = line.trim_end().split_once(' ').filter(|(id, _)| is_id(id))
            && let Some(rank) = self.names.iter().position(|name| name == listed)
        {
            self.ids[rank].get_or_insert_with(|| id.to_owned());
        }
    }
}

impl<'a> Remote<'a> {
    pub fn open(request: &'a DownloadRequest) -> Result<Self, Error> {
        let link = Link::open(request)?;
        let mut remote = Self { link, offer: Offer::default(), revision: Revision::new(&request.revision) };
        let mut line = remote.link.line()?;
        // Over HTTP it may start with a section that only names the service.
        if line.as_ref().is_some_and(|line| line.starts_with(b"# service=")) {
            remote.link.line()?;
            line = remote.link.line()?;
        }
        while let Some(text) = line {
            remote.note(String::from_utf8_lossy(&text).trim_end());
            line = remote.link.line()?;
        }
        if remote.offer.is_sha_256 {
            return Err(Error::new(GitFault::Unexpected, "the repository uses SHA-256; only SHA-1 is supported"));
        }
        Ok(remote)
    }

    /// One line of the advertisement. In version 0 those are the refs, and the first has the capabilities after a NUL.
    fn note(&mut self, line: &str) {
        let offer = &mut self.offer;
        let (line, capabilities) = line.split_once('\0').unwrap_or((line, ""));
        let has = |name: &str| capabilities.split(' ').any(|each| each == name);
        offer.is_version_2 |= line == "version 2";
        offer.is_sha_256 |= line == "object-format=sha256" || has("object-format=sha256");
        offer.can_filter |=
            line.strip_prefix("fetch=").is_some_and(|features| features.split(' ').any(|each| each == "filter"));
        if !capabilities.is_empty() {
            offer.is_shallow = has("shallow");
            offer.has_thin_packs = has("thin-pack");
            offer.granted = WISHES.into_iter().filter(|name| has(name)).collect();
            offer.granted.retain(|name| *name != "side-band" || !has("side-band-64k"));
        }
        self.revision.note(line);
    }

    /// Whether it can send a commit without its files' data, and then just some of that.
    pub fn can_filter(&self) -> bool {
        self.offer.can_filter
    }

    fn send(&mut self, write: impl FnOnce(&mut Vec<u8>) -> io::Result<usize>) -> Result<(), Error> {
        let mut request = Vec::new();
        write(&mut request).map_err(Error::garbled)?;
        self.link.send(request)
    }

    fn command(&mut self, name: &str, arguments: impl IntoIterator<Item = String>) -> Result<(), Error> {
        self.send(|request| {
            encode::text_to_write(format!("command={name}").as_bytes(), &mut *request)?;
            encode::delim_to_write(&mut *request)?;
            for argument in arguments {
                encode::text_to_write(argument.as_bytes(), &mut *request)?;
            }
            encode::flush_to_write(request)
        })
    }

    /// The id of a commit, or of an annotated tag.
    pub fn resolve(&mut self) -> Result<String, Error> {
        let revision = self.revision.text;
        if is_id(revision) {
            return Ok(revision.to_ascii_lowercase());
        }
        if self.offer.is_version_2 {
            self.command("ls-refs", self.revision.names.each_ref().map(|name| format!("ref-prefix {name}")))?;
            while let Some(line) = self.link.line()? {
                self.revision.note(&String::from_utf8_lossy(&line));
            }
        }
        let absent = format!("there is no revision {revision:?}; give a branch, a tag or a commit's full id");
        self.revision.ids.iter().flatten().next().cloned().ok_or(Error::new(GitFault::NotFound, absent))
    }

    /// Gives `take` a pack with that one commit, part by part.
    ///
    /// The pack leaves out what the `held` commit has, and may have deltas on that. Git does so only for a thin pack.
    pub fn fetch_commit(&mut self, id: &str, without_blobs: bool, held: Option<&str>, take: Take) -> Result<(), Error> {
        if !self.offer.is_version_2 {
            return self.fetch_in_version_0(id, held.filter(|_| self.offer.is_shallow), take);
        }
        let mut arguments = vec![format!("want {id}"), "deepen 1".into()];
        arguments.extend(without_blobs.then(|| "filter blob:none".into()));
        if let Some(held) = held {
            arguments.extend([format!("shallow {held}"), format!("have {held}"), "thin-pack".into()]);
        }
        self.fetch(arguments.into_iter(), take)
    }

    /// The same for these objects alone, whose ids are in binary.
    pub fn fetch_blobs(&mut self, ids: &[u8], take: Take) -> Result<(), Error> {
        let want = |id: &[u8; ID_BYTES]| format!("want {}", gix_hash::ObjectId::from(*id));
        self.fetch(ids.as_chunks().0.iter().map(want), take)
    }

    fn fetch(&mut self, arguments: impl Iterator<Item = String>, take: Take) -> Result<(), Error> {
        self.command("fetch", arguments.chain(["ofs-delta", "no-progress", "done"].map(String::from)))?;
        while self.link.line()?.ok_or_else(|| Error::garbled(()))?.trim_ascii_end() != b"packfile" {}
        self.read_channels(take)
    }

    fn fetch_in_version_0(&mut self, id: &str, held: Option<&str>, take: Take) -> Result<(), Error> {
        let mut wishes = self.offer.granted.clone();
        wishes.extend((self.offer.has_thin_packs && held.is_some()).then_some("thin-pack"));
        let want = format!("want {id} {}", wishes.join(" "));
        let is_shallow = self.offer.is_shallow;
        self.send(|request| {
            encode::text_to_write(want.trim_end().as_bytes(), &mut *request)?;
            if let Some(held) = held {
                encode::text_to_write(format!("shallow {held}").as_bytes(), &mut *request)?;
            }
            if is_shallow {
                encode::text_to_write(b"deepen 1", &mut *request)?;
            }
            encode::flush_to_write(&mut *request)?;
            if let Some(held) = held {
                encode::text_to_write(format!("have {held}").as_bytes(), &mut *request)?;
            }
            encode::text_to_write(b"done", request)
        })?;
        while is_shallow && self.link.line()?.is_some() {}
        // It says whether we have a commit in common. Only its last line has no third word, such as "common".
        while self.link.line()?.is_some_and(|line| line.trim_ascii_end().split(|&byte| byte == b' ').count() > 2) {}
        if self.offer.granted.iter().any(|name| name.starts_with("side-band")) {
            return self.read_channels(take);
        }
        loop {
            match &self.link.read(32 << 10)?[..] {
                [] => return Ok(()),
                data => take(data)?,
            }
        }
    }

    /// Each line of the pack starts with its channel: 1 is data, and 3 the server giving up.
    fn read_channels(&mut self, take: Take) -> Result<(), Error> {
        while let Some(line) = self.link.line()? {
            match &line[..] {
                [1, data @ ..] => take(data)?,
                [3, ..] => {
                    return Err(Error::new(GitFault::Unavailable, "the server gave up on the fetch; see its log"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn close(self) {
        self.link.close();
    }
}

type Take<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), Error>;
