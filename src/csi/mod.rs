//! The gRPC services that the kubelet calls.

mod identity;
mod node;
mod registration;
mod request;
mod server;
mod status;

pub use registration::Registration;
pub use server::{Lock, listen, serve};

#[allow(clippy::all, clippy::pedantic)]
pub mod proto {
    tonic::include_proto!("csi.v1");
    tonic::include_proto!("pluginregistration");
}
