//! Shares out an accumulating loop among blocks, when the parallel loop around it has too few tiles
//! to fill the grid.
//!
//! A new parallel loop runs each *part* of the inner range and stores its totals. The grid meets,
//! and the original loop combines those instead of running its inner one. The number of parts is
//! worked out at run time; with fewer than two, the original loop runs as it was.

use std::collections::HashSet;

use tutti_abi::state::MAX_BLOCKS;
use tutti_abi::{Access, DType, Size, Tensor};
use tutti_ir::{
    Axis, AxisId, Binary, Compare, Config, Dialect, EntityRef, Extent, Index, Kernel, Op, OpKind,
    Place, Scope, TensorId, Type, Value,
};

use super::copier::{Copier, new_axis};
use super::editor::Editor;

/// The most bytes of totals that one loop stores.
const TOTALS_BYTES: u64 = 4 << 20;
/// A part has at least this many tiles, or it would not pay for the grid's meeting.
const LEAST_TILES: u64 = 4;

pub fn run(kernel: &mut Kernel, config: &Config) {
    let ops = std::mem::take(&mut kernel.body.ops);
    let mut editor = Editor { kernel, ops: vec![], location: Default::default() };
    for mut op in ops {
        if let Some(position) =
            inner_loop(editor.kernel, &op).filter(|_| config.split == Some(true))
        {
            editor.location = op.location;
            split(&mut editor, &mut op, position, config);
        }
        editor.ops.push(op);
    }
    kernel.body.ops = editor.ops;
    kernel.remove_unused();
}

/// The position in `outer`'s body of a loop that can be split: one that only accumulates, with no
/// effect before it, over a range that is the same in every iteration.
fn inner_loop(kernel: &Kernel, outer: &Op) -> Option<usize> {
    let body = outer.regions.first().filter(|_| !outer.kind.axes().is_empty())?;
    let mut own: HashSet<Value> = body.params.iter().copied().collect();
    for (position, op) in body.ops.iter().enumerate().take_while(|(_, op)| !op.has_effect()) {
        let steady = |operands: &[Value]| operands.iter().all(|operand| !own.contains(operand));
        if op.kind.axes().len() == 1
            && !op.results.is_empty()
            && op.accumulators().len() == op.results.len()
            && steady(&op.operands[..2])
        {
            return (2 * row_bytes(kernel, op) <= TOTALS_BYTES).then_some(position);
        }
        if !(op.is_pure()
            && steady(&op.operands)
            && op.results.iter().all(|&result| kernel.ty(result).is_scalar())
            && !matches!(op.kind, OpKind::Length(_)))
        {
            own.extend(&op.results);
        }
    }
    None
}

fn lengths(kernel: &Kernel, ty: &Type) -> Vec<u64> {
    ty.shape.iter().map(|&extent| kernel.length(extent).into()).collect()
}

/// The bytes of one part's totals.
fn row_bytes(kernel: &Kernel, inner: &Op) -> u64 {
    let bytes = |ty: &Type| {
        lengths(kernel, ty)
            .into_iter()
            .fold(u64::from(ty.dtype.bytes()), u64::saturating_mul)
            .min(TOTALS_BYTES)
    };
    inner.results.iter().map(|&result| bytes(kernel.ty(result))).sum()
}

impl Editor<'_> {
    fn ceil_div(&mut self, a: Value, b: Value) -> Value {
        let (sum, one) = (self.binary(Binary::Add, a, b), self.constant(1));
        let padded = self.binary(Binary::Sub, sum, one);
        self.binary(Binary::FloorDiv, padded, b)
    }

    fn size_of(&mut self, axis: AxisId) -> Value {
        self.constant(self.kernel.length(Extent::Tile(axis)).into())
    }

    fn tile_count(&mut self, axis: AxisId, length: Value) -> Value {
        let (size, zero) = (self.size_of(axis), self.constant(0));
        let length = self.binary(Binary::Max, length, zero);
        self.ceil_div(length, size)
    }

    /// The row of the totals that holds the first part of the tile of `outer` at `begins`.
    fn first_row(&mut self, outer: &Op, begins: &[Value], parts: Value) -> Value {
        let mut number = self.constant(0);
        for ((&axis, range), &begin) in
            outer.kind.axes().iter().zip(outer.operands.chunks(2)).zip(begins)
        {
            let (count, size, distance) = (
                self.tile_count(axis, range[1]),
                self.size_of(axis),
                self.binary(Binary::Sub, begin, range[0]),
            );
            let (earlier, index) = (
                self.binary(Binary::Mul, number, count),
                self.binary(Binary::FloorDiv, distance, size),
            );
            number = self.binary(Binary::Add, earlier, index);
        }
        self.binary(Binary::Mul, number, parts)
    }

    /// A load or a store of all of `rank` dimensions of `tensor`, at `row`.
    fn totals_at(
        &mut self,
        tensor: TensorId,
        row: (Index, Value),
        rank: usize,
    ) -> (Place, Vec<Value>) {
        let (zero, first) = (self.constant(0), u32::from(row.0 != Index::Scalar));
        let (indices, operands) = [row]
            .into_iter()
            .chain((0..rank as u32).map(|dimension| (Index::Range(first + dimension), zero)))
            .unzip();
        (Place { tensor, remote: false, indices }, operands)
    }
}

