//! What a variant moves, computes and waits for, counted for the cost model.

mod instructions;
mod liveness;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tutti_ir::layout::Layout;
use tutti_ir::matrix::Fragments;
use tutti_ir::staging::{Factor, Pipeline, Staging};
use tutti_ir::{
    AxisId, Blocks, Config, Dialect, EntityRef, Extent, Feed, Kernel, Message, Op, OpKind,
    ReduceOp, Region, Route, Scope, SecondaryMap, Shapes, Target, Value,
};
use tutti_plan::{Loop, Profile, Splitting};

use crate::block::batch_loads::words_in_flight;
use crate::block::choice::choose;
use crate::block::elect_traders::LEAST_COPIES;
use crate::error::LowerError;
use crate::protocols::{wire, without_copies};
use crate::ranges::Sizes;
use crate::stages::{self, StagedProducts};
use crate::sync::split::inner_loop;

/// For a store to another block, and the poll that finds it.
const TEAM_TRIPS: f64 = 3.0;
/// The instructions in whose time a matrix instruction runs, or a word of each thread passes shared memory. It is assumed.
const SLOW_ISSUE: f64 = 4.0;

pub struct Counted {
    pub profile: Profile,
    /// The most registers that a thread's tiles fill.
    pub live_words: f64,
    /// The most that it can have.
    pub thread_registers: u32,
    pub pipeline: Option<Pipeline>,
}

/// Counts sync IR in which no loop is split.
pub fn run(mut kernel: Kernel, target: &Target, config: &Config) -> Result<Counted, LowerError> {
    let (threads, team_bits) = (config.tile_threads(), config.tile_threads() - config.threads);
    let (staged, stages) = (
        stages::find(&kernel, target, threads, config.stages.unwrap_or(0)),
        config.stages.unwrap_or(0),
    );
    let layouts = choose(&kernel, &Shapes::of(&kernel), (target, threads), &staged)?;
    let splitting = |outer: &Op| {
        let inner = inner_loop(&kernel, outer)?;
        Some((outer.regions[0].ops[inner.position].results[0], inner.splitting))
    };
    let splittings = kernel.body.ops.iter().filter_map(splitting).collect();
    // The factors of a staged product never reach a register.
    kernel.body.for_each_region(&mut |region| {
        let products = region
            .ops
            .iter_mut()
            .filter(|op| op.results.first().is_some_and(|own| staged.contains_key(own)));
        products.for_each(|op| drop(op.operands.drain(..2)));
    });
    if !staged.is_empty() {
        kernel.remove_unused();
    }
    let pipeline = stages::pipeline(&staged, stages).and_then(|own| own.placed(0, target));
    let (kernel, mut profile) = (&kernel, Profile::default());
    let (definitions, sizes, stages) =
        (kernel.definitions(), Sizes::new(kernel), pipeline.map_or(0, |own| own.stages));
    let counter = Counter {
        kernel,
        target,
        threads,
        team_bits,
        layouts: &layouts,
        definitions,
        sizes,
        splittings,
        without_copies: without_copies(&kernel.body),
        staged: &staged,
        stages,
    };
    counter.region(&kernel.body, 1.0, &mut profile);
    profile.buffer_bytes = counter.buffer_bytes();
    let most = |count: fn(&Staging) -> u32| {
        staged.values().map(|own| count(&own.staging)).max().unwrap_or(0)
    };
    // `mma.sync` takes both factors from registers, one step of the depth at a time.
    let fragments = |own: &Staging| 2 * own.sides[0].held() + own.sides[1].held();
    let beside = if target.feed == Some(Feed::Copies) { fragments } else { Staging::partial };
    // Of factors that go through registers, the assembler holds about half the fragments at once.
    let held = |op: &Op| {
        let (own, bytes) =
            (Fragments::of(kernel, op, target, threads), kernel.ty(op.operands[0]).dtype.bytes());
        (own.a().registers() + own.b().registers()) as u32 * bytes / 8
    };
    let unstaged = kernel
        .body
        .walk()
        .filter(|op| op.kind == OpKind::Dot && !staged.contains_key(&op.results[0]));
    let beside = unstaged.map(held).fold(most(beside), u32::max);
    let live_words = liveness::most_words(kernel, &layouts) + f64::from(beside);
    let thread_registers = pipeline.map_or(target.registers(config.threads), |own| {
        own.registers(target, threads, most(Staging::accumulators)).consumer
    });
    Ok(Counted { profile, live_words, thread_registers, pipeline })
}

