//! The API server, the driver's socket and the driver's process, as the node reaches them.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use csi_projector::csi::proto::{NodeGetInfoRequest, NodeUnpublishVolumeRequest, node_client::NodeClient};
use futures_util::{StreamExt, TryFutureExt, stream};
use jiff::Timestamp;
use nix::{time::ClockId, unistd::Pid};
use serde_json::{Value, json};
use tokio::{net::UnixStream, runtime::Runtime};
use tonic::transport::Channel;

use crate::{
    publish_request,
    support::{self, DRIVER, eventually, kubelet_root, names_in, when},
};

pub const NAMESPACE: &str = "/api/v1/namespaces/default";
/// How many calls are under way when many are to be made.
const AT_ONCE: usize = 16;

pub struct Bench {
    pub runtime: Runtime,
    pub client: kube::Client,
    channel: Channel,
}

pub struct Pod {
    uid: String,
    pub token: String,
}

/// Ten keys of `size` bytes each, of which `k0` starts with `stamp`.
pub fn data(stamp: &str, size: usize) -> Value {
    let value = |start: &str| format!("{start} {}", "x".repeat(size - start.len() - 1));
    (0..10).map(|i| (format!("k{i}"), value(if i == 0 { stamp } else { "" }))).collect()
}

pub async fn send(client: kube::Client, method: &str, path: String, body: Vec<u8>) -> String {
    let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let request = http::Request::builder().method(method).uri(&path).header("content-type", kind).body(body);
    client.request_text(request.unwrap()).await.unwrap_or_else(|error| panic!("{method} {path}: {error}"))
}

pub fn connect(socket: PathBuf) -> Channel {
    let dial = move |_| UnixStream::connect(socket.clone()).map_ok(hyper_util::rt::TokioIo::new);
    Channel::from_static("http://localhost").connect_with_connector_lazy(tower::service_fn(dial))
}

fn path_of(object: &Value) -> String {
    format!("{NAMESPACE}/{}s", object["kind"].as_str().unwrap().to_lowercase())
}

impl Bench {
    /// Lets the `default` account read the namespace.
    pub fn new() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (client, channel) = runtime.block_on(async {
            let socket = format!("{}/plugins/{DRIVER}/csi.sock", kubelet_root());
            (kube::Client::try_default().await.unwrap(), connect(socket.into()))
        });
        let node = Self { runtime, client, channel };
        for object in support::grant("default") {
            let path = format!(
                "/apis/rbac.authorization.k8s.io/v1/namespaces/default/{}s",
                object["kind"].as_str().unwrap().to_lowercase()
            );
            node.call("POST", path, &object);
        }
        node
    }

    pub fn call(&self, method: &str, path: String, body: &Value) -> Value {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
        serde_json::from_str(&self.runtime.block_on(send(self.client.clone(), method, path, body))).unwrap_or_default()
    }

    pub fn get(&self, path: &str) -> Value {
        self.call("GET", format!("{NAMESPACE}/{path}"), &Value::Null)
    }

    pub fn at_once<T>(&self, calls: impl Iterator<Item = impl Future<Output = T>>) -> Vec<T> {
        self.runtime.block_on(stream::iter(calls).buffered(AT_ONCE).collect())
    }

    pub fn create(&self, objects: &[Value]) {
        self.at_once(
            objects.iter().map(|object| send(self.client.clone(), "POST", path_of(object), object.to_string().into())),
        );
    }

    /// Replaces the object. The request is ready to go, so that awaiting it times the write alone.
    pub fn write(&self, object: &Value) -> impl Future<Output = String> + use<> {
        let path = format!("{}/{}", path_of(object), object["metadata"]["name"].as_str().unwrap());
        send(
            self.client.clone(),
            if object["kind"] == "Pod" { "PATCH" } else { "PUT" },
            path,
            object.to_string().into(),
        )
    }

    /// Creates the pods, and waits until they run.
    pub fn start(&self, pods: &[Value]) -> Vec<Pod> {
        self.create(pods);
        let running = |pod: &Value| {
            let path = format!("pods/{}", pod["metadata"]["name"].as_str().unwrap());
            let pod = eventually("a pod", || when(self.get(&path), |pod| pod["status"]["phase"] == "Running"));
            let bound = json!({"kind": "Pod", "apiVersion": "v1", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]});
            let answer = self.call(
                "POST",
                format!("{NAMESPACE}/serviceaccounts/{}/token", pod["spec"]["serviceAccountName"].as_str().unwrap()),
                &json!({"spec": {"boundObjectRef": bound}}),
            );
            Pod {
                uid: bound["uid"].as_str().unwrap().into(),
                token: answer["status"]["token"].as_str().unwrap().into(),
            }
        };
        let pods = pods.iter().map(running).collect();
        // The kubelet has a little more to do for a pod after it starts.
        std::thread::sleep(Duration::from_secs(3));
        pods
    }

    pub fn delete_pods(&self) {
        // No kubelet would finish those on nodes that do not exist.
        let elsewhere = "fieldSelector=spec.nodeName!%3Dnode1&gracePeriodSeconds=0";
        eventually("the stand-ins to go", || {
            let _ = support::try_kubectl(&["delete", "--raw", &format!("{NAMESPACE}/pods?{elsewhere}")], "");
            when(self.get(&format!("pods?{elsewhere}&limit=1"))["items"].take(), |left| left[0].is_null())
        });
        self.call("DELETE", format!("{NAMESPACE}/pods"), &Value::Null);
        let own = self.call("GET", "/api/v1/namespaces/csi-projector/pods".into(), &Value::Null);
        let left = || names_in(format!("{}/pods", kubelet_root()).as_ref()).len();
        eventually("the pods to go", || when(left(), |left| *left == own["items"].as_array().unwrap().len()));
    }

    /// Calls the driver as the kubelet would, and gives the time that the call took.
    pub fn publish(&self, pod: &Pod, volume: &str, attributes: Value) -> impl Future<Output = Duration> + use<> {
        let target = pod.ours(volume);
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        let request = publish_request::request(format!("{}-{volume}", pod.uid), &target, attributes, &pod.token);
        let mut client = NodeClient::new(self.channel.clone());
        async move {
            let start = Instant::now();
            client.node_publish_volume(request).await.unwrap();
            start.elapsed()
        }
    }

    /// A call for which the driver does next to nothing.
    pub async fn get_info(&self) {
        NodeClient::new(self.channel.clone()).node_get_info(NodeGetInfoRequest {}).await.unwrap();
    }

    pub async fn unpublish(&self, pod: &Pod, volume: &str) {
        let target = pod.ours(volume);
        let request = NodeUnpublishVolumeRequest {
            volume_id: format!("{}-{volume}", pod.uid),
            target_path: target.to_str().unwrap().into(),
        };
        NodeClient::new(self.channel.clone()).node_unpublish_volume(request).await.unwrap();
        fs::remove_dir(target.parent().unwrap()).unwrap();
    }
}

