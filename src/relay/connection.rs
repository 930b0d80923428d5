//! One connection to the relay. Until it has shown a driver's token it is a stranger's, and gets little.

use std::{
    convert::Infallible,
    net::IpAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, header};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    sync::{Mutex, OwnedSemaphorePermit},
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    Refusal, Relay,
    guard::Queue,
    room::{Node, OUTGOING_BYTES},
};
use crate::{
    budget::Charge,
    cluster::{Io, Token},
    listen,
    task::Wakeup,
};

/// As long as the API server itself believes a token.
const BELIEVE_TOKEN_FOR: Duration = Duration::from_secs(10);
const SHOW_TOKEN_WITHIN: Duration = Duration::from_secs(10);
/// Then it takes no new requests, so that a replica which was added gets its part of the nodes.
const LONGEST_LIFE: Duration = Duration::from_mins(30);
const LONGEST_STALL: Duration = Duration::from_secs(30);
/// A shorter answer is covered by what its request is charged.
const SMALL_ANSWER: usize = 4 << 10;

pub(super) struct Connection {
    pub address: IpAddr,
    queue: Arc<Queue>,
    reviewed: Arc<Mutex<Option<Reviewed>>>,
    /// Set once it is a driver's.
    room: OnceLock<(OwnedSemaphorePermit, Charge)>,
    admitted: Wakeup,
    refused: Wakeup,
    stalled: Wakeup,
}

struct Reviewed {
    token: Token,
    /// `None` if it was refused, which is final.
    node: Option<Arc<Node>>,
    until: Instant,
}

impl Relay {
    /// Returns once the caller has shown that it is a driver, and then serves it on. To cancel it before closes the connection.
    pub async fn admit(self: Arc<Self>, io: impl Io + 'static, address: IpAddr) {
        let connection = Arc::new(Connection {
            address,
            queue: self.guard.queue(address),
            reviewed: Arc::default(),
            room: OnceLock::new(),
            admitted: Wakeup::default(),
            refused: Wakeup::default(),
            stalled: Wakeup::default(),
        });
        let mut task = JoinSet::new();
        task.spawn(self.serve(io, connection.clone()));
        tokio::select! {
            () = connection.admitted.woken() => task.detach_all(),
            _ = task.join_next() => {}
            () = sleep(SHOW_TOKEN_WITHIN) => {}
        }
    }

    async fn serve(self: Arc<Self>, io: impl Io + 'static, connection: Arc<Connection>) {
        let answer = |request: http::Request<Incoming>| {
            let (relay, connection) = (self.clone(), connection.clone());
            // Boxed, so that an open watch does not keep the room for its request.
            Box::pin(async move { Ok::<_, Infallible>(relay.answer(&connection, request.into_parts().0).await) })
        };
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(LONGEST_STALL).max_concurrent_streams(100);
        // No request has a body.
        builder.max_header_list_size(6 << 10).initial_connection_window_size(65_535);
        let mut serving = std::pin::pin!(builder.serve_connection(TokioIo::new(io), service_fn(answer)));
        let mut stopping = self.is_stopping.subscribe();
        tokio::select! {
            _ = &mut serving => return,
            () = connection.stalled.woken() => return,
            () = connection.refused.woken() => {}
            _ = stopping.wait_for(|is_stopping| *is_stopping) => {}
            () = sleep(LONGEST_LIFE.mul_f64(1.0 - fastrand::f64() / 2.0)) => {}
        }
        serving.as_mut().graceful_shutdown();
        tokio::select! {
            _ = serving => {}
            () = connection.stalled.woken() => {}
            () = sleep(self.options.watch_timeout + LONGEST_STALL) => {}
        }
    }
}

impl Connection {
    /// Of the driver that sent these headers.
    pub async fn node(&self, relay: &Arc<Relay>, headers: &HeaderMap) -> Result<Arc<Node>, Refusal> {
        let node = self.review(relay, headers).await.and_then(|node| {
            if self.room.get().is_none() {
                let room = relay.room.admit_connection(&node)?;
                self.room.get_or_init(|| room);
                self.admitted.wake();
            }
            Ok(node)
        });
        if matches!(node, Err(Refusal::Stranger | Refusal::NoRoom(_))) {
            self.refused.wake();
        }
        node
    }

    async fn review(&self, relay: &Arc<Relay>, headers: &HeaderMap) -> Result<Arc<Node>, Refusal> {
        let token = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let token = Token::new(token.ok_or(Refusal::Stranger)?);
        let mut reviewed = match self.reviewed.clone().try_lock_owned() {
            Ok(reviewed) => reviewed,
            Err(_) => {
                let _place = self.room.get().is_none().then(|| relay.guard.place_to_wait(&self.queue)).transpose()?;
                self.reviewed.clone().lock_owned().await
            }
        };
        match &*reviewed {
            Some(Reviewed { node: None, .. }) => return Err(Refusal::Stranger),
            Some(Reviewed { token: known, node: Some(node), until }) if *known == token && Instant::now() < *until => {
                return Ok(node.clone());
            }
            _ => {}
        }
        let (relay, permit) = (relay.clone(), relay.guard.permit(&self.queue).await);
        // It outlasts the request, so that a caller who cancels gets no further review.
        let review = tokio::spawn(async move {
            let _permit = permit;
            let until = Instant::now() + BELIEVE_TOKEN_FOR;
            let node = match relay.guard.authenticate(&token).await {
                Err(Refusal::Stranger) => None,
                name => Some(relay.room.node(name?)),
            };
            *reviewed = Some(Reviewed { token, node: node.clone(), until });
            node.ok_or(Refusal::Stranger)
        });
        review.await.unwrap_or(Err(Refusal::Late))
    }

    /// Waits until the node has read enough of its other answers. If it does not read this one, it loses the connection.
    pub async fn outgoing(&self, node: &Node, bytes: Bytes) -> Bytes {
        if bytes.len() <= SMALL_ANSWER {
            return bytes;
        }
        let room = node.outgoing.clone().acquire_many_owned(bytes.len().min(OUTGOING_BYTES) as u32).await.ok();
        listen::outgoing(bytes, room, LONGEST_STALL, &self.stalled)
    }
}
