//! The symmetric memory that a kernel owns: its `symm` tensors and its mailboxes.

use std::collections::BTreeMap;
use std::sync::MutexGuard;

use tutti_abi::Signature;
use tutti_bundle::Variant;
use tutti_plan::ScratchLimit;

use crate::device::Memory;
use crate::group::lock;
use crate::{Buffer, Error, Group, Kernel};

/// How long a call needs its scratch.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lifetime {
    /// The group sees the launch end, and holds the scratch until then.
    Launch,
    /// It is on the caller's stream, perhaps in the caller's graph.
    Kernel,
}

/// A variant's number, and the position among its scratch tensors. The mailboxes follow those.
type Key = (usize, usize);

#[derive(Default)]
pub(crate) struct Scratch {
    /// The group's count of resets when the buffers were made.
    resets: u64,
    current: BTreeMap<Key, (Buffer, Lifetime)>,
    /// Buffers that were outgrown, and that a caller's launch may still use.
    retired: Vec<Buffer>,
}

impl Scratch {
    /// A buffer of at least `bytes`, from `make` if the current one is too small.
    fn get(
        &mut self,
        key: Key,
        bytes: u64,
        lifetime: Lifetime,
        make: impl FnOnce() -> Result<Buffer, Error>,
    ) -> Result<Buffer, Error> {
        if let Some((buffer, needed)) =
            self.current.get_mut(&key).filter(|(buffer, _)| buffer.bytes() >= bytes)
        {
            *needed = if lifetime == Lifetime::Kernel { lifetime } else { *needed };
            return Ok(buffer.clone());
        }
        let buffer = make()?;
        if let Some((old, Lifetime::Kernel)) = self.current.insert(key, (buffer.clone(), lifetime))
        {
            self.retired.push(old);
        }
        Ok(buffer)
    }
}

impl Group {
    fn scratch_of<'a>(&self, kernel: &'a Kernel) -> MutexGuard<'a, Scratch> {
        let mut scratch = lock(&kernel.scratch);
        if scratch.resets != self.resets {
            *scratch = Scratch { resets: self.resets, ..Scratch::default() };
        }
        scratch
    }

    /// Allocates all the mailboxes that `kernel` can need, so that no call has to.
    pub fn reserve(&self, kernel: &Kernel) -> Result<(), Error> {
        self.check_own(kernel)?;
        let mut posting = kernel
            .loaded
            .variants
            .keys()
            .filter(|&&number| kernel.program().variants[number].mailboxes.is_some());
        posting
            .try_for_each(|&number| self.mailboxes(kernel, number, 1, Lifetime::Kernel).map(drop))
    }

    pub(crate) fn check_scratch(
        &self,
        signature: &Signature,
        variant: &Variant,
        scalars: &[u64],
    ) -> Result<(), Error> {
        let mut needed = 0u64;
        for tensor in &variant.scratch {
            needed = needed.saturating_add(signature.bytes(tensor, scalars)?);
        }
        Ok(ScratchLimit(self.options.scratch_bytes).take(needed).map(drop)?)
    }

    pub(crate) fn scratch(
        &self,
        kernel: &Kernel,
        key: Key,
        bytes: u64,
        lifetime: Lifetime,
    ) -> Result<Buffer, Error> {
        let room = match lifetime {
            Lifetime::Launch => bytes,
            Lifetime::Kernel => ScratchLimit(self.options.scratch_bytes).doubled(bytes),
        };
        self.scratch_of(kernel).get(key, bytes, lifetime, || self.allocate(room, 0))
    }

    /// New mailboxes have new counters on every rank at once, so they owe nothing to the old.
    pub(crate) fn mailboxes(
        &self,
        kernel: &Kernel,
        number: usize,
        blocks: u32,
        lifetime: Lifetime,
    ) -> Result<Buffer, Error> {
        let variant = &kernel.program().variants[number];
        let rows = variant.mailboxes.expect("the caller has seen that there are mailboxes");
        // Where growing would take other processes, or keep the old rows, there is no growing.
        let blocks = if lifetime == Lifetime::Kernel || self.is_joined() {
            kernel.most_blocks(number)
        } else {
            blocks
        };
        let bytes = u64::from(blocks) * rows.block_bytes;
        let prepare = |local: usize, address: u64| {
            let (device, first_step) = (&self.devices[local], self.options.first_step);
            let counters = first_step.to_le_bytes().repeat(rows.counter_bytes as usize / 4);
            let mut starts =
                (0..bytes).step_by(rows.block_bytes as usize).filter(|_| first_step != 0);
            // SAFETY: the allocation is new and this long, and the counters lie within each row.
            unsafe {
                device.fill(address, 0xff, bytes)?;
                starts.try_for_each(|row| device.write(address + row, &counters))
            }
        };
        self.scratch_of(kernel).get((number, variant.scratch.len()), bytes, lifetime, || {
            self.allocate_with(bytes, Memory::Polled, prepare)
        })
    }
}
