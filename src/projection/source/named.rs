//! `configMap` and `secret`: the keys of one object.

use super::{Access, Place, Source};
use crate::projection::{
    Data, FilePath, Inputs, Kind, Needs, Pod, Query, RenderError, Select,
    field::{Field, SpecError, quote},
    names,
    render::{Entry, Output},
};

#[derive(Debug)]
struct Named {
    kind: Kind,
    name: String,
    /// Empty means every key.
    items: Vec<(String, Place)>,
    optional: bool,
}

pub fn whole_object(kind: Kind, name: &str) -> Result<Box<dyn Source>, String> {
    Ok(Box::new(Named { kind, name: names::object(name)?, items: Vec::new(), optional: false }))
}

pub fn parse(kind: Kind, field: &Field) -> Result<Box<dyn Source>, SpecError> {
    let fields = field.fields(&["name", "items", "optional"])?;
    let items = fields.each("items", |item| {
        let (place, fields) = Place::parse(item, &["key"])?;
        Ok((fields.require("key")?.read(names::key)?, place))
    })?;
    let name = fields.require("name")?.read(names::object)?;
    Ok(Box::new(Named { kind, name, items, optional: fields.flag("optional")? }))
}

impl Named {
    fn query(&self, pod: &Pod) -> Query {
        Query {
            kind: self.kind,
            namespace: Some(pod.metadata.namespace.clone()),
            select: Select::Name(self.name.clone()),
        }
    }
}

impl Source for Named {
    fn needs(&self, pod: &Pod, needs: &mut Needs) {
        needs.objects.insert(self.query(pod));
    }

    fn render(&self, inputs: &Inputs, output: &mut Output) -> Result<(), RenderError> {
        let query = self.query(&inputs.pod);
        let data = match inputs.objects(&query)?.first().map(|object| &object.data) {
            Some(Data::Held(data)) => data,
            Some(Data::Withheld(why)) => return Err(RenderError::TooLarge(format!("{query}: {why}"))),
            None if self.optional => return Ok(()),
            None => return Err(RenderError::not_found(&query)),
        };
        let secret = self.kind == Kind::Secret;
        if self.items.is_empty() {
            for (key, value) in data {
                let path = key.parse().map_err(|error| RenderError::Invalid(format!("{query}: {error}")))?;
                output.add(Entry { path, data: value.clone(), access: Access::default(), secret })?;
            }
        }
        for (key, place) in &self.items {
            match data.get(key) {
                Some(value) => output.add(place.entry(value.clone(), secret))?,
                None if self.optional => {}
                None => {
                    let fix = "Add it, or mark the source optional: true";
                    return Err(RenderError::Missing(format!("{query} has no key {}. {fix}", quote(key))));
                }
            }
        }
        Ok(())
    }

    fn stated_paths(&self) -> Vec<&FilePath> {
        self.items.iter().map(|(_, place)| &place.path).collect()
    }
}
