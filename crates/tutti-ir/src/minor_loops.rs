//! The parallel loops that do a small part of a kernel's work, such as one over the tokens' ids beside one over their rows.
//! The choices that all loops share are made for the others.

use std::collections::HashSet;

use cranelift_entity::SecondaryMap;

use crate::{AxisId, Extent, Kernel, Op, OpKind, Value};

/// What a range is taken to hold if only a call tells.
const UNKNOWN_LENGTH: f64 = 1024.0;
/// A loop is minor if another covers at least so many times its elements.
pub const MINOR: u32 = 16;

pub struct MinorLoops {
    axes: HashSet<AxisId>,
    values: HashSet<Value>,
}

impl MinorLoops {
    /// A kernel with a product has none, since its other loops feed or drain that.
    pub fn of(kernel: &Kernel) -> Self {
        let mut loops = vec![];
        if kernel.body.walk().all(|op| op.kind != OpKind::Dot) {
            parallel_loops(&kernel.body.ops, &mut loops);
        }
        let definitions = kernel.definitions();
        let elements: Vec<f64> = loops.iter().map(|op| covered(kernel, &definitions, op)).collect();
        let most = elements.iter().copied().fold(0.0, f64::max);
        let minor = loops.iter().zip(elements).filter(|(_, own)| own * f64::from(MINOR) <= most);
        let ops: Vec<&Op> = minor.flat_map(|(op, _)| op.walk()).collect();
        Self {
            axes: ops.iter().flat_map(|op| axes(op)).copied().collect(),
            values: ops.iter().flat_map(|op| &op.results).copied().collect(),
        }
    }

    pub fn have_axis(&self, axis: AxisId) -> bool {
        self.axes.contains(&axis)
    }

    pub fn define(&self, value: Value) -> bool {
        self.values.contains(&value)
    }
}

fn axes(op: &Op) -> &[AxisId] {
    crate::Dialect::axes(&op.kind)
}

fn parallel_loops<'a>(ops: &'a [Op], found: &mut Vec<&'a Op>) {
    for op in ops {
        if axes(op).is_empty() {
            op.regions.iter().for_each(|region| parallel_loops(&region.ops, found));
        } else {
            found.push(op);
        }
    }
}

/// The most elements that any one of the values within `op` goes through.
fn covered(kernel: &Kernel, definitions: &SecondaryMap<Value, Option<&Op>>, op: &Op) -> f64 {
    let length = |range: &[Value]| match definitions[range[1]].map(|op| &op.kind) {
        Some(&OpKind::Const(length)) => length as f64,
        _ => UNKNOWN_LENGTH,
    };
    let fixed = |&value: &Value| {
        let lengths = kernel.ty(value).shape.iter().map(|&extent| match extent {
            Extent::Fixed(length) => length.into(),
            Extent::Tile(_) => 1.0,
        });
        lengths.product::<f64>()
    };
    let inner = op.regions.iter().flat_map(|region| &region.ops);
    let each = inner.map(|op| covered(kernel, definitions, op)).chain(op.results.iter().map(fixed));
    op.operands.chunks(2).take(axes(op).len()).map(length).product::<f64>()
        * each.fold(1.0, f64::max)
}