/// The loop that is being split, and where its parts' totals go.
struct Split {
    inner: Op,
    ops: Vec<Binary>,
    totals: Vec<TensorId>,
    parts: Value,
}

fn split(editor: &mut Editor, outer: &mut Op, position: usize, config: &Config) {
    let inner = outer.regions[0].ops[position].clone();
    let rows = (TOTALS_BYTES / row_bytes(editor.kernel, &inner)).min(MAX_BLOCKS.into());
    let tensor = |&result: &Value| {
        let (ty, number) = (editor.kernel.ty(result), editor.kernel.signature.tensors.len());
        let shape = [rows]
            .into_iter()
            .chain(lengths(editor.kernel, ty))
            .map(|length| Size::Const(length as i64))
            .collect();
        editor.kernel.signature.tensors.push(Tensor {
            name: format!("totals.{number}"),
            access: Access::Scratch,
            dtype: ty.dtype,
            shape,
        });
        TensorId::new(number)
    };
    let totals = inner.results.iter().map(tensor).collect();
    let parts = count_parts(editor, outer, position, rows);
    let split = Split {
        ops: inner.accumulators().iter().map(|accumulator| accumulator.op).collect(),
        inner,
        totals,
        parts,
    };
    // Rows of the totals are found from where a tile begins.
    outer.kind.axes().iter().for_each(|&axis| editor.kernel.axes[axis].pinned = true);
    let one = editor.constant(1);
    let splits = editor.compare(Compare::Gt, parts, one);
    editor.either(splits, |editor, splits| {
        if splits {
            run_parts(editor, outer, position, &split);
            editor.effect(OpKind::LocalBarrier(Scope::Grid), &[]);
        }
        vec![]
    });

    let whole = Copier::default().op(editor.kernel, &split.inner);
    let replacement = editor.region(vec![], |editor| {
        let results = editor.either(splits, |editor, splits| {
            if splits {
                return combine_parts(editor, outer, &split, config);
            }
            editor.ops.push(whole.clone());
            whole.results.clone()
        });
        editor.define_as(&split.inner.results, &results);
        vec![]
    });
    outer.regions[0].ops.splice(position..=position, replacement.ops);
}

fn count_parts(editor: &mut Editor, outer: &Op, position: usize, rows: u64) -> Value {
    let (body, mut copier) = (&outer.regions[0], Copier::default());
    let length = body.ops[position].operands[1];
    let mut wanted = HashSet::from([length]);
    let needed = body.ops[..position].iter().rev().filter(|op| {
        let needed = op.results.iter().any(|result| wanted.contains(result));
        wanted.extend(op.operands.iter().filter(|_| needed));
        needed
    });
    for op in needed.collect::<Vec<_>>().into_iter().rev() {
        let copy = copier.op(editor.kernel, op);
        editor.ops.push(copy);
    }
    let inner_tiles =
        editor.tile_count(body.ops[position].kind.axes()[0], copier.uses(&[length])[0]);
    let (blocks, rows, least) =
        (editor.index(OpKind::Blocks, &[]), editor.constant(rows), editor.constant(LEAST_TILES));
    let room = editor.binary(Binary::Min, blocks, rows);
    let spare = outer.kind.axes().iter().zip(outer.operands.chunks(2)).fold(
        room,
        |spare, (&axis, range)| {
            let tiles = editor.tile_count(axis, range[1]);
            editor.binary(Binary::FloorDiv, spare, tiles)
        },
    );
    let worthwhile = editor.binary(Binary::FloorDiv, inner_tiles, least);
    editor.binary(Binary::Min, spare, worthwhile)
}

