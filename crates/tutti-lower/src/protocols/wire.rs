//! What a protocol has to say.

use tutti_ir::thread::{Memory, Reach, Reg, Ty};

use crate::builder::Builder;

/// A thread's tiles travel as *cells*, each one access of at most 16 bytes. Exchange buffers start as all ones.
pub trait Wire {
    /// Whether a message stays with the sender until a barrier, rather than being pushed and polled for.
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

    /// How many slots the exchanges go through. A peer is at most one exchange, or one round, ahead.
    fn slots(&self) -> u32 {
        2 * self.round().unwrap_or(1)
    }

    /// The type of a cell's parts. Each carries one 32-bit word.
    fn part(&self) -> Ty {
        Ty::I32
    }

    /// The part that carries `word` in `epoch`, an `I32`.
    fn encode(&self, _code: &mut Builder, word: Reg, _epoch: Reg) -> Reg {
        word
    }

    fn decode(&self, _code: &mut Builder, part: Reg) -> Reg {
        part
    }

    /// Whether all of `parts` were sent in this epoch.
    fn arrived(&self, code: &mut Builder, _parts: &[Reg], _epoch: Reg) -> Reg {
        code.bool(true)
    }

    /// What the receiver writes over each part once it has it, if anything.
    fn eraser(&self) -> Option<u64> {
        None
    }
}
