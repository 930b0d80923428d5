//! Lists and watches, each shared by all who ask the same thing as the same reader.

mod copies;
mod feed;
mod history;
mod list;
mod once;
mod route;
mod subscription;
mod task;
mod watched;

pub use feed::Subscriber;
pub use once::{read_node, read_objects};
pub use subscription::Watches;
pub use subscription::{Lookup, Subscription};
pub use task::WatchSettings;
pub use watched::Watched;
