//! The real binary, between a gRPC client and the fake API server.

use std::{
    fmt::Debug,
    fs,
    ops::Deref,
    path::PathBuf,
    process::{Child, Command, ExitStatus},
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use csi_projector::{
    cluster::Protocol,
    csi::proto::{NodePublishVolumeRequest, NodeUnpublishVolumeRequest, node_client::NodeClient},
};
use nix::{sys::signal, unistd::Pid};
use rustix::process::{Resource, Rlimit, prlimit};
use serde_json::{Value, json};
use tokio::{net::TcpListener, time::sleep};
use tonic::{Code, Status, transport::Channel};

use crate::{
    api::{Api, DRIVER_TOKEN},
    git_server::tls_offering,
    node::{KubeletDir, Pod, children},
    publish_request,
};

pub use crate::publish_request::TOKENS;

/// Waits for `look` to give `Ok`, and panics with its last error if that takes far too long.
pub async fn eventually<T, E: Debug>(what: &str, mut look: impl FnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    loop {
        match look() {
            Ok(value) => return value,
            Err(error) if start.elapsed() > Duration::from_secs(60) => panic!("gave up waiting for {what}: {error:?}"),
            Err(_) => sleep(Duration::from_millis(3)).await,
        }
    }
}

/// For [`eventually`]: `Ok` if the value passes.
pub fn when<T>(value: T, passes: impl FnOnce(&T) -> bool) -> Result<T, T> {
    if passes(&value) { Ok(value) } else { Err(value) }
}

#[track_caller]
pub fn assert_refused<T: Debug>(outcome: Result<T, Status>, code: Code, text: &str) {
    let status = outcome.unwrap_err();
    assert!(status.code() == code && status.message().contains(text), "wanted {code:?} with {text:?}, got {status:?}");
    assert!(status.details().is_empty());
}

impl Pod {
    pub fn request(&self, volume: &str, attributes: Value) -> NodePublishVolumeRequest {
        publish_request::request(self.volume_id(volume), &self.target(volume), attributes, &self.token)
    }

    pub async fn sees(&self, path: &str, content: &str) {
        eventually(&format!("{path} to be {content:?}"), || {
            when(self.read(path), |now| now.as_deref() == Some(content))
        })
        .await;
    }

    pub async fn has(&self, volume: &str, files: Value) {
        eventually(&format!("{volume} to hold {files}"), || when(self.files(volume), |now| *now == files)).await;
    }
}

pub struct Driver {
    node: KubeletDir,
    pub flags: Vec<String>,
    process: Option<Child>,
}

impl Deref for Driver {
    type Target = KubeletDir;

    fn deref(&self) -> &KubeletDir {
        &self.node
    }
}

impl Driver {
    /// For tests that expect a publish to wait in vain.
    pub async fn impatient() -> Self {
        Self::with(&["--publish-wait=3s"]).await
    }

    pub async fn new() -> Self {
        Self::with(&[]).await
    }

    pub async fn with(flags: &[&str]) -> Self {
        Self::speaking(&["h2", "http/1.1"], flags).await
    }

    /// With an API server that offers these protocols.
    pub async fn speaking(protocols: &[&str], flags: &[&str]) -> Self {
        let node = KubeletDir::new();
        let (port, certificate) = listen(node.api.clone(), protocols).await;
        fs::write(node.root().join("ca.crt"), &certificate).unwrap();
        let mut flags: Vec<_> = flags.iter().map(|flag| flag.to_string()).collect();
        if flags.iter().any(|flag| flag == "--rollouts") {
            flags.extend(stand_in_for_the_controller(&node, port, &certificate));
        }
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "it",
            "clusters": [{"name": "it", "cluster": {"server": format!("https://127.0.0.1:{port}"), "certificate-authority": "ca.crt"}}],
            "users": [{"name": "it", "user": {"token": DRIVER_TOKEN}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        });
        fs::write(node.root().join("kubeconfig"), config.to_string()).unwrap();
        let mut driver = Self { node, flags, process: None };
        driver.start().await;
        driver
    }

    pub async fn start(&mut self) {
        assert!(self.process.is_none());
        let _ = fs::remove_file(self.registration_socket());
        let mut command = Command::new(env!("CARGO_BIN_EXE_csi-projector"));
        command
            .args(["serve", "--node-name=node1", "--log-level=debug", "--kubelet-root"])
            .arg(self.root())
            .args(&self.flags);
        if !self.flags.iter().any(|flag| flag.starts_with("--reconnect-rate") || flag.starts_with("--daemon-set")) {
            command.arg("--reconnect-rate=1000");
        }
        command
            .env_clear()
            .env("KUBECONFIG", self.root().join("kubeconfig"))
            .env("CSI_PROJECTOR_FAIL_POINT", self.root().join("fail-point"));
        let log = fs::File::options().create(true).append(true).open(self.root().join("log")).unwrap();
        self.process = Some(command.stderr(log).spawn().unwrap());
        eventually("the driver to listen", || std::os::unix::net::UnixStream::connect(self.registration_socket()))
            .await;
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    /// The one that runs a slow template. It has used more CPU time than one that only starts and waits.
    pub fn busy_child(&self) -> Option<Pid> {
        let ticks = |pid: &Pid| fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.split(' ').nth(13)?.parse().ok();
        self.child_processes().into_iter().find(|pid| ticks(pid) >= Some(5))
    }

    pub fn child_processes(&self) -> Vec<Pid> {
        let is_child = |process: &PathBuf| {
            let status = fs::read_to_string(process.join("status")).unwrap_or_default();
            status.contains(&format!("PPid:\t{}\n", self.pid())) && !status.contains("(zombie)")
        };
        let pid = |process: PathBuf| process.file_name()?.to_str()?.parse().ok().map(Pid::from_raw);
        children("/proc".as_ref()).into_iter().filter(is_child).filter_map(pid).collect()
    }

    pub fn signal(&self, signal: signal::Signal) {
        signal::kill(Pid::from_raw(self.pid().try_into().unwrap()), signal).unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        let status =
            eventually("the driver to exit", || self.process.as_mut().unwrap().try_wait().unwrap().ok_or(())).await;
        self.process = None;
        status
    }

    /// What it had sent and the API server has not read yet is dropped, so that it is not taken for the next driver's.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
            self.api.state().cut_connections();
        }
    }

    pub async fn restart(&mut self) {
        self.kill();
        self.start().await;
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.root().join("log")).unwrap()
    }

    pub async fn logs(&self, text: &str) {
        eventually(&format!("a log line with {text:?}"), || self.log().find(text).ok_or(())).await;
    }

    /// Waits for an event with this reason and text.
    pub async fn event(&self, reason: &str, text: &str) {
        let fits = |event: &Value| event["reason"] == reason && event["message"].as_str().unwrap().contains(text);
        eventually(&format!("{reason} with {text:?}"), || {
            when(self.api.state().events.clone(), |events| events.iter().any(fits))
        })
        .await;
    }

    /// What `status` says of the volume.
    pub fn state(&self, pod: &Pod, volume: &str) -> String {
        let socket = std::os::unix::net::UnixStream::connect(self.plugin_dir().join("status.sock")).unwrap();
        let reports: Vec<Value> = serde_json::from_reader(socket).unwrap();
        let report = reports.iter().find(|report| report["podUid"] == pod.uid && report["volume"] == volume);
        report.unwrap()["state"].as_str().unwrap().into()
    }

    pub async fn reaches(&self, pod: &Pod, volume: &str, state: &str) {
        eventually(&format!("the state {state}"), || when(self.state(pod, volume), |now| now == state)).await;
    }

    /// Waits until the pod's condition has this reason and text. Gives the versions that it is about.
    pub async fn condition(&self, pod: &Pod, reason: &str, text: &str) -> String {
        let fits = |[current, _]: &[Value; 2]| {
            current["reason"] == reason && current["message"].as_str().unwrap().contains(text)
        };
        let conditions = || when(self.conditions(pod, ["Current", "Versions"]), fits);
        let [current, versions] = eventually(&format!("{reason} with {text:?}"), conditions).await;
        assert_eq!(current["status"] == "True", reason == "Current");
        versions["message"].as_str().unwrap().into()
    }

    /// As they are at one moment. One that the pod lacks is null.
    pub fn conditions<const N: usize>(&self, pod: &Pod, names: [&str; N]) -> [Value; N] {
        let pod = self.stored(pod);
        names.map(|name| {
            let mut all = pod["status"]["conditions"].as_array().into_iter().flatten();
            all.find(|each| each["type"] == format!("projector.csi/{name}")).cloned().unwrap_or_default()
        })
    }

    /// Makes the driver fail as soon as it takes more memory than this.
    pub fn cap_memory(&self, bytes: u64) {
        let pid = rustix::process::Pid::from_raw(self.pid().try_into().unwrap());
        prlimit(pid, Resource::Data, Rlimit { current: Some(bytes), maximum: Some(bytes) }).unwrap();
    }

    /// Shows that the volume of [`Self::usual_pod`] follows an edit, and that a new one can come and go.
    pub async fn serves(&self, bystander: &Pod) {
        let value = fastrand::u64(..).to_string();
        self.config_map("shop", "app", json!({"key": value}));
        bystander.sees("v/key", &value).await;
        self.publish(bystander, "new", app()).await.unwrap();
        self.unpublish(bystander, "new").await.unwrap();
    }

    pub async fn watches(&self, count: usize) {
        eventually(&format!("{count} watches"), || when(self.api.state().open_watches(), |now| *now == count)).await;
    }

    pub async fn leaves_nothing(&self) {
        eventually("every volume to go", || when(self.traces(), Vec::is_empty)).await;
        self.watches(0).await;
    }

    /// Arms the fail point: `action` happens at the step with this number, counted from 0 and from now.
    pub fn arm(&self, action: &str, step: u32) {
        self.disarm();
        fs::write(self.root().join("fail-point"), format!("{action} {step}")).unwrap();
    }

    /// Also lets a held step go on.
    pub fn disarm(&self) {
        for name in ["fail-point", "fail-point.hit"] {
            let _ = fs::remove_file(self.root().join(name));
        }
    }

    pub fn was_hit(&self) -> bool {
        self.root().join("fail-point.hit").exists()
    }

    pub async fn hit(&self) {
        eventually("the fail point", || when(self.was_hit(), |hit| *hit)).await;
    }

    /// Restarts the driver while the API server is down, so that it must make do with what is on the node.
    pub async fn restart_alone(&mut self, check: impl FnOnce()) {
        self.api.state().down = true;
        self.restart().await;
        check();
        self.api.state().down = false;
    }

    /// Waits until the crash guard has let every volume go, so that the next death counts against none.
    pub async fn recovers(&self) {
        let is_count = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "deaths");
        eventually("every volume to recover", || when(self.traces(), |traces| !traces.iter().any(is_count))).await;
    }

    /// How many requests the API server has had for this kind of object.
    pub fn asked(&self, plural: &str) -> usize {
        self.api.state().asked.iter().filter(|ask| ask.plural == plural).count()
    }

    pub fn registration_socket(&self) -> PathBuf {
        self.root().join("plugins_registry/projector.csi@registration.sock")
    }

    pub fn channel(&self) -> Channel {
        connect(self.plugin_dir().join("csi.sock"))
    }

    pub fn send(&self, request: NodePublishVolumeRequest) -> impl Future<Output = Result<(), Status>> + use<> {
        let mut client = NodeClient::new(self.channel());
        async move { client.node_publish_volume(request).await.map(drop) }
    }

    pub fn publish(
        &self,
        pod: &Pod,
        volume: &str,
        attributes: Value,
    ) -> impl Future<Output = Result<(), Status>> + use<> {
        self.send(pod.request(volume, attributes))
    }

    pub async fn unpublish(&self, pod: &Pod, volume: &str) -> Result<(), Status> {
        let request = NodeUnpublishVolumeRequest {
            volume_id: pod.volume_id(volume),
            target_path: pod.target(volume).to_str().unwrap().into(),
        };
        NodeClient::new(self.channel()).node_unpublish_volume(request).await.map(drop)
    }

    /// A pod in `shop` whose volume `v` holds the ConfigMap `app`, in which `key` is `one`.
    pub async fn usual_pod(&self) -> Pod {
        self.config_map("shop", "app", json!({"key": "one"}));
        let pod = self.pod("shop", "web");
        self.publish(&pod, "v", app()).await.unwrap();
        pod
    }
}

