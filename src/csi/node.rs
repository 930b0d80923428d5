//! CSI's Node service.

use tonic::{Request, Response, Result};

use super::{
    proto::{self, node_server},
    request,
};
use crate::volume::Volumes;

pub(super) struct Node(pub Volumes);

#[tonic::async_trait]
impl node_server::Node for Node {
    async fn node_publish_volume(
        &self,
        call: Request<proto::NodePublishVolumeRequest>,
    ) -> Result<Response<proto::NodePublishVolumeResponse>> {
        let (target, request) = request::publish(&self.0, call.into_inner())?;
        let published = self.0.publish(target.clone(), request).await;
        published.inspect_err(
            |error| tracing::warn!(pod_uid = target.pod_uid(), name = target.volume(), %error, "cannot publish"),
        )?;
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
