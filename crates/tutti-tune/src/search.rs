//! The search over a range of sizes, in passes that each look further than the last.
//!
//! At each size a pass times what won at the neighbouring sizes and what the cost model likes best,
//! and from the second pass on takes steps from the fastest so far. The first is quick and serves every
//! size, so the search can end, or be ended, at any time after it.

mod finals;
mod size;
mod trials;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tutti_bundle::{Point, Settings};
use tutti_runtime::Group;

use self::size::{Entrant, Size};
use crate::jointly::worst;
use crate::moves::{are_neighbours, family, other_grids};
use crate::pool::{Pool, Space};
use crate::workload::Ground;
use crate::{Scalars, TuneError};

/// The part of the budget that the passes may take. The rest is for the last finals, and for merging.
const SEARCHING: f64 = 0.85;
/// A candidate that is this many times slower than the best gets no further replay, and leads nowhere.
const HOPELESS: f64 = 1.3;

pub struct Search {
    /// The scalars of one call for each size, in rising order.
    pub calls: Vec<Scalars>,
    pub budget: Duration,
    /// The most blocks that a launch may have.
    pub most_blocks: u32,
    /// Whether to try fewer.
    pub free_blocks: bool,
    /// What an earlier search under the same terms has found.
    pub earlier: Vec<Point>,
}

pub enum Event<'a> {
    /// A candidate was timed briefly.
    Timed {
        bytes: u64,
        choices: &'a Settings,
        microseconds: f64,
        estimate: f64,
    },
    Skipped {
        choices: &'a Settings,
        reason: &'a str,
    },
    /// A size has a new winner, which is worth storing.
    Found(&'a Point),
}

type Observer<'a> = dyn FnMut(Event) -> Result<(), TuneError> + 'a;

struct Run<'a> {
    group: &'a mut Group,
    space: &'a dyn Space,
    terms: &'a Search,
    pool: Pool<'a>,
    ground: Ground,
    sizes: Vec<Size>,
    /// The variants, in about the order in which the passes will want them.
    likely: Vec<usize>,
    start: Instant,
    observer: &'a mut Observer<'a>,
}

impl Search {
    /// The winner at each size. In a joined group every process must search alike, and all get the same.
    pub fn run<'a>(
        &'a self,
        group: &'a mut Group,
        space: &'a dyn Space,
        observer: &'a mut Observer<'a>,
    ) -> Result<Vec<Point>, TuneError> {
        let start = Instant::now();
        let sizes = self
            .calls
            .iter()
            .map(|scalars| Size::new(space, scalars, &self.earlier))
            .collect::<Result<Vec<_>, _>>()?;
        let settled: Option<Vec<Point>> =
            sizes.iter().map(|size| size.point.clone().filter(|point| point.settled)).collect();
        if let Some(points) = settled {
            return Ok(points);
        }
        let pool = Pool::new(group, space, &self.calls[self.calls.len() - 1])?;
        let ground = Ground::new(group, space.signature(), &self.calls)?;
        let favourites = sizes.iter().flat_map(|size| size.family_favourites(space.variants()));
        let ranked = (0..space.variants().len())
            .flat_map(|place| sizes.iter().map(move |size| size.by_estimate[place]));
        let likely = favourites.chain(ranked).collect();
        let mut run =
            Run { group, space, terms: self, pool, ground, sizes, likely, start, observer };
        for depth in 0.. {
            let mut whole = true;
            for index in 0..run.sizes.len() {
                whole &= run.visit(index, depth)?;
            }
            if whole || run.spent()? >= SEARCHING {
                break;
            }
        }
        run.merge()?;
        run.settle()
    }
}

