//! The accesses to one rank's copy of a tensor, and the races among them.

use tutti_ir::Location;

use super::block::LANES_AN_OPERATION;
use super::clocks::{Clock, Order, Stamp};
use super::footprint::Footprint;
use super::report::{Finding, Flaw};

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
    /// The iteration of a parallel loop, or zero outside those, and how often the block's threads have met.
    pub iteration: u32,
    pub meetings: u32,
    pub footprint: Footprint,
}

#[derive(Default)]
pub struct History {
    pub stores: Vec<Touch>,
    loads: Vec<Touch>,
}

impl History {
    /// The earlier accesses that `touch` conflicts with and does not follow, each with an element.
    pub fn races<'a>(
        &'a self,
        touch: &'a Touch,
        clock: &'a Clock,
    ) -> impl Iterator<Item = (&'a Touch, u64)> {
        let ordered = |earlier: &Touch| {
            let (before, now) = (earlier.doer, touch.doer);
            if earlier.scatter
                && touch.scatter
                && (before.location, before.rank, before.call) == (now.location, now.rank, now.call)
            {
                return true;
            }
            // A block's threads go through its iterations each at their own pace.
            let same_launch = (before.stamp.actor, before.call) == (now.stamp.actor, now.call);
            if same_launch {
                earlier.iteration == touch.iteration || earlier.meetings < touch.meetings
            } else {
                clock.follows(before.stamp, Order::Data)
            }
        };
        self.conflicting(touch)
            .filter(move |earlier| !ordered(earlier))
            .filter_map(|earlier| Some((earlier, earlier.footprint.meets(&touch.footprint)?)))
    }

    /// The earlier accesses that `touch` is compared with.
    fn conflicting(&self, touch: &Touch) -> impl Iterator<Item = &Touch> {
        self.stores.iter().chain(if touch.store { &self.loads[..] } else { &[] })
    }

    /// What a search for `touch` is worth in operations.
    pub fn cost(&self, touch: &Touch) -> u64 {
        let runs: usize =
            self.conflicting(touch).map(|earlier| earlier.footprint.cost(&touch.footprint)).sum();
        (runs / LANES_AN_OPERATION) as u64
    }

    pub fn add(&mut self, touch: Touch) {
        // Whatever follows the caller's write follows all that came before it.
        if touch.doer.block.is_none() {
            *self = Self::default();
        }
        if touch.store { self.stores.push(touch) } else { self.loads.push(touch) }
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
