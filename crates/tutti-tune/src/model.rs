//! A cost model: the time of a call, from what a variant moves and from the machine's figures.
//!
//! It orders the search and picks the untuned choices. Bandwidths are the vendors' figures.
//! Latencies were fitted to loopback on an H100, and for links between GPUs they are assumed.

use tutti_abi::Signature;
use tutti_bundle::Topology;
use tutti_ir::{Config, Hardware, Target};
use tutti_lower::Profile;

// In microseconds.
const LAUNCH: f64 = 1.6;
/// What an overlapped launch still costs.
const OVERLAPPED_LAUNCH: f64 = 0.35;
const MEMORY_TRIP: f64 = 1.0;
const LOOPBACK_CROSSING: f64 = 0.55;
const LINK_CROSSING: f64 = 2.0;
/// For each wave of a multiprocessor that fences.
const WAVE_FENCE: f64 = 0.15;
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

#[derive(Clone, Copy)]
pub struct Model {
    pub target: &'static Target,
    pub topology: Topology,
    pub world: u32,
}

/// The totals of one pass over a region, with its loops.
#[derive(Default)]
struct Pass {
    latency: f64,
    tensor_bytes: f64,
    mailbox_bytes: f64,
    link_bytes: f64,
    stored_bytes: f64,
    flight_bytes: f64,
    /// The tiles of the longest loop within.
    inner_tiles: f64,
}

impl Model {
    /// The ranks on one GPU.
    fn sharing(&self) -> f64 {
        if self.topology == Topology::Separate { 1.0 } else { self.world.into() }
    }

    /// One pass over the region alone, by a block that shares its multiprocessor with `crowding - 1` others.
    fn latency(&self, profile: &Profile, crowding: f64) -> f64 {
        let crossing =
            if self.topology == Topology::Separate { LINK_CROSSING } else { LOOPBACK_CROSSING };
        profile.trips * MEMORY_TRIP
            + profile.crossings * crossing
            + profile.fences * self.fence(crowding)
    }

    fn fence(&self, waves: f64) -> f64 {
        waves * WAVE_FENCE + if self.topology == Topology::Separate { LINK_FENCE } else { 0.0 }
    }

    fn crowding(&self, blocks: f64) -> f64 {
        (blocks * self.sharing() / f64::from(self.target.hardware.multiprocessors)).ceil()
    }

    fn pass(&self, profile: &Profile, count: &impl Fn(&Option<tutti_abi::Size>) -> f64) -> Pass {
        let &Profile {
            tensor_bytes, mailbox_bytes, link_bytes, stored_bytes, flight_bytes, ..
        } = profile;
        let mut total = Pass {
            latency: self.latency(profile, 1.0),
            stored_bytes,
            tensor_bytes,
            mailbox_bytes,
            link_bytes,
            flight_bytes,
            inner_tiles: 1.0,
        };
        for (tiles, body) in &profile.loops {
            let (tiles, each) = (count(tiles), self.pass(body, count));
            total.latency += tiles * each.latency;
            total.tensor_bytes += tiles * each.tensor_bytes;
            total.mailbox_bytes += tiles * each.mailbox_bytes;
            total.link_bytes += tiles * each.link_bytes;
            total.stored_bytes += tiles * each.stored_bytes;
            total.flight_bytes = total.flight_bytes.max(each.flight_bytes);
            total.inner_tiles = total.inner_tiles.max(tiles);
        }
        total
    }

    /// The blocks that each rank can keep resident.
    fn resident(&self, config: &Config, flight_bytes: f64) -> f64 {
        let threads = f64::from(config.threads);
        let in_flight = (flight_bytes / threads / 4.0).min(4.0 * f64::from(config.loads.min(16)));
        let registers = (56.0 + in_flight).min(self.target.registers(config.threads).into());
        let each = (f64::from(self.target.block_registers) / registers / threads)
            .min(2048.0 / threads)
            .min(32.0)
            .floor();
        let launches = if config.pdl { 2.0 } else { 1.0 };
        (each * f64::from(self.target.hardware.multiprocessors) / self.sharing() / launches)
            .floor()
            .clamp(1.0, config.blocks.into())
    }

    /// The time that memory and links take over `tiles` of `each`, by `blocks` that cycle through `footprint` bytes.
    fn transfer(&self, each: &Pass, tiles: f64, blocks: f64, footprint: f64) -> f64 {
        let Hardware { cache_bytes, memory_bandwidth, link_bandwidth, mesh, .. } =
            self.target.hardware;
        let (sharing, memory) = (self.sharing(), EFFICIENCY * memory_bandwidth * 1e3);
        let loaded = each.tensor_bytes + each.mailbox_bytes + each.link_bytes - each.stored_bytes;
        let weight = each.stored_bytes + CACHE_LOADS * loaded;
        let issuing =
            (tiles / blocks).ceil() * self.crowding(blocks) * weight / MULTIPROCESSOR_STORES;
        let cached = sharing * tiles * weight / (CACHE_STORES * memory_bandwidth * 1e3);
        // What outgrows the cache comes from memory: first the tensors, and then the mailboxes too.
        let misses = |bytes: f64| (sharing * bytes / cache_bytes - 0.5).clamp(0.0, 1.0);
        let mail = (each.mailbox_bytes + each.link_bytes) * misses(footprint);
        let streaming = sharing
            * tiles
            * (each.tensor_bytes * misses(tiles * each.tensor_bytes + footprint) + mail)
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
    pub fn microseconds(
        &self,
        profile: &Profile,
        config: &Config,
        signature: &Signature,
        scalars: &[u64],
    ) -> f64 {
        let count = |tiles: &Option<_>| {
            tiles.as_ref().and_then(|tiles| signature.evaluate(tiles, scalars)).unwrap_or(1).max(1)
                as f64
        };
        let parallel = |(tiles, body): &(Option<_>, Profile)| {
            let (tiles, each) = (count(tiles), self.pass(body, &count));
            let resident = self.resident(config, each.flight_bytes);
            // Blocks that would have no tile share the inner loop.
            let parts = if config.split == Some(true) {
                (resident / tiles).floor().clamp(1.0, each.inner_tiles)
            } else {
                1.0
            };
            let (blocks, rounds) =
                ((tiles * parts).min(resident), (tiles * parts / resident).ceil() / parts);
            let transfer = self.transfer(&each, tiles, blocks, blocks * body.footprint_bytes);
            let (crowding, waves) =
                (self.crowding(blocks), f64::from(config.threads / self.target.warp));
            let fencing = ((rounds - 1.0).max(0.0) * body.thread_fences).floor()
                * self.fence(crowding * waves);
            let inner = each.latency - self.latency(body, 1.0);
            // Blocks wait and move in step, so little of the one hides behind the other.
            rounds.ceil() * self.latency(body, crowding) + rounds * inner + fencing + transfer
        };
        let launch = if config.pdl { OVERLAPPED_LAUNCH } else { LAUNCH };
        launch + self.latency(profile, 1.0) + profile.loops.iter().map(parallel).sum::<f64>()
    }
}
