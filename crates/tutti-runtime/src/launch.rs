//! The order of each rank's launches, and calls on the caller's own memory and streams.

use tutti_abi::Number;

use crate::device::{Device, Grid, Stream};
use crate::group::Held;
use crate::order::Order;
use crate::pack::{Packed, Pointer};
use crate::scratch::Lifetime;
use crate::{Call, Error, Group, Kernel};

/// After this many launches the group waits, to let go of what they hold.
const MAX_IN_FLIGHT: usize = 4096;

pub(crate) struct Queue {
    pub in_flight: Vec<Held>,
    /// Whether anything was queued since the last wait.
    busy: bool,
    /// For each rank, with the function that it launched last.
    orders: Vec<(Order, Option<u64>)>,
    packed: Packed,
}

impl Queue {
    pub fn new(ranks: usize, tracks_calls: bool) -> Self {
        Self {
            in_flight: vec![],
            busy: false,
            orders: (0..ranks).map(|_| (Order::new(tracks_calls), None)).collect(),
            packed: Packed::with_room(),
        }
    }
}

impl Group {
    /// Queues one call on each of this process's ranks, and returns without waiting for it.
    pub fn launch(&mut self, kernel: &Kernel, call: &Call) -> Result<(), Error> {
        self.make_room()?;
        let (launches, held) = self.prepare(kernel, call)?;
        self.queue.in_flight.push(held);
        launches.iter().enumerate().try_for_each(|(local, launch)| {
            // SAFETY: `prepare` has checked every address, and what they belong to is held.
            // Whoever gave the previous call a stream has vouched for that.
            unsafe { self.enqueue(local, launch.grid, &launch.words, Stream::Own) }
        })
    }

    /// Queues one rank's part of a call, on memory and a stream that may be the caller's. `scalars`
    /// and `tensors` come in the signature's order, with `None` for a default.
    ///
    /// After [`Group::reserve`] it allocates nothing, unless the kernel's `symm` tensors must grow.
    /// If the stream is not the previous call's, it is made to wait for that one.
    ///
    /// # Safety
    /// Each tensor lies whole in memory that this rank's device can reach. That memory, the kernel
    /// and the group stay until the call has ended. The stream exists. Unless the group
    /// [tracks calls](crate::Options::tracks_calls), it also stays until a later call of this rank has
    /// been queued on another stream, if any ever is: [`Group::launch`], [`Group::replay`] and
    /// [`Group::time`] use it too, even after [`Group::synchronize`].
    pub unsafe fn launch_rank<'a>(
        &mut self,
        kernel: &Kernel,
        rank: u32,
        scalars: impl ExactSizeIterator<Item = Option<Number>>,
        tensors: impl ExactSizeIterator<Item = Pointer<'a>>,
        stream: Stream,
    ) -> Result<(), Error> {
        let local = self.local(rank)?;
        if self.has_failed(local) {
            self.faults()?;
        }
        let mut packed = std::mem::take(&mut self.queue.packed);
        let grid = self.pack(kernel, local, scalars, tensors, Lifetime::Kernel, &mut packed);
        // SAFETY: the caller vouches for what `pack` cannot check.
        let outcome =
            grid.and_then(|grid| unsafe { self.enqueue(local, grid, &packed.words, stream) });
        self.queue.packed = packed;
        outcome
    }

    /// # Safety
    /// As for [`Device::launch`](crate::device::Device::launch).
    unsafe fn enqueue(
        &mut self,
        local: usize,
        grid: Grid,
        words: &[u64],
        stream: Stream,
    ) -> Result<(), Error> {
        let grid = self.following(self.queue.orders[local].1, grid);
        // SAFETY: the caller's promise is the same.
        unsafe {
            self.in_order(local, stream, Some(grid.function), |device, early| {
                device.launch(Grid { overlap: grid.overlap && early, ..grid }, words, stream)
            })
        }
    }

    /// Has `queue` put `function` on `stream`, behind the rank's earlier calls.
    ///
    /// # Safety
    /// As for [`Order::then`].
    pub(crate) unsafe fn in_order(
        &mut self,
        local: usize,
        stream: Stream,
        function: Option<u64>,
        queue: impl FnOnce(&dyn Device, bool) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (device, (order, latest)) = (&*self.devices[local], &mut self.queue.orders[local]);
        (*latest, self.queue.busy) = (function, true);
        match device.streams() {
            // SAFETY: the caller's promise is the same.
            Some(driver) => unsafe { order.then(driver, stream, |early| queue(device, early)) },
            None => queue(device, true),
        }
    }

    /// Lets `grid` overlap the `previous` function only where that is safe.
    ///
    /// On a shared GPU, one rank's early blocks could leave no multiprocessor with room for the
    /// larger blocks of another kernel, which a slower rank has yet to start.
    pub(crate) fn following(&self, previous: Option<u64>, grid: Grid) -> Grid {
        Grid {
            overlap: grid.overlap && (self.sharing == 1 || previous == Some(grid.function)),
            ..grid
        }
    }

    /// Refuses more work once a kernel has failed, and bounds what is held for queued work.
    pub(crate) fn make_room(&mut self) -> Result<(), Error> {
        if self.queue.in_flight.len() >= MAX_IN_FLIGHT || self.faults().is_err() {
            self.synchronize()
        } else {
            Ok(())
        }
    }

    /// Waits for every launch on the ranks' own streams, or on any if the group
    /// [tracks calls](crate::Options::tracks_calls), and reports the kernels that failed.
    pub fn synchronize(&mut self) -> Result<(), Error> {
        self.drain().and_then(|()| self.faults())
    }

    pub(crate) fn drain(&mut self) -> Result<(), Error> {
        let busy = std::mem::take(&mut self.queue.busy) || !self.queue.in_flight.is_empty();
        let wait = |device: &dyn Device| match device.streams() {
            // The caller may have replayed a graph, though the group is not busy.
            Some(driver) if self.options.tracks_calls => {
                let _outside = device.leave_capture()?;
                driver.finish().and(device.synchronize())
            }
            _ if busy => device.synchronize(),
            _ => Ok(()),
        };
        let outcome = self.devices.iter().map(|device| wait(&**device)).fold(Ok(()), Result::and);
        self.queue.in_flight.clear();
        outcome
    }
}
