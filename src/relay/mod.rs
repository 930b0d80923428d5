//! The controller's relay: it serves a node's driver one ConfigMap or Secret at a time, if that node may read it.
//! The same port serves revisions.
//!
//! It speaks the API server's list and watch. It keeps no history: a watch is sent the latest state whenever that differs.

mod connection;
mod guard;
mod object;
mod refusal;
mod request;
mod revision;
mod room;
mod watch;

use std::{convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{Response, header};
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use parking_lot::Mutex;
use tokio::{
    sync::watch::Sender,
    time::{Instant, sleep, timeout},
};

use self::{connection::Connection, guard::Guard, refusal::Refusal, request::Request, room::Room};
use crate::{
    cluster::{Api, RevisionPath},
    config::RelayOptions,
};

/// Less than a driver waits for an answer.
const ANSWER_WITHIN: Duration = Duration::from_secs(8);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

type Body = UnsyncBoxBody<Bytes, Infallible>;

pub struct Relay {
    options: RelayOptions,
    guard: Guard,
    room: Room,
    is_stopping: Sender<bool>,
    warned: Mutex<Option<Instant>>,
}

/// For the metrics.
pub struct Load {
    pub watches: usize,
    pub objects: usize,
    pub budget_used_bytes: u64,
    pub budget_bytes: u64,
}

impl Relay {
    pub fn new(options: RelayOptions, api: Api) -> Arc<Self> {
        let api = Arc::new(api);
        let (guard, room) = (Guard::new(&api, &options), Room::new(&api, &options));
        Arc::new(Self { options, guard, room, is_stopping: Sender::new(false), warned: Mutex::default() })
    }

    pub fn load(&self) -> Load {
        self.room.load()
    }

    /// Hands the watches over to the other replicas, a few at a time.
    pub async fn stop(&self) {
        self.is_stopping.send_replace(true);
        // Past that, only a reader that has stalled is left.
        let deadline = Instant::now() + watch::LONGEST_HANDOVER + Duration::from_secs(1);
        while self.load().watches > 0 && Instant::now() < deadline {
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn answer(self: &Arc<Self>, connection: &Arc<Connection>, head: http::request::Parts) -> Response<Body> {
        let answer = timeout(ANSWER_WITHIN, self.try_answer(connection, head)).await;
        let (code, body) = match answer.unwrap_or(Err(Refusal::Late)) {
            Ok(body) => (http::StatusCode::OK, body),
            Err(refusal) => {
                self.log(&refusal, connection.address);
                (refusal.code(), body_of(stream::iter([refusal.status().to_string().into()])))
            }
        };
        let mut response = Response::new(body);
        *response.status_mut() = code;
        response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"));
        response
    }

    fn log(&self, refusal: &Refusal, address: IpAddr) {
        let mut warned = self.warned.lock();
        if refusal.is_controllers_trouble() && warned.is_none_or(|at| at.elapsed() >= BETWEEN_WARNINGS) {
            *warned = Some(Instant::now());
            tracing::warn!(%refusal, %address, "not relayed");
        } else {
            tracing::debug!(%refusal, %address, "not relayed");
        }
    }

    async fn try_answer(
        self: &Arc<Self>,
        connection: &Arc<Connection>,
        head: http::request::Parts,
    ) -> Result<Body, Refusal> {
        let node = connection.node(self, &head.headers).await?;
        let take_place = |namespace: &str| {
            if self.options.namespaces.has(namespace) {
                node.take_place(namespace)
            } else {
                Err(Refusal::OtherNamespace)
            }
        };
        if let Some(path) = RevisionPath::parse(head.uri.path()).filter(|_| head.method == http::Method::GET) {
            let place = take_place(&path.namespace)?;
            return Box::pin(self.revision(connection, node, place, path)).await.map(body_of);
        }
        let Request { query, watch } = Request::parse(&head.method, &head.uri)?;
        drop(head);
        if !self.options.relays_objects {
            return Err(Refusal::NotServed);
        }
        let place = take_place(query.namespace.as_deref().unwrap_or_default())?;
        let ends = Instant::now() + self.options.watch_timeout;
        let permit = self.room.permit(&node).await;
        self.guard.authorize(&node.name, if watch.is_some() { "watch" } else { "list" }, &query).await?;
        drop(permit);
        let mut held = self.room.hold(place, query)?;
        if let Some(from) = watch {
            return watch::open(self.clone(), connection.clone(), held, from, ends).await.map(body_of);
        }
        held.read(&self.room).await?;
        let (version, object) = held.latest()?;
        let start = format!(r#"{{"metadata":{{"resourceVersion":"{version}"}},"items":["#);
        let item = object.map(|object| object.json()).unwrap_or_default();
        Ok(body_of(stream::iter([start.into(), connection.outgoing(&node, item).await, "]}".into()])))
    }
}

fn body_of(chunks: impl Stream<Item = Bytes> + Send + 'static) -> Body {
    StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk)))).boxed_unsync()
}
