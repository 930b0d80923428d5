//! The relay's memory and its requests to the API server, shared out so that no node or namespace can take them all.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore},
    time::sleep,
};

use super::{Load, Refusal, object::Object};
use crate::{
    budget::{Budget, Charge, Exceeded},
    cluster::{Api, Paces, Reader, Subscriber, Subscription, WatchSettings, Watched, Watches},
    config::RelayOptions,
    memory::Share,
    model::{Query, Size},
    task::Wakeup,
    weak_map::WeakMap,
};

/// What each costs the controller, with some to spare.
const REQUEST_BYTES: u64 = 8 << 10;
const CONNECTION_BYTES: u64 = 96 << 10;
/// Of one node: the connections that are open, and the requests that wait for the API server.
const CONNECTIONS_OF_A_NODE: usize = 64;
const PERMITS_OF_A_NODE: usize = 8;
/// For the answers that one node has yet to read.
pub(super) const OUTGOING_BYTES: usize = 4 << 20;
const PERMITS: usize = 128;
/// Each may hold three copies of a large object.
const READS_AT_ONCE: usize = 32;
/// How many of its own watches it opens again each second after a break.
const RECONNECT_RATE: f64 = 1000.0;
/// An object is kept this long after its last request, since a watch follows each list, and each watch is renewed.
const LINGER: Duration = Duration::from_secs(3);

pub(super) struct Room {
    budget: Arc<Budget>,
    bytes: u64,
    nodes: Mutex<WeakMap<String, Node>>,
    objects: Watches<Object>,
    permits: Semaphore,
    reads: Semaphore,
    /// Each open watch has a copy.
    pub watches: Arc<()>,
}

pub(super) struct Node {
    pub name: String,
    /// Each of its requests is charged as if no other shared the object.
    budget: Arc<Budget>,
    connections: Arc<Semaphore>,
    permits: Semaphore,
    pub outgoing: Arc<Semaphore>,
}

/// One of a node's requests.
pub(super) struct Place {
    node: Arc<Node>,
    charge: Charge,
}

/// An object, for one request.
pub(super) struct Held {
    pub subscription: Arc<Subscription<Object>>,
    pub changed: Wakeup,
    place: Arc<Place>,
    of_node: Charge,
    of_namespace: Charge,
}

impl Node {
    pub async fn permit(&self) -> impl Sized {
        self.permits.acquire().await
    }

    pub fn take_place(self: &Arc<Self>, namespace: &str) -> Result<Place, Refusal> {
        let mut charge = self.budget.tenant(namespace).charge();
        charge.resize(Object::OVERHEAD + REQUEST_BYTES).map_err(node_is_full)?;
        Ok(Place { node: self.clone(), charge })
    }
}

/// `what` is the tenant's share of `all`.
fn no_room(exceeded: Exceeded, what: &str, all: &str) -> Refusal {
    Refusal::NoRoom(match exceeded {
        Exceeded::Namespace(_, share) => format!("more than {} of {what}", Size(share.bytes)),
        Exceeded::Node(share) => format!("more than {} of {all}", Size(share.bytes)),
    })
}

fn namespace_is_full(exceeded: Exceeded) -> Refusal {
    no_room(exceeded, "this namespace's objects", "all objects")
}

fn node_is_full(exceeded: Exceeded) -> Refusal {
    no_room(exceeded, "this namespace's objects for one node", "one node's objects")
}

fn share(bytes: u64) -> Share {
    Share::new(Size(bytes), "controller.resources")
}

impl Room {
    /// The other half of the memory is for the webhooks, the rollouts and what is on its way.
    pub fn new(api: &Arc<Api>, options: &RelayOptions) -> Self {
        let bytes = options.memory_limit.0 / 2;
        let paces = Arc::new(Paces::new(RECONNECT_RATE));
        Self {
            budget: Budget::new(share(bytes), share(bytes / 4)),
            bytes,
            nodes: Mutex::default(),
            objects: Watches::new(WatchSettings::new(api, paces, options.watch_timeout, Size(bytes))),
            permits: Semaphore::new(PERMITS),
            reads: Semaphore::new(READS_AT_ONCE),
            watches: Arc::default(),
        }
    }

