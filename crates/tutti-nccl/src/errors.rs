//! The functions that put a failure into words.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};

use crate::real::forward;
use crate::status::latest;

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
    let reason = latest().replace('\0', "");
    // SAFETY: it takes a null handle, and gives a static text.
    let theirs = reason
        .is_empty()
        .then(|| unsafe { forward!(@raw ncclGetLastError(0usize) -> *const c_char) });
    theirs.flatten().unwrap_or_else(|| {
        TEXT.set(CString::new(reason).unwrap_or_default());
        TEXT.with_borrow(|text| text.as_ptr())
    })
}
