//! Operations on tiles, and synchronisation.

use strum::{Display, EnumString};

use crate::{
    AxisId, Binary, Compare, Counter, Fold, Location, Mail, Pattern, Region, TensorId, Unary, Value,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Op {
    pub kind: OpKind,
    pub operands: Vec<Value>,
    pub results: Vec<Value>,
    pub regions: Vec<Region>,
    pub location: Location,
}

/// Elementwise operations take operands of one shape. Arithmetic is never on narrow floats.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum OpKind {
    /// A scalar with these bits.
    Const(u64),
    Rank,
    /// The number of blocks in the grid.
    Blocks,
    /// The rank that folds this wave's elements. Alone among scalars it differs within a block, so
    /// a branch on it may hold only mail.
    Owner,
    /// The length of the current tile on an axis.
    Length(AxisId),
    /// The signature's scalar with this index.
    Scalar(u32),
    /// Each lane's position, along the result's one dimension.
    Iota,
    Unary(Unary),
    Binary(Binary),
    Compare(Compare),
    /// `(condition, if true, if false)`
    Select,
    Convert,
    Bitcast,
    /// Repeats a scalar, or a tile along its dimensions of length 1.
    Broadcast,
    /// The same elements in row-major order, under another shape.
    Reshape,
    /// Combines a dimension's lanes by `Add`, `Max` or `Min`, and leaves it with length 1.
    Reduce(Binary, u32),
    /// `(tile, index)`: one position of a fixed dimension, which is left with length 1. Zero if there is none.
    Pick(u32),
    /// One tile for each rank, along a new first dimension.
    Stack,
    /// `([peer], indices...)`. Outside the tensor it gives zero.
    Load(Place),
    /// `(value, [peer], indices...)`. Outside the tensor it does nothing.
    Store(Place),
    /// `(condition)`, with two regions that yield the results.
    If,
    /// `(start, end, step, initial values...)`. The region takes `(index, carried values...)`.
    /// A step of zero gives no iterations.
    For,
    /// `(begin and size of each axis..., initial values...)`. The region takes the first index of
    /// the tile on each axis, then the carried values. An outermost loop is parallel, and carries none.
    Tiles(Vec<AxisId>),
    /// `(rank)`: fails the kernel unless that rank exists.
    CheckRank,
    /// `(condition)`: fails the kernel, with this message, unless the condition holds.
    Assert(String),
    Barrier(Sync),
    /// `(peer)`
    Signal(Sync),
    /// `(peer)`
    Wait(Sync),
    /// This rank's threads within the scope meet, and see each other's accesses.
    Converge(Scope),
    /// `(tiles..., [root])`, with one result for each tile. Lowering turns it into mail.
    Collective(Pattern, Option<Fold>),
    /// Counts a step, and gives its number.
    Step(Counter),
    /// `(step, [peer], tiles...)`. To each peer its own, the tiles come rank by rank.
    Send(Mail),
    /// `(step, [peer], this rank's own tiles...)`: waits for what was sent in that step. From every
    /// peer it gives each rank's tiles in turn, or their fold.
    Take(Mail, Option<Fold>),
    /// `(step, tiles...)`, for mail that is pulled: folds this rank's share of what every rank sent in
    /// that step, and sends that on. The tiles give only their types.
    Relay(Mail, Fold),
}

/// The elements that a load or a store touches.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub tensor: TensorId,
    /// Whether an operand names the rank whose copy is meant.
    pub remote: bool,
    /// One for each axis of the tensor, and each with one `i64` operand.
    pub indices: Vec<Index>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Index {
    /// The operand, a scalar.
    Scalar,
    /// The operand, a scalar, plus the position along this dimension of the tile.
    Run(u32),
    /// The operand, a tile that broadcasts to the one moved.
    Gather,
}

/// Which of a rank's threads take part in a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Scope {
    /// One block, which meets the block of the same number on each peer.
    Block,
    Grid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sync {
    pub scope: Scope,
    /// Whether earlier accesses are ordered before the outgoing flag.
    pub release: bool,
    /// Whether later accesses are ordered after the incoming flag.
    pub acquire: bool,
}

