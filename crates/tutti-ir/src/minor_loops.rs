//! The parallel loops that do a small part of a kernel's work, such as one over the tokens' ids beside one over their rows.
//! The choices that all loops share are made for the others.

use std::collections::{BTreeSet, HashSet};

use cranelift_entity::SecondaryMap;

use crate::{AxisId, Dialect, Extent, Kernel, Op, OpKind, Value};

/// What every range is taken to hold.
const RANGE_LENGTH: f64 = 1024.0;
/// A loop is minor if another runs over all its ranges, and covers at least so many times its elements.
pub const MINOR: u32 = 16;

pub struct MinorLoops {
    axes: HashSet<AxisId>,
    values: HashSet<Value>,
}

impl MinorLoops {
    /// A kernel with a product has none, since its other loops feed or drain that.
    pub fn of(kernel: &Kernel) -> Self {
        let multiplies = kernel.body.walk().any(|op| op.kind == OpKind::Dot);
        let is_loop = |op: &&Op| !multiplies && !op.kind.axes().is_empty();
        let loops: Vec<&Op> = kernel.body.outside_tile_loops().filter(is_loop).collect();
        let definitions = kernel.definitions();
        let reaches: Vec<Reach> =
            loops.iter().map(|op| Reach::of(kernel, &definitions, op)).collect();
        let is_minor = |op: &Op, own: &Reach| {
            let ranges = op.walk().map(|op| op.kind.axes().len()).sum::<usize>();
            own.scalars.len() == ranges
                && reaches.iter().any(|other| {
                    own.scalars.is_subset(&other.scalars)
                        && own.elements * f64::from(MINOR) <= other.elements
                })
        };
        let minor = loops.iter().zip(&reaches).filter(|(op, own)| is_minor(op, own));
        let ops: Vec<&Op> = minor.flat_map(|(op, _)| op.walk()).collect();
        Self {
            axes: ops.iter().flat_map(|op| op.kind.axes()).copied().collect(),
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

/// What a loop and those within it run over. It leaves out the lengths of ranges, since a variant that
/// is compiled for one size must get the choices, and so the bits, of any other.
#[derive(Default)]
struct Reach {
    /// The signature's scalars that end its ranges.
    scalars: BTreeSet<u32>,
    /// The most elements that any one of its values goes through.
    elements: f64,
}

impl Reach {
    fn of(kernel: &Kernel, definitions: &SecondaryMap<Value, Option<&Op>>, op: &Op) -> Self {
        let fixed = |&value: &Value| {
            let lengths = kernel.ty(value).shape.iter().map(|&extent| match extent {
                Extent::Fixed(length) => length.into(),
                Extent::Tile(_) => 1.0,
            });
            lengths.product::<f64>()
        };
        let mut reach =
            Self { elements: op.results.iter().map(fixed).fold(1.0, f64::max), ..Self::default() };
        for inner in op.regions.iter().flat_map(|region| &region.ops) {
            let inner = Self::of(kernel, definitions, inner);
            reach.scalars.extend(inner.scalars);
            reach.elements = reach.elements.max(inner.elements);
        }
        for range in op.operands.chunks(2).take(op.kind.axes().len()) {
            reach.elements *= RANGE_LENGTH;
            if let Some(&OpKind::Scalar(scalar)) = definitions[range[1]].map(|op| &op.kind) {
                reach.scalars.insert(scalar);
            }
        }
        reach
    }
}
