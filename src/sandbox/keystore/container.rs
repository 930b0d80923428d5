//! The PKCS#12 structure, with the algorithms that Java and OpenSSL use by default.
//!
//! Equal contents give equal bytes, so that no restart causes a write or a reload. For that each salt is a digest
//! of what it protects. The password has no part in it, or the salt would be a quick test for a guess.

use std::collections::BTreeSet;

use aws_lc_rs::{digest, hmac};
use der::{
    Any, Decode, Encode,
    asn1::{BmpString, ObjectIdentifier, OctetString, SetOfVec},
    oid::db::{rfc5280, rfc5911, rfc5912},
};
use pkcs5::{EncryptionScheme, pbes2};
use pkcs12::{
    CertBag, DigestInfo, MacData, Pfx, SafeBag,
    cms::content_info::ContentInfo,
    kdf::{Pkcs12KeyType, derive_key_utf8},
    pbe_params::EncryptedPrivateKeyInfo,
    pfx::Version,
};
use x509_cert::{attr::Attribute, spki::AlgorithmIdentifierOwned};

const ITERATIONS: u16 = 10_000;
const FRIENDLY_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.20");
const LOCAL_KEY_ID: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.21");
/// Java trusts only a certificate that has this attribute.
const TRUSTED_FOR: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.113894.746875.1.1");

/// All as DER.
pub struct Contents {
    pub identity: Option<Identity>,
    pub trusted: BTreeSet<Vec<u8>>,
}

pub struct Identity {
    pub alias: String,
    pub pkcs8: Vec<u8>,
    /// The key's own certificate is first.
    pub chain: Vec<Vec<u8>>,
}

/// Certificates are public, and are not encrypted. An identity needs a password.
pub fn encode(Contents { identity, trusted }: &Contents, password: Option<&str>) -> Option<Vec<u8>> {
    let mut keys = Vec::new();
    let mut certificates = Vec::new();
    if let Some(Identity { alias, pkcs8, chain }) = identity {
        let (own, issuers) = chain.split_first()?;
        let key_id = OctetString::new(derive::<20>("key id", own)).ok()?;
        let attributes = vec![name(alias)?, attribute(LOCAL_KEY_ID, &key_id)?];
        keys.push(bag(pkcs12::PKCS_12_PKCS8_KEY_BAG_OID, &encrypt(pkcs8, password?)?, attributes.clone())?);
        certificates.push(certificate_bag(own, attributes)?);
        for issuer in issuers {
            certificates.push(certificate_bag(issuer, Vec::new())?);
        }
    }
    for certificate in trusted {
        let fingerprint: String = derive::<8>("alias", certificate).iter().map(|byte| format!("{byte:02x}")).collect();
        let attributes =
            vec![name(&format!("ca-{fingerprint}"))?, attribute(TRUSTED_FOR, &rfc5280::ANY_EXTENDED_KEY_USAGE)?];
        certificates.push(certificate_bag(certificate, attributes)?);
    }
    let safes = [keys, certificates].into_iter().filter(|bags| !bags.is_empty());
    let safes = safes.map(|bags| data(&bags.to_der().ok()?)).collect::<Option<Vec<_>>>()?.to_der().ok()?;
    let mac_data = match password {
        Some(password) => Some(mac(&safes, password)?),
        None => None,
    };
    Pfx { version: Version::V3, auth_safe: data(&safes)?, mac_data }.to_der().ok()
}

fn derive<const N: usize>(purpose: &str, from: &[u8]) -> [u8; N] {
    let mut context = digest::Context::new(&digest::SHA256);
    [purpose.as_bytes(), b"\0", from].into_iter().for_each(|part| context.update(part));
    let digest = context.finish();
    std::array::from_fn(|i| digest.as_ref()[i])
}

fn any(value: &impl Encode) -> Option<Any> {
    Any::from_der(&value.to_der().ok()?).ok()
}

fn attribute(oid: ObjectIdentifier, value: &impl Encode) -> Option<Attribute> {
    Some(Attribute { oid, values: SetOfVec::try_from([any(value)?]).ok()? })
}

fn name(alias: &str) -> Option<Attribute> {
    attribute(FRIENDLY_NAME, &BmpString::from_utf8(alias).ok()?)
}

fn bag(bag_id: ObjectIdentifier, value: &impl Encode, attributes: Vec<Attribute>) -> Option<SafeBag> {
    let bag_attributes = Some(attributes).filter(|all| !all.is_empty()).map(SetOfVec::try_from).transpose().ok()?;
    Some(SafeBag { bag_id, bag_value: value.to_der().ok()?, bag_attributes })
}

fn certificate_bag(certificate: &[u8], attributes: Vec<Attribute>) -> Option<SafeBag> {
    let value = CertBag { cert_id: pkcs12::PKCS_12_X509_CERT_OID, cert_value: OctetString::new(certificate).ok()? };
    bag(pkcs12::PKCS_12_CERT_BAG_OID, &value, attributes)
}

fn data(bytes: &[u8]) -> Option<ContentInfo> {
    Some(ContentInfo { content_type: rfc5911::ID_DATA, content: any(&OctetString::new(bytes).ok()?)? })
}

fn encrypt(pkcs8: &[u8], password: &str) -> Option<EncryptedPrivateKeyInfo> {
    let salt = derive::<20>("salt", pkcs8);
    let parameters = pbes2::Parameters::generate_pbkdf2_sha256_aes256cbc(ITERATIONS.into(), &salt, derive("iv", pkcs8));
    let scheme = EncryptionScheme::from(parameters.ok()?);
    Some(EncryptedPrivateKeyInfo {
        encryption_algorithm: AlgorithmIdentifierOwned::from_der(&scheme.to_der().ok()?).ok()?,
        encrypted_data: OctetString::new(scheme.encrypt(password, pkcs8).ok()?).ok()?,
    })
}

fn mac(safes: &[u8], password: &str) -> Option<MacData> {
    let salt = derive::<20>("mac salt", safes);
    let key = derive_key_utf8::<sha2::Sha256>(password, &salt, Pkcs12KeyType::Mac, ITERATIONS.into(), 32).ok()?;
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), safes);
    Some(MacData {
        mac: DigestInfo {
            algorithm: AlgorithmIdentifierOwned { oid: rfc5912::ID_SHA_256, parameters: Some(Any::null()) },
            digest: OctetString::new(tag.as_ref()).ok()?,
        },
        mac_salt: OctetString::new(salt).ok()?,
        iterations: ITERATIONS.into(),
    })
}
