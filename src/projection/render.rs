//! The one function from a spec and its inputs to files.

use bytes::Bytes;

use super::{File, FilePath, Files, Inputs, Mode, Query, Spec, field::quote, source::Access};

/// No variant ever quotes an object's data.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RenderError {
    /// An object or key that may yet be created.
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    TooLarge(String),
}

impl RenderError {
    pub(super) fn not_found(query: &Query) -> Self {
        Self::Missing(format!("{query} not found. Create it, or mark the source optional: true"))
    }
}

pub fn render(spec: &Spec, inputs: &Inputs) -> Result<Files, RenderError> {
    let mut output = Output { spec, user: inputs.pod.user(), files: Files::default() };
    output.files.group = inputs.pod.spec.security_context.fs_group;
    for source in &spec.sources {
        source.render(inputs, &mut output)?;
    }
    Ok(output.files)
}

/// A file as a source gives it, before the volume's defaults and the pod's `fsGroup` apply.
pub(super) struct Entry {
    pub path: FilePath,
    pub data: Bytes,
    pub access: Access,
    pub secret: bool,
}

pub(super) struct Output<'a> {
    spec: &'a Spec,
    user: Option<u32>,
    files: Files,
}

impl Output<'_> {
    /// Where a path comes twice, the later file wins.
    pub fn add(&mut self, Entry { path, data, access, secret }: Entry) -> Result<(), RenderError> {
        let group = self.files.group;
        let user = self.user.filter(|_| access.is_credential);
        let private = (access.is_credential && user.or(group).is_some()).then_some(Mode(0o600));
        let mode = access.mode.or(private).unwrap_or(self.spec.default_mode).0 | group.map_or(0, |_| 0o440);
        let file = File { data, mode, uid: user.unwrap_or(0), gid: group.unwrap_or(0), secret };
        self.files.insert(path, file).map_err(|clash| {
            RenderError::Invalid(format!(
                "{} would be both a file and a directory; change one of the paths",
                quote(&clash)
            ))
        })?;
        self.spec.limit.check(self.files.footprint()).map_err(|excess| {
            RenderError::TooLarge(format!("the volume would hold {excess}; project less, or raise the limit"))
        })
    }
}
