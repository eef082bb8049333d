//! Ending a group's waits from another thread.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tutti_abi::state::{self, record};

use crate::buffer::Buffer;
use crate::device::{Device, Resource};
use crate::error::Error;
use crate::lock::lock;
use crate::ranks::Ranks;
use crate::state::{Aborted, State};

pub struct Aborter {
    /// Each with a side stream.
    devices: Vec<(Arc<dyn Device>, Resource)>,
    first: u32,
    state: Buffer,
    records: Arc<[Resource]>,
    sockets: Vec<UnixStream>,
    aborted: Arc<Aborted>,
}

impl Aborter {
    pub(crate) fn new(ranks: &Ranks, state: &State) -> Result<Self, Error> {
        let sockets = ranks.sockets()?;
        let devices =
            ranks.devices.iter().map(|device| Ok((device.clone(), device.side_stream()?)));
        Ok(Self {
            devices: devices.collect::<Result<_, Error>>()?,
            first: ranks.first,
            state: state.buffer.clone(),
            records: state.records.clone(),
            sockets,
            aborted: state.aborted.clone(),
        })
    }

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
        let addresses = (self.first..).map_while(|rank| self.state.address(rank));
        let poison = |((device, side), address): (&(Arc<dyn Device>, Resource), u64)| {
            let _outside = device.leave_capture()?;
            // SAFETY: the word lies within the state, and kernels only ever touch it atomically.
            unsafe { device.store(side, address + u64::from(state::POISONED), 1) }
        };
        // One device's failure must not leave the others waiting.
        self.devices.iter().zip(addresses).map(poison).fold(Ok(()), Result::and)
    }
}
