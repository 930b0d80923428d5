//! Keys of the pod's own ConfigMaps and Secrets that the driver itself uses, such as a password.

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;

use super::{
    Effort, Inputs, RenderError,
    field::{Field, Fields, SpecError},
};
use crate::model::{Kind, Pod, Query, Select, names, quote, without_bom};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KeyRef {
    pub kind: Kind,
    pub name: String,
    pub key: String,
}

impl KeyRef {
    /// `{configMap: NAME, key: KEY}` or `{secret: NAME, key: KEY}`.
    pub(super) fn parse(field: &Field, default_key: &str) -> Result<Self, SpecError> {
        let fields = field.fields(&["configMap", "secret", "key"])?;
        let key = fields.optional("key", |key| key.read(names::key))?.unwrap_or_else(|| default_key.into());
        Self::from_fields(field, &fields, key)
    }

    /// The same, with no default for the key.
    pub(super) fn parse_with_key(field: &Field) -> Result<Self, SpecError> {
        let fields = field.fields(&["configMap", "secret", "key"])?;
        Self::from_fields(field, &fields, fields.require("key")?.read(names::key)?)
    }

    pub(super) fn from_fields(field: &Field, fields: &Fields, key: String) -> Result<Self, SpecError> {
        let (kind, name) = fields
            .one_of(&["configMap", "secret"])?
            .ok_or_else(|| field.error("\"configMap\" or \"secret\" is required"))?;
        Ok(Self {
            kind: if kind == "secret" { Kind::Secret } else { Kind::ConfigMap },
            name: name.read(names::object)?,
            key,
        })
    }

    pub(super) fn query(&self, pod: &Pod) -> Query {
        Query {
            kind: self.kind,
            namespace: Some(pod.metadata.namespace.clone()),
            select: Select::Name(self.name.clone()),
        }
    }

    pub(super) fn value(&self, inputs: &Inputs) -> Result<Bytes, RenderError> {
        let query = self.query(&inputs.pod);
        let data = inputs.data(&query)?.ok_or_else(|| RenderError::Missing(format!("{query} not found. Create it")))?;
        data.get(&self.key)
            .cloned()
            .ok_or_else(|| RenderError::Missing(format!("{query} has no key {}. Add it", quote(&self.key))))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BasicAuth {
    username: KeyRef,
    password: KeyRef,
}

impl BasicAuth {
    pub(super) fn parse(field: &Field) -> Result<Self, SpecError> {
        let fields = field.fields(&["secret", "usernameKey", "passwordKey"])?;
        let name = fields.require("secret")?.read(names::object)?;
        let key = |field, default: &str| {
            let key = fields.optional(field, |key| key.read(names::key))?.unwrap_or_else(|| default.into());
            Ok(KeyRef { kind: Kind::Secret, name: name.clone(), key })
        };
        Ok(Self { username: key("usernameKey", "username")?, password: key("passwordKey", "password")? })
    }

    pub(super) fn query(&self, pod: &Pod) -> Query {
        self.password.query(pod)
    }

    /// What [`Self::header`] takes.
    pub(super) fn effort(&self, inputs: &Inputs) -> Result<Effort, RenderError> {
        Ok(Effort::text(6 * (self.username.value(inputs)?.len() + self.password.value(inputs)?.len())))
    }

    /// The `Authorization` header.
    pub fn header(&self, inputs: &Inputs) -> Result<Bytes, RenderError> {
        let username = self.username.value(inputs)?;
        let password = self.password.value(inputs)?;
        Ok(format!("Basic {}", STANDARD.encode([chomp(&username), chomp(&password)].join(&b':'))).into())
    }
}

/// A byte order mark and a final line break in a value are taken for an editor's.
pub(super) fn chomp(value: &[u8]) -> &[u8] {
    let value = without_bom(value);
    value.strip_suffix(b"\r\n").or(value.strip_suffix(b"\n")).unwrap_or(value)
}
