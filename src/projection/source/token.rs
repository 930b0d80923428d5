//! `serviceAccountToken`: one of the tokens that the kubelet hands over. The driver mints none.

use super::{Place, Source};
use crate::{
    model::{FilePath, Pod, quote},
    projection::{
        Inputs, Needs, RenderError,
        field::{Field, SpecError},
        output::Output,
    },
};

#[derive(Debug)]
struct Token {
    place: Place,
    audience: String,
    lifetime: Option<u64>,
}

pub fn parse(field: &Field) -> Result<Box<dyn Source>, SpecError> {
    let (place, fields) = Place::parse_credential(field, &["audience", "expirationSeconds"])?;
    let seconds = |text: &str| {
        let seconds = text.parse().ok().filter(|seconds| (600..=1 << 32).contains(seconds));
        seconds.ok_or_else(|| format!("{} is not a number of seconds from 600 to 2^32", quote(text)))
    };
    Ok(Box::new(Token {
        place,
        audience: fields.optional("audience", Field::text)?.unwrap_or_default().into(),
        lifetime: fields.optional("expirationSeconds", |field| field.read(seconds))?,
    }))
}

impl Source for Token {
    fn needs(&self, _: &Pod, needs: &mut Needs) {
        needs.tokens.insert((self.audience.clone(), self.lifetime));
    }

    fn render(&self, inputs: &Inputs, output: &mut Output) -> Result<(), RenderError> {
        let token = inputs.tokens.get(&self.audience).ok_or_else(|| {
            let audience = quote(&self.audience);
            RenderError::Invalid(format!(
                "the kubelet has no token for the audience {audience}; add {{audience: {audience}}} to the chart value tokenRequests"
            ))
        })?;
        output.add(self.place.entry(token.clone(), true))
    }

    /// The API server does not count a token's path when it looks for duplicates.
    fn stated_paths(&self) -> Vec<&FilePath> {
        Vec::new()
    }

    fn known_paths(&self) -> Vec<&FilePath> {
        vec![&self.place.path]
    }
}
