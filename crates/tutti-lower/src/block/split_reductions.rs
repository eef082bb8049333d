//! Splits each reduction and each pick into stages: within a thread, within a warp, and among warps.

use tutti_ir::block::{BlockKernel, BlockOp, BlockOpKind, MAX_GATHERED};
use tutti_ir::layout::Dim;
use tutti_ir::{Binary, Dialect, OpKind};

use super::editor::{Editor, rewrite};
use crate::error::LowerError;

pub fn run(kernel: &mut BlockKernel) -> Result<(), LowerError> {
    rewrite(kernel, |editor, op| {
        if let Some(&OpKind::Reduce(binary, dimension)) = op.kind.as_tile() {
            split(editor, &op, BlockOpKind::ReduceRegisters(binary, dimension), binary, dimension);
        } else if let Some(&OpKind::Pick(dimension)) = op.kind.as_tile() {
            split(editor, &op, BlockOpKind::PickRegisters(dimension), Binary::Or, dimension);
        } else {
            editor.ops.push(op);
        }
    });
    if kernel.layouts.values().any(|layout| layout.registers() > MAX_GATHERED) {
        return Err(LowerError::Limit(format!(
            "a reduction would gather over {MAX_GATHERED} elements in each thread: use a smaller tile"
        )));
    }
    Ok(())
}

fn split(editor: &mut Editor, op: &BlockOp, first: BlockOpKind, binary: Binary, dimension: u32) {
    let (tile, warps) = (op.operands[0], editor.kernel.warp_bits());
    let bits = editor.kernel.layouts[tile].dims[dimension as usize].thread_bits();
    let mut part = editor.value(first, &op.operands, editor.kernel.partial(tile, dimension, bits));
    if bits & !warps != 0 {
        let left = editor.kernel.partial(part, dimension, warps);
        part = editor.value(BlockOpKind::ReduceLanes(binary, dimension), &[part], left);
    }
    if bits & warps != 0 {
        // Every thread combines all the warps' parts in one order, so all get the same bits.
        let all = Dim::in_registers(1 << (bits & warps).count_ones());
        part = editor.convert(part, editor.kernel.layouts[part].with(dimension as usize, all));
        let left = editor.kernel.partial(part, dimension, 0);
        editor.value(BlockOpKind::ReduceRegisters(binary, dimension), &[part], left);
    }
    if let Some(last) = editor.ops.last_mut() {
        last.results.clone_from(&op.results);
    }
}
