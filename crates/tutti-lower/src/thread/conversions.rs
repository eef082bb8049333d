//! Conversions of layout in which no element leaves its warp.

use std::collections::{BTreeMap, HashMap};

use tutti_ir::Compare;
use tutti_ir::block::BlockOp;
use tutti_ir::layout::Conversion;
use tutti_ir::thread::{Effect, Pure, Reg, Sign};

use super::frame::Frame;
use crate::builder::Builder;

pub fn convert_layout(code: &mut Builder, frame: &Frame, op: &BlockOp) -> Vec<Reg> {
    let (regs, to) = (frame.regs(op.operands[0]), frame.layout(op.results[0]));
    let conversion = Conversion::between(frame.layout(op.operands[0]), to)
        .expect("the verifier has checked the way that it names");
    let first_lane = (conversion.crossed_bits() != 0).then(|| first_source_lane(code, &conversion));
    let mut shuffled = HashMap::new();
    // What a thread gets for `register` if, of the bits that it selects by, it has those of `thread`.
    let mut fetch = |code: &mut Builder, thread: u32, register: usize| {
        let reg = regs[conversion.source(thread, register).1];
        let Some(first_lane) = first_lane else { return reg };
        let lane = code.with(Pure::Or, first_lane, conversion.source(0, register).0.into());
        *shuffled
            .entry((reg, lane))
            .or_insert_with(|| code.shuffle(Effect::ShuffleFrom, reg, Some(lane)))
    };
    let bits = conversion.selecting_bits();
    let register =
        |register| select(code, bits, 0, &mut |code, thread| fetch(code, thread, register));
    (0..to.registers()).map(register).collect()
}

/// What `candidate` gives for this thread's own `bits`, together with those in `settled`.
fn select(
    code: &mut Builder,
    bits: u32,
    settled: u32,
    candidate: &mut impl FnMut(&mut Builder, u32) -> Reg,
) -> Reg {
    if bits == 0 {
        return candidate(code, settled);
    }
    let bit = 1 << bits.trailing_zeros();
    let [set, clear] = [bit, 0].map(|own| select(code, bits ^ bit, settled | own, candidate));
    let thread = code.thread();
    let own = code.with(Pure::And, thread, bit.into());
    let is_set = code.test(own, Compare::Ne, 0);
    code.select(is_set, set, clear)
}

/// The lane that holds what this thread's first register is to get. Each of its bits is one of the
/// thread's, and those that move equally far move together.
fn first_source_lane(code: &mut Builder, conversion: &Conversion) -> Reg {
    let mut fields = BTreeMap::<i32, u32>::new();
    for own in 0..code.threads.ilog2() {
        let source = conversion.source(1 << own, 0).0;
        for theirs in (0..code.target.warp.ilog2()).filter(|theirs| source >> theirs & 1 == 1) {
            *fields.entry(theirs as i32 - own as i32).or_default() |= 1 << own;
        }
    }
    let (thread, zero) = (code.thread(), code.i32(0));
    fields.into_iter().fold(zero, |lane, (distance, bits)| {
        let field = code.with(Pure::And, thread, bits.into());
        let shift = if distance < 0 { Pure::Shr(Sign::Unsigned) } else { Pure::Shl };
        let moved = code.with(shift, field, distance.unsigned_abs().into());
        code.or(lane, moved)
    })
}
