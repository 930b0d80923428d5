//! Whatever the attributes and the objects, a render allocates no more than it has counted, and counts no
//! more than it may. This is a program of its own because it replaces the allocator.

use std::sync::Arc;

use csi_projector::{
    config::{Limits, NodeKeys},
    model::{Kind, Object, Query, Size},
    projection::{Answer, Ask, Effort, Inputs, RenderError, Spec, Tree, TreeEntry, render, render_within},
};
use fastrand::Rng;
use serde_json::{Map, Value, json};

const LIMITS: Limits = Limits { max_files: 500, max_volume_bytes: Size(2 << 20), ..Limits::DEFAULT };
/// For one path and one message in the making, and the warnings.
const UNCOUNTED_BYTES: u64 = 128 << 10;
const UNCOUNTED_ALLOCATIONS: u64 = 500;

/// Mostly small, and now and then as large as may be.
fn amount(rng: &mut Rng, largest: usize) -> usize {
    [1, 2, largest / 20 + 1, largest][rng.usize(..4)]
}

fn directories(rng: &mut Rng) -> String {
    let name = "d".repeat(amount(rng, 250));
    vec![name.as_str(); amount(rng, 1900 / (name.len() + 1))].join("/")
}

fn source(rng: &mut Rng, depth: u32) -> Value {
    let each = |rng: &mut Rng, item: fn(usize) -> Value| (0..amount(rng, 200)).map(item).collect::<Value>();
    let key_item = |i| json!({"key": format!("k{i}"), "path": format!("i{i}")});
    let field_item = |i| json!({"path": format!("f{i}"), "fieldRef": {"fieldPath": "metadata.annotations"}});
    let pattern = [format!("{{key}}/{}", directories(rng)), "{name}/{key}".into(), "{key}".repeat(800), "same".into()];
    let mut source = match rng.u8(..if depth < 2 { 11 } else { 10 }) {
        0 => json!({"configMap": {"name": "app"}}),
        1 => json!({"configMap": {"name": "app", "optional": true, "items": each(rng, key_item)}}),
        2 => json!({"configMap": {"selector": {}, "path": pattern[rng.usize(..4)], "directoryAnnotation": "folder"}}),
        3 => json!({"configMap": {"selector": {}, "path": pattern[rng.usize(..4)], "items": each(rng, key_item)}}),
        4 => json!({"downwardAPI": {"items": each(rng, field_item)}}),
        5 => json!({"node": {"items": each(rng, field_item)}}),
        6 => json!({"clusterTrustBundle": {"signerName": "example.com/a", "labelSelector": {}, "path": "roots"}}),
        7 => json!({"gitRepo": {"repository": "https://example.com/app.git"}}),
        8 => {
            json!({"keystore": {"path": "store", "trust": vec![json!({"configMap": "app", "key": "k0"}); amount(rng, 64)]}})
        }
        9 => json!({"template": {"path": "from", "textFrom": {"configMap": "app", "key": "k0"}}}),
        _ => {
            let input = source(rng, depth + 1);
            let inputs: Map<_, _> = (0..amount(rng, 6)).map(|i| (format!("i{i}"), input.clone())).collect();
            json!({"template": {"path": "out", "text": "", "inputs": inputs}})
        }
    };
    source["prefix"] = format!("{}/{}", rng.u32(..), directories(rng)).into();
    source
}

fn objects(rng: &mut Rng, query: &Query) -> Vec<Arc<Object>> {
    let certificate = format!("-----BEGIN X-----\n{}\n-----END X-----\n", "AAAA".repeat(amount(rng, 2000)));
    let keys = amount(rng, 2000);
    let value = "x".repeat(amount(rng, 100_000 / keys));
    let object = json!({
        "metadata": {"annotations": {"folder": directories(rng)}},
        "data": (0..keys).map(|i| (format!("k{i}"), &*value)).collect::<Value>(),
        "spec": (query.kind == Kind::TrustBundle).then(|| json!({"trustBundle": certificate})),
    });
    let object = Object::from_json(query.kind, &object.to_string()).unwrap();
    let named = |i: usize| {
        let mut object = object.clone();
        object.metadata.name = format!("o{i}");
        Arc::new(object)
    };
    (0..if query.name().is_some() { 1 } else { amount(rng, 20_000 / keys).min(2000) }).map(named).collect()
}

