//! What a driver asks for. Nothing else of its request goes any further.

use std::time::Duration;

use http::{Method, Uri};

use super::Refusal;
use crate::model::{Kind, Query, Select, names};

pub(super) struct Request {
    pub query: Query,
    pub watch: Option<Start>,
}

pub(super) struct Start {
    /// How far the driver has got in the cluster's history.
    pub version: u64,
    /// The version of the object that it has, if any.
    pub held: Option<u64>,
    pub life: Option<Duration>,
}

impl Request {
    pub fn parse(method: &Method, uri: &Uri) -> Result<Self, Refusal> {
        Self::read(uri).filter(|_| method == Method::GET).ok_or(Refusal::NotServed)
    }

    fn read(uri: &Uri) -> Option<Self> {
        let (namespace, plural) = uri.path().strip_prefix("/api/v1/namespaces/")?.split_once('/')?;
        let kind = [Kind::ConfigMap, Kind::Secret].into_iter().find(|kind| kind.plural() == plural)?;
        let (mut name, mut is_watch) = (None, false);
        let mut start = Start { version: 0, held: None, life: None };
        for (key, value) in form_urlencoded::parse(uri.query()?.as_bytes()) {
            match &*key {
                "fieldSelector" => name = Some(names::object(value.strip_prefix("metadata.name=")?).ok()?),
                "watch" => is_watch = value.parse().ok()?,
                "resourceVersion" => start.version = value.parse().ok()?,
                "heldVersion" => start.held = Some(value.parse().ok()?),
                "timeoutSeconds" => start.life = Some(Duration::from_secs(value.parse::<u32>().ok()?.into())),
                "labelSelector" => return None,
                _ => {}
            }
        }
        let query = Query { kind, namespace: Some(names::namespace(namespace).ok()?), select: Select::Name(name?) };
        Some(Self { query, watch: is_watch.then_some(start) })
    }
}
