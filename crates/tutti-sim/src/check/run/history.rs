//! The accesses to one rank's copy of a tensor, and the races among them.

use std::ops::Range;

use tutti_ir::{Class, Op};

use super::actor::Action;
use super::clocks::{Clock, Order, Skipped};
use super::footprint::Footprint;
use crate::check::report::{Cause, Finding, Flaw};

#[derive(Clone)]
pub struct Access {
    pub action: Action,
    pub touch: Touch,
    pub iteration: Option<Iteration>,
    pub barriers: Barriers,
    pub footprint: Footprint,
    /// Whether it lies within synchronisation that was not followed, so that nothing can be said of its order.
    pub unchecked: bool,
    /// The undecided synchronisation before it, and the part of that which the whole grid has waited for.
    pub skipped: [Skipped; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Touch {
    Load,
    Store,
    /// A store among whose duplicates any one may win.
    Scatter,
    Atomic,
}

impl Touch {
    pub fn of(op: &Op) -> Self {
        match op.class() {
            Class::Atomic => Self::Atomic,
            Class::Store if op.gathered().next().is_some() => Self::Scatter,
            Class::Store => Self::Store,
            _ => Self::Load,
        }
    }

    pub fn reads(self) -> bool {
        matches!(self, Self::Load | Self::Atomic)
    }

    fn verb(self) -> &'static str {
        match self {
            Self::Load => "reads",
            Self::Store | Self::Scatter => "writes",
            Self::Atomic => "atomically updates",
        }
    }
}

/// How many barriers a block's threads have gone through together.
#[derive(Clone, Copy, Default)]
pub struct Barriers {
    /// At a barrier of ranks or of the grid, a signal or a wait.
    pub asked_for: u32,
    /// Where the compiler orders the accesses within an iteration, which depends on layouts.
    pub incidental: u32,
}

/// One iteration of a parallel loop.
#[derive(Clone, Copy, PartialEq)]
pub struct Iteration {
    /// How many parallel loops the block has begun.
    pub loops: u32,
    /// The number of the tile, which decides the block that takes it.
    pub tile: i128,
}

/// What comes before an access.
#[derive(Clone, Copy)]
pub struct Past<'a> {
    pub own: &'a Clock,
    /// What comes before it whichever block makes it: the clock of the grid's latest barrier.
    pub grid: &'a Clock,
}

impl Past<'_> {
    /// As [`Access::skipped`] has it.
    pub fn skipped(self) -> [Skipped; 2] {
        [self.own, self.grid].map(|clock| clock.skipped.clone())
    }
}

impl Access {
    /// What a caller does to an argument between calls.
    pub fn write_of_everything(action: Action, past: Past) -> Self {
        Self {
            action,
            touch: Touch::Store,
            iteration: None,
            barriers: Barriers::default(),
            footprint: Footprint::everything(),
            unchecked: false,
            skipped: past.skipped(),
        }
    }

    /// Whether some grid gives the two to different blocks of one launch, if this grid does not.
    fn is_in_other_tile(&self, other: &Access) -> bool {
        self.action.call == other.action.call
            && self.iteration.zip(other.iteration).is_some_and(|(a, b)| a.tile != b.tile)
    }

    fn shares_block(&self, other: &Access) -> bool {
        (self.action.stamp.actor, self.action.call) == (other.action.stamp.actor, other.action.call)
    }

    fn follows(&self, earlier: &Access, past: Past) -> bool {
        let (before, now) = (earlier.action, self.action);
        let same_line =
            (before.location, before.rank, before.call) == (now.location, now.rank, now.call);
        if [earlier.touch, self.touch] == [Touch::Scatter; 2] && same_line {
            true
        } else if self.is_in_other_tile(earlier) {
            past.grid.follows(before.stamp, Order::Data)
        } else if self.shares_block(earlier) {
            // A block's threads go through its iterations each at their own pace.
            earlier.iteration == self.iteration
                || earlier.barriers.asked_for < self.barriers.asked_for
        } else {
            past.own.follows(before.stamp, Order::Data)
        }
    }

    /// Why two accesses that nothing has ordered may yet not race, if they may.
    pub fn doubt_with(&self, other: &Access) -> Option<Cause> {
        let view = usize::from(self.is_in_other_tile(other));
        let apart = self.skipped[view] != other.skipped[view];
        let met = view == 0
            && self.shares_block(other)
            && self.iteration != other.iteration
            && self.barriers.incidental != other.barriers.incidental;
        let between = apart.then_some(Cause::Sync).or(met.then_some(Cause::Layouts));
        self.footprint.doubt.or(other.footprint.doubt).or(between)
    }
}

