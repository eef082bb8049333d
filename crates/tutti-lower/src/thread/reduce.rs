//! The stages of reductions and picks.

use tutti_abi::DType;
use tutti_ir::block::BlockOp;
use tutti_ir::layout::Dim;
use tutti_ir::thread::{Effect, Reg, Ty};
use tutti_ir::{Binary, Compare};

use super::frame::Frame;
use super::positions::position;
use crate::builder::Builder;
use crate::numerics::binary;

fn combine(code: &mut Builder, op: Binary, dtype: DType, a: Reg, b: Reg) -> Reg {
    if op != Binary::Or {
        return binary(code, op, dtype, a, b);
    }
    let ty = code.ty(a);
    let [a, b] = [a, b].map(|reg| code.bitcast(reg, Ty::int(ty.bits())));
    let both = code.or(a, b);
    code.bitcast(both, ty)
}

pub fn reduce_registers(
    code: &mut Builder,
    frame: &Frame,
    op: &BlockOp,
    (by, dimension): (Binary, usize),
) -> Vec<Reg> {
    let ty = frame.kernel.tiles.ty(op.operands[0]);
    let dim = &frame.layout(op.operands[0]).dims[dimension];
    let current = frame.current(code, ty.shape[dimension]);
    let identity = if by == Binary::Or { 0 } else { by.identity(ty.dtype) };
    let identity = code.constant(Ty::of(ty.dtype), identity);
    along(code, frame, op, (by, dimension), |code, slot, reg| {
        if code.known(current.is_whole) == Some(1) && !dim.is_padded(slot) {
            return reg;
        }
        let position = position(code, dim, slot);
        let exists = code.is(position, Compare::Lt, current.length);
        code.select(exists, reg, identity)
    })
}

pub fn pick_registers(
    code: &mut Builder,
    frame: &Frame,
    op: &BlockOp,
    dimension: usize,
) -> Vec<Reg> {
    let (ty, index) = (Ty::of(frame.dtype(op.results[0])), frame.scalar(op.operands[1]));
    let dim = &frame.layout(op.operands[0]).dims[dimension];
    if dimension == 0 && dim.thread_bits() == 0 && code.known(index).is_none() {
        return pick_row(code, frame, op, index);
    }
    let bits = Ty::int(ty.bits());
    let (zero, inside) = (code.constant(bits, 0), code.test(index, Compare::Lt, dim.length.into()));
    let index = code.resize(index, Ty::I32);
    let picked = along(code, frame, op, (Binary::Or, dimension), |code, slot, reg| {
        let position = position(code, dim, slot);
        let (here, value) = (code.is(position, Compare::Eq, index), code.bitcast(reg, bits));
        let here = code.and(here, inside);
        code.select(here, value, zero)
    });
    picked.into_iter().map(|reg| code.bitcast(reg, ty)).collect()
}

/// Picks among rows that each thread holds all of, a word and not an element at a time.
fn pick_row(code: &mut Builder, frame: &Frame, op: &BlockOp, index: Reg) -> Vec<Reg> {
    let (dtype, count) = (frame.dtype(op.results[0]), frame.layout(op.results[0]).registers());
    let rows = 0..frame.layout(op.operands[0]).dims[0].length;
    let mut picked = vec![code.i32(0); (count * dtype.bytes() as usize).div_ceil(4)];
    for (slot, row) in rows.zip(frame.regs(op.operands[0]).chunks(count)) {
        let (here, words) = (code.test(index, Compare::Eq, slot.into()), code.pack(row, dtype));
        picked = code.choose(here, &words, &picked);
    }
    code.unpack(&picked, dtype, count)
}

/// Combines, in order, what `term` makes of each slot that this thread holds along `dimension`.
fn along(
    code: &mut Builder,
    frame: &Frame,
    op: &BlockOp,
    (by, dimension): (Binary, usize),
    term: impl Fn(&mut Builder, u32, Reg) -> Reg,
) -> Vec<Reg> {
    let tile = op.operands[0];
    let (layout, dtype, regs) = (frame.layout(tile), frame.dtype(tile), frame.regs(tile));
    let kept = layout.with(dimension, Dim::UNIT);
    let line = |register| {
        let (mut slots, mut total) = (kept.slots(register), None);
        for slot in 0..layout.dims[dimension].held() {
            slots[dimension] = slot;
            let term = term(code, slot, regs[layout.register(&slots)]);
            total = Some(total.map_or(term, |total| combine(code, by, dtype, total, term)));
        }
        total
    };
    (0..kept.registers()).filter_map(line).collect()
}

/// A butterfly, so that every lane ends with the same bits.
pub fn reduce_lanes(
    code: &mut Builder,
    frame: &Frame,
    op: &BlockOp,
    (by, dimension): (Binary, usize),
) -> Vec<Reg> {
    let (tile, warp) = (op.operands[0], code.target.warp);
    let (lanes, mut regs) =
        (frame.layout(tile).dims[dimension].thread_bits(), frame.regs(tile).to_vec());
    for bit in (0..warp.ilog2()).map(|shift| 1 << shift).filter(|bit| lanes & bit != 0) {
        for reg in &mut regs {
            let other = code.shuffle(Effect::Shuffle(bit), *reg, None);
            *reg = combine(code, by, frame.dtype(tile), *reg, other);
        }
    }
    regs
}
