//! Everything that touches a file or a mount. All of it blocks, so callers keep it off async threads.

pub mod atomic;
mod dir;
pub(crate) mod fail_point;
mod layout;
mod plain;
pub mod sub_paths;
pub mod tally;
pub mod tmpfs;
mod tree;

pub use dir::{Dir, Rights, found};
pub use layout::{Layout, settle};
pub use tree::prepare_root;
