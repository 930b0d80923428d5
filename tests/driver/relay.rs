//! The relay against callers and faults that a real driver and API server cannot be made to show, on a paused clock.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use csi_projector::cluster::{Api as Client, Dial, Io, OwnToken, Protocol, Token};
use http_body_util::{BodyExt, Empty};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    api::{Api, Fault, relay_token},
    replicas::Replicas,
};

const SECOND: Duration = Duration::from_secs(1);

struct Caller {
    sender: http2::SendRequest<Empty<Bytes>>,
    token: String,
}

struct Answer {
    code: u16,
    body: Incoming,
    unread: Vec<u8>,
}

impl Caller {
    async fn on(node: &str, replicas: &Replicas) -> Self {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(16 << 10).initial_connection_window_size(8 << 20);
        let (sender, connection) = builder.handshake(TokioIo::new(replicas.connect().unwrap())).await.unwrap();
        tokio::spawn(connection);
        Self { sender, token: relay_token(node) }
    }

    async fn ask(&mut self, namespace: &str, name: &str, more: &str) -> Answer {
        let url = format!(
            "https://relay/api/v1/namespaces/{namespace}/configmaps?fieldSelector=metadata.name%3D{name}{more}"
        );
        let request = http::Request::get(url).header("authorization", format!("Bearer {}", self.token));
        let response = self.sender.send_request(request.body(Empty::new()).unwrap()).await.unwrap();
        Answer { code: response.status().as_u16(), body: response.into_body(), unread: Vec::new() }
    }

    async fn watch(&mut self, namespace: &str, name: &str) -> Answer {
        self.ask(namespace, name, "&watch=true").await
    }
}

impl Answer {
    /// `None` at its end, or if it breaks.
    async fn next(&mut self) -> Option<Value> {
        while !self.unread.contains(&b'\n') {
            self.unread.extend(self.body.frame().await?.ok()?.into_data().unwrap());
        }
        let end = self.unread.iter().position(|byte| *byte == b'\n').unwrap();
        Some(serde_json::from_slice(self.unread.drain(..=end).as_slice()).unwrap())
    }

    async fn next_edit(&mut self) -> Value {
        self.next().await.unwrap()["object"]["data"]["edit"].take()
    }
}

fn put(api: &Api, namespace: &str, name: &str, edit: u32, bytes: usize) {
    api.state().put_data(
        "configmaps",
        namespace,
        name,
        json!({"edit": edit.to_string(), "padding": "x".repeat(bytes)}),
    );
}

fn start(memory_limit: u64) -> (Api, Replicas) {
    let api = Api::default();
    put(&api, "shop", "app", 0, 0);
    (api.clone(), Replicas::new(&api, 1, memory_limit))
}

