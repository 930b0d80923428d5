//! CSI's Node service.

use std::time::Instant;

use tonic::{Request, Response, Result};

use super::{
    proto::{self, node_server},
    request,
};
use crate::{
    metrics::METRICS,
    volume::{Outcome, Volumes},
};

pub(super) struct Node(pub Volumes);

#[tonic::async_trait]
impl node_server::Node for Node {
    async fn node_publish_volume(
        &self,
        call: Request<proto::NodePublishVolumeRequest>,
    ) -> Result<Response<proto::NodePublishVolumeResponse>> {
        let (start, target_path) = (Instant::now(), call.get_ref().target_path.clone());
        let outcome = match request::publish(&self.0, call.into_inner()) {
            Ok((target, request)) => self.0.publish(target, request).await.map_err(Into::into),
            Err(status) => Err(status),
        };
        METRICS.count_publish(
            outcome.as_ref().map_or_else(|status| format!("{:?}", status.code()), |done| format!("{done:?}")),
        );
        if outcome.inspect_err(|status| tracing::warn!(target_path, error = status.message(), "cannot publish"))?
            == Outcome::Published
        {
            METRICS.publish_duration.observe(start.elapsed().as_secs_f64());
        }
        Ok(proto::NodePublishVolumeResponse {}.into())
    }

    async fn node_unpublish_volume(
        &self,
        call: Request<proto::NodeUnpublishVolumeRequest>,
    ) -> Result<Response<proto::NodeUnpublishVolumeResponse>> {
        let proto::NodeUnpublishVolumeRequest { volume_id, target_path } = call.into_inner();
        request::require(&volume_id, "target_path", &target_path)?;
        // At a path that is not the kubelet's, nothing can have been published, so nothing is to be undone.
        if let Some(target) = self.0.target(&target_path) {
            let unpublished = self.0.unpublish(target, volume_id).await;
            unpublished.inspect_err(|error| tracing::warn!(target_path, %error, "cannot unpublish"))?;
        }
        Ok(proto::NodeUnpublishVolumeResponse {}.into())
    }

    async fn node_get_capabilities(
        &self,
        _: Request<proto::NodeGetCapabilitiesRequest>,
    ) -> Result<Response<proto::NodeGetCapabilitiesResponse>> {
        Ok(proto::NodeGetCapabilitiesResponse { capabilities: Vec::new() }.into())
    }

    async fn node_get_info(
        &self,
        _: Request<proto::NodeGetInfoRequest>,
    ) -> Result<Response<proto::NodeGetInfoResponse>> {
        Ok(proto::NodeGetInfoResponse { node_id: self.0.options().input.node_name.clone() }.into())
    }
}
