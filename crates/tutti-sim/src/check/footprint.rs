//! The elements that an access touches, as runs of their row-major numbers.

use std::ops::Range;

use tutti_ir::Index;

use crate::memory::{OUTSIDE, elements};
use crate::tile::Tile;

/// More runs than this are replaced by one that encloses them.
const MAX_RUNS: u64 = 1 << 14;

#[derive(Clone)]
pub struct Footprint {
    /// In order, and apart.
    runs: Vec<Range<u64>>,
    /// If not, the access touches only some of them.
    pub exact: bool,
    /// The lanes or the runs that it was made from.
    pub work: usize,
}

impl Footprint {
    pub fn everything() -> Self {
        Self::of_runs([Range { start: 0, end: u64::MAX }], true)
    }

    fn of_runs(sorted: impl IntoIterator<Item = Range<u64>>, exact: bool) -> Self {
        let (mut runs, mut work): (Vec<Range<u64>>, _) = (vec![], 0);
        for run in sorted {
            work += 1;
            match runs.last_mut() {
                Some(last) if run.start <= last.end => last.end = last.end.max(run.end),
                _ => runs.push(run),
            }
        }
        Self { runs, exact, work }
    }

    /// Of a tile of `shape` at `indices` in `tensor`. An index that depends on data may be anywhere on its axis.
    pub fn new(tensor: &[u64], shape: &[usize], indices: &[(Index, &Tile)]) -> Self {
        let exact = indices.iter().all(|(_, operand)| operand.is_exact());
        let coupled = |(axis, (index, _)): (usize, &(Index, &Tile))| match index {
            Index::Scalar => false,
            Index::Run(_) => indices[..axis].iter().any(|(other, _)| other == index),
            Index::Gather => true,
        };
        if exact && indices.iter().enumerate().any(coupled) {
            let mut elements = elements(tensor, shape, indices);
            elements.sort_unstable();
            let inside = elements.iter().filter(|&&element| element != OUTSIDE);
            let runs = inside.map(|&element| element as u64..element as u64 + 1);
            return Self { work: elements.len(), ..Self::of_runs(runs, true) };
        }
        let range = |(&(index, operand), &length): (&(Index, &Tile), &u64)| {
            let values = || operand.bits.iter().map(|&bits| i128::from(bits as i64));
            let reach = if let Index::Run(dimension) = index {
                shape[dimension as usize] as i128
            } else {
                1
            };
            let [start, end] = [values().min().unwrap_or(0), values().max().unwrap_or(0) + reach]
                .map(|end| end.clamp(0, length.into()) as u64);
            if operand.is_exact() { start..end } else { 0..length }
        };
        Self::of_box(tensor, &indices.iter().zip(tensor).map(range).collect::<Vec<_>>(), exact)
    }

    fn of_box(tensor: &[u64], ranges: &[Range<u64>], mut exact: bool) -> Self {
        if ranges.iter().any(Range::is_empty) {
            return Self::of_runs([], true);
        }
        let mut footprint = Self::of_runs([Range { start: 0, end: 1 }], true);
        for (range, &length) in ranges.iter().zip(tensor) {
            let whole = *range == (0..length);
            let too_many = !whole
                && footprint.runs.iter().map(|run| run.end - run.start).sum::<u64>() > MAX_RUNS;
            exact &= !too_many;
            let runs = footprint.runs.into_iter();
            footprint = match whole || too_many {
                true => Self::of_runs(runs.map(|run| run.start * length..run.end * length), exact),
                false => Self::of_runs(
                    runs.flatten().map(|row| row * length + range.start..row * length + range.end),
                    exact,
                ),
            };
        }
        footprint
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Whether their spans overlap, so that their runs must be compared.
    fn is_near(&self, other: &Footprint) -> bool {
        let span = |runs: &[Range<u64>]| Some(runs.first()?.start..runs.last()?.end);
        span(&self.runs)
            .zip(span(&other.runs))
            .is_some_and(|(a, b)| a.start < b.end && b.start < a.end)
    }

    /// The runs that comparing the two may go through.
    pub fn cost(&self, other: &Footprint) -> usize {
        if self.runs.len() > 1 && self.is_near(other) { self.runs.len() } else { 1 }
    }

    /// The first element in both.
    pub fn meets(&self, other: &Footprint) -> Option<u64> {
        if !self.is_near(other) {
            return None;
        }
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
        let union = Self::of_runs(runs, true).runs;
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
