//! Kubernetes manifests as people write them: finding, checking, converting and adopting their volumes. All pure.

mod admission;
mod adopt;
mod advice;
mod check;
mod check_annotations;
mod check_restart;
mod checksums;
mod convert;
mod edit;
mod emit;
mod finding;
mod grant;
mod options;
mod readopt;
mod reloader;
mod replace;
mod restamp;
mod risk;
mod suggest;
mod templates;
mod unadopted;
mod volumes;
mod wish;
mod workload;

pub use admission::{Admission, ExternalChecks, Hook, Verdict};
pub use check::{Checker, trusting_namespaces};
pub use convert::{Converted, convert};
pub use emit::to_json;
pub use finding::{Finding, Severity};
pub use options::Options;
pub use risk::Risk;
pub use suggest::{Annotation, Suggestion, suggest};
pub use unadopted::unadopted;
pub use volumes::{DeclaredVolume, volumes};

use crate::{
    model::short_digest,
    yaml::{self, Yaml},
};

/// Custom resource definitions nest far deeper than attributes may.
const MAX_DEPTH: usize = 200;

pub fn parse(text: &str) -> Result<Vec<Yaml>, yaml::Error> {
    yaml::parse_as_kubectl(text, MAX_DEPTH)
}

/// One move down a tree.
#[derive(Clone, Debug)]
enum Step {
    Key(String),
    Index(usize),
}

/// The way to `path`, and on through `keys`.
fn below(path: &[Step], keys: &[&str]) -> Vec<Step> {
    path.iter().cloned().chain(keys.iter().map(|key| Step::Key((*key).into()))).collect()
}

/// The way to an item of the list at `path` and `keys`.
fn item_below(path: &[Step], keys: &[&str], index: usize) -> Vec<Step> {
    [below(path, keys), vec![Step::Index(index)]].concat()
}

/// The objects in a document, with lists opened, and the way to each.
fn objects_at(node: &Yaml, path: Vec<Step>) -> Vec<(&Yaml, Vec<Step>)> {
    match node.get("items").filter(|_| kind(node).ends_with("List")) {
        Some(items) => {
            let inner = |(i, item)| objects_at(item, item_below(&path, &["items"], i));
            items.items().iter().enumerate().flat_map(inner).collect()
        }
        None => vec![(node, path)],
    }
}

pub fn objects(documents: &[Yaml]) -> impl Iterator<Item = &Yaml> {
    documents.iter().flat_map(|document| objects_at(document, Vec::new())).map(|(object, _)| object)
}

pub fn kind(object: &Yaml) -> &str {
    text_at(object, &["kind"]).unwrap_or_default()
}

fn node_at<'a>(node: &'a Yaml, keys: &[&str]) -> Option<&'a Yaml> {
    keys.iter().try_fold(node, |node, key| node.get(key))
}

fn text_at<'a>(node: &'a Yaml, keys: &[&str]) -> Option<&'a str> {
    node_at(node, keys)?.text().filter(|text| !text.is_empty())
}

/// The name, or its start where the API server is to choose the rest.
fn name(object: &Yaml) -> &str {
    let generated = || Some(text_at(object, &["metadata", "generateName"])?.trim_end_matches('-'));
    text_at(object, &["metadata", "name"]).or_else(generated).unwrap_or("unnamed")
}

fn namespace(object: &Yaml) -> Option<&str> {
    text_at(object, &["metadata", "namespace"])
}

/// The object of this kind and name beside `neighbour`. One that names no namespace may be in any.
fn find<'a>(documents: &'a [Yaml], wanted_kind: &str, wanted_name: &str, neighbour: &Yaml) -> Option<&'a Yaml> {
    let beside = |object| namespace(object).zip(namespace(neighbour)).is_none_or(|(a, b)| a == b);
    objects(documents).find(|&object| kind(object) == wanted_kind && name(object) == wanted_name && beside(object))
}
