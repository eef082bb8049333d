//! A cost model: the time of a call, from what a variant moves and from the machine's figures.
//!
//! It orders the search and picks the untuned choices. Bandwidths are the vendors' figures.
//! Latencies were fitted to loopback on an H100, and for links between GPUs they are assumed.

use tutti_abi::{Signature, Size};

use crate::grid::{GridLimit, Occupancy};
use crate::hardware::Hardware;
use crate::plan::Topology;
use crate::profile::Profile;
use crate::scratch::{Claim, ScratchLimit};

// In microseconds.
const LAUNCH: f64 = 1.6;
/// What a programmatic dependent launch still costs.
const DEPENDENT_LAUNCH: f64 = 0.35;
const MEMORY_TRIP: f64 = 1.0;
const LOOPBACK_CROSSING: f64 = 0.55;
const LINK_CROSSING: f64 = 2.0;
/// For each warp of a multiprocessor that fences.
const WARP_FENCE: f64 = 0.15;
/// A fence also waits until its stores have come back over the link.
const LINK_FENCE: f64 = 3.0;

/// The part of a stated bandwidth that kernels reach.
const EFFICIENCY: f64 = 0.8;
/// The cache's bandwidth for stores, as a part of the memory's.
const CACHE_STORES: f64 = 0.55;
/// What a load from the cache costs, as a part of a store.
const CACHE_LOADS: f64 = 0.1;
/// The bytes that one multiprocessor stores in a microsecond.
const MULTIPROCESSOR_STORES: f64 = 45e3;

/// The machine on which calls are modelled.
#[derive(Clone, Copy)]
pub struct Model {
    pub hardware: Hardware,
    /// The threads of a warp.
    pub warp: u32,
    /// The 32-bit registers of a multiprocessor.
    pub block_registers: u32,
    pub topology: Topology,
    pub world: u32,
    /// How many groups may run on a GPU at once.
    pub side_by_side: u32,
    pub scratch: ScratchLimit,
}

/// What the model needs to know of a variant.
#[derive(Clone, Debug)]
pub struct Cost {
    pub profile: Profile,
    /// In a block.
    pub threads: u32,
    /// The most registers that each of them can have.
    pub thread_registers: u32,
    /// The most blocks that its plan allows.
    pub blocks: u32,
    /// The most 16-byte loads that a thread keeps in flight.
    pub loads: u32,
    pub pdl: bool,
    /// Whether blocks that have no tile help with the others' inner loops.
    pub split: bool,
}

/// The totals of one pass over a region, with its loops.
#[derive(Default)]
struct Pass {
    latency: f64,
    tensor_bytes: f64,
    exchange_bytes: f64,
    link_bytes: f64,
    stored_bytes: f64,
    batch_bytes: f64,
    /// The tiles of the longest loop within.
    inner_tiles: f64,
}

impl Model {
    /// The ranks on one GPU.
    fn sharing(&self) -> u32 {
        if self.topology == Topology::Separate { 1 } else { self.world }
    }

    /// One pass over the region alone, by a block that shares its multiprocessor with `crowding - 1` others.
    fn latency(&self, profile: &Profile, crowding: f64) -> f64 {
        let crossing =
            if self.topology == Topology::Separate { LINK_CROSSING } else { LOOPBACK_CROSSING };
        profile.trips * MEMORY_TRIP
            + profile.crossings * crossing
            + profile.fences * self.fence(crowding)
    }

    fn fence(&self, warps: f64) -> f64 {
        warps * WARP_FENCE + if self.topology == Topology::Separate { LINK_FENCE } else { 0.0 }
    }

    fn crowding(&self, blocks: f64) -> f64 {
        (blocks * f64::from(self.sharing()) / f64::from(self.hardware.multiprocessors)).ceil()
    }

    fn pass(&self, profile: &Profile, count: &impl Fn(&Option<Size>) -> f64) -> Pass {
        let &Profile {
            tensor_bytes, exchange_bytes, link_bytes, stored_bytes, batch_bytes, ..
        } = profile;
        let mut total = Pass {
            latency: self.latency(profile, 1.0),
            stored_bytes,
            tensor_bytes,
            exchange_bytes,
            link_bytes,
            batch_bytes,
            inner_tiles: 1.0,
        };
        for (tiles, body) in &profile.loops {
            let (tiles, each) = (count(tiles), self.pass(body, count));
            total.latency += tiles * each.latency;
            total.tensor_bytes += tiles * each.tensor_bytes;
            total.exchange_bytes += tiles * each.exchange_bytes;
            total.link_bytes += tiles * each.link_bytes;
            total.stored_bytes += tiles * each.stored_bytes;
            total.batch_bytes = total.batch_bytes.max(each.batch_bytes);
            total.inner_tiles = total.inner_tiles.max(tiles);
        }
        total
    }

    /// The grid limit that the runtime should find for a loop with `body`, whose loads have
    /// `batch_bytes` in flight. A variant that would be refused is modelled on one block.
    fn grid_limit(&self, cost: &Cost, body: &Profile, batch_bytes: f64) -> GridLimit {
        let threads = f64::from(cost.threads);
        let in_flight = (batch_bytes / threads / 4.0).min(4.0 * f64::from(cost.loads.min(16)));
        let registers = (56.0 + in_flight).min(cost.thread_registers.into());
        let each =
            (f64::from(self.block_registers) / registers / threads).min(2048.0 / threads).min(32.0);
        let occupancy = Occupancy {
            multiprocessors: self.hardware.multiprocessors,
            blocks_each: each as u32,
            grids: self.sharing().saturating_mul(self.side_by_side),
        };
        let limit = GridLimit::resident(occupancy, cost.pdl).and_then(|mut limit| {
            let block_bytes = (body.footprint_bytes as u64).max(1);
            let claim = Claim { block_bytes, planned: cost.blocks, limit: &mut limit };
            self.scratch.share(&mut [claim]).ok().map(|()| limit)
        });
        limit.unwrap_or(GridLimit { blocks: 1, pdl: false })
    }