fn answer(rng: &mut Rng, ask: &Ask) -> Answer {
    if matches!(ask, Ask::Template(_) | Ask::Keystore(_)) {
        return Answer::File("x".repeat(amount(rng, 100_000)).into());
    }
    let directory = directories(rng);
    let target = ["file".into(), "../".repeat(1000), directories(rng)][rng.usize(..3)].clone();
    let is_link = rng.bool();
    let entry = |i| TreeEntry {
        id: Default::default(),
        path: format!("{directory}/{i}").into(),
        data: target.clone().into(),
        is_executable: false,
        is_link,
    };
    Answer::Tree(Arc::new(Tree { commit: "0".repeat(40), entries: (0..amount(rng, 3000)).map(entry).collect() }))
}

fn inputs(rng: &mut Rng, spec: &Spec) -> Inputs {
    let metadata = json!({"metadata": {"annotations": {"note": "\u{1}".repeat(amount(rng, 50_000))}}});
    let mut inputs = Inputs {
        pod: serde_json::from_value(metadata.clone()).unwrap(),
        node: serde_json::from_value(metadata).unwrap(),
        node_keys: NodeKeys { labels: Vec::new(), annotations: vec!["*".into()] }.into(),
        ..Inputs::default()
    };
    inputs.objects =
        spec.needs(&inputs.pod).objects.into_iter().map(|query| (query.clone(), objects(rng, &query))).collect();
    // Each round of answers can lead to further asks, and the last leaves members for the next render.
    for _ in 0..rng.u8(..4) {
        let Ok(rendered) = render(spec, &inputs) else { break };
        inputs.members = rendered.members.into();
        for (id, ask) in rendered.asks {
            inputs.answers.entry(id).or_insert_with(|| answer(rng, &ask));
        }
    }
    inputs
}

#[test]
fn a_render_stays_within_its_allowance_whatever_it_is_given() {
    let mut finished = 0;
    let mut stopped = 0;
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let sources: Value = (0..amount(rng, 8)).map(|_| source(rng, 0)).collect();
        let Ok(spec) = Spec::parse(&[("sources".into(), sources.to_string())].into(), &LIMITS) else { continue };
        let inputs = inputs(rng, &spec);
        let full = Effort::allowed(&spec.limit);
        for allowed in [Effort::QUICK, Effort { bytes: 1 << 20, ..full }, full] {
            let mut outcome = None;
            let measured = allocation_counter::measure(|| outcome = Some(render_within(&spec, &inputs, allowed)));
            let counted = match outcome.unwrap() {
                Ok(rendered) => {
                    finished += 1;
                    rendered.effort
                }
                Err(error) => {
                    stopped += u32::from(matches!(error, RenderError::Excessive(_)));
                    allowed
                }
            };
            let story = format!("seed {seed}: allowed {allowed:?}, counted {counted:?}, measured {measured:?}");
            assert!(counted.steps <= allowed.steps && counted.bytes <= allowed.bytes, "{story}");
            assert!(measured.bytes_max <= counted.bytes + UNCOUNTED_BYTES, "{story}");
            // Work that the meter missed would show as allocations with no steps to their name.
            assert!(measured.count_total <= counted.steps + UNCOUNTED_ALLOCATIONS, "{story}");
            assert!(measured.bytes_total <= 400 * counted.steps + UNCOUNTED_BYTES, "{story}");
        }
    }
    assert!(finished > 25 && stopped > 25, "{finished} finished and {stopped} were stopped");
}
