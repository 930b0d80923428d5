//! Why a volume could not be published, refreshed or removed.

use std::{io, path::PathBuf};

use super::UnsupportedRequest;
use crate::{
    budget::Exceeded,
    cluster::{Fault, IdentityError, ReadError},
    container::RuntimeError,
    model::Reason,
    projection::{RenderError, SpecError},
    resolve::ResolveError,
    retry::Retry,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Spec(#[from] SpecError),
    #[error(transparent)]
    Unsupported(#[from] UnsupportedRequest),
    #[error("a volume is already published at this path with other arguments; unpublish it first")]
    Incompatible,
    #[error("this volume id is already published at {0:?}; unpublish it first")]
    Elsewhere(PathBuf),
    #[error("there is no pod with uid {0} on this node; if there should be, check the driver's --node-name")]
    NoSuchPod(String),
    #[error(transparent)]
    Identity(#[from] IdentityError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("the API server has not answered yet. This is retried; check the API server and this node's route to it")]
    Unread,
    #[error(
        "the volume's record is missing or unreadable. Updates resume when the kubelet next publishes it, in about a minute"
    )]
    NoRecord,
    #[error(transparent)]
    Resolve(#[from] ResolveError),
    #[error(transparent)]
    Budget(#[from] Exceeded),
    #[error("cannot {action}: {source}. Check the node's free memory and disk, and the driver's log")]
    Io { action: &'static str, source: io::Error },
    #[error("it has no revision to start on: {why}")]
    NoRevision { reason: Reason, why: String },
    #[error("cannot get revision {number} from the controller: {fault}. This is retried")]
    Revision { number: u32, fault: Fault },
    #[error("its revision has a commit of {0} that this node's poll does not show. This is retried")]
    UnseenCommit(String),
    #[error("a git repository is still being fetched. The fetch goes on, for the kubelet's next try")]
    Unfetched,
    /// The spec does not suit the pod, or the driver as it is installed.
    #[error("{0}")]
    Unfit(String),
    /// `suspect` is the command's container, if the content may be to blame.
    #[error("cannot validate the change with {command}: {source}. This is retried")]
    Unvalidated { command: String, source: RuntimeError, suspect: Option<String> },
    #[error(
        "SELinux refuses the label {label:?}: {source}. Check the pod's seLinuxOptions.level and the chart value seLinuxContext"
    )]
    Label { label: String, source: io::Error },
    #[error(
        "the driver died {deaths} times while it worked on this volume, which is set aside until {until:.0}. Project less, \
         or raise the driver's memory limit. To try again at once, replace this pod or the driver's"
    )]
    SetAside { deaths: u64, until: jiff::Timestamp },
    #[error(
        "the driver died while it worked on this volume and others, which now take turns. This is retried; check the driver's earlier log"
    )]
    AwaitsPermit,
    #[error("the call was cancelled, or the driver is restarting. This is retried")]
    Cancelled,
}

impl From<RenderError> for Error {
    fn from(error: RenderError) -> Self {
        Self::Resolve(error.into())
    }
}

impl Error {
    pub(super) fn retry(&self) -> Retry {
        match self {
            Self::Read(error) => error.fault.retry(),
            Self::Resolve(error) => error.retry(),
            Self::NoSuchPod(_) | Self::Unread | Self::Unfetched | Self::AwaitsPermit => Retry::WHEN_WOKEN,
            Self::NoRevision { .. } => Retry::WHEN_WOKEN,
            Self::Revision { .. } => Retry::SOON,
            Self::Budget(_) | Self::Io { .. } | Self::UnseenCommit(_) => Retry::LATER,
            Self::Unvalidated { .. } => Retry::SELDOM,
            Self::Spec(_)
            | Self::Unsupported(_)
            | Self::Incompatible
            | Self::Elsewhere(_)
            | Self::Identity(_)
            | Self::NoRecord
            | Self::Unfit(_)
            | Self::Label { .. }
            | Self::SetAside { .. }
            | Self::Cancelled => Retry::AFTER_A_CHANGE,
        }
    }

    pub(super) fn is_lack_of_room(&self) -> bool {
        matches!(self, Self::Budget(_) | Self::Resolve(ResolveError::Budget(_)))
    }

    pub(super) fn no_revision_yet() -> Self {
        let why = "the controller has not assigned one yet; if that lasts, check its pods and its log".into();
        Self::NoRevision { reason: Reason::Pending, why }
    }

    /// Whether the same inputs would fail in the same way on any node.
    pub(super) fn is_contents_fault(&self) -> bool {
        matches!(self, Self::Resolve(ResolveError::Render(_) | ResolveError::Invalid(_)))
    }

    pub(super) fn reason(&self) -> Reason {
        match self {
            Self::Resolve(ResolveError::Invalid(_)) => Reason::Invalid,
            Self::NoRevision { reason, .. } => *reason,
            _ => Reason::Stale,
        }
    }

    /// The same, for a first publish.
    pub(super) fn reason_to_wait(&self) -> Reason {
        match self {
            Self::Unread
            | Self::Unfetched
            | Self::NoSuchPod(_)
            | Self::AwaitsPermit
            | Self::UnseenCommit(_)
            | Self::Cancelled => Reason::Pending,
            _ => self.reason(),
        }
    }

    pub(super) fn io(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |source| Self::Io { action, source }
    }
}
