//! Waiting with a deadline, and failing without a trap.
//!
//! The first thread of a rank to fail writes the fault record and poisons the rank. The rank's other
//! waits notice that and end, and its later kernels signal no one.

use tutti_abi::ArgumentLayout;
use tutti_abi::state::{self, FaultKind, record};
use tutti_ir::Compare;
use tutti_ir::thread::{Effect, Memory, Pure, Reach, Reg, Sign, Ty, Var};

use super::Emitter;

/// Ticks after which a wait also asks the host whether to go on: about a millisecond on NVIDIA's GPUs.
const LONG_WAIT: u64 = 1 << 20;

impl Emitter<'_> {
    /// Not zero if this rank has failed.
    pub fn load_poisoned(&mut self) -> Reg {
        let state = self.argument(ArgumentLayout::STATE);
        self.load(Memory::Relaxed(Reach::Device), state, state::POISONED, Ty::I32)
    }

    pub fn was_poisoned(&mut self) -> Reg {
        self.test(self.poisoned.expect("loaded for every kernel that takes steps"), Compare::Ne, 0)
    }

    /// Repeats `poll` until all is there, or else sets `failed`. It returns, for each thing awaited,
    /// whether it is there and the peer that it comes from.
    pub fn spin(
        &mut self,
        kind: FaultKind,
        failed: Var,
        poll: impl FnOnce(&mut Self) -> Vec<(Reg, Reg)>,
    ) {
        let (polls, started) = (self.zeroed(Ty::I32), self.zeroed(Ty::I64));
        self.repeat(|emitter| {
            let awaited = poll(emitter);
            let done = awaited[1..]
                .iter()
                .fold(awaited[0].0, |done, &(there, _)| emitter.and(done, there));
            let waiting = emitter.not(done);
            let again = emitter.variable(waiting);
            emitter.when(waiting, |emitter| {
                emitter.effect(Effect::Pause, &[]);
                let before = emitter.get(polls);
                let count = emitter.with(Pure::Add, before, 1);
                emitter.set(polls, count);
                let phase = emitter.with(Pure::And, count, emitter.target.quick_polls() - 1);
                let due = emitter.test(phase, Compare::Eq, 0);
                emitter.when(due, |emitter| {
                    let peer = awaited[1..].iter().fold(awaited[0].1, |blamed, &(there, peer)| {
                        emitter.select(there, blamed, peer)
                    });
                    let hopeless = emitter.check_deadline(kind, started, peer);
                    let hopeful = emitter.not(hopeless);
                    emitter.set_all(&[failed, again], &[hopeless, hopeful]);
                });
            });
            emitter.get(again)
        });
    }

    /// Whether the wait must end: it has taken too long, the rank has failed elsewhere, or the host has aborted.
    fn check_deadline(&mut self, kind: FaultKind, started: Var, peer: Reg) -> Reg {
        let (now, start) = (self.observe(Effect::Clock, &[], &[Ty::I64])[0], self.get(started));
        let unset = self.test(start, Compare::Eq, 0);
        let start = self.select(unset, now, start);
        self.set(started, start);
        let state = self.argument(ArgumentLayout::STATE);
        let mut deadline =
            self.load(Memory::Relaxed(Reach::Device), state, state::DEADLINE, Ty::I64);
        if kind == FaultKind::Grid {
            // The block that waits for a peer must expire first: it knows whom to blame.
            deadline = self.add(deadline, deadline);
        }
        let waited = self.sub(now, start);
        let late = self.compare(Compare::Gt, Sign::Signed, waited, deadline);
        let long = self.test(waited, Compare::Gt, LONG_WAIT);
        let doubtful = self.or(late, long);
        // Both ends share one branch. With one each, fused kernels ran a tenth slower on an H200.
        self.when(doubtful, |emitter| {
            let aborted = emitter.is_aborted(state);
            let ends = emitter.or(late, aborted);
            emitter.when(ends, |emitter| {
                let (first, at_fault) = (emitter.poison(), emitter.not(aborted));
                let reports = emitter.and(first, at_fault);
                emitter.when(reports, |emitter| emitter.record_fault(kind, peer));
            });
        });
        let poisoned = self.load_poisoned();
        self.test(poisoned, Compare::Ne, 0)
    }

    /// The host's own store to the state goes through a queue, which this very kernel may hold up.
    fn is_aborted(&mut self, state: Reg) -> Reg {
        let record = self.load(Memory::Relaxed(Reach::Device), state, state::FAULT_RECORD, Ty::I64);
        let kind = self.load(Memory::Relaxed(Reach::System), record, record::KIND * 8, Ty::I64);
        self.test(kind, Compare::Ne, 0)
    }

    /// Adds one to the `u32` at `offset` from `base`, and returns what it was.
    pub fn count_up(&mut self, base: Reg, offset: u32) -> Reg {
        let (address, one) = (self.with(Pure::Add, base, offset.into()), self.i32(1));
        self.observe(Effect::FetchAdd, &[address, one], &[Ty::I32])[0]
    }

    /// Marks the rank as failed, and returns whether this thread is the first to.
    fn poison(&mut self) -> Reg {
        let state = self.argument(ArgumentLayout::STATE);
        let earlier = self.count_up(state, state::POISONED);
        self.test(earlier, Compare::Eq, 0)
    }

    fn record_fault(&mut self, kind: FaultKind, peer: Reg) {
        let state = self.argument(ArgumentLayout::STATE);
        let record = self.load(Memory::Relaxed(Reach::Device), state, state::FAULT_RECORD, Ty::I64);
        let (tag, block, line) =
            (self.argument(ArgumentLayout::TAG), self.block(), self.i32(self.location.line));
        for (word, value) in
            [(record::TAG, tag), (record::BLOCK, block), (record::LINE, line), (record::PEER, peer)]
        {
            let value = self.resize(value, Ty::I64);
            self.store(Memory::Relaxed(Reach::System), record, word * 8, value);
        }
        let kind = self.i64(kind as u64);
        self.store(Memory::Ordered(Reach::System), record, record::KIND * 8, kind);
    }

    /// The block's threads meet, and all end if any has `failed`.
    pub fn end_together_if(&mut self, failed: Var) {
        let failed = self.get(failed);
        let any = self.observe(Effect::BlockBarrierAny, &[failed], &[Ty::I1])[0];
        self.when(any, |emitter| emitter.effect(Effect::Exit, &[]));
    }

    pub fn check_rank(&mut self, rank: Reg) {
        let missing = self.test(rank, Compare::Ge, self.kernel.world.into());
        self.fail_if(missing, FaultKind::RankOutOfRange, rank);
    }

    pub fn assert(&mut self, holds: Reg) {
        let (fails, rank) = (self.not(holds), self.argument(ArgumentLayout::RANK));
        self.fail_if(fails, FaultKind::Assertion, rank);
    }

    /// `condition` is the same in all threads of the block.
    fn fail_if(&mut self, condition: Reg, kind: FaultKind, peer: Reg) {
        self.when(condition, |emitter| {
            let first = emitter.is_first_copy(u32::MAX);
            emitter.when(first, |emitter| {
                let reports = emitter.poison();
                emitter.when(reports, |emitter| emitter.record_fault(kind, peer));
            });
            emitter.effect(Effect::Exit, &[]);
        });
    }
}
