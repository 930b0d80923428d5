//! Parses a volume's files, and finds the first that is not what `validate` says it must be.

use prost::Message;
use serde::de::IgnoredAny;
use tokio_rustls::rustls::{
    self,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use crate::{projection::Format, tls};

/// The files' bytes follow it, in order.
#[derive(Clone, PartialEq, Message)]
pub struct ExamineRequest {
    #[prost(message, repeated, tag = "1")]
    pub subjects: Vec<Subject>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Subject {
    #[prost(enumeration = "Format", tag = "1")]
    pub format: i32,
    #[prost(uint64, repeated, tag = "2")]
    pub lengths: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct ExamineReply {
    #[prost(message, optional, tag = "1")]
    pub flaw: Option<Flaw>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Flaw {
    /// Its subject's place in the request.
    #[prost(uint64, tag = "1")]
    pub index: u64,
    #[prost(uint64, optional, tag = "2")]
    pub line: Option<u64>,
    /// For a key pair these are our own words. A parser's may quote the file.
    #[prost(string, tag = "3")]
    pub detail: String,
}

impl Flaw {
    fn new(line: Option<usize>, detail: &str) -> Self {
        Self { index: 0, line: line.map(|line| line as u64), detail: detail.chars().take(200).collect() }
    }
}

pub(super) fn examine(
    request: &ExamineRequest,
    read: impl Fn(u64) -> anyhow::Result<Vec<u8>>,
) -> anyhow::Result<ExamineReply> {
    for (index, subject) in (0..).zip(&request.subjects) {
        let files = subject.lengths.iter().map(|length| read(*length)).collect::<anyhow::Result<Vec<_>>>()?;
        let outcome = match (subject.format(), &files[..]) {
            (Format::Json, [file]) => text(file).and_then(json),
            (Format::Yaml, [file]) => text(file).and_then(yaml),
            (Format::Toml, [file]) => text(file).and_then(toml),
            (Format::KeyPair, [certificate, key]) => key_pair(certificate, key).map_err(|why| Flaw::new(None, why)),
            _ => anyhow::bail!("the wrong number of files"),
        };
        if let Err(flaw) = outcome {
            return Ok(ExamineReply { flaw: Some(Flaw { index, ..flaw }) });
        }
    }
    Ok(ExamineReply { flaw: None })
}

fn line_at(data: &[u8], offset: usize) -> Option<usize> {
    Some(memchr::memchr_iter(b'\n', data.get(..offset)?).count() + 1)
}

fn text(data: &[u8]) -> Result<&str, Flaw> {
    // No format allows one, and the YAML parser would take it for the end.
    if let Some(at) = memchr::memchr(0, data) {
        return Err(Flaw::new(line_at(data, at), "it holds a NUL byte"));
    }
    str::from_utf8(data).map_err(|error| Flaw::new(line_at(data, error.valid_up_to()), "it is not UTF-8"))
}

fn json(text: &str) -> Result<(), Flaw> {
    serde_json::from_str::<IgnoredAny>(text).map(drop).map_err(|error| {
        let message = error.to_string();
        Flaw::new(Some(error.line()), message.rsplit_once(" at line ").map_or(&message, |(detail, _)| detail))
    })
}

fn yaml(text: &str) -> Result<(), Flaw> {
    let mut events = saphyr_parser::Parser::new_from_str(text.strip_prefix('\u{feff}').unwrap_or(text));
    events.try_for_each(|event| event.map(drop)).map_err(|error| Flaw::new(Some(error.marker().line()), error.info()))
}

fn toml(text: &str) -> Result<(), Flaw> {
    toml::de::DeTable::parse(text)
        .map(drop)
        .map_err(|error| Flaw::new(error.span().and_then(|span| line_at(text.as_bytes(), span.start)), error.message()))
}

fn key_pair(certificate: &[u8], key: &[u8]) -> Result<(), &'static str> {
    let chain = CertificateDer::pem_slice_iter(certificate).collect::<Result<Vec<_>, _>>().ok();
    let chain = chain.filter(|chain| !chain.is_empty()).ok_or("the certificate is not in PEM, or is cut short")?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "the key is not in PEM, or is encrypted or cut short")?;
    let key = tls::provider().key_provider.load_private_key(key);
    let key = key.map_err(|_| "the key is not RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519")?;
    CertifiedKey::new(chain, key).keys_match().map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => "the key does not match the first certificate",
        _ => "the first certificate is not valid X.509 version 3",
    })
}
