//! Lists and watches, each shared by all who ask the same thing as the same reader.

mod copies;
mod feed;
mod history;
mod list;
mod once;
mod subscription;
mod task;
mod watched;

pub(super) use feed::Subscriber;
pub use once::{read_node, read_objects};
pub(super) use subscription::Watches;
pub use subscription::{Lookup, Subscription};
pub(super) use task::WatchSettings;
pub(super) use watched::Watched;
