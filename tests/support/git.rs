//! A git repository behind the real `git http-backend`, on loopback.
#![allow(dead_code)]

use std::{
    fs,
    io::Write,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use csi_projector::cluster::Io;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        self,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

/// A certificate for loopback, and a TLS server that shows it.
pub fn tls() -> (String, TlsAcceptor) {
    tls_offering(&[])
}

/// The same, for a server that offers these protocols by ALPN.
pub fn tls_offering(protocols: &[&str]) -> (String, TlsAcceptor) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1", "controller.system.svc"].map(String::from)).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    (made.cert.pem(), acceptor(made.cert.der().clone(), key, protocols))
}

pub fn tls_from_pem(certificate: &str, key: &str) -> TlsAcceptor {
    acceptor(
        PemObject::from_pem_slice(certificate.as_bytes()).unwrap(),
        PemObject::from_pem_slice(key.as_bytes()).unwrap(),
        &[],
    )
}

fn acceptor(certificate: CertificateDer<'static>, key: PrivateKeyDer<'static>, protocols: &[&str]) -> TlsAcceptor {
    let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut config = config.with_single_cert(vec![certificate], key).unwrap();
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    TlsAcceptor::from(Arc::new(config))
}

#[derive(Default)]
pub struct Rules {
    /// The only `Authorization` header that is let in, if any is needed.
    pub authorization: Option<String>,
    /// Where `/moved` is redirected to.
    pub moved_to: String,
    pub status: Option<u16>,
    pub retry_after: Option<&'static str>,
    /// Set to be like Azure DevOps: no version 2 of the protocol, and no fetch without `multi_ack`.
    pub is_old: bool,
    /// As a proxy with a small limit on requests would.
    pub max_wants: Option<usize>,
    /// The time from an answer with `retry_after` to the next request.
    pub longest_gap: Duration,
    rebuffed_at: Option<Instant>,
    /// Each request's path and `Authorization` header.
    pub requests: Vec<(String, Option<String>)>,
    pub fetches: usize,
    /// Of the bodies of git's answers.
    pub bytes_sent: usize,
    /// When it was last asked what a revision stands for.
    pub refs_asked_at: Option<Instant>,
    /// The answer to a fetch that names a commit which the client has.
    pub status_for_haves: Option<u16>,
    /// Set to say which commit there is, and then never send it.
    pub stalls: bool,
    pub stalled: usize,
}

/// Serves its one repository at `/team/app.git`.
pub struct GitServer {
    pub origin: String,
    pub rules: Arc<Mutex<Rules>>,
    dir: tempfile::TempDir,
}

