//! Kubernetes' rules for names. Text that passes is safe in a URL, a selector or a shell command.

use super::quote;

/// The driver's name, unless the chart gives it another.
pub const DRIVER: &str = "projector.csi";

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

pub fn driver(text: &str) -> Result<String, String> {
    checked(
        text,
        text.len() <= 63 && is_subdomain(text),
        "a driver's name",
        "up to 63 lower-case letters, digits, '-' and '.'",
    )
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

pub fn volume(text: &str) -> Result<String, String> {
    checked(
        text,
        text.len() <= 63 && is_dns_label(text),
        "a volume's name",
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

pub fn label_value(text: &str) -> Result<String, String> {
    checked(
        text,
        text.is_empty() || is_label_word(text),
        "a label's value",
        "up to 63 letters, digits, '-', '_' and '.'",
    )
}

fn is_signer(domain: &str, path: &str) -> bool {
    let labels_fit = domain.split('.').all(|label| label.len() <= 63);
    is_subdomain(domain)
        && labels_fit
        && domain.contains('.')
        && path.split('.').all(is_subdomain)
        && domain.len() + path.len() < 571
}

pub fn signer(text: &str) -> Result<String, String> {
    let valid = text.split_once('/').is_some_and(|(domain, path)| is_signer(domain, path));
    checked(text, valid, "a signer's name", "a domain and a path, such as example.com/signer")
}

/// A signer's bundles are named after it, with `:` for `/`.
pub fn trust_bundle(text: &str) -> Result<String, String> {
    let (prefix, name) = text.rsplit_once(':').unwrap_or(("a", text));
    let valid = is_subdomain(name) && prefix.split(':').all(is_subdomain);
    checked(text, valid, "a bundle's name", "a name such as roots or example.com:signer:roots")
}

pub fn namespace(text: &str) -> Result<String, String> {
    checked(
        text,
        text.len() <= 63 && is_dns_label(text),
        "a namespace's name",
        "up to 63 lower-case letters, digits and '-'",
    )
}

/// Unlike a label's key, an annotation's may have capitals in its prefix.
pub fn annotation_key(text: &str) -> Result<String, String> {
    label_key(&text.to_ascii_lowercase()).map(|_| text.into())
}

pub fn port(text: &str) -> Result<String, String> {
    let valid = text.len() <= 15 && is_dns_label(text) && text.contains(|c: char| c.is_ascii_lowercase());
    checked(text, valid, "a port", "a number from 1 to 65535, or the name of a container's port")
}

/// The label by which the controller finds the pods that have `rollout`. As an annotation, it can be [`SKIP`].
pub fn rollout_key(driver: &str) -> String {
    format!("{driver}/rollout")
}

/// The annotation that has a workload's pods replaced after an edit, and the label by which the controller finds those.
pub fn restart_key(driver: &str) -> String {
    format!("{driver}/restart")
}

/// The annotation that the controller changes in a workload's template, so that its pods are replaced.
pub fn restarted_at_key(driver: &str) -> String {
    format!("{driver}/restartedAt")
}

pub fn pinned_key(driver: &str) -> String {
    format!("{driver}/pinned")
}

/// A volume with either has a rollout. The chart's webhooks know them too.
pub const ROLLOUT_ATTRIBUTES: [&str; 2] = ["rollout", "preset"];

/// A pod that is annotated so takes each change at once.
pub const SKIP: &str = "skip";

/// The label of a revision's copy, whose value is the driver's name. Its key is the same for every installation.
pub const COPY: &str = "projector.csi/copy";

/// How the name of each copy starts.
pub const COPY_PREFIX: &str = "csi-projector-copy-";

/// A pod's selector, so that it passes over the copies.
pub fn without_copies(selector: &str) -> String {
    if selector.is_empty() { format!("!{COPY}") } else { format!("{selector},!{COPY}") }
}

/// That of the ConfigRollouts. Kubernetes wants a dot in it.
pub fn api_group(driver: &str) -> String {
    if driver.contains('.') { driver.into() } else { format!("{driver}.csi") }
}

/// Of a namespace's ConfigRollouts.
pub fn records_path(driver: &str, namespace: &str) -> String {
    format!("/apis/{}/v1alpha1/namespaces/{namespace}/configrollouts", api_group(driver))
}