    /// The time that memory and links take over `tiles` of `each`, by `blocks` that cycle through `footprint` bytes.
    fn transfer(&self, each: &Pass, tiles: f64, blocks: f64, footprint: f64) -> f64 {
        let Hardware { cache_bytes, memory_bandwidth, link_bandwidth, mesh, .. } = self.hardware;
        let (sharing, memory) = (f64::from(self.sharing()), EFFICIENCY * memory_bandwidth * 1e3);
        let loaded = each.tensor_bytes + each.exchange_bytes + each.link_bytes - each.stored_bytes;
        let weight = each.stored_bytes + CACHE_LOADS * loaded;
        let issuing =
            (tiles / blocks).ceil() * self.crowding(blocks) * weight / MULTIPROCESSOR_STORES;
        let cached = sharing * tiles * weight / (CACHE_STORES * memory_bandwidth * 1e3);
        // What outgrows the cache comes from memory: first the tensors, and then the exchange buffers too.
        let misses = |bytes: f64| (sharing * bytes / cache_bytes - 0.5).clamp(0.0, 1.0);
        let messages = (each.exchange_bytes + each.link_bytes) * misses(footprint);
        let streaming = sharing
            * tiles
            * (each.tensor_bytes * misses(tiles * each.tensor_bytes + footprint) + messages)
            / memory;
        let links = if mesh { f64::from(self.world.max(2) - 1).min(7.0) / 7.0 } else { 1.0 };
        let linking = match self.topology {
            Topology::Separate => {
                tiles * each.link_bytes / (EFFICIENCY * links * link_bandwidth * 1e3)
            }
            _ => 0.0,
        };
        issuing.max(cached).max(streaming).max(linking)
    }

    /// The time of a call with these scalars.
    pub fn microseconds(&self, cost: &Cost, signature: &Signature, scalars: &[u64]) -> f64 {
        let count = |tiles: &Option<_>| {
            tiles.as_ref().and_then(|tiles| signature.evaluate(tiles, scalars)).unwrap_or(1).max(1)
                as f64
        };
        let parallel = |(tiles, body): &(Option<_>, Profile)| {
            let (tiles, each) = (count(tiles), self.pass(body, &count));
            let limit = self.grid_limit(cost, body, each.batch_bytes);
            let most = f64::from(limit.largest_grid(cost.blocks));
            // Blocks that would have no tile share the inner loop.
            let parts =
                if cost.split { (most / tiles).floor().clamp(1.0, each.inner_tiles) } else { 1.0 };
            let blocks = f64::from(limit.grid(cost.blocks, (tiles * parts) as u64));
            let rounds = (tiles * parts / most).ceil() / parts;
            let transfer = self.transfer(&each, tiles, blocks, blocks * body.footprint_bytes);
            let (crowding, warps) = (self.crowding(blocks), f64::from(cost.threads / self.warp));
            let fencing = ((rounds - 1.0).max(0.0) * body.thread_fences).floor()
                * self.fence(crowding * warps);
            let inner = each.latency - self.latency(body, 1.0);
            // Blocks wait and move together, so little of the one hides behind the other.
            rounds.ceil() * self.latency(body, crowding) + rounds * inner + fencing + transfer
        };
        let profile = &cost.profile;
        let launch = if cost.pdl { DEPENDENT_LAUNCH } else { LAUNCH };
        launch + self.latency(profile, 1.0) + profile.loops.iter().map(parallel).sum::<f64>()
    }
}

#[cfg(test)]
mod tests {
    use crate::samples::{exchange, model, rows};
    use crate::{Cost, Model, ScratchLimit};

    fn time(model: Model, cost: &Cost, m: u64) -> f64 {
        model.microseconds(cost, &rows(), &[m, 4096, 0])
    }

    #[test]
    fn a_large_call_takes_as_long_as_its_links() {
        let (cost, m) = (exchange(2.0, 1.0), 1 << 14);
        let bandwidth = 2.0 * 16384.0 * m as f64 / time(model(), &cost, m) / 1e3;
        assert!((300.0..450.0).contains(&bandwidth), "{bandwidth} GB/s");
    }

    #[test]
    fn a_dependent_launch_saves_most_of_a_launch() {
        let cost = exchange(2.0, 1.0);
        let saved = time(model(), &cost, 1) - time(model(), &Cost { pdl: true, ..cost }, 1);
        assert!((1.0..1.6).contains(&saved), "{saved}");
    }

    #[test]
    fn the_runtimes_limits_cut_the_modelled_grid() {
        let cost = exchange(2.0, 1.0);
        let on_four = time(model(), &Cost { blocks: 4, ..cost.clone() }, 1024);
        assert!(on_four > 2.0 * time(model(), &cost, 1024));
        let scratch = ScratchLimit(4 * 2 * 16384);
        assert_eq!(time(Model { scratch, ..model() }, &cost, 1024), on_four);
        assert_eq!(time(Model { side_by_side: 128, ..model() }, &cost, 1024), on_four);
    }
}
