//! The one function from a spec and its inputs to files.

use super::{
    Effort, Files, Inputs, RenderError, Rendered, Spec,
    output::{Output, Progress},
    source,
};

/// Some inputs depend on others: a template's output, and a tree that takes credentials to fetch.
/// The caller adds answers to [`Rendered::asks`] to the inputs, and renders again until there are files.
pub fn render(spec: &Spec, inputs: &Inputs) -> Result<Rendered, RenderError> {
    render_within(spec, inputs, Effort::allowed(&spec.limit))
}

/// The same, but with less time or memory than the volume's limits allow.
pub fn render_within(spec: &Spec, inputs: &Inputs, allowed: Effort) -> Result<Rendered, RenderError> {
    let mut progress = Progress::new(inputs, allowed)?;
    let files = match render_files(spec, inputs, &mut progress) {
        Ok(files) => files,
        Err(error) => {
            progress = progress.with_members_first().ok_or(error)?;
            render_files(spec, inputs, &mut progress)?
        }
    };
    Ok(progress.finish(files))
}

fn render_files(spec: &Spec, inputs: &Inputs, progress: &mut Progress) -> Result<Files, RenderError> {
    let mut output = Output::new(spec, inputs, progress);
    source::render_all(&spec.sources, inputs, &mut output)?;
    Ok(output.into_files())
}
