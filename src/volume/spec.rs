//! Parses a volume's attributes without holding up other volumes.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::context::Context;
use crate::{
    model::Pod,
    projection::{Attributes, Spec, SpecError},
    task::blocking,
};

/// Longer attributes are parsed off the async thread.
const PARSE_INLINE: usize = 8 << 10;

/// A publish is parsed before its namespace is known, so these permits are the node's.
static PERMITS: Semaphore = Semaphore::const_new(2);

/// Without the pod, `from` is not followed.
pub(super) async fn parse(
    context: &Arc<Context>,
    pod: Option<&Arc<Pod>>,
    attributes: &Attributes,
) -> Result<Arc<Spec>, SpecError> {
    let built_in = pod.zip(attributes.get("from")).and_then(|(pod, volume)| pod.built_in(volume.trim()));
    let texts = attributes.values().chain(built_in.map(|volume| &volume.sources));
    if texts.map(String::len).sum::<usize>() <= PARSE_INLINE {
        return Spec::parse_for(pod.map(Arc::as_ref), attributes, &context.options.limits).map(Arc::new);
    }
    let permit = PERMITS.acquire().await;
    let context = context.clone();
    let attributes = attributes.clone();
    let pod = pod.cloned();
    blocking(move || {
        let _permit = permit;
        Spec::parse_for(pod.as_deref(), &attributes, &context.options.limits).map(Arc::new)
    })
    .await
}
