//! The one place where an error becomes a gRPC status.

use std::io::ErrorKind;

use tonic::{Code, Status};

use crate::{
    cluster::{Fault, IdentityError},
    projection::RenderError,
    resolve::{Cause, ResolveError},
    volume::{Error, UnsupportedRequest},
};

/// A status travels in a header, and clients cap those.
const MAX_MESSAGE: usize = 2500;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Unsupported(UnsupportedRequest::Capability(_))
            | Error::Elsewhere(_)
            | Error::Unfit(_)
            | Error::Label { .. }
            | Error::Identity(IdentityError::NoToken | IdentityError::Lifetime { .. }) => Code::FailedPrecondition,
            Error::Spec(_) | Error::Unsupported(_) => Code::InvalidArgument,
            Error::Incompatible => Code::AlreadyExists,
            Error::NoSuchPod(_) => Code::NotFound,
            Error::Identity(IdentityError::Foreign) => Code::PermissionDenied,
            Error::Read(error) => match error.fault {
                Fault::Unauthenticated => Code::Unauthenticated,
                Fault::Forbidden | Fault::Refused(_) => Code::PermissionDenied,
                Fault::NotFound => Code::NotFound,
                Fault::NoRoom(_) => Code::ResourceExhausted,
                Fault::Rejected(_) => Code::InvalidArgument,
                Fault::Expired
                | Fault::Conflict
                | Fault::Unavailable { .. }
                | Fault::NoController(_)
                | Fault::ControllerBehind { .. } => Code::Unavailable,
            },
            Error::Resolve(error) => match error {
                ResolveError::Render(RenderError::Invalid(_)) | ResolveError::Invalid(_) => Code::InvalidArgument,
                ResolveError::Render(RenderError::Missing(_)) => Code::NotFound,
                ResolveError::Render(RenderError::TooLarge(_) | RenderError::Excessive(_))
                | ResolveError::Budget(_) => Code::ResourceExhausted,
                ResolveError::Unanswered { cause, .. } => match cause {
                    Cause::NotRun | Cause::Unavailable | Cause::Unexpected => Code::Unavailable,
                    Cause::Refused | Cause::NotAllowed => Code::PermissionDenied,
                    Cause::NotFound => Code::NotFound,
                    Cause::NoRoom | Cause::TooLarge => Code::ResourceExhausted,
                },
            },
            Error::Unread
            | Error::Unfetched
            | Error::NoRecord
            | Error::NoRevision { .. }
            | Error::Revision { .. }
            | Error::UnseenCommit(_)
            | Error::SetAside { .. }
            | Error::AwaitsPermit
            | Error::Unvalidated { .. } => Code::Unavailable,
            Error::Budget(_) => Code::ResourceExhausted,
            Error::Io { source, .. } if source.kind() == ErrorKind::StorageFull => Code::ResourceExhausted,
            Error::Io { .. } => Code::Internal,
            Error::Cancelled => Code::Aborted,
        };
        let mut message = error.to_string();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        Self::new(code, message)
    }
}

/// The kubelet takes a mount's error for a Go format string when it makes the pod's event.
pub(super) fn for_an_event(status: Status) -> Status {
    Status::new(status.code(), status.message().replace('%', "%%"))
}
