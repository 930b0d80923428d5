//! `gitRepo`: the files of one commit.

use std::time::Duration;

use super::{Access, Source};
use crate::{
    model::{FilePath, Kind, MAX_PATH_BYTES, Pod, RepositoryUrl, duration, names, quote},
    projection::{
        Answer, Ask, BasicAuth, Effort, Fetch, Inputs, Needs, Planned, RenderError, SshLogin, TreeEntry,
        field::{Field, SpecError},
        output::{Entry, Output},
        reference::KeyRef,
    },
};

/// Holds the commit's id, beside its files.
const REVISION_FILE: &str = ".revision";

#[derive(Debug)]
struct Git {
    url: RepositoryUrl,
    revision: String,
    /// `None` is the volume's root.
    directory: Option<FilePath>,
    subdirectory: Option<FilePath>,
    interval: Duration,
    auth: Option<BasicAuth>,
    ca_bundle: Option<KeyRef>,
    ssh: Option<Ssh>,
}

#[derive(Debug)]
struct Ssh {
    private_key: KeyRef,
    known_hosts: KeyRef,
}

impl Ssh {
    /// Without `knownHosts`, those are in the key's own Secret.
    fn parse(field: &Field) -> Result<Self, SpecError> {
        let fields = field.fields(&["secret", "key", "knownHosts"])?;
        let name = fields.require("secret")?.read(names::object)?;
        let in_secret = |key: String| KeyRef { kind: Kind::Secret, name: name.clone(), key };
        let key = fields.optional("key", |key| key.read(names::key))?;
        let known_hosts = fields.optional("knownHosts", |hosts| KeyRef::parse(hosts, "known_hosts"))?;
        Ok(Self {
            private_key: in_secret(key.unwrap_or_else(|| "ssh-privatekey".into())),
            known_hosts: known_hosts.unwrap_or_else(|| in_secret("known_hosts".into())),
        })
    }

    fn login(&self, inputs: &Inputs) -> Result<SshLogin, RenderError> {
        Ok(SshLogin { private_key: self.private_key.value(inputs)?, known_hosts: self.known_hosts.value(inputs)? })
    }
}

pub fn parse(field: &Field) -> Result<Box<dyn Source>, SpecError> {
    let fields = field.fields(&[
        "repository",
        "revision",
        "directory",
        "subdirectory",
        "interval",
        "basicAuth",
        "caBundle",
        "ssh",
    ])?;
    let read_url = |text: &str| {
        let url: RepositoryUrl = text.parse()?;
        // Standing alone, a user is often a token.
        if RepositoryUrl::has_http_user(text) && fields.get("basicAuth").is_none() {
            return Err("must not hold a user or token; remove it, or put it in a Secret and name that in basicAuth");
        }
        Ok(url)
    };
    let url = fields.require("repository")?.read(read_url)?;
    let (protocol, foreign): (_, &[_]) =
        if url.ssh().is_some() { ("an SSH", &["basicAuth", "caBundle"]) } else { ("an HTTP", &["ssh"]) };
    if let Some(field) = foreign.iter().find_map(|name| fields.get(name)) {
        return Err(field.error(format!("does not go with {protocol} URL; remove it, or change the repository")));
    }
    if url.ssh().is_some() && fields.get("ssh").is_none() {
        return Err(field.error("an SSH URL needs \"ssh\", such as {secret: git, knownHosts: {configMap: hosts}}"));
    }
    let or_root = |text: &str| (!matches!(text, "" | "." | "./")).then(|| text.parse()).transpose();
    let interval = |text| {
        duration(text).and_then(|time| if time.as_secs() > 0 { Ok(time) } else { Err("must be at least 1s".into()) })
    };
    Ok(Box::new(Git {
        revision: fields.optional("revision", |field| field.read(revision))?.unwrap_or_else(|| "HEAD".into()),
        directory: match fields.get("directory") {
            Some(directory) => directory.read(or_root)?,
            None => or_root(&url.short_name()).map_err(|error| field.error(error))?,
        },
        subdirectory: fields.optional("subdirectory", |field| field.read(or_root))?.flatten(),
        interval: fields.optional("interval", |field| field.read(interval))?.unwrap_or(Duration::from_secs(30)),
        auth: fields.optional("basicAuth", BasicAuth::parse)?,
        ca_bundle: fields.optional("caBundle", |field| KeyRef::parse(field, "ca.crt"))?,
        ssh: fields.optional("ssh", Ssh::parse)?,
        url,
    }))
}

fn revision(text: &str) -> Result<String, String> {
    let valid = (1..=255).contains(&text.len()) && !text.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c));
    if valid { Ok(text.into()) } else { Err(format!("{} is not a branch, a tag or a commit's full id", quote(text))) }
}

