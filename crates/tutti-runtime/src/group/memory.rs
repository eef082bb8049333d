//! A group's buffers.

use super::Group;
use crate::buffer::Buffer;
use crate::device::Memory;
use crate::error::Error;

impl Group {
    /// A symmetric buffer with every byte set to `byte`. It can hold any tensor.
    pub fn allocate(&self, bytes: u64, byte: u8) -> Result<Buffer, Error> {
        self.allocator.filled(&self.ranks, bytes, Memory::Symmetric, byte)
    }

    /// The same for tensors that are not `Symm`. AMD's GPUs cache it better, and no other process takes part.
    pub fn allocate_local(&self, bytes: u64, byte: u8) -> Result<Buffer, Error> {
        self.allocator.filled(&self.ranks, bytes, Memory::Local, byte)
    }

    /// Takes symmetric memory from another allocator. Each address is a rank's copy, as this
    /// process's devices see it.
    ///
    /// # Safety
    /// Each copy has `bytes`, is coherent between GPUs while kernels run, and outlives the buffer and all calls on it.
    pub unsafe fn adopt(&self, bytes: u64, addresses: &[u64]) -> Result<Buffer, Error> {
        self.allocator.adopt(&self.ranks, bytes, addresses)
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
        unsafe { self.ranks.devices[local].write(address, bytes) }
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
        unsafe { self.ranks.devices[local].read(address, bytes) }
    }

    fn quiet_range(
        &mut self,
        buffer: &Buffer,
        rank: u32,
        offset: u64,
        length: usize,
    ) -> Result<(usize, u64), Error> {
        self.synchronize()?;
        let address = buffer.range(&self.ranks, rank, offset, length as u64);
        Ok((
            self.ranks.local(rank)?,
            address.map_err(|problem| Error::Call(format!("the copy {problem}")))?,
        ))
    }
}
