//! The ranks of one process, and how they agree with those of others.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tutti_abi::state::{self, record};
use tutti_bundle::{Platform, Topology};

use crate::abort::Aborted;
use crate::buffer::Registry;
use crate::device::{Devices, HOST_PAGE, Memory, Parcel, Placement, Resource};
use crate::launch::Queue;
use crate::options::{check, open};
use crate::rendezvous::Peers;
use crate::{Buffer, DeviceKind, Error, Options, UniqueId};

/// Things that a queued launch uses.
pub(crate) type Held = Arc<dyn Send + Sync>;

/// Ranks that run kernels together. This process has all of them, or has joined as one.
pub struct Group {
    pub(crate) id: u64,
    /// How many times it has been reset.
    pub(crate) resets: u64,
    pub(crate) options: Options,
    pub(crate) world: u32,
    /// The rank of the first of `devices`.
    pub(crate) first: u32,
    pub(crate) devices: Devices,
    platform: Platform,
    /// The most ranks on one GPU.
    pub(crate) sharing: u32,
    /// The other processes, if there are any.
    pub(crate) peers: Option<Mutex<Peers>>,
    pub(crate) symmetric: Registry,
    /// Each rank's protocol state. It is there once the group is made.
    pub(crate) state: Option<Buffer>,
    pub(crate) records: Arc<[Resource]>,
    /// The name and the source's name of each kernel that was loaded, by its tag.
    pub(crate) tags: Mutex<Vec<crate::state::Tag>>,
    pub(crate) queue: Queue,
    pub(crate) aborted: Arc<Aborted>,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Group {
    /// All ranks in this process: one on each GPU if there are enough, and else sharing.
    pub fn new(kind: DeviceKind, world: u32, options: Options) -> Result<Self, Error> {
        check(world, &options)?;
        let devices = open(kind, Placement::Spread(world), &options)?;
        let places: Vec<_> =
            devices.iter().map(|device| device.unit().place.clone().into_bytes()).collect();
        Self::assemble(kind, devices, 0, &places, None, options)
    }

    /// One rank, on GPU `ordinal`, of a group whose other ranks join with the same `id` on this machine.
    ///
    /// All must then allocate symmetric buffers, load kernels and call them in one order.
    pub fn join(
        kind: DeviceKind,
        ordinal: u32,
        id: &UniqueId,
        rank: u32,
        world: u32,
        options: Options,
    ) -> Result<Self, Error> {
        check(world, &options)?;
        if rank >= world {
            return Err(Error::Call(format!("a group of {world} has no rank {rank}")));
        }
        let mut peers = Peers::connect(id, rank, world, options.deadline)?;
        let Options { scratch_bytes, first_step, debug, .. } = options;
        let task = format!(
            "join {world} ranks on {kind:?} with {scratch_bytes} bytes of scratch, from step {first_step}, debug {debug}"
        );
        let mut devices = vec![];
        let place = open(kind, Placement::On(ordinal), &options).map(|opened| {
            devices = opened;
            Parcel { bytes: devices[0].unit().place.clone().into(), file: None }
        });
        let places: Vec<_> =
            peers.all_gather(&task, place)?.into_iter().map(|parcel| parcel.bytes).collect();
        Self::assemble(kind, devices, rank, &places, Some(peers), options)
    }

    /// `places` says where each rank's hardware is.
    fn assemble(
        kind: DeviceKind,
        devices: Devices,
        first: u32,
        places: &[Vec<u8>],
        peers: Option<Peers>,
        options: Options,
    ) -> Result<Self, Error> {
        static GROUPS: AtomicU64 = AtomicU64::new(0);
        let beside = |place| places.iter().filter(|other| *other == place).count() as u32;
        let sharing = places.iter().map(beside).max().unwrap_or(1);
        let topology = match kind {
            DeviceKind::Cpu => Topology::Host,
            _ if sharing > 1 => Topology::Loopback,
            _ => Topology::Separate,
        };
        const { assert!(record::WORDS as usize * 8 <= HOST_PAGE) };
        let records = devices.iter().map(|device| device.host_page()).collect::<Result<_, _>>()?;
        let mut group = Self {
            id: GROUPS.fetch_add(1, Ordering::Relaxed),
            resets: 0,
            world: places.len() as u32,
            first,
            platform: Platform { device: devices[0].unit().name.clone(), topology },
            sharing,
            peers: peers.map(Mutex::new),
            symmetric: Registry::default(),
            state: None,
            records,
            tags: Mutex::default(),
            queue: Queue::new(devices.len(), options.tracks_calls),
            aborted: Arc::default(),
            devices,
            options,
        };
        group.state =
            Some(group.allocate_with(state::BYTES.into(), Memory::Polled, |local, address| {
                // SAFETY: the allocation is new, and as long as the image.
                unsafe { group.devices[local].write(address, &group.initial_state(local)) }
            })?);
        Ok(group)
    }

    /// The `cudaStream_t` or `hipStream_t` that is the own stream of `rank`.
    pub fn stream(&self, rank: u32) -> Result<usize, Error> {
        Ok(self.devices[self.local(rank)?].stream())
    }

    /// Runs `work` with the GPU of `rank` current on this thread, and then restores the thread's own.
    pub fn on_device<T>(&self, rank: u32, work: impl FnOnce() -> T) -> Result<T, Error> {
        let (mut work, mut result) = (Some(work), None);
        self.devices[self.local(rank)?]
            .select_for(&mut || result = work.take().map(|work| work()))?;
        Ok(result.expect("a device that is selected runs the work"))
    }

    pub fn world(&self) -> u32 {
        self.world
    }

    /// The ranks that are in this process.
    pub fn ranks(&self) -> Range<u32> {
        self.first..self.first + self.devices.len() as u32
    }

    /// Whether they are all of its ranks.
    pub fn has_every_rank(&self) -> bool {
        self.devices.len() == self.world as usize
    }

    /// The position of `rank` among this process's.
    pub(crate) fn local(&self, rank: u32) -> Result<usize, Error> {
        match self.ranks().contains(&rank) {
            true => Ok((rank - self.first) as usize),
            false => Err(Error::Call(format!(
                "rank {rank} is not among this process's ranks, {:?}",
                self.ranks()
            ))),
        }
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn platform(&self) -> &Platform {
        &self.platform
    }

    /// The names of the targets whose programs this group can load, best first.
    pub fn targets(&self) -> &'static [&'static str] {
        let lists = self.devices.iter().map(|device| device.unit().targets);
        lists.min_by_key(|targets| targets.len()).unwrap_or_default()
    }

    pub(crate) fn is_joined(&self) -> bool {
        self.peers.is_some()
    }

    /// Each process's parcel, in rank order. See [`Peers::all_gather`].
    pub(crate) fn trade(
        &self,
        task: &str,
        own: Result<Parcel, Error>,
    ) -> Result<Vec<Parcel>, Error> {
        match &self.peers {
            Some(peers) => lock(peers).all_gather(task, own),
            None => own.map(|own| vec![own]),
        }
    }

    /// Every process's `bytes`, at most 64 KiB of them, in rank order. All must name the same `task`,
    /// in words that follow "rank 2 wants to".
    pub fn agree(&self, task: &str, bytes: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        let parcels = self.trade(task, Ok(Parcel { bytes: bytes.into(), file: None }))?;
        Ok(parcels.into_iter().map(|parcel| parcel.bytes).collect())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // Kernels still use the state. They end, by the deadline at the latest.
        drop(self.drain());
    }
}
