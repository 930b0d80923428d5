//! Which version of a source a volume was made from. None of it is derived from a Secret's content.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceVersion {
    /// Such as `secret/shop/db`, `configMap/*/{app=web}`, `URL#REVISION` or `pod`.
    pub name: String,
    /// A `resourceVersion`, which for a selector is the newest; a commit's id; `absent` or `unread`.
    pub version: String,
    /// How many objects a selector matches. A deletion changes only this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<usize>,
    /// Set for an immutable object, whose later versions the driver does not hear of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
}

impl SourceVersion {
    /// The name for the pod's own labels and annotations.
    pub const POD: &str = "pod";
    pub const ABSENT: &str = "absent";
    const UNREAD: &str = "unread";

    pub fn new(name: String, version: Option<String>) -> Self {
        Self { name, version: version.unwrap_or_else(|| Self::UNREAD.into()), count: None, uid: None }
    }

    /// Reads what `Display` wrote. Details from a later release are passed over.
    pub fn parse(line: &str) -> Option<Self> {
        let (name, rest) = line.rsplit_once('@')?;
        let detail = |key| rest.split(' ').find_map(|word| word.strip_prefix(key));
        Some(Self {
            name: name.into(),
            version: rest.split(' ').next()?.into(),
            count: detail("count=").and_then(|count| count.parse().ok()),
            uid: detail("uid=").map(String::from),
        })
    }

    /// Whether other pods can have it too. That is all but the pod's own data and its node's.
    pub fn is_shared(&self) -> bool {
        self.name != Self::POD && !self.name.starts_with("node/")
    }

    pub fn is_read(&self) -> bool {
        self.version != Self::UNREAD
    }

    pub fn is_git(&self) -> bool {
        self.name.contains('#')
    }
}

impl fmt::Display for SourceVersion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.version)?;
        self.count.iter().try_for_each(|count| write!(f, " count={count}"))?;
        self.uid.iter().try_for_each(|uid| write!(f, " uid={uid}"))
    }
}
