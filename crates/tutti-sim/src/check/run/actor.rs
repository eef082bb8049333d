//! Who acts in a run, and the timeline of what they do.

use std::cell::RefCell;

use tutti_ir::Location;

use super::clocks::{Clock, Stamp};
use crate::check::report::Event;

/// How the actors of a run are numbered.
#[derive(Clone, Copy)]
pub struct Actors {
    /// The ranks that are followed.
    pub ranks: usize,
    /// Each has this many actors: the blocks of its largest grid, and last its caller.
    pub per_rank: usize,
}

impl Actors {
    pub fn number(self, rank: usize, block: Option<usize>) -> usize {
        rank * self.per_rank + block.unwrap_or(self.per_rank - 1)
    }
}

/// The events of a run, if they are kept.
pub type Timeline = Option<RefCell<Vec<Event>>>;

/// A block of one launch, or a rank's caller.
#[derive(Clone)]
pub struct Actor<'a> {
    pub all: Actors,
    pub rank: usize,
    /// `None` for the caller, which writes the arguments before each call.
    pub block: Option<usize>,
    pub call: usize,
    pub clock: Clock,
    timeline: &'a Timeline,
}

impl<'a> Actor<'a> {
    pub fn caller(all: Actors, rank: usize, timeline: &'a Timeline) -> Self {
        let clock = Clock::new(all.ranks * all.per_rank);
        Self { all, rank, block: None, call: 0, clock, timeline }
    }

    /// A block of the call that this caller makes.
    pub fn launch(&self, block: usize) -> Self {
        let mut actor = Self { block: Some(block), ..self.clone() };
        actor.tick();
        actor
    }

    pub fn number(&self) -> usize {
        self.all.number(self.rank, self.block)
    }

    /// Starts a new moment, after the clock has been published.
    pub fn tick(&mut self) {
        self.clock.tick(self.number());
    }

    /// Notes that the actor does something now.
    pub fn act(&mut self, location: Location, what: impl FnOnce() -> String) -> Action {
        let Self { rank, block, call, .. } = *self;
        self.clock.depth += 1;
        let event = self.timeline.as_ref().map_or(0, |timeline| {
            let (events, time) = (&mut *timeline.borrow_mut(), self.clock.depth);
            events.push(Event { rank, block, time, what: what(), location, call, failing: false });
            events.len() - 1
        });
        Action { rank, block, call, location, stamp: self.clock.stamp(self.number()), event }
    }
}

/// Who has done something, where and when.
#[derive(Clone, Copy)]
pub struct Action {
    pub rank: usize,
    /// `None` for the caller.
    pub block: Option<usize>,
    pub call: usize,
    pub location: Location,
    pub stamp: Stamp,
    /// Its place in the timeline, if there is one.
    pub event: usize,
}

impl Action {
    pub fn who(&self) -> String {
        match (self.block, self.call) {
            (Some(block), call) => format!("rank {} (block {block}, call {})", self.rank, call + 1),
            (None, 0) => format!("the caller on rank {}, before call 1,", self.rank),
            (None, call) => format!("the caller on rank {}, after call {call},", self.rank),
        }
    }
}
