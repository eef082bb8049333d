//! Where a loop only accumulates a reduction, lets each thread accumulate its own part, and combines
//! the threads once, after the loop.

use tutti_ir::block::{BlockKernel, BlockOp, BlockOpKind};
use tutti_ir::layout::Layout;
use tutti_ir::{Accumulator, Binary, Dialect, OpKind, Type, Value};

use super::editor::{Editor, rewrite};

struct Deferred {
    /// Among the loop's results.
    position: usize,
    binary: Binary,
    dimension: u32,
    /// The reduction's operand and its result.
    tile: Value,
    reduced: Value,
    /// What the loop makes of that result to combine it with the carried value, and the values between.
    term: Value,
    reshaped: Vec<Value>,
}

pub fn run(kernel: &mut BlockKernel) {
    rewrite(kernel, |editor, mut op| {
        let deferred: Vec<Deferred> = op.accumulators().into_iter().filter_map(of).collect();
        let outside: Vec<_> =
            deferred.iter().map(|each| carry_parts(editor, &mut op, each)).collect();
        let parts = op.results.clone();
        editor.ops.push(op);
        for (&Deferred { position, binary, dimension, .. }, (initial, result)) in
            deferred.iter().zip(outside)
        {
            let left = editor.kernel.partial(parts[position], dimension, 0);
            let total = editor.value(OpKind::Reduce(binary, dimension), &[parts[position]], left);
            let total =
                editor.value(BlockOpKind::ConvertLayout(None), &[total], editor.like(result));
            editor.define(OpKind::Binary(binary), &[initial, total], result);
        }
    });
}

fn of(accumulator: Accumulator<BlockOpKind>) -> Option<Deferred> {
    let Accumulator { position, term, reshaped, reduction, .. } = accumulator;
    let reduction = reduction?;
    let &OpKind::Reduce(binary, dimension) = reduction.kind.as_tile()? else { return None };
    let (tile, reduced) = (reduction.operands[0], reduction.results[0]);
    Some(Deferred { position, binary, dimension, tile, reduced, term, reshaped })
}

/// Makes the loop `op` carry each thread's part, from nothing. Returns the initial value and the
/// result that it had before.
fn carry_parts(editor: &mut Editor, op: &mut BlockOp, deferred: &Deferred) -> (Value, Value) {
    let &Deferred { position, binary, dimension, tile, reduced, term, .. } = deferred;
    let (ty, layout) = editor.kernel.partial(tile, dimension, u32::MAX);
    let scalar = (Type::scalar(ty.dtype), Layout::default());
    let identity = editor.value(OpKind::Const(binary.identity(ty.dtype)), &[], scalar);
    let nothing = editor.value(OpKind::Broadcast, &[identity], (ty.clone(), layout.clone()));
    let [carried, part, next, parts] =
        [(); 4].map(|()| editor.kernel.new_value(ty.clone(), layout.clone()));

    let ((bounds, indices), body) = (op.loop_header(), &mut op.regions[0]);
    let updated = std::mem::replace(&mut body.yields[position], next);
    body.params[indices + position] = carried;
    body.ops.retain(|op| !op.results.iter().any(|result| deferred.reshaped.contains(result)));
    for op in &mut body.ops {
        if op.results == [reduced] {
            (op.kind, op.results) = (BlockOpKind::ReduceRegisters(binary, dimension), vec![part]);
        } else if op.results == [updated] {
            op.operands.iter_mut().for_each(|own| *own = if *own == term { part } else { carried });
            op.results = vec![next];
        }
    }
    let initial = std::mem::replace(&mut op.operands[bounds + position], nothing);
    (initial, std::mem::replace(&mut op.results[position], parts))
}
