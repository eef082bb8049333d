//! `ncclResult_t`, and what stands behind it.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tutti_runtime::Error;

use crate::lock::lock;
use crate::log::say;

pub const SUCCESS: c_int = 0;
const DEVICE: c_int = 1;
pub const SYSTEM: c_int = 2;
const INTERNAL: c_int = 3;
const ARGUMENT: c_int = 4;
pub const USAGE: c_int = 5;
const REMOTE: c_int = 6;
pub const IN_PROGRESS: c_int = 7;

/// A result, and why. With no reason, it is the real library's.
#[derive(Clone)]
pub struct Failure(pub c_int, pub String);
pub type Outcome<T = ()> = Result<T, Failure>;

pub fn argument(reason: impl ToString) -> Failure {
    Failure(ARGUMENT, reason.to_string())
}

pub fn usage(reason: impl ToString) -> Failure {
    Failure(USAGE, reason.to_string())
}

pub fn in_progress() -> Failure {
    Failure(IN_PROGRESS, String::new())
}

/// The first failure, or else whether either is in progress.
pub fn worse(first: Outcome, second: Outcome) -> Outcome {
    match first {
        Ok(()) | Err(Failure(IN_PROGRESS, _)) => second.and(first),
        Err(_) => first,
    }
}

pub fn given<T>(pointer: Option<T>, name: &str) -> Outcome<T> {
    pointer.ok_or_else(|| argument(format!("`{name}` is a null pointer")))
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Device { .. } | Error::OutOfMemory(_) => DEVICE,
            Error::Unavailable(_) | Error::NotResident { .. } | Error::Program(_) => SYSTEM,
            Error::Peer { .. } | Error::Faults(_) => REMOTE,
            Error::Disagreement(_) | Error::Scratch { .. } => USAGE,
            _ => ARGUMENT,
        };
        Self(code, error.to_string())
    }
}

/// The latest failure's reason, for the whole process as in NCCL.
static LATEST: std::sync::Mutex<String> = std::sync::Mutex::new(String::new());

pub fn guarded(work: impl FnOnce() -> Outcome) -> Outcome {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(Failure(INTERNAL, "Tutti has panicked, which is a fault in it".into()))
    })
}

/// Prints a failure that no call is there to return.
pub fn announce(Failure(code, reason): &Failure) {
    match reason.is_empty() {
        true => say(format_args!("error: the real NCCL has failed, with result {code}")),
        false => say(format_args!("error: {reason}")),
    }
    lock(&LATEST).clone_from(reason);
}

/// The result of `work`. Few callers ask for a reason, so a new one is also printed.
pub fn report(work: impl FnOnce() -> Outcome) -> c_int {
    let Err(Failure(code, reason)) = guarded(work) else { return SUCCESS };
    if code == IN_PROGRESS {
        return code;
    }
    let mut latest = lock(&LATEST);
    if !reason.is_empty() && reason != *latest {
        say(format_args!("error: {reason}"));
    }
    *latest = reason;
    code
}

/// The latest failure's reason.
pub fn latest() -> String {
    lock(&LATEST).clone()
}
