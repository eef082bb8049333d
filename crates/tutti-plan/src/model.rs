//! A cost model: the time of a call after an ordinary kernel, from what a variant does and from the
//! machine's figures.
//!
//! A block waits for one thing after another, while the multiprocessors, the cache, the memory and the
//! links are each busy for some time. The more blocks share a multiprocessor, the more of the waiting
//! hides behind the work. The constants were [fitted](Fit) to loopback, and a [link's](Link) to published times.

use std::sync::Arc;

use tutti_abi::{Share, Signature};

use crate::fit::Fit;
use crate::grid::{GridLimit, Occupancy};
use crate::hardware::Hardware;
use crate::link::{Link, LinkKind};
use crate::profile::{Loop, Profile, TILES_IN_A_BATCH, extent};
use crate::scratch::ScratchLimit;
use crate::splitting::Splitting;

// In microseconds.
/// What a programmatic dependent launch costs after a kernel that does not let it start early.
const DEPENDENT_LAUNCH: f64 = 0.27;
/// What it then saves after a kernel that does.
const EARLY_START: f64 = 0.8;

/// The exponent of the norm by which the time of a link and that of the GPU combine.
const PIPING: f64 = 3.0;

/// For addresses and counts.
const LEAST_REGISTERS: f64 = 40.0;
/// For epochs and the addresses of slots, which a thread keeps while a staged product holds its accumulators.
const EXCHANGE_REGISTERS: f64 = 32.0;
const RESIDENT_THREADS: f64 = 2048.0;
const RESIDENT_BLOCKS: f64 = 32.0;

/// The machine on which calls are modelled.
#[derive(Clone, Copy)]
pub struct Model {
    pub fit: Fit,
    pub hardware: Hardware,
    /// The threads of a warp.
    pub warp: u32,
    /// The 32-bit registers of a multiprocessor.
    pub block_registers: u32,
    /// Without one the ranks share a GPU.
    pub link: Option<Link>,
    pub world: u32,
    /// How many groups may run on a GPU at once.
    pub side_by_side: u32,
    pub scratch: ScratchLimit,
}

/// What the model needs to know of a variant.
#[derive(Clone, Debug)]
pub struct Cost {
    pub profile: Arc<Profile>,
    /// The most registers that a thread's tiles fill at once.
    pub live_words: f64,
    /// In a block.
    pub threads: u32,
    /// The blocks that hold one tile together. The profile and `blocks` count such teams.
    pub team: u32,
    /// The most registers that each of them can have, and that a batch of loads or of polls may fill.
    pub thread_registers: u32,
    pub batch_words: u32,
    pub poll_words: u32,
    /// If it has a pipeline, the blocks that a multiprocessor holds.
    pub residents: Option<u32>,
    /// The most blocks that its plan allows.
    pub blocks: u32,
    pub pdl: bool,
    pub lean: bool,
    pub streaming: bool,
    /// Whether blocks that have no tile help with the others' inner loops.
    pub split: bool,
    /// Whether no block waits for another.
    pub is_wait_free: bool,
}

impl Cost {
    /// How much less than the modelled time a call takes after a kernel that lets it start early.
    pub fn early_start(&self) -> f64 {
        if self.pdl { EARLY_START } else { 0.0 }
    }

    /// The registers that the inner loop `own` fills with its next tile.
    fn words_ahead(&self, own: &Loop) -> f64 {
        let words = own.body.loaded_words;
        if own.only_reads && words <= (self.batch_words / TILES_IN_A_BATCH).into() {
            words
        } else {
            0.0
        }
    }
}

/// The totals of some passes over a region, with its loops.
#[derive(Clone, Copy, Default)]
struct Work {
    /// What one block waits for, where nothing else is in its way.
    waiting: f64,
    trips: f64,
    fences: f64,
    instructions: f64,
    loads: f64,
    stores: f64,
    tensor_bytes: f64,
    message_bytes: f64,
    link_stores: f64,
    link_loads: f64,
    /// How long the tensor cores of a multiprocessor work.
    multiplying: f64,
    staged_bytes: f64,
}

impl Work {
    fn plus(self, times: f64, other: Work) -> Work {
        Work {
            waiting: self.waiting + times * other.waiting,
            trips: self.trips + times * other.trips,
            fences: self.fences + times * other.fences,
            instructions: self.instructions + times * other.instructions,
            loads: self.loads + times * other.loads,
            stores: self.stores + times * other.stores,
            tensor_bytes: self.tensor_bytes + times * other.tensor_bytes,
            message_bytes: self.message_bytes + times * other.message_bytes,
            link_stores: self.link_stores + times * other.link_stores,
            link_loads: self.link_loads + times * other.link_loads,
            multiplying: self.multiplying + times * other.multiplying,
            staged_bytes: self.staged_bytes + times * other.staged_bytes,
        }
    }
}

