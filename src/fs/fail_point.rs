//! Lets a test stop the driver before any one change to a file or mount, and the controller at a connection.
//! Absent from release builds.
//!
//! `CSI_PROJECTOR_FAIL_POINT` names a file that holds an action and a count, such as `kill 3`.
//! Each step lowers the count. At zero the file is renamed to `*.hit`, and the step is killed
//! (`kill`), panics (`panic`), fails as on a full disk (`fail`), or waits until that file is removed (`hold`).

#[cfg(not(debug_assertions))]
pub fn step() -> std::io::Result<()> {
    Ok(())
}

#[cfg(debug_assertions)]
pub fn step() -> std::io::Result<()> {
    use std::{fs, path::PathBuf, time::Duration};

    use nix::{errno::Errno, sys::signal};

    static ONE_AT_A_TIME: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

    let Some(path) = std::env::var_os("CSI_PROJECTOR_FAIL_POINT").map(PathBuf::from) else { return Ok(()) };
    let turn = ONE_AT_A_TIME.lock();
    let order = fs::read_to_string(&path).unwrap_or_default();
    let Some((action, count)) = order.split_once(' ') else { return Ok(()) };
    if let Ok(count @ 1..) = count.trim().parse::<u32>() {
        return fs::write(&path, format!("{action} {}", count - 1));
    }
    let hit = path.with_extension("hit");
    fs::rename(&path, &hit)?;
    drop(turn);
    match action {
        "kill" => signal::raise(signal::SIGKILL)?,
        "panic" => panic!("at a fail point"),
        "fail" => return Err(Errno::ENOSPC.into()),
        _ => {
            while hit.exists() {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
    }
    Ok(())
}
