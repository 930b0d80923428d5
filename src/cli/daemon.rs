//! What the driver and the controller both do first.

use nix::sys::{
    prctl,
    resource::{Resource, getrlimit, setrlimit},
};

use super::logging;
use crate::{config::Logging, panics};

pub fn start(options: &Logging) -> anyhow::Result<()> {
    logging::start(options);
    // A task that had died would leave its volumes or its rollout frozen, with every probe green. A restart is safer.
    panics::abort_on_panic();
    let (_, max_open_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, max_open_files, max_open_files)?;
    // This keeps secrets and keys from a core dump, and from the process's children.
    Ok(prctl::set_dumpable(false)?)
}
