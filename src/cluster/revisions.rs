//! Gets a revision's content from the controller.
//!
//! The answer is lines of JSON: a [`RevisionIndex`], and then each of its objects in order.

use std::{collections::BTreeMap, fmt, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Api, Fault, Watched};
use crate::{
    budget::{Charge, Tenant},
    model::{Kind, Object, SourceVersion, names},
    weak_map::WeakMap,
};

/// What a driver asks for: one revision, as far as one volume of one pod takes it.
#[derive(Clone, Debug, PartialEq)]
pub struct RevisionPath {
    pub namespace: String,
    pub pod: String,
    pub volume: String,
    pub record: String,
    pub number: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RevisionIndex {
    pub pod_uid: String,
    pub record_uid: String,
    pub sources: Vec<RevisionSource>,
}

#[derive(Serialize, Deserialize)]
pub struct RevisionSource {
    pub version: SourceVersion,
    pub objects: usize,
}

pub struct Revision {
    pub record_uid: String,
    pub number: u32,
    pub versions: Vec<SourceVersion>,
    /// By the source's name.
    objects: BTreeMap<String, Vec<Arc<Charged>>>,
}

struct Charged {
    object: Arc<Object>,
    _charge: Charge,
}

pub struct Revisions {
    controller: Option<Arc<Api>>,
    /// By namespace and the copy's uid. Volumes that have each been sent a copy share its memory.
    objects: Mutex<WeakMap<(String, String), Charged>>,
}

impl fmt::Display for RevisionPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { namespace, pod, volume, record, number } = self;
        write!(f, "/revisions/{namespace}/{pod}/{volume}/{record}/{number}")
    }
}

impl RevisionPath {
    pub fn parse(path: &str) -> Option<Self> {
        let parts: Vec<_> = path.strip_prefix("/revisions/")?.split('/').collect();
        let [namespace, pod, volume, record, number] = parts[..] else { return None };
        Some(Self {
            namespace: names::namespace(namespace).ok()?,
            pod: names::object(pod).ok()?,
            volume: names::volume(volume).ok()?,
            record: names::object(record).ok()?,
            number: number.parse().ok()?,
        })
    }
}

impl Revision {
    pub fn objects(&self, source: &str) -> Option<Vec<Arc<Object>>> {
        Some(self.objects.get(source)?.iter().map(|charged| charged.object.clone()).collect())
    }

    pub fn commits(&self) -> BTreeMap<String, String> {
        self.versions.iter().filter(|it| it.is_git()).map(|it| (it.name.clone(), it.version.clone())).collect()
    }
}

impl Revisions {
    pub(super) fn new(controller: Option<Arc<Api>>) -> Self {
        Self { controller, objects: Mutex::default() }
    }

    pub async fn get(&self, path: &RevisionPath, pod_uid: &str, tenant: &Arc<Tenant>) -> Result<Revision, Fault> {
        let api = self.controller.as_ref().ok_or_else(|| Fault::Rejected("the driver has no --controller".into()))?;
        // The record's name is from the pod's condition, and goes into a URL.
        names::object(&path.record).map_err(Fault::Rejected)?;
        let garbled = || Fault::NoController("the controller's answer could not be understood".into());
        let _permit = tenant.relayed_requests.acquire().await;
        let mut body = api.lines(&path.to_string()).await?;
        let index: RevisionIndex = serde_json::from_slice(&api.next_line(&mut body).await?).map_err(|_| garbled())?;
        if index.pod_uid != pod_uid {
            return Err(Fault::Refused("another pod has taken this one's name".into()));
        }
        let mut revision = Revision {
            record_uid: index.record_uid,
            number: path.number,
            versions: Vec::new(),
            objects: BTreeMap::new(),
        };
        for RevisionSource { version, objects } in index.sources {
            let kind = if version.name.starts_with("secret/") { Kind::Secret } else { Kind::ConfigMap };
            let mut held = Vec::new();
            for _ in 0..objects {
                let line = api.next_line(&mut body).await?;
                let object = tenant.blocking(move || Object::from_json(kind, str::from_utf8(&line).ok()?)).await;
                held.push(self.share(object.ok_or_else(garbled)?, tenant)?);
            }
            revision.objects.insert(version.name.clone(), held);
            revision.versions.push(version);
        }
        Ok(revision)
    }

    fn share(&self, object: Object, tenant: &Arc<Tenant>) -> Result<Arc<Charged>, Fault> {
        let key = (tenant.namespace().to_owned(), object.metadata.uid.clone());
        let mut objects = self.objects.lock();
        if let Some(shared) = objects.get(&key).filter(|shared| *shared.object == object) {
            return Ok(shared);
        }
        let mut charge = tenant.charge();
        charge.resize(object.weight()).map_err(|exceeded| Fault::NoRoom(exceeded.to_string()))?;
        Ok(objects.insert(key, Charged { object: Arc::new(object), _charge: charge }))
    }
}
