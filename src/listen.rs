//! TCP ports that any pod can reach.

use std::{
    collections::{HashMap, VecDeque},
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use bytes::Bytes;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::oneshot,
    task::JoinHandle,
    time::{sleep, timeout},
};

use crate::task::Wakeup;

/// With no host, on every address, IPv6 too where there is any.
pub async fn bind(host: Option<IpAddr>, port: u16) -> io::Result<TcpListener> {
    let hosts =
        host.map_or_else(|| vec![Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()], |host| vec![host]);
    let addresses: Vec<_> = hosts.into_iter().map(|host| SocketAddr::new(host, port)).collect();
    TcpListener::bind(&*addresses).await
}

/// Past `max_open` connections, the address that has the most loses its oldest. So nobody can use up the descriptors,
/// keep others waiting, or have theirs closed.
pub async fn accept<F>(listener: TcpListener, max_open: usize, serve: impl Fn(TcpStream, IpAddr) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut open = VecDeque::<(IpAddr, JoinHandle<()>)>::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|(_, task)| !task.is_finished());
        if open.len() == max_open {
            let mut counts = HashMap::<IpAddr, usize>::new();
            open.iter().for_each(|(address, _)| *counts.entry(*address).or_default() += 1);
            let most = counts.values().max();
            let oldest = open.iter().position(|(address, _)| counts.get(address) == most);
            oldest.and_then(|at| open.remove(at)).inspect(|(_, task)| task.abort());
        }
        open.push_back((peer.ip(), tokio::spawn(serve(stream, peer.ip()))));
        // Under a flood, those that are open still get their turn.
        tokio::task::yield_now().await;
    }
}

/// An answer that keeps `room` until the last of its bytes has gone out, and wakes `stalled` if that takes too long.
pub fn outgoing(bytes: Bytes, room: impl Send + 'static, within: Duration, stalled: &Wakeup) -> Bytes {
    struct Outgoing<T>(Bytes, T);
    impl<T> AsRef<[u8]> for Outgoing<T> {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    let (sent, is_sent) = oneshot::channel::<()>();
    let stalled = stalled.clone();
    tokio::spawn(async move { timeout(within, is_sent).await.inspect_err(|_| stalled.wake()) });
    Bytes::from_owner(Outgoing(bytes, (room, sent)))
}
