//! Device memory, and tensors within it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use crate::device::{Memory, Parcel, Resource};
use crate::group::lock;
use crate::{Error, Group};

/// Memory of one size on every rank of a group. Clones name the same memory, which stays until the
/// last clone and the last launch are done.
#[derive(Clone)]
pub struct Buffer(Arc<Copies>);

struct Copies {
    group: u64,
    bytes: u64,
    /// The rank of the first copy. A symmetric buffer has them all.
    first: u32,
    addresses: Vec<u64>,
    _owners: Vec<Resource>,
    symmetric: bool,
}

/// A group's symmetric buffers, by the address of each copy that is in this process.
pub(crate) type Registry = Mutex<BTreeMap<u64, Entry>>;
pub(crate) struct Entry(Weak<Copies>);

/// A tensor within a buffer.
#[derive(Clone)]
pub struct View {
    pub buffer: Buffer,
    /// In bytes.
    pub offset: u64,
    /// In elements, one for each axis. `None` means dense and row-major.
    pub strides: Option<Vec<u64>>,
}

impl Buffer {
    pub fn bytes(&self) -> u64 {
        self.0.bytes
    }

    /// A dense tensor that starts `offset` bytes in.
    pub fn view(&self, offset: u64) -> View {
        View { buffer: self.clone(), offset, strides: None }
    }

    /// Where the copy of `rank` lies on this process's devices, if they can reach it.
    pub fn address(&self, rank: u32) -> Option<u64> {
        self.0.addresses.get(rank.checked_sub(self.0.first)? as usize).copied()
    }

    /// Each rank's address if it is symmetric, and else none.
    pub(crate) fn addresses(&self) -> &[u64] {
        if self.0.symmetric { &self.0.addresses } else { &[] }
    }

    /// The address of `length` bytes at `offset` in the copy of `rank`, or else what is wrong with them.
    pub(crate) fn range(
        &self,
        group: &Group,
        rank: u32,
        offset: u64,
        length: u64,
    ) -> Result<u64, String> {
        let base = self.address(rank).filter(|_| self.0.group == group.id);
        let base = base.ok_or_else(|| format!("is not memory of rank {rank} of this group"))?;
        match offset.checked_add(length) {
            Some(end) if end <= self.bytes() => Ok(base + offset),
            _ => Err(format!(
                "takes {length} bytes from offset {offset}, but its buffer has {}",
                self.bytes()
            )),
        }
    }
}

impl Group {
    /// A symmetric buffer with every byte set to `byte`. It can hold any tensor.
    pub fn allocate(&self, bytes: u64, byte: u8) -> Result<Buffer, Error> {
        self.allocate_filled(bytes, Memory::Symmetric, byte)
    }

    /// The same for tensors that are not `Symm`. AMD's GPUs cache it better, and no other process takes part.
    pub fn allocate_local(&self, bytes: u64, byte: u8) -> Result<Buffer, Error> {
        self.allocate_filled(bytes, Memory::Local, byte)
    }

    pub(crate) fn allocate_filled(
        &self,
        bytes: u64,
        memory: Memory,
        byte: u8,
    ) -> Result<Buffer, Error> {
        // SAFETY: the allocation is new, and this long.
        self.allocate_with(bytes, memory, |local, address| unsafe {
            self.devices[local].fill(address, byte, bytes.max(1))
        })
    }

    /// `prepare` gets each of this process's copies before any peer can touch it.
    pub(crate) fn allocate_with(
        &self,
        bytes: u64,
        memory: Memory,
        prepare: impl Fn(usize, u64) -> Result<(), Error>,
    ) -> Result<Buffer, Error> {
        let (symmetric, _outside) = (memory != Memory::Local, self.devices[0].leave_capture()?);
        let ranks: Vec<Resource> = if symmetric && self.is_joined() {
            self.allocate_jointly(bytes, memory, prepare)?
        } else {
            let copy = |local: usize| {
                let copy = self.devices[local].allocate(bytes, memory)?;
                prepare(local, copy.handle).map(|()| copy)
            };
            (0..self.devices.len()).map(copy).collect::<Result<_, _>>()?
        };
        Ok(self.enrol(bytes, symmetric, ranks.iter().map(|copy| copy.handle).collect(), ranks))
    }

