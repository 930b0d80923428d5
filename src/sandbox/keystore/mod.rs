//! Makes a PKCS#12 file from PEM. Errors are in our own words, and quote nothing.

mod container;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use der::{Any, Decode, Encode, asn1::OctetString, oid::db::rfc5912};
use pkcs12::safe_bag::{Pkcs8Version, PrivateKeyInfo};
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use x509_cert::spki::AlgorithmIdentifierOwned;

use self::container::{Contents, Identity};
use super::{key_pair::KeyPair, pem};
use crate::projection::{self, KeystoreJob};

pub(super) fn make(job: &KeystoreJob) -> Result<Vec<u8>, String> {
    let password = job.password.as_deref().map(password).transpose()?;
    let identity = job.key_pair.as_ref().map(identity).transpose()?;
    let mut trusted = BTreeSet::new();
    for (index, text) in job.trust.iter().enumerate() {
        let roots = pem::roots(text).map_err(|why| format!("trust[{index}] {why}"))?;
        trusted.extend(roots.iter().map(|der| der.to_vec()));
    }
    container::encode(&Contents { identity, trusted }, password).ok_or_else(|| "its parts cannot be encoded".into())
}

fn password(bytes: &[u8]) -> Result<&str, &'static str> {
    let is_fit = |text: &&str| !text.is_empty() && text.chars().all(|c| ('\u{1}'..'\u{ffff}').contains(&c));
    str::from_utf8(bytes).ok().filter(is_fit).ok_or("the password is empty, or has characters that PKCS#12 cannot hold")
}

fn identity(projection::KeyPair { alias, chain, key }: &projection::KeyPair) -> Result<Identity, String> {
    let KeyPair { chain, key } = KeyPair::read(chain, key).map_err(|why| format!("in its keyPair, {why}"))?;
    let pkcs8 = to_pkcs8(&key).ok_or("in its keyPair, the key names no curve")?;
    Ok(Identity { alias: alias.clone(), pkcs8, chain: chain.iter().map(|der| der.to_vec()).collect() })
}

fn to_pkcs8(key: &PrivateKeyDer) -> Option<Vec<u8>> {
    let der = key.secret_der();
    let (oid, parameters) = match key {
        PrivateKeyDer::Pkcs1(_) => (rfc5912::RSA_ENCRYPTION, Any::null()),
        PrivateKeyDer::Sec1(_) => {
            let curve = sec1::EcPrivateKey::from_der(der).ok()?.parameters?.named_curve()?;
            (rfc5912::ID_EC_PUBLIC_KEY, Any::encode_from(&curve).ok()?)
        }
        _ => return Some(der.into()),
    };
    let algorithm = AlgorithmIdentifierOwned { oid, parameters: Some(parameters) };
    let private_key = OctetString::new(der).ok()?;
    PrivateKeyInfo { version: Pkcs8Version::V0, algorithm, private_key, attributes: None }.to_der().ok()
}
