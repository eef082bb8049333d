//! Pages of host memory that kernels write. Unpinning one would wait for all the GPU's work, so each is used again.

use std::sync::Mutex;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use super::{Cuda, attribute, driver, failed};
use crate::Error;
use crate::device::{HOST_PAGE, Resource};
use crate::group::lock;

/// The id of a context, which no later one has, and the address of a page that is pinned for it.
static SPARE: Mutex<Vec<(u64, u64)>> = Mutex::new(vec![]);

impl Cuda {
    pub(super) fn pinned_page(&self) -> Result<Resource, Error> {
        let mut id = 0;
        // SAFETY: the driver writes one number.
        unsafe { driver!(self, cuCtxGetId(self.context.raw(), &mut id))? };
        let spare = lock(&SPARE).extract_if(.., |(context, _)| *context == id).next();
        let address = spare.map_or_else(|| self.pin(), |(_, address)| Ok(address))?;
        // SAFETY: the page is this long, and nothing else is using it.
        unsafe { (address as *mut u8).write_bytes(0, HOST_PAGE) };
        let context = self.context.clone();
        Ok(self.context.own(address, move |address| {
            context.wait_for_lost_calls();
            lock(&SPARE).push((id, address));
            CUresult::CUDA_SUCCESS
        }))
    }

    /// Where it can be, the page is this process's own, so that reading it is safe even after the
    /// caller has reset the GPU. It is a file's, since a fork must not move it.
    fn pin(&self) -> Result<u64, Error> {
        let same_address = Attribute::CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM;
        if attribute(&self.context, same_address)? != 0 {
            let (page, _) = crate::cpu::shareable(HOST_PAGE as u64)?;
            let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
            // SAFETY: the page is this long, and once it is registered it is never unmapped.
            if unsafe { driver!(self, cuMemHostRegister_v2(page.handle as _, HOST_PAGE, flags)) }
                .is_ok()
            {
                return Ok(std::mem::ManuallyDrop::new(page).handle);
            }
        }
        let mut address = std::ptr::null_mut();
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the driver writes one address, and frees the memory with the context.
        unsafe { driver!(self, cuMemHostAlloc(&mut address, HOST_PAGE, flags))? };
        Ok(address as u64)
    }
}
