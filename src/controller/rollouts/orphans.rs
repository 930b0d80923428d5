//! Deletes the copies of workloads that have gone. Kubernetes does that only for those in the workload's own namespace.

use std::time::Duration;

use serde::{Deserialize, de::IgnoredAny};
use tokio::time::sleep;

use super::{Context, copies::only_if, requests::Failure};
use crate::{
    model::{Kind, Metadata, names},
    rollout::{CopyLocation, WORKLOAD_LABEL},
    task::Wakeup,
};

/// The garbage collector goes first, and many workloads may be deleted together.
const PAUSE: Duration = Duration::from_secs(10);

/// Once at the start, and again after a record is deleted. `is_known` takes a copy's [`WORKLOAD_LABEL`].
pub(super) async fn collect(context: &Context, record_deleted: &Wakeup, is_known: impl Fn(&str) -> bool) {
    loop {
        sleep(PAUSE).await;
        match sweep(context, &is_known).await {
            Ok(()) => record_deleted.woken().await,
            Err(failure) => tracing::warn!(%failure, "cannot collect the orphaned copies; trying again"),
        }
    }
}

async fn sweep(context: &Context, is_known: impl Fn(&str) -> bool) -> Result<(), Failure> {
    #[derive(Deserialize)]
    struct Item {
        metadata: Metadata,
    }
    let served = &context.options.namespaces.only;
    let namespaces =
        served.iter().chain([&context.options.namespace]).map(|namespace| format!("/namespaces/{namespace}"));
    let scopes: Vec<_> = if served.is_empty() { vec![String::new()] } else { namespaces.collect() };
    for (scope, kind) in scopes.iter().flat_map(|scope| [(scope, Kind::ConfigMap), (scope, Kind::Secret)]) {
        let labels = format!("{}={},{WORKLOAD_LABEL}", names::COPY, context.driver());
        let items: Vec<Item> =
            context.requests.list_metadata(&format!("/api/v1{scope}/{}", kind.plural()), &labels).await?;
        for Item { metadata } in items {
            if !metadata.labels.get(WORKLOAD_LABEL).is_some_and(|label| is_known(label)) {
                let path = format!("{}/{}", CopyLocation { kind, namespace: metadata.namespace }.path(), metadata.name);
                // One that is refused is not a copy, whatever its labels say.
                let outcome = context.requests.send::<IgnoredAny>("", "DELETE", &path, only_if(&metadata.uid)).await;
                if let Err(failure @ Failure::Other(_)) = outcome {
                    return Err(failure);
                }
            }
        }
    }
    Ok(())
}
