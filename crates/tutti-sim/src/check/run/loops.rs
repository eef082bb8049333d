//! Which of a loop's iterations are followed.

use std::cell::Cell;

use tutti_ir::{Dialect, Extent, Op};

use super::values::Values;
use crate::frame::{Frame, Ranges};

/// An axis with more tiles gets longer ones if the tuner could choose those, so that it has few.
const MANY_TILES: i128 = 32;
const FEW_TILES: u32 = 8;
/// The iterations of a parallel loop, and of any other, beyond which the rest are not followed.
const MAX_PARALLEL: i128 = 1 << 13;
const MAX_SEQUENTIAL: i128 = 1 << 10;

/// How a run gets through the axes that have many tiles.
pub struct Shortener {
    /// Whether a parallel loop ends after its first tiles, which keep their true size.
    cuts: bool,
    has_shortened: Cell<bool>,
}

impl Shortener {
    pub fn new(cuts: bool) -> Self {
        Self { cuts, has_shortened: Cell::new(false) }
    }

    pub fn has_shortened(&self) -> bool {
        self.has_shortened.get()
    }

    fn ranges(&self, frame: &Frame, op: &Op, header: &[i128], is_parallel: bool) -> Ranges {
        let mut ranges = frame.ranges(op, header);
        for (position, &axis) in op.kind.axes().iter().enumerate() {
            if ranges.count(position) > MANY_TILES && !frame.kernel.axes[axis].pinned {
                match self.cuts && is_parallel {
                    true => ranges.cut(position, FEW_TILES.into()),
                    false => ranges.stretch(position, FEW_TILES),
                }
                self.has_shortened.set(true);
            }
        }
        ranges
    }
}

/// The first `count` iterations of `ranges`.
pub struct Iterations {
    pub ranges: Ranges,
    pub count: i128,
    /// Whether their indices are those of `ranges`. Otherwise they may be any.
    pub are_placed: bool,
}

impl Iterations {
    fn new(ranges: Ranges, most: i128, are_placed: bool) -> Self {
        Self { count: ranges.iterations().min(most), ranges, are_placed }
    }

    pub fn are_all(&self) -> bool {
        self.count == self.ranges.iterations()
    }
}

/// A loop as a block finds it on entry.
pub struct Loop<'a> {
    pub op: &'a Op,
    /// Whether the blocks of the grid share out its iterations.
    pub is_parallel: bool,
    /// The operands that precede the carried values, where those are known.
    header: Vec<Option<i128>>,
    shortener: &'a Shortener,
}

impl<'a> Loop<'a> {
    pub fn new(op: &'a Op, is_parallel: bool, values: &Values, shortener: &'a Shortener) -> Self {
        let bounds = op.operands[..op.loop_header().0].iter();
        let header = bounds.map(|&bound| values.known(bound).map(i128::from)).collect();
        Self { op, is_parallel, header, shortener }
    }

    /// The iterations that are followed exactly, unless data decides a bound.
    pub fn certain(&self, frame: &Frame) -> Option<Iterations> {
        let header: Vec<i128> = self.header.iter().copied().collect::<Option<_>>()?;
        let ranges = self.shortener.ranges(frame, self.op, &header, self.is_parallel);
        let most = if self.is_parallel { MAX_PARALLEL } else { MAX_SEQUENTIAL };
        Some(Iterations::new(ranges, most, true))
    }

    /// Iterations that stand for all the others, on a grid of `blocks`.
    pub fn possible(&self, frame: &Frame, blocks: i128) -> Iterations {
        // Where data gives only the lengths, the tiles are known, and any of them may be reached.
        let are_placed = self.is_parallel
            && self.header.contains(&None)
            && self.header.iter().step_by(2).all(Option::is_some);
        let header = self.widest_header(frame, blocks, are_placed);
        let ranges = self.shortener.ranges(frame, self.op, &header, self.is_parallel);
        if are_placed && ranges.iterations() <= MAX_PARALLEL {
            return Iterations::new(ranges, MAX_PARALLEL, true);
        }
        Iterations::new(ranges, if self.is_parallel { 2 * blocks } else { 2 }, false)
    }

    /// Bounds under which every block has iterations. If those `are_placed`, they also cover any tensor.
    fn widest_header(&self, frame: &Frame, blocks: i128, are_placed: bool) -> Vec<i128> {
        let (Frame { kernel, scalars, .. }, axes) = (frame, self.op.kind.axes());
        if axes.is_empty() {
            return vec![0, 2, 1];
        }
        let tensors = kernel.signature.tensors.iter();
        let lengths = tensors.flat_map(|tensor| kernel.signature.lengths(tensor, scalars));
        let longest = i128::from(lengths.flatten().max().filter(|_| are_placed).unwrap_or(0));
        let range = |(&axis, given): (_, &[Option<i128>])| {
            let tiles = 2 * blocks * i128::from(kernel.length(Extent::Tile(axis)));
            let length = given[1].filter(|&length| are_placed || length <= 0);
            [given[0].unwrap_or(0), length.unwrap_or(2 * longest + tiles)]
        };
        axes.iter().zip(self.header.chunks(2)).flat_map(range).collect()
    }
}
