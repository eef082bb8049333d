//! Ending a group's waits from another thread.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use tutti_abi::state::{self, record};

use crate::device::{Device, Resource};
use crate::group::lock;
use crate::{Buffer, Error, Group};

/// Whether a group has been aborted since it was made or reset.
#[derive(Default)]
pub(crate) struct Aborted {
    flag: AtomicBool,
    /// Keeps an abort's store apart from a reset's plain writes to the same word.
    writing: Mutex<()>,
}

impl Aborted {
    pub fn check(&self) -> Result<(), Error> {
        match self.flag.load(Ordering::SeqCst) {
            true => Err(Error::Call("the group has been aborted".into())),
            false => Ok(()),
        }
    }

    /// No abort touches the state until the result is dropped.
    pub fn clear(&self) -> MutexGuard<'_, ()> {
        let writing = lock(&self.writing);
        self.flag.store(false, Ordering::SeqCst);
        writing
    }
}

pub struct Aborter {
    /// Each with a side stream.
    devices: Vec<(Arc<dyn Device>, Resource)>,
    first: u32,
    state: Option<Buffer>,
    records: Arc<[Resource]>,
    sockets: Vec<UnixStream>,
    aborted: Arc<Aborted>,
}

impl Group {
    pub fn aborter(&self) -> Result<Aborter, Error> {
        let sockets = self.peers.as_ref().map_or(Ok(vec![]), |peers| lock(peers).sockets());
        let sockets = sockets.map_err(Error::system("duplicating a socket"))?;
        let devices = self.devices.iter().map(|device| Ok((device.clone(), device.side_stream()?)));
        Ok(Aborter {
            devices: devices.collect::<Result<_, Error>>()?,
            first: self.first,
            state: self.state.clone(),
            records: self.records.clone(),
            sockets,
            aborted: self.aborted.clone(),
        })
    }
}

impl Aborter {
    /// Ends this process's waiting kernels, on whatever streams, and leaves the group. The results
    /// of calls that had not ended are undefined, so the group then reports an error, as after a fault.
    pub fn abort(&self) -> Result<(), Error> {
        let flag = || self.aborted.flag.store(true, Ordering::SeqCst);
        // A reset may hold the lock while it waits on the sockets, and it clears the flag.
        flag();
        self.sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        let _writing = lock(&self.aborted.writing);
        flag();
        for page in &*self.records {
            // SAFETY: the word is aligned host memory, which all touch atomically.
            let kind = unsafe {
                AtomicU64::from_ptr((page.handle as *mut u64).add(record::KIND as usize))
            };
            // A fault that came first stays.
            kind.compare_exchange(0, record::ABORTED, Ordering::SeqCst, Ordering::SeqCst).ok();
        }
        // That ends long waits with no queue's help. This also stops kernels that do not wait, or never look there.
        let addresses = (self.first..).map_while(|rank| self.state.as_ref()?.address(rank));
        let poison = |((device, side), address): (&(Arc<dyn Device>, Resource), u64)| {
            let _outside = device.leave_capture()?;
            // SAFETY: the word lies within the state, and kernels only ever touch it atomically.
            unsafe { device.store(side, address + u64::from(state::POISONED), 1) }
        };
        // One device's failure must not leave the others waiting.
        self.devices.iter().zip(addresses).map(poison).fold(Ok(()), Result::and)
    }
}
