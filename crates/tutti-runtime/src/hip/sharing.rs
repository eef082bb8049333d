//! Keeping exported memory until its last peer has closed it, since HIP leaves an earlier free undefined.
//!
//! No rank may wait for another as it frees, so the ranks count in host memory who has an allocation open.

use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::cpu;
use crate::device::Resource;
use crate::error::Error;
use crate::lock::lock;

/// The count of an allocation that is gone. No peer can add to it.
const FREED: u64 = u64::MAX;

/// Allocations that were dropped while a peer had them open.
static KEPT: Mutex<Vec<(Resource, Count)>> = Mutex::new(vec![]);

struct Count(Resource);

impl Count {
    fn word(&self) -> &AtomicU64 {
        // SAFETY: the mapping starts a page and lasts as long as `self`, and all touch it atomically.
        unsafe { AtomicU64::from_ptr(self.0.handle as _) }
    }
}

fn free_closed() {
    let is_closed = |(_, count): &mut (Resource, Count)| {
        count.word().compare_exchange(0, FREED, SeqCst, SeqCst).is_ok()
    };
    // Freeing waits for the GPU, so it comes after the lock.
    let closed: Vec<_> = lock(&KEPT).extract_if(.., is_closed).collect();
    drop(closed);
}

struct Lent(Option<(Resource, Count)>);

impl Drop for Lent {
    fn drop(&mut self) {
        lock(&KEPT).extend(self.0.take());
        free_closed();
    }
}

struct Borrowed(Count);

impl Drop for Borrowed {
    fn drop(&mut self) {
        self.0.word().fetch_sub(1, SeqCst);
        free_closed();
    }
}

/// The same allocation, and the file with which peers [`borrow`] it.
pub fn lend(allocation: Resource) -> Result<(Resource, OwnedFd), Error> {
    let ((count, file), handle) = (cpu::shareable(8)?, allocation.handle);
    let owner = Box::new(Lent(Some((allocation, Count(count)))));
    Ok((Resource { handle, owner }, file.into()))
}

/// The mapping that `open` gives, of an allocation that stays for as long as that does.
pub fn borrow(
    file: OwnedFd,
    open: impl FnOnce() -> Result<Resource, Error>,
) -> Result<Resource, Error> {
    let count = Count(cpu::shared(&file.into(), 8)?);
    let counted = count.word().fetch_update(SeqCst, SeqCst, |peers| peers.checked_add(1));
    counted.map_err(|_| Error::Call("another rank has already freed its memory".into()))?;
    let (borrowed, mapping) = (Borrowed(count), open()?);
    // The mapping is closed before the count falls.
    Ok(Resource { handle: mapping.handle, owner: Box::new((mapping, borrowed)) })
}
