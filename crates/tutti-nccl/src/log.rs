//! What the library says on standard error.

use std::env;
use std::io::Write;
use std::sync::LazyLock;

pub fn is_wanted() -> bool {
    static LOGS: LazyLock<bool> =
        LazyLock::new(|| env::var_os("TUTTI_NCCL_LOG").is_some_and(|value| value == "1"));
    *LOGS
}

/// Writes a whole line at once, since ranks share standard error.
pub fn say(line: std::fmt::Arguments) {
    drop(std::io::stderr().write_all(format!("tutti-nccl: {line}\n").as_bytes()));
}

/// Says something if `TUTTI_NCCL_LOG` asks for it.
macro_rules! log {
    ($($text:tt)*) => {
        if $crate::log::is_wanted() {
            $crate::log::say(format_args!($($text)*));
        }
    };
}
pub(crate) use log;
