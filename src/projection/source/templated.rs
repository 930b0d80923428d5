//! `template`: one file made from other sources.

use super::{Listed, Place, Source, render_all};
use crate::{
    model::{FilePath, Kind, Pod, decode, quote},
    projection::{
        Answer, Ask, Effort, Inputs, KeyRef, Needs, Planned, RenderError, TemplateText,
        field::{Field, SpecError},
        output::Output,
        template::{Input, Job},
    },
};

#[derive(Debug)]
struct Templated {
    place: Place,
    text: TemplateText,
    inputs: Vec<(String, Listed)>,
}

pub fn parse(field: &Field) -> Result<Box<dyn Source>, SpecError> {
    let (place, fields) = Place::parse(field, &["inputs", "text", "textFrom"])?;
    let input = |(name, field): (&str, Field)| {
        if !name.starts_with(|c: char| !c.is_ascii_digit())
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            return Err(
                field.error(format!("{} cannot be a name in a template; use letters, digits and '_'", quote(name)))
            );
        }
        Ok((
            name.to_owned(),
            Listed::parse(&field)?
                .ok_or_else(|| field.error("is empty; give it a source, such as {secret: {name: db}}"))?,
        ))
    };
    let inputs = fields
        .optional("inputs", Field::entries)?
        .unwrap_or_default()
        .into_iter()
        .map(input)
        .collect::<Result<_, _>>()?;
    let text = match fields.one_of(&["text", "textFrom"])? {
        Some(("text", text)) => TemplateText::Inline(text.text()?.into()),
        Some((_, from)) => TemplateText::From(KeyRef::parse_with_key(&from)?),
        None => return Err(field.error("\"text\" is required, or \"textFrom\"")),
    };
    Ok(Box::new(Templated { place, text, inputs }))
}

impl Templated {
    fn job_without_inputs(&self, inputs: &Inputs, output: &mut Output) -> Result<Job, RenderError> {
        let effort = |bytes: usize| Effort { steps: bytes as u64 / 64, bytes: bytes as u64 };
        match &self.text {
            TemplateText::Inline(text) => {
                output.spend(effort(text.len()))?;
                Ok(Job { text: text.clone(), ..Job::default() })
            }
            TemplateText::From(key) => {
                let data = key.value(inputs)?;
                output.spend(effort(data.len()))?;
                let text = decode(&data).ok_or_else(|| {
                    let query = key.query(&inputs.pod);
                    RenderError::Invalid(format!(
                        "the key {} of {query} is no template; save it as UTF-8",
                        quote(&key.key)
                    ))
                })?;
                Ok(Job { text: text.into(), is_text_secret: key.kind == Kind::Secret, ..Job::default() })
            }
        }
    }
}

impl Source for Templated {
    fn needs(&self, pod: &Pod, needs: &mut Needs) {
        let inputs = self.inputs.iter().map(|(name, _)| name.clone()).collect();
        needs.asks.push(Planned::Template { text: self.text.clone(), inputs });
        if let TemplateText::From(key) = &self.text {
            needs.objects.insert(key.query(pod));
        }
        self.inputs.iter().for_each(|(_, listed)| listed.source.needs(pod, needs));
    }

    fn render(&self, inputs: &Inputs, output: &mut Output) -> Result<(), RenderError> {
        let mut job = self.job_without_inputs(inputs, output)?;
        let mut secret = job.is_text_secret;
        for (name, listed) in &self.inputs {
            let fill = |input: &mut Output| render_all(std::slice::from_ref(listed), inputs, input);
            // The other inputs are rendered all the same, so that all their asks are made at once.
            let Some(files) = output.template_input(fill)? else { continue };
            secret |= files.iter().any(|(_, file)| file.secret);
            let mut input = Input::default();
            for (path, file) in files.iter().filter(|(_, file)| !file.is_link) {
                output.spend(Effort::path(path.as_str().len()))?;
                input.files.insert(path.as_str().into(), file.data.clone());
            }
            output.spend(Effort { steps: 20, bytes: 1024 + name.len() as u64 })?;
            job.inputs.insert(name.clone(), input);
        }
        if job.inputs.len() < self.inputs.len() {
            return Ok(());
        }
        match output.ask(Ask::Template(job))? {
            Some(Answer::File(data)) => output.add(self.place.entry(data.clone(), secret)),
            Some(Answer::Refused(why)) => Err(RenderError::Invalid(format!(
                "the template for {} failed: {why}. Correct it, or its inputs",
                self.place.path
            ))),
            Some(Answer::Tree(_)) | None => Ok(()),
        }
    }

    fn stated_paths(&self) -> Vec<&FilePath> {
        vec![&self.place.path]
    }
}
