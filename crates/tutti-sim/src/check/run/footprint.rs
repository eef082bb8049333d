//! The elements that an access touches, as ranges of their row-major numbers.

use std::ops::Range;

use tutti_ir::Index;

use crate::check::report::Cause;
use crate::memory::{OUTSIDE, elements};
use crate::tile::Tile;

/// More ranges than this are replaced by one that encloses them.
const MAX_RANGES: u64 = 1 << 14;

#[derive(Clone)]
pub struct Footprint {
    /// In order, and apart.
    ranges: Vec<Range<u64>>,
    /// Of a box: the length of the tensor's rows, and the part of each that it lies in.
    columns: Option<(u64, Range<u64>)>,
    /// Why the access may touch only some of them, if it may.
    pub doubt: Option<Cause>,
    /// The ranges that it was made from.
    pub work: usize,
}

impl Footprint {
    pub fn everything() -> Self {
        Self::of_ranges([Range { start: 0, end: u64::MAX }], None)
    }

    fn of_ranges(sorted: impl IntoIterator<Item = Range<u64>>, doubt: Option<Cause>) -> Self {
        let (mut ranges, mut work): (Vec<Range<u64>>, _) = (vec![], 0);
        for range in sorted {
            work += 1;
            match ranges.last_mut() {
                Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
                _ => ranges.push(range),
            }
        }
        Self { ranges, columns: None, doubt, work }
    }

    /// Whether the elements at `indices` are known, and must be found one by one.
    pub fn goes_by_lanes(indices: &[(Index, &Tile)]) -> bool {
        let coupled = |(axis, (index, _)): (usize, &(Index, &Tile))| match index {
            Index::Scalar => false,
            Index::Range(_) => indices[..axis].iter().any(|(other, _)| other == index),
            Index::Gather => true,
        };
        indices.iter().enumerate().any(coupled)
            && indices.iter().all(|(_, operand)| operand.is_exact())
    }

    /// Of a tile of `shape` at `indices` in `tensor`. An index that depends on data may be anywhere on its axis.
    pub fn new(tensor: &[u64], shape: &[usize], indices: &[(Index, &Tile)]) -> Self {
        let exact = indices.iter().all(|(_, operand)| operand.is_exact());
        if Self::goes_by_lanes(indices) {
            let mut elements = elements(tensor, shape, indices);
            elements.sort_unstable();
            let inside = elements.iter().filter(|&&element| element != OUTSIDE);
            let ranges = inside.map(|&element| element as u64..element as u64 + 1);
            return Self::of_ranges(ranges, None);
        }
        let range = |(&(index, operand), &length): (&(Index, &Tile), &u64)| {
            let values = || operand.bits.iter().map(|&bits| i128::from(bits as i64));
            let reach = if let Index::Range(dimension) = index {
                shape[dimension as usize] as i128
            } else {
                1
            };
            let [start, end] = [values().min().unwrap_or(0), values().max().unwrap_or(0) + reach]
                .map(|end| end.clamp(0, length.into()) as u64);
            if operand.is_exact() { start..end } else { 0..length }
        };
        Self::of_box(
            tensor,
            &indices.iter().zip(tensor).map(range).collect::<Vec<_>>(),
            (!exact).then_some(Cause::Data),
        )
    }

    fn of_box(tensor: &[u64], axes: &[Range<u64>], mut doubt: Option<Cause>) -> Self {
        if axes.iter().any(Range::is_empty) {
            return Self::of_ranges([], None);
        }
        let (mut footprint, mut is_box) =
            (Self::of_ranges([Range { start: 0, end: 1 }], doubt), true);
        for (axis, &length) in axes.iter().zip(tensor) {
            let whole = *axis == (0..length);
            let too_many = !whole
                && footprint.ranges.iter().map(|range| range.end - range.start).sum::<u64>()
                    > MAX_RANGES;
            is_box &= !too_many;
            doubt = doubt.or(too_many.then_some(Cause::Size));
            let ranges = footprint.ranges.into_iter();
            footprint = match whole || too_many {
                true => Self::of_ranges(
                    ranges.map(|range| range.start * length..range.end * length),
                    doubt,
                ),
                false => Self::of_ranges(
                    ranges.flatten().map(|row| row * length + axis.start..row * length + axis.end),
                    doubt,
                ),
            };
        }
        let columns = tensor.last().copied().zip(axes.last().cloned());
        Self { columns: columns.filter(|_| is_box), ..footprint }
    }

    /// Its part in one of several copies of a tensor with so many `elements`, which lie one after another.
    pub fn of_copy(&self, copy: u64, elements: u64) -> Self {
        let within = |at: u64| at.saturating_sub(copy.saturating_mul(elements)).min(elements);
        let ranges = self.ranges.iter().map(|range| within(range.start)..within(range.end));
        Self::of_ranges(ranges.filter(|range| !range.is_empty()), self.doubt)
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// From its first element to its last.
    pub fn span(&self) -> Range<u64> {
        self.ranges
            .first()
            .zip(self.ranges.last())
            .map_or(0..0, |(first, last)| first.start..last.end)
    }

    pub fn ranges(&self) -> usize {
        self.ranges.len()
    }

    pub fn has(&self, element: u64) -> bool {
        self.ranges.iter().any(|range| range.contains(&element))
    }

    /// Whether the two lie side by side, as tiles of the same rows do. That takes no look at their ranges.
    pub fn is_beside(&self, other: &Footprint) -> bool {
        self.columns.as_ref().zip(other.columns.as_ref()).is_some_and(|((own, a), (theirs, b))| {
            own == theirs && (a.end <= b.start || b.end <= a.start)
        })
    }

    /// The first element in both.
    pub fn first_common(&self, other: &Footprint) -> Option<u64> {
        self.ranges.iter().find_map(|range| {
            let next =
                other.ranges.get(other.ranges.partition_point(|other| other.end <= range.start))?;
            (next.start < range.end).then_some(next.start.max(range.start))
        })
    }

    /// The first element that none of `covers` has.
    pub fn uncovered<'a>(&self, covers: impl Iterator<Item = &'a Footprint>) -> Option<u64> {
        let span = self.span();
        let near = |cover: &'a Footprint| {
            let first = cover.ranges.partition_point(|own| own.end <= span.start);
            cover.ranges[first..].iter().take_while(|own| own.start < span.end).cloned()
        };
        let mut ranges: Vec<Range<u64>> =
            covers.filter(|cover| !self.is_beside(cover)).flat_map(near).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        let union = Self::of_ranges(ranges, None).ranges;
        self.ranges.iter().find_map(|range| {
            match union.get(union.partition_point(|cover| cover.end <= range.start)) {
                Some(cover) if cover.start <= range.start => {
                    (cover.end < range.end).then_some(cover.end)
                }
                _ => Some(range.start),
            }
        })
    }
}
