//! Kubernetes' rules for names. Text that passes is safe in a URL, a selector or a shell command.

use super::field::quote;

fn is_word(text: &str, edge: impl Fn(char) -> bool + Copy, inner: &[char]) -> bool {
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || inner.contains(&c))
}

fn is_dns_label(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), &['-'])
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

fn is_label_word(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), &['-', '_', '.'])
}

fn checked(text: &str, valid: bool, what: &str, rule: &str) -> Result<String, String> {
    if valid { Ok(text.to_owned()) } else { Err(format!("{} is not {what}: use {rule}", quote(text))) }
}

pub fn object(text: &str) -> Result<String, String> {
    checked(text, is_subdomain(text), "an object's name", "up to 253 lower-case letters, digits, '-' and '.'")
}

pub fn key(text: &str) -> Result<String, String> {
    checked(text, !text.is_empty(), "a key", "the name of one of the object's keys")
}

pub fn container(text: &str) -> Result<String, String> {
    checked(
        text,
        text.len() <= 63 && is_dns_label(text),
        "a container's name",
        "up to 63 lower-case letters, digits and '-'",
    )
}

pub fn label_key(text: &str) -> Result<String, String> {
    let valid = match text.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_label_word(name),
        None => is_label_word(text),
    };
    checked(text, valid, "a label's or annotation's key", "a name such as app or example.com/tier")
}
