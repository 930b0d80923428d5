//! A few HTTP/2 connections to the API server, shared by every identity.

use std::{error::Error, io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::Full;
use hyper::{Request, Response, body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{Instant, timeout},
};

use super::Fault;

/// The server allows 100. The rest is slack for streams that it has not yet seen us close.
const STREAMS: usize = 90;
const STREAM_WINDOW: u32 = 1 << 20;
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// A failed dial answers for this long, so that a thousand watches make one attempt.
const DIAL_PAUSE: Duration = Duration::from_millis(200);
const PING_AFTER: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
const ATTEMPTS: usize = 4;

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// Opens a byte stream to the API server.
pub type Dial = Box<dyn Fn() -> BoxFuture<'static, io::Result<Box<dyn Io>>> + Send + Sync>;

pub(super) struct Connections {
    dial: Dial,
    open: Mutex<Vec<Stream>>,
    last_failure: tokio::sync::Mutex<Option<(Instant, Fault)>>,
}

/// A place on a connection. Each clone counts as one stream.
#[derive(Clone)]
pub(super) struct Stream {
    sender: http2::SendRequest<Full<Bytes>>,
    count: Arc<()>,
}

impl Connections {
    pub fn new(dial: Dial) -> Self {
        Self { dial, open: Mutex::default(), last_failure: tokio::sync::Mutex::default() }
    }

    /// Keep the [`Stream`] for as long as the response's body.
    ///
    /// Anybody's 401 makes the server close the connection and drop the requests just behind it,
    /// so a dropped request goes out again at once, on another connection.
    pub async fn send(&self, request: &Request<Full<Bytes>>) -> Result<(Response<Incoming>, Stream), Fault> {
        let mut attempt = 1;
        loop {
            let mut stream = self.stream().await?;
            let error = match stream.sender.send_request(request.clone()).await {
                Ok(response) => return Ok((response, stream)),
                Err(error) => error,
            };
            // It takes no more requests, and closes when its last watch ends.
            self.open.lock().retain(|open| !Arc::ptr_eq(&open.count, &stream.count));
            if attempt == ATTEMPTS {
                return Err(broken(&error));
            }
            attempt += 1;
        }
    }

    /// Fills the oldest connections first, so that the others empty and can be closed.
    fn free_stream(&self) -> Option<Stream> {
        let mut open = self.open.lock();
        let mut found = None;
        open.retain(|connection| {
            let streams = Arc::strong_count(&connection.count) - 1;
            let keep = !connection.sender.is_closed() && (streams > 0 || found.is_none());
            if keep && streams < STREAMS && found.is_none() {
                found = Some(connection.clone());
            }
            keep
        });
        found
    }

    async fn stream(&self) -> Result<Stream, Fault> {
        if let Some(stream) = self.free_stream() {
            return Ok(stream);
        }
        let mut last_failure = self.last_failure.lock().await;
        if let Some(stream) = self.free_stream() {
            return Ok(stream);
        }
        if let Some((_, fault)) = last_failure.as_ref().filter(|(at, _)| at.elapsed() < DIAL_PAUSE) {
            return Err(fault.clone());
        }
        let connected = timeout(DIAL_TIMEOUT, Box::pin(self.connect()))
            .await
            .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        let stream =
            connected.map_err(|error| Fault::unavailable(format!("cannot connect to the API server: {error}")));
        match &stream {
            Ok(stream) => self.open.lock().push(stream.clone()),
            Err(fault) => *last_failure = Some((Instant::now(), fault.clone())),
        }
        stream
    }

    async fn connect(&self) -> io::Result<Stream> {
        let io = TokioIo::new((self.dial)().await?);
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW)
            // Room for every stream's window, so that one slow reader holds up no other.
            .initial_connection_window_size(STREAM_WINDOW * 100);
        let (sender, connection) = builder.handshake(io).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(Stream { sender, count: Arc::new(()) })
    }
}

pub(super) fn broken(error: &hyper::Error) -> Fault {
    let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
    Fault::unavailable(format!("the connection to the API server broke: {cause}"))
}
