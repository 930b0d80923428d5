//! A volume's attributes, parsed and checked.

use std::{cell::RefCell, collections::BTreeMap};

use super::{
    Kind, Limits, Needs, Pod, VolumeLimit,
    field::{Field, SpecError, unknown},
    mode::Mode,
    source::{self, Source},
    yaml,
};

pub type Attributes = BTreeMap<String, String>;

const KNOWN: &[&str] = &["sources", "configMap", "secret", "defaultMode"];

#[derive(Debug)]
pub struct Spec {
    pub(super) sources: Vec<Box<dyn Source>>,
    pub(super) default_mode: Mode,
    pub limit: VolumeLimit,
    /// Valid, but probably not what was meant.
    pub warnings: Vec<SpecError>,
}

impl Spec {
    pub fn parse(attributes: &Attributes, limits: &Limits) -> Result<Self, SpecError> {
        let size: usize = attributes.iter().map(|(name, value)| name.len() + value.len()).sum();
        if size as u64 > limits.max_attribute_bytes.0 {
            let limit = limits.max_attribute_bytes;
            return Err(SpecError::new("", format!("{size} bytes is more than {limit}B (--max-attribute-bytes)")));
        }
        if let Some(name) = attributes.keys().find(|name| !KNOWN.contains(&name.as_str())) {
            return Err(SpecError::new(
                &name.escape_debug().take(80).collect::<String>(),
                unknown("attribute", name, KNOWN),
            ));
        }
        let reader = Reader { attributes, limits, warnings: RefCell::default() };
        Ok(Self {
            sources: reader.sources()?,
            default_mode: reader.text("defaultMode", Mode::from_attribute)?.unwrap_or(Mode(0o644)),
            limit: limits.volume(),
            warnings: reader.warnings.into_inner(),
        })
    }

    pub fn needs(&self, pod: &Pod) -> Needs {
        let mut needs = Needs::default();
        for source in &self.sources {
            source.needs(pod, &mut needs);
        }
        needs
    }
}

struct Reader<'a> {
    attributes: &'a Attributes,
    limits: &'a Limits,
    warnings: RefCell<Vec<SpecError>>,
}

impl Reader<'_> {
    fn text<T>(&self, name: &str, read: impl FnOnce(&str) -> Result<T, String>) -> Result<Option<T>, SpecError> {
        let value = self.attributes.get(name).map(|text| read(text.trim()));
        value.transpose().map_err(|message| SpecError::new(name, message))
    }

    fn yaml<T>(&self, name: &str, read: impl FnOnce(&Field) -> Result<T, SpecError>) -> Result<Option<T>, SpecError> {
        let Some(text) = self.attributes.get(name) else { return Ok(None) };
        let at_line = |line, message| SpecError { at: name.into(), line: Some(line), message };
        let documents = yaml::parse(text, self.limits.max_depth).map_err(|error| at_line(error.line, error.message))?;
        match documents.as_slice() {
            [] => Err(SpecError::new(name, "is empty; fill it in or leave it out")),
            [document] => read(&Field::root(name, document, &self.warnings)).map(Some),
            [_, second, ..] => Err(at_line(second.line, "holds a second YAML document; remove the \"---\"".into())),
        }
    }

    /// The one-line attributes come first, so that `sources` wins where paths meet.
    fn sources(&self) -> Result<Vec<Box<dyn Source>>, SpecError> {
        let config_map = self.text("configMap", |name| source::whole_object(Kind::ConfigMap, name))?;
        let secret = self.text("secret", |name| source::whole_object(Kind::Secret, name))?;
        let listed = self.yaml("sources", |field| source::parse_list(field, self.limits))?;
        if config_map.is_none() && secret.is_none() && listed.is_none() {
            return Err(SpecError::new("", "nothing to project; set \"configMap\", \"secret\" or \"sources\""));
        }
        Ok(config_map.into_iter().chain(secret).chain(listed.into_iter().flatten()).collect())
    }
}
