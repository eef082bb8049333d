//! Barriers, signals and waits, as counters in [protocol state](tutti_abi::state).
//!
//! Thread `r` of a block deals with peer `r`: it counts the steps, stores the count to the peer,
//! and polls the count that the peer stores here. Nothing is ever reset, and counts may wrap.

use std::collections::BTreeSet;

use tutti_abi::ArgumentLayout;
use tutti_abi::state::{self, FaultKind, channel};
use tutti_ir::thread::{Effect, Memory, Pure, Reach, Reg, Sign, Ty, Var};
use tutti_ir::{Compare, Op, OpKind, Scope};

use super::Emitter;

/// The counter that a step advances.
fn counter_of(op: &Op) -> Option<u32> {
    match op.kind {
        OpKind::Barrier(_) => Some(channel::BARRIERS),
        OpKind::Signal(_) => Some(channel::SENT),
        OpKind::Wait(_) => Some(channel::TAKEN),
        _ => None,
    }
}

impl Emitter<'_> {
    fn block_counters(&self) -> BTreeSet<u32> {
        let steps = self
            .kernel
            .body
            .walk()
            .filter(|op| op.sync().is_some_and(|sync| sync.scope == Scope::Block));
        steps.filter_map(counter_of).collect()
    }

    /// Computes the addresses that the block's steps use.
    pub fn locate_channels(&mut self) {
        if !self.block_counters().is_empty() {
            self.own_entry(Scope::Block);
            self.their_entry(Scope::Block);
        }
    }

    /// Starts the loads that later steps need, all at once.
    pub fn load_protocol_state(&mut self) {
        for offset in self.block_counters() {
            let counter = self.load_counter(Scope::Block, offset);
            self.counters.insert(offset, counter);
        }
        self.poisoned =
            self.kernel.body.walk().any(|op| op.sync().is_some()).then(|| self.load_poisoned());
    }

    /// The peer that this thread deals with. Threads that have none get the last, and only load.
    fn own_peer(&mut self) -> Reg {
        let thread = self.thread();
        self.with(Pure::Min(Sign::Unsigned), thread, (self.kernel.world - 1).into())
    }

    fn has_peer(&mut self) -> Reg {
        let thread = self.thread();
        self.test(thread, Compare::Lt, self.kernel.world.into())
    }

    /// The address of entry `index` of the first array in a channel of the state at `state`.
    fn channel_entry(&mut self, state: Reg, scope: Scope, index: Reg) -> Reg {
        let (block, first) = if scope == Scope::Block {
            (self.block(), state::BLOCK_CHANNELS)
        } else {
            (self.i32(0), state::GRID_CHANNEL)
        };
        let index = self.resize(index, Ty::I32);
        let (channel, entry) = (
            self.with(Pure::Mul, block, state::CHANNEL_BYTES.into()),
            self.with(Pure::Mul, index, 4),
        );
        let offset = self.add(channel, entry);
        let offset = self.resize(offset, Ty::I64);
        let address = self.add(state, offset);
        self.with(Pure::Add, address, first.into())
    }

    /// In this rank's channel, the entry for this thread's peer.
    fn own_entry(&mut self, scope: Scope) -> Reg {
        let (state, peer) = (self.argument(ArgumentLayout::STATE), self.own_peer());
        self.channel_entry(state, scope, peer)
    }

    /// In the channel of this thread's peer, the entry for this rank.
    fn their_entry(&mut self, scope: Scope) -> Reg {
        let (peer, rank) = (self.own_peer(), self.argument(ArgumentLayout::RANK));
        let state = self.indexed_argument(ArgumentLayout::PEER_STATES, peer);
        self.channel_entry(state, scope, rank)
    }

    fn load_counter(&mut self, scope: Scope, offset: u32) -> Var {
        let entry = self.own_entry(scope);
        let count = self.load(Memory::Global, entry, offset, Ty::I32);
        self.variable(count)
    }

    pub fn step(&mut self, op: &Op) {
        if !self.untouched {
            self.effect(Effect::DrainStores, &[]);
            self.effect(Effect::BlockBarrier, &[]);
        }
        match op.sync() {
            Some(sync) if sync.scope == Scope::Block => self.step_with_peers(op),
            _ => self.as_grid(|emitter| emitter.step_with_peers(op)),
        }
    }

    /// This block's part of a step, after its threads have met.
    fn step_with_peers(&mut self, op: &Op) {
        let (Some(sync), Some(offset)) = (op.sync(), counter_of(op)) else { return };
        let (flags, kind) = if offset == channel::BARRIERS {
            (channel::BARRIER_FLAGS, FaultKind::Barrier)
        } else {
            (channel::SIGNAL_FLAGS, FaultKind::Wait)
        };
        let (thread, has_peer, failed) = (self.thread(), self.has_peer(), self.zeroed(Ty::I1));
        self.when(has_peer, |emitter| {
            // Every one of these threads fences, so a later step with no news needs no fence.
            if sync.release {
                emitter.effect(Effect::Release(Reach::System), &[]);
            }
            let peer = op
                .operands
                .first()
                .map_or(thread, |&peer| emitter.resize(emitter.scalar(peer), Ty::I32));
            let named = if peer == thread {
                emitter.bool(true)
            } else {
                emitter.is(thread, Compare::Eq, peer)
            };
            let poisoned = emitter.was_poisoned();
            emitter.set(failed, poisoned);
            let sound = emitter.not(poisoned);
            let active = emitter.and(named, sound);
            emitter.when(active, |emitter| {
                let (count, own) =
                    (emitter.count_step(sync.scope, offset), emitter.own_entry(sync.scope));
                if offset != channel::TAKEN {
                    let theirs = emitter.their_entry(sync.scope);
                    emitter.store(Memory::Relaxed(Reach::System), theirs, flags, count);
                }
                emitter.store(Memory::Global, own, offset, count);
                if offset != channel::SENT {
                    let memory = if sync.acquire {
                        Memory::Ordered(Reach::System)
                    } else {
                        Memory::Relaxed(Reach::System)
                    };
                    emitter.spin(kind, failed, |emitter| {
                        vec![(emitter.has_reached(memory, own, flags, count), thread)]
                    });
                }
            });
        });
        // After a block's last step nothing is left to hold back, and the block ends with its last thread.
        let ends_block =
            sync.scope == Scope::Block && self.last.is_some_and(|last| std::ptr::eq(last, op));
        if offset != channel::SENT && !ends_block {
            self.end_together_if(failed);
        }
    }

    /// Advances this thread's counter, and returns the new count.
    fn count_step(&mut self, scope: Scope, offset: u32) -> Reg {
        let counter = match self.counters.get(&offset) {
            Some(&counter) if scope == Scope::Block => counter,
            // Any block may lead the grid's step, so that count is never kept in a register.
            _ => self.load_counter(scope, offset),
        };
        let before = self.get(counter);
        let count = self.with(Pure::Add, before, 1);
        self.set(counter, count);
        count
    }

    fn has_reached(&mut self, memory: Memory, base: Reg, offset: u32, count: Reg) -> Reg {
        let seen = self.load(memory, base, offset, Ty::I32);
        let (ahead, zero) = (self.sub(seen, count), self.i32(0));
        self.is(ahead, Compare::Ge, zero)
    }

    /// All this rank's blocks meet. The last to arrive runs `lead`, and then lets the others go.
    fn as_grid(&mut self, lead: impl Fn(&mut Self)) {
        let (state, first) = (self.argument(ArgumentLayout::STATE), self.is_first_copy(u32::MAX));
        let (next, last) = (self.zeroed(Ty::I32), self.zeroed(Ty::I1));
        self.when(first, |emitter| {
            let generation =
                emitter.load(Memory::Relaxed(Reach::Device), state, state::GENERATION, Ty::I32);
            let generation = emitter.with(Pure::Add, generation, 1);
            emitter.set(next, generation);
            let (before, blocks) = (emitter.count_up(state, state::ARRIVED), emitter.blocks());
            let arrived = emitter.with(Pure::Add, before, 1);
            let all = emitter.is(arrived, Compare::Eq, blocks);
            emitter.set(last, all);
        });
        let (last, next) = (self.get(last), self.get(next));
        let leads = self.observe(Effect::BlockBarrierAny, &[last], &[Ty::I1])[0];
        self.either(leads, |emitter, leads| {
            if leads {
                lead(emitter);
                emitter.effect(Effect::BlockBarrier, &[]);
                emitter.when(first, |emitter| {
                    let zero = emitter.i32(0);
                    emitter.store(Memory::Relaxed(Reach::Device), state, state::ARRIVED, zero);
                    emitter.store(Memory::Ordered(Reach::Device), state, state::GENERATION, next);
                });
            } else {
                let (failed, rank) =
                    (emitter.zeroed(Ty::I1), emitter.argument(ArgumentLayout::RANK));
                let released = |emitter: &mut Self| {
                    vec![(
                        emitter.has_reached(
                            Memory::Ordered(Reach::Device),
                            state,
                            state::GENERATION,
                            next,
                        ),
                        rank,
                    )]
                };
                emitter.when(first, |emitter| emitter.spin(FaultKind::Grid, failed, released));
                emitter.end_together_if(failed);
            }
        });
    }
}