impl GitServer {
    pub fn start(listener: std::net::TcpListener, tls: Option<TlsAcceptor>) -> Self {
        let origin = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let server = Self { origin, rules: Arc::default(), dir: tempfile::tempdir().unwrap() };
        fs::create_dir_all(server.work()).unwrap();
        server.git(&["init", "-q", "-b", "main"]);
        let root = server.dir.path().to_owned();
        let rules = server.rules.clone();
        listener.set_nonblocking(true).unwrap();
        let serve = async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((tcp, _)) = listener.accept().await {
                let root = root.clone();
                let rules = rules.clone();
                let tls = tls.clone();
                tokio::spawn(async move {
                    let stream: Box<dyn Io> = match tls {
                        Some(tls) => Box::new(tls.accept(tcp).await.ok()?),
                        None => Box::new(tcp),
                    };
                    let service = hyper::service::service_fn(|request| answer(request, &root, &rules));
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service)
                        .await
                        .ok()
                });
            }
        };
        std::thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve)
        });
        server
    }

    pub fn url(&self) -> String {
        format!("{}/team/app.git", self.origin)
    }

    pub fn root(&self) -> &Path {
        self.dir.path()
    }

    fn work(&self) -> PathBuf {
        self.dir.path().join("team/app.git")
    }

    pub fn git(&self, args: &[&str]) -> String {
        let mut command = Command::new("git");
        command
            .args(["-c", "user.name=test", "-c", "user.email=test@example.com"])
            .args(args)
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        let output = command.current_dir(self.work()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    /// Commits exactly these files. Text that starts with `#!` is executable, and `-> ` makes a link.
    pub fn commit(&self, files: &[(&str, &str)]) -> String {
        self.git(&["rm", "-rqf", "--ignore-unmatch", "."]);
        for (path, text) in files.iter().map(|(path, text)| (self.work().join(path), text)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            let mode = PermissionsExt::from_mode(if text.starts_with("#!") { 0o755 } else { 0o644 });
            let write = || fs::write(&path, text).and_then(|()| fs::set_permissions(&path, mode));
            text.strip_prefix("-> ").map_or_else(write, |target| symlink(target, &path)).unwrap();
        }
        self.git(&["add", "-A"]);
        self.git(&["commit", "-qm", "change", "--allow-empty"]);
        self.git(&["rev-parse", "HEAD"])
    }
}

async fn answer(request: Request<Incoming>, root: &Path, rules: &Mutex<Rules>) -> hyper::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    if rules.lock().stalls && String::from_utf8_lossy(&body).contains("command=fetch") {
        rules.lock().stalled += 1;
        return std::future::pending().await;
    }
    let header = |name: &str| head.headers.get(name).map(|value| value.to_str().unwrap().to_owned());
    let mut rules = rules.lock();
    let mut response = Response::builder();
    rules.requests.push((head.uri.path().into(), header("authorization")));
    if let Some(at) = rules.rebuffed_at.take() {
        rules.longest_gap = rules.longest_gap.max(at.elapsed());
    }
    if let Some(seconds) = rules.status.and(rules.retry_after) {
        response = response.header("retry-after", seconds);
        rules.rebuffed_at = Some(Instant::now());
    }
    if rules.max_wants.is_some_and(|max| String::from_utf8_lossy(&body).matches("want ").count() > max) {
        return Ok(response.status(413).body(Full::default()).unwrap());
    }
    if let Some(status) = rules.status_for_haves.filter(|_| String::from_utf8_lossy(&body).contains("have ")) {
        return Ok(response.status(status).body(Full::default()).unwrap());
    }
    if String::from_utf8_lossy(&body).contains("command=ls-refs") {
        rules.refs_asked_at = Some(Instant::now());
    }
    if rules.is_old && head.method == "POST" && !String::from_utf8_lossy(&body).contains(" multi_ack") {
        return Ok(response.status(400).body(Full::default()).unwrap());
    }
    if let Some(rest) = head.uri.to_string().strip_prefix("/moved").filter(|rest| rest.starts_with('/')) {
        return Ok(response
            .status(301)
            .header("location", format!("{}{rest}", rules.moved_to))
            .body(Full::default())
            .unwrap());
    }
    if let Some(status) = rules
        .status
        .or((rules.authorization.is_some() && header("authorization") != rules.authorization).then_some(401))
    {
        return Ok(response.status(status).body(Full::default()).unwrap());
    }
    rules.fetches += usize::from(String::from_utf8_lossy(&body).contains("command=fetch"));

    let mut command = Command::new("git");
    command
        .arg("http-backend")
        .env("GIT_PROJECT_ROOT", root)
        .env("GIT_HTTP_EXPORT_ALL", "1")
        .env("REQUEST_METHOD", head.method.as_str());
    let path = percent_encoding::percent_decode_str(head.uri.path()).decode_utf8_lossy();
    command.env("PATH_INFO", &*path).env("QUERY_STRING", head.uri.query().unwrap_or_default());
    command
        .env("CONTENT_TYPE", header("content-type").unwrap_or_default())
        .env("HTTP_CONTENT_ENCODING", header("content-encoding").unwrap_or_default())
        .env("HTTP_GIT_PROTOCOL", header("git-protocol").filter(|_| !rules.is_old).unwrap_or_default());
    let mut backend = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    backend.stdin.take().unwrap().write_all(&body).unwrap();
    let output = Bytes::from(backend.wait_with_output().unwrap().stdout);
    let end = output.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
    for (name, value) in str::from_utf8(&output[..end]).unwrap().lines().filter_map(|line| line.split_once(": ")) {
        response = if name == "Status" { response.status(&value[..3]) } else { response.header(name, value) };
    }
    rules.bytes_sent += output.len() - end - 4;
    Ok(response.body(output.slice(end + 4..).into()).unwrap())
}
