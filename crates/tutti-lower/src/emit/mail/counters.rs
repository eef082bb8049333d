//! A block's step counters: each is loaded once, counted in registers, and stored after its last use.

use std::collections::BTreeMap;

use tutti_ir::thread::{Effect, Memory, Pure, Reg, Ty, Var};
use tutti_ir::{Compare, Counter, Op, OpKind, Region};

use crate::emit::Emitter;

#[derive(Clone, Copy)]
pub(super) struct Count {
    count: Var,
    /// Whether this launch has taken a step.
    stepped: Var,
    loaded: Var,
    /// Not zero if the rank had failed by the time of the load.
    poisoned: Var,
}

/// The number of the counter that `op` advances.
pub fn counter_of(op: &Op) -> Option<u32> {
    if let OpKind::Epoch(counter) = op.kind { Some(counter.number) } else { None }
}

/// The counters by the position in `body` of the last loop or branch that advances them. Those that
/// the body itself advances come at its end, where nothing waits for their stores.
pub fn last_uses(body: &Region) -> BTreeMap<usize, Vec<u32>> {
    let mut positions = BTreeMap::new();
    for (position, op) in body.ops.iter().enumerate() {
        let end = if op.regions.is_empty() { body.ops.len() - 1 } else { position };
        for number in op.walk().filter_map(counter_of) {
            positions.entry(number).and_modify(|last| *last = end.max(*last)).or_insert(end);
        }
    }
    let mut counters: BTreeMap<usize, Vec<u32>> = BTreeMap::new();
    positions
        .into_iter()
        .for_each(|(number, position)| counters.entry(position).or_default().push(number));
    counters
}

impl Emitter<'_> {
    pub(super) fn new_count(&mut self) -> Count {
        let [count, stepped, loaded, poisoned] =
            [Ty::I32, Ty::I1, Ty::I1, Ty::I32].map(|ty| self.zeroed(ty));
        Count { count, stepped, loaded, poisoned }
    }

    /// Starts loading a counter, the first time that it is reached. Done at the kernel's start,
    /// the assembler would wait for it before it let the first tile's loads go.
    pub fn load_step_counter(&mut self, number: u32) {
        let Count { count, loaded, poisoned, .. } = self.post.counters[&number];
        let done = self.get(loaded);
        let needed = self.not(done);
        self.when(needed, |emitter| {
            let row = emitter.own_row();
            let value = emitter.load(Memory::Global, row, 4 * number, Ty::I32);
            let values = [value, emitter.bool(true), emitter.load_poisoned()];
            emitter.set_all(&[count, loaded, poisoned], &values);
        });
    }

    pub fn store_step_counters(&mut self, numbers: &[u32]) {
        // Every thread has read them by now.
        self.effect(Effect::BlockBarrier, &[]);
        for &number in numbers {
            let Count { count, loaded, .. } = self.post.counters[&number];
            let (first, loaded) = (self.is_first_copy(u32::MAX), self.get(loaded));
            let stores = self.and(first, loaded);
            self.when(stores, |emitter| {
                let (row, count) = (emitter.own_row(), emitter.get(count));
                emitter.store(Memory::Global, row, 4 * number, count);
            });
        }
    }

    pub fn next_step(&mut self, counter: Counter) -> Reg {
        self.load_step_counter(counter.number);
        let Count { count, stepped, poisoned, .. } = self.post.counters[&counter.number];
        let poisoned = self.get(poisoned);
        let failed = self.test(poisoned, Compare::Ne, 0);
        self.when(failed, |emitter| emitter.effect(Effect::Exit, &[]));
        let last_of_round = u64::from(counter.round.unwrap_or(1) - 1);
        let (before, later) = (self.get(count), self.get(stepped));
        let round_ended = self.with(Pure::Or, before, last_of_round);
        let before = self.select(later, before, round_ended);
        let values @ [step, _] = [self.with(Pure::Add, before, 1), self.bool(true)];
        self.set_all(&[count, stepped], &values);
        if counter.round.is_some() {
            let within = self.with(Pure::And, step, last_of_round);
            let starts_round = self.test(within, Compare::Eq, 0);
            let fences = self.and(starts_round, later);
            self.when(fences, |emitter| emitter.effect(Effect::Fence, &[]));
        }
        self.resize(step, Ty::I64)
    }
}
