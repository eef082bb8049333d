//! What is known of tile loops' ranges before a launch: how many tiles they have, which sizes the
//! grid, and which tensor axes they stay within, which spares bounds checks.

use std::collections::HashMap;

use tutti_abi::{Size, SizeOp};
use tutti_ir::{
    AxisId, Binary, Blocks, Dialect, Extent, Kernel, Op, OpKind, Scope, SecondaryMap, Value,
};

const MAX_DEPTH: u32 = 12;

/// For each parallel loop, the most tiles that it has.
///
/// Ranks need not agree on the tiles of a loop in which they do not communicate, unless blocks also
/// meet their peers outside the loops. A rank that launches more blocks than another then has at least
/// one for each tile of the other loops, as that one has, so those tiles go to the same blocks.
pub fn tile_bounds(kernel: &Kernel) -> Option<Vec<Size>> {
    let outside = || kernel.body.outside_tile_loops();
    // Where blocks have different jobs, each job takes its share of all that there are.
    kernel.axes.values().all(|axis| axis.blocks == Blocks::All).then_some(())?;
    let sizes = Sizes::new(kernel);
    let pairs_blocks = outside()
        .filter(|op| op.regions.is_empty())
        .any(|op| op.communicates() && op.scope() != Some(Scope::Grid));
    let bound = |op: &Op| {
        let agreed = |size: &Size| {
            size.scalars().iter().all(|&index| kernel.signature.scalars[index].agreed)
        };
        sizes.tiles(op).filter(|size| agreed(size) || !(pairs_blocks || op.communicates()))
    };
    outside().filter(|op| !op.kind.axes().is_empty()).map(bound).collect()
}

/// The axis of a tile loop that stays within `0..size`.
pub struct Enclosed {
    pub axis: AxisId,
    pub size: Size,
    /// Whether its tiles are among those of a loop over all of that, so that only the very last can be short.
    pub is_regular: bool,
}

/// By the first index of each tile.
pub fn enclosing_sizes<K: Dialect>(kernel: &Kernel<K>) -> HashMap<Value, Enclosed> {
    let (sizes, mut enclosing) = (Sizes::new(kernel), HashMap::new());
    for op in kernel.body.walk() {
        if let Some(OpKind::Tiles(axes)) = op.kind.as_tile() {
            for ((&axis, range), &begin) in
                axes.iter().zip(op.operands.chunks(2)).zip(&op.regions[0].params)
            {
                let (start, length) = (range[0], range[1]);
                let regular = sizes
                    .length_from_zero(start, length)
                    .or_else(|| sizes.of_part(start, length, kernel.length(Extent::Tile(axis))));
                let is_regular = regular.is_some();
                let size = regular.or_else(|| sizes.of_shard(start, length));
                enclosing.extend(size.map(|size| (begin, Enclosed { axis, size, is_regular })));
            }
        }
    }
    enclosing
}

pub struct Sizes<'a, K = OpKind> {
    kernel: &'a Kernel<K>,
    definitions: SecondaryMap<Value, Option<&'a Op<K>>>,
}

impl<'a, K: Dialect> Sizes<'a, K> {
    pub fn new(kernel: &'a Kernel<K>) -> Self {
        Self { kernel, definitions: kernel.definitions() }
    }

    /// The operands of `value`, if it is the result of `op`.
    fn operands(&self, value: Value, op: Binary) -> Option<[Value; 2]> {
        self.definitions[value].filter(|found| found.is(&OpKind::Binary(op)))?.operands[..]
            .try_into()
            .ok()
    }

    /// For each axis of the loop `op`: the most that its range can be long, if that is known before the
    /// launch, and the length of a tile.
    pub fn axes(&self, op: &Op<K>) -> Vec<(Option<Size>, u32)> {
        let axis = |(&axis, range): (&AxisId, &[Value])| {
            let limits = self.operands(range[1], Binary::Min).unwrap_or([range[1]; 2]);
            // A loop over the blocks has one tile for each, however few they are.
            let is_over_blocks =
                self.definitions[range[1]].is_some_and(|own| own.is(&OpKind::Blocks));
            (
                limits
                    .iter()
                    .find_map(|&limit| self.exactly(limit, 0))
                    .or(is_over_blocks.then_some(Size::Const(1))),
                self.kernel.length(Extent::Tile(axis)),
            )
        };
        op.kind.axes().iter().zip(op.operands.chunks(2)).map(axis).collect()
    }

    /// The most tiles that it has.
    fn tiles(&self, op: &Op<K>) -> Option<Size> {
        self.axes(op).into_iter().try_fold(Size::Const(1), |product, (length, size)| {
            Some(Size::binary(SizeOp::Mul, product, length?.ceil_div(size.into())))
        })
    }

    /// The length of a range, if it begins at zero.
    pub fn length_from_zero(&self, begin: Value, length: Value) -> Option<Size> {
        self.exactly(length, 0).filter(|_| self.exactly(begin, 0) == Some(Size::Const(0)))
    }

    /// The length of a range from zero, if this one is some of its tiles of that `size`, as `split` cuts them.
    fn of_part(&self, begin: Value, length: Value, size: u32) -> Option<Size> {
        let ([origin, skipped], [to, from]) =
            (self.operands(begin, Binary::Add)?, self.operands(length, Binary::Sub)?);
        let limit = |end: Value| {
            let [within, least] = self.operands(end, Binary::Max)?;
            let [distance, limit] = self.operands(within, Binary::Min)?;
            let step = self.operands(distance, Binary::Mul)?[1];
            let constants = [least, step].map(|own| self.exactly(own, 0));
            (constants == [0, size.into()].map(|own| Some(Size::Const(own)))).then_some(limit)
        };
        let whole = limit(to).filter(|&own| skipped == from && limit(from) == Some(own))?;
        // Only then is a product that wraps still a multiple.
        self.length_from_zero(origin, whole).filter(|_| size.is_power_of_two())
    }

    /// The size that a range is this rank's shard of, if it is one.
    fn of_shard(&self, begin: Value, length: Value) -> Option<Size> {
        let ([offset, whole], [share, rest]) =
            (self.operands(begin, Binary::Min)?, self.operands(length, Binary::Min)?);
        let ([part, factor], size) = (self.operands(offset, Binary::Mul)?, self.exactly(whole, 0)?);
        let is_own = self.definitions[part]?.is(&OpKind::Rank) && factor == share;
        let is_share = self.exactly(share, 0)? == size.clone().ceil_div(self.kernel.world.into());
        (is_own && is_share && self.operands(rest, Binary::Sub)? == [whole, begin]).then_some(size)
    }

    /// `value` as the runtime would compute it. That cannot wrap, so only `i64` arithmetic counts.
    fn exactly(&self, value: Value, depth: u32) -> Option<Size> {
        let dtype = self.kernel.ty(value).dtype;
        let op = self.definitions[value].filter(|_| dtype.is_integer() && depth < MAX_DEPTH)?;
        let operand = |index: usize| {
            self.exactly(op.operands[index], depth + 1).filter(|_| dtype == tutti_abi::DType::I64)
        };
        match *op.kind.as_tile()? {
            OpKind::Const(bits) => dtype.integer(bits).try_into().ok().map(Size::Const),
            OpKind::Scalar(index) => Some(Size::Scalar(index)),
            OpKind::Convert => operand(0),
            OpKind::Binary(op) => Some(Size::binary(op.size_op()?, operand(0)?, operand(1)?)),
            // Whatever else it is, the runtime cannot compute it.
            _ => None,
        }
    }
}
