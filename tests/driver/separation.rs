//! Promises 1 and 5: volumes share no mutable state, and equal names never collide.

use futures_util::future::try_join_all;
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
#[ignore = "needs root"]
async fn parallel_volumes_of_one_name_each_get_their_own_content() {
    let driver = Driver::new().await;
    let pods: Vec<_> = (0..200).map(|i| driver.pod("shop", &format!("p{i}"))).collect();
    pods.iter().for_each(|pod| driver.config_map("shop", &pod.name, json!({"key": pod.name})));
    try_join_all(pods.iter().map(|pod| driver.publish(pod, "files", json!({"configMap": pod.name})))).await.unwrap();
    for pod in &pods {
        assert_eq!(pod.files("files"), json!({"key": pod.name}));
    }
    // More watches than one connection carries.
    driver.watches(200).await;
    assert!((3..=4).contains(&driver.api.state().connections));
    try_join_all(pods.iter().map(|pod| driver.unpublish(pod, "files"))).await.unwrap();
    driver.leaves_nothing().await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn equal_names_in_two_namespaces_and_two_kinds_stay_apart() {
    // As the driver, so that not even the identity tells the namespaces apart.
    let driver = Driver::with(&["--trusted-config-maps=*", "--trusted-secrets=shop,bank"]).await;
    let pods = ["shop", "bank"].map(|namespace| driver.pod(namespace, "web"));
    for round in ["first", "second"] {
        for pod in &pods {
            driver.config_map(&pod.namespace, "same", json!({"key": format!("{round} {} map", pod.namespace)}));
            driver.secret(&pod.namespace, "same", json!({"key": format!("{round} {} secret", pod.namespace)}));
            driver.publish(pod, "map", json!({"configMap": "same"})).await.unwrap();
            driver.publish(pod, "secret", json!({"secret": "same"})).await.unwrap();
        }
        for (pod, kind) in pods.iter().flat_map(|pod| [(pod, "map"), (pod, "secret")]) {
            pod.sees(&format!("{kind}/key"), &format!("{round} {} {kind}", pod.namespace)).await;
        }
    }
    driver.watches(4).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn unmounting_one_volume_of_an_object_leaves_the_other() {
    let mut driver = Driver::new().await;
    let pod = driver.usual_pod().await;
    driver.publish(&pod, "w", app()).await.unwrap();
    driver.watches(1).await;
    driver.unpublish(&pod, "v").await.unwrap();
    driver.config_map("shop", "app", json!({"key": "two"}));
    pod.sees("w/key", "two").await;
    driver.restart().await;
    driver.config_map("shop", "app", json!({"key": "three"}));
    pod.sees("w/key", "three").await;
}
