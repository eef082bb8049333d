//! Pure operations on tiles, an element at a time.

use tutti_abi::ArgumentLayout;
use tutti_ir::thread::{Reg, Sign, Ty};
use tutti_ir::{Extent, Op, OpKind};

use super::{Emitter, Tile};
use crate::layout::{Dim, Layout};

impl Emitter<'_> {
    /// The elements of a pure operation's result.
    pub(super) fn compute(&mut self, op: &Op) -> Vec<Reg> {
        let (layout, dtype) = (self.layouts.of(op.results[0]), self.dtype(op.results[0]));
        match op.kind {
            OpKind::Const(bits) => vec![self.constant(Ty::of(dtype), bits)],
            OpKind::Rank => vec![self.argument(ArgumentLayout::RANK)],
            OpKind::Scalar(index) => vec![self.scalar_argument(index, dtype)],
            OpKind::Blocks => {
                let blocks = self.blocks();
                vec![self.resize(blocks, Ty::I64)]
            }
            OpKind::Length(axis) => {
                let length = self.current(Extent::Tile(axis)).length;
                vec![self.resize(length, Ty::I64)]
            }
            OpKind::Owner => vec![self.owner()],
            OpKind::Epoch(counter) => vec![self.next_step(counter)],
            OpKind::Reduce(binary, dimension) => self.reduce(op, binary, dimension as usize),
            OpKind::Pick(dimension) => self.pick(op, dimension as usize),
            OpKind::Stack => {
                let row = Layout { dims: layout.dims[1..].to_vec() };
                let regs =
                    op.operands.iter().flat_map(|&operand| self.operand(operand, &row)).collect();
                let stacked = Layout {
                    dims: [vec![Dim::in_registers(self.kernel.world)], row.dims].concat(),
                };
                self.relayout(Tile { layout: stacked, regs }, layout)
            }
            OpKind::Iota => {
                let position = |slot| {
                    let position = self.position(layout.dims[0], slot);
                    self.resize(position, Ty::I64)
                };
                (0..layout.elements()).map(position).collect()
            }
            OpKind::Broadcast => {
                let narrow = layout.narrowed(self.layouts.of(op.operands[0]));
                let regs = self.operand(op.operands[0], &narrow);
                (0..layout.elements() as usize)
                    .map(|register| regs[narrow.register(&layout.slots(register))])
                    .collect()
            }
            OpKind::Reshape => self.operand(op.operands[0], layout),
            OpKind::Convert => {
                let regs = self.operand(op.operands[0], layout);
                self.convert(&regs, self.dtype(op.operands[0]), dtype)
            }
            _ => {
                let operands: Vec<Vec<Reg>> =
                    op.operands.iter().map(|&operand| self.operand(operand, layout)).collect();
                let from = self.dtype(op.operands[0]);
                let element = |register: usize| {
                    let at = |operand: usize| operands[operand][register];
                    match op.kind {
                        OpKind::Unary(unary) => self.unary(unary, dtype, at(0)),
                        OpKind::Binary(binary) => self.binary(binary, dtype, at(0), at(1)),
                        OpKind::Compare(compare) => {
                            self.compare(compare, Sign::of(from), at(0), at(1))
                        }
                        OpKind::Select => self.select(at(0), at(1), at(2)),
                        _ => self.bitcast(at(0), Ty::of(dtype)),
                    }
                };
                (0..layout.elements() as usize).map(element).collect()
            }
        }
    }
}