/// Whether the `i64` scalar `value` is a rank whatever the call. `definition` gives the kind and
/// the operands of the operation that makes a value.
pub fn is_a_rank<'a>(
    value: Value,
    world: u32,
    definition: impl Fn(Value) -> Option<(&'a OpKind, &'a [Value])>,
) -> bool {
    let within = |value, least: u32| matches!(definition(value), Some((&OpKind::Const(known), _)) if (least.into()..u64::from(least + world)).contains(&known));
    let value = match definition(value) {
        Some((OpKind::Convert, &[narrow])) => narrow,
        _ => value,
    };
    match definition(value) {
        Some((OpKind::Rank | OpKind::Owner, _)) => true,
        Some((OpKind::Binary(Binary::Mod), &[_, divisor])) => within(divisor, 1),
        Some((OpKind::Binary(Binary::And), &[_, mask])) => within(mask, 0),
        _ => within(value, 0),
    }
}

impl OpKind {
    /// Those of a tile loop. No other operation has any.
    pub fn axes(&self) -> &[AxisId] {
        if let OpKind::Tiles(axes) = self { axes } else { &[] }
    }
}

impl Op {
    pub fn new(
        kind: OpKind,
        operands: Vec<Value>,
        results: Vec<Value>,
        location: Location,
    ) -> Self {
        Self { kind, operands, results, regions: vec![], location }
    }

    pub fn place(&self) -> Option<&Place> {
        match &self.kind {
            OpKind::Load(place) | OpKind::Store(place) => Some(place),
            _ => None,
        }
    }

    pub fn is_store(&self) -> bool {
        matches!(self.kind, OpKind::Store(_))
    }

    /// The tile that a load or a store moves.
    pub fn moved(&self) -> Value {
        if self.is_store() { self.operands[0] } else { self.results[0] }
    }

    /// The rank whose memory a remote load or store touches.
    pub fn peer(&self) -> Option<Value> {
        self.place()
            .filter(|place| place.remote)
            .map(|_| self.operands[usize::from(self.is_store())])
    }

    /// The indices of a load or a store, each with its operand.
    pub fn indices(&self) -> impl Iterator<Item = (Index, Value)> {
        let indices = self.place().map_or(&[][..], |place| &place.indices);
        indices
            .iter()
            .copied()
            .zip(self.operands[self.operands.len() - indices.len()..].iter().copied())
    }

    /// The dimension of the tile along which a load or a store touches consecutive elements.
    pub fn dense_dimension(&self) -> Option<usize> {
        match self.place()?.indices.split_last()? {
            (last @ Index::Run(dimension), others) if !others.contains(last) => {
                Some(*dimension as usize)
            }
            _ => None,
        }
    }

    /// How a barrier, a signal or a wait is scoped and fenced.
    pub fn sync(&self) -> Option<Sync> {
        match self.kind {
            OpKind::Barrier(sync) | OpKind::Signal(sync) | OpKind::Wait(sync) => Some(sync),
            _ => None,
        }
    }

    /// This operation, and then every one nested in it.
    pub fn walk(&self) -> impl Iterator<Item = &Op> {
        std::iter::once(self).chain(self.regions.iter().flat_map(Region::walk))
    }

    /// Whether the operation, or one nested in it, takes a step with other ranks.
    pub fn communicates(&self) -> bool {
        self.walk().any(|op| {
            op.sync().is_some()
                || matches!(
                    op.kind,
                    OpKind::Collective(..)
                        | OpKind::Step(_)
                        | OpKind::Send(_)
                        | OpKind::Take(..)
                        | OpKind::Relay(..)
                )
        })
    }

    /// Whether the operation matters even if its results are unused.
    pub fn has_effect(&self) -> bool {
        self.communicates()
            || self.walk().any(|op| {
                matches!(
                    op.kind,
                    OpKind::Store(_) | OpKind::CheckRank | OpKind::Assert(_) | OpKind::Converge(_)
                )
            })
    }

    /// Whether neither the operation nor one nested in it touches memory or takes a step.
    pub fn is_quiet(&self) -> bool {
        !self.communicates()
            && self.walk().all(|op| op.place().is_none() && !matches!(op.kind, OpKind::Converge(_)))
    }

    /// Whether the results depend on the operands alone.
    pub fn is_pure(&self) -> bool {
        self.regions.is_empty() && self.place().is_none() && !self.has_effect()
    }

    /// How many of a loop's operands, and how many of its region's parameters, precede the carried values.
    pub fn loop_header(&self) -> (usize, usize) {
        match &self.kind {
            OpKind::Tiles(axes) => (2 * axes.len(), axes.len()),
            _ => (3, 1),
        }
    }
}
