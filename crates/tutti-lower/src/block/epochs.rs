//! Says where each epoch counter is loaded from the protocol state, and where it is stored back.
//!
//! The load follows the first batch of loads in the region: any earlier, and the assembler would
//! wait for it before it let those go. The store follows the last loop that uses the counter, which
//! would otherwise keep its register through every later loop.

use std::collections::{BTreeMap, BTreeSet};

use tutti_ir::block::{BlockKernel, BlockOp, BlockOpKind, BlockRegion};
use tutti_ir::{Class, Op, OpKind, Scope};

use super::batch_loads::batch_length;

pub fn run(kernel: &mut BlockKernel) {
    let body = &mut kernel.tiles.body;
    for region in body.ops.iter_mut().flat_map(|op| &mut op.regions) {
        region.for_each_region(&mut |region| load_counters(&mut region.ops));
    }
    let (stores, mut done) = (last_uses(body), 0);
    let mut ops = std::mem::take(&mut body.ops).into_iter();
    for (position, counters) in stores {
        let mut piece: Vec<BlockOp> = ops.by_ref().take(position + 1 - done).collect();
        let location = piece[piece.len() - 1].location;
        load_counters(&mut piece);
        // After the barrier every thread has read the counters.
        let barrier = OpKind::LocalBarrier(Scope::Block).into();
        let kinds = [barrier].into_iter().chain(counters.into_iter().map(BlockOpKind::StoreEpoch));
        body.ops.extend(piece);
        body.ops.extend(kinds.map(|kind| Op::new(kind, vec![], vec![], location)));
        done = position + 1;
    }
    body.ops.extend(ops);
}

fn counter_of(op: &BlockOp) -> Option<u32> {
    op.epoch_counter().map(|counter| counter.number)
}

fn load_counters(ops: &mut Vec<BlockOp>) {
    let Some(first) = ops.iter().position(|op| op.class() == Class::Load) else { return };
    let (end, location) = (first + batch_length(&ops[first..]), ops[first].location);
    let counters: BTreeSet<u32> = ops.iter().filter_map(counter_of).collect();
    let load = |number| Op::new(BlockOpKind::LoadEpoch(number), vec![], vec![], location);
    ops.splice(end..end, counters.into_iter().map(load));
}

/// The counters by the position in `body` of the last loop or branch that advances them. Those that
/// the body itself advances come at its end, where nothing waits for their stores.
fn last_uses(body: &BlockRegion) -> BTreeMap<usize, Vec<u32>> {
    let mut positions = BTreeMap::new();
    for (position, op) in body.ops.iter().enumerate() {
        let end = if op.regions.is_empty() { body.ops.len() - 1 } else { position };
        for number in op.walk().filter_map(counter_of) {
            positions.entry(number).and_modify(|last| *last = end.max(*last)).or_insert(end);
        }
    }
    let mut counters: BTreeMap<usize, Vec<u32>> = BTreeMap::new();
    for (number, position) in positions {
        counters.entry(position).or_default().push(number);
    }
    counters
}
