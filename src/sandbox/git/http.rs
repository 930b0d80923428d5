//! Git's two HTTP requests. Redirects are followed here, so that each can be checked first.

use std::io::Read;

use http::{HeaderValue, Request, Response, header};
use ureq::{
    Agent, Body, BodyReader, Proxy,
    tls::TlsConfig,
    unversioned::{
        resolver::DefaultResolver,
        transport::{ConnectProxyConnector, Connector, TcpConnector},
    },
};

use super::{DownloadRequest, Error, GitFault, own_roots::OwnRoots};
use crate::model::RepositoryUrl;
use crate::sandbox::pem;

const DISCOVERY: &str = "/info/refs?service=git-upload-pack";
const MAX_REDIRECTS: usize = 5;

pub(super) struct Http<'a> {
    agent: Agent,
    request: &'a DownloadRequest,
    /// As the user gave it, and as redirects have made it.
    given: RepositoryUrl,
    url: RepositoryUrl,
    answer: Option<BodyReader<'static>>,
}

fn agent(request: &DownloadRequest) -> Result<Agent, Error> {
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(crate::tls::provider()).build();
    let proxy = request.proxy.as_deref().map(Proxy::new).transpose();
    let proxy =
        proxy.map_err(|_| Error::new(GitFault::Unavailable, "the chart value git.proxy is not a proxy's URL"))?;
    let config = Agent::config_builder().tls_config(tls).proxy(proxy).max_redirects(0).http_status_as_error(false);
    // Some hosts serve git only to an agent whose name starts like this.
    let config = config.user_agent("git/csi-projector").build();
    let Some(text) = &request.ca_bundle else { return Ok(config.into()) };
    let invalid = |why: &str| Error::new(GitFault::NotFound, format!("the caBundle {why}"));
    let roots = OwnRoots::new(pem::roots(text).map_err(|why| invalid(&why))?);
    let roots = roots.ok_or_else(|| invalid("holds no certificate that TLS can use; correct it"))?;
    let connector = ().chain(ConnectProxyConnector::default()).chain(TcpConnector::default()).chain(roots);
    Ok(Agent::with_parts(config, connector, DefaultResolver::default()))
}

/// In seconds, or as a date.
fn retry_after_seconds(response: &Response<Body>) -> Option<u64> {
    let text = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let until = || Some(jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?.as_second());
    text.parse().ok().or_else(|| Some((until()? - jiff::Timestamp::now().as_second()).try_into().unwrap_or(0)))
}

impl<'a> Http<'a> {
    /// Asks for the advertisement. As in git, only this request may be redirected.
    pub fn open(url: RepositoryUrl, request: &'a DownloadRequest) -> Result<Self, Error> {
        let mut http = Self { agent: agent(request)?, request, given: url.clone(), url, answer: None };
        for _ in 0..=MAX_REDIRECTS {
            let response = http.call(Request::get(format!("{}{DISCOVERY}", http.url)), ())?;
            match response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection()) {
                Some(location) => http.url = http.redirect(location)?,
                None => return http.take(response).map(|()| http),
            }
        }
        Err(Error::new(GitFault::Unexpected, "the server redirects without end; check the URL"))
    }

    pub fn send(&mut self, body: &[u8]) -> Result<(), Error> {
        // The connection is used again only once the last answer's end has been read.
        self.read(1)?;
        let request = Request::post(format!("{}/git-upload-pack", self.url))
            .header(header::CONTENT_TYPE, "application/x-git-upload-pack-request")
            .header(header::ACCEPT, "application/x-git-upload-pack-result");
        self.take(self.call(request, body)?)
    }

    /// Fewer bytes only at the end.
    pub fn read(&mut self, length: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::with_capacity(length);
        let read = self.answer.as_mut().map(|answer| answer.take(length as u64).read_to_end(&mut bytes)).transpose();
        read.map_err(|error| Error::new(GitFault::Unavailable, format!("the download broke off: {error}")))?;
        Ok(bytes)
    }

    fn redirect(&self, location: &HeaderValue) -> Result<RepositoryUrl, Error> {
        let refused = |place: String| {
            Error::new(
                GitFault::NotAllowed,
                format!("the server redirects to {place}; correct the URL, or add that to the chart value git.allow"),
            )
        };
        let base = location.to_str().ok().and_then(|location| location.strip_suffix(DISCOVERY));
        let url = base.and_then(|base| {
            if base.starts_with('/') { format!("{}{base}", self.url.origin()) } else { base.into() }.parse().ok()
        });
        let url = url.filter(|url: &RepositoryUrl| url.ssh().is_none());
        let url = url.ok_or_else(|| refused("a page that is no repository".into()))?;
        let is_allowed = self
            .request
            .allowed
            .iter()
            .flat_map(|allowed| allowed.parse::<RepositoryUrl>())
            .any(|allowed| allowed.contains(&url));
        if is_allowed || url.is_other_spelling_of(&self.given) { Ok(url) } else { Err(refused(url.to_string())) }
    }

    fn call(&self, mut request: http::request::Builder, body: impl ureq::AsSendBody) -> Result<Response<Body>, Error> {
        if let Some(authorization) = self.request.authorization.as_ref().filter(|_| self.url.has_origin_of(&self.given))
        {
            request = request.header(header::AUTHORIZATION, &authorization[..]);
        }
        let request = request.header("Git-Protocol", "version=2").body(body).map_err(Error::garbled)?;
        self.agent.run(request).map_err(|error| {
            Error::new(
                GitFault::Unavailable,
                format!("cannot reach the server: {error}; check the URL, caBundle and git.proxy"),
            )
        })
    }

    fn take(&mut self, response: Response<Body>) -> Result<(), Error> {
        let status = response.status();
        let (fault, fix) = match status.as_u16() {
            200 => {
                self.answer = Some(response.into_body().into_reader());
                return Ok(());
            }
            401 | 403 => (GitFault::Refused, "check basicAuth"),
            404 => (GitFault::NotFound, "check the URL, and basicAuth if the repository is private"),
            429 => (GitFault::Unavailable, "poll less often"),
            408 | 500.. => (GitFault::Unavailable, "this is retried"),
            _ => (GitFault::Unexpected, "this is retried"),
        };
        let retry_after_seconds = retry_after_seconds(&response);
        Err(Error {
            fault,
            cause: format!("the server answered {status}; {fix}"),
            is_rebuff: fault == GitFault::Refused || status == 429 || retry_after_seconds.is_some(),
            retry_after_seconds,
        })
    }
}
