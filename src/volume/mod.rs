//! The life of each volume: first publish, refresh, recovery and removal.

mod condition;
mod content;
mod context;
mod crash_guard;
mod error;
mod first_publish;
mod health;
mod live;
mod old_versions;
mod owner;
mod pod_report;
mod recovery;
mod refresh;
mod report;
mod request;
mod selinux;
mod set;
mod shared;
mod spec;
mod status;
mod store;
mod target;

pub use error::Error;
pub use report::{Report, State};
pub use request::{Outcome, Request, UnsupportedRequest};
pub use set::Volumes;
pub use target::Target;