    pub fn load(&self) -> Load {
        Load {
            watches: Arc::strong_count(&self.watches) - 1,
            objects: self.objects.count(),
            budget_used_bytes: self.budget.used(),
            budget_bytes: self.bytes,
        }
    }

    pub fn node(&self, name: String) -> Arc<Node> {
        self.nodes.lock().get_or_insert_with(name.clone(), || Node {
            name,
            budget: Budget::new(share(self.bytes / 4), share(self.bytes / 8)),
            connections: Arc::new(Semaphore::new(CONNECTIONS_OF_A_NODE)),
            permits: Semaphore::new(PERMITS_OF_A_NODE),
            outgoing: Arc::new(Semaphore::new(OUTGOING_BYTES)),
        })
    }

    pub fn admit_connection(&self, node: &Node) -> Result<(OwnedSemaphorePermit, Charge), Refusal> {
        let permit = node
            .connections
            .clone()
            .try_acquire_owned()
            .map_err(|_| Refusal::NoRoom("more connections from this node".into()))?;
        // No namespace has such a name.
        let mut charge = self.budget.tenant(&format!("node/{}", node.name)).charge();
        charge
            .resize(CONNECTION_BYTES)
            .map_err(|exceeded| no_room(exceeded, "one node's connections", "all objects"))?;
        Ok((permit, charge))
    }

    /// For a request to the API server. Each node has only a few in the queue.
    pub async fn permit<'a>(&'a self, node: &'a Node) -> impl Sized {
        (node.permit().await, self.permits.acquire().await)
    }

    /// For reading an object's data.
    pub async fn read_permit(&self) -> impl Sized {
        self.reads.acquire().await
    }

    pub fn hold(&self, place: Place, query: Query) -> Result<Held, Refusal> {
        let tenant = self.budget.tenant(query.namespace.as_deref().unwrap_or_default());
        let mut of_namespace = tenant.charge();
        tenant.has_room(Object::OVERHEAD + REQUEST_BYTES).map_err(namespace_is_full)?;
        of_namespace.force(REQUEST_BYTES);
        let changed = Wakeup::default();
        let subscriber = Subscriber { follows_status: true, ..Subscriber::new(&changed) };
        let subscription = Arc::new(self.objects.subscribe(Reader::Driver, query, &tenant, subscriber));
        let of_node = place.charge.tenant().charge();
        Ok(Held { subscription, changed, place: Arc::new(place), of_node, of_namespace })
    }
}

impl Held {
    pub fn node(&self) -> &Arc<Node> {
        &self.place.node
    }

    /// Asks the API server now.
    pub async fn read(&self, room: &Room) -> Result<(), Refusal> {
        let _permits = (self.node().permit().await, room.read_permit().await);
        self.subscription.read_as_driver().await.map_err(|error| error.fault.into())
    }

    /// The version of the cluster that it has got to, and the object if there is one.
    pub fn latest(&mut self) -> Result<(u64, Option<Arc<Object>>), Refusal> {
        let (version, mut objects) = self.subscription.snapshot().ok_or(Refusal::Behind)?;
        let object = objects.pop();
        if object.as_ref().is_some_and(|object| object.event.is_empty()) {
            // Whichever of the two limits is nearer.
            let tenant = self.of_namespace.tenant();
            return Err(tenant.has_room(tenant.room() + 1).map_or_else(namespace_is_full, |()| Refusal::Behind));
        }
        let bytes = object.as_ref().map_or(0, |object| object.weight());
        self.of_node.resize(bytes).map_err(node_is_full)?;
        Ok((version, object))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let kept = (self.subscription.clone(), self.place.clone());
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(async move {
                sleep(LINGER).await;
                drop(kept);
            });
        }
    }
}
