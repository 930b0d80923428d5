//! The HTTP port that the kubelet probes and Prometheus scrapes.

use std::{convert::Infallible, time::Duration};

use http::{HeaderValue, Request, Response, StatusCode, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, time::timeout};

use crate::{
    csi::Registration,
    listen,
    metrics::{self, METRICS},
    volume::Volumes,
};

const CONNECTIONS: usize = 256;
const CONNECTION_LIFE: Duration = Duration::from_secs(10);

pub async fn serve(listener: TcpListener, registration: Registration, volumes: Volumes) {
    let serve = |stream, _| {
        let (registration, volumes) = (registration.clone(), volumes.clone());
        async move {
            let service = service_fn(|request| answer(request, &registration, &volumes));
            let connection = http1::Builder::new()
                .keep_alive(false)
                .max_buf_size(16 << 10)
                .serve_connection(TokioIo::new(stream), service);
            let _ = timeout(CONNECTION_LIFE, connection).await;
        }
    };
    listen::accept(listener, CONNECTIONS, serve).await;
}

async fn answer(
    request: Request<Incoming>,
    registration: &Registration,
    volumes: &Volumes,
) -> Result<Response<String>, Infallible> {
    if request.uri().path() == "/metrics" {
        let mut response = Response::new(METRICS.encode());
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(metrics::CONTENT_TYPE));
        return Ok(response);
    }
    let verdict = |outcome: Result<(), &'static str>| match outcome {
        Ok(()) => (StatusCode::OK, "ok"),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
    };
    let (status, body) = match request.uri().path() {
        // To answer at all takes the async thread and a blocking one. The API server plays no part.
        "/livez" => verdict(registration.check().await),
        // No restart would mend a refusal, but it must stop the DaemonSet's rollout.
        "/healthz" => verdict(registration.check().await.and_then(|()| volumes.check_access())),
        _ => (StatusCode::NOT_FOUND, "try /healthz, /livez or /metrics"),
    };
    let mut response = Response::new(format!("{body}\n"));
    *response.status_mut() = status;
    Ok(response)
}
