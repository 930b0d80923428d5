//! `from`: the sources and the defaults of one of the pod's built-in volumes.

use std::cell::RefCell;

use super::{
    field::{Field, SpecError, unknown},
    mode::Mode,
    ownership,
    source::{self, Listed},
};
use crate::{config::Limits, model::Pod, yaml};

#[derive(Default)]
pub(super) struct Taken {
    pub sources: Vec<Listed>,
    pub default_mode: Option<Mode>,
    pub default_user: Option<u32>,
}

pub(super) fn take(pod: &Pod, volume: &str, limits: &Limits) -> Result<Taken, SpecError> {
    let error = |message: String| SpecError::new("from", message);
    let Some(built_in) = pod.built_in(volume) else { return Err(error(no_such_volume(pod, volume))) };
    let limit = limits.max_attribute_bytes;
    if built_in.sources.len() as u64 > limit.0 {
        return Err(error(format!("volume {volume:?} is described in more than {limit}B (--max-attribute-bytes)")));
    }
    let documents = yaml::parse(&built_in.sources, limits.max_depth);
    let documents = documents.map_err(|fault| error(fault.message))?;
    // The API server has accepted the volume, so there is no slip to warn of.
    let warnings = RefCell::default();
    let mut sources = Vec::new();
    for document in &documents {
        let listed = source::parse_list(&Field::root("from", document, &warnings), limits);
        sources.extend(listed.map_err(|fault| SpecError { line: None, ..fault })?);
    }
    let default_mode = built_in.default_mode.as_deref().map(Mode::read).transpose().map_err(error)?;
    let default_user = built_in.default_user.as_deref().map(ownership::number).transpose().map_err(error)?;
    Ok(Taken { sources, default_mode, default_user })
}

fn no_such_volume(pod: &Pod, volume: &str) -> String {
    let names: Vec<_> = pod.built_in_names().take(20).collect();
    if names.is_empty() {
        format!("the pod has no configMap, secret, downwardAPI or projected volume; add one named {volume:?}")
    } else {
        unknown("configMap, secret, downwardAPI or projected volume", volume, &names)
    }
}
