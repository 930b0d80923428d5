//! Whether a private key belongs to a certificate.

use der::{AnyRef, Decode, asn1::OctetStringRef, oid::db::rfc5912};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::spki::{AlgorithmIdentifierRef, SubjectPublicKeyInfoRef};

use super::pem;
use crate::tls;

pub(super) struct KeyPair {
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
}

impl KeyPair {
    /// Their public keys are compared, so the certificate's version does not matter.
    pub fn read(chain: &[u8], key: &[u8]) -> Result<Self, String> {
        let chain = pem::chain(chain).map_err(|why| format!("the certificate file {why}"))?;
        let key = pem::private_key(key).map_err(|why| format!("the key file {why}"))?;
        let certified = chain.first().and_then(|first| pem::public_key_info(first)?.decode_as().ok());
        let certified = certified.ok_or("the first certificate's public key cannot be read")?;
        match belongs(&key, &certified) {
            Some(true) => Ok(Self { chain, key }),
            Some(false) => Err("the key does not match the first certificate".into()),
            None => Err("the key is damaged; copy it again".into()),
        }
    }

    /// Whether it is of a kind that TLS programs take today.
    pub fn is_fit_for_tls(&self) -> bool {
        derived_public_key(&self.key).is_some()
    }
}

fn belongs(key: &PrivateKeyDer, certified: &SubjectPublicKeyInfoRef) -> Option<bool> {
    let certified_algorithm = certified.algorithm.oid;
    let certified = certified.subject_public_key.raw_bytes();
    if let Some(own) = derived_public_key(key) {
        return Some(is_same(SubjectPublicKeyInfoRef::from_der(&own).ok()?.subject_public_key.raw_bytes(), certified));
    }
    // A short RSA key, or a rare curve, still states its public half.
    let (algorithm, der) = match key {
        PrivateKeyDer::Pkcs1(_) => (rfc5912::RSA_ENCRYPTION, key.secret_der()),
        PrivateKeyDer::Sec1(_) => (rfc5912::ID_EC_PUBLIC_KEY, key.secret_der()),
        _ => {
            let [_version, algorithm, inner, ..] = parts(key.secret_der())?[..] else { return None };
            let algorithm = algorithm.decode_as::<AlgorithmIdentifierRef>().ok()?;
            (algorithm.oid, inner.decode_as::<&OctetStringRef>().ok()?.as_bytes())
        }
    };
    match algorithm {
        rfc5912::RSA_ENCRYPTION | rfc5912::ID_RSASSA_PSS => {
            let own = parts(der)?;
            let modulus_and_exponent = own.get(1..3)?;
            Some(parts(certified).is_some_and(|certified| certified == modulus_and_exponent))
        }
        rfc5912::ID_EC_PUBLIC_KEY if let Some(own) = sec1::EcPrivateKey::from_der(der).ok()?.public_key => {
            Some(is_same(own, certified))
        }
        // Of any other, such as Ed448, only the kind can be compared.
        _ => Some(algorithm == certified_algorithm),
    }
}

fn derived_public_key(key: &PrivateKeyDer) -> Option<Vec<u8>> {
    Some(tls::provider().key_provider.load_private_key(key.clone_key()).ok()?.public_key()?.to_vec())
}

fn parts(sequence: &[u8]) -> Option<Vec<AnyRef<'_>>> {
    Vec::from_der(sequence).ok()
}

/// A point on a curve may be written whole, or as its x and whether its y is odd.
fn is_same(a: &[u8], b: &[u8]) -> bool {
    let compresses_to = |whole: &[u8], short: &[u8]| match (whole, short) {
        ([4, xy @ .., last], [sign, x @ ..]) => {
            xy.len() + 1 == 2 * x.len() && xy.starts_with(x) && *sign == 2 + last % 2
        }
        _ => false,
    };
    a == b || compresses_to(a, b) || compresses_to(b, a)
}