impl Run<'_> {
    /// The part of the budget that has gone, on the slowest process.
    fn spent(&self) -> Result<f64, TuneError> {
        let own = self.start.elapsed().div_duration_f64(self.terms.budget);
        Ok(worst(self.group, Ok(own))?.unwrap_or(own))
    }

    /// One pass at one size. Returns whether nothing is left to try there.
    fn visit(&mut self, index: usize, depth: u32) -> Result<bool, TuneError> {
        let (size, spent) = (&self.sizes[index], self.spent()?);
        match &size.point {
            Some(point) if point.settled => return Ok(true),
            // An interrupted search has been here already.
            Some(_) if depth == 0 || spent >= SEARCHING => return Ok(false),
            _ => {}
        }
        // The early sizes compile for the later ones too, so each may take a little over its share.
        let share = (1.25 / (self.sizes.len() - index) as f64).min(1.0);
        let (until, reach) =
            (spent + (SEARCHING - spent) * share, (1usize << (2 * depth).min(24)) / 4);
        let mut finished = self.enter(index, self.seeds(index, reach), until)?;
        if depth > 0 {
            finished &= self.enter(index, self.relatives(index), until)?;
        }
        while let Some(from) =
            self.sizes[index].next_to_expand(2 * reach, HOPELESS).filter(|_| finished)
        {
            finished = self.enter(index, self.steps_from(from), until)?;
            self.sizes[index].mark_expanded(from, finished);
        }
        if self.sizes[index].ranking().is_empty() && self.sizes[index].point.is_none() {
            // What the model likes has failed, so the rest take turns until one works.
            let all = self.sizes[index]
                .by_estimate
                .iter()
                .map(|&variant| Entrant { variant, blocks: u32::MAX })
                .collect();
            self.enter(index, all, 0.0)?;
        }
        self.hold_final(index, depth > 0)?;
        Ok(finished
            && 4 * reach >= self.space.variants().len()
            && self.sizes[index].next_to_expand(usize::MAX, HOPELESS).is_none())
    }

    /// The best of this size and its neighbours, each family's best estimate, and then the best estimates of all.
    fn seeds(&self, index: usize, reach: usize) -> Vec<Entrant> {
        let (size, variants) = (&self.sizes[index], self.space.variants());
        let near = [index, index.wrapping_sub(1), index + 1]
            .into_iter()
            .filter_map(|index| self.sizes.get(index));
        // If time is short only the first is tried, and a neighbour's winner can be far off.
        let first = size.by_estimate.first().map(|&variant| Entrant { variant, blocks: u32::MAX });
        let leading =
            near.flat_map(|size| size.winner.into_iter().chain(size.leaders(2 + 2 * reach)));
        let mut seeds: Vec<Entrant> = first.into_iter().chain(leading).collect();
        let liked = size
            .family_favourites(variants)
            .into_iter()
            .chain(size.by_estimate.iter().copied().take(4 * reach));
        // A variant may shine only with as few threads in all as the winner has.
        let threads = |variant: usize| {
            variants[variant]
                .get("threads")
                .and_then(|threads| threads.parse().ok())
                .unwrap_or(1u32)
        };
        let fewer = size.winner.filter(|winner| winner.blocks < self.terms.most_blocks);
        for variant in liked {
            seeds.push(Entrant { variant, blocks: u32::MAX });
            seeds.extend(fewer.map(|winner| Entrant {
                variant,
                blocks: winner.blocks * threads(winner.variant) / threads(variant),
            }));
        }
        seeds
    }

    /// Of the leading family, the best two estimates for each number of threads. Few large blocks and
    /// many small ones can both be fast, with nothing but slower ones on the way between.
    fn relatives(&self, index: usize) -> Vec<Entrant> {
        let (size, variants) = (&self.sizes[index], self.space.variants());
        let Some(leading) = size.leaders(1).next().map(|leader| family(&variants[leader.variant]))
        else {
            return vec![];
        };
        let mut counts = BTreeMap::new();
        let early = |&variant: &usize| {
            let choices = &variants[variant];
            *counts.entry(choices.get("threads")).and_modify(|count| *count += 1).or_insert(1) <= 2
        };
        let related = size
            .by_estimate
            .iter()
            .copied()
            .filter(|&variant| family(&variants[variant]) == leading);
        related.filter(early).map(|variant| Entrant { variant, blocks: u32::MAX }).collect()
    }

    fn steps_from(&self, (variant, grid, limit): (usize, u32, u32)) -> Vec<Entrant> {
        let variants = self.space.variants();
        let regridded = other_grids(grid).map(|blocks| Entrant { variant, blocks });
        let neighbours = (0..variants.len())
            .filter(|&other| are_neighbours(&variants[variant], &variants[other]));
        regridded
            .into_iter()
            .chain(neighbours.map(|variant| Entrant { variant, blocks: limit }))
            .collect()
    }
}
