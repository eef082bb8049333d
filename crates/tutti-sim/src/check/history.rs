//! The accesses to one rank's copy of a tensor, and the races among them.

use std::ops::Range;

use tutti_ir::Location;

use super::clocks::{Clock, Order, Passed, Stamp};
use super::footprint::Footprint;
use super::report::{Cause, Finding, Flaw};

/// Who does something, and when.
#[derive(Clone, Copy)]
pub struct Doer {
    pub rank: usize,
    /// `None` for the caller, which writes its arguments before the call.
    pub block: Option<usize>,
    pub call: usize,
    pub location: Location,
    pub stamp: Stamp,
    /// Its place in the timeline.
    pub event: usize,
}

impl Doer {
    pub fn name(&self) -> String {
        match (self.block, self.call) {
            (Some(block), call) => format!("rank {} (block {block}, call {})", self.rank, call + 1),
            (None, 0) => format!("the caller on rank {}, before call 1,", self.rank),
            (None, call) => format!("the caller on rank {}, after call {call},", self.rank),
        }
    }
}

#[derive(Clone)]
pub struct Touch {
    pub doer: Doer,
    pub store: bool,
    /// Whether it is a scatter, among whose duplicates any one may win.
    pub scatter: bool,
    pub iteration: Option<Iteration>,
    pub meetings: Meetings,
    pub footprint: Footprint,
    /// Whether it lies among steps that were not followed, so that nothing can be said of its order.
    pub unchecked: bool,
    /// The undecided steps before it, and those of them that the whole grid has waited for.
    pub passed: [Passed; 2],
}

/// How often a block's threads have met.
#[derive(Clone, Copy, Default)]
pub struct Meetings {
    /// At a step, or with the grid.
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
    /// What comes before it whichever block makes it: the clock of the grid's latest step.
    pub grid: &'a Clock,
}

impl Touch {
    /// Whether some grid gives the two to different blocks of one launch, if this grid does not.
    fn is_in_other_tile(&self, other: &Touch) -> bool {
        self.doer.call == other.doer.call
            && self.iteration.zip(other.iteration).is_some_and(|(a, b)| a.tile != b.tile)
    }

    fn shares_block(&self, other: &Touch) -> bool {
        (self.doer.stamp.actor, self.doer.call) == (other.doer.stamp.actor, other.doer.call)
    }

    fn follows(&self, earlier: &Touch, past: Past) -> bool {
        let (before, now) = (earlier.doer, self.doer);
        let same_line =
            (before.location, before.rank, before.call) == (now.location, now.rank, now.call);
        if earlier.scatter && self.scatter && same_line {
            true
        } else if self.is_in_other_tile(earlier) {
            past.grid.follows(before.stamp, Order::Data)
        } else if self.shares_block(earlier) {
            // A block's threads go through its iterations each at their own pace.
            earlier.iteration == self.iteration
                || earlier.meetings.asked_for < self.meetings.asked_for
        } else {
            past.own.follows(before.stamp, Order::Data)
        }
    }

    /// Why two accesses that nothing has ordered may yet not race, if they may.
    pub fn doubt_with(&self, other: &Touch) -> Option<Cause> {
        let view = usize::from(self.is_in_other_tile(other));
        let apart = self.passed[view] != other.passed[view];
        let met = view == 0
            && self.shares_block(other)
            && self.iteration != other.iteration
            && self.meetings.incidental != other.meetings.incidental;
        let between = apart.then_some(Cause::Steps).or(met.then_some(Cause::Layouts));
        self.footprint.doubt.or(other.footprint.doubt).or(between)
    }
}

/// Accesses, found by where they lie.
#[derive(Default)]
struct Touches {
    all: Vec<Touch>,
    /// The first element of each, with its position among all, in order.
    starts: Vec<(u64, usize)>,
    longest: u64,
}

impl Touches {
    fn add(&mut self, touch: Touch) {
        let span = touch.footprint.span();
        let place = self.starts.partition_point(|&(start, _)| start <= span.start);
        self.starts.insert(place, (span.start, self.all.len()));
        self.longest = self.longest.max(span.end - span.start);
        self.all.push(touch);
    }

    /// At least those that have an element of `span`.
    fn near(&self, span: Range<u64>) -> impl Iterator<Item = &Touch> {
        let first = self.starts.partition_point(|&(start, _)| start + self.longest <= span.start);
        let near = self.starts[first..].iter().take_while(move |&&(start, _)| start < span.end);
        near.map(|&(_, position)| &self.all[position])
    }
}

#[derive(Default)]
pub struct History {
    /// The caller's latest write, which is of everything.
    caller: Option<Touch>,
    stores: Touches,
    loads: Touches,
}

impl History {
    /// The earlier accesses that `touch` conflicts with and does not follow, each with an element.
    /// `work` counts the runs that are compared.
    pub fn races<'a>(
        &'a self,
        touch: &'a Touch,
        past: Past<'a>,
        work: &'a mut usize,
    ) -> impl Iterator<Item = (&'a Touch, u64)> {
        let span = touch.footprint.span();
        let loads = self.loads.near(if touch.store { span.clone() } else { 0..0 });
        self.caller.iter().chain(self.stores.near(span)).chain(loads).filter_map(move |earlier| {
            *work += 1;
            if touch.unchecked || earlier.unchecked || touch.follows(earlier, past) {
                return None;
            }
            *work += earlier.footprint.runs();
            Some((earlier, earlier.footprint.meets(&touch.footprint)?))
        })
    }

    /// At least those stores in the call of `load` that have an element of it.
    pub fn stores_near<'a>(&'a self, load: &'a Touch) -> impl Iterator<Item = &'a Touch> {
        self.stores.near(load.footprint.span()).filter(|store| store.doer.call == load.doer.call)
    }

    pub fn add(&mut self, touch: Touch) {
        match (touch.doer.block, touch.store) {
            // Whatever follows the caller's write follows all that came before it.
            (None, _) => *self = Self { caller: Some(touch), ..Self::default() },
            (_, true) => self.stores.add(touch),
            (_, false) => self.loads.add(touch),
        }
    }
}

/// `element` names what both touch.
pub fn race(element: &str, a: &Touch, b: &Touch) -> Box<Finding> {
    let (a, b) = if b.doer.block.is_none() { (b, a) } else { (a, b) };
    let act = |touch: &Touch| {
        format!("{} {} it", touch.doer.name(), if touch.store { "writes" } else { "reads" })
    };
    let (first, second) = (a.doer, b.doer);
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
            "iterations of outermost tile loops run in parallel: put the two in separate loops with `barrier()` between, or give each its own elements"
        }
    };
    let sites = [b, a]
        .into_iter()
        .filter(|touch| touch.doer.block.is_some())
        .map(|touch| (touch.doer.location, act(touch)))
        .collect();
    Finding::new(
        Flaw::Race,
        format!("nothing orders two accesses to {element}: {} and {}", act(a), act(b)),
        sites,
        help,
    )
}
