//! CSI's Node service.

use std::time::Instant;

use tonic::{Request, Response, Result, Status};

use super::{
    proto::{
        self, node_server,
        node_service_capability::{Rpc, Type, rpc},
        volume_usage::Unit,
    },
    request, status,
};
use crate::{
    metrics::{METRICS, signed},
    volume::{Outcome, Report, State, Volumes},
};

pub(super) struct NodeService(pub Volumes);

#[tonic::async_trait]
impl node_server::Node for NodeService {
    async fn node_publish_volume(
        &self,
        call: Request<proto::NodePublishVolumeRequest>,
    ) -> Result<Response<proto::NodePublishVolumeResponse>> {
        let start = Instant::now();
        let target_path = call.get_ref().target_path.clone();
        let outcome = match request::publish(&self.0, call.into_inner()) {
            Ok((target, request)) => self.0.publish(target, request).await.map_err(Into::into),
            Err(status) => Err(status),
        };
        METRICS.count_publish(
            outcome.as_ref().map_or_else(|status| format!("{:?}", status.code()), |done| format!("{done:?}")),
        );
        let outcome =
            outcome.inspect_err(|status| tracing::warn!(target_path, error = status.message(), "cannot publish"));
        if outcome.map_err(status::for_an_event)? == Outcome::Published {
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

    async fn node_get_volume_stats(
        &self,
        call: Request<proto::NodeGetVolumeStatsRequest>,
    ) -> Result<Response<proto::NodeGetVolumeStatsResponse>> {
        let proto::NodeGetVolumeStatsRequest { volume_id, volume_path } = call.into_inner();
        request::require(&volume_id, "volume_path", &volume_path)?;
        let absent = || Status::not_found("that volume is not published at that path");
        let report = self.0.report(self.0.target(&volume_path).ok_or_else(absent)?).await?;
        let report = report.filter(|report| report.volume_id.as_ref().is_none_or(|id| *id == volume_id));
        Ok(report.and_then(stats).ok_or_else(absent)?.into())
    }

    async fn node_get_capabilities(
        &self,
        _: Request<proto::NodeGetCapabilitiesRequest>,
    ) -> Result<Response<proto::NodeGetCapabilitiesResponse>> {
        let capability =
            |kind: rpc::Type| proto::NodeServiceCapability { r#type: Some(Type::Rpc(Rpc { r#type: kind.into() })) };
        Ok(proto::NodeGetCapabilitiesResponse {
            capabilities: [rpc::Type::GetVolumeStats, rpc::Type::VolumeCondition].map(capability).into(),
        }
        .into())
    }

    async fn node_get_info(
        &self,
        _: Request<proto::NodeGetInfoRequest>,
    ) -> Result<Response<proto::NodeGetInfoResponse>> {
        Ok(proto::NodeGetInfoResponse { node_id: self.0.options().cluster.node_name.clone() }.into())
    }
}

/// `None` if the volume is no longer mounted.
fn stats(report: Report) -> Option<proto::NodeGetVolumeStatsResponse> {
    let usage = report.usage?;
    let measure = |unit: Unit, used, free| proto::VolumeUsage {
        unit: unit.into(),
        used: signed(used),
        available: signed(free),
        total: signed(used + free),
    };
    let problem = report
        .last_error
        .filter(|_| matches!(report.state, State::NeedsRestart | State::Stale | State::Invalid | State::ReloadFailed));
    Some(proto::NodeGetVolumeStatsResponse {
        usage: vec![
            measure(Unit::Bytes, usage.bytes, usage.free_bytes),
            measure(Unit::Inodes, usage.inodes, usage.free_inodes),
        ],
        volume_condition: Some(proto::VolumeCondition {
            abnormal: problem.is_some(),
            message: problem.map_or("the volume is in order".into(), |problem| problem.message),
        }),
    })
}
