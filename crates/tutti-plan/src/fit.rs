//! The cost model's constants, as `cargo xtask fit-model` prints them.

use serde::{Deserialize, Serialize};

/// Times are in microseconds, and rates in bytes a microsecond for each multiprocessor.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fit {
    /// A launch, with the ordinary kernel before it; what each rank on the GPU adds; and each block and warp.
    pub launch: f64,
    pub launch_rank: f64,
    pub launch_block: f64,
    pub launch_warp: f64,
    /// A trip to the cache, what one to memory adds, and a crossing between ranks on one GPU.
    pub trip: f64,
    pub memory_trip: f64,
    pub crossing: f64,
    /// The odds that a trip is hidden, if its loads were issued an iteration ahead.
    pub ahead: f64,
    /// A fence, what each other fence on its multiprocessor adds, and each warp's where all threads fence.
    pub fence: f64,
    pub crowded_fence: f64,
    pub warp_fence: f64,
    /// A barrier of the block, a round of shuffles, and a barrier of the grid with each of its blocks.
    pub barrier: f64,
    pub shuffle: f64,
    pub grid_barrier: f64,
    pub grid_barrier_block: f64,
    /// From one instruction of a warp to its next, and a multiprocessor's time for one.
    pub instruction: f64,
    pub issue: f64,
    /// The rates of one multiprocessor alone, and its share of the cache's.
    pub own_loads: f64,
    pub own_stores: f64,
    pub cache_loads: f64,
    pub cache_stores: f64,
    /// How often what is polled for is loaded once more.
    pub repolls: f64,
    /// The bandwidth for misses, as a multiple of the stated one. It also makes up for what hits in the cache.
    pub efficiency: f64,
    /// The part of the cache that can be used with no misses, and the part more from which all miss.
    pub cache_room: f64,
    pub cache_slope: f64,
    /// How much the tensors push messages out of the cache, and how much of that is left under `streaming`.
    pub eviction: f64,
    pub streaming: f64,
    /// The exponents of the norms that add up the busy times of the parts of a GPU, and those to
    /// the time of waiting. One is a sum, and a large one a maximum. Overlap grows with the blocks
    /// and the warps on a multiprocessor.
    pub contention: f64,
    pub overlap: f64,
    pub overlap_blocks: f64,
    pub overlap_warps: f64,
    /// A thread's registers: these; so many for each word of live tiles, of a batch of loads, and of a
    /// poll; for each rank that it trades with; and for merging a split loop's parts in order.
    pub registers: f64,
    pub tile_registers: f64,
    pub batch_registers: f64,
    pub message_registers: f64,
    pub peer_registers: f64,
    pub merge_registers: f64,
    /// For each word that is loaded ahead.
    pub ahead_registers: f64,
    /// The part of those that a `lean` kernel takes.
    pub lean: f64,
    /// The instructions that each register too many costs in a pass.
    pub spill: f64,
    /// For staged products: from the start of a stage's copy to its arrival; the rates at which one multiprocessor's
    /// stages fill if it is alone and if all copy at once; and the part of the stated products that the tensor cores keep up.
    pub stage_trip: f64,
    pub own_staging: f64,
    pub shared_staging: f64,
    pub product_efficiency: f64,
    /// TMA is slower at filling rows with zeros than at copying them, but a few hide behind the rest.
    /// So a stage takes longer by this times the square of its part that is padding.
    pub padded_staging: f64,
    /// What it adds to a split that the parts are a staged product's.
    pub split_staging: f64,
    /// The part of the stated bandwidth at which factors first come from memory, and what the exponent by which that time
    /// adds to the rest has above one.
    pub factor_efficiency: f64,
    pub factor_overlap: f64,
}

/// The positive constants near `start` at which `loss` is least. It changes one at a time, by steps that grow while they help.
pub fn descend(start: &[f64], sweeps: usize, loss: impl Fn(&[f64]) -> f64) -> Vec<f64> {
    let (mut constants, mut steps, mut least) =
        (start.to_vec(), vec![0.2f64; start.len()], loss(start));
    for at in (0..sweeps).flat_map(|_| 0..start.len()) {
        let mut other = constants.clone();
        other[at] *= steps[at].exp();
        steps[at] *= match loss(&other) {
            lower if lower < least => {
                (constants, least) = (other, lower);
                1.4
            }
            _ if steps[at].abs() > 0.03 => -0.75,
            _ => -3.0,
        };
    }
    constants
}

impl Fit {
    /// To ranks that share an H200, and most of those for staged products to an H100.
    pub const HOPPER: Fit = Fit {
        launch: 1.78,
        launch_rank: 0.314,
        launch_block: 0.00019,
        launch_warp: 3.4e-05,
        trip: 0.355,
        memory_trip: 0.0738,
        crossing: 0.237,
        ahead: 1.39,
        fence: 0.38,
        crowded_fence: 0.0186,
        warp_fence: 0.219,
        barrier: 0.0617,
        shuffle: 0.00831,
        grid_barrier: 3.06,
        grid_barrier_block: 0.00175,
        instruction: 0.000585,
        issue: 0.000158,
        own_loads: 304000.0,
        own_stores: 92700.0,
        cache_loads: 182000.0,
        cache_stores: 30400.0,
        repolls: 2.82,
        efficiency: 1.23,
        cache_room: 0.354,
        cache_slope: 1.68,
        eviction: 4.56,
        streaming: 0.105,
        contention: 2.04,
        overlap: 0.149,
        overlap_blocks: 0.317,
        overlap_warps: 0.106,
        registers: 16.6,
        tile_registers: 0.659,
        batch_registers: 0.626,
        message_registers: 0.443,
        peer_registers: 4.3,
        merge_registers: 16.2,
        ahead_registers: 1.57,
        lean: 0.903,
        spill: 3.65,
        stage_trip: 0.322,
        own_staging: 126000.0,
        shared_staging: 83300.0,
        product_efficiency: 0.872,
        padded_staging: 2.37,
        split_staging: 6.99,
        factor_efficiency: 0.87,
        factor_overlap: 0.799,
    };
}
