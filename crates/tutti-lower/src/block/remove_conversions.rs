//! Drops the conversions that change nothing or were made before, shortens chains of them, and
//! computes a tile of indices again where that spares converting it.

use std::collections::HashMap;

use tutti_ir::block::{BlockKernel, BlockOp, BlockOpKind, BlockRegion};
use tutti_ir::layout::Layout;
use tutti_ir::{Dialect, OpKind, Type, Value};

use super::costs::cheapest;
use super::editor::Editor;

/// The most operations that are repeated to spare one conversion.
const MAX_REPEATED: u32 = 8;

pub fn run(kernel: &mut BlockKernel) {
    let mut body = std::mem::take(&mut kernel.tiles.body);
    Remover::default().region(kernel, &mut body);
    kernel.tiles.body = body;
    kernel.tiles.remove_unused();
}

/// A tile, and what it is to be converted to.
type Request = (Value, (Type, Layout));

#[derive(Default)]
struct Remover {
    /// What stands in for the result of each conversion that was dropped.
    replaced: HashMap<Value, Value>,
    /// The operand of each conversion that stays.
    sources: HashMap<Value, Value>,
    /// For each open region, the results of its conversions.
    made: Vec<HashMap<Request, Value>>,
    /// The tiles that follow from scalars and positions alone: the operation, and how many it takes.
    cheap: HashMap<Value, (BlockOp, u32)>,
}

impl Remover {
    fn region(&mut self, kernel: &mut BlockKernel, region: &mut BlockRegion) {
        self.made.push(HashMap::new());
        let mut editor = Editor::new(kernel);
        for mut op in std::mem::take(&mut region.ops) {
            editor.location = op.location;
            self.replace(&mut op.operands);
            op.regions.iter_mut().for_each(|region| self.region(editor.kernel, region));
            if op.kind == BlockOpKind::ConvertLayout(None) {
                self.conversion(&mut editor, op.operands[0], op.results[0]);
            } else {
                self.note_if_cheap(editor.kernel, &op);
                editor.ops.push(op);
            }
        }
        self.replace(&mut region.yields);
        region.ops = editor.ops;
        self.made.pop();
    }

    fn replace(&self, values: &mut [Value]) {
        values.iter_mut().for_each(|value| *value = *self.replaced.get(value).unwrap_or(value));
    }

    fn conversion(&mut self, editor: &mut Editor, mut tile: Value, result: Value) {
        let (wanted, kernel) = (editor.like(result), &*editor.kernel);
        let cost = |from| cheapest(&kernel.layouts[from], &wanted.1, kernel.settings.target.warp).1;
        while let Some(&earlier) = self.sources.get(&tile).filter(|&&own| cost(own) <= cost(tile)) {
            tile = earlier;
        }
        let (moves, key) = (cost(tile) > 0, (tile, wanted.clone()));
        if let Some(&known) = self.made.iter().find_map(|made| made.get(&key)) {
            self.replaced.insert(result, known);
            return;
        }
        if moves
            && self.cheap.contains_key(&tile)
            && let Some(layout) = wanted.1.reshaped(&kernel.tiles.lengths(tile))
        {
            tile = self.repeat(editor, tile, &layout);
        }
        let outcome = if editor.like(tile) == wanted {
            self.replaced.insert(result, tile);
            tile
        } else {
            editor.define(BlockOpKind::ConvertLayout(None), &[tile], result);
            self.sources.insert(result, tile);
            result
        };
        self.made.last_mut().map(|made| made.insert(key, outcome));
    }

    fn note_if_cheap(&mut self, kernel: &BlockKernel, op: &BlockOp) {
        let is_tile = |value: &&Value| !kernel.tiles.ty(**value).is_scalar();
        let (Some(kind), Some(&result)) = (op.kind.as_tile(), op.results.iter().find(is_tile))
        else {
            return;
        };
        let mut tiles = op.operands.iter().filter(is_tile).peekable();
        let is_seed = matches!(kind, OpKind::Iota | OpKind::Broadcast) && tiles.peek().is_none();
        let before: Option<u32> = tiles.map(|tile| Some(self.cheap.get(tile)?.1)).sum();
        if let Some(before) = before.filter(|&before| before < MAX_REPEATED)
            && (is_seed || kind.is_elementwise())
        {
            self.cheap.insert(result, (op.clone(), before + 1));
        }
    }

    /// A cheap tile computed again under `layout`. A scalar stays as it is.
    fn repeat(&self, editor: &mut Editor, value: Value, layout: &Layout) -> Value {
        let Some((op, _)) = self.cheap.get(&value) else { return value };
        let operands: Vec<Value> =
            op.operands.iter().map(|&operand| self.repeat(editor, operand, layout)).collect();
        let ty = editor.kernel.tiles.ty(value).clone();
        editor.value(op.kind.clone(), &operands, (ty, layout.clone()))
    }
}
