//! Who is calling, and what its node may read. The API server answers both.

use std::{net::IpAddr, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::Refusal;
use crate::{
    cluster::{Api, Fault, Token},
    config::RelayOptions,
    model::{Query, names},
    weak_map::WeakMap,
};

/// Any pod can send a token, so each address has its own queue for these.
const REVIEWS_AT_ONCE: usize = 32;
const REVIEWS_FOR_AN_ADDRESS: usize = 2;
/// Requests that wait while the first of their connection has its token reviewed.
const WAITING: usize = 8192;
const WAITING_FOR_AN_ADDRESS: usize = 256;

/// Of all callers, or of one address.
pub(super) struct Queue {
    reviews: Arc<Semaphore>,
    waiting: Semaphore,
}

impl Queue {
    fn new(reviews: usize, waiting: usize) -> Self {
        Self { reviews: Arc::new(Semaphore::new(reviews)), waiting: Semaphore::new(waiting) }
    }
}

pub(super) struct Guard {
    pub api: Arc<Api>,
    audience: String,
    namespace: String,
    drivers_user: String,
    queue: Queue,
    queues: Mutex<WeakMap<IpAddr, Queue>>,
}

impl Guard {
    pub fn new(api: &Arc<Api>, RelayOptions { controller, driver_account, .. }: &RelayOptions) -> Self {
        Self {
            api: api.clone(),
            audience: controller.host(),
            namespace: controller.namespace.clone(),
            drivers_user: format!("system:serviceaccount:{}:{driver_account}", controller.namespace),
            queue: Queue::new(REVIEWS_AT_ONCE, WAITING),
            queues: Mutex::default(),
        }
    }

    pub fn queue(&self, address: IpAddr) -> Arc<Queue> {
        self.queues.lock().get_or_insert_with(address, || Queue::new(REVIEWS_FOR_AN_ADDRESS, WAITING_FOR_AN_ADDRESS))
    }

    pub fn place_to_wait<'a>(&'a self, own: &'a Queue) -> Result<impl Sized, Refusal> {
        own.waiting
            .try_acquire()
            .and_then(|place| Ok((place, self.queue.waiting.try_acquire()?)))
            .map_err(|_| Refusal::Late)
    }

    /// For [`Self::authenticate`].
    pub async fn permit(&self, own: &Arc<Queue>) -> impl Send + use<> {
        (own.clone(), own.reviews.clone().acquire_owned().await, self.queue.reviews.clone().acquire_owned().await)
    }

    /// The node of the driver's pod that has this token.
    pub async fn authenticate(&self, token: &Token) -> Result<String, Refusal> {
        let spec = json!({"token": token.expose(), "audiences": [self.audience]});
        let status = self.review("/apis/authentication.k8s.io/v1/tokenreviews", spec).await?;
        // An authenticator that knows of no audiences passes a token for any, and lists none.
        let is_for_us = status["audiences"] == json!([self.audience]);
        if status["authenticated"] != true || !is_for_us || status["user"]["username"] != self.drivers_user {
            return Err(Refusal::Stranger);
        }
        let extra = |name| status["user"]["extra"][format!("authentication.kubernetes.io/{name}")][0].as_str();
        let (Some(pod), Some(uid)) = (extra("pod-name"), extra("pod-uid")) else { return Err(Refusal::Stranger) };
        match extra("node-name") {
            Some(node) => Ok(node.into()),
            None => self.node_of(pod, uid).await,
        }
    }

    /// Before Kubernetes 1.30 a token does not name it.
    async fn node_of(&self, pod: &str, uid: &str) -> Result<String, Refusal> {
        let pod = names::object(pod).map_err(|_| Refusal::Stranger)?;
        let pod = match self.api.get(&format!("/api/v1/namespaces/{}/pods/{pod}", self.namespace)).await {
            Err(Fault::NotFound) => return Err(Refusal::Stranger),
            pod => pod?,
        };
        let node = pod["spec"]["nodeName"].as_str().filter(|_| pod["metadata"]["uid"] == uid);
        node.map(String::from).ok_or(Refusal::Stranger)
    }

    pub async fn authorize(&self, node: &str, verb: &str, query: &Query) -> Result<(), Refusal> {
        let spec = json!({
            "user": format!("system:node:{node}"),
            "groups": ["system:nodes", "system:authenticated"],
            "resourceAttributes": query.access(verb),
        });
        let status = self.review("/apis/authorization.k8s.io/v1/subjectaccessreviews", spec).await?;
        if status["allowed"] == true { Ok(()) } else { Err(Refusal::NodeMayNot) }
    }

    async fn review(&self, path: &str, spec: Value) -> Result<Value, Fault> {
        self.api.review(path, &self.api.own_token().await?, &json!({"spec": spec})).await
    }
}