/// Goes through the steps of an operation, with a fault at each in turn, until one round meets no fault.
pub struct Faults {
    action: &'static str,
    at_least: u32,
    next_step: u32,
    was_hit: bool,
}

impl Faults {
    /// The operation must have more than `at_least` steps.
    pub fn new(action: &'static str, at_least: u32) -> Self {
        Self { action, at_least, next_step: 0, was_hit: true }
    }

    /// Arms the next step, and names the round. `None` after a round that met no fault.
    pub fn arm(&mut self, driver: &Driver) -> Option<String> {
        if !self.was_hit {
            assert!(self.next_step > self.at_least + 1, "only {} steps", self.next_step - 1);
            return None;
        }
        driver.arm(self.action, self.next_step);
        self.next_step += 1;
        Some(format!("{} at step {}", self.action, self.next_step - 1))
    }

    /// Waits for the fault or for `is_done`, and returns whether it was the fault.
    pub async fn wait(&mut self, driver: &Driver, is_done: impl Fn() -> bool) -> bool {
        eventually("the step or the end", || when(driver.was_hit() || is_done(), |done| *done)).await;
        self.was_hit = driver.was_hit();
        self.was_hit
    }
}

/// The attributes of [`Driver::usual_pod`].
pub fn app() -> Value {
    json!({"configMap": "app"})
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.kill();
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("the driver's last lines:\n{}", &log[log.floor_char_boundary(log.len().saturating_sub(4000))..]);
        } else {
            assert!(["panicked", "eyJ9", DRIVER_TOKEN, "hunter2"].iter().all(|text| !log.contains(text)), "{log}");
        }
    }
}