    /// Takes symmetric memory from another allocator. Each address is a rank's copy, as this
    /// process's devices see it.
    ///
    /// # Safety
    /// Each copy has `bytes`, is coherent between GPUs while kernels run, and outlives the buffer and all calls on it.
    pub unsafe fn adopt(&self, bytes: u64, addresses: &[u64]) -> Result<Buffer, Error> {
        self.agree(&format!("adopt {bytes} symmetric bytes on {} ranks", addresses.len()), &[])?;
        if addresses.len() != self.world as usize {
            return Err(Error::Call(format!(
                "symmetric memory needs an address for each of {} ranks",
                self.world
            )));
        }
        Ok(self.enrol(bytes, true, addresses.into(), vec![]))
    }

    fn enrol(
        &self,
        bytes: u64,
        symmetric: bool,
        addresses: Vec<u64>,
        owners: Vec<Resource>,
    ) -> Buffer {
        let first = if symmetric { 0 } else { self.first };
        let buffer = Buffer(Arc::new(Copies {
            group: self.id,
            bytes,
            first,
            addresses,
            _owners: owners,
            symmetric,
        }));
        if symmetric {
            let mut registry = lock(&self.symmetric);
            registry.retain(|_, Entry(copies)| copies.strong_count() > 0);
            let own = self.ranks().filter_map(|rank| buffer.address(rank));
            registry.extend(own.map(|address| (address, Entry(Arc::downgrade(&buffer.0)))));
        }
        buffer
    }

    fn allocate_jointly(
        &self,
        bytes: u64,
        memory: Memory,
        prepare: impl Fn(usize, u64) -> Result<(), Error>,
    ) -> Result<Vec<Resource>, Error> {
        let (device, task, mut own) =
            (&self.devices[0], format!("allocate {bytes} symmetric bytes"), None);
        let exported = device
            .export(bytes, memory)
            .and_then(|(copy, parcel)| prepare(0, own.insert(copy).handle).map(|()| parcel));
        let mut copies = vec![];
        let mapped =
            (0..).zip(self.trade(&task, exported)?).try_for_each(|(rank, parcel): (u32, _)| {
                copies.push(
                    own.take_if(|_| rank == self.first)
                        .map_or_else(|| device.import(bytes, memory, parcel), Ok)?,
                );
                Ok(())
            });
        // No rank may free its copy before all have mapped it.
        self.trade(&task, mapped.map(|()| Parcel::default())).map(|_| copies)
    }

    /// The symmetric buffer in whose copy of `rank` this address lies, and the offset there.
    pub(crate) fn find_symmetric(&self, rank: u32, address: u64) -> Option<(Buffer, u64)> {
        let buffer = Buffer(lock(&self.symmetric).range(..=address).next_back()?.1.0.upgrade()?);
        let offset =
            address.checked_sub(buffer.address(rank)?).filter(|&offset| offset < buffer.bytes())?;
        Some((buffer, offset))
    }

    /// Waits for every launch, and then copies `bytes` into the copy of `rank`.
    ///
    /// It does not wait for other processes. Bytes that their kernels use meanwhile have unspecified values.
    pub fn write(
        &mut self,
        buffer: &Buffer,
        rank: u32,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let (local, address) = self.quiet_range(buffer, rank, offset, bytes.len())?;
        if bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: the range is checked, and no kernel of this process runs.
        unsafe { self.devices[local].write(address, bytes) }
    }

    /// Waits for every launch, and then fills `bytes` from the copy of `rank`.
    ///
    /// As with [`Group::write`], it does not wait for other processes.
    pub fn read(
        &mut self,
        buffer: &Buffer,
        rank: u32,
        offset: u64,
        bytes: &mut [u8],
    ) -> Result<(), Error> {
        let (local, address) = self.quiet_range(buffer, rank, offset, bytes.len())?;
        if bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: as in `write`.
        unsafe { self.devices[local].read(address, bytes) }
    }

    fn quiet_range(
        &mut self,
        buffer: &Buffer,
        rank: u32,
        offset: u64,
        length: usize,
    ) -> Result<(usize, u64), Error> {
        self.synchronize()?;
        let address = buffer.range(self, rank, offset, length as u64);
        Ok((
            self.local(rank)?,
            address.map_err(|problem| Error::Call(format!("the copy {problem}")))?,
        ))
    }
}