fn norm(exponent: f64, terms: &[f64]) -> f64 {
    terms.iter().map(|term| term.powf(exponent)).sum::<f64>().powf(exponent.recip())
}

/// The greatest of `measure` over a region and its loops.
fn greatest(profile: &Profile, measure: &impl Fn(&Profile) -> f64) -> f64 {
    profile.loops.iter().map(|own| greatest(&own.body, measure)).fold(measure(profile), f64::max)
}

fn footprint(profile: &Profile) -> f64 {
    profile.footprint_bytes
        + profile.loops.iter().map(|own| own.part_of_grid() * footprint(&own.body)).sum::<f64>()
}

/// The scratch that a variant takes for each block of its grid. The constants for all but staged products were fitted with the footprint.
fn scratch_of_a_block(cost: &Cost) -> f64 {
    let Profile { buffer_bytes, loops, .. } = &*cost.profile;
    match cost.residents {
        Some(_) => buffer_bytes * loops.iter().map(Loop::part_of_grid).fold(1.0, f64::min),
        None => footprint(&cost.profile),
    }
}

/// The most words of messages that a thread polls at once.
fn polled_words(cost: &Cost) -> f64 {
    greatest(&cost.profile, &|own| own.received_words.min(cost.poll_words.into()))
}

impl Model {
    /// The ranks on one GPU.
    fn sharing(&self) -> u32 {
        if self.link.is_some_and(|link| link.kind != LinkKind::Host) { 1 } else { self.world }
    }

    /// The registers that a thread would take if it could have any number.
    pub fn registers(&self, cost: &Cost) -> f64 {
        let batch = greatest(&cost.profile, &|own| own.loaded_words.min(cost.batch_words.into()));
        let polls = polled_words(cost);
        let peers = if polls > 0.0 { f64::from(self.world) } else { 0.0 };
        let merges = cost.split
            && cost
                .profile
                .loops
                .iter()
                .flat_map(|own| &own.body.loops)
                .any(|own| own.splitting.is_some_and(|own| own.in_order));
        let (fit, inner) = (&self.fit, cost.profile.loops.iter().flat_map(|own| &own.body.loops));
        fit.registers
            + fit.ahead_registers * inner.map(|own| cost.words_ahead(own)).fold(0.0, f64::max)
            + fit.tile_registers * cost.live_words
            + fit.batch_registers * batch
            + fit.message_registers * polls
            + fit.peer_registers * peers
            + if merges { fit.merge_registers } else { 0.0 }
    }

    /// The grid limit that the runtime should find. A variant that would be refused is modelled on one block.
    fn grid_limit(&self, cost: &Cost, registers: f64) -> f64 {
        let taken = registers * if cost.lean { self.fit.lean } else { 1.0 };
        let (threads, taken) = (f64::from(cost.threads), taken.min(cost.thread_registers.into()));
        let each = (f64::from(self.block_registers) / taken).min(RESIDENT_THREADS) / threads;
        let occupancy = Occupancy {
            multiprocessors: self.hardware.multiprocessors,
            blocks_each: cost.residents.unwrap_or(each.min(RESIDENT_BLOCKS) as u32),
            warps: cost.threads / self.warp,
            grids: self.sharing().saturating_mul(self.side_by_side),
        };
        let limit = match cost.is_wait_free {
            true => GridLimit::wait_free(occupancy, cost.pdl, self.sharing()),
            false => GridLimit::resident(occupancy, cost.pdl, cost.team),
        };
        let resident = limit.map_or(1, |own| own.largest_grid(cost.blocks));
        f64::from(resident).min((self.scratch.0 as f64 / scratch_of_a_block(cost)).floor()).max(1.0)
    }

    /// The bytes of exchange buffers that its largest grid takes.
    pub(crate) fn scratch_bytes(&self, cost: &Cost) -> f64 {
        self.grid_limit(cost, self.registers(cost)) * scratch_of_a_block(cost)
    }

    /// The registers that a thread lacks. The assembler can do with fewer than it would like, but not
    /// with fewer than the tiles fill.
    pub fn spilled(&self, cost: &Cost) -> f64 {
        let exchanges =
            cost.residents.is_some() && greatest(&cost.profile, &|own| own.crossings) > 0.0;
        let others = LEAST_REGISTERS + if exchanges { EXCHANGE_REGISTERS } else { 0.0 };
        let needed = self.registers(cost).max(cost.live_words + others);
        (needed - f64::from(cost.thread_registers)).max(0.0)
    }