/// Whether a link cannot lead out of the tree, even by way of other links.
///
/// Its `..` elements must all come first, where they climb real directories. The rest then only
/// descends, and every link on the way keeps to the same rule.
fn stays_inside(link: &FilePath, target: &[u8]) -> bool {
    if !(1..MAX_PATH_BYTES).contains(&target.len()) {
        return false;
    }
    let elements: Vec<_> =
        target.split(|&byte| byte == b'/').filter(|element| !matches!(*element, b"" | b".")).collect();
    let climbs = elements.iter().take_while(|element| **element == b"..").count();
    !target.starts_with(b"/")
        && !target.contains(&0)
        && climbs <= link.directories().count()
        && !elements[climbs..].contains(&&b".."[..])
}

impl Git {
    /// An error is why the entry is skipped.
    fn entry(&self, TreeEntry { path, data, is_executable, is_link, .. }: &TreeEntry) -> Result<Entry, String> {
        let path: FilePath = str::from_utf8(path).map_err(|_| "a file's name is not UTF-8")?.parse()?;
        if path.as_str().split('/').any(|name| name.eq_ignore_ascii_case(".git")) || path.first() == REVISION_FILE {
            return Err(format!("the name of {path} is reserved"));
        }
        if *is_link && !stays_inside(&path, data) {
            return Err(format!("the link {path} could lead out of the tree"));
        }
        let access = Access { is_executable: *is_executable, is_link: *is_link, ..Access::default() };
        Ok(Entry { path: path.under(self.directory.as_ref())?, data: data.clone(), access, secret: false })
    }
}

impl Source for Git {
    fn needs(&self, pod: &Pod, needs: &mut Needs) {
        needs.asks.push(Planned::Git { url: self.url.clone(), revision: self.revision.clone() });
        if needs.omits_credentials {
            return;
        }
        needs.objects.extend(self.auth.as_ref().map(|auth| auth.query(pod)));
        needs.objects.extend(self.ca_bundle.as_ref().map(|bundle| bundle.query(pod)));
        needs.objects.extend(self.ssh.iter().flat_map(|ssh| [ssh.private_key.query(pod), ssh.known_hosts.query(pod)]));
    }

    fn render(&self, inputs: &Inputs, output: &mut Output) -> Result<(), RenderError> {
        let recorded = inputs.recorded.as_deref();
        let inputs = recorded.map_or(inputs, |recorded| &recorded.live);
        if let Some(auth) = &self.auth {
            output.spend(auth.effort(inputs)?)?;
        }
        let mut fetch = Fetch {
            url: self.url.clone(),
            revision: self.revision.clone(),
            is_recorded: false,
            subdirectory: self.subdirectory.as_ref().map_or("", FilePath::as_str).into(),
            interval: self.interval,
            authorization: self.auth.as_ref().map(|auth| auth.header(inputs)).transpose()?,
            ca_bundle: self.ca_bundle.as_ref().map(|bundle| bundle.value(inputs)).transpose()?,
            ssh: self.ssh.as_ref().map(|ssh| ssh.login(inputs)).transpose()?,
        };
        if let Some(recorded) = recorded {
            let name = self.url.source_name(&self.revision);
            let at = |commit: &String| Fetch { revision: commit.clone(), is_recorded: true, ..fetch.clone() };
            let [wanted, standby] = [&recorded.commits, &recorded.standby].map(|commits| commits.get(&name).map(at));
            // The poll goes on, to find the next commit.
            let poll = wanted.map(|wanted| std::mem::replace(&mut fetch, wanted));
            poll.into_iter().chain(standby).try_for_each(|other| output.keep_asking(Ask::Git(other)).map(drop))?;
        }
        let Some(Answer::Tree(tree)) = output.ask(Ask::Git(fetch))? else { return Ok(()) };
        for entry in &tree.entries {
            let link_bytes = if entry.is_link { entry.data.len().min(MAX_PATH_BYTES) } else { 0 };
            output.spend(Effort::steps(10 + (entry.path.len().min(MAX_PATH_BYTES) + link_bytes) / 8))?;
            match self.entry(entry) {
                Ok(entry) => output.add(entry)?,
                Err(why) => output.warn(|| format!("gitRepo {}: skipped an entry: {why}", self.url)),
            }
        }
        let path = REVISION_FILE
            .parse()
            .and_then(|path: FilePath| path.under(self.directory.as_ref()))
            .map_err(RenderError::Invalid)?;
        output.add(Entry { path, data: format!("{}\n", tree.commit).into(), access: Access::default(), secret: false })
    }

    fn stated_paths(&self) -> Vec<&FilePath> {
        self.directory.iter().collect()
    }
}
