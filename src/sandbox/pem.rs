//! Certificates and keys in PEM. Each block is used, or refused by name: other readers skip what they do not recognise.
//!
//! An error is the rest of a sentence about the file. It gives a line and a well-known label, and quotes nothing else.

use base64::{Engine, engine::general_purpose::STANDARD};
use der::{AnyRef, Decode, Tag, Tagged};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::model::without_bom;

const CERTIFICATES: [&str; 2] = ["CERTIFICATE", "X509 CERTIFICATE"];
const KEYS: [&str; 3] = ["PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY"];
/// They may share a file with a key or its certificates, and hold neither.
const PARAMETERS: [&str; 2] = ["EC PARAMETERS", "DH PARAMETERS"];
/// Labels that are refused, each with what to do.
const OTHERS: [(&str, &str); 9] = [
    ("TRUSTED CERTIFICATE", "convert it with openssl x509"),
    ("PKCS7", "convert it with openssl pkcs7 -print_certs"),
    ("ENCRYPTED PRIVATE KEY", "it is encrypted, so decrypt it with openssl pkey"),
    ("OPENSSH PRIVATE KEY", "convert it with ssh-keygen -p -m PKCS8"),
    ("CERTIFICATE REQUEST", "use the certificate that was issued for it"),
    ("NEW CERTIFICATE REQUEST", "use the certificate that was issued for it"),
    ("X509 CRL", "remove it"),
    ("PUBLIC KEY", "remove it"),
    ("RSA PUBLIC KEY", "remove it"),
];

struct Block {
    label: &'static str,
    line: usize,
    der: Vec<u8>,
}

/// Certificates to trust, from a file that holds nothing else.
pub(super) fn roots(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let blocks = blocks(pem)?;
    match blocks.iter().find(|block| !CERTIFICATES.contains(&block.label)) {
        Some(Block { label, line, .. }) => Err(unwanted(label, *line, "only certificates belong here")),
        None => certificates(blocks),
    }
}

/// A key's certificates. The key may be in the same file.
pub(super) fn chain(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    certificates(blocks(pem)?)
}

/// Its certificates may be in the same file.
pub(super) fn private_key(pem: &[u8]) -> Result<PrivateKeyDer<'static>, String> {
    let mut keys = blocks(pem)?.into_iter().filter(|block| KEYS.contains(&block.label));
    let key = keys.next().ok_or("holds no private key in PEM")?;
    if let Some(second) = keys.next() {
        return Err(format!("has a second key at line {}; keep one", second.line));
    }
    Ok(match key.label {
        "RSA PRIVATE KEY" => PrivateKeyDer::Pkcs1(key.der.into()),
        "EC PRIVATE KEY" => PrivateKeyDer::Sec1(key.der.into()),
        _ => PrivateKeyDer::Pkcs8(key.der.into()),
    })
}

fn certificates(blocks: Vec<Block>) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificate = |Block { der, line, .. }| match public_key_info(&der) {
        Some(_) => Ok(der.into()),
        None => Err(format!("has a block at line {line} that is no X.509 certificate; copy it again")),
    };
    let wanted = blocks.into_iter().filter(|block| CERTIFICATES.contains(&block.label));
    let all = wanted.map(certificate).collect::<Result<Vec<_>, _>>()?;
    if all.is_empty() { Err("holds no certificate in PEM".into()) } else { Ok(all) }
}

/// Of a certificate of any version. Only its outline is read, since real bundles hold roots that a strict parser refuses.
pub(super) fn public_key_info(certificate: &[u8]) -> Option<AnyRef<'_>> {
    let [signed, _algorithm, _signature] = Vec::<AnyRef>::from_der(certificate).ok()?[..] else { return None };
    let fields = signed.decode_as::<Vec<AnyRef>>().ok()?;
    let has_version = fields.first()?.tag().is_context_specific();
    let [serial, algorithm, issuer, validity, subject, key, ..] = fields[usize::from(has_version)..] else {
        return None;
    };
    let are_sequences = [algorithm, issuer, validity, subject, key].iter().all(|field| field.tag() == Tag::Sequence);
    (serial.tag() == Tag::Integer && are_sequences).then_some(key)
}

fn unwanted(label: &str, line: usize, fix: &str) -> String {
    format!("has a block of the kind {label} at line {line}; {fix}")
}

/// Text between blocks is passed over, unless it looks like a part of one.
fn blocks(pem: &[u8]) -> Result<Vec<Block>, String> {
    let mut blocks = Vec::new();
    let mut lines = (1..).zip(pem.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end));
    // OpenSSL passes over a byte order mark only where a file starts, or one that `cat` has added.
    let mut next_file_at = 1;
    while let Some((line, text)) = lines.next() {
        let text = if line == next_file_at { without_bom(text) } else { text };
        let Some(label) = text.strip_prefix(b"-----BEGIN ").and_then(|rest| rest.strip_suffix(b"-----")) else {
            check_stray(text, line)?;
            continue;
        };
        let label = known(label, line)?;
        let end = format!("-----END {label}-----");
        let mut base64 = Vec::new();
        loop {
            let (at, text) = lines.next().ok_or_else(|| format!("has a block at line {line} that is cut short"))?;
            match text {
                _ if text == end.as_bytes() => break next_file_at = at + 1,
                _ if text.starts_with(end.as_bytes()) => return Err(format!("lacks a line break within line {at}")),
                _ if text.starts_with(b"-----") => return Err(format!("has a block at line {line} that is cut short")),
                _ if text.starts_with(b"Proc-Type:") => return Err(unwanted(label, line, OTHERS[2].1)),
                b"" => return Err(format!("has an empty line {at} within a block; remove it")),
                _ => base64.extend(text.iter().filter(|byte| !byte.is_ascii_whitespace())),
            }
        }
        let der = STANDARD.decode(base64).map_err(|_| format!("has a block at line {line} that is not base64"))?;
        blocks.push(Block { label, line, der });
    }
    Ok(blocks)
}

fn known(label: &[u8], line: usize) -> Result<&'static str, String> {
    if let Some((label, fix)) = OTHERS.iter().find(|(other, _)| other.as_bytes() == label) {
        return Err(unwanted(label, line, fix));
    }
    if label.contains(&b'-') {
        return Err(format!("lacks a line break within line {line}"));
    }
    let mut usable = CERTIFICATES.into_iter().chain(KEYS).chain(PARAMETERS);
    let label = usable.find(|usable| usable.as_bytes() == label);
    label.ok_or_else(|| format!("has a block of an unknown kind at line {line}; correct its label, or remove it"))
}

fn check_stray(text: &[u8], line: usize) -> Result<(), String> {
    let has = |part: &str| memchr::memmem::find(text, part.as_bytes()).is_some();
    let is_marker = ["-BEGIN", "-END ", "BEGIN CERT", "END CERT"].into_iter().any(has);
    if text.contains(&0) {
        Err("is not plain text; save it as PEM in UTF-8".into())
    } else if is_marker && !text.starts_with(b"#") {
        Err(format!(
            "has a BEGIN or END at line {line} that programs would skip; put each alone at the start of its line, between five plain dashes"
        ))
    } else {
        Ok(())
    }
}
