//! How mail travels. A protocol is a file here that implements [`Wire`], and a name in [`Protocol`].

mod packets;
mod sentinel;
mod staged;

use tutti_ir::Protocol;
use tutti_ir::thread::{Memory, Reach, Reg, Ty};

use crate::emit::Emitter;

/// A thread's tiles travel as *cells*, each one access of at most 16 bytes. ExchangeBuffers start as all ones.
pub trait Wire {
    /// Whether mail stays with the sender until a barrier, rather than being pushed and polled for.
    fn is_pulled(&self) -> bool {
        false
    }

    /// How its slots are read and written.
    fn memory(&self) -> Memory {
        if self.is_pulled() { Memory::Global } else { Memory::Relaxed(Reach::System) }
    }

    /// See [`tutti_ir::Counter::round`].
    fn round(&self) -> Option<u32> {
        None
    }

    /// How many slots the steps go through. A peer is at most one step, or one round, ahead.
    fn slots(&self) -> u32 {
        2 * self.round().unwrap_or(1)
    }

    /// The type of a cell's parts. Each carries one 32-bit word.
    fn part(&self) -> Ty {
        Ty::I32
    }

    /// The part that carries `word` in the step numbered `step`, an `I32`.
    fn encode(&self, _emitter: &mut Emitter, word: Reg, _step: Reg) -> Reg {
        word
    }

    fn decode(&self, _emitter: &mut Emitter, part: Reg) -> Reg {
        part
    }

    /// Whether all of `parts` were sent in this step.
    fn arrived(&self, emitter: &mut Emitter, _parts: &[Reg], _step: Reg) -> Reg {
        emitter.bool(true)
    }

    /// What the receiver writes over each part once it has it, if anything.
    fn eraser(&self) -> Option<u64> {
        None
    }
}

pub fn wire(protocol: Protocol) -> &'static dyn Wire {
    match protocol {
        Protocol::Lamport => &sentinel::Sentinel,
        Protocol::Ll => &packets::Packets,
        Protocol::Staged => &staged::Staged,
    }
}
