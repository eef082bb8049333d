//! Writing new operations of block IR, for the passes that replace one by several.

use tutti_ir::block::{BlockKernel, BlockOp, BlockOpKind, BlockRegion};
use tutti_ir::layout::Layout;
use tutti_ir::{Location, Op, Type, Value};

pub struct Editor<'a> {
    /// Its body is elsewhere meanwhile.
    pub kernel: &'a mut BlockKernel,
    /// The region so far.
    pub ops: Vec<BlockOp>,
    /// That of new operations.
    pub location: Location,
}

/// Replaces each operation by those that `write` appends for it, outer regions first.
pub fn rewrite(kernel: &mut BlockKernel, mut write: impl FnMut(&mut Editor, BlockOp)) {
    let mut body = std::mem::take(&mut kernel.tiles.body);
    let mut pending: Vec<&mut BlockRegion> = vec![&mut body];
    while let Some(region) = pending.pop() {
        let mut editor = Editor::new(kernel);
        for op in std::mem::take(&mut region.ops) {
            editor.location = op.location;
            write(&mut editor, op);
        }
        region.ops = editor.ops;
        pending.extend(region.ops.iter_mut().flat_map(|op| &mut op.regions).rev());
    }
    kernel.tiles.body = body;
}

impl<'a> Editor<'a> {
    pub fn new(kernel: &'a mut BlockKernel) -> Self {
        Self { kernel, ops: vec![], location: Location::default() }
    }

    pub fn effect(&mut self, kind: impl Into<BlockOpKind>, operands: &[Value]) {
        self.ops.push(Op::new(kind.into(), operands.to_vec(), vec![], self.location));
    }

    /// An operation that gives `result`, which nothing else defines.
    pub fn define(&mut self, kind: impl Into<BlockOpKind>, operands: &[Value], result: Value) {
        self.ops.push(Op::new(kind.into(), operands.to_vec(), vec![result], self.location));
    }

    pub fn value(
        &mut self,
        kind: impl Into<BlockOpKind>,
        operands: &[Value],
        (ty, layout): (Type, Layout),
    ) -> Value {
        let result = self.kernel.new_value(ty, layout);
        self.define(kind, operands, result);
        result
    }

    /// The type and the layout of `value`.
    pub fn like(&self, value: Value) -> (Type, Layout) {
        (self.kernel.tiles.ty(value).clone(), self.kernel.layouts[value].clone())
    }

    /// `value` under `layout`, converted if it has another.
    pub fn convert(&mut self, value: Value, layout: Layout) -> Value {
        if self.kernel.layouts[value] == layout {
            return value;
        }
        let ty = self.kernel.tiles.ty(value).clone();
        self.value(BlockOpKind::ConvertLayout(None), &[value], (ty, layout))
    }
}
