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
mod object;
mod path;
mod pod;
mod quantity;
mod render;
mod selector;
mod source;
mod spec;
#[cfg(test)]
mod tests;
pub mod yaml;

pub use duration::duration;
pub use field::{SpecError, unknown};
pub use files::{File, Files, Footprint, PAGE};
pub use inputs::{Inputs, Needs};
pub use limits::{Limits, Size, VolumeLimit};
pub use mode::Mode;
pub use object::{Data, Kind, Object, Query, Select};
pub use path::FilePath;
pub use pod::{Metadata, Node, Pod};
pub use render::{RenderError, render};
pub use selector::Selector;
pub use spec::{Attributes, Spec};
