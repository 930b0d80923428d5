//! Who a pod is, and as whom each object is read.

use std::fmt;

use super::{
    Token, Tokens,
    token::{Binding, Claims, Reference},
};
use crate::{model::Pod, projection::Needs};

/// A service account. One that was deleted and made again has a new uid, and is somebody else.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    pub(super) namespace: String,
    pub(super) name: String,
    uid: String,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum IdentityError {
    #[error(
        "the kubelet gave no service-account token. The CSIDriver object needs tokenRequests with \
         the empty audience, and requiresRepublish; install the chart again to restore it"
    )]
    NoToken,
    #[error(
        "the service-account token is not one that was issued to this pod; check that the CSIDriver object is the chart's"
    )]
    Foreign,
    #[error(
        "tokens for the audience {audience:?} last {given} s, not {wanted} s. Leave out expirationSeconds, or set \
         {{audience: {audience:?}, expirationSeconds: {wanted}}} in the chart value tokenRequests"
    )]
    Lifetime { audience: String, wanted: u64, given: u64 },
}

/// A token whose claims fit its pod. The API server checks the signature when the token is used.
pub(super) struct Verified<'a> {
    pub identity: Identity,
    pub token: &'a Token,
    pub expiry: i64,
}

pub(super) fn verify<'a>(pod: &Pod, tokens: &'a Tokens) -> Result<Verified<'a>, IdentityError> {
    let token = tokens.for_api().ok_or(IdentityError::NoToken)?;
    let Claims { exp, bound_to, .. } = token.claims().ok_or(IdentityError::Foreign)?;
    let Binding { namespace, serviceaccount: Reference { name, uid }, pod: bearer, .. } = bound_to;
    if bearer.uid != pod.metadata.uid || namespace != pod.metadata.namespace || name != pod.spec.service_account_name {
        return Err(IdentityError::Foreign);
    }
    Ok(Verified { identity: Identity { namespace, name, uid }, token, expiry: exp })
}

/// Whether these tokens can serve a volume, as far as can be told. They are verified again before use.
pub fn check_tokens(pod: Option<&Pod>, tokens: &Tokens) -> Result<(), IdentityError> {
    match pod {
        Some(pod) => verify(pod, tokens).map(drop),
        None => tokens.for_api().map(drop).ok_or(IdentityError::NoToken),
    }
}

/// For a first publish only: if the chart changes later, a token of another lifetime beats one that expires.
pub fn check_lifetimes(needs: &Needs, tokens: &Tokens) -> Result<(), IdentityError> {
    for (audience, wanted) in &needs.tokens {
        let given = tokens.get(audience).and_then(Token::claims).map(|claims| claims.lifetime());
        if let Some((wanted, given)) = wanted.zip(given).filter(|(wanted, given)| wanted != given) {
            return Err(IdentityError::Lifetime { audience: audience.clone(), wanted, given });
        }
    }
    Ok(())
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reader {
    Driver,
    Node,
    ServiceAccount(Identity),
    /// The same if the account has a grant, and otherwise the controller for this node.
    Relayed(Identity),
}

impl fmt::Display for Reader {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Driver => f.write_str("the driver's service account"),
            Self::Node => f.write_str("the node"),
            Self::ServiceAccount(identity) | Self::Relayed(identity) => {
                write!(f, "service account {:?}", identity.name)
            }
        }
    }
}
