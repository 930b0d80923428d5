//! Any attributes parse and render without a panic, and give only paths that stay in the volume.
//!
//! The input is the text of `sources`, followed by other attributes as `\x01name=value`. After a `\x02` come
//! objects as JSON, each ended by another. Each such section is also an entry of every git tree, as `path` or
//! `path>target`. libFuzzer's own limits on memory and time check the render's bounds.

use std::sync::Arc;

use csi_projector::{
    config::Limits,
    model::{Kind, Object},
    projection::{Answer, Ask, Attributes, Inputs, Spec, Tree, TreeEntry, render},
};

fn tree_entry(text: &str) -> TreeEntry {
    let (path, target) = text.split_once('>').unwrap_or((text, ""));
    TreeEntry {
        path: path.to_owned().into(),
        data: target.to_owned().into(),
        is_link: !target.is_empty(),
        ..TreeEntry::default()
    }
}

pub fn exercise(text: &str) {
    let mut sections = text.split('\x02');
    let mut parts = sections.next().unwrap_or_default().split('\x01');
    let pairs = parts
        .next()
        .map(|sources| ("sources", sources))
        .into_iter()
        .chain(parts.filter_map(|part| part.split_once('=')));
    let attributes: Attributes = pairs.map(|(name, value)| (name.into(), value.into())).collect();
    let spec = match Spec::parse(&attributes, &Limits::DEFAULT) {
        Ok(spec) => spec,
        Err(error) => return assert!(!error.to_string().contains('\n')),
    };
    let tree = Arc::new(Tree { commit: String::new(), entries: sections.clone().map(tree_entry).collect() });
    let texts = sections.chain([r#"{"data": {"a": "1", "b": "2"}}"#]);
    let objects: Vec<_> = texts.filter_map(|json| Object::from_json(Kind::ConfigMap, json)).map(Arc::new).collect();
    let mut inputs = Inputs::default();
    inputs.objects = spec.needs(&inputs.pod).objects.into_iter().map(|query| (query, objects.clone())).collect();
    for _ in 0..3 {
        for (id, ask) in render(&spec, &inputs).map(|rendered| rendered.asks).unwrap_or_default() {
            let answer = match ask {
                Ask::Template(job) => Answer::File(job.text.into()),
                Ask::Keystore(job) => Answer::File(job.trust.concat().into()),
                Ask::Git(_) => Answer::Tree(tree.clone()),
            };
            inputs.answers.insert(id, answer);
        }
    }
    let files = render(&spec, &inputs).ok().and_then(|rendered| rendered.files).unwrap_or_default();
    assert_eq!(spec.limit.check(files.footprint()), Ok(()));
    let _ = spec.validate.examinations(&files);
    let _ = spec.reload.as_ref().map(|reload| reload.headers(&inputs));
    for (path, _) in files.iter() {
        assert!(
            !path.as_str().starts_with("..") && path.as_str().split('/').all(|name| !["", ".", ".."].contains(&name))
        );
    }
}
