//! A GPU's primary context, which is current on a thread only while Tutti calls the driver.

use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{DriverError, result};

use super::calls::failed;
use crate::device::Resource;
use crate::error::Error;

pub struct Context {
    raw: usize,
    pub device: sys::CUdevice,
    /// Whether a call has gone to a stream of the caller's with no event to follow it.
    pub lost_track: AtomicBool,
}

/// Gives the thread its earlier context back when it is dropped, if it had another or none.
pub struct Entered(bool, PhantomData<*const ()>);

impl Drop for Entered {
    fn drop(&mut self) {
        if self.0 {
            // SAFETY: this thread has pushed a context, and the driver writes one handle.
            unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
        }
    }
}

/// Calls `release` on a handle of the driver's when it is dropped.
struct Owner<F: Fn(u64) -> CUresult> {
    context: Arc<Context>,
    handle: u64,
    release: F,
}

impl<F: Fn(u64) -> CUresult> Drop for Owner<F> {
    fn drop(&mut self) {
        if let Ok(_entered) = self.context.enter() {
            (self.release)(self.handle);
        }
    }
}

impl Context {
    pub fn retain(ordinal: u32) -> Result<Arc<Self>, Error> {
        let (mut device, mut raw) = (0, null_mut());
        // SAFETY: the driver writes one number, and then one handle.
        unsafe {
            sys::cuDeviceGet(&mut device, ordinal as i32)
                .result()
                .map_err(failed("finding a GPU"))?;
            sys::cuDevicePrimaryCtxRetain(&mut raw, device)
                .result()
                .map_err(failed("opening a GPU"))?;
        }
        Ok(Arc::new(Self { raw: raw as usize, device, lost_track: false.into() }))
    }

    pub fn raw(&self) -> sys::CUcontext {
        self.raw as _
    }

    pub fn attribute(&self, attribute: Attribute) -> Result<i32, Error> {
        // SAFETY: the device is the driver's.
        unsafe { result::device::get_attribute(self.device, attribute) }
            .map_err(failed("asking about the GPU"))
    }

    pub fn enter(&self) -> Result<Entered, DriverError> {
        let mut current = null_mut();
        // SAFETY: the driver writes one handle, and this context is retained.
        unsafe {
            sys::cuCtxGetCurrent(&mut current).result()?;
            if current != self.raw() {
                sys::cuCtxPushCurrent_v2(self.raw()).result()?;
            }
        }
        Ok(Entered(current != self.raw(), PhantomData))
    }

    pub fn own(
        self: &Arc<Self>,
        handle: u64,
        release: impl Fn(u64) -> CUresult + Send + Sync + 'static,
    ) -> Resource {
        Resource { handle, owner: Box::new(Owner { context: self.clone(), handle, release }) }
    }

    /// Waits for all the GPU's work if some call can be waited for in no other way. The context is current.
    pub fn wait_for_lost_calls(&self) {
        if self.lost_track.load(Ordering::Relaxed) {
            // SAFETY: it takes nothing.
            unsafe { sys::cuCtxSynchronize() };
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it was retained once.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}
