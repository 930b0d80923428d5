//! The keys that a `known_hosts` file gives for one server.

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use wildmatch::WildMatch;

use crate::model::without_bom;

/// Each with its kind, such as `ssh-ed25519`, and as it goes over the wire.
pub(super) struct KnownKeys(Vec<(String, Vec<u8>)>);

impl KnownKeys {
    /// A line that cannot be read is passed over, as are certificate authorities.
    pub fn find(file: &[u8], host: &str, port: u16) -> Self {
        let name = if port == 22 { host.to_owned() } else { format!("[{host}]:{port}") };
        let mut keys = Vec::new();
        let mut revoked = Vec::new();
        for line in
            String::from_utf8_lossy(without_bom(file)).lines().filter(|line| !line.trim_start().starts_with('#'))
        {
            match line.split_whitespace().take(4).collect::<Vec<_>>()[..] {
                ["@revoked", hosts, _, key] if is_listed(&name, hosts) => revoked.extend(STANDARD.decode(key)),
                [hosts, kind, key, ..] if !hosts.starts_with('@') && is_listed(&name, hosts) => {
                    keys.extend(STANDARD.decode(key).map(|key| (kind.to_owned(), key)));
                }
                _ => {}
            }
        }
        keys.retain(|(_, key)| !revoked.contains(key));
        Self(keys)
    }

    pub fn has(&self, key: &[u8]) -> bool {
        self.0.iter().any(|(_, known)| known == key)
    }

    pub fn has_kind(&self, kind: &str) -> bool {
        self.0.iter().any(|(known, _)| known == kind)
    }
}

/// `hosts` is one hashed name, or a list of patterns of which `!` rules a name out.
fn is_listed(name: &str, hosts: &str) -> bool {
    if let Some((salt, hash)) = hosts.strip_prefix("|1|").and_then(|hashed| hashed.split_once('|')) {
        let (Ok(salt), Ok(hash)) = (STANDARD.decode(salt), STANDARD.decode(hash)) else { return false };
        return hmac::verify(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt), name.as_bytes(), &hash)
            .is_ok();
    }
    let matches = |pattern: &str| WildMatch::new(&pattern.to_ascii_lowercase()).matches(name);
    hosts.split(',').any(matches) && !hosts.split(',').filter_map(|pattern| pattern.strip_prefix('!')).any(matches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_counts_only_for_its_hosts_and_port_and_unless_it_is_revoked() {
        let file = "
            #a.test,x.test ssh-rsa AQ==
            A.test,*.b.test,!bad.b.test ssh-ed25519 Ag== a comment
            [a.test]:2222 ssh-ed25519 Aw==
            @cert-authority a.test ssh-ed25519 BA==
            a.test ssh-ed25519 BQ==
            @revoked * ssh-ed25519 BQ==
            nonsense";
        let keys = |host, port| {
            Vec::from_iter(KnownKeys::find(file.as_bytes(), host, port).0.into_iter().map(|(_, key)| key[0]))
        };
        assert_eq!([keys("a.test", 22), keys("x.b.test", 22), keys("a.test", 2222)], [[2], [2], [3]]);
        assert!([keys("bad.b.test", 22), keys("x.test", 22), keys("x.b.test", 2222)].iter().all(Vec::is_empty));
    }
}
