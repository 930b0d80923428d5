//! The attributes that take a built-in volume's place, in its author's own spelling.

use super::emit::{self, list, map, scalar, string};
use crate::{
    projection::Mode,
    yaml::{Style, Yaml},
};

/// The attributes that say what the built-in volume `key` says.
pub(super) fn attributes(key: &str, source: &Yaml) -> Result<Yaml, String> {
    let fields = source.entries().iter().filter_map(|(name, value)| Some((name.text()?, value)));
    // These say no more than their absence does.
    let fields = fields.filter(|(name, value)| match *name {
        "optional" => value.boolean() != Some(false) && !value.is_null(),
        name => !matches!(name, "defaultMode" | "defaultUser") && !value.is_null(),
    });
    let fields: Vec<_> =
        fields.map(|(name, value)| (if name == "secretName" { "name" } else { name }, value.clone())).collect();
    let sources = |sources: &Yaml| {
        let text =
            if sources.items().is_empty() { emit::flow(sources, false) } else { emit::block(sources).join("\n") };
        ("sources", scalar(text + "\n", Style::Literal))
    };
    let content = match (key, &fields[..]) {
        ("projected", []) => sources(&list([])),
        ("projected", [("sources", listed)]) => sources(listed),
        ("projected", _) => return Err("it has a field other than sources, defaultMode and defaultUser".into()),
        ("configMap" | "secret", [("name", name)]) => (key, string(name.text().unwrap_or_default())),
        _ => sources(&list([map([(key, map(fields))])])),
    };
    let mode = source.get("defaultMode").map(|mode| Mode::read(mode.text().unwrap_or_default())).transpose()?;
    let mode = mode.map(|mode| ("defaultMode", string(&format!("0{:03o}", mode.0))));
    let user = source.get("defaultUser").map(|user| ("defaultUser", string(&emit::to_json(user).to_string())));
    Ok(map(mode.into_iter().chain(user).chain([content])))
}
