//! The elements that an access touches, as runs of their row-major numbers.

use std::ops::Range;

use tutti_ir::Index;

use super::report::Cause;
use crate::memory::{OUTSIDE, elements};
use crate::tile::Tile;

/// More runs than this are replaced by one that encloses them.
const MAX_RUNS: u64 = 1 << 14;

#[derive(Clone)]
pub struct Footprint {
    /// In order, and apart.
    runs: Vec<Range<u64>>,
    /// Why the access may touch only some of them, if it may.
    pub doubt: Option<Cause>,
    /// The runs that it was made from.
    pub work: usize,
}

impl Footprint {
    pub fn everything() -> Self {
        Self::of_runs([Range { start: 0, end: u64::MAX }], None)
    }

    fn of_runs(sorted: impl IntoIterator<Item = Range<u64>>, doubt: Option<Cause>) -> Self {
        let (mut runs, mut work): (Vec<Range<u64>>, _) = (vec![], 0);
        for run in sorted {
            work += 1;
            match runs.last_mut() {
                Some(last) if run.start <= last.end => last.end = last.end.max(run.end),
                _ => runs.push(run),
            }
        }
        Self { runs, doubt, work }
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
            let runs = inside.map(|&element| element as u64..element as u64 + 1);
            return Self::of_runs(runs, None);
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

    fn of_box(tensor: &[u64], ranges: &[Range<u64>], mut doubt: Option<Cause>) -> Self {
        if ranges.iter().any(Range::is_empty) {
            return Self::of_runs([], None);
        }
        let mut footprint = Self::of_runs([Range { start: 0, end: 1 }], doubt);
        for (range, &length) in ranges.iter().zip(tensor) {
            let whole = *range == (0..length);
            let too_many = !whole
                && footprint.runs.iter().map(|run| run.end - run.start).sum::<u64>() > MAX_RUNS;
            doubt = doubt.or(too_many.then_some(Cause::Size));
            let runs = footprint.runs.into_iter();
            footprint = match whole || too_many {
                true => Self::of_runs(runs.map(|run| run.start * length..run.end * length), doubt),
                false => Self::of_runs(
                    runs.flatten().map(|row| row * length + range.start..row * length + range.end),
                    doubt,
                ),
            };
        }
        footprint
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// From its first element to its last.
    pub fn span(&self) -> Range<u64> {
        self.runs.first().zip(self.runs.last()).map_or(0..0, |(first, last)| first.start..last.end)
    }

    pub fn runs(&self) -> usize {
        self.runs.len()
    }

    pub fn has(&self, element: u64) -> bool {
        self.runs.iter().any(|run| run.contains(&element))
    }

    /// The first element in both.
    pub fn meets(&self, other: &Footprint) -> Option<u64> {
        self.runs.iter().find_map(|run| {
            let next =
                other.runs.get(other.runs.partition_point(|other| other.end <= run.start))?;
            (next.start < run.end).then_some(next.start.max(run.start))
        })
    }

    /// The first element that none of `covers` has.
    pub fn uncovered<'a>(&self, covers: impl Iterator<Item = &'a Footprint>) -> Option<u64> {
        let mut runs: Vec<Range<u64>> = covers
            .filter(|cover| self.meets(cover).is_some())
            .flat_map(|cover| cover.runs.clone())
            .collect();
        runs.sort_unstable_by_key(|run| run.start);
        let union = Self::of_runs(runs, None).runs;
        self.runs.iter().find_map(|run| {
            match union.get(union.partition_point(|cover| cover.end <= run.start)) {
                Some(cover) if cover.start <= run.start => {
                    (cover.end < run.end).then_some(cover.end)
                }
                _ => Some(run.start),
            }
        })
    }
}
