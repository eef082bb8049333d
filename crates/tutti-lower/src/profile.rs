//! What a variant moves and waits for, counted for the cost model.

use tutti_ir::{Kernel, Message, Op, OpKind, Region, Route, Value};
pub use tutti_plan::Profile;

use crate::protocols::wire;
use crate::ranges::Sizes;

pub fn run(kernel: &Kernel) -> Profile {
    let mut profile = Profile::default();
    Counter { kernel, definitions: kernel.definitions(), sizes: Sizes::new(kernel) }.region(
        &kernel.body,
        1.0,
        &mut profile,
    );
    profile
}

struct Counter<'a> {
    kernel: &'a Kernel,
    definitions: tutti_ir::SecondaryMap<tutti_ir::Value, Option<&'a Op>>,
    sizes: Sizes<'a>,
}

impl Counter<'_> {
    fn bytes(&self, tiles: &[Value]) -> f64 {
        let bytes = |&tile: &Value| {
            let ty = self.kernel.ty(tile);
            ty.shape.iter().map(|&extent| f64::from(self.kernel.length(extent))).product::<f64>()
                * f64::from(ty.dtype.bytes())
        };
        tiles.iter().map(bytes).sum()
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
        let (mut loaded, mut pulled) = (0.0, false);
        for op in &region.ops {
            match op.kind {
                OpKind::Load(_) | OpKind::Store(_) => {
                    let (bytes, remote) = (self.bytes(&[op.moved()]), op.peer().is_some());
                    let away = if remote { (world - 1.0) / world } else { 0.0 };
                    profile.link_bytes += share * bytes * away;
                    profile.tensor_bytes += share * bytes * (1.0 - away);
                    if op.is_store() {
                        profile.stored_bytes += share * bytes;
                    } else {
                        (loaded, pulled) = (loaded + bytes, pulled || remote);
                    }
                }
                OpKind::Epoch(counter) => {
                    profile.thread_fences +=
                        counter.round.map_or(0.0, |round| 1.0 / f64::from(round))
                }
                OpKind::ReduceShard(..)
                | OpKind::Receive(Message { route: Route::Shards, .. }, _) => {
                    let bytes = self.bytes(&op.operands[1..]);
                    let stored = if op.results.is_empty() { bytes / world } else { 0.0 };
                    profile.link_bytes += share * bytes * (world - 1.0) / world;
                    profile.exchange_bytes += share * (bytes / world + stored);
                    profile.stored_bytes += share * stored;
                    profile.footprint_bytes += share * stored;
                    profile.crossings += 2.0;
                }
                OpKind::Send(_) | OpKind::Receive(..) => self.message(op, share, profile),
                OpKind::If => {
                    let then = if self.is_one_rank(op.operands[0]) { 1.0 / world } else { 0.5 };
                    self.region(&op.regions[0], share * then, profile);
                    self.region(&op.regions[1], share * (1.0 - then), profile);
                }
                OpKind::For => self.region(&op.regions[0], share, profile),
                OpKind::Tiles(_) => {
                    let mut body = Profile::default();
                    self.region(&op.regions[0], share, &mut body);
                    profile.loops.push((self.sizes.tiles(op), body));
                }
                OpKind::Barrier(sync) | OpKind::Signal(sync) | OpKind::Wait(sync) => {
                    profile.fences += f64::from(u8::from(sync.release));
                    profile.crossings += f64::from(u8::from(!matches!(op.kind, OpKind::Signal(_))));
                }
                // The model counts what moves and what waits, and no arithmetic.
                OpKind::Const(_)
                | OpKind::Rank
                | OpKind::Blocks
                | OpKind::Owner
                | OpKind::Length(_)
                | OpKind::Scalar(_)
                | OpKind::Iota
                | OpKind::Unary(_)
                | OpKind::Binary(_)
                | OpKind::Compare(_)
                | OpKind::Select
                | OpKind::Convert
                | OpKind::Bitcast
                | OpKind::Broadcast
                | OpKind::Reshape
                | OpKind::Reduce(..)
                | OpKind::Pick(_)
                | OpKind::Stack
                | OpKind::CheckRank
                | OpKind::Assert(_)
                | OpKind::LocalBarrier(_)
                | OpKind::Collective(..) => {}
            }
        }
        profile.batch_bytes = profile.batch_bytes.max(loaded);
        profile.trips += f64::from(u8::from(loaded > 0.0 && !pulled));
        profile.crossings += if pulled { 2.0 } else { 0.0 };
    }

    fn message(&self, op: &Op, share: f64, profile: &mut Profile) {
        let (OpKind::Send(message) | OpKind::Receive(message, _)) = op.kind else { return };
        let (wire, world, sends) = (
            wire(message.protocol),
            f64::from(self.kernel.world),
            matches!(op.kind, OpKind::Send(_)),
        );
        let rows = if sends && message.route == Route::Each { world } else { 1.0 };
        let each = self.bytes(&op.operands[message.header()..]) / rows
            * f64::from(wire.part().bits() / 32);
        let all = each * if message.route == Route::One { 1.0 } else { world - 1.0 };
        if sends != wire.is_pulled() {
            profile.link_bytes += share * all;
            profile.stored_bytes += if sends { share * all } else { 0.0 };
        } else {
            let held = if sends && message.route != Route::Each { each } else { all };
            profile.exchange_bytes +=
                share * held * if wire.eraser().is_some() { 2.0 } else { 1.0 };
            profile.stored_bytes +=
                if sends || wire.eraser().is_some() { share * held } else { 0.0 };
            profile.footprint_bytes += share * held * f64::from(message.slots);
        }
        if !sends {
            profile.crossings += if wire.is_pulled() { 2.0 } else { 1.0 };
            profile.batch_bytes = profile.batch_bytes.max(all);
        }
    }
}
