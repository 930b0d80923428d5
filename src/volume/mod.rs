//! The life of each volume: first publish, refresh, recovery and removal.

mod basis;
mod condition;
mod content;
mod context;
mod error;
mod first_publish;
mod follower;
mod health;
mod live;
mod needs_restart;
mod owed_reload;
mod owner;
mod pipeline;
mod probation;
mod recovery;
mod report;
mod request;
mod rollout;
mod selinux;
mod set;
mod shared;
mod spec;
mod stagger;
mod standing;
mod store;
mod target;
mod validation;
mod write;

pub use error::Error;
pub use report::{Report, State};
pub use request::{Outcome, Request, UnsupportedRequest};
pub use set::Volumes;
pub use target::Target;
