//! Byte offsets within a rank's protocol state, which is symmetric memory that outlives launches.
//!
//! Steps are counted here, on the device, so a replayed graph needs no new arguments. Counters and
//! flags are `u32` and are compared modulo 2^32.

use strum::FromRepr;

use crate::MAX_WORLD;

/// `u32`: not zero once a kernel of this rank has failed. Such a rank signals no more.
pub const POISONED: u32 = 0;
/// `u64`: how many ticks of the device's clock one wait may take.
pub const DEADLINE: u32 = 8;
/// `u64`: the address of this rank's fault record, in memory that the host reads directly.
pub const FAULT_RECORD: u32 = 16;
/// `u64`: the address of this rank's [log](crate::log), or zero if it has none.
pub const LOG: u32 = 24;
/// `u64`: that of its [timeline](crate::timeline), likewise.
pub const TIMELINE: u32 = 32;
/// Sixteen bytes that stay zero. Masked lanes load from here, so loads need no branch.
pub const ZEROS: u32 = 128;
/// `u32`: how many of this rank's blocks have reached the current grid-wide step.
pub const ARRIVED: u32 = 256;
/// `u32`: the sum of arrivals at barriers of this rank's blocks alone. Each such barrier adds 2^31 in all.
pub const ARRIVALS: u32 = 260;
/// `u32`: how many grid-wide steps this rank has finished.
pub const GENERATION: u32 = 384;

/// The channel of steps that the whole grid takes.
pub const GRID_CHANNEL: u32 = 512;
/// The channel of block 0. The other blocks' follow, [`CHANNEL_BYTES`] apart.
pub const BLOCK_CHANNELS: u32 = GRID_CHANNEL + CHANNEL_BYTES;
pub const CHANNEL_BYTES: u32 = 512;
pub const MAX_BLOCKS: u32 = 2048;
/// The most blocks that hold one tile together.
pub const MAX_TEAM: u32 = 8;
pub const BYTES: u32 = BLOCK_CHANNELS + MAX_BLOCKS * CHANNEL_BYTES;

/// Offsets within a channel. Each is an array with one `u32` for each peer.
pub mod channel {
    const ARRAY: u32 = 4 * super::MAX_WORLD;

    /// Barriers that this rank has entered.
    pub const BARRIERS: u32 = 0;
    /// Signals that this rank has sent to the peer.
    pub const SENT: u32 = ARRAY;
    /// The peer's signals that this rank has waited for.
    pub const TAKEN: u32 = 2 * ARRAY;
    /// Written by the peer: barriers that it has entered. On a cache line apart from the counters.
    pub const BARRIER_FLAGS: u32 = 4 * ARRAY;
    /// Written by the peer: signals that it has sent to this rank.
    pub const SIGNAL_FLAGS: u32 = 5 * ARRAY;

    /// One `u32`, the same in every block's channel: the calls so far that had addressed counters.
    pub const CALLS: u32 = 6 * ARRAY;
    /// Two `u32`, which start at zero: the addressed counter with the channel's number, for even and for odd calls.
    pub const COUNTS: u32 = CALLS + 4;
}

/// Indices of the `u64` words of a fault record.
pub mod record {
    /// A [`FaultKind`](super::FaultKind), or zero. Written last. The host stores [`ABORTED`] here.
    pub const KIND: u32 = 0;
    pub const TAG: u32 = 1;
    pub const BLOCK: u32 = 2;
    pub const LINE: u32 = 3;
    pub const PEER: u32 = 4;
    pub const WORDS: u32 = 5;

    /// A kind that is no fault's. A long wait ends when it finds any kind.
    pub const ABORTED: u64 = u64::MAX;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromRepr)]
#[repr(u64)]
pub enum FaultKind {
    /// A peer did not reach a barrier in time.
    Barrier = 1,
    /// A peer did not signal in time.
    Wait,
    /// Another block of the same rank did not arrive in time.
    Grid,
    /// The kernel named a rank that does not exist.
    RankOutOfRange,
    /// A peer did not send its part of a collective in time.
    Collective,
    /// An `assert` failed.
    Assertion,
}

/// How host code reaches its scheduler. The entry point is
/// `fn(arguments: *const u64, thread: *const u64)`, and these index the words of `thread`.
pub mod host {
    pub const THREAD: u32 = 0;
    pub const BLOCK: u32 = 1;
    /// The address of the block's shared memory.
    pub const SHARED: u32 = 2;
    /// The address of a `fn(thread: *const u64, service: u64, value: u64) -> u64`.
    pub const CALL: u32 = 3;
    /// The address of the words that hold the operands of an [`Async`](crate::asynchronous::Async), and then its results.
    pub const OPERANDS: u32 = 4;
    pub const WORDS: u32 = 5;
    /// There is room for so many.
    pub const MAX_OPERANDS: usize = 144;

    #[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
    #[repr(u64)]
    pub enum Service {
        /// Waits for the block's threads, and returns the OR of their values.
        BlockBarrier,
        /// Lets other threads run, between two polls.
        Pause,
        /// Returns a monotonic time in nanoseconds.
        Clock,
        /// Ends the calling thread.
        Exit,
        /// Waits for the warp's threads. Returns the low half of the value of the thread whose number
        /// differs from the caller's in the bits of the high half.
        Shuffle,
        /// Runs the [`Async`](crate::asynchronous::Async) in the low half of the value, with as many operands as the high half says.
        Async,
    }
}
