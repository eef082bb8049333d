//! What about a kernel decides which choices it has, and their defaults.

use strum::VariantArray;
use tutti_abi::DType;

use super::VECTOR_BYTES;
use crate::{Extent, Kernel, Op, OpKind, Pattern, Protocol};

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
    /// The tiles that the kernel loads, or takes from its peers in one collective, whichever are more.
    pub streams: u64,
    /// The kind of the reduction with most axes.
    pub reduction: Option<Reduction>,
    /// Whether some tile has two tuned axes.
    pub has_width: bool,
    /// Whether a nested tile loop only accumulates.
    pub accumulates: bool,
    /// Whether a collective takes a tile with as many axes as any, so that each peer's copy of it
    /// must fit the registers too.
    pub exchanges_largest: bool,
    pub all_reduces: bool,
    /// Those that make a difference. Empty if there is no collective.
    pub protocols: Vec<Protocol>,
}

impl Kernel {
    /// The elements of one 16-byte access to the main tensors: the narrowest that tile loops stream.
    pub fn vector(&self) -> u32 {
        let streams = self
            .body
            .walk()
            .filter(|op| op.dense_dimension().is_some())
            .map(|op| self.moved_type(op));
        let main =
            streams.min_by_key(|ty| (usize::MAX - self.long_axes(&ty.shape), ty.dtype.bytes()));
        VECTOR_BYTES / main.map_or(4, |ty| ty.dtype.bytes())
    }

    /// Whether `protocol` can carry the collective `op`. A sentinel is a NaN that stands for any
    /// other within a 32-bit word, which only a float reduction allows.
    pub fn can_carry(&self, protocol: Protocol, op: &Op) -> bool {
        let dtypes = || op.results.iter().map(|&result| self.ty(result).dtype);
        protocol != Protocol::Sentinel
            || (matches!(op.kind, OpKind::Collective(_, Some(_)))
                && dtypes().all(|dtype| dtype.is_float() && dtype != DType::F64))
    }
}

impl Traits {
    pub fn of(kernel: &Kernel) -> Self {
        let shape = |value| &kernel.ty(value).shape[..];
        let collectives: Vec<&Op> =
            kernel.body.walk().filter(|op| matches!(op.kind, OpKind::Collective(..))).collect();
        let dense = kernel.dense_axes();
        let reduction = |op: &Op| {
            let OpKind::Reduce(_, dimension) = op.kind else { return None };
            let (reduced, after) = shape(op.operands[0])[dimension as usize..].split_first()?;
            let inner = if let Extent::Tile(axis) = reduced {
                dense[axis.index()]
            } else {
                kernel.long_axes(after) == 0
            };
            (!kernel.is_rank_axis(*reduced)).then_some((
                kernel.long_axes(shape(op.operands[0])),
                if inner { Reduction::Inner } else { Reduction::Outer },
            ))
        };
        let most_axes =
            kernel.values().map(|value| kernel.long_axes(shape(value))).max().unwrap_or(0);
        Self {
            vector: kernel.vector(),
            streams: (kernel.body.walk().filter(|op| matches!(op.kind, OpKind::Load(_))).count()
                as u64)
                .max(if collectives.is_empty() { 0 } else { u64::from(kernel.world) - 1 }),
            fixed_vectors: kernel
                .values()
                .map(|value| kernel.spread(shape(value)))
                .max()
                .unwrap_or(1)
                .min(1 << 32)
                .div_ceil(kernel.vector().into()),
            reduction: kernel
                .body
                .walk()
                .filter_map(reduction)
                .max_by_key(|(axes, _)| *axes)
                .map(|(_, kind)| kind),
            has_width: kernel.values().any(|value| kernel.tuned_axes(shape(value)) > 1),
            accumulates: kernel
                .body
                .walk()
                .any(|op| !op.results.is_empty() && op.accumulators().len() == op.results.len()),
            exchanges_largest: collectives
                .iter()
                .flat_map(|op| &op.results)
                .any(|&result| kernel.long_axes(shape(result)) == most_axes),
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
