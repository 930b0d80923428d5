//! Why a request is not served, worded for the pod's event.

use http::StatusCode;
use serde_json::{Value, json};

use crate::cluster::{Fault, RELAYED};

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("the controller takes only the token of a running driver's pod, for its own audience; upgrade the chart")]
    Stranger,
    #[error("the controller serves only a list or watch of one ConfigMap or Secret by name")]
    NotServed,
    #[error("the controller does not serve this namespace; add it to the chart value controller.namespaces")]
    OtherNamespace,
    #[error("the API server does not let this node read it, as it does once a pod there names it in a volume")]
    NodeMayNot,
    #[error("this node has no such pod, or the pod no such volume with rollout")]
    NotThisNodesPod,
    #[error("its workload's ConfigRollout does not have it in use")]
    NotInUse,
    #[error("the pod's service account may not list and watch {0}")]
    PodMayNot(String),
    #[error("one of its copies has been deleted; edit the source to make a new revision")]
    CopyLost,
    #[error("the controller lacks a right that it needs; upgrade the chart to restore its roles")]
    ControllerMayNot,
    #[error("the controller has no room for {0}; raise the chart value controller.resources.limits.memory")]
    NoRoom(String),
    #[error("the controller's own watch of it is not open")]
    Behind,
    #[error("the controller is busy, or the API server is slow to answer it")]
    Late,
    #[error("the controller's request failed: {0}")]
    Upstream(Fault),
    #[error("the object has gone back to an earlier version")]
    Expired,
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        if fault == Fault::Forbidden { Self::ControllerMayNot } else { Self::Upstream(fault) }
    }
}

impl Refusal {
    pub fn code(&self) -> StatusCode {
        match self {
            Self::Stranger => StatusCode::UNAUTHORIZED,
            Self::NotServed | Self::NotInUse | Self::CopyLost => StatusCode::NOT_FOUND,
            Self::NotThisNodesPod | Self::PodMayNot(_) => StatusCode::FORBIDDEN,
            Self::OtherNamespace | Self::NodeMayNot | Self::ControllerMayNot => StatusCode::FORBIDDEN,
            Self::NoRoom(_) => StatusCode::INSUFFICIENT_STORAGE,
            Self::Behind | Self::Late | Self::Upstream(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Expired => StatusCode::GONE,
        }
    }

    pub fn is_controllers_trouble(&self) -> bool {
        matches!(self, Self::ControllerMayNot) || self.code().is_server_error()
    }

    pub fn status(&self) -> Value {
        let pause = if let Self::Upstream(fault) = self { fault.retry_after().as_secs() } else { 0 };
        json!({"code": self.code().as_u16(), "reason": RELAYED, "message": self.to_string(), "details": {"retryAfterSeconds": pause}})
    }
}
