//! The controller's relay in this process, between a driver in this process and the fake API server.

use std::{io, net::Ipv4Addr, sync::Arc, time::Duration};

use csi_projector::{
    cluster::{Api as Client, Dial, Io, OwnToken, Protocol, Token},
    config::{Namespaces, RelayOptions},
    model::Size,
    relay::Relay,
};
use parking_lot::Mutex;
use tokio::{
    io::{DuplexStream, copy_bidirectional, duplex},
    task::JoinSet,
};

use crate::api::{Api, DRIVER_TOKEN, relay_token};

/// With the driver's account, which also stands for the controller's.
pub fn client_of(api: &Api) -> Client {
    let api = api.clone();
    let dial: Dial = Box::new(move || {
        let (near, far) = duplex(1 << 16);
        tokio::spawn(api.clone().serve(far, Protocol::Http2));
        Box::pin(async { Ok((Box::new(near) as Box<dyn Io>, Protocol::Http2)) })
    });
    Client::new("https://api", dial, OwnToken::Fixed(Token::new(DRIVER_TOKEN)))
}

struct Replica {
    relay: Arc<Relay>,
    /// Each carries one connection's bytes.
    wires: JoinSet<io::Result<(u64, u64)>>,
}

#[derive(Clone)]
pub struct Replicas {
    api: Api,
    memory_limit: Size,
    running: Arc<Mutex<Vec<Replica>>>,
}

impl Replicas {
    pub fn new(api: &Api, count: usize, memory_limit: u64) -> Self {
        let replicas = Self { api: api.clone(), memory_limit: Size(memory_limit), running: Arc::default() };
        replicas.scale_up_to(count);
        replicas
    }

    pub fn scale_up_to(&self, count: usize) {
        let options = || RelayOptions {
            controller: "system/controller".parse().unwrap(),
            driver_account: "driver".into(),
            namespaces: Namespaces::default(),
            watch_timeout: Duration::from_secs(90),
            memory_limit: self.memory_limit,
            relays_objects: true,
            rollouts: None,
        };
        let new = || Replica { relay: Relay::new(options(), client_of(&self.api)), wires: JoinSet::new() };
        self.running.lock().resize_with(count, new);
    }

    /// The oldest.
    pub fn kill_one(&self) {
        let mut running = self.running.lock();
        running.reverse();
        running.pop();
        running.reverse();
    }

    pub fn stop_one(&self) {
        let mut running = self.running.lock();
        if !running.is_empty() {
            let replica = running.remove(0);
            tokio::spawn(async move {
                replica.relay.stop().await;
                tokio::time::sleep(Duration::from_secs(5)).await;
                drop(replica);
            });
        }
    }

    pub fn first(&self) -> Arc<Relay> {
        self.running.lock()[0].relay.clone()
    }

    /// To any replica.
    pub fn connect(&self) -> io::Result<DuplexStream> {
        let mut running = self.running.lock();
        let replica = fastrand::choice(running.iter_mut()).ok_or(io::ErrorKind::ConnectionRefused)?;
        let [(near, mut wire_start), (mut wire_end, far)] = [(); 2].map(|()| duplex(1 << 16));
        replica.wires.spawn(async move { copy_bidirectional(&mut wire_start, &mut wire_end).await });
        tokio::spawn(replica.relay.clone().admit(far, Ipv4Addr::LOCALHOST.into()));
        Ok(near)
    }

    /// What node1's driver starts with.
    pub fn drivers_client(&self) -> Client {
        let replicas = self.clone();
        let dial: Dial = Box::new(move || {
            let connection = replicas.connect();
            Box::pin(async { Ok((Box::new(connection?) as Box<dyn Io>, Protocol::Http2)) })
        });
        let token = OwnToken::Fixed(Token::new(&relay_token("node1")));
        client_of(&self.api).with_relay(Client::of_relay("https://controller", dial, token))
    }
}
