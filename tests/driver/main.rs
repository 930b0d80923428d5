//! The driver over its socket, with real mounts and a fake API server. Needs root; run by `hack/test`.

mod api;
mod condition;
mod conformance;
mod costs;
mod crash_loops;
mod crashes;
mod fetch_errors;
mod fixture;
mod git;
#[path = "../support/git.rs"]
mod git_server;
mod git_servers;
mod identity;
mod isolation;
mod keystores;
mod layouts;
mod model;
mod node;
mod node_access;
mod observation;
#[path = "../support/publish.rs"]
mod publish_request;
mod recovery;
mod relay;
mod replicas;
mod restores;
mod rollouts;
mod runtime;
mod selectors;
mod separation;
mod servers;
#[path = "../support/ssh.rs"]
mod ssh_server;
mod stored_state;
mod templates;
mod tokens;
mod updates;
mod validate;
mod writer;
