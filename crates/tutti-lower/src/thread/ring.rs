//! The stages of the pipeline, which producers and consumers go through in the same order.
//!
//! Each stage has an mbarrier whose phases end when it is full, and one whose phases end when it is empty again.

use tutti_abi::asynchronous::{Async, WARPGROUP};
use tutti_ir::block::{BlockKernel, BlockOpKind, Settings};
use tutti_ir::staging::{Pipeline, Registers};
use tutti_ir::thread::{Effect, Memory, Pure, Reg, Sign, Ty, Var};
use tutti_ir::{Compare, Feed};

use super::positions::is_first_copy;
use crate::builder::Builder;

#[derive(Clone, Copy)]
pub struct Ring {
    pub pipeline: Pipeline,
    pub registers: Registers,
    /// This thread's warpgroup, in a form that the assembler knows to be the same for a whole warp.
    pub warpgroup: Reg,
    /// The next stage, and the parity of the rounds so far.
    slot: Var,
    phase: Var,
    /// Whether this producer has heard that the consumers have failed.
    pub stopped: Var,
}

/// Addresses in shared memory.
#[derive(Clone, Copy)]
pub struct Stage {
    pub data: Reg,
    pub full: Reg,
    pub empty: Reg,
}

fn try_wait(code: &mut Builder, barrier: Reg, parity: Reg) -> Reg {
    code.observe(Effect::Async(Async::TryWait), &[barrier, parity], &[Ty::I1])[0]
}

fn wait(code: &mut Builder, barrier: Reg, parity: Reg) {
    code.repeat(|code| {
        let has_ended = try_wait(code, barrier, parity);
        code.not(has_ended)
    });
}

/// Gives back the stage that has this `empty` barrier, which the whole warp has done with.
pub fn release(code: &mut Builder, empty: Reg) {
    let is_first_lane = is_first_copy(code, code.target.warp - 1);
    code.when(is_first_lane, |code| code.start(Async::Arrive, &[], &[empty]));
}

impl Ring {
    /// Makes the mbarriers, and lets the whole block meet.
    pub fn new(code: &mut Builder, pipeline: Pipeline, kernel: &BlockKernel) -> Self {
        let Settings { target, threads, .. } = kernel.settings;
        let products = kernel.tiles.body.walk().filter(|op| op.kind == BlockOpKind::StagedDot);
        let accumulators = products.filter_map(|op| Some(kernel.staging(op)?.accumulators())).max();
        let (thread, zero, by_maps) =
            (code.block_thread(), code.i32(0), target.feed == Some(Feed::TensorMaps));
        let own = code.with(Pure::Div(Sign::Unsigned), thread, WARPGROUP.into());
        let ring = Self {
            pipeline,
            registers: pipeline.registers(target, threads, accumulators.unwrap_or(0)),
            warpgroup: code.shuffle(Effect::ShuffleFrom, own, Some(zero)),
            slot: code.variable(zero),
            phase: code.variable(zero),
            stopped: code.zeroed(Ty::I1),
        };
        let has_stage = code.test(thread, Compare::Lt, pipeline.stages.into());
        code.when(has_stage, |code| {
            let (Stage { full, empty, .. }, flag) =
                (ring.stage(code, thread), code.i32(pipeline.stop_flag()));
            for (barrier, arrivals) in
                [(full, if by_maps { 1 } else { WARPGROUP }), (empty, threads / target.warp)]
            {
                let arrivals = code.i32(arrivals);
                code.start(Async::InitBarrier, &[], &[barrier, arrivals]);
            }
            code.store(Memory::SharedPolled, flag, 0, zero);
            if by_maps {
                code.start(Async::FenceProxy, &[0], &[]);
            }
        });
        code.effect(Effect::BlockBarrier, &[]);
        ring
    }

    /// Whether this thread is a producer.
    pub fn produces(self, code: &mut Builder) -> Reg {
        code.test(self.warpgroup, Compare::Eq, (code.threads / WARPGROUP).into())
    }

    /// Moves registers from the warps that produce to the others.
    pub fn set_registers(self, code: &mut Builder, produces: bool) {
        let Registers { start, producer, consumer } = self.registers;
        if consumer > start {
            code.start(
                Async::SetRegisters,
                &if produces { [producer, 0] } else { [consumer, 1] },
                &[],
            );
        }
    }

