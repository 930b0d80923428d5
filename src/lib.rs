//! A CSI node plugin that puts ConfigMaps, Secrets, pod and node data and git trees into pods as live files.
//!
//! `docs/architecture.md` is the map. The command line is the product; this library serves its tests.

mod admin;
mod budget;
pub mod cli;
pub mod cluster;
pub mod config;
mod container;
mod controller;
pub mod csi;
pub mod fs;
mod inspect;
mod listen;
pub mod manifest;
mod memory;
mod metrics;
pub mod model;
pub mod panics;
pub mod projection;
pub mod relay;
mod resolve;
mod retry;
mod rollout;
mod sandbox;
mod status;
mod task;
mod tls;
pub mod volume;
mod weak_map;
pub mod yaml;
