//! `configMap` and `secret` with a `selector`: the keys of every object that matches.
//!
//! The objects are other people's, so a bad one is skipped with a warning and blocks nothing else.
//! But one whose files are in the volume is never dropped for lack of room: the render fails instead.

use std::collections::BTreeSet;

use super::{Access, Place, Source, directory::Directories};
use crate::{
    model::{Data, FilePath, Kind, Lack, MAX_PATH_BYTES, Object, Pod, Query, Select, Selector, names, quote},
    projection::{
        Effort, Inputs, Needs, RenderError,
        field::{Field, Fields, SpecError},
        output::{Entry, Output, Skip},
        selector,
    },
};

pub const FIELDS: [&str; 4] = ["selector", "namespaces", "path", "directoryAnnotation"];

#[derive(Debug)]
struct Selected {
    kind: Kind,
    selector: Selector,
    /// Empty means the pod's own, and `*` all.
    namespaces: BTreeSet<String>,
    path: String,
    directory_annotation: Option<String>,
    /// Empty means every key.
    items: Vec<(String, Place)>,
}

pub fn parse(kind: Kind, fields: &Fields, items: Vec<(String, Place)>) -> Result<Box<dyn Source>, SpecError> {
    let namespace =
        |field: &Field| field.read(|text| if text == "*" { Ok(text.into()) } else { names::namespace(text) });
    let mut namespaces: BTreeSet<_> = fields.each("namespaces", namespace)?.into_iter().collect();
    if let Some(field) = fields.get("namespaces").filter(|_| namespaces.is_empty()) {
        return Err(field.error("is empty; list some, or leave it out for the pod's own"));
    }
    fields.one_of(&["namespace", "namespaces"])?;
    namespaces.extend(fields.optional("namespace", namespace)?);
    if namespaces.contains("*") {
        namespaces.retain(|namespace| namespace == "*");
    }
    let annotation = |field: &Field| field.read(names::annotation_key);
    Ok(Box::new(Selected {
        kind,
        selector: selector::parse(&fields.require("selector")?)?,
        namespaces,
        path: fields.optional("path", |field| field.read(pattern))?.unwrap_or_else(|| "{key}".into()),
        directory_annotation: fields.optional("directoryAnnotation", annotation)?,
        items,
    }))
}

/// Stops once the text is too long for a path.
fn fill(pattern: &str, namespace: &str, name: &str, key: &str) -> String {
    let values = [("{namespace}", namespace), ("{name}", name), ("{key}", key)];
    let mut filled = String::new();
    let mut rest = pattern;
    while let Some(at) = rest.find('{').filter(|_| filled.len() <= MAX_PATH_BYTES) {
        let known = values.into_iter().find(|(placeholder, _)| rest[at..].starts_with(placeholder));
        let (placeholder, value) = known.unwrap_or(("{", "{"));
        filled.extend([&rest[..at], value]);
        rest = &rest[at + placeholder.len()..];
    }
    filled + rest
}

fn pattern(text: &str) -> Result<String, String> {
    let filled = fill(text, "a", "a", "a");
    if filled.contains(['{', '}']) {
        return Err(format!("{} has an unknown placeholder; use {{namespace}}, {{name}} and {{key}}", quote(text)));
    }
    filled.parse::<FilePath>().map(|_| text.into())
}

impl Selected {
    fn queries<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = Query> {
        let namespaces = self.namespaces.iter().chain(self.namespaces.is_empty().then_some(&pod.metadata.namespace));
        namespaces.map(|namespace| Query {
            kind: self.kind,
            namespace: (namespace != "*").then(|| namespace.clone()),
            select: Select::Labels(self.selector.clone()),
        })
    }

    fn directory<'a>(&self, object: &'a Object) -> Option<&'a str> {
        let text = object.metadata.annotations.get(self.directory_annotation.as_ref()?)?;
        Some(text.as_str()).filter(|text| !matches!(*text, "" | "."))
    }

    /// The error says why the object is skipped, or within an entry, why that has no path.
    fn entries<'a>(
        &'a self,
        object: &'a Object,
        directories: &Directories,
    ) -> Result<impl Iterator<Item = Result<Entry, String>> + use<'a>, Skip> {
        let data = match &object.data {
            Data::Held(data) => data,
            Data::Withheld { why, .. } => return Err(Skip::NoRoom(why.clone())),
        };
        let directory =
            self.directory(object).map_or(Ok(None), |text| directories.resolve(text)).map_err(Skip::Invalid)?;
        let every_key = data.iter().take_while(|_| self.items.is_empty());
        let every_key = every_key.map(|(key, data)| (key.as_str(), data, Access::default()));
        let items =
            self.items.iter().filter_map(|(key, place)| Some((place.path.as_str(), data.get(key)?, place.access)));
        Ok(every_key.chain(items).map(move |(key, data, access)| {
            let text = fill(&self.path, &object.metadata.namespace, &object.metadata.name, key);
            let path = text.parse::<FilePath>()?.under(directory.as_ref())?;
            Ok(Entry { path, data: data.clone(), access, secret: self.kind == Kind::Secret })
        }))
    }
}

impl Source for Selected {
    fn needs(&self, pod: &Pod, needs: &mut Needs) {
        needs.objects.extend(self.queries(pod));
        needs.annotations.extend(self.directory_annotation.clone());
    }

    /// Objects come in order of namespace and name, and the first to claim a path keeps it.
    fn render(&self, inputs: &Inputs, output: &mut Output) -> Result<(), RenderError> {
        let directories = self.directory_annotation.as_ref().map(|_| Directories::new(inputs, output));
        let directories = directories.transpose()?.unwrap_or_default();
        for query in self.queries(&inputs.pod) {
            output.spend(Effort::steps(20 + self.selector.as_str().len() / 4))?;
            for object in inputs.objects(&query)? {
                // Its owner did nothing wrong, and without it the volume would be behind.
                if let Data::Withheld { why, lack: Lack::Budget } = &object.data {
                    return Err(RenderError::TooLarge(format!("{query}: {why}")));
                }
                let directory_bytes = self.directory(object).map_or(0, str::len).min(MAX_PATH_BYTES);
                output.spend(Effort::steps(2 * self.items.len() + directory_bytes / 4 + directories.steps()))?;
                output.offer(self.kind, object, self.entries(object, &directories), self.path.len() / 8)?;
            }
        }
        Ok(())
    }

    fn stated_paths(&self) -> Vec<&FilePath> {
        Vec::new()
    }

    fn is_open_ended(&self) -> bool {
        true
    }
}