    fn stage(self, code: &mut Builder, slot: Reg) -> Stage {
        let mut at = |first: u32, step: u32| {
            let distance = code.with(Pure::Mul, slot, step.into());
            code.with(Pure::Add, distance, first.into())
        };
        let (barriers, step) = (self.pipeline.address.unwrap_or(0), Pipeline::BARRIER_BYTES);
        Stage {
            data: at(self.pipeline.first_stage(), self.pipeline.stage_bytes),
            full: at(barriers, step),
            empty: at(barriers + step / 2, step),
        }
    }

    pub fn next(self, code: &mut Builder) -> Stage {
        let slot = code.get(self.slot);
        self.stage(code, slot)
    }

    pub fn advance(self, code: &mut Builder) {
        let (slot, phase, zero) = (code.get(self.slot), code.get(self.phase), code.i32(0));
        let next = code.with(Pure::Add, slot, 1);
        let (wraps, flipped) = (
            code.test(next, Compare::Eq, self.pipeline.stages.into()),
            code.with(Pure::Xor, phase, 1),
        );
        let after = code.choose(wraps, &[zero, flipped], &[next, phase]);
        code.set_all(&[self.slot, self.phase], &after);
    }

    /// Waits until the next stage is full, and takes it.
    pub fn take(self, code: &mut Builder) -> Stage {
        let (stage, phase) = (self.next(code), code.get(self.phase));
        wait(code, stage.full, phase);
        self.advance(code);
        stage
    }

    /// Waits until the next stage is empty, or else sets `stopped`. In the first round each is.
    pub fn await_room(self, code: &mut Builder) {
        let (stage, phase) = (self.next(code), code.get(self.phase));
        let earlier = code.with(Pure::Xor, phase, 1);
        self.unless_stopped(code, |code| {
            code.repeat(|code| {
                let is_empty = try_wait(code, stage.empty, earlier);
                let waits = code.not(is_empty);
                code.when(waits, |code| {
                    let stops = self.must_stop(code);
                    code.set(self.stopped, stops);
                });
                let stopped = code.get(self.stopped);
                let is_over = code.or(is_empty, stopped);
                code.not(is_over)
            })
        });
    }

    /// The same for the only producer thread, which ends instead. Its loops then carry nothing that a poll decides.
    pub fn await_room_or_end(self, code: &mut Builder) {
        let (stage, phase) = (self.next(code), code.get(self.phase));
        let earlier = code.with(Pure::Xor, phase, 1);
        code.repeat(|code| {
            let is_empty = try_wait(code, stage.empty, earlier);
            let waits = code.not(is_empty);
            code.when(waits, |code| {
                let stops = self.must_stop(code);
                code.when(stops, |code| {
                    self.await_boxes(code);
                    code.effect(Effect::Exit, &[]);
                });
            });
            waits
        });
    }

    fn must_stop(self, code: &mut Builder) -> Reg {
        let flag = code.i32(self.pipeline.stop_flag());
        let flag = code.load(Memory::SharedPolled, flag, 0, Ty::I32);
        code.test(flag, Compare::Ne, 0)
    }

    pub fn unless_stopped(self, code: &mut Builder, work: impl FnOnce(&mut Builder)) {
        let stopped = code.get(self.stopped);
        let goes_on = code.not(stopped);
        code.when(goes_on, work);
    }

    /// Ends all producer threads but one.
    pub fn keep_one_producer(code: &mut Builder) {
        let (thread, zero) = (code.block_thread(), code.i32(0));
        let later = code.with(Pure::And, thread, (WARPGROUP - code.target.warp).into());
        let later = code.shuffle(Effect::ShuffleFrom, later, Some(zero));
        let is_later = code.test(later, Compare::Ne, 0);
        code.when(is_later, |code| code.effect(Effect::Exit, &[]));
        let is_elected = code.observe(Effect::Async(Async::Elect), &[], &[Ty::I1])[0];
        let is_spare = code.not(is_elected);
        code.when(is_spare, |code| code.effect(Effect::Exit, &[]));
    }

    /// The last step of the thread that starts TMA's copies. If the consumers fail, the block must still not end while
    /// one is on its way.
    pub fn await_boxes(self, code: &mut Builder) {
        code.times(self.pipeline.stages, |code, slot| {
            let (next, phase) = (code.get(self.slot), code.get(self.phase));
            let is_older = code.is(slot, Compare::Ge, next);
            let is_older = code.resize(is_older, Ty::I32);
            let (stage, parity) = (self.stage(code, slot), code.op2(Pure::Xor, phase, is_older));
            wait(code, stage.full, parity);
        });
    }
}
