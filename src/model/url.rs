//! Git repositories' URLs. No error quotes one, since it may hold a password.

use std::{fmt, str::FromStr};

use http::uri::Authority;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const FORM: &str = "must be an https://, http:// or ssh:// URL, or of the form git@HOST:PATH";
/// What a URL's path has to escape.
const ESCAPED: &AsciiSet = &{
    let plain = b"-._~+@=,()!$&'*:";
    let mut set = NON_ALPHANUMERIC.remove(plain[0]);
    let mut i = 1;
    while i < plain.len() {
        set = set.remove(plain[i]);
        i += 1;
    }
    set
};
/// Some server takes each of these for the end of a segment or the start of an escape, or turns it into that or a dot.
const AMBIGUOUS: &str = "/\\;%?#／＼；％？＃．․‥…﹒﹔﹖﹟﹨﹪∕⁄∖℀℁℅℆\u{37e}";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Scheme {
    Http,
    Https,
    /// The path of `git@host:path` starts in the user's home, and goes to the server as it was typed.
    Ssh {
        user: String,
        is_short_form: bool,
    },
}

/// A URL in a form that every server reads as we do, so that comparing its parts is sound.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RepositoryUrl {
    scheme: Scheme,
    /// In lower case. An IPv6 address has its brackets.
    host: String,
    port: u16,
    /// Without escapes, but as typed in the short form.
    segments: Vec<String>,
}

/// Where and what an SSH client asks.
pub struct SshTarget<'a> {
    pub user: &'a str,
    pub host: &'a str,
    pub port: u16,
    pub path: String,
}

impl Scheme {
    fn own_port(&self) -> u16 {
        match self {
            Self::Http => 80,
            Self::Https => 443,
            Self::Ssh { .. } => 22,
        }
    }
}

impl RepositoryUrl {
    /// As a [`super::SourceVersion`] names one of its branches or tags.
    pub fn source_name(&self, revision: &str) -> String {
        format!("{self}#{revision}")
    }

    /// With no path, an SSH URL contains both forms. Otherwise they differ, as they do on a plain SSH server.
    pub fn contains(&self, other: &Self) -> bool {
        let is_same_form = self.segments.is_empty() || self.scheme == other.scheme;
        self.has_origin_of(other) && is_same_form && other.segments.starts_with(&self.segments)
    }

    /// Whether `text` is an HTTP URL with a user, which parsing drops.
    pub fn has_http_user(text: &str) -> bool {
        let has_user = |rest: &str| rest.split('/').next().is_some_and(|authority| authority.contains('@'));
        text.split_once("://").is_some_and(|(scheme, rest)| scheme.to_lowercase().starts_with("http") && has_user(rest))
    }

    pub fn has_origin_of(&self, other: &Self) -> bool {
        self.origin() == other.origin()
    }

    /// Whether this is `other` with `.git` added or taken away.
    pub fn is_other_spelling_of(&self, other: &Self) -> bool {
        let bare = |url: &Self| {
            let text = url.to_string();
            text.strip_suffix(".git").filter(|rest| !rest.ends_with('/')).unwrap_or(&text).to_owned()
        };
        self.has_origin_of(other) && bare(self) == bare(other)
    }

    pub fn origin(&self) -> String {
        let Self { scheme, host, port, .. } = self;
        let port = if *port == scheme.own_port() { String::new() } else { format!(":{port}") };
        match scheme {
            Scheme::Http => format!("http://{host}{port}"),
            Scheme::Https => format!("https://{host}{port}"),
            Scheme::Ssh { user, .. } => format!("ssh://{user}@{host}{port}"),
        }
    }

    pub fn ssh(&self) -> Option<SshTarget<'_>> {
        let Scheme::Ssh { user, is_short_form } = &self.scheme else { return None };
        let path = self.segments.join("/");
        let path = if *is_short_form || path.starts_with('~') { path } else { format!("/{path}") };
        Some(SshTarget { user, host: self.host.trim_matches(['[', ']']), port: self.port, path })
    }

    /// The directory that `git clone` would make.
    pub fn short_name(&self) -> String {
        let mut names = self.segments.iter().rev().map(|name| name.strip_suffix(".git").unwrap_or(name));
        names.find(|name| !name.is_empty()).unwrap_or("repository").replace(' ', "%20")
    }
}

