//! Pure operations on tiles that move no element between threads.

use tutti_ir::block::BlockOp;
use tutti_ir::thread::{Reg, Ty};

use super::frame::Frame;
use super::positions::position;
use crate::builder::Builder;

/// What `element` makes of the operands' elements in each register.
pub fn elementwise<const N: usize>(
    code: &mut Builder,
    frame: &Frame,
    op: &BlockOp,
    element: impl Fn(&mut Builder, [Reg; N]) -> Reg,
) -> Vec<Reg> {
    let operands: [&[Reg]; N] = std::array::from_fn(|operand| frame.regs(op.operands[operand]));
    (0..operands[0].len())
        .map(|register| element(code, operands.map(|regs| regs[register])))
        .collect()
}

pub fn iota(code: &mut Builder, frame: &Frame, op: &BlockOp) -> Vec<Reg> {
    let dim = &frame.layout(op.results[0]).dims[0];
    let element = |slot| {
        let position = position(code, dim, slot);
        code.resize(position, Ty::I64)
    };
    (0..dim.held()).map(element).collect()
}

pub fn broadcast(frame: &Frame, op: &BlockOp) -> Vec<Reg> {
    let (narrow, wide) = (frame.layout(op.operands[0]), frame.layout(op.results[0]));
    let regs = frame.regs(op.operands[0]);
    (0..wide.registers()).map(|register| regs[narrow.register(&wide.slots(register))]).collect()
}

pub fn stack(frame: &Frame, op: &BlockOp) -> Vec<Reg> {
    op.operands.iter().flat_map(|&row| frame.regs(row)).copied().collect()
}
