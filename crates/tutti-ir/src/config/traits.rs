//! What about a kernel decides which choices it has, and their defaults.

use strum::VariantArray;
use tutti_abi::DType;

use crate::{
    Binary, Carried, Class, Extent, Kernel, MinorLoops, Op, OpKind, Pattern, Protocol, Shapes,
    Value,
};

/// The vectors of a row for two blocks of two warps.
const LONG_ROW: u64 = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Reduction {
    /// Along the axis in which memory is dense.
    Inner,
    Outer,
}

pub struct Traits {
    pub vector: u32,
    /// The vectors of the largest tile when every tuned axis has length 1.
    pub fixed_vectors: u64,
    /// The largest tiles that the kernel loads, or receives from its peers in one collective, whichever are more.
    pub streams: u64,
    /// The kind of the reduction with most axes.
    pub reduction: Option<Reduction>,
    /// Whether some tile has two tuned axes.
    pub has_width: bool,
    /// Whether the state of a nested tile loop can be merged from parts.
    pub splits: bool,
    /// Whether a collective scatters or gathers one of the [largest tiles](largest_tiles).
    pub moves_rank_axis: bool,
    /// Whether a collective takes one of the largest tiles or a long row, so that each peer's copy of it
    /// must fit the registers too.
    pub exchanges_bulk: bool,
    /// Whether it exchanges whole rows that are long enough for several blocks, and has no barrier, signal or atomic.
    pub has_long_rows: bool,
    /// Whether it has a matrix product, and one that contracts a tuned axis.
    pub multiplies: bool,
    pub has_depth: bool,
    /// Whether some product's factors both come straight from memory or from a collective, and the bytes of the narrowest factor.
    pub loads_factors: bool,
    pub factor_bytes: u32,
    /// Whether the order of some float sum, other than a product's, goes by tiles or by threads.
    pub sums_by_tiles: bool,
    pub all_reduces: bool,
    /// Those that make a difference. Empty if there is no collective.
    pub protocols: Vec<Protocol>,
}

impl Kernel {
    /// Whether `protocol` can carry the collective `op`. Lamport's sentinel is a NaN that stands for any
    /// other within a 32-bit word, which only a float reduction allows. What is routed is pulled.
    pub fn can_carry(&self, protocol: Protocol, op: &Op) -> bool {
        let dtypes = || op.results.iter().map(|&result| self.ty(result).dtype);
        if op.routing().is_some() {
            return protocol == Protocol::Staged;
        }
        protocol != Protocol::Lamport
            || (matches!(op.kind, OpKind::Collective(_, Some(_)))
                && dtypes().all(|dtype| dtype.is_ieee_like() && dtype != DType::F64))
    }
}

/// Tells the tiles that have as many axes as any, or as many elements as those, apart from minor loops.
/// A row is no smaller than the groups that it is reshaped to.
fn largest_tiles(kernel: &Kernel, shapes: &Shapes) -> impl Fn(Value) -> bool {
    let axes = move |value| shapes.long_axes(kernel, value);
    let size = move |value| {
        let tiled = axes(value).filter(|(_, extent)| matches!(extent, Extent::Tile(_))).count();
        (tiled, shapes.spread(kernel, value))
    };
    let minor = MinorLoops::of(kernel);
    let major = kernel.values().filter(|&value| !minor.define(value));
    let (most_axes, greatest) =
        major.map(|value| (axes(value).count(), size(value))).max().unwrap_or_default();
    move |value| {
        !minor.define(value) && (axes(value).count() == most_axes || size(value) == greatest)
    }
}