struct Counter<'a> {
    kernel: &'a Kernel,
    target: &'a Target,
    /// Of a team, and the bits of their numbers that tell its blocks apart.
    threads: u32,
    team_bits: u32,
    layouts: &'a SecondaryMap<Value, Layout>,
    definitions: SecondaryMap<Value, Option<&'a Op>>,
    sizes: Sizes<'a>,
    /// The loops that can be split, by their first results.
    splittings: HashMap<Value, Splitting>,
    without_copies: BTreeSet<u32>,
    staged: &'a StagedProducts,
    stages: u32,
}

impl Counter<'_> {
    /// The registers that each thread fills with `tiles`, when they are packed.
    fn words(&self, tiles: &[Value]) -> f64 {
        tiles.iter().map(|&tile| liveness::words(self.kernel, self.layouts, tile)).sum()
    }

    /// The threads that trade `tiles`.
    fn traders(&self, tiles: &[Value]) -> f64 {
        let idle = tiles.iter().fold(!self.team_bits, |bits, &tile| {
            bits & self.layouts[tile].spare_bits(self.threads)
        });
        let are_elected = 1 << (idle / self.target.warp).count_ones() >= LEAST_COPIES;
        f64::from(if are_elected { self.threads >> idle.count_ones() } else { self.threads })
    }

    /// Whether `condition` singles out one rank, as an owner or a root.
    fn is_one_rank(&self, condition: Value) -> bool {
        let is_rank =
            |&value: &Value| self.definitions[value].is_some_and(|op| op.kind == OpKind::Rank);
        self.definitions[condition].is_some_and(|op| op.operands.iter().any(is_rank))
    }

    /// `share` is the part of the ranks that run the region. All wait for what any of them does.
    fn region(&self, region: &Region, share: f64, profile: &mut Profile) {
        let world = f64::from(self.kernel.world);
        // How many loads in a row each value needs, and the exchange buffers that have been waited for.
        let (mut depths, mut awaited, mut pulled) = (HashMap::new(), BTreeSet::new(), false);
        for op in &region.ops {
            let depth =
                op.operands.iter().filter_map(|own| depths.get(own)).copied().max().unwrap_or(0u32);
            let is_local_load = matches!(op.kind, OpKind::Load(_)) && op.peer().is_none();
            depths.extend(op.results.iter().map(|&own| (own, depth + u32::from(is_local_load))));
            profile.instructions +=
                share * instructions::of(self.kernel, self.target, self.layouts, op);
            match op.kind {
                OpKind::Load(_) | OpKind::Store(_) | OpKind::Atomic(..) => {
                    pulled |= op.peer().is_some() && !op.is_store();
                    self.access(op, share, profile);
                }
                OpKind::Epoch(counter) => {
                    profile.thread_fences +=
                        counter.round.map_or(0.0, |round| 1.0 / f64::from(round))
                }
                OpKind::ReduceShard(..)
                | OpKind::Receive(Message { route: Route::Shards, .. }, _) => {
                    let words = self.words(&op.operands[1..]);
                    let bytes = share * 4.0 * words * f64::from(self.threads);
                    let stored = if op.results.is_empty() { bytes / world } else { 0.0 };
                    // A switch's sum brings one shard in, and a multicast one arrives by stores.
                    let is_multicast = op.message().is_some_and(|own| own.multicast);
                    let in_switch = is_multicast
                        && matches!(op.kind, OpKind::ReduceShard(_, ReduceOp::UnorderedSum));
                    let (linked, is_pushed) = (
                        bytes * if in_switch { 2.0 } else { world - 1.0 } / world,
                        is_multicast && stored == 0.0,
                    );
                    profile.link_bytes += linked;
                    profile.link_stores += if is_pushed { linked } else { 0.0 };
                    profile.message_bytes += bytes + stored;
                    profile.message_stores += stored;
                    profile.footprint_bytes += stored;
                    profile.received_words = profile.received_words.max(words);
                    profile.crossings += if is_pushed { 0.0 } else { 2.0 };
                }
                OpKind::Send(message) => self.message(op, message, share, profile),
                OpKind::Receive(message, _) => {
                    self.message(op, message, share, profile);
                    if !awaited.insert(message.buffer) {
                        profile.trips += 1.0;
                    } else {
                        profile.crossings +=
                            if wire(message.protocol).is_pulled() { 2.0 } else { 1.0 };
                    }
                }
                OpKind::Reduce(_, dimension) | OpKind::Pick(dimension) => {
                    let bits = self.layouts[op.operands[0]].dims[dimension as usize].thread_bits();
                    profile.shuffles += f64::from((bits % self.target.warp).count_ones());
                    profile.barriers +=
                        if bits & !self.team_bits >= self.target.warp { 2.0 } else { 0.0 };
                    profile.trips += if bits & self.team_bits != 0 { TEAM_TRIPS } else { 0.0 };
                }
                OpKind::Dot => match self.staged.get(&op.results[0]) {
                    Some(own) => self.staged_product(&own.staging, share, profile),
                    None => self.product(op, share, profile),
                },
                OpKind::Post | OpKind::Await => {
                    profile.trips += 1.0;
                    profile.barriers += 1.0;
                }
                OpKind::If => {
                    let then = if self.is_one_rank(op.operands[0]) { 1.0 / world } else { 0.5 };
                    self.region(&op.regions[0], share * then, profile);
                    self.region(&op.regions[1], share * (1.0 - then), profile);
                }
                OpKind::For => self.region(&op.regions[0], share, profile),
                OpKind::Tiles(_) => self.tile_loop(op, share, profile),
                OpKind::Barrier(sync) | OpKind::Signal(sync) | OpKind::Wait(sync) => {
                    profile.fences += f64::from(u8::from(sync.release));
                    profile.crossings += f64::from(u8::from(!matches!(op.kind, OpKind::Signal(_))));
                    profile.grid_barriers += f64::from(u8::from(sync.scope == Scope::Grid));
                    profile.barriers += 2.0;
                }
                OpKind::LocalBarrier(Scope::Grid) => profile.grid_barriers += 1.0,
                // The rest only take instructions.
                _ => {}
            }
        }
        profile.trips += f64::from(depths.into_values().max().unwrap_or(0));
        profile.crossings += if pulled { 2.0 } else { 0.0 };
    }

    fn tile_loop(&self, op: &Op, share: f64, profile: &mut Profile) {
        let mut body = Profile::default();
        self.region(&op.regions[0], share, &mut body);
        // An accumulator's threads are combined once, after the loop.
        for reduction in op.accumulators().into_iter().filter_map(|own| own.reduction) {
            let OpKind::Reduce(_, dimension) = reduction.kind else { continue };
            let bits = self.layouts[reduction.operands[0]].dims[dimension as usize].thread_bits();
            let moved = [
                f64::from((bits % self.target.warp).count_ones()),
                if bits >= self.target.warp { 2.0 } else { 0.0 },
                share
                    * instructions::across_threads(self.target, self.layouts, reduction, dimension),
            ];
            for (sign, own) in [(-1.0, &mut body), (1.0, &mut *profile)] {
                own.shuffles += sign * moved[0];
                own.barriers += sign * moved[1];
                own.instructions += sign * moved[2];
            }
        }
        let splitting = op.results.first().and_then(|first| self.splittings.get(first)).copied();
        let only_reads = op.loop_header().1 == 1 && body.loops.is_empty() && !op.has_effect();
        let share = match self.kernel.axes[op.kind.axes()[0]].blocks {
            Blocks::All => None,
            Blocks::First(share) => Some((share, true)),
            Blocks::Others(share) => Some((share, false)),
        };
        let loads = op
            .walk()
            .filter_map(|own| self.staged.get(own.results.first()?))
            .flat_map(|own| &own.loads);
        let factors = loads
            .map(|(place, _)| place.tensor.index())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        profile.loops.push(Loop {
            axes: self.sizes.axes(op),
            body,
            splitting,
            only_reads,
            share,
            factors,
            staged_along: op.kind.axes().iter().map(|&axis| self.staged_along(op, axis)).collect(),
        });
    }

    /// The part of the stages within the loop `op` that holds factors which have `axis`.
    fn staged_along(&self, op: &Op, axis: AxisId) -> f64 {
        let (mut along, mut all) = (0, 0);
        for &product in op.walk().filter_map(|own| own.results.first()) {
            let factors =
                self.staged.get(&product).into_iter().flat_map(|own| &own.staging.factors);
            for (factor, side) in factors.zip(&self.kernel.ty(product).shape) {
                all += factor.copied_bytes();
                along += if *side == Extent::Tile(axis) { factor.copied_bytes() } else { 0 };
            }
        }
        f64::from(along) / f64::from(all.max(1))
    }

    /// Of the stages, one is being read and the others are on their way.
    fn staged_product(
        &self,
        Staging { factors, sides, .. }: &Staging,
        share: f64,
        profile: &mut Profile,
    ) {
        let [rows, columns] = sides.each_ref().map(|side| f64::from(side.capacity()));
        profile.multiply_adds +=
            share * rows * columns * f64::from(factors[0].depth * factors[0].dtype.bytes() / 2);
        profile.staged_bytes +=
            share * f64::from(factors.iter().map(Factor::copied_bytes).sum::<u32>());
        profile.staged_trips += 1.0 / f64::from(self.stages - 1);
    }

    /// Each factor goes through shared memory, between two barriers.
    fn product(&self, op: &Op, share: f64, profile: &mut Profile) {
        let (fragments, factors) = (
            Fragments::of(self.kernel, op, self.target, self.threads),
            self.kernel.ty(op.operands[0]).dtype,
        );
        let loaded = (fragments.a().registers() + fragments.b().registers()) as f64
            * f64::from(factors.bytes())
            / 4.0;
        let matrices = f64::from(fragments.instructions(&self.target.matrix, factors));
        profile.instructions +=
            share * SLOW_ISSUE * (matrices + loaded + self.words(&op.operands[..2]));
        profile.barriers += 4.0;
    }

    fn access(&self, op: &Op, share: f64, profile: &mut Profile) {
        let (ty, world) = (self.kernel.moved_type(op), f64::from(self.kernel.world));
        let elements: f64 = self.kernel.lengths(op.moved()).into_iter().map(f64::from).product();
        let (bytes, stores) =
            (share * elements * f64::from(ty.dtype.bytes()), f64::from(u8::from(op.is_store())));
        let away = if op.peer().is_some() { (world - 1.0) / world } else { 0.0 };
        if !op.is_store()
            && away == 0.0
            && ty.shape.iter().all(|own| matches!(own, Extent::Fixed(_)))
        {
            profile.constant_bytes += bytes;
        } else {
            profile.tensor_bytes += bytes * (1.0 - away);
            profile.tensor_stores += bytes * (1.0 - away) * stores;
            profile.remote_bytes += bytes * away;
            profile.remote_stores += bytes * away * stores;
        }
        let in_flight = |&tile: &Value| words_in_flight(&self.layouts[tile], ty.dtype);
        profile.loaded_words += f64::from(op.results.iter().map(in_flight).sum::<u32>());
    }

    /// The words of one rank's `tiles` in a thread, and the bytes that those of all threads take in a slot.
    fn entry(&self, tiles: &[Value], message: Message) -> (f64, f64) {
        let words = self.words(tiles) * f64::from(wire(message.protocol).part().bits() / 32);
        let distinct = |&tile: &Value| {
            let copies = self.layouts[tile].spare_bits(self.threads).count_ones();
            self.words(&[tile]) * f64::from(self.threads >> copies)
        };
        let all_words = match self.without_copies.contains(&message.buffer) {
            true => tiles.iter().map(distinct).sum(),
            false => words * self.traders(tiles),
        };
        (words, 4.0 * all_words)
    }

    /// Each slot of a buffer has an entry for each peer, unless all of them pull the same one.
    fn buffer_bytes(&self) -> f64 {
        let of_buffer = |op: &Op| {
            let OpKind::Send(message) = op.kind else { return None };
            let is_one = wire(message.protocol).is_pulled() && message.route != Route::Each;
            let entries = message.slots * if is_one { 1 } else { self.kernel.world - 1 };
            let (_, bytes) = self.entry(op.message_tiles(self.kernel.world), message);
            Some((message.buffer, f64::from(entries) * bytes))
        };
        let buffers: BTreeMap<_, _> = self.kernel.body.walk().filter_map(of_buffer).collect();
        // An empty `sum` would be a negative zero, and the model divides by this.
        buffers.values().fold(0.0, |total, bytes| total + bytes)
    }

    fn message(&self, op: &Op, message: Message, share: f64, profile: &mut Profile) {
        let (wire, tiles) = (wire(message.protocol), op.message_tiles(self.kernel.world));
        let peers =
            if message.route == Route::One { 1.0 } else { f64::from(self.kernel.world - 1) };
        let ((words, entry_bytes), traders) = (self.entry(tiles, message), self.traders(tiles));
        let (each, erases) = (share * entry_bytes, f64::from(u8::from(wire.eraser().is_some())));
        if matches!(op.kind, OpKind::Send(_)) {
            let bytes =
                if wire.is_pulled() && message.route == Route::All { each } else { each * peers };
            profile.message_bytes += bytes;
            profile.message_stores += bytes;
            profile.footprint_bytes += bytes * f64::from(message.slots);
            let pushed = if wire.is_pulled() { 0.0 } else { bytes };
            profile.link_bytes += pushed;
            profile.link_stores += pushed;
            return;
        }
        let bytes = each * peers;
        profile.message_bytes += bytes * (1.0 + erases);
        profile.message_stores += bytes * erases;
        *if wire.is_pulled() { &mut profile.link_bytes } else { &mut profile.polled_bytes } +=
            bytes;
        profile.received_words = profile.received_words.max(words * peers);
        profile.barriers += if traders < f64::from(self.threads) { 3.0 } else { 0.0 };
    }
}
