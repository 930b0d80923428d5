//! The driver over its socket, with real mounts and a fake API server. Needs root; run by `hack/test`.

mod api;
mod conformance;
mod fixture;
mod identity;
mod node;