pub fn connect(socket: PathBuf) -> Channel {
    Channel::from_static("http://localhost").connect_with_connector_lazy(tower::service_fn(move |_| {
        let socket = socket.clone();
        async move { tokio::net::UnixStream::connect(socket).await.map(hyper_util::rt::TokioIo::new) }
    }))
}

/// Has the API server's port found and trusted as the controller's. Gives the driver's flags for that.
fn stand_in_for_the_controller(node: &KubeletDir, port: u16, certificate: &str) -> [String; 2] {
    let slice = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": "controller"}},
        "endpoints": [{"addresses": ["127.0.0.1"]}], "ports": [{"name": "relay", "port": port}],
    });
    let webhooks = json!({"webhooks": [{"clientConfig": {"caBundle": STANDARD.encode(certificate)}}]});
    let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/controller";
    node.api.state().put("endpointslices", "system", "controller", slice);
    node.api.state().answers.insert(path.into(), webhooks.to_string());
    let token = node.root().join("token");
    fs::write(&token, DRIVER_TOKEN).unwrap();
    ["--controller=system/controller".into(), format!("--controller-token={}", token.display())]
}

async fn listen(api: Api, protocols: &[&str]) -> (u16, String) {
    let (certificate, tls) = tls_offering(protocols);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            tcp.set_nodelay(true).unwrap();
            let api = api.clone();
            let accepting = tls.accept(tcp);
            let cuts = api.state().cuts();
            tokio::spawn(async move {
                let Ok(stream) = accepting.await else { return };
                let was_cut = api.state().cuts() != cuts;
                if !was_cut {
                    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                    api.serve(stream, if is_http2 { Protocol::Http2 } else { Protocol::Http1 }).await;
                }
            });
        }
    });
    (port, certificate)
}
