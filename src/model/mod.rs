//! Our views of Kubernetes' objects, and the plain values that every layer shares. All pure.

mod access;
mod built_in;
mod condition;
mod duration;
mod metadata;
pub mod names;
mod node;
mod object;
mod path;
mod pod;
mod pod_mounts;
mod pod_secrets;
mod pod_status;
mod probe;
mod quantity;
mod selector;
mod size;
mod text;
mod url;
mod version;

pub use built_in::BuiltIn;
pub use condition::{Condition, Reason};
pub use duration::duration;
pub use metadata::Metadata;
pub use node::Node;
pub use object::{Data, Kind, Lack, Object, Query, Select};
pub use path::{FilePath, MAX_PATH_BYTES, split_path};
pub use pod::{Pod, ResourceList};
pub use pod_mounts::Mounts;
pub use pod_status::{EndedRun, Life, Readiness, Running};
pub use quantity::Quantity;
pub use selector::{Requirement, Selector};
pub use size::Size;
pub use text::{excerpt, quote, short_digest, tame};
pub use url::{RepositoryUrl, SshTarget};
pub use version::SourceVersion;