/// The parallel loop over each part of each of `outer`'s tiles.
fn run_parts(
    editor: &mut Editor,
    outer: &Op,
    position: usize,
    Split { inner, ops, totals, parts }: &Split,
) {
    let (body, mut copier) = (&outer.regions[0], Copier::default());
    let all_axes = [
        vec![new_axis(editor.kernel, Axis { size: Some(1), pinned: true })],
        copier.axes(editor.kernel, outer.kind.axes()),
    ]
    .concat();
    let (part, begins) = (
        editor.kernel.new_value(Type::scalar(DType::I64)),
        copier.define(editor.kernel, &body.params),
    );
    let region = editor.region([&[part], &begins[..]].concat(), |editor| {
        let mut copies: Vec<Op> =
            body.ops[..=position].iter().map(|op| copier.op(editor.kernel, op)).collect();
        let mut own = copies.remove(position);
        editor.ops.extend(copies);
        let (begin, length, axis) = (own.operands[0], own.operands[1], inner.kind.axes()[0]);
        let (tiles, size) = (editor.tile_count(axis, length), editor.size_of(axis));
        let share = editor.ceil_div(tiles, *parts);
        let share = editor.binary(Binary::Mul, share, size);
        let skipped = editor.binary(Binary::Mul, part, share);
        let left = editor.binary(Binary::Sub, length, skipped);
        own.operands = vec![
            editor.binary(Binary::Add, begin, skipped),
            editor.binary(Binary::Min, share, left),
        ];
        own.operands.extend(
            editor
                .types(&own.results)
                .iter()
                .zip(ops)
                .map(|(ty, op)| editor.filled(ty, op.identity(ty.dtype))),
        );
        editor.ops.push(own.clone());
        let first = editor.first_row(outer, &begins, *parts);
        let row = editor.binary(Binary::Add, first, part);
        for (&result, &tensor) in own.results.iter().zip(totals) {
            let (place, indices) = editor.totals_at(
                tensor,
                (Index::Scalar, row),
                editor.kernel.ty(result).shape.len(),
            );
            editor.effect(OpKind::Store(place), &[vec![result], indices].concat());
        }
        vec![]
    });
    let zero = editor.constant(0);
    editor.emit(
        OpKind::Tiles(all_axes),
        &[&[zero, *parts], &outer.operands[..]].concat(),
        vec![],
        vec![region],
    );
}

/// The loop that accumulates the parts' totals onto the inner loop's initial values.
fn combine_parts(
    editor: &mut Editor,
    outer: &Op,
    Split { inner, ops, totals, parts }: &Split,
    config: &Config,
) -> Vec<Value> {
    let types = editor.types(&inner.results);
    let widest = types
        .iter()
        .map(|ty| lengths(editor.kernel, ty).iter().product::<u64>())
        .max()
        .unwrap_or(1);
    let size =
        1 << (u64::from(config.tile_size / 2) / widest).clamp(1, config.threads.into()).ilog2();
    let axis = new_axis(editor.kernel, Axis { size: Some(size), pinned: true });
    let first = editor.first_row(outer, &outer.regions[0].params, *parts);
    let params: Vec<Value> = [Type::scalar(DType::I64)]
        .into_iter()
        .chain(types.clone())
        .map(|ty| editor.kernel.new_value(ty))
        .collect();
    let region = editor.region(params.clone(), |editor| {
        let combine = |(position, ty): (usize, &Type)| {
            let (place, indices) =
                editor.totals_at(totals[position], (Index::Range(0), params[0]), ty.shape.len());
            let rows = editor.value(
                OpKind::Load(place),
                &indices,
                Type { dtype: ty.dtype, shape: [&[Extent::Tile(axis)], &ty.shape[..]].concat() },
            );
            let total = editor.collapse(OpKind::Reduce(ops[position], 0), rows, &[]);
            editor.binary(ops[position], params[1 + position], total)
        };
        types.iter().enumerate().map(combine).collect()
    });
    editor.emit(
        OpKind::Tiles(vec![axis]),
        &[&[first, *parts], &inner.operands[2..]].concat(),
        types,
        vec![region],
    )
}
