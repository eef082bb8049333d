//! The barrier of one rank's blocks.

use tutti_abi::ArgumentLayout;
use tutti_abi::state::{self, FaultKind};
use tutti_ir::Compare;
use tutti_ir::thread::{Effect, Memory, Pure, Reach, Reg, Ty, Var};

use super::failure::{Fault, end_together_if, spin};
use super::positions::is_first_copy;
use crate::builder::Builder;

/// Waits until the count at `offset` from `base` has got to `count`, or else sets `failed` and blames `peer`. Counts may wrap.
pub fn await_count(
    code: &mut Builder,
    (fault, failed, peer): (Fault, Var, Reg),
    memory: Memory,
    (base, offset): (Reg, u32),
    count: Reg,
) {
    let (polled, afterwards) = match memory {
        Memory::Ordered(reach) if code.target.acquires_once => {
            (Memory::Relaxed(reach), Some(Effect::Acquire(reach)))
        }
        _ => (memory, None),
    };
    spin(code, fault, failed, |code| {
        let seen = code.load(polled, base, offset, Ty::I32);
        let (ahead, zero) = (code.sub(seen, count), code.i32(0));
        vec![(code.is(ahead, Compare::Ge, zero), peer)]
    });
    afterwards.into_iter().for_each(|effect| code.effect(effect, &[]));
}

/// All this rank's blocks meet. The first block adds so much that the last arrival flips the sum's top bit, so
/// the others see that arrival itself, and nothing has to be put back.
pub fn barrier(code: &mut Builder, line: u32) {
    const TOP: u64 = 1 << 31;
    let (state, first) = (code.argument(ArgumentLayout::STATE), is_first_copy(code, u32::MAX));
    let (failed, rank) = (code.zeroed(Ty::I1), code.argument(ArgumentLayout::RANK));
    code.when(first, |code| {
        let (block, blocks, one) = (code.block(), code.blocks(), code.i32(1));
        let (leads, above) = (code.test(block, Compare::Eq, 0), code.i32(TOP as u32 + 1));
        let rest = code.sub(above, blocks);
        let operands =
            [code.with(Pure::Add, state, state::ARRIVALS.into()), code.select(leads, rest, one)];
        let before = code.observe(Effect::FetchAdd, &operands, &[Ty::I32])[0];
        let top = code.with(Pure::And, before, TOP);
        let flipped = code.with(Pure::Xor, top, TOP);
        let blame = (Fault { kind: FaultKind::Grid, line }, failed, rank);
        await_count(code, blame, Memory::Ordered(Reach::Device), (state, state::ARRIVALS), flipped);
    });
    end_together_if(code, failed);
}

/// The same, but the last block to arrive runs `lead`, and then lets the others go.
pub fn as_grid(code: &mut Builder, line: u32, lead: impl Fn(&mut Builder)) {
    let (state, first) = (code.argument(ArgumentLayout::STATE), is_first_copy(code, u32::MAX));
    let (next, last) = (code.zeroed(Ty::I32), code.zeroed(Ty::I1));
    code.when(first, |code| {
        let generation =
            code.load(Memory::Relaxed(Reach::Device), state, state::GENERATION, Ty::I32);
        let generation = code.with(Pure::Add, generation, 1);
        code.set(next, generation);
        let (before, blocks) = (code.count_up(state, state::ARRIVED), code.blocks());
        let arrived = code.with(Pure::Add, before, 1);
        let all = code.is(arrived, Compare::Eq, blocks);
        code.set(last, all);
    });
    let (last, next) = (code.get(last), code.get(next));
    let leads = code.barrier_any(last);
    code.either(leads, |code, leads| {
        if leads {
            lead(code);
            code.barrier();
            code.when(first, |code| {
                let zero = code.i32(0);
                code.store(Memory::Relaxed(Reach::Device), state, state::ARRIVED, zero);
                code.store(Memory::Ordered(Reach::Device), state, state::GENERATION, next);
            });
        } else {
            let (failed, rank) = (code.zeroed(Ty::I1), code.argument(ArgumentLayout::RANK));
            let blame = (Fault { kind: FaultKind::Grid, line }, failed, rank);
            code.when(first, |code| {
                await_count(
                    code,
                    blame,
                    Memory::Ordered(Reach::Device),
                    (state, state::GENERATION),
                    next,
                )
            });
            end_together_if(code, failed);
        }
    });
}
