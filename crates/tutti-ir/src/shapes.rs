//! How a kernel's tiles can be shared out among threads, which decides tile sizes and layouts.

use std::collections::HashSet;

use cranelift_entity::SecondaryMap;

use crate::dimensions::{Dimension, DimensionClass, Dimensions};
use crate::entities::{AxisId, Value};
use crate::kernel::Kernel;
use crate::kind::{Index, OpKind};
use crate::minor_loops::MinorLoops;
use crate::op::Op;
use crate::target::VECTOR_BYTES;
use crate::types::Extent;

/// A *rank axis* has one position for each rank. It is one that a collective scatters or gathers,
/// that `rank` picks from, or that runs along a tensor's axis which is declared as `world`.
/// Each thread holds all of it.
///
/// The methods take the kernel that this was made from, whose axes may have got sizes since.
pub struct Shapes {
    pub dimensions: Dimensions,
    rank_axes: HashSet<DimensionClass>,
}

impl Shapes {
    pub fn of(kernel: &Kernel) -> Self {
        let dimensions = Dimensions::of(kernel);
        let spans_world = |&(value, dimension): &Dimension| {
            kernel.ty(value).shape[dimension] == Extent::Fixed(kernel.world)
        };
        let definitions = kernel.definitions();
        let picked = |op: &Op| {
            let OpKind::Pick(dimension) = op.kind else { return None };
            definitions[op.operands[1]]?
                .is(&OpKind::Rank)
                .then_some((op.operands[0], dimension as usize))
        };
        let named = kernel
            .body
            .walk()
            .flat_map(|op| over_ranks(kernel, op).into_iter().chain(picked(op)))
            .filter(spans_world);
        Self { rank_axes: named.map(|dimension| dimensions.class(dimension)).collect(), dimensions }
    }

    pub fn is_rank_axis(&self, dimension: Dimension) -> bool {
        self.rank_axes.contains(&self.dimensions.class(dimension))
    }

    /// The dimensions of `value` that threads can share out, with their extents.
    pub fn long_axes(
        &self,
        kernel: &Kernel,
        value: Value,
    ) -> impl Iterator<Item = (usize, Extent)> {
        kernel.ty(value).shape.iter().copied().enumerate().filter(move |&(dimension, extent)| {
            extent != Extent::Fixed(1) && !self.is_rank_axis((value, dimension))
        })
    }

    /// The elements of a whole tile that threads can share out: all but those along rank axes.
    pub fn spread(&self, kernel: &Kernel, value: Value) -> u64 {
        let lengths = self.long_axes(kernel, value).map(|(_, extent)| kernel.length(extent).into());
        lengths.fold(1, u64::saturating_mul)
    }

    /// For each axis, whether memory is dense along it in one of the accesses over it that have most dimensions.
    pub fn dense_axes(&self, kernel: &Kernel) -> SecondaryMap<AxisId, bool> {
        let (mut most, mut dense) = (SecondaryMap::<_, (usize, bool)>::new(), SecondaryMap::new());
        for op in kernel.body.walk().filter(|op| op.place().is_some()) {
            let count = self.long_axes(kernel, op.moved()).count();
            for (dimension, &extent) in kernel.moved_type(op).shape.iter().enumerate() {
                if let Extent::Tile(axis) = extent {
                    most[axis] = most[axis].max((count, op.dense_dimension() == Some(dimension)));
                    dense[axis] = most[axis].1;
                }
            }
        }
        dense
    }

    /// The tuned axes that products contract.
    pub fn contracted_axes(kernel: &Kernel) -> HashSet<AxisId> {
        let products = kernel.body.walk().filter(|op| op.kind == OpKind::Dot);
        let tuned = |op: &Op| match kernel.ty(op.operands[1]).shape[1] {
            Extent::Tile(axis) => (!kernel.axes[axis].pinned).then_some(axis),
            Extent::Fixed(_) => None,
        };
        products.filter_map(tuned).collect()
    }

    /// The elements of one 16-byte access to the main tensors: the narrowest that tile loops stream.
    pub fn vector_width(&self, kernel: &Kernel) -> u32 {
        let minor = MinorLoops::of(kernel);
        let is_stream = |op: &&Op| op.dense_dimension().is_some() && !minor.define(op.moved());
        let streams = kernel.body.walk().filter(is_stream);
        let bytes = |op: &Op| kernel.moved_type(op).dtype.bytes();
        let main = streams
            .min_by_key(|op| (usize::MAX - self.long_axes(kernel, op.moved()).count(), bytes(op)));
        VECTOR_BYTES / main.map_or(4, bytes)
    }
}

/// The dimensions that `op` says to run over the ranks.
fn over_ranks(kernel: &Kernel, op: &Op) -> Vec<Dimension> {
    let firsts = |values: &[Value], count| {
        values.iter().take(count).map(|&value| (value, 0)).collect::<Vec<_>>()
    };
    if let OpKind::Collective(pattern, _) = op.kind {
        let count = |applies| if applies { op.results.len() } else { 0 };
        return [
            firsts(&op.operands, count(pattern.scatters())),
            firsts(&op.results, count(pattern.gathers())),
        ]
        .concat();
    }
    if op.kind == OpKind::Stack {
        return firsts(&op.results, 1);
    }
    let declared = |&(axis, _): &(usize, _)| {
        op.place().is_some_and(|place| kernel.over_ranks.contains(&(place.tensor, axis)))
    };
    let along = |(_, (index, operand)): (usize, (Index, Value))| match index {
        Index::Scalar => 0..0,
        Index::Range(dimension) => dimension as usize..dimension as usize + 1,
        // An index with one long dimension, such as `arange(world)[:, None]`.
        Index::Gather => {
            let mut long = (0..)
                .zip(&kernel.ty(operand).shape)
                .filter(|(_, extent)| **extent != Extent::Fixed(1));
            match (long.next(), long.next()) {
                (Some((dimension, _)), None) => dimension..dimension + 1,
                _ => 0..0,
            }
        }
    };
    op.indices()
        .enumerate()
        .filter(declared)
        .flat_map(along)
        .map(|dimension| (op.moved(), dimension))
        .collect()
}
