//! From PTX to a function that can be launched.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUjit_option};
use tutti_abi::ENTRY;

use super::{Cuda, driver, failed};
use crate::Error;
use crate::device::Resource;

const LOG_BYTES: usize = 2048;

impl Cuda {
    /// It loads a library, since threads can assemble those side by side. They take turns at modules,
    /// and the driver's linker gives code with more registers.
    pub(super) fn load_function(&self, code: &[u8]) -> Result<Resource, Error> {
        let [text, entry] =
            [code, ENTRY.as_bytes()].map(|bytes| CString::new(bytes).unwrap_or_default());
        let (mut library, mut module, mut function) = (null_mut(), null_mut(), null_mut());
        let mut log = vec![0u8; LOG_BYTES];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = vec![log.as_mut_ptr() as usize, LOG_BYTES - 1];
        let explain = |error: Error, log: &[u8]| {
            Error::Program(format!(
                "{error} {}",
                CStr::from_bytes_until_nul(log).unwrap_or_default().to_string_lossy()
            ))
        };
        let (text, settings) = (text.as_ptr().cast(), values.as_mut_ptr().cast());
        // SAFETY: the text ends in a zero, and the driver copies it. The log comes with its size.
        unsafe {
            driver!(
                self,
                cuLibraryLoadData(
                    &mut library,
                    text,
                    options.as_mut_ptr(),
                    settings,
                    2,
                    null_mut(),
                    null_mut(),
                    0
                )
            )
        }
        .map_err(|error| explain(error, &log))?;
        // SAFETY: the owner unloads the library once.
        let resource =
            self.own(library as u64, |library| unsafe { sys::cuLibraryUnload(library as _) });
        // SAFETY: the library is live. This loads the function now, and not while a peer spins.
        unsafe {
            driver!(self, cuLibraryGetModule(&mut module, library)).and_then(|()| {
                driver!(self, cuModuleGetFunction(&mut function, module, entry.as_ptr()))
            })
        }
        .map_err(|error| explain(error, &log))?;
        // The driver may assemble the library again for another context, and write to the log then.
        Ok(Resource { handle: function as u64, owner: Box::new((resource.owner, log, values)) })
    }
}
