//! A CSI node plugin that puts ConfigMaps, Secrets and pod data into pods as live files.
//!
//! Each module uses only those listed after it: [`cli`], [`csi`], [`volume`], [`input`], [`fs`],
//! [`budget`], [`projection`]. The command line is the product; this library serves its tests.

mod admin;
mod backoff;
pub mod budget;
pub mod child;
pub mod cli;
pub mod csi;
pub mod fs;
pub mod input;
pub mod manifest;
mod metrics;
pub mod projection;
mod reload;
pub mod volume;
