//! What a panic does.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

static ABORTS: AtomicBool = AtomicBool::new(false);

thread_local!(static IS_CAUGHT: Cell<bool> = const { Cell::new(false) });

pub fn install_hook() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !IS_CAUGHT.get() {
            print(panic);
            if ABORTS.load(Relaxed) {
                std::process::abort();
            }
        }
    }));
}

/// From now on a panic in any task ends the process.
pub fn abort_on_panic() {
    ABORTS.store(true, Relaxed);
}

/// For a library that panics on some input, which must not end the driver. After `None`, drop all that `work` touched.
pub fn catch<T>(work: impl FnOnce() -> T) -> Option<T> {
    let was_caught = IS_CAUGHT.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CAUGHT.set(was_caught);
    outcome.ok()
}
