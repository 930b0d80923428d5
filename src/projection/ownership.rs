//! The `uid` and `gid` of a volume or an item, and the built-in volumes' `defaultUser` and `user`.

use super::{Inputs, RenderError};
use crate::model::quote;

#[derive(Clone, Copy, Debug)]
pub(super) enum Id {
    Number(u32),
    RunAsUser,
    RunAsGroup,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ownership {
    pub uid: Option<Id>,
    pub gid: Option<Id>,
    /// Unlike `uid`, it leaves the group what `fsGroup` gives it.
    pub user: Option<u32>,
}

/// What the pod's containers run as, where they agree.
pub(super) struct RunAs {
    /// Of the containers that mount the volume.
    user: Option<u32>,
    group: Option<u32>,
    pub user_of_all: Option<u32>,
}

impl RunAs {
    pub fn new(Inputs { pod, volume, .. }: &Inputs) -> Self {
        Self {
            user: pod.agreed(Some(volume), |context| context.run_as_user),
            group: pod.agreed(Some(volume), |context| context.run_as_group),
            user_of_all: pod.agreed(None, |context| context.run_as_user),
        }
    }
}

pub(super) fn number(text: &str) -> Result<u32, String> {
    // YAML would take a leading zero for octal, and a person for decimal.
    let number = text.parse::<i32>().ok().filter(|_| text == "0" || text.starts_with(|c| matches!(c, '1'..='9')));
    number.map(i32::unsigned_abs).ok_or_else(|| format!("{} is not a number from 0 to 2147483647", quote(text)))
}

impl Id {
    pub fn user(text: &str) -> Result<Self, String> {
        Self::read(text, "runAsUser", Self::RunAsUser)
    }

    pub fn group(text: &str) -> Result<Self, String> {
        Self::read(text, "runAsGroup", Self::RunAsGroup)
    }

    fn read(text: &str, word: &str, meaning: Self) -> Result<Self, String> {
        let id = number(text).ok().map(Self::Number).or((text == word).then_some(meaning));
        id.ok_or_else(|| format!("{} is neither a number from 0 to 2147483647 nor the word {word}", quote(text)))
    }

    pub fn resolve(self, run_as: &RunAs) -> Result<u32, RenderError> {
        let (word, id) = match self {
            Self::Number(number) => return Ok(number),
            Self::RunAsUser => ("runAsUser", run_as.user),
            Self::RunAsGroup => ("runAsGroup", run_as.group),
        };
        id.ok_or_else(|| {
            RenderError::Invalid(format!("the containers that mount the volume do not share one {word}; set it in their securityContext, or give a number"))
        })
    }
}
