//! Refusing work that would not fit in memory, since Linux would grant it and then kill the process.

use sysinfo::System;

use crate::error::SimError;

/// Less than this is not worth asking about.
const SMALL: u64 = 16 << 20;

/// Fails unless both the machine and this process's container have `bytes` more to give.
pub fn ensure_room(bytes: u64) -> Result<(), SimError> {
    if bytes < SMALL {
        return Ok(());
    }
    let Ok(mut system) = System::new() else { return Ok(()) };
    system.refresh_memory();
    let container =
        system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    let free = system.available_memory().min(container.unwrap_or(u64::MAX));
    // A system that does not tell has no memory at all.
    if bytes > free && system.total_memory() > 0 { Err(SimError::TooLarge(bytes)) } else { Ok(()) }
}