impl FromStr for RepositoryUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (scheme, authority, path) = match text.split_once("://") {
            Some((scheme, rest)) => {
                let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
                (scheme.to_ascii_lowercase(), authority, path)
            }
            None => {
                let after_host = text.find(']').filter(|_| text.contains("@[")).unwrap_or(0);
                let colon = after_host + text[after_host..].find(':').ok_or(FORM)?;
                (String::new(), &text[..colon], &text[colon + 1..])
            }
        };
        let (user, authority) = authority.rsplit_once('@').unwrap_or(("", authority));
        if user.contains(['?', '#', '\\']) {
            return Err(FORM);
        } else if user.contains(':') {
            return Err("must not hold a password; put it in a Secret, and name that in basicAuth");
        }
        let ssh = |is_short_form| Ok::<_, Self::Err>(Scheme::Ssh { user: ssh_user(user)?, is_short_form });
        // Over HTTP the user comes from `basicAuth`. One in the URL, as Azure DevOps gives it, is dropped.
        let scheme = match scheme.as_str() {
            "http" => Scheme::Http,
            "https" => Scheme::Https,
            "ssh" | "git+ssh" | "ssh+git" => ssh(false)?,
            "" if !text.contains("://") && !user.is_empty() => ssh(!path.starts_with('/'))?,
            _ => return Err(FORM),
        };
        let (host, port) = host_and_port(authority)?;
        let is_short_form = matches!(scheme, Scheme::Ssh { is_short_form: true, .. });
        if is_short_form && path.trim_start_matches('/').starts_with('-') {
            return Err("must have a path that does not start with '-'");
        }
        let segment = |text: &str| decode(text).map(|decoded| if is_short_form { text.into() } else { decoded });
        let segments = path.split('/').filter(|segment| !segment.is_empty()).map(segment).collect::<Result<_, _>>()?;
        Ok(Self { port: port.unwrap_or(scheme.own_port()), scheme, host, segments })
    }
}

fn ssh_user(user: &str) -> Result<String, &'static str> {
    if user.starts_with('-') || !user.chars().all(|c| c.is_ascii_alphanumeric() || "-._+@".contains(c)) {
        return Err("must have a user's name of letters, digits and -._+@");
    }
    Ok(if user.is_empty() { "git" } else { user }.into())
}

fn host_and_port(text: &str) -> Result<(String, Option<u16>), &'static str> {
    const FAULT: &str = "must have a host, and a port only from 1 to 65535";
    let authority: Authority = text.parse().map_err(|_| FAULT)?;
    let host = authority.host().to_ascii_lowercase();
    let port = authority.port_u16();
    if host.is_empty() || port.is_none() && text.len() > host.len() {
        return Err(FAULT);
    }
    Ok((host, port))
}

/// Servers differ over `%2e`, `%2f`, `;` and `\`, which could lead out of an allowed path.
fn decode(segment: &str) -> Result<String, &'static str> {
    let is_clear = |text: &String| {
        !text.contains(|c: char| c.is_control() || AMBIGUOUS.contains(c))
            && (!text.contains('.') || text.contains(|c: char| c != '.' && !c.is_whitespace()))
    };
    let decoded = percent_decode_str(segment).decode_utf8().ok().map(String::from).filter(is_clear);
    decoded.ok_or("must have a path with no query and no '..', and no / \\ ; % ? or # within a name, escaped or not")
}

