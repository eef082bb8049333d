//! Moves loads up next to earlier ones, so that all are in flight before the first is used.
//!
//! Neighbouring loads are a *batch*, which the emitter issues with no branch between them.

use std::collections::HashSet;

use tutti_abi::Signature;
use tutti_ir::{EntityRef, Kernel, Op, OpKind, Region, Scope, Type, Value};

use crate::layout::Layouts;

/// How far back a load looks for a batch to join. It keeps the pass linear.
const REACH: usize = 512;

pub fn run(kernel: &mut Kernel, layouts: &Layouts, registers: u32, loads: u32) {
    // The rest of the registers hold addresses, and what is computed from the loads.
    let batcher = Batcher {
        signature: &kernel.signature,
        types: &kernel.types,
        layouts,
        budget: (registers * 9 / 16).min(4 * loads),
    };
    kernel.body.for_each_region(&mut |region| batcher.region(region));
}

struct Batcher<'a> {
    signature: &'a Signature,
    types: &'a tutti_ir::PrimaryMap<Value, Type>,
    layouts: &'a Layouts,
    /// The most registers that one batch may fill.
    budget: u32,
}

impl Batcher<'_> {
    fn region(&self, region: &mut Region) {
        let (mut ops, mut batch, mut filled) = (vec![], 0..0, 0);
        for op in std::mem::take(&mut region.ops) {
            if !matches!(op.kind, OpKind::Load(_)) {
                ops.push(op);
                continue;
            }
            let words = (self.layouts.of(op.results[0]).elements()
                * self.types[op.results[0]].dtype.bytes())
            .div_ceil(4);
            let joins = !batch.is_empty()
                && filled + words <= self.budget
                && ops.len() - batch.end <= REACH;
            match joins.then(|| self.prerequisites(&op, &ops[batch.start..])).flatten() {
                Some(needed) => {
                    let mut needed = needed.into_iter();
                    let (early, mut late): (Vec<Op>, Vec<Op>) = ops
                        .split_off(batch.start)
                        .into_iter()
                        .partition(|_| needed.next() == Some(true));
                    late.insert(batch.len(), op);
                    batch = batch.start + early.len()..batch.end + early.len() + 1;
                    filled += words;
                    ops.extend(early.into_iter().chain(late));
                }
                None => {
                    (batch, filled) = (ops.len()..ops.len() + 1, words);
                    ops.push(op);
                }
            }
        }
        region.ops = ops;
    }

    /// Which of `earlier` must move along if `load` is to go before them all, or `None` if it cannot.
    fn prerequisites(&self, load: &Op, earlier: &[Op]) -> Option<Vec<bool>> {
        let mut wanted: HashSet<Value> = load.operands.iter().copied().collect();
        let mut needed = vec![false; earlier.len()];
        for (op, needed) in earlier.iter().zip(&mut needed).rev() {
            let check = op.kind == OpKind::CheckRank;
            *needed = check || op.results.iter().any(|result| wanted.contains(result));
            if *needed {
                wanted.extend(&op.operands);
            }
            if if *needed {
                !check && !op.is_pure()
            } else {
                op.walk().any(|op| self.holds_back(op, load))
            } {
                return None;
            }
        }
        Some(needed)
    }

    fn holds_back(&self, op: &Op, load: &Op) -> bool {
        let Some(loaded) = load.place().map(|place| place.tensor) else { return true };
        match &op.kind {
            OpKind::Store(place) => place.tensor == loaded,
            // A load would hold its registers for as long as the loop runs.
            OpKind::For | OpKind::Tiles(_) | OpKind::LocalBarrier(_) => true,
            // The check of a load's rank moves with it, and must not fail in an assertion's place.
            OpKind::Assert(_) => load.peer().is_some(),
            // Ordinary memory changes only through this rank's other blocks.
            _ if op.sync().is_some_and(|sync| sync.scope == Scope::Grid) => true,
            _ => op.communicates() && self.signature.tensors[loaded.index()].access.is_symmetric(),
        }
    }
}