    /// The time of a call with these scalars.
    pub fn microseconds(&self, cost: &Cost, signature: &Signature, words: &[u64]) -> f64 {
        Call { model: self, cost, signature, words, spilled: self.spilled(cost) }
            .microseconds(self.grid_limit(cost, self.registers(cost)))
    }
}

/// One call of one variant.
struct Call<'a> {
    model: &'a Model,
    cost: &'a Cost,
    signature: &'a Signature,
    words: &'a [u64],
    /// The registers that a thread lacks.
    spilled: f64,
}

impl Call<'_> {
    fn team(&self) -> f64 {
        self.cost.team.into()
    }

    fn warps(&self) -> f64 {
        f64::from(self.cost.threads / self.model.warp)
    }

    fn microseconds(&self, limit: f64) -> f64 {
        let (Cost { profile, pdl, .. }, fit) = (self.cost, &self.model.fit);
        let wanted = |own: &Loop| {
            let parts = self
                .splittable(own)
                .map_or(1, |(_, _, tiles)| Splitting::most_parts(tiles as u64).max(1));
            if own.share.is_some() {
                limit
            } else {
                own.extent(self.signature, self.words).0 * parts as f64
            }
        };
        let (blocks, sharing) = (
            profile.loops.iter().map(wanted).fold(1.0, f64::max).min(limit),
            f64::from(self.model.sharing()),
        );
        let launch = fit.launch
            + sharing
                * (fit.launch_rank
                    + blocks * self.team() * (fit.launch_block + self.warps() * fit.launch_warp))
            + if *pdl { DEPENDENT_LAUNCH } else { 0.0 };
        let [together, first, others] = [None, Some(true), Some(false)].map(|job| {
            let loops = profile.loops.iter().filter(|own| own.share.map(|own| own.1) == job);
            loops.map(|own| self.on_its_blocks(own, blocks as u32)).sum::<f64>()
        });
        let loops = together
            + first.max(others)
            + first.min(others) * if blocks > 1.0 { self.exposed(blocks) } else { 1.0 };
        let outside = self.run(self.own_work(profile, 1.0), blocks, blocks, 0.0);
        launch + outside + profile.grid_barriers * self.grid_barrier(blocks) + loops
    }

    /// The part of the shorter of two loops on different blocks that the other cannot hide, since it needs the first
    /// rows or gives the last. Those are at least one row of the product's tiles, and one round of its blocks.
    fn exposed(&self, blocks: f64) -> f64 {
        let products =
            self.cost.profile.loops.iter().filter(|own| own.share.is_some_and(|own| !own.1));
        let steps = |own: &Loop| {
            let [rows, tiles] =
                [&own.axes[..1], &own.axes].map(|axes| extent(axes, self.signature, self.words).0);
            rows.min((tiles / blocks).ceil())
        };
        products.map(steps).fold(Share::LEAST_GROUPS as f64, f64::min).recip()
    }

    /// The time of a parallel loop in a `grid`. Each of its factors must come from memory once.
    fn on_its_blocks(&self, own: &Loop, grid: u32) -> f64 {
        let blocks = own.share.map_or(grid, |(share, is_first)| {
            if is_first { share.of(grid) } else { grid - share.first_other(grid) }
        });
        let tensors =
            own.factors.iter().filter_map(|&position| self.signature.tensors.get(position));
        let bytes: f64 = tensors
            .map(|tensor| self.signature.bytes(tensor, self.words).unwrap_or(0) as f64)
            .sum();
        let (fit, bandwidth) = (&self.model.fit, self.model.hardware.memory_bandwidth * 1e3);
        let reading = f64::from(self.model.sharing()) * bytes / (fit.factor_efficiency * bandwidth);
        let alone = self.parallel(own, blocks.into());
        if reading > 0.0 { norm(1.0 + fit.factor_overlap, &[alone, reading]) } else { alone }
    }

    fn grid_barrier(&self, blocks: f64) -> f64 {
        self.model.fit.grid_barrier + blocks * self.model.fit.grid_barrier_block
    }

    /// The position of the loop in `outer` that spare blocks share, and its tiles.
    fn splittable(&self, outer: &Loop) -> Option<(usize, Splitting, f64)> {
        let mut inner = outer.body.loops.iter().enumerate().filter(|_| self.cost.split);
        inner.find_map(|(at, own)| {
            Some((at, own.splitting?, own.extent(self.signature, self.words).0))
        })
    }

    fn parallel(&self, outer: &Loop, blocks: f64) -> f64 {
        let ((tiles, fill), fit) = (outer.extent(self.signature, self.words), &self.model.fit);
        let whole = self.work(&outer.body, fill);
        let slowing =
            1.0 + fit.padded_staging * outer.staged_padding(self.signature, self.words).powi(2);
        let padded = |work: Work| Work { staged_bytes: slowing * work.staged_bytes, ..work };
        let rounds = (tiles / blocks).ceil();
        let fencing = ((rounds - 1.0) * outer.body.thread_fences).floor()
            * (self.crowding(tiles.min(blocks)) * self.warps() * fit.warp_fence
                + self.link_fence());
        let split = self.splittable(outer).map(|(at, splitting, inner)| {
            (
                &outer.body.loops[at],
                splitting,
                inner,
                splitting.parts(inner as u64, tiles as u64, blocks as u64) as f64,
            )
        });
        let Some((own, splitting, inner, parts @ 2.0..)) = split else {
            return self.run(padded(whole), tiles, blocks, footprint(&outer.body)) + fencing;
        };
        let (longest, merges) = (
            self.iterations(own, fill, (inner / parts).ceil()),
            (parts / if splitting.in_order { Splitting::GROUP as f64 } else { 32.0 }).ceil(),
        );
        let part = Work {
            waiting: longest.waiting,
            trips: longest.trips,
            ..self.iterations(own, fill, inner / parts)
        };
        self.run(padded(part), tiles * parts, blocks, 0.0)
            + self.grid_barrier(blocks)
            + merges * fit.trip
            + if part.staged_bytes > 0.0 { fit.split_staging } else { 0.0 }
            + self.run(
                whole.plus(-1.0, self.iterations(own, fill, inner)),
                tiles,
                blocks,
                footprint(&outer.body),
            )
    }

    fn link_fence(&self) -> f64 {
        self.model.link.map_or(0.0, |link| link.fence)
    }

    /// The blocks on the fullest multiprocessor, if each rank has `blocks` at work.
    fn crowding(&self, blocks: f64) -> f64 {
        (blocks * self.team() * f64::from(self.model.sharing())
            / f64::from(self.model.hardware.multiprocessors))
        .ceil()
    }

    /// One pass over a region without its loops, if `fill` of its tiles' elements exist.
    fn own_work(&self, own: &Profile, fill: f64) -> Work {
        let (fit, cost) = (&self.model.fit, self.cost);
        // With the buffers in the host's memory, every access to them uses the link, and a poll goes there and back.
        let (link_stores, link_bytes, ways) = match self.model.link {
            Some(Link { kind: LinkKind::Host, .. }) => (
                own.message_stores,
                own.message_bytes + own.polled_bytes * fit.repolls,
                if own.polled_bytes > 0.0 { 3.0 } else { 1.0 },
            ),
            _ => (
                fill * own.remote_stores + own.link_stores,
                fill * own.remote_bytes + own.link_bytes,
                1.0,
            ),
        };
        let crossing = fit.crossing + self.model.link.map_or(0.0, |link| ways * link.crossing);
        let more =
            |words: f64, together: u32| ((words / f64::from(together)).ceil() - 1.0).max(0.0);
        let spilled = if own.loaded_words + own.received_words > 0.0 { self.spilled } else { 0.0 };
        let (trips, instructions) = (
            own.trips + more(own.loaded_words, cost.batch_words),
            own.instructions + spilled * fit.spill,
        );
        let spills = 4.0 * spilled * f64::from(cost.threads * cost.team);
        let stores = fill * (own.tensor_stores + own.remote_stores) + own.message_stores;
        let moved =
            fill * (own.tensor_bytes + own.remote_bytes) + own.constant_bytes + own.message_bytes;
        let Hardware { teraflops, multiprocessors, .. } = self.model.hardware;
        let multiplying = own.multiply_adds * f64::from(2 * multiprocessors)
            / (fit.product_efficiency * teraflops * 1e6);
        Work {
            multiplying,
            staged_bytes: own.staged_bytes,
            waiting: (own.staged_trips * fit.stage_trip - multiplying).max(0.0)
                + (trips + more(own.received_words, cost.poll_words)) * fit.trip
                + own.crossings * crossing
                + own.fences * (fit.fence + self.link_fence())
                + own.barriers * fit.barrier
                + own.shuffles * fit.shuffle
                + instructions * fit.instruction,
            trips,
            fences: own.fences,
            instructions,
            loads: moved - stores + spills + own.polled_bytes * fit.repolls,
            stores: stores + spills,
            tensor_bytes: fill * own.tensor_bytes,
            message_bytes: own.message_bytes,
            link_stores,
            link_loads: link_bytes - link_stores,
        }
    }

    fn work(&self, region: &Profile, fill: f64) -> Work {
        region.loops.iter().fold(self.own_work(region, fill), |total, own| {
            total.plus(1.0, self.iterations(own, fill, own.extent(self.signature, self.words).0))
        })
    }

    /// So many `tiles` of an inner loop. Where it loads ahead, only the first waits for its whole trip.
    fn iterations(&self, own: &Loop, fill: f64, tiles: f64) -> Work {
        let each = self.work(&own.body, fill * own.extent(self.signature, self.words).1);
        let (all, fit) = (Work::default().plus(tiles, each), &self.model.fit);
        let later = if self.cost.words_ahead(own) > 0.0 { (tiles - 1.0).max(0.0) } else { 0.0 };
        let hidden = later * fit.ahead / (1.0 + fit.ahead);
        Work { waiting: all.waiting - hidden * fit.trip, trips: all.trips - hidden, ..all }
    }

    /// The time that `blocks` take over `tiles` of `each`, while each goes through `footprint` bytes of messages.
    fn run(&self, each: Work, tiles: f64, blocks: f64, footprint: f64) -> f64 {
        let Hardware { multiprocessors, cache_bytes, memory_bandwidth, .. } = self.model.hardware;
        let (fit, sharing, blocks) =
            (&self.model.fit, f64::from(self.model.sharing()), blocks.min(tiles));
        let (rounds, crowding, all) =
            ((tiles / blocks).ceil(), self.crowding(blocks), sharing * tiles);
        let (fullest, mean) =
            ((tiles / blocks * crowding).max(rounds), all / f64::from(multiprocessors));

        // What outgrows the cache comes from memory: first the tensors, and then the messages too.
        let misses =
            |bytes: f64| ((bytes / cache_bytes - fit.cache_room) / fit.cache_slope).clamp(0.0, 1.0);
        let (tensors, messages) = (all * each.tensor_bytes, sharing * blocks * footprint);
        let pushing = fit.eviction * if self.cost.streaming { fit.streaming } else { 1.0 };
        let (missed, evicted) =
            (misses(tensors + messages), misses(messages + pushing * tensors.min(messages)));
        let busy = [
            fullest * self.warps() * each.instructions * fit.issue,
            fullest * (each.loads / fit.own_loads + each.stores / fit.own_stores) / self.team(),
            mean * (each.loads / fit.cache_loads + each.stores / fit.cache_stores),
            (tensors * missed + all * each.message_bytes * evicted)
                / (fit.efficiency * memory_bandwidth * 1e3),
            (fullest * each.multiplying.max(each.staged_bytes / fit.own_staging))
                .max(mean * each.staged_bytes / fit.shared_staging),
        ];
        let waiting = each.waiting
            + each.trips * missed * fit.memory_trip
            + each.fences * (crowding - 1.0) * fit.crowded_fence;
        let overlap = 1.0
            + fit.overlap
            + fit.overlap_blocks
                * (1.0 - 1.0 / crowding)
                * (1.0 - 1.0 / (rounds * each.trips.max(1.0)))
            + fit.overlap_warps * (crowding * self.warps() / 32.0).min(1.0);
        let local = norm(overlap, &[rounds * waiting, norm(fit.contention, &busy)]);
        // A link is a pipe, which fills during one round's waiting and then runs beside all the rest.
        self.model.link.map_or(local, |link| {
            let moving = all * link.microseconds(each.link_stores, each.link_loads);
            waiting + norm(PIPING, &[(local - waiting).max(0.0), moving])
        })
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
        assert!((250.0..450.0).contains(&bandwidth), "{bandwidth} GB/s");
    }

    #[test]
    fn tiles_that_do_not_fit_the_registers_cost_time() {
        let cost = exchange(2.0, 1.0);
        let [fits, spills] =
            [100.0, 600.0].map(|live_words| time(model(), &Cost { live_words, ..cost.clone() }, 1));
        assert!(spills > 1.5 * fits, "{fits} and {spills}");
    }

    #[test]
    fn the_runtimes_limits_cut_the_modelled_grid() {
        let cost = exchange(2.0, 1.0);
        let on_one = time(model(), &Cost { blocks: 1, ..cost.clone() }, 1024);
        assert!(on_one > 2.0 * time(model(), &cost, 1024));
        let scratch = ScratchLimit(2 * 16384);
        assert_eq!(time(Model { scratch, ..model() }, &cost, 1024), on_one);
        assert!(
            time(Model { side_by_side: 512, ..model() }, &cost, 1024)
                > 2.0 * time(model(), &cost, 1024)
        );
    }
}
