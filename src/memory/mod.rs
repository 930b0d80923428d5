//! The driver's memory: the limit that the kernel holds it to, how that is shared out, and its heap.

mod cgroup;
pub mod heap;
mod shares;

pub use cgroup::Cgroup;
pub use shares::{Share, Shares, Workers};
