//! What a volume should hold: attributes parse to a [`Spec`], which renders [`Inputs`] to [`Files`].
//!
//! Nothing here touches a file, a socket or a clock.

mod duration;
mod field;
mod files;
mod inputs;
mod limits;
mod mode;
pub mod names;
mod node_keys;
mod object;
mod owner;
mod path;
mod pod;
mod quantity;
mod reference;
mod reload;
mod render;
mod repository;
mod selector;
mod source;
mod spec;
pub mod template;
#[cfg(test)]
mod tests;
pub mod yaml;

pub use duration::duration;
pub use field::{SpecError, unknown};
pub use files::{File, Files, Footprint, PAGE};
pub use inputs::{Inputs, Needs};
pub use limits::{Limits, Size, VolumeLimit};
pub use mode::Mode;
pub use node_keys::NodeKeys;
pub use object::{Data, Kind, Object, Query, Select};
pub use path::FilePath;
pub use pod::{Metadata, Mounts, Node, Pod};
pub use reference::BasicAuth;
pub use reload::{HttpReload, Reload};
pub use render::{RenderError, Rendered, render};
pub use repository::{Fetch, RepositoryUrl, Tree, TreeEntry};
pub use selector::Selector;
pub use spec::{Attributes, Spec, Updates};
