//! The TLS port that API servers call, the kubelet probes and Prometheus scrapes.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use super::review::Reviewer;
use crate::{fs::fail_point, listen, manifest::Hook, metrics};

const CONNECTIONS: usize = 512;
const HANDSHAKE: Duration = Duration::from_secs(10);
/// Longer than the 90 s for which an API server keeps an idle connection, so that it is the one to close it.
const IDLE: Duration = Duration::from_secs(120);

/// Until there is a certificate that API servers trust, every connection is closed, the kubelet's probes too.
pub async fn serve(listener: TcpListener, tls: watch::Receiver<Option<TlsAcceptor>>, reviewer: Arc<Reviewer>) {
    let serve = |tcp| {
        let tls = tls.borrow().clone();
        let reviewer = reviewer.clone();
        async move {
            let _ = fail_point::step();
            if let Some(tls) = tls
                && let Err(error) = serve_connection(tcp, tls, &reviewer).await
            {
                tracing::debug!(%error, "a connection failed");
            }
        }
    };
    listen::accept(listener, CONNECTIONS, serve).await;
}

async fn serve_connection(tcp: TcpStream, tls: TlsAcceptor, reviewer: &Arc<Reviewer>) -> anyhow::Result<()> {
    tcp.set_nodelay(true)?;
    let stream = timeout(HANDSHAKE, tls.accept(tcp)).await??;
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(32 << 10);
    Ok(builder.serve_connection(TokioIo::new(stream), service_fn(|request| answer(request, reviewer))).await?)
}

async fn answer(request: Request<Incoming>, reviewer: &Arc<Reviewer>) -> Result<Response<String>, Infallible> {
    let hook = match (request.method(), request.uri().path()) {
        (&Method::POST, "/adopt/annotated") => Hook::Annotated { is_trusted: false },
        (&Method::POST, "/adopt/annotated/trusted") => Hook::Annotated { is_trusted: true },
        (&Method::POST, "/adopt/labelled") => Hook::Labelled,
        (&Method::POST, "/label") => Hook::Rollout,
        (&Method::POST, "/maintain") => Hook::Maintain,
        (&Method::POST, "/check") => Hook::Check { is_trusted: false },
        (&Method::POST, "/check/trusted") => Hook::Check { is_trusted: true },
        (_, "/healthz") => return Ok(text(StatusCode::OK, "ok")),
        (_, "/metrics") => return Ok(typed(super::metrics::encode(), metrics::CONTENT_TYPE)),
        _ => return Ok(text(StatusCode::NOT_FOUND, "no such webhook")),
    };
    Ok(match reviewer.answer(hook, request.into_body()).await {
        Ok(json) => typed(json, "application/json"),
        Err(why) => text(StatusCode::BAD_REQUEST, why),
    })
}

fn typed(body: String, content_type: &'static str) -> Response<String> {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn text(status: StatusCode, text: &str) -> Response<String> {
    let mut response = Response::new(format!("{text}\n"));
    *response.status_mut() = status;
    response
}
