//! The TLS port that drivers call. It has a thread of its own, so that it and the webhooks cannot hold each other up.

use std::{io, net::TcpListener, sync::Arc, time::Duration};

use tokio::{sync::watch, task::JoinHandle, time::timeout};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig};

use crate::{listen, relay::Relay};

/// Connections that have yet to show a driver's token.
const STRANGERS: usize = 1024;
const HANDSHAKE: Duration = Duration::from_secs(5);

/// It ends once it is `stopped` and has handed its watches over.
pub fn start(
    listener: TcpListener,
    tls: watch::Receiver<Option<TlsAcceptor>>,
    relay: Arc<Relay>,
    stopped: impl Future<Output = ()> + Send + 'static,
) -> JoinHandle<io::Result<()>> {
    let run = async move {
        let admit = |tcp: tokio::net::TcpStream, address| {
            let (tls, relay) = (tls.borrow().as_ref().map(for_http2), relay.clone());
            async move {
                if let Some(tls) = tls
                    && tcp.set_nodelay(true).is_ok()
                    && let Ok(Ok(stream)) = timeout(HANDSHAKE, tls.accept(tcp)).await
                {
                    relay.admit(stream, address).await;
                }
            }
        };
        tokio::select! {
            () = listen::accept(listener.try_into()?, STRANGERS, admit) => {}
            () = stopped => {}
        }
        relay.stop().await;
        Ok(())
    };
    tokio::task::spawn_blocking(|| tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run))
}

fn for_http2(tls: &TlsAcceptor) -> TlsAcceptor {
    let mut config = ServerConfig::clone(tls.config());
    config.alpn_protocols = vec![b"h2".to_vec()];
    Arc::new(config).into()
}
