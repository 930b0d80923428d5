//! OpenSSL makes the inputs, and it and Java's keytool read the result.

use std::{collections::BTreeSet, fs, process::Command};

use bytes::Bytes;

use super::{KeystoreJob, make};
use crate::projection::KeyPair;

/// A directory with a root `ca`, and an issuer `sub` under that.
struct Pki(tempfile::TempDir);

impl Pki {
    fn new() -> Self {
        let pki = Self(tempfile::tempdir().unwrap());
        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        pki.run(&format!("{new} -subj /CN=ca -keyout ca.key -out ca.crt"));
        pki.run(&format!("{new} -subj /CN=sub -CA ca.crt -CAkey ca.key -keyout sub.key -out sub.crt"));
        pki
    }

    fn run(&self, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(&self.0).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success(), "{script}: {text}{}", String::from_utf8_lossy(&output.stderr));
        text.into()
    }

    fn read(&self, name: &str) -> Bytes {
        fs::read(self.0.path().join(name)).unwrap().into()
    }

    /// `make_key` prints a key.
    fn job(&self, make_key: &str) -> KeystoreJob {
        self.run(&format!("{make_key} >tls.key"));
        self.run("openssl req -x509 -key tls.key -subj /CN=web -CA sub.crt -CAkey sub.key | cat - sub.crt >tls.crt");
        KeystoreJob {
            key_pair: Some(KeyPair { alias: "tls".into(), chain: self.read("tls.crt"), key: self.read("tls.key") }),
            trust: vec![self.read("ca.crt"), self.read("ca.crt")],
            password: Some("hunter 2".into()),
        }
    }

    fn store(&self, job: &KeystoreJob) {
        fs::write(self.0.path().join("store.p12"), make(job).unwrap()).unwrap();
    }
}

const EC: &str = "openssl ecparam -genkey -name prime256v1";

#[test]
#[ignore = "needs openssl and keytool"]
fn every_form_of_key_comes_back_with_its_chain_and_the_trusted_certificates() {
    let pki = Pki::new();
    for make_key in [
        "openssl genrsa -traditional 2048",
        "openssl genrsa 2048",
        EC,
        "openssl ecparam -genkey -noout -name secp521r1",
        "openssl genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-384",
        "openssl genpkey -algorithm ed25519",
    ] {
        let job = pki.job(make_key);
        pki.store(&job);
        assert_eq!(make(&job).unwrap(), pki.read("store.p12"));
        let open = "openssl pkcs12 -in store.p12 -passin 'pass:hunter 2' -nodes";
        assert_eq!(pki.run(&format!("{open} | openssl pkey -pubout")), pki.run("openssl pkey -in tls.key -pubout"));
        assert_eq!(pki.run(open).matches("BEGIN CERTIFICATE").count(), 3);
        // To export the key, Java must decrypt and parse it.
        let listing = pki.run(
            "rm -f copy.p12; keytool -importkeystore -srckeystore store.p12 -srcstorepass 'hunter 2' \
             -destkeystore copy.p12 -deststorepass 'hunter 2'; keytool -list -v -keystore copy.p12 -storepass 'hunter 2'",
        );
        for line in ["contains 2 entries", "Alias name: tls", "chain length: 3", "Entry type: trustedCertEntry"] {
            assert!(listing.contains(line), "{make_key}: {listing}");
        }
        pki.run("if openssl pkcs12 -in store.p12 -passin pass:other -nokeys; then exit 1; fi");
    }
}

#[test]
#[ignore = "needs openssl and keytool"]
fn a_trust_store_takes_a_systems_whole_bundle_with_or_without_a_password() {
    let pki = Pki::new();
    let bundle = fs::read_to_string("/etc/ssl/certs/ca-certificates.crt").unwrap();
    let count = BTreeSet::from_iter(bundle.split("-----BEGIN").skip(1)).len();
    for password in [None, Some("changeit".into())] {
        pki.store(&KeystoreJob { key_pair: None, trust: vec![bundle.clone().into()], password });
        assert_eq!(
            pki.run("keytool -list -keystore store.p12 -storepass changeit").matches("trustedCertEntry").count(),
            count
        );
    }
}

#[test]
#[ignore = "needs openssl"]
fn what_cannot_work_is_refused_by_name() {
    let pki = Pki::new();
    let good = pki.job(EC);
    let with_pair = |change: &dyn Fn(&mut KeyPair)| {
        let mut job = good.clone();
        change(job.key_pair.as_mut().unwrap());
        job
    };
    let encrypted = Bytes::from(pki.run("openssl pkey -in tls.key -aes128 -passout pass:secret"));
    let garbled = "-----BEGIN CERTIFICATE-----\naHVudGVyMg==\n-----END CERTIFICATE-----\n";
    for (job, fault) in [
        (with_pair(&|pair| pair.key = pki.read("ca.key")), "does not match"),
        (with_pair(&|pair| pair.key = encrypted.clone()), "is encrypted"),
        (with_pair(&|pair| pair.chain.truncate(pair.chain.len() - 100)), "that is cut short"),
        (KeystoreJob { trust: vec![pki.read("ca.crt"), garbled.into()], ..good.clone() }, "trust[1]"),
        (KeystoreJob { trust: vec![Bytes::new()], ..good.clone() }, "trust[0]"),
        (KeystoreJob { password: Some(Bytes::new()), ..good.clone() }, "the password is empty"),
    ] {
        assert!(make(&job).unwrap_err().contains(fault), "{fault}");
    }
}
