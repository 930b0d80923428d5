//! What the driver and the controller both do first.

use nix::sys::prctl;

use super::logging;
use crate::{config::Logging, panics};

pub fn start(options: &Logging) -> anyhow::Result<()> {
    logging::start(options);
    // A task that had died would leave its volumes or its rollout frozen, with every probe green. A restart is safer.
    panics::abort_on_panic();
    // This keeps secrets and keys from a core dump, and from the process's children.
    Ok(prctl::set_dumpable(false)?)
}
