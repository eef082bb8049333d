//! `ncclResult_t`, and what stands behind it.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tutti_runtime::Error;

use crate::real::forward;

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

/// Writes a whole line at once, since ranks share standard error.
pub fn say(line: std::fmt::Arguments) {
    drop(std::io::stderr().write_all(format!("tutti-nccl: {line}\n").as_bytes()));
}

/// Says something if `TUTTI_NCCL_LOG` asks for it.
macro_rules! log {
    ($($text:tt)*) => {
        if $crate::settings::logs() {
            $crate::status::say(format_args!($($text)*));
        }
    };
}
pub(crate) use log;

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
    crate::communicator::lock(&LATEST).clone_from(reason);
}

/// The result of `work`. Few callers ask for a reason, so a new one is also printed.
pub fn report(work: impl FnOnce() -> Outcome) -> c_int {
    let Err(Failure(code, reason)) = guarded(work) else { return SUCCESS };
    if code == IN_PROGRESS {
        return code;
    }
    let mut latest = crate::communicator::lock(&LATEST);
    if !reason.is_empty() && reason != *latest {
        say(format_args!("error: {reason}"));
    }
    *latest = reason;
    code
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(code: c_int) -> *const c_char {
    let texts = [
        c"no error",
        c"the GPU's driver failed",
        c"the system failed, or lacks something",
        c"internal error",
        c"invalid argument",
        c"invalid usage",
        c"another rank failed or left",
        c"the operation is in progress",
        c"timeout",
    ];
    texts.get(code as usize).unwrap_or(&c"unknown result").as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetLastError(_: usize) -> *const c_char {
    thread_local! {
        static TEXT: RefCell<CString> = RefCell::default();
    }
    let reason = crate::communicator::lock(&LATEST).replace('\0', "");
    // SAFETY: it takes a null handle, and gives a static text.
    let theirs = reason
        .is_empty()
        .then(|| unsafe { forward!(@raw ncclGetLastError(0usize) -> *const c_char) });
    theirs.flatten().unwrap_or_else(|| {
        TEXT.set(CString::new(reason).unwrap_or_default());
        TEXT.with_borrow(|text| text.as_ptr())
    })
}
