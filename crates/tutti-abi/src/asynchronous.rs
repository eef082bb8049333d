//! The instructions of a product's pipeline, as NVIDIA defines them. The compiler writes them, and on the
//! host the runtime emulates them.

use strum::FromRepr;

/// The bytes of one line of a stage, which are swizzled among eight lines.
pub const LINE_BYTES: u32 = 128;
/// The threads that issue one `wgmma` together.
pub const WARPGROUP: u32 = 128;
/// The most shared memory that code may declare itself. With more, it takes all of it from the launch.
pub const STATIC_SHARED_BYTES: u32 = 48 << 10;

/// Addresses in shared memory are `I32` offsets. Operands in capitals must be constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromRepr)]
#[repr(u64)]
pub enum Async {
    /// `(mbarrier, arrivals)`: each of its phases ends after so many arrivals, and the bytes that those expect.
    InitBarrier,
    /// `(mbarrier)`
    Arrive,
    /// `(mbarrier, bytes)`
    ArriveExpecting,
    /// `(mbarrier, parity)`: gives whether the latest phase of that parity has ended. It may wait a while.
    TryWait,
    /// `(vote: I1, NUMBER, THREADS)`: a named barrier of so many threads, which tells whether any passed true.
    Meet,
    /// `(MAP, destination, mbarrier, coordinates...)`: TMA copies the box of the tensor map at this word of the
    /// launch arguments. The innermost coordinate is the first, and what is outside the tensor becomes zero.
    CopyBox,
    /// `(BYTES, destination, address: I64, present)`: `cp.async`, with zeros after the bytes that are present.
    Copy,
    /// `(mbarrier)`: arrives once this thread's earlier `cp.async` have landed.
    ArriveAfterCopies,
    /// Waits until they have.
    AwaitCopies,
    /// `(GLOBAL: I1)`: lets TMA and `wgmma`, which use the async proxy, see ordinary accesses that come before,
    /// to shared memory or else to global memory.
    FenceProxy,
    /// Comes between any other access to accumulators and the next `Multiply`.
    FenceAccumulators,
    /// `(DTYPE OF A, DTYPE OF B, A IS TRANSPOSED, B IS TRANSPOSED, ADDS, descriptor of a, descriptor of b, accumulators...)`:
    /// starts a `wgmma` of 64 rows, and gives the accumulators. Dtypes are positions in [`DType::ALL`](crate::DType::ALL).
    Multiply,
    /// Makes a group of the `Multiply` since the last one.
    Commit,
    /// `(PENDING)`: waits until at most so many groups are unfinished.
    AwaitProducts,
    /// `(accumulators...)`: gives them back, for other instructions to use. No group may be unfinished.
    Collect,
    /// `(REGISTERS, ARE MORE: I1)`: `setmaxnreg`.
    SetRegisters,
    /// Gives true in one lane of the warp, which all lanes ask. The assembler knows that only one goes on from there.
    Elect,
}