impl Pod {
    pub fn without_token(pod: &Value) -> Self {
        Self { uid: pod["metadata"]["uid"].as_str().unwrap().into(), token: String::new() }
    }

    pub fn ours(&self, volume: &str) -> PathBuf {
        format!("{}/pods/{}/volumes/kubernetes.io~csi/{volume}/mount", kubelet_root(), self.uid).into()
    }

    pub fn built_in(&self, volume: &str) -> PathBuf {
        format!("{}/pods/{}/volumes/kubernetes.io~projected/{volume}", kubelet_root(), self.uid).into()
    }
}

/// The driver's directory in `/proc`.
pub fn process() -> PathBuf {
    format!("/proc/{}", eventually("the driver", || support::driver_in("/proc".as_ref()).ok_or(()))).into()
}

pub fn resident_mib() -> f64 {
    support::resident_kib(&process()) as f64 / 1024.0
}

/// The part of that which is its own, and not the binary's pages in the page cache.
pub fn private_mib() -> f64 {
    support::kib_in_status(&process(), "RssAnon:") as f64 / 1024.0
}

pub fn pid() -> Pid {
    Pid::from_raw(process().file_name().unwrap().to_str().unwrap().parse().unwrap())
}

/// It shows all the CPU time that the driver has used, with that of threads which have ended.
pub fn cpu_clock() -> ClockId {
    ClockId::pid_cpu_clock_id(pid()).unwrap()
}

pub fn cpu_time() -> Duration {
    cpu_clock().now().unwrap().into()
}

/// The audit log's entries for drivers' requests. A watch has one for its start and one for its end.
pub fn driver_requests(since: Timestamp) -> Vec<Value> {
    let logs = PathBuf::from(std::env::var("CLUSTER_DIR").unwrap()).join("logs");
    let is_recent =
        |entry: &Value| entry["requestReceivedTimestamp"].as_str().unwrap().parse::<Timestamp>().unwrap() >= since;
    let mut requests = Vec::new();
    // The server starts a new file when one is large.
    for name in names_in(&logs).into_iter().filter(|name| name.starts_with("audit")) {
        let log = fs::read_to_string(logs.join(name)).unwrap();
        let ours = log.lines().filter(|line| line.contains("\"userAgent\":\"csi-projector/"));
        requests.extend(ours.flat_map(serde_json::from_str).filter(is_recent));
    }
    requests
}

/// Keeps the controller manager from deleting pods whose nodes do not exist, and the webhook from checking each.
pub struct PausedControllers;

impl PausedControllers {
    pub fn new() -> Self {
        Self::signal("-STOP");
        support::kubectl(&["label", "namespace/default", "projector.csi/check=false"]);
        Self
    }

    fn signal(signal: &str) {
        support::cluster(&["run", "kill", signal, fs::read_to_string("/run/controllers.pid").unwrap().trim()]);
    }
}

impl Drop for PausedControllers {
    fn drop(&mut self) {
        let _ = support::try_kubectl(&["label", "namespace/default", "projector.csi/check-"], "");
        Self::signal("-CONT");
    }
}