impl fmt::Display for RepositoryUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Scheme::Ssh { user, is_short_form: true } = &self.scheme {
            return write!(f, "{user}@{}:{}", self.host, self.segments.join("/"));
        }
        f.write_str(&self.origin())?;
        self.segments.iter().try_for_each(|segment| write!(f, "/{}", utf8_percent_encode(segment, ESCAPED)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> RepositoryUrl {
        text.parse().unwrap_or_else(|error| panic!("{text}: {error}"))
    }

    #[test]
    fn urls_match_on_origin_and_whole_segments() {
        for (allowed, text, inside) in [
            ("https://git.example.com/team/", "https://git.example.com/team/app.git", true),
            ("https://git.example.com/team", "HTTPS://Git.Example.com:443//team/My%20App", true),
            ("https://git.example.com/Data (EU)", "https://org@git.example.com/Data%20%28EU)/_git/dags", true),
            ("https://git.example.com/team", "https://git.example.com/team-two/app.git", false),
            ("https://git.example.com/team", "https://git.example.com.evil.test/team/app.git", false),
            ("https://git.example.com/team", "https://git.example.com@evil.test/team/app.git", false),
            ("https://git.example.com/team", "https://git.example.com:8443/team/app.git", false),
            ("https://git.example.com/team", "http://git.example.com/team/app.git", false),
            ("https://git.example.com", "git@git.example.com:team/app.git", false),
            ("ssh://git.example.com", "git@git.example.com:team/app.git", true),
            ("git@git.example.com:", "ssh://git@git.example.com:22/team/app.git", true),
            ("git@git.example.com:team", "git@git.example.com:team/app.git", true),
            ("git@git.example.com:team", "git@git.example.com:/team/app.git", false),
            ("ssh://git@git.example.com/team", "git@git.example.com:/team/app.git", true),
            ("ssh://git@git.example.com", "root@git.example.com:team/app.git", false),
            ("ssh://git@git.example.com", "ssh://git@git.example.com:2222/team", false),
        ] {
            assert_eq!(url(allowed).contains(&url(text)), inside, "{text} in {allowed}");
        }
    }

    #[test]
    fn what_a_server_could_read_another_way_is_refused() {
        let names =
            ["..", "%2e%2e", "..%20", "..;", "a%2fb", "a%5cb", "a\\b", "%252e", "x?y", "x#y", "a%00", "%c0%ae", "．．"];
        for start in ["https://git.example.com/", "ssh://git.example.com/", "git@git.example.com:"] {
            for name in names {
                assert!(format!("{start}team/{name}/x").parse::<RepositoryUrl>().is_err(), "{start} {name}");
            }
        }
        for text in [
            "file:///etc",
            "git://a/b",
            "/srv/git",
            "ext::sh",
            "./a@b:c",
            "://a/b",
            "https://a:99999/b",
            "https://u:p@a/b",
            "https://a?b",
            "https://a#@b/c",
            "https://a\\@b/c",
            "git@a:--upload-pack=x",
            "-o@a:b",
        ] {
            assert!(text.parse::<RepositoryUrl>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_url_is_written_so_that_it_reads_the_same_and_asks_for_what_git_would() {
        for (text, written, ssh_path, name) in [
            (
                "https://token@h/Données (EU)/My%20App.git",
                "https://h/Donn%C3%A9es%20(EU)/My%20App.git",
                None,
                "My%20App",
            ),
            ("git@h:v3/My%20Org/dépôt", "git@h:v3/My%20Org/dépôt", Some("v3/My%20Org/dépôt"), "dépôt"),
            ("git+ssh://me@[::1]:2222/a%20b/c.git", "ssh://me@[::1]:2222/a%20b/c.git", Some("/a b/c.git"), "c"),
            ("git@[::1]:a", "git@[::1]:a", Some("a"), "a"),
            ("ssh://h/~me/a", "ssh://git@h/~me/a", Some("~me/a"), "a"),
        ] {
            assert_eq!((url(text).to_string(), url(text).short_name()), (written.into(), name.into()));
            assert_eq!(url(written), url(text));
            assert_eq!(url(text).ssh().map(|target| target.path).as_deref(), ssh_path);
        }
        assert!(url("https://h/a/app.git").is_other_spelling_of(&url("https://h/a/app")));
        assert!(!url("https://h/a/.git").is_other_spelling_of(&url("https://h/a")));
        assert!(!url("https://h.git").is_other_spelling_of(&url("https://h")));
    }
}