#[tokio::test(start_paused = true)]
async fn nodes_share_one_watch_by_name_and_a_slow_one_holds_up_none_and_skips_to_the_latest() {
    let (api, replicas) = start(1 << 30);
    let mut quick = Caller::on("quick", &replicas).await.watch("shop", "app").await;
    let mut slow = Caller::on("slow", &replicas).await.watch("shop", "app").await;
    let mut stalled = Caller::on("stalled", &replicas).await.watch("shop", "app").await;
    assert_eq!(quick.next_edit().await, "0");
    for edit in 1..=20 {
        put(&api, "shop", "app", edit, 100 << 10);
        assert_eq!(quick.next_edit().await, edit.to_string());
    }
    let mut seen = 1;
    while slow.next_edit().await != "20" {
        seen += 1;
    }
    assert!(seen <= 4 && api.state().open_watches() == 1, "{seen}");
    assert!(api.state().asked.iter().all(|ask| ask.plural != "configmaps" || ask.name.is_some()));

    sleep(40 * SECOND).await;
    assert_eq!(replicas.first().load().watches, 2);
    while stalled.next().await.is_some() {}
    drop((quick, slow));
    sleep(10 * SECOND).await;
    assert_eq!(api.state().open_watches(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_watch_is_open_only_while_the_controllers_own_is_and_never_past_its_time() {
    let (api, replicas) = start(1 << 30);
    let mut node = Caller::on("node1", &replicas).await;
    let mut watch = node.ask("shop", "app", "&watch=true&timeoutSeconds=9999").await;
    watch.next().await;
    let opened = tokio::time::Instant::now();
    assert!(watch.next().await.is_none() && opened.elapsed() <= 90 * SECOND);

    let mut watch = node.watch("shop", "app").await;
    watch.next().await;
    api.state().rule = Some(Box::new(|ask| ask.watch.then_some(Fault::Status(500))));
    api.state().end_watches();
    assert_eq!(watch.next().await.unwrap()["object"]["code"], 503);
    sleep(10 * SECOND).await;
    assert_eq!([node.ask("shop", "app", "").await.code, node.watch("shop", "app").await.code], [200, 503]);
}

#[tokio::test(start_paused = true)]
async fn a_driver_that_holds_what_a_restore_has_undone_is_told_to_list() {
    let (_api, replicas) = start(1 << 30);
    let mut node = Caller::on("node1", &replicas).await;
    for name in ["app", "absent"] {
        let mut watch = node.ask("shop", name, "&watch=true&resourceVersion=9&heldVersion=8").await;
        assert_eq!(watch.next().await.unwrap()["object"]["code"], 410);
    }
}

#[tokio::test(start_paused = true)]
async fn no_namespace_and_no_node_gets_more_than_a_quarter_of_the_budget_and_no_namespace_all_of_a_nodes() {
    let (api, replicas) = start(16 << 20);
    let mut nodes = futures_util::future::join_all(["a", "b", "c"].map(|name| Caller::on(name, &replicas))).await;
    for node in &mut nodes {
        node.ask("shop", "app", "").await;
    }
    let mut held = Vec::new();
    let mut codes = async |node: usize, objects: &[(&str, &str)]| {
        let mut codes = Vec::new();
        for (namespace, name) in objects {
            put(&api, namespace, name, 0, 400 << 10);
            let mut watch = nodes[node].watch(namespace, name).await;
            codes.push(watch.next().await.unwrap()["object"]["code"].as_u64().unwrap_or(200));
            held.push(watch);
            sleep(5 * SECOND).await;
        }
        codes
    };
    assert_eq!(codes(0, &[("large", "a"), ("large", "b"), ("large", "c")]).await, [200, 200, 507]);
    assert_eq!(codes(0, &[("shop", "a"), ("shop", "b"), ("third", "a")]).await, [200, 200, 507]);
    assert_eq!(codes(1, &[("large", "c"), ("large", "d")]).await, [200, 200]);
    assert_eq!(codes(2, &[("large", "e"), ("third", "a")]).await, [507, 200]);

    // An edit that does not fit is an error, and never an older state that looks current.
    put(&api, "large", "a", 1, 900 << 10);
    let refusal = held[0].next().await.unwrap()["object"].take();
    assert!(refusal["code"] == 507 && refusal["message"].to_string().contains("2Mi of this namespace's"), "{refusal}");
    held.clear();
    sleep(10 * SECOND).await;
    assert_eq!(nodes[2].watch("large", "a").await.next_edit().await, "1");
    drop(nodes);
    sleep(100 * SECOND).await;
    assert_eq!(replicas.first().load().budget_used_bytes, 0);
}

#[tokio::test(start_paused = true)]
async fn a_stranger_costs_one_review_for_each_connection_and_no_read() {
    let (api, replicas) = start(1 << 30);
    let stranger = Caller { token: "guess".into(), ..Caller::on("", &replicas).await };
    let ask = async |_| {
        Caller { sender: stranger.sender.clone(), token: stranger.token.clone() }.ask("shop", "app", "").await.code
    };
    assert_eq!(futures_util::future::join_all((0..50).map(ask)).await, [401; 50]);
    sleep(SECOND).await;
    assert!(stranger.sender.is_closed());
    assert_eq!(Vec::from_iter(api.state().asked.iter().map(|ask| ask.plural.clone())), ["tokenreviews"]);

    let silent = Caller::on("", &replicas).await;
    sleep(11 * SECOND).await;
    assert!(silent.sender.is_closed());
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_cancels_its_requests_gets_no_further_review() {
    let (api, replicas) = start(1 << 30);
    api.state().rule = Some(Box::new(|_| Some(Fault::Hang)));
    let mut stranger = Caller { token: "guess".into(), ..Caller::on("", &replicas).await };
    for _ in 0..20 {
        assert!(timeout(SECOND / 10, stranger.ask("shop", "app", "")).await.is_err());
    }
    assert_eq!(api.state().asked.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_driver_leaves_a_replica_that_has_lost_the_api_server() {
    let [(cut_off, first), (_, second)] = [(); 2].map(|()| start(1 << 30));
    let dials = AtomicUsize::new(0);
    let dial: Dial = Box::new(move || {
        let connection = [&first, &second][dials.fetch_add(1, Relaxed)].connect();
        Box::pin(async { Ok((Box::new(connection?) as Box<dyn Io>, Protocol::Http2)) })
    });
    let driver = Client::of_relay("https://controller", dial, OwnToken::Fixed(Token::new(&relay_token("node1"))));
    let reads =
        async || driver.get("/api/v1/namespaces/shop/configmaps?fieldSelector=metadata.name%3Dapp").await.is_ok();
    assert!(reads().await);
    cut_off.state().rule = Some(Box::new(|_| Some(Fault::Status(500))));
    assert_eq!([reads().await, reads().await], [false; 2]);
    sleep(3 * SECOND).await;
    assert_eq!([reads().await, reads().await], [false, true]);
}
