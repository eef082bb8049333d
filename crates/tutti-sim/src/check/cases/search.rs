//! The search for the smallest calls that have each feature.
//!
//! From every point that had something new, it goes along each input in turn. It sketches some
//! samples of that line, and bisects wherever a feature comes or goes between two of them. Usual
//! values go first, so that odd ones only count for what nothing else has.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use rustc_hash::FxHashSet;

use super::features::{Feature, Worth, digest};
use super::inputs::{GREATEST, Input, Inputs, Point};
use super::sketch::{Sketch, Sketcher};
use crate::check::slice::Slice;

/// The most operations that sketches take among usual values, and again among odd ones.
const MAX_WORK: u64 = 6_000_000;
/// How many of those go to following up hunches, and again combinations.
const SPARE_WORK: u64 = 500_000;
/// Every line is looked at up to twice this.
const NEAR: i128 = 8;
/// Arithmetic that wraps at values up to this is taken to be meant.
const SMALL: i128 = 1 << 12;

pub struct Case {
    /// The launch words.
    pub scalars: Vec<u64>,
    pub worth: Worth,
    /// Tells apart the calls that synchronise or branch differently.
    pub path: u64,
    /// How many details it has.
    pub details: usize,
    /// What suggests that the kernel is not meant for this call, so that a flaw of it is only a warning.
    pub oddity: Option<String>,
}

/// The cases, and whether leads were left.
pub fn run(slice: &Slice, inputs: &Inputs) -> (Vec<Case>, bool) {
    let mut search = Search {
        inputs,
        sketcher: Sketcher::new(slice),
        seen: FxHashSet::default(),
        usual: None,
        points: vec![],
        pending: BinaryHeap::new(),
        lines: FxHashSet::default(),
        cases: vec![],
    };
    search.sketcher.limit = MAX_WORK;
    // The usual start can be too large, as with many long axes.
    for start in [inputs.start.clone(), inputs.least()] {
        if let Some(sketch) = search.sketcher.sketch(inputs.words(&start)) {
            search.consider(start, &sketch);
        }
    }
    let mut unfinished = search.follow_leads();
    if inputs.varied.iter().any(|input| input.usual != input.all) {
        search.usual = Some(search.seen.clone());
        search.pending = search.points.iter().cloned().map(Reverse).collect();
        search.sketcher.work = 0;
        unfinished |= search.follow_leads();
    }
    search.cases.sort_by_key(|(size, case)| (case.oddity.is_some(), case.worth, *size));
    (search.cases.into_iter().map(|(_, case)| case).collect(), unfinished)
}

/// A point to go on from, with its worth and its size.
type Lead = (Worth, i128, Point);

struct Search<'a> {
    inputs: &'a Inputs,
    sketcher: Sketcher<'a>,
    seen: FxHashSet<Feature>,
    /// The features of usual values, once the search has gone on to odd ones.
    usual: Option<FxHashSet<Feature>>,
    points: Vec<Lead>,
    pending: BinaryHeap<Reverse<Lead>>,
    /// The lines that have been gone along.
    lines: FxHashSet<u64>,
    /// Each with its size.
    cases: Vec<(i128, Case)>,
}

