//! How a change goes through a workload's pods. All pure; `docs/reference/rollouts.md` has the ten rules.
//!
//! 1. The controller copies the workload's sources, and [`decide`] numbers that content as a revision in its [`Record`].
//! 2. It tells each pod which revision to hold, in an [`Assignment`].
//! 3. The driver gets that revision from the controller, writes and reloads it, and says so in a [`Report`].
//! 4. The controller judges the pod, and the revision ends up stable or halted.
//!
//! Each write names the version of the record or pod that it follows from, and the record is written first. So a
//! controller with an outdated view changes nothing. Start reading at `decide.rs`.
//!
//! [`restart`] keeps the same kind of record for a workload whose pods are replaced instead.

mod bake;
mod candidate;
mod copy;
mod decide;
mod explain;
mod member;
mod message;
mod migration;
mod notices;
mod placement;
mod pod;
mod record;
mod request;
pub mod restart;
mod revisions;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod turns;
mod verdict;

pub use copy::{CopyLocation, ORIGIN, Origin, WORKLOAD_LABEL};
pub use decide::{Decision, Reading, View, decide};
pub use explain::{State, Summary};
pub use member::{Heartbeat, Member, Presence};
pub use message::{Assignment, CheckResult, Report, Role, Stage, mark};
pub use notices::Notice;
pub use pod::{Blueprint, Mode, Taken, WatchedPod, WorkloadId, owner_of};
pub use record::{
    Cause, Content, CopyRef, Number, Outcome, Record, Revision, Source, Template, Verdict, agree_on, differences,
    is_secret,
};
pub use request::{Action, Request, RolloutSpec, UndoPlan};
