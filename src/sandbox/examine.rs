//! Parses a volume's files, and finds those that are not what `validate` says they must be.

use prost::Message;
use serde::de::IgnoredAny;

use super::key_pair::KeyPair;
use crate::{
    model::{decode, without_bom},
    projection::Format,
    yaml,
};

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
    /// Only a group's first flaw is reported. Its subjects stand together.
    #[prost(uint64, tag = "3")]
    pub group: u64,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct ExamineReply {
    #[prost(message, repeated, tag = "1")]
    pub flaws: Vec<Flaw>,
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
    let mut flaws = Vec::new();
    let mut flawed_group = None;
    for (index, subject) in (0..).zip(&request.subjects) {
        let files = subject.lengths.iter().map(|length| read(*length)).collect::<anyhow::Result<Vec<_>>>()?;
        let outcome = match (subject.format(), &files[..]) {
            _ if flawed_group == Some(subject.group) => continue,
            (Format::Json, [file]) => text(file).and_then(json),
            (Format::Yaml, [file]) => decode(file).map_or_else(|| Err(not_utf8(file)), |text| yaml(&text)),
            (Format::Toml, [file]) => text(file).and_then(toml),
            (Format::KeyPair, [certificate, key]) => key_pair(certificate, key).map_err(|why| Flaw::new(None, &why)),
            _ => anyhow::bail!("the wrong number of files"),
        };
        if let Err(flaw) = outcome {
            flaws.push(Flaw { index, ..flaw });
            flawed_group = Some(subject.group);
        }
    }
    Ok(ExamineReply { flaws })
}

fn line_at(data: &[u8], offset: usize) -> Option<usize> {
    Some(memchr::memchr_iter(b'\n', data.get(..offset)?).count() + 1)
}

fn text(data: &[u8]) -> Result<&str, Flaw> {
    str::from_utf8(without_bom(data)).map_err(|_| not_utf8(data))
}

fn not_utf8(data: &[u8]) -> Flaw {
    Flaw::new(data.utf8_chunks().next().and_then(|start| line_at(data, start.valid().len())), "it is not UTF-8")
}

fn json(text: &str) -> Result<(), Flaw> {
    serde_json::from_str::<IgnoredAny>(text).map(drop).map_err(|error| {
        let message = error.to_string();
        Flaw::new(Some(error.line()), message.rsplit_once(" at line ").map_or(&message, |(detail, _)| detail))
    })
}

fn yaml(text: &str) -> Result<(), Flaw> {
    yaml::check(text, yaml::Reader::Strict)
        .map_err(|error| Flaw::new(Some(error.line), error.message.trim_start_matches("not valid YAML: ")))
}

fn toml(text: &str) -> Result<(), Flaw> {
    toml::de::DeTable::parse(text)
        .map(drop)
        .map_err(|error| Flaw::new(error.span().and_then(|span| line_at(text.as_bytes(), span.start)), error.message()))
}

fn key_pair(certificate: &[u8], key: &[u8]) -> Result<(), String> {
    let is_fit = KeyPair::read(certificate, key)?.is_fit_for_tls();
    is_fit.then_some(()).ok_or_else(|| "the key is not RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519".into())
}
