//! Calling HIP, whose newer releases return codes that the enum of `hip-sys` cannot hold.

use std::ffi::{CStr, c_char};

use hip_sys::hiprt::{hipError_t, hipGetErrorString};

use crate::error::Error;

/// A call that has failed.
#[derive(Clone, Copy)]
pub struct Status {
    pub call: &'static str,
    pub code: u32,
}

impl Status {
    pub fn is(self, code: hipError_t) -> bool {
        self.code == code as u32
    }
}

impl From<Status> for Error {
    fn from(Status { call, code }: Status) -> Self {
        // SAFETY: in C the code is an integer, and HIP has a static text for every one.
        let text = unsafe {
            let describe: unsafe extern "C" fn(u32) -> *const c_char =
                std::mem::transmute(hipGetErrorString as unsafe extern "C" fn(_) -> _);
            CStr::from_ptr(describe(code))
        };
        Error::Device { call, reason: format!("{} ({code})", text.to_string_lossy()) }
    }
}

/// A function of HIP's.
pub trait Function: Sized {
    /// The same with the result that it has in C.
    type Plain;

    fn plain(self) -> Self::Plain;
}

macro_rules! functions {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> Function for unsafe extern "C" fn($first, $($rest),*) -> hipError_t {
            type Plain = unsafe extern "C" fn($first, $($rest),*) -> u32;

            fn plain(self) -> Self::Plain {
                // SAFETY: the enum is represented as a `u32`.
                unsafe { std::mem::transmute::<Self, Self::Plain>(self) }
            }
        }
        functions!($($rest)*);
    };
}
functions!(A B C D E F G H I J K);

/// Makes a call, and gives a `Result<(), Status>`.
macro_rules! hip {
    (@type_of $argument:expr) => { _ };
    ($call:ident($($argument:expr),*)) => {{
        let typed: unsafe extern "C" fn($(hip!(@type_of $argument)),*) -> _ = hip_sys::hiprt::$call;
        match $crate::hip::calls::Function::plain(typed)($($argument),*) {
            0 => Ok(()),
            code => Err(Status { call: stringify!($call), code }),
        }
    }};
}
pub(super) use hip;