/// Accesses, found by where they lie.
#[derive(Default)]
struct Accesses {
    all: Vec<Access>,
    /// The first element of each, with its position among all, in order.
    starts: Vec<(u64, usize)>,
    longest: u64,
}

impl Accesses {
    fn add(&mut self, access: Access) {
        let span = access.footprint.span();
        let place = self.starts.partition_point(|&(start, _)| start <= span.start);
        self.starts.insert(place, (span.start, self.all.len()));
        self.longest = self.longest.max(span.end - span.start);
        self.all.push(access);
    }

    /// At least those that have an element of `span`.
    fn near(&self, span: Range<u64>) -> impl Iterator<Item = &Access> {
        let first = self.starts.partition_point(|&(start, _)| start + self.longest <= span.start);
        let near = self.starts[first..].iter().take_while(move |&&(start, _)| start < span.end);
        near.map(|&(_, position)| &self.all[position])
    }
}

#[derive(Default)]
pub struct History {
    /// The caller's latest write, which is of everything.
    caller: Option<Access>,
    stores: Accesses,
    loads: Accesses,
    atomics: Accesses,
}

impl History {
    /// Of the earlier accesses that `access` conflicts with and does not follow, the first that is sure
    /// to race or else the first, with an element of both. And how many ranges it took to find out.
    pub fn likeliest_race(&self, access: &Access, past: Past) -> (Option<(&Access, u64)>, usize) {
        let (span, mut work) = (access.footprint.span(), 0);
        // Loads do not conflict with each other, and nor do atomics.
        let unless = |touch| if access.touch == touch { 0..0 } else { span.clone() };
        let others =
            self.loads.near(unless(Touch::Load)).chain(self.atomics.near(unless(Touch::Atomic)));
        let conflicts = self.caller.iter().chain(self.stores.near(span.clone())).chain(others);
        let races = conflicts.filter_map(|earlier| {
            work += 1;
            if access.unchecked
                || earlier.unchecked
                || earlier.footprint.is_beside(&access.footprint)
                || access.follows(earlier, past)
            {
                return None;
            }
            work += earlier.footprint.ranges();
            Some((earlier, earlier.footprint.first_common(&access.footprint)?))
        });
        (races.min_by_key(|(earlier, _)| access.doubt_with(earlier).is_some()), work)
    }

    /// At least those stores in the call of `load` that have an element of it.
    pub fn stores_near<'a>(&'a self, load: &'a Access) -> impl Iterator<Item = &'a Access> {
        self.stores
            .near(load.footprint.span())
            .filter(|store| store.action.call == load.action.call)
    }

    pub fn add(&mut self, access: Access) {
        match (access.action.block, access.touch) {
            // Whatever follows the caller's write follows all that came before it.
            (None, _) => *self = Self { caller: Some(access), ..Self::default() },
            (_, Touch::Store | Touch::Scatter) => self.stores.add(access),
            (_, Touch::Load) => self.loads.add(access),
            (_, Touch::Atomic) => self.atomics.add(access),
        }
    }
}

/// `element` names what both touch.
pub fn race(element: &str, a: &Access, b: &Access) -> Box<Finding> {
    let (a, b) = if b.action.block.is_none() { (b, a) } else { (a, b) };
    let act = |access: &Access| format!("{} {} it", access.action.who(), access.touch.verb());
    let (first, second) = (a.action, b.action);
    let help = match first.block {
        None if first.call > second.call => {
            "end the kernel with `barrier()`: a caller may overwrite its arguments once its own rank is done"
        }
        None => {
            "start the kernel with `barrier()`: a peer's arguments are ready only once it has started"
        }
        _ if first.call != second.call => {
            "start the kernel with `barrier()`: a peer may still be using the scratch of the last call"
        }
        _ if first.rank != second.rank => {
            "put `barrier()` between them, or `signal` after the first and `wait` before the second; within a tile loop those cover only that tile"
        }
        _ => {
            "iterations of outermost tile loops run in parallel: put the two accesses in separate loops with `local_barrier()` between, give each iteration its own elements, or use an atomic"
        }
    };
    let sites = [b, a]
        .into_iter()
        .filter(|access| access.action.block.is_some())
        .map(|access| (access.action.location, act(access)))
        .collect();
    Finding::new(
        Flaw::Race,
        format!("nothing orders two accesses to {element}: {} and {}", act(a), act(b)),
        sites,
        help,
    )
}