impl Traits {
    pub fn of(kernel: &Kernel) -> Self {
        let shape = |value| &kernel.ty(value).shape[..];
        let shapes = Shapes::of(kernel);
        let (vector, long_axes) =
            (shapes.vector_width(kernel), |value| shapes.long_axes(kernel, value).count());
        let is_tuned =
            |extent: &&Extent| matches!(**extent, Extent::Tile(axis) if !kernel.axes[axis].pinned);
        let collectives: Vec<&Op> =
            kernel.body.walk().filter(|op| matches!(op.kind, OpKind::Collective(..))).collect();
        let dense = shapes.dense_axes(kernel);
        let reduction = |op: &Op| {
            let OpKind::Reduce(_, dimension) = op.kind else { return None };
            let (tile, dimension) = (op.operands[0], dimension as usize);
            let inner = if let Extent::Tile(axis) = shape(tile)[dimension] {
                dense[axis]
            } else {
                shapes.long_axes(kernel, tile).all(|(other, _)| other <= dimension)
            };
            (!shapes.is_rank_axis((tile, dimension))).then_some((
                long_axes(tile),
                if inner { Reduction::Inner } else { Reduction::Outer },
            ))
        };
        let is_largest = largest_tiles(kernel, &shapes);
        let is_large_load = |op: &&Op| matches!(op.kind, OpKind::Load(_)) && is_largest(op.moved());
        let is_long_row = |value| shapes.spread(kernel, value) >= LONG_ROW * u64::from(vector);
        let mut exchanged = collectives.iter().flat_map(|op| &op.results);
        let exchanges_bulk = exchanged.any(|&tile| is_largest(tile) || is_long_row(tile));
        let fixed_vectors = kernel
            .values()
            .map(|value| shapes.spread(kernel, value))
            .max()
            .unwrap_or(1)
            .min(1 << 32)
            .div_ceil(vector.into());
        let contracted = Shapes::contracted_axes(kernel);
        let sums_by_tiles = |op: &Op| {
            op.results.iter().any(|&result| kernel.ty(result).dtype.is_float())
                && match op.kind {
                    OpKind::Reduce(Binary::Add, along) => {
                        !shape(op.operands[0])[along as usize].sums_in_order()
                    }
                    OpKind::Tiles(ref axes) => axes
                        .iter()
                        .any(|&axis| !kernel.axes[axis].pinned && !contracted.contains(&axis)),
                    _ => false,
                }
        };
        let products: Vec<&Op> = kernel.body.walk().filter(|op| op.kind == OpKind::Dot).collect();
        let (multiplies, definitions) = (!products.is_empty(), kernel.definitions());
        let is_loaded = |&factor: &Value| {
            let source = definitions[factor].and_then(|op| {
                if op.kind == OpKind::Transpose([0, 1]) {
                    definitions[op.operands[0]]
                } else {
                    Some(op)
                }
            });
            source.is_some_and(|op| {
                matches!(op.kind, OpKind::Collective(..))
                    || (op.place().is_some() && op.gathered().next().is_none())
            })
        };
        Self {
            vector,
            streams: (kernel.body.walk().filter(is_large_load).count() as u64)
                .max(if exchanges_bulk { u64::from(kernel.world) - 1 } else { 0 }),
            fixed_vectors,
            has_long_rows: exchanges_bulk
                && !multiplies
                && fixed_vectors >= LONG_ROW
                && kernel.body.walk().all(|op| op.scope().is_none() && op.class() != Class::Atomic),
            reduction: kernel
                .body
                .walk()
                .filter_map(reduction)
                .max_by_key(|(axes, _)| *axes)
                .map(|(_, kind)| kind),
            has_width: kernel
                .values()
                .any(|value| shape(value).iter().filter(is_tuned).count() > 1),
            splits: !kernel.has_prints()
                && kernel.body.walk().any(|op| Carried::of(kernel, op).is_some()),
            moves_rank_axis: kernel.world > 1
                && collectives.iter().any(|op| {
                    matches!(op.kind, OpKind::Collective(own, _) if own.scatters() || own.gathers())
                        && is_largest(op.results[0])
                }),
            exchanges_bulk,
            multiplies,
            loads_factors: products.iter().any(|op| op.operands[..2].iter().all(is_loaded)),
            factor_bytes: products
                .iter()
                .map(|op| kernel.ty(op.operands[0]).dtype.bytes())
                .min()
                .unwrap_or(1),
            has_depth: !contracted.is_empty(),
            sums_by_tiles: kernel.body.walk().any(sums_by_tiles),
            all_reduces: collectives
                .iter()
                .any(|op| matches!(op.kind, OpKind::Collective(Pattern::AllReduce, _))),
            protocols: Protocol::VARIANTS
                .iter()
                .copied()
                .filter(|&protocol| collectives.iter().any(|op| kernel.can_carry(protocol, op)))
                .collect(),
        }
    }
}
