//! Failures as C sees them, and the reading of C's pointers.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use tutti_runtime::Error;

#[repr(C)]
#[derive(Clone, Copy)]
#[expect(clippy::enum_variant_names, reason = "C has one scope for all enumerators")]
pub enum Status {
    TuttiOk = 0,
    /// An argument is at fault, and nothing was done.
    TuttiInvalid = 1,
    /// There is no such driver, device or link.
    TuttiUnavailable = 2,
    /// The driver reports a failure.
    TuttiDevice = 3,
    /// On the device, or beyond the group's scratch.
    TuttiOutOfMemory = 4,
    /// The bundle is unreadable, damaged, or has no program for this group.
    TuttiBundle = 5,
    /// Another rank has failed, differs, or did not come in time.
    TuttiPeer = 6,
    TuttiInternal = 7,
}

pub struct Failure(pub Status, pub String);

pub fn invalid(message: impl Into<String>) -> Failure {
    Failure(Status::TuttiInvalid, message.into())
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Unavailable(_) | Error::NotResident { .. } => Status::TuttiUnavailable,
            Error::Device { .. } => Status::TuttiDevice,
            Error::OutOfMemory(_) | Error::Scratch { .. } => Status::TuttiOutOfMemory,
            Error::Program(_) => Status::TuttiBundle,
            Error::Peer { .. } | Error::Disagreement(_) | Error::Faults(_) => Status::TuttiPeer,
            _ => Status::TuttiInvalid,
        };
        Self(kind, error.to_string())
    }
}

thread_local! {
    static LATEST: RefCell<CString> = RefCell::default();
}

/// What went wrong in this thread's latest failed call. The text stays until its next.
#[unsafe(no_mangle)]
extern "C" fn tutti_error() -> *const c_char {
    LATEST.with_borrow(|text| text.as_ptr())
}

/// The status of `work`, whose message it keeps.
pub fn report(work: impl FnOnce() -> Result<(), Failure>) -> Status {
    let panicked = |_| {
        Err(Failure(Status::TuttiInternal, "Tutti has panicked, which is a fault in it".into()))
    };
    let Err(Failure(kind, message)) = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked)
    else {
        return Status::TuttiOk;
    };
    LATEST.set(CString::new(message.replace('\0', "")).unwrap_or_default());
    kind
}

pub fn given<T>(pointer: Option<T>, name: &str) -> Result<T, Failure> {
    pointer.ok_or_else(|| invalid(format!("`{name}` is a null pointer")))
}

/// # Safety
/// `pointer` is null, or a string that stays for `'a`.
pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a CStr, Failure> {
    // SAFETY: the caller vouches for what is not null.
    given((!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }), name)
}

/// # Safety
/// `pointer` is null, or has `count` items that stay for `'a`.
pub unsafe fn items<'a, T>(
    pointer: *const T,
    count: usize,
    name: &str,
) -> Result<&'a [T], Failure> {
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: the caller vouches for what is not null.
    given((!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts(pointer, count) }), name)
}
