//! The checks of `validate` that need no container, as `render` runs them.

use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384, PKCS_ED25519};
use serde_json::{Value, json};

use crate::run;

/// What `render` says against the object's data, which also appears under `dir`.
fn refusal(kind: &str, data: &Value, checks: &str) -> Option<String> {
    let (source, field) = if kind == "Secret" { ("secret", "stringData") } else { ("configMap", "data") };
    let sources = json!([{source: {"name": "app"}}, {source: {"name": "app"}, "prefix": "dir"}]).to_string();
    let volume = json!({"name": "v", "csi": {"driver": "projector.csi", "volumeAttributes": {"sources": sources, "validate": checks}}});
    let object = json!({"kind": kind, "metadata": {"name": "app"}, field: data});
    let ran = run(&["render", "-"], format!("{volume}\n---\n{object}"));
    assert!(ran.ok || ran.out.is_empty() && ran.err.contains("validate refused"), "{}", ran.err);
    (!ran.ok).then_some(ran.err)
}

#[test]
fn each_format_passes_what_is_valid_and_gives_the_line_of_what_is_not() {
    for (format, valid, invalid) in [
        (
            "json",
            &["{\"a\": [1e999, null]}\r\n", "1", "\u{feff}{}"][..],
            &["{\n\"hunter2\": 1,}", "{}\n{}", "\n", "[\n\"\u{0}\"]"][..],
        ),
        (
            "yaml",
            &[
                "",
                "\u{feff}a: &x 1\nb: *x\n---\n- !Ref c",
                "a: [\n\t1\n]\nb: |\n  c",
                "a: &x {b: 1}\nc: {<<: *x, b: 2}",
            ],
            &[
                "a: 1\n@hunter2: 2",
                "a: 1\nb: *hunter2",
                "a:\n\t- b: c: d",
                "hunter2: 1\nhunter2: 2",
                "a: 1\nb: \x1b[0m",
                "a: 1\nb: {{ .Values.x }}",
                "a: 1\nb: [http://c/?d]",
                "a: 1\nb: [!c, d]",
                "a: 1\n<<: b",
            ],
        ),
        ("toml", &["", "\u{feff}[a]\nb = 1979-05-27"], &["hunter2 = 1\nhunter2 = 2", "a = 1\nb = hunter2"]),
    ] {
        let checks = format!("- syntax: {{path: file, format: {format}}}");
        for text in valid {
            assert_eq!(refusal("ConfigMap", &json!({"file": text}), &checks), None, "{text:?}");
        }
        let start = format!("\"file\" is not valid {} at line 2", format.to_uppercase());
        for text in invalid {
            let [open, secret] =
                ["ConfigMap", "Secret"].map(|kind| refusal(kind, &json!({"file": text}), &checks).unwrap());
            assert!(
                open.contains(&format!("{start}: ")) && secret.contains(&format!("{start}. ")),
                "{text:?}: {open}{secret}"
            );
        }
    }
}

#[test]
fn a_pattern_checks_the_files_that_it_matches_and_a_name_must_be_there() {
    let data = json!({"a.json": "1", "b.json": "{", "c.txt": "{"});
    for (path, named) in [
        ("*.json", Some("\"b.json\" is not")),
        ("dir/*.json", Some("\"dir/b.json\" is not")),
        ("**/d?r/c.*", Some("\"dir/c.txt\" is not")),
        ("a.*", None),
        ("*.yaml", None),
        ("*/*/*.json", None),
        ("a.jsno", Some("there is no file \"a.jsno\"")),
    ] {
        let refusal = refusal("ConfigMap", &data, &format!("- syntax: {{path: '{path}', format: json}}"));
        assert!(
            refusal.is_some() == named.is_some() && refusal.iter().zip(named).all(|(all, part)| all.contains(part)),
            "{path}: {refusal:?}"
        );
    }
}

#[test]
fn a_key_must_match_the_first_certificate() {
    let check = |certificate: &str, key: &str| {
        refusal("Secret", &json!({"tls.crt": certificate, "tls.key": key}), "- keyPair: {}")
    };
    for algorithm in [&PKCS_ECDSA_P256_SHA256, &PKCS_ECDSA_P384_SHA384, &PKCS_ED25519] {
        let [(certificate, key), (other, other_key)] = [(); 2].map(|()| {
            let key = KeyPair::generate_for(algorithm).unwrap();
            (CertificateParams::default().self_signed(&key).unwrap().pem(), key.serialize_pem())
        });
        assert_eq!(check(&format!("{certificate}{other}"), &key), None);
        for (certificate, key, text) in [
            (&*certificate, &*other_key, "does not match"),
            (&format!("{other}{certificate}"), &key, "does not match"),
            (&certificate[..200], &key, "cut short"),
            (&format!("{}{other}", certificate.trim_end()), &key, "lacks a line break"),
            (&certificate, "", "the key file holds no private key"),
        ] {
            assert!(check(certificate, key).unwrap().contains(text));
        }
    }
}

#[test]
fn keys_as_openssl_writes_them_are_understood() {
    for make_key in ["genrsa -traditional 2048", "genrsa 2048", "ecparam -genkey -name prime256v1"] {
        let script = format!(
            "key=$(openssl {make_key}); echo \"$key\"; echo \"$key\" | openssl req -x509 -subj /CN=a -key /dev/stdin"
        );
        let both = std::process::Command::new("sh").args(["-ec", &script]).output().unwrap().stdout;
        let data = json!({"both.pem": String::from_utf8(both).unwrap()});
        assert_eq!(refusal("Secret", &data, "- keyPair: {certificate: both.pem, key: both.pem}"), None, "{make_key}");
    }
}

#[test]
fn a_selected_object_that_fails_is_left_out_whole_and_takes_no_other_objects_path() {
    let object = |name, data| json!({"kind": "ConfigMap", "metadata": {"name": name}, "data": data});
    let attributes =
        json!({"sources": "- configMap: {selector: {}}", "validate": "syntax: {path: '*.json', format: json}"});
    let volume = json!({"name": "v", "csi": {"driver": "projector.csi", "volumeAttributes": attributes}});
    let broken = object("a", json!({"both.json": "1", "own.json": "{", "own.txt": ""}));
    let ran = run(&["render", "-"], format!("{volume}{broken}{}", object("b", json!({"both.json": "22"}))));
    assert!(ran.ok && ran.out.ends_with("both.json (2 bytes)\n    | 22\n") && !ran.out.contains("own"), "{}", ran.out);
    let warning = r#"skipped configMap "a" in namespace "default": "own.json" is not valid JSON at line 1"#;
    assert!(ran.err.contains(warning) && ran.err.lines().count() == 1, "{}", ran.err);
}
