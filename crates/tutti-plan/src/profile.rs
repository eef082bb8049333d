//! What a variant moves and waits for, as the compiler counts it for the cost model.

use tutti_abi::Size;

/// What one block does in one pass over a region, with its tiles whole.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// To and from this rank's tensors.
    pub tensor_bytes: f64,
    /// To and from its own exchange buffers.
    pub exchange_bytes: f64,
    /// To and from other ranks.
    pub link_bytes: f64,
    /// How much of all three it stores.
    pub stored_bytes: f64,
    /// How much of the exchange buffers the block goes through as it repeats the region.
    pub footprint_bytes: f64,
    /// The most that its loads have in flight at once.
    pub batch_bytes: f64,
    /// Trips to memory, one after another.
    pub trips: f64,
    /// One-way trips between ranks, one after another.
    pub crossings: f64,
    /// Those that one warp makes for the block.
    pub fences: f64,
    /// Those that every thread makes, but not in a launch's first pass.
    pub thread_fences: f64,
    /// The tile loops, each with the number of its tiles where that is known.
    pub loops: Vec<(Option<Size>, Profile)>,
}
