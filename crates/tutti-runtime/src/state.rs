//! Each rank's protocol state: how it starts, the faults that it reports, and starting afresh.

use std::sync::atomic::{AtomicU64, Ordering};

use tutti_abi::Assertion;
use tutti_abi::state::{self, FaultKind, record};
use tutti_bundle::Program;

use crate::group::{Group, lock};
use crate::{Error, Fault};

/// What a fault's report needs of a kernel, which may since have been dropped.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Tag {
    kernel: String,
    source: String,
    assertions: Vec<Assertion>,
}

impl Tag {
    pub fn of(program: &Program) -> Self {
        Self {
            kernel: program.identity.kernel.clone(),
            source: program.source_name.clone(),
            assertions: program.signature.assertions.clone(),
        }
    }
}

impl Group {
    /// Makes the group fit for calls again after a kernel has failed. Every process must do so, with
    /// no call left on a stream of its own. Buffers and kernels stay, and recordings are void.
    pub fn reset(&mut self) -> Result<(), Error> {
        self.drain()?;
        self.agree("reset the group", &[])?;
        let _no_abort = self.aborted.clear();
        self.resets += 1;
        let addresses = self.ranks().filter_map(|rank| self.state.as_ref()?.address(rank));
        for (local, address) in addresses.enumerate() {
            self.record_of(local)[record::KIND as usize].store(0, Ordering::Release);
            // SAFETY: the state is as long as the image, and no rank has a kernel running.
            unsafe { self.devices[local].write(address, &self.initial_state(local))? };
        }
        self.agree("reset the group", &[]).map(drop)
    }

    fn record_of(&self, local: usize) -> &[AtomicU64; record::WORDS as usize] {
        // SAFETY: the record is this many aligned words of host memory, which kernels store atomically.
        unsafe { &*(self.records[local].handle as *const _) }
    }

    pub(crate) fn initial_state(&self, local: usize) -> Vec<u8> {
        let mut image = self.options.first_step.to_le_bytes().repeat(state::BYTES as usize / 4);
        image[..state::GENERATION as usize].fill(0);
        let ticks = self.options.deadline.as_secs_f64()
            * self.devices[local].unit().ticks_per_second as f64;
        // Kernels double the deadline, and compare it as a signed number.
        let words = [
            (state::DEADLINE, (ticks as u64).min(1 << 61)),
            (state::FAULT_RECORD, self.records[local].handle),
        ];
        for (offset, word) in words {
            image[offset as usize..][..8].copy_from_slice(&word.to_le_bytes());
        }
        image
    }

    pub(crate) fn has_failed(&self, local: usize) -> bool {
        self.record_of(local)[record::KIND as usize].load(Ordering::Relaxed) != 0
    }

    /// Reports the kernels that have failed so far, without waiting for any.
    pub fn faults(&self) -> Result<(), Error> {
        let fault = |(local, rank): (usize, u32)| {
            let word = |index: u32| self.record_of(local)[index as usize].load(Ordering::Acquire);
            let kind = FaultKind::from_repr(word(record::KIND))?;
            let Tag { kernel, source, assertions } =
                lock(&self.tags).get(word(record::TAG) as usize).cloned().unwrap_or_default();
            let departed = self.peers.iter().flat_map(|peers| lock(peers).departed()).collect();
            let (block, line, peer) =
                (word(record::BLOCK) as u32, word(record::LINE) as u32, word(record::PEER) as i64);
            let failed = assertions.into_iter().find(|assertion| {
                kind == FaultKind::Assertion
                    && assertion.line == line
                    && assertion.precondition.is_none()
            });
            Some(Fault {
                kind,
                rank,
                block,
                peer,
                kernel,
                source,
                line,
                message: failed.map(|assertion| assertion.message),
                deadline: self.options.deadline,
                departed,
            })
        };
        let faults: Vec<Fault> = self.ranks().enumerate().filter_map(fault).collect();
        if faults.is_empty() { self.aborted.check() } else { Err(Error::Faults(faults)) }
    }
}
