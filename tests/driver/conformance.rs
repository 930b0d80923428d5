//! What the CSI specification requires of the calls that the driver serves, and the kubelet of a plugin.

use std::fs;

use csi_projector::csi::proto::{
    identity_client::IdentityClient,
    node_client::NodeClient,
    registration_client::RegistrationClient,
    volume_capability::{AccessMode, AccessType, BlockVolume, MountVolume, access_mode::Mode},
    *,
};
use nix::sys::signal::Signal;
use serde_json::json;
use tonic::Code;

use crate::fixture::*;

type Edit = fn(&mut NodePublishVolumeRequest);

fn capability(request: &mut NodePublishVolumeRequest) -> &mut VolumeCapability {
    request.volume_capability.as_mut().unwrap()
}

const UNSUPPORTED: [(Edit, &str); 4] = [
    (|request| capability(request).access_type = Some(AccessType::Block(BlockVolume {})), "block access"),
    (
        |request| {
            capability(request).access_type =
                Some(AccessType::Mount(MountVolume { fs_type: "ext4".into(), mount_flags: vec![] }))
        },
        "remove fsType",
    ),
    (
        |request| {
            capability(request).access_type =
                Some(AccessType::Mount(MountVolume { fs_type: "".into(), mount_flags: vec!["suid".into()] }))
        },
        "mount flags",
    ),
    (
        |request| capability(request).access_mode = Some(AccessMode { mode: Mode::MultiNodeMultiWriter.into() }),
        "single-node",
    ),
];

