//! The TLS port that API servers call, the kubelet probes and Prometheus scrapes.

use std::{convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use super::review::Reviewer;
use crate::{fs::fail_point, listen, manifest::Hook, metrics, task::Wakeup};

const CONNECTIONS: usize = 512;
const HANDSHAKE: Duration = Duration::from_secs(10);
/// Longer than the 90 s for which an API server keeps an idle connection, so that it is the one to close it.
const IDLE: Duration = Duration::from_secs(120);

/// Until there is a certificate that API servers trust, every connection is closed, the kubelet's probes too.
pub async fn serve(listener: TcpListener, tls: watch::Receiver<Option<TlsAcceptor>>, reviewer: Arc<Reviewer>) {
    let serve = |tcp, address| {
        let tls = tls.borrow().clone();
        let reviewer = reviewer.clone();
        async move {
            let _ = fail_point::step();
            if let Some(tls) = tls
                && let Err(error) = serve_connection(tcp, address, tls, &reviewer).await
            {
                tracing::debug!(%error, "a connection failed");
            }
        }
    };
    listen::accept(listener, CONNECTIONS, serve).await;
}

async fn serve_connection(
    tcp: TcpStream,
    address: IpAddr,
    tls: TlsAcceptor,
    reviewer: &Arc<Reviewer>,
) -> anyhow::Result<()> {
    tcp.set_nodelay(true)?;
    let stream = timeout(HANDSHAKE, tls.accept(tcp)).await??;
    let mut builder = http1::Builder::new();
    // With `writev` it keeps no copy of an answer.
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(32 << 10).writev(true);
    let stalled = Wakeup::default();
    let service = service_fn(|request| answer(request, address, reviewer, &stalled));
    tokio::select! {
        outcome = builder.serve_connection(TokioIo::new(stream), service) => Ok(outcome?),
        () = stalled.woken() => anyhow::bail!("the caller does not read its answer"),
    }
}

async fn answer(
    request: Request<Incoming>,
    address: IpAddr,
    reviewer: &Arc<Reviewer>,
    stalled: &Wakeup,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let hook = match (request.method(), request.uri().path()) {
        (&Method::POST, "/adopt/annotated") => Hook::Annotated { is_trusted: false },
        (&Method::POST, "/adopt/annotated/trusted") => Hook::Annotated { is_trusted: true },
        (&Method::POST, "/adopt/labelled") => Hook::Labelled,
        (&Method::POST, "/label") => Hook::Rollout,
        (&Method::POST, "/pin") => Hook::Restart,
        (&Method::POST, "/replaced") => Hook::Replaced,
        (&Method::POST, "/maintain") => Hook::Maintain,
        (&Method::POST, "/check") => Hook::Check { is_trusted: false },
        (&Method::POST, "/check/trusted") => Hook::Check { is_trusted: true },
        (_, "/healthz") => return Ok(text(StatusCode::OK, "ok")),
        (_, "/metrics") => return Ok(typed(super::metrics::encode(), metrics::CONTENT_TYPE)),
        _ => return Ok(text(StatusCode::NOT_FOUND, "no such webhook")),
    };
    Ok(match reviewer.answer(hook, address, request.into_body(), stalled).await {
        Ok(json) => typed(json, "application/json"),
        Err(why) => text(StatusCode::BAD_REQUEST, why),
    })
}

fn typed(body: impl Into<Bytes>, content_type: &'static str) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn text(status: StatusCode, text: &str) -> Response<Full<Bytes>> {
    let mut response = Response::new(format!("{text}\n").into());
    *response.status_mut() = status;
    response
}