impl Search<'_> {
    /// Returns whether the work ran out before the leads did.
    fn follow_leads(&mut self) -> bool {
        let mut spent = BTreeMap::new();
        while let Some(Reverse((worth, _, point))) = self.pending.pop() {
            let (spent, before) = (spent.entry(worth).or_insert(0), self.sketcher.work);
            if worth > Worth::Lead && *spent > SPARE_WORK {
                continue;
            }
            for input in &self.inputs.varied {
                self.go_along(&point, input, &[]);
            }
            for with_bounded in [false, true] {
                let grows = |input: &&Input| input.is_tied || (with_bounded && input.is_bounded);
                let group: Vec<&Input> = self.inputs.varied.iter().filter(grows).collect();
                if let Some(first) = group.first() {
                    self.go_along(&point, first, &group);
                }
            }
            *spent += self.sketcher.work - before;
            if self.sketcher.work > MAX_WORK {
                return worth <= Worth::Lead;
            }
        }
        false
    }

    /// Varies `input`, or else multiplies all of a `group` that it leads by one factor.
    fn go_along(&mut self, from: &Point, input: &Input, group: &[&Input]) {
        let range_of = |input: &Input| {
            if self.usual.is_some() { input.all.clone() } else { input.usual.clone() }
        };
        let together = !group.is_empty();
        let tied: Vec<_> = group.iter().map(|input| (input.scalar, range_of(input))).collect();
        let (range, own) =
            if together { (1..=GREATEST, 1) } else { (range_of(input), from[input.scalar]) };
        let at = |value: i128| {
            let mut point = from.clone();
            match together {
                true => tied.iter().for_each(|(scalar, range)| {
                    point[*scalar] = (point[*scalar] * value).clamp(*range.start(), *range.end())
                }),
                false => point[input.scalar] = value,
            }
            point
        };
        if !self.lines.insert(digest((input.scalar, &range, at(1), &tied))) {
            return;
        }
        let (inputs, mut line) = (self.inputs, BTreeMap::new());
        let mut visit = |line: &mut BTreeMap<i128, Sketch>, value: i128| {
            if range.contains(&value) && !line.contains_key(&value) {
                line.extend(
                    self.sketcher.sketch(inputs.words(&at(value))).map(|sketch| (value, sketch)),
                );
            }
        };
        for value in
            input.samples.iter().copied().chain([own, own + 1, *range.start(), *range.end()])
        {
            visit(&mut line, value);
        }
        // Outward from zero, so that each feature's edge is its nearest.
        let values: Vec<i128> = line.keys().copied().collect();
        let mut gaps: Vec<[i128; 2]> = values.windows(2).map(|pair| [pair[0], pair[1]]).collect();
        gaps.sort_by_key(|gap| Reverse(gap[0].abs().min(gap[1].abs())));
        let (mut located, mut edges) = (FxHashSet::default(), vec![]);
        while let Some([low, high]) = gaps.pop() {
            let mut changes = differences(&line[&low].features, &line[&high].features);
            if high - low == 1 {
                let before = located.len();
                located.extend(changes.map(|feature| (feature, low < 0)));
                edges.extend((located.len() > before).then_some(high));
            } else if changes.any(|feature| !located.contains(&(feature, low < 0))) {
                drop(changes);
                let middle = low.midpoint(high);
                visit(&mut line, middle);
                let [near, far] = if low < 0 {
                    [[middle, high], [low, middle]]
                } else {
                    [[low, middle], [middle, high]]
                };
                gaps.extend([far, near].into_iter().filter(|_| line.contains_key(&middle)));
            }
        }
        if !inputs.is_float(input) {
            // Far beyond the last edge a call has nothing to add, and takes long to check.
            let near = edges
                .iter()
                .chain([&own, &inputs.start[input.scalar]])
                .map(|value| value.abs())
                .fold(NEAR, i128::max);
            line.retain(|value, _| value.abs() <= 2 * near);
            // A condition on a remainder may count only past another's edge.
            edges
                .into_iter()
                .flat_map(|edge| inputs.beyond(edge))
                .for_each(|value| visit(&mut line, value));
        }
        let mut line: Vec<(i128, Sketch)> = line.into_iter().collect();
        // Of floats, round ones say most to a reader.
        line.sort_by_key(|(value, _)| {
            (inputs.is_float(input) && !input.samples.contains(value), value.abs(), *value < 0)
        });
        if self.sketcher.work <= MAX_WORK {
            line.into_iter().for_each(|(value, sketch)| self.consider(at(value), &sketch));
        }
    }

    /// Keeps `point` if it has something new: as a lead, and as a case if it is a call to check.
    fn consider(&mut self, point: Point, sketch: &Sketch) {
        let (size, odd) = (self.inputs.size(&point), self.inputs.odd(&point).collect::<Vec<_>>());
        let unmeant = odd.iter().find(|input| input.is_rank || input.is_set).copied();
        // The kernel's own condition asks for a value that nothing usual can stand in for.
        let branches_off = |known: &FxHashSet<Feature>| {
            sketch
                .features
                .iter()
                .any(|feature| feature.0 == Worth::Branch && !known.contains(feature))
        };
        let invited = self.usual.as_ref().is_some_and(branches_off);
        if sketch.wraps && size > SMALL && !branches_off(&self.seen) {
            return;
        }
        // A rank that does not exist ends a call with a report, and the defaults may be all that is meant.
        let overridden =
            self.inputs.varied.iter().find(|input| self.inputs.is_overridden(input, &point));
        let unmeant =
            unmeant.or(odd.first().copied().or(overridden).filter(|_| sketch.names_no_rank));
        let mut new = BTreeSet::new();
        for &(worth, feature) in &sketch.features {
            let feature = match worth {
                _ if !sketch.refused => (worth, feature),
                Worth::Combination => break,
                Worth::Branch | Worth::Lead => (Worth::Lead, digest((feature, "refused"))),
                Worth::Detail | Worth::Hunch => (Worth::Hunch, digest((feature, "refused"))),
            };
            new.extend(self.seen.insert(feature).then_some(feature.0));
        }
        let Some(&first) = new.first() else { return };
        if let Some(&worth) = new.iter().find(|worth| !matches!(worth, Worth::Lead | Worth::Hunch))
        {
            let oddity = unmeant
                .or(odd.first().copied().filter(|_| !invited))
                .map(|input| self.inputs.oddity(input, &point));
            let details =
                sketch.features.iter().filter(|feature| feature.0 == Worth::Detail).count();
            self.cases.push((
                size,
                Case {
                    scalars: self.inputs.words(&point),
                    worth,
                    path: sketch.path,
                    details,
                    oddity,
                },
            ));
        }
        self.points.push((first, size, point.clone()));
        self.pending.push(Reverse((first, size, point)));
    }
}

/// The single features that only one of two ordered lists has.
fn differences<'a>(a: &'a [Feature], b: &'a [Feature]) -> impl Iterator<Item = Feature> + 'a {
    let only = |own: &'a [Feature], other: &'a [Feature]| {
        let single = own.iter().take_while(|feature| feature.0 <= Worth::Lead);
        single.filter(|feature| other.binary_search(feature).is_err()).copied()
    };
    (a != b).then(|| only(a, b).chain(only(b, a))).into_iter().flatten()
}
