//! Any attributes parse and render without a panic, and give only paths that stay in the volume.
//!
//! The input is the text of `sources`, followed by other attributes as `\x01name=value`.
#![no_main]

use std::sync::Arc;

use csi_projector::projection::{Attributes, Inputs, Kind, Limits, Object, Spec, render};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut parts = text.split('\x01');
    let pairs = parts.next().map(|sources| ("sources", sources)).into_iter().chain(parts.filter_map(|part| part.split_once('=')));
    let attributes: Attributes = pairs.map(|(name, value)| (name.into(), value.into())).collect();
    let spec = match Spec::parse(&attributes, &Limits::DEFAULT) {
        Ok(spec) => spec,
        Err(error) => return assert!(!error.to_string().contains('\n')),
    };
    let object = Arc::new(Object::from_json(Kind::ConfigMap, r#"{"data": {"a": "1", "b": "2"}}"#).unwrap());
    let mut inputs = Inputs::default();
    inputs.objects = spec.needs(&inputs.pod).objects.into_iter().map(|query| (query, vec![object.clone()])).collect();
    for (path, _) in render(&spec, &inputs).ok().and_then(|rendered| rendered.files).unwrap_or_default().iter() {
        assert!(!path.as_str().starts_with("..") && path.as_str().split('/').all(|name| !["", ".", ".."].contains(&name)));
    }
});
