//! Certificates and keys get the same verdict from us as from OpenSSL.

use std::{fs, process::Command};

use super::{key_pair::KeyPair, pem};

struct OpenSsl(tempfile::TempDir);

impl OpenSsl {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn try_run(&self, script: &str) -> Option<Vec<u8>> {
        let output = Command::new("sh").args(["-ec", script]).current_dir(&self.0).output().unwrap();
        output.status.success().then_some(output.stdout)
    }

    fn run(&self, script: &str) -> String {
        String::from_utf8(self.try_run(script).unwrap_or_else(|| panic!("{script}"))).unwrap()
    }

    fn certificate(&self, name: &str) -> String {
        self.run(&format!("openssl req -x509 -newkey ed25519 -nodes -subj /CN={name} -keyout {name}.key"))
    }
}

/// The ways in which a block is saved, pasted or damaged.
fn with_a_slip(rng: &mut fastrand::Rng, block: &str) -> String {
    let lines: Vec<_> = block.lines().collect();
    let (begin, body, end) = (lines[0], lines[1..lines.len() - 1].concat(), lines[lines.len() - 1]);
    let wrapped = |width| body.as_bytes().chunks(width).map(|line| str::from_utf8(line).unwrap()).collect::<Vec<_>>();
    let some_line = lines[rng.usize(..lines.len())];
    match rng.u8(..26) {
        0 => block.replace('\n', "\r\n"),
        1 => format!("\u{feff}{block}"),
        2 => block.trim_end().into(),
        3 => format!("subject=CN = a\n# issued in May\n\n{block}\n"),
        4 => lines.iter().map(|line| format!("  {line}\n")).collect(),
        5 => format!("{begin}\n{}\n{end}\n", wrapped(76).join("\n")),
        6 => format!("{begin}\n{body}\n{end}\n"),
        7 => block.replace('\n', " \t\n"),
        8 => block.replace('\n', " ") + "\n",
        9 => block.replace('\n', "\\n") + "\n",
        10 => block.replacen(&format!("{some_line}\n"), "", 1),
        11 => block[..rng.usize(10..block.len() - 1)].to_owned() + "\n",
        12 => block.replace("-----", "\u{2014}\u{2013}"),
        13 => block.replacen("-----", "----", 1),
        14 => block.replace("CERTIFICATE", "X509 CERTIFICATE"),
        15 => block.replace("CERTIFICATE", "certificate"),
        16 => block.replacen("CERTIFICATE", "CERTIFICAT", 1),
        17 => block.replacen(lines[2], &format!("\n{}", lines[2]), 1),
        18 => block.replacen(lines[2], &format!("*{}", &lines[2][1..]), 1),
        19 => block.replacen(lines[2], &format!("  {}", lines[2]), 1),
        20 => format!("\n\u{feff}{block}"),
        21 => format!("\"{}\"\n", block.trim_end()),
        22 => block.replace(' ', "\u{a0}"),
        23 => block.replace('\n', "\n\n"),
        24 => block.replace('\n', "\r"),
        _ => format!("```\n{block}```\n"),
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_bundle_is_taken_whole_where_openssl_loads_all_of_it_and_is_refused_otherwise() {
    let openssl = OpenSsl::new();
    let blocks = ["a", "bb", "ccc"].map(|name| openssl.certificate(name));
    let all = pem::roots(blocks.concat().as_bytes()).unwrap();
    let rng = &mut fastrand::Rng::with_seed(3);
    let mut whole = 0;
    for _ in 0..300 {
        let mut bundle = blocks.clone();
        for at in [rng.usize(..3), rng.usize(..6)] {
            bundle.get_mut(at).into_iter().for_each(|block| *block = with_a_slip(rng, &blocks[at]));
        }
        let bundle = bundle.concat();
        fs::write(openssl.0.path().join("bundle"), &bundle).unwrap();
        let loaded = openssl.try_run("openssl crl2pkcs7 -nocrl -certfile bundle -outform der").unwrap_or_default();
        let is_whole = all.iter().all(|der| memchr::memmem::find(&loaded, der).is_some());
        let ours = pem::roots(bundle.as_bytes());
        assert_eq!(ours.as_ref().ok(), is_whole.then_some(&all), "{bundle:?}: {:?}", ours.as_ref().err());
        whole += usize::from(is_whole);
    }
    assert!((50..250).contains(&whole), "{whole}");
}

#[test]
#[ignore = "needs openssl"]
fn a_key_fits_its_own_certificates_of_any_version_and_no_other() {
    let openssl = OpenSsl::new();
    let keys = [
        "genrsa -traditional 2048",
        "genrsa 2048",
        "genrsa 1024",
        "genrsa 1024",
        "ecparam -genkey -name prime256v1",
        "ecparam -genkey -name prime256v1 | openssl ec -no_public",
        "ecparam -genkey -name prime256v1 | openssl ec -conv_form compressed",
        "ecparam -genkey -name secp256k1",
        "genpkey -algorithm ec -pkeyopt ec_paramgen_curve:secp256k1",
        "genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-521",
        "genpkey -algorithm ed25519",
        "genpkey -algorithm ed25519",
        "genpkey -algorithm ed448",
    ];
    // From OpenSSL 3.2 on, only the first of these writes version 1.
    let version_1 = "openssl req -x509v1 -key key -subj /CN=a -config /dev/null ||
        openssl req -new -key key -subj /CN=a | openssl x509 -req -key key";
    let pairs = keys.map(|make| {
        let key = openssl.run(&format!("openssl {make} | tee key"));
        let old = openssl.run(&format!("({version_1}) | tee old"));
        assert!(openssl.run("openssl x509 -in old -text").contains("Version: 1 "));
        (key, [old, openssl.run("openssl req -x509 -key key -subj /CN=a")])
    });
    for (i, (key, _)) in pairs.iter().enumerate() {
        for (j, certificate) in (0..).zip(&pairs).flat_map(|(j, (_, all))| all.iter().map(move |one| (j, one))) {
            let refusal = KeyPair::read(certificate.as_bytes(), key.as_bytes()).err();
            let expected = (i != j).then_some("the key does not match the first certificate");
            assert_eq!(refusal.as_deref(), expected, "{} with {}", keys[i], keys[j]);
        }
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_block_that_is_not_used_is_named() {
    let openssl = OpenSsl::new();
    let root = openssl.certificate("a");
    fs::write(openssl.0.path().join("a.crt"), &root).unwrap();
    let line = root.lines().count() + 1;
    for (make, label) in [
        ("x509 -in a.crt -trustout", "TRUSTED CERTIFICATE"),
        ("crl2pkcs7 -nocrl -certfile a.crt", "PKCS7"),
        ("req -new -key a.key -subj /CN=a", "CERTIFICATE REQUEST"),
        ("pkey -in a.key", "PRIVATE KEY"),
    ] {
        let refusal = pem::roots((root.clone() + &openssl.run(&format!("openssl {make}"))).as_bytes()).unwrap_err();
        assert!(refusal.contains(&format!("of the kind {label} at line {line}; ")), "{refusal}");
    }
    let key = openssl.run("cat a.key");
    assert!(pem::private_key(key.repeat(2).as_bytes()).unwrap_err().contains("a second key at line 4"));
    assert!(!pem::roots(b"-----BEGIN hunter2-----\n").unwrap_err().contains("hunter2"));
}
