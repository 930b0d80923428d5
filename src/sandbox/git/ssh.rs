//! `git-upload-pack` over SSH, with a key of the pod's and a server whose key is known.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::Arc,
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::{Buf, Bytes};
use russh::{
    AlgorithmKind, Channel, ChannelMsg, Disconnect,
    client::{self, GexParams, Handle, Handler, Msg},
    kex,
    keys::{Algorithm, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKeyOrCertificate, decode_secret_key},
};
use tokio::{runtime::Runtime, time::timeout};
use ureq::{Proxy, ProxyProtocol};

use super::{DownloadRequest, Error, GitFault, known_hosts::KnownKeys};
use crate::model::{SshTarget, decode};

/// With the buffer, this bounds what the process holds of an answer.
const WINDOW_BYTES: u32 = 1 << 20;
const BUFFERED_PACKETS: usize = 16;
const CLOSING_TAKES: Duration = Duration::from_secs(1);

/// The session makes progress only while one of these methods runs.
pub(super) struct Ssh {
    channel: Channel<Msg>,
    session: Handle<HostCheck>,
    runtime: Runtime,
    unread: Bytes,
    has_ended: bool,
    exit_code: Option<u32>,
}

struct HostCheck(KnownKeys);

impl Handler for HostCheck {
    type Error = russh::Error;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = shown else { return Ok(false) };
        Ok(self.0.has(&key.to_bytes()?))
    }
}

fn unreachable(error: impl std::fmt::Display) -> Error {
    Error::new(GitFault::Unavailable, format!("cannot reach the server: {error}; check the URL and git.proxy"))
}

fn failed(error: russh::Error) -> Error {
    let lacks = |what: &str| Error::new(GitFault::Refused, format!("the server {what}; update it, or use https"));
    match error {
        russh::Error::NoCommonAlgo { kind: AlgorithmKind::Key, ours, theirs }
            if ours.iter().any(|name| name.starts_with("rsa-")) && theirs.iter().any(|name| name == "ssh-rsa") =>
        {
            lacks("signs with its RSA key only by SHA-1 (ssh-rsa), which is unsafe")
        }
        russh::Error::UnknownKey | russh::Error::NoCommonAlgo { kind: AlgorithmKind::Key, .. } => Error::new(
            GitFault::Refused,
            "the server's key is not the one in knownHosts; find out why before you change that",
        ),
        russh::Error::NoCommonAlgo { kind: AlgorithmKind::Kex, .. } => lacks("has no key exchange in common with us"),
        russh::Error::NoCommonAlgo { .. } => lacks("has no cipher or MAC in common with us"),
        russh::Error::IO(error) => unreachable(error.kind()),
        // The others can quote what the server sent.
        _ => unreachable("the SSH session failed"),
    }
}

impl Ssh {
    pub fn open(target: &SshTarget, request: &DownloadRequest) -> Result<Self, Error> {
        let key = decode(&request.ssh_key).and_then(|pem| decode_secret_key(&pem, None).ok());
        let no_key = "the SSH key cannot be read; give an Ed25519, ECDSA or RSA private key with no passphrase";
        let key = key.ok_or(Error::new(GitFault::NotFound, no_key))?;
        let known = KnownKeys::find(&request.known_hosts, target.host, target.port);
        let config = config(&known).ok_or_else(|| {
            let SshTarget { host, port, .. } = target;
            Error::new(
                GitFault::NotFound,
                format!(
                    "knownHosts has no key for this server; check what ssh-keyscan -p {port} {host} prints, and add it"
                ),
            )
        })?;
        let tcp = connect(target, request.proxy.as_deref())?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(unreachable)?;
        let (session, channel) = runtime.block_on(async {
            let tcp =
                tcp.set_nonblocking(true).and_then(|()| tokio::net::TcpStream::from_std(tcp)).map_err(unreachable)?;
            let mut session = client::connect_stream(Arc::new(config), tcp, HostCheck(known)).await.map_err(failed)?;
            log_in(&mut session, target.user, key).await?;
            let channel = start_git(&session, &target.path).await.map_err(failed)?;
            Ok::<_, Error>((session, channel))
        })?;
        Ok(Self { channel, session, runtime, unread: Bytes::new(), has_ended: false, exit_code: None })
    }

    pub fn send(&mut self, request: Vec<u8>) -> Result<(), Error> {
        self.runtime.block_on(self.channel.data_bytes(request)).map_err(failed)
    }

    /// Fewer bytes only at the end.
    pub fn read(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length && (self.unread.has_remaining() || !self.has_ended) {
            if !self.unread.has_remaining() {
                self.receive();
            }
            bytes.extend_from_slice(&self.unread.split_to(self.unread.len().min(length - bytes.len())));
        }
        bytes
    }

    fn receive(&mut self) {
        match self.runtime.block_on(self.channel.wait()) {
            Some(ChannelMsg::Data { data }) => self.unread = data,
            Some(ChannelMsg::ExitStatus { exit_status }) => self.exit_code = Some(exit_status),
            Some(ChannelMsg::Failure) => {
                self.exit_code = Some(1);
                self.has_ended = true;
            }
            Some(ChannelMsg::Close) | None => self.has_ended = true,
            Some(_) => {}
        }
    }