#[tokio::test]
#[ignore = "needs root"]
async fn the_driver_describes_itself() {
    let driver = Driver::new().await;
    let mut identity = IdentityClient::new(driver.channel());
    let info = identity.get_plugin_info(GetPluginInfoRequest {}).await.unwrap().into_inner();
    assert_eq!((&*info.name, &*info.vendor_version), ("projector.csi", env!("CARGO_PKG_VERSION")));
    identity.get_plugin_capabilities(GetPluginCapabilitiesRequest {}).await.unwrap();
    assert_eq!(identity.probe(ProbeRequest {}).await.unwrap().into_inner().ready, Some(true));
    let mut node = NodeClient::new(driver.channel());
    assert_eq!(node.node_get_info(NodeGetInfoRequest {}).await.unwrap().into_inner().node_id, "node1");
    let capabilities =
        node.node_get_capabilities(NodeGetCapabilitiesRequest {}).await.unwrap().into_inner().capabilities;
    let numbers =
        capabilities.iter().flat_map(|each| each.r#type).map(|node_service_capability::Type::Rpc(rpc)| rpc.r#type);
    assert_eq!(numbers.collect::<Vec<_>>(), [2, 4], "GET_VOLUME_STATS and VOLUME_CONDITION");

    let plugin = RegistrationClient::new(connect(driver.registration_socket()))
        .get_info(InfoRequest {})
        .await
        .unwrap()
        .into_inner();
    let endpoint = driver.plugin_dir().join("csi.sock").to_str().unwrap().into();
    assert_eq!(
        plugin,
        PluginInfo { r#type: "CSIPlugin".into(), name: info.name, endpoint, supported_versions: vec!["1.0.0".into()] }
    );
}

#[tokio::test]
#[ignore = "needs root"]
async fn calls_that_are_not_offered_are_unimplemented() {
    let driver = Driver::new().await;
    let mut client = tonic::client::Grpc::new(driver.channel());
    for path in
        ["/csi.v1.KubeletDir/NodeStageVolume", "/csi.v1.KubeletDir/NodeExpandVolume", "/csi.v1.Controller/CreateVolume"]
    {
        client.ready().await.unwrap();
        let codec = tonic_prost::ProstCodec::<(), ()>::default();
        let status = client.unary(tonic::Request::new(()), path.parse().unwrap(), codec).await.unwrap_err();
        assert_eq!(status.code(), Code::Unimplemented, "{path}");
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn missing_and_invalid_fields_are_invalid_arguments() {
    let driver = Driver::new().await;
    let pod = driver.pod("shop", "web");
    let cases: [(Edit, &str); 12] = [
        (|request| request.volume_id.clear(), "volume_id is required"),
        (|request| request.volume_id = "x".repeat(129), "longer than 128"),
        (|request| request.target_path.clear(), "target_path is required"),
        (|request| request.target_path = "relative".into(), "target_path must be"),
        (|request| request.target_path += "/../../other/mount", "target_path must be"),
        (|request| request.target_path = request.target_path.replace("/v/", "/../"), "target_path must be"),
        (|request| request.volume_capability = None, "volume_capability is required"),
        (|request| capability(request).access_type = None, "access_type is required"),
        (|request| capability(request).access_mode = None, "access_mode is required"),
        (|request| request.readonly = false, "set readOnly: true"),
        (|request| drop(request.secrets.insert("password".into(), "hunter2".into())), "nodePublishSecretRef"),
        (|request| drop(request.volume_context.insert("source".into(), "".into())), "did you mean \"sources\""),
    ];
    for (edit, text) in cases {
        let mut request = pod.request("v", app());
        edit(&mut request);
        assert_refused(driver.send(request).await, Code::InvalidArgument, text);
    }
    for (volume_id, target_path, text) in [("", "/path", "volume_id"), ("id", "", "target_path")] {
        let request = NodeUnpublishVolumeRequest { volume_id: volume_id.into(), target_path: target_path.into() };
        assert_refused(
            NodeClient::new(driver.channel()).node_unpublish_volume(request).await,
            Code::InvalidArgument,
            text,
        );
    }
    assert!(driver.traces().is_empty());
}

#[tokio::test]
#[ignore = "needs root"]
async fn unsupported_capabilities_fail_the_precondition() {
    let driver = Driver::new().await;
    let pod = driver.pod("shop", "web");
    for (edit, text) in UNSUPPORTED {
        let mut request = pod.request("v", app());
        edit(&mut request);
        assert_refused(driver.send(request).await, Code::FailedPrecondition, text);
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_second_publish_is_ok_only_with_the_same_path_and_arguments() {
    let mut driver = Driver::new().await;
    let mut pod = driver.usual_pod().await;
    let traces = driver.traces();
    let version = fs::read_link(pod.target("v").join("..data")).unwrap();
    for _before_and_after_a_restart in 0..2 {
        driver.rotate(&mut pod);
        driver.publish(&pod, "v", app()).await.unwrap();
        let others: [Edit; 3] = [
            |request| request.readonly = false,
            |request| request.volume_id += "2",
            |request| drop(request.volume_context.insert("configMap".into(), "other".into())),
        ];
        for edit in others.into_iter().chain(UNSUPPORTED.map(|(edit, _)| edit)) {
            let mut request = pod.request("v", app());
            edit(&mut request);
            assert_refused(driver.send(request).await, Code::AlreadyExists, "other arguments");
        }
        let elsewhere = NodePublishVolumeRequest { volume_id: pod.volume_id("v"), ..pod.request("w", app()) };
        assert_refused(driver.send(elsewhere).await, Code::FailedPrecondition, "already published at");
        driver.restart().await;
    }
    assert_eq!((driver.traces(), fs::read_link(pod.target("v").join("..data")).unwrap()), (traces, version));
}

#[tokio::test]
#[ignore = "needs root"]
async fn equal_calls_at_once_make_one_mount() {
    let driver = Driver::new().await;
    driver.config_map("shop", "app", json!({"key": "one"}));
    let pod = driver.pod("shop", "web");
    futures_util::future::try_join_all((0..10).map(|_| driver.publish(&pod, "v", app()))).await.unwrap();
    assert_eq!(driver.traces().len(), 4, "{:?}", driver.traces());
    futures_util::future::try_join_all((0..10).map(|_| driver.unpublish(&pod, "v"))).await.unwrap();
    driver.leaves_nothing().await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn unpublish_undoes_its_own_volume_alone_and_needs_no_api_server() {
    let driver = Driver::new().await;
    let pod = driver.usual_pod().await;
    driver.api.state().down = true;
    let bystander = driver.root().join("bystander");
    fs::create_dir(&bystander).unwrap();
    for (volume_id, path) in [
        ("another".into(), pod.target("v")),
        (pod.volume_id("v"), pod.target("w")),
        (pod.volume_id("v"), bystander.clone()),
    ] {
        let request = NodeUnpublishVolumeRequest { volume_id, target_path: path.to_str().unwrap().into() };
        NodeClient::new(driver.channel()).node_unpublish_volume(request).await.unwrap();
    }
    assert!(bystander.exists() && pod.read("v/key").is_some());

    let _still_open = fs::File::open(pod.target("v").join("key")).unwrap();
    for _ in 0..2 {
        driver.unpublish(&pod, "v").await.unwrap();
        assert!(driver.traces().is_empty());
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn sigterm_finishes_the_call_in_flight_and_leaves_mounts() {
    let mut driver = Driver::new().await;
    let pod = driver.usual_pod().await;
    let waiting = tokio::spawn(driver.publish(&pod, "late", json!({"configMap": "late"})));
    driver.watches(2).await;
    driver.signal(Signal::SIGTERM);
    driver.logs("stopping").await;
    driver.config_map("shop", "late", json!({"key": "here"}));
    waiting.await.unwrap().unwrap();
    assert!(driver.exit().await.success());
    assert_eq!((pod.read("v/key").unwrap(), pod.read("late/key").unwrap()), ("one".into(), "here".into()));
    assert!(!driver.registration_socket().exists());

    // No publish follows: the record and the stored token are enough.
    driver.config_map("shop", "app", json!({"key": "two"}));
    driver.start().await;
    pod.sees("v/key", "two").await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn sigterm_does_not_wait_for_an_object_that_is_missing() {
    let mut driver = Driver::with(&["--publish-wait=100s"]).await;
    let waiting = tokio::spawn(driver.publish(&driver.pod("shop", "web"), "v", app()));
    driver.watches(1).await;
    driver.signal(Signal::SIGTERM);
    assert!(driver.exit().await.success());
    assert_refused(waiting.await.unwrap(), Code::Aborted, "the driver is restarting");
    assert_eq!(driver.traces(), [] as [std::path::PathBuf; 0]);
}

#[tokio::test]
#[ignore = "needs root"]
async fn reload_and_git_are_off_until_they_are_turned_on() {
    let driver = Driver::new().await;
    let pod = driver.pod("shop", "web");
    let reload = json!({"configMap": "app", "reload": "signal: {container: app}"});
    assert_refused(driver.publish(&pod, "v", reload).await, Code::FailedPrecondition, "reload.enabled");
    let git = json!({"sources": "- gitRepo: {repository: 'http://127.0.0.1:1/app.git'}"});
    assert_refused(driver.publish(&pod, "v", git).await, Code::PermissionDenied, "git.allow");
}
