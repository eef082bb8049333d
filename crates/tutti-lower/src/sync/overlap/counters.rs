//! The posts and the waits between a loop that writes rows and one that reads them.
//!
//! Each counter stands for some whole rows of the writer's tiles. A tile posts to its counter when it is stored, and
//! a reader's tile waits until the counters of its rows have had all their posts. The writer waits for no reader, and a
//! block runs all its tiles of the one before any of the other. So no block waits for work that is queued behind a wait.

use tutti_abi::state::MAX_BLOCKS;
use tutti_abi::{DType, Share};
use tutti_ir::{Binary, Dialect, Extent, Kernel, OpKind, Type};

use super::outline::Outlined;
use crate::sync::editor::Editor;
use crate::sync::split::tile_count;

/// The pairs of loops that a kernel may have. They share out the rank's counters, which are one for each channel.
pub const MOST_SITES: u32 = 4;
const COUNTERS: u64 = (MAX_BLOCKS / MOST_SITES) as u64;

pub fn insert(Outlined { mut kernel, reader, row_axis, .. }: Outlined, site: u32) -> Kernel {
    let mut ops = std::mem::take(&mut kernel.body.ops);
    let [writer, own] = &mut ops[reader - 1..=reader] else {
        unreachable!("the range has two elements")
    };
    let (axes, mut editor) = (
        writer.kind.axes().to_vec(),
        Editor { kernel: &mut kernel, ops: vec![], location: writer.location },
    );
    editor.kernel.axes[axes[0]].pinned = true;
    let counts: Vec<_> = axes
        .iter()
        .zip(writer.operands.chunks(2))
        .map(|(&axis, range)| tile_count(&mut editor, axis, range[1]))
        .collect();
    let one = editor.constant(1);
    let across = counts[1..].iter().fold(one, |all, &count| editor.binary(Binary::Mul, all, count));
    // Blocks that multiply the same columns share that factor in the cache only if they keep in step. So a product
    // waits for a whole group of its rows, and they start together.
    let counters = if super::multiplies(own) { Share::LEAST_GROUPS } else { COUNTERS };
    let later = editor.binary(Binary::Sub, counts[0], one);
    let later = editor.with(Binary::Max, later, 0);
    let spare = editor.with(Binary::FloorDiv, later, counters);
    let down = editor.binary(Binary::Add, spare, one);
    let rows = editor.with(Binary::Mul, down, editor.kernel.length(Extent::Tile(axes[0])).into());
    let first_counter = editor.constant(u64::from(site) * COUNTERS);
    let header = std::mem::take(&mut editor.ops);

    let group = editor.binary(Binary::FloorDiv, writer.regions[0].params[0], rows);
    let counter = editor.binary(Binary::Add, first_counter, group);
    // A tile makes one post. A longer one, which the checker may put in its place, makes those of all that it covers.
    let posts = axes[1..].iter().fold(one, |all, &axis| {
        let length = editor.index(OpKind::Length(axis), &[]);
        let covered = tile_count(&mut editor, axis, length);
        editor.binary(Binary::Mul, all, covered)
    });
    editor.effect(OpKind::Post, &[counter, posts]);
    writer.regions[0].ops.append(&mut editor.ops);

    let position = own
        .kind
        .axes()
        .iter()
        .position(|&axis| axis == row_axis)
        .expect("the axis is the reader's");
    let (begin, length) =
        (own.regions[0].params[position], editor.index(OpKind::Length(row_axis), &[]));
    let end = editor.binary(Binary::Add, begin, length);
    let last = editor.binary(Binary::Sub, end, one);
    let [first, last] = [begin, last].map(|row| editor.binary(Binary::FloorDiv, row, rows));
    let (beyond, group) =
        (editor.binary(Binary::Add, last, one), editor.kernel.new_value(Type::scalar(DType::I64)));
    let each = editor.region(vec![group], |editor| {
        let above = editor.binary(Binary::Mul, group, down);
        let left = editor.binary(Binary::Sub, counts[0], above);
        let tiles = editor.binary(Binary::Min, left, down);
        let operands = [
            editor.binary(Binary::Add, first_counter, group),
            editor.binary(Binary::Mul, tiles, across),
        ];
        editor.effect(OpKind::Await, &operands);
        vec![]
    });
    editor.emit(OpKind::For, &[first, beyond, one], vec![], vec![each]);
    own.regions[0].ops.splice(..0, editor.ops);
    ops.splice(reader - 1..reader - 1, header);
    kernel.body.ops = ops;
    kernel
}
