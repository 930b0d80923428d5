//! A ConfigMap or Secret as the relay holds it: ready to send, and with only the fields that a driver uses.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    cluster::Watched,
    model::{Kind, Lack, Metadata},
};

const EVENT_START: &str = r#"{"type":"MODIFIED","object":"#;
const EVENT_END: &str = "}\n";

/// Not `Debug`: it may be a Secret.
#[derive(PartialEq)]
pub(super) struct Object {
    metadata: Metadata,
    pub version: u64,
    /// A line of a watch. Empty if there was no room for it.
    pub event: Bytes,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wire<'a> {
    #[serde(borrow)]
    metadata: Identity<'a>,
    immutable: Option<bool>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    #[serde(borrow)]
    binary_data: Option<&'a RawValue>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity<'a> {
    namespace: &'a str,
    name: &'a str,
    uid: &'a str,
    resource_version: &'a str,
}

impl Object {
    pub fn json(&self) -> Bytes {
        self.event.slice(EVENT_START.len()..self.event.len() - EVENT_END.len())
    }
}

impl Watched for Object {
    const OVERHEAD: u64 = 16 << 10;

    fn decode(_: Kind, json: &str) -> Option<Self> {
        let wire: Wire = serde_json::from_str(json).ok()?;
        let event = [EVENT_START, &serde_json::to_string(&wire).ok()?, EVENT_END].concat().into();
        let Identity { namespace, name, uid, resource_version } = wire.metadata;
        let metadata = Metadata {
            namespace: namespace.into(),
            name: name.into(),
            uid: uid.into(),
            resource_version: resource_version.into(),
            ..Metadata::default()
        };
        Some(Self { metadata, version: resource_version.parse().ok()?, event })
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// A watch by name has one object, which a new one of that name replaces.
    fn key(&self) -> String {
        String::new()
    }

    fn weight(&self) -> u64 {
        self.event.len() as u64
    }

    fn withhold(&self, _: String, _: Lack) -> Option<Self> {
        Some(Self { metadata: self.metadata.clone(), version: self.version, event: Bytes::new() })
    }
}