    /// What the server printed is left out.
    pub fn why_ended(&self) -> Error {
        match self.exit_code {
            Some(1..) => Error::new(
                GitFault::NotFound,
                "the server will not send it; check the path, the revision, and that the key may read it",
            ),
            _ => unreachable("it ended the session"),
        }
    }

    pub fn close(self, last_words: &'static [u8]) {
        let Self { mut channel, session, runtime, .. } = self;
        let close = async {
            channel.data_bytes(last_words).await?;
            channel.eof().await?;
            while channel.wait().await.is_some_and(|message| !matches!(message, ChannelMsg::Close)) {}
            session.disconnect(Disconnect::ByApplication, "", "").await?;
            session.await
        };
        let _ = runtime.block_on(async { timeout(CLOSING_TAKES, close).await });
    }
}

/// It offers only the kinds of host key that are known, or the server could pick another. `None` if there is none.
fn config(known: &KnownKeys) -> Option<client::Config> {
    let kind = |algorithm: &Algorithm| match algorithm {
        Algorithm::Rsa { .. } => "ssh-rsa".to_owned(),
        other => other.as_str().to_owned(),
    };
    let mut config = client::Config::default();
    config.window_size = WINDOW_BYTES;
    config.channel_buffer_size = BUFFERED_PACKETS;
    // What OpenSSH's client takes too, and the library leaves out.
    let more = [kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384, kex::ECDH_SHA2_NISTP521];
    let exchanges = config.preferred.kex.to_mut();
    let before_groups = exchanges.iter().position(|name| *name == kex::DH_GEX_SHA256)?;
    exchanges.splice(before_groups..before_groups, more);
    exchanges.extend([kex::DH_G16_SHA512, kex::DH_G18_SHA512]);
    config.gex = GexParams::new(2048, 3072, 8192).ok()?;
    config.preferred.cipher.to_mut().push(russh::cipher::AES_128_GCM);
    let uses_sha1 = |algorithm: &Algorithm| *algorithm == Algorithm::Rsa { hash: None };
    config.preferred.key.to_mut().retain(|algorithm| !uses_sha1(algorithm) && known.has_kind(&kind(algorithm)));
    (!config.preferred.key.is_empty()).then_some(config)
}

async fn log_in(session: &mut Handle<HostCheck>, user: &str, key: PrivateKey) -> Result<(), Error> {
    let offered =
        if key.algorithm().is_rsa() { session.best_supported_rsa_hash().await.map_err(failed)? } else { None };
    let key = PrivateKeyWithHashAlg::new(Arc::new(key), offered.flatten().or(Some(HashAlg::Sha256)));
    if session.authenticate_publickey(user, key).await.map_err(failed)?.success() {
        return Ok(());
    }
    // The library gives a broken connection as a failed login.
    if session.is_closed() {
        return Err(unreachable("it ended the session"));
    }
    Err(Error::new(
        GitFault::Refused,
        format!("the server refused the SSH key for the user {user:?}; add it there as a deploy key"),
    ))
}

async fn start_git(session: &Handle<HostCheck>, path: &str) -> Result<Channel<Msg>, russh::Error> {
    let channel = session.channel_open_session().await?;
    // A server that does not take this answers in version 0.
    channel.set_env(false, "GIT_PROTOCOL", "version=2").await?;
    // Quoted as git does it, which is all that git-shell accepts.
    channel.exec(true, format!("git-upload-pack '{}'", path.replace('\'', r"'\''").replace('!', r"'\!'"))).await?;
    Ok(channel)
}

fn connect(SshTarget { host, port, .. }: &SshTarget, proxy: Option<&str>) -> Result<TcpStream, Error> {
    let tcp = match proxy {
        Some(proxy) => {
            tunnel(proxy, &if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })?
        }
        None => TcpStream::connect((*host, *port)).map_err(unreachable)?,
    };
    tcp.set_nodelay(true).map_err(unreachable)?;
    Ok(tcp)
}

fn tunnel(proxy: &str, authority: &str) -> Result<TcpStream, Error> {
    const MAX_HEAD: usize = 16 << 10;
    let proxy = Proxy::new(proxy).ok().filter(|proxy| proxy.protocol() == ProxyProtocol::Http);
    let proxy =
        proxy.ok_or(Error::new(GitFault::Unavailable, "for SSH, the chart value git.proxy must be an http:// URL"))?;
    let login = |user| STANDARD.encode(format!("{user}:{}", proxy.password().unwrap_or_default()));
    let login =
        proxy.username().map(|user| format!("Proxy-Authorization: Basic {}\r\n", login(user))).unwrap_or_default();
    let mut tcp = TcpStream::connect((proxy.host().trim_matches(['[', ']']), proxy.port())).map_err(unreachable)?;
    tcp.write_all(format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{login}\r\n").as_bytes())
        .map_err(unreachable)?;
    // A byte at a time, since the server's greeting follows at once.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD {
        let mut byte = [0];
        tcp.read_exact(&mut byte).map_err(unreachable)?;
        head.extend(byte);
    }
    let is_open = head.split(|byte| *byte == b' ').nth(1).is_some_and(|status| status.starts_with(b"2"));
    if is_open { Ok(tcp) } else { Err(unreachable("the proxy opens no tunnel to that port")) }
}
